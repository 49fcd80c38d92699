"""Who a session belongs to, what it costs the host's budget, and how it ends."""

import ctypes
import os
import signal
import time
from contextlib import ExitStack

import pytest
from harness import (
    SESSION_SPARES,
    SHIPPED,
    SLEEP,
    SLOWNESS,
    SPARES,
    Session,
    descendants_of,
    eventually,
    hit_besides_cpus,
    is_alive,
    message_besides_cpus,
    refusal,
)

ALICE, BOB = 61001, 61002
DEFAULT = SHIPPED["default"]


def artifacts_of(result):
    return {artifact["path"]: artifact["content"] for artifact in result["artifacts"]}


def test_opening_gives_the_contract_and_a_place_in_the_list(client):
    opened = client.call("session.open", job={"limits": {"wall_s": 5}, "labels": {"task": "7"}})
    contract = opened["contract"]
    assert (contract["start"], contract["code_sha256"], contract["limits"]["wall_s"]) == ("warm", None, 5)
    assert contract["session"] == {"idle_s": 600, "lifetime_s": 3600}
    listed = {each["id"]: each for each in client.call("session.list")["sessions"]}[opened["id"]]
    assert (listed["state"], listed["policy"], listed["labels"]) == ("idle", "default", {"task": "7"})
    client.call("session.close", id=opened["id"])


@pytest.mark.parametrize(
    ("job", "reason", "field"),
    [
        ({"code": "1"}, "invalid_request", "/code"),
        ({"argv": ["true"]}, "invalid_request", "/argv"),
        ({"limits": {"processes": 3}}, "invalid_request", "/limits/processes"),
        ({"limits": {"cpus": 5}}, "policy_denied", "/limits/cpus"),
        ({"policy": "absent"}, "not_found", "/policy"),
    ],
)
def test_a_wrong_session_is_refused(client, job, reason, field):
    refused = refusal(client.open, **job)
    assert (refused.reason, refused.field) == (reason, field)


def test_a_session_whose_interpreter_cannot_start_is_refused_with_the_cause(client):
    files = {"sitecustomize.py": "import os; print('no luck', flush=True); os._exit(1)"}
    refused = refusal(client.open, files=files, env={"PYTHONPATH": "/workspace"})
    assert refused.message == "The session could not start its interpreter: no luck."


def test_closing_hands_over_the_outputs_and_the_total_usage(open_session, client, daemon):
    session = open_session(outputs=["*.txt"], labels={"a": "b"})
    session.value_of("unflushed = open('a.txt', 'w'); unflushed.write('from code');")
    calls = [session.shell("echo from a command >b.txt; sleep 25 &"), session.run("sum(range(1_000_000))")]
    result = session.close()
    assert (result["status"], result["exit_code"], message_besides_cpus(result), result["labels"]) == (
        "ok",
        0,
        "",
        {"a": "b"},
    )
    assert artifacts_of(result) == {"a.txt": "from code", "b.txt": "from a command\n"}
    assert result["usage"]["cpu_ms"] > sum(call["usage"]["cpu_ms"] for call in calls)
    for method in ("session.close", "session.interrupt", "session.files", "job.wait"):
        assert refusal(session.call, method).reason == "not_found"
    assert [event["type"] for event in daemon.events(session.id)] == [
        *("job.accepted", "job.started"),
        *("session.run", "session.result", "session.exec", "session.result", "session.run", "session.result"),
        "job.finished",
    ]


def test_the_outputs_are_stored_if_the_caller_who_closes_goes_away(open_session, daemon):
    session = open_session(outputs=["f"], files={"f": "kept"})
    session.value_of("import atexit, time; atexit.register(time.sleep, 25);")
    other = Session(daemon.connect(), session.id)
    other.send("session.close")
    other.client.close()
    assert artifacts_of(session.call("job.wait")) == {"f": "kept"}
    assert session.call("artifact.read", path="f")["content"] == "kept"


def test_closing_answers_every_request_that_is_under_way(session, client):
    process = session.call("process.start", argv=["sleep", "25"])["process"]
    requests = [
        session.start("session.run", code=SLEEP["code"]),
        session.start("session.exec", argv=["sh", "-c", "echo up; sleep 25"]),
        session.send("session.run", code="1"),
        client.send("process.wait", process=process),
    ]
    assert session.close()["status"] == "ok"
    results = [client.answer(request) for request in requests]
    assert {result["message"] for result in results} == {"The call was cancelled because its session ended."}
    assert [result["stdout"] for result in results] == ["up\n", "up\n", "", ""]
    assert [results[0]["state_kept"], results[2]["state_kept"]] == [False, False]


