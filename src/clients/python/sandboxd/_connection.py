"""JSON-RPC lines to and from a daemon. Closing a connection cancels the calls on it."""

from __future__ import annotations

import json
import socket
from typing import Any

from ._errors import InvalidRequest, TooLarge, error_from
from ._runtime import Runtime
from ._stream import DaemonStream

Json = dict[str, Any]

MIB = 1 << 20
MAX_MESSAGE_BYTES = 64 * MIB

# After these, a connection carries more than the answers to its later requests.
_LASTING_METHODS = frozenset({"audit.subscribe", "connection.act_as", "process.start", "session.connect"})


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


class Connection:
    """With a `deadline`, by `time.monotonic`, a wait that passes it raises TimeoutError."""

    def __init__(self, stream: DaemonStream, runtime: Runtime, deadline: float | None = None) -> None:
        self.stream = stream
        self.runtime = runtime
        self._deadline = deadline
        self._read = stream.read
        self._received = bytearray()
        self._last_id = 0
        self._answers = 0
        self._has_state = False

    @property
    def is_as_new(self) -> bool:
        """Whether the daemon has nothing more to send on it, and nothing to drop when it closes."""
        return self._answers == self._last_id and not (self._has_state or self._received or self.stream.is_sending)

    def send(self, method: str, params: Json, raw: bytes | None = None) -> int:
        """Gives the request's id. What the socket does not take at once is sent during `receive`."""
        params = {name: value for name, value in params.items() if value is not None}
        if raw is not None:
            params["content"] = {"raw": len(raw)}
        line = encode({"jsonrpc": "2.0", "id": self._last_id + 1, "method": method, "params": params})
        if len(line) > MAX_MESSAGE_BYTES:
            message = f"{method} is longer than the 64 MiB that a message can be"
            message += "; send large input as a file, and large test sets with grade()"
            raise TooLarge(message, {"cause": "message_too_large"})
        self._last_id += 1
        self._has_state |= method in _LASTING_METHODS or "draft" in params
        self.stream.write(line + b"\n", raw or b"")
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
        self._answers += "id" in message
        return message

    async def call(self, method: str, params: Json, raw: bytes | None = None) -> Json:
        request = self.send(method, params, raw)
        while (message := await self.receive()).get("id") != request:
            pass
        return result_of(message)

    async def hand_over(self, method: str, params: Json) -> socket.socket:
        """For a call after whose answer the connection carries another protocol, of which nothing may be read here."""
        self._read = self.stream.read_to_line_end
        await self.call(method, params)
        return self.stream.hand_over()

    def close(self) -> None:
        self.stream.close()

    def _take(self, size: int) -> bytes:
        taken = bytes(memoryview(self._received)[:size])
        del self._received[:size]
        return taken

    async def _exchange(self) -> None:
        if not self.stream.can_read_now:
            await self.runtime.ready(self.stream.socket, self.stream.is_sending, self._deadline)
        self.stream.flush()
        if (piece := self._read()) == b"":
            raise self.stream.hung_up()
        self._received += piece or b""
