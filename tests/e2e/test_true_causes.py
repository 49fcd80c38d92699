"""Mistakes and bounds whose message could easily give the wrong advice."""

import errno
import json

import pytest
from harness import hit_besides_cpus, refusal, sbx


def test_too_many_displays_are_not_blamed_on_artifacts_mib(client):
    result = client.run("for n in range(1001): display(n)")
    assert (len(result["displays"]), hit_besides_cpus(result)) == (1000, [])
    assert result["skipped"] == [{"path": "display 1001", "reason": "too_many_displays"}]
    assert "past the 1000" in result["message"] and "artifacts_mib" not in result["message"]


def test_a_display_that_no_limit_would_make_room_for_says_so(client):
    result = client.run("display({'text/plain': 'x' * (33 << 20)}, raw=True)")
    assert (hit_besides_cpus(result), result["skipped"]) == ([], [{"path": "display 1", "reason": "over_limit"}])
    assert "32 MiB" in result["message"] and "artifacts_mib" not in result["message"]


def test_too_many_outputs_are_named_even_behind_other_skipped_files(daemon, folder):
    code = "import os\nfor n in range(1000): os.symlink('x', f'a{n}')\nfor n in range(10_001): open(f'b{n}', 'w')"
    (folder / "job.json").write_text(json.dumps({"code": code, "outputs": ["[ab]*"], "limits": {"wall_s": 600}}))
    done = daemon.sbx("run", folder / "job.json")
    assert done.returncode == 0 and "files skipped past the 10000" in done.stderr


@pytest.mark.parametrize(
    ("text", "program", "words"),
    [
        ("#!/bin/sh\r\necho\r\n", "./run", "CRLF"),
        ("#!/bin/sh\r\necho\r\n", "run", "CRLF"),
        ("#!/usr/bin/env python3\r\nprint()\r\n", "./run", "CRLF"),
        ("#!/bin/absent -x\n", "./run", 'first line, "#!/bin/absent -x", was not found'),
        ("#!/bin/sh\n", "./absent", "No such file or directory"),
    ],
)
def test_a_script_that_cannot_start_says_why(client, open_session, text, program, words):
    job = {"files": {"run": {"text": text, "executable": True}}, "env": {"PATH": "/usr/bin:/workspace"}}
    for result in (client.run(argv=[program], **job), open_session(**job).call("session.exec", argv=[program])):
        assert (result["status"], result["exit_code"], result.get("exec_errno")) == ("error", 127, errno.ENOENT)
        assert words in result["message"]


def test_a_script_whose_interpreter_takes_crlf_still_runs(client, open_session):
    job = {"files": {"run": {"text": "#!/bin/echo word\r\n", "executable": True}}}
    for result in (client.run(argv=["./run"], **job), open_session(**job).call("session.exec", argv=["./run"])):
        assert result["stdout"] == "word\r ./run\n"


JOBS = [{"code": "print(1)"}, {"code": "print(2)"}]


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        (json.dumps(JOBS), "jq -c '.[]'"),
        ("\ufeff" + json.dumps(JOBS, indent=2), "jq -c '.[]'"),
        ('[\n{"code": "print(1)"},\n{"code": "print(2)"}\n]\n', "jq -c '.[]'"),
        (json.dumps(JOBS[0], indent=2), "jq -c ."),
    ],
    ids=["one line", "indented", "a job a line", "one job"],
)
def test_a_batch_that_is_not_json_lines_runs_nothing_and_gets_the_cure(daemon, text, cure):
    done = daemon.sbx("batch", "-", input=text)
    (answer,) = map(json.loads, done.stdout.splitlines())
    assert done.returncode == 125 and cure in done.stderr and cure in answer["error"]["message"]


def test_a_private_address_in_network_allow_is_explained(start_daemon):
    """The job is only checked, so nothing is dialled."""
    own = start_daemon({"default": {"image": "python", "owner": "us", "network": {"allow": ["127.0.0.1:8080"]}}})
    refused = refusal(own.client.call, "job.check", job={"code": "", "network": ["127.0.0.1:8080"]})
    assert "network.allow_private; network.allow counts only for public addresses" in refused.message
    linted = sbx("policy", "lint", own.folder / "policies").stdout
    assert "127.0.0.1:8080, which is not a public address" in linted and "move it to allow_private" in linted


@pytest.mark.parametrize(
    ("code", "has_hint"),
    [
        ("%matplotlib inline", True),
        ("import os\r\nif os:\r\n    !pip install x\r\n", True),
        ("names = !ls", True),
        ("print(5 %)", False),
        ("ok = 1 if not! 2 else 3", False),
        ("raise SyntaxError('%')", False),
    ],
)
def test_a_magic_in_a_job_gets_a_hint(client, code, has_hint):
    result = client.run(code)
    assert (result["exception"]["type"], "only in a session" in result["message"]) == ("SyntaxError", has_hint)
    assert result.get("hint") == ("notebook_syntax" if has_hint else None)
