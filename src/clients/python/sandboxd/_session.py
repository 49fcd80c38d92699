"""A cell that lasts, for asyncio. `Session` is the same code, run without an event loop."""

from __future__ import annotations

import asyncio
import contextlib
import io
import os
import socket
from collections.abc import Awaitable, Callable, Generator, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ._calls import OnOutput, Tools, perform
from ._connection import MIB, Connection, Json, result_of
from ._content import Content, Source, entries_of
from ._daemon import Daemon
from ._downloads import is_stream, new_file_beneath, read_pieces
from ._errors import InvalidRequest, NotFound, SandboxdError
from ._job import User, pack_job
from ._process import AsyncProcess
from ._result import Result

PIECE_BYTES = 4 * MIB


class AsyncSession:
    """Keeps its variables, files and processes from one call to the next. `result` is set once it is closed."""

    def __init__(self, daemon: Daemon, id: str, contract: Json) -> None:
        self._daemon = daemon
        self.id = id
        self.contract = contract
        self.result: Result | None = None

    async def run(
        self,
        code: Content,
        *,
        tools: Tools | Iterable[Callable[..., object]] = (),
        wall_s: float | None = None,
        on_output: OnOutput | None = None,
    ) -> Result:
        """Runs code as a notebook would. It can call `tools`, which run in this process, with JSON values."""
        named = tools if isinstance(tools, Mapping) else {tool.__name__: tool for tool in tools}
        return await self._perform("session.run", on_output, named, code=code, wall_s=wall_s, tools=list(named))

    async def exec(
        self,
        argv: Sequence[str],
        *,
        stdin: Content | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        user: User | None = None,
        wall_s: float | None = None,
        on_output: OnOutput | None = None,
    ) -> Result:
        """Runs a command."""
        return await self._perform(
            "session.exec", on_output, {}, argv=argv, stdin=stdin, cwd=cwd, env=env, user=user, wall_s=wall_s
        )

    async def start(
        self,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        user: User | None = None,
        pty: tuple[int, int] | None = None,
    ) -> AsyncProcess:
        """Starts a command that has no limit on time but the session's. `pty` is a terminal's rows and columns."""
        terminal = pty and {"rows": pty[0], "cols": pty[1]}
        request = await pack_job(self._daemon.runtime, {"argv": argv, "cwd": cwd, "env": env, "user": user})
        return await AsyncProcess._start(self._daemon, {"id": self.id, **request.params["job"], "pty": terminal})

    async def connect(self, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Gives streams to a server on the session's loopback, as `asyncio.open_connection` does."""
        return await asyncio.open_connection(sock=await self.connect_socket(port))

    async def connect_socket(self, port: int) -> socket.socket:
        """Gives a socket that is connected to a server on the session's loopback."""
        async with self._daemon.connect() as connection:
            return await connection.hand_over("session.connect", {"id": self.id, "port": port})

    async def write(
        self, path: str, content: Content, *, executable: bool | None = None, user: User | None = None
    ) -> None:
        """Writes text or bytes, or copies in the file or folder that a `pathlib.Path` names."""
        entries = await self._daemon.runtime.offload(lambda: list(entries_of(path, content)))
        async with self._daemon.connect() as connection:
            for inner, entry in entries:
                file = {"id": self.id, "path": inner, "user": user}
                if isinstance(entry, Source):
                    mode = {"executable": entry.executable if executable is None else executable}
                    await _write_file(connection, file | mode, entry)
                else:
                    await connection.call("session.write", file | entry)

    async def read(self, path: str, *, max_bytes: int | None = 1024 * MIB, user: User | None = None) -> bytes:
        """Gives a file's bytes. A sparse file can be of any size, hence the limit."""
        content = io.BytesIO()
        await read_pieces(
            self._daemon, "session.read", {"id": self.id, "path": path, "user": user}, content.write, max_bytes
        )
        return content.getvalue()

    async def download(
        self, path: str, destination: str | os.PathLike[str], *, max_bytes: int | None = None, user: User | None = None
    ) -> None:
        """Copies a file to the file `destination` on the host, a piece at a time."""
        target = Path(destination)
        if target.is_dir():
            raise IsADirectoryError(f"cannot download {path!r} to the folder {str(target)!r}; name a file in it")
        source = {"id": self.id, "path": path, "user": user}
        with target.open("ab") if is_stream(target) else new_file_beneath(target.parent, target.name) as file:
            await read_pieces(self._daemon, "session.read", source, file.write, max_bytes)

    async def files(self, path: str = ".", *, user: User | None = None) -> list[Json]:
        """Lists a folder, each entry with its `name`, `type` and `size`."""
        return list((await self._daemon.call("session.files", {"id": self.id, "path": path, "user": user}))["entries"])

    async def interrupt(self) -> bool:
        """Ends the running call and all commands. Says whether there was one."""
        return bool((await self._daemon.call("session.interrupt", {"id": self.id}))["interrupted"])

    async def snapshot(self, name: str | None = None, *, memory: bool = False) -> str:
        """Saves the files as they are now, and gives the snapshot's id. The session goes on.

        With `memory`, which needs gVisor, it saves the variables and processes too.
        """
        params = {"id": self.id, "name": name, "memory": memory}
        return str((await self._daemon.call("session.snapshot", params))["snapshot"])

    async def restore(self, snapshot: str, *, memory: bool = True) -> bool:
        """Goes back to the snapshot of that id or name, and says whether its variables and processes came back too.

        They do if it has them, unless `memory` is false. The present ones end either way, as do calls under way.
        """
        # The default is not sent, since an older daemon would refuse the field.
        params = {"id": self.id, "snapshot": snapshot, "memory": None if memory else False}
        restored = await self._daemon.call("session.restore", params)
        self.contract = restored["contract"]
        return bool(restored["state_kept"])

    async def fork(self, count: int, *, memory: bool = False) -> list[AsyncSession]:
        """Opens `count` independent sessions that start with this one's files as they are now, or else none.

        With `memory`, which needs gVisor, they also start with its variables and processes.
        """
        if count < 1:
            raise InvalidRequest(f"count must be at least 1, not {count}", {"cause": "invalid_field"})
        snapshot = await self.snapshot(memory=memory)
        try:
            return await self._open_branches(snapshot, count)
        finally:
            # The branches keep its files. If it cannot be deleted now, it expires.
            with contextlib.suppress(SandboxdError):
                await self._daemon.call("snapshot.delete", {"snapshot": snapshot})

    async def close(self) -> Result:
        """Gives the session's `outputs` and total usage, also if it had already ended."""
        if self.result is None:
            try:
                answer = await self._daemon.call("session.close", {"id": self.id})
            except NotFound:
                answer = await self._daemon.call("job.wait", {"id": self.id})
            self.result = Result.from_json(answer)
        return self.result

    async def __aenter__(self) -> AsyncSession:
        return self

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        # A session that is gone is closed, and a failure to close must not hide the block's own error.
        with contextlib.suppress(SandboxdError if error else NotFound):
            await self.close()

    def __repr__(self) -> str:
        return f"<Session {self.id} policy={self.contract['policy']!r}>"

    async def _open_branches(self, snapshot: str, count: int) -> list[AsyncSession]:
        answers: list[Json] = []
        try:
            async with self._daemon.connect() as connection:
                for _ in range(count):
                    connection.send("session.fork", {"id": self.id, "snapshot": snapshot})
                # Also after a refusal, since a branch whose answer is not read could not be closed.
                while len(answers) < count:
                    if "id" in (message := await connection.receive()):
                        answers.append(message)
            return [AsyncSession(self._daemon, opened["id"], opened["contract"]) for opened in map(result_of, answers)]
        except BaseException:
            for opened in (answer["result"] for answer in answers if "result" in answer):
                with contextlib.suppress(SandboxdError):
                    await self._daemon.call("session.close", {"id": opened["id"]})
            raise

    async def _perform(self, method: str, on_output: OnOutput | None, offered: Tools, /, **params: object) -> Result:
        request = await pack_job(self._daemon.runtime, params)
        request.params = {"id": self.id, **request.params["job"]}
        return Result.from_json(await perform(self._daemon, method, request, on_output, offered))


async def _write_file(connection: Connection, file: Json, source: Source) -> None:
    """A file of several pieces goes as a draft, which replaces the file only once it is whole."""
    if source.size > PIECE_BYTES:
        try:
            await _write_pieces(connection, file | {"draft": int.from_bytes(os.urandom(6), "big") + 1}, source)
            return
        except InvalidRequest as error:
            if error.field != "/draft":  # which says that the daemon is too old for drafts
                raise
    await _write_pieces(connection, file, source)


async def _write_pieces(connection: Connection, file: Json, source: Source) -> None:
    for offset in range(0, source.size or 1, PIECE_BYTES):
        piece = await connection.runtime.offload(partial(source.read, offset, PIECE_BYTES))
        is_last = offset + len(piece) == source.size if "draft" in file else None
        await connection.call("session.write", {**file, "offset": offset, "eof": is_last}, piece)


class Opening:
    """Either `await` it, or use it in `async with`."""

    def __init__(self, open_session: Callable[[], Awaitable[AsyncSession]]) -> None:
        self._open = open_session

    def __await__(self) -> Generator[Any, None, AsyncSession]:
        return self._open().__await__()

    async def __aenter__(self) -> AsyncSession:
        self._session = await self
        return self._session

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        await self._session.__aexit__(kind, error, traceback)
