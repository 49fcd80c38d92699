"""From a new interpreter to the first line of a job. The modes:

warm MODULE...     a template; each fork waits for a job
fresh MODULE...    a template; each fork becomes a new interpreter in the mode `waiting`
waiting MODULE...  in a cell; waits for a job
job LIMIT ARG...   in a cell whose job has arrived, and needs an interpreter started with its variables and files
case LIMIT ARG...  the same for one of a job's cases
calls LIMIT        the same for its calls
session LIMIT      the same for a session, and for each interpreter that replaces its first
"""

import gc
import os
import sys
import time
from _signal import SIG_DFL, SIGPIPE, SIGXFSZ, signal  # type: ignore[import-not-found]
from errno import ENOENT

from . import frames, grants, native, on_demand, script, template
from .delivery import Delivery
from .ending import Ending

KEEPER = "/.sandboxd/keeper"
MAX_HEAD_BYTES = 200
USUAL_STACK_MIB = 8
# The mode for the frame that ends a delivery.
MODES = {
    frames.OPEN_SESSION: "session",
    frames.OPEN_SESSION_AFRESH: "session",
    frames.OPEN_CASES: "case",
    frames.OPEN_CASES_AFRESH: "case",
}
IN_A_JOB = ("job", "case", "calls", "session")
AFRESH = (frames.RUN_CODE_AFRESH, frames.OPEN_SESSION_AFRESH, frames.OPEN_CASES_AFRESH)


class Stages(BaseException):
    """What native.hand_over calls around the job's script."""

    def __init__(self, mode: str, arguments: list[str]) -> None:
        self.mode = mode
        self.arguments = arguments
        self.code: object = None

    def prepare(self) -> dict[str, object]:
        on_demand.remember_runner()
        if self.mode in IN_A_JOB:
            on_demand.working_folder = os.getcwd()
        script.forget_runner(on_demand.working_folder)
        if self.mode in ("warm", "fresh"):
            native.limit_stack(USUAL_STACK_MIB)
            on_demand.load("fork_savings").prepare(forks_exec=self.mode == "fresh")
        # In a used cell, a new interpreter could run the session's own files. That must wait until the keeper is up.
        if self.mode == "fresh" and not template.fork_for_each_cell():
            restart("waiting", self.arguments)
        on_demand.offer_displays()
        if self.mode in ("warm", "waiting"):
            template.preload(self.arguments)
        if self.mode == "warm":
            for name in ("session", "evaluation"):  # so that no cell has to compile them
                on_demand.load(name)
        # All that can be is made before the fork, after which each page that is written must be copied.
        job, ending = Delivery(), Ending()
        self.report, self.last_steps = ending.report, ending.last_steps
        if self.mode == "warm":
            on_demand.load("rehearsal").warm_template(ending)
        settle(ending)
        if self.mode == "warm":
            template.fork_for_each_cell()
            template.renew_secrets()
        native.adopt_socket()

        if self.mode in IN_A_JOB:
            ending.exception_limit = int(self.arguments[0])
            script.set_arguments(self.arguments[1:])
            mode = self.mode
            if mode in ("case", "calls"):
                script.buffer_output()
                settle(ending)
        else:
            mode = self.start_job(job, wait_for(job, ending), ending)
        if mode == "session":
            on_demand.load("session").serve(ending)
        if mode == "calls":
            on_demand.load("evaluation").serve(ending)
        return vars(sys.modules["__main__"])

    def start_job(self, job: Delivery, how: int, ending: Ending) -> str:
        """Gives the mode in which this interpreter goes on."""
        mode = MODES.get(how, "job")
        packages = grants.announce_packages() if job.has_packages else []
        if how == frames.RUN_COMMAND:
            announce_start(b"fresh")
            run_command(job.arguments)
        is_afresh = how in AFRESH or self.mode == "fresh" or not job.has_room_for_stack or job.shadows(ending.preloaded)
        is_afresh = is_afresh or any(name.partition(".")[0] in ending.preloaded for name in packages)
        if job.has_variables:
            time.tzset()
        if job.has_input_file:
            script.reopen("stdin")
            settle(ending)
        ending.exception_limit = job.exception_limit
        announce_start(b"warm" if self.mode == "warm" and not is_afresh else b"fresh")
        if mode == "case":
            mode = self.start_each_case(job, is_afresh, ending)
        script.set_arguments(job.arguments)
        if mode == "session":
            start_keeper(command_for("session", [str(job.exception_limit)]))
        if is_afresh:
            restart(mode, [str(job.exception_limit), *job.arguments])
        if packages:
            grants.use_packages(packages)
        return mode

    def start_each_case(self, job: Delivery, is_afresh: bool, ending: Ending) -> str:
        """Returns in each case's own process. The parent imports nothing, since the job's files are in place."""
        if job.compiles_ahead and not is_afresh:
            self.code = script.compiled()
        script.empty_input()
        script.reopen("stdin")
        script.buffer_output()
        settle(ending)
        job.arguments.clear()
        ending.is_case = True
        how = native.fork_for_each_case(job.arguments)
        template.renew_secrets()
        if how == frames.RUN_COMMAND:
            run_command(job.arguments)
        return "calls" if how == frames.TAKE_CALLS else "case"


