"""Jobs and sessions on a writable filesystem."""

import json
import os
from urllib.parse import urlsplit

import pytest
from harness import ON_A_SMALL_DISK, SHIPPED, WRITABLE, eventually, hit_besides_cpus, named_refusals, refusal

MIB = 1 << 20


@pytest.fixture
def daemon(writable_daemon):
    return writable_daemon


def shell(client, script, **job):
    return client.output_of(argv=["sh", "-ec", script], **job)


@pytest.mark.in_vm
def test_root_changes_anything_in_the_image(client):
    script = """
mv /usr/share /opt/moved; rm /usr/bin/tar; echo changed >>/etc/passwd; mkdir /app; touch /app/f; chown 33:34 /app/f
id -u; tail -1 /etc/passwd; stat -c %u:%g /app/f /usr/bin/ls; ls -d /opt/moved/zoneinfo; command -v tar || echo gone
"""
    result = client.run(argv=["sh", "-ec", script])
    assert result["stdout"].split() == ["0", "changed", "33:34", "0:0", "/opt/moved/zoneinfo", "gone"]
    wanted = {"filesystem": "writable", "user": "root", "cwd": "/workspace", "start": "fresh"}
    assert (result["denials"], wanted.items() <= result["contract"].items()) == ([], True)


def test_users_are_added_and_used(open_session):
    session = open_session(image="debian")
    added = session.shell("groupadd staff2 && useradd -m -G staff2 ann && su ann -c 'id -Gn; touch ~/own'")
    assert (added["stdout"], added["denials"]) == ("ann staff2\n", [])
    assert session.shell("echo $HOME; id -Gn", user="ann")["stdout"] == "/home/ann\nann staff2\n"
    assert session.shell("id -u; id -G", user="4242:staff2")["stdout"].split()[0] == "4242"
    assert session.shell("su root -c id </dev/null", user="ann")["status"] == "error"

    session.call("session.write", path="/home/ann/new", content="x", user="ann")
    session.call("session.write", path="/home/ann/own", content="y", draft=1, eof=True)
    assert session.shell("stat -c %U /home/ann/new /home/ann/own")["stdout"] == "ann\nann\n"
    assert "Permission denied" in refusal(session.call, "session.read", path="/etc/shadow", user="ann").message
    assert "ann:" in session.call("session.read", path="/etc/shadow")["content"]
    assert refusal(session.shell, "id", user="nosuch").cause == "no_such_user"

    terminal = session.call(
        "process.start", argv=["sh", "-c", "stat -c %U $(tty)"], pty={"rows": 9, "cols": 9}, user="ann"
    )
    assert session.client.call("process.wait", **terminal)["stdout"] == "ann\r\n"


def test_a_job_works_in_its_folder_as_its_user(client):
    code = "import helper, os\nprint(os.getcwd(), os.getuid(), __file__)\nopen('out', 'w').write(helper.WORD)"
    files = {"helper.py": "WORD = 'made'", "sub/deep": "x"}
    result = client.run(code, files=files, cwd="/srv/my app", user="nobody", outputs=["out"])
    assert (result["stdout"], result["artifacts"][0]["content"]) == ("/srv/my app 65534 /workspace/main.py\n", "made")
    assert shell(client, "cat hosts; stat -c %U /etc hosts", cwd="/etc", files={"hosts": "mine\n"}, user=1000) == (
        "mine\nroot\nsandbox\n"
    )


def test_any_user_can_open_the_jobs_streams_by_name(client):
    assert shell(client, "cat /dev/stdin >/dev/stdout", stdin="piped", user="nobody") == "piped"


