"""Snapshots and branches of a repository with its dependencies, beside an empty environment and a tar."""

import json
import os
import statistics
import tarfile
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from own_daemon import BIN, image_root, running_daemon

from .environments import IMAGE, PAUSE_S, POLICY, TRUE, Samples, Sandboxd, hold_idle, seconds_for, take_turns
from .report import Targets, figure, percentile, print_table
from .service import Json, Service, request_line, result_of, stdout_of

REPOSITORY = Path(__file__).resolve().parents[2]
SOURCES = ("src", "tests", "docs", "tools")
DEPENDENCIES = ("numpy*", "pandas*", "dateutil", "matplotlib*", "contourpy*", "kiwisolver*")  # from the image `data`
OTHER_IMAGE = "python"
UNPACK = ["tar", "--no-same-owner", "-xf"]
EDIT = ["sh", "-c", "head -c 1024 /dev/urandom >>docs/reference/api.md"]
GROUP = 8
IDLE_BRANCHES, IDLE_TURNS = 64, 3

EMPTY, BRANCH, NO_SPARE = "An empty environment", "A branch", ", with no spare cell"
TAR, FIRST, IN_BRANCH = "Restoring the tar", "The first snapshot", "A snapshot after a 1 KiB edit in a branch"


class Branches(Sandboxd):
    """Opens each session as a branch of one snapshot."""

    def __init__(self, service: Service, parent: str, snapshot: str) -> None:
        super().__init__(service, [])
        self.origin = {"id": parent, "snapshot": snapshot}

    def open(self, stack: ExitStack, files: dict[str, bytes]) -> str:
        del files  # a branch takes none
        session = str(self.service.control.call("session.fork", **self.origin)["id"])
        stack.callback(self.service.control.call, "session.close", id=session)
        return session


def pack_repository(images: str, path: Path) -> list[int]:
    """Gives the sizes of its files."""
    (packages,) = Path(image_root(images, "data")).glob("usr/local/lib/python3*/dist-packages")
    with tarfile.open(path, "w") as archive:
        for name in SOURCES:
            archive.add(REPOSITORY / name, name, filter=lambda entry: None if "node_modules" in entry.name else entry)
        for package in (each for pattern in DEPENDENCIES for each in packages.glob(pattern)):
            archive.add(package, f".venv/{package.name}")
        return [entry.size for entry in archive.getmembers() if not entry.isdir()]


class Project:
    """The repository, in sessions. Whatever a method makes is removed when `stack` closes."""

    def __init__(self, service: Service, archive: Path, file_count: int) -> None:
        self.service = service
        self.archive = archive
        self.file_count = file_count
        self.call = service.control.call
        self.empty = Sandboxd(service, [IMAGE])
        self.execute = self.empty.execute

    def restore_tar(self, stack: ExitStack) -> str:
        """From a dataset, which is quicker than sending the tar as stdin or as a file."""
        with_dataset = Sandboxd(self.service, [IMAGE])
        with_dataset.job["datasets"] = ["archive"]
        session = with_dataset.open(stack, {})
        self.execute(session, [*UNPACK, f"/data/archive/{self.archive.name}"])
        return session

    def open_first(self, stack: ExitStack) -> str:
        """From stdin, since its branches would inherit a dataset, and so differ from an empty environment."""
        session = self.empty.open(stack, {})
        tar = self.call("process.start", id=session, argv=[*UNPACK, "-"])["process"]
        control = self.service.control
        with self.archive.open("rb") as archive:
            while piece := archive.read(4 << 20):
                control.socket.sendall(request_line("process.write", process=tar, content={"raw": len(piece)}) + piece)
                result_of(control.answers.readline())
        self.call("process.write", process=tar, eof=True)
        stdout_of(self.call("process.wait", process=tar))
        return session

    def check_files(self, session: str) -> None:
        found = int(self.execute(session, ["sh", "-c", "find . ! -type d | wc -l"]))
        if found != self.file_count:
            raise SystemExit(f"a session has {found} of the repository's {self.file_count} files")

    def snapshot(self, stack: ExitStack, session: str) -> str:
        made = str(self.call("session.snapshot", id=session)["snapshot"])
        stack.callback(self.call, "snapshot.delete", snapshot=made)
        return made

    def fork(self, stack: ExitStack, session: str) -> list[str]:
        """As the clients do it, and then a command in each branch."""
        with ExitStack() as until_open:
            origin = {"id": session, "snapshot": self.snapshot(until_open, session)}
            branches = [str(opened["id"]) for opened in self.call_together("session.fork", [origin] * GROUP)]
        for branch in branches:
            stack.callback(self.call, "session.close", id=branch)
        for result in self.call_together("session.exec", [{"id": branch, "argv": TRUE} for branch in branches]):
            stdout_of(result)
        return branches

    def call_together(self, method: str, all_params: list[Json]) -> list[Json]:
        control = self.service.control
        control.socket.sendall(b"".join(request_line(method, **params) for params in all_params))
        return [result_of(control.answers.readline()) for _ in all_params]


@contextmanager
def timed(ms: list[float]) -> Iterator[None]:
    time.sleep(PAUSE_S)
    start = time.perf_counter()
    yield
    ms.append(1000 * (time.perf_counter() - start))


