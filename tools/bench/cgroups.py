"""Branches beneath this process's own cgroups, in which cell_floor.py makes those of each job."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

MEMORY_BYTES = str(512 << 20)
# What src/confine/cgroup.cpp writes for a cell, by controller. A kernel may lack some of the files.
V1_LIMITS = {
    "memory": {
        "memory.swappiness": "0",
        "memory.oom_control": "0",
        "memory.limit_in_bytes": MEMORY_BYTES,
        "memory.memsw.limit_in_bytes": MEMORY_BYTES,
        "memory.kmem.tcp.limit_in_bytes": MEMORY_BYTES,
    },
    "pids": {"pids.max": "64"},
    "cpu": {"cpu.cfs_quota_us": "100000"},
}
V2_LIMITS = {
    "memory": {"memory.swap.max": "0", "memory.max": MEMORY_BYTES, "memory.oom.group": "1"},
    "pids": {"pids.max": "64"},
    "cpu": {"cpu.max": "100000"},
}


class Branch(NamedTuple):
    fd: int
    entrance: str  # the file through which a process joins
    limits: dict[str, str]


def own_folders(process: int | str = "self") -> dict[str, Path]:
    """By v1 controller, and under "" that of v2."""
    paths = {}
    for line in Path(f"/proc/{process}/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), Path(path)))
    folders = {}
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        _, _, _, root, mount_point, *_, kind, _, options = line.split(" ")
        for controller in {"cgroup2": [""], "cgroup": options.split(",")}.get(kind, []):
            if controller in paths and paths[controller].is_relative_to(root):
                folders[controller] = mount_point / paths[controller].relative_to(root)
    return folders


def make_branch(stack: ExitStack, own: Path, controllers: list[str], is_v2: bool) -> Branch:
    """Uses fds from here on, since the benchmark goes on to hide the hierarchies from the peers."""
    name = f"bench-{os.getpid()}"
    parent = os.open(own, os.O_PATH)
    stack.callback(os.close, parent)
    os.mkdir(name, dir_fd=parent)
    stack.callback(os.rmdir, name, dir_fd=parent)
    fd = os.open(own / name, os.O_RDONLY)
    stack.callback(os.close, fd)
    stack.callback(remove_children, fd)
    if is_v2 and controllers:
        (own / name / "cgroup.subtree_control").write_text(" ".join(f"+{each}" for each in controllers))
    wanted = (V2_LIMITS if is_v2 else V1_LIMITS).items()
    limits = {file: value for each, files in wanted if each in controllers for file, value in files.items()}
    present = {file: value for file, value in limits.items() if (own / name / file).exists()}
    return Branch(fd, "cgroup.procs" if is_v2 else "tasks", present)


def remove_children(branch: int) -> None:
    """Those of a run that was interrupted."""
    for entry in os.scandir(branch):
        if entry.is_dir():
            os.rmdir(entry.name, dir_fd=branch)


def make_branches(stack: ExitStack) -> list[Branch]:
    """One in each hierarchy that a cell uses. None where that would mean changing a cgroup that is not ours."""
    folders = own_folders()
    in_v2 = [each for each in V2_LIMITS if each not in folders]
    if "" not in folders or not set(in_v2) <= set((folders[""] / "cgroup.subtree_control").read_text().split()):
        return []
    branches = [make_branch(stack, folders[""], in_v2, is_v2=True)]
    for folder in dict.fromkeys(folders[each] for each in V1_LIMITS if each in folders):
        controllers = [each for each in V1_LIMITS if folders.get(each) == folder]
        branches.append(make_branch(stack, folder, controllers, is_v2=False))
    return branches
