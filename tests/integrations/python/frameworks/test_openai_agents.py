import asyncio
import base64

import sandboxd
from agents import Agent, Runner, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call
from sandboxd.integrations.openai_agents import sandbox_tools
from support import run_snippet

set_tracing_disabled(True)


def scripted(*calls):
    steps = [[function_call(name, arguments, call_id=str(n))] for n, (name, arguments) in enumerate(calls)]
    return ScriptedModel([*steps, [assistant_message("Done.")]])


def seen_by(model):
    return [item["output"] for item in model.last_call.input if item.get("type") == "function_call_output"]


def test_the_snippets_agent_uses_each_tool_on_one_session():
    model = scripted(
        ("write_file", {"path": "a/n.txt", "content": "6"}),
        ("run_python", {"code": "n = int(open('a/n.txt').read()); n * 7"}),
        ("run_command", {"command": "echo 7 >> a/n.txt; echo no >&2; exit 3"}),
        ("read_file", {"path": "a/n.txt"}),
        ("read_file", {"path": "absent"}),
    )
    assert run_snippet("OpenAI Agents SDK", model=model)["answer"].final_output == "Done."
    *seen, failure = seen_by(model)
    assert seen == ["Wrote a/n.txt.", "42", "no\nThe call exited with code 3.", "67\n"]
    assert "No such file" in failure


def test_a_plot_reaches_the_model_as_an_image():
    model = scripted(("run_python", {"code": "import matplotlib.pyplot as plt; plt.plot([1, 2]); print('drawn')"}))

    async def main():
        async with sandboxd.AsyncClient().session(policy="data") as session:
            await Runner.run(Agent("analyst", model=model, tools=sandbox_tools(session)), "Plot.")

    asyncio.run(main())
    ((text, image),) = seen_by(model)
    assert text["text"].startswith("drawn")
    assert "cannot be shown" not in text["text"]
    assert base64.b64decode(image["image_url"].removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")
