"""The interpreter that jobs are forked from, and what each fork must renew."""

import gc
import os
import sys

from . import native


def preload(modules: list[str]) -> None:
    for name in modules:
        __import__(name)
    sys.path_importer_cache.pop("/workspace", None)  # it lists an empty folder
    # The first compilation sets up tables that every job would otherwise pay for.
    compile("def f(x): return [x]", "", "exec")
    sys.stdout.flush()
    sys.stderr.flush()


def fork_for_each_cell() -> None:
    """Returns in each child."""
    with open("/.sandboxd/filter.bpf", "rb") as file:
        seccomp_filter = file.read()
    # The collector would write to every object that it visits, and so copy the template's pages.
    gc.collect()
    gc.freeze()
    native.serve(seccomp_filter)


def renew_secrets() -> None:
    """`random` and `tempfile` see to their own after a fork."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.seed()
    if process := sys.modules.get("multiprocessing.process"):
        process.current_process().authkey = os.urandom(32)
