"""The two ways to wait. The client is written once, as coroutines, which under `Blocking` never suspend."""

from __future__ import annotations

import asyncio
import contextlib
import select
import socket
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Protocol, TypeVar

T = TypeVar("T")

# Each call has a connection, so `gather` of thousands would run out of file descriptors.
JOBS_AT_ONCE = 256


class Runtime(Protocol):
    async def ready(self, connection: socket.socket, to_write: bool, deadline: float | None = None) -> None:
        """Returns once the socket can be read, or written if that is wanted. Raises TimeoutError at `deadline`."""

    async def outcome_of(self, future: Future[T]) -> T:
        """Of work in another thread, which goes on if this wait is cancelled."""

    async def sleep(self, seconds: float) -> None: ...

    async def offload(self, work: Callable[[], T]) -> T:
        """For work that blocks, such as a file's."""

    async def settle(self, value: object) -> object:
        """What a user's function returned, awaited if it must be."""

    def turn(self) -> contextlib.AbstractAsyncContextManager[object]:
        """Held while a job runs."""


class Blocking:
    async def ready(self, connection: socket.socket, to_write: bool, deadline: float | None = None) -> None:
        poll = select.poll()
        poll.register(connection, select.POLLIN | (select.POLLOUT if to_write else 0))
        if not poll.poll(None if deadline is None else 1000 * _seconds_until(deadline)):
            raise TimeoutError("timed out")

    async def outcome_of(self, future: Future[T]) -> T:
        return future.result()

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

    async def ready(self, connection: socket.socket, to_write: bool, deadline: float | None = None) -> None:
        loop = asyncio.get_running_loop()
        woken = asyncio.Event()
        fd = connection.fileno()
        loop.add_reader(fd, woken.set)
        if to_write:
            loop.add_writer(fd, woken.set)
        timer = None if deadline is None else loop.call_later(_seconds_until(deadline), woken.set)
        try:
            await woken.wait()
        finally:
            if timer:
                timer.cancel()
            loop.remove_reader(fd)
            if to_write:
                loop.remove_writer(fd)
        if deadline is not None and not _seconds_until(deadline):
            # It does not wait. A busy loop can let the deadline pass while the socket is ready.
            await Blocking().ready(connection, to_write, deadline)

    async def outcome_of(self, future: Future[T]) -> T:
        return await asyncio.wrap_future(future)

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


def _seconds_until(deadline: float) -> float:
    return max(0, deadline - time.monotonic())


def complete(work: Awaitable[T]) -> T:
    """Runs a coroutine of the `Blocking` runtime, which needs no event loop."""
    try:
        next(work.__await__())
    except StopIteration as end:
        value: T = end.value
        return value
    raise RuntimeError("a blocking call was suspended")
