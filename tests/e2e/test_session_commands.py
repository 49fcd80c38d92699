"""session.exec and process.*."""

import errno
import hashlib

import pytest
from harness import SLOWNESS, Session, eventually, hit_besides_cpus, message_besides_cpus, refusal

BRIEF_S = 0.3 * SLOWNESS
TERMINAL = {"rows": 24, "cols": 80}


def is_running(session, pid):
    return session.shell(f"kill -0 {pid}")["status"] == "ok"


def start(session, *argv, **params):
    return session.call("process.start", argv=argv, **params)["process"]


def await_text(client, process, wanted):
    text = ""
    while wanted not in text:
        text += client.await_notification("process.output", lambda output: output["process"] == process)["content"]


def test_a_command_has_its_own_input_folder_and_variables(open_session):
    session = open_session(files={"a b/f": "file"}, env={"A": "session", "B": "session"})
    result = session.shell("cat - f; echo $A $B $HOME >/dev/stderr; exit 3", stdin="in ", cwd="a b", env={"B": "own"})
    assert (result["stdout"], result["stderr"]) == ("in file", "session own /home/sandbox\n")
    assert (result["status"], result["exit_code"], message_besides_cpus(result)) == (
        "error",
        3,
        "The call exited with code 3.",
    )
    assert session.shell("pwd; echo $B; ls /proc/self/fd")["stdout"].split() == ["/workspace", "session", *"0123"]


def test_large_input_and_output_pass_through_a_command(session):
    text = "0123456789" * 90_000
    assert session.shell("cat", stdin=text)["stdout"] == text
    assert session.shell("true", stdin=text)["status"] == "ok"


@pytest.mark.parametrize(("program", "ending"), [("absent", (127, errno.ENOENT)), ("/etc/passwd", (126, errno.EACCES))])
def test_a_command_that_cannot_start_says_why(session, client, program, ending):
    waited_for = client.call("process.wait", process=start(session, program))
    for result in (session.call("session.exec", argv=[program]), waited_for):
        assert (result["status"], result["exit_code"], result["exec_errno"]) == ("error", *ending)


@pytest.mark.parametrize("method", ["session.exec", "process.start"])
def test_a_missing_folder_is_a_file_error(session, method):
    refused = refusal(session.call, method, argv=["true"], cwd="absent")
    details = {"field": "/cwd", "errno": errno.ENOENT, "path": "absent"}
    assert refused.data == {"reason": "file_error", "cause": "file_error", **details}


def test_commands_overlap_with_each_other_and_with_a_run(session, client):
    session.shell("mkfifo a b")
    waiting = [
        session.send("session.run", code="print(open('a').read(), end='')"),
        session.send("session.exec", argv=["cat", "b"]),
    ]
    assert session.shell("echo one >a; echo two >b; echo three")["stdout"] == "three\n"
    assert [client.answer(request)["stdout"] for request in waiting] == ["one\n", "two\n"]


def test_background_children_live_on_and_may_print(session):
    session.shell("mkfifo go done; (read go <go; head -c 200000 /dev/zero; echo late; echo >done) & echo first")
    result = session.shell("echo >go; read done <done; echo second")
    assert (result["stdout"], result["background_output"][-5:]) == ("second\n", "late\n")


def test_a_timeout_kills_the_command_s_own_descendants_alone(session):
    spared = session.shell("sleep 25 & echo $!")["stdout"].strip()
    session.value_of("x = 1")
    escape = "python3 -c 'import os, time; os.setsid(); os.fork() and os._exit(0); print(os.getpid()); time.sleep(25)'"
    result = session.shell(f"trap '' INT TERM; {escape}; sleep 25", wall_s=3 * BRIEF_S)
    assert (result["status"], result["signal"]) == ("timeout", "SIGKILL")
    assert not is_running(session, int(result["stdout"]))
    assert is_running(session, spared) and session.value_of("x") == "1"


def test_an_interrupt_or_a_hang_up_ends_a_command(session, client, daemon):
    request = session.start("session.exec", argv=["sh", "-c", "echo up; sleep 25"])
    session.call("session.interrupt")
    assert client.answer(request)["status"] == "cancelled"
    other = Session(daemon.connect(), session.id)
    other.start("session.exec", argv=["sh", "-c", "echo $$ >pid; echo up; exec sleep 600"], wall_s=600)
    other.client.close()
    eventually(lambda: not is_running(session, "$(cat pid)"))


@pytest.mark.parametrize("argv", [["python3", "big.py"], ["sh", "-c", "python3 big.py; exit $?"]])
def test_a_command_that_runs_out_of_memory_spares_the_interpreter(open_session, argv):
    session = open_session(limits={"memory_mib": 64}, files={"big.py": "data = b'x' * (200 << 20)"})
    session.value_of("x = 1")
    result = session.call("session.exec", argv=argv)
    assert (result["status"], "memory_mib" in result["limits_hit"]) == ("memory_limit", True)
    assert session.value_of("x") == "1"
    assert hit_besides_cpus(session.shell("true")) == []


def test_a_session_with_no_process_to_spare_says_so(open_session, client):
    session = open_session(limits={"processes": 4})
    process = start(session, "sleep", "25")
    result = session.shell("true")
    assert (result["exec_errno"], hit_besides_cpus(result)) == (errno.EAGAIN, ["processes"])
    client.call("process.signal", process=process, signal="SIGKILL")
    eventually(lambda: session.shell("true")["status"] == "ok")


