"""The commands under writable policies, and sbx session forward."""

import contextlib
import json
import os
import pty
import random
import signal
import socket
import stat
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import new_daemon
from fleets import Fleet, cause_of
from gateways import Gateway
from harness import PATIENCE_S, SBX, SHIPPED, acting_as, eventually, sbx, status_of

pytest_plugins = ["mcp_fixtures"]

WRITABLE = {**SHIPPED["environment"], "image": "python"}
ENVIRONMENT = ("--policy", "environment")
# It speaks first, and answers only once the client has closed its own side.
SERVER = """
import socket, threading
def serve(client):
    with client:
        client.sendall(b'hello')
        client.sendall(client.makefile('rb').read()[::-1])
def accept(server):
    while True: threading.Thread(target=serve, args=(server.accept()[0],)).start()
threading.Thread(target=accept, args=(socket.create_server(('127.0.0.1', {port})),)).start()
"""


@pytest.fixture(scope="module")
def daemon(host):
    yield from new_daemon(
        {
            "default": SHIPPED["default"],
            "environment": WRITABLE,
            "plain": {**WRITABLE, "users": ["sandbox"], "debuggers": False},
            "guest": {**WRITABLE, "isolation": "gvisor", "volumes": {"notes": {"size_mib": 8}}},
            "tight": {**WRITABLE, "snapshots": {"max_mib": 4, "retain_s": 60}},
            "held": {**WRITABLE, "approve": ["outputs"], "snapshots": {"from_policies": ["*"]}},
            "approved": {**WRITABLE, "approve": ["run"], "callers": {"users": [0, 4001]}},
        }
    )


def said(daemon, *arguments, **options):
    done = daemon.sbx(*arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def rows_of(table):
    return {name: rest.strip() for name, _, rest in (line.partition(" ") for line in table.splitlines())}


@pytest.fixture(scope="module")
def bare(daemon):
    """The name of a snapshot that has neither bash nor Python."""
    said(daemon, "shell", *ENVIRONMENT, "--save-as", "bare", input="rm /usr/bin/bash /usr/bin/python3*\n")
    return "bare"


def test_options_replace_what_a_job_file_says_and_a_snapshot_lasts_until_it_is_removed(daemon, folder):
    job = {"argv": ["sh", "-c", "id -u; pwd; cat kept; echo saved >kept"], "image": "absent", "cwd": "/elsewhere"}
    (folder / "job.json").write_text(json.dumps(job))
    run = ("run", folder / "job.json", *ENVIRONMENT, "--cwd", "/my app")
    assert said(daemon, *run, "--image", "agent", "--user", "7", "--save-as", "first") == "7\n/my app\n"
    assert said(daemon, *run, "--from", "first") == "0\n/my app\nsaved\n"

    listed = map(json.loads, said(daemon, "snapshot", "list", "--json").splitlines())
    (snapshot,) = (each for each in listed if each["names"] == ["first"])
    assert rows_of(said(daemon, "snapshot", "list"))[snapshot["id"]].split()[:3] == ["first", "environment", "root"]
    removed = daemon.sbx("snapshot", "rm", "absent", "first")
    assert (removed.returncode, removed.stdout) == (1, "first removed\n") and "absent" in removed.stderr
    assert daemon.sbx(*run, "--from", "first").returncode == 125


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--image", "a", "--from", "b"), "excludes"),
        (("--cwd", b"/\xff"), "not UTF-8"),
        (("--standalone", "--save-as", "a"), "needs a --state-dir"),
        (("--user", "root"), "writable"),
        (("--network", "http://a"), "--network takes"),
    ],
)
def test_options_that_cannot_work_are_refused(daemon, options, words):
    refused = daemon.sbx("run", "-c", "", *options)
    assert refused.returncode == 125 and words in refused.stderr


def test_exec_runs_a_command_as_run_does_a_script(daemon, folder):
    script = "cat >/kept; echo $0 >out; exit 3"
    saved = daemon.sbx(
        "exec", *ENVIRONMENT, "--save-as", "piped", "-o", folder, "--", "sh", "-c", script, "--json", input="in"
    )
    assert (saved.returncode, (folder / "out").read_text()) == (3, "--json\n")
    assert said(daemon, "exec", *ENVIRONMENT, "--from", "piped", "--", "cat", "/kept") == "in"
    assert said(daemon, "exec", "whoami") == "sandbox\n"
    empty = daemon.sbx("exec", "--")
    assert (empty.returncode, "give the command" in empty.stderr) == (125, True)
    said(daemon, "snapshot", "rm", "piped")


