"""sbx batch --nats, sbx worker, and the messages between them, while nothing fails."""

import base64
import hashlib
import json
import os
import random
import shutil
import signal
import subprocess
import time

import pytest
from conftest import new_folder
from fleets import Fleet, cause_of, lines_of, parsed, runs_on, sha256, sleeper
from harness import SBX, SHIPPED, Daemon, eventually, sbx
from nats import make_key

POLICIES = {"default": SHIPPED["default"], "v1.2": SHIPPED["default"], "spare": SHIPPED["default"]}


@pytest.fixture(scope="module")
def fleet(host):
    """With one worker, on a server whose messages hold 64 KiB."""
    with Fleet(new_folder(), lambda *arguments: Daemon(new_folder(), *arguments)) as made:
        made.callback(shutil.rmtree, made.folder)
        made.start_server("max_payload: 64KB")
        made.daemon = made.add_daemon(POLICIES)
        made.callback(shutil.rmtree, made.daemon.folder)
        made.callback(made.daemon.stop)
        made.worker = made.add_worker(made.daemon, "--policy", "default", "--policy", "v1.2")
        eventually(lambda: made.worker.log().count("taking jobs") == 2)
        yield made


def test_a_batch_prints_what_the_local_one_prints(fleet, folder):
    (folder / "my data.txt").write_text("from a file")
    jobs = [
        sleeper(0.2),
        {"code": "print(open('a').read())", "files": {"a": {"path": "my data.txt"}}},
        {"code": "1 / 0", "policy": "v1.2", "labels": {"n": "3"}},
        {"code": "print(1)", "limits": {"wall_s": 1e6}},
        {"cod": "print(1)"},
        {"code": {"path": "missing.py"}},
        [1],
    ]
    text = "\N{ZERO WIDTH NO-BREAK SPACE}" + lines_of(*jobs).replace("\n", "\r\n\r\n") + "{not json\n" + '{"code": ""}'
    (folder / "jobs.jsonl").write_text(text)

    def essence(done):
        answers = parsed(done.stdout)
        shown = [{name: value for name, value in each.items() if name not in ("id", "usage")} for each in answers]
        for each in shown:
            each["contract"] = {**each.get("contract", {}), "signer": None, "deadline": None}
        return shown, done.stderr, done.returncode

    through_nats = essence(fleet.batch(folder / "jobs.jsonl"))
    assert through_nats == essence(fleet.daemon.sbx("batch", folder / "jobs.jsonl"))
    assert through_nats[1:] == ("sbx: 9 done, 1 error, 3 ok, 5 refused\n", 125)


def test_a_program_can_write_a_job_and_wait_for_its_result(fleet):
    command = [SBX, "batch", "-", "--nats", fleet.server.url, "--key", fleet.key]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as batch:
        for number in range(3):
            batch.stdin.write(lines_of({"code": f"print({number})"}))
            assert json.loads(batch.stdout.readline())["stdout"] == f"{number}\n"
    assert batch.returncode == 0


def test_envelopes_pass_through_and_plain_jobs_need_a_key(fleet):
    lines = fleet.sign({"code": "print(7)"}).decode() + "\n" + lines_of({"code": "print(8)"})
    signed, plain = parsed(sbx("batch", "-", "--nats", fleet.server.url, input=lines).stdout)
    assert signed["stdout"] == "7\n"
    assert cause_of(plain) == ("unauthorized", "/envelope") and "--key" in plain["error"]["message"]


def test_the_local_batch_takes_envelopes_too(fleet):
    line = fleet.sign({"code": "print(7)"}).decode() + "\n"
    first, again = parsed(fleet.daemon.sbx("batch", "-", "-j", "1", input=line * 2).stdout)
    assert (first["stdout"], cause_of(again)) == ("7\n", ("unauthorized", "/nonce"))
    (refused,) = parsed(fleet.daemon.sbx("batch", "-", "--policy", "spare", input=line).stdout)
    assert "--policy cannot change a signed job" in refused["error"]["message"]


def test_jobs_files_results_and_artifacts_may_be_larger_than_a_message(fleet, folder):
    content = random.randbytes(1_200_000)
    (folder / "big.bin").write_bytes(content)
    (folder / "input.txt").write_text("i" * 200_000)
    code = "import sys; open('out', 'wb').write(open('big', 'rb').read()[::-1]); print(sys.stdin.read() * 2)"
    jobs = [
        {"code": code, "files": {"big": {"path": "big.bin"}}, "stdin": {"path": "input.txt"}, "outputs": ["out"]},
        {"code": "open('out', 'w').write('small')", "outputs": ["out"]},
    ]
    (folder / "jobs.jsonl").write_text(lines_of(*jobs))
    large, _ = parsed(fleet.batch(folder / "jobs.jsonl", "-o", folder / "out").stdout)
    assert large["stdout"] == "i" * 400_000 + "\n"
    assert large["artifacts"] == [{"path": "out", "size": len(content), "sha256": sha256(content[::-1])}]
    saved = {path.name: path.read_bytes() for path in (folder / "out").iterdir()}
    assert saved == {sha256(each): each for each in (content[::-1], b"small")}
    metadata = fleet.object_metadata(sha256(content))
    assert metadata["digest"] == "SHA-256=" + base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode()
    assert (metadata["size"], metadata["chunks"]) == (len(content), 19)
    assert fleet.daemon.client.call("daemon.stats")["store"]["jobs"] == 0


