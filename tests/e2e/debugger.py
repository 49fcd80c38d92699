"""Holds processes as a debugger does, so that SIGCONT does not release them. They can still be killed."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

PTRACE_SEIZE, PTRACE_INTERRUPT = 0x4206, 0x4207
WAIT_FOR_THREADS_TOO = 0x40000000


@contextlib.contextmanager
def held(pids: Iterable[int]) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-B", __file__, *map(str, pids)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as debugger:
        try:
            assert debugger.stdout and debugger.stdout.readline() == b"held\n"
            yield debugger
        finally:
            debugger.kill()


def hold(pids: list[str]) -> None:
    signal.alarm(300)
    ptrace = ctypes.CDLL(None).ptrace
    for thread in [int(task.name) for pid in pids for task in Path(f"/proc/{pid}/task").iterdir()]:
        if ptrace(PTRACE_SEIZE, thread, None, None) != 0:
            assert not Path(f"/proc/{thread}").exists(), f"{thread} cannot be traced"
            continue
        ptrace(PTRACE_INTERRUPT, thread, None, None)
        os.waitpid(thread, WAIT_FOR_THREADS_TOO)
    print("held", flush=True)
    # The parent of one that is killed hears of it only after its debugger.
    with contextlib.suppress(ChildProcessError):
        while True:
            os.waitpid(-1, WAIT_FOR_THREADS_TOO)


if __name__ == "__main__":
    hold(sys.argv[1:])
