"""Converts a workspace's tar archive to and from the form that the OpenAI Agents SDK stores."""

from __future__ import annotations

import copy
import io
import shutil
import tarfile
import tempfile
from pathlib import Path, PurePosixPath
from typing import IO, cast

from agents.sandbox.util import tar_utils


def copy_stream(source: io.IOBase, target: IO[bytes]) -> None:
    shutil.copyfileobj(cast(IO[bytes], source), target)
    target.seek(0)


def portable_archive(whole: IO[bytes], skipped: list[PurePosixPath], root: Path) -> io.IOBase:
    """Without what the manifest does not keep, and with links into the workspace made relative, as the SDK wants."""
    with tempfile.TemporaryFile() as kept:
        with tarfile.open(fileobj=whole, mode="r:") as source, tarfile.open(fileobj=kept, mode="w") as target:
            for member in source:
                if any(PurePosixPath(member.name).is_relative_to(each) for each in skipped):
                    continue
                # The SDK restores no hard link, so each becomes a copy.
                entry = copy.copy(source.getmember(member.linkname) if member.islnk() else member)
                entry.name, entry.pax_headers = f"workspace/{member.name}", {}
                target.addfile(entry, source.extractfile(entry) if entry.isreg() else None)
        kept.seek(0)
        return tar_utils.strip_tar_member_prefix(
            cast(io.IOBase, kept), prefix="workspace", relativize_symlinks_under=root
        )


def write_checked_archive(data: io.IOBase, file: IO[bytes]) -> None:
    """Holds an archive to the SDK's rules, and writes it uncompressed."""
    with tempfile.TemporaryFile() as given:
        copy_stream(data, given)
        with tarfile.open(fileobj=given) as source, tarfile.open(fileobj=file, mode="w") as target:
            tar_utils.validate_tarfile(source, allow_external_symlink_targets=False)
            for member in source:
                if member.isreg():
                    member.mode &= 0o777
                target.addfile(member, source.extractfile(member) if member.isreg() else None)
    file.flush()
