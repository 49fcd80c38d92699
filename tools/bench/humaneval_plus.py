"""HumanEval+ as `call` cases, beside EvalPlus's own evaluator, which has no sandbox."""

import gc
import gzip
import hashlib
import importlib
import json
import multiprocessing
import os
import pickle
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from own_daemon import BIN

from .contestants import Arena
from .report import Targets, figure, print_table, times
from .service import Connection, Json
from .sustained import CORES, SETTLE_S

CACHE = BIN.parent / "benchmark-cache"
CACHE_VERSION = 1
MEMORY_MIB = 2048
JOB_BYTES = 32 << 20  # of calls and answers, so that a job fits one message
LARGE_ANSWERS_BYTES = 1 << 20
# As in EvalPlus: an input may take this many times as long as it took the reference, and floats may be this far off.
TIME_FACTOR = 4
FLOAT_TOLERANCE = 1e-6
# No reference comes near this, so time limits play no part in the speed of either side.
AMPLE_S = 30
# Any root of the polynomial is right, so EvalPlus has an oracle of its own for this function.
ANY_ROOT = "find_zero"
ANY_ROOT_CHECKER = """import ast, math
def check(call, expected, output):
    coefficients = ast.literal_eval(call.removeprefix("find_zero"))
    return abs(sum(c * math.pow(float(output), i) for i, c in enumerate(coefficients))) <= {}
"""


@dataclass
class Task:
    """The lists have an item for each input: first HumanEval's own, then those that EvalPlus added."""

    name: str
    reference: str
    function: str
    atol: float
    base_count: int
    inputs: list[list[Any]]
    values: list[Any]
    seconds: list[float]
    cases: list[Json]
    has_floats: bool
    slowest_dump_s: float


@dataclass
class Verdict:
    kind: str = "passed"
    input: int | None = None  # the first that failed
    case: Json | None = None  # what sandboxd said of it


Programs = list[tuple[Task, str]]  # each with the source to grade


def solve(problem: Json) -> Task:
    """Runs the reference in this process, which is plain CPython."""
    reference, function = problem["prompt"] + problem["canonical_solution"], problem["entry_point"]
    inputs = problem["base_input"] + problem["plus_input"]
    trusted_exec = importlib.import_module("evalplus.gen.util").trusted_exec
    values, seconds = trusted_exec(reference, inputs, function, record_time=True)
    cases, slowest_dump_s = [], 0.0
    for arguments, value in zip(inputs, values, strict=True):
        start = time.process_time()
        cases.append({"call": f"{function}({', '.join(map(repr, arguments))})", "expect": json.dumps(value)})
        slowest_dump_s = max(slowest_dump_s, time.process_time() - start)
    return Task(
        name=problem["task_id"],
        reference=reference,
        function=function,
        atol=problem["atol"],
        base_count=len(problem["base_input"]),
        inputs=inputs,
        values=values,
        seconds=seconds,
        cases=cases,
        has_floats=any(map(importlib.import_module("evalplus.eval").is_floats, values)),
        slowest_dump_s=slowest_dump_s,
    )


def load_tasks(path: Path) -> list[Task]:
    packed = path.read_bytes()
    cache = CACHE / f"humaneval-plus-{CACHE_VERSION}-{hashlib.sha256(packed).hexdigest()[:16]}.pickle"
    if not cache.exists():
        print("Computing the answers of HumanEval+ once, which takes a few minutes", file=sys.stderr)
        sys.set_int_max_str_digits(0)
        tasks = [solve(json.loads(line)) for line in gzip.decompress(packed).splitlines()]
        CACHE.mkdir(exist_ok=True)
        cache.with_suffix(".part").write_bytes(pickle.dumps(tasks))
        cache.with_suffix(".part").rename(cache)
    tasks = pickle.loads(cache.read_bytes())
    gc.freeze()  # or collections would walk millions of values on the clock
    return list(tasks)


def check_in_worker(
    code: str, function: str, atol: float, parts: list[tuple[list[Any], list[Any], list[float]]], least_s: float
) -> Verdict:
    """As EvalPlus's check_correctness, whose module needs the model libraries, but it stops if the first part fails."""
    untrusted_check = importlib.import_module("evalplus.eval").untrusted_check
    start = 0
    for inputs, values, seconds in parts:
        status, details = untrusted_check(
            "humaneval", code, inputs, function, values, atol, seconds, True, least_s, TIME_FACTOR
        )
        if status != "pass":
            return Verdict(status, start + sum(details))
        start += len(inputs)
    return Verdict()


