"""The blocking client: each method runs that of the asyncio client, on a runtime that never suspends."""

from __future__ import annotations

import functools
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, TypeVar, overload

from ._address import FilePath, Sockets
from ._batch import WINDOW, Inputs, Programs
from ._client import AsyncClient
from ._connection import Json
from ._errors import SandboxdError
from ._job import JobFields, SessionFields, Signer, User
from ._process import AsyncProcess
from ._result import Result
from ._runtime import Blocking, complete
from ._session import AsyncSession

if TYPE_CHECKING:
    from typing_extensions import Unpack

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(method: Callable[Concatenate[Any, P], Awaitable[T]]) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def call(self: Client | Session | Process, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return complete(method(self._core, *args, **kwargs))

    return call


def _iterate(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    try:
        while True:
            yield complete(items.__anext__())
    except StopAsyncIteration:
        return
    finally:
        complete(items.aclose())


class _BlockingCore(AsyncClient):
    _new_runtime = Blocking


class Process:
    """It prints no faster than `read` or `wait` takes its output. `result` is set once either has seen its end."""

    def __init__(self, core: AsyncProcess) -> None:
        self._core = core
        self.id = core.id

    @property
    def result(self) -> Result | None:
        return self._core.result

    read = _blocking(AsyncProcess.read)
    write = _blocking(AsyncProcess.write)
    signal = _blocking(AsyncProcess.signal)
    resize = _blocking(AsyncProcess.resize)
    wait = _blocking(AsyncProcess.wait)

    def detach(self) -> None:
        """Lets it run on with nobody reading its output, as a server does."""
        self._core.detach()

    def __repr__(self) -> str:
        return repr(self._core)


class Session:
    """Keeps its variables, files and processes from one call to the next. `result` is set once it is closed."""

    def __init__(self, core: AsyncSession) -> None:
        self._core = core
        self.id = core.id
        self.contract = core.contract

    @property
    def result(self) -> Result | None:
        return self._core.result

    run = _blocking(AsyncSession.run)
    exec = _blocking(AsyncSession.exec)
    write = _blocking(AsyncSession.write)
    read = _blocking(AsyncSession.read)
    download = _blocking(AsyncSession.download)
    files = _blocking(AsyncSession.files)
    connect = connect_socket = _blocking(AsyncSession.connect_socket)
    interrupt = _blocking(AsyncSession.interrupt)
    snapshot = _blocking(AsyncSession.snapshot)
    close = _blocking(AsyncSession.close)
    __exit__ = _blocking(AsyncSession.__aexit__)

    def start(
        self,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        user: User | None = None,
        pty: tuple[int, int] | None = None,
    ) -> Process:
        """Starts a command that has no limit on time but the session's. `pty` is a terminal's rows and columns."""
        return Process(complete(self._core.start(argv, cwd=cwd, env=env, user=user, pty=pty)))

    def restore(self, snapshot: str, *, memory: bool = True) -> bool:
        """Goes back to the snapshot of that id or name, and says whether its variables and processes came back too.

        They do if it has them, unless `memory` is false. The present ones end either way, as do calls under way.
        """
        state_kept = complete(self._core.restore(snapshot, memory=memory))
        self.contract = self._core.contract
        return state_kept

    def fork(self, count: int, *, memory: bool = False) -> list[Session]:
        """Opens `count` independent sessions that start with this one's files as they are now, or else none.

        With `memory`, which needs gVisor, they also start with its variables and processes.
        """
        return [Session(branch) for branch in complete(self._core.fork(count, memory=memory))]

    def __enter__(self) -> Session:
        return self

    def __repr__(self) -> str:
        return repr(self._core)


class Client:
    """`socket` is a path, a gateway's URL, or several. It needs no closing, and threads and forks can share one."""

    def __init__(
        self,
        socket: Sockets | None = None,
        *,
        signer: Signer | None = None,
        token: str | None = None,
        ca_file: FilePath | None = None,
    ) -> None:
        self._core = _BlockingCore(socket, signer=signer, token=token, ca_file=ca_file)

    run = _blocking(AsyncClient.run)
    exec = _blocking(AsyncClient.exec)
    grade = _blocking(AsyncClient.grade)
    submit = _blocking(AsyncClient.submit)
    wait = _blocking(AsyncClient.wait)
    cancel = _blocking(AsyncClient.cancel)
    delete = _blocking(AsyncClient.delete)
    read_artifact = _blocking(AsyncClient.read_artifact)
    save_artifacts = _blocking(AsyncClient.save_artifacts)
    images = _blocking(AsyncClient.images)
    snapshots = _blocking(AsyncClient.snapshots)
    name_snapshot = _blocking(AsyncClient.name_snapshot)
    delete_snapshot = _blocking(AsyncClient.delete_snapshot)
    volumes = _blocking(AsyncClient.volumes)
    delete_volume = _blocking(AsyncClient.delete_volume)
    info = _blocking(AsyncClient.info)
    call = _blocking(AsyncClient.call)

    @overload
    def run_many(
        self,
        programs: Programs,
        inputs: Inputs = None,
        *,
        window: int = WINDOW,
        return_exceptions: Literal[False] = False,
        **fields: Unpack[JobFields],
    ) -> Generator[Result, None, None]: ...

    @overload
    def run_many(
        self,
        programs: Programs,
        inputs: Inputs = None,
        *,
        window: int = WINDOW,
        return_exceptions: bool,
        **fields: Unpack[JobFields],
    ) -> Generator[Result | SandboxdError, None, None]: ...

    def run_many(
        self, programs: Programs, inputs: Inputs = None, **options: Any
    ) -> Generator[Result | SandboxdError, None, None]:
        """Runs many programs, or one on many `inputs`, and yields the results in order, at most `window` ahead."""
        return _iterate(self._core.run_many(programs, inputs, **options))

    def session(self, **fields: Unpack[SessionFields]) -> Session:
        """Opens a cell that lasts."""
        return Session(complete(self._core.session(**fields)))

    def attach(self, id: str) -> Session:
        """Gives a session of the caller's that is still open. As with any other, a `with` block closes it."""
        return Session(complete(self._core.attach(id)))

    def events(
        self, *, after: int = 0, follow: bool = False, filter: Mapping[str, object] | None = None
    ) -> Generator[Json, None, None]:
        """Yields the audit events above the `seq` `after` that match `filter`. With `follow` it then waits for more."""
        return _iterate(self._core.events(after=after, follow=follow, filter=filter))
