#!/usr/bin/python3
"""Times print(1) through a running daemon beside bubblewrap on the same image, and runs HumanEval through sbx batch.

sudo tools/benchmark.py [--humaneval HumanEval.jsonl.gz]
"""

import argparse
import gzip
import json
import socket
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Callable

from own_daemon import bubblewrap, image_root, run_batch, running_daemon

WARM_UP_ROUNDS = 10
PAUSE_S = 0.02  # lets the pool refill: these are paced figures


def through_socket(path: str, code: str) -> Callable[[], str]:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(path)
    answers = connection.makefile("rb")
    request = {"jsonrpc": "2.0", "id": 1, "method": "job.run", "params": {"job": {"code": code}}}

    def run() -> str:
        connection.sendall(json.dumps(request).encode() + b"\n")
        return str(json.loads(answers.readline())["result"]["stdout"])

    return run


def through_bubblewrap(root: str, code: str) -> Callable[[], str]:
    command = [*bubblewrap(root), "/usr/bin/python3", "-c", code]
    return lambda: subprocess.run(command, capture_output=True, text=True, check=True).stdout


def compare(contestants: dict[str, Callable[[], str]], expected: str, rounds: int) -> None:
    times_ms: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(WARM_UP_ROUNDS + rounds):
        for name, run in contestants.items():
            time.sleep(PAUSE_S)
            start = time.perf_counter()
            output = run()
            times_ms[name].append(1000 * (time.perf_counter() - start))
            if output != expected:
                raise SystemExit(f"{name} printed {output!r}")
    medians = {name: statistics.median(times[WARM_UP_ROUNDS:]) for name, times in times_ms.items()}
    for name, times in times_ms.items():
        p99 = statistics.quantiles(times[WARM_UP_ROUNDS:], n=100)[-1]
        print(
            f"{name:12} p50 {medians[name]:6.2f} ms   p99 {p99:6.2f} ms   {medians['bubblewrap'] / medians[name]:5.1f}x"
        )


def run_humaneval(path: str, problems_file: str) -> None:
    with gzip.open(problems_file, "rt") as lines:
        problems = [json.loads(line) for line in lines]
    for label, keeps_solution in (("with solutions", True), ("without", False)):
        jobs = []
        for problem in problems:
            solution = problem["canonical_solution"] if keeps_solution else ""
            jobs.append({"code": f"{problem['prompt']}{solution}{problem['test']}\ncheck({problem['entry_point']})"})
        start = time.perf_counter()
        results = run_batch(path, jobs)
        seconds = time.perf_counter() - start
        endings = Counter(f"{result['status']} ({result['contract']['start']})" for result in results)
        print(f"HumanEval {label}: {dict(endings)} in {seconds:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--image-dir", default="/var/lib/sandboxd/images")
    parser.add_argument("--rounds", type=int, default=300)
    parser.add_argument("--humaneval", metavar="FILE")
    options = parser.parse_args()
    with running_daemon(options.image_dir) as path:
        contestants = {
            "sandboxd": through_socket(path, "print(1)"),
            "bubblewrap": through_bubblewrap(image_root(options.image_dir, "python"), "print(1)"),
        }
        compare(contestants, "1\n", options.rounds)
        if options.humaneval:
            run_humaneval(path, options.humaneval)


if __name__ == "__main__":
    main()
