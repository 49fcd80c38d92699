import json

import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import python, text_editor
from inspect_ai.util import OutputLimitExceededError, SandboxUnavailableError
from inspect_support import in_sandbox, own_folders, scripted  # noqa: F401
from support import run_snippet


def test_the_snippet_scores_a_sample_and_leaves_no_session(client):
    model = scripted(("python", {"code": "print(2 ** 100)"}))
    (log,) = run_snippet("Inspect AI", model=model)["logs"]
    assert (log.status, log.results.scores[0].metrics["accuracy"].value) == ("success", 1)
    assert not client.call("session.list")["sessions"]


def test_a_samples_files_and_setup_and_inspects_injected_tools_work(tmp_path):
    (tmp_path / "data").mkdir()  # which must not be taken for the policy of that name
    sample = Sample("Edit.", files={"a.txt": "one"}, setup="echo ' two' >> a.txt")
    view = {"command": "view", "path": "/workspace/a.txt"}
    model = scripted(("python", {"code": "import numpy"}), ("text_editor", view))
    task = Task([sample], solver=[use_tools(text_editor(), python()), generate()], sandbox=("sandboxd", "data"))
    (log,) = eval(task, model=model)
    assert log.status == "success", log.error.traceback
    assert [message.error for message in log.samples[0].messages if message.role == "tool"] == [None, None]
    assert "one two" in log.samples[0].output.completion


def test_a_config_file_sets_the_sessions_fields_and_limits_show_in_inspects_terms(tmp_path):
    fields = {"env": {"A": "b"}, "limits": {"output_kib": 1, "memory_mib": 64}}
    (tmp_path / "my cell.json").write_text(json.dumps(fields, indent=1), encoding="utf-8-sig", newline="\r\n")

    async def check(sandbox):
        assert (await sandbox.exec(["printenv", "A"], timeout=10**6)).stdout == "b\n"
        assert (await sandbox.exec(["absent"])).returncode == 127
        greedy = await sandbox.exec(["python3", "-c", "b'x' * (256 << 20)"])
        assert (greedy.returncode, "MiB of memory" in greedy.stderr) == (137, True)
        with pytest.raises(OutputLimitExceededError):
            await sandbox.exec(["seq", "10000"])
        with pytest.raises(PermissionError):
            await sandbox.write_file("/usr/a", "")
        await sandbox.session.close()
        with pytest.raises(SandboxUnavailableError):
            await sandbox.exec(["true"])

    in_sandbox(check, str(tmp_path / "my cell.json"))
