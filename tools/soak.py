#!/usr/bin/python3
"""Runs many mixed jobs through one daemon, and fails if what it holds grows or a job ends wrongly.

sudo tools/soak.py [--jobs 100000]
"""

import argparse
import itertools
import json
import socket
import struct
import sys
import time
from pathlib import Path
from typing import Any

from own_daemon import run_batch, running_daemon

ROUNDS = 10
# How many of each in a hundred, and how they must end.
MIX: list[tuple[int, str, dict[str, Any]]] = [
    (70, "ok", {"code": "print(1)"}),
    (10, "error", {"code": "1 / 0", "outputs": ["*"], "files": {"a": "b"}}),
    (5, "ok", {"argv": ["sh", "-c", "sleep 9 & cat"], "stdin": "x" * 100_000}),
    (4, "timeout", {"code": "while True: pass", "limits": {"wall_s": 0.002}}),
    (4, "signaled", {"code": "import os; os.abort()"}),
    (3, "error", {"code": "import os; os.chroot('/')"}),
    (2, "ok", {"code": "", "limits": {"disk_mib": 2}}),
    (1, "memory_limit", {"code": "b'x' * (32 << 20)", "limits": {"memory_mib": 16}}),
    (1, "ok", {"code": "print(1)", "policy": "judge"}),
]
# What may differ between two idle moments: a pool that has grown, a template's successor, and the allocator's slack.
SLACK = {"fds": 40, "memory_mib": 16, "mounts": 0, "cgroups": 16, "processes": 10}


def family_of(pid: int) -> list[int]:
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(found for child in children for found in family_of(int(child)))]


def holdings(launcher: int) -> dict[str, int]:
    family = [Path(f"/proc/{pid}") for pid in family_of(launcher)]
    daemon = family[:2]  # the supervisor is the launcher's first child
    return {
        "fds": sum(len(list((process / "fd").iterdir())) for process in daemon),
        "memory_mib": sum(int((process / "statm").read_text().split()[1]) for process in daemon) // 256,
        "mounts": len((family[0] / "mounts").read_text().splitlines()),
        "cgroups": len(list(Path("/sys/fs/cgroup").glob(f"**/sandboxd-{launcher}-*/cell-*"))),
        "processes": len(family),
    }


def launcher_at(path: str) -> int:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        return int(struct.unpack("iii", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--image-dir", default="/var/lib/sandboxd/images")
    parser.add_argument("--jobs", type=int, default=100_000)
    options = parser.parse_args()
    hundred = [(status, job) for count, status, job in MIX for _ in range(count)]
    cases = list(itertools.islice(itertools.cycle(hundred[n * 37 % 100] for n in range(100)), options.jobs // ROUNDS))

    samples = []
    with running_daemon(options.image_dir) as path:
        for done in range(1, ROUNDS + 1):
            for (status, _), result in zip(cases, run_batch(path, (job for _, job in cases)), strict=True):
                if result["status"] != status:
                    raise SystemExit(f"expected {status}: {json.dumps(result)}")
            time.sleep(0.5)  # for the last cells to go
            samples.append(holdings(launcher_at(path)))
            print(done * len(cases), "jobs:", samples[-1], flush=True)
    grown = [name for name, slack in SLACK.items() if samples[-1][name] > samples[0][name] + slack]
    print("grew:", *grown or ["nothing"])
    return 1 if grown else 0


if __name__ == "__main__":
    sys.exit(main())
