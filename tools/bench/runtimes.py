"""runc and crun on an overlay of an image, where they can reach none of the host's mounts or cgroups."""

import ctypes
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .cgroups import own_folders
from .contestants import output_of, program
from .service import Json

LIBC = ctypes.CDLL(None, use_errno=True)
CLONE_NEWNS = 0x20000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
CGROUPS = Path("/sys/fs/cgroup")
# Those that a cell has, and the two that the runtimes need for themselves on v1.
CONTROLLERS = ("memory", "pids", "cpu", "devices", "freezer")
CAPABILITIES = [
    f"CAP_{name}"
    for name in "CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID NET_BIND_SERVICE SETFCAP".split()  # noqa: SIM905
]
MOUNTS = [
    {"destination": "/proc", "type": "proc", "source": "proc"},
    {"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["nosuid", "mode=755"]},
    {"destination": "/dev/pts", "type": "devpts", "source": "devpts", "options": ["newinstance", "ptmxmode=0666"]},
    {"destination": "/dev/shm", "type": "tmpfs", "source": "shm", "options": ["nosuid", "nodev", "mode=1777"]},
]


def check(returned: int, operation: str) -> None:
    if returned != 0:
        raise OSError(ctypes.get_errno(), f"{operation}: {os.strerror(ctypes.get_errno())}")


def mount(source: str, target: Path, kind: str = "", flags: int = 0, options: str = "") -> None:
    """Without mount(8), whose start would be on the runtime's clock."""
    arguments = (source.encode(), bytes(target), kind.encode(), ctypes.c_ulong(flags), options.encode())
    check(LIBC.mount(*arguments), f"mount {target}")


def remove_cgroup(branch: Path) -> None:
    for folder, _, _ in os.walk(branch, topdown=False):
        os.rmdir(folder)


def make_branches(stack: ExitStack) -> dict[Path, Path]:
    """New cgroups beneath our own, by the place at which the runtimes will take each for a whole hierarchy."""
    folders = own_folders()
    if "memory" in folders:
        parents = {CGROUPS / each: folders[each] for each in CONTROLLERS if each in folders}
    elif set(CONTROLLERS[:3]) <= set((folders[""] / "cgroup.subtree_control").read_text().split()):
        parents = {CGROUPS: folders[""]}
    else:
        raise SystemExit("runc needs limits, and the benchmark's own cgroup gives its children no memory, pids and cpu")
    branches = {place: parent / f"bench-runtimes-{os.getpid()}" for place, parent in parents.items()}
    for branch in set(branches.values()):
        branch.mkdir()
        stack.callback(remove_cgroup, branch)
    return branches


@contextmanager
def apart_from_the_host() -> Iterator[None]:
    """Meanwhile this process has a mount namespace of its own, whose only cgroups lie beneath its own."""
    with ExitStack() as stack:
        branches = make_branches(stack)
        home = stack.enter_context(Path("/proc/self/ns/mnt").open())
        stack.callback(os.chdir, Path.cwd())
        check(LIBC.unshare(CLONE_NEWNS), "unshare")
        stack.callback(lambda: check(LIBC.setns(home.fileno(), CLONE_NEWNS), "setns"))
        mount("none", Path("/"), flags=MS_REC | MS_PRIVATE)
        staging = Path(tempfile.mkdtemp())
        mount("tmpfs", staging, "tmpfs")
        for place, branch in branches.items():
            (staging / place.name).mkdir()
            mount(str(branch), staging / place.name, flags=MS_BIND)
        check(LIBC.umount2(bytes(CGROUPS), 2), "umount")
        mount(str(staging / CGROUPS.name if CGROUPS in branches else staging), CGROUPS, flags=MS_BIND | MS_REC)
        check(LIBC.umount2(bytes(staging), 2), "umount")
        staging.rmdir()
        yield


class Runtime:
    def __init__(
        self, name: str, folder: Path, layers: Sequence[Path], limits: Json, variables: dict[str, str]
    ) -> None:
        """`layers` has the lowest first, and `limits` are those of a cell."""
        self.name = name
        self.folder = folder
        self.command = [program(name), "--root", str(folder / f"{name}-state")]
        self.can_keep = "--keep" in output_of(*self.command, "run", "--help")
        self.lower = ":".join(str(layer) for layer in reversed(layers))
        self.limits = limits
        self.variables = variables

    def configuration(self, name: str, argv: Sequence[str]) -> Json:
        memory = self.limits["memory_mib"] << 20
        return {
            "ociVersion": "1.0.2",
            "root": {"path": "root"},
            "process": {
                "args": argv,
                "cwd": "/workspace",
                "env": [f"{variable}={value}" for variable, value in self.variables.items()],
                "user": {"uid": 0, "gid": 0},
                "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), CAPABILITIES),
                "noNewPrivileges": True,
            },
            "mounts": MOUNTS,
            "linux": {
                "cgroupsPath": f"/{name}",
                "namespaces": [{"type": kind} for kind in ("pid", "network", "ipc", "uts", "mount", "cgroup")],
                "resources": {
                    "memory": {"limit": memory, "swap": memory},
                    "pids": {"limit": self.limits["processes"]},
                    "cpu": {"quota": int(self.limits["cpus"] * 100_000), "period": 100_000},
                },
            },
        }

    def mount_bundle(self, stack: ExitStack, argv: Sequence[str]) -> Path:
        bundle = Path(tempfile.mkdtemp(prefix="bench-", dir=self.folder))
        stack.callback(shutil.rmtree, bundle)
        for part in ("upper/workspace", "work", "root"):
            (bundle / part).mkdir(parents=True)
        options = f"lowerdir={self.lower},upperdir={bundle}/upper,workdir={bundle}/work"
        mount("overlay", bundle / "root", "overlay", options=options)
        stack.callback(lambda: check(LIBC.umount(bytes(bundle / "root")), "umount"))
        (bundle / "config.json").write_text(json.dumps(self.configuration(bundle.name, argv)))
        return bundle

    def delete(self, name: str) -> None:
        with suppress(RuntimeError):  # it never started
            output_of(*self.command, "delete", "--force", name)

    def run_once(self, stack: ExitStack, argv: Sequence[str], *, ends_later: bool) -> None:
        bundle = self.mount_bundle(stack, argv)
        keep = ["--keep"] if ends_later and self.can_keep else []
        if keep:
            stack.callback(self.delete, bundle.name)
        output_of(*self.command, "run", *keep, "--bundle", str(bundle), bundle.name)

    def open(self, stack: ExitStack, files: dict[str, bytes]) -> str:
        bundle = self.mount_bundle(stack, ["sleep", "infinity"])
        for name, content in files.items():
            (bundle / "root/workspace" / name).write_bytes(content)
        stack.callback(self.delete, bundle.name)
        # Not a pipe, which the container would hold open.
        with (bundle / "log").open("w") as log:
            command = [*self.command, "run", "--detach", "--bundle", str(bundle), bundle.name]
            ended = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, check=False)
        if ended.returncode != 0:
            raise RuntimeError((bundle / "log").read_text()[-300:].strip())
        return bundle.name

    def execute(self, name: str, argv: Sequence[str]) -> str:
        return output_of(*self.command, "exec", "--cwd", "/workspace", name, *argv)
