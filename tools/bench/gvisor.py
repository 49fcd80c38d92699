"""The gVisor tier, beside `runsc run` of the same version and image."""

import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from own_daemon import BIN, image_root, run_batch, running_daemon

from . import cases, cgroups, sustained
from .contest_programs import PROGRAMS
from .contestants import TRIVIAL, Arena, Run, Work, gvisor, output_of, program, warm
from .pandas_jobs import JOBS
from .report import Targets, figure, percentile, print_table, times
from .runtimes import CLONE_NEWNS, LIBC, MS_PRIVATE, MS_REC, check, mount
from .service import Json, Service, field_of, stdout_of
from .snapshots import timed

OURS, PEER = "sandboxd, gVisor", "`runsc run`"
POLICY = "default"  # the one whose pool a daemon fills at its start
MIB = 1 << 20

QUIET_S = 0.1  # longer than a pool waits before it refills or rehearses
FROZEN_AFTER_S = 5.5  # a spare is frozen after 5 s
IDLE_S = 2
ROUND_S = 10  # both sides finish only a few jobs a second
CASES = 100

FRAME_ROWS = 1_000_000
LOAD_FRAME = f"""import numpy, pandas
frame = pandas.DataFrame(numpy.random.default_rng().random(({FRAME_ROWS}, 8)))"""
SUM_FRAME = "print(frame.to_numpy().sum())"


@contextmanager
def daemon_with(images: str, shipped: str, **changes: object) -> Iterator[Arena]:
    """Its only policy is a shipped one under gVisor, so that no other pool's cells are measured with it."""
    policy = json.loads((BIN.parent / f"share/sandboxd/policies/{shipped}.json").read_text())
    policy |= {"isolation": "gvisor", **changes}
    if "stack_mib" in policy.get("limits", {}):
        policy["limits"]["stack_mib"] = 128  # the most that gVisor gives
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))  # /tmp may be memory
        folder.chmod(0o711)
        for name in ("policies", "root"):
            (folder / name).mkdir()
        (folder / f"policies/{POLICY}.json").write_text(json.dumps(policy))
        options = ["--policy-dir", str(folder / "policies")]
        service = Service(stack.enter_context(running_daemon(images, *options, state_folder=str(folder / "state"))))
        TRIVIAL.check(service.control.run(code=TRIVIAL.code))  # or it says why the tier is unavailable
        # The peer's view of the image, to which it cannot write.
        subprocess.check_call(["mount", "--bind", "-o", "ro", image_root(images, policy["image"]), folder / "root"])
        stack.callback(subprocess.check_call, ["umount", "--lazy", str(folder / "root")])
        yield Arena(service, POLICY, str(folder / "root"), [])


def wait_for_full_pool(service: Service) -> None:
    """It must stay full for a while, since it also looks full just before it replaces a cell or rehearses in one."""
    full_since = time.monotonic()
    while time.monotonic() - full_since < QUIET_S:
        time.sleep(QUIET_S / 5)
        pool = service.pool(POLICY)
        if pool["ready"] < pool["spares"]:
            full_since = time.monotonic()


@dataclass
class PacedRuns:
    """Those of one contestant."""

    run: Run
    ms: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))  # by the work's name
    host_cpu_ms: list[float] = field(default_factory=list)

    def take(self, service: Service, work: Work) -> None:
        busy, start = sustained.busy_seconds(), time.perf_counter()
        output = self.run(work.code)
        self.ms[work.name].append(1000 * (time.perf_counter() - start))
        work.check(output)
        wait_for_full_pool(service)
        self.host_cpu_ms.append(1000 * (sustained.busy_seconds() - busy))

    def p50(self, work: Work) -> float:
        return percentile(self.ms[work.name], 0.5)


def take_paced_turns(arena: Arena, title: str, works: list[Work], rounds: int) -> dict[str, PacedRuns]:
    """Also prints where the time went."""
    service = arena.service
    usages: list[Json] = []

    def in_a_cell(code: str) -> str:
        result = service.control.call("job.run", job={"code": code})
        usages.append(result["usage"])
        return stdout_of(result)

    with ExitStack() as stack:
        runs = {OURS: PacedRuns(in_a_cell), PEER: PacedRuns(gvisor(arena, stack))}
        works[0].check(runs[PEER].run(works[0].code))  # so that it too finds its files in the page cache
        wait_for_full_pool(service)
        hits, steps = service.pool(POLICY)["hits"], service.step_totals(POLICY)
        for work in works * rounds:
            for contestant in random.sample(list(runs.values()), len(runs)):
                contestant.take(service, work)
    hits = service.pool(POLICY)["hits"] - hits
    print(
        f"{title}, paced: each run begins once the pool has been refilled, so making a cell is off the clock. "
        f"{hits} of {len(usages)} jobs found a cell waiting.",
        end="\n\n",
    )
    rows: list[tuple[str, float]] = []
    for name, (count, ms) in service.step_totals(POLICY).items():
        earlier_count, earlier_ms = steps.get(name, (0, 0))
        if count > earlier_count:
            rows.append((f"The pool's step `{name}`", (ms - earlier_ms) / (count - earlier_count)))
    for key in ("queue_ms", "start_ms", "wall_ms", "cpu_ms"):
        rows.append((f"The result's `{key}`", statistics.mean(usage[key] for usage in usages)))
    rows.append((f"CPU of the whole host: {OURS}, with the refill", statistics.mean(runs[OURS].host_cpu_ms)))
    rows.append((f"CPU of the whole host: {PEER}", statistics.mean(runs[PEER].host_cpu_ms)))
    print_table([f"{title}, paced, for each job", "Mean, ms"], [[name, figure(ms)] for name, ms in rows])
    return runs


