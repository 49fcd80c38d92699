"""A policy's warm_up, and the runner's bytecode: both make jobs quicker, and change nothing else for them."""

import json
import os
from pathlib import Path

import pytest
from conftest import new_daemon
from harness import SHIPPED, SPARES, eventually, hit_besides_cpus

# The template is root of its realm.
IN_A_CELL = "import os\nif os.getuid() != 0: "
UNTIDY = """
import ctypes, dataclasses, os, random, signal, sys, threading, colorsys
colorsys.runs = getattr(colorsys, "runs", 0) + 1
@dataclasses.dataclass
class Noisy:
    def __del__(self): print("finalized")
kept = Noisy()
print("out", end=""); print("errors", file=sys.stderr); os.write(1, b"raw"); ctypes.CDLL(None).printf(b"libc")
assert (sys.stdin.read(), __name__) == ("", "__main__")
os.makedirs("folder/inner")
for path in "main.py", "folder/inner/file", "/tmp/file", "/var/tmp/file", "/dev/shm/file", "/home/sandbox/file":
    with open(path, "w") as file: file.write("x")
os.symlink("/usr", "link")
os.chdir("folder")
thread = threading.Thread(target=print); thread.start(); thread.join()
random.seed(0)
signal.alarm(100)
"""
# Each with what the operator is told.
FAULTS = {
    "raises": ("{}['absent']", "raised KeyError at line"),
    "exits": ("exit()", "raised SystemExit"),
    "dies": ("os.kill(os.getpid(), 9)", "ended"),
    "hangs": ("open('file', 'w').close(); __import__('time').sleep(60)", "took more than 5 s"),
    "thread": ("__import__('_thread').start_new_thread(__import__('time').sleep, (60,))", "left a thread running"),
    "process": ("os.posix_spawnp('sleep', ['sleep', '60'], {})", "left a process running"),
    "file": ("os.open('/etc/passwd', os.O_RDONLY)", "left /etc/passwd open"),
}
BROKEN = {
    **{name: ({"warm_up": f"import os\n{code}"}, told) for name, (code, told) in FAULTS.items()},
    **{f"{name}-in-a-cell": ({"warm_up": IN_A_CELL + code}, told) for name, (code, told) in FAULTS.items()},
    "syntax": ({"warm_up": "def"}, "raised SyntaxError"),
    "atexit": ({"warm_up": "import atexit; atexit.register(print, 1)"}, "left a function with atexit"),
    "fresh": ({"warm_up": "1 / 0", "start": "fresh"}, "raised ZeroDivisionError at line 1"),
    "refused": ({"warm_up": "import socket; socket.socket().close()", "allow": {"sockets": False}}, "PermissionError"),
    "limit": (
        {
            "warm_up": IN_A_CELL + "__import__('subprocess').run('true & true &', shell=True)",
            "limits": {"processes": 2},
        },
        "met one of the policy's limits",
    ),
}
TIDIED = {
    "untidy": {"warm_up": UNTIDY},
    "untidy-fresh": {"warm_up": UNTIDY, "start": "fresh"},
}
LOOK_AROUND = """
import os, signal, sys
print(os.getcwd(), [os.listdir(folder) for folder in (".", "/tmp", "/var/tmp", "/dev/shm", "/home/sandbox")])
print(sorted(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task")), signal.alarm(0), sys.stdin.read())
"""


@pytest.fixture(scope="module")
def daemon(host):
    hungry = {"warm_up": IN_A_CELL + "bytearray(b'x') * (48 << 20)"}
    policies = {"default": {}, "hungry": hungry, **TIDIED, **{name: rules for name, (rules, _) in BROKEN.items()}}
    for shared in new_daemon({name: {"image": "python", **rules} for name, rules in policies.items()}):
        # Together, so that those which hang take their time side by side.
        for name in ("hangs-in-a-cell", "hangs"):
            shared.client.send("job.run", job={"code": "", "policy": name})
        yield shared


def pool_of(client, policy):
    return next(pool for pool in client.call("daemon.stats")["pools"] if pool["policy"] == policy)


def await_rehearsals(client, policy):
    client.run("", policy=policy)
    eventually(lambda: pool_of(client, policy)["steps"].get("rehearsal", {}).get("count", 0) >= SPARES)


def what_a_job_finds(client, policy):
    result = client.run(LOOK_AROUND, policy=policy, stdin="input", outputs=["**"])
    return hit_besides_cpus(result), [result[field] for field in ("status", "stdout", "stderr", "denials", "artifacts")]


