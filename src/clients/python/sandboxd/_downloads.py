"""Brings files out of a cell, and never writes outside the folder that was given."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from ._connection import MIB, Json
from ._daemon import Daemon
from ._errors import FileError, InvalidRequest, TooLarge, Unavailable
from ._hosts import Hosts
from ._result import Artifact

Sink = Callable[[bytes], object]


async def read_pieces(daemon: Daemon, method: str, file: Json, sink: Sink, max_bytes: int | None) -> None:
    offset = 0
    first_size: int | None = None
    async with daemon.connect() as connection:
        while True:
            piece = await connection.call(method, {**file, "offset": offset, "length": 4 * MIB, "raw": True})
            offset += len(piece["content"])
            if max_bytes is not None and (size := max(offset, piece["size"])) > max_bytes:
                message = f"{file['path']!r} has {size:,} bytes, and at most {max_bytes:,} are read (max_bytes)"
                raise TooLarge(message, {"cause": "files_too_large"})
            if first_size is None:
                first_size = piece["size"]
            if piece["eof"] and offset < first_size:
                message = f"{file['path']!r} became shorter while it was being read"
                raise FileError(message, {"cause": "file_error", "errno": errno.ESTALE, "path": file["path"]})
            await daemon.runtime.offload(partial(sink, piece["content"]))
            if piece["eof"]:
                return


async def read_artifact(hosts: Hosts, job: str, artifact: Artifact, sink: Sink) -> None:
    if artifact.content is not None:
        await hosts.runtime.offload(partial(sink, artifact.content))
        return
    digest = hashlib.sha256()

    def take(piece: bytes) -> None:
        digest.update(piece)
        sink(piece)

    await read_pieces(await hosts.holder(id=job), "artifact.read", {"id": job, "path": artifact.path}, take, None)
    if digest.hexdigest() != artifact.sha256:
        message = f"the daemon's copy of {artifact.path!r} is damaged; run the job again"
        raise Unavailable(message, {"cause": "storage_failed"})


@contextlib.contextmanager
def new_file_beneath(folder: Path, path: str) -> Iterator[BinaryIO]:
    """Follows no link beneath `folder`. What was at `path` is replaced only once the new file is whole."""
    *parents, name = names = path.split("/")
    if {"", ".", ".."} & set(names) or "\0" in path:
        message = f"cannot save {path!r}: it names no file inside {str(folder)!r}"
        raise InvalidRequest(message, {"cause": "invalid_field"})
    with contextlib.ExitStack() as opened:
        parent = os.open(folder, os.O_PATH | os.O_DIRECTORY)
        opened.callback(os.close, parent)
        for each in parents:
            with contextlib.suppress(FileExistsError):
                os.mkdir(each, dir_fd=parent)
            try:
                parent = os.open(each, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            except NotADirectoryError as error:
                message = f"{each!r} is a link or a file; move it away, or choose another folder"
                raise NotADirectoryError(error.errno, message, str(folder / path)) from None
            opened.callback(os.close, parent)
        try:
            with _whole_file(parent, name) as file:
                yield file
        except OSError as error:
            if error.errno is None:  # not a system call's, such as a timeout
                raise
            raise OSError(error.errno, error.strerror, str(folder / path)) from None


def is_stream(path: Path) -> bool:
    """Whether it is to be written into, and not replaced. Other links are not followed: a job may have made them."""
    if str(path) in ("/dev/stdout", "/dev/stderr") or str(path.parent) in ("/dev/fd", "/proc/self/fd"):
        return True
    return not path.is_symlink() and (path.is_fifo() or path.is_char_device())


@contextlib.contextmanager
def _whole_file(parent: int, name: str) -> Iterator[BinaryIO]:
    """Where the filesystem allows, it has no name until it is whole, so that not even a kill leaves a part."""
    hidden = f".sandboxd-{os.urandom(8).hex()}"
    old_mode = _mode_to_keep(parent, name)
    create = partial(os.open, mode=0o666 if old_mode is None else old_mode, dir_fd=parent)
    try:
        os.stat("/proc/self/fd")  # by which it gets its name
        fd, has_name = create(".", os.O_WRONLY | os.O_TMPFILE), False
    except OSError:
        fd, has_name = create(hidden, os.O_WRONLY | os.O_CREAT | os.O_EXCL), True
    try:
        with open(fd, "wb") as file:
            if old_mode is not None:
                with contextlib.suppress(OSError):  # some filesystems have no modes
                    os.fchmod(fd, old_mode)
            yield file
            file.flush()
            if not has_name:
                os.link(f"/proc/self/fd/{fd}", hidden, dst_dir_fd=parent)
        os.replace(hidden, name, src_dir_fd=parent, dst_dir_fd=parent)
    except BaseException:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(hidden, dir_fd=parent)
        raise


def _mode_to_keep(parent: int, name: str) -> int | None:
    """That of the user's own file of this name, without its run bits."""
    try:
        old = os.lstat(name, dir_fd=parent)
    except FileNotFoundError:
        return None
    return old.st_mode & 0o666 if stat.S_ISREG(old.st_mode) and old.st_uid == os.geteuid() else None
