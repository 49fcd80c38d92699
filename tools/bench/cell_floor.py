"""cell_floor.py ROOT CGROUPS MODULE...: as floor.py, with a cell's namespaces, mounts and cgroups around each fork.

It follows src/inside/init/cell_root.cpp and src/confine/cgroup.cpp, and has no init, filter, Landlock or audit log.
CGROUPS is what cgroups.py gives, as JSON.
"""

import ctypes
import errno
import fcntl
import gc
import json
import os
import socket
import struct
import sys
from collections.abc import Callable
from functools import partial

CLONE_NEWNS, CLONE_NEWCGROUP, CLONE_NEWUTS, CLONE_NEWIPC = 0x20000, 0x2000000, 0x4000000, 0x8000000
CLONE_NEWUSER, CLONE_NEWPID, CLONE_NEWNET = 0x10000000, 0x20000000, 0x40000000
MS_BIND, MS_MOVE, MS_REC, MS_PRIVATE = 0x1000, 0x2000, 0x4000, 0x40000
AT_FDCWD, MNT_DETACH, OPEN_TREE_CLONE, MOVE_MOUNT_F_EMPTY_PATH = -100, 2, 1, 4
PR_SET_DUMPABLE, SIOCSIFFLAGS, IFF_UP = 4, 0x8914, 1
NOBODY = 65534
OWN_FOLDERS = ["data", "dev", "home", "proc", "sys", "var", ".sandboxd"]
LIMIT_VIEWS = ["meminfo", "cpuinfo", "online", "cgroup.controllers", "memory.max", "pids.max", "cpu.max"]
WRITABLE_FOLDERS = ["workspace", "home/sandbox", "tmp", "var/tmp", "dev/shm"]

libc = ctypes.CDLL(None, use_errno=True)
Step = Callable[[], object]


def call(function: str, *arguments: object) -> int:
    result: int = getattr(libc, function)(*arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}{arguments}")
    return result


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> Step:
    return partial(call, "mount", source.encode(), target.encode(), kind.encode(), flags, options.encode())


def write(path: str, text: str, folder: int | None = None, flags: int = 0) -> None:
    file = os.open(path, os.O_WRONLY | flags, dir_fd=folder)
    os.write(file, text.encode())
    os.close(file)


def enter_small_root(image: str) -> None:
    """As a realm does, so that each new mount namespace has only a few mounts to copy."""
    source = call("open_tree", AT_FDCWD, image.encode(), OPEN_TREE_CLONE)
    call("unshare", CLONE_NEWNS)
    mount("", "/", flags=MS_REC | MS_PRIVATE)()
    mount("tmpfs", "/tmp", "tmpfs")()
    os.chdir("/tmp")
    for folder in ("image", "cell", "dev", "proc", ".sandboxd"):
        os.mkdir(folder)
    call("move_mount", source, b"", AT_FDCWD, b"image", MOVE_MOUNT_F_EMPTY_PATH)
    mount("tmpfs", "dev", "tmpfs")()
    os.mkdir("dev/pts")
    os.mkdir("dev/shm")
    mount("proc", "proc", "proc")()
    call("pivot_root", b".", b".")
    call("umount2", b".", MNT_DETACH)
    os.chdir("/")


def plan_image_folder(folder: str) -> list[Step]:
    steps: list[Step] = []
    for entry in os.scandir(f"/image/{folder}"):
        path = folder + entry.name
        if path in OWN_FOLDERS + WRITABLE_FOLDERS:
            continue
        if entry.is_symlink():
            steps.append(partial(os.symlink, os.readlink(entry), path))
            continue
        steps.append(partial(os.mkdir if entry.is_dir() else os.mknod, path))
        if not entry.is_dir() or os.listdir(entry):
            steps.append(mount(entry.path, path, flags=MS_BIND))
    return steps


def mount_devices() -> None:
    shared_memory = call("open_tree", AT_FDCWD, b"dev/shm", OPEN_TREE_CLONE)
    call("mount", b"/dev", b"dev", None, MS_BIND, None)
    call("move_mount", shared_memory, b"", AT_FDCWD, b"dev/shm", MOVE_MOUNT_F_EMPTY_PATH)
    call("mount", b"devpts", b"dev/pts", b"devpts", 0, b"newinstance,max=32")


def raise_loopback() -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", IFF_UP))


def plan_cell() -> list[Step]:
    return [
        partial(call, "unshare", CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS),
        mount("tmpfs", "/cell", "tmpfs", options="mode=0755,size=64m,nr_inodes=16384"),
        partial(os.chdir, "/cell"),
        *(partial(os.mkdir, path) for path in OWN_FOLDERS + WRITABLE_FOLDERS),
        *(partial(os.chown, path, NOBODY, NOBODY) for path in WRITABLE_FOLDERS),
        *plan_image_folder(""),
        *plan_image_folder("var/"),
        mount("tmpfs", "sys", "tmpfs", options="mode=0755,size=8m"),
        *(partial(write, f"sys/{name}", "0\n", flags=os.O_CREAT) for name in LIMIT_VIEWS),
        mount("/.sandboxd", ".sandboxd", flags=MS_BIND),
        mount_devices,
        mount("proc", "proc", "proc", options="hidepid=invisible"),
        *(mount(f"sys/{name}", f"proc/{name}", flags=MS_BIND) for name in ("meminfo", "cpuinfo")),
        mount(".", "/", flags=MS_MOVE),
        partial(os.chroot, "."),
        raise_loopback,
    ]


def enter_user_namespace() -> None:
    os.setresgid(NOBODY, NOBODY, NOBODY)
    os.setresuid(NOBODY, NOBODY, NOBODY)
    call("prctl", PR_SET_DUMPABLE, 1, 0, 0, 0)
    call("unshare", CLONE_NEWUSER | CLONE_NEWCGROUP)
    write("/proc/self/setgroups", "deny")
    write("/proc/self/uid_map", f"1000 {NOBODY} 1")
    write("/proc/self/gid_map", f"1000 {NOBODY} 1")


def remove_cgroup(name: str, branch: int) -> None:
    while True:
        try:
            return os.rmdir(name, dir_fd=branch)
        except OSError as error:
            if error.errno != errno.EBUSY:  # the kernel lets go of a process a moment after it is reaped
                raise
            os.sched_yield()


def main() -> None:
    image, cgroups, *modules = sys.argv[1:]
    branches = json.loads(cgroups)
    for module in modules:
        __import__(module)
    enter_small_root(image)
    steps = plan_cell()
    own_pids = os.open("/proc/self/ns/pid", os.O_RDONLY)
    name = str(os.getpid())
    compile("def f(x): return [x]", "", "exec")
    gc.collect()
    gc.freeze()

    for line in sys.stdin:
        code, _ = json.loads(line)
        for branch, _, limits in branches:
            os.mkdir(name, dir_fd=branch)
            for file, value in limits.items():
                write(f"{name}/{file}", value, branch)
        call("unshare", CLONE_NEWPID)
        if os.fork() == 0:
            for step in steps:
                step()
            for branch, entrance, _ in branches:
                write(f"{name}/{entrance}", "0", branch)
            enter_user_namespace()
            exec(code, {"__name__": "__main__"})
            sys.stdout.flush()
            os._exit(0)
        call("setns", own_pids, CLONE_NEWPID)
        os.wait()
        os.write(1, b"\0")
        for branch, _, _ in branches:
            remove_cgroup(name, branch)


main()
