"""What makes a job quick changes neither its result nor its boundary. Speed itself is for tools/benchmark."""

import platform
import time
from pathlib import Path

import pytest
from harness import SPARES, descendants_of, eventually

pytestmark = pytest.mark.in_vm

EXIT_GROUP = {"x86_64": 231, "aarch64": 94}[platform.machine()]
# As the runner exits: the call waits for the supervisor, which answers before the process is taken apart.
HOLD_EXIT = f"""
import ctypes, os, signal, threading, time
def hold_exit(code):
    return ctypes.CDLL(None).syscall({EXIT_GROUP}, code, ctypes.c_uint64(0x7362786578697421))
"""
STEPS = [
    *("cgroup", "namespaces", "mounts", "loopback", "landlock_rules", "streams", "fork", "join", "user_namespace"),
    *("privileges", "seccomp", "inspect", "interpreter", "rehearsal", "deliver", "destroy"),
]


def pool_of(daemon):
    return daemon.client.call("daemon.stats")["pools"][0]


def test_a_held_exit_never_returns_to_the_job(client):
    code = """
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
with open("out", "w", buffering=1) as out:
    while True:
        print("before", file=out)
        hold_exit(7)
        out.seek(0)
"""
    for _ in range(5):
        result = client.run(HOLD_EXIT + code, outputs=["out"])
        assert (result["status"], result["exit_code"], result["denials"]) == ("error", 7, [])
        assert result["artifacts"][0]["content"] == "before\n"


@pytest.mark.parametrize(
    "code",
    [
        "os.wait() if os.fork() else os._exit(print(hold_exit(0)) or 0)",
        "threading.Thread(target=lambda: print(hold_exit(0))).start()",
        "print(hold_exit(0)) if os.fork() else time.sleep(25)",
        "threading.Thread(target=time.sleep, args=[25], daemon=True).start(); print(hold_exit(0))",
    ],
)
def test_an_exit_is_held_only_for_a_first_process_that_is_alone(client, code):
    result = client.run(f"{HOLD_EXIT}{code}\nexit(3)")
    assert (result["exit_code"], result["stdout"]) == (3, "-1\n")


def test_a_process_whose_exit_was_held_goes(start_daemon):
    own = start_daemon()
    eventually(lambda: pool_of(own)["ready"] == SPARES)
    before = own.helpers()["job"]
    own.client.run("")
    eventually(lambda: len(before & own.helpers()["job"]) == SPARES - 1)


def test_stats_time_each_step(start_daemon):
    own = start_daemon()
    eventually(lambda: "rehearsal" in pool_of(own)["steps"])
    own.client.run("")
    eventually(lambda: "destroy" in pool_of(own)["steps"])
    steps = pool_of(own)["steps"]
    assert list(steps) == STEPS
    assert all(step["count"] > 0 and 0 < step["mean_ms"] <= step["max_ms"] for step in steps.values())


def switches_of(daemon):
    """How often any of its threads has run."""
    pids = [daemon.process.pid, *descendants_of(daemon.process.pid)]
    return [path.read_text() for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat")]


@pytest.mark.heavy
def test_a_pool_grows_with_demand_and_then_shrinks_and_sleeps(start_daemon):
    # A pool that keeps up has no need to grow, so more jobs must start at once than it has spares.
    own = start_daemon(config={"budget": {"cpus": 4 * SPARES, "memory_mib": 65536}})

    def grows_in_a_burst():
        for request in [own.client.send("job.run", job={"code": ""}) for _ in range(100)]:
            own.client.answer(request)
        return pool_of(own)["spares"] > SPARES

    eventually(grows_in_a_burst)
    eventually(lambda: pool_of(own)["spares"] == SPARES == len(own.helpers()["init"]))

    def sleeps_for_two_seconds():
        before = switches_of(own)
        time.sleep(2)
        return switches_of(own) == before

    eventually(sleeps_for_two_seconds)