@pytest.mark.parametrize("policy", TIDIED)
def test_a_warm_up_runs_and_leaves_no_trace(client, policy):
    await_rehearsals(client, policy)
    assert pool_of(client, policy)["warm_up_problem"] is None
    code = "import colorsys, random; print(colorsys.runs > 1, random.random())"
    outputs = {client.output_of(code, policy=policy) for _ in range(3)}
    assert [output.split()[0] for output in outputs] == ["True"] * 3
    assert what_a_job_finds(client, policy) == what_a_job_finds(client, "default")
    assert client.output_of("import colorsys", policy=policy, files={"colorsys.py": "print('own')"}) == "own\n"


def test_a_job_is_not_held_to_the_memory_that_a_warm_up_used(client):
    await_rehearsals(client, "hungry")
    assert client.output_of("print(1)", policy="hungry", limits={"memory_mib": 32}) == "1\n"


@pytest.mark.parametrize("policy", sorted(BROKEN, key=lambda name: name.startswith("hangs")))
def test_a_warm_up_that_fails_costs_no_job_and_is_reported(daemon, client, policy):
    usual = what_a_job_finds(client, "default")
    assert what_a_job_finds(client, policy) == usual
    problem = eventually(lambda: pool_of(client, policy)["warm_up_problem"])
    assert BROKEN[policy][1] in problem
    assert f'policy "{policy}": {problem}' in daemon.log()
    assert what_a_job_finds(client, policy) == usual


def test_a_warm_up_in_a_file_is_covered_by_the_hash_and_checked_as_the_policy_is(start_daemon):
    own = start_daemon()
    file = own.folder / "policies/warm up.py"

    def load(source):
        file.write_bytes(source)
        own.reload()
        result = own.client.run("import sys; print(sys.mark)")
        return result["stdout"], result["contract"]["policy_sha256"]

    own.write_policy("default", {"image": "python", "warm_up": {"path": file.name}})
    lint = own.sbx("policy", "lint", own.folder / "policies")
    assert (lint.returncode, f"default.json: error: /warm_up/path: open {file}" in lint.stdout) == (1, True)
    first = load(b"import sys\nsys.mark = 1\n")
    second = load("\ufeffimport sys\r\n\r\nsys.mark = 'é'".encode())
    assert (first[0], second[0], first[1] != second[1]) == ("1\n", "é\n", True)
    assert load("sys.mark = 3".encode("utf-16")) == second
    file.chmod(0o666)
    assert load(b"import sys\nsys.mark = 4\n") == second
    assert f"{file} is not UTF-8" in own.log()
    assert f"{file} can be written by others" in own.log()


@pytest.mark.parametrize("wrong", [1, {}, {"path": ""}, {"path": "absent.py"}, {"file": "a.py"}])
def test_a_wrong_warm_up_is_named(daemon, client, wrong):
    daemon.write_policy("wrong", {"image": "python", "warm_up": wrong})
    daemon.reload()
    listed = {policy["name"]: policy for policy in client.call("daemon.info")["policies"]}
    assert "/warm_up" in json.dumps(listed["wrong"]["problem"])


@pytest.mark.parametrize("has_warm_up", [True, False])
def test_the_data_policy_works_with_its_warm_up_and_as_it_was_released(start_daemon, has_warm_up):
    rules = {name: value for name, value in SHIPPED["data"].items() if has_warm_up or name != "warm_up"}
    client = start_daemon({"default": rules}).client
    await_rehearsals(client, "default")
    code = "import numpy, pandas; print(pandas.Series([1, 2]).sum(), numpy.random.random())"
    assert [output[:2] for output in {client.output_of(code) for _ in range(2)}] == ["3 ", "3 "]
    assert pool_of(client, "default")["warm_up_problem"] is None


def test_a_new_interpreter_finds_the_runners_bytecode_and_no_job_can_change_it(start_daemon):
    own = start_daemon({"default": {**SHIPPED["judge"], "env": {"set": {"PYTHONDONTWRITEBYTECODE": "1"}}}})
    code = """
import glob, os, importlib.machinery as machinery, importlib.util
class NoCompiler(machinery.SourceFileLoader):
    source_to_code = None
sources = glob.glob("/.sandboxd/sandboxd_runner/*.py")
print(len(sources) > 10 and all(NoCompiler("", path).get_code("") for path in sources))
cached = importlib.util.cache_from_source(sources[0])
print(os.statvfs(cached).f_flag & os.ST_RDONLY, os.stat(cached).st_uid == os.getuid())
for path in cached, cached + ".new":
    try: open(path, "ab")
    except OSError: print("refused")
"""
    assert own.client.output_of(code) == "True\n1 False\nrefused\nrefused\n"
    (template,) = own.helpers()["template"]
    runtime = Path(f"/proc/{template}/root/.sandboxd")
    writable = {path.parent.name for path in runtime.rglob("*") if path.is_file() and os.lstat(path).st_uid != 0}
    assert writable == {"__pycache__"}
