"""Each job has one right result when workers, daemons or the server go away."""

import datetime
import json
import signal
import subprocess

import pytest
from fleets import Fleet, cause_of, lines_of, parsed, runs_on, sleeper
from harness import IMAGES, PATIENCE_S, REPOSITORY, eventually

QUICK = ("--redeliver-after", "1")
HELLO = {"code": "print('hello')"}
# It is slow only under SLOW, so a test can interrupt its first run and need not wait for the second.
NAP = {"code": "import os, time; time.sleep(int(os.getenv('NAP', 0))); print('woke')"}
FAST = {"image": "python"}
SLOW = {**FAST, "env": {"set": {"NAP": "25"}}}


@pytest.fixture
def fleet(folder, start_daemon):
    with Fleet(folder, start_daemon) as made:
        made.start_server()
        yield made


def await_run(daemon, count=1):
    eventually(lambda: runs_on(daemon) >= count)


def test_every_job_has_one_right_result_when_a_worker_and_the_server_are_killed():
    command = [REPOSITORY / "tools/fleet_trial.py", "--jobs", "200", "--image-dir", IMAGES]
    done = subprocess.run(["/usr/bin/python3", "-B", *command], capture_output=True, text=True, timeout=3 * PATIENCE_S)
    assert "200 jobs have one right result each" in done.stdout, done.stderr


def test_a_long_job_is_kept_alive_and_ends_before_its_worker_stops(fleet):
    first = fleet.add_daemon()
    worker = fleet.add_worker(first, "--redeliver-after", "2")
    batch = fleet.start_batch(sleeper(3.5))
    await_run(first)
    worker.process.terminate()
    second = fleet.add_daemon()
    fleet.add_worker(second)
    assert fleet.outputs_of(batch) == ["slept\n"]
    assert (worker.process.wait(PATIENCE_S), runs_on(second), fleet.count("sbx_jobs")) == (0, 0, 0)


def test_a_job_that_meets_the_replay_guard_waits_for_another_daemon(fleet):
    first, second = fleet.add_daemon({"default": SLOW}), fleet.add_daemon(budget={"cpus": 1, "memory_mib": 1024})
    fleet.add_worker(second, *QUICK)
    fleet.queue(fleet.sign(sleeper(25)))
    await_run(second)
    worker = fleet.add_worker(first)
    job_id = fleet.queue(fleet.sign(NAP))
    await_run(first)
    worker.kill()
    worker = fleet.add_worker(first)
    eventually(lambda: "its nonce is spent here" in worker.log())
    assert fleet.stored(job_id) is None
    second.client.call("job.cancel", id=second.client.call("job.list")["jobs"][0]["id"])
    assert fleet.answer_to(job_id)["result"]["stdout"] == "woke\n"


def test_with_no_other_daemon_an_envelope_gets_the_replay_error_and_a_plain_job_is_signed_again(fleet):
    daemon = fleet.add_daemon({"default": SLOW})
    worker = fleet.add_worker(daemon, "--drain", "0")
    batch = fleet.start_batch(json.loads(fleet.sign(NAP)), NAP)
    await_run(daemon, 2)
    worker.stop()
    assert (fleet.count("sbx_jobs"), fleet.count("sbx_results")) == (2, 0)
    daemon.write_policy("default", FAST)
    daemon.reload()
    fleet.add_worker(daemon)
    envelope, plain = parsed(batch.communicate(timeout=PATIENCE_S)[0])
    assert (cause_of(envelope), plain["stdout"]) == (("unauthorized", "/nonce"), "woke\n")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_end_of_a_daemon_is_not_the_result_of_its_job(fleet, ending):
    first, second = fleet.add_daemon({"default": SLOW}), fleet.add_daemon()
    worker = fleet.add_worker(first)
    job_id = fleet.queue(fleet.sign(NAP))
    await_run(first)
    first.process.send_signal(ending)
    eventually(lambda: "goes back to the queue" in worker.log())
    fleet.add_worker(second)
    assert fleet.answer_to(job_id)["result"]["stdout"] == "woke\n"
    first.process.wait()
    first.start()  # which removes what a killed daemon has left


def test_jobs_wait_while_the_daemon_is_paused_or_down(fleet):
    daemon = fleet.add_daemon()
    worker = fleet.add_worker(daemon, "--attempts", "1")
    daemon.client.call("admin.pause")
    batch = fleet.start_batch(*[HELLO] * 3)
    eventually(lambda: "the daemon is paused" in worker.log() and fleet.count("sbx_jobs") >= 3)
    daemon.stop()
    eventually(lambda: str(daemon.socket) in worker.log())
    assert fleet.count("sbx_results") == 0
    daemon.start()
    daemon.client.call("admin.resume")
    assert fleet.outputs_of(batch) == ["hello\n"] * 3


