"""Grants of GPUs, with harmless devices, a stand-in for the driver, and CDI files of our own."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from harness import SBX, SLEEP, WRITABLE, eventually, refusal, status_of

ALL = {"allow": ["nvidia.com/gpu=*"], "max": 2}
POLICY = {"image": "python", "gpus": ALL}
NODES = "import glob; print(sorted(glob.glob('/dev/nvidia*')))"
IOCTL = """
import errno, fcntl
try: fcntl.ioctl(open('/dev/urandom'), {})
except OSError as error: print(errno.errorcode[error.errno])
"""
# As nvidia-ctk lays it out: each GPU under two names, and then all of them.
SPEC = """\
---
cdiVersion: 0.5.0
kind: nvidia.com/gpu
containerEdits:
  deviceNodes:
  - {{path: /dev/nvidiactl, hostPath: /dev/urandom}}
  - {{path: /dev/nvidia-modeset, hostPath: /dev/null}}
  env: [NVIDIA_VISIBLE_DEVICES=void]
  hooks:
  - {{hookName: createContainer, path: /usr/bin/touch, args: [touch, "{driver}/hook ran"]}}
  mounts:
  - containerPath: /usr/lib/libcuda.so.570.1
    hostPath: {driver}/libcuda.so.570.1
    options: [ro, nosuid, nodev, bind]
  - {{containerPath: /usr/bin/nvidia-smi, hostPath: "{driver}/nvidia-smi"}}
  - {{containerPath: /run/nvidia-persistenced/socket, hostPath: "{driver}/socket"}}
  - {{containerPath: /usr/lib/socket.so, hostPath: "{driver}/socket"}}
  - {{containerPath: /usr/bin/folder, hostPath: "{driver}"}}
devices:
- name: all
  containerEdits:
    deviceNodes:
    - &first {{path: /dev/nvidia0, hostPath: /dev/zero}}
    - &second {{path: /dev/nvidia1, type: c, major: 1, minor: 7}}
- name: "0"
  containerEdits: {{deviceNodes: [*first], env: [WHICH=0]}}
- name: 1
  containerEdits: {{deviceNodes: [*second], env: [WHICH=1]}}
- name: GPU-aaaa
  containerEdits: {{deviceNodes: [*first]}}
"""


@pytest.fixture(scope="module")
def driver():
    with tempfile.TemporaryDirectory(prefix="a driver") as name, socket.socket(socket.AF_UNIX) as listener:
        folder = Path(name)
        listener.bind(str(folder / "socket"))
        (folder / "nvidia-smi").write_text("#!/bin/sh\necho smi\n")
        (folder / "nvidia-smi").chmod(0o755)
        library = folder / "libcuda.so.570.1"
        source = Path(__file__).with_name("fake_cuda.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", library, source], check=True)
        yield folder


@pytest.fixture
def cdi(folder, driver):
    (folder / "cdi").mkdir()
    (folder / "cdi/nvidia.yaml").write_text(SPEC.format(driver=driver))
    return folder / "cdi"


@pytest.fixture
def start(start_daemon, cdi):
    return lambda **policies: start_daemon(policies or {"default": POLICY}, {"cdi_dirs": [str(cdi)]})


def gpus_of(client, policy="default"):
    return next(each["gpus"] for each in client.call("daemon.info")["policies"] if each["name"] == policy)


def waiting_for(client, job):
    return next(each.get("waiting_for") for each in client.call("job.list")["jobs"] if each["id"] == job)


def submit(client, **job):
    return client.call("job.submit", job={"code": "", "gpus": 1, **job})["id"]


def granted(result):
    return [(gpu["name"].partition("=")[2], gpu["sharing"]) for gpu in result["contract"]["gpus"]]


@pytest.mark.parametrize("policy", [POLICY, {**POLICY, "start": "fresh"}, {**WRITABLE, "gpus": ALL}])
def test_a_cell_gets_its_own_nodes_and_the_drivers_files(start, driver, policy):
    client = start(default=policy).client
    code = """
