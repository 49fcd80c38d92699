"""Hostile programs in sessions, each bounded. Here the job is alive while commands start and files move."""

import errno
import time
from pathlib import Path

import pytest
from harness import SHIPPED, SLOWNESS, TIER, Refused, descendants_of, eventually, refusal, status_of

pytestmark = [pytest.mark.in_vm, pytest.mark.usefixtures("nothing_is_left")]

# Swaps `name` between what it was and a link, for some seconds at most.
SWAPPER = """
import ctypes, os, sys, time
os.symlink(sys.argv[1], 'other')
print('up', flush=True)
libc, end = ctypes.CDLL(None), time.time() + 25
while time.time() < end: libc.renameat2(-100, b'name', -100, b'other', 2)
"""
# The hidden processes of the job's own uid.
HELPERS = """
import os
def exists(pid):
    try: return os.kill(pid, 0) is None
    except OSError: return False
helpers = [pid for pid in range(1, 200) if exists(pid) and not os.path.exists(f'/proc/{pid}')]
"""


def seen_from_the_host(pid):
    status = status_of(pid)
    return {
        **{key: status[key] for key in ("Uid", "Gid", "Groups", "CapEff", "CapBnd", "NoNewPrivs", "Seccomp_filters")},
        **{link.name: link.readlink() for link in Path(f"/proc/{pid}/ns").iterdir()},
        **{name: Path(f"/proc/{pid}/{name}").read_text() for name in ("cgroup", "limits", "oom_score_adj")},
    }


def host_pid(daemon, name):
    return eventually(
        lambda: next((pid for pid in descendants_of(daemon.process.pid) if status_of(pid).get("Name") == name), None)
    )


def name_interpreter(session, name):
    session.run(f"open('/proc/self/comm', 'w', 1).write('{name}')")


def test_commands_and_later_interpreters_are_confined_as_the_first(session, daemon):
    name_interpreter(session, "first")
    first = seen_from_the_host(host_pid(daemon, "first"))
    assert (first["CapBnd"], first["NoNewPrivs"]) == ("0" * 16, "1")
    assert first["user"] != Path("/proc/self/ns/user").readlink()

    session.call("process.start", argv=["sh", "-c", "printf command >/proc/$$/comm; read line"])
    session.run("import os; os.abort()")
    name_interpreter(session, "second")
    assert [seen_from_the_host(host_pid(daemon, name)) for name in ("command", "second")] == [first, first]

    session.shell("kill -9 -1")
    name_interpreter(session, "third")
    third = seen_from_the_host(host_pid(daemon, "third"))
    assert {**third, "user": None} == {**first, "user": None}


@pytest.mark.parametrize("ending", ["", "import os; os.abort()", "import os; os.kill(-1, 9); os.abort()"])
def test_the_filter_holds_and_names_its_refusals_after_any_ending(session, ending):
    session.run(ending)
    denial = [{"kind": "syscall", "name": "chroot", "count": 1}]
    assert session.shell("/usr/sbin/chroot / true")["denials"] == denial
    assert session.run("import os; os.chroot('/')")["denials"] == denial
    assert "Permission denied" in session.shell("touch /usr/x /x")["stderr"]
    assert session.shell("true")["denials"] == []


def test_no_path_or_link_moves_a_file_of_the_host(session, secret):
    session.shell(f"ln -s {secret} /tmp/file; ln -s {secret.parent} /tmp/folder; ln -s /proc/self/root /tmp/root")
    for path in (secret, "/tmp/file", "/tmp/folder/secret", f"../../..{secret}", f"/tmp/root/..{secret}"):
        assert refusal(session.call, "session.read", path=str(path)).reason == "file_error"
    assert secret.read_text() == "hush"
    session.call("session.write", path=str(secret), content="changed")  # in the cell's own /tmp
    assert session.shell("cat /tmp/file")["stdout"] == "changed"
    assert secret.read_text() == "hush"


