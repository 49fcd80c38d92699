"""What a policy's `approve` lists waits for another person's word."""

import hashlib
import json
import os
import pty
import subprocess

import pytest
from harness import PATIENCE_S, SBX, SLEEP, eventually, refusal

CALLER, APPROVER, ADMIN = 4001, 4002, 4003
WRITER = {"code": "print('hush' * 2); open('out', 'w').write('hush' * 400_000); 1 / 0", "outputs": ["out"]}


@pytest.fixture
def own(start_daemon, folder):
    offers = {"image": "python", "datasets": {"d": {"path": str(folder)}}, "network": {"allow": ["a.test:443"]}}
    lists = {"default": ["run"], "parts": ["network", "datasets"], "outputs": ["outputs"], "both": ["run", "outputs"]}
    config = {"approvers": {"users": [CALLER, APPROVER]}, "admins": {"users": [ADMIN]}}
    return start_daemon({name: {**offers, "approve": listed} for name, listed in lists.items()}, config)


def waiting(client):
    [request] = eventually(lambda: client.call("approval.list")["approvals"])
    return request


def allow(client):
    request = waiting(client)
    client.call("approval.decide", id=request["id"], allow=True, sha256=request["sha256"])
    return request


def types_of(own, job):
    return [event["type"] for event in own.events(job)]


def test_a_job_waits_until_someone_else_allows_what_they_were_shown(own):
    caller, approver = own.connect(CALLER), own.connect(APPROVER)
    job = {"code": "print(open('a').read(), input())", "files": {"a": "A"}, "stdin": "B", "env": {"C": "D"}}
    running = caller.send("job.run", job=job)
    job_id = waiting(approver)["id"]
    shown = approver.call("approval.show", id=job_id)
    subject = shown["subject"]
    assert (subject["caller"]["uid"], subject["asks"], subject["env"]) == (CALLER, ["run"], job["env"])
    assert [part["content"] for part in (subject["code"], *subject["files"], subject["stdin"])] == [job["code"], *"AB"]
    assert shown["sha256"] == hashlib.sha256(json.dumps(subject, separators=(",", ":")).encode()).hexdigest()

    decision = {"id": job_id, "allow": True, "sha256": shown["sha256"]}
    for other in (caller, own.connect(ADMIN), own.connect(4004)):
        assert refusal(other.call, "approval.decide", **decision).reason == "unauthorized"
        assert refusal(other.call, "approval.show", id=job_id).reason == "unauthorized"
    assert own.connect(4004).call("approval.list")["approvals"] == []
    for wrong in (None, "0" * 64):
        assert refusal(approver.call, "approval.decide", **decision | {"sha256": wrong}).field == "/sha256"
    assert types_of(own, job_id) == ["job.accepted", "approval.requested"]
    assert own.sbx("ps").stdout.splitlines()[1].split()[:2] == [job_id, "approval"]

    approver.call("approval.decide", **decision)
    assert caller.answer(running)["stdout"] == "A B\n"
    decided = own.events(job_id)[2]
    assert (decided["allowed"], decided["by"]["uid"], decided["sha256"]) == (True, APPROVER, shown["sha256"])
    assert refusal(approver.call, "approval.decide", **decision).reason == "not_found"


def test_not_even_root_approves_its_own_job(own):
    job = own.client.call("job.submit", job={"code": ""})["id"]
    sha256 = waiting(own.connect(APPROVER))["sha256"]
    assert "own job" in refusal(own.client.call, "approval.decide", id=job, allow=True, sha256=sha256).message


def test_only_what_is_listed_waits_and_sessions_cannot_get_round_it(own):
    caller = own.connect(CALLER)
    assert caller.output_of("print(1)", policy="parts") == "1\n"
    caller.open(policy="parts").close()
    for asked in ({"network": ["a.test:443"]}, {"datasets": ["d"]}):
        running = caller.send("job.run", job={"code": "", "policy": "parts", **asked})
        assert allow(own.client)["asks"] == [*asked]
        assert caller.answer(running)["status"] == "ok"
    for job in ({}, {"policy": "outputs"}, {"policy": "parts", "datasets": ["d"]}):
        assert refusal(caller.open, **job).reason == "policy_denied"