def test_another_producer_gets_one_result_however_often_it_sends_a_job(fleet):
    fleet.put_object(sha256(b"data"), b"data")
    upload = {"upload": True, "size": 4, "sha256": sha256(b"data")}
    envelope = fleet.sign({"code": "import time; time.sleep(0.2); print(open('a').read())", "files": {"a": upload}})
    before = runs_on(fleet.daemon)
    job_id = fleet.queue(envelope)
    fleet.queue(envelope)
    answer = fleet.answer_to(job_id)
    assert answer["result"]["stdout"] == "data\n"
    fleet.queue(envelope)
    fleet.await_empty_queue()
    with fleet.nats() as nats:
        assert "error" in json.loads(nats.request(f"sbx.results.{job_id}", b"{}").body)
    assert (fleet.stored(job_id), runs_on(fleet.daemon)) == (answer, before + 1)


def test_a_job_cannot_take_the_result_of_another(fleet):
    honest, other = fleet.sign({"code": "print('honest')"}), fleet.sign({"code": "print('other')"})
    assert fleet.answer_to(fleet.queue(other, claimed_id=sha256(honest)))["result"]["stdout"] == "other\n"
    assert fleet.answer_to(fleet.queue(honest))["result"]["stdout"] == "honest\n"


def test_what_is_stored_under_the_wrong_id_is_not_taken_for_a_result(fleet):
    envelope = fleet.sign({"code": "print(1)"})
    misplaced = json.dumps({"job": "0" * 64, "result": {"status": "ok"}}).encode()
    with fleet.nats() as nats:
        nats.request(f"sbx.results.{sha256(envelope)}", misplaced, {"Sbx-Version": 1})
    (answer,) = fleet.run(json.loads(envelope))
    assert "is not a result of that job" in answer["error"]["message"]


def test_a_job_that_can_never_run_ends_with_an_error(fleet, folder):
    def with_upload(name, size=4):
        return fleet.sign({"code": "print(1)", "files": {"a": {"upload": True, "size": size, "sha256": name}}})

    job = {"code": "print(1)"}
    altered = {**json.loads(fleet.sign(job)), "payload": json.loads(fleet.sign(job))["payload"]}
    fleet.put_object(sha256(b"true"), b"fake")
    fleet.put_object(sha256(b"tiny"), b"tiny")
    before = runs_on(fleet.daemon)
    expected = {
        fleet.queue(b"{not json"): "invalid_request",
        fleet.queue(b""): "invalid_request",
        fleet.queue(b"[" * 10_000): "invalid_request",
        fleet.queue(json.dumps(job).encode()): "invalid_request",
        fleet.queue(fleet.sign(job), version=2): "invalid_request",
        fleet.queue(fleet.sign({**job, "policy": "spare"})): "invalid_request",
        fleet.queue(fleet.sign(job, make_key(folder, "stranger"))): "unauthorized",
        fleet.queue(json.dumps(altered).encode()): "unauthorized",
        fleet.queue(fleet.sign({**job, "deadline": "2020-01-01T00:00:00Z"})): "expired",
        fleet.queue(with_upload(sha256(b"gone"))): "not_found",
        fleet.queue(with_upload(sha256(b"true"))): "unavailable",
        fleet.queue(with_upload(sha256(b"tiny"), 3)): "unavailable",
        fleet.queue(with_upload(sha256(b"tiny"), 5)): "unavailable",
    }
    assert [cause_of(fleet.answer_to(job_id))[0] for job_id in expected] == list(expected.values())
    fleet.await_empty_queue()
    assert runs_on(fleet.daemon) == before


def test_a_policy_that_no_worker_has_is_an_error_and_holds_up_no_other(fleet):
    answers = fleet.run(*({"code": "print(1)", "policy": name} for name in ("spare", "default", "a b.>", "spare")))
    assert answers[1]["stdout"] == "1\n"
    causes = [cause_of(answers[index]) for index in (0, 2, 3)]
    assert causes == [("not_found", "/policy"), ("invalid_request", "/policy"), ("not_found", "/policy")]
    assert fleet.count("sbx_jobs") == 0


