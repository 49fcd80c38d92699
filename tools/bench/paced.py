"""One job at a time, with a pause before each, so that a pool has refilled."""

import math
import random
import time
from collections import defaultdict
from contextlib import ExitStack

from .contestants import BUBBLEWRAP, FRESH, SBX_RUN, TRIVIAL, WARM, Arena, Run, Work, enter, warm
from .report import Targets, figure, percentile, print_table, times

PAUSE_S = 0.02
# A contestant that is slower than this sits out some rounds.
TURN_S = 0.1

Latencies = dict[str, list[float]]  # in ms, by contestant


def time_one(arena: Arena, run: Run, work: Work) -> float:
    arena.service.settle()
    time.sleep(PAUSE_S)
    start = time.perf_counter()
    output = run(work.code)
    seconds = time.perf_counter() - start
    work.check(output)
    return seconds


def measure(arena: Arena, work: Work, rounds: int) -> Latencies:
    latencies: Latencies = defaultdict(list)
    with ExitStack() as stack:
        runs = enter(arena, stack, work)
        strides = {name: math.ceil(time_one(arena, run, work) / TURN_S) for name, run in runs.items()}
        # Its pool makes it look quick, and takes as long as a new interpreter to refill.
        strides[FRESH] = strides[BUBBLEWRAP]
        for number in range(rounds):
            for name in random.sample(list(runs), len(runs)):
                if number % strides[name] == 0:
                    latencies[name].append(time_one(arena, runs[name], work) * 1000)
    latencies = {name: latencies[name] for name in runs}
    rows = [
        [name, figure(percentile(ms, 0.5)), figure(percentile(ms, 0.99)), times(lead(latencies, name)), str(len(ms))]
        for name, ms in latencies.items()
    ]
    print_table([f"{work.name}, paced", "p50, ms", "p99, ms", "Against bubblewrap", "Runs"], rows)
    return latencies


def measure_steps(arena: Arena, rounds: int) -> None:
    before = arena.service.step_totals(arena.policy)
    with ExitStack() as stack:
        run = warm(arena, stack)
        for _ in range(rounds):
            time_one(arena, run, TRIVIAL)
    rows = []
    for name, (count, ms) in arena.service.step_totals(arena.policy).items():
        earlier_count, earlier_ms = before.get(name, (0, 0))
        if count > earlier_count:
            rows.append([f"`{name}`", figure((ms - earlier_ms) / (count - earlier_count))])
    print_table(["Step, paced", "Mean, ms"], rows)


def lead(latencies: Latencies, name: str, share: float = 0.5) -> float:
    return percentile(latencies[BUBBLEWRAP], 0.5) / percentile(latencies[name], share)


def judge(targets: Targets, trivial: Latencies, group_by: Latencies) -> None:
    targets.at_least("`print(1)`, paced, p50, against bubblewrap", lead(trivial, WARM), 12, 30)
    targets.at_least("the same, p99, against bubblewrap's p50", lead(trivial, WARM, 0.99), 5, 15)
    targets.at_least("pandas and one group-by, paced, p50", lead(group_by, WARM), 40, 100)
    targets.at_least('`"start": "fresh"`, paced, p50', lead(trivial, FRESH), 1, 10)
    targets.at_least("`sbx run -c 'print(1)'`, the whole process", lead(trivial, SBX_RUN), 4, 8)
