"""What only the guest tiers have. tiers.toml runs the other files' tests under them."""

import contextlib
import json
import os
import signal
import stat
import time
from itertools import pairwise
from pathlib import Path

import pytest
from harness import SHIPPED, SLEEP, WRITABLE, Refused, descendants_of, eventually, is_alive, refusal, status_of

pytestmark = pytest.mark.tiers

GVISOR = {**SHIPPED["default"], "isolation": "gvisor"}
POLICIES = {"gvisor": GVISOR, "microvm": SHIPPED["microvm"], "writable": {**WRITABLE, "isolation": "gvisor"}}
EMULATE = {"microvm": {"emulate": True}}
# As a Daemon's wrapper: it then finds that file in place of runsc.
WITH_RUNSC = (
    'for path in /usr/bin/runsc /usr/local/bin/runsc; do [ ! -e $path ] || mount --bind "$0" $path; done; exec "$@"'
)


@pytest.fixture(params=["gvisor", "microvm"])
def tier(request):
    return request.param


@pytest.fixture
def own(start_daemon, tier):
    return start_daemon({"default": POLICIES[tier]}, EMULATE)


def members_of(daemon, cell="cell-*"):
    """The host's processes in its cells' cgroups."""
    pids = set()
    for path in (path for folder in daemon.cgroups() for path in folder.glob(f"{cell}/cgroup.procs")):
        with contextlib.suppress(OSError):
            pids |= set(map(int, path.read_text().split()))
    return pids


def kernels_in(pids):
    """gVisor's own, or QEMU."""
    found = []
    for pid in pids:
        with contextlib.suppress(OSError):
            if Path(f"/proc/{pid}/cmdline").read_bytes().startswith((b"runsc-sandbox", b"/runtime/lib/ld.so")):
                found.append(pid)
    return found


def signal_kernels(daemon, number=signal.SIGKILL):
    kernels = eventually(lambda: kernels_in(members_of(daemon)))
    for pid in kernels:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def test_each_job_has_a_kernel_a_seed_and_the_right_time(own, tier):
    code = "import os, random, sys, time; print(os.uname().release, 'json' in sys.modules, time.time(), "
    code += "random.random(), os.urandom(8).hex(), open('/dev/urandom', 'rb').read(8).hex())"
    draws = []
    for _ in range(3):
        before = time.time()
        result = own.client.run(code)
        release, is_imported, when, *drawn = result["stdout"].split()
        assert (release != os.uname().release, is_imported) == (True, "True")
        assert time.time() >= float(when) >= before + result["usage"]["start_ms"] / 1000 - 2
        draws += drawn
    assert len(set(draws)) == 9
    contract = result["contract"]
    assert (contract["isolation"], contract["start"]) == (tier, "warm")
    assert contract.get("emulated", False) == (tier == "microvm")
    accepted = next(event for event in own.events(result["id"]) if event["type"] == "job.accepted")
    assert accepted["contract"]["isolation"] == tier