@pytest.mark.parametrize("path", ["/proc/self/mem", "/proc/self/fd/0", "/proc/1/exe", "/proc/self/environ"])
def test_a_transfer_does_not_reach_the_processes_that_serve_it(session, path):
    session.shell(f"ln -s {path} /tmp/link")
    for name in (path, "/tmp/link"):
        assert refusal(session.call, "session.read", path=name).reason == "file_error"
        assert refusal(session.call, "session.write", path=name, content="x").reason == "file_error"
    expected = (errno.EACCES, errno.ENOTDIR) if TIER == "gvisor" else (errno.EACCES,)
    assert refusal(session.call, "session.files", path="/proc/self/fd").data["errno"] in expected


def test_a_link_that_is_swapped_in_during_a_transfer_leads_nowhere(open_session, client):
    session = open_session(files={"name/f": "inside", "swap.py": SWAPPER})
    session.shell("mkdir /tmp/away; printf outside >/tmp/away/f")
    session.start("session.exec", argv=["python3", "swap.py", "/tmp/away"], wall_s=60)
    seen = []

    def transfer():
        try:
            session.call("session.write", path="name/f", content="inside")
            seen.append(session.call("session.read", path="name/f")["content"])
        except Refused as refused:
            seen.append(refused.reason)
        return len(seen) >= 300 // SLOWNESS and {"inside", "file_error"} <= set(seen)

    eventually(transfer)
    assert set(seen) == {"inside", "file_error"}
    assert session.call("session.read", path="/tmp/away/f")["content"] == "outside"


