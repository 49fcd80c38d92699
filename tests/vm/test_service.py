"""The installed package, under systemd. These change the host, so they run only in the guest."""

import http.server
import json
import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from harness import SLEEP, WRITABLE, Client, children_of, descendants_of, eventually, is_alive, sbx, status_of

pytestmark = pytest.mark.in_vm
SOCKET = "/run/sandboxd/api.sock"


@pytest.fixture(scope="module", autouse=True)
def guest():
    assert "sandboxd-test.service" in Path("/proc/cmdline").read_text(), "run these with tools/test --vm"


def systemctl(*arguments):
    return subprocess.run(["systemctl", *arguments], capture_output=True, text=True, check=True).stdout.strip()


def main_pid():
    return int(systemctl("show", "--value", "-p", "MainPID", "sandboxd"))


def supervisor():
    return next(pid for pid in children_of(main_pid()) if status_of(pid)["Name"] == "sandboxd-super")


def configure(text):
    Path("/etc/sandboxd").mkdir(exist_ok=True)
    Path("/etc/sandboxd/sandboxd.json").write_text(text)
    systemctl("reload", "sandboxd")


def last_event_of(job):
    return [line for line in sbx("audit", "tail", "-n", "50").stdout.splitlines() if job in line][-1]


def test_the_host_is_the_main_case():
    assert os.uname().release.startswith("6.1.")
    assert "memory" in Path("/sys/fs/cgroup/cgroup.controllers").read_text()


def test_installing_starts_the_service_as_its_user():
    assert (systemctl("is-active", "sandboxd"), systemctl("is-enabled", "sandboxd")) == ("active", "enabled")
    assert status_of(supervisor())["Uid"].split()[0] == subprocess.getoutput("id -u sandboxd")


def test_a_member_of_the_group_runs_a_job_and_another_user_cannot():
    member = sbx("run", "-c", "print(6 * 7)", user=4001, group=4001, extra_groups=["sandboxd"])
    assert (member.returncode, member.stdout) == (0, "42\n"), member.stderr
    other = sbx("run", "-c", "print(6 * 7)", user=4001, group=4001, extra_groups=[])
    assert other.returncode == 125
    assert "join the group sandboxd" in other.stderr


def test_every_promise_holds_inside_the_hardened_unit():
    before = main_pid()
    verified = sbx("doctor", "--verify")
    assert verified.returncode == 0, verified.stdout
    assert main_pid() == before


def test_an_added_policy_extends_a_shipped_one_inside_the_hardened_unit():
    added = Path("/etc/sandboxd/policies.d/exact.json")
    added.parent.mkdir(parents=True)
    added.write_text('{"extends": "defualt"}')
    faulty = sbx("reload")
    assert faulty.returncode == 1
    assert str(added) in faulty.stderr

    added.write_text('{"extends": "default", "preload": ["...", "fractions"]}')
    mended = sbx("reload")
    assert mended.returncode == 0, mended.stderr
    code = "import sys; print('random' in sys.modules, 'fractions' in sys.modules)"
    assert Client(SOCKET).output_of(code, policy="exact") == "True True\n"
    assert Client(SOCKET).output_of(code) == "True False\n"
    added.unlink()


def test_terminals_and_datasets_work_inside_the_hardened_unit():
    Path("/etc/sandboxd/policies").mkdir(parents=True)
    for name, text in (("default", ""), ("with-data", ', "datasets": {"notes": {"path": "/srv/notes"}}')):
        Path(f"/etc/sandboxd/policies/{name}.json").write_text(f'{{"image": "python"{text}}}')
    Path("/srv/notes").mkdir(mode=0o700)
    Path("/srv/notes/a").write_text("read")
    systemctl("reload", "sandboxd")
    eventually(lambda: sbx("check", "-c", "", "--policy", "with-data").returncode == 0)
    code = "import os; os.openpty(); print(open('/data/notes/a').read())"
    assert Client(SOCKET).output_of(code, policy="with-data", datasets=["notes"]) == "read\n"


def test_a_gpu_is_granted_inside_the_hardened_unit():
    device = {"name": "0", "containerEdits": {"deviceNodes": [{"path": "/dev/made-up0", "hostPath": "/dev/zero"}]}}
    driver = {"mounts": [{"containerPath": "/usr/bin/made-up-smi", "hostPath": "/usr/bin/head"}]}
    Path("/run/cdi").mkdir()
    Path("/run/cdi/a.json").write_text(json.dumps({"kind": "a/gpu", "devices": [device], "containerEdits": driver}))
    Path("/etc/sandboxd/policies/gpu.json").write_text('{"image": "python", "gpus": {"allow": ["*"]}}')
    systemctl("reload", "sandboxd")
    client = Client(SOCKET)
    eventually(lambda: "gpu" in (policy["name"] for policy in client.call("daemon.info")["policies"]))
    assert client.output_of(argv=["made-up-smi", "-c", "2", "/dev/made-up0"], policy="gpu", gpus=1) == "\0\0"
    Path("/etc/sandboxd/policies/gpu.json").unlink()


