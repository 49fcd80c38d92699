"""Each layer of the boundary is in place on every job."""

import errno
import json
import os
import platform
import socket
from pathlib import Path

import pytest
from harness import descendants_of, eventually, is_alive, named_refusals, status_of

pytestmark = pytest.mark.in_vm

NAMESPACES = ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"]
ON_X86 = platform.machine() == "x86_64"
ATTEMPT = """
import ctypes, errno, fcntl, mmap, os, socket, subprocess, termios
libc = ctypes.CDLL(None, use_errno=True)
def c(result):
    if result < 0: raise OSError(ctypes.get_errno(), "")
try: {}
except OSError as error: print(errno.errorcode[error.errno])
else: print("done")
"""


def attempt(client, statement, **job):
    """Gives "done" or the errno's name, and the names of the refused calls."""
    result = client.run(ATTEMPT.format(statement), **job)
    assert result["status"] == "ok", result
    return result["stdout"].strip(), [denial["name"] for denial in result["denials"]]


def start_marked(daemon, client, policy="default"):
    """Starts a job, and gives its id and its pid on the host."""
    mark = os.urandom(6).hex()
    code = f"import ctypes, time; ctypes.CDLL(None).prctl(15, b'{mark}'); print('up'); time.sleep(50)"
    _, job = client.start({"code": code, "policy": policy, "limits": {"wall_s": 55}})
    return job, next(pid for pid in descendants_of(daemon.process.pid) if status_of(pid).get("Name") == mark)


@pytest.mark.parametrize("policy", ["default", pytest.param("data", marks=pytest.mark.heavy), "judge"])
def test_seen_from_the_host(daemon, client, policy):
    pids = [start_marked(daemon, client, policy)[1] for _ in range(2)]
    for kind in NAMESPACES:
        assert len({os.readlink(f"/proc/{pid}/ns/{kind}") for pid in [*pids, "self"]}) == 3, kind
    uids = {status_of(pid)["Uid"] for pid in pids}
    assert len(uids) == 2
    assert all(int(uid) > 65535 for four in uids for uid in four.split())
    assert len({Path(f"/proc/{pid}/cgroup").read_text() for pid in [*pids, "self"]}) == 3
    for status in map(status_of, pids):
        assert {status[f"Cap{kind}"] for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")} == {"0" * 16}
        assert (status["NoNewPrivs"], status["Seccomp"], status["Groups"]) == ("1", "2", "")
    assert Path(f"/proc/{pids[0]}/oom_score_adj").read_text() == "1000\n"
    assert sorted(os.listdir(f"/proc/{pids[0]}/fd")) == ["0", "1", "2", "255"]


def test_only_the_launcher_and_the_mounters_are_root(daemon, client):
    client.output_of("")
    assert status_of(daemon.supervisor())["CapPrm"] == "0" * 16

    def as_root():
        statuses = [status_of(pid) for pid in descendants_of(daemon.process.pid)]
        assert len(statuses) >= 3
        return {status["Name"] for status in statuses if "0" in status.get("Uid", "").split()}

    eventually(lambda: as_root() <= {"sandboxd-mount"})  # one that is making a disk has children


def test_nothing_of_the_host_is_in_sight(client, folder):
    code = f"""
import json, os
print(json.dumps([os.path.exists({str(folder)!r}), os.listdir("/tmp"), list(os.environ), sorted(os.listdir("/dev")),
                  [name for name in os.listdir("/proc") if name.isdigit()], open("/proc/self/cgroup").read()]))
"""
    sees_folder, temporary, variables, devices, processes, cgroups = json.loads(client.output_of(code))
    assert (sees_folder, temporary, processes) == (False, [], ["2"])
    assert "HOST_SECRET" not in variables
    assert " ".join(devices) == "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero"
    assert all(line.endswith(":/") for line in cgroups.splitlines())


def test_a_job_leaves_no_trace_for_the_next(client):
    code = """
import ctypes, json, os
places = [folder + "/trace" for folder in ("/workspace", "/tmp", "/var/tmp", "/dev/shm", "/home/sandbox")]
libc = ctypes.CDLL(None)
def look(): return [*map(os.path.exists, places), libc.shmget(77, 0, 0) >= 0, hasattr(json, "trace")]
before = look()
for place in places: open(place, "w").close()
libc.shmget(77, 4096, 0o1600)
json.trace = 1
print(any(before), all(look()))
"""
    assert {client.output_of(code) for _ in range(4)} == {"False True\n"}


@pytest.mark.parametrize("path", ["/new", "/usr/new", "/etc/passwd", "/.sandboxd/boot.py", "/dev/new", "/sys/new"])
def test_only_the_jobs_own_folders_can_be_written(client, path):
    assert attempt(client, "open('/tmp/new', 'a')") == ("done", [])
    assert attempt(client, f"open({path!r}, 'a')")[0] in ("EROFS", "EACCES")


def test_the_hosts_loopback_is_out_of_reach(client):
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()
        assert attempt(client, f"socket.create_connection({server.getsockname()})") == ("ECONNREFUSED", [])
    assert client.output_of("import socket; print(socket.if_nameindex())") == "[(1, 'lo')]\n"


@pytest.mark.parametrize("statement", ["os.kill(1, 0)", "open('/proc/1/mem')", "os.listdir('/proc/1/fd')"])
def test_init_is_out_of_reach(client, statement):
    assert attempt(client, statement.replace("1", "2"))[0] == "done"
    assert attempt(client, statement)[0] in ("EPERM", "ENOENT", "EACCES")


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("c(libc.unshare(0x10000000))", "unshare"),
        ("c(libc.mount(b'none', b'/tmp', b'tmpfs', 0, None))", "mount"),
        ("c(libc.syscall(430, b'tmpfs', 0))", "fsopen"),
        ("c(libc.ptrace(0, 0, 0, 0))", "ptrace"),
        ("c(libc.syscall(425, 1, bytes(120)))", "io_uring_setup"),
        (f"c(libc.syscall({321 if ON_X86 else 280}, 0, 0, 0))", "bpf"),
        (f"c(libc.syscall({250 if ON_X86 else 219}, 0, -3, 0))", "keyctl"),
        (f"c(libc.syscall({323 if ON_X86 else 282}, 1))", "userfaultfd"),
        (f"c(libc.syscall({317 if ON_X86 else 277}, 1, 8, 0))", "seccomp"),
        ("socket.socket(socket.AF_PACKET, socket.SOCK_RAW)", "socket"),
        ("socket.socket(socket.AF_VSOCK)", "socket"),
        ("socket.socket(socket.AF_INET, socket.SOCK_STREAM, 132)", "socket"),
        ("socket.socket().setsockopt(6, 31, b'tls')", "setsockopt"),
        ("fcntl.fcntl(os.open('main.py', 0), fcntl.F_SETLEASE, fcntl.F_RDLCK)", "fcntl"),
        ("fcntl.ioctl(os.openpty()[1], termios.TIOCSTI, b'x')", "ioctl"),
        ("c(libc.ioctl(os.openpty()[1], ctypes.c_ulong(termios.TIOCSTI | 1 << 32), b'x'))", "ioctl"),
    ],
)
def test_a_refused_call_fails_and_is_named(client, statement, name):
    assert attempt(client, statement) == ("EPERM", named_refusals(name))


