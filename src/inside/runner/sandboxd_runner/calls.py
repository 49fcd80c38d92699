"""Runs the code of one session.run, as a notebook would."""

import builtins
import sys
from _ast import Expr, Expression, ImportFrom, Interactive, Module, PyCF_ALLOW_TOP_LEVEL_AWAIT, PyCF_ONLY_AST

from . import definitions, displays, figures, notebook
from .ending import traceback_of
from .on_demand import standard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType

CO_COROUTINE = 0x80
CO_FUTURE_ANNOTATIONS = 0x1000000
# What stands between a magic and the code that it runs.
IPYTHON_MODULES = ("IPython.core.interactiveshell", "IPython.core.magic", "IPython.core.async", "IPython.utils.py3")


class Interpreter:
    def __init__(self, names: dict[str, object]) -> None:
        self.names = names
        self.flags = PyCF_ALLOW_TOP_LEVEL_AWAIT
        self.linecache = standard("linecache")
        self.loop = None
        self.inputs: dict[int, str] = {}  # for IPython's history
        self.values: tuple[object, ...] = ("", "", "")

    def run(self, number: int, source: bytes) -> object:
        """Gives the value of the last expression."""
        file = f"{notebook.FILE_PREFIX}{number}>"
        typed = source.decode(errors="replace").removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.inputs[number] = typed
        displays.json_bytes = 0
        text, tree = self.read(file, source, typed)
        if shell := displays.shell:
            shell.begin_call(number, self.inputs, text)
            tree = shell.transform_ast(tree)
        codes = self.compile(file, text, tree)
        definitions.sources.append(text)
        if any(code.co_flags & CO_COROUTINE for code in codes):
            value = self.run_in_loop(self.evaluate_awaiting(codes))
        else:
            value = [eval(code, self.names) for code in codes][-1]
        if value is not None:
            self.remember(value)
        return value

    def finish(self) -> None:
        """After each call, once its value or error has been sent."""
        if displays.shell:
            displays.shell.end_call()
        else:
            figures.show_those_left_open()

    def read(self, file: str, source: bytes, text: str) -> tuple[str, Module]:
        """Gives the call as Python. IPython is asked only about what could not run as it is."""
        try:
            tree = self.parse(file, source, text)
        except SyntaxError as error:
            if (python := notebook.translate(text, error)) is None:
                raise
        else:
            if not notebook.may_be_automagic(text, tree, self.names) or (python := notebook.translate(text)) is None:
                return text, tree
        return python, self.parse(file, python, python)

    def parse(self, file: str, source: bytes | str, text: str) -> Module:
        self.linecache.cache[file] = (len(text), None, [line + "\n" for line in text.split("\n")], file)
        tree: Module = compile(source, file, "exec", self.flags | PyCF_ONLY_AST, True)
        return tree

    def compile(self, file: str, text: str, tree: Module) -> "list[CodeType]":
        """The last gives the value."""
        body, last = tree.body, tree.body[-1] if tree.body else None
        pieces: list[tuple[object, str]] = []
        if isinstance(last, Expr) and not is_silenced(last, text):
            body, pieces = body[:-1], [(Expression(last.value), "eval")]
        futures = [each for each in body if is_future(each)] if "__future__" in text else []
        if futures:  # a kernel takes them anywhere in a cell
            body = [each for each in body if not is_future(each)]
        if body and displays.shell and displays.shell.ast_node_interactivity == "all":
            pieces.insert(0, (Interactive(body), "single"))
        else:
            pieces.insert(0, (Module(body, []), "exec"))
        if futures:
            pieces.insert(0, (Module(futures, []), "exec"))
        codes = []
        for piece, mode in pieces:
            codes.append(compile(piece, file, mode, self.flags, True))  # type: ignore[call-overload]
            self.flags |= codes[-1].co_flags & CO_FUTURE_ANNOTATIONS
        return codes

    def remember(self, value: object) -> None:
        """As `_`, `__` and `___`, unless the code has its own use for one, as with gettext."""
        earlier = self.values
        self.values = (value, *earlier[:2])
        for name, old, new in zip(("_", "__", "___"), earlier, self.values):  # noqa: B905
            if self.names.get(name, old) is old and name not in vars(builtins):
                self.names[name] = new

    async def evaluate_awaiting(self, codes: "list[CodeType]") -> tuple[object, BaseException | None]:
        try:
            for code in codes:
                value = eval(code, self.names)
                if code.co_flags & CO_COROUTINE:
                    value = await value
        except BaseException as error:  # a task would report some of these a second time
            return None, error
        return value, None

    def run_in_loop(self, coroutine: object) -> object:
        """The loop lasts for the session, but runs only in calls that await, so that others can use asyncio.run."""
        asyncio = standard("asyncio")
        loop = self.loop = self.loop or asyncio.new_event_loop()
        task = loop.create_task(coroutine)
        try:
            value, error = loop.run_until_complete(task)
        except KeyboardInterrupt as interrupt:
            task.cancel()  # or it would go on in a later call
            cancelled = loop.run_until_complete(task)[1]
            error = interrupt.with_traceback(cancelled and cancelled.__traceback__)
        if error:
            raise error
        return value


def is_future(statement: object) -> bool:
    return isinstance(statement, ImportFrom) and statement.module == "__future__"


def is_silenced(last: Expr, text: str) -> bool:
    """By a semicolon, which a comment may follow."""
    if ";" not in text:
        return False
    line = text.split("\n")[(last.end_lineno or 1) - 1]
    return line.encode()[last.end_col_offset :].lstrip().startswith(b";")


def without_our_frames(error: BaseException) -> None:
    kept = []
    entry = error.__traceback__
    while entry:
        is_ours = entry.tb_frame.f_code.co_filename.startswith("/.sandboxd/sandboxd_runner/")
        if not is_ours and not str(entry.tb_frame.f_globals.get("__name__")).startswith(IPYTHON_MODULES):
            kept.append(entry)
        entry = entry.tb_next
    for entry, following in zip(kept, [*kept[1:], None], strict=False):
        entry.tb_next = following
    error.__traceback__ = kept[0] if kept else None


def describe(error: BaseException) -> str:
    without_our_frames(error)
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, error.__traceback__
    try:
        return "".join(standard("traceback").format_exception(error))
    except Exception:  # the interpreter's own words need nothing, but lack the source
        return traceback_of(error)
