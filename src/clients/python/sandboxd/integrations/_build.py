"""Builds a Dockerfile, by running `sbx build`."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .._address import variables_for
from .._connection import MIB
from .._daemon import Daemon
from .._errors import NotFound
from .._runtime import Runtime
from .._stream import RETRY_S

_LOG_BYTES = 4000


class BuildFailed(RuntimeError):
    """Its message ends with the build's last lines."""


@dataclass(frozen=True)
class Build:
    context: Path
    dockerfile: Path
    args: Mapping[str, str] = field(default_factory=dict)
    target: str | None = None


async def build_snapshot(daemon: Daemon, build: Build, more_options: Sequence[str]) -> str:
    if not (sbx := shutil.which("sbx")):
        raise BuildFailed(f"building {build.dockerfile} needs the program sbx, which is not on the PATH")
    options = ["--skip-metadata", "--json", *more_options]
    options += (f"--build-arg={name}={value}" for name, value in build.args.items())
    if build.target:
        options.append(f"--target={build.target}")
    command = [sbx, "build", str(build.context.absolute()), "-f", str(build.dockerfile.absolute()), *options]
    name = f"task-{hashlib.sha256(json.dumps(command).encode()).hexdigest()[:32]}"
    async with _turn_at(build.dockerfile, daemon.runtime):
        with tempfile.TemporaryFile() as log:
            status, answer = await _run([*command, f"--name={name}"], daemon, log.fileno())
            if status != 0:
                log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_BYTES))
                raise BuildFailed(f"cannot build {build.dockerfile}:\n{log.read().decode(errors='replace')}")
        # Without this name it is only the cache's last step, which expires once nothing uses it.
        with contextlib.suppress(NotFound):
            await daemon.call("snapshot.delete", {"snapshot": name})
    return str(json.loads(answer)["snapshot"])


@contextlib.asynccontextmanager
async def _turn_at(dockerfile: Path, runtime: Runtime) -> AsyncIterator[None]:
    """Of a task's samples that start together, in any process, one builds and the others find its steps cached."""
    with dockerfile.open("rb") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                await runtime.sleep(RETRY_S)
                continue
            except OSError:  # NFS locks only what is open for writing
                pass
            break
        yield


async def _run(command: list[str], daemon: Daemon, log: int) -> tuple[int, bytes]:
    """Its stdout is a socket, which both runtimes can wait for. Cancelling the wait ends the build."""
    ours, theirs = socket.socketpair()
    environment = variables_for(daemon.address)
    with ours:
        with theirs:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=theirs.fileno(), stderr=log, env=environment
            )
        answer = b""
        try:
            while True:
                await daemon.runtime.ready(ours, False)
                if not (piece := ours.recv(MIB)):
                    return process.wait(), answer
                answer += piece
        finally:
            process.terminate()
            process.wait()