def test_the_audit_trail_holds_nothing_that_a_session_was_given(session, daemon):
    session.run("print('hush')")
    session.call("session.exec", argv=["echo", "hush"], env={"NAME": "hush"}, stdin="hush", cwd=".")
    session.call("session.write", path="hush", content="hush")
    session.call("session.read", path="hush")
    refusal(session.call, "session.files", path="hush")
    events = daemon.events(session.id)
    assert [event["type"] for event in events[-3:]] == ["session.write", "session.read", "session.files"]
    assert "hush" not in str(events) + daemon.log()


def test_a_session_belongs_to_its_caller_and_outlives_a_connection(daemon):
    first = daemon.connect(ALICE).open()
    first.value_of("x = 1")
    process = first.call("process.start", argv=["sleep", "25"])["process"]
    first.client.close()
    alice, bob, admin = (Session(daemon.connect(uid), first.id) for uid in (ALICE, BOB, 0))
    assert alice.value_of("x") == "1"
    for other, reason in ((bob, "not_found"), (admin, "unauthorized")):
        assert refusal(other.run, "x").reason == reason
        assert refusal(other.shell, "true").reason == reason
        assert refusal(other.call, "session.read", path="/etc/hostname").reason == reason
        assert refusal(other.client.call, "process.signal", process=process, signal=9).reason == reason
    assert bob.client.call("session.list")["sessions"] == []
    assert refusal(bob.close).reason == refusal(bob.call, "session.interrupt").reason == "not_found"
    assert first.id in [each["id"] for each in admin.client.call("session.list")["sessions"]]
    admin.close()
    assert message_besides_cpus(alice.call("job.wait")) == "The session was cancelled by an admin."


def test_a_session_ends_when_it_is_idle_or_old(start_daemon):
    brief_s = SLOWNESS
    policies = {"default": {**DEFAULT, "session": {"idle_s": brief_s}}}
    client = start_daemon({**policies, "short": {**DEFAULT, "session": {"lifetime_s": brief_s}}}).client
    # Each gets its call at once: starting the other's pool could take longer than it lives.
    old = client.open(policy="short", outputs=["f"], files={"f": "given"})
    endless = old.send("session.run", code="import time; time.sleep(25)")
    idle = client.open(outputs=["f"])
    assert idle.value_of(f"import time; time.sleep({2 * brief_s}); open('f', 'w').write('made')") == "4"
    for session, field, content in ((idle, "session.idle_s", "made"), (old, "session.lifetime_s", "given")):
        result = session.call("job.wait")
        assert (result["status"], hit_besides_cpus(result), artifacts_of(result)) == ("timeout", [], {"f": content})
        assert field in result["message"] and session.call("job.wait") == result
        refused = refusal(session.run, "1")
        assert refused.reason == "not_found" and "job.wait" in refused.message
    assert client.answer(endless)["status"] == "cancelled"


def test_under_a_strict_budget_idle_sessions_hold_only_the_memory_that_they_use(start_daemon):
    client = start_daemon(config={"budget": {"cpus": 1, "memory_mib": 700, "strict": True}}).client
    sessions = [client.open() for _ in range(8)]
    assert [session.value_of("1") for session in sessions] == ["1"] * 8
    eventually(lambda: (stats := client.call("daemon.stats"))["memory_mib"] < 100 and stats["cpus"] == 0)

    job, job_id = client.start()
    waiting = sessions[0].send("session.run", code="1")
    eventually(lambda: client.call("daemon.stats")["queued"] == 1)
    time.sleep(0.05)
    client.call("job.cancel", id=job_id)
    assert client.answer(job)["status"] == "cancelled" and client.answer(waiting)["usage"]["queue_ms"] > 50

    sessions[0].value_of("data = b'x' * (250 << 20)")
    for refused in (refusal(sessions[1].run, "1"), refusal(client.open)):
        assert refused.reason == "busy" and "open sessions hold" in refused.message
    passed_over = client.send("job.run", job={"code": "print(1)"})
    assert sessions[0].value_of("len(data)") == str(250 << 20)
    sessions[0].close()
    assert client.answer(passed_over)["stdout"] == "1\n"


def test_under_a_strict_budget_a_process_in_the_background_keeps_its_session_s_whole_memory(start_daemon):
    client = start_daemon(config={"budget": {"strict": True}}).client
    session = client.open()
    pid = session.shell("sleep 25 & echo $!")["stdout"]
    eventually(lambda: client.call("daemon.stats")["cpus"] == 0)
    assert client.call("daemon.stats")["memory_mib"] == 512
    session.shell(f"kill {pid}")
    eventually(lambda: client.call("daemon.stats")["memory_mib"] < 100)