def test_a_denied_abandoned_or_expired_job_never_starts(own):
    caller = own.connect(CALLER)
    running = caller.send("job.run", job={"code": ""})
    own.client.call("approval.decide", id=waiting(own.client)["id"], allow=False, reason="not today")
    refused = refusal(caller.answer, running)
    assert (refused.reason, refused.message.endswith('root denied it: "not today"')) == ("approval_denied", True)

    leaver = own.connect(CALLER)
    leaver.send("job.run", job={"code": ""})
    waiting(own.client)
    leaver.close()
    eventually(lambda: own.client.call("approval.list")["approvals"] == [])

    own.write_config({"approval_s": 0.05})
    own.reload()
    assert refusal(caller.run, "").reason == "expired"
    result = caller.call("job.wait", **caller.call("job.submit", job={"code": ""}))
    assert (result["status"], "nobody approved it" in result["message"]) == ("cancelled", True)
    assert types_of(own, result["id"]) == ["job.accepted", "approval.requested", "approval.expired", "job.finished"]
    assert "job.started" not in types_of(own, None)


def test_outputs_reach_their_caller_only_once_they_are_allowed(own, folder):
    caller = own.connect(CALLER)
    running = caller.send("job.run", job={**WRITER, "policy": "both"}, stream=True)
    first = allow(own.client)
    job = waiting(own.client)["id"]
    assert refusal(own.client.call, "approval.decide", id=job, allow=True, sha256=first["sha256"]).field == "/sha256"
    assert refusal(caller.call, "artifact.read", id=job, path="out").reason == "not_found"
    assert waiting(caller)["sha256"] is None
    assert {each["method"] for each in caller.notifications} == {"job.waiting", "job.started"}
    eventually(lambda: own.client.call("daemon.stats")["memory_mib"] == 0)
    shown = own.sbx("approve", job, "-o", folder / "look").stdout
    assert "  | hushhush\n" in shown and 'artifact "out", 1600000 bytes, NOT SHOWN' in shown
    assert (folder / "look/out").read_text() == "hush" * 400_000

    assert allow(own.client)["asks"] == ["outputs"]
    result = caller.answer(running)
    assert (result["status"], result["stdout"]) == ("error", "hushhush\n")
    assert caller.await_notification("job.output")["content"] == "hushhush\n"
    assert caller.call("artifact.read", id=job, path="out")["size"] == 1_600_000


def test_outputs_that_are_denied_or_cancelled_are_gone(own):
    caller = own.connect(CALLER)
    for end in (
        lambda job: own.client.call("approval.decide", id=job, allow=False),
        lambda job: caller.call("job.cancel", id=job),
    ):
        job = caller.call("job.submit", job={**WRITER, "policy": "outputs"})["id"]
        end(waiting(own.client)["id"])
        result = caller.call("job.wait", id=job)
        assert (result["status"], result["stdout"], result["stderr"]) == ("cancelled", "", "")
        assert (result["exception"], result["artifacts"], own.events(job)[-1]["artifacts"]) == (None, [], [])
        assert refusal(caller.call, "artifact.read", id=job, path="out").reason == "not_found"
    job = caller.call("job.submit", job={**SLEEP, "policy": "outputs"})["id"]
    eventually(lambda: "job.started" in types_of(own, job))
    assert caller.call("job.cancel", id=job)["stdout"] == ""
    assert caller.run("pass", policy="outputs")["status"] == "ok"


def test_an_exit_code_is_an_output_too(own):
    caller = own.connect(CALLER)
    running = caller.send("job.run", job={"code": "import os; os._exit(173)", "policy": "outputs"})
    own.client.call("approval.decide", id=waiting(own.client)["id"], allow=False)
    assert refusal(caller.answer, running).reason == "approval_denied"
    assert own.events()[-1]["exit_code"] is None