def test_a_job_or_session_reaches_the_hosts_that_the_option_names(start_online, world):
    (world.site / "named.txt").write_text("fetched")
    online = start_online({"environment": WRITABLE})
    code = "import urllib.request as r; print(r.urlopen('http://api.example.com/named.txt').read().decode())"
    fetch = ("--", "python3", "-c", code)
    assert said(online, "exec", *ENVIRONMENT, "--network", "api.example.com", *fetch) == "fetched\n"
    assert "403" in online.sbx("exec", *ENVIRONMENT, "--network", "api.example.com:443", *fetch).stderr
    session = said(online, "session", "open", *ENVIRONMENT, "--network", "a.test", "--network", "api.example.com:80")
    assert said(online, "session", "exec", session.strip(), *fetch) == "fetched\n"


def test_a_snapshot_that_was_not_saved_fails_the_command(daemon):
    options = ("--policy", "tight", "--save-as", "large")
    ran = daemon.sbx("run", "-c", "open('large', 'wb').write(b'x' * (20 << 20))", *options)
    typed = daemon.sbx("shell", *options, input="yes | head -c 20M >large\n")
    for done in (ran, typed):
        assert done.returncode == 125 and "max_mib" in done.stderr, done.stderr


def test_judge_takes_the_options_too(daemon, folder):
    (folder / "where.py").write_text("import os; print(os.getuid(), os.getcwd())")
    (folder / "1.in").write_text("")
    (folder / "1.ans").write_text("7 /app")
    assert "1 of 1" in said(daemon, "judge", folder / "where.py", folder, *ENVIRONMENT, "--user", "7", "--cwd", "/app")


def test_commands_and_copies_act_as_the_user_and_the_list_has_figures(daemon, folder):
    session = said(daemon, "session", "open", *ENVIRONMENT, "--cwd", "/tmp").strip()
    (folder / "tree/inner").mkdir(parents=True)
    (folder / "tree/inner/large").write_bytes(random.randbytes(3 << 20))
    said(daemon, "session", "cp", "--user", "7:8", folder / "tree", f"{session}:")
    script = "id -u; stat -c %u:%g tree tree/inner/large; chmod 600 tree/inner/large; sync"
    assert said(daemon, "session", "exec", session, "--user", "7", "--", "sh", "-c", script) == "7\n7:8\n7:8\n"
    fetch = ("session", "cp", f"{session}:tree", folder / "back")
    assert "Permission denied" in daemon.sbx(*fetch, "--user", "9").stderr
    said(daemon, *fetch)

    header, row = (line.split() for line in said(daemon, "session", "list").splitlines())
    figures = dict(zip(header, row, strict=False))
    assert 3 <= float(figures["DISK_MIB"]) < 100 and 0 < float(figures["MEMORY_MIB"]) < 100
    assert float(figures["CPU_S"]) < PATIENCE_S
    said(daemon, "session", "close", session)


def test_a_shell_needs_no_bash(daemon, bare):
    assert said(daemon, "shell", *ENVIRONMENT, input="echo $0\n") == "bash\n"
    assert said(daemon, "shell", *ENVIRONMENT, "--from", bare, input="echo $0\n") == "sh\n"


def test_mcp_describes_the_environment_and_needs_neither_bash_nor_python(start_mcp, bare):
    mcp = start_mcp(*ENVIRONMENT, "--from", bare, "--cwd", "/app")
    described = mcp.descriptions()["run_command"]
    assert "starts in /app," in described and "writable root" in described and "/workspace" not in described
    assert mcp.text_of("run_command", command="echo $0 $PWD") == "sh /app\n"
    assert mcp.use("run_python", code="1")["_meta"]["sandboxd/cause"] == "python_missing"


def test_mcp_undoes_the_last_calls_and_leaves_no_snapshot(daemon, start_mcp):
    def snapshots():
        return {each["id"] for each in daemon.client.call("snapshot.list")["snapshots"]}

    before = snapshots()
    assert "undo" not in start_mcp().descriptions()
    mcp = start_mcp(*ENVIRONMENT, "--undo", "3")
    assert "undo" in mcp.descriptions() and "no call" in mcp.error_of("undo")
    for word in "abc":
        mcp.text_of("write_file", path="f", content=word)
    mcp.text_of("run_command", command="rm -r f /usr/bin")
    assert "only the last 3" in mcp.error_of("undo", calls=4)
    assert 'run_command "rm -r f /usr/bin"' in mcp.text_of("undo")
    assert mcp.text_of("run_command", command="cat f") == "c"
    mcp.text_of("undo", calls=2)
    assert mcp.text_of("read_file", path="f") == "b"
    mcp.close()
    eventually(lambda: snapshots() == before)


