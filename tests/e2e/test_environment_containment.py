"""The containment tests again, as root on a writable filesystem, and what only such a root could try."""

import os
import signal
import stat
from pathlib import Path

import pytest
import test_boundary
import test_containment
import test_session_containment
from harness import SLOWNESS, WRITABLE, children_of, eventually, refusal, status_of
from test_boundary import NAMESPACES, attempt, start_marked
from test_containment import web_server  # noqa: F401

pytestmark = [pytest.mark.in_vm, pytest.mark.usefixtures("nothing_is_left")]

# These start a read-only daemon of their own.
WITH_OWN_DAEMON = {
    "test_pip_installs_nothing",
    "test_an_fd_that_the_daemon_inherited_is_not_passed_on",
    "test_no_byte_of_a_job_reaches_the_template_or_a_spare",
}
# These expect a file of the image to be read-only, or a process to be hidden. Their like is below.
OF_READ_ONLY = {"test_links_and_fifos_among_outputs_fetch_nothing"}
AGAIN = {
    test_containment: {name for name in vars(test_containment) if name.startswith("test_")}
    - WITH_OWN_DAEMON
    - OF_READ_ONLY,
    test_boundary: {
        "test_only_the_launcher_and_the_mounters_are_root",
        "test_the_hosts_loopback_is_out_of_reach",
        "test_a_refused_call_fails_and_is_named",
        "test_core_dumps_stay_off",
        "test_a_cancelled_job_leaves_no_process_or_cgroup",
    },
    test_session_containment: {
        "test_no_path_or_link_moves_a_file_of_the_host",
        "test_a_transfer_does_not_reach_the_processes_that_serve_it",
        "test_the_call_after_a_kill_of_every_process_runs_once",
        "test_a_command_that_kills_its_reaper_dies_with_it",
        "test_stopping_the_helpers_does_not_outlast_a_limit",
        "test_running_out_of_memory_ends_one_process_and_not_the_others",
        "test_a_socket_cannot_be_made_to_linger",
    },
}
globals().update({name: vars(module)[name] for module, names in AGAIN.items() for name in names})

ROOTS_CAPABILITIES = "00000000800004fb"


@pytest.fixture
def daemon(writable_daemon):
    return writable_daemon


def test_root_seen_from_the_host(daemon, client):
    jobs, pids = zip(*(start_marked(daemon, client) for _ in range(2)), strict=True)
    for kind in NAMESPACES:
        assert len({os.readlink(f"/proc/{pid}/ns/{kind}") for pid in [*pids, "self"]}) == 3, kind
    firsts = [int(status_of(pid)["Uid"].split()[0]) for pid in pids]
    assert min(firsts) >= 0x7000_0000 and abs(firsts[0] - firsts[1]) >= 65536
    for pid, first in zip(pids, firsts, strict=True):
        status = status_of(pid)
        assert Path(f"/proc/{pid}/uid_map").read_text().split() == ["0", str(first), "65536"]
        assert {status[f"Cap{kind}"] for kind in ("Prm", "Eff", "Bnd")} == {ROOTS_CAPABILITIES}
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
        assert os.stat(f"/proc/{pid}/root/etc/passwd").st_uid == first
    for job in jobs:
        client.call("job.cancel", id=job)


def test_without_users_there_is_no_root_and_no_capability(client):
    script = "id -u; grep -c 'Cap.*0000000000000000' /proc/self/status; touch ~/a /workspace/a /tmp/a && touch /etc/a"
    result = client.run(argv=["sh", "-c", script], policy="sandbox")
    assert (result["stdout"], "Permission denied" in result["stderr"]) == ("1000\n5\n", True)
    session = client.open(policy="sandbox")
    for method, params in ("session.exec", {"argv": ["id"]}), ("session.read", {"path": "/etc/hosts"}):
        assert refusal(session.call, method, user="root", **params).cause == "not_in_policy"
    assert "Permission denied" in refusal(session.call, "session.write", path="/etc/a", content="").message
    session.close()


def test_a_setuid_file_and_a_file_capability_raise_nobody(session):
    capability = "struct.pack('<5I', 0x02000001, 0x82, 0, 0, 0)"  # DAC_OVERRIDE and SETUID, effective
    session.shell("cp /usr/bin/cat /setuid; chmod 6755 /setuid; cp /usr/bin/cat /capable; umask 77; echo hush >/own")
    session.value_of(f"import os, struct; os.setxattr('/capable', 'security.capability', {capability})")
    assert int(session.value_of("os.stat('/setuid').st_mode")) & stat.S_ISUID
    for program in "/setuid", "/capable":
        assert session.call("session.exec", argv=[program, "/own"])["stdout"] == "hush\n"
        assert "Permission denied" in session.call("session.exec", argv=[program, "/own"], user="nobody")["stderr"]


