from types import TracebackType

def serve(seccomp_filter: bytes, /) -> None:
    """Fork for each cell. Returns only in a child, once it is confined."""

def hand_over(kind: type[BaseException], stages: BaseException, traceback: TracebackType | None, /) -> None:
    """As sys.excepthook: call stages.prepare(), main.py, stages.report(), each of stages.last_steps(), and exit."""

def flush_c_streams() -> None: ...
def hold_exit(code: int, /) -> None:
    """Exit, by a call that lets the supervisor answer before the process is taken apart."""
