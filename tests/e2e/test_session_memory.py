"""Sessions are charged the memory that they use, and together cannot pass what jobs leave of the budget."""

import os
import signal

import pytest
from harness import SHIPPED, SLOWNESS, eventually, hit_besides_cpus, refusal, status_of

ALICE, BOB = 61001, 61002
SMALL_HOST = {"budget": {"cpus": 1, "memory_mib": 512}}
in_vm = pytest.mark.in_vm


def stats(client):
    return client.call("daemon.stats")


def open_ids(client):
    return {session["id"] for session in client.call("session.list")["sessions"]}


def holding(client, mib):
    session = client.open()
    session.value_of(f"held = b'x' * ({mib} << 20)", wall_s=300)
    return session


@in_vm
def test_sessions_with_large_limits_and_background_work_leave_room(start_daemon):
    client = start_daemon(config={"budget": {"cpus": 1, "memory_mib": 4096}}).client
    sessions = [client.open(limits={"memory_mib": 4096}) for _ in range(3)]
    sessions[0].shell("sleep 300 &")
    sessions[1].value_of("import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()")
    sessions[2].call("process.start", argv=["sleep", "300"])
    assert client.output_of("print(1)") == "1\n"
    assert [session.value_of("1") for session in sessions] == ["1"] * 3
    eventually(lambda: 0 < stats(client)["memory_mib"] < 200)


@in_vm
def test_at_the_cap_the_largest_session_of_the_caller_who_uses_most_ends(start_daemon):
    own = start_daemon(config=SMALL_HOST)
    alice, bob = own.connect(ALICE), own.connect(BOB)
    small, large, middling = (holding(alice, mib) for mib in (60, 110, 90))
    largest_of_all = bob.open()
    assert largest_of_all.value_of("held = b'x' * (210 << 20); len(held) >> 20", wall_s=300) == "210"

    result = alice.call("job.wait", id=large.id)
    assert (result["status"], result["cause"], hit_besides_cpus(result)) == ("sandbox_error", "host_out_of_memory", [])
    assert "the host has 512 MiB" in result["message"]
    assert open_ids(own.client) == {small.id, middling.id, largest_of_all.id}


@in_vm
def test_the_kernel_holds_the_cap_while_the_supervisor_is_stalled(start_daemon):
    own = start_daemon(config={"budget": {"cpus": 1, "memory_mib": 256}})
    code = """import signal
def grow(*_):
    global held
    held = [b'x' * (1 << 20) for _ in range(180)]
signal.signal(signal.SIGALRM, grow) and None"""
    sessions = [own.client.open(limits={"memory_mib": 200}) for _ in range(2)]
    for session in sessions:
        session.value_of(code)
    interpreters = [pid for pid in own.helpers()["job"] if int(status_of(pid)["SigCgt"], 16) >> signal.SIGALRM - 1 & 1]
    assert len(interpreters) == 2

    def used_mib():
        return sum(int(status_of(pid).get("RssAnon", "0 kB").split()[0]) for pid in interpreters) >> 10

    os.kill(own.supervisor(), signal.SIGSTOP)
    try:
        for pid in interpreters:
            os.kill(pid, signal.SIGALRM)
        eventually(lambda: used_mib() > 200)
        seen = [used_mib() for _ in range(2000)]
    finally:
        os.kill(own.supervisor(), signal.SIGCONT)
    assert max(seen) < 256 + 16  # with the pages that they share with their template
    (survivor,) = eventually(lambda: len(ids := open_ids(own.client)) == 1 and ids)
    assert next(session for session in sessions if session.id == survivor).value_of("1", wall_s=300) == "1"