def settle(ending: Ending) -> None:
    """What exists now is not the job's: the collector leaves its pages alone, and the exit need not finalize it."""
    gc.freeze()
    script.new_main()
    ending.watch_main()


def wait_for(job: Delivery, ending: Ending) -> int:
    """Gives the frame that says how to run it."""
    try:
        while True:
            frames.send(frames.WAITING)
            if (how := job.receive()) != frames.REHEARSE:
                return how
            on_demand.load("rehearsal").rehearse(ending)
    except OSError as error:
        frames.send(frames.SETUP_FAILED, f"place the job's files: {error.strerror}".encode())
        os._exit(1)


def announce_start(how: bytes) -> None:
    frames.write_all(frames.FD, frames.started(how))


def start_keeper(interpreter: list[str]) -> None:
    for socket in native.receive()[2]:
        streams = [(os.POSIX_SPAWN_DUP2, socket, 0)]
        keeper = os.posix_spawn(KEEPER, ["sandboxd-keeper", *interpreter], os.environ, file_actions=streams)
        os.close(socket)
        os.waitpid(keeper, 0)  # if it has failed, the supervisor sees its socket close


def command_for(mode: str, arguments: list[str]) -> list[str]:
    return [sys.executable, "/.sandboxd/boot.py", mode, *arguments]


def restart(mode: str, arguments: list[str]) -> None:
    os.set_inheritable(frames.FD, True)
    os.execv(sys.executable, command_for(mode, arguments))


def run_command(argv: list[str]) -> None:
    # Python ignores these two, and exec would pass that on.
    signal(SIGPIPE, SIG_DFL)
    signal(SIGXFSZ, SIG_DFL)
    del sys.path[0]  # execvp imports a module, which must not be the job's
    try:
        if "/" in argv[0] and is_env_with_crlf(head_of(argv[0])):
            raise OSError(ENOENT, "")
        os.execvp(argv[0], argv)
    except OSError as error:
        head = head_of(argv[0]) if error.errno == ENOENT else b""
        frames.send(frames.EXEC_FAILED, b"%d\0%s" % (error.errno or 0, head))
        os._exit(127 if error.errno == ENOENT else 126)


def head_of(program: str) -> bytes:
    """The start of the first line of the file that exec finds, if it finds one. The keeper has the same."""
    for folder in [""] if "/" in program else os.get_exec_path():
        path = os.path.join(folder, program)
        if not (os.path.isfile(path) and os.access(path, os.X_OK)):
            continue
        try:
            with open(path, "rb", buffering=0) as file:
                return file.read(MAX_HEAD_BYTES).partition(b"\n")[0]
        except OSError:
            continue
    return b""


def is_env_with_crlf(head: bytes) -> bool:
    """Exec would succeed, and env then fail to find a name that ends in a carriage return."""
    words = head[2:].split()
    is_env = head.startswith(b"#!") and len(words) == 2 and words[0].endswith(b"/env")
    return is_env and not words[1].startswith(b"-") and head.endswith(b"\r")
