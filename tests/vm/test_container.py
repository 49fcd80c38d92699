"""The OCI image under runc, set up as a kubelet sets up a privileged container. These run only in the guest."""

import contextlib
import json
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from harness import IMAGES, PATIENCE_S, SHIPPED, WRITABLE, Client, eventually

pytestmark = pytest.mark.in_vm
BUNDLE = Path("/mnt/bundle")
STATE = Path("/var/lib/container-state")
MEMORY_MIB = 1000
HOLD = "import time; held = bytearray({} << 20); print('up'); time.sleep(100)"


def bind(source, destination):
    source.mkdir(exist_ok=True)
    return {"type": "bind", "source": str(source), "destination": destination, "options": ["rbind"]}


def privileged_spec(folder, namespace, command):
    spec = json.loads((BUNDLE / "config.json").read_text())
    last = int(Path("/proc/sys/kernel/cap_last_cap").read_text())
    features = json.loads(subprocess.check_output(["runc", "features"]))
    every = features["linux"]["capabilities"][: last + 1]
    # The command waits for a line, so that a probe can come first.
    spec["process"] |= {
        "args": ["sh", "-c", 'read -r _ && exec "$@"', "sh", *(command or spec["process"]["args"])],
        "terminal": False,
        "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), every),
        "noNewPrivileges": False,
        "rlimits": [],
        "oomScoreAdj": 1000,
    }
    spec["root"] = {"path": str(folder / "root"), "readonly": True}
    for mount in spec["mounts"]:
        mount["options"] = [option for option in mount.get("options", []) if option != "ro"]
    spec["mounts"] += [
        bind(STATE, "/var/lib/sandboxd"),
        bind(IMAGES, "/srv"),
        bind(folder / "run", "/run/sandboxd"),
        bind(folder / "tmp", "/var/tmp"),
        bind(folder / "policies", "/etc/sandboxd/policies"),
    ]
    namespaces = ["pid", "network", "ipc", "uts", "mount", *(["cgroup"] if namespace == "private" else [])]
    spec["linux"] = {
        "namespaces": [{"type": name} for name in namespaces],
        "cgroupsPath": f"/{folder.name}",
        # As on a node that had no loop device yet when the container started.
        "devices": [{"path": "/dev/loop-control", "type": "c", "major": 10, "minor": 237}],
        "resources": {
            "devices": [{"allow": True, "access": "rwm"}],
            "memory": {"limit": MEMORY_MIB << 20, "swap": MEMORY_MIB << 20},
            "cpu": {"quota": 150_000, "period": 100_000},
            "unified": {"memory.oom.group": "1"},
        },
    }
    return spec


class Container:
    def __init__(self, folder, namespace, command):
        self.folder, self.name = folder, folder.name
        self.cgroup = Path("/sys/fs/cgroup", self.name)
        self.versions = 0
        for name in ("root", "upper", "work"):
            (folder / name).mkdir()
        layers = f"lowerdir={BUNDLE}/rootfs,upperdir={folder}/upper,workdir={folder}/work"
        subprocess.run(["mount", "-t", "overlay", "-o", layers, "none", folder / "root"], check=True)
        (folder / "config.json").write_text(json.dumps(privileged_spec(folder, namespace, command)))
        self.project(default=SHIPPED["default"])
        with (folder / "log").open("w") as log:
            run = ["runc", "run", "--pid-file", "pid", self.name]
            self.runc = subprocess.Popen(run, cwd=folder, stdin=subprocess.PIPE, stderr=log)
        eventually(lambda: self.exec("true").returncode == 0 or self.runc.poll() is not None)

    def start_daemon(self):
        self.runc.stdin.write(b"\n")
        self.runc.stdin.close()
        # The first start imports an image, which is slow under emulation.
        deadline = time.monotonic() + 5 * PATIENCE_S
        while "serving on" not in self.log():
            assert self.runc.poll() is None and time.monotonic() < deadline, self.log()
            time.sleep(0.2)

    def project(self, **policies):
        """As the kubelet writes a ConfigMap's volume."""
        volume = self.folder / "policies"
        self.versions += 1
        (version := volume / f"..{self.versions}").mkdir()
        for name, policy in policies.items():
            (version / f"{name}.json").write_text(json.dumps(policy))
            if not (link := volume / f"{name}.json").is_symlink():
                link.symlink_to(f"..data/{name}.json")
        (volume / "..new").symlink_to(version.name)
        (volume / "..new").rename(volume / "..data")

    def exec(self, *command):
        command = ["runc", "exec", self.name, *command]
        return subprocess.run(command, capture_output=True, text=True, check=False, timeout=4 * PATIENCE_S)

    def control(self, *arguments):
        subprocess.run(["runc", *arguments], check=True)

    def resize(self, memory_mib):
        self.control("update", f"--memory={memory_mib}M", f"--memory-swap={memory_mib}M", self.name)

    def is_killed_as_a_whole(self):
        return (self.cgroup / "memory.oom.group").read_text() == "1\n"

    def connect(self):
        return Client(self.folder / "run/api.sock")

    def log(self):
        return (self.folder / "log").read_text()

    def remove(self):
        subprocess.run(["runc", "delete", "--force", self.name], check=False)
        self.runc.wait()
        subprocess.run(["umount", self.folder / "root"], check=True)
        shutil.rmtree(self.folder)