def test_new_work_waits_for_memory_and_a_session_can_always_free_some(start_daemon):
    client = start_daemon(config=SMALL_HOST).client
    session = client.open()
    # Its job takes the only CPU once the session has filled what the job leaves.
    spin = "import sys, time; print('up', flush=True); sys.stdin.read()\nwhile time.process_time() < 60: pass"
    job = {"code": spin, "stdin": {"upload": True}, "limits": {"memory_mib": 64, "wall_s": 600}}
    _, spinning = client.start(job)
    session.value_of("held = b'x' * (365 << 20)")
    client.call("job.write", id=spinning, offset=0, content="", eof=True)
    eventually(lambda: (now := stats(client))["cpus"] >= 1 and now["memory_mib"] > 64 + 365)

    requests = [client.send("session.open"), client.send("job.run", job={"code": "", "limits": {"memory_mib": 128}})]
    eventually(lambda: [each.get("waiting_for") for each in client.call("job.list")["jobs"]].count("memory") == 2)
    session.value_of("del held")
    client.call("job.cancel", id=spinning)
    assert "id" in client.answer(requests[0]) and client.answer(requests[1])["status"] == "ok"


def test_a_running_job_keeps_its_reservation(start_daemon):
    client = start_daemon(config=SMALL_HOST).client
    session = client.open()
    code = "import sys; print('up', flush=True); sys.stdin.read(); print(len(b'x' * (250 << 20)) >> 20)"
    request, job = client.start({"code": code, "stdin": {"upload": True}, "limits": {"memory_mib": 300}})
    result = session.run("held = b'x' * (300 << 20)")
    assert (result["status"], result["cause"]) == ("sandbox_error", "host_out_of_memory")
    client.call("job.write", id=job, offset=0, content="", eof=True)
    assert client.answer(request)["stdout"] == "up\n250\n"


@in_vm
def test_cache_is_not_held_against_the_budget(start_daemon, folder):
    with (folder / "cold").open("wb") as file:
        file.write(bytes(64 << 20))
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    client = start_daemon({"default": {**SHIPPED["default"], "datasets": {"d": {"path": str(folder)}}}}).client
    session = client.open(datasets=["d"])
    result = session.shell("cat /data/d/cold >/dev/null")
    assert (result["status"], result["usage"]["peak_memory_bytes"] > 60 << 20) == ("ok", True)
    # With these 32 MiB in it, a figure is newer than the read.
    session.value_of("held = b'x' * (32 << 20)")
    assert eventually(lambda: (mib := stats(client)["memory_mib"]) > 32 and mib) < 80


FILL_SOCKETS = """
import socket, time
server = socket.create_server(("127.0.0.1", 0))
held, queued = [], 0
while queued < 200 << 20 and len(held) < 4000:
    held += [socket.create_connection(server.getsockname()), server.accept()[0]]
    for each in held[-2:]:
        each.setblocking(False)
        try:
            for _ in range(64): queued += each.send(bytes(1 << 16))
        except BlockingIOError:
            pass
time.sleep(0.5)
print(queued >> 20)
"""


@in_vm
def test_socket_buffers_count_as_memory(client):
    result = client.run(FILL_SOCKETS, limits={"memory_mib": 32, "wall_s": 30 * SLOWNESS})
    assert result["status"] == "memory_limit" or int(result["stdout"]) <= 32, result


def test_the_results_of_ended_processes_are_bounded_for_each_caller(start_daemon):
    client = start_daemon().client

    def run_chatty(session):
        process = session.call("process.start", argv=["head", "-c", "1M", "/dev/zero"])
        assert client.call("process.wait", **process)["stdout_bytes"] == 1 << 20  # 6 MiB as JSON
        client.notifications.clear()
        return process

    first, *_, last = [[run_chatty(session) for _ in range(2)] for session in [client.open() for _ in range(12)]]
    assert [client.call("process.wait", **kept)["status"] for kept in (*first, last[1])] == ["ok"] * 3
    assert refusal(client.call, "process.wait", **last[0]).cause == "no_such_process"


def test_quiet_processes_hold_little_of_what_their_caller_may_have(start_daemon):
    session = start_daemon().client.open(limits={"output_kib": 16384, "processes": 128})
    started = {session.call("process.start", argv=["sleep", "300"])["process"] for _ in range(40)}
    assert set(session.client.call("session.list")["sessions"][0]["processes"]) == started
