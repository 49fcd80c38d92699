"""sbx session, sbx shell, and the examples of docs/reference/sessions.md."""

import fcntl
import json
import os
import pty
import re
import select
import shutil
import signal
import struct
import subprocess
import termios

import pytest
from harness import BUILD, IMAGES, PATIENCE_S, REPOSITORY, SBX, SHIPPED, eventually, sbx


@pytest.fixture
def opened(daemon):
    session_id = daemon.sbx("session", "open", "--limit", "memory_mib=256").stdout.strip()
    yield session_id
    assert daemon.sbx("session", "close", session_id).returncode == 0


def ending(done):
    return done.returncode, done.stdout, done.stderr


def tree_of(folder):
    def facts(path):
        if path.is_symlink():
            return str(path.readlink())
        return path.is_file() and (path.read_bytes(), path.stat().st_mode & 0o100)

    return {str(path.relative_to(folder)): facts(path) for path in folder.rglob("*")}


def test_run_prints_output_and_value_and_exits_as_the_call_did(daemon, opened, folder):
    def run(*arguments, **options):
        return daemon.sbx("session", "run", opened, *arguments, **options)

    (folder / "a script.py").write_bytes(b"\xef\xbb\xbfx = 41\r\n\r\nprint('set')\r\n")
    assert ending(run(folder / "a script.py")) == (0, "set\n", "")
    assert ending(run("-", input="x + 1")) == (0, "42\n", "")
    assert json.loads(run("--json", "-c", "x").stdout)["value"] == {"data": {"text/plain": "41"}}
    assert run("-c", "1 / 0").returncode == 1
    assert run("-c", "while True: pass", "--wall-s", "0.1").returncode == 124
    crashed = run("-c", "import os; os.abort()")
    assert crashed.returncode == 134 and "its variables are gone" in crashed.stderr
    assert run().returncode == 125
    assert opened in daemon.sbx("session", "list").stdout


def test_exec_takes_options_and_streams_its_input(daemon, opened):
    command = ("session", "exec", opened, "--cwd", "/tmp", "--env", "A=b=c", "--", "sh", "-c")
    assert ending(daemon.sbx(*command, "echo $A $PWD; wc -c; exit 3", input="x" * 3_000_000)) == (
        3,
        "b=c /tmp\n3000000\n",
        "",
    )
    silent, held_open = os.pipe()
    assert daemon.sbx(*command, "echo --json", stdin=silent).stdout == "--json\n"
    os.close(silent)
    os.close(held_open)
    assert daemon.sbx("session", "exec", opened, "absent").returncode == 127


def test_ctrl_c_interrupts_the_call_and_keeps_the_session(daemon, opened):
    command = [SBX, "session", "run", "--socket", daemon.socket, opened, "-c", "x = 1; print('up')\nwhile True: pass"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as running:
        assert running.stdout.readline() == b"up\n"
        running.send_signal(signal.SIGINT)
        assert running.wait(PATIENCE_S) == 130
    assert daemon.sbx("session", "run", opened, "-c", "x").stdout == "1\n"


def test_cp_keeps_a_tree_whole_both_ways(daemon, opened, folder):
    tree = folder / "my tree"
    (tree / "empty").mkdir(parents=True)
    (tree / ".hidden").write_bytes(b"")
    (tree / "run.sh").write_bytes(os.urandom(2_500_000))
    (tree / "run.sh").chmod(0o755)
    (tree / "link").symlink_to("/etc/shadow")
    for source, destination in [
        (tree, f"{opened}:"),
        (f"{opened}:my tree", folder / "renamed"),
        (f"{tree}/.", f"{opened}:/tmp/contents"),
        (f"{opened}:/tmp/contents/", f"{folder}/into/"),
        (f"{opened}:my tree/run.sh", folder / "one"),
    ]:
        assert ending(daemon.sbx("session", "cp", source, destination)) == (0, "", "")
    assert tree_of(folder / "renamed") == tree_of(folder / "into/contents") == tree_of(tree)
    assert tree_of(folder)["one"] == tree_of(tree)["run.sh"]


def test_cp_writes_through_no_link_and_fills_no_disk(daemon, opened, folder):
    (folder / "victim").mkdir()
    for script, exit_code in [
        (f"mkdir d; ln -s {folder}/victim d/inner", 0),
        ("rm d/inner; mkdir d/inner; touch d/inner/planted", 1),
        ("rm -r d/inner; truncate -s 900T d/sparse", 1),
    ]:
        daemon.sbx("session", "exec", opened, "--", "sh", "-c", script)
        assert daemon.sbx("session", "cp", f"{opened}:d", folder).returncode == exit_code
    assert tree_of(folder) == {"victim": False, "d": False, "d/inner": f"{folder}/victim"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("cp", "a", "b"), "exactly one of the two paths"),
        (("cp", "ID:absent", "b"), 'cannot read "absent": No such file or directory'),
        (("cp", "absent", "ID:"), "open absent: No such file or directory"),
        (("cp", "/etc/hostname", "ID:/usr/"), 'cannot write "/usr//hostname"'),
        (("run", "session_0", "-c", "1"), 'there is no open session "session_0"'),
        (("exec", "ID"), "name a command"),
        (("exec", "ID", "--env", "A", "true"), "--env takes NAME=VALUE"),
        (("open", REPOSITORY / "docs/examples/hello.json"), "/code does not go with a session"),
    ],
)
def test_bad_input_names_its_cause(daemon, opened, folder, arguments, cause):
    done = daemon.sbx("session", *(str(word).replace("ID", opened) for word in arguments), cwd=folder)
    assert done.returncode in (1, 125) and cause in done.stderr
    assert tree_of(folder) == {}


