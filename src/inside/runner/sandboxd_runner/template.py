"""The interpreter that jobs are forked from, and what each fork must renew."""

import os
import sys

from . import native


def preload(modules: list[str]) -> None:
    for name in modules:
        __import__(name)
    sys.path_importer_cache.pop("/workspace", None)  # it lists an empty folder


def fork_for_each_cell() -> bool:
    """Returns in each child, whether its cell has been used."""
    with open("/.sandboxd/filter.bpf", "rb") as file:
        seccomp_filter = file.read()
    return native.serve(seccomp_filter)


def renew_secrets() -> None:
    """`random` and `tempfile` see to their own after a fork."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.seed()
    if process := sys.modules.get("multiprocessing.process"):
        process.current_process().authkey = os.urandom(32)


def reseed() -> None:
    """As after a fork."""
    if random := sys.modules.get("random"):
        random.seed()
    renew_secrets()
