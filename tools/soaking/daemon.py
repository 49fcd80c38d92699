"""The daemon of a soak, with its configuration and policies, and a client of it."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.service import Connection, Json, Service, request_line
from own_daemon import BIN, running_daemon

AUDIT = {"file_mib": 1, "max_mib": 4}
VOLUME = "tally"
WRITABLE = "environment"
KEEPING, RETAIN_S = "keeping", 3
# Each policy's name, the shipped one that it copies, and what it changes.
POLICIES: dict[str, tuple[str, Json]] = {
    "default": ("default", {"volumes": {VOLUME: {"size_mib": 8}}}),
    "judge": ("judge", {}),
    KEEPING: ("default", {"keep_results": "failed", "retain_s": RETAIN_S}),
    WRITABLE: (WRITABLE, {"volumes": {VOLUME: {"size_mib": 8}}}),
}
HANG_S = 300  # an answer that takes longer is taken never to come
LOG_LINES = 40


class Refused(SystemExit):
    def __init__(self, method: str, error: Json) -> None:
        super().__init__(f"{method} was refused: {json.dumps(error)}")
        self.cause: str = error["data"]["cause"]


class Client(Connection):
    """Tells the cause of a refusal, and does not wait for ever."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.path = path
        self.socket.settimeout(HANG_S)

    def call(self, method: str, **params: object) -> Json:
        self.socket.sendall(request_line(method, **params))
        try:
            line = self.answers.readline()
        except TimeoutError:
            raise SystemExit(f"no answer in {HANG_S} s to {method} {json.dumps(params)[:500]}") from None
        if not line:
            raise SystemExit(f"the daemon hung up during {method}")
        answer = json.loads(line)
        if "error" in answer:
            raise Refused(method, answer["error"])
        return dict(answer["result"])


def write_settings(folder: Path) -> list[str]:
    """Gives the daemon's options that name them."""
    (folder / "sandboxd.json").write_text(json.dumps({"audit": AUDIT}))
    (folder / "policies").mkdir()
    for name, (base, changes) in POLICIES.items():
        shipped = json.loads((BIN.parent / f"share/sandboxd/policies/{base}.json").read_text())
        (folder / f"policies/{name}.json").write_text(json.dumps({**shipped, **changes}))
    return ["--config", str(folder / "sandboxd.json"), "--policy-dir", str(folder / "policies")]


@contextmanager
def soak_daemon(images: str) -> Iterator[tuple[Service, Path]]:
    """Gives it and its state folder. After a failure it shows the end of the daemon's log."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:  # /tmp may be memory
        folder = Path(name).resolve()
        folder.chmod(0o711)
        state = folder / "state"
        with running_daemon(images, *write_settings(folder), state_folder=str(state)) as path:
            try:
                yield Service(path), state
            except BaseException:
                log = Path(path).with_name("log").read_text().splitlines()
                print("The daemon's log ends with:", *log[-LOG_LINES:], sep="\n", file=sys.stderr)
                raise


def verify_audit_log(state: Path) -> int:
    """Gives how many of its events were pruned."""
    verifier = subprocess.run([BIN / "sbx", "audit", "verify", state], capture_output=True, text=True, check=False)
    if verifier.returncode:
        raise SystemExit(f"the audit log does not verify:\n{verifier.stdout}{verifier.stderr}")
    return min(int(file.stem) for file in state.glob("audit/*.jsonl")) - 1
