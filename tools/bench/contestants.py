"""Each way to run Python source on one image."""

import importlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from own_daemon import BIN, bubblewrap

from .cgroups import Branch
from .service import Connection, Service

PYTHON = "/usr/bin/python3"
# Those of a cell that bear on speed. A peer's stdout stays buffered, which is faster.
VARIABLES = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "HOME": "/tmp", "OPENBLAS_NUM_THREADS": "1"}

Run = Callable[[str], str]  # from source to stdout


class RunWithInput(Protocol):
    def __call__(self, code: str, stdin: str = "", /) -> str: ...


@dataclass
class Arena:
    service: Service
    policy: str  # if FRESH takes part, beside it is one named POLICY-fresh
    root: str  # of its image
    preload: list[str]  # of the floors
    left_out: Collection[str] = ()  # contestants
    cgroups: list[Branch] = field(default_factory=list)


@dataclass
class Work:
    name: str
    code: str
    output: str

    def check(self, output: str) -> None:
        if output != self.output:
            raise RuntimeError(f"{self.name} printed {output[:200]!r}")


TRIVIAL = Work("`print(1)`", "print(1)", "1\n")


def new_name() -> str:
    return f"bench-{uuid.uuid4().hex[:12]}"


def output_of(*command: str, variables: dict[str, str] = VARIABLES, stdin: str = "") -> str:
    source = None if stdin else subprocess.DEVNULL
    ran = subprocess.run(
        command, stdin=source, input=stdin.encode() or None, capture_output=True, env=variables, check=False
    )
    if ran.returncode != 0:
        raise RuntimeError(f"{command[0]} exited with {ran.returncode}: {ran.stderr.decode()[-300:].strip()}")
    return ran.stdout.decode()


def program(name: str) -> str:
    found = shutil.which(name, path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))
    if not found:
        raise RuntimeError(f"{name} is not on PATH")
    return found


def each_with(flag: str) -> list[str]:
    return [word for name, value in VARIABLES.items() for word in (flag, f"{name}={value}")]


def warm(arena: Arena, _: ExitStack) -> Run:
    connection = Connection(arena.service.path)
    return lambda code: connection.run(code=code, policy=arena.policy)


def fresh(arena: Arena, _: ExitStack) -> Run:
    connection = Connection(arena.service.path)
    return lambda code: connection.run(code=code, policy=f"{arena.policy}-fresh")


def judge(arena: Arena, _: ExitStack) -> Run:
    connection = Connection(arena.service.path)
    return lambda code: connection.run(code=code, policy="judge")


def sbx_run(arena: Arena, _: ExitStack) -> Run:
    return lambda code: output_of(
        str(BIN / "sbx"), "run", "--socket", arena.service.path, "--policy", arena.policy, "-c", code
    )


def bwrap(arena: Arena, _: ExitStack) -> RunWithInput:
    options = [word for word in bubblewrap(arena.root)[1:] if word != "--clearenv"]
    command = [program("bwrap"), *options, PYTHON, "-c"]
    return lambda code, stdin="": output_of(*command, code, stdin=stdin)


def gvisor(arena: Arena, stack: ExitStack) -> RunWithInput:
    """With its defaults, systrap and directfs, and without the cost of a network or of cgroups."""
    bundle = stack.enter_context(tempfile.TemporaryDirectory())
    command = [
        program("runsc"),
        f"--root={bundle}/state",
        "--network=none",
        "--ignore-cgroups",
        "run",
        "--bundle",
        bundle,
    ]
    variables = [f"{name}={value}" for name, value in VARIABLES.items()]

    def run(code: str, stdin: str = "") -> str:
        configuration = {
            "ociVersion": "1.0.0",
            "root": {"path": arena.root, "readonly": True},
            "process": {"args": [PYTHON, "-c", code], "cwd": "/", "env": variables, "user": {"uid": 1000, "gid": 1000}},
            "mounts": [{"destination": "/tmp", "type": "tmpfs", "source": "tmpfs"}],
        }
        Path(bundle, "config.json").write_text(json.dumps(configuration))
        return output_of(*command, new_name(), stdin=stdin)

    return run


def kern(arena: Arena, _: ExitStack) -> Run:
    options = [
        "--rootfs",
        arena.root,
        "--read-only",
        "--tmpfs",
        "/tmp",
        "--quiet",
        "--rm",
        "--allow-uncapped",
    ]
    path = program("kern")
    return lambda code: output_of(
        path, "box", new_name(), *options, *each_with("-e"), "--", PYTHON, "-c", code, variables=dict(os.environ)
    )


