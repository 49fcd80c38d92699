"""Signatures, approvals, classification and the audit log cover a job's cases."""

import base64
import contextlib
import hashlib
import json
import os
from pathlib import Path

import pytest
from harness import SHIPPED, eventually, refusal, sbx

CALLER = 4001
CHECKER = "def check(input, expected, output): return 'hush-checker' and output.strip() == expected"
EVERYTHING = {
    "code": "import sys\nif __name__ == '__main__': print(input(), *sys.argv[1:])",
    "cases": [
        {"stdin": "hush-in", "args": ["hush-arg"], "expect": "hush-in hush-arg"},
        {"call": "len('hush-call\u200b')", "expect": "10"},
    ],
    "grading": {"checker": CHECKER, "build": ["sh", "-c", ": hush-build"]},
}
# The words are made at run time, so that only outputs hold them.
TELLER = {
    "code": "import os; os.write(1, b'out' * 2 + b'\\xff'); os.write(2, b'err' * 2); raise KeyError('key' * 2)",
    "cases": [{"expect": ""}],
}
TOLD = ("outout", "errerr", "keykey")


@pytest.fixture
def approving(start_daemon):
    return start_daemon({name: {"image": "python", "approve": [name]} for name in ("run", "outputs")})


def waiting(own):
    [request] = eventually(lambda: own.client.call("approval.list")["approvals"])
    return request


def decide(own, allow):
    request = waiting(own)
    own.client.call("approval.decide", id=request["id"], allow=allow, sha256=request["sha256"])


def test_a_signature_covers_the_cases_and_their_files(start_daemon, folder):
    assert sbx("keygen", folder / "ci").returncode == 0
    keys = {"trusted_keys": {"ci": {"file": str(folder / "ci.pub"), "policies": ["*"]}}}
    own = start_daemon({"default": {"image": "python", "require_signature": True}}, keys)
    for name, text in {"1.in": "", "1.ans": "1", "a.py": "print(1)"}.items():
        (folder / name).write_text(text)
    job = {"code": "print(2)", "cases": [{"expect": {"path": "1.ans"}}]}
    signed = sbx("sign", "--key", "ci.key", "-", input=json.dumps(job), cwd=folder).stdout
    payload = json.loads(base64.b64decode(json.loads(signed)["payload"]))
    assert payload["cases"] == [{"expect": "1"}]
    for change in ({"cases": [{"expect": "2"}]}, {"grading": {"checker": "def check(*_): return True"}}):
        altered = json.loads(signed) | {"payload": base64.b64encode(json.dumps(payload | change).encode()).decode()}
        assert refusal(own.client.call, "job.run", envelope=altered).reason == "unauthorized"
    done = own.sbx("run", "-", input=signed)
    assert (done.returncode, 'got "2\\n"' in done.stdout) == (1, True)
    judge = ("judge", "a.py", ".", "--policy", "default")
    assert [own.sbx(*judge, *key, cwd=folder).returncode for key in ((), ("--key", "ci.key"))] == [125, 0]


def test_an_approver_is_shown_all_that_would_run(approving):
    caller = approving.connect(CALLER)
    running = caller.send("job.run", job={**EVERYTHING, "policy": "run"})
    shown = approving.sbx("approve", waiting(approving)["id"]).stdout
    for part in (
        "count 2, sha256 ",
        '["sh","-c",": hush-build"]\n',
        f"checker, {len(CHECKER)} bytes:\n  | {CHECKER}\n",
        'case 1 args ["hush-arg"]\n',
        "case 1 stdin, 7 bytes:\n  | hush-in\n",
        "case 1 expect, 16 bytes:\n  | hush-in hush-arg\n",
        "case 2 call, 19 bytes:\n  | len('hush-call\\u200b')\n",
    ):
        assert part in shown
    decide(approving, allow=True)
    assert caller.answer(running)["passed"] == 2


def test_large_test_data_does_not_hide_a_call_from_an_approver(approving):
    cases = [{"stdin": "a" * ((4 << 20) - 1)}, {"call": "'seen'"}]
    approving.connect(CALLER).call("job.submit", job={"code": "", "cases": cases, "policy": "run"})
    shown = approving.sbx("approve", waiting(approving)["id"]).stdout
    assert "case 1 stdin, 4194303 bytes, NOT SHOWN" in shown and "  | 'seen'\n" in shown
    assert "Too large to be shown above: 1 " in shown


def test_the_outputs_of_cases_are_held_and_shown(approving):
    caller = approving.connect(CALLER)
    running = caller.send("job.run", job={**TELLER, "policy": "outputs"}, stream=True)
    job = waiting(approving)["id"]
    shown = approving.sbx("approve", job).stdout
    assert "case 1: verdict error, " in shown and "case 1 output:\n  | outout\\xff\ncase 1 stderr:\n  | errerr" in shown
    assert "keykey" in shown.split("case 1 exception:")[1]
    held = approving.client.call("approval.show", id=job)["subject"]["result"]
    decide(approving, allow=True)
    assert caller.answer(running)["cases"] == held["cases"]


@pytest.mark.parametrize("job", [TELLER, {"code": "", "cases": [{"expect": ""}]}])
def test_denied_cases_tell_nothing_not_even_their_verdicts(approving, job):
    caller = approving.connect(CALLER)
    job_id = caller.call("job.submit", job={**job, "policy": "outputs"})["id"]
    decide(approving, allow=False)
    result = caller.call("job.wait", id=job_id)
    assert (result["status"], result["passed"]) == ("cancelled", 0)
    assert result["cases"] == [{"verdict": "skipped", "wall_ms": 0, "cpu_ms": 0}]
    assert "verdicts" not in approving.events(job_id)[-1]
    assert not any(word in json.dumps([result, approving.events()]) for word in TOLD)


def test_the_cases_of_a_regulated_job_are_never_on_disk_in_the_clear(start_daemon):
    own = start_daemon({name: SHIPPED[name] for name in ("default", "regulated")})

    def is_in_the_clear_after(**more):
        job = own.client.call("job.submit", job={**TELLER, "cases": [{"stdin": "inin", "expect": "ansans"}], **more})
        assert own.client.call("job.wait", **job, keep=True)["cases"][0]["stderr"].startswith("errerr")
        stored = b"".join(contents_of(own.state / "store"))
        return any(word.encode() in stored for word in (*TOLD, "ansans"))

    assert refusal(own.client.run, **TELLER, classification="regulated").field == "/classification"
    assert not is_in_the_clear_after(classification="regulated", policy="regulated")
    assert is_in_the_clear_after()


def contents_of(top):
    """Without the files that are removed meanwhile."""
    for folder, _, names in os.walk(top):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                yield Path(folder, name).read_bytes()


def test_the_audit_log_has_only_counts_and_hashes(daemon, client):
    cases = [*EVERYTHING["cases"], {"stdin": "hush-wrong", "expect": "hush"}, {"call": "int('hush')"}]
    events = daemon.events(client.run(**EVERYTHING | {"cases": cases})["id"])
    contract = events[0]["contract"]
    assert contract["cases"]["count"] == 4
    assert contract["cases"]["sha256"] != client.call("job.check", job=EVERYTHING)["cases"]["sha256"]
    assert contract["grading"]["checker_sha256"] == hashlib.sha256(CHECKER.encode()).hexdigest()
    assert events[-1]["verdicts"] == {"passed": 2, "wrong": 1, "error": 1}
    assert "hush" not in json.dumps(events)