@pytest.mark.tiers
def test_mcp_undo_brings_back_variables_under_gvisor_and_says_when_it_cannot(start_mcp):
    for options, is_kept in ((), True), (("--volume", "notes"), False):
        mcp = start_mcp("--policy", "guest", *options)
        assert ("files, variables and processes back" in mcp.descriptions()["undo"]) == is_kept
        mcp.text_of("run_python", code="x = 42")
        mcp.text_of("run_python", code="x = 0")
        assert ("variables and processes are gone" not in mcp.text_of("undo")) == is_kept
        assert mcp.text_of("run_python", code="print(globals().get('x'))") == ("42\n" if is_kept else "None\n")
        mcp.close()


@pytest.mark.tiers
def test_mcp_undo_makes_do_with_files_where_the_memory_does_not_fit(start_daemon, start_mcp):
    own = start_daemon({"default": {**WRITABLE, "isolation": "gvisor", "snapshots": {"max_mib": 32}}})
    mcp = start_mcp("--undo", "1", socket=own.socket)
    mcp.text_of("run_python", code="import os; x = os.urandom(64 << 20)")
    mcp.text_of("write_file", path="f", content="a")
    assert "variables and processes are gone" in mcp.text_of("undo")
    assert mcp.text_of("run_command", command="ls; echo end") == "end\n"


@pytest.mark.tiers
def test_a_session_under_gvisor_keeps_its_variables_unless_told_not_to(daemon):
    def x_in(session):
        return said(daemon, "session", "run", session, "-c", "print(globals().get('x'))").strip()

    def x_in_new(*command):
        session = said(daemon, "session", *command).strip()
        x = x_in(session)
        said(daemon, "session", "close", session)
        return x

    session = said(daemon, "session", "open", "--policy", "guest").strip()
    said(daemon, "session", "run", session, "-c", "x = 42")
    snapshot = said(daemon, "session", "snapshot", session, "--memory").strip()
    assert rows_of(said(daemon, "snapshot", "list"))[snapshot].endswith("yes")
    for command in ("fork", session), ("open", "--policy", "guest", "--from", snapshot):
        assert (x_in_new(*command), x_in_new(*command, "--no-memory")) == ("42", "None")
    for options, x in (["--no-memory"], "None"), ([], "42"):
        said(daemon, "session", "restore", session, snapshot, *options)
        assert x_in(session) == x
    said(daemon, "session", "close", session)
    said(daemon, "snapshot", "rm", snapshot)


@pytest.mark.parametrize("reader", ["default", "native"])
@pytest.mark.tiers
def test_an_export_leaves_out_the_memory_under_either_tier(start_daemon, folder, reader):
    native = {**WRITABLE, "isolation": "namespaces", "snapshots": {"from_policies": ["*"]}}
    own = start_daemon({"default": {**WRITABLE, "isolation": "gvisor"}, "native": native})
    session = own.client.open()
    session.value_of("open('/kept', 'w').close()")
    snapshot = session.call("session.snapshot", memory=True)["snapshot"]
    said(own, "snapshot", "export", snapshot, folder / "out.tar", "--policy", reader)
    with tarfile.open(folder / "out.tar") as archive:
        layer = max(archive, key=lambda member: member.size)
        with tarfile.open(fileobj=archive.extractfile(layer)) as files:
            names = files.getnames()
    assert [name for name in names if name.startswith(("./kept", "./.sandboxd"))] == ["./kept"]


def test_mcp_goes_on_with_the_files_of_a_session_that_was_saved(daemon, start_mcp):
    mcp = start_mcp(*ENVIRONMENT, "--save-as", "resumed")
    mcp.text_of("write_file", path="f", content="kept")
    daemon.client.call("session.close", id=max(each["id"] for each in daemon.client.call("session.list")["sessions"]))
    assert [each["text"][-20:] for each in mcp.use("read_file", path="f")["content"]] == [
        "its files are kept.]",
        "kept",
    ]


