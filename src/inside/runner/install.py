"""Installs a job's packages, in a cell of their own: install.py FORM INDEX [REQUIREMENT...].

FORM is "layer", or "wheels" and any options for pip, with blanks between. INDEX may be empty.
It leaves the file `layer`, in the frames of src/wire/frames.h, and prints each package as NAME==VERSION.
"""

import compileall
import contextlib
import glob
import importlib.metadata
import importlib.util
import logging
import os
import py_compile
import re
import runpy
import shutil
import struct
import sys
import tarfile
from pathlib import Path

BASE = Path(os.environ["PYTHONUSERBASE"])
MOUNTED_AT = "/.sandboxd/packages"
WHEELS = "/data/wheels"
DOWNLOADS, CACHE = Path("/tmp/downloads"), Path("/tmp/cache")
FOLDER, FILE, PROGRAM = 3, 4, 5
# Exit codes, which src/supervisor/store/layers.cpp reads.
NO_SUCH_PACKAGE, PACKAGES_CONFLICT, INDEX_UNREACHABLE = 10, 11, 12


def find_pip() -> None:
    if not importlib.util.find_spec("pip"):
        sys.path += glob.glob(f"{os.path.dirname(os.__file__)}/ensurepip/_bundled/pip-*.whl")
    if not importlib.util.find_spec("pip"):
        sys.exit("ERROR: the image has no pip; build it again, or import one that has")


def exit_code_for(error: BaseException | None) -> int:
    """Gives 0 for an error that is none of the known kinds."""
    while error:
        kind = type(error).__name__
        # The resolver lists the requirements that it could not meet together. One alone has no candidate.
        if kind == "InvalidRequirement" or (kind == "ResolutionImpossible" and len(getattr(error, "causes", ())) > 1):
            return PACKAGES_CONFLICT
        if kind == "DistributionNotFound":
            return exit_code_for(error.__cause__) or NO_SUCH_PACKAGE
        error = error.__cause__ or error.__context__
    return 0


def watch_pip() -> set[int]:
    """pip exits with 1 for every failure, but logs each while it handles the exception. The set gets their codes."""
    codes = set()
    make_record = logging.getLogRecordFactory()

    def note(*arguments: object, **keywords: object) -> logging.LogRecord:
        record = make_record(*arguments, **keywords)
        if record.levelno == logging.WARNING and record.name.endswith("urllib3.connectionpool"):
            codes.add(INDEX_UNREACHABLE)
        if record.levelno >= logging.ERROR:
            codes.add(exit_code_for(sys.exc_info()[1]))
        return record

    logging.setLogRecordFactory(note)
    return codes


def run_pip(command: list[str], index: str, requirements: list[str]) -> None:
    sources = ["--index-url", index] if index else []
    if os.path.exists(WHEELS):
        sources += ["--find-links", WHEELS, *([] if index else ["--no-index"])]
    options = ["--only-binary=:all:", "--no-input", "--retries=1", "--disable-pip-version-check", "--progress-bar=off"]
    # The operator has chosen it, so a plain http:// index is meant.
    if plain := re.match(r"(?i)http://(?:.*@)?([^/]+)", index):
        options += ["--trusted-host", plain[1]]
    sys.argv = ["pip", *command, *options, *sources, "--", *requirements]
    find_pip()
    codes = watch_pip()
    try:
        with contextlib.redirect_stdout(sys.stderr):
            runpy.run_module("pip", run_name="__main__")
    except SystemExit as ending:
        if ending.code:
            sys.exit(max(codes, default=0) or 1)


def versions(site: Path, requirements: list[str]) -> list[str]:
    found = list(importlib.metadata.distributions(path=[str(site)]))
    for package in found:
        if package.read_text("direct_url.json"):
            sys.exit(f"ERROR: {package.metadata['Name']} was asked for by its URL, and not from the index")
    names = {re.sub(r"[-_.]+", "-", package.metadata["Name"]).lower(): package.version for package in found}
    for name in (re.split(r"[\[<>=!~]", requirement)[0] for requirement in requirements):
        names[name] = names.get(name) or importlib.metadata.version(name)
    return sorted(f"{name}=={version}" for name, version in names.items())


def pack(layer: Path) -> None:
    with layer.open("wb") as packed:
        for path in sorted(BASE.rglob("*")):
            name = os.fsencode(path.relative_to(BASE))
            if path.is_dir():
                packed.write(struct.pack("II", FOLDER, len(name)) + name)
                continue
            heading = b"%s\0%d" % (name, path.stat().st_size)
            packed.write(struct.pack("II", PROGRAM if os.access(path, os.X_OK) else FILE, len(heading)) + heading)
            with path.open("rb") as file:
                shutil.copyfileobj(file, packed)
            path.unlink()  # the cell has room for it only once


def replace_by_wheels(site: Path, index: str) -> None:
    """Only an install tells which wheels the image lacks. Its downloads are still in pip's cache."""
    pins = [f"{each.metadata['Name']}=={each.version}" for each in importlib.metadata.distributions(path=[str(site)])]
    shutil.rmtree(BASE)
    if pins:
        run_pip(["download", "--no-deps", f"--dest={DOWNLOADS}", f"--cache-dir={CACHE}"], index, pins)
    shutil.rmtree(CACHE, ignore_errors=True)
    BASE.mkdir()
    with tarfile.open(BASE / "wheels.tar", "w") as archive:
        for wheel in sorted(DOWNLOADS.glob("*.whl")):
            archive.add(wheel, wheel.name)
            wheel.unlink()


def main(form: str, index: str, *requirements: str) -> None:
    within = "lib/python{}.{}/site-packages".format(*sys.version_info)
    (BASE / within).mkdir(parents=True)
    # As a user's own, so that what the image has already counts, and what is newer goes ahead of it.
    install = ["install", "--user", "--no-compile", "--no-warn-script-location"]
    install += ["--no-cache-dir" if form == "layer" else f"--cache-dir={CACHE}"]
    run_pip([*install, *form.split()[1:]], index, list(requirements))
    packages = versions(BASE / within, list(requirements))
    if form == "layer":
        unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
        compileall.compile_dir(BASE / within, ddir=f"{MOUNTED_AT}/{within}", quiet=2, invalidation_mode=unchecked)
    else:
        replace_by_wheels(BASE / within, index)
    pack(Path("layer"))
    print(*packages, sep="\n")


main(*sys.argv[1:])
