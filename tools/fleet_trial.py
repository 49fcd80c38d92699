#!/usr/bin/python3
"""Runs a batch on three workers, each with its own daemon, and kills one worker and the NATS server midway.

It fails unless each job has exactly one result, and the right one.

sudo tools/fleet_trial.py [--jobs 20000]
"""

import argparse
import json
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from own_daemon import BIN, running_daemon
from own_fleet import Server, running_worker, trust_new_key


def runs_of(path: str) -> int:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        connection.sendall(b'{"jsonrpc": "2.0", "id": 1, "method": "daemon.stats"}\n')
        return int(sum(json.loads(connection.makefile().readline())["result"]["finished"].values()))


def require(condition: bool, failure: str) -> None:
    if not condition:
        raise SystemExit(f"FAILED: {failure}")


def hold_trial(stack: ExitStack, count: int, images: str) -> None:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    (folder / "config.json").write_text(json.dumps(trust_new_key(folder)))
    jobs = (json.dumps({"code": f"print({number} ** 2)"}) + "\n" for number in range(count))
    (folder / "jobs.jsonl").write_text("".join(jobs))
    server = Server(folder)
    stack.callback(server.stop)
    daemons = [stack.enter_context(running_daemon(images, "--config", str(folder / "config.json"))) for _ in range(3)]
    workers = [
        stack.enter_context(running_worker(server, path, folder / f"worker-{index}.log", "--redeliver-after", "2"))
        for index, path in enumerate(daemons)
    ]

    start = time.monotonic()
    command = [str(BIN / "sbx"), "batch", str(folder / "jobs.jsonl"), "--nats", server.url]
    options = ["--key", str(folder / "fleet.key"), "-j", str(min(1000, count // 10))]
    with (folder / "results.jsonl").open("w") as output:
        batch = stack.enter_context(subprocess.Popen([*command, *options], stdout=output))
    stack.callback(batch.kill)

    def await_results(least: int) -> int:
        while (stored := server.results()["messages"]) < least and batch.poll() is None:
            time.sleep(0.02)
        require(least <= stored < count, f"the batch is not midway, with {stored} results")
        return stored

    print(f"Killing a worker at {await_results(count // 4)} results.", flush=True)
    workers[0].kill()
    print(f"Killing and restarting the server at {await_results(count // 2)} results.", flush=True)
    server.process.kill()
    server.process.wait()
    server.start()
    batch.wait()
    results = [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]
    seconds = time.monotonic() - start

    require(batch.returncode == 0 and len(results) == count, f"sbx batch exited with {batch.returncode}")
    wrong = [number for number, result in enumerate(results) if result.get("stdout") != f"{number**2}\n"]
    require(not wrong, f"{len(wrong)} results are wrong, such as those of jobs {wrong[:5]}")
    stored = server.results()["messages"]
    require(stored == count, f"{stored} results are stored for {count} jobs")
    patience = time.monotonic() + 60
    while left := server.unfinished_jobs():
        require(time.monotonic() < patience, f"{left} jobs are still in the queue")
        time.sleep(0.1)
    runs = [runs_of(path) for path in daemons]
    print(f"{count} jobs have one right result each, after {seconds:.0f} s.")
    print(f"The daemons ran {' + '.join(map(str, runs))} jobs, so {sum(runs) - count} ran again.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=20_000)
    parser.add_argument("--image-dir", default="/var/lib/sandboxd/images")
    arguments = parser.parse_args()
    if arguments.jobs < 100:
        parser.error("--jobs must be at least 100")
    with ExitStack() as stack:
        hold_trial(stack, arguments.jobs, arguments.image_dir)


main()