def test_an_artifact_is_saved_only_under_its_own_hash(fleet, folder):
    (result,) = fleet.run({"code": "open('a', 'w').write('true')", "outputs": ["a"]})
    result["artifacts"][0]["content"] = "false"
    envelope = fleet.sign({"code": ""})
    fleet.forge(envelope, f'"result": {json.dumps(result)}')
    done = fleet.batch("-", "-o", folder / "out", input=envelope.decode())
    assert (done.returncode, "has another hash" in done.stderr, os.listdir(folder / "out")) == (125, True, [])


def test_a_display_with_very_many_keys_passes(fleet):
    """The usual parser would need longer for it than a test may take."""
    (result,) = fleet.run({"code": "display({'application/json': {f'{n:06}': 0 for n in range(250_000)}}, raw=True)"})
    assert len(result["displays"][0]["data"]["application/json"]) == 250_000


def test_two_runs_of_a_batch_that_start_together_share_its_results(fleet):
    before = runs_on(fleet.daemon)
    fleet.server.process.send_signal(signal.SIGSTOP)
    try:
        runs = [fleet.start_batch(sleeper(1), options=["--name", "twins"]) for _ in range(4)]
        time.sleep(0.2)
    finally:
        fleet.server.process.send_signal(signal.SIGCONT)
    assert [fleet.outputs_of(run) for run in runs] == [["slept\n"]] * 4
    assert runs_on(fleet.daemon) == before + 1


@pytest.mark.parametrize("source", ["file", "named pipe"])
def test_an_interrupted_batch_resumes_and_a_finished_one_runs_anew(fleet, source):
    jobs = [{"code": f"import os; print({number}, os.urandom(8).hex())"} for number in range(8)]
    jobs[4] = {"code": "print('x' * 200_000)"}  # fills the pipe, so the batch cannot end before the signal
    name = ["--name", "step 1"] if source == "named pipe" else []
    before = runs_on(fleet.daemon)
    batch = fleet.start_batch(*jobs, options=["-j", "2", *name])
    first = [json.loads(batch.stdout.readline()) for _ in range(3)]
    batch.send_signal(signal.SIGINT)
    assert batch.wait() == -signal.SIGINT

    def run_again():
        return fleet.batch("-", *name, input=lines_of(*jobs)) if name else fleet.batch(fleet.folder / "jobs.jsonl")

    resumed = run_again()
    assert "resuming" in resumed.stderr
    assert (parsed(resumed.stdout)[:3], len(parsed(resumed.stdout))) == (first, 8)
    assert runs_on(fleet.daemon) == before + 8
    anew = run_again()
    assert anew.stderr == "" and parsed(anew.stdout)[0]["stdout"] != first[0]["stdout"]


def test_a_worker_pulls_only_what_its_daemon_has_room_for(fleet):
    def held_when_full(limits, running):
        batch = fleet.start_batch(*[{**sleeper(25), "limits": limits}] * (running + 2))
        eventually(lambda: fleet.daemon.client.call("daemon.stats")["running"] == running)
        eventually(lambda: fleet.count("sbx_jobs") == running + 2)
        with fleet.nats() as nats:
            consumer = nats.api("CONSUMER.INFO.sbx_jobs.default")
        while batch.poll() is None:
            for job in fleet.daemon.client.call("job.list")["jobs"]:
                fleet.daemon.client.call("job.cancel", id=job["id"])
        assert {result["status"] for result in parsed(batch.stdout.read())} == {"cancelled"}
        fleet.await_empty_queue()
        return consumer["num_ack_pending"], consumer["num_waiting"]

    # The budget is 4 CPUs and 8,192 MiB.
    assert held_when_full({"memory_mib": 4096}, 2) == (2, 0)
    assert held_when_full({}, 4) == (4, 0)


def test_a_worker_listens_on_no_port(fleet):
    listening = subprocess.check_output(["ss", "--listening", "--processes", "--numeric", "--tcp", "--udp"], text=True)
    assert f"pid={fleet.server.process.pid}," in listening
    assert f"pid={fleet.worker.process.pid}," not in listening


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["worker"], 2, "--nats is required"),
        (["worker", "--nats", "http://127.0.0.1"], 1, "nats:// or tls://"),
        (["worker", "--nats", "nats://user:sec,ret@127.0.0.1:1"], 1, "put a password that has one in --nats-login"),
        (["worker", "--nats", "URL", "--fleet", "a.b"], 1, "--fleet must be"),
        (["worker", "--nats", "URL", "--nats-creds", "/missing"], 1, "/missing"),
        (["batch", "/missing", "--nats", "URL"], 125, "/missing"),
        (["batch", os.devnull, "--nats", "URL", "--key", os.devnull], 125, "sbx keygen"),
        (["batch", os.devnull, "--nats", "URL", "--standalone"], 125, "--standalone"),
    ],
)
def test_a_wrong_command_names_its_cause(fleet, arguments, code, cause):
    done = sbx(*(fleet.server.url if word == "URL" else word for word in arguments))
    assert (done.returncode, cause in done.stderr) == (code, True), done.stderr
