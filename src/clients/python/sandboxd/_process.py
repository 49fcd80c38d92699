"""A command that runs beside a session's calls, for asyncio. `Process` is the same code, run without an event loop."""

from __future__ import annotations

from collections import deque
from functools import partial

from ._calls import OutputDecoder
from ._connection import MIB, Connection, Json, result_of
from ._content import Content, bytes_of, source_of
from ._daemon import Daemon
from ._errors import Unavailable
from ._result import Output, Result


class AsyncProcess:
    """It prints no faster than `read` or `wait` takes its output. `result` is set once either has seen its end."""

    def __init__(self, daemon: Daemon, connection: Connection) -> None:
        self._daemon = daemon
        self._connection: Connection | None = connection
        self._decoder = OutputDecoder()
        self._unread: deque[Output] = deque()
        self.id = ""
        self.result: Result | None = None

    @classmethod
    async def _start(cls, daemon: Daemon, params: Json) -> AsyncProcess:
        connection = await daemon.open()
        process = cls(daemon, connection)
        try:
            process.id = (await connection.call("process.start", params))["process"]
            # On the same connection, its answer comes after all the output.
            connection.send("process.wait", {"process": process.id})
        except BaseException:
            process.detach()
            raise
        return process

    async def read(self) -> Output | None:
        """Gives the next piece of its output, or None at the end."""
        while self._connection and not self._unread:
            match await self._receive(self._connection):
                case {"method": "process.output", "params": output}:
                    self._unread.append(self._decoder.decode(output["stream"], bytes_of(output["content"])))
                case {"id": _} as answer:
                    self.detach()
                    self._unread += self._decoder.rest()
                    self.result = Result.from_json(result_of(answer))
        return self._unread.popleft() if self._unread else None

    async def write(self, content: Content = b"", *, eof: bool = False) -> bool:
        """Adds to its stdin, once it has room. Says whether its stdin is still open."""
        source = source_of(content, "content")
        async with self._daemon.connect() as connection:
            for offset in range(0, source.size or 1, MIB):
                piece = await connection.runtime.offload(partial(source.read, offset, MIB))
                params = {"process": self.id, "eof": eof and offset + len(piece) == source.size}
                if not (await connection.call("process.write", params, piece))["open"]:
                    return False
        return True

    async def signal(self, signal: str | int) -> bool:
        """Sends a signal, such as "SIGINT". Says whether the process was running."""
        return bool((await self._daemon.call("process.signal", {"process": self.id, "signal": signal}))["running"])

    async def resize(self, rows: int, cols: int) -> bool:
        """Changes the size of its terminal. Says whether the process was running."""
        params = {"process": self.id, "rows": rows, "cols": cols}
        return bool((await self._daemon.call("process.resize", params))["running"])

    async def wait(self) -> Result:
        """Gives its result, once it has ended. `read` has nothing more after that."""
        while await self.read():
            pass
        if self.result is None:
            self.result = Result.from_json(await self._daemon.call("process.wait", {"process": self.id}))
        return self.result

    def detach(self) -> None:
        """Lets it run on with nobody reading its output, as a server does."""
        if self._connection:
            self._connection.close()
            self._connection = None

    async def _receive(self, connection: Connection) -> Json:
        try:
            return await connection.receive()
        except Unavailable:
            self.detach()  # so that `wait` connects again
            raise

    def __del__(self) -> None:
        self.detach()

    def __repr__(self) -> str:
        return f"<Process {self.id}>"