def test_what_is_streamed_is_what_was_shown_even_where_that_was_cut(start_daemon):
    own = start_daemon({"default": {"image": "python", "approve": ["outputs"], "limits": {"output_kib": 16384}}})
    caller = own.connect(CALLER)
    code = "class Wide:\n  def _repr_json_(self): return dict.fromkeys(range(60_000))\ndisplay(Wide())\n"
    running = caller.send(
        "job.run", job={"code": code + "print('\\0' * 6_000_000 + 'hush' + '\\0' * 6_000_000)"}, stream=True
    )
    shown = own.client.call("approval.show", id=waiting(own.client)["id"])["subject"]["result"]
    allow(own.client)
    assert caller.answer(running) == shown
    streamed = "".join(each["params"].get("content", "") for each in caller.notifications)
    assert (streamed == shown["stdout"], "hush" in streamed) == (True, False)


def test_one_callers_flood_is_bounded_and_hides_no_other_request(start_daemon):
    own = start_daemon({"default": {"image": "python", "approve": ["run"], "per_caller": {"queued": 1001}}})
    flooder = own.connect(CALLER)
    for request in [flooder.send("job.submit", job={"code": ""}) for _ in range(1001)]:
        flooder.answer(request)
    assert refusal(flooder.run, "").reason == "busy"
    job = own.connect(APPROVER).call("job.submit", job={"code": ""})["id"]
    eventually(lambda: job in own.sbx("approve").stdout)


def test_an_approver_is_shown_every_character_and_none_acts_on_the_terminal(own):
    code = "ok = 1\r\x1b[2Kimport os # \u202e\u200b\n\tpass\nTo allow it: nothing"
    own.connect(CALLER).call(
        "job.submit", job={"code": code, "args": ["\x1b]0;\x07"], "files": {"a\nb": {"base64": "/w=="}}}
    )
    request = waiting(own.client)
    shown = own.sbx("approve", request["id"], text=False).stdout.decode()
    assert "  | ok = 1\\u000d\\u001b[2Kimport os # \\u202e\\u200b\n  | \tpass\n  | To allow it: nothing\n" in shown
    assert 'file "a\\nb", 1 bytes:\n  | \\xff\n' in shown
    assert shown.isascii() and not set(shown) & set("\r\x1b\x07")
    assert request["id"] in own.sbx("approve").stdout
    command = shown.split("\nTo allow it: sbx ")[1].splitlines()[0]
    assert own.sbx(*command.split()).stdout == f"{request['id']} allowed\n"


def test_sbx_run_waits_with_its_uploads_while_sbx_approve_asks_on_a_terminal(own, folder):
    (folder / "big").write_text("x" * 100_000)
    job = {"argv": ["wc", "-c", "big", "-"], "files": {"big": {"path": "big"}}, "stdin": {"path": "big"}}
    (folder / "job.json").write_text(json.dumps(job))
    (folder / "copy").write_bytes(SBX.read_bytes())
    (folder / "copy").chmod(0o755)
    command = [folder / "copy", "run", folder / "job.json", "--socket", own.socket]
    as_caller = {"user": CALLER, "group": own.socket.stat().st_gid, "text": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **as_caller) as run:
        assert run.stderr.readline().split()[-3:] == ["sbx", "approve", waiting(own.client)["id"]]
        master, slave = pty.openpty()
        with subprocess.Popen([SBX, "approve", "--socket", own.socket], stdin=slave, stdout=slave) as approve:
            os.close(slave)
            shown = b""
            while b"Type allow or deny" not in shown:
                shown += os.read(master, 65_536)
            os.write(master, b"allow\n")
            assert approve.wait(PATIENCE_S) == 0
        os.close(master)
        assert b"NOT SHOWN, sha256 " + hashlib.sha256(b"x" * 100_000).hexdigest().encode() in shown
        assert run.communicate(timeout=PATIENCE_S)[0].split()[-2:] == ["200000", "total"]