def test_a_session_is_saved_forked_and_restored_and_exported_by_its_one_user(daemon, folder):
    session = said(daemon, "session", "open", "--policy", "plain").strip()
    said(daemon, "session", "exec", session, "--", "sh", "-c", "touch f; mkdir -m 0 .shut")
    snapshot = said(daemon, "session", "snapshot", session, "--name", "with-f").strip()
    said(daemon, "session", "exec", session, "--", "mv", "f", "g")
    forks = said(daemon, "session", "fork", session, "-n", "2").split()
    said(daemon, "session", "restore", session, "with-f")
    assert [said(daemon, "session", "exec", each, "ls") for each in (session, *forks)] == ["f\n", "g\n", "g\n"]
    for each in session, *forks:
        said(daemon, "session", "close", each)
    exported = daemon.sbx("snapshot", "export", snapshot, folder / "out.tar")
    assert (exported.returncode, "copy: /workspace/.shut is left out" in exported.stderr) == (0, True)
    assert "approve" in daemon.sbx("snapshot", "export", snapshot, folder / "no.tar", "--policy", "held").stderr
    assert os.listdir(folder) == ["out.tar"]


def test_check_and_approve_show_the_environment(daemon, bare):
    (snapshot,) = daemon.client.call("snapshot.list", snapshot=bare)["snapshots"]
    ours, theirs = pty.openpty()
    options = ("--from", bare, "--user", "7", "--cwd", "/app", "--save-as", "next", "--socket", daemon.socket)
    subprocess.run([SBX, "check", "-c", "", *ENVIRONMENT, *options], stdout=theirs, check=True)
    shown = b""
    while b"not a boundary" not in shown:
        shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    rows = rows_of(shown.decode())
    assert [rows[name] for name in ("user", "cwd", "from", "save_as")] == ["7", "/app", snapshot["id"], "next"]

    job = {"policy": "approved", "code": "", "image": "agent", "user": "7", "cwd": "/a\u200bb", "save_as": "next"}
    job_id = daemon.connect(4001).call("job.submit", job=job)["id"]
    eventually(lambda: daemon.client.call("approval.list")["approvals"])
    rows = rows_of(said(daemon, "approve", job_id))
    daemon.client.call("job.cancel", id=job_id)
    assert [rows[name] for name in ("filesystem", "user", "save_as")] == ["writable", '"7"', "next"]
    assert (
        rows["image_digest"]
        == daemon.client.call("image.list", policy="approved", image="agent")["images"][0]["digest"]
    )
    assert "200b" in rows["cwd"]


def test_policies_are_listed_and_linted_by_their_filesystem(daemon, folder):
    rows = rows_of(said(daemon, "policy", "list"))
    assert "writable" in rows["environment"] and "read_only" in rows["default"]
    assert "gvisor" in rows["guest"]
    (folder / "open.json").write_text(json.dumps({name: WRITABLE[name] for name in WRITABLE.keys() - {"callers"}}))
    assert "whoever can reach the socket can be root" in sbx("policy", "lint", folder / "open.json").stdout


def test_doctor_takes_an_image_without_python_for_healthy_but_cannot_probe_it(daemon):
    assert "ran a job in a whole cell, on a writable root" in said(daemon, "doctor", *ENVIRONMENT)
    assert "its image has no Python" in said(daemon, "doctor", *ENVIRONMENT, "--image", "scratch")
    probed = daemon.sbx("doctor", "--verify", *ENVIRONMENT, "--image", "scratch")
    assert probed.returncode == 1 and "name another with --image" in probed.stdout


@pytest.mark.parametrize(
    ("policy", "tried", "left_out"),
    [("environment", "root has nine capabilities", "no root"), ("plain", "no tracing", "setuid")],
)
def test_doctor_verifies_the_promises_of_each_kind_of_cell(daemon, policy, tried, left_out):
    verified = said(daemon, "doctor", "--verify", "--policy", policy)
    assert tried in verified and "no overlay attributes" in verified and left_out not in verified


def test_the_gateway_starts_from_a_snapshot_but_saves_none(daemon, bare):
    with Gateway(daemon, *ENVIRONMENT) as gateway:
        assert gateway.post({"argv": ["test", "!", "-e", "/bin/bash"], "from": bare}).body["status"] == "ok"
        assert gateway.post({"code": "", "save_as": bare}).body["error"]["field"] == "/save_as"
        assert gateway.post({"code": "", "volumes": ["notes"]}).body["error"]["field"] == "/volumes"


