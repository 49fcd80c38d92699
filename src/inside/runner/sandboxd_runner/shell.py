"""A session's IPython. It supplies the magics and the formatters, and calls.py still runs the code."""

import atexit
import builtins
import os
import shutil
import subprocess
import sys
import threading
from typing import Any

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.formatters import DisplayFormatter
from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell
from IPython.utils.text import LSString, SList
from traitlets.config import Config

from . import calls, definitions, displays, figures
from .ending import flush_streams, write_error
from .on_demand import standard

FOLDER = "/var/tmp/.session_ipython"
# IPython would replace these with its own, which suit a terminal.
KEPT_BUILTINS = ("open", "exit", "quit")


class Publisher(DisplayPublisher):  # type: ignore[misc]
    """A result's displays can only be added to. So an update is a further one, and nothing is cleared."""

    def publish(self, data: dict[str, object], *arguments: object, **options: object) -> None:
        displays.publish(data)

    def clear_output(self, wait: bool = False) -> None:
        pass


class InnerValues(DisplayHook):  # type: ignore[misc]
    """Displays the values that are not a call's own, such as that of get_ipython().run_cell."""

    def __call__(self, result: object = None) -> None:
        if result is not None:
            self.fill_exec_result(result)
            displays.display(result)


class Formatter(DisplayFormatter):  # type: ignore[misc]
    def __init__(self, **options: object) -> None:
        super().__init__(**options)
        # The plain form stays repr, so that it does not change once IPython has started.
        plain = self.formatters["text/plain"]
        for printers in (plain.type_printers, plain.deferred_printers):
            for kind in [kind for kind, printer in printers.items() if printer.__module__ == "IPython.lib.pretty"]:
                del printers[kind]
        plain.for_type(object, lambda shown, printer, is_cycle: printer.text(repr(shown)))

    def has_figure_format(self) -> bool:
        figure = sys.modules["matplotlib.figure"].Figure
        return any(figure in formatter.type_printers for formatter in self.formatters.values())

    def format(self, obj: object, include: object = None, exclude: object = None) -> object:
        if displays.is_figure(obj) and not self.has_figure_format():
            # This puts the settings of InlineBackend to use, and leaves the backend as it is.
            standard("matplotlib_inline.backend_inline").configure_inline_support(self.parent, "agg")
        forms, metadata = super().format(obj, include, exclude)
        if not (include or exclude) and (forms or not hasattr(type(obj), "_ipython_display_")):
            if "text/plain" not in forms:
                forms["text/plain"] = repr(obj)
            displays.complete(obj, forms)
        return forms, metadata


