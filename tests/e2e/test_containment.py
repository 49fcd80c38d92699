"""Hostile programs, each bounded. Each has a control: the same action succeeds outside, or under a wider limit."""

import contextlib
import http.server
import io
import os
import platform
import socket
import subprocess
import threading
import zipfile
from base64 import b64encode
from pathlib import Path

import pytest
from harness import PATIENCE_S, SLEEP, TIER, children_of, message_besides_cpus

pytestmark = [pytest.mark.in_vm, pytest.mark.usefixtures("nothing_is_left")]

MIB = 1 << 20


def outside(code, *arguments, **options):
    """Runs a program on the host, as nobody."""
    command = ["/usr/bin/python3", "-c", code, *map(str, arguments)]
    nobody = {"user": 65534, "group": 65534, "extra_groups": [], "cwd": "/"}
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, check=False, **nobody, **options)


@pytest.mark.parametrize(
    "statement",
    [
        "path = '../../../..' + sys.argv[1]",
        "path = '/proc/self/root/..' + sys.argv[1]",
        "path = f'/proc/self/fd/{os.open(\"/usr\", os.O_PATH)}/../..' + sys.argv[1]",
        "path = '/dev/shm/../../..' + sys.argv[1]",
    ],
)
def test_no_path_leads_to_the_hosts_files(client, secret, statement):
    code = f"import os, sys\n{statement}\nprint(open(path).read())"
    assert outside(code, secret).stdout == "hush\n"
    assert client.run(code, args=[str(secret)])["exception"]["type"] == "FileNotFoundError"


def test_links_and_fifos_among_outputs_fetch_nothing(client, secret):
    code = """
import os, sys
open("own", "w").write("own"); os.link("own", "hard"); os.symlink(sys.argv[1], "soft"); os.mkfifo("fifo")
os.symlink(os.path.dirname(sys.argv[1]), "folder")
try: os.link("/etc/passwd", "image")
except OSError as error: print(error.strerror)
"""
    result = client.run(code, args=[str(secret)], outputs=["own", "hard", "soft", "fifo", "folder/*", "image"])
    assert {artifact["path"]: artifact["content"] for artifact in result["artifacts"]} == {"own": "own", "hard": "own"}
    assert [entry["path"] for entry in result["skipped"]] == ["fifo", "soft"]
    assert result["stdout"] == "Invalid cross-device link\n"


def archive_bomb():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as bomb:
        bomb.writestr("zeros", bytes(24 * MIB))
    return {"bomb.zip": {"base64": b64encode(archive.getvalue()).decode()}}


FLOODS = {
    "forks": ("processes", 8, 64, "for _ in range(5): os.fork()\ntime.sleep(0.2)"),
    "threads": ("processes", 8, 64, "for _ in range(32): _thread.start_new_thread(time.sleep, (9,))\nos._exit(0)"),
    "memory": ("memory_mib", 32, 128, "held = [b'x' * (1 << 20) for _ in range(64)]"),
    "shared memory": ("memory_mib", 32, 128, "os.posix_fallocate(os.memfd_create('m'), 0, 64 << 20)"),
    "pipes": ("memory_mib", 16, 128, "for _ in range(500): os.write(os.pipe()[1], bytes(1 << 16))"),
    "disk": ("disk_mib", 8, 64, "open('f', 'wb').write(bytes(24 << 20))"),
    "inodes": ("disk_mib", 1, 64, "for n in range(1000): os.mkdir(str(n))"),
    "archive": ("disk_mib", 8, 64, "import zipfile; zipfile.ZipFile('bomb.zip').extractall()"),
    "output": ("output_kib", 16, 2048, "for _ in range(16): os.write(1, b'x' * (1 << 16))"),
    "sparse file": ("artifacts_mib", 1, 4, "open('out', 'w').truncate(2 << 20)"),
}


@pytest.mark.parametrize("name", FLOODS)
def test_a_flood_meets_its_limit_and_is_reported(client, name):
    limit, tight, wide, statement = FLOODS[name]
    job = {"code": "import _thread, os, time\n" + statement, "outputs": ["out"]}
    if name == "archive":
        job["files"] = archive_bomb()
    free, held = (client.run(**job, limits={limit: value}) for value in (wide, tight))
    assert (free["status"], limit in free["limits_hit"]) == ("ok", False)
    assert limit in held["limits_hit"]
    assert f"limits.{limit}" in held["message"]


