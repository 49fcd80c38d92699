"""A code executor for smolagents. The code runs in a session, and the agent's tools in this process."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from smolagents import Tool
from smolagents.local_python_executor import CodeOutput, InterpreterError, PythonExecutor

from .. import AsyncSession, Session
from .._result import shorten
from ._advice import advice_on_result
from ._displays import display_text, skipped_note
from ._shared import MAX_MODEL_CHARACTERS, SessionHandles, lines

__all__ = ["SandboxdExecutor"]

# Runs in the cell. Each tool gets a function that turns its arguments into JSON, and final_answer ends the step.
_PRELUDE = """
def _define(names, variables):
    import json

    def simplify(value):
        if hasattr(value, "tolist"):
            return value.tolist()
        return list(value) if isinstance(value, (set, frozenset, range)) else str(value)

    def function_for(name):
        def tool(*args, **kwargs):
            value = _call_tool(name, json.dumps([args, kwargs], default=simplify))
            if name == "final_answer":
                raise SystemExit
            return value

        return tool

    globals().update(json.loads(variables), **{name: function_for(name) for name in names})
"""


class SandboxdExecutor(PythonExecutor):
    """For `CodeAgent(executor=...)`. Only JSON passes between the code and this process."""

    def __init__(self, session: Session | AsyncSession) -> None:
        self._session = SessionHandles(session).blocking
        self._tools: dict[str, Callable[..., object]] = {}
        self._variables = "{}"
        self._is_defined = False
        self.state = {"_print_outputs": ""}  # where the agent looks for the output of a step that failed

    def send_tools(self, tools: dict[str, Tool]) -> None:
        self._tools = dict(tools)
        self._is_defined = False

    def send_variables(self, variables: dict[str, Any]) -> None:
        for name, value in variables.items():
            try:
                json.dumps(value)
            except (TypeError, ValueError) as error:
                raise TypeError(f"the variable {name!r} is not JSON ({error}); send it with session.write") from None
        self._variables = json.dumps(variables)
        self._is_defined = False

    def __call__(self, code_action: str) -> CodeOutput:
        answers: list[object] = []

        def _call_tool(name: str, arguments: str) -> object:
            args, kwargs = json.loads(arguments)
            # With this, smolagents would take a string for the path of an image or sound on the host.
            kwargs.pop("sanitize_inputs_outputs", None)
            value = self._tools[name](*args, **kwargs)
            if name != "final_answer":
                return value
            answers.append(value)
            return None

        self.state["_print_outputs"] = ""
        if not self._is_defined:
            self._session.run(f"{_PRELUDE}\n_define({list(self._tools)!r}, {self._variables!r})").check()
        result = self._session.run(code_action, tools=[_call_tool])
        self._is_defined = result.state_kept

        traceback = result.exception.traceback if result.exception else ""
        shown = lines(*map(display_text, result.displays), skipped_note(result))
        printed = lines(result.stdout, shown, result.stderr.removesuffix(traceback))
        logs = self.state["_print_outputs"] = printed and shorten(printed, MAX_MODEL_CHARACTERS) + "\n"
        if answers:
            return CodeOutput(output=answers[0], logs=logs, is_final_answer=True)
        if not result.ok:
            explanation = lines(traceback, advice_on_result(result))
            raise InterpreterError(shorten(explanation, MAX_MODEL_CHARACTERS))
        return CodeOutput(output=display_text(result.value) or None, logs=logs, is_final_answer=False)
