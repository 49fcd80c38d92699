"""The daemon's helpers, by their place in its tree of processes."""

from pathlib import Path

from bench.service import Service, children_of


def read_proc(pid: int, name: str) -> str:
    """Empty if the process has ended."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def helpers_named(service: Service, name: str) -> list[int]:
    return [pid for pid in children_of(service.launcher) if read_proc(pid, "comm").strip() == name]


def mounters(service: Service) -> list[int]:
    return helpers_named(service, "sandboxd-mount")


def cell_makers(service: Service) -> list[int]:
    return helpers_named(service, "init")


def children_of_makers(service: Service, *, first_of_a_namespace: bool) -> list[int]:
    children = [pid for maker in cell_makers(service) for pid in children_of(maker)]
    return [
        pid
        for pid in children
        for line in read_proc(pid, "status").splitlines()
        if line.startswith("NSpid:") and (line.split()[-1] == "1") == first_of_a_namespace
    ]


def templates(service: Service) -> list[int]:
    return children_of_makers(service, first_of_a_namespace=False)


def inits(service: Service) -> list[int]:
    return children_of_makers(service, first_of_a_namespace=True)
