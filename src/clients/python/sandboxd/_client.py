"""The client for asyncio. `Client` is the same code, run without an event loop."""

from __future__ import annotations

import io
import os
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from ._address import FilePath, Sockets, addresses_of
from ._batch import WINDOW, Inputs, Programs, jobs_of, run_in_order
from ._calls import OnOutput, perform
from ._connection import Json, result_of
from ._content import Content
from ._downloads import new_file_beneath, read_artifact
from ._errors import NotFound, SandboxdError
from ._grade import grade
from ._hosts import Hosts
from ._job import Case, GradeFields, Job, JobFields, Request, SessionFields, Signer, pack_job
from ._result import Result
from ._runtime import Asyncio, Runtime
from ._session import AsyncSession, Opening

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AsyncClient:
    """`socket` is a path, a gateway's URL, or several. It needs no closing. Cancelling a call cancels its job."""

    _new_runtime: Callable[[], Runtime] = Asyncio

    def __init__(
        self,
        socket: Sockets | None = None,
        *,
        signer: Signer | None = None,
        token: str | None = None,
        ca_file: FilePath | None = None,
    ) -> None:
        self._hosts = Hosts(addresses_of(socket, token, ca_file), type(self)._new_runtime())
        self._signer = signer

    async def run(self, code: Content, *, on_output: OnOutput | None = None, **fields: Unpack[JobFields]) -> Result:
        """Runs Python source, or the script that a `pathlib.Path` names, in a sandbox of its own."""
        return await self._run({"code": code, **fields}, on_output)

    async def exec(
        self, argv: Sequence[str], *, on_output: OnOutput | None = None, **fields: Unpack[JobFields]
    ) -> Result:
        """Runs a command in a sandbox of its own."""
        return await self._run({"argv": argv, **fields}, on_output)

    async def grade(self, code: Content, cases: Iterable[Case], **fields: Unpack[GradeFields]) -> Result:
        """Runs a program on any number of test cases. The result is a verdict on the program; all else raises."""
        return await grade(self._hosts, self._signer, {"code": code, **fields}, cases)

    @overload
    def run_many(
        self,
        programs: Programs,
        inputs: Inputs = None,
        *,
        window: int = WINDOW,
        return_exceptions: Literal[False] = False,
        **fields: Unpack[JobFields],
    ) -> AsyncGenerator[Result, None]: ...

    @overload
    def run_many(
        self,
        programs: Programs,
        inputs: Inputs = None,
        *,
        window: int = WINDOW,
        return_exceptions: bool,
        **fields: Unpack[JobFields],
    ) -> AsyncGenerator[Result | SandboxdError, None]: ...

    def run_many(
        self,
        programs: Programs,
        inputs: Inputs = None,
        *,
        window: int = WINDOW,
        return_exceptions: bool = False,
        **fields: Unpack[JobFields],
    ) -> AsyncGenerator[Result | SandboxdError, None]:
        """Runs many programs, or one on many `inputs`, and yields the results in order, at most `window` ahead."""
        return run_in_order(self._hosts, self._pack, jobs_of(programs, inputs, fields), window, return_exceptions)

    def session(self, **fields: Unpack[SessionFields]) -> Opening:
        """Opens a cell that lasts."""

        async def open_session() -> AsyncSession:
            request = await pack_job(self._hosts.runtime, fields)
            async with self._hosts.place(fields) as daemon:
                opened = await perform(daemon, "session.open", request)
            return AsyncSession(daemon, opened["id"], opened["contract"])

        return Opening(open_session)

    def attach(self, id: str) -> Opening:
        """Gives a session of the caller's that is still open. As with any other, a `with` block closes it."""

        async def find_session() -> AsyncSession:
            daemon = await self._hosts.holder(id=id)
            (found,) = (await daemon.call("session.list", {"id": id}))["sessions"]
            return AsyncSession(daemon, found["id"], found["contract"])

        return Opening(find_session)

    async def submit(self, code: Content | None = None, /, **fields: Unpack[Job]) -> str:
        """Queues a job that outlives this process, and gives its id."""
        job = fields if code is None else {"code": code, **fields}
        request = await pack_job(self._hosts.runtime, job, self._signer, can_upload=False)
        async with self._hosts.place(job) as daemon:
            return str((await daemon.call("job.submit", request.params))["id"])

    async def wait(self, id: str) -> Result:
        """Gives a submitted job's result, once there is one."""
        return Result.from_json(await self.call("job.wait", id=id))

    async def cancel(self, id: str) -> Result:
        """Ends a job, and gives its result."""
        return Result.from_json(await self.call("job.cancel", id=id))

    async def delete(self, id: str) -> None:
        """Ends a job, and removes its stored result and artifacts."""
        await self.call("job.delete", id=id)

    async def read_artifact(self, result: Result, path: str) -> bytes:
        """Gives an artifact's bytes, whether they came with the result or are stored."""
        artifact = next((each for each in result.artifacts if each.path == path), None)
        if artifact is None:
            message = f"{result.id} has no artifact {path!r}; see its `skipped`, and the job's `outputs`"
            raise NotFound(message, {"cause": "no_such_artifact"})
        content = io.BytesIO()
        await read_artifact(self._hosts, result.id, artifact, content.write)
        return content.getvalue()

    async def save_artifacts(self, result: Result, folder: str | os.PathLike[str]) -> list[Path]:
        """Writes all artifacts beneath `folder`, through no link, and gives their paths."""
        os.makedirs(folder, exist_ok=True)
        for artifact in result.artifacts:
            with new_file_beneath(Path(folder), artifact.path) as file:
                await read_artifact(self._hosts, result.id, artifact, file.write)
        return [Path(folder, artifact.path) for artifact in result.artifacts]

    async def images(self, policy: str, image: str | None = None) -> list[Json]:
        """The images that a policy allows, or only the one that `image` stands for."""
        return list((await self.call("image.list", policy=policy, image=image))["images"])

    async def snapshots(self, snapshot: str | None = None) -> list[Json]:
        """The caller's snapshots, or only the one of that id or name."""
        results = await self._hosts.call_all("snapshot.list", {"snapshot": snapshot})
        return [each for result in results for each in result["snapshots"]]

    async def name_snapshot(self, snapshot: str, name: str) -> None:
        """Gives a snapshot a further name, which any other snapshot loses."""
        await self._hosts.call_all("snapshot.name", {"snapshot": snapshot, "name": name})

    async def delete_snapshot(self, snapshot: str) -> None:
        """By its id, deletes a snapshot. By a name, drops that name, and the snapshot with its last one."""
        await self._hosts.call_all("snapshot.delete", {"snapshot": snapshot})

    async def volumes(self) -> list[Json]:
        """The volumes that jobs have made, of those that the caller may see."""
        return [each for result in await self._hosts.call_all("volume.list", {}) for each in result["volumes"]]

    async def delete_volume(
        self, policy: str, volume: str, *, uid: int | None = None, caller_name: str | None = None
    ) -> None:
        """Deletes a volume's files. With `uid`, and `caller_name` behind a gateway, an admin deletes another's."""
        params = {"policy": policy, "volume": volume, "uid": uid, "caller_name": caller_name}
        await self._hosts.call_all("volume.delete", params)

    async def events(
        self, *, after: int = 0, follow: bool = False, filter: Mapping[str, object] | None = None
    ) -> AsyncGenerator[Json, None]:
        """Yields the audit events above the `seq` `after` that match `filter`. With `follow` it then waits for more."""
        params = {"after": after, "follow": follow, **({"filter": dict(filter)} if filter else {})}
        async with (await self._hosts.first()).connect() as connection:
            connection.send("audit.subscribe", params)
            while True:
                message = await connection.receive()
                if message.get("method") == "audit.event":
                    yield message["params"]["event"]
                elif "id" in message:
                    result_of(message)
                    if not follow:
                        return

    async def info(self) -> Json:
        """The daemon's version, and its policies with what they allow."""
        return await self.call("daemon.info")

    async def call(self, method: str, /, **params: object) -> Json:
        """Any method of the socket API, with params and result as they are."""
        return await self._hosts.call(method, params)

    async def _pack(self, job: Mapping[str, Any]) -> Request:
        return await pack_job(self._hosts.runtime, job, self._signer)

    async def _run(self, job: Json, on_output: OnOutput | None) -> Result:
        async with self._hosts.runtime.turn(), self._hosts.place(job) as daemon:
            return Result.from_json(await perform(daemon, "job.run", await self._pack(job), on_output))