def test_writable_cells_and_snapshots_work_inside_the_hardened_unit():
    Path("/etc/sandboxd/policies/writable.json").write_text(json.dumps({**WRITABLE, "volumes": {"v": {"size_mib": 8}}}))
    systemctl("reload", "sandboxd")
    eventually(lambda: sbx("exec", "--policy", "writable", "--", "true").returncode == 0)
    client = Client(SOCKET)
    change = "chown 7:8 /usr/bin/cat; chmod 6755 /usr/bin/cat; mv /usr/share /moved"
    client.output_of(argv=["sh", "-ec", change], policy="writable", save_as="changed")
    look = {"argv": ["stat", "-c", "%u:%g %a", "/usr/bin/cat", "/moved/zoneinfo"], "from": "changed"}
    assert client.output_of(**look, policy="writable") == "7:8 6755\n0:0 755\n"
    verified = sbx("doctor", "--verify", "--policy", "writable", timeout=300)
    assert verified.returncode == 0, verified.stdout

    # After a crash, systemd kills the mounters too.
    session = client.open(policy="writable", volumes=["v"], save_as="crashed")
    session.call("session.restore", **session.call("session.snapshot"))
    session.shell("echo root >/f; echo volume >/volumes/v/f")
    before = main_pid()
    os.kill(before, signal.SIGKILL)
    eventually(lambda: main_pid() not in (0, before))
    look = {"argv": ["cat", "/f", "/volumes/v/f"], "from": "crashed", "volumes": ["v"]}
    assert Client(SOCKET).output_of(**look, policy="writable") == "root\nvolume\n"


def test_gvisor_works_inside_the_hardened_unit():
    Path("/etc/sandboxd/policies/guest.json").write_text(json.dumps({**WRITABLE, "isolation": "gvisor"}))
    assert sbx("reload").returncode == 0
    client = Client(SOCKET)
    client.socket.settimeout(240)
    session = client.open(policy="guest")
    session.value_of("x = 1", wall_s=200)
    saved = session.call("session.snapshot", memory=True)
    assert session.call("session.restore", **saved)["state_kept"]
    assert session.value_of("x", wall_s=200) == "1"
    session.close()
    # Its spares would slow the tests that follow.
    Path("/etc/sandboxd/policies/guest.json").unlink()
    systemctl("reload", "sandboxd")


def test_the_proxy_and_a_secret_work_inside_the_hardened_unit():
    class Counter(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 + len(self.headers["Key"]))
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Counter) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        place = f"127.0.0.1:{server.server_port}"
        Path("/etc/sandboxd/key").write_text("12")
        secrets = {"key": {"file": "/etc/sandboxd/key", "env": "KEY", "hosts": [place]}}
        policy = {"image": "python", "network": {"allow_private": [place]}, "secrets": secrets}
        Path("/etc/sandboxd/policies/online.json").write_text(json.dumps(policy))
        systemctl("reload", "sandboxd")
        eventually(lambda: sbx("check", "-c", "", "--policy", "online").returncode == 0)
        code = "import os, urllib.request as u\n"
        code += f"print(u.urlopen(u.Request('http://{place}', headers={{'Key': os.environ['KEY']}})).status)"
        assert Client(SOCKET).output_of(code, policy="online", network=[place], secrets=["key"]) == "202\n"


def test_standalone_from_a_shared_cgroup():
    cgroup = Path("/sys/fs/cgroup" + Path("/proc/self/cgroup").read_text().strip().removeprefix("0::"))
    assert len((cgroup / "cgroup.procs").read_text().split()) > 1
    scopes = set(Path("/sys/fs/cgroup").glob("*/sandboxd-*.scope"))
    ran = sbx("run", "--standalone", "--limit", "memory_mib=32", "-c", "print(1); b'x' * (99 << 20)")
    assert (ran.returncode, ran.stdout) == (137, "1\n"), ran.stderr
    assert (cgroup / "cgroup.subtree_control").read_text().strip() == ""
    eventually(lambda: set(Path("/sys/fs/cgroup").glob("*/sandboxd-*.scope")) <= scopes)


def test_a_stop_drains_for_the_stated_time():
    configure('{"drain_s": 8}')
    client = Client(SOCKET)
    endless, _ = client.start()
    brief, _ = client.start({"code": "import time; print('up'); time.sleep(3)"})
    systemctl("stop", "sandboxd.service")
    assert (client.answer(brief)["status"], client.answer(endless)["status"]) == ("ok", "cancelled")
    assert systemctl("show", "--value", "-p", "Result", "sandboxd") == "success"
    assert Client(SOCKET).output_of("print('activated')") == "activated\n"


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["crash", "hang"])
def test_systemd_brings_it_back(fault):
    override = Path("/run/systemd/system/sandboxd.service.d/quick.conf")
    if not override.exists():
        override.parent.mkdir()
        override.write_text("[Service]\nWatchdogSec=6\nTimeoutAbortSec=1\n")
        systemctl("daemon-reload")
        systemctl("restart", "sandboxd.service")
    client = Client(SOCKET)
    _, job = client.start(SLEEP)
    before = main_pid()
    processes = descendants_of(before)
    os.kill(supervisor(), fault)

    eventually(lambda: main_pid() not in (0, before))
    assert not any(map(is_alive, processes))
    assert "job.lost" in last_event_of(job)
    assert Client(SOCKET).output_of("print(1)") == "1\n"


def test_an_upgrade_keeps_the_log_and_a_removal_stops_the_service():
    (package,) = Path("/mnt").glob("*.deb")
    job = Client(SOCKET).run("")["id"]
    before = main_pid()
    subprocess.run(["dpkg", "--install", package], check=True)
    assert main_pid() not in (0, before)
    assert "job.finished" in last_event_of(job)

    running = main_pid()
    subprocess.run(["dpkg", "--remove", "sandboxd"], check=True)
    assert (is_alive(running), Path(SOCKET).exists()) == (False, False)
    subprocess.run(["dpkg", "--install", package], check=True)
    assert "job.finished" in last_event_of(job)
