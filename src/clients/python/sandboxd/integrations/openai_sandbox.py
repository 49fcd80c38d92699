"""A sandbox provider for the OpenAI Agents SDK: `SandboxRunConfig(client=SandboxdClient())`."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import io
import tarfile
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Literal

from agents.sandbox.errors import (
    ExecTimeoutError,
    ExecTransportError,
    WorkspaceArchiveReadError,
    WorkspaceArchiveWriteError,
    WorkspaceReadNotFoundError,
)
from agents.sandbox.manifest import Manifest
from agents.sandbox.session import pty_types
from agents.sandbox.session.base_sandbox_session import BaseSandboxSession
from agents.sandbox.session.dependencies import Dependencies
from agents.sandbox.session.manager import Instrumentation
from agents.sandbox.session.sandbox_client import BaseSandboxClient, BaseSandboxClientOptions
from agents.sandbox.session.sandbox_session import SandboxSession
from agents.sandbox.session.sandbox_session_state import SandboxSessionState
from agents.sandbox.session.workspace_payloads import coerce_write_payload
from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec, resolve_snapshot
from agents.sandbox.types import ExecResult, ExposedPortEndpoint, User
from agents.sandbox.util import tar_utils
from pydantic import Field

from .. import AsyncClient, AsyncSession, FileError, SandboxdError
from .._address import FilePath, Sockets
from .._connection import MIB, Json
from .._session import PIECE_BYTES
from ._archives import pack, unpack
from ._build import Build
from ._environments import Options, Service, build, open_service, source_from, wall_s_within
from ._openai_archives import copy_stream, portable_archive, write_checked_archive
from ._openai_terminals import Terminal
from ._shared import shell_status, stderr_notes

__all__ = ["SandboxdClient", "SandboxdOptions", "SandboxdSession", "SandboxdState"]

# A session can have 64 commands, and the SDK's own need some.
_MAX_TERMINALS = 48


class SandboxdOptions(BaseSandboxClientOptions, Options):
    """Besides the options of every adapter: an `image`, or a `dockerfile` whose folder is the build's context."""

    type: Literal["sandboxd"] = "sandboxd"
    image: str | None = None
    dockerfile: Path | None = None
    exposed_ports: tuple[int, ...] = ()


class SandboxdState(SandboxSessionState):
    type: Literal["sandboxd"] = "sandboxd"
    options: SandboxdOptions
    sandboxd_id: str | None = None
    contract: Json = Field(default_factory=dict)


