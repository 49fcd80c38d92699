"""With default settings, work holds only the CPUs that it uses, and other work cannot make it time out."""

import contextlib
import os
import signal
import time
from pathlib import Path

import pytest
from harness import SHIPPED, SLEEP, SLOWNESS, SPARES, descendants_of, eventually

ALICE, BOB = 61001, 61002
ONE_CPU = {"budget": {"cpus": 1, "memory_mib": 8192}}
LONG = {"wall_s": 600}
ASLEEP = "import time; print('up', flush=True); time.sleep(300)"
AWAIT_SIGNAL = """import signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print('up', flush=True)
signal.sigwait([signal.SIGUSR1])
"""
SPIN = "import time; print('up', flush=True)\nwhile time.process_time() < 60: pass"


def computing_for(seconds):
    return f"import time\nend = time.process_time() + {seconds}\nwhile time.process_time() < end: pass"


def stats(client):
    return client.call("daemon.stats")


def waiting_for(client):
    return [entry.get("waiting_for") for entry in client.call("job.list")["jobs"] if entry["state"] == "queued"]


def on_one_cpu(daemon):
    """So that work competes on a host of any size. Linux 6.1 would undo a taskset, as the daemon changes cgroups."""
    eventually(lambda: stats(daemon.client)["pools"][0]["ready"] == SPARES)
    for pid in set(descendants_of(daemon.process.pid)) - {daemon.supervisor()}:
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(pid, [min(os.sched_getaffinity(0))])
    return daemon


def start_spinning(client):
    """Gives its id once it is plainly no job that waits."""
    code = computing_for(1) + "\n" + SPIN
    return client.start({"code": code, "limits": LONG})[1]


@pytest.mark.in_vm
def test_what_waits_holds_no_cpu(start_daemon):
    client = start_daemon(config=ONE_CPU).client
    client.start({"code": ASLEEP, "limits": LONG})
    client.open().start("session.run", code=ASLEEP, **LONG)
    client.open().start("session.exec", argv=["sh", "-c", "echo up; sleep 300"], **LONG)
    for method, job in (("job.run", {"code": ""}), ("session.open", {})):
        client.send(method, job={**job, "files": {"stalled": {"upload": True, "size": 1}}})
        client.await_notification("job.upload")

    assert client.output_of("print(1)") == "1\n"
    assert client.open().value_of("1 + 1") == "2"
    eventually(lambda: (now := stats(client))["cpus"] == 0 and now["running"] == 5)


def test_what_computes_keeps_its_caller_s_next_job_waiting_but_not_a_file_or_another_caller(start_daemon):
    own = start_daemon(config=ONE_CPU)
    alice = own.connect(ALICE)
    session = alice.open()
    spinning = start_spinning(alice)
    queued = alice.call("job.submit", job={"code": ""})

    session.call("session.write", path="f", content="x")
    assert own.connect(BOB).output_of("print(1)") == "1\n"
    assert waiting_for(alice) == ["cpu"]
    assert "queued:cpu" in own.sbx("ps").stdout
    alice.call("job.cancel", id=spinning)
    assert alice.call("job.wait", **queued)["status"] == "ok"


def test_a_queued_job_says_what_it_waits_for(start_daemon):
    policies = {
        "default": SHIPPED["default"],
        "single": {**SHIPPED["default"], "per_caller": {"running": 1}},
        "approved": {**SHIPPED["default"], "approve": ["run"]},
    }
    client = start_daemon(policies, {"budget": {"cpus": 4, "memory_mib": 1024}}).client
    client.start({**SLEEP, "policy": "single"})
    for job in ({"policy": "single"}, {"policy": "approved"}, {"limits": {"memory_mib": 1024}}):
        client.call("job.submit", job={"code": "", **job})
    assert waiting_for(client) == ["per_caller", "approval", "memory"]
    client.call("admin.pause")
    assert waiting_for(client) == ["admission_paused", "approval", "admission_paused"]


def test_one_caller_can_use_all_of_a_large_host(start_daemon):
    client = start_daemon(config={"budget": {"cpus": 64, "memory_mib": 65536}}).client
    (policy,) = client.call("daemon.info")["policies"]
    assert policy["per_caller"] == {"running": 256, "queued": 64_000, "sessions": 8192}
    for _ in range(24):
        client.call("job.submit", job=SLEEP)
    assert (stats(client)["running"], stats(client)["queued"]) == (24, 0)