class EvalPlus:
    def __init__(self, workers: ProcessPoolExecutor) -> None:
        self.workers = workers

    def grade(self, programs: Programs, least_s: float) -> list[Verdict]:
        futures = []
        for task, code in programs:
            halves = (slice(task.base_count), slice(task.base_count, None))
            parts = [(task.inputs[half], task.values[half], task.seconds[half]) for half in halves]
            futures.append(self.workers.submit(check_in_worker, code, task.function, task.atol, parts, least_s))
        return [future.result() for future in futures]


@contextmanager
def running_evalplus() -> Iterator[EvalPlus]:
    """Call it before the tasks are loaded: the workers fork for each program, which a large heap would slow."""
    importlib.import_module("evalplus.eval")
    os.environ["EVALPLUS_MAX_MEMORY_BYTES"] = str(MEMORY_MIB << 20)
    with ProcessPoolExecutor(CORES, multiprocessing.get_context("fork")) as workers:
        workers.submit(int).result()
        yield EvalPlus(workers)


def is_miscounted(task: Task, theirs: Verdict) -> bool:
    """EvalPlus 0.3.1 does not count the inputs that its oracle accepts, so every find_zero fails, as if at input 0."""
    return task.function == ANY_ROOT and theirs == Verdict("fail", 0)


def in_messages(cases: list[Json]) -> Iterator[tuple[int, list[Json]]]:
    """Runs of cases that each fit a job, with the index of the first."""
    start = size = 0
    for index, case in enumerate(cases):
        size += (case_size := len(case["call"]) + len(case["expect"]))
        if size > JOB_BYTES:
            yield start, cases[start:index]
            start, size = index, case_size
    yield start, cases[start:]


def comparison_like_evalplus(task: Task) -> Json:
    if task.function == ANY_ROOT:
        return {"checker": ANY_ROOT_CHECKER.format(task.atol)}
    return {"tolerance": task.atol or FLOAT_TOLERANCE} if task.atol or task.has_floats else {}


def grade(arena: Arena, programs: Programs, least_s: float, *, is_exact: bool = False) -> list[Verdict]:
    def grade_one(program: tuple[Task, str]) -> Verdict:
        task, code = program
        # One limit serves all cases of a job, and it must also cover writing the answer.
        wall_s = max(least_s, TIME_FACTOR * (max(task.seconds) + task.slowest_dump_s))
        job = {
            "policy": arena.policy,
            "code": code,
            "grading": {"stop_at_failure": True, **({} if is_exact else comparison_like_evalplus(task))},
            "limits": {"wall_s": wall_s, "cpu_s": wall_s, "memory_mib": MEMORY_MIB},
        }
        with closing(Connection(arena.service.path)) as connection:
            for start, cases in in_messages(task.cases):
                result = connection.call("job.run", job={**job, "cases": cases})
                if result["status"] == "sandbox_error":
                    raise SystemExit(f"{task.name} got no verdict: {result['message']}")
                if (passed := result["passed"]) < len(cases):
                    return Verdict(result["cases"][passed]["verdict"], start + passed, result["cases"][passed])
        return Verdict()

    with ThreadPoolExecutor(2 * CORES) as threads:
        return list(threads.map(grade_one, programs))


def measure(arena: Arena, targets: Targets, evalplus: EvalPlus, tasks: list[Task], turns: int) -> None:
    def compare(some: list[Task]) -> tuple[float, float]:
        references = [(task, task.reference) for task in some]
        sides: dict[str, Callable[[Programs, float], list[Verdict]]] = {
            "sandboxd": partial(grade, arena),
            "EvalPlus": evalplus.grade,
        }
        seconds = defaultdict(list)
        for name in list(sides) * turns:
            arena.service.settle()
            time.sleep(SETTLE_S)
            start = time.monotonic()
            verdicts = sides[name](references, AMPLE_S)
            seconds[name].append(time.monotonic() - start)
            for task, verdict in zip(some, verdicts, strict=True):
                if verdict.kind != "passed" and not (name == "EvalPlus" and is_miscounted(task, verdict)):
                    raise SystemExit(f"{name}: the reference of {task.name} got {verdict}")
        return statistics.median(seconds["sandboxd"]), statistics.median(seconds["EvalPlus"])

    small = [task for task in tasks if sum(len(case["expect"]) for case in task.cases) <= LARGE_ANSWERS_BYTES]
    grade(arena, [(small[0], small[0].reference)], AMPLE_S)  # starts the pool
    rows = []
    for name, some in (("all", tasks), ("those with under 1 MiB of answers", small)):
        ours, theirs = compare(some)
        inputs = sum(len(task.cases) for task in some)
        rows.append([name, str(len(some)), f"{inputs:,}", figure(ours), figure(theirs), times(theirs / ours)])
        if some is tasks:
            targets.at_least("HumanEval+, against EvalPlus", theirs / ours, 1, 2)
    print_table(["HumanEval+", "Programs", "Inputs", "sandboxd, s", "EvalPlus, s", "Against EvalPlus"], rows)