def test_commands_and_the_interpreter_see_and_signal_each_other(session, client):
    process = start(session, "sh", "-c", "echo $$ >pid; echo up; exec sleep 25")
    await_text(client, process, "up")
    assert session.run("import os; os.abort()")["state_kept"] is False
    session.value_of("import os; os.kill(int(open('pid').read()), 15)")
    assert client.call("process.wait", process=process)["signal"] == "SIGTERM"
    child = session.value_of("import subprocess; child = subprocess.Popen(['sleep', '25']); child.pid")
    assert session.shell(f"cat /proc/{child}/comm && kill {child}")["stdout"] == "sleep\n"
    assert session.value_of("child.wait()") == "-15"


def test_a_policy_s_rules_hold_for_commands(start_daemon):
    listed = {"image": "python", "allow": {"programs": ["echo"]}, "env": {"allow": ["OK"]}}
    client = start_daemon({"default": listed, "none": {"image": "python", "allow": {"subprocess": False}}}).client
    session = client.open()
    assert session.call("session.exec", argv=["echo", "hi"], env={"OK": "1"})["stdout"] == "hi\n"
    assert session.call("session.exec", argv=["cat"])["exec_errno"] == errno.EACCES
    assert refusal(session.call, "session.exec", argv=["echo"], env={"NO": "1"}).field == "/env/NO"
    for method in ("session.exec", "process.start"):
        assert refusal(client.open(policy="none").call, method, argv=["python3"]).reason == "policy_denied"


def test_a_process_takes_input_in_pieces(session, client):
    process = start(session, "sha256sum")
    piece = bytes(range(256)) * 2048
    assert client.call("process.write", process=process, content=piece) == {"open": True}
    assert client.call("process.write", process=process, content="end", eof=True) == {"open": False}
    result = client.call("process.wait", process=process)
    assert result["stdout"].split()[0] == hashlib.sha256(piece + b"end").hexdigest()
    assert client.call("process.wait", process=process) == result
    assert client.call("process.write", process=process, content="late") == {"open": False}
    assert client.call("process.signal", process=process, signal=15) == {"running": False}


def test_a_process_streams_all_that_it_prints_as_fast_as_it_is_read(open_session, client):
    session = open_session(limits={"output_kib": 1, "wall_s": BRIEF_S})
    process = start(session, "sh", "-c", f"sleep {BRIEF_S}; seq 500000; touch printed")
    eventually(lambda: len(client.socket.recv(1 << 16, 2)) > 1 << 15)  # peeks
    result = client.call("process.wait", process=process)
    streamed = "".join(message["params"]["content"] for message in client.notifications)
    assert streamed.split() == [str(n) for n in range(1, 500_001)]
    assert (result["status"], result["stdout_truncated"]) == ("ok", True)


def test_a_process_outlives_its_connection(session, client, daemon):
    other = Session(daemon.connect(), session.id)
    process = start(other, "sh", "-c", "seq 500000; cat")
    other.client.close()
    listed = {each["id"]: each for each in client.call("session.list")["sessions"]}
    assert listed[session.id]["processes"] == [process]
    client.call("process.write", process=process, content="end", eof=True)
    assert client.call("process.wait", process=process)["stdout"].endswith("500000\nend")


def test_a_terminal_has_a_size_job_control_and_an_end(session, client):
    process = start(session, "bash", "--norc", pty=TERMINAL, env={"PS1": "ready> "})

    def enter(line, wanted):
        client.call("process.write", process=process, content=line + "\n")
        await_text(client, process, wanted)

    # Up to the next prompt. Ahead of that, readline reads the size and sets it again, which could undo a resize.
    enter("stty size; echo $TERM", "24 80\r\nxterm-256color\r\nready> ")
    client.call("process.resize", process=process, rows=50, cols=132)
    enter("stty size", "50 132\r\n")
    enter("sh -c 'echo s$((1 + 1)); exec sleep 600'", "s2")
    client.call("process.signal", process=process, signal="INT")
    await_text(client, process, "ready> ")
    enter("echo was $?; exit 5", "was 130")
    result = client.call("process.wait", process=process)
    assert (result["exit_code"], result["stderr"], result["denials"]) == (5, "", [])


def test_the_end_of_input_reaches_a_program_on_a_terminal(session, client):
    process = start(session, "wc", "-c", pty=TERMINAL)
    client.call("process.write", process=process, content="abc", eof=True)
    assert client.call("process.wait", process=process)["stdout"] == "abc3\r\n"


def test_wrong_requests_about_a_process_are_refused(session, client):
    process = start(session, "sleep", "25")
    for method, params, reason, field in [
        ("process.wait", {"process": process + "0"}, "not_found", "/process"),
        ("process.wait", {"process": "nonsense"}, "not_found", "/process"),
        ("process.signal", {"process": process, "signal": "SIGNONE"}, "invalid_request", "/signal"),
        ("process.resize", {"process": process, **TERMINAL}, "invalid_request", "/process"),
        ("process.start", {"id": session.id, "argv": []}, "invalid_request", "/argv"),
        ("process.start", {"id": session.id, "argv": ["sh"], "pty": {"rows": 1}}, "invalid_request", "/pty/cols"),
    ]:
        refused = refusal(client.call, method, **params)
        assert (refused.reason, refused.field) == (reason, field)
    assert client.call("process.signal", process=process, signal="SIGTERM") == {"running": True}
