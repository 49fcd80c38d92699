import anyio
import pytest
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from sandboxd.integrations.inspect_ai import SandboxdEnvironment


def in_sandbox(check, config="agent", metadata=None):
    """The policy `agent` has `ps`, without which two of Inspect's checks could not fail."""

    async def main():
        environments = await SandboxdEnvironment.sample_init("task", config, metadata or {})
        try:
            return await check(environments["default"])
        finally:
            await SandboxdEnvironment.sample_cleanup("task", config, environments, False)

    return anyio.run(main)


def scripted(*calls):
    """Calls the tools, and then answers with what the last one gave."""

    def answer(messages, *_):
        step = sum(message.role == "tool" for message in messages)
        if step < len(calls):
            output = ModelOutput.for_tool_call("mockllm", *calls[step])
        else:
            output = ModelOutput.from_content("mockllm", messages[-1].text)
        output.usage = ModelUsage()  # or Inspect would fetch a tokenizer
        return output

    return get_model("mockllm/model", custom_outputs=answer, memoize=False)


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("INSPECT_DISPLAY", "none")
