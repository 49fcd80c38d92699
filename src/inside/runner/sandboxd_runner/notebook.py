"""What makes a session, unlike a job, behave as a notebook's kernel. IPython starts only when something needs it."""

import builtins
import sys
from _ast import Expr, Module

from . import displays, on_demand
from .on_demand import standard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

FILE_PREFIX = "<call-"
NUMBA_CACHE = "/var/tmp/.session_numba"
KERNEL_COLUMNS = 20
SHELL_MODULE = "IPython.core.interactiveshell"
ADAPTERS = {
    SHELL_MODULE: ("notebook", "adapt_ipython"),
    "numba.core.caching": ("notebook", "adapt_numba"),
    "pandas.core.config_init": ("notebook", "adapt_pandas"),
}
# These only spare a typing error the start of IPython, which decides what the code means.
IPYTHON_LINE = r"(?m)^[ \t]*(([\w ,.\[\]()*'\"]+= *)?(%%?[a-zA-Z!]|!(?!=))|\?|\S+\?[ \t]*$|pip3? \w)"
PASTED_OR_AUTOMAGIC = r"\n*[ \t]+\S|\s*(>>> |In \[)|\s*\w+ +[^=\s].*\s*\Z"
NO_IPYTHON = (
    "needs IPython, which this session's image lacks. Write it as plain Python, with subprocess for a command, "
    "or use a session that has the package ipython"
)

is_starting = False


def prepare() -> None:
    vars(builtins)["get_ipython"] = get_ipython
    if on_demand.working_folder in sys.path:  # not so with PYTHONSAFEPATH
        sys.path.append("")  # imports follow a change of folder
    on_demand.adapters.update(ADAPTERS)
    for name in ADAPTERS:
        if library := sys.modules.get(name):
            on_demand.adapt(name, library)


def start_shell() -> "Any":
    """Gives None where there is no IPython, and to IPython's own questions while it starts."""
    global is_starting
    if displays.shell or is_starting:
        return displays.shell
    is_starting = True
    try:
        standard("IPython.display")
        on_demand.without_job_files(lambda: on_demand.load("shell").start())
    except ModuleNotFoundError as error:
        if error.name != "IPython":
            raise
    finally:
        is_starting = False
    return displays.shell


def get_ipython() -> object:
    """Give this session's IPython shell."""
    # pandas asks for each table that it prints, only to guess a width. That is not worth starting IPython for.
    is_pandas = str(sys._getframe(1).f_globals.get("__name__")).startswith("pandas.")
    if is_pandas or not (shell := start_shell()):
        raise NameError(f"get_ipython {NO_IPYTHON}")  # by which code tells that it is not in a notebook
    return shell


def may_be_automagic(text: str, tree: Module, names: dict[str, object]) -> bool:
    """Such as `pwd` or `ls -l`: one line that starts with a word which, as Python, would raise a NameError."""
    if len(tree.body) != 1 or not isinstance(tree.body[0], Expr):
        return False
    word = text.split(None, 1)[0]
    if not word.isidentifier() or word in names or word in vars(builtins):
        return False
    return "\n" not in text.strip() and not standard("keyword").iskeyword(word)


def translate(text: str, error: SyntaxError | None = None) -> str | None:
    """From IPython's syntax to Python. Where there is none to translate, `error` is made fit to be raised."""
    re = standard("re")
    has_magic = re.search(IPYTHON_LINE, text)
    if error and not (displays.shell or has_magic or re.match(PASTED_OR_AUTOMAGIC, text)):
        return None
    if not (shell := start_shell()):
        if error and has_magic:
            error.msg = f"{error.msg}. A line such as %magic or !command {NO_IPYTHON}"
        return None
    blank_lines = text[: len(text) - len(text.lstrip())].count("\n")  # which IPython drops
    try:
        python: str = shell.transform_cell(text)
    except SyntaxError as found:  # of the indentation, which may lie beyond a magic
        if error and found.lineno:
            found.filename, found.lineno = error.filename, found.lineno + blank_lines
            raise found.with_traceback(None) from None
        return None
    python = "\n" * blank_lines + python
    return None if python.rstrip() == text.rstrip() else python


def adapt_ipython(module: "ModuleType") -> None:
    """Whoever asks IPython for its shell, as IPython.get_ipython does, starts ours."""

    def starting_first(method: "Callable[..., object]") -> object:
        def call(cls: type, /, *arguments: object, **options: object) -> object:
            if cls is module.InteractiveShell:
                start_shell()
            return method(cls, *arguments, **options)

        return classmethod(call)

    for name in ("initialized", "instance"):
        setattr(module.InteractiveShell, name, starting_first(getattr(module.InteractiveShell, name).__func__))


def adapt_numba(caching: "ModuleType") -> None:
    """For cache=True. numba knows code without a file only by the names that IPython gives to its cells."""

    class CallLocator(caching.IPythonCacheLocator):  # type: ignore[misc,name-defined]
        def get_cache_path(self) -> str:
            return NUMBA_CACHE

        @classmethod
        def from_function(cls, function: object, file: str) -> object:
            return cls(function, file) if file.startswith(FILE_PREFIX) else None

    caching.CacheImpl._locator_classes.append(CallLocator)


def adapt_pandas(settings: "ModuleType") -> None:
    """Outside a kernel, pandas leaves out the columns that would not fit a terminal."""
    options = settings.cf._global_config["display"]  # set_option would slow the opening of each session
    if options["max_columns"] == 0:
        options["max_columns"] = KERNEL_COLUMNS
