"""Verifying and searching a log of a million events."""

import hashlib
import json
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from own_daemon import BIN, running_daemon

from .report import figure, print_table
from .service import Json, Service

EVENTS, EVENTS_A_FILE = 1_000_000, 16_000
JOBS = EVENTS // 3 + 1


def write_log(folder: Path, of_one_job: list[Json]) -> None:
    """A real job's events over and over. Every thousandth job times out."""
    folder.mkdir(parents=True)
    prev = "0" * 64
    for first in range(1, EVENTS + 1, EVENTS_A_FILE):
        with (folder / f"{first:020}.jsonl").open("wb") as file:
            for seq in range(first, min(first + EVENTS_A_FILE, EVENTS + 1)):
                job, step = divmod(seq - 1, 3)
                event = of_one_job[step] | {"seq": seq, "job": f"job_{job:032x}", "prev": prev}
                if "status" in event and job % 1000 == 0:
                    event["status"] = "timeout"
                line = json.dumps(event, separators=(",", ":")).encode()
                prev = hashlib.sha256(line).hexdigest()
                file.write(line + b"\n")


def timed(arguments: list[str], lines: int) -> list[str]:
    """Seconds, and the peak of sbx's memory as GNU time sees it."""
    start = time.perf_counter()
    command = ["/usr/bin/time", "-f", "%M", str(BIN / "sbx"), "audit", *arguments]
    done = subprocess.run(command, capture_output=True, check=True)
    seconds = time.perf_counter() - start
    if done.stdout.count(b"\n") != lines:
        raise SystemExit(f"sbx audit {arguments} did not print {lines} lines")
    return [figure(seconds), figure(int(done.stderr) / 1024)]


def measure(images: str) -> None:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as state:
        folder = Path(state, "audit")
        with running_daemon(images, state_folder=state) as socket:
            Service(socket).control.run(code="print(1)")
        events = [json.loads(line) for file in folder.glob("*.jsonl") for line in file.read_text().splitlines()]
        shutil.rmtree(folder)
        write_log(folder, [event for event in events if "job" in event])
        timeouts = 2 * len(range(0, JOBS - 1, 1000))
        rows = [
            ["`verify`", *timed(["verify", state], 3)],
            ["`query --dir --status timeout`", *timed(["query", "--dir", state, "--status", "timeout"], timeouts)],
            ["`query --dir --json`, all of them", *timed(["query", "--dir", state, "--json"], EVENTS)],
        ]
        with running_daemon(images, state_folder=state) as socket:
            for words, lines in ((f"--job job_{1:032x}", 3), ("--status timeout", timeouts)):
                name = words.split(" job_")[0]
                rows.append(
                    [
                        f"`query {name}`, through the daemon",
                        *timed(["query", "--socket", socket, *words.split()], lines),
                    ]
                )
    print_table(["A million events, `sbx audit`", "Seconds", "Peak, MiB"], rows)