@pytest.mark.parametrize(
    ("job", "cause", "field"),
    [
        ({"user": "nosuch"}, "no_such_user", "/user"),
        ({"user": "a b"}, "invalid_field", "/user"),
        ({"user": "root", "policy": "sandbox"}, "not_in_policy", "/user"),
        ({"cwd": "/etc/hosts/x"}, "file_error", "/cwd"),
        ({"cwd": "app"}, "invalid_field", "/cwd"),
        ({"cwd": "/", "files": {"etc": "x"}}, "file_error", "/files"),
        ({"image": "nosuch"}, "no_such_image", "/image"),
        ({"image": "../python"}, "no_such_image", "/image"),
        ({"image": "agent", "policy": "sandbox"}, "not_in_policy", "/image"),
        ({"image": "python", "from": "x"}, "invalid_field", "/from"),
        ({"from": "nosuch"}, "no_such_snapshot", "/from"),
        ({"save_as": "snapshot_1"}, "invalid_field", "/save_as"),
        ({"save_settings": {}}, "invalid_field", "/save_settings"),
        ({"limits": {"processes": 1}}, "invalid_field", "/limits/processes"),
    ],
)
def test_what_cannot_be_had_is_refused(client, job, cause, field):
    for method, extra in ("job.run", {"argv": ["true"]}), ("session.open", {}):
        refused = refusal(client.call, method, job={**job, **extra})
        assert (refused.cause, refused.field) == (cause, field)


def test_a_policy_must_opt_in(start_daemon):
    wrong = {
        "users": {"image": "python", "users": ["*"]},
        "images": {"image": "python", "images": ["*"]},
        "snapshots": {"image": "python", "snapshots": {}},
        "preload": {**WRITABLE, "preload": ["json"]},
        "allow": {**WRITABLE, "isolation": "namespaces", "allow": {"native_code": False}},
        "debuggers": {"image": "python", "isolation": "namespaces", "debuggers": True, "allow": {"native_code": False}},
    }
    regulated = {**WRITABLE, "max_classification": "regulated"}
    own = start_daemon({**wrong, "default": SHIPPED["default"], "r": regulated, "environment": SHIPPED["environment"]})
    for name in wrong:
        assert f"/{name} " in refusal(own.client.run, "", policy=name).message
    for field, value in {"image": "python", "user": "root", "cwd": "/", "from": "a", "save_as": "a"}.items():
        refused = refusal(own.client.run, "", **{field: value})
        assert (refused.cause, refused.field) == ("not_in_policy", f"/{field}")
    assert own.client.output_of("print(1)", user="sandbox", cwd="/workspace") == "1\n"
    assert refusal(own.client.run, "", policy="r", classification="regulated").cause == "classification"
    assert refusal(own.connect(4001).run, "", policy="environment").cause == "caller_not_allowed"
    assert shell(own.client, "id -u; apt-get --version | head -c 3", policy="environment") == "0\napt"


def test_an_image_that_a_job_names_can_be_blocked(start_daemon):
    client = start_daemon({"default": WRITABLE}).client
    (agent,) = client.call("image.list", policy="default", image="agent")["images"]
    session = client.open(image="agent")
    assert session.shell("git --version")["contract"]["image_digest"] == agent["digest"]
    assert client.call("admin.block", image="agent")["jobs"] == [session.id]
    assert refusal(client.run, "", image=agent["digest"]).cause == "image_blocked"
    assert shell(client, "echo own") == "own\n"


def test_code_says_what_it_needs(client, session):
    job = client.run("1", image="scratch")
    assert (job["status"], job["cause"], "CPython 3.10" in job["message"]) == ("error", "python_missing", True)

    session.call("process.start", argv=["sleep", "25"])
    session.shell("mv /usr/bin/python3 /usr/bin/kept")
    assert session.run("1")["cause"] == "python_missing"
    # The same interpreter, which takes itself for an old one.
    old = "import runpy, sys; sys.version_info, sys.version = (3, 6), '3.6.9 x'; runpy.run_path(sys.argv[1])"
    script = f'#!/bin/sh\nexec kept -c "{old}" "$@"\n'
    session.call("session.write", path="/usr/local/bin/python3", content=script, executable=True)
    too_old = session.run("1")
    assert (too_old["cause"], "found 3.6.9" in too_old["message"], too_old["state_kept"]) == (
        "python_missing",
        True,
        True,
    )
    session.shell("rm /usr/local/bin/python3; mv /usr/bin/kept /usr/bin/python3")
    assert session.value_of("6 * 7") == "42"
    assert [len(listed["processes"]) for listed in client.call("session.list")["sessions"]] == [1]


