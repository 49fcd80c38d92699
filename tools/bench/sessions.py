"""Sessions beside a local ipykernel, which has no sandbox."""

import importlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .paced import PAUSE_S
from .report import Targets, figure, percentile, print_table
from .service import Service, field_of, stdout_of

IDLE_SESSIONS = 500
FIRST_CALL = "import pandas; len(pandas.Series([1, 2]))"
OPENINGS = 7

Evaluate = Callable[[str], str]  # gives the value's plain text


@contextmanager
def session(service: Service, policy: str) -> Iterator[Evaluate]:
    session_id = service.control.call("session.open", job={"policy": policy})["id"]

    def evaluate(code: str) -> str:
        result = service.control.call("session.run", id=session_id, code=code)
        stdout_of(result)
        return str(result["value"]["data"]["text/plain"])

    yield evaluate
    service.control.call("session.close", id=session_id)


@contextmanager
def kernel() -> Iterator[Evaluate]:
    manager, client = importlib.import_module("jupyter_client.manager").start_new_kernel(
        extra_arguments=["--log-level=ERROR"]
    )

    def evaluate(code: str) -> str:
        messages: list[dict[str, dict[str, dict[str, str]]]] = []
        client.execute_interactive(code, store_history=False, output_hook=messages.append)
        return next(each["content"]["data"]["text/plain"] for each in messages if "data" in each["content"])

    yield evaluate
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def ms_since(start: float, value: str) -> float:
    elapsed = (time.perf_counter() - start) * 1000
    if value != "2":
        raise SystemExit(f"a call gave {value}, not 2")
    return elapsed


def time_calls(service: Service, rounds: int) -> tuple[list[float], list[float]]:
    samples: tuple[list[float], list[float]] = ([], [])
    with session(service, "default") as ours, kernel() as theirs:
        for _ in range(rounds):
            for evaluate, times in zip((ours, theirs), samples, strict=True):
                time.sleep(PAUSE_S)
                times.append(ms_since(time.perf_counter(), evaluate("1 + 1")))
    return samples


def time_openings(service: Service) -> tuple[list[float], list[float]]:
    samples: tuple[list[float], list[float]] = ([], [])
    service.control.run(code="", policy="data")  # starts the template
    for _ in range(OPENINGS):
        for opening, times in zip((session(service, "data"), kernel()), samples, strict=True):
            time.sleep(0.5)
            service.settle()
            start = time.perf_counter()
            with opening as evaluate:
                times.append(ms_since(start, evaluate(FIRST_CALL)))
    return samples


def idle_memory_gib(service: Service) -> float:
    """Of the whole host, so that the kernel's namespaces, mounts and page tables count."""
    time.sleep(3)
    before = field_of("/proc/meminfo", "MemAvailable")
    ids = [service.control.call("session.open", job={})["id"] for _ in range(IDLE_SESSIONS)]
    for session_id in ids:
        stdout_of(service.control.call("session.run", id=session_id, code="x = 1"))
    time.sleep(3)
    used_kib = before - field_of("/proc/meminfo", "MemAvailable")
    for session_id in ids:
        service.control.call("session.close", id=session_id)
    return used_kib / (1 << 20)


def measure(service: Service, targets: Targets, rounds: int) -> None:
    rows = []
    for work, (ours, theirs), must in (
        ("A trivial `session.run`", time_calls(service, rounds), 5),
        ("Opening a `data` session, and a first call of pandas", time_openings(service), 50),
    ):
        rows.append(
            [work, *(f"{figure(percentile(ms, 0.5))} / {figure(percentile(ms, 0.99))}" for ms in (ours, theirs))]
        )
        targets.at_least(f"{work}, against ipykernel", percentile(theirs, 0.5) / percentile(ours, 0.5), must)
    print_table(["p50 / p99 in ms", "sandboxd", "ipykernel"], rows)
    targets.at_most(f"{IDLE_SESSIONS} idle `default` sessions", idle_memory_gib(service), 2.5, unit="GiB")
