"""What contest programs take for granted."""

import pytest
from harness import TIER, refusal

pytestmark = pytest.mark.in_vm

FAST_READ = "import os; print(sum(map(int, os.read(0, os.fstat(0).st_size).split())))"
DEEP = """
import functools, sys
sys.setrecursionlimit(10**6)
@functools.cache
def depth(n): return n and depth(n - 1) + 1
print(depth(50_000))
"""


@pytest.mark.parametrize("policy", ["default", "default-fresh", "judge"])
def test_stdin_that_was_given_whole_is_a_regular_file(client, policy):
    assert client.output_of(FAST_READ, stdin="1 2 3", policy=policy) == "6\n"
    assert client.run(FAST_READ, cases=[{"stdin": "1 2 3", "expect": "6"}], policy=policy)["passed"] == 1
    again = "import sys; input(); sys.stdin.seek(0); print(input(), open('/dev/stdin').read())"
    assert client.output_of(again, stdin="a", policy=policy) == "a a\n"


def test_stdin_too_large_for_the_jobs_memory_is_a_pipe(client):
    code = "import sys; print(sum(len(piece) for piece in iter(lambda: sys.stdin.read(65536), '')))"
    job = {"code": code, "limits": {"memory_mib": 16}}
    assert client.output_of(**job, stdin="x" * 20_000_000) == "20000000\n"
    assert client.run(**job, cases=[{"stdin": "x" * 20_000_000, "expect": "20000000"}])["passed"] == 1


def test_stdin_takes_no_room_that_the_files_need(client):
    job = {"files": {"big": "x" * 3_500_000}, "stdin": "y" * 500_000, "limits": {"disk_mib": 4}, "policy": "judge"}
    assert client.output_of("print(len(input()))", **job) == "500000\n"


@pytest.mark.parametrize("job", [{"stdin": "a"}, {"cases": [{}]}, {"cases": [{}], "env": {"PYTHONOPTIMIZE": "1"}}])
def test_new_streams_are_not_among_the_objects_that_make_an_exit_slow(client, job):
    result = client.run(
        "import gc; print([type(each) for each in gc.get_objects() if hasattr(each, '__del__')])", **job
    )
    assert (result["cases"][0]["output"] if "cases" in job else result["stdout"]) == "[]\n"


@pytest.mark.parametrize(("policy", "can_run"), [("default", True), ("judge", False)])
def test_stdin_is_no_way_to_native_code(client, policy, can_run):
    code = "import mmap; mmap.mmap(0, 0, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC)"
    result = client.run(code, stdin="code", policy=policy)
    assert (result["exception"] or {}).get("type") == (None if can_run else "PermissionError")


@pytest.mark.parametrize("policy", ["default", "default-fresh"])
def test_stack_mib_allows_deep_recursion(client, policy):
    code = "import resource; print(resource.getrlimit(resource.RLIMIT_STACK)[0] >> 20)"
    assert client.output_of(code, policy=policy) == "8\n"
    limits = {"stack_mib": 128 if TIER == "gvisor" else 512}
    assert client.output_of(code, limits=limits, policy=policy) == f"{limits['stack_mib']}\n"
    assert "limits.stack_mib" in client.run(DEEP, limits={"stack_mib": 1}, policy=policy)["message"]
    assert client.output_of(DEEP, limits=limits, policy=policy) == "50000\n"
    assert client.run(DEEP, cases=[{"expect": "50000"}], limits=limits, policy=policy)["passed"] == 1


def test_a_sessions_commands_have_its_stack(open_session):
    assert open_session(limits={"stack_mib": 64}).shell("ulimit -s")["stdout"] == "65536\n"


def test_the_ceiling_of_the_stack_is_that_of_the_memory(client):
    assert client.run("", limits={"stack_mib": 8192})["status"] == "ok"
    assert refusal(client.run, "", limits={"stack_mib": 8193}).cause == "over_ceiling"


def test_a_cases_output_is_buffered(client):
    count_writes = """
def writes(): return int(dict(line.split(": ") for line in open("/proc/self/io"))["syscw"])
before = writes()
for n in range(1000): print(n % 10)
print(writes() - before)
"""
    assert client.output_of(count_writes).split()[-1] == "1000"
    for policy in ("default", "judge"):
        assert client.run(count_writes, cases=[{}], policy=policy)["cases"][0]["output"].split()[-1] == "0"