def test_the_runtime_is_confined_and_dies_with_the_daemon(own, tier):
    own.client.start({**SLEEP, "limits": {"wall_s": 50}})
    kernels = eventually(lambda: len(found := kernels_in(members_of(own))) > 1 and found)
    statuses = [status_of(pid) for pid in kernels]
    assert len({status["Uid"] for status in statuses}) == len(kernels)
    for pid, status in zip(kernels, statuses, strict=True):
        assert all(int(uid) > 65535 for uid in status["Uid"].split())
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
        for kind in ("mnt", "pid", "net", "ipc", "uts", "user", "cgroup"):
            assert os.readlink(f"/proc/{pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
        assert not any(" eth" in line for line in Path(f"/proc/{pid}/net/dev").read_text().splitlines())
    # All that the cell's first process, and so any part of the runtime, can see.
    root = next(root for pid in members_of(own) if (root := Path(f"/proc/{pid}/root")).joinpath("guest").exists())
    assert sorted(os.listdir(root)) == [".sandboxd", "dev", "guest", "prepared", "proc", "runtime", "tmp", "workspace"]
    assert "kvm" not in os.listdir(root / "dev")
    assert all(os.statvfs(root / name).f_flag & os.ST_RDONLY for name in ("runtime", "prepared", "guest/image"))

    everything = descendants_of(own.process.pid)
    own.crash()
    eventually(lambda: not any(map(is_alive, everything)))
    own.start()


def test_a_microvm_has_only_its_disk_and_its_stream(start_daemon):
    own = start_daemon({"default": SHIPPED["microvm"]}, EMULATE)
    # In a session, so that no machine is on its way out when the test looks at one.
    assert own.client.open().value_of("import socket; socket.if_nameindex()") == "[(1, 'lo')]"
    pid = eventually(lambda: kernels_in(members_of(own)))[0]
    words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
    options = list(pairwise(words))
    devices = [value.split(",")[0] for option, value in options if option == "-device"]
    assert devices == ["virtio-blk-device", "virtio-serial-device", "virtserialport"]
    assert "readonly=on" in dict(options)["-drive"] and dict(options)["-sandbox"].startswith("on,")
    # Ours, and then QEMU's own.
    eventually(lambda: int(status_of(pid)["Seccomp_filters"]) == int(status_of("self")["Seccomp_filters"]) + 2)


def test_the_hosts_cgroup_bounds_a_guest_whatever_its_kernel_does(own, tier):
    session = own.client.open(limits={"processes": 10, "cpus": 0.5})
    tree = [folder for folder in own.cgroups() if any(folder.glob("cell-*"))]

    def values_of(*names):
        return {path.read_text().split()[0] for folder in tree for name in names for path in folder.glob(f"*/{name}")}

    runtime_mib, processes = (256, 4 * 10 + 256) if tier == "gvisor" else (512 // 16 + 416, 256)
    assert str((512 + runtime_mib) << 20) in values_of("memory.max", "memory.limit_in_bytes")
    assert str(processes) in values_of("pids.max")
    assert "50000" in values_of("cpu.max", "cpu.cfs_quota_us")
    session.close()


def test_a_job_has_all_of_its_memory_and_no_more(own):
    limits = {"memory_mib": 64}
    assert own.client.output_of("print(len(b'x' * (48 << 20)))", limits=limits) == f"{48 << 20}\n"
    assert own.client.run("import time; x = b'x' * (100 << 20); time.sleep(20)", limits=limits)["cause"] == "memory_mib"


def test_a_guest_that_stands_still_is_ended_all_the_same(start_daemon):
    own = start_daemon({"default": GVISOR})
    request, _ = own.client.start({**SLEEP, "limits": {"wall_s": 2}})
    signal_kernels(own, signal.SIGSTOP)
    result = own.client.answer(request)
    assert (result["status"], result["stdout"]) == ("timeout", "up\n")


def test_a_runtime_that_is_killed_before_its_job_costs_no_job(own):
    # While the first guests start, and then while they wait.
    for _ in range(2):
        signal_kernels(own)
        assert own.client.output_of("print(1)") == "1\n"
        eventually(lambda: own.client.call("daemon.stats")["pools"][0]["ready"] > 0)


def test_a_runtime_that_is_killed_under_a_job_or_a_session_is_our_fault(own):
    session = own.client.open()
    requests = [own.client.start({**SLEEP, "outputs": ["*"], "limits": {"wall_s": 50}})[0]]
    requests.append(session.start("session.run", **SLEEP, wall_s=50))
    requests.append(own.client.send("job.wait", id=session.id))
    signal_kernels(own)
    for result in map(own.client.answer, requests):
        assert (result["status"], result["cause"]) == ("sandbox_error", "cell_lost"), result
    assert own.client.output_of("print(1)") == "1\n"


@pytest.mark.parametrize("stage", ["delivery", "cases", "transfer", "collection", "snapshot"])
def test_a_runtime_that_is_killed_at_any_stage_leaves_an_answer_and_nothing_else(start_daemon, stage):
    own = start_daemon({"default": POLICIES["writable"]})
    client = own.client
    if stage == "delivery":
        request = client.send("job.run", job={"code": "", "files": {"a": {"upload": True, "size": 1}}})
        client.await_notification("job.upload")
    elif stage == "cases":
        request = client.send("job.run", job={**SLEEP, "cases": [{}, {}]})
        eventually(lambda: any(event["type"] == "job.started" for event in own.events()))
    elif stage == "collection":
        code = "open('big', 'w').truncate(900 << 20); print('up')"
        limits = {"artifacts_mib": 1000, "disk_mib": 1000}
        request, job = client.start({"code": code, "outputs": ["big"], "limits": limits})
        eventually(lambda: any(path.stat().st_size for path in own.state.glob(f"store/{job}/*")))
    else:
        session = client.open()
        signal_kernels(own, signal.SIGSTOP)
        request = (
            session.send("session.read", path="/etc/hosts")
            if stage == "transfer"
            else session.send("session.snapshot", memory=True)
        )
        time.sleep(0.2)
    signal_kernels(own)
    try:
        assert client.answer(request)["status"] == "sandbox_error"
    except Refused as refused:
        assert refused.cause in ("cell_lost", "session_ended", "memory_not_saved")
    assert client.output_of("print(1)") == "1\n"
    eventually(lambda: client.call("daemon.stats")["memory_mib"] == 0)


def test_root_under_gvisor_reaches_neither_the_agent_nor_its_stream(start_daemon):
    client = start_daemon({"default": POLICIES["writable"]}).client
    code = "import os; open('kept', 'w').close(); print(os.listdir('/proc/1/fd'), flush=True); os.kill(1, 9); input()"
    result = client.run(code + "\nwhile True: pass", stdin="\n", outputs=["kept"])
    assert (result["status"], result["stdout"], len(result["artifacts"])) == ("signaled", "['0']\n", 1)


def test_the_sandbox_user_reaches_no_helper_under_gvisor(start_daemon):
    code = """
import os
for attempt in (lambda: os.kill(1, 9), lambda: os.kill(2, 9), lambda: open('/proc/1/fd/1', 'wb'),
                lambda: open('/proc/1/fd/0', 'rb'), lambda: os.listdir('/proc/1/root'), lambda: open('/proc/2/mem')):
    try: attempt()
    except PermissionError: print('refused')
"""
    assert start_daemon({"default": GVISOR}).client.output_of(code) == "refused\n" * 6


def test_a_larger_stack_under_gvisor(start_daemon):
    client = start_daemon({"default": GVISOR}).client
    code = "import sys; sys.setrecursionlimit(10**6); import functools\n"
    code += "deep = functools.cache(lambda n: n and deep(n - 1) + 1); print(deep(50000))"
    assert client.run(code)["signal"] == "SIGSEGV"
    for mib in 64, 128:
        result = client.run(code, limits={"stack_mib": mib})
        assert (result["stdout"], result["contract"]["start"]) == ("50000\n", "warm")
    assert refusal(client.run, code, limits={"stack_mib": 129}).cause == "over_ceiling"


def test_a_spare_that_has_been_frozen_still_serves(start_daemon):
    own = start_daemon({"default": GVISOR})

    def frozen():
        return [
            "frozen 1" in path.read_text() for folder in own.cgroups() for path in folder.glob("cell-*/cgroup.events")
        ]

    eventually(lambda: frozen() == [True] * 4)
    assert own.client.output_of("print(1)", limits={"memory_mib": 100}) == "1\n"


@pytest.mark.parametrize(
    ("tier", "rules", "field"),
    [
        ("gvisor", {"allow": {"native_code": False}}, "/allow/native_code"),
        ("gvisor", {"allow": {"subprocess": False}}, "/allow/programs"),
        ("gvisor", {"max_limits": {"stack_mib": 129}}, "/max_limits/stack_mib"),
        ("microvm", {"allow": {"programs": ["ls"]}}, "/allow/programs"),
        ("microvm", {"filesystem": "writable"}, "/filesystem"),
        ("microvm", {"volumes": {"v": {"size_mib": 8}}}, "/volumes"),
        ("docker", {}, "/isolation"),
    ],
)
def test_what_a_tier_cannot_enforce_is_refused_when_the_policy_loads(start_daemon, tier, rules, field):
    own = start_daemon({"default": {"image": "python", "isolation": tier, **rules}}, EMULATE)
    refused = refusal(own.client.run, "")
    assert (refused.cause, field in refused.message, field in own.log()) == ("policy_broken", True, True)


def test_nothing_falls_back_where_a_runtime_is_missing(start_daemon, folder):
    without_runtimes = """
mount -t tmpfs none $0; mkdir $0/up $0/work
mount -t overlay -o lowerdir=/usr/bin,upperdir=$0/up,workdir=$0/work none /usr/bin; rm -f /usr/bin/runsc
mount -t tmpfs none /usr/local/bin
[ ! -e /dev/kvm ] || mount --bind /dev/null /dev/kvm
exec "$@"
"""
    wrapper = ["unshare", "--mount", "sh", "-ec", without_runtimes, folder]
    client = start_daemon({"default": GVISOR, "vm": SHIPPED["microvm"]}, wrapper=wrapper).client
    for policy, cure in ("default", "install runsc"), ("vm", "no KVM"):
        refused = refusal(client.run, "", policy=policy)
        assert (refused.reason, refused.cause, cure in refused.message) == ("unavailable", "runtime_missing", True)


def test_an_image_without_its_disk_names_the_command_for_a_microvm(start_daemon):
    client = start_daemon({"default": {"image": "data", "isolation": "microvm"}}, EMULATE).client
    refused = refusal(client.run, "")
    assert (refused.cause, "sudo sbx microvm prepare" in refused.message) == ("runtime_missing", True)


def test_a_runsc_that_is_too_old_is_named_with_the_cure(start_daemon, folder):
    (folder / "old.c").write_text('int puts(const char *); int main() { puts("runsc version 0.0~20221219.0"); }')
    assert os.system(f"musl-gcc -static -o {folder}/old {folder}/old.c") == 0
    wrapper = ["unshare", "--mount", "bash", "-c", WITH_RUNSC, folder / "old"]
    refused = refusal(start_daemon({"default": GVISOR}, wrapper=wrapper).client.run, "")
    assert (refused.reason, "20221219" in refused.message, "2024-07" in refused.message) == ("unavailable", True, True)


def test_a_module_that_cannot_be_preloaded_is_named(start_daemon, tier):
    client = start_daemon({"default": {**POLICIES[tier], "preload": ["nowhere"]}}, EMULATE).client
    refused = refusal(client.run, "")
    assert (refused.cause, "No module named 'nowhere'" in refused.message) == ("policy_broken", True)


# Emulation is no boundary, so the tests' microVM is the weaker one too.
@pytest.mark.parametrize("weaker", ["namespaces", "microvm"])
def test_the_configuration_can_demand_a_tier_for_a_classification(start_daemon, folder, weaker):
    rules = {"max_classification": "regulated", "datasets": {"d": {"path": str(folder), "classification": "regulated"}}}
    policies = {name: {"image": "python", "isolation": name, **rules} for name in ("namespaces", "gvisor", "microvm")}
    client = start_daemon(policies, {**EMULATE, "min_isolation": {"confidential": "gvisor"}}).client
    assert client.output_of("print(1)", policy="namespaces") == "1\n"
    for job in {"classification": "confidential"}, {"datasets": ["d"]}:
        assert client.output_of("print(1)", policy="gvisor", **job) == "1\n"
        refused = refusal(client.run, "", policy=weaker, **job)
        assert (refused.cause, "demands the isolation gvisor" in refused.message) == ("classification", True)


def test_a_private_dataset_can_be_read_but_neither_changed_nor_used_as_a_way_out(start_daemon, tier, folder):
    (folder / "data").mkdir(mode=0o700)
    (folder / "data/notes").write_text("hush")
    (folder / "data/notes").chmod(0o600)
    os.mknod(folder / "data/fifo", stat.S_IFIFO | 0o666)
    reader = os.open(folder / "data/fifo", os.O_RDONLY | os.O_NONBLOCK)
    code = """
import os
print(open('/data/d/notes').read())
for name in 'notes', 'fifo':
    try: os.write(os.open('/data/d/' + name, os.O_WRONLY | os.O_NONBLOCK), b'out')
    except OSError: print('refused')
"""
    policy = {**POLICIES[tier], "datasets": {"d": {"path": str(folder / "data")}}}
    assert (
        start_daemon({"default": policy}, EMULATE).client.output_of(code, datasets=["d"]) == "hush\nrefused\nrefused\n"
    )
    assert os.read(reader, 9) == b""
    os.close(reader)


def test_top_shows_a_guests_memory_and_a_shell_enters_its_session(own):
    session = own.client.open()
    session.value_of("held = b'x' * (100 << 20); open('note', 'w').write('mine')")
    [row] = json.loads(own.sbx("top", "--json", "-n", "0.1").stdout)["running"]
    assert (row["id"], row["state"]) == (session.id, "idle")
    # Both count the runtime's memory too.
    [listed] = own.client.call("session.list")["sessions"]
    assert 100 << 20 < row["memory_bytes"] == pytest.approx(listed["memory_bytes"], rel=0.1)
    assert own.sbx("session", "shell", session.id[-8:], input="cat note").stdout == "mine"


@pytest.mark.parametrize("policy", ["gvisor", "writable", "microvm"])
def test_doctor_verifies_each_tier(start_daemon, policy):
    verified = start_daemon({"default": POLICIES[policy]}, EMULATE).sbx("doctor", "--verify", timeout=280)
    assert verified.returncode == 0, verified.stdout
    assert "a kernel of its own" in verified.stdout
