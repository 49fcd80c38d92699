from types import TracebackType

def serve(seccomp_filter: bytes, /) -> bool:
    """Fork for each cell. Returns only in a child, once it is confined: whether the cell is a session's, and used."""

def fork_for_each_case(arguments: list[str], /) -> int:
    """Returns only in a case that has started, with its arguments added: the frame that says how to run it."""

def limit_stack(mib: int, /) -> bool:
    """Gives whether this process has room for such a stack. A new interpreter always has."""

def make_nameless_file(is_on_disk: bool, /) -> int:
    """In memory, or in /tmp."""

def hand_over(kind: type[BaseException], stages: BaseException, traceback: TracebackType | None, /) -> None:
    """As sys.excepthook: call stages.prepare(), stages.code or main.py, stages.report() and its last_steps(); exit."""

def run_file(path: str, names: dict[str, object], /) -> BaseException | None:
    """Run a script as hand_over does, and give the exception that ended it."""

def adopt_socket() -> None:
    """Make this the job's first process, and the supervisor's socket its own, closed on exec."""

def has_socket() -> bool:
    """False in a fork of the job, and where a file has taken the socket's number."""

def send(frames: bytes, /) -> bool:
    """To the supervisor, unbroken by another thread or a signal's handler. False without the socket."""

def receive() -> tuple[int, bytes, list[int]]:
    """The next frame's kind, payload and fds. A signal's handler can break only the wait for its start."""

def flush_c_streams() -> None: ...
def exit_now(code: int, /) -> None:
    """In the first process, by a call that lets the supervisor answer before the process is taken apart."""
