"""Ends a job as the interpreter would, without the time that it takes to tear down the preloaded modules."""

# Bound now, since a job may replace what the usual modules hold.
import builtins
import sys
from _signal import SIG_DFL, SIGINT, raise_signal, signal  # type: ignore[import-not-found]
from _thread import _count as count_threads
from _weakref import ref
from atexit import _run_exitfuncs as run_exit_functions
from gc import collect, get_objects, unfreeze
from io import StringIO

from . import frames, native

globals()["__builtins__"] = vars(builtins).copy()

LONGEST_TYPE = 256


class Ending:
    def __init__(self) -> None:
        self.exception_limit = 0
        self.interrupted = False
        self.is_case = False
        self.preloaded = set(sys.modules) - {"__main__"}

    def watch_main(self) -> None:
        # Only the script's globals hold their loader, so it lives as long as they do.
        self.main_loader = ref(sys.modules["__main__"].__loader__)

    def report(self, error: BaseException | None) -> int:
        """Tells of the exception that ended the script, and gives the exit code."""
        if error is None:
            return 0
        flush_streams()
        if isinstance(error, SystemExit):
            return exit_code_of(error)
        self.interrupted = isinstance(error, KeyboardInterrupt)
        sys.last_type, sys.last_value, sys.last_traceback = type(error), error, error.__traceback__
        traceback = traceback_of(error)
        self.send_exception(error, traceback)
        hook = getattr(sys, "excepthook", sys.__excepthook__)
        if hook is sys.__excepthook__:
            write_error(traceback)
            return 1
        try:
            hook(type(error), error, error.__traceback__)
        except SystemExit as request:
            return exit_code_of(request)
        except BaseException as second:
            second.__traceback__ = second.__traceback__ and second.__traceback__.tb_next
            write_error(f"Error in sys.excepthook:\n{traceback_of(second)}\nOriginal exception was:\n{traceback}")
        return 1

    def send_exception(self, error: BaseException, traceback: str) -> None:
        native.send(self.exception_frames(error, traceback))

    def exception_frames(self, error: BaseException, traceback: str) -> bytes:
        try:
            message = str(error)
        except BaseException:
            message = "<exception str() failed>"
        limit = self.exception_limit
        texts = (
            (frames.EXCEPTION_TYPE, encode(type(error).__name__)[:LONGEST_TYPE]),
            (frames.EXCEPTION_MESSAGE, encode(message[:limit])[:limit]),
            (frames.EXCEPTION_TRACEBACK, encode(traceback[:limit])[:limit]),
        )
        return b"".join(frames.frame(kind, text) for kind, text in texts)

    def last_steps(self, exit_code: int) -> list[object]:
        """To be called from C, so that no traceback shows our frames. The interpreter's own finalization follows."""
        threading = sys.modules.get("threading")
        join_threads = [threading._shutdown] if threading else []
        return [*join_threads, run_exit_functions, lambda: self.exit_early(exit_code), unfreeze]

    def exit_early(self, exit_code: int) -> None:
        """Returns where only the interpreter's own finalization would be right."""
        is_done = self.finish()
        if self.interrupted:
            signal(SIGINT, SIG_DFL)
            raise_signal(SIGINT)
        if is_done:
            native.exit_now(exit_code)

    def finish(self) -> bool:
        # Daemon threads must be stopped before what they use is taken away.
        is_done = flush_streams() and count_threads() == 0
        # A job has thousands of cases, so they are spared the work where it could not change their output.
        if is_done and (not self.is_case or has_finalizers()):
            is_done = self.finalize_own_objects() and flush_streams()
        native.flush_c_streams()
        return is_done

    def finalize_own_objects(self) -> bool:
        """Whether nothing that the job made is left to finalize."""
        # This also puts each object ahead of what it holds, so that a text file is flushed before its fd is closed.
        collect()
        for name in ("last_type", "last_value", "last_traceback"):
            vars(sys).pop(name, None)
        sys.stdin, sys.stdout, sys.stderr = sys.__stdin__, sys.__stdout__, sys.__stderr__
        # From the end, since to look at a name is to write to its page. One that is missed is found below.
        while sys.modules and (name := next(reversed(sys.modules))) not in self.preloaded:
            del sys.modules[name]
        collect()
        if self.main_loader() is not None:
            # typing's caches may hold the job's classes. With pyarrow preloaded, even finalization never frees those.
            for clear_cache in getattr(sys.modules.get("typing"), "_cleanups", ()):
                clear_cache()
            collect()
        # The template's objects are frozen, so these are only what the job made.
        kinds = {id(kind): kind for kind in map(type, get_objects())}
        return self.main_loader() is None and not any(hasattr(kind, "__del__") for kind in kinds.values())


def has_finalizers() -> bool:
    """Among what the job made. A class counts too, since the collector does not list instances without attributes."""
    objects = get_objects()
    kinds = [*{*map(type, objects)}]
    if any(issubclass(kind, type) for kind in kinds):
        kinds += [each for each in objects if issubclass(type(each), type)]
    return any(hasattr(kind, "__del__") for kind in kinds)


def encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def flush_streams() -> bool:
    try:
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            if stream is not None and not getattr(stream, "closed", False):
                stream.flush()
    except BaseException:
        return False
    return True


def write_error(text: str) -> None:
    try:
        sys.stderr.write(text)
        sys.stderr.flush()
    except BaseException:
        pass


def traceback_of(error: BaseException) -> str:
    """In the interpreter's own words, which need no import."""
    stream, text = getattr(sys, "stderr", None), StringIO()
    sys.stderr = text
    try:
        sys.__excepthook__(type(error), error, error.__traceback__)
    finally:
        sys.stderr = stream
    return text.getvalue()


def exit_code_of(request: SystemExit) -> int:
    if request.code is None:
        return 0
    if isinstance(request.code, int):
        return request.code & 0xFF if -sys.maxsize - 1 <= request.code <= sys.maxsize else 0xFF
    write_error(f"{request.code!s}\n")
    return 1
