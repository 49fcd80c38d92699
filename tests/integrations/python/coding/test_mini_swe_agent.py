import os
import subprocess
import sys
import tempfile

import pytest

# Importing it makes its folder of settings, and loads what is there.
SETTINGS = tempfile.TemporaryDirectory()
os.environ |= {"MSWEA_GLOBAL_CONFIG_DIR": SETTINGS.name, "MSWEA_SILENT_STARTUP": "1"}

from minisweagent import environments  # noqa: E402
from minisweagent.config import get_config_from_spec  # noqa: E402
from minisweagent.models.test_models import DeterministicModel, make_output  # noqa: E402
from minisweagent.run.benchmarks.swebench import get_sb_environment  # noqa: E402
from sandboxd.integrations.mini_swe_agent import SandboxdEnvironment, replace_docker  # noqa: E402
from support import run_snippet, write_files  # noqa: E402


@pytest.fixture(autouse=True)
def no_session_left(client):
    yield
    assert not client.call("session.list")["sessions"]


def test_the_snippets_agent_works_and_submits():
    commands = [
        "echo 'print(2, 3, 5)' > primes.py; echo a; echo b >&2; echo c; exit 3",
        "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; false",
        "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; python3 /testbed/primes.py",
    ]
    model = DeterministicModel(outputs=[make_output("", [{"command": each}]) for each in commands], cost_per_call=0)
    names = run_snippet("mini-swe-agent", model=model)
    assert names["answer"] == {"exit_status": "Submitted", "submission": "2 3 5\n"}
    assert names["agent"].messages[3]["content"] == "<returncode>3</returncode>\n<output>\na\nb\nc\n</output>"
    assert names["agent"].serialize()["info"]["config"]["environment"]["cwd"] == "/testbed"


def test_the_model_is_told_of_limits_and_bad_commands(tmp_path, monkeypatch):
    monkeypatch.setenv("FORWARDED", "a")
    config = {
        "environment_class": "sandboxd.integrations.mini_swe_agent.SandboxdEnvironment",
        "dockerfile": write_files(tmp_path, {"Dockerfile": "FROM agent\nWORKDIR /srv"}) / "Dockerfile",
        "forward_env": ["FORWARDED", "ABSENT"],
        "limits": {"memory_mib": 64},
        "network": [],
    }
    environment = environments.get_environment(config)
    assert environment.execute({"command": "echo $FORWARDED$http_proxy $PWD"})["output"] == "a /srv\n"
    late = environment.execute({"command": "echo so far; sleep 25"}, timeout=1)
    assert (late["output"], late["returncode"], late["extra"]["exception_type"]) == ("so far\n", -1, "TimeoutExpired")
    assert "of memory" in environment.execute({"command": "python3 -c \"b'x' * (256 << 20)\""})["exception_info"]
    assert environment.execute({"command": "echo \0"})["returncode"] == -1
    assert environment.execute({"command": "rmdir /srv"})["returncode"] == 0
    assert "cannot enter" in environment.execute({"command": "ls"})["exception_info"]
    with pytest.raises(ValueError, match="run_args"):
        SandboxdEnvironment(run_args=["--network=none"])
    del environment


def test_cleaning_up_after_the_daemon_has_stopped_is_no_error(start_daemon, monkeypatch):
    own = start_daemon()
    with monkeypatch.context() as patch:
        patch.setenv("SANDBOXD_SOCKET", own.address)
        environment = SandboxdEnvironment(policy="default")
    own.process.terminate()
    own.process.wait()
    environment.cleanup()
    assert not environment.cleanup.alive


def test_the_swebench_runner_gets_each_instances_image(monkeypatch):
    monkeypatch.setitem(environments._ENVIRONMENT_MAPPING, "docker", "restored after the test")
    replace_docker()
    config = get_config_from_spec("swebench.yaml")
    config["environment"]["images"] = {"swebench/sweb.eval.x86_64.a_1776_b-1": "agent"}
    environment = get_sb_environment(config, {"instance_id": "a__b-1"})
    assert environment.execute({"command": "git init -q && echo $PWD $PAGER"})["output"] == "/testbed cat\n"
    environment.cleanup()


def test_the_module_runs_mini_extra():
    command = [sys.executable, "-m", "sandboxd.integrations.mini_swe_agent", "swebench", "--help"]
    assert "subset" in subprocess.check_output(command, text=True)
