"""Runs the policy's `warm_up`, which is the operator's code, so that no job finds a trace of it."""

import atexit
import gc
import os
import sys
import time
from _signal import ITIMER_REAL, SIGKILL, setitimer  # type: ignore[import-not-found]

from . import native, script
from .ending import Ending, encode, flush_streams
from .rehearsal import WARM_UP
from .template import reseed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

TIME_LIMIT_S = 5  # as src/supervisor/host/pools.cpp has it for a cell
# A thread that has been joined may take a moment to leave /proc.
PATIENCE_S = 0.5
POLL_S = 0.005
MAX_PROBLEM_CHARACTERS = 500
WRITABLE_FOLDERS = ("/workspace", "/home/sandbox", "/tmp", "/var/tmp", "/dev/shm")


def run(ending: Ending) -> str:
    """Gives what went wrong, if anything. The modules that it imports count as preloaded from then on."""
    os.chdir("/workspace")  # a template is not there yet
    files, held, module_count = list_files(), list_held(), len(sys.modules)
    try:
        problem = run_quietly() or describe_leftover(held)
        remove_files(list_files() - files)
        os.chdir("/workspace")
    except OSError as error:
        problem = f"left what cannot be undone: {error}"
    setitimer(ITIMER_REAL, 0)
    sys.path_importer_cache.pop("/workspace", None)
    reseed()
    if len(sys.modules) != module_count:
        ending.preloaded |= set(sys.modules) - {"__main__"}
    gc.freeze()  # what libraries have kept is not the job's to finalize
    script.new_main()
    return problem[:MAX_PROBLEM_CHARACTERS]


def run_twice(ending: Ending) -> str:
    """Modules may register exit functions on their first use. One that a second run adds is its own."""
    problem = run(ending)
    exit_functions = atexit._ncallbacks()
    problem = problem or run(ending)
    return problem or ("left a function with atexit" if atexit._ncallbacks() > exit_functions else "")


def try_in_fork(ending: Ending) -> str:
    """For a template, which could undo neither a hang nor a thread."""
    files = list_files()
    reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    if (child := os.fork()) == 0:
        try:
            os.setpgid(0, 0)
            os.write(writing, encode(run_twice(ending)) + b"\n")
        finally:
            os._exit(0)
    os.setpgid(child, child)
    os.close(writing)
    has_ended = wait_until(lambda: os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT), TIME_LIMIT_S)
    os.killpg(child, SIGKILL)
    os.waitpid(child, 0)
    with open(reading, "rb", buffering=0) as pipe:
        answer = pipe.read(1 << 14)
    remove_files(list_files() - files)
    if not has_ended:
        return f"took more than {TIME_LIMIT_S} s"
    return answer[:-1].decode() if answer else "ended its interpreter"


def run_quietly() -> str:
    """As the main module, with no input, and its output thrown away."""
    flush_streams()
    streams, fds = (sys.stdin, sys.stdout, sys.stderr), [os.dup(fd) for fd in range(3)]
    nowhere = os.open(os.devnull, os.O_RDWR)
    for fd in range(3):
        os.dup2(nowhere, fd)
    os.close(nowhere)
    with open(os.devnull) as sys.stdin:  # the job's must stay open, and unread
        problem = describe_error(native.run_file(WARM_UP, script.new_main()))
        script.new_main()
        gc.collect()
        flush_streams()
        native.flush_c_streams()
    sys.stdin, sys.stdout, sys.stderr = streams
    for fd, saved in enumerate(fds):
        os.dup2(saved, fd)
        os.close(saved)
    return problem or ("closed its output" if sys.stdout.closed or sys.stderr.closed else "")


def describe_error(error: BaseException | None) -> str:
    if error is None:
        return ""
    line = f" at line {error.__traceback__.tb_lineno}" if error.__traceback__ else ""
    return " ".join(f"raised {type(error).__name__}{line}: {error}".split())


def list_held() -> set[tuple[str, str]]:
    """What a job would inherit, each as words and a key."""
    held = {("a thread running", thread) for thread in os.listdir("/proc/self/task")}
    held |= {("a process running", name) for name in os.listdir("/proc") if name.isdigit()}
    for fd in os.listdir("/proc/self/fd"):
        if os.path.islink(link := f"/proc/self/fd/{fd}"):  # the listing's own is gone
            held.add((f"{os.readlink(link)} open", fd))
    with open("/proc/self/maps", "rb") as maps:
        held |= {("shared memory mapped", line.split()[0].decode()) for line in maps if b" rw-s " in line}
    return held


def describe_leftover(held: set[tuple[str, str]]) -> str:
    if wait_until(lambda: list_held() <= held, PATIENCE_S):
        return ""
    return "left " + " and ".join(sorted({words for words, _ in list_held() - held}))


def wait_until(condition: "Callable[[], object]", seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_S)
    return True


def list_files() -> set[str]:
    walks = (entry for top in WRITABLE_FOLDERS for entry in os.walk(top))
    return {f"{folder}/{name}" for folder, folders, files in walks for name in folders + files}


def remove_files(paths: set[str]) -> None:
    for path in sorted(paths, reverse=True):  # a folder comes after what it holds
        if os.path.isdir(path) and not os.path.islink(path):
            os.rmdir(path)
        else:
            os.unlink(path)
