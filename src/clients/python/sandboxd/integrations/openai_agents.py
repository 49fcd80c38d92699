"""Tools for the OpenAI Agents SDK."""

from __future__ import annotations

from collections.abc import Callable

from agents import Tool, ToolOutputImage, ToolOutputText, function_tool

from .. import AsyncSession, SandboxdError, Session
from .._connection import MIB
from .._result import image_url_of, shorten
from ._advice import advice_on_error
from ._shared import MAX_MODEL_CHARACTERS, SessionHandles, text_for_model

__all__ = ["sandbox_tools"]

_MAX_IMAGES = 8
_MAX_IMAGE_URL_BYTES = 5 * MIB


def sandbox_tools(session: Session | AsyncSession) -> list[Tool]:
    """`run_python`, `run_command`, `read_file` and `write_file`, all on one session. Plots come back as images."""
    handles = SessionHandles(session)
    cell = handles.asyncio

    async def run_python(code: str) -> str | list[ToolOutputText | ToolOutputImage]:
        result = await cell.run(code)
        urls = [url for bundle in (*result.displays, result.value or {}) if (url := image_url_of(bundle))]
        shown = [url for url in urls if len(url) <= _MAX_IMAGE_URL_BYTES][:_MAX_IMAGES]
        images = [ToolOutputImage(image_url=url) for url in shown]
        text = text_for_model(result, shown)
        if len(images) < len(urls):
            text += f"\n[{len(urls) - len(images)} images left out; show fewer or smaller ones]"
        return [ToolOutputText(text=text), *images] if images else text

    async def run_command(command: str) -> str:
        return text_for_model(await cell.exec(["bash", "-c", command]))

    async def read_file(path: str) -> str:
        content = await cell.read(path, max_bytes=16 * MIB)
        return shorten(content.decode(errors="replace"), MAX_MODEL_CHARACTERS)

    async def write_file(path: str, content: str) -> str:
        await cell.write(path, content)
        return f"Wrote {path}."

    def explain(context: object, error: Exception) -> str:
        if isinstance(error, SandboxdError):
            return advice_on_error(error)
        return "The arguments were not valid for this tool."

    paths = "A path is absolute, or relative to /workspace."
    descriptions: dict[Callable[..., object], str] = {
        run_python: handles.describe_python(),
        run_command: f"Run a bash command in the sandbox, in /workspace. {handles.describe_limits()}",
        read_file: f"Read a text file of the sandbox. {paths}",
        write_file: f"Write a text file in the sandbox, making its folders. {paths}",
    }
    return [
        function_tool(function, description_override=description, failure_error_function=explain)
        for function, description in descriptions.items()
    ]
