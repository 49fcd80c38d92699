"""From a new interpreter to the first line of a job. The modes:

warm MODULE...     a template; each fork waits for a job
fresh MODULE...    a template; each fork becomes a new interpreter in the mode `waiting`
waiting MODULE...  in a cell; waits for a job
job LIMIT ARG...   in a cell whose job has arrived, and needs an interpreter started with its variables and files
"""

import gc
import os
import sys
import time
from _signal import SIG_DFL, SIGPIPE, SIGXFSZ, signal  # type: ignore[import-not-found]
from errno import ENOENT

from . import frames, native, script, template
from .delivery import Delivery
from .ending import Ending
from .rehearsal import rehearse


class Stages(BaseException):
    """What native.hand_over calls around the job's script."""

    def __init__(self, mode: str, arguments: list[str]) -> None:
        self.mode = mode
        self.arguments = arguments

    def prepare(self) -> dict[str, object]:
        script.forget_runner()
        if self.mode == "fresh":
            template.fork_for_each_cell()
            restart("waiting", self.arguments)
        if self.mode != "job":
            template.preload(self.arguments)
        # All that can be is made before the fork, after which each page that is written must be copied.
        job, ending = Delivery(), Ending()
        self.report, self.last_steps = ending.report, ending.last_steps
        if self.mode == "warm":
            template.warm_up(ending)
        gc.freeze()  # the collector would write to every object that it visits
        main = script.new_main()
        ending.watch_main()
        if self.mode == "warm":
            template.fork_for_each_cell()
            template.renew_secrets()
        native.adopt_socket()

        if self.mode == "job":
            ending.exception_limit = int(self.arguments[0])
            script.set_arguments(self.arguments[1:])
        else:
            self.start_job(job, wait_for(job, ending), ending)
        return main

    def start_job(self, job: Delivery, how: int, ending: Ending) -> None:
        if how == frames.RUN_COMMAND:
            run_command(job.arguments)
        if how == frames.RUN_CODE_AFRESH or job.shadows(ending.preloaded):
            announce_start(b"fresh")
            restart("job", [str(job.exception_limit), *job.arguments])
        if job.has_variables:
            time.tzset()
        ending.exception_limit = job.exception_limit
        script.set_arguments(job.arguments)
        announce_start(b"warm" if self.mode == "warm" else b"fresh")


def wait_for(job: Delivery, ending: Ending) -> int:
    """Gives the frame that says how to run it."""
    try:
        while True:
            frames.send(frames.WAITING)
            if (how := job.receive()) != frames.REHEARSE:
                return how
            rehearse(ending)
    except OSError as error:
        frames.send(frames.SETUP_FAILED, f"place the job's files: {error.strerror}".encode())
        os._exit(1)


def announce_start(how: bytes) -> None:
    frames.write_all(frames.FD, frames.started(how))


def restart(mode: str, arguments: list[str]) -> None:
    os.set_inheritable(frames.FD, True)
    os.execv(sys.executable, [sys.executable, "/.sandboxd/boot.py", mode, *arguments])


def run_command(argv: list[str]) -> None:
    # Python ignores these two, and exec would pass that on.
    signal(SIGPIPE, SIG_DFL)
    signal(SIGXFSZ, SIG_DFL)
    del sys.path[0]  # execvp imports a module, which must not be the job's
    announce_start(b"fresh")
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        frames.send(frames.EXEC_FAILED, str(error.errno).encode())
        os._exit(127 if error.errno == ENOENT else 126)
