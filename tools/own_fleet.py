"""A NATS server and workers of the build tree, on loopback, for the tools in this folder."""

import http.client
import json
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from own_daemon import BIN


def trust_new_key(folder: Path) -> dict[str, Any]:
    """Writes the key fleet.key, and gives the daemon's configuration that trusts it."""
    subprocess.run([BIN / "sbx", "keygen", folder / "fleet"], check=True, capture_output=True)
    return {"trusted_keys": {"fleet": {"file": str(folder / "fleet.pub"), "policies": ["default"]}}}


def start_logging(command: list[str], log: Path, ready: str) -> subprocess.Popen[bytes]:
    with log.open("w") as output:
        process = subprocess.Popen(command, stderr=output)
    while ready not in log.read_text():
        if process.poll() is not None:
            raise SystemExit(f"{command[0]} did not start:\n{log.read_text()}")
        time.sleep(0.01)
    return process


class Server:
    """It keeps its port and its streams when it is started again."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.port = "-1"
        self.start()
        self.url = f"nats://127.0.0.1:{self.port}"

    def start(self) -> None:
        log = self.folder / "nats.log"
        command = ["nats-server", "-js", "-sd", str(self.folder), "-a", "127.0.0.1", "-p", self.port, "-m", "-1"]
        self.process = start_logging([*command, "--ports_file_dir", str(self.folder)], log, "Server is ready")
        self.port = re.findall(r"client connections on 127.0.0.1:(\d+)", log.read_text())[0]
        # The log does not say which port the monitor got.
        ports = self.folder / f"nats-server_{self.process.pid}.ports"
        while not (ports.exists() and ports.read_text()):
            time.sleep(0.01)
        self.monitor = json.loads(ports.read_text())["monitoring"][0].removeprefix("http://")

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def stream(self, name: str) -> dict[str, Any]:
        monitor = http.client.HTTPConnection(self.monitor)
        monitor.request("GET", "/jsz?consumers=true")
        streams = json.load(monitor.getresponse())["account_details"][0]["stream_detail"]
        monitor.close()
        return dict(next(stream for stream in streams if stream["name"] == name))

    def results(self) -> dict[str, int]:
        return dict(self.stream("sbx_results")["state"])

    def unfinished_jobs(self) -> int:
        """Not the stream's count: a killed server comes back with some acknowledged jobs, which it never delivers."""
        return sum(each["num_pending"] + each["num_ack_pending"] for each in self.stream("sbx_jobs")["consumer_detail"])


@contextmanager
def running_worker(server: Server, socket: str, log: Path, *options: str) -> Iterator[subprocess.Popen[bytes]]:
    command = [str(BIN / "sbx"), "worker", "--nats", server.url, "--socket", socket, "--policy", "default", *options]
    with start_logging(command, log, "taking jobs") as worker:
        try:
            yield worker
        finally:
            worker.terminate()
