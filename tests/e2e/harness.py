"""Starts real daemons, and talks to them as a client does."""

import contextlib
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SANDBOXD_BUILD", REPOSITORY / "build"))
SBX = BUILD / "bin/sbx"
IMAGES = Path(os.environ.get("SANDBOXD_TEST_IMAGES", BUILD / "test-images"))
SHIPPED = {path.stem: json.loads(path.read_text()) for path in (REPOSITORY / "policies").glob("*.json")}
# As the shipped policy, but on an image that the guest has too, and with the usual limits and filter.
WRITABLE = {
    "image": "python",
    "filesystem": "writable",
    "users": ["*"],
    "images": ["*"],
    "snapshots": {},
    "max_limits": SHIPPED["default"]["max_limits"],
}
# How much longer things may take, as under emulation.
SLOWNESS = int(os.environ.get("SANDBOXD_TEST_SLOWNESS", "1"))
# The isolation of each policy that names none. tiers.toml says which tests apply under each.
TIER = os.environ.get("SANDBOXD_TEST_TIER", "namespaces")
PATIENCE_S = 60
# A limit that only a hung case meets. In a guest, a new interpreter or filling 64 MiB takes 0.25 s on an idle host.
ONE_CASE_S = SLOWNESS if TIER == "namespaces" else 2
SPARES = {"namespaces": 8, "gvisor": 4, "microvm": 2}[TIER]  # in an idle pool
SESSION_SPARES = 2  # besides, once the policy has had a session
# As a Daemon's wrapper: its state folder is then a small disk that only it sees.
ON_A_SMALL_DISK = [
    *("unshare", "--mount", "sh", "-c"),
    'state="$4"; mkdir -p "$state" && mount -t tmpfs -o size=256k none "$state" && exec "$0" "$@"',
]

SLEEP = {"code": "import time; print('up'); time.sleep(25)"}


