"""The commands that an agent of the OpenAI Agents SDK leaves running, to come back to their output later."""

from __future__ import annotations

import asyncio
import contextlib
from collections import deque

from agents.sandbox.session.pty_output import collect_pty_output

from .. import AsyncProcess, SandboxdError
from .._connection import MIB
from ._shared import shell_status, stderr_notes

_MAX_UNREAD_BYTES = 4 * MIB


class Terminal:
    """Reads a process as it prints, so that a server never waits for the agent. Of much output it keeps the last."""

    def __init__(self, process: AsyncProcess, has_tty: bool) -> None:
        self.process = process
        self.has_tty = has_tty
        self._unread: deque[bytes] = deque()
        self._unread_bytes = 0
        self._lost_bytes = 0
        self._reader = asyncio.create_task(self._read())

    async def collect(self, yield_time_ms: int, max_tokens: int | None) -> tuple[bytes, int | None, int | None]:
        """Gives the new output, its count of tokens if it was cut, and the exit code if the process has ended."""
        # The output waits in the bounded queue, and not in the SDK's buffer.
        await asyncio.wait([self._reader], timeout=yield_time_ms / 1000)
        output, tokens, has_ended = await collect_pty_output(
            output_chunks=self._unread,
            output_lock=asyncio.Lock(),
            output_notify=asyncio.Event(),
            is_done=self._reader.done,
            yield_time_ms=0,
            max_output_tokens=max_tokens,
        )
        if self._lost_bytes:
            output = f"[{self._lost_bytes} earlier bytes left out]\n".encode() + output
        self._unread_bytes, self._lost_bytes = sum(map(len, self._unread)), 0
        return output, tokens, self._reader.result() if has_ended else None

    async def kill(self) -> None:
        with contextlib.suppress(SandboxdError):
            await self.process.signal("SIGKILL")
        with contextlib.suppress(SandboxdError):
            await self._reader

    async def _read(self) -> int:
        while output := await self.process.read():
            self._unread.append(output.data)
            self._unread_bytes += len(output.data)
            while self._unread_bytes > _MAX_UNREAD_BYTES and len(self._unread) > 1:
                lost = len(self._unread.popleft())
                self._unread_bytes -= lost
                self._lost_bytes += lost
        result = await self.process.wait()
        self._unread.append(stderr_notes(result).encode())
        return shell_status(result)
