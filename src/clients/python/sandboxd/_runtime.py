"""The two ways to wait. The client is written once, as coroutines, which under `Blocking` never suspend."""

from __future__ import annotations

import asyncio
import contextlib
import select
import socket
import time
from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

T = TypeVar("T")

# Each call has a connection, so `gather` of thousands would run out of file descriptors.
JOBS_AT_ONCE = 256


class Runtime(Protocol):
    async def ready(self, connection: socket.socket, to_write: bool) -> None:
        """Returns once the socket can be read, or written if that is wanted."""

    async def sleep(self, seconds: float) -> None: ...

    async def offload(self, work: Callable[[], T]) -> T:
        """For work that blocks, such as a file's."""

    async def settle(self, value: object) -> object:
        """What a user's function returned, awaited if it must be."""

    def turn(self) -> contextlib.AbstractAsyncContextManager[object]:
        """Held while a job runs."""


class Blocking:
    async def ready(self, connection: socket.socket, to_write: bool) -> None:
        poll = select.poll()
        poll.register(connection, select.POLLIN | (select.POLLOUT if to_write else 0))
        poll.poll()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def offload(self, work: Callable[[], T]) -> T:
        return work()

    async def settle(self, value: object) -> object:
        if isinstance(value, Awaitable):
            value.__await__().close()
            raise TypeError("Client cannot wait for an async function; use AsyncClient")
        return value

    def turn(self) -> contextlib.AbstractAsyncContextManager[object]:
        return contextlib.nullcontext()


class Asyncio:
    def __init__(self) -> None:
        self._turns: tuple[asyncio.AbstractEventLoop, asyncio.Semaphore] | None = None

    async def ready(self, connection: socket.socket, to_write: bool) -> None:
        loop = asyncio.get_running_loop()
        woken = asyncio.Event()
        fd = connection.fileno()
        loop.add_reader(fd, woken.set)
        if to_write:
            loop.add_writer(fd, woken.set)
        try:
            await woken.wait()
        finally:
            loop.remove_reader(fd)
            if to_write:
                loop.remove_writer(fd)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def offload(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    async def settle(self, value: object) -> object:
        return await value if isinstance(value, Awaitable) else value

    def turn(self) -> contextlib.AbstractAsyncContextManager[object]:
        loop, turns = asyncio.get_running_loop(), self._turns
        if turns is None or turns[0] is not loop:
            turns = self._turns = loop, asyncio.Semaphore(JOBS_AT_ONCE)
        return turns[1]


def complete(work: Awaitable[T]) -> T:
    """Runs a coroutine of the `Blocking` runtime, which needs no event loop."""
    try:
        next(work.__await__())
    except StopIteration as end:
        value: T = end.value
        return value
    raise RuntimeError("a blocking call was suspended")
