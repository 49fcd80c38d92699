import os

import pytest
from sandboxd.integrations.smolagents import SandboxdExecutor
from smolagents import ChatMessage, CodeAgent, Model, tool
from support import run_snippet


class Scripted(Model):
    def __init__(self, *steps):
        super().__init__()
        self.steps = iter(steps)

    def generate(self, messages, **options):
        return ChatMessage(role="assistant", content=f"Thought: go on.\n<code>\n{next(self.steps)}\n</code>")


@tool
def host_pid(factor: int) -> int:
    """Gives a multiple of the pid of the process that the tool runs in.

    Args:
        factor: What to multiply it by.
    """
    return os.getpid() * factor


def agent_for(session, *steps, **options):
    return CodeAgent([host_pid], Scripted(*steps), executor=SandboxdExecutor(session), verbosity_level=-1, **options)


def test_the_snippet_gives_the_answer():
    assert run_snippet("smolagents", model=Scripted("final_answer(2 ** 100)"))["answer"] == 2**100


def test_a_code_agent_finishes_a_task_of_several_steps(client):
    with client.session(policy="data") as session:
        agent = agent_for(
            session,
            "import numpy, socket\npid = host_pid(factor=numpy.int64(scale))\nprint(socket.gethostname())\nscale",
            "print('before')\nhost_pid(None)",
            "try:\n    final_answer({'pid': pid, 'row': numpy.arange(2)})\nexcept Exception:\n    pass\nprint('after')",
        )
        assert agent.run("Go.", additional_args={"scale": 3}) == {"pid": 3 * os.getpid(), "row": [0, 1]}
    first, failed, last = agent.memory.steps[1:]
    assert first.observations == "Execution logs:\nsandbox\nLast output from code snippet:\n3"
    assert failed.observations == "Execution logs:\nbefore\n"
    assert "ToolError: TypeError" in failed.error.message
    assert "after" not in last.observations


def test_tools_and_variables_come_back_after_the_interpreter_is_lost(session):
    agent = agent_for(session, "import os; os._exit(1)", "final_answer(host_pid(scale))")
    assert agent.run("Go.", additional_args={"scale": 2}) == 2 * os.getpid()
    assert "variables are gone" in agent.memory.steps[1].error.message


def test_the_logs_say_what_was_drawn(session):
    logs = SandboxdExecutor(session)("display({'image/svg+xml': '<svg/>', 'text/plain': 'a map'}, raw=True)").logs
    assert logs == "[an SVG picture, which cannot be shown here]\na map\n"


def test_a_managed_agent_is_a_tool(client, session):
    with client.session() as other:
        helper = agent_for(other, "final_answer(6 * 7)", name="helper", description="Helps.")
        assert "42" in agent_for(session, "final_answer(helper(task='Go.'))", managed_agents=[helper]).run("Go.")


def test_an_object_from_the_cell_arrives_as_its_text(session):
    code = "class Thing:\n    def __str__(self): return 'a thing'\nfinal_answer(Thing())"
    assert agent_for(session, code).run("Go.") == "a thing"


def test_a_variable_that_is_not_json_is_named(session):
    with pytest.raises(TypeError, match=r"'thing' is not JSON.*session\.write"):
        agent_for(session).run("Go.", additional_args={"thing": object()})
