"""What a template does once, so that each of its cells has less to do."""

import os
import sys
from _frozen_importlib_external import SourceFileLoader

RUNNER = "/.sandboxd/sandboxd_runner"
# Every job runs much of these. Of another library it may run nothing.
COMMON_CODE = ("python", "libpython", "libc.", "ld-musl")
FAULT_AROUND_BYTES = 1 << 16


def prepare(*, forks_exec: bool) -> None:
    cache_bytecode()
    if forks_exec:  # they would only drop the pages again
        return
    try:
        pass_on_mapped_code()
    except OSError:
        pass  # some kernels forbid the write, which only costs speed


def cache_bytecode() -> None:
    """For each new interpreter of a cell, which cannot write it. Compiling would take as long as its own start."""
    setting, sys.dont_write_bytecode = sys.dont_write_bytecode, False
    for name in os.listdir(RUNNER):
        if name.endswith(".py"):
            SourceFileLoader(name, f"{RUNNER}/{name}").get_code(name)
    sys.dont_write_bytecode = setting


def pass_on_mapped_code() -> None:
    """A fork must fault each page of a file in again, unless the mapping has ever had a private page.

    Then the kernel copies its page table, which is quicker. Writing a byte back unchanged makes such a page.
    """
    with open("/proc/self/maps") as maps:
        rows = [line.split() for line in maps]
    with open("/proc/self/mem", "r+b", buffering=0) as memory:
        for addresses, access, *_, path in rows:
            start, end = (int(address, 16) for address in addresses.split("-"))
            is_common = os.path.basename(path).startswith(COMMON_CODE)
            if is_common and access in ("r--p", "r-xp") and end - start > FAULT_AROUND_BYTES:
                os.pwrite(memory.fileno(), os.pread(memory.fileno(), 1, start), start)
