"""The daemon under test, as a client and an operator see it."""

import json
import os
import socket
import struct
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def request_line(method: str, **params: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n"


def result_of(line: bytes) -> Json:
    answer = json.loads(line)
    if "error" in answer:
        raise SystemExit(f"sandboxd refused a request: {answer['error']['message']}")
    return dict(answer["result"])


def stdout_of(result: Json) -> str:
    if result["status"] != "ok":
        raise SystemExit(f"a job ended as {result['status']}: {result['message']}\n{result['stderr']}")
    return str(result["stdout"])


class Connection:
    def __init__(self, path: str, uid: int = 0) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        os.setegid(os.stat(path).st_gid)
        os.seteuid(uid)
        try:
            self.socket.connect(path)
        finally:
            os.seteuid(0)
            os.setegid(0)
        self.answers = self.socket.makefile("rb", 1 << 16)

    def close(self) -> None:
        self.answers.close()
        self.socket.close()

    def call(self, method: str, **params: object) -> Json:
        self.socket.sendall(request_line(method, **params))
        return result_of(self.answers.readline())

    def run(self, **job: object) -> str:
        return stdout_of(self.call("job.run", job=job))


def children_of(pid: int) -> list[int]:
    try:
        return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    except OSError:
        return []


def field_of(path: str, key: str) -> int:
    """A number from a file such as /proc/PID/status."""
    return next(int(line.split()[1]) for line in Path(path).read_text().splitlines() if line.startswith(key))


class Service:
    def __init__(self, path: str) -> None:
        self.path = path
        self.control = Connection(path)
        self.launcher: int = struct.unpack(
            "3i", self.control.socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        )[0]
        self.supervisor = children_of(self.launcher)[0]

    def processes(self, root: int = 0) -> Iterator[int]:
        yield root or self.launcher
        for child in children_of(root or self.launcher):
            yield from self.processes(child)

    def cpu_ns(self) -> int:
        """Of the threads that are alive now."""
        total = 0
        for pid in self.processes():
            try:
                total += sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
            except OSError:
                continue
        return total

    def own_memory_mib(self, key: str = "VmRSS") -> float:
        """Of the launcher and the supervisor."""
        return sum(field_of(f"/proc/{pid}/status", key) for pid in (self.launcher, self.supervisor)) / 1024

    def waiting_cell_mib(self, key: str) -> float:
        """Where one policy has a pool. Under its cell maker are the inits and the template, and under that the rest."""
        (maker,) = set(children_of(self.launcher)) - {self.supervisor}
        template, *inits = sorted(children_of(maker), key=lambda pid: not children_of(pid))
        kib = sum(field_of(f"/proc/{pid}/smaps_rollup", key) for pid in inits + children_of(template))
        return kib / 1024 / len(inits)

    def reset_memory_peak(self) -> None:
        for pid in (self.launcher, self.supervisor):
            Path(f"/proc/{pid}/clear_refs").write_text("5")

    def pool(self, policy: str) -> Json:
        return dict(next(pool for pool in self.control.call("daemon.stats")["pools"] if pool["policy"] == policy))

    def step_totals(self, policy: str) -> dict[str, tuple[int, float]]:
        """How often each step was taken, and the ms in all."""
        steps = self.pool(policy)["steps"]
        return {name: (step["count"], step["count"] * step["mean_ms"]) for name, step in steps.items()}

    def settle(self) -> None:
        """Waits until no cell is being made."""
        while any(pool["ready"] < pool["spares"] for pool in self.control.call("daemon.stats")["pools"]):
            time.sleep(0.005)
