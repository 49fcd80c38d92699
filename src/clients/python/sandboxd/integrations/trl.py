"""A reward function for TRL's `GRPOTrainer`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._errors import InvalidRequest
from ..rewards import Grader, Options

if TYPE_CHECKING:
    from typing_extensions import Unpack

Completion = str | Sequence[Mapping[str, Any]]

_PARTS = ("inputs", "outputs", "fn_name")


class CodeReward:
    """Takes each row's tests from `column`, or else from the columns `inputs`, `outputs` and `fn_name`.

    Options are given here and not to the call, where a dataset's column of the same name would replace them.
    """

    def __init__(self, column: str = "input_output", **options: Unpack[Options]) -> None:
        self.__name__ = "code_reward"  # in TRL's logs
        self._column = column
        self._grader = Grader(**options)

    def __call__(self, completions: Sequence[Completion], **columns: object) -> list[float]:
        return self._grader.score_many(map(_text_of, completions), self._tests_in(columns))

    def _tests_in(self, columns: Mapping[str, Any]) -> Sequence[object]:
        if self._column in columns:
            return list(columns[self._column])
        if "inputs" not in columns:
            message = f"there is no column {self._column!r} or 'inputs' among {sorted(columns)}"
            raise InvalidRequest(f"{message}; name the one with the tests in CodeReward()", {"cause": "invalid_field"})
        parts = {name: columns[name] for name in _PARTS if name in columns}
        return [dict(zip(parts, row, strict=True)) for row in zip(*parts.values(), strict=True)]


def _text_of(completion: Completion) -> str:
    """What the model said, without what its tools answered."""
    if isinstance(completion, str):
        return completion
    contents = (
        message.get("content") or "" for message in completion if message.get("role", "assistant") == "assistant"
    )
    return "\n".join(
        content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)
        for content in contents
    )


reward_func = CodeReward()
