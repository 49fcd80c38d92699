"""Many jobs on one connection: results in order, and only a window of jobs under way."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ._calls import Calls
from ._connection import Json, result_of
from ._content import Content
from ._daemon import Daemon
from ._errors import Busy, InvalidRequest, SandboxdError
from ._hosts import Hosts
from ._job import Job, Request
from ._result import Result
from ._stream import RETRY_S

Programs = Content | Job | Iterable[Content | Job]
Inputs = Iterable[Content | Job] | None
Pack = Callable[[Json], Awaitable[Request]]

WINDOW = 256
MAX_PAUSE_S = 2


def jobs_of(programs: Programs, inputs: Inputs, shared: Mapping[str, Any]) -> Iterator[Json]:
    def is_one(value: object) -> bool:
        return isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable)

    def merged(base: Mapping[str, Any], item: object, field: str) -> Json:
        own: Mapping[str, Any] = item if isinstance(item, Mapping) else {field: item}
        both = {name: {**base[name], **own[name]} for name in own if all(_is_dict(job, name) for job in (base, own))}
        return {**base, **own, **both}

    items: Any = programs if inputs is None else inputs
    if is_one(items) or (inputs is not None and not is_one(programs)):
        message = "run_many takes a list of programs, or one program and a list of inputs"
        raise InvalidRequest(message, {"cause": "invalid_field"})
    if inputs is None:
        return (merged(shared, program, "code") for program in items)
    program = merged(shared, programs, "code")
    return (merged(program, each, "stdin") for each in items)


def _is_dict(job: Mapping[str, Any], name: str) -> bool:
    return isinstance(job.get(name), Mapping)


@dataclass
class Place:
    request: Request | None = None
    outcome: Result | Exception | None = None


class Window:
    def __init__(self, daemon: Daemon, calls: Calls, pack: Pack) -> None:
        self.places: deque[Place] = deque()
        self._daemon = daemon
        self._calls = calls
        self._pack = pack
        self._running: dict[int, Place] = {}
        self._held: deque[Place] = deque()  # until the caller's queue has room

    async def add(self, job: Json) -> None:
        place = Place()
        self.places.append(place)
        try:
            place.request = await self._pack(job)
        except (SandboxdError, OSError) as error:
            place.outcome = error
            return
        if self._held:
            self._held.append(place)
        else:
            self._start(place)

    async def take_first(self) -> Result | Exception:
        pause_s = RETRY_S
        while (outcome := self.places[0].outcome) is None:
            if not self._running:
                await self._daemon.runtime.sleep(pause_s)
                pause_s = min(2 * pause_s, MAX_PAUSE_S)
                self._start_held()
            elif "id" in (message := await self._calls.next_message()):
                self._take_answer(message)
        self.places.popleft()
        return outcome

    def _start(self, place: Place) -> None:
        assert place.request
        try:
            self._running[self._calls.start("job.run", place.request)] = place
        except SandboxdError as error:
            place.outcome = error

    def _start_held(self) -> None:
        """Two for each that ended, so that the number under way grows again once there is room."""
        for _ in range(min(2, len(self._held))):
            self._start(self._held.popleft())

    def _take_answer(self, answer: Json) -> None:
        place = self._running.pop(answer["id"])
        try:
            place.outcome = Result.from_json(result_of(answer))
        except Busy:
            self._held.appendleft(place)
            return
        except SandboxdError as error:
            place.outcome = error
        place.request = None
        self._start_held()


async def run_in_order(
    hosts: Hosts, pack: Pack, jobs: Iterator[Json], size: int, return_exceptions: bool
) -> AsyncGenerator[Result | SandboxdError, None]:
    if size < 1:
        raise InvalidRequest(f"window must be at least 1, not {size}", {"cause": "invalid_field"})
    first = list(itertools.islice(jobs, 1))
    jobs = itertools.chain(first, jobs)
    async with hosts.place(first[0] if first else {}) as daemon, daemon.connect() as connection:
        window = Window(daemon, Calls(connection), pack)
        while True:
            while len(window.places) < size and (job := next(jobs, None)) is not None:
                await window.add(job)
            if not window.places:
                return
            outcome = await window.take_first()
            if isinstance(outcome, Exception) and not (return_exceptions and isinstance(outcome, SandboxdError)):
                raise outcome
            yield outcome
