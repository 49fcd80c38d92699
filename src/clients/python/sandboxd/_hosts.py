"""Which of a client's daemons a call goes to. If there is only one, it is asked nothing."""

from __future__ import annotations

import contextlib
import os
import threading
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ._address import Address, Gateway
from ._connection import Json
from ._daemon import Daemon, require_remote_extra
from ._errors import NotFound, SandboxdError
from ._runtime import Runtime
from ._stream import unreachable
from ._survey import Answer, Answers, Question, survey

# What a job or an opening session will add to a host's load, of which 1 is all its CPUs or all its memory.
LOAD_OF_ONE = 0.05


class Placed:
    """This process's work that a host's load may not show yet."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._counts: Counter[Address] = Counter()

    @contextlib.contextmanager
    def on_least_loaded(self, loads: Mapping[Address, float]) -> Iterator[Address]:
        lock, counts = self._lock, self._counts
        with lock:
            chosen = min(loads, key=lambda each: loads[each] + LOAD_OF_ONE * counts[each])
            counts[chosen] += 1
        try:
            yield chosen
        finally:
            with lock:
                counts[chosen] -= 1


_placed = Placed()
os.register_at_fork(after_in_child=_placed.reset)


@dataclass(frozen=True)
class Hosts:
    addresses: tuple[Address, ...]
    runtime: Runtime

    def __post_init__(self) -> None:
        if any(isinstance(each, Gateway) for each in self.addresses):
            require_remote_extra()

    @contextlib.asynccontextmanager
    async def place(self, job: Mapping[str, Any]) -> AsyncIterator[Daemon]:
        """The least loaded one that can take the job. Volumes are files of one host, so that is always the first."""
        if len(self.addresses) == 1 or job.get("volumes"):
            yield self._at(self.addresses[0])
            return
        snapshot = job.get("from_") or job.get("from")
        answers = await self._survey(
            _is_load,
            policy=job.get("policy") or "default",
            snapshot=snapshot,
            image=job.get("image"),
            gpus=job.get("gpus"),
        )
        if not (loads := {each: load for each, load in answers.items() if isinstance(load, float)}):
            yield self._refuser(answers, is_sought=bool(snapshot))
            return
        with _placed.on_least_loaded(loads) as chosen:
            yield self._at(chosen)

    async def holder(self, **what: object) -> Daemon:
        """The one that has the job or session `id`, or the `snapshot`."""
        if len(self.addresses) == 1:
            return self._at(self.addresses[0])
        answers = await self._survey(_is_load, is_patient=False, **what)
        found = [each for each, answer in answers.items() if _is_load(answer)]
        return self._at(found[0]) if found else self._refuser(answers, is_sought=True)

    async def first(self) -> Daemon:
        """The first that can be reached."""
        if len(self.addresses) == 1:
            return self._at(self.addresses[0])
        answers = await self._survey(_is_reached)
        if not (reached := [each for each, answer in answers.items() if _is_reached(answer)]):
            raise _unreached(answers)
        return self._at(reached[0])

    async def call(self, method: str, params: Json) -> Json:
        """On the host that the params lead to."""
        if isinstance(job := params.get("job"), Mapping):
            async with self.place(job) as daemon:
                return await daemon.call(method, params)
        # A process's id starts with its session's.
        if isinstance(id := params.get("id") or params.get("process"), str):
            daemon = await self.holder(id=id.partition(".")[0])
        elif params.get("snapshot"):
            daemon = await self.holder(snapshot=params["snapshot"])
        else:
            daemon = await self.first()
        return await daemon.call(method, params)

    async def call_all(self, method: str, params: Json) -> list[Json]:
        """Gives the results of those that can be reached and have the thing. It is an error if there are none."""
        if len(self.addresses) == 1:
            return [await self._at(self.addresses[0]).call(method, params)]
        answers = await self._survey(_never)
        results: list[Json] = []
        missing: list[NotFound] = []
        for address in (each for each, answer in answers.items() if _is_reached(answer)):
            try:
                results.append(await self._at(address).call(method, params))
            except NotFound as error:
                missing.append(error)
        if results:
            return results
        raise missing[0] if len(missing) == len(self.addresses) else _unreached(answers)

    def _at(self, address: Address) -> Daemon:
        return Daemon(address, self.runtime)

    async def _survey(self, suffices: Callable[[Answer], bool], is_patient: bool = True, **params: object) -> Answers:
        # What has another type is left for the call itself to be refused for.
        given = tuple((name, value) for name, value in params.items() if isinstance(value, str | int))
        return await survey(self.addresses, Question(given, suffices, is_patient), self.runtime)

    def _refuser(self, answers: Answers, is_sought: bool) -> Daemon:
        """If all refuse, the call goes to the one with the most telling reason, to get that call's own error."""
        refusals = {each: answer for each, answer in answers.items() if _is_reached(answer)}
        if telling := [each for each, answer in refusals.items() if not isinstance(answer, NotFound)]:
            return self._at(telling[0])
        if not refusals or (is_sought and len(refusals) < len(answers)):  # a host that is down may have it
            raise _unreached(answers)
        return self._at(next(iter(refusals)))


def _is_load(answer: Answer) -> bool:
    return isinstance(answer, float)


def _is_reached(answer: Answer) -> bool:
    return not (isinstance(answer, SandboxdError) and answer.cause == "daemon_unreachable")


def _never(_: Answer) -> bool:
    return False


def _unreached(answers: Answers) -> SandboxdError:
    return unreachable(". ".join(str(answer) for answer in answers.values() if not _is_reached(answer)))