def measure_paced(arena: Arena, targets: Targets, rounds: int) -> None:
    runs = take_paced_turns(arena, TRIVIAL.name, [TRIVIAL], rounds)
    leads = {name: runs[PEER].p50(TRIVIAL) / each.p50(TRIVIAL) for name, each in runs.items()}
    rows = [
        [name, *(figure(percentile(each.ms[TRIVIAL.name], share)) for share in (0.5, 0.99)), times(leads[name])]
        for name, each in runs.items()
    ]
    print_table([f"{TRIVIAL.name}, paced, {rounds} runs", "p50, ms", "p99, ms", f"Against {PEER}"], rows)
    targets.at_least(f"gVisor: {TRIVIAL.name}, paced, p50, against {PEER}", leads[OURS], 30, 100)


def measure_pandas(arena: Arena, targets: Targets, rounds: int) -> None:
    runs = take_paced_turns(arena, "pandas", JOBS, rounds)
    leads = {
        name: statistics.median(runs[PEER].p50(job) / each.p50(job) for job in JOBS) for name, each in runs.items()
    }
    rows = [[name, *(figure(each.p50(job)) for job in JOBS), times(leads[name])] for name, each in runs.items()]
    header = [*(job.name for job in JOBS), f"Median against {PEER}"]
    print_table([f"pandas, paced, p50 of {rounds} runs in ms", *header], rows)
    targets.at_least("gVisor: pandas, paced, the median of five jobs", leads[OURS], 25, 100)


def compare_rates(arena: Arena, work: str, unit: str, clients: dict[str, sustained.Client], turns: int) -> float:
    """Gives our rate against the peer's."""
    rounds = defaultdict(list)
    for name in list(clients) * turns:
        if name == PEER:
            time.sleep(FROZEN_AFTER_S)  # so that our spares take no CPU from it
        rounds[name].append(sustained.one_round(arena.service, clients[name], ROUND_S, counts_refill=name == OURS))
    rates = {name: statistics.median(rate for rate, _, _ in each) for name, each in rounds.items()}
    rows = []
    for name, rate in rates.items():
        cpu_ms = statistics.median(ms for _, ms, _ in rounds[name])
        rows.append([name, figure(rate), figure(cpu_ms), times(rate / rates[PEER])])
    title = f"{work}, sustained by {2 * sustained.CORES} clients, with the pool's last refill"
    print_table([title, f"{unit} a second", "CPU for each, ms", f"Against {PEER}"], rows)
    return rates[OURS] / rates[PEER]


def measure_sustained(arena: Arena, targets: Targets, turns: int) -> None:
    clients: dict[str, sustained.Client] = {
        OURS: partial(sustained.print_one, warm, arena),
        PEER: partial(sustained.print_one, gvisor, arena),
    }
    lead = compare_rates(arena, TRIVIAL.name, "Jobs", clients, turns)
    targets.at_least(f"gVisor: {TRIVIAL.name}, sustained", lead, 1, 2)


def measure_cases(arena: Arena, targets: Targets, turns: int) -> None:
    suite = [(each.code, each.cases(CASES)) for each in PROGRAMS]
    cases.require_comparing(arena, suite)
    clients: dict[str, sustained.Client] = {
        OURS: partial(cases.in_jobs, arena, suite, CASES),
        PEER: partial(cases.one_by_one, gvisor, arena, suite),
    }
    lead = compare_rates(arena, f"{CASES} small stdin cases to a program", "Cases", clients, turns)
    targets.at_least(f"gVisor: {CASES} small cases, against {PEER} for each", lead, 10, 30)


def cell_cgroups(service: Service) -> dict[Path, Path]:
    """From each cell's cgroup in the v2 hierarchy to the one that counts its memory. runsc must be running there."""
    found = {}
    for pid in service.processes():
        with suppress(FileNotFoundError, ProcessLookupError):  # a pool that has grown may be shrinking
            if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"/runtime\0"):
                folders = cgroups.own_folders(pid)
                found[folders[""]] = folders.get("memory", folders[""])
    return found


