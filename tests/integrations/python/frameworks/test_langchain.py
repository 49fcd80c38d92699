import asyncio
import re

import sandboxd
from deepagents import create_deep_agent
from deepagents.backends.protocol import ExecuteResponse
from display_samples import DISPLAYS, TOO_MANY
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_tests.integration_tests import ToolsIntegrationTests
from sandboxd.integrations.deepagents import SandboxdBackend
from sandboxd.integrations.langchain import python_tool
from support import run_snippet


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def model_that_calls(*calls):
    steps = [
        AIMessage("", tool_calls=[{"name": name, "args": args, "id": name + str(n)}])
        for n, (name, args) in enumerate(calls)
    ]
    return Scripted(messages=iter([*steps, "Done."]))


def tool_messages(heading, *calls):
    answer = run_snippet(heading, model=model_that_calls(*calls))["answer"]
    return [message for message in answer["messages"] if message.type == "tool"]


def test_a_deep_agent_writes_edits_and_runs_a_file():
    path = "/workspace/primes.py"
    messages = tool_messages(
        "deepagents",
        ("write_file", {"file_path": path, "content": "print(6 * 6)"}),
        ("read_file", {"file_path": path}),
        ("edit_file", {"file_path": path, "old_string": "* 6", "new_string": "* 7"}),
        ("execute", {"command": f"python3 {path}; uname -n"}),
    )
    assert "print(6 * 6)" in messages[1].text
    assert messages[3].text.startswith("42\nsandbox\n")


def test_a_large_result_is_offloaded_and_can_be_read_back():
    path = "/tmp/deepagents/large_tool_results/execute0"
    large, by_tool, by_shell = tool_messages(
        "deepagents",
        ("execute", {"command": "seq 1 100000"}),
        ("read_file", {"file_path": path, "offset": 77776, "limit": 1}),
        ("execute", {"command": f"grep -cx '[0-9]\\+' {path}"}),
    )
    assert len(large.text) < 5000
    assert path in large.text
    assert re.search(r"\b77777$", by_tool.text, re.MULTILINE)
    assert by_shell.text.startswith("100000\n")


def test_an_asynchronous_agent_offloads_too_and_runs_commands_through_a_subclass(session):
    commands = []

    class Recording(SandboxdBackend):
        async def aexecute(self, command, *, timeout=None):
            commands.append(command)
            return await super().aexecute(command, timeout=timeout)

    agent = create_deep_agent(model_that_calls(("execute", {"command": "seq 1 100000"})), backend=Recording(session))
    answer = asyncio.run(agent.ainvoke({"messages": "Count."}))
    assert len(answer["messages"][-2].text) < 5000
    assert b"\n77777\n" in session.read("/tmp/deepagents/large_tool_results/execute0")
    assert "seq 1 100000" in commands


def test_the_backend_keeps_errors_in_their_place_and_tells_of_limits(session):
    backend = SandboxdBackend(session)
    assert backend.execute("echo 1; echo 2 >&2; echo 3; exit 4") == ExecuteResponse("1\n2\n3\n", 4, False)
    assert backend.execute("seq 1000000").truncated
    stopped = asyncio.run(backend.aexecute("sleep 25", timeout=1))
    assert (stopped.exit_code, "stopped after 1 s" in stopped.output) == (124, True)
    assert "3600" in backend.execute("true", timeout=10**6).output
    assert backend.upload_files([("/usr/a", b"")])[0].error == "permission_denied"


def test_an_agents_tool_keeps_state_and_shows_errors():
    steps = ["x = 2 ** 100", "1 / 0", "print('is'); x"]
    messages = tool_messages("LangChain", *(("run_python", {"code": code}) for code in steps))
    assert messages[0].text == "(no output)"
    assert messages[1].text.endswith("ZeroDivisionError: division by zero")
    assert (messages[2].text, messages[2].artifact["status"]) == (f"is\n{2**100}", "ok")


def test_the_tool_states_its_limits_and_cuts_output_for_a_model(client):
    with client.session(policy="data", limits={"wall_s": 17}) as session:
        tool = python_tool(session)
        text = tool.invoke({"code": "print('a' + 'x' * 500_000 + 'z', flush=True); import os; os._exit(3)"})
    assert "17 s" in tool.description
    assert "pandas==" in tool.description
    assert len(text) < 21_000
    assert text.startswith("ax")
    assert "xz\n" in text
    assert "variables are gone" in text


def test_the_tool_says_what_was_drawn(session):
    tool = python_tool(session)
    picture = ({"image/png": "AAAA", "text/plain": "a plot"}, "[a picture, which cannot be shown here]\na plot")
    for forms, text in [*DISPLAYS, picture]:
        assert tool.invoke({"code": f"display({forms!r}, raw=True)"}) == text
    assert "[displays left out: " in tool.invoke({"code": TOO_MANY})


def test_the_tool_gives_only_cures_that_a_model_can_apply(client):
    with client.session(limits={"memory_mib": 64, "disk_mib": 4}) as session:
        tool = python_tool(session)
        for code, cure in [
            ("b'x' * (256 << 20)", "work in smaller pieces"),
            ("import socket; socket.gethostbyname('a.invalid')", "tell the user which host"),
            ("open('a', 'wb').write(bytes(8 << 20))", "delete the files"),
        ]:
            text = tool.invoke({"code": code})
            assert (cure in text, "limits." in text) == (True, False)


class TestLangChainsToolSuite(ToolsIntegrationTests):
    tool_invoke_params_example = {"code": "6 * 7"}  # noqa: RUF012

    @property
    def tool_constructor(self):
        return python_tool(self.session)

    def setup_method(self):
        self.session = sandboxd.Client().session()

    def teardown_method(self):
        self.session.close()
