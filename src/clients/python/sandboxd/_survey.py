"""Asks several daemons for their load at once, each in a thread, so that a dead one holds up no other."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from ._address import Address, Gateway
from ._daemon import Daemon
from ._errors import SandboxdError
from ._runtime import Blocking, Runtime, complete
from ._stream import unreachable

T = TypeVar("T")
Answer = float | SandboxdError
Answers = dict[Address, Answer]

PATIENCE_S = 1.0
GIVE_UP_S = 10.0
# For this long, a host that kept a survey waiting is asked only if no other will do.
SHUN_S = 30.0


@dataclass(frozen=True)
class Question:
    """The params of `daemon.load`. One answer that `suffices` ends the wait, after `PATIENCE_S` if it `is_patient`."""

    params: tuple[tuple[str, str | int], ...]
    suffices: Callable[[Answer], bool]
    is_patient: bool


_under_way: dict[tuple[Sequence[Address], Question], Future[Answers]] = {}
_shunned_until: dict[Address, float] = {}
os.register_at_fork(after_in_child=_under_way.clear)


async def survey(addresses: tuple[Address, ...], question: Question, runtime: Runtime) -> Answers:
    """Gives the answers that came in time, in the order of `addresses`. A burst of calls shares one survey."""
    key = (addresses, question)
    if earlier := _under_way.get(key):
        answers = await runtime.outcome_of(earlier)
        if any(map(question.suffices, answers.values())):
            return answers
        # Else it may have been asked before the snapshot or the session was made.
    own: Future[Answers] = Future()
    if (future := _under_way.setdefault(key, own)) is own:

        def ask() -> Answers:
            try:
                return _ask_in_two_rounds(addresses, question)
            finally:
                del _under_way[key]

        try:
            _start(ask, own)
        except RuntimeError as error:  # no thread can be started
            del _under_way[key]
            own.set_exception(error)
    return await runtime.outcome_of(future)


def _start(work: Callable[[], T], future: Future[T]) -> Future[T]:
    """Not in an executor, whose threads the interpreter waits for when it exits."""

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    threading.Thread(target=run, name="sandboxd survey", daemon=True).start()
    return future


def _ask_in_two_rounds(addresses: Sequence[Address], question: Question) -> Answers:
    now = time.monotonic()
    shunned = [each for each in addresses if _shunned_until.get(each, -math.inf) > now]
    answers = _ask_all([each for each in addresses if each not in shunned], question)
    if not any(map(question.suffices, answers.values())):
        answers |= _ask_all(shunned, question)
    return {each: answers[each] for each in addresses if each in answers}


def _ask_all(addresses: Sequence[Address], question: Question) -> Answers:
    asked: dict[Address, Future[Answer]] = {each: _start(partial(_ask, each, question), Future()) for each in addresses}
    done, waiting = wait(asked.values(), PATIENCE_S if question.is_patient else 0)
    while waiting and not any(question.suffices(each.result()) for each in done):
        more, waiting = wait(waiting, return_when=FIRST_COMPLETED)
        done |= more
    for address, future in asked.items():
        if question.is_patient and not future.done():
            _shunned_until[address] = time.monotonic() + SHUN_S
    return {address: future.result() for address, future in asked.items() if future in done}


def _ask(address: Address, question: Question) -> Answer:
    async def ask() -> float:
        async with Daemon(address, Blocking()).connect(time.monotonic() + GIVE_UP_S) as connection:
            return float((await connection.call("daemon.load", dict(question.params)))["load"])

    try:
        load = complete(ask())
    except SandboxdError as error:
        return error
    except TimeoutError:
        name = address.url if isinstance(address, Gateway) else address
        return unreachable(f"sandboxd at {name} did not answer within {GIVE_UP_S:g} s")
    _shunned_until.pop(address, None)
    return load