def test_a_job_that_is_too_large_for_one_host_runs_on_another(fleet):
    small = fleet.add_daemon(budget={"cpus": 1, "memory_mib": 600})
    large = fleet.add_daemon(budget={"cpus": 1, "memory_mib": 2048})
    fleet.add_worker(small)
    fleet.add_worker(large)
    *fitting, too_large = fleet.run(*({**HELLO, "limits": {"memory_mib": mib}} for mib in (1024, 1024, 4096)))
    assert [result["stdout"] for result in fitting] == ["hello\n"] * 2
    assert cause_of(too_large) == ("unavailable", "/limits/memory_mib")


def test_a_job_that_is_lost_too_often_ends_with_an_error(fleet):
    daemon = fleet.add_daemon()
    fleet.add_worker(daemon, *QUICK).kill()
    job_id = fleet.queue(fleet.sign(HELLO))
    with fleet.nats() as nats:
        for _ in range(2):
            assert nats.request("$JS.API.CONSUMER.MSG.NEXT.sbx_jobs.default").reply.startswith("$JS.ACK.")
    fleet.add_worker(daemon, "--attempts", "2")
    assert "was lost 2 times" in fleet.answer_to(job_id)["error"]["message"]
    fleet.await_empty_queue()
    assert runs_on(daemon) == 0


def test_a_job_is_acknowledged_only_when_its_result_is_stored(fleet):
    daemon = fleet.add_daemon()
    worker = fleet.add_worker(daemon)
    with fleet.nats() as nats:
        config = nats.api("STREAM.INFO.sbx_results")["config"]
        nats.api("STREAM.UPDATE.sbx_results", **{**config, "max_bytes": 100})
        job_id = fleet.queue(fleet.sign(HELLO))
        eventually(lambda: "is not stored yet" in worker.log())
        assert fleet.count("sbx_jobs") == 1
        nats.api("STREAM.UPDATE.sbx_results", **config)
    assert fleet.answer_to(job_id)["result"]["stdout"] == "hello\n"
    fleet.await_empty_queue()


def test_a_batch_whose_workers_have_gone_says_so_and_ends_at_the_deadline(fleet):
    fleet.add_worker(fleet.add_daemon()).kill()
    deadline = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=1)
    done = fleet.batch("-", input=lines_of({**HELLO, "deadline": deadline.isoformat()}))
    assert (cause_of(json.loads(done.stdout)), done.returncode) == (("expired", "/deadline"), 125)
    assert 'has policy "default" ready; waiting' in done.stderr


def test_a_batch_ends_at_its_deadline_when_the_streams_have_gone(fleet):
    fleet.add_worker(fleet.add_daemon()).kill()
    batch = fleet.start_batch(HELLO, options=["--lifetime", "1"])
    eventually(lambda: fleet.count("sbx_jobs") == 1)
    with fleet.nats() as nats:
        nats.api("STREAM.DELETE.sbx_results")
    assert cause_of(json.loads(batch.communicate(timeout=PATIENCE_S)[0])) == ("expired", "/deadline")


def test_artifacts_wait_in_the_worker_while_nats_is_away(fleet):
    daemon = fleet.add_daemon()
    worker = fleet.add_worker(daemon)
    job = {"code": "import time; time.sleep(1); open('a', 'w').write('a' * 1_100_000)", "outputs": ["a"]}
    job_id = fleet.queue(fleet.sign(job))
    await_run(daemon)
    fleet.server.stop()
    eventually(lambda: "an artifact is not stored yet" in worker.log())
    fleet.server.start()
    (artifact,) = fleet.answer_to(job_id)["result"]["artifacts"]
    assert (fleet.object_metadata(artifact["sha256"])["size"], runs_on(daemon)) == (1_100_000, 1)


def test_old_results_and_objects_are_removed(fleet):
    fleet.add_worker(fleet.add_daemon(), "--keep", "3600")
    (result,) = fleet.run({"code": "open('a', 'w').write('a' * 2_000_000)", "outputs": ["a"]})
    assert (fleet.count("sbx_results"), fleet.object_metadata(result["artifacts"][0]["sha256"])["size"]) == (
        1,
        2_000_000,
    )
    fleet.add_worker(fleet.add_daemon(), "--keep", "1")
    eventually(lambda: fleet.count("sbx_results") + fleet.count("OBJ_sbx") == 0)
