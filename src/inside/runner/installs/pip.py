"""Stands ahead of pip in a session with `installs`: it fetches wheels from the installer, and then becomes pip.

pip itself does the installing, so its options, messages and records are the usual ones.
"""

import atexit
import importlib
import importlib.metadata
import json
import os
import runpy
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from http.client import HTTPConnection
from typing import Any

# As src/wire/gate.h has them.
GATE_PORT = 3128
INSTALLER_URL = "http://installer.invalid/"


def part_of_pip(name: str) -> Any:  # noqa: ANN401
    return importlib.import_module(f"pip._internal.{name}")


def list_wanted(options: Any, words: list[str]) -> Iterator[Any]:  # noqa: ANN401
    """The requirements that pip would look for in an index."""
    lines = list(words)
    for path in filter(os.path.isfile, options.requirements):
        entries = part_of_pip("req").parse_requirements(path, session=None)
        lines += [entry.requirement for entry in entries if not entry.is_editable and not entry.constraint]
    for line in lines:
        wanted = part_of_pip("req.constructors").install_req_from_line(line)
        if not wanted.match_markers():
            continue
        if not wanted.link:
            yield wanted.req
        elif wanted.link.is_file and wanted.link.is_wheel and not options.ignore_dependencies:
            for wheel in importlib.metadata.distributions(path=[wanted.link.file_path]):
                lines += wheel.requires or []


def is_installed(requirement: Any) -> bool:  # noqa: ANN401
    try:
        version = importlib.metadata.version(requirement.name)
    except importlib.metadata.PackageNotFoundError:
        return False
    return not requirement.extras and requirement.specifier.contains(version, prereleases=True)


def text_of(requirement: Any) -> str:  # noqa: ANN401
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    return f"{requirement.name}{extras}{requirement.specifier}"


def fetch_wheels(request: dict[str, object], folder: str) -> bool:
    """Prints why, if the installer refuses."""
    gate = HTTPConnection("127.0.0.1", GATE_PORT)
    gate.request("GET", INSTALLER_URL, headers={"Install": json.dumps(request)})
    with gate.getresponse() as answer:
        if answer.status != 200:
            print(answer.read().decode(errors="replace"), end="", file=sys.stderr)
            return False
        with tarfile.open(fileobj=answer, mode="r|") as archive:
            for member in archive:
                if wheel := archive.extractfile(member):
                    with open(os.path.join(folder, os.path.basename(member.name)), "wb") as file:
                        shutil.copyfileobj(wheel, file)
    return True


def prepare_install(arguments: list[str]) -> None:
    command, arguments = part_of_pip("cli.main_parser").parse_command(arguments)
    if command != "install":
        return
    options, words = part_of_pip("commands").create_command(command).parse_args(arguments)
    has_network = "HTTPS_PROXY" in os.environ
    has_own_index = options.extra_index_urls or options.index_url != part_of_pip("models.index").PyPI.simple_url
    if options.no_index or (has_network and has_own_index):
        return
    is_anew = bool(options.ignore_installed or options.force_reinstall or options.target_dir)
    wanted = [each for each in list_wanted(options, words) if is_anew or options.upgrade or not is_installed(each)]
    folder = tempfile.mkdtemp(prefix="pip-wheels-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    request = {"packages": [*map(text_of, wanted)], "all": is_anew or sys.prefix != sys.base_prefix}
    if (wanted and fetch_wheels(request, folder)) or not has_network:
        place = sys.argv.index("install") + 1
        sys.argv[place:place] = ["--no-index", "--find-links", folder]


def main() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    sys.modules.pop("pip", None)
    importlib.import_module("pip")  # which whoever has imported this file gets in its place
    if "install" in sys.argv and os.path.basename(sys.argv[0]).startswith("pip"):
        try:
            prepare_install(sys.argv[1:])
        except part_of_pip("exceptions").PipError:
            pass  # pip will meet it again, and say so in its own way
        except OSError as error:
            sys.exit(f"sandboxd: the wheels could not be fetched: {error}")
    if __name__ == "__main__":
        runpy.run_module("pip", run_name="__main__", alter_sys=True)


main()
