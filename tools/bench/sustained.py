"""Jobs back to back on all cores, where a pool hides nothing."""

import gzip
import json
import multiprocessing
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from own_daemon import run_batch

from .contestants import BUBBLEWRAP, CONTESTANTS, FLOOR, JUDGE, TRIVIAL, WARM, Arena, Run, bwrap, enter
from .report import Targets, figure, percentile, print_table, times
from .service import Service, stdout_of

CORES = len(os.sched_getaffinity(0))
ROUND_S = 2
SETTLE_S = 0.2  # the kernel frees namespaces and cgroups after their last process
REFILL_DELAY_S = 0.005  # a pool begins to replace a cell a moment after its job has ended

# Each step does some work, checks it, and gives the number of jobs or cases that it was.
Client = Callable[[ExitStack], Iterator[int]]


def busy_seconds() -> float:
    """Of the whole host, so that nothing is missed: daemon, cells, client and the kernel's workers."""
    lines = [line.split() for line in Path("/proc/stat").read_text().splitlines() if line.startswith("cpu")]
    idle, waiting, stolen = (int(lines[0][index]) for index in (4, 5, 8))
    return time.monotonic() * (len(lines) - 1) - (idle + waiting + stolen) / os.sysconf("SC_CLK_TCK")


def print_one(prepare: Callable[[Arena, ExitStack], Run], arena: Arena, stack: ExitStack) -> Iterator[int]:
    run = prepare(arena, stack)
    while True:
        TRIVIAL.check(run(TRIVIAL.code))
        yield 1


def keep_running(client: Client, parent: Connection) -> None:
    with ExitStack() as stack:
        steps = client(stack)
        next(steps)
        parent.send(None)
        end = parent.recv()
        count, latencies = 0, []
        while (start := time.monotonic()) < end:
            count += next(steps)
            latencies.append((time.monotonic() - start) * 1000)
        parent.send((count, latencies))


def one_round(
    service: Service, client: Client, round_s: float = ROUND_S, *, counts_refill: bool = False
) -> tuple[float, float, list[float]]:
    """Gives jobs or cases a second, CPU ms for each, and the latencies of the steps.

    With `counts_refill`, the clock runs until the pool is full again, so that the spares it began with are paid for.
    """
    context = multiprocessing.get_context("fork")
    clients, pipes = [], []
    for _ in range(2 * CORES):
        ours, theirs = context.Pipe()
        clients.append(context.Process(target=keep_running, args=(client, theirs), daemon=True))
        clients[-1].start()
        theirs.close()
        pipes.append(ours)
    for pipe in pipes:
        pipe.recv()
    service.settle()
    time.sleep(SETTLE_S)
    start, busy = time.monotonic(), busy_seconds()
    for pipe in pipes:
        pipe.send(start + round_s)
    counts, latencies = zip(*(pipe.recv() for pipe in pipes), strict=True)
    if counts_refill:
        time.sleep(REFILL_DELAY_S)
        service.settle()
    seconds = time.monotonic() - start
    for process in clients:
        process.join()
    time.sleep(SETTLE_S)
    count = sum(counts)
    return count / seconds, (busy_seconds() - busy) * 1000 / count, [ms for some in latencies for ms in some]


def measure(arena: Arena, targets: Targets, turns: int) -> dict[str, float]:
    """Gives jobs a second."""
    with ExitStack() as stack:
        names = list(enter(arena, stack, TRIVIAL))
    rounds = defaultdict(list)
    for name in names * turns:
        rounds[name].append(one_round(arena.service, partial(print_one, CONTESTANTS[name], arena)))
    rates = {name: statistics.median(rate for rate, _, _ in each) for name, each in rounds.items()}
    rows = []
    for name, each in rounds.items():
        latencies = [ms for _, _, some in each for ms in some]
        cpu_ms = statistics.median(ms for _, ms, _ in each)
        measured = (rates[name], cpu_ms, percentile(latencies, 0.5), percentile(latencies, 0.99))
        rows.append([name, *map(figure, measured), times(rates[name] / rates[BUBBLEWRAP])])
    header = ["Jobs a second", "CPU for each, ms", "p50, ms", "p99, ms", "Against bubblewrap"]
    print_table([f"`print(1)`, sustained by {2 * CORES} clients", *header], rows)
    targets.at_least("`print(1)`, sustained, against bubblewrap", rates[WARM] / rates[BUBBLEWRAP], 3.5, 4.5)
    targets.at_least("the same under `judge`", rates[JUDGE] / rates[BUBBLEWRAP], 0.9, 1.1)
    targets.at_most("`print(1)`, sustained, a bare fork against sandboxd", rates[FLOOR] / rates[WARM], aim=1.5)
    return rates


def humaneval_programs(path: Path) -> list[str]:
    """Each reference with its tests. The last line that it prints is "passed"."""
    return [
        f"{task['prompt']}{task['canonical_solution']}\n{task['test']}\ncheck({task['entry_point']})\nprint('passed')"
        for task in map(json.loads, gzip.decompress(path.read_bytes()).splitlines())
    ]


def measure_humaneval(arena: Arena, targets: Targets, path: Path, turns: int) -> None:
    programs = humaneval_programs(path)

    def through_sbx() -> list[str]:
        jobs = ({"code": code, "policy": arena.policy} for code in programs)
        return [stdout_of(result) for result in run_batch(arena.service.path, jobs)]

    def through_bubblewrap() -> list[str]:
        with ExitStack() as stack, ThreadPoolExecutor(2 * CORES) as threads:
            return list(threads.map(bwrap(arena, stack), programs))

    seconds = defaultdict(list)
    for name, run_all in [("sbx batch", through_sbx), (BUBBLEWRAP, through_bubblewrap)] * turns:
        time.sleep(SETTLE_S)
        start = time.monotonic()
        outputs = run_all()
        seconds[name].append(time.monotonic() - start)
        if sum(output.endswith("passed\n") for output in outputs) != len(programs):
            raise SystemExit(f"{name}: a HumanEval program did not pass")
    medians = {name: statistics.median(each) for name, each in seconds.items()}
    print_table([f"HumanEval, {len(programs)} programs", "Seconds"], [[name, figure(s)] for name, s in medians.items()])
    targets.at_least("HumanEval through `sbx batch`", medians[BUBBLEWRAP] / medians["sbx batch"], 3, 6)
