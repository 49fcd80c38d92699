"""Input and artifacts of any size move in pieces, and the daemon never holds one whole."""

import hashlib
import json
import random
import subprocess

import pytest
from harness import PATIENCE_S, SBX, eventually, refusal, status_of

MIB = 1 << 20
UPLOAD = {"upload": True}
HASH_STDIN = "import hashlib, sys; print(hashlib.file_digest(sys.stdin.buffer, 'sha256').hexdigest())"


def next_upload(client):
    """The params that each job.write for it needs."""
    while not client.notifications:
        assert "error" not in client.receive()
    asked = client.notifications.pop(0)
    assert asked["method"] == "job.upload"
    return {"id": asked["params"]["id"], "path": asked["params"]["path"]}


def start_upload(client, **job):
    request = client.send("job.run", job=job)
    return request, next_upload(client)


def test_stdin_reaches_a_running_job_piece_by_piece(client):
    request, target = start_upload(client, code="import sys; print(sys.stdin.buffer.read())", stdin=UPLOAD)
    assert client.call("job.write", **target, offset=0, content="é") == {"open": True}
    assert client.call("job.write", **target, offset=2, content={"base64": "/w=="}) == {"open": True}
    assert client.call("job.write", **target, offset=3, content=b"\n\0{", eof=True) == {"open": False}
    assert client.answer(request)["stdout"] == "b'\\xc3\\xa9\\xff\\n\\x00{'\n"


def test_files_are_asked_for_in_turn_and_in_place_before_the_code_starts(client):
    script = b"#!/bin/sh\ncat a/b inline empty"
    files = {
        "a/b": {**UPLOAD, "size": 4},
        "empty": {**UPLOAD, "size": 0},
        "inline": "ef",
        "./run": {**UPLOAD, "size": len(script), "executable": True},
    }
    request, first = start_upload(client, argv=["./run"], files=files)
    assert client.call("job.write", **first, offset=0, content=b"ab") == {"open": True}
    assert client.call("job.write", **first, offset=2, content=b"cd") == {"open": False}
    second = next_upload(client)
    client.call("job.write", **second, offset=0, content=script)
    assert (first["path"], second["path"], client.answer(request)["stdout"]) == ("a/b", "./run", "abcdef")


@pytest.mark.parametrize(
    ("piece", "reason", "field"),
    [
        ({"offset": 1, "content": b"a"}, "invalid_request", "/offset"),
        ({"content": b"abcd"}, "invalid_request", "/content"),
        ({"content": b"a", "eof": True}, "invalid_request", "/content"),
        ({"content": {"raw": -1}}, "invalid_request", "/content/raw"),
        ({"content": b"a", "path": "other"}, "invalid_request", "/path"),
        ({"content": b"a", "path": None}, "invalid_request", "/path"),
        ({"content": b"a", "id": "job_absent"}, "not_found", "/id"),
        ({"content": "a" * (8 * MIB + 1)}, "too_large", "/content"),
        ({"content": b'{"jsonrpc": "2.0", "id": 0, "method": "daemon.info"}\n' * 200_000}, "too_large", "/content"),
    ],
    ids=range(9),
)
def test_a_wrong_piece_is_refused_and_the_upload_goes_on(client, piece, reason, field):
    request, target = start_upload(client, argv=["cat", "f"], files={"f": {**UPLOAD, "size": 3}})
    refused = refusal(client.call, "job.write", **{**target, "offset": 0, **piece})
    assert (refused.reason, refused.field) == (reason, field)
    client.call("job.write", **target, offset=0, content=b"abc")
    assert client.answer(request)["stdout"] == "abc"
    assert client.answers == {}


@pytest.mark.parametrize(
    ("method", "job", "words"),
    [
        ("job.run", {"files": {"f": UPLOAD}}, "/files/f/size"),
        ("job.run", {"files": {"f": {"text": "", "size": 1}}}, "only with upload"),
        ("job.run", {"files": {"f": {**UPLOAD, "size": 200 * MIB}}}, "disk_mib"),
        ("job.submit", {"stdin": UPLOAD}, "use job.run"),
    ],
)
def test_an_upload_that_cannot_work_is_refused_before_a_byte_is_sent(client, method, job, words):
    assert words in refusal(client.call, method, job={"code": "", **job}).message


def test_not_even_an_admin_writes_to_another_callers_job(daemon):
    owner = daemon.connect(uid=1234)
    request, target = start_upload(owner, argv=["cat"], stdin=UPLOAD)
    assert refusal(daemon.client.call, "job.write", **target, offset=0, content="root's").reason == "not_found"
    owner.call("job.write", **target, offset=0, content="own", eof=True)
    assert owner.answer(request)["stdout"] == "own"


def test_a_job_that_does_not_read_holds_its_writer_back(client):
    request, target = start_upload(client, code="import time; time.sleep(25)", stdin=UPLOAD)
    pieces = [client.send("job.write", **target, offset=n * 6 * MIB, content=bytes(6 * MIB)) for n in range(3)]
    assert refusal(client.answer, pieces.pop()).reason == "busy"
    client.call("job.cancel", id=target["id"])
    assert client.answer(request)["status"] == "cancelled"
    assert [client.answer(piece) for piece in pieces] == [{"open": False}] * 2


