"""Makes a fork wait for other threads' TLS work. A child would otherwise inherit the locks that OpenSSL holds."""

from __future__ import annotations

import functools
import os
import threading
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# Only a fork holds it for long, so threads still work side by side.
_gate = threading.RLock()
_working_threads: set[int] = set()


def delays_forks(function: Callable[P, T]) -> Callable[P, T]:
    """The function must neither wait for the network nor call another that has this decorator."""

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        thread = threading.get_ident()
        try:
            with _gate:
                _working_threads.add(thread)
            return function(*args, **kwargs)
        finally:
            _working_threads.discard(thread)

    return guarded


def _wait_for_other_threads() -> None:
    _gate.acquire()
    while _working_threads - {threading.get_ident()}:  # a signal handler can fork in a thread that is working
        time.sleep(0.001)


os.register_at_fork(before=_wait_for_other_threads, after_in_parent=_gate.release, after_in_child=_gate.release)
