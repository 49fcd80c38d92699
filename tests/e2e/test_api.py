"""The socket API: framing, errors, streaming, and who may see what."""

import base64
import hashlib
import json
import socket
import subprocess

import pytest
from harness import SLEEP, Refused, eventually, refusal

ALICE, BOB = 4001, 4002

NOT_TIMES = ("tomorrow", "2030-01-01", "2030-01-01T00:00:00", "2030-02-30T00:00:00Z", "2030-01-01T00:00:00.Z")


def status_in_log(daemon, job):
    return eventually(lambda: [event["status"] for event in daemon.events(job) if event["type"] == "job.finished"])


def test_a_result_says_what_ran(daemon, client):
    code = "print(6 * 7)"
    result = client.run(code, labels={"task": "é"}, limits={"wall_s": 5})
    assert (result["status"], result["stdout"], result["message"], result["labels"]) == (
        "ok",
        "42\n",
        "",
        {"task": "é"},
    )
    contract = result["contract"]
    assert contract["code_sha256"] == hashlib.sha256(code.encode()).hexdigest()
    assert (
        contract["policy_sha256"] == hashlib.sha256((daemon.folder / "policies/default.json").read_bytes()).hexdigest()
    )
    assert contract["image_digest"] == (daemon.images / "python").readlink().name.replace("-", ":")
    assert contract["python"] + "\n" == client.output_of("import platform; print(platform.python_version())")
    assert contract["limits"]["wall_s"] == 5
    assert client.call("job.check", job={"code": code, "limits": {"wall_s": 5}}) == contract


def test_answers_come_as_jobs_end(client):
    slow, job = client.start()
    requests = [client.send("job.run", job={"code": f"print({n})"}) for n in range(100)]
    assert [client.answer(request)["stdout"] for request in requests] == [f"{n}\n" for n in range(100)]
    assert slow not in client.answers
    cancelled = client.call("job.cancel", id=job)
    assert (cancelled["status"], cancelled["stdout"]) == ("cancelled", "up\n")
    assert client.answer(slow) == cancelled


@pytest.mark.parametrize("output_kib", [1, 1024])
def test_the_stream_adds_up_to_the_result(client, output_kib):
    code = """
import os, time
for byte in "é€".encode(): os.write(1, bytes([byte])); time.sleep(0.01)
print("न" * 200_000)
1 / 0
"""
    request = client.send("job.run", job={"code": code, "limits": {"output_kib": output_kib}}, stream=True)
    result = client.answer(request)
    started, *pieces = client.notifications
    assert (started["method"], started["params"]) == ("job.started", {"id": result["id"], "request": request})
    for stream in ("stdout", "stderr"):
        text = "".join(piece["params"]["content"] for piece in pieces if piece["params"]["stream"] == stream)
        assert text == result[stream] != ""


def test_streamed_bytes_are_exact(client):
    client.call("job.run", job={"code": "import os; os.write(1, b'\\xff')"}, stream=True)
    assert base64.b64decode(client.notifications[1]["params"]["content"]["base64"]) == b"\xff"


def test_socat_gets_its_answer_after_a_half_close(daemon):
    request = {"jsonrpc": "2.0", "id": "a", "method": "job.run", "params": {"job": {"argv": ["sleep", "0.3"]}}}
    command = ["socat", "-t", "60", "-", f"UNIX:{daemon.socket}"]
    answer = subprocess.run(command, input=json.dumps(request).encode(), capture_output=True, timeout=50, check=True)
    assert json.loads(answer.stdout)["result"]["status"] == "ok"


@pytest.mark.parametrize("half_close_first", [False, True])
def test_a_hang_up_cancels(daemon, client, half_close_first):
    _, job = client.start()
    if half_close_first:
        client.socket.shutdown(socket.SHUT_WR)
    client.close()
    assert status_in_log(daemon, job) == ["cancelled"]


def test_a_submitted_job_outlives_its_connection(daemon, client):
    job = daemon.connect().call("job.submit", job={"code": "import time; time.sleep(0.3); print(1)"})["id"]
    daemon.clients[-1].close()
    result = client.call("job.wait", id=job)
    assert result["stdout"] == "1\n"
    assert client.call("job.wait", id=job) == client.call("job.cancel", id=job) == result
    client.call("job.delete", id=job)
    assert refusal(client.call, "job.wait", id=job).reason == "not_found"


def test_deleting_a_running_job_ends_it_and_keeps_nothing(daemon, client):
    job = client.call("job.submit", job=SLEEP)["id"]
    client.call("job.delete", id=job)
    assert status_in_log(daemon, job) == ["cancelled"]
    eventually(lambda: job not in [entry["id"] for entry in client.call("job.list")["jobs"]])


def test_the_list_comes_in_pages(start_daemon):
    client = start_daemon().client
    jobs = [client.call("job.submit", job=job)["id"] for job in ({"code": ""}, SLEEP, {"code": "1/0"})]
    for job in jobs[::2]:
        client.call("job.wait", id=job)
    first = client.call("job.list", limit=2)
    rest = client.call("job.list", after=first["jobs"][-1]["id"])
    assert (first["more"], rest["more"]) == (True, False)
    listed = [(entry["id"], entry["state"], entry["status"]) for entry in first["jobs"] + rest["jobs"]]
    assert listed == [(jobs[0], "finished", "ok"), (jobs[1], "running", None), (jobs[2], "finished", "error")]