class Shell(InteractiveShell):  # type: ignore[misc]
    call: Any = None  # the running call's ExecutionResult
    # What a magic such as %run has caught. The call goes on, as in a kernel, and then fails with it.
    caught: BaseException | None = None

    def begin_call(self, number: int, inputs: dict[int, str], python: str) -> None:
        """Takes the inputs, which are this call's and those of the calls that IPython has not seen."""
        self.execution_count = number
        for earlier in range(len(self.history_manager.input_hist_raw), number):
            self.history_manager.store_inputs(earlier, inputs.pop(earlier, ""))
        typed = inputs.pop(number)
        self.history_manager.store_inputs(number, python, typed)
        self.call = self.last_execution_result = ExecutionResult(ExecutionInfo(typed, True, False, True, None))
        self.events.trigger("pre_execute")
        self.events.trigger("pre_run_cell", self.call.info)

    def end_call(self) -> None:
        call, self.call = self.call, None
        self.events.trigger("post_execute")
        if call:
            self.events.trigger("post_run_cell", call)
        self.end_script_thread()
        caught, self.caught = self.caught, None
        if caught:
            raise caught

    def end_script_thread(self) -> None:
        """%%bash prints from a thread that it keeps. In a later call, that would count as background output."""
        magics = self.magics_manager.registry.get("ScriptMagics")
        if not (magics and (loop := magics.event_loop)):
            return
        magics.event_loop = None
        if all(process.returncode is not None for process in magics.bg_processes):
            threads = [each for each in threading.enumerate() if vars(each).get("_target") == loop.run_forever]
            loop.call_soon_threadsafe(loop.stop)
            for thread in threads:
                thread.join()
            loop.close()

    def transform_ast(self, node: Any) -> Any:
        """What the code under %%time or %%capture defines, a spawned worker needs too."""
        if sys._getframe(1).f_code.co_name in ("time", "run_cell_async"):
            definitions.sources.append(standard("ast").unparse(node))
        return super().transform_ast(node)

    def showtraceback(self, exc_tuple: Any = None, *arguments: object, **options: object) -> None:
        error = sys.exc_info()[1]
        if exc_tuple or not error:  # a form of a display has failed, or this is %tb
            if shown := exc_tuple[1] if exc_tuple else getattr(sys, "last_value", None):
                write_error(calls.describe(shown))
            return
        if self.caught and self.caught is not error:
            write_error(calls.describe(self.caught))
        self.caught = error
        if isinstance(error, KeyboardInterrupt):  # the rest of the call must not run
            raise error

    def showsyntaxerror(self, *arguments: object, **options: object) -> None:
        self.showtraceback()

    showindentationerror = showsyntaxerror

    def run_command(self, command: str, output: int | None) -> str:
        """IPython's own way uses a terminal, which brings colours and pagers, and it swallows an interrupt."""
        flush_streams()
        program = os.environ.get("SHELL") or shutil.which("bash") or "sh"
        ran = subprocess.run([program, "-c", command], stdout=output, stderr=subprocess.STDOUT, check=False)
        self.user_ns["_exit_code"] = ran.returncode
        if getattr(self, "system_raise_on_error", False):
            ran.check_returncode()
        return (ran.stdout or b"").decode(errors="replace")

    def system(self, cmd: str) -> None:
        is_captured = sys.stdout is not sys.__stdout__
        print(self.run_command(self.var_expand(cmd, depth=1), subprocess.PIPE if is_captured else None), end="")

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> object:
        output = self.run_command(self.var_expand(cmd, depth=depth + 1), subprocess.PIPE)
        return SList(output.splitlines()) if split else LSString(output)

    def enable_matplotlib(self, gui: str | None = None) -> tuple[str | None, str]:
        """figures.py displays the figures, whichever backend is asked for."""
        return gui, standard("matplotlib.pyplot").get_backend()

    def enable_gui(self, gui: str | None = None) -> None:
        """There is no window whose events would need a loop."""

    def set_next_input(self, s: str, replace: bool = False) -> None:
        """For %load and %recall. There is no next cell to put the text in."""
        print(s)

    def reset(self, *arguments: object, **options: object) -> None:
        super().reset(*arguments, **options)
        self.user_ns.update(__spec__=None, __doc__=None)  # multiprocessing reads the first
        definitions.sources.clear()

    def init_user_ns(self) -> None:
        super().init_user_ns()
        for name in KEPT_BUILTINS:
            self.user_ns.pop(name, None)

    def init_display_formatter(self) -> None:
        self.display_formatter = Formatter(parent=self)
        self.configurables.append(self.display_formatter)

    def init_virtualenv(self) -> None:
        """As in a kernel, VIRTUAL_ENV does not change sys.path."""

    def init_completer(self) -> None:
        """Nobody presses Tab, and the completer is slow to import."""


def print_page(shell: Shell, data: Any, **options: object) -> None:
    print(data["text/plain"] if isinstance(data, dict) else data)


def start() -> None:
    main = sys.modules["__main__"]
    names, own_builtins = dict(vars(main)), {name: vars(builtins)[name] for name in ("display", "get_ipython")}
    os.makedirs(FOLDER, exist_ok=True)
    config = Config(
        HistoryManager=Config(enabled=False, hist_file=":memory:"),
        # Out would keep each value in memory for as long as the session lasts.
        InteractiveShell=Config(colors="nocolor", cache_size=0),
    )
    try:
        shell = Shell.instance(
            config=config,
            ipython_dir=FOLDER,
            user_module=main,
            display_pub_class=Publisher,
            displayhook_class=InnerValues,
        )
    finally:
        for name in ("_", "__", "___"):  # calls.py keeps these
            vars(main).pop(name, None)
        vars(main).update(names)
        vars(builtins).update(own_builtins)
    atexit.unregister(shell.atexit_operations)
    sys.displayhook = shell.displayhook
    shell.set_hook("show_in_pager", print_page)
    shell.magics_manager.lazy_magics["store"] = "storemagic"
    shell.events.register("post_execute", figures.show_those_left_open)
    displays.shell = shell