import ctypes, os, subprocess
print(ctypes.CDLL('libcuda.so.1').cuInit(0), ctypes.CDLL('libcuda.so').cuInit(0), open('/dev/nvidia1', 'rb').read(1))
print(subprocess.check_output(['nvidia-smi']), os.environ['NVIDIA_VISIBLE_DEVICES'], os.environ['WHICH'])
print([sorted(os.listdir('/.sandboxd/gpu/' + name)) for name in ('', 'bin', 'lib')])
"""
    holder = client.open(gpus=1)
    assert holder.run(NODES)["stdout"] == "['/dev/nvidia0', '/dev/nvidiactl']\n"
    assert holder.shell("nvidia-smi; echo $WHICH")["stdout"] == "smi\n0\n"
    loading = holder.shell("python3 -c 'import ctypes; ctypes.CDLL(\"libcuda.so.1\")'", env={"LD_LIBRARY_PATH": "/opt"})
    assert loading["status"] == "ok"
    assert client.output_of(NODES, gpus=1) == "['/dev/nvidia1', '/dev/nvidiactl']\n"
    for variables in {}, {"LD_LIBRARY_PATH": "/opt/lib", "PATH": "/usr/local/bin:/usr/bin"}:
        result = client.run(code, gpus=1, env=variables)
        assert result["stdout"].splitlines() == [
            r"0 0 b'\x00'",
            r"b'smi\n' void 1",
            "[['bin', 'lib'], ['nvidia-smi'], ['libcuda.so', 'libcuda.so.1', 'libcuda.so.570.1']]",
        ], result
        assert (granted(result), result["denials"]) == ([("1", "exclusive")], [])
    assert client.output_of(NODES + "; print(glob.glob('/.sandboxd/gpu*'))") == "[]\n[]\n"
    assert not (driver / "hook ran").exists()


def test_even_root_in_a_cell_cannot_reach_another_gpu_or_change_its_own(start):
    client = start(default={**WRITABLE, "gpus": ALL}).client
    code = """
import os, stat
for attempt in (
    lambda: os.mknod('/other', stat.S_IFCHR | 0o666, os.makedev(1, 7)),
    lambda: os.listdir('/gpu'),
    lambda: os.listdir('/../gpu'),
    lambda: os.chmod('/dev/nvidia0', 0),
    lambda: open('/dev/new', 'w'),
    lambda: open('/.sandboxd/gpu/lib/libcuda.so.1', 'a'),
):
    try: print(attempt())
    except OSError: pass