def idle_cpu_percent(cgroup: Path) -> float:
    before_us = field_of(f"{cgroup}/cpu.stat", "usage_usec")
    time.sleep(IDLE_S)
    return (field_of(f"{cgroup}/cpu.stat", "usage_usec") - before_us) / (IDLE_S * 1e6) * 100


def measure_waiting_cell(arena: Arena, shipped: str) -> None:
    """The one that replaces a job's cell, since its age is known."""
    service = arena.service
    wait_for_full_pool(service)
    older = cell_cgroups(service)
    TRIVIAL.check(service.control.run(code=TRIVIAL.code))
    wait_for_full_pool(service)
    frozen_at = time.monotonic() + FROZEN_AFTER_S
    cells = cell_cgroups(service)
    (cell,) = cells.keys() - older.keys()
    awake = idle_cpu_percent(cell)
    time.sleep(max(0, frozen_at - time.monotonic()))
    frozen = idle_cpu_percent(cell)
    charged = int((cells[cell] / ("memory.current" if cells[cell] == cell else "memory.usage_in_bytes")).read_text())
    pss_kib = sum(field_of(f"/proc/{pid}/smaps_rollup", "Pss:") for pid in (cell / "cgroup.procs").read_text().split())
    print_table(
        ["A waiting cell", "Its cgroup's memory, MiB", "PSS, MiB", "CPU at first, % of a core", "Once frozen"],
        [[f"`{shipped}`, one of {len(cells)}", *map(figure, (charged / MIB, pss_kib / 1024, awake, frozen))]],
    )


def check_humaneval(arena: Arena, path: Path) -> None:
    programs = sustained.humaneval_programs(path)
    start = time.monotonic()
    results = run_batch(arena.service.path, ({"code": code} for code in programs))
    seconds = time.monotonic() - start
    failed = {
        index: result
        for index, result in enumerate(results)
        if result["status"] != "ok" or not result["stdout"].endswith("passed\n")
    }
    print(f"HumanEval under gVisor: {len(results) - len(failed)} of {len(programs)} pass, in {figure(seconds)} s")
    for index, result in failed.items():
        print(f"- HumanEval/{index} ended as {result['status']}: {result['message']}")
    print(flush=True)


def measure_memory_snapshots(service: Service, turns: int) -> None:
    """Each turn has a new session, so that each snapshot is a first one."""
    call = service.control.call
    ms: dict[str, list[float]] = defaultdict(list)
    sizes = []

    def run(session: str, code: str) -> str:
        return stdout_of(call("session.run", id=session, code=code))

    for _ in range(turns):
        wait_for_full_pool(service)
        with timed(ms["Opening a session, importing pandas and making the frame"]):
            parent = call("session.open", job={})["id"]
            run(parent, LOAD_FRAME)
        total = run(parent, SUM_FRAME)
        os.sync()
        wait_for_full_pool(service)
        with timed(ms["`session.snapshot` with `memory`"]):
            snapshot = call("session.snapshot", id=parent, memory=True)["snapshot"]
        sizes.append(call("snapshot.list", snapshot=snapshot)["snapshots"][0]["bytes"] / MIB)
        with timed(ms["`session.fork` from it, until the branch has summed the frame"]):
            branch = call("session.fork", id=parent, snapshot=snapshot)["id"]
            if run(branch, SUM_FRAME) != total:
                raise SystemExit("a branch has another data frame than its parent")
        for session in (branch, parent):
            call("session.close", id=session)
        call("snapshot.delete", snapshot=snapshot)
    rows = [(f"{name}, ms", each) for name, each in ms.items()] + [("The snapshot's size, MiB", sizes)]
    print_table(
        [f"A session with a data frame of {FRAME_ROWS * 64 / MIB:.0f} MiB", "p50", "Least", "Most"],
        [[name, *map(figure, (percentile(each, 0.5), min(each), max(each)))] for name, each in rows],
    )


def measure(images: str, targets: Targets, rounds: int, turns: int, humaneval: Path | None) -> None:
    try:
        version = output_of(program("runsc"), "--version").splitlines()[0]
    except RuntimeError as error:
        print(f"The part gvisor is left out: {error}", end="\n\n", flush=True)
        return
    print(f"Both sides use {version}. The peer has systrap and directfs, and no network or cgroups.", end="\n\n")
    check(LIBC.unshare(CLONE_NEWNS), "unshare")  # for the peer's mounts
    mount("none", Path("/"), flags=MS_REC | MS_PRIVATE)

    with daemon_with(images, "default") as arena:
        measure_waiting_cell(arena, "default")
        measure_paced(arena, targets, rounds)
        measure_sustained(arena, targets, turns)
        if humaneval:
            check_humaneval(arena, humaneval)
    with daemon_with(images, "data") as arena:
        measure_waiting_cell(arena, "data")
        measure_pandas(arena, targets, max(1, rounds // 25))
    with daemon_with(images, "grading") as arena:
        measure_cases(arena, targets, turns)
    with daemon_with(images, "gvisor", image="data") as arena:
        measure_memory_snapshots(arena.service, turns)