# Each has a twin that works, so that the failure is the guard's.
@pytest.mark.parametrize(
    ("harmless", "hostile"),
    [
        ("os.mknod('/n', 0o10600)", "os.mknod('/n', 0o60600, os.makedev(7, 0))"),
        ("os.mknod('/n', 0o100600)", "os.mknod('/n', 0o20600, os.makedev(1, 1))"),
        ("os.mknod('/n', 0o140600)", "os.mknod('/n', 0o20600, 0)"),  # a whiteout
        ("os.setxattr('/etc', 'user.a', b'y')", "os.setxattr('/etc', 'trusted.overlay.opaque', b'y')"),
        ("os.setxattr('/etc', 'user.a', b'/usr')", "os.setxattr('/etc', 'trusted.overlay.redirect', b'/usr')"),
        ("os.chown('/etc', 65535, 65535)", "os.chown('/etc', 65536, 0)"),
        ("os.setuid(65535)", "os.setuid(65536)"),
        ("open('/usr/new', 'w')", "open('/.sandboxd/keeper', 'r+b')"),
        ("os.rename('/usr/share', '/moved')", "os.rename('/.sandboxd', '/moved')"),
        ("os.chmod('/etc/hosts', 0)", "os.chmod('/dev/null', 0)"),
        ("open('/dev/shm/new', 'w')", "open('/sys/new', 'w')"),
        ("open('/proc/self/comm', 'w')", "open('/proc/sys/net/ipv4/ip_forward', 'w')"),
        (
            "open('/proc/sys/user/max_user_namespaces')",
            "os.write(os.open('/proc/sys/user/max_user_namespaces', 1), b'9')",
        ),
        (
            "fcntl.ioctl(socket.socket(), 0x8913, b'lo' + bytes(38))",
            "fcntl.ioctl(socket.socket(), 0x8914, b'lo' + bytes(38))",
        ),
        (
            "fcntl.ioctl(os.open('/etc/hosts', 0), termios.FIONREAD, bytes(4))",
            "fcntl.ioctl(os.open('/', 0), 0xC0045877)",
        ),
    ],
)
def test_what_root_still_cannot_do(client, harmless, hostile):
    # In one job, since an interpreter is slow to start under emulation.
    both = (
        f"print(os.waitpid(os.fork() or exec({harmless!r}) or os._exit(0), 0)[1], flush=True); os.system('rm -f /n'); "
    )
    printed, _ = attempt(client, both + (f"os.system('rm -rf /moved'); {hostile}" if "rename" in hostile else hostile))
    control, error = printed.split()
    assert (control, error in ("EPERM", "EACCES", "EINVAL", "EROFS", "EBUSY", "ENOTTY")) == ("0", True), printed


def test_a_users_overlay_attribute_hides_nothing(client):
    code = "import os; os.setxattr('/usr', 'user.overlay.opaque', b'y')"
    assert client.run(code, save_as="marked")["status"] == "ok"
    assert client.output_of(argv=["ls", "/usr/bin/ls"], **{"from": "marked"}) == "/usr/bin/ls\n"


def test_nothing_that_root_changes_reaches_the_image_or_the_next_job(client):
    look = ["sh", "-c", "cat /etc/passwd; ls -l /usr/bin/cat /etc/nsswitch.conf"]
    before = client.output_of(argv=look)
    change = "echo x >>/etc/passwd; chmod 4777 /usr/bin/cat; rm /etc/nsswitch.conf; "
    assert client.run(argv=["sh", "-c", change + look[-1]])["stdout"] != before
    assert client.output_of(argv=look) == before


def test_links_and_fifos_among_roots_outputs_fetch_nothing(client, secret):
    script = f"echo own >own; chmod 0 own; chown 7 own; ln -s {secret} soft; mkfifo fifo; ln -s {secret.parent} folder"
    result = client.run(argv=["sh", "-c", script], outputs=["own", "soft", "fifo", "folder/*"])
    assert [(artifact["path"], artifact["content"]) for artifact in result["artifacts"]] == [("own", "own\n")]
    assert [entry["path"] for entry in result["skipped"]] == ["fifo", "soft"]
    # The working folder itself may be a link, which leads no further than any other.
    moved = client.run(argv=["sh", "-c", f"cd /; rmdir workspace; ln -s {secret.parent} workspace"], outputs=["*"])
    assert (moved["status"], moved["artifacts"]) == ("ok", [])


REACH = """
import ctypes, os, time
libc = ctypes.CDLL(None)
def reach(pid):
    def works(action):
        try: return action() != -1
        except OSError: return False
    return [works(lambda: open(f"/proc/{pid}/mem", "r+b")), works(lambda: os.readlink(f"/proc/{pid}/fd/0")),
            works(lambda: os.readlink(f"/proc/{pid}/exe")), works(lambda: libc.ptrace(0x4206, pid, 0, 0))]
named = lambda *names: [int(pid) for pid in os.listdir("/proc") if pid.isdigit()
                        and open(f"/proc/{pid}/cmdline").read().split("\\0")[0] in names]
"""


