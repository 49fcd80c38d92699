"""Sessions on a writable root, beside runc and crun on an overlay of the same image."""

import base64
import io
import itertools
import os
import random
import statistics
import tarfile
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Protocol

from own_daemon import BIN, running_daemon

from .report import Targets, figure, percentile, print_table, times
from .runtimes import Runtime, apart_from_the_host
from .service import Json, Service, field_of, stdout_of

POLICY, IMAGE = "environment", "debian"
# Spare cells follow an image that is asked for twice in a row, so these take turns.
OTHER_IMAGES = ("python", "data")
OURS, COLD, RUNC = "sandboxd", "sandboxd, with no spare cell", "runc"
TRUE = ["true"]
FILES = 20_000
TURN_S = 2
PAUSE_S = 0.15  # in which the last cell is removed and a spare one made, so that no peer pays for that
PEERS_IDLE = 200  # enough to show what each costs, and more take minutes to remove
RESERVE_KIB = 1 << 20  # of the host's memory and disk, which idle environments must leave free


class Contestant(Protocol):
    """Whatever one makes is removed when `stack` closes."""

    def run_once(self, stack: ExitStack, argv: Sequence[str], *, ends_later: bool) -> None: ...
    def open(self, stack: ExitStack, files: dict[str, bytes]) -> str: ...
    def execute(self, name: str, argv: Sequence[str]) -> str: ...


class Sandboxd:
    def __init__(self, service: Service, images: Sequence[str]) -> None:
        self.service = service
        self.images = itertools.cycle(images)
        self.job: Json = {"policy": POLICY, "cwd": "/workspace"}

    def run_once(self, stack: ExitStack, argv: Sequence[str], *, ends_later: bool) -> None:
        del ends_later  # closing is always a call of its own
        self.execute(self.open(stack, {}), argv)

    def open(self, stack: ExitStack, files: dict[str, bytes]) -> str:
        contents = {name: {"base64": base64.b64encode(content).decode()} for name, content in files.items()}
        job = {**self.job, "image": next(self.images), "files": contents}
        session = str(self.service.control.call("session.open", job=job)["id"])
        stack.callback(self.service.control.call, "session.close", id=session)
        return session

    def execute(self, name: str, argv: Sequence[str]) -> str:
        return stdout_of(self.service.control.call("session.exec", id=name, argv=argv))


Contestants = dict[str, Contestant]
Samples = dict[str, list[float]]


class Work(NamedTuple):
    name: str
    archive: bytes
    prepare: str  # these three are shell scripts, of which only the second is timed
    run: str
    check: str