print(os.getuid(), open('/dev/nvidia0', 'wb').write(b'x'))
"""
    assert client.output_of(code, gpus=1, user="root") == "0 1\n"


def test_only_a_cell_with_a_grant_has_a_drivers_ioctls(start):
    client = start().client
    for request in 0xC020462A, 0x30000001, 0xC0406400:
        assert client.output_of(IOCTL.format(request), gpus=1) == "EINVAL\n"
        assert client.output_of(IOCTL.format(request)) == "ENOTTY\n"
    assert client.output_of(IOCTL.format(0x40049409), gpus=1) == "ENOTTY\n"  # FICLONE
    checker = (
        "import glob\ndef check(input, expected, output): return not glob.glob('/dev/nvidia*') and 'ctl' in output"
    )
    assert client.run(NODES, gpus=1, cases=[{"expect": ""}], grading={"checker": checker})["passed"] == 1


def test_jobs_wait_for_a_gpu_whatever_their_policy_calls_it(start):
    by_id = {"image": "python", "gpus": {"allow": ["nvidia.com/gpu=GPU-*"]}}
    client = start(default=POLICY, by_id=by_id, whole={"image": "python", "gpus": {"allow": ["*=all"]}}).client
    assert gpus_of(client)["devices"] == ["nvidia.com/gpu=0", "nvidia.com/gpu=1"]
    holder = client.open(gpus=1)
    waiting = [submit(client, policy=policy) for policy in ("by_id", "whole")]
    assert [waiting_for(client, job) for job in waiting] == ["gpu", "gpu"]
    assert (client.output_of("print(1)", policy="by_id"), holder.value_of("2")) == ("1\n", "2")
    holder.close()
    assert [granted(client.call("job.wait", id=job))[0][0] for job in waiting] == ["GPU-aaaa", "all"]


def test_small_jobs_do_not_keep_a_large_one_waiting(start):
    client = start().client
    holder = client.open(gpus=1)
    large, small = submit(client, gpus=2), submit(client)
    assert waiting_for(client, small) == "gpu"
    holder.close()
    assert granted(client.call("job.wait", id=large)) == [("0", "exclusive"), ("1", "exclusive")]
    assert client.call("job.wait", id=small)["status"] == "ok"


def test_a_job_that_waits_for_something_else_keeps_nobody_off_a_gpu(start):
    daemon = start(default={**POLICY, "per_caller": {"running": 1}})
    daemon.client.start()
    submit(daemon.client, gpus=2)
    assert daemon.connect(1234).output_of("print(1)", gpus=1) == "1\n"


def test_any_number_of_jobs_that_wait_for_gpus_are_passed(start):
    client = start().client
    client.open(gpus=2)
    for _ in range(70):
        client.send("job.run", job={"code": "", "gpus": 1})
    assert client.output_of("print(1)") == "1\n"
    assert client.call("daemon.load", policy="default", gpus=1)["load"] > client.call("daemon.load")["load"] + 10
    assert refusal(client.call, "daemon.load", policy="default", gpus=3).cause == "over_ceiling"


def test_a_gpu_is_shared_only_among_those_whose_policies_share_it(start):
    one = {"allow": ["nvidia.com/gpu=0"]}
    client = start(default={**POLICY, "gpus": {**one, "share": 2}}, alone={**POLICY, "gpus": one}).client
    first = client.open(gpus=1)
    assert granted(client.run("", gpus=1)) == [("0", "time_sliced")]
    second = client.open(gpus=1)
    alone, third = submit(client, policy="alone", **SLEEP), submit(client)
    assert [waiting_for(client, job) for job in (alone, third)] == ["gpu", "gpu"]
    # The half that is now free is kept for the job that needs all.
    second.close()
    eventually(lambda: client.call("daemon.stats")["gpu_grants"] == 1)
    assert waiting_for(client, third) == "gpu"
    first.close()
    eventually(lambda: waiting_for(client, alone) is None)
    assert waiting_for(client, third) == "gpu"


def test_instances_of_one_gpu_run_side_by_side(start, cdi):
    def instance(name, minor):
        parent = {"path": "/dev/nvidia0", "hostPath": "/dev/zero"}
        own = {"path": f"/dev/nvidia-caps/nvidia-cap{minor}", "major": 1, "minor": minor}
        return {"name": name, "containerEdits": {"deviceNodes": [parent, own]}}

    spec = {"cdiVersion": "0.6.0", "kind": "nvidia.com/gpu", "devices": [instance("0:0", 3), instance("0:1", 8)]}
    (cdi / "nvidia.yaml").unlink()
    (cdi / "mig.json").write_text(json.dumps(spec, indent="\t"))
    client = start().client
    client.open(gpus=1)
    result = client.run("import os; print(os.listdir('/dev/nvidia-caps'))", gpus=1)
    assert (granted(result), result["stdout"]) == ([("0:1", "mig")], "['nvidia-cap8']\n")


def test_a_gpu_goes_to_the_next_job_only_when_the_last_ones_cell_is_gone(start):
    daemon = start(default={**POLICY, "gpus": {"allow": ["nvidia.com/gpu=0"]}})
    client = daemon.client
    holder = client.open(gpus=1)
    job = submit(client)
    # The launcher removes a cell's cgroup once its last process has gone, and only then tells of it.
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        eventually(lambda: status_of(daemon.process.pid)["State"].startswith("T"))
        assert holder.close()["status"] == "ok"
        time.sleep(0.1)
        assert waiting_for(client, job) == "gpu"
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    assert client.call("job.wait", id=job)["status"] == "ok"


def test_an_idle_session_gives_its_gpu_back_and_keeps_its_files(start):
    client = start(default={**WRITABLE, "gpus": {**ALL, "idle_s": 1}}).client
    plain, holder = client.open(), client.open(gpus=2, save_as="work", files={"notes": "kept"})
    assert client.output_of("print(1)", gpus=1) == "1\n"
    ended = client.call("job.wait", id=holder.id)
    assert (ended["cause"], "gpus.idle_s" in ended["message"], ended["contract"]["session"]["idle_s"]) == (
        "idle_s",
        True,
        1,
    )
    assert client.output_of("print(open('notes').read())", **{"from": "work"}) == "kept\n"
    assert plain.shell("true")["status"] == "ok"


def test_a_restored_session_keeps_its_gpu(start):
    client = start(default={**WRITABLE, "gpus": ALL}).client
    client.open(gpus=1)
    session = client.open(gpus=1)
    session.call("session.restore", snapshot=session.call("session.snapshot")["snapshot"])
    assert session.shell("echo /dev/nvidia? $WHICH; nvidia-smi")["stdout"] == "/dev/nvidia1 1\nsmi\n"
    assert waiting_for(client, submit(client)) == "gpu"


def test_gpu_seconds_are_in_the_result_the_log_and_the_metrics(start):
    daemon = start()
    result = daemon.client.run("import time; time.sleep(0.2)", gpus=2)
    seconds = result["usage"]["gpu_s"]
    assert seconds >= 2 * result["usage"]["wall_ms"] / 1000 >= 0.4
    accepted, started, finished = daemon.events(result["id"])
    assert accepted["contract"]["gpus"] == [{"name": None, "sharing": None}] * 2
    assert (started["gpus"], finished["usage"]["gpu_s"]) == (result["contract"]["gpus"], seconds)
    metrics = daemon.client.call("daemon.stats", prometheus=True)["text"]
    assert f'sandboxd_gpu_seconds_total{{uid="0",user="root"}} {seconds}\n' in metrics
    assert "gpu_s" not in daemon.client.run("")["usage"]


def test_a_template_may_load_the_driver_but_not_start_it(start, cdi):
    def preloading(module):
        return {**POLICY, "preload": [module], "env": {"set": {"PYTHONPATH": "/.sandboxd/gpu/bin"}}}

    spec, mounts = cdi / "nvidia.yaml", "  mounts:\n"
    for name, code in ("loads", ""), ("touches", ".cuInit(0)"):
        (cdi / name).write_text(f"import ctypes; cuda = ctypes.CDLL('libcuda.so.1'){code}")
        mounts += f"  - {{containerPath: /usr/bin/{name}.py, hostPath: {cdi / name}}}\n"
    spec.write_text(spec.read_text().replace("  mounts:\n", mounts))
    client = start(default=preloading("loads"), touches=preloading("touches")).client
    assert client.output_of("print('libcuda' in open('/proc/self/maps').read())", gpus=1) == "True\n"
    refused = refusal(client.run, "", gpus=1, policy="touches")
    assert (refused.cause, "it left /dev/nvidiactl open" in refused.message) == ("policy_broken", True)


def test_what_cannot_be_granted_is_refused_with_its_reason(start):
    shared = {**POLICY, "gpus": {**ALL, "share": 2}, "max_classification": "regulated"}
    daemon = start(
        default={**POLICY, "gpus": {**ALL, "max": 3}},
        none={"image": "python"},
        elsewhere={**POLICY, "gpus": {"allow": ["amd.com/gpu=*"]}},
        shared=shared,
        guest={**POLICY, "isolation": "gvisor"},
        strict={**POLICY, "allow": {"native_code": False}},
        approved={**POLICY, "approve": ["gpus"]},
    )
    for cause, words, job in (
        ("over_ceiling", "at most 3", {"gpus": 4}),
        ("no_gpu", "has 2 GPUs", {"gpus": 3}),
        ("invalid_field", "/gpus", {"gpus": "all"}),
        ("not_in_policy", "grants no GPUs", {"policy": "none"}),
        ("no_gpu", "nvidia-ctk cdi generate", {"policy": "elsewhere"}),
        ("classification", "shared", {"policy": "shared", "classification": "regulated"}),
        ("policy_broken", "cannot be granted under gvisor", {"policy": "guest"}),
        ("policy_broken", "allow.native_code", {"policy": "strict"}),
    ):
        refused = refusal(daemon.client.run, "", **{"gpus": 1, **job})
        assert (refused.cause, words in refused.message) == (cause, True), refused.message
    assert daemon.client.output_of("print(1)", policy="elsewhere") == "1\n"
    assert waiting_for(daemon.client, submit(daemon.client, policy="approved")) == "approval"


def test_cdi_files_are_read_again_and_their_faults_are_named(start, cdi):
    daemon = start()
    spec, text = cdi / "nvidia.yaml", (cdi / "nvidia.yaml").read_text()
    holder = daemon.client.open(gpus=1)
    for content, words in (
        ("kind: [", "nvidia.yaml"),
        ("kind: a/b\ndevices: &loop [*loop]", "/devices/0"),
        (text.replace("path: /dev/nvidia0", "path: /dev/../etc/passwd"), "must be in /dev"),
        (text.replace("type: c", "type: b"), "/type"),
        (text.replace("/dev/urandom", "/etc/passwd"), "is not a character device"),
        (text.replace("570.1", "580.2"), "libcuda.so.580.2"),
    ):
        spec.write_text(content)
        daemon.reload()
        refused = refusal(daemon.client.run, "", gpus=1)
        assert (refused.cause, words in refused.message) == ("no_gpu", True), refused.message
    spec.write_bytes(b"\xef\xbb\xbf\r\n" + text.replace("\n", "\r\n").encode())
    daemon.reload()
    assert granted(daemon.client.run("", gpus=1)) == [("1", "exclusive")]
    assert holder.shell("nvidia-smi")["stdout"] == "smi\n"
    shutil.chown(spec, 1234)
    daemon.reload()
    assert "root" in gpus_of(daemon.client)["problem"]


def test_the_doctor_runs_a_kernel(start):
    daemon = start(default=POLICY, broken={**POLICY, "env": {"set": {"BROKEN": "1"}}})

    def sbx(*words):
        variables = {**os.environ, "SANDBOXD_SOCKET": str(daemon.socket)}
        return subprocess.run(
            [SBX, *words], env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
        )

    assert "ran a CUDA kernel on nvidia.com/gpu=0" in sbx("doctor", "--policy", "default").stdout
    broken = sbx("doctor", "--policy", "broken")
    assert (broken.returncode, "the kernel gave a wrong result" in broken.stdout) == (1, True)
    assert sbx("exec", "--gpus", "1", "--", "nvidia-smi").stdout == "smi\n"


def test_top_shows_who_holds_each_gpu_and_who_waits_for_one(start):
    own = start()
    own.client.start({**SLEEP, "gpus": 2})
    submit(own.client)
    shown = own.sbx("top", "-n", "0.1").stdout
    assert "nvidia.com/gpu=0, nvidia.com/gpu=1" in shown
    assert [row["waiting_for"] for row in own.client.call("daemon.top")["queue"]] == ["gpu"]
