"""Programs find the cell's limits wherever they look for the size of the machine."""

import json
import math
import os

import pytest
from harness import SHIPPED, TIER, descendants_of, status_of

MIB = 1 << 20
LOOK = """
import json, os, re
read = lambda path: open(path).read().strip()
cpu_lists = [f'/sys/devices/system/cpu/{name}' for name in ('online', 'possible', 'present')]
print(json.dumps({
    'meminfo': [int(re.search(name + r': +(\\d+) kB', read('/proc/meminfo'))[1]) >> 10
                for name in ('MemTotal', 'MemAvailable', 'SwapTotal')],
    'sysinfo': os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') >> 20,
    'cgroup': [read('/sys/fs/cgroup/' + name) for name in ('memory.max', 'pids.max', 'cpu.max')],
    'lists': [*{*map(read, [*cpu_lists, '/sys/fs/cgroup/cpuset.cpus.effective'])}],
    'cpuinfo': re.findall(r'^processor\\s*: (\\d+)$', read('/proc/cpuinfo'), re.M),
    'count': os.cpu_count(),
    'usable': sorted(os.sched_getaffinity(0)),
}))
"""


def check_views(printed, memory_mib=512, processes=64, cpus=1):
    seen, count = json.loads(printed), math.ceil(cpus)
    expected = {
        "meminfo": [memory_mib, memory_mib, 0],
        "sysinfo": memory_mib,
        "cgroup": [str(memory_mib * MIB), str(processes), f"{int(cpus * 100_000)} 100000"],
        "lists": ["0" if count == 1 else f"0-{count - 1}"],
        "cpuinfo": [str(cpu) for cpu in range(count)],
        "count": count,
        "usable": list(range(count)),
    }
    if TIER != "namespaces":  # its own kernel answers the two calls, and its agent knows only whole CPUs
        expected |= {"sysinfo": seen["sysinfo"], "usable": list(range(min(count, len(os.sched_getaffinity(0)))))}
        expected["cgroup"][2] = f"{count * 100_000} 100000"
    assert seen == expected


@pytest.mark.in_vm
@pytest.mark.parametrize(
    "limits",
    [{}, {"memory_mib": 200, "processes": 9, "cpus": 0.5}, {"memory_mib": 1000, "cpus": 2.5}],
    ids=["usual", "changed", "made"],
)
def test_a_job_sees_its_own_limits(client, limits):
    check_views(client.output_of(LOOK, limits=limits), **limits)


def test_a_sessions_commands_and_later_interpreters_see_them(open_session):
    session = open_session(limits={"memory_mib": 300})
    check_views(session.call("session.exec", argv=["python3", "-c", LOOK])["stdout"], memory_mib=300)
    assert not session.run("import os; os.kill(-1, 9); os.abort()")["state_kept"]
    check_views(session.run(LOOK)["stdout"], memory_mib=300)


def test_files_move_as_usual_once_the_views_have_changed(client):
    code = "import os; os.mkdir('out', 0o700); os.open('out/own', os.O_CREAT, 0o600)"
    result = client.run(code, outputs=["out/"], limits={"memory_mib": 100})
    assert [artifact["path"] for artifact in result["artifacts"]] == ["out/own"]


@pytest.mark.in_vm
@pytest.mark.parametrize("user", ["root", "nobody"])
def test_any_user_of_a_writable_cell_sees_them(writable_daemon, user):
    printed = writable_daemon.client.output_of(LOOK, user=user, limits={"memory_mib": 300})
    check_views(printed, memory_mib=300)


def test_a_preloaded_module_sees_the_usual_memory(start_daemon):
    warm_up = "import json; json.seen = getattr(json, 'seen', open('/proc/meminfo').readline().split()[1])"
    policy = {**SHIPPED["default"], "limits": {"memory_mib": 100}, "warm_up": warm_up}
    assert start_daemon({"default": policy}).client.output_of("import json; print(json.seen)") == "102400\n"


def test_the_views_are_plain_files_that_no_job_can_change(client):
    code = """
import os
print(sorted(os.listdir('/sys/fs/cgroup')))
for path in ('/workspace/own', '/sys/fs/cgroup/memory.max', '/proc/meminfo', '/sys/fs/cgroup/new'):
    try: open(path, 'w')
    except PermissionError: print(path)
"""
    assert client.output_of(code, limits={"memory_mib": 100}).splitlines() == [
        "['cgroup.controllers', 'cpu.max', 'cpuset.cpus.effective', 'memory.max', 'pids.max']",
        *("/sys/fs/cgroup/memory.max", "/proc/meminfo", "/sys/fs/cgroup/new"),
    ]


@pytest.mark.in_vm
def test_a_wrong_question_fails_as_it_does_outside_and_writes_nothing(client):
    code = """
import ctypes, errno, mmap
libc, cpus = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(128)
libc.mmap.restype = ctypes.c_void_p
fixed = ctypes.c_void_p(libc.mmap(None, 4096, mmap.PROT_READ, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0))
for call, *arguments in [(libc.sched_getaffinity, 0, 128, cpus), (libc.sched_getaffinity, 99999, 128, cpus),
                         (libc.sched_getaffinity, 0, 0, cpus), (libc.sched_getaffinity, 0, 128, fixed),
                         (libc.sysinfo, None), (libc.sysinfo, fixed)]:
    print(call(*arguments) and errno.errorcode[ctypes.get_errno()], end=' ')
print(any(ctypes.string_at(fixed, 4096)))
"""
    result = client.run(code)
    assert (result["stdout"], result["denials"]) == ("0 ESRCH EINVAL EFAULT EFAULT EFAULT False\n", [])


def test_many_threads_each_get_their_answer(client):
    code = "import os\nfrom concurrent.futures import ThreadPoolExecutor\n"
    code += "print({len(cpus) for cpus in ThreadPoolExecutor(8).map(os.sched_getaffinity, [0] * 200)})"
    assert client.output_of(code, limits={"cpus": 3}) == "{3}\n"


def test_a_job_that_binds_itself_to_its_cpus_keeps_all_of_the_hosts(daemon, session):
    session.value_of("import os; os.sched_setaffinity(0, os.sched_getaffinity(0))")
    session.value_of("open('/proc/self/comm', 'w').write('bound')")
    (pid,) = (pid for pid in descendants_of(daemon.process.pid) if status_of(pid).get("Name") == "bound")
    assert os.sched_getaffinity(pid) == os.sched_getaffinity(0)
