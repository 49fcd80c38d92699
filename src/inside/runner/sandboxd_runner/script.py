"""Makes the interpreter look as `python main.py` would have left it."""

import os
import sys
from _signal import ITIMER_PROF, setitimer  # type: ignore[import-not-found]
from io import TextIOWrapper

PATH = "/workspace/main.py"
MAX_COMPILE_S = 0.05


def forget_runner(folder: str) -> None:
    sys.excepthook = sys.__excepthook__
    for name in ("last_type", "last_value", "last_traceback", "last_exc"):
        vars(sys).pop(name, None)
    for name in [name for name in sys.modules if name.startswith("sandboxd_runner")]:
        del sys.modules[name]
    if sys.path[0] == "/.sandboxd":  # not so with PYTHONSAFEPATH
        sys.path[0] = folder
    sys.path_importer_cache.pop("/.sandboxd", None)
    sys.path_importer_cache.pop("/.sandboxd/sandboxd_runner", None)
    # One write for each line: none is lost to a kill, and the lines of several processes do not mix.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(line_buffering=True, write_through=False)


def reopen(name: str) -> None:
    """Gives `stdin` or `stdout` the buffer, and the knowledge of its file, that it would have in a new interpreter."""
    old = vars(sys)[name]
    new = open(old.fileno(), old.mode, encoding=old.encoding, errors=old.errors, newline="\n", closefd=False)  # noqa: SIM115
    new.buffer.raw.name = old.name
    vars(sys).update({name: new, f"__{name}__": new})


def buffer_output() -> None:
    if not os.environ.get("PYTHONUNBUFFERED"):
        reopen("stdout")


def empty_input() -> None:
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)


def compiled() -> object:
    """For the parent of cases. None where it fails: each case then meets the error, in the interpreter's own words."""
    path = sys.path
    sys.path = path[1:]  # the compiler imports codecs and more, which must not be the job's
    setitimer(ITIMER_PROF, MAX_COMPILE_S)  # this ends the parent, and the next one leaves compiling to the cases
    try:
        with open(PATH, "rb") as file:
            return compile(file.read(), PATH, "exec", dont_inherit=True)
    except Exception:
        return None
    finally:
        setitimer(ITIMER_PROF, 0)
        sys.path = path


def new_main() -> dict[str, object]:
    """Gives the globals of a new, empty `__main__`."""
    boot = vars(sys.modules.pop("__main__"))  # the new one comes last, with what the job imports
    main = sys.modules["__main__"] = type(sys)("__main__")
    names = vars(main)
    names["__loader__"] = type(boot["__loader__"])("__main__", PATH)
    if "__annotations__" in boot:
        names["__annotations__"] = {}
    names.update(__builtins__=boot["__builtins__"], __file__=PATH, __cached__=None)
    return names


def set_arguments(arguments: list[str]) -> None:
    sys.argv[:] = ["main.py", *arguments]
    sys.orig_argv[1:] = sys.argv
