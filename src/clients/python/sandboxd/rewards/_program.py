"""From a completion to the code of a job. The model's text is never parsed as Python outside the cell."""

from __future__ import annotations

import re
import textwrap

_OPENING = re.compile(r"(?<!`)(`{3,}) ?[\w+-]*$")
_OPENING_WITH_LANGUAGE = re.compile(r"`{3,}\w[\w+-]*")
_NOT_SOURCE = re.compile("[\0\ud800-\udfff]")

# What the graders of APPS and LiveCodeBench import ahead of a program. A later name replaces an earlier one.
_STARRED = "typing string re datetime collections heapq bisect copy math random statistics itertools functools operator"
_STARRED += " io sys json"
_IMPORTS = "".join(f"from {name} import *\n" for name in _STARRED.split())
_IMPORTS += f"import {', '.join(_STARRED.split())}, fractions, time\n"
_NUMPY = "try:\n    import numpy as np\nexcept ImportError:\n    pass\n"

# The imports join the builtins. So they replace none, and the program's globals are all its own: `math.gcd` does not
# answer for a program that defines no `gcd`. The program is compiled by itself, so it can start with `from __future__`.
_LOADER = """\
def _prepare():
    import builtins, sys
    names = {{}}
    exec({imports!r}, names)
    vars(builtins).update(names | vars(builtins))
    sys.setrecursionlimit(600_000)
    getattr(sys, "set_int_max_str_digits", int)(0)
    del globals()["_prepare"]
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
    # NumPy takes longer to import than most cases take to run.
    imports = _IMPORTS + (_NUMPY if re.search(r"\bnp\.", code) else "")
    return caller + _LOADER.format(imports=imports, code=code)


def call_with(arguments: str) -> str:
    """`arguments` is a JSON array."""
    return f"_sandboxd['call']({arguments!a})"