def kern_prewarmed(arena: Arena, stack: ExitStack) -> Run:
    """Its Python package can keep boxes started ahead, but only from an image in its own cache."""
    package = importlib.import_module("kern_sandbox")
    image = f"bench-{arena.policy}"
    if image not in output_of(program("kern"), "images", variables=dict(os.environ)):
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(arena.root, f"{folder}/root", symlinks=True)
            Path(folder, "Dockerfile").write_text("FROM scratch\nCOPY root/ /\n")
            output_of(program("kern"), "build", "-t", image, folder, variables=dict(os.environ))
    sandbox = stack.enter_context(package.Sandbox(image=image, prewarm=2, pyc_cache=False, env=VARIABLES))
    return lambda code: str(sandbox.run_code(code).stdout)


def sandlock(arena: Arena, _: ExitStack) -> Run:
    package = importlib.import_module("sandlock")
    # Its chroot is emulated, and slow. This is the image's interpreter by its path on the host.
    readable = [arena.root, "/usr", "/lib", "/lib64", "/etc", "/dev", "/proc"]

    def run(code: str) -> str:
        sandbox = package.Sandbox(fs_readable=readable, env=VARIABLES, clean_env=True, name=new_name())
        return str(sandbox.run([arena.root + PYTHON, "-c", code]).stdout.decode())

    return run


def nsjail(arena: Arena, _: ExitStack) -> Run:
    options = ["--mode", "o", "--really_quiet", "--chroot", arena.root, "--tmpfsmount", "/tmp", "--disable_rlimits"]
    command = [program("nsjail"), *options, *each_with("--env"), "--", PYTHON, "-c"]
    return lambda code: output_of(*command, code)


def no_sandbox(arena: Arena, _: ExitStack) -> Run:
    return lambda code: output_of(arena.root + PYTHON, "-c", code)


def fork_server(
    arena: Arena, stack: ExitStack, script: str, *arguments: str, fds: Collection[int] = ()
) -> RunWithInput:
    command = [arena.root + PYTHON, "-B", "-I", str(Path(__file__).with_name(script)), *arguments, *arena.preload]
    variables = {**VARIABLES, "MPLBACKEND": "Agg", "HOME": stack.enter_context(tempfile.TemporaryDirectory())}
    server = stack.enter_context(
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables, pass_fds=fds)
    )
    assert server.stdin and server.stdout
    requests, answers = server.stdin.fileno(), server.stdout.fileno()

    def run(code: str, stdin: str = "") -> str:
        os.write(requests, json.dumps([code, stdin]).encode() + b"\n")
        output = b""
        while not output.endswith(b"\0"):
            piece = os.read(answers, 1 << 16)
            if not piece:
                raise RuntimeError("the interpreter ended")
            output += piece
        return output[:-1].decode()

    return run


def floor(arena: Arena, stack: ExitStack) -> RunWithInput:
    return fork_server(arena, stack, "floor.py")


def cell_floor(arena: Arena, stack: ExitStack) -> Run:
    if not arena.cgroups:
        raise RuntimeError("the benchmark's own cgroup does not give its children memory, pids and cpu")
    fds = [branch.fd for branch in arena.cgroups]
    return fork_server(arena, stack, "cell_floor.py", arena.root, json.dumps(arena.cgroups), fds=fds)


WARM, FRESH, SBX_RUN, BUBBLEWRAP = "sandboxd, warm", "sandboxd, fresh", "sbx run, whole process", "bubblewrap"
JUDGE, NO_SANDBOX = "sandboxd, judge", "no sandbox"
FLOOR, CELL_FLOOR = "floor: a bare fork", "floor: with namespaces and cgroups"
CONTESTANTS: dict[str, Callable[[Arena, ExitStack], Run]] = {
    WARM: warm,
    FRESH: fresh,
    JUDGE: judge,
    SBX_RUN: sbx_run,
    "kern-sandbox, prewarmed": kern_prewarmed,
    "kern-sandbox": kern,
    "sandlock": sandlock,
    BUBBLEWRAP: bwrap,
    "nsjail": nsjail,
    "gVisor": gvisor,
    NO_SANDBOX: no_sandbox,
    CELL_FLOOR: cell_floor,
    FLOOR: floor,
}
SLOW_PEERS = CONTESTANTS.keys() - {WARM, FRESH, JUDGE, SBX_RUN, BUBBLEWRAP, CELL_FLOOR, FLOOR}


def enter(arena: Arena, stack: ExitStack, work: Work) -> dict[str, Run]:
    """Those that can do the work on this host. Only a peer or the floor that needs cgroups may fail."""
    runs = {}
    for name, prepare in CONTESTANTS.items():
        if name in arena.left_out:
            continue
        try:
            run = prepare(arena, stack)
            work.check(run(work.code))
            runs[name] = run
        except Exception as error:
            if name in (WARM, FRESH, JUDGE, SBX_RUN, BUBBLEWRAP, NO_SANDBOX, FLOOR):
                raise
            print(f"{name} is left out: {error}", end="\n\n", flush=True)
    return runs
