"""Calls that take a while: their uploads, their output, and the tools that their code calls."""

from __future__ import annotations

import codecs
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from ._connection import MIB, Connection, Json, result_of
from ._content import Source, bytes_of
from ._daemon import Daemon
from ._errors import NotFound, error_from
from ._job import Request
from ._result import Output

OnOutput = Callable[[Output], object]
Tools = Mapping[str, Callable[..., object]]

PIECES_AHEAD = 4


@dataclass
class Upload:
    target: Json
    source: Source
    offset: int = 0


class OutputDecoder:
    """A character can be split between two pieces of a stream."""

    def __init__(self) -> None:
        self._streams = defaultdict[str, codecs.IncrementalDecoder](
            partial(codecs.getincrementaldecoder("utf-8"), "replace")
        )

    def decode(self, stream: str, data: bytes) -> Output:
        return Output(stream, self._streams[stream].decode(data), data)

    def rest(self) -> list[Output]:
        return [Output(name, text, b"") for name, each in self._streams.items() if (text := each.decode(b"", True))]


class Calls:
    """Any number of calls on one connection. It sends what they upload while it waits for their answers."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._sources: dict[int, dict[str | None, Source]] = {}
        self._pieces: dict[int, Upload] = {}  # those that are unanswered

    def start(self, method: str, request: Request) -> int:
        number = self._connection.send(method, request.params)
        self._sources[number] = request.uploads
        return number

    async def next_message(self) -> Json:
        while True:
            message = await self._connection.receive()
            number = message.get("id", 0)
            if message.get("method") == "job.upload":
                await self._start_upload(message["params"])
            elif upload := self._pieces.pop(number, None):
                if _is_taken(message) and message["result"]["open"]:
                    await self._send_piece(upload)
            else:
                self._sources.pop(number, None)
                return message

    async def _start_upload(self, asked: Json) -> None:
        source = self._sources[asked["request"]].get(asked["path"])
        if source is None:
            message = f"there is nothing to upload as {asked['path']!r}; give its content, or a pathlib.Path"
            raise NotFound(message, {"cause": "no_such_artifact"})
        upload = Upload({"id": asked["id"], "path": asked["path"]}, source)
        for _ in range(PIECES_AHEAD):
            await self._send_piece(upload)

    async def _send_piece(self, upload: Upload) -> None:
        offset, source = upload.offset, upload.source
        if offset == source.size:
            return
        piece = await self._connection.runtime.offload(partial(source.read, offset, MIB))
        upload.offset += len(piece)
        params = {**upload.target, "offset": offset, "eof": upload.offset == source.size}
        self._pieces[self._connection.send("job.write", params, piece)] = upload


def _is_taken(answer: Json) -> bool:
    """False if the call that it was for has ended, which that call's own answer explains."""
    if "error" not in answer:
        return True
    if isinstance(error := error_from(answer["error"]), NotFound):
        return False
    raise error


async def _reply(connection: Connection, call: Json, tools: Tools) -> None:
    runtime, to = connection.runtime, {"id": call["id"], "call": call["call"]}

    def use_tool() -> object:
        try:
            return tools[call["name"]](*call["args"], **call["kwargs"])
        except StopIteration as error:  # a future cannot hold one
            raise RuntimeError("StopIteration") from error

    try:
        connection.send("session.reply", {**to, "value": await runtime.settle(await runtime.offload(use_tool))})
    except Exception as error:
        message = f"{type(error).__name__}: {error}".encode(errors="replace").decode()
        connection.send("session.reply", {**to, "error": message})


async def perform(
    daemon: Daemon, method: str, request: Request, on_output: OnOutput | None = None, tools: Tools | None = None
) -> Json:
    if on_output:
        request.params["stream"] = True
    decoder = OutputDecoder()

    async def emit(output: Output) -> None:
        if on_output and (output.data or output.text):
            await daemon.runtime.settle(on_output(output))

    async with daemon.connect() as connection:
        calls = Calls(connection)
        number = calls.start(method, request)
        while (message := await calls.next_message()).get("id") != number:
            match message:
                case {"method": "job.output", "params": output}:
                    await emit(decoder.decode(output["stream"], bytes_of(output["content"])))
                case {"method": "session.call", "params": call}:
                    await _reply(connection, call, tools or {})
                case {"error": _}:  # to a tool's reply
                    _is_taken(message)
    for last in decoder.rest():
        await emit(last)
    return result_of(message)