def test_a_caller_that_leaves_midway_runs_nothing(daemon):
    leaver = daemon.connect()
    _, target = start_upload(leaver, code="", files={"f": {**UPLOAD, "size": 9}})
    leaver.send("job.write", **target, offset=0, content={"raw": 9})
    leaver.close()
    eventually(lambda: daemon.events(target["id"])[-1].get("status") == "cancelled")
    assert [event["type"] for event in daemon.events(target["id"])] == ["job.accepted", "job.finished"]


def test_an_artifact_is_read_raw(client):
    result = client.run("open('f', 'wb').write(bytes(range(256)) * 8192)", outputs=["f"])
    piece = client.call("artifact.read", id=result["id"], path="f", offset=2 * MIB - 250, raw=True)
    assert piece == {"content": bytes(range(6, 256)), "size": 2 * MIB, "eof": True}


def test_sbx_moves_more_than_a_message_holds_and_the_daemon_stays_small(start_daemon, folder):
    own = start_daemon()
    own.client.run("")
    content = random.randbytes(MIB + 1) * 100
    (folder / "large").write_bytes(content)
    job = {
        "code": f"{HASH_STDIN}; import os; os.rename('in', 'out')",
        "stdin": {"path": "large"},
        "files": {"in": {"path": "large"}},
        "outputs": ["out"],
        "limits": {"artifacts_mib": 128},
    }
    (folder / "job.json").write_text(json.dumps(job))
    before_kib = int(status_of(own.supervisor())["VmHWM"].split()[0])
    ran = own.sbx("run", folder / "job.json", "-o", folder / "saved")
    assert (ran.stdout, ran.stderr) == (hashlib.sha256(content).hexdigest() + "\n", "")
    assert (folder / "saved/out").read_bytes() == content
    assert int(status_of(own.supervisor())["VmHWM"].split()[0]) - before_kib < 40 * 1024


@pytest.mark.parametrize(("count", "size"), [(400, 100_000), (12, 10 * MIB)])
def test_the_daemon_stays_small_after_a_burst(start_daemon, count, size):
    own = start_daemon()
    own.client.run("")

    def resident_mib():
        return int(status_of(own.supervisor())["VmRSS"].split()[0]) / 1024

    before = resident_mib()
    job = {"code": "", "files": {"f": "x" * size}}
    for request in [own.client.send("job.run", job=job) for _ in range(count)]:
        assert own.client.answer(request)["status"] == "ok"
    eventually(lambda: resident_mib() < before + 8)


def test_sbx_passes_stdin_on_as_it_comes(daemon):
    command = [SBX, "run", "--socket", daemon.socket, "-c", "import sys\nfor line in sys.stdin: print(int(line) + 1)"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for n in range(3):
            print(n, file=process.stdin, flush=True)
            assert process.stdout.readline() == f"{n + 1}\n"
    assert process.returncode == 0


def test_endless_stdin_ends_with_the_job(daemon):
    ran = daemon.sbx("run", "--stdin", "/dev/zero", "-c", "import sys; print(sys.stdin.buffer.read(2))")
    assert (ran.returncode, ran.stdout) == (0, "b'\\x00\\x00'\n")


def test_batch_uploads_for_each_job_its_own(daemon, folder):
    contents = [random.randbytes(MIB + n) for n in range(6)]
    for n, content in enumerate(contents):
        (folder / str(n)).write_bytes(content)
    jobs = [{"code": HASH_STDIN, "stdin": {"path": str(n)}, "files": {"f": {"path": str(n)}}} for n in range(6)]
    (folder / "jobs.jsonl").write_text("\n".join(map(json.dumps, jobs)))
    results = map(json.loads, daemon.sbx("batch", folder / "jobs.jsonl").stdout.splitlines())
    assert [result["stdout"].strip() for result in results] == [hashlib.sha256(each).hexdigest() for each in contents]


def test_a_file_that_shrinks_while_its_job_waits_is_an_error(start_daemon, folder):
    own = start_daemon(config={"budget": {"cpus": 1, "memory_mib": 1024, "strict": True}})
    _, blocker = own.client.start()
    (folder / "f").write_bytes(bytes(MIB))
    (folder / "job.json").write_text('{"code": "print(1)", "files": {"f": {"path": "f"}}}')
    command = [SBX, "run", "--socket", own.socket, folder / "job.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        eventually(lambda: own.client.call("daemon.stats")["queued"])
        (folder / "f").write_bytes(b"short")
        own.client.call("job.cancel", id=blocker)
        output, errors = process.communicate(timeout=PATIENCE_S)
    assert (process.returncode, output) == (125, "")
    assert "became shorter" in errors


def test_the_next_file_is_asked_for_only_when_a_slow_cell_has_room_for_it(client):
    files = {f"f{number}": {"upload": True, "size": 200_000} for number in range(100)}
    job = {"code": "import os; print(len(os.listdir()))", "files": files, "limits": {"cpus": 0.1}}
    request = client.send("job.run", job=job)
    writes = []
    for _ in files:
        asked = client.await_notification("job.upload")
        assert all(write in client.answers for write in writes)
        writes.append(client.send("job.write", id=asked["id"], path=asked["path"], offset=0, content=bytes(200_000)))
    assert [client.answer(write) for write in writes] == [{"open": False}] * len(files)
    assert client.answer(request)["stdout"] == "101\n"