def time_steps(project: Project, samples: Samples) -> None:
    """Once each, from a first session that is new."""
    os.sync()  # or a step would pay for the writes of the last
    with ExitStack() as stack:
        with timed(samples[TAR]):
            unpacked = project.restore_tar(stack)
        project.check_files(unpacked)
    os.sync()
    with ExitStack() as stack:
        first = project.open_first(stack)
        with timed(samples[FIRST]):
            prepared = project.snapshot(stack, first)
        branch = Branches(project.service, first, prepared).open(stack, {})
        project.execute(branch, EDIT)
        with timed(samples[IN_BRANCH]):
            project.snapshot(stack, branch)
        project.execute(first, EDIT)
        with timed(samples["A second snapshot of the first session, after a 1 KiB edit"]):
            project.snapshot(stack, first)
        with timed(samples["A restore of the branch"]):
            project.call("session.restore", id=branch, snapshot=prepared)
            project.execute(branch, TRUE)
        project.check_files(branch)
        for name, parent in (("the branch", branch), ("the first session", first)):
            with timed(samples[f"`fork({GROUP})` of {name}"]):
                branches = project.fork(stack, parent)
            project.check_files(branches[-1])


def keep_spares_for(sessions: Sandboxd) -> None:
    """The pool follows what is asked for twice in a row."""
    for _ in range(2):
        with ExitStack() as stack:
            sessions.open(stack, {})
    while not sessions.service.pool(POLICY)["ready_for_sessions"]:
        time.sleep(0.005)
    time.sleep(PAUSE_S)


def time_start(sessions: Sandboxd, *, has_spare: bool) -> float:
    service = sessions.service
    keep_spares_for(sessions if has_spare else Sandboxd(service, [OTHER_IMAGE]))
    hits = service.pool(POLICY)["hits"]
    with ExitStack() as stack:
        seconds = seconds_for(lambda: sessions.run_once(stack, TRUE, ends_later=True))
        if (service.pool(POLICY)["hits"] > hits) != has_spare:
            raise SystemExit("a session found no spare cell" if has_spare else "a session found a spare cell")
    return 1000 * seconds


def time_starts(branches: Branches, rounds: int) -> Samples:
    kinds = {EMPTY: Sandboxd(branches.service, [IMAGE]), BRANCH: branches}

    def time_one(name: str) -> float:
        return time_start(kinds[name.removesuffix(NO_SPARE)], has_spare=name in kinds)

    return take_turns(branches.service, [*kinds, *(name + NO_SPARE for name in kinds)], rounds, time_one)


def report_times(samples: Samples, targets: Targets) -> None:
    p50 = {name: percentile(ms, 0.5) for name, ms in samples.items()}
    rows = [[name, *map(figure, (p50[name], min(ms), max(ms)))] for name, ms in samples.items()]
    print_table(["In ms", "p50", "Least", "Most"], rows)
    for how in ("", NO_SPARE):
        targets.at_most(
            f"A branch, against an empty environment{how}", p50[BRANCH + how] / p50[EMPTY + how], 1.5, aim=1.1
        )
    for how in ("", NO_SPARE):
        targets.at_least(f"A branch, against restoring a tar{how}", p50[TAR] / p50[BRANCH + how], 20, 100)
    targets.at_least(f"{IN_BRANCH}, against the first", p50[FIRST] / p50[IN_BRANCH], 10, 50)


def measure_idle(branches: Branches, targets: Targets, folder: Path) -> None:
    turns = [hold_idle(branches, folder, IDLE_BRANCHES) for _ in range(IDLE_TURNS)]
    if any(answered < IDLE_BRANCHES for answered, _ in turns):
        raise SystemExit(f"fewer than {IDLE_BRANCHES} branches answered")
    rows = [[f"Turn {number}", *map(figure, sizes)] for number, (_, sizes) in enumerate(turns, 1)]
    print_table([f"{IDLE_BRANCHES} branches", "Memory of each, MiB", "Disk of each, MiB"], rows)
    each_mib = statistics.median(sum(sizes) for _, sizes in turns)
    targets.at_most(f"{IDLE_BRANCHES} branches: disk and memory for each", each_mib, 8, aim=3, unit="MiB")


def write_policy(folder: Path, dataset: Path) -> None:
    """The shipped one, with the tar's folder as a dataset."""
    shipped = json.loads((BIN.parent / f"share/sandboxd/policies/{POLICY}.json").read_text())
    folder.mkdir()
    (folder / f"{POLICY}.json").write_text(json.dumps({**shipped, "datasets": {"archive": {"path": str(dataset)}}}))


def measure(images: str, targets: Targets, rounds: int, turns: int) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))  # /tmp may be memory
        folder.chmod(0o711)
        archive = folder / "dataset/repository.tar"
        archive.parent.mkdir()
        sizes = pack_repository(images, archive)
        print(f"The repository has {len(sizes):,} files, of {sum(sizes) / 1e6:.0f} MB", end="\n\n", flush=True)
        write_policy(folder / "policies", archive.parent)
        options = ["--policy-dir", str(folder / "policies")]
        service = Service(stack.enter_context(running_daemon(images, *options, state_folder=str(folder / "state"))))
        project = Project(service, archive, len(sizes))

        steps: Samples = defaultdict(list)
        for _ in range(turns):
            time_steps(project, steps)
        first = project.open_first(stack)
        branches = Branches(service, first, project.snapshot(stack, first))
        os.sync()
        report_times({**time_starts(branches, rounds), **steps}, targets)
        measure_idle(branches, targets, folder)