@pytest.mark.in_vm
def test_background_work_is_counted_and_yields_to_a_job(start_daemon):
    own = on_one_cpu(start_daemon(config=ONE_CPU))
    client = own.client
    sessions = [client.open() for _ in range(6 if SLOWNESS == 1 else 2)]
    for session in sessions:
        session.call("process.start", argv=["timeout", "300", "sh", "-c", "while :; do :; done"])
    eventually(lambda: (now := stats(client))["cpus"] >= now.get("background_cpus", 0) > 0.05)

    def cpu_ticks_of_background():
        processes = [Path(f"/proc/{pid}/stat").read_text().split() for pid in spinners]
        return sum(int(fields[13]) + int(fields[14]) for fields in processes)

    def find_spinners():
        found = [pid for pid in descendants_of(own.process.pid) if command_of(pid).startswith("sh\0-c\0while")]
        return len(found) == len(sessions) and found

    spinners = eventually(find_spinners)
    request, _ = client.start({"code": "print('up', flush=True)\n" + computing_for(1), "limits": {"wall_s": 3}})
    before = cpu_ticks_of_background()
    result = client.answer(request)
    assert result["status"] == "ok"
    # With a fair share they would have had the job's 100 ticks each.
    assert cpu_ticks_of_background() - before < 50


def command_of(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_text()
    except OSError:
        return ""


@pytest.mark.in_vm
def test_sleepers_that_wake_together_are_not_charged_for_each_other(start_daemon):
    own = on_one_cpu(start_daemon(config=ONE_CPU))
    code = AWAIT_SIGNAL + computing_for(0.3)
    sessions = [own.client.open() for _ in range(10)]
    requests = [session.start("session.run", code=code, **LONG) for session in sessions]
    wake(own, len(sessions))
    for request in requests:
        usage = own.client.answer(request)["usage"]
        # Each took about 3 s from the signal on, of which it would have needed 0.3 alone.
        assert usage["stalled_ms"] > 1500


@pytest.mark.in_vm
def test_jobs_that_share_a_cpu_do_not_time_out(start_daemon):
    client = on_one_cpu(start_daemon(config={"budget": {"cpus": 10}})).client
    job = {"code": computing_for(0.4), "limits": {"wall_s": 1.5}}
    results = [client.answer(request) for request in [client.send("job.run", job=job) for _ in range(SPARES)]]
    assert [result["status"] for result in results] == ["ok"] * SPARES
    assert max(result["usage"]["wall_ms"] for result in results) > 1500


def test_a_caller_whose_jobs_wait_leaves_memory_for_another(start_daemon):
    own = start_daemon(config={"budget": {"cpus": 1, "memory_mib": 4096}})
    alice = own.connect(ALICE)
    for _ in range(8):
        alice.call("job.submit", job={"code": ASLEEP, "limits": LONG})
    eventually(lambda: waiting_for(alice) == ["memory"])
    assert own.connect(BOB).output_of("print(1)") == "1\n"


@pytest.mark.in_vm
def test_a_job_s_own_processes_and_limit_do_not_stop_its_clock(start_daemon):
    client = on_one_cpu(start_daemon(config={"budget": {"cpus": 4}})).client
    crowd = "import os\nfor _ in range(3): os.fork()\n" + computing_for(5)
    for code, cpus in ((crowd, 4), (crowd, 0.2)):
        result = client.run(code, limits={"wall_s": 0.5, "cpus": cpus})
        assert result["status"] == "timeout"
        assert result["usage"]["cpu_ms"] < 1000 * min(cpus, 1) + 100 * SLOWNESS


@pytest.mark.parametrize("method", ["job.run", "session.run", "session.exec"])
def test_verdicts_hold_though_the_supervisor_was_stalled(start_daemon, method):
    own = start_daemon(config={"budget": {"cpus": 8, "memory_mib": 8192}})
    client = own.client
    wall_s = 3

    # Each waits for a signal, so that it cannot end before the supervisor has stopped.
    def prepare(code, wall_s, **limits):
        code = AWAIT_SIGNAL + code
        if method == "job.run":
            return lambda: client.start({"code": code, "limits": {"wall_s": wall_s, **limits}})[0]
        session = client.open(limits=limits)
        program = {"code": code} if method == "session.run" else {"argv": ["python3", "-c", code]}
        return lambda: session.start(method, wall_s=wall_s, **program)

    # The one that must end in time starts last.
    starts = [prepare(computing_for(0.8), 60, cpu_s=0.5), prepare("time.sleep(3.3)", wall_s), prepare("", wall_s)]
    requests = [start() for start in starts]
    os.kill(own.supervisor(), signal.SIGSTOP)
    try:
        wake(own, len(requests))
        time.sleep(4)
    finally:
        os.kill(own.supervisor(), signal.SIGCONT)
    assert [client.answer(request)["status"] for request in requests] == ["cpu_limit", "timeout", "ok"]


def wake(daemon, count):
    """Those that run AWAIT_SIGNAL."""

    def is_waiting(pid):
        try:
            return "sigtimedwait" in Path(f"/proc/{pid}/wchan").read_text()
        except OSError:
            return False

    def find_all():
        found = [pid for pid in descendants_of(daemon.process.pid) if is_waiting(pid) and "python" in command_of(pid)]
        return len(found) == count and found

    for pid in eventually(find_all):
        os.kill(pid, signal.SIGUSR1)
