"""JSON-RPC lines on the daemon's socket. Closing a connection cancels the calls on it."""

from __future__ import annotations

import contextlib
import grp
import json
import os
import socket
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from ._errors import InvalidRequest, TooLarge, Unavailable, error_from
from ._runtime import Runtime

Json = dict[str, Any]

MIB = 1 << 20
MAX_MESSAGE_BYTES = 64 * MIB
RETRY_S = 0.05


def encode(value: object) -> bytes:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
    except (TypeError, ValueError) as error:
        raise InvalidRequest(f"this cannot be sent as JSON in UTF-8: {error}", {"cause": "invalid_json"}) from None


def result_of(answer: Json) -> Json:
    if "error" in answer:
        raise error_from(answer["error"])
    result: Json = answer["result"]
    return result


class SessionSocket(socket.socket):
    """A Unix socket that stands for a TCP one. Libraries set TCP_NODELAY on what they are given."""

    def setsockopt(self, level: int, *arguments: Any) -> None:  # noqa: ANN401
        if level != socket.IPPROTO_TCP:
            super().setsockopt(level, *arguments)


class Connection:
    def __init__(self, connected: socket.socket, runtime: Runtime) -> None:
        self.runtime = runtime
        self._socket = connected
        self._unsent: deque[memoryview] = deque()
        self._received = bytearray()
        self._last_id = 0
        self._stops_at_line_end = False

    def send(self, method: str, params: Json, raw: bytes | None = None) -> int:
        """Gives the request's id. What the socket does not take at once is sent during `receive`."""
        params = {name: value for name, value in params.items() if value is not None}
        if raw is not None:
            params["content"] = {"raw": len(raw)}
        self._last_id += 1
        line = encode({"jsonrpc": "2.0", "id": self._last_id, "method": method, "params": params})
        if len(line) > MAX_MESSAGE_BYTES:
            message = f"{method} is longer than the 64 MiB that a message can be"
            message += "; send large input as a file, and large test sets with grade()"
            raise TooLarge(message, {"cause": "message_too_large"})
        self._unsent += (memoryview(part) for part in (line + b"\n", raw) if part)
        self._flush()
        return self._last_id

    async def receive(self) -> Json:
        searched = 0
        while (end := self._received.find(b"\n", searched)) < 0:
            searched = len(self._received)
            await self._exchange()
        message: Json = json.loads(self._take(end + 1))
        match message:
            case {"id": None, "error": error}:  # about the connection, or a request that could not be read
                raise error_from(error)
            case {"result": {"content": {"raw": size}}}:
                while len(self._received) < size:
                    await self._exchange()
                message["result"]["content"] = self._take(size)
        return message

    async def call(self, method: str, params: Json, raw: bytes | None = None) -> Json:
        request = self.send(method, params, raw)
        while (message := await self.receive()).get("id") != request:
            pass
        return result_of(message)

    async def hand_over(self, method: str, params: Json) -> socket.socket:
        """For a call after whose answer the connection carries another protocol, of which nothing may be read here."""
        self._stops_at_line_end = True
        await self.call(method, params)
        own = SessionSocket(fileno=self._socket.detach())
        own.settimeout(socket.getdefaulttimeout())
        return own

    def close(self) -> None:
        self._socket.close()

    def abort(self) -> None:
        """A fork that another thread made meanwhile holds the socket too, and would keep the calls going."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _take(self, size: int) -> bytes:
        taken = bytes(memoryview(self._received)[:size])
        del self._received[:size]
        return taken

    def _flush(self) -> None:
        try:
            while self._unsent:
                self._unsent[0] = self._unsent[0][self._socket.send(self._unsent[0], socket.MSG_NOSIGNAL) :]
                if not self._unsent[0]:
                    self._unsent.popleft()
        except BlockingIOError:
            pass
        except ConnectionError:  # the daemon may have sent an error before it closed
            self._unsent.clear()

    async def _exchange(self) -> None:
        await self.runtime.ready(self._socket, bool(self._unsent))
        self._flush()
        try:
            size = MIB // 4
            if self._stops_at_line_end:
                ahead = self._socket.recv(size, socket.MSG_PEEK)
                size = ahead.find(b"\n") + 1 or len(ahead)
            piece = self._socket.recv(size)
        except BlockingIOError:
            return
        except ConnectionError:
            piece = b""
        if not piece:
            message = "sandboxd closed the connection; its log says why: journalctl -u sandboxd"
            raise Unavailable(message, {"cause": "daemon_unreachable"})
        self._received += piece


@dataclass(frozen=True)
class Daemon:
    """Every call makes its own connection, so threads, tasks and forks share nothing."""

    path: str
    runtime: Runtime

    async def open(self) -> Connection:
        own = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        try:
            while not self._try_to_connect(own):
                await self.runtime.sleep(RETRY_S)
        except BaseException:
            own.close()
            raise
        return Connection(own, self.runtime)

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        with contextlib.closing(await self.open()) as connection:
            try:
                yield connection
            except BaseException:
                connection.abort()
                raise

    async def call(self, method: str, params: Json) -> Json:
        async with self.connect() as connection:
            return await connection.call(method, params)

    def _try_to_connect(self, own: socket.socket) -> bool:
        try:
            own.connect(self.path)
        except BlockingIOError:  # the daemon's backlog is full
            return False
        except OSError as error:
            problem = f"cannot connect to sandboxd at {self.path}: {error.strerror or error}"
            raise Unavailable(f"{problem}; {self._cure_for(error)}", {"cause": "daemon_unreachable"}) from None
        return True

    def _cure_for(self, error: OSError) -> str:
        if not isinstance(error, PermissionError):
            return "start it with `sudo systemctl start sandboxd`, or set SANDBOXD_SOCKET to where it listens"
        group = "sandboxd"
        with contextlib.suppress(OSError, KeyError):
            if gid := os.stat(self.path).st_gid:
                group = grp.getgrgid(gid).gr_name
        return f"join the group {group} with `sudo usermod -aG {group} $USER`, and log in again"