def test_a_caller_sees_only_its_own(start_daemon):
    own = start_daemon(config={"admins": {"groups": [5000]}})
    alice, bob, admin = own.connect(ALICE), own.connect(BOB), own.connect(4003, groups=[5000])
    stored = alice.call("job.submit", job={"code": "", "outputs": ["*"]})["id"]
    running = alice.call("job.submit", job=SLEEP)["id"]
    alice.call("job.wait", id=stored)

    for job in (stored, running):
        for method in ("job.wait", "job.cancel", "job.delete"):
            assert refusal(bob.call, method, id=job).reason == "not_found"
    assert refusal(bob.call, "artifact.read", id=stored, path="main.py").reason == "not_found"
    assert bob.call("job.list")["jobs"] == []
    for client, sees in ((bob, False), (alice, True), (admin, True)):
        client.call("audit.subscribe", after=0, follow=False)
        assert bool(client.notifications) == sees
    assert admin.call("artifact.read", id=stored, path="main.py")["eof"]
    assert "by an admin" in admin.call("job.cancel", id=running)["message"]


def test_the_socket_is_for_root_and_its_group(daemon):
    assert daemon.socket.stat().st_mode & 0o777 == 0o660


@pytest.mark.parametrize(
    ("job", "field", "words"),
    [
        ({}, "/code", "either code or argv"),
        ({"code": "", "argv": ["a"]}, "/argv", "together"),
        ({"code": 1}, "/code", "must be a string"),
        ({"code": {"path": "/etc/passwd"}}, "/code/path", "only in a job file"),
        ({"code": "", "output": []}, "/output", 'did you mean "outputs"'),
        ({"code": "", "limits": {"memory": 1}}, "/limits/memory", 'did you mean "memory_mib"'),
        ({"code": "", "limits": {"wall_s": "5"}}, "/limits/wall_s", "must be a number"),
        ({"code": "", "limits": {"wall_s": 0}}, "/limits/wall_s", "at least"),
        ({"code": "", "files": {"../x": ""}}, "/files/..~1x", "leave /workspace"),
        ({"code": "", "files": {"main.py": ""}}, "/files/main.py", "together with code"),
        ({"code": "", "stdin": {"base64": "?"}}, "/stdin/base64", "not base64"),
        ({"code": "", "env": {"N": 1}}, "/env/N", "must be a string"),
        ({"argv": "ls -l"}, "/argv", "must be a list"),
        ({"code": "", "classification": "secret"}, "/classification", "confidential"),
        *(({"code": "", "deadline": time}, "/deadline", "RFC 3339") for time in NOT_TIMES),
        ({"code": "", "files": {"f": {"upload": True, "size": 1, "sha256": "0"}}}, "/files/f/sha256", "64"),
    ],
)
def test_a_wrong_job_is_told_its_field_and_cause(client, job, field, words):
    for method in ("job.run", "job.submit", "job.check"):
        refused = refusal(client.call, method, job=job)
        assert (refused.reason, refused.field, refused.code) == ("invalid_request", field, -32602)
        assert words in refused.message


@pytest.mark.parametrize(
    ("line", "reason", "words"),
    [
        (b"{not json", "invalid_request", "not valid JSON"),
        (b'"\xff"', "invalid_request", "UTF-8"),
        (b"[]", "invalid_request", "one request a line"),
        (b'{"id":1,"method":"daemon.info"}', "invalid_request", "/jsonrpc"),
        (b'{"jsonrpc":"2.0","id":1,"id":2}', "invalid_request", "twice"),
        (b'{"jsonrpc":"2.0","id":1,"method":"job.rn"}', "invalid_request", 'did you mean "job.run"'),
        (b'{"jsonrpc":"2.0","id":1,"method":"job.run"}', "invalid_request", "/job is missing"),
        (b'{"jsonrpc":"2.0","id":1,"method":"job.run","params":[1]}', "invalid_request", "must be an object"),
        (b'{"jsonrpc":"2.0","id":1,"method":"job.run","params":{"envelope":{}}}', "invalid_request", "payloadType"),
        (b"[" * 65 + b"]" * 65, "too_large", "64 levels"),
        (b'"' + b"x" * (64 << 20) + b'"', "too_large", "64 MiB"),
    ],
    ids=lambda value: value[:20] if isinstance(value, bytes) else "",
)
def test_a_bad_message_gets_an_error_and_the_connection_lives(client, line, reason, words):
    client.socket.sendall(line + b"\n")
    refused = Refused(client.receive()["error"])
    client.answers.clear()
    assert refused.reason == reason
    assert words in refused.message
    assert client.output_of("print(1)") == "1\n"


@pytest.mark.parametrize("value", [json.loads("[" * 64 + "]" * 64), "x" * (64 << 20)], ids=["deep", "long"])
def test_a_message_past_a_limit_is_refused_under_its_own_id(client, value):
    assert refusal(client.run, "", stdin=value).reason == "too_large"


def test_one_caller_has_a_bounded_number_of_subscriptions(start_daemon):
    own = start_daemon()
    for _ in range(16):
        own.client.call("audit.subscribe")
    assert refusal(own.client.call, "audit.subscribe").reason == "busy"
    own.connect(BOB).call("audit.subscribe")


def test_a_message_as_people_type_it(client):
    client.socket.sendall(b'\xef\xbb\xbf{"jsonrpc": "2.0", "id": "x", "method": "daemon.info"}\r\n\r\n \n')
    assert client.answer("x")["caller"] == {"uid": 0, "user": "root"}
    assert client.output_of("print(1)") == "1\n"
    assert client.answers == {}
