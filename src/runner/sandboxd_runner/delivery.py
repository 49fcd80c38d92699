"""Receives a job. Its files are written here, inside the boundary and with the job's own permissions."""

import os
from io import BufferedReader

from . import frames

CHUNK_BYTES = 1 << 18


class Delivery:
    def __init__(self) -> None:
        self.arguments: list[str] = []
        self.paths: list[bytes] = []
        self.how = 0  # the frame that ended the delivery
        self.exception_limit = 0
        self.has_variables = False

    def receive(self, stream: BufferedReader) -> None:
        while not self.how:
            kind, size = frames.kind_and_size(stream.read(frames.HEADER_BYTES))
            payload = stream.read(size)
            if kind in (frames.FILE, frames.PROGRAM):
                path, length = payload.split(b"\0")
                self.paths.append(path)
                write_file(stream, path, int(length), 0o755 if kind == frames.PROGRAM else 0o644)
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
            else:
                self.how, self.exception_limit = kind, int(payload)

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


def write_file(stream: BufferedReader, path: bytes, left: int, mode: int) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    while left:
        chunk = stream.read(min(left, CHUNK_BYTES))
        if not chunk:
            raise EOFError("the supervisor has gone")
        frames.write_all(fd, chunk)
        left -= len(chunk)
    os.close(fd)