@contextlib.contextmanager
def running(namespace, command=None):
    assert "sandboxd-test.service" in Path("/proc/cmdline").read_text(), "run these with tools/test --vm"
    made = Container(Path(tempfile.mkdtemp(prefix="container-", dir="/var/tmp")), namespace, command)
    try:
        early = ["runc", "exec", made.name, "sh", "-c", "echo; exec sleep 900"]
        probe = subprocess.Popen(early, stdout=subprocess.PIPE)
        probe.stdout.readline()
        assert len((made.cgroup / "cgroup.procs").read_text().split()) == 2
        assert made.is_killed_as_a_whole()
        made.start_daemon()
        assert probe.poll() is None
        yield made
    finally:
        made.remove()
    probe.wait()


@pytest.fixture(scope="module", params=["private", "host"])
def container(request):
    """With a cgroup namespace of its own, or the host's. The second finds the state of the first."""
    with running(request.param) as made:
        yield made
        made.control("kill", made.name, "TERM")
        assert made.runc.wait(PATIENCE_S) == 0, made.log()


def test_every_promise_holds_and_the_budget_follows_the_containers_limits(container):
    verified = container.exec("sbx", "doctor", "--verify")
    assert verified.returncode == 0, verified.stdout + verified.stderr
    assert f"with 1.5 CPUs and {MEMORY_MIB * 8 // 10} MiB for jobs" in verified.stdout


def test_a_job_at_its_own_limit_ends_alone(container):
    client = container.connect()
    assert client.run(HOLD.format(99), limits={"memory_mib": 32})["status"] == "memory_limit"
    assert client.output_of("print(1)") == "1\n"


def test_at_the_containers_limit_the_kernel_kills_a_job_and_not_the_container(container):
    client = container.connect()
    # The daemon has read its budget, and so admits a job that no longer fits.
    container.resize(150)
    eventually(lambda: not container.is_killed_as_a_whole())
    result = client.run(HOLD.format(200), limits={"memory_mib": 256})
    container.resize(MEMORY_MIB)
    assert result["cause"] == "host_out_of_memory"
    assert client.output_of("print(1)") == "1\n"


def test_a_new_version_of_the_policies_is_loaded_and_a_writable_cell_gets_a_loop_device(container):
    client = container.connect()
    devices = Path(f"/proc/{(container.folder / 'pid').read_text()}/root/dev")
    assert not list(devices.glob("loop[0-9]*"))
    container.project(default=SHIPPED["default"], writable=WRITABLE)
    eventually(lambda: len(client.call("daemon.info")["policies"]) == 2)
    client.output_of(argv=["sh", "-c", f"echo {container.name} >/file"], policy="writable", save_as="kept")
    assert client.output_of(argv=["cat", "/file"], policy="writable", **{"from": "kept"}) == f"{container.name}\n"
    assert any(path.is_block_device() for path in devices.glob("loop[0-9]*"))


def test_a_second_daemon_starts_from_an_exec_as_for_importing_an_image(container):
    ran = container.exec("sbx", "exec", "--standalone", "--limit", "memory_mib=32", "--", "echo", "ran")
    assert (ran.returncode, ran.stdout) == (0, "ran\n"), ran.stderr


def test_without_the_entrypoint_only_the_containers_limit_ends_it():
    with running("private", ["sandboxd", "--state-dir=/var/tmp/state", "--image-dir=/srv"]) as bare:
        client = bare.connect()
        assert client.run(HOLD.format(99), limits={"memory_mib": 32})["status"] == "memory_limit"
        bare.resize(150)
        client.send("job.run", job={"code": HOLD.format(200), "limits": {"memory_mib": 256}})
        assert bare.runc.wait(PATIENCE_S) == 137