class Refused(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code = error["code"]
        self.message = error["message"]
        self.reason = error["data"]["reason"]
        self.cause = error["data"].get("cause")
        self.field = error["data"].get("field")
        self.data = error["data"]


def eventually(condition):
    """Gives the first true value of `condition`."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def refusal(function, *arguments, **keywords):
    try:
        answer = function(*arguments, **keywords)
    except Refused as refused:
        return refused
    raise AssertionError(f"not refused: {answer}")


def hit_besides_cpus(result):
    """Any busy job can also be throttled, if it has several threads or its host stalls."""
    return [limit for limit in result["limits_hit"] if limit != "cpus"]


def message_besides_cpus(result):
    message, count = re.subn(r"; it was slowed to [^)]*\)", "", result["message"])
    return "" if count and result["status"] == "ok" and ";" not in message else message


def named_refusals(*names):
    """What a result's denials name, if these calls were refused. A guest refuses them too, but names none."""
    return list(names) if TIER == "namespaces" else []


def children_of(pid):
    found, tasks = [], []
    with contextlib.suppress(OSError):  # the process may end at any moment, and so may each thread
        tasks = list(Path(f"/proc/{pid}/task").iterdir())
    for task in tasks:
        with contextlib.suppress(OSError):
            found += map(int, (task / "children").read_text().split())
    return found


def descendants_of(pid):
    return [found for child in children_of(pid) for found in (child, *descendants_of(child))]


def status_of(pid):
    """The fields of /proc/PID/status; none if the process has gone."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return {}
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def is_alive(pid):
    return status_of(pid).get("State", "Z")[0] not in "ZX"


@contextlib.contextmanager
def acting_as(uid, groups):
    saved = os.getgroups()
    os.setgroups(groups)
    os.setegid(uid)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(saved)


class Client:
    def __init__(self, path, uid=0, groups=()):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE_S)
        with acting_as(uid, [*groups, os.stat(path).st_gid]):
            self.socket.connect(str(path))
        self.lines = self.socket.makefile("rb")
        self.ids = itertools.count(1)
        self.answers = {}
        self.notifications = []

    def close(self):
        self.lines.close()
        self.socket.close()

    def send(self, method, **params):
        """Content that is `bytes` goes raw."""
        request = next(self.ids)
        raw = params["content"] if isinstance(params.get("content"), bytes) else None
        if raw is not None:
            params["content"] = {"raw": len(raw)}
        message = {"jsonrpc": "2.0", "id": request, "method": method, "params": params}
        self.socket.sendall(json.dumps(message).encode() + b"\n" + (raw or b""))
        return request

    def receive(self):
        message = json.loads(self.lines.readline())
        match message:
            case {"result": {"content": {"raw": size}}}:
                message["result"]["content"] = self.lines.read(size)
        if "id" in message:
            self.answers[message["id"]] = message
        else:
            self.notifications.append(message)
        return message

    def answer(self, request):
        while request not in self.answers:
            self.receive()
        message = self.answers.pop(request)
        if "error" in message:
            raise Refused(message["error"])
        return message["result"]

    def call(self, method, **params):
        return self.answer(self.send(method, **params))

    def run(self, code=None, **job):
        return self.call("job.run", job=job if code is None else {"code": code, **job})

    def output_of(self, code=None, **job):
        result = self.run(code, **job)
        assert result["status"] == "ok", result
        return result["stdout"]

    def start(self, job=SLEEP):
        """Gives the request and the job's id, once the job has printed something."""
        request = self.send("job.run", job=job, stream=True)
        while True:
            message = self.receive()
            assert message.get("id") != request, message
            if message.get("method") == "job.output" and message["params"]["request"] == request:
                return request, message["params"]["id"]

    def open(self, **job):
        return Session(self, self.call("session.open", job=job)["id"])

    def await_notification(self, method, matches=lambda params: True):
        """Takes the first such notification out of those received, and gives its params."""
        index = 0
        while True:
            while index == len(self.notifications):
                self.receive()
            if self.notifications[index]["method"] == method and matches(self.notifications[index]["params"]):
                return self.notifications.pop(index)["params"]
            index += 1


class Session:
    def __init__(self, client, session_id):
        self.client = client
        self.id = session_id

    def send(self, method, **params):
        return self.client.send(method, id=self.id, **params)

    def call(self, method, **params):
        return self.client.answer(self.send(method, **params))

    def run(self, code, **params):
        return self.call("session.run", code=code, **params)

    def value_of(self, code, **params):
        """As its plain text."""
        result = self.run(code, **params)
        assert (result["status"], result["state_kept"]) == ("ok", True), result
        return result["value"] and result["value"]["data"]["text/plain"]

    def shell(self, script, **params):
        return self.call("session.exec", argv=["sh", "-c", script], **params)

    def start(self, method, **params):
        """Gives the request, once the call has printed something."""
        request = self.send(method, stream=True, **params)
        self.client.await_notification("job.output", lambda output: output["request"] == request)
        return request

    def close(self):
        return self.call("session.close")


class Daemon:
    def __init__(self, folder, policies=None, config=None, images=IMAGES, wrapper=()):
        self.folder = folder
        self.socket = folder / "api.sock"
        self.state = folder / "state"
        self.images = images
        self.wrapper = wrapper
        self.clients = []
        (folder / "policies").mkdir()
        for name, policy in (policies or {"default": SHIPPED["default"]}).items():
            self.write_policy(name, policy)
        # The same on any host, so that tests can rely on what runs together.
        self.write_config({"budget": {"cpus": 4, "memory_mib": 8192}, "drain_s": 0, **(config or {})})
        self.start()

    def write_policy(self, name, policy):
        if TIER != "namespaces" and isinstance(policy, dict):
            policy = {"isolation": TIER, **policy}
            # A guest refuses these settings, and the others still have their effect.
            if policy["isolation"] == "gvisor" and policy.get("limits", {}).get("stack_mib", 0) > 128:
                policy["limits"] = {**policy["limits"], "stack_mib": 128}
            if "allow" in policy and policy["isolation"] != "namespaces":
                policy["allow"] = {**policy["allow"], "native_code": True, "programs": ["*"]}
        content = policy if isinstance(policy, bytes) else json.dumps(policy).encode()
        (self.folder / "policies" / f"{name}.json").write_bytes(content)

    def write_config(self, config):
        if TIER == "microvm":
            config = {"microvm": {"emulate": True}, **config}
        (self.folder / "config.json").write_text(json.dumps(config))

    def command(self):
        folder = self.folder
        return [
            *(*self.wrapper, BUILD / "bin/sandboxd", "--socket", self.socket, "--state-dir", self.state),
            *("--image-dir", self.images, "--policy-dir", folder / "policies", "--config", folder / "config.json"),
        ]

    def start(self):
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(self.command(), stderr=log, env={**os.environ, "HOST_SECRET": "hush"})
        eventually(lambda: "serving on" in self.log() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()
        self.client = self.connect()

    def connect(self, uid=0, groups=()):
        self.clients.append(Client(self.socket, uid, groups))
        return self.clients[-1]

    def reload(self):
        def reloads():
            return sum(event["type"] == "daemon.reloaded" for event in self.events())

        before = reloads()
        self.process.send_signal(signal.SIGHUP)
        eventually(lambda: reloads() > before)

    def stop(self):
        for client in self.clients:
            client.close()
        if self.process.poll() is None:
            self.process.terminate()
            assert self.process.wait(PATIENCE_S) == 0, self.log()
        # The daemon outlives its proxy, so a report about that shows nowhere else.
        assert "Sanitizer" not in self.log(), self.log()

    def log(self):
        return (self.folder / "log").read_text()

    def audit_lines(self):
        state = Path(f"/proc/{self.process.pid}/root{self.state}") if self.wrapper == ON_A_SMALL_DISK else self.state
        text = b"".join(path.read_bytes() for path in sorted(state.glob("audit/*.jsonl")))
        return text.split(b"\n")[:-1]

    def events(self, job=None):
        return [event for event in map(json.loads, self.audit_lines()) if job in (None, event.get("job"))]

    def crash(self):
        """The supervisor is stopped first, or it might outlive the launcher for long enough to end its jobs itself."""
        os.kill(self.supervisor(), signal.SIGSTOP)
        self.process.kill()
        self.process.wait()

    def supervisor(self):
        return next(pid for pid in children_of(self.process.pid) if status_of(pid).get("Name") == "sandboxd-super")

    def proxy(self):
        named = (pid for pid in children_of(self.process.pid) if status_of(pid).get("Name") == "sandboxd-proxy")
        return next(named, None)

    def helpers(self):
        """The pids of each kind of process, where one policy is in use."""
        makers = set(children_of(self.process.pid)) - {self.supervisor(), self.proxy()}
        inside = {pid for maker in makers for pid in children_of(maker)}
        templates = {pid for pid in inside if status_of(pid).get("Name") == "python3"}
        return {
            "launcher": {self.process.pid},
            "supervisor": {self.supervisor()},
            "cell maker": makers,
            "template": templates,
            "init": inside - templates,
            "job": {pid for template in templates for pid in children_of(template)},
        }

    def cgroups(self):
        """This daemon's folders in the cgroup hierarchies."""
        lines = Path("/proc/self/cgroup").read_text().splitlines()
        mounts = [Path("/sys/fs/cgroup"), *Path("/sys/fs/cgroup").iterdir()]
        parents = {mount / line.split(":", 2)[2].lstrip("/") for mount in mounts for line in lines}
        parents |= set(Path("/sys/fs/cgroup/system.slice").glob("sandboxd-*.scope"))
        return {found for parent in parents for found in parent.glob(f"sandboxd-{self.process.pid}-*")}

    def cells(self):
        """The names of those that have a cgroup in any hierarchy."""
        return {cell.name for folder in self.cgroups() for cell in folder.glob("cell-*")}

    def disks(self):
        """The loop devices whose files are in this daemon's state folder."""
        found = []
        for path in Path("/sys/block").glob("loop*/loop/backing_file"):
            with contextlib.suppress(OSError):
                if path.read_text().startswith(str(self.state)):
                    found.append(path.parts[3])
        return found

    def sbx(self, *arguments, **options):
        return sbx(*arguments, env={**os.environ, "SANDBOXD_SOCKET": str(self.socket)}, **options)


def sbx(*arguments, **options):
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    options = {"text": True, "timeout": PATIENCE_S, **options}
    return subprocess.run([SBX, *arguments], capture_output=True, check=False, **options)