class SandboxdSession(BaseSandboxSession):
    """`start` opens a session of sandboxd, unless that of the state is still open. `shutdown` closes it."""

    state: SandboxdState

    def __init__(self, client: AsyncClient, state: SandboxdState) -> None:
        self.state = state
        self._client = client
        self._session: AsyncSession | None = None
        self._terminals: dict[int, Terminal] = {}
        self._listeners: dict[int, asyncio.Server] = {}

    @property
    def session(self) -> AsyncSession:
        if self._session is None:
            raise RuntimeError("the sandbox is not running; start it first")
        return self._session

    async def _attach(self) -> bool:
        """Finds the state's session, if it is still open."""
        if not (id := self.state.sandboxd_id):
            return False
        daemon = self._session._daemon if self._session else await self._client._hosts.holder(id=id)
        is_open = any(each["id"] == id for each in (await daemon.call("session.list", {}))["sessions"])
        if is_open and self._session is None:
            self._session = AsyncSession(daemon, id, self.state.contract)
        return is_open

    async def running(self) -> bool:
        return await self._attach()

    async def _ensure_backend_started(self) -> None:
        is_open = await self._attach()
        self._set_start_state_preserved(is_open)
        if is_open:
            return
        options, manifest = self.state.options, self.state.manifest
        if any(grant.host_path for grant in manifest.extra_path_grants):
            raise ValueError("sandboxd does not mount the host's folders; use LocalDir in place of a `host_path`")
        service = Service(
            source=options.image,
            env=await manifest.environment.resolve(),
            cwd=manifest.root,
            entrypoint=(),  # as the SDK's Docker provider has it
        )
        self._session = await open_service(self._client, service, options)
        self.state.sandboxd_id, self.state.contract = self._session.id, self._session.contract
        self.state.workspace_root_ready = False

    async def _after_start_failed(self) -> None:
        if not self._workspace_state_preserved_on_start():
            await self._shutdown_backend()

    async def _shutdown_backend(self) -> None:
        while self._listeners:
            self._listeners.popitem()[1].close()
        if await self._attach():
            async with self.session:
                pass
        self._session = self.state.sandboxd_id = None

    def _current_runtime_helper_cache_key(self) -> object:
        return self.state.sandboxd_id

    async def _validate_path_access(self, path: Path | str, *, for_write: bool = False) -> Path:
        return await self._validate_remote_path_access(path, for_write=for_write)

    async def exec(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
    ) -> ExecResult:
        """The SDK would change user with sudo, which cannot work in a cell."""
        argv = self._prepare_exec_command(*command, shell=shell, user=None)
        return await self._exec_internal(*argv, timeout=timeout, user=user)

    async def _exec_internal(
        self, *command: str | Path, timeout: float | None = None, user: str | User | None = None
    ) -> ExecResult:
        wall_s = wall_s_within(self.session, timeout)
        with _as_exec_error(command):
            result = await self.session.exec([str(word) for word in command], user=_name_of(user), wall_s=wall_s)
            if result.status in ("sandbox_error", "cancelled"):
                result.check()
        if result.status == "timeout":
            raise ExecTimeoutError(command=command, timeout_s=wall_s)
        stderr = result.stderr_data + stderr_notes(result).encode()
        return ExecResult(stdout=result.stdout_data, stderr=stderr, exit_code=shell_status(result))

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> pty_types.PtyExecUpdate:
        argv = self._prepare_exec_command(*command, shell=shell, user=None)
        if len(self._terminals) >= _MAX_TERMINALS:
            ended = (number for number, each in self._terminals.items() if each.process.result)
            await self._terminals.pop(next(ended, next(iter(self._terminals)))).kill()
        with _as_exec_error(command):
            process = await self.session.start(argv, user=_name_of(user), pty=(24, 80) if tty else None)
            number = pty_types.allocate_pty_process_id(set(self._terminals))
            self._terminals[number] = Terminal(process, tty)
            if not tty:
                await process.write(eof=True)
        yield_time_ms = 10_000 if yield_time_s is None else int(yield_time_s * 1000)
        return await self._update_of(number, pty_types.clamp_pty_yield_time_ms(yield_time_ms), max_output_tokens)

    async def pty_write_stdin(
        self, *, session_id: int, chars: str, yield_time_s: float | None = None, max_output_tokens: int | None = None
    ) -> pty_types.PtyExecUpdate:
        terminal = self._resolve_pty_session_entry(pty_processes=self._terminals, session_id=session_id)
        if chars and not terminal.has_tty:
            raise RuntimeError("stdin is not available for this process")  # the SDK's tool knows these words
        if chars and not terminal.process.result:
            with _as_exec_error(()):
                await terminal.process.write(chars)
        yield_time_ms = pty_types.resolve_pty_write_yield_time_ms(
            yield_time_ms=int((yield_time_s or 0) * 1000), input_empty=not chars
        )
        return await self._update_of(session_id, yield_time_ms, max_output_tokens)

    async def _update_of(self, number: int, yield_time_ms: int, max_tokens: int | None) -> pty_types.PtyExecUpdate:
        terminal = self._resolve_pty_session_entry(pty_processes=self._terminals, session_id=number)
        with _as_exec_error(()):
            output, tokens, exit_code = await terminal.collect(yield_time_ms, max_tokens)
        if exit_code is not None:
            self._terminals.pop(number, None)
        return pty_types.PtyExecUpdate(number if exit_code is None else None, output, exit_code, tokens)

    async def pty_terminate_all(self) -> None:
        while self._terminals:
            await self._terminals.popitem()[1].kill()

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        inside = await self._validate_path_access(path)
        with _as_read_error(path):
            return io.BytesIO(await self.session.read(inside.as_posix(), user=_name_of(user)))

    async def _read_bounded(self, path: Path, *, max_bytes: int) -> bytes:
        """The SDK would fetch the whole file, and drop the rest."""
        file = {"id": self.session.id, "path": (await self._validate_path_access(path)).as_posix(), "raw": True}
        content = bytearray()
        with _as_read_error(path):
            while length := min(max_bytes - len(content), PIECE_BYTES):
                piece = await self.session._daemon.call(
                    "session.read", {**file, "offset": len(content), "length": length}
                )
                content += piece["content"]
                if piece["eof"]:
                    break
        return bytes(content)

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        content = coerce_write_payload(path=path, data=data).stream
        inside = await self._validate_path_access(path, for_write=True)
        with _as_archive_error(WorkspaceArchiveWriteError, path), tempfile.NamedTemporaryFile() as file:
            await asyncio.to_thread(copy_stream, content, file)
            await self.session.write(inside.as_posix(), Path(file.name), user=_name_of(user))

    async def persist_workspace(self) -> io.IOBase:
        root = self._workspace_root_path()
        with _as_archive_error(WorkspaceArchiveReadError, root), tempfile.TemporaryFile() as whole:
            await pack(self.session, root.as_posix(), whole)
            skipped = [PurePosixPath(each) for each in self._persist_workspace_skip_relpaths()]
            return await asyncio.to_thread(portable_archive, whole, skipped, root)

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        root = self._workspace_root_path()
        with _as_archive_error(WorkspaceArchiveWriteError, root), tempfile.NamedTemporaryFile() as file:
            await asyncio.to_thread(write_checked_archive, data, file)
            await unpack(self.session, Path(file.name), root.as_posix())

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        if port not in self._listeners:
            self._listeners[port] = await asyncio.start_server(partial(_forward, self.session, port), "127.0.0.1", 0)
        return ExposedPortEndpoint(*self._listeners[port].sockets[0].getsockname())


