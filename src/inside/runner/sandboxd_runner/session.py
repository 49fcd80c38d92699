"""A session's interpreter: it runs one call after another in the same `__main__`."""

import os
import sys
from _signal import SIGINT, default_int_handler, signal  # type: ignore[import-not-found]

from . import calls, definitions, displays, frames, grants, native, notebook, template
from .ending import Ending, exit_code_of, flush_streams, write_error
from .streams import Streams
from .tools import Tools

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

LOAD_AVERAGE_FD = 251  # that file ends with the cell's newest pid


def let_pass(number: int, frame: object) -> None:
    """An interrupt can come just after its call has ended. SIG_IGN would be inherited by children."""


def newest_pid() -> bytes:
    told = os.pread(LOAD_AVERAGE_FD, 128, 0).split()[-1]
    if told != b"0":
        return told
    try:  # gVisor always says 0
        return b"%d" % max(int(name) for name in os.listdir("/proc") if name.isdigit())
    except OSError:  # the code has used up its fds
        return told


class Session:
    def __init__(self, ending: Ending) -> None:
        main = sys.modules["__main__"]
        del main.__file__, main.__cached__
        main.__class__ = definitions.Main
        sys.argv[:] = [""]
        self.ending = ending
        self.interpreter = calls.Interpreter(vars(main))
        self.tools = Tools(vars(main))
        self.streams = Streams()
        with open("/proc/loadavg", "rb") as file:
            os.dup2(file.fileno(), LOAD_AVERAGE_FD, inheritable=False)
        self.on_interrupt = default_int_handler
        displays.may_send = self.streams.belongs_to_call
        signal(SIGINT, let_pass)

    def serve(self) -> None:
        native.send(frames.frame(frames.WAITING, b"%d" % os.getpid()))
        # While the caller hears that the session is open, and sends its first call.
        grants.watch_user_site()
        notebook.prepare()
        while True:
            kind, _, pipes = native.receive()
            if kind == frames.LEAVE:
                return
            if kind == frames.RESEED:
                self.attempt(template.reseed)
            if kind == frames.CALL:
                self.take_call(pipes, native.receive()[1])

    def take_call(self, pipes: list[int], order: bytes) -> None:
        heading, _, source = order.partition(b"\0")
        number, *tools = heading.decode().split()
        self.streams.note_threads()
        self.streams.enter(pipes)
        self.tools.offer(tools)
        started = frames.frame(frames.CALL_STARTED, newest_pid())
        exit_code = self.attempt(lambda: self.run(int(number), source), started)
        if not native.has_socket():  # a fork has come to the end of the code
            flush_streams()
            os._exit(exit_code)
        figures_code = self.attempt(self.interpreter.finish)
        self.tools.withdraw()
        self.streams.leave()
        native.send(frames.call_ended(exit_code or figures_code))

    def attempt(self, action: "Callable[[], None]", announcement: bytes = b"") -> int:
        """Gives an exit code. Only meanwhile does an interrupt raise."""
        try:
            try:
                signal(SIGINT, self.on_interrupt)
                native.send(announcement)
                action()
            finally:
                self.on_interrupt = signal(SIGINT, let_pass)
        except BaseException as error:
            signal(SIGINT, let_pass)  # the first attempt may itself have been interrupted
            return self.report(error)
        return 0

    def run(self, number: int, source: bytes) -> None:
        value = self.interpreter.run(number, source)
        if value is not None and native.has_socket() and (forms := displays.forms_of(value)):
            text, limit = str(forms["text/plain"]), self.ending.exception_limit
            if len(text) > limit:
                head, tail = text[: limit // 2], text[len(text) - limit // 2 :]
                forms["text/plain"] = f"{head}\n[... {len(text) - len(head + tail)} characters left out ...]\n{tail}"
            displays.send(frames.VALUE, forms)

    def report(self, error: BaseException) -> int:
        flush_streams()
        if isinstance(error, SystemExit):
            return exit_code_of(error)
        traceback = calls.describe(error)
        self.ending.send_exception(error, traceback)
        write_error(traceback)
        return 1


def serve(ending: Ending) -> None:
    """Does not return. At the end, files that the code has left open are flushed, as when a job exits."""
    Session(ending).serve()
    for step in ending.last_steps(0):
        step()  # type: ignore[operator]
    sys.exit()