def seconds_for(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def take_turns(service: Service, names: Sequence[str], rounds: int, measure_one: Callable[[str], float]) -> Samples:
    samples: Samples = {name: [] for name in names}
    for _ in range(rounds):
        for name in random.sample(names, len(names)):
            service.settle()
            time.sleep(PAUSE_S)
            samples[name].append(measure_one(name))
    return samples


def time_opening(contestant: Contestant) -> float:
    with ExitStack() as stack:
        return 1000 * seconds_for(lambda: contestant.run_once(stack, TRUE, ends_later=True))


def time_back_to_back(contestant: Contestant) -> float:
    """The mean ms of a whole life. The first second is not counted, since it uses up the spare cells."""
    for seconds in (1, TURN_S):
        start, count = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            with ExitStack() as stack:
                contestant.run_once(stack, TRUE, ends_later=False)
            count += 1
    return 1000 * (time.perf_counter() - start) / count


def measure_starts(service: Service, contestants: Contestants, targets: Targets, rounds: int, turns: int) -> None:
    names = list(contestants)
    paced = take_turns(service, names, rounds, lambda name: time_opening(contestants[name]))
    sustained = take_turns(service, names, turns, lambda name: time_back_to_back(contestants[name]))
    with ExitStack() as stack:
        opened = {name: each.open(stack, {}) for name, each in contestants.items()}
        commands = take_turns(
            service,
            names,
            rounds,
            lambda name: 1000 * seconds_for(lambda: contestants[name].execute(opened[name], TRUE)),
        )

    def spread(ms: list[float]) -> str:
        return f"{figure(percentile(ms, 0.5))} / {figure(percentile(ms, 0.99))}"

    def lead(samples: Samples, name: str) -> float:
        return statistics.median(samples[RUNC]) / statistics.median(samples[name])

    header = ["In ms", "Open and run `true`, paced, p50 / p99", "A whole life, back to back", "`true` in an open one"]
    rows = [[n, spread(paced[n]), figure(statistics.median(sustained[n])), spread(commands[n])] for n in names]
    print_table(header, rows)
    targets.at_least("Open a session and run `true`, paced, against runc", lead(paced, OURS), 2, 10)
    targets.at_least("the same, back to back", lead(sustained, OURS), 2, 10)
    targets.at_least("the same, paced, with no spare cell", lead(paced, COLD), 2, 10)
    targets.at_least("`true` in an open session, against runc", lead(commands, OURS), 5, 20)


def many_files() -> bytes:
    """In folders of 100, and of up to 4 KiB each."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for number in range(FILES):
            content = b"line %07d\n" % number * (number % 316)
            entry = tarfile.TarInfo(f"tree/{number // 100}/{number}.txt")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def time_work(contestant: Contestant, work: Work) -> float:
    with ExitStack() as stack:
        name = contestant.open(stack, {"archive.gz": work.archive})
        contestant.execute(name, ["sh", "-ec", work.prepare])
        os.sync()  # or this turn would pay for the writes of the last
        seconds = seconds_for(lambda: contestant.execute(name, ["sh", "-ec", work.run]))
        contestant.execute(name, ["sh", "-ec", work.check])
        return seconds


def measure_work(service: Service, contestants: Contestants, targets: Targets, work: Work, turns: int) -> None:
    samples = take_turns(service, list(contestants), turns, lambda name: time_work(contestants[name], work))

    def ratio(name: str) -> float:
        return statistics.median(own / theirs for own, theirs in zip(samples[name], samples[RUNC], strict=True))

    rows = [[name, figure(statistics.median(seconds)), times(ratio(name))] for name, seconds in samples.items()]
    print_table([work.name, "Seconds", "The time of runc"], rows)
    targets.at_most(f"{work.name}, against runc", ratio(OURS), 1.1, aim=1.03)


def free_kib(folder: Path) -> tuple[int, int]:
    """Of the whole host's memory, so that the kernel's share counts, and of the disk."""
    disk = os.statvfs(folder)
    return field_of("/proc/meminfo", "MemAvailable"), disk.f_bavail * disk.f_frsize // 1024


def hold_idle(contestant: Contestant, folder: Path, most: int) -> tuple[int, list[float]]:
    """Gives how many answered a command, and the MiB of memory and of disk that each took."""

    def at_rest() -> tuple[int, int]:
        os.sync()
        time.sleep(6)  # a pool that has grown shrinks after 5 s
        return free_kib(folder)

    before = at_rest()
    with ExitStack() as stack:
        names: list[str] = []
        try:
            while len(names) < most and min(free_kib(folder)) > RESERVE_KIB:
                names.append(contestant.open(stack, {}))
        except (RuntimeError, SystemExit) as error:
            print(f"No more than {len(names)}: {error}", end="\n\n", flush=True)
        answered = sum(contestant.execute(name, ["echo", "here"]) == "here\n" for name in names)
        used = (first - last for first, last in zip(before, at_rest(), strict=True))
        return answered, [kib / 1024 / max(len(names), 1) for kib in used]


def measure_idle(contestants: Contestants, targets: Targets, folder: Path, most: int) -> None:
    asked = {name: most if name == OURS else min(most, PEERS_IDLE) for name in contestants}
    held = {name: hold_idle(each, folder, asked[name]) for name, each in contestants.items()}
    rows = [[name, f"{count:,} of {asked[name]:,}", *map(figure, sizes)] for name, (count, sizes) in held.items()]
    print_table(["Idle environments", "Answered", "Memory of each, MiB", "Disk of each, MiB"], rows)
    targets.at_least(f"Idle environments that answer, of {most:,}", held[OURS][0], 500, 900, is_count=True)


def enter_runtimes(folder: Path, image: Path, ours: Sandboxd) -> Contestants:
    """With the limits and the variables of a cell. Only crun may fail."""
    layers = [link.resolve() for link in sorted((image / "layers").iterdir(), key=lambda link: int(link.name))]
    limits: Json = ours.service.control.call("job.check", job={**ours.job, "argv": TRUE})["limits"]
    with ExitStack() as stack:
        lines = ours.execute(ours.open(stack, {}), ["env"]).splitlines()
    variables = {name: value for name, _, value in (line.partition("=") for line in lines)}
    runtimes: Contestants = {}
    for name in (RUNC, "crun"):
        try:
            runtime = Runtime(name, folder, layers, limits, variables)
            with ExitStack() as stack:
                runtime.execute(runtime.open(stack, {}), TRUE)
            runtimes[name] = runtime
        except RuntimeError as error:
            if name == RUNC:
                raise
            print(f"{name} is left out: {error}", end="\n\n", flush=True)
    return runtimes


def measure(images: str, project: Path, targets: Targets, rounds: int, turns: int, most_idle: int) -> None:
    works = [
        Work(
            "The test suite of docutils",
            project.read_bytes(),
            "tar -xzf archive.gz --no-same-owner",
            "(cd docutils-*; python3 test/alltests.py) >log 2>&1 || { tail log >&2; exit 1; }",
            "grep -E '^Ran [0-9]{4} tests' log",
        ),
        Work(
            f"Unpacking {FILES:,} files",
            many_files(),
            "gzip -d archive.gz",
            "tar -xf archive",
            f"test $(find tree -type f | wc -l) = {FILES}",
        ),
    ]
    with ExitStack() as stack:
        # Not in /tmp, which may be memory. The cells' disks and the runtimes' upper folders share a filesystem.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        folder.chmod(0o711)
        options = ["--policy-dir", str(BIN.parent / "share/sandboxd/policies")]
        service = Service(stack.enter_context(running_daemon(images, *options, state_folder=str(folder / "state"))))
        ours = Sandboxd(service, [IMAGE])
        stack.enter_context(apart_from_the_host())
        contestants: Contestants = {OURS: ours, **enter_runtimes(folder, Path(images, IMAGE), ours)}
        cold = Sandboxd(service, OTHER_IMAGES)
        measure_starts(service, {OURS: ours, COLD: cold, **contestants}, targets, rounds, turns)
        for work in works:
            measure_work(service, contestants, targets, work, turns)
        measure_idle(contestants, targets, folder, most_idle)
