"""Whatever fails, each accepted job ends exactly once, and the daemon heals."""

import contextlib
import os
import resource
import signal
import subprocess
from collections import Counter

import pytest
from debugger import held
from harness import ON_A_SMALL_DISK, PATIENCE_S, SLEEP, SPARES, Refused, descendants_of, eventually, is_alive, status_of

ONE_CPU = {"budget": {"cpus": 1, "strict": True}}
BRIEF = {"code": "print('up')", "outputs": ["*"]}


def has_ended_each_job_once(daemon):
    events = daemon.events()
    accepted = Counter(event["job"] for event in events if event["type"] == "job.accepted")
    ended = Counter(event["job"] for event in events if event["type"] in ("job.finished", "job.lost"))
    assert accepted
    assert set(ended.values()) <= {1}
    return ended == accepted


def has_healed(daemon):
    assert daemon.connect().output_of("print(1)") == "1\n"
    eventually(lambda: has_ended_each_job_once(daemon))
    eventually(lambda: len(daemon.cells()) == SPARES)
    return eventually(lambda: daemon.clients[-1].call("daemon.stats")["pools"][0]["ready"] == SPARES)


def send_to_all(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


@pytest.fixture
def holds(start_daemon):
    """Closing it lets go of what is held, as happens before the daemons are stopped."""
    with contextlib.ExitStack() as stack:
        yield stack


def hold_a_job_at(stage, own, holds):
    """Holds the process that the stage waits for, and gives the job's id."""
    eventually(lambda: own.client.call("daemon.stats")["pools"][0]["ready"] == SPARES)
    before = own.helpers()
    if stage == "delivering":
        send_to_all(before["job"], signal.SIGSTOP)
    if stage in ("claiming", "collecting"):
        # The daemon would continue one that is only stopped.
        holds.enter_context(held(before["template" if stage == "claiming" else "init"]))
    if stage == "queued":
        own.client.start({"code": "import time; print('up'); time.sleep(1)"})
    job = {"claiming": {**BRIEF, "limits": {"disk_mib": 2}}, "running": SLEEP}.get(stage, BRIEF)
    job = own.client.call("job.submit", job=job)["id"]
    if stage == "claiming":
        eventually(lambda: own.helpers()["init"] > before["init"])
    if stage in ("running", "collecting"):
        eventually(lambda: own.events(job)[-1]["type"] == "job.started")
    if stage == "collecting":
        eventually(lambda: own.helpers()["job"] < before["job"])
    assert own.events(job)[-1]["type"] != "job.finished"
    return job


@pytest.mark.parametrize("victim", ["launcher", "supervisor", "cell maker", "template", "init", "job"])
@pytest.mark.parametrize("stage", ["queued", "claiming", "delivering", "running", "collecting"])
def test_sigkill(start_daemon, holds, stage, victim):
    own = start_daemon(config=ONE_CPU)
    job = hold_a_job_at(stage, own, holds)
    processes, cgroups = descendants_of(own.process.pid), own.cgroups()
    if stage == "queued" and victim in ("init", "job"):
        # Or the first death could let the job begin in a spare that is next to die.
        send_to_all(own.helpers()["job"], signal.SIGSTOP)
    send_to_all(own.helpers()[victim], signal.SIGKILL)

    if victim in ("launcher", "supervisor"):
        own.process.wait(PATIENCE_S)
        eventually(lambda: not any(map(is_alive, processes)))
        own.start()
        result = own.client.call("job.wait", id=job)
        # A supervisor can see the job's cell die before it sees that the launcher has.
        if victim == "supervisor" and stage != "queued":
            assert result["cause"] == "daemon_lost"
        assert result["status"] == "sandbox_error" or (stage, result["stdout"]) == ("queued", "up\n")
        assert not any(path.exists() for path in cgroups)
    else:
        # What is doomed stays stopped, or it could run ahead of its death.
        if (stage, victim) in (("claiming", "init"), ("claiming", "job"), ("collecting", "job")):
            holds.close()
        # A job that had not begun gets another cell.
        expected = "sandbox_error" if stage in ("running", "collecting") else "ok"
        if victim == "job":
            expected = "signaled" if stage == "running" else "ok"
        assert own.client.call("job.wait", id=job)["status"] == expected
    assert has_healed(own)


@pytest.mark.parametrize("victim", ["cell maker", "template"])
def test_jobs_go_on_while_a_killed_template_is_slow_to_die(start_daemon, holds, victim):
    own = start_daemon()
    eventually(lambda: own.client.call("daemon.stats")["pools"][0]["ready"] == SPARES)
    before = own.helpers()
    # Nothing reaps what a stopped debugger holds, so the cell maker cannot finish dying.
    holds.enter_context(held(before["init"])).send_signal(signal.SIGSTOP)
    send_to_all(before[victim], signal.SIGKILL)
    assert own.client.output_of("print(1)", limits={"disk_mib": 2}) == "1\n"
    assert all(status_of(pid) for pid in before["cell maker"])
    holds.close()
    assert has_healed(own)


def test_a_collection_that_never_ends_can_be_cancelled(start_daemon, holds):
    own = start_daemon(config=ONE_CPU)
    job = hold_a_job_at("collecting", own, holds)

    # A cancellation that comes before the collection leaves that its time.
    def has_ended():
        own.client.send("job.cancel", id=job)
        return own.events(job)[-1]["type"] == "job.finished"

    eventually(has_ended)
    assert own.client.call("job.wait", id=job)["status"] == "cancelled"
    holds.close()
    assert has_healed(own)


@pytest.mark.in_vm
def test_artifacts_that_fill_the_state_disk_are_taken_away_again(start_daemon):
    own = start_daemon(config=ONE_CPU, wrapper=ON_A_SMALL_DISK)
    result = own.client.run("open('big', 'w').truncate(2 << 20)", outputs=["big"])
    assert result["status"] == "sandbox_error"
    assert "No space left" in result["message"]
    assert has_healed(own)


def test_a_client_that_stalls_or_never_reads_holds_nobody_up(start_daemon):
    own = start_daemon(config=ONE_CPU)
    own.connect(4001).socket.sendall(b'{"jsonrpc": "2.0", "method": "job.r')
    deaf = own.connect(4002)
    deaf.send("audit.subscribe", after=0)
    for _ in range(5):
        deaf.send("job.run", job={"code": "print('x' * 900_000)"}, stream=True)
    eventually(lambda: own.client.call("daemon.stats")["finished"] == {"ok": 5})
    assert has_healed(own)


def test_clients_that_vanish_at_any_moment_leave_nothing(start_daemon):
    own = start_daemon(config=ONE_CPU)
    for messages_read in [0, 1, 2] * 10:
        client = own.connect()
        for job in ({**SLEEP, "outputs": ["*"]}, {**SLEEP, "limits": {"disk_mib": 2}}):
            client.send("job.run", job=job, stream=True)
        for _ in range(messages_read):
            client.receive()
        client.close()
    assert has_healed(own)
    assert own.client.call("daemon.stats")["finished"] == {"cancelled": 60, "ok": 1}


def outcome_of(client, job):
    try:
        return client.call("job.run", job=job)["status"]
    except Refused as refused:
        return refused.reason


def test_a_supervisor_without_fds_answers_and_heals(start_daemon):
    own = start_daemon(config=ONE_CPU)
    own.client.run("")
    # Only now, since it turns clients away before they reach a limit that it knows of.
    user, group = (int(status_of(own.supervisor())[name].split()[0]) for name in ("Uid", "Gid"))
    subprocess.run(["prlimit", f"--pid={own.supervisor()}", "--nofile=300:300"], user=user, group=group, check=True)
    hoard = [own.connect() for _ in range(300)]
    eventually(lambda: "Too many open files" in own.log())
    assert outcome_of(own.client, {"code": "", "limits": {"disk_mib": 2}}) == "sandbox_error"
    for client in hoard:
        client.close()
    assert has_healed(own)


def test_a_launcher_with_ever_fewer_fds_fails_closed_and_heals(start_daemon):
    own = start_daemon(config=ONE_CPU)
    own.client.run("")
    usual = resource.prlimit(own.process.pid, resource.RLIMIT_NOFILE)
    outcomes = set()
    in_use = len(os.listdir(f"/proc/{own.process.pid}/fd"))
    for most in range(in_use + 30, 10, -1):
        resource.prlimit(own.process.pid, resource.RLIMIT_NOFILE, (most, usual[1]))
        outcomes.add(outcome_of(own.client, {"code": "", "limits": {"disk_mib": 2}}))
    resource.prlimit(own.process.pid, resource.RLIMIT_NOFILE, usual)
    assert outcomes == {"ok", "sandbox_error"}
    assert has_healed(own)


def test_ten_times_the_hosts_capacity_causes_no_timeout(start_daemon):
    own = start_daemon(config={"budget": {}})
    cpus = own.client.call("daemon.info")["budget"]["cpus"]
    job = {"code": "import time\nwhile time.process_time() < 0.3: pass", "limits": {"wall_s": 2.5}}
    requests = [own.client.send("job.run", job=job) for _ in range(int(10 * cpus))]
    assert {own.client.answer(request)["status"] for request in requests} == {"ok"}