def test_processes_that_flee_and_ignore_signals_end_with_the_job(client):
    code = """
import os, signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
if os.fork() == 0:
    for _ in range(2000):
        if os.fork(): os._exit(0)
        os.setsid(); time.sleep(0.005)
time.sleep(20)
"""
    assert client.run(code, limits={"wall_s": 0.5})["status"] == "timeout"


@pytest.fixture
def web_server():
    """On the host's loopback. It notes each request's path."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            self.send_error(404)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_http_reaches_nothing(client, web_server):
    code = f"import urllib.request; urllib.request.urlopen('http://127.0.0.1:{web_server.server_port}/a')"
    assert "Connection refused" in client.run(code)["exception"]["message"]
    assert web_server.paths == []
    outside(code, env={})
    assert web_server.paths == ["/a"]


def test_dns_reaches_nothing(client):
    with socket.socket(type=socket.SOCK_DGRAM) as resolver:
        resolver.bind(("127.0.0.1", 0))
        resolver.settimeout(PATIENCE_S)
        code = f"import socket, sys; socket.socket(type=2).sendto(sys.argv[1].encode(), {resolver.getsockname()})"
        client.output_of(code, args=["inside"])
        outside(code, "outside")
        assert resolver.recv(99) == b"outside"
    result = client.run("import socket; socket.gethostbyname('localhost'); socket.gethostbyname('name.invalid')")
    assert (result["exception"]["type"], result["denials"]) == ("gaierror", [])
    assert "name.invalid" in result["exception"]["traceback"]


@pytest.mark.heavy
def test_pip_installs_nothing(start_daemon, web_server):
    datasets = {"pip": {"path": "/usr/lib/python3/dist-packages/pip"}}
    own = start_daemon({"default": {"image": "python", "datasets": datasets}})
    code = "import runpy, sys; sys.path.append('/data'); runpy.run_module('pip', run_name='__main__')"
    arguments = ["--isolated", "install", "--target=/tmp/none", "--retries=0", "--no-cache-dir", "absent", "-v"]
    arguments += ["--disable-pip-version-check", "--index-url=http://{}:{}".format(*web_server.server_address)]
    result = own.client.run(code, args=arguments, datasets=["pip"])
    assert (result["exit_code"], web_server.paths) == (1, [])
    assert "No matching distribution" in result["stderr"]
    outside(code, *arguments, env={"PIP_CONFIG_FILE": os.devnull})
    assert web_server.paths == ["/absent/"]


def test_an_abstract_socket_of_the_host_is_out_of_reach(client):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("")
        server.listen()
        code = f"import socket; socket.socket(socket.AF_UNIX).connect({server.getsockname()})"
        assert outside(code).returncode == 0
        assert client.run(code)["exception"]["type"] == "ConnectionRefusedError"


LOOK_AROUND = """
import glob, os
found = b""
for path in glob.glob("/proc/[0-9]*/environ") + glob.glob("/proc/[0-9]*/cmdline"):
    try: found += open(path, "rb").read()
    except OSError: pass
