"""Whether the cost of a job stays the same under more clients, a long queue, more input, and a large transfer."""

import os
import selectors
import subprocess
import tempfile
import time
from pathlib import Path

from .contestants import TRIVIAL, VARIABLES, Arena
from .overhead import file_command, make_large_file, stream_command
from .report import Targets, figure, percentile, print_table
from .service import Connection, request_line, result_of, stdout_of
from .sustained import SETTLE_S, busy_seconds

NOBODY = 65534


def rest() -> None:
    """So that no row pays for the dirty pages, or is given the heap, of the one before."""
    os.sync()
    time.sleep(3)


def load_row(arena: Arena, label: str, jobs: int, clients: int = 1, ahead: int = 1, **extra: object) -> list[str]:
    """Each client keeps `ahead` jobs unanswered."""
    request = request_line("job.run", job={"code": TRIVIAL.code, "policy": arena.policy, **extra})
    connections = [Connection(arena.service.path) for _ in range(clients)]
    rest()
    start, busy = time.monotonic(), busy_seconds()
    with selectors.DefaultSelector() as selector:
        for connection in connections:
            selector.register(connection.socket, selectors.EVENT_READ, connection)
            connection.socket.sendall(request * ahead)
        for done in range(jobs):
            # With one client, answers may wait in its buffer.
            connection = selector.select()[0][0].data if clients > 1 else connections[0]
            TRIVIAL.check(stdout_of(result_of(connection.answers.readline())))
            if done + clients * ahead < jobs:
                connection.socket.sendall(request)
    seconds = time.monotonic() - start
    time.sleep(SETTLE_S)
    cpu_ms = (busy_seconds() - busy) * 1000 / jobs
    for connection in connections:
        connection.close()
    return [label, figure(jobs / seconds), figure(cpu_ms)]


def measure_load(arena: Arena) -> None:
    rows = [load_row(arena, f"{count} at once", 2048, clients=count) for count in (1, 16, 256)]
    rows.append(load_row(arena, "10,000 queued", 10_000, ahead=10_000))
    for count in (100, 1000):
        files = {f"f{number}": "x" for number in range(count)}
        rows.append(load_row(arena, f"{count:,} files each", 200, clients=4, files=files))
    for mib in (1, 10):
        rows.append(load_row(arena, f"a file of {mib} MiB each", 100, clients=4, files={"f": "x" * (mib << 20)}))
    print_table(["`print(1)` under load", "Jobs a second", "CPU for each, ms"], rows)


def measure_bystander(arena: Arena) -> None:
    """Paced jobs of another user, while root moves 1 GiB in and out, again and again."""
    bystander = Connection(arena.service.path, NOBODY)
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_large_file(folder)
        for label, command in (
            ("nothing", "sleep 1"),
            ("a plain pipe, no sandbox", "cat large | cat | cat"),
            ("1 GiB from stdin to stdout", stream_command(arena, folder)),
            ("1 GiB from a file to an artifact", file_command(arena, folder)),
        ):
            rest()
            arena.service.reset_memory_peak()
            latencies: list[float] = []
            while len(latencies) < 300:
                with subprocess.Popen(
                    command, shell=True, cwd=folder, env=VARIABLES, stdout=subprocess.DEVNULL
                ) as other:
                    while other.poll() is None:
                        time.sleep(0.02)
                        start = time.perf_counter()
                        TRIVIAL.check(bystander.run(code=TRIVIAL.code, policy=arena.policy))
                        latencies.append((time.perf_counter() - start) * 1000)
                if other.returncode != 0:
                    raise SystemExit(f"{command} failed")
            measured = (percentile(latencies, 0.5), percentile(latencies, 0.99), arena.service.own_memory_mib("VmHWM"))
            rows.append([label, *map(figure, measured)])
    print_table(["`print(1)` beside", "p50, ms", "p99, ms", "The daemon's peak, MiB"], rows)


def measure_footprint(arena: Arena, targets: Targets) -> None:
    """Before any other policy has a pool."""
    service = arena.service
    spares_at_rest = service.pool(arena.policy)["spares"]
    load_row(arena, "", 1000, clients=16)
    spares_under_load = service.pool(arena.policy)["spares"]
    while service.pool(arena.policy)["spares"] > spares_at_rest:
        time.sleep(1)
    time.sleep(1)
    before = service.cpu_ns()
    time.sleep(5)
    idle_ms = (service.cpu_ns() - before) / 1e6
    daemon_mib, cell_mib = service.own_memory_mib(), service.waiting_cell_mib("Pss:")
    rows = [
        ["launcher and supervisor, RSS", f"{figure(daemon_mib)} MiB"],
        ["a waiting cell, PSS of init and interpreter", f"{figure(cell_mib)} MiB"],
        ["of that, pages that it shares with no other", f"{figure(service.waiting_cell_mib('Private_Dirty:'))} MiB"],
        ["spare cells under load, then idle", f"{spares_under_load}, then {service.pool(arena.policy)['ready']}"],
        ["CPU of all its processes in 5 idle seconds", f"{figure(idle_ms)} ms"],
    ]
    print_table(["After 1,000 jobs", ""], rows)
    targets.at_most("the daemon's memory", daemon_mib, 30, unit="MiB")
    targets.at_most("a waiting cell's memory", cell_mib, 3, unit="MiB")