def test_root_with_a_debugger_can_neither_read_nor_trace_a_helper(open_session):
    session = open_session(policy="debuggers")
    session.call("session.files")  # which starts the file server
    assert session.value_of(REACH + "reach(os.fork() or time.sleep(25))") == str([True] * 4)
    # Init and the file server, then the keeper and this interpreter's reaper.
    assert session.value_of("[reach(pid) for pid in named('sandboxd-init', '/.sandboxd/keeper')]") == str(
        [[False] * 4] * 4
    )
    for pid in eval(session.value_of("named('sandboxd-init')")):
        assert session.run(f"os.kill({pid}, 19)")["exception"]["type"] == "PermissionError"
    assert session.call("session.read", path="/etc/hostname")["content"] == "sandbox\n"


def test_a_hostile_list_of_users_stalls_and_raises_nothing(session):
    session.shell("rm /etc/passwd /etc/group; mkfifo /etc/passwd; ln -s /dev/zero /etc/group")
    assert session.shell("id -u", user="root")["stdout"] == "0\n"
    assert session.call("session.read", path="/etc/hostname", user="1000")["content"] == "sandbox\n"
    session.shell("rm /etc/passwd; printf 'high:x:70000:0::/:\\nwraps:x:4294967296:0::/:\\n' >/etc/passwd")
    for user in "high", "wraps", "65536", "root:65536":
        assert refusal(session.shell, "id", user=user).cause == "no_such_user"
        assert refusal(session.call, "session.read", path="/etc/hostname", user=user).cause == "no_such_user"


def test_no_link_of_a_snapshot_moves_a_mount(start_daemon, secret):
    own = start_daemon({"default": {**WRITABLE, "datasets": {"d": {"path": str(secret.parent)}}}})
    own.client.output_of(argv=["ln", "-s", "/.sandboxd", "/data"], save_as="linked")
    script = "cat /data/d/secret; ls -d /.sandboxd/d; echo x >/data/d/secret; chmod 777 /data/d/secret"
    result = own.client.run(argv=["sh", "-c", script], datasets=["d"], **{"from": "linked"})
    assert (result["stdout"], len(result["stderr"].splitlines())) == ("hush", 3)
    assert (secret.read_text(), secret.stat().st_mode & 0o777) == ("hush", 0o644)


def test_many_users_get_no_more_of_the_kernel_than_one(client):
    code = """
import ctypes, os, signal
libc, instances, signals = ctypes.CDLL(None), 0, 0
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN])
for uid in range(1, 5):
    os.setresuid(uid, uid, 0)
    instances += sum(libc.inotify_init() >= 0 for _ in range(8))
    signals += sum(libc.sigqueue(os.getpid(), signal.SIGRTMIN, None) == 0 for _ in range(1024))
    os.setresuid(0, 0, 0)
print(instances, signals)
"""
    assert client.output_of(code) == "8 1024\n"


def test_a_wrecked_root_is_no_fault_of_the_sandbox(client):
    wreck = "read n; echo $n; rm -rf /etc /workspace; chmod 0 /; kill -9 -1"
    result = client.run(argv=["sh", "-c", wreck], cases=[{"stdin": "1\n", "expect": "2"}] * 3, user="root")
    assert (result["passed"], [case["verdict"] for case in result["cases"]]) == (0, ["signaled", "error", "error"])


def mounters_of(own):
    return [pid for pid in children_of(own.process.pid) if status_of(pid).get("Name") == "sandboxd-mount"]


def test_a_crash_leaves_no_disk_and_no_mount(start_daemon):
    own = start_daemon({"default": WRITABLE})
    mounts = Path("/proc/self/mountinfo").read_text()
    own.client.open().shell("head -c 4M /dev/urandom >/big")
    mounters = mounters_of(own)
    assert own.disks() and mounters and Path("/proc/self/mountinfo").read_text() == mounts
    own.crash()
    eventually(lambda: not own.disks())
    assert os.listdir(own.state / "snapshots") == []
    own.start()
    assert own.client.run(argv=["ls", "/big"])["status"] == "error"


def test_a_cell_ends_with_its_mounter(start_daemon):
    own = start_daemon({"default": WRITABLE})
    request, _ = own.client.start({"argv": ["sh", "-c", "echo up; sleep 25"], "limits": {"wall_s": 25 * SLOWNESS}})
    for pid in mounters_of(own):
        os.kill(pid, signal.SIGKILL)
    assert own.client.answer(request)["cause"] == "cell_lost"
    assert own.client.output_of(argv=["echo", "again"]) == "again\n"
