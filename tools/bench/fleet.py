"""The same batch through the local socket and through NATS, and what the way through NATS costs."""

import json
import os
import resource
import statistics
import subprocess
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from own_daemon import BIN
from own_fleet import Server, running_worker

from .report import Targets, figure, print_table
from .service import Service, field_of, stdout_of
from .sustained import SETTLE_S, busy_seconds

JOBS = 1000
LOCAL, NATS = "the local socket", "NATS"


def cpu_ms_of(pid: int) -> float:
    """With that of threads that have ended."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) * 1000 / os.sysconf("SC_CLK_TCK")


def read_meters(server: Server, worker: int) -> dict[str, float]:
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    loopback = next(line for line in Path("/proc/net/dev").read_text().splitlines() if line.split()[0] == "lo:")
    return {
        "CPU of the whole host, ms": busy_seconds() * 1000,
        "CPU of `sbx batch`, ms": (ended.ru_utime + ended.ru_stime) * 1000,
        "CPU of `sbx worker`, ms": cpu_ms_of(worker),
        "CPU of `nats-server`, ms": cpu_ms_of(server.process.pid),
        "Bytes to and from the server, with TCP/IP": int(loopback.split()[1]),
        "Bytes of stored results": server.results()["bytes"],
        "Bytes of the server's memory": field_of(f"/proc/{server.process.pid}/status", "RssAnon") * 1024,
    }


def jobs_a_second(command: list[str]) -> float:
    start = time.monotonic()
    output = subprocess.check_output(command)
    seconds = time.monotonic() - start
    if [stdout_of(json.loads(line)) for line in output.splitlines()] != ["1\n"] * JOBS:
        raise SystemExit("a job of the batch gave the wrong output")
    return JOBS / seconds


def measure(service: Service, targets: Targets, folder: Path, turns: int) -> None:
    """The daemon has the configuration that `own_fleet.trust_new_key(folder)` gave."""
    (folder / "jobs.jsonl").write_text('{"code": "print(1)"}\n' * JOBS)
    rates = defaultdict(list)
    costs: dict[str, dict[str, float]] = {LOCAL: defaultdict(float), NATS: defaultdict(float)}
    with ExitStack() as stack:
        server = Server(folder)
        stack.callback(server.stop)
        worker = stack.enter_context(running_worker(server, service.path, folder / "worker.log"))
        batch = [str(BIN / "sbx"), "batch", str(folder / "jobs.jsonl")]
        commands = {
            LOCAL: [*batch, "--socket", service.path],
            NATS: [*batch, "--nats", server.url, "--key", str(folder / "fleet.key")],
        }
        jobs_a_second(commands[NATS])  # the server's first memory is not a cost of each job
        for way in [LOCAL, NATS] * turns:
            service.settle()
            time.sleep(SETTLE_S)
            before = read_meters(server, worker.pid)
            rates[way].append(jobs_a_second(commands[way]))
            time.sleep(SETTLE_S)
            for name, reading in read_meters(server, worker.pid).items():
                costs[way][name] += reading - before[name]
    medians = {way: statistics.median(each) for way, each in rates.items()}
    rows = [["Jobs a second", *map(figure, medians.values())]]
    for index, name in enumerate(costs[NATS]):
        local, remote = (figure(costs[way][name] / (JOBS * turns)) for way in (LOCAL, NATS))
        rows.append([name, local if index < 2 else "", remote])
    print_table(["`print(1)` through `sbx batch`, for each job", f"Through {LOCAL}", f"Through {NATS}"], rows)
    targets.at_least("A batch through NATS, against the local socket", medians[NATS] / medians[LOCAL], 0.6)
