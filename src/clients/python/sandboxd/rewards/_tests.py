"""From `inputs`, `outputs` and `fn_name` to cases."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from .._errors import InvalidRequest
from .._job import Case, Grading
from ._program import call_with

_DECIMAL = re.compile(r"\.[0-9]")
_PAST_A_DOUBLE = re.compile(r"(?<![0-9.])[0-9]{16}")


@dataclass(frozen=True)
class Tests:
    """APPS wraps most answers in a list of one item, which an answer can also really be.

    Where the data cannot tell, `cases` expect the items, and `as_lists` are the same cases, expecting the lists.
    """

    fn_name: str | None
    cases: list[Case]
    as_lists: list[Case] | None = None
    comparison: Grading | None = None


def read_tests(given: object) -> Tests:
    data = _parse(given, "") if isinstance(given, str | bytes) else given
    if not isinstance(data, Mapping):
        raise _broken("", f"must be a dict with `inputs` and `outputs`, or its JSON text, not {type(data).__name__}")
    inputs, outputs = (_list_at(data.get(name), f"/{name}") for name in ("inputs", "outputs"))
    if len(inputs) != len(outputs):
        raise _broken("", f"has {len(inputs)} inputs and {len(outputs)} outputs")
    if not inputs:
        raise _broken("", "has no tests, so any program would pass")
    fn_name = data.get("fn_name")
    if fn_name is None or fn_name == "":
        return _from_stdin(inputs, outputs)
    if not (isinstance(fn_name, str) and fn_name.isidentifier()):
        raise _broken("/fn_name", f"is not the name of a function: {fn_name!r}")
    is_text = [isinstance(each, str) for each in inputs]
    if all(is_text):
        return Tests(fn_name, [_call_from_text(*test) for test in _numbered(inputs, outputs)])
    if any(is_text):
        raise _broken(f"/inputs/{is_text.index(True)}", "is text, while other inputs are lists of arguments")
    return _calls_from_values(fn_name, inputs, outputs)


def _numbered(inputs: list[Any], outputs: list[Any]) -> zip[tuple[int, Any, Any]]:
    return zip(range(len(inputs)), inputs, outputs, strict=True)


def _from_stdin(inputs: list[Any], outputs: list[Any]) -> Tests:
    texts = [_text_at(each, f"/inputs/{n}") for n, each in enumerate(inputs)]
    answers = [_text_at(each, f"/outputs/{n}") for n, each in enumerate(outputs)]
    comparison: Grading = {"compare": "tokens"}
    # So that 0.5 is 0.500. Numbers are then compared as doubles, which cannot tell long integers apart.
    if any(map(_DECIMAL.search, answers)) and not any(map(_PAST_A_DOUBLE.search, answers)):
        comparison["tolerance"] = 0
    cases: list[Case] = [{"stdin": text, "expect": answer} for text, answer in zip(texts, answers, strict=True)]
    return Tests(None, cases, comparison=comparison)


def _call_from_text(index: int, given: str, answer: object) -> Case:
    """As in LiveCodeBench: a line of JSON for each argument, and the answer as JSON text."""
    if not isinstance(answer, str):
        raise _broken(f"/outputs/{index}", f"must be JSON text, as its input is, not {type(answer).__name__}")
    lines = [line for line in given.split("\n") if line.strip()]
    for line in lines:
        _parse(line, f"/inputs/{index}", is_only_a_check=True)
    _parse(answer, f"/outputs/{index}", is_only_a_check=True)
    return {"call": call_with(f"[{','.join(lines)}]"), "expect": answer}


def _calls_from_values(fn_name: str, inputs: list[Any], outputs: list[Any]) -> Tests:
    """As in APPS: a list of arguments, and the answer as a value."""
    calls = [call_with(_dump(_list_at(each, f"/inputs/{n}"), f"/inputs/{n}")) for n, each in enumerate(inputs)]

    def expecting(answers: list[Any]) -> list[Case]:
        return [
            {"call": call, "expect": _dump(answer, f"/outputs/{n}")} for n, call, answer in _numbered(calls, answers)
        ]

    if {len(each) for each in outputs if isinstance(each, list)} != {1}:
        return Tests(fn_name, expecting(outputs))
    items = [each[0] if isinstance(each, list) else each for each in outputs]
    return Tests(fn_name, expecting(items), expecting(outputs))


def _plain(value: object) -> object:
    """pandas reads the lists of a Parquet file as NumPy's arrays."""
    if isinstance(value, tuple):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _list_at(value: object, pointer: str) -> list[Any]:
    if not isinstance(items := _plain(value), list):
        raise _broken(pointer, "is missing" if value is None else f"must be a list, not {type(value).__name__}")
    return [_plain(each) for each in items]


def _text_at(value: object, pointer: str) -> str:
    if isinstance(value, list) and all(isinstance(line, str) for line in value):
        value = "".join(line.removesuffix("\n") + "\n" for line in value)
    if not isinstance(value, str):
        raise _broken(pointer, "must be text or a list of lines, since there is no `fn_name`")
    return value.replace("\r\n", "\n")


# Integers go by way of Decimal, since int and str refuse those of over 4,300 digits, and that limit is the trainer's.
def _integer(digits: str) -> int:
    return int(digits if len(digits) < 600 else Decimal(digits))


def _parse(text: str | bytes, pointer: str, is_only_a_check: bool = False) -> object:
    try:
        if is_only_a_check:
            return json.loads(text, parse_int=len)
        return json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text, parse_int=_integer)
    except (ValueError, RecursionError) as error:
        raise _broken(pointer, f"is not JSON: {error}") from None


def _dump(value: object, pointer: str) -> str:
    value = _plain(value)
    if isinstance(value, list):
        return f"[{','.join(_dump(each, pointer) for each in value)}]"
    if isinstance(value, Mapping):
        keys = (json.dumps(key if isinstance(key, str) else _dump(key, pointer)) for key in value)
        members = (f"{key}:{_dump(each, pointer)}" for key, each in zip(keys, value.values(), strict=True))
        return f"{{{','.join(members)}}}"
    if isinstance(value, int) and not isinstance(value, bool):
        return str(Decimal(value))
    if value is None or isinstance(value, str | float | bool):
        return json.dumps(value)
    raise _broken(pointer, f"holds a {type(value).__name__}, which JSON does not have")


def _broken(pointer: str, problem: str) -> InvalidRequest:
    subject = f"{pointer} of the test data" if pointer else "the test data"
    return InvalidRequest(f"{subject} {problem}", {"cause": "invalid_field", "field": pointer})