def test_a_fleet_looks_for_the_host_that_has_a_snapshot_and_saves_none(folder, start_daemon):
    with Fleet(folder, start_daemon) as fleet:
        fleet.start_server()
        lacking, having = (fleet.add_daemon({"default": WRITABLE}) for _ in range(2))
        here = having.client.run(argv=["touch", "/kept"], save_as="here")["snapshot"]
        for each in (lacking, having):
            worker = fleet.add_worker(each)
            eventually(lambda worker=worker: "taking jobs" in worker.log())
        *found, saving = fleet.run(*[{"argv": ["ls", "/kept"], "from": here}] * 4, {"code": "", "save_as": "new"})
        assert [result.get("stdout") for result in found] == ["/kept\n"] * 4
        assert cause_of(saving) == ("invalid_request", "/save_as")


@contextlib.contextmanager
def forwarding(daemon, session, ports):
    """Gives the process, and the address that it printed."""
    command = [SBX, "session", "forward", "--socket", daemon.socket, session.id, ports]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


def dial(address, uid=0):
    """To a path, or to HOST:PORT."""
    host, _, port = address.partition(":") if isinstance(address, str) else ("", "", "")
    with acting_as(uid, []):
        connection = socket.socket(socket.AF_INET if port else socket.AF_UNIX)
    connection.settimeout(PATIENCE_S)
    connection.connect((host, int(port)) if port else str(address))
    return connection


def exchange(connection, sent):
    with connection, connection.makefile("rb") as received:
        connection.sendall(sent)
        connection.shutdown(socket.SHUT_WR)
        return received.read()


def test_a_forwarded_port_carries_many_streams_at_once_until_the_session_ends(daemon, open_session):
    session = open_session(policy="environment")
    session.value_of(SERVER.format(port=80))
    with forwarding(daemon, session, "0:80") as (process, address), dial(address) as lasting:
        assert address.startswith("127.0.0.1:") and lasting.recv(5) == b"hello"
        messages = [random.randbytes(size) for size in (0, 5 << 20, *range(1, 30))]
        with ThreadPoolExecutor(len(messages)) as pool:
            answers = list(pool.map(exchange, [dial(address) for _ in messages], messages))
        assert answers == [b"hello" + message[::-1] for message in messages]
        session.close()
        assert lasting.recv(1) == b""
        assert process.wait(PATIENCE_S) == 0 and "the session has ended" in process.stderr.read()


def test_a_forwarded_port_is_for_its_own_user_alone(daemon, session):
    session.value_of(SERVER.format(port=8000))
    with forwarding(daemon, session, "0:8000") as (process, address):
        with dial(address, uid=4001) as other:
            assert other.recv(5) == b""
        assert process.stderr.readline() == "sbx: refused a connection of uid 4001\n"
        # The kernel shows a socket that has been closed as root's.
        process.send_signal(signal.SIGSTOP)
        eventually(lambda: status_of(process.pid)["State"].startswith("T"))
        dial(address, uid=4001).close()
        process.send_signal(signal.SIGCONT)
        assert "refused a connection" in process.stderr.readline()
        assert exchange(dial(address), b"ab") == b"helloba"


def test_a_forwarded_socket_is_private_outlasts_a_refusal_and_is_removed(daemon, session, folder):
    path = folder / "my: app.sock"
    with forwarding(daemon, session, f"{path}:8000") as (process, address):
        assert (address, stat.S_IMODE(path.stat().st_mode)) == (str(path), 0o600)
        assert exchange(dial(path), b"") == b"" and "8000" in process.stderr.readline()
        session.value_of(SERVER.format(port=8000))
        assert "exists" in daemon.sbx("session", "forward", session.id, f"{path}:8000").stderr
        with dial(path) as still_open:
            assert still_open.recv(5) == b"hello"
            process.terminate()
            assert process.wait(PATIENCE_S) == 0
    assert not path.exists()


def test_a_port_alone_is_kept_if_it_is_free(daemon, session):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        assert "in use" in daemon.sbx("session", "forward", session.id, f"{port}:80").stderr
        with forwarding(daemon, session, str(port)) as (_, address):
            assert address.startswith("127.0.0.1:") and address != f"127.0.0.1:{port}"
    with forwarding(daemon, session, str(port)) as (_, address):
        assert address == f"127.0.0.1:{port}"


def test_forward_refuses_what_is_no_port_or_no_session(daemon, session):
    for ports in ("0", "65536", "http", "80:", ":80", "localhost:0:80"):
        refused = daemon.sbx("session", "forward", session.id, ports)
        assert refused.returncode == 1 and "port" in refused.stderr
    assert "no open session" in daemon.sbx("session", "forward", "session_0", "0:80").stderr
