"""Programs graded against stdin cases, beside a sandbox or a bare fork for each case."""

import itertools
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial

from .contest_programs import PROGRAMS
from .contestants import BUBBLEWRAP, FLOOR, PYTHON, VARIABLES, Arena, bwrap, floor
from .overhead import PRINT_LINES
from .report import Targets, figure, print_table, times
from .service import Connection, Json
from .sustained import CORES, Client, one_round

# Cases in a job, and the target and aim against bubblewrap.
SIZES = ((100, 8, 14), (10, 6, 10))
PAIRS = 7

Suite = list[tuple[str, list[Json]]]  # each program's source and cases


def grade(connection: Connection, arena: Arena, code: str, cases: list[Json], **fields: object) -> Json:
    return connection.call("job.run", job={"policy": arena.policy, "code": code, "cases": cases, **fields})


def require_passed(result: Json, count: int) -> None:
    if result["status"] != "ok" or result["passed"] != count:
        raise SystemExit(f"{result.get('passed')} of {count} cases passed: {result['status']}, {result['message']}")


def require_comparing(arena: Arena, suite: Suite) -> None:
    """sandboxd checks its own outputs here, so first it must be seen to fail a wrong one."""
    code, (right, other, *_) = suite[0]
    result = grade(arena.service.control, arena, code, [right, {**other, "expect": "0" + other["expect"]}])
    if [case["verdict"] for case in result["cases"]] != ["passed", "wrong"]:
        raise SystemExit(f"a right and a wrong answer got {result['cases']}")


def in_jobs(arena: Arena, suite: Suite, size: int, stack: ExitStack) -> Iterator[int]:
    connection = stack.enter_context(closing(Connection(arena.service.path)))
    for code, cases in itertools.cycle(suite):
        require_passed(grade(connection, arena, code, cases[:size]), size)
        yield size


def one_by_one(
    prepare: Callable[[Arena, ExitStack], Callable[[str, str], str]], arena: Arena, suite: Suite, stack: ExitStack
) -> Iterator[int]:
    """The programs take turns, so that a short round has as much of each as a long one."""
    run = prepare(arena, stack)
    for index in itertools.count():
        for code, cases in suite:
            case = cases[index % len(cases)]
            if (output := run(code, case["stdin"])) != case["expect"]:
                raise SystemExit(f"a case printed {output[:200]!r} instead of {case['expect']!r}")
            yield 1


def measure(arena: Arena, targets: Targets, turns: int) -> None:
    suite = [(program.code, program.cases(SIZES[0][0])) for program in PROGRAMS]
    require_comparing(arena, suite)
    ours = {size: f"sandboxd, {size} cases in a job" for size, _, _ in SIZES}
    clients: dict[str, Client] = {name: partial(in_jobs, arena, suite, size) for size, name in ours.items()}
    clients[BUBBLEWRAP] = partial(one_by_one, bwrap, arena, suite)
    clients[FLOOR] = partial(one_by_one, floor, arena, suite)
    rounds = defaultdict(list)
    for name in list(clients) * turns:
        rounds[name].append(one_round(arena.service, clients[name]))
    rates = {name: statistics.median(rate for rate, _, _ in each) for name, each in rounds.items()}
    rows = []
    for name, rate in rates.items():
        cpu_ms = statistics.median(ms for _, ms, _ in rounds[name])
        rows.append([name, figure(rate), figure(cpu_ms), times(rate / rates[BUBBLEWRAP])])
    header = ["Cases a second", "CPU for each, ms", "Against bubblewrap"]
    print_table([f"Small stdin cases, sustained by {2 * CORES} clients", *header], rows)
    for size, must, aim in SIZES:
        targets.at_least(f"{size} small cases, against bubblewrap", rates[ours[size]] / rates[BUBBLEWRAP], must, aim)


def measure_lines(arena: Arena, targets: Targets) -> None:
    expected = "".join(f"{i}\n" for i in range(1_000_000))
    expected_bytes = expected.encode()

    def in_a_case() -> None:
        require_passed(grade(arena.service.control, arena, PRINT_LINES, [{"stdin": "", "expect": expected}]), 1)

    def on_a_pipe() -> None:
        if subprocess.check_output([arena.root + PYTHON, "-c", PRINT_LINES], env=VARIABLES) != expected_bytes:
            raise SystemExit("CPython printed other lines")

    def seconds(trial: Callable[[], None]) -> float:
        arena.service.settle()
        start = time.perf_counter()
        trial()
        return time.perf_counter() - start

    in_a_case()  # starts the pool
    pairs = [(seconds(in_a_case), seconds(on_a_pipe)) for _ in range(PAIRS)]
    ratio = statistics.median(ours / plain for ours, plain in pairs)
    medians = [figure(statistics.median(side)) for side in zip(*pairs, strict=True)]
    print_table(
        ["Work", "In a case, s", "CPython on a pipe, s", "Ratio"], [["a million lines", *medians, times(ratio)]]
    )
    targets.at_most("a million lines in a case, against CPython on a pipe", ratio, 1.3, aim=1)
