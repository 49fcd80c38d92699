"""A dry run of a job's whole path, with nothing of any job in it.

In a template, it fills the caches that each fork would otherwise write to. In a waiting cell, it takes the
copy-on-write faults ahead of the job.
"""

import gc
import os
import sys
import time

from . import frames, native, on_demand, script
from .delivery import Delivery
from .ending import Ending, encode
from .template import reseed

SAMPLE = "/.sandboxd/sandboxd_runner/sample_job.py"
WARM_UP = "/.sandboxd/warm_up.py"  # empty where the policy has none
SCRATCH_FILE = b"/tmp/rehearsal.py"
# CPython specializes a function's bytecode, in place, after some calls.
REHEARSALS = 12
MAX_WARMING_S = 1
SUPERVISOR_FD = 4  # a template's: kExitsFd in src/wire/realm.h

# A template decides this for its forks.
uses_warm_up: bool | None = None


def has_warm_up() -> bool:
    return os.stat(WARM_UP).st_size > 0


def warm_template(ending: Ending) -> None:
    global uses_warm_up
    gc.freeze()  # so that each rehearsal's collections are brief
    uses_warm_up = has_warm_up() and repeat_warm_up(ending)
    for _ in range(REHEARSALS):
        reseed()
        run_sample(ending)
    gc.unfreeze()
    gc.collect()


def repeat_warm_up(ending: Ending) -> bool:
    """Gives whether it works. If not, the policy only loses speed, and the operator is told."""
    warm_up = on_demand.load("warm_up")
    problem = warm_up.try_in_fork(ending)
    deadline = time.monotonic() + MAX_WARMING_S
    for _ in range(REHEARSALS):
        if problem or time.monotonic() > deadline:
            break
        problem = warm_up.run(ending)
    if problem:
        os.write(SUPERVISOR_FD, encode(f"its warm_up is left out, since it {problem}"))
    return not problem


def rehearse(ending: Ending) -> None:
    """In a cell. If the warm-up fails, the cell ends, and the supervisor logs its last line."""
    problem = ""
    if uses_warm_up:
        problem = on_demand.load("warm_up").run(ending)
    elif uses_warm_up is None and has_warm_up():
        problem = on_demand.load("warm_up").run_twice(ending)
    if problem:
        os.write(2, encode(f"it {problem}\n"))
        os._exit(1)
    run_sample(ending)


def run_sample(ending: Ending) -> None:
    kept = sys.modules["__main__"], sys.stdin, sys.stdout, sys.stderr
    job = Delivery()
    job.unread = frames.frame(frames.FILE, SCRATCH_FILE + b"\x001") + b"\n" + frames.frame(frames.RUN_CODE, b"0")
    job.receive()
    os.unlink(SCRATCH_FILE)
    job.paths = [b"main.py"]
    job.shadows(ending.preloaded)
    script.set_arguments([])
    frames.started(b"warm")
    native.run_file(SAMPLE, script.new_main())
    ending.watch_main()
    ending.last_steps(ending.report(None))
    ending.finish()
    sys.modules["__main__"], sys.stdin, sys.stdout, sys.stderr = kept
    ending.watch_main()
