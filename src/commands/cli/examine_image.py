"""Runs in a cell of an image that is being imported.

It prints the image's Python version, and its packages but for those of dpkg and apk. It leaves the bytecode that the
image lacks in library.tar, for the standard library, and in packages.tar.
"""

import fnmatch
import importlib.metadata
import importlib.util
import json
import os
import platform
import py_compile
import struct
import sys
import sysconfig
import tarfile
import warnings
from collections.abc import Iterator
from pathlib import Path

Package = tuple[str, str, str, str]  # its kind, name, version and source
RPM_NUMBER, RPM_STRING = 4, 6
RPM_TAGS = (1000, 1001, 1002, 1003, 1044)  # name, version, release, epoch and source package


def records(path: str, separator: str) -> Iterator[dict[str, str]]:
    if os.path.isfile(path) and os.access(path, os.R_OK):
        for paragraph in Path(path).read_text(errors="replace").split("\n\n"):
            yield dict(line.split(separator, 1) for line in paragraph.splitlines() if separator in line)


def rpm_fields(header: bytes) -> dict[int, str]:
    """Its strings and numbers, by tag."""
    (count,) = struct.unpack_from(">I", header)
    values = 8 + 16 * count
    fields = {}
    for tag, kind, offset, _ in struct.iter_unpack(">IIiI", header[8:values]):
        start = values + offset
        if kind == RPM_NUMBER:
            fields[tag] = str(int.from_bytes(header[start : start + 4], "big"))
        elif kind == RPM_STRING:
            fields[tag] = header[start : header.index(0, start)].decode(errors="replace")
    return fields


def rpm_packages() -> Iterator[Package]:
    for path in ("/usr/lib/sysimage/rpm/rpmdb.sqlite", "/var/lib/rpm/rpmdb.sqlite"):
        if not os.access(path, os.R_OK) or not importlib.util.find_spec("_sqlite3"):
            continue
        database = importlib.import_module("sqlite3").connect(f"file:{path}?immutable=1", uri=True)
        for (header,) in database.execute("SELECT blob FROM Packages"):
            name, version, release, epoch, source = map(rpm_fields(header).get, RPM_TAGS)
            if name and source:  # a signing key has no source
                yield "rpm", name, f"{epoch + ':' if epoch else ''}{version}-{release}", source.rsplit("-", 2)[0]


def packages_of_all_environments() -> Iterator[Package]:
    for folder, folders, files in os.walk("/"):
        if folder == "/":
            folders[:] = set(folders) - {"proc", "sys", "dev", ".sandboxd"}
        if folder.endswith("/conda-meta"):
            for file in fnmatch.filter(files, "*-*-*.json"):
                name, version, _ = file.rsplit("-", 2)
                yield "conda", name, version, ""
        if folder.endswith((".dist-info", ".egg-info")):
            for file in {"METADATA", "PKG-INFO"}.intersection(files):
                head = next(records(f"{folder}/{file}", ": "), {})
                if "Name" in head and "Version" in head:
                    yield "other-wheel", head["Name"], head["Version"], ""


def packages() -> Iterator[Package]:
    yield from rpm_packages()
    wheels = {(wheel.metadata["Name"], wheel.version) for wheel in importlib.metadata.distributions()}
    yield from (("wheel", name, version, "") for name, version in wheels if name and version)
    yield from (each for each in packages_of_all_environments() if each[0] == "conda" or each[1:3] not in wheels)


def has_bytecode(source: Path, cache: str) -> bool:
    try:
        with open(cache, "rb") as file:
            magic, flags, time, size = struct.unpack("<4sIII", file.read(16))
        status = source.stat()
    except (OSError, struct.error):
        return False
    return magic == importlib.util.MAGIC_NUMBER and (
        flags != 0 or (time, size) == (int(status.st_mtime), status.st_size)
    )


def is_standard(source: Path) -> bool:
    return source.is_relative_to(sysconfig.get_path("stdlib")) and "site-packages" not in source.parts


def write_bytecode(archive: tarfile.TarFile, sources: set[Path]) -> None:
    for source in sorted(sources):
        cache = importlib.util.cache_from_source(source)
        if has_bytecode(source, cache):
            continue
        try:
            # Tied to its source, which may be a repository that a job copies and edits.
            py_compile.compile(
                str(source), "one.pyc", doraise=True, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP
            )
        except (py_compile.PyCompileError, OSError):  # some packages ship such files, as test data
            continue
        # With no time or owner, so that the same bytecode gives the same layer.
        entry = tarfile.TarInfo(cache)
        entry.size = os.path.getsize("one.pyc")
        with open("one.pyc", "rb") as file:
            archive.addfile(entry, file)


warnings.simplefilter("ignore")
found = {source for folder in sys.path[1:] for source in Path(folder).rglob("*.py")}
standard = set(filter(is_standard, found))
for archive_name, part in ("library.tar", standard), ("packages.tar", found - standard):
    with tarfile.open(archive_name, "w") as bytecode:
        write_bytecode(bytecode, part)
fields = ("kind", "name", "version", "source")
listed = [dict(zip(fields, package, strict=True)) for package in sorted(set(packages()))]
print(json.dumps({"python": platform.python_version(), "packages": listed}))
