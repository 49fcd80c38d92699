"""Asks the installer for what a `pip install` would look for in an index. OPTIONS then lead pip to those wheels."""

import atexit
import importlib
import importlib.metadata
import json
import os
import shutil
import sys
import tarfile
import tempfile
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

# As src/wire/gate.h has them.
GATE_PORT = 3128
INSTALLER_URL = "http://installer.invalid/"
# pip's own modules read the command line and the files, so that both are read alike.
PipObject = Any


def part_of_pip(name: str) -> PipObject:
    return importlib.import_module(f"pip._internal.{name}")


def normal_name(name: str) -> str:
    return str(importlib.import_module("pip._vendor.packaging.utils").canonicalize_name(name))


def is_installed(requirement: PipObject) -> bool:
    try:
        version = importlib.metadata.version(requirement.name)
    except importlib.metadata.PackageNotFoundError:
        return False
    return not requirement.extras and requirement.specifier.contains(version, prereleases=True)


def text_of(requirement: PipObject) -> str:
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    return f"{requirement.name}{extras}{requirement.specifier}"


class Install:
    def __init__(self, arguments: list[str]) -> None:
        command = part_of_pip("commands").create_command("install")
        self.options, lines = command.parse_args(arguments)
        session = part_of_pip("network.session").PipSession()
        self.finder = command._build_package_finder(self.options, session)  # which a file's options change too
        self.has_sources = bool(self.options.editables)
        for path in filter(os.path.isfile, self.options.requirements):
            for entry in part_of_pip("req").parse_requirements(path, session, self.finder):
                self.has_sources |= entry.is_editable
                lines += [] if entry.is_editable or entry.constraint else [entry.requirement]
        self.parse = part_of_pip("req.constructors").install_req_from_line
        self.asked = [each for each in map(self.parse, lines) if each.match_markers()]
        self.has_sources |= any(each.link and not (each.link.is_file and each.link.is_wheel) for each in self.asked)

    def has_own_index(self) -> bool:
        return list(self.finder.index_urls) != [part_of_pip("models.index").PyPI.simple_url]

    def find_local_wheels(self) -> dict[str, importlib.metadata.Distribution]:
        paths = [str(path) for folder in self.finder.find_links for path in Path(folder).glob("*.whl")]
        paths += [each.link.file_path for each in self.asked if each.link and each.link.is_file and each.link.is_wheel]
        return {normal_name(wheel.metadata["Name"]): wheel for wheel in importlib.metadata.distributions(path=paths)}

    def list_wanted(self) -> list[PipObject]:
        """A local wheel gives way to what it depends on."""
        local, wanted, left, seen = self.find_local_wheels(), [], [*self.asked], set()
        for each in left:
            if not each.req or text_of(each.req) in seen:
                continue
            seen.add(text_of(each.req))
            wheel = local.get(normal_name(each.req.name))
            if wheel and not self.options.ignore_dependencies:
                needs = map(self.parse, wheel.requires or [])
                left += [need for need in needs if need.match_markers(["", *each.extras])]
            elif not wheel and not each.link:
                wanted.append(each.req)
        return wanted

    def list_requests(self) -> list[dict[str, list[str]]]:
        """To be tried in order. The versions of what is installed may matter, but the installer may not know those."""
        options = self.options
        is_anew = options.ignore_installed or options.force_reinstall or options.target_dir
        switches = {
            "--ignore-installed": is_anew or sys.prefix != sys.base_prefix,
            "--no-deps": options.ignore_dependencies,
            "--pre": "--pre" in sys.argv,
            "--upgrade": options.upgrade,
        }
        wanted = self.list_wanted()
        missing = [each for each in wanted if is_anew or not is_installed(each)]
        more = [each for each in wanted if each in missing or options.upgrade or (missing and each.specifier)]
        chosen = [name for name, is_on in switches.items() if is_on]
        attempts = [more] if more == missing else [more, missing]
        return [{"packages": [*map(text_of, attempt)], "options": chosen} for attempt in attempts if attempt]


def fetch(request: dict[str, list[str]], folder: str) -> bool:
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


def prepare(command_line: list[str]) -> list[str]:
    command, arguments = part_of_pip("cli.main_parser").parse_command(command_line)
    if command != "install":
        return []
    install, has_network = Install(arguments), "HTTPS_PROXY" in os.environ
    if not install.finder.index_urls or (has_network and (install.has_own_index() or install.has_sources)):
        return []
    folder = tempfile.mkdtemp(prefix="pip-wheels-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    has_fetched = any(fetch(request, folder) for request in install.list_requests())
    return ["--no-index", "--find-links", folder] if has_fetched or not has_network else []


try:
    OPTIONS = prepare(sys.argv[1:])
except part_of_pip("exceptions").PipError:
    OPTIONS = []  # pip will meet it again, and say so in its own way
except OSError as error:
    sys.exit(f"sandboxd: the wheels could not be fetched: {error}")