# clone3, a free number, set_mempolicy_home_node, futex_wake, futex_wait, statmount, mseal, setxattrat, and another.
@pytest.mark.parametrize("number", [435, 350, 450, 454, 455, 457, 462, 463, 999])
def test_clone3_and_unknown_calls_do_not_exist(client, number):
    assert attempt(client, f"c(libc.syscall({number}, 0, 0))") == ("ENOSYS", [])


def test_refusals_are_counted(client):
    result = client.run("import ctypes\nlibc = ctypes.CDLL(None)\nfor _ in range(100): libc.ptrace(0, 0, 0, 0)")
    assert result["denials"] == [{"kind": "syscall", "name": "ptrace", "count": 100}]
    assert "ptrace" in result["message"]


def test_core_dumps_stay_off(client):
    code = "from resource import *; setrlimit(RLIMIT_CORE, (0, 0)); print(getrlimit(RLIMIT_CORE))"
    assert client.output_of(code) == "(1, 1)\n"


def test_the_runners_socket_decides_no_status(client):
    code = """
import os, struct
for kind, text in (22, b"0 fresh"), (21, b"fault"), (23, b"2"), (99, b""):
    os.write(255, struct.pack("II", kind, len(text)) + text)
"""
    result = client.run(code)
    assert (result["status"], result["contract"]["start"], "exec_errno" in result) == ("ok", "warm", False)


def test_a_cancelled_job_leaves_no_process_or_cgroup(daemon, client):
    job, pid = start_marked(daemon, client)
    cell = Path(f"/proc/{pid}/cgroup").read_text().split("/")[-1].strip()
    cgroups = [path for folder in daemon.cgroups() for path in folder.glob(cell)]
    assert cgroups
    client.call("job.cancel", id=job)
    assert not is_alive(pid)
    eventually(lambda: not any(path.exists() for path in cgroups))


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("subprocess.run(['true'])", errno.EPERM),
        ("os.fork() or os._exit(0); os.wait()", errno.EPERM),
        ("socket.socket()", errno.EPERM),
        ("mmap.mmap(-1, 4096, prot=7)", errno.EPERM),
        ("os.memfd_create('code')", errno.EPERM),
        ("mmap.mmap(os.open('main.py', 0), 0, prot=5)", errno.EPERM),
        ("open('/proc/self/mem', 'r+b')", errno.EACCES),
        ("open('/usr/bin/ls', 'rb')", errno.EACCES),
    ],
)
def test_judge_takes_away_what_default_allows(client, statement, error):
    assert attempt(client, statement)[0] == "done"
    assert attempt(client, statement, policy="judge")[0] == errno.errorcode[error]


def test_judge_runs_ordinary_python(client):
    code = """
import asyncio, decimal, getpass, sqlite3, ssl, tempfile
asyncio.run(asyncio.to_thread(print, decimal.Decimal(1) / 4, getpass.getuser(), tempfile.TemporaryFile().write(b"a")))
"""
    result = client.run(code, policy="judge")
    assert (result["stdout"], result["denials"], result["contract"]["start"]) == ("0.25 sandbox 1\n", [], "fresh")


def test_a_policy_can_list_its_programs(start_daemon):
    client = start_daemon({"default": {"image": "python", "allow": {"programs": ["echo"]}}}).client
    assert client.output_of(argv=["echo", "hello"]) == "hello\n"
    assert client.run(argv=["ls"])["exec_errno"] == errno.EACCES
    own = {"own": {"text": "#!/usr/bin/echo", "executable": True}}
    assert client.run(argv=["./own"], files=own)["exec_errno"] == errno.EACCES
