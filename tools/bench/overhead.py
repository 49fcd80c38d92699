"""What the boundary and the daemon add to a job that computes, calls the kernel, or moves bytes."""

import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from shlex import quote

from own_daemon import BIN

from .contestants import PYTHON, VARIABLES, Arena, no_sandbox, warm
from .report import Targets, figure, print_table, times

GIB = 1 << 30
TIMED = """import os, time
def work():
    {}
start = time.perf_counter()
assert work() == {}
print(time.perf_counter() - start)"""
COMPUTE = TIMED.format("return sum(i * i % 7 for i in range(5_000_000))", 9_999_999)
CALL_KERNEL = TIMED.format(
    "null = os.open(os.devnull, os.O_WRONLY); return sum(os.write(null, b'x') for _ in range(1_000_000))", 1_000_000
)
PRINT_LINES = "for i in range(1_000_000): print(i)"
FLUSH_EACH_LINE = "import sys; sys.stdout.reconfigure(line_buffering=True)\n"
LINE_BYTES = sum(len(str(i)) + 1 for i in range(1_000_000))
COPY = "import shutil, sys; shutil.copyfileobj(sys.stdin.buffer, sys.stdout.buffer, 1 << 20)"
# As a job with a file and an artifact does: all of it is in place before the work, and leaves after it.
COPY_THROUGH_FILE = """import shutil, sys, tempfile
with tempfile.TemporaryFile(dir="/dev/shm") as file:
    shutil.copyfileobj(sys.stdin.buffer, file, 1 << 20)
    file.seek(0)
    shutil.copyfileobj(file, sys.stdout.buffer, 1 << 20)"""

Trial = Callable[[], float]  # gives seconds


def shell(command: str, expected: object, folder: Path) -> Trial:
    def trial() -> float:
        start = time.perf_counter()
        output = subprocess.check_output(["bash", "-o", "pipefail", "-c", command], env=VARIABLES, cwd=folder)
        seconds = time.perf_counter() - start
        if str(expected) not in output.decode():
            raise SystemExit(f"{command} printed {output[:200]!r}")
        (folder / "saved/out").unlink(missing_ok=True)
        return seconds

    return trial


def sbx_command(arena: Arena, folder: Path, name: str, **job: object) -> str:
    (folder / name).write_text(json.dumps({"policy": arena.policy, **job}))
    return f"{quote(str(BIN / 'sbx'))} run --socket {quote(arena.service.path)} {name}"


def make_large_file(folder: Path) -> None:
    (folder / "saved").mkdir()
    with (folder / "large").open("wb") as file:
        file.writelines([b"0123456789abcde\n" * (1 << 16)] * (GIB >> 20))


def stream_command(arena: Arena, folder: Path) -> str:
    return sbx_command(arena, folder, "stream.json", code=COPY, stdin={"path": "large"}) + " --json"


def file_command(arena: Arena, folder: Path) -> str:
    limits = {"memory_mib": 2048, "disk_mib": 1100, "artifacts_mib": 1024}
    job = {"code": "import os; os.rename('in', 'out')", "files": {"in": {"path": "large"}}, "outputs": ["out"]}
    return (
        sbx_command(arena, folder, "file.json", limits=limits, **job) + " -o saved && cmp large saved/out && echo same"
    )


def measure(arena: Arena, targets: Targets) -> None:
    rows = []

    def compare(work: str, inside: Trial, outside: Trial, bound: float, rounds: int) -> None:
        pairs = [(inside(), outside()) for _ in range(rounds)]
        ratio = statistics.median(ours / plain for ours, plain in pairs)
        rows.append([work, *(figure(statistics.median(side)) for side in zip(*pairs, strict=True)), times(ratio)])
        targets.at_most(work, ratio, bound)

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        make_large_file(folder)
        in_cell, bare = warm(arena, stack), no_sandbox(arena, stack)
        compare("a CPU-bound job", lambda: float(in_cell(COMPUTE)), lambda: float(bare(COMPUTE)), 1.03, 21)
        compare(
            "a million system calls", lambda: float(in_cell(CALL_KERNEL)), lambda: float(bare(CALL_KERNEL)), 1.15, 21
        )

        def plain(code: str) -> str:
            return f"{quote(arena.root + PYTHON)} -c {quote(code)}"

        lines = sbx_command(arena, folder, "lines.json", code=PRINT_LINES, limits={"output_kib": 8192})
        for manner, opening in (("flush each line", FLUSH_EACH_LINE), ("buffer", "")):
            compare(
                f"a million lines, against pipes that {manner}",
                shell(f"{lines} | wc -c", LINE_BYTES, folder),
                shell(f"{plain(opening + PRINT_LINES)} | wc -c", LINE_BYTES, folder),
                2,
                7,
            )
        compare(
            "1 GiB from stdin to stdout",
            shell(stream_command(arena, folder), f'"stdout_bytes":{GIB},', folder),
            shell(f"cat large | {plain(COPY)} | wc -c", GIB, folder),
            2,
            5,
        )
        compare(
            "1 GiB from a file to a saved artifact",
            shell(file_command(arena, folder), "same", folder),
            shell(
                f"cat large | {plain(COPY_THROUGH_FILE)} | cat >saved/out && cmp large saved/out && echo same",
                "same",
                folder,
            ),
            2,
            3,
        )
    print_table(["Work", "sandboxd, s", "No sandbox, s", "Ratio"], rows)
