"""Moves folders as tar archives, with the cell's own copier, so that the image needs no tar."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import IO

from .. import AsyncSession, SandboxdError, TooLarge
from .._connection import MIB

_COPY = "/.sandboxd/copy"


async def pack(session: AsyncSession, folder: str, archive: IO[bytes], user: str | None = None) -> None:
    """Writes what the folder holds to `archive`, and rewinds that."""
    # Sparse files can be of any size, and must not fill the host's disk. Twice leaves room for the headers.
    max_bytes = 2 * session.contract["limits"]["disk_mib"] * MIB
    process = await session.start([_COPY, "pack", "--", folder], user=user)
    try:
        while output := await process.read():
            if output.stream == "stdout":
                archive.write(output.data)
            if archive.tell() > max_bytes:
                raise TooLarge(f"{folder!r} holds more than twice `disk_mib`", {"cause": "files_too_large"})
    except BaseException:
        process.detach()
        with contextlib.suppress(SandboxdError):
            await process.signal("SIGKILL")
        raise
    (await process.wait()).check()
    archive.seek(0)


async def unpack(
    session: AsyncSession, archive: Path, destination: str, *options: str, user: str | None = None
) -> None:
    (await session.exec([_COPY, "unpack", *options, "--", destination], stdin=archive, user=user)).check()


async def make_folder(session: AsyncSession, path: str, user: str | None = None) -> None:
    (await session.exec([_COPY, "folder", "--", path], user=user)).check()
