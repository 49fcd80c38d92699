"""From a completion to the code of a job. The model's text is never parsed as Python outside the cell."""

from __future__ import annotations

import re
import textwrap

_OPENING = re.compile(r"(?<!`)(`{3,}) ?[\w+-]*$")
_OPENING_WITH_LANGUAGE = re.compile(r"`{3,}\w[\w+-]*")
_NOT_SOURCE = re.compile("[\0\ud800-\udfff]")
_NAME = re.compile(r"(?<![\w.])[A-Za-z]\w*")

# The graders of APPS and LiveCodeBench import these modules, and all their names, ahead of a program.
# A later module's name replaces an earlier one's, and a module replaces a function of its own name.
_STARRED = "typing string re datetime collections heapq bisect copy math random statistics itertools functools operator"
_STARRED += " io sys json"
_MODULES = {*_STARRED.split(), "fractions", "time"}

# Each case runs this, so it takes only the names that the program mentions. They join the builtins, and replace none.
# So the program's globals are all its own: `math.gcd` does not answer for a program that defines no `gcd`.
# The program is compiled by itself, so it can start with `from __future__`.
# The traceback is cut because that of an endless recursion would take seconds to write.
_LOADER = """\
def _prepare():
    import builtins, sys
    del globals()["_prepare"]
    wanted = set({names!a}.split()).difference(vars(builtins))
    for module in {starred!r}.split():
        names = vars(__import__(module))
        for name in wanted & names.keys():
            if name in names.get("__all__", names):
                setattr(builtins, name, names[name])
    for name, module in {modules!r}.items():
        try:
            setattr(builtins, name, __import__(module))
        except ImportError:
            pass
    sys.setrecursionlimit(600_000)
    sys.tracebacklimit = 20
    getattr(sys, "set_int_max_str_digits", int)(0)
_prepare()
exec(compile({code!a}, "solution.py", "exec"))
"""

# Arguments come as JSON text, since a large literal takes long to compile. The program may have taken any global name,
# `int` and `all` too, so this has globals of its own.
_CALLER = """\
import json, re

def with_integer_keys(members):
    if all(re.fullmatch("0|-?[1-9][0-9]*", key) for key in members):
        return {int(key): value for key, value in members.items()}
    return members

decode = json.JSONDecoder(object_hook=with_integer_keys).decode

def call(arguments):
    solution = program.get("Solution")
    function = getattr(solution(), name) if hasattr(solution, name) else program[name]
    return function(*decode(arguments))
"""
_CALLER_LOADER = "_sandboxd = {{'program': globals(), 'name': {name!a}}}\nexec({caller!r}, _sandboxd)\n"


def code_in(completion: str) -> str | None:
    """The last fenced block that is closed. None if there is none, or if it is empty or cannot be a source file."""
    last: list[str] = []
    block: list[str] | None = None
    fence = ""
    for line in completion.replace("\r\n", "\n").split("\n"):
        text = line.strip()
        is_fence = text.startswith(fence)
        # A fence that names a language closes nothing, so the fence before it was a stray one.
        if block is None or (is_fence and _OPENING_WITH_LANGUAGE.fullmatch(text)):
            if opening := _OPENING.search(text):
                block, fence = [], opening[1]
        elif is_fence:
            last, block = block, None
        elif text.endswith(fence):
            last, block = [*block, line.rstrip().rstrip("`")], None
        else:
            block.append(line)
    code = "\n".join(last).lstrip("\n") + "\n"
    if code.isspace() or _NOT_SOURCE.search(code):
        return None
    return textwrap.dedent(code) if code[0].isspace() else code


def job_code(code: str, fn_name: str | None) -> str:
    caller = _CALLER_LOADER.format(name=fn_name, caller=_CALLER) if fn_name else ""
    names = sorted(set(_NAME.findall(code)))
    modules = {name: name for name in names if name in _MODULES}
    if re.search(r"\bnp\.", code):  # not for a mere variable, since NumPy is slow to import
        modules["np"] = "numpy"
    return caller + _LOADER.format(names=" ".join(names), starred=_STARRED, modules=modules, code=code)


def call_with(arguments: str) -> str:
    """`arguments` is a JSON array."""
    return f"_sandboxd['call']({arguments!a})"