def test_cases_run_in_an_environment(client):
    cases = [{"stdin": "2\n", "expect": "4"}, {"stdin": "3\n", "expect": "7"}, {"call": "twice(5)", "expect": "10"}]
    code = "def twice(n): return 2 * n\nif __name__ == '__main__': print(twice(int(input())))"
    result = client.run(code, cases=cases, user="nobody", cwd="/tmp")
    assert [case["verdict"] for case in result["cases"]] == ["passed", "wrong", "passed"]
    checker = "def check(given, expected, output): return output == 'root\\n'"
    assert client.run(argv=["whoami"], cases=[{}], grading={"checker": checker})["passed"] == 1


@pytest.mark.in_vm
def test_files_are_on_disk_and_not_in_memory(client):
    limits = {"memory_mib": 32, "disk_mib": 128}
    assert shell(client, "head -c 96M /dev/zero >/big; wc -c </big", limits=limits) == f"{96 * MIB}\n"


@pytest.mark.in_vm
def test_a_full_disk_stops_no_other_cell(daemon, client, open_session):
    full, other = open_session(limits={"disk_mib": 16}), open_session(limits={"disk_mib": 16})
    filled = full.shell("head -c 32M /dev/zero >/big; stat -c %s /big")
    assert "No space left" in filled["stderr"] and "limits.disk_mib" in filled["message"]
    assert 15 * MIB < int(filled["stdout"]) < 17 * MIB
    assert "disk is full" in refusal(full.call, "session.write", path="more", content="x" * MIB).message
    assert hit_besides_cpus(other.shell("head -c 8M /dev/zero >/big")) == []
    sizes = {listed["id"]: listed["disk_bytes"] // MIB for listed in client.call("session.list")["sessions"]}
    assert (sizes[full.id] in (15, 16), sizes[other.id]) == (True, 8)
    assert full.shell("rm /big; echo room >/small")["status"] == "ok"


WRITE_SLOWLY = "for n in $(seq 100); do head -c 2M /dev/zero >/file$n; sleep 0.02; done"


def test_the_largest_cell_ends_when_the_budget_of_disk_runs_out(start_daemon):
    policy = {**WRITABLE, "limits": {"disk_mib": 256}}
    client = start_daemon({"default": policy}, {"budget": {"disk_mib": 64}}).client
    small = client.open()
    small.shell("head -c 4M /dev/zero >/kept")
    large = client.run(argv=["sh", "-c", WRITE_SLOWLY], save_as="never")
    assert (large["status"], large["cause"], "snapshot" in large) == ("sandbox_error", "host_out_of_disk", False)
    assert small.shell("head -c 54M /dev/zero >/more")["status"] == "ok"
    eventually(lambda: client.call("daemon.stats")["disk"]["bytes"] > 58 * MIB)
    refused = refusal(client.run, "")
    assert (refused.reason, refused.cause) == ("busy", "host_out_of_disk")
    small.close()
    assert shell(client, "echo room") == "room\n"


def test_no_cell_fills_the_disk_of_the_audit_log(start_daemon):
    wrapper = [*ON_A_SMALL_DISK[:-1], ON_A_SMALL_DISK[-1].replace("256k", "128m")]
    client = start_daemon({"default": {**WRITABLE, "limits": {"disk_mib": 256}}}, wrapper=wrapper).client
    seq = client.call("daemon.info")["audit_seq"]
    assert client.run(argv=["sh", "-c", WRITE_SLOWLY])["cause"] == "host_out_of_disk"
    info = client.call("daemon.info")
    assert (info["problem"], info["audit_seq"]) == (None, seq + 3)


def test_each_disk_goes_with_its_cell(start_daemon):
    own = start_daemon({"default": WRITABLE})
    sessions = [own.client.open(image=image) for image in ("agent", "python", "data", "debian")]
    assert len(own.disks()) >= 4
    for session in sessions:
        session.close()
    own.stop()
    eventually(lambda: not own.disks())
    assert os.listdir(own.state / "snapshots") == []


def test_spares_follow_the_image_that_jobs_ask_for(start_daemon):
    client = start_daemon({"default": WRITABLE}).client

    def pool():
        return client.call("daemon.stats")["pools"][0]

    for _ in range(2):
        shell(client, "git --version", image="agent")
    hits = eventually(lambda: (now := pool())["ready"] >= 2 and now)["hits"]
    shell(client, "git --version", image="agent")
    assert pool()["hits"] == hits + 1
    assert shell(client, "command -v git || echo none") == "none\n"


@pytest.mark.parametrize("policy", [{"image": "grading"}, {**WRITABLE, "image": "grading"}])
def test_debuggers_are_for_the_policy_to_allow(start_daemon, policy):
    client = start_daemon({"default": policy, "debuggers": {**policy, "debuggers": True}}).client
    # Its search for leaks traces the program's own threads.
    job = {
        "argv": ["sh", "-c", "gcc -fsanitize=address leak.c && ./a.out"],
        "files": {"leak.c": "void *malloc(unsigned long); int main() { malloc(42); malloc(1); }"},
    }
    allowed, refused = client.run(**job, policy="debuggers"), client.run(**job)
    assert ("Direct leak of 42 byte" in allowed["stderr"], allowed["denials"]) == (True, [])
    assert allowed["contract"]["debuggers"] and [denial["name"] for denial in refused["denials"]] == named_refusals(
        "ptrace"
    )


SERVICES = """
export DEBIAN_FRONTEND=noninteractive
apt-get update -qq
apt-get install -qqy --no-install-recommends nginx-light postgresql strace gdb-minimal >/dev/null
service nginx start >/dev/null; service postgresql start >/dev/null
su postgres -c 'psql -Atc "select 6 * 7"'
strace -e trace=exit_group true 2>&1 | tail -1
gdb -batch -ex starti -ex continue --args echo traced 2>&1 | grep -x traced
"""


def test_apt_installs_services_and_debuggers_that_work(start_daemon):
    probe = start_daemon({"default": SHIPPED["environment"]})
    listed = shell(probe.client, "apt-get update --print-uris")
    mirrors = sorted({urlsplit(line.split("'")[1]).hostname + ":80" for line in listed.splitlines()})
    probe.write_policy("default", {**SHIPPED["environment"], "network": {"allow_private": mirrors}})
    probe.reload()
    probe.client.socket.settimeout(None)
    session = probe.client.open(network=mirrors, limits={"cpus": 2})
    result = session.call("session.exec", argv=["sh", "-ec", SERVICES])
    assert (result["status"], result["stdout"]) == ("ok", "42\n+++ exited with 0 +++\ntraced\n"), json.dumps(result)
    assert {denial["name"] for denial in result["denials"]} <= {"keyctl"}  # PAM does without
    page = session.value_of("import urllib.request; urllib.request.urlopen('http://localhost').read()")
    assert "Welcome to nginx" in page


def test_a_checker_does_not_run_on_a_blocked_image(start_daemon):
    client = start_daemon({"default": WRITABLE}).client
    job = {"argv": ["true"], "image": "agent", "cases": [{"expect": ""}]}
    checked = {**job, "grading": {"checker": "def check(*_): return True"}}
    assert client.run(**checked)["status"] == "ok"
    client.call("admin.block", image=WRITABLE["image"])
    assert (client.run(**job)["status"], refusal(client.run, **checked).cause) == ("ok", "image_blocked")


def test_a_working_folder_that_is_gone_is_named(open_session):
    session = open_session(cwd="/app")
    session.shell("rmdir /app")
    assert 'cannot enter "/app"' in refusal(session.shell, "pwd").message