class SandboxdClient(BaseSandboxClient[SandboxdOptions | None]):
    backend_id = "sandboxd"
    supports_default_options = True

    def __init__(
        self,
        socket: Sockets | None = None,
        *,
        token: str | None = None,
        ca_file: FilePath | None = None,
        instrumentation: Instrumentation | None = None,
        dependencies: Dependencies | None = None,
    ) -> None:
        self._client = AsyncClient(socket, token=token, ca_file=ca_file)
        self._instrumentation = instrumentation
        self._dependencies = dependencies

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: SandboxdOptions | None = None,
    ) -> SandboxSession:
        options, session_id = options or SandboxdOptions(), uuid.uuid4()
        source = source_from(options.image, options.dockerfile)
        if isinstance(source, Build):  # now, so that a stored state names no folder of the host
            built = await build(self._client, source, options)
            options = options.model_copy(update={"image": built, "dockerfile": None})
        state = SandboxdState(
            session_id=session_id,
            manifest=self._validate_manifest_for_create(manifest or Manifest()),
            snapshot=resolve_snapshot(snapshot, str(session_id)),
            exposed_ports=options.exposed_ports,
            options=options,
        )
        return self._wrap_session(SandboxdSession(self._client, state), instrumentation=self._instrumentation)

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        if not isinstance(state, SandboxdState):
            raise TypeError(f"sandboxd cannot resume a sandbox of the type {state.type!r}")
        state.assert_path_grants_rebound()
        inner = SandboxdSession(self._client, state)
        await inner.running()  # which attaches it, so that it can be used at once
        return self._wrap_session(inner, instrumentation=self._instrumentation)

    async def delete(self, session: SandboxSession) -> SandboxSession:
        await session._inner.shutdown()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, SandboxdState)


def _name_of(user: str | User | None) -> str | None:
    return user.name if isinstance(user, User) else user


@contextlib.contextmanager
def _as_exec_error(command: Sequence[str | Path]) -> Iterator[None]:
    try:
        yield
    except SandboxdError as error:
        raise ExecTransportError(command=command, message=str(error), cause=error) from error


@contextlib.contextmanager
def _as_read_error(path: Path) -> Iterator[None]:
    try:
        yield
    except SandboxdError as error:
        is_missing = isinstance(error, FileError) and error.errno == errno.ENOENT
        kind = WorkspaceReadNotFoundError if is_missing else WorkspaceArchiveReadError
        raise kind(path=path, context={"reason": str(error)}, cause=error) from error


@contextlib.contextmanager
def _as_archive_error(kind: type[WorkspaceArchiveReadError | WorkspaceArchiveWriteError], path: Path) -> Iterator[None]:
    try:
        yield
    except (SandboxdError, tarfile.TarError, tar_utils.UnsafeTarMemberError) as error:
        raise kind(path=path, context={"reason": str(error)}, cause=error) from error


async def _forward(
    session: AsyncSession, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    async def pump(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
        while piece := await source.read(MIB):
            target.write(piece)
            await target.drain()
        target.write_eof()

    with contextlib.closing(writer), contextlib.suppress(SandboxdError, OSError):
        inner_reader, inner_writer = await session.connect(port)
        with contextlib.closing(inner_writer):
            await asyncio.gather(pump(reader, inner_writer), pump(inner_reader, writer))
