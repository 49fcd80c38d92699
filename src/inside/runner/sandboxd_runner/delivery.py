"""Receives a job. Its files are written here, inside the boundary and with the job's own permissions."""

import os

from . import frames, grants, native

CHUNK_BYTES = 1 << 18
# Small enough for malloc to serve from the heap, where a larger read would map and unmap memory.
FRAME_READ_BYTES = 1 << 14


class Delivery:
    def __init__(self) -> None:
        self.unread = b""
        self.arguments: list[str] = []
        self.paths: list[bytes] = []
        self.exception_limit = 0
        self.has_variables = False
        self.has_packages = False
        self.has_input_file = False
        self.has_room_for_stack = True
        self.compiles_ahead = False

    def take(self, size: int) -> bytes:
        while len(self.unread) < size:
            self.unread += read(max(FRAME_READ_BYTES, size - len(self.unread)))
        taken, self.unread = self.unread[:size], self.unread[size:]
        return taken

    def receive(self) -> int:
        """Gives the frame that ended the delivery."""
        while True:
            kind, size = frames.kind_and_size(self.take(frames.HEADER_BYTES))
            payload = self.take(size)
            if kind in (frames.FILE, frames.PROGRAM):
                path, length = payload.split(b"\0")
                self.paths.append(path)
                self.write_file(path, int(length), 0o755 if kind == frames.PROGRAM else 0o644)
            elif kind == frames.FOLDER:
                os.mkdir(payload)
            elif kind == frames.LINK:
                path, target = payload.split(b"\0")
                self.paths.append(path)
                os.symlink(target, path)
            elif kind == frames.VARIABLE:
                name, value = payload.split(b"=", 1)
                os.environb[name] = value
                self.has_variables = True
            elif kind == frames.ARGUMENT:
                self.arguments.append(os.fsdecode(payload))
            elif kind == frames.PACKAGES:
                self.has_packages = True
            elif kind == frames.INSTALLS:
                grants.offer_installer()
            elif kind == frames.AUTHORITIES:
                grants.trust(payload)
            elif kind in (frames.INPUT, frames.INPUT_ON_DISK):
                self.write_input(native.make_nameless_file(kind == frames.INPUT_ON_DISK), int(payload))
            elif kind == frames.STACK:
                self.has_room_for_stack = native.limit_stack(int(payload))
            elif kind == frames.COMPILE_AHEAD:
                self.compiles_ahead = True
            else:
                self.exception_limit = int(payload)
                return kind

    def write_file(self, path: bytes, size: int, mode: int) -> None:
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        self.copy_to(fd, size)
        os.close(fd)

    def write_input(self, fd: int, size: int) -> None:
        self.copy_to(fd, size)
        os.lseek(fd, 0, os.SEEK_SET)
        os.dup2(fd, 0)
        os.close(fd)
        self.has_input_file = True

    def copy_to(self, fd: int, left: int) -> None:
        while left:
            chunk = self.take(min(left, len(self.unread))) or read(min(left, CHUNK_BYTES))
            frames.write_all(fd, chunk)
            left -= len(chunk)

    def shadows(self, modules: set[str]) -> bool:
        """Whether `import` in a new interpreter could find one of the job's files in place of one of these."""
        for path in self.paths:
            first, _, rest = path.decode().partition("/")
            name, _, suffix = first.partition(".")
            if name not in modules:
                continue
            if (
                suffix.rpartition(".")[2] in ("py", "pyc", "so")
                or rest.startswith("__init__.")
                or os.path.islink(first)
            ):
                return True
        return False


def read(most: int) -> bytes:
    if chunk := os.read(frames.FD, most):
        return chunk
    raise EOFError("the supervisor has gone")