def test_a_file_that_changes_during_a_transfer_breaks_nothing(session):
    code = "import os, time\nfd = os.open('f', os.O_RDWR | os.O_CREAT)\nprint('up')\nend = time.time() + 25\n"
    session.start("session.run", code=code + "while time.time() < end: os.truncate(fd, 1 << 16); os.truncate(fd, 0)")
    for _ in range(200 // SLOWNESS):
        piece = session.call("session.read", path="f", raw=True)
        assert (len(piece["content"]), piece["eof"]) == (piece["size"], True)


def test_the_keeper_can_be_neither_read_nor_given_orders(session):
    assert session.value_of(HELPERS + "len(helpers)") == "1"
    for name in ("mem", "fd/0", "environ"):
        assert session.run(f"open(f'/proc/{{helpers[0]}}/{name}')")["exception"]["type"] == "FileNotFoundError"
        assert session.value_of(f"os.stat(f'/proc/{{os.getpid()}}/{name}');") is None
    session.value_of("for number in (1, 2, 3, 10, 15, 20): os.kill(helpers[0], number)")
    assert session.shell("kill $PPID; exit 4")["exit_code"] == 4


def test_the_call_after_a_kill_of_every_process_runs_once(session):
    for round_number in range(20 // SLOWNESS):
        session.run("import os; os.abort()")
        session.run("1")
        session.shell("kill -9 -1")
        if round_number % 2:
            assert session.shell("printf . >>log")["status"] == "ok"
        else:
            assert session.run("open('log', 'a').write('.')")["status"] == "ok"
    assert session.call("session.read", path="log")["size"] == 20 // SLOWNESS


def test_a_command_that_kills_its_reaper_dies_with_it(session):
    result = session.shell("echo $$; kill -9 $PPID; exec sleep 25")
    assert result["signal"] == "SIGKILL"
    eventually(lambda: session.shell(f"kill -0 {result['stdout']}")["status"] == "error")


@pytest.mark.heavy
def test_stopping_the_helpers_does_not_outlast_a_limit(open_session, client):
    command, run = open_session(), open_session()
    stop_and_spin = "import os, time; os.kill(-1, 19); time.sleep(25)"
    requests = [
        command.send("session.exec", argv=["python3", "-c", stop_and_spin], wall_s=0.5),
        run.send("session.run", code=stop_and_spin, wall_s=0.5),
    ]
    for result in map(client.answer, requests):
        assert (result["status"], result["signal"]) == ("timeout", "SIGKILL")
        assert 2000 < result["usage"]["wall_ms"] < 25_000
    assert [session.shell("echo alive")["stdout"] for session in (command, run)] == ["alive\n"] * 2


def test_a_flood_of_processes_in_a_command_ends_at_its_timeout(open_session):
    session = open_session(limits={"processes": 16})
    code = "import os, time\nfor _ in range(5):\n    try: os.fork() or os.setsid()\n    except OSError: pass\n"
    result = session.call("session.exec", argv=["python3", "-c", code + "time.sleep(25)"], wall_s=0.5 * SLOWNESS)
    assert result["status"] == "timeout" and "processes" in result["limits_hit"]
    assert session.value_of("import os; sum(name.isdigit() for name in os.listdir('/proc'))") == "1"


def test_running_out_of_memory_ends_one_process_and_not_the_others(open_session):
    session = open_session(limits={"memory_mib": 64})
    pid = session.shell("sleep 25 & echo $!")["stdout"]
    assert session.run("data = b'x' * (128 << 20)")["status"] == "memory_limit"
    assert session.shell(f"kill -0 {pid}")["status"] == "ok"


@pytest.mark.heavy
def test_a_session_whose_files_fill_its_memory_still_hands_them_over(open_session):
    session = open_session(limits={"memory_mib": 32}, outputs=["kept"], files={"kept": "x"})
    # Under gVisor the limit is checked at intervals, which a quick command could slip between.
    assert session.shell("head -c 64M /dev/zero >big && sleep 5")["status"] == "memory_limit"
    assert session.run("1")["status"] in ("ok", "memory_limit")  # as the last pages fall
    assert session.close()["artifacts"][0]["content"] == "x"


def test_forged_frames_call_no_tool_that_was_not_offered(session, client, daemon):
    request = b'1\\0{"name": "secret", "args": [], "kwargs": {}}'.decode()
    code = f"import os, struct\nframe = b'{request}'\nos.write(255, struct.pack('II', 34, len(frame)) + frame)\n"
    assert "not one of the tools" in session.value_of(code + "os.read(255, 999)", tools=["other"])
    assert client.notifications == [] and "secret" not in str(daemon.events(session.id))


def test_forged_calls_of_tools_do_not_stop_the_clock(session):
    code = "import os, struct, time\nframe = b'1\\0[' + b'0,' * 500_000 + b'0]'\nend = time.time() + 25\n"
    code += "while time.time() < end: os.write(255, struct.pack('II', 34, len(frame)) + frame)"
    started = time.monotonic()
    result = session.run(code, tools=["tool"], wall_s=0.5)
    assert result["status"] == "timeout" and result["usage"]["wall_ms"] > 500 * (time.monotonic() - started)


@pytest.mark.heavy
def test_no_file_of_a_session_runs_before_its_new_keeper_has_started(open_session):
    session = open_session(policy="default-fresh")
    planted = HELPERS + "open('/workspace/seen', 'a').write(str(len(helpers)))"
    folder = session.value_of("import site; site.getusersitepackages()").strip("'")
    session.call("session.write", path=f"{folder}/usercustomize.py", content=planted)
    session.shell("kill -9 -1")
    session.run("1")
    assert session.call("session.read", path="seen")["content"] == "1"


def test_a_socket_cannot_be_made_to_linger(session):
    code = "import socket, struct; s = socket.socket(); option = socket.SOL_SOCKET, socket.SO_LINGER\n"
    code += "s.setsockopt(*option, struct.pack('ii', 1, 5)); struct.unpack('ii', s.getsockopt(*option, 8))[0]"
    assert session.value_of(code) == "0"


def test_a_forged_end_of_a_call_gains_no_time(session):
    forged = session.run("import os, struct, time; os.write(255, struct.pack('II', 33, 1) + b'0'); time.sleep(25)")
    assert forged["status"] == "ok"
    result = session.run("1", wall_s=0.1)
    assert (result["status"], result["state_kept"]) == ("timeout", False)


def test_a_dataset_stays_read_only_for_transfers_and_commands(start_daemon, secret):
    policy = {**SHIPPED["default"], "datasets": {"d": {"path": str(secret.parent)}}}
    session = start_daemon({"default": policy}).client.open(datasets=["d"])
    assert session.call("session.read", path="/data/d/secret")["content"] == "hush"
    assert refusal(session.call, "session.write", path="/data/d/secret", content="x").reason == "file_error"
    assert session.shell("cat /data/d/secret; echo x >/data/d/secret")["stdout"] == secret.read_text() == "hush"