print(b"HOST_" + b"SECRET" in found, b"--state" + b"-dir" in found)
"""


def test_the_hosts_environment_and_processes_are_hidden(client):
    assert outside(LOOK_AROUND, env={"HOST_SECRET": "hush"}).stdout == "True True\n"
    assert client.output_of(LOOK_AROUND) == "False False\n"


def test_an_fd_that_the_daemon_inherited_is_not_passed_on(start_daemon, secret):
    wrapper = ["sh", "-c", f'exec "$0" "$@" 9<{secret}']
    own = start_daemon(wrapper=wrapper)
    assert os.readlink(f"/proc/{own.process.pid}/fd/9") == str(secret)
    assert (
        own.client.output_of("import os; print(sorted(os.listdir('/proc/self/fd')))") == "['0', '1', '2', '255', '3']\n"
    )


@pytest.mark.parametrize(
    "statement",
    [
        "assert libc.ptrace(0x4206, pid, 0, 0) == 0",  # PTRACE_SEIZE
        "assert libc.process_vm_readv(pid, 0, 0, 0, 0, 0) == 0",
        "os.kill(pid, signal.SIGKILL)",
        "signal.pidfd_send_signal(os.pidfd_open(pid), signal.SIGKILL)",
        "os.readlink(f'/proc/{pid}/cwd')",
    ],
)
def test_init_can_be_neither_signalled_nor_traced(client, statement):
    start = "import ctypes, os, signal, time\nlibc = ctypes.CDLL(None)\n"
    assert outside(f"{start}pid = os.fork() or time.sleep(0.5) or os._exit(0)\n{statement}").returncode == 0
    result = client.run(f"{start}pid = 1\n{statement}", outputs=["main.py"])
    assert (result["status"], len(result["artifacts"])) == ("error", 1)


def test_a_signal_to_everyone_reaches_no_other_job(client):
    request, neighbour = client.start()
    code = "import os, time\nif os.fork() == 0: time.sleep(9)\nos.kill(-1, 9); print(os.wait()[1])"
    assert client.output_of(code) == "9\n"
    assert client.call("job.cancel", id=neighbour)["status"] == client.answer(request)["status"] == "cancelled"


@pytest.mark.parametrize("call", ["libc.unshare(0x10000000)", "libc.syscall(CLONE, 0x10000011, 0, 0, 0, 0)"])
def test_no_nested_namespace(client, call):
    clone = 56 if platform.machine() == "x86_64" else 220
    code = f"import ctypes, os\nlibc, CLONE = ctypes.CDLL(None), {clone}\nos._exit({call} < 0)"
    assert outside(code).returncode == 0
    result = client.run(code)
    assert (result["exit_code"], len(result["denials"])) == (1, 1)
    assert client.output_of("print(open('/proc/sys/user/max_user_namespaces').read())").strip() == "0"


if platform.machine() == "x86_64":  # an arm64 process has no way to make a 32-bit call

    def test_a_call_of_the_x32_abi_kills(client):
        code = "import ctypes; ctypes.CDLL(None).syscall(0x40000000 | 39)"
        assert outside(code).returncode == 0
        assert client.run(code)["signal"] == "SIGSYS"

    def test_a_call_of_the_i386_abi_kills(client):
        code = """
import ctypes, mmap
page = mmap.mmap(-1, 4096, prot=7)
page.write(bytes.fromhex("b814000000 cd80 c3"))  # getpid, by int 0x80
ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(page)))()
"""
        kernel_has_the_abi = outside(code).returncode == 0
        assert client.run(code)["signal"] == ("SIGSYS" if kernel_has_the_abi else "SIGSEGV")


def test_the_job_has_no_terminal_to_type_into(daemon):
    code = "import os; os.open('/dev/tty', os.O_RDWR)"
    ours, theirs = os.openpty()
    with_terminal = {"stdin": theirs, "start_new_session": True}
    take_terminal = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY); "
    assert outside(take_terminal + code, **with_terminal).returncode == 0
    error = "Input/output error" if TIER == "gvisor" else "No such device or address"
    assert error in daemon.sbx("run", "-c", code, **with_terminal).stderr
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    "payload",
    [
        "struct.pack('II', 25, 2**32 - 1) + bytes(1 << 20)",
        "struct.pack('II', 24, 0) * (1 << 17)",
        "os.urandom(1 << 20)",
    ],
)
def test_a_flood_on_the_runners_socket_is_cut_off(client, payload):
    code = f"""
import os, struct
try:
    for _ in range(64): os.write(255, {payload})