def test_close_saves_the_outputs_of_a_session_that_has_ended_by_itself(start_daemon, folder):
    own = start_daemon({"default": {**SHIPPED["default"], "session": {"idle_s": 0.05}}})
    (folder / "big").write_bytes(os.urandom(2_000_000))
    (folder / "job.json").write_text('{"files": {"big": {"path": "big"}}, "outputs": ["big"]}')
    session_id = own.sbx("session", "open", folder / "job.json").stdout.strip()
    own.client.call("job.wait", id=session_id)
    assert "session.idle_s" in own.sbx("session", "close", session_id, "-o", folder / "out").stderr
    assert (folder / "out/big").read_bytes() == (folder / "big").read_bytes()


def test_run_saves_what_a_job_displays(daemon, folder):
    code = "display('a'); display({'image/png': b'png', 'text/plain': 'b'}, raw=True)"
    assert daemon.sbx("run", "-c", code, "-o", folder).returncode == 0
    assert tree_of(folder) == {"display-1.txt": (b"'a'", 0), "display-2.png": (b"png", 0)}


def test_a_shell_without_a_terminal_runs_what_is_piped_to_it():
    done = sbx("shell", "--standalone", "--image-dir", IMAGES, input="whoami; echo e >&2; exit 7\n")
    assert ending(done) == (7, "sandbox\n", "e\n")


def test_a_shell_enters_a_session_that_is_busy_and_leaves_it_open(daemon, session):
    session.start("session.run", code="open('note', 'w').write('mine'); print('up'); import time; time.sleep(50)")
    done = daemon.sbx("session", "shell", session.id[-8:], input="cat note; exit 3")
    assert (done.returncode, done.stdout) == (3, "mine")
    assert session.call("session.interrupt")["interrupted"]


def test_a_shell_enters_a_session_as_any_user_that_it_allows(writable_daemon):
    session = writable_daemon.client.open()
    assert writable_daemon.sbx("session", "shell", session.id, "--user", "1234", input="id -u").stdout == "1234\n"
    session.close()
    done = writable_daemon.sbx("session", "shell", session.id, input="")
    assert (done.returncode, "no open session" in done.stderr) == (125, True)


@pytest.mark.parametrize("enters", [False, True], ids=["a new session", "an open session"])
def test_a_shell_on_a_terminal(daemon, enters):
    entered = [daemon.client.open()] if enters else []
    command = [SBX, *(["session", "shell", entered[0].id] if enters else ["shell"]), "--socket", daemon.socket]
    master, slave = pty.openpty()
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
    modes = termios.tcgetattr(slave)
    shell = subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave)

    def type_and_read(keys, until):
        os.write(master, keys)
        shown = b""
        while until not in shown:
            assert select.select([master], [], [], PATIENCE_S)[0], shown
            shown += os.read(master, 4096)
        return shown

    type_and_read(b"", b"$ ")
    type_and_read(b"stty size\r", b"30 100")
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    shell.send_signal(signal.SIGWINCH)
    type_and_read(b"sh -c 'until stty size | grep 40; do sleep 0.01; done; exec sleep 600'\r", b"40 120")
    type_and_read(b"\x03", b"$ ")
    strings = rb"\e]52;c;aGk=\a\eP+q\e\\\\\e\1]0;title\a\xc2\x9d0;title\a"
    shown = type_and_read(rb"printf '<\e[1m" + strings + rb"\xc2\xa3>'" + b"\r", "£>".encode())
    assert b"<\x1b[1m" in shown and not re.search(rb"\x1b[\0-\x1f]*[\]P]|\xc2\x9d", shown)
    os.write(master, b"exit 3\r")
    assert shell.wait(PATIENCE_S) == 3
    assert termios.tcgetattr(slave) == modes
    for session in entered:
        assert session.close()["status"] == "ok"
    eventually(lambda: daemon.client.call("session.list")["sessions"] == [])
    os.close(master)
    os.close(slave)


def run_example(daemon, folder, name):
    shutil.copytree(REPOSITORY / "docs/examples" / name, folder, symlinks=True, dirs_exist_ok=True)
    environment = {**os.environ, "PATH": f"{BUILD}/bin:/usr/bin:/bin", "SANDBOXD_SOCKET": str(daemon.socket)}
    done = subprocess.run(
        ["./run.sh"], cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert daemon.client.call("session.list")["sessions"] == []
    return done.stdout


def test_the_analysis_example(daemon, folder):
    printed = run_example(daemon, folder, "analysis")
    assert printed.startswith("(8, 4)\n") and printed.split()[-4:] == ["2026-04", "810", "630", "1440"]
    assert "<table" in (folder / "out/value.html").read_text()
    assert (folder / "out/display-1.png").read_bytes().startswith(b"\x89PNG")


def test_the_coding_example(daemon, folder):
    printed = run_example(daemon, folder, "coding")
    assert printed.index("1 failed, 1 passed") < printed.rindex("\n2 passed")
    patch = (folder / "fix.patch").read_text()
    assert re.findall(r"^diff --git a/(\S+)", patch, re.MULTILINE) == ["median.py"]
    assert "mode" not in patch
    subprocess.run(["git", "apply", "../fix.patch"], cwd=folder / "project", check=True)
