"""One daemon, and how a call gets a connection to it."""

from __future__ import annotations

import atexit
import contextlib
import os
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from dataclasses import dataclass

from ._address import Address, Gateway
from ._connection import Connection, Json
from ._runtime import Runtime
from ._stream import DaemonStream, LocalStream

MAX_SPARES = 64
# An older one may lead to a host that has since vanished, or through a firewall that has forgotten it.
MAX_SPARE_AGE_S = 30


class Spares:
    """WebSockets between calls, since a handshake takes longer than most calls. All clients of a process share them.

    It has no lock for a fork to inherit: each step is one operation of a deque.
    """

    def __init__(self) -> None:
        self._streams = defaultdict[Gateway, deque[tuple[float, DaemonStream]]](deque)

    def take(self, gateway: Gateway) -> DaemonStream | None:
        with contextlib.suppress(IndexError):
            while True:
                since, stream = self._streams[gateway].pop()
                # One that has anything to read was closed meanwhile. Finding that out after sending would be too late.
                if time.monotonic() - since < MAX_SPARE_AGE_S and stream.read() is None:
                    return stream
                stream.close()
        return None

    def keep(self, gateway: Gateway, stream: DaemonStream) -> None:
        streams, now = self._streams[gateway], time.monotonic()
        streams.append((now, stream))
        with contextlib.suppress(IndexError):
            while len(streams) > MAX_SPARES or now - streams[0][0] > MAX_SPARE_AGE_S:
                streams.popleft()[1].close()

    def close(self) -> None:
        """It sends nothing, so a fork can drop its copies."""
        for streams in list(self._streams.values()):
            with contextlib.suppress(IndexError):
                while True:
                    streams.pop()[1].close()


_spares = Spares()
os.register_at_fork(after_in_child=_spares.close)
atexit.register(_spares.close)


def require_remote_extra() -> None:
    """Imports before the first call, since a fork during another thread's import would wait for that for ever."""
    try:
        from . import _dial  # noqa: F401
    except ImportError as error:
        message = "a URL needs websockets 15 or later: install sandboxd[remote], or run `pip install -U websockets`"
        raise ModuleNotFoundError(message, name="websockets") from error


@dataclass(frozen=True)
class Daemon:
    """Every call has a connection to itself, so threads, tasks and forks share nothing."""

    address: Address
    runtime: Runtime

    async def open(self, deadline: float | None = None) -> Connection:
        return Connection(await self._open_stream(), self.runtime, deadline)

    @contextlib.asynccontextmanager
    async def connect(self, deadline: float | None = None) -> AsyncIterator[Connection]:
        connection, process = await self.open(deadline), os.getpid()
        try:
            yield connection
        finally:
            if process != os.getpid():  # a fork has left the block, and the connection is still its parent's
                connection.close()
            elif isinstance(self.address, Gateway) and connection.is_as_new:
                _spares.keep(self.address, connection.stream)
            else:
                connection.stream.abort()
                connection.close()

    async def call(self, method: str, params: Json) -> Json:
        async with self.connect() as connection:
            return await connection.call(method, params)

    async def _open_stream(self) -> DaemonStream:
        if isinstance(self.address, str):
            return await LocalStream.open(self.address, self.runtime)
        if spare := _spares.take(self.address):
            return spare
        from ._dial import dial  # which needs the extra

        return await dial(self.address, self.runtime)
