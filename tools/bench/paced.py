"""One job at a time, with a pause before each, so that a pool has refilled."""

import math
import random
import statistics
import time
from contextlib import ExitStack

from .contestants import BUBBLEWRAP, FRESH, JUDGE, SBX_RUN, TRIVIAL, WARM, Arena, Run, Work, enter, warm
from .pandas_jobs import JOBS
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


def take_turns(arena: Arena, works: list[Work], rounds: int) -> list[Latencies]:
    """Gives those of each work."""
    with ExitStack() as stack:
        runs = enter(arena, stack, works[0])
        strides = {name: math.ceil(time_one(arena, run, works[0]) / TURN_S) for name, run in runs.items()}
        # Their pools make them look quick, and take as long as a new interpreter to refill.
        strides[FRESH] = strides[JUDGE] = strides[BUBBLEWRAP]
        latencies: list[Latencies] = [{name: [] for name in runs} for _ in works]
        for number in range(rounds):
            for work, taken in zip(works, latencies, strict=True):
                for name in random.sample(list(runs), len(runs)):
                    if number % strides[name] == 0:
                        taken[name].append(time_one(arena, runs[name], work) * 1000)
    return latencies


def measure(arena: Arena, targets: Targets, rounds: int) -> Latencies:
    (latencies,) = take_turns(arena, [TRIVIAL], rounds)
    rows = [
        [name, figure(percentile(ms, 0.5)), figure(percentile(ms, 0.99)), times(lead(latencies, name)), str(len(ms))]
        for name, ms in latencies.items()
    ]
    print_table([f"{TRIVIAL.name}, paced", "p50, ms", "p99, ms", "Against bubblewrap", "Runs"], rows)
    targets.at_least("`print(1)`, paced, p50, against bubblewrap", lead(latencies, WARM), 12, 30)
    targets.at_least("the same, p99, against bubblewrap's p50", lead(latencies, WARM, 0.99), 5, 15)
    targets.at_least('`"start": "fresh"`, paced, p50', lead(latencies, FRESH), 1, 10)
    targets.at_least("`sbx run -c 'print(1)'`, the whole process", lead(latencies, SBX_RUN), 4, 8)
    return latencies


def measure_pandas(arena: Arena, targets: Targets, rounds: int) -> None:
    by_job = take_turns(arena, JOBS, rounds)
    leads = {name: statistics.median(lead(each, name) for each in by_job) for name in by_job[0]}
    rows = [
        [name, *(figure(percentile(each[name], 0.5)) for each in by_job), times(ratio), str(len(by_job[0][name]))]
        for name, ratio in leads.items()
    ]
    header = [*(job.name for job in JOBS), "Median against bubblewrap", "Runs of each"]
    print_table(["pandas, paced, p50 in ms", *header], rows)
    targets.at_least("pandas, paced, the median of five jobs", leads[WARM], 40, 100)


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