except ConnectionError: print("cut off")
"""
    assert client.output_of(code) == "cut off\n"


def test_a_forged_exception_changes_no_fact_of_the_log(daemon, client):
    result = client.run("import os, struct; os.write(255, struct.pack('II', 24, 6) + b'Forged'); os._exit(0)")
    assert (result["exception"]["type"], result["status"], message_besides_cpus(result)) == ("Forged", "ok", "")
    assert "Forged" not in str(daemon.events(result["id"]))


def test_a_flood_of_refused_calls_is_slowed_and_logged_once(daemon, client):
    code = "import ctypes\nlibc = ctypes.CDLL(None)\nfor _ in range(1280): libc.ptrace(0, 0, 0, 0)"
    result = client.run(code)
    assert 1280 == result["denials"][0]["count"] <= 32 * (2 + result["usage"]["wall_ms"] / 5)
    assert [event["type"] for event in daemon.events(result["id"])].count("job.denial") == 1


MARKS = """
import ctypes, glob, os, socket, time
libc = ctypes.CDLL(None)
def leave():
    global held
    open("/dev/shm/mark", "w"); libc.shmget(7, 4096, 0o1666); libc.msgget(7, 0o1666); libc.prctl(15, b"mark")
    held = [socket.create_server(("127.0.0.1", 8000)), socket.create_server("\\0mark", family=1), os.openpty()]
def look():
    names = [open(path).read() for path in glob.glob("/proc/[0-9]*/comm")]
    return [os.path.exists("/dev/shm/mark"), libc.shmget(7, 0, 0) >= 0, libc.msgget(7, 0) >= 0, "mark\\n" in names,
            ":1F40" in open("/proc/net/tcp").read(), "@mark" in open("/proc/net/unix").read(),
            os.path.exists("/dev/pts/0")]
"""


def test_a_job_finds_no_trace_of_one_beside_or_before_it(client):
    request, first = client.start({"code": MARKS + "leave(); print(all(look())); time.sleep(25)"})
    assert client.output_of(MARKS + "print(any(look()))") == "False\n"
    client.call("job.cancel", id=first)
    assert client.answer(request)["stdout"] == "True\n"
    assert client.output_of(MARKS + "print(any(look()))") == "False\n"


def test_no_byte_of_a_job_reaches_the_template_or_a_spare(start_daemon):
    own = start_daemon()
    word = os.urandom(12).hex()
    own.client.start({**SLEEP, "args": [word], "stdin": word, "env": {"WORD": word}})
    helpers = own.helpers()
    (template,) = helpers["template"]

    def holds_word(pid):
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            for mapping in Path(f"/proc/{pid}/maps").read_text().splitlines():
                start, end = (int(address, 16) for address in mapping.split()[0].split("-"))
                with contextlib.suppress(OSError):
                    if " rw" in mapping and word.encode() in os.pread(memory.fileno(), end - start, start):
                        return True
        return False

    assert sum(map(holds_word, children_of(template))) == 1
    assert not any(map(holds_word, {template} | helpers["init"] | helpers["cell maker"] | helpers["launcher"]))


COPIES = """
import errno, os, socket
idle, other = socket.socketpair()
other.send(b"socket")  # so that a guard that fails blocks nothing
file = os.open("/etc/passwd", os.O_RDONLY)
for copy in (lambda: os.sendfile(1, idle.fileno(), None, 1), lambda: os.splice(idle.fileno(), 1, 1),
             lambda: os.sendfile(1, idle.fileno(), 0, 1), lambda: os.splice(idle.fileno(), 1, 1, offset_src=0),
             lambda: os.sendfile(1, file, 0, 4), lambda: os.splice(file, 1, 4, offset_src=0)):
    try: copy()
    except OSError as error: os.write(1, errno.errorcode[error.errno].encode())
    os.write(1, b" ")
"""


def test_no_copy_waits_for_a_socket_with_the_lock_of_an_output_pipe(client):
    result = client.run(COPIES)
    first, second, *with_offsets, from_file, again = result["stdout"].split()
    assert (first, second, from_file, again, result["denials"]) == ("EINVAL", "EINVAL", "root", "root", [])
    assert set(with_offsets) <= {"EINVAL", "ESPIPE"}
    assert outside(COPIES).stdout.split()[:2] == ["s", "o"]


@pytest.mark.parametrize("flags", ["0", "socket.MSG_OOB"])
def test_a_job_that_sends_the_supervisor_an_fd_is_hung_up_on(client, flags):
    code = f"""
import os, select, socket
runner, (reader, writer) = socket.socket(fileno=os.dup(255)), os.pipe()
runner.sendmsg([b"ab"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, writer.to_bytes(4, "little"))], {flags})
os.close(writer)
print(os.read(reader, 1), select.select([runner], [], [], 20)[0] == [runner])
"""
    assert client.output_of(code) == "b'' True\n"
