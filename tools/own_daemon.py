"""A daemon of the build tree, for the tools in this folder."""

import json
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

BIN = Path(__file__).resolve().parents[1] / "build/bin"


@contextmanager
def running_daemon(images: str, *options: str, state_folder: str = "") -> Iterator[str]:
    """Gives the path of its socket."""
    with tempfile.TemporaryDirectory() as state:
        Path(state).chmod(0o711)  # for callers other than root
        path = f"{state}/api.sock"
        command = [
            str(BIN / "sandboxd"),
            "--socket",
            path,
            "--state-dir",
            state_folder or f"{state}/state",
            "--image-dir",
            images,
            *options,
        ]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
            try:
                if not any("serving on" in line for line in daemon.stderr or ()):
                    raise SystemExit("sandboxd did not start; run: sudo sbx doctor")
                yield path
            finally:
                daemon.terminate()


def run_batch(socket: str, jobs: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    lines = "".join(json.dumps(job) + "\n" for job in jobs)
    command = [str(BIN / "sbx"), "batch", "-", "--socket", socket]
    return [json.loads(line) for line in subprocess.check_output(command, input=lines.encode()).splitlines()]


def image_root(images: str, name: str) -> str:
    return str(
        json.loads(subprocess.check_output([BIN / "sbx", "image", "inspect", name, "--image-dir", images]))["root"]
    )


def bubblewrap(root: str) -> list[str]:
    """The start of a command that runs on an image, in namespaces of its own."""
    namespaces = ["bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--clearenv"]
    return [*namespaces, "--ro-bind", root, "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