def test_a_policy_bounds_each_caller_s_sessions(start_daemon):
    daemon = start_daemon({name: {**DEFAULT, "per_caller": {"sessions": n}} for name, n in (("default", 1), ("no", 0))})
    first = daemon.client.open()
    assert refusal(daemon.client.open).reason == "busy"
    assert refusal(daemon.client.open, policy="no").reason == "policy_denied"
    assert daemon.connect(ALICE).open().value_of("1") == "1"
    first.close()
    assert daemon.client.open().value_of("1") == "1"


def test_a_session_leaves_nothing(start_daemon):
    daemon = start_daemon()

    def holdings():
        eventually(lambda: daemon.client.call("daemon.stats")["pools"][0]["ready"] == SPARES)
        eventually(lambda: daemon.client.call("daemon.stats")["pools"][0]["ready_for_sessions"] == SESSION_SPARES)
        fds = [len(os.listdir(f"/proc/{pid}/fd")) for pid in (daemon.process.pid, daemon.supervisor())]
        stats = daemon.client.call("daemon.stats")
        return len(descendants_of(daemon.process.pid)), fds, len(daemon.cells()), stats["memory_mib"], stats["store"]

    def use_a_session():
        session = daemon.client.open(outputs=["*"])
        session.call("session.write", path="f", content="x")
        session.shell("kill -9 -1")
        session.run("import os; os.abort()")
        session.call("process.start", argv=["bash"], pty={"rows": 1, "cols": 1})
        session.shell("setsid sleep 25 &")
        assert artifacts_of(session.close()) == {"f": "x"}

    daemon.client.open().close()
    before = eventually(lambda: (first := holdings()) and not time.sleep(0.3) and first == holdings() and first)
    use_a_session()
    eventually(lambda: holdings() == before)
    assert list(daemon.state.glob("store/*")) == []


def test_a_session_goes_on_under_the_policy_that_opened_it(start_daemon):
    daemon = start_daemon()
    session = daemon.client.open()
    daemon.write_policy("default", {**DEFAULT, "env": {"set": {"NEW": "1"}}})
    daemon.reload()
    session.shell("kill -9 -1")
    assert session.shell("echo [$NEW]")["stdout"] == "[]\n"


def test_a_shutdown_keeps_the_outputs_and_a_crash_records_the_loss(start_daemon):
    daemon = start_daemon(config={"drain_s": 600})
    kept = daemon.client.open(outputs=["f"])
    kept.shell("echo kept >f")
    daemon.stop()
    daemon.start()
    result = daemon.client.call("job.wait", id=kept.id)
    assert (result["status"], artifacts_of(result)) == ("cancelled", {"f": "kept\n"})

    lost = daemon.client.open()
    lost.shell("sleep 25 &")
    processes = descendants_of(daemon.process.pid)
    daemon.crash()
    eventually(lambda: not any(map(is_alive, processes)))
    daemon.start()
    assert daemon.events(lost.id)[-1]["type"] == "job.lost"


@pytest.mark.parametrize("victim", ["template", "init"])
def test_a_session_that_loses_its_cell_ends_as_our_fault(start_daemon, victim):
    daemon = start_daemon()
    session = daemon.client.open()
    ending = session.send("job.wait")
    request = session.start("session.run", code=SLEEP["code"])
    for pid in daemon.helpers()[victim]:
        os.kill(pid, signal.SIGKILL)
    for result in (daemon.client.answer(request), daemon.client.answer(ending)):
        assert result["status"] == "sandbox_error", result


def hold_first_fd(pid, stack):
    """Keeps a process's fd 0 open after its death, as if it were slow to die."""
    pidfd_getfd = 438
    pidfd = os.pidfd_open(pid)
    stack.callback(os.close, pidfd)
    copy = ctypes.CDLL(None).syscall(pidfd_getfd, pidfd, 0, 0)
    assert copy >= 0
    stack.callback(os.close, copy)


@pytest.mark.parametrize("victim", ["template", "cell maker"])
@pytest.mark.parametrize(
    ("method", "params"),
    [("session.run", SLEEP), ("session.exec", {"argv": ["sh", "-c", "echo up; sleep 25"]})],
    ids=["code", "command"],
)
def test_a_call_is_not_blamed_when_its_death_is_the_first_sign_of_a_lost_cell(start_daemon, victim, method, params):
    daemon = start_daemon()
    session = daemon.client.open()
    request = session.start(method, **params)
    eventually(lambda: [pool["ready"] for pool in daemon.client.call("daemon.stats")["pools"]] == [SPARES])
    helpers = daemon.helpers()
    with ExitStack() as stack:
        for init in helpers["init"]:
            hold_first_fd(init, stack)
        daemon.process.send_signal(signal.SIGSTOP)
        stack.callback(daemon.process.send_signal, signal.SIGCONT)
        for pid in helpers[victim]:
            os.kill(pid, signal.SIGKILL)
        result = daemon.client.answer(request)
    assert (result["status"], result["cause"]) == ("sandbox_error", "cell_lost"), result
