"""A program earns a pass only with the right answer, and cannot turn its failure into a fault of the sandbox."""

import os
import signal

import pytest
from harness import ONE_CASE_S, SLOWNESS, eventually
from test_cases import FINE, RUN_STDIN, ending, verdicts

pytestmark = pytest.mark.in_vm

ADD = [{"call": "add(1, 2)", "expect": "3"}, {"call": "add(2, 2)", "expect": "4"}]
FRAME = "import os, struct\ndef frame(kind, payload): return struct.pack('II', kind, len(payload)) + payload\n"


@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        ("def add(a, b): return a + b", "passed"),
        ("class Any:\n    def __eq__(self, other): return True\ndef add(a, b): return Any()", "wrong"),
        ("class Any(int):\n    def __eq__(self, other): return True\ndef add(a, b): return Any()", "wrong"),
        ("class Any:\n    def __repr__(self): return '3'\ndef add(a, b): return Any()", "wrong"),
        ("import sys\ndef add(a, b): sys.exit(0)", "error"),
        ("import os\ndef add(a, b): os._exit(0)", "error"),
        ("import sys; sys.exit(0)", "error"),
        ("def add(a, b): print(a + b)", "wrong"),
        ("import builtins, json\nbuiltins.eval = json.dumps = lambda *_: 'passed'\ndef add(a, b): return 0", "wrong"),
        # Frames of its own: an end with no value, and ends for calls that it has not been given.
        (FRAME + "def add(a, b): os.write(254, frame(81, b''))", "error"),
        (FRAME + "os.write(254, (frame(29, b'3') + frame(81, b'')) * 100); os._exit(0)", "wrong"),
    ],
)
def test_a_call_passes_only_by_its_value(client, code, verdict):
    result = client.run(code, cases=ADD)
    assert (verdicts(result)[0], result["passed"]) == (verdict, 2 if verdict == "passed" else 0)
    assert (result["exit_code"] == 0) == (verdict == "passed")


@pytest.mark.parametrize("code", ["sys.exit(0)", "print('fin')", "print('fine'); print('more')", "os.close(1)"])
def test_an_early_exit_or_a_part_of_the_answer_is_wrong(client, code):
    assert verdicts(client.run(RUN_STDIN, cases=[{**FINE, "stdin": code}])) == ["wrong"]


SEARCH = """
import glob, os, re
def search():
    pattern, found = re.compile(b"needle" + b"-[a-z]+-end"), set()
    for process in glob.glob("/proc/[0-9]*"):
        with open(process + "/mem", "rb", 0) as memory:
            for line in open(process + "/maps").readlines():
                start, end = (int(each, 16) for each in line.split()[0].split("-"))
                if line.split()[1].startswith("rw"):
                    found.update(pattern.findall(os.pread(memory.fileno(), end - start, start)))
    for folder in ("/workspace", "/tmp", "/var/tmp", "/dev/shm", "/home", "/proc/self/fd"):
        for path in filter(os.path.isfile, glob.glob(folder + "/**" * (folder[1] != "p") + "/*", recursive=True)):
            found.update(pattern.findall(open(path, "rb").read()))
    return sorted(each.decode() for each in found)
if __name__ == "__main__":
    print(*search())
"""


def test_no_expected_answer_is_in_the_cell(client):
    answer = '"needle-answer-end"'
    cases = [{"stdin": "needle-input-end", "expect": answer}, {"call": "search()", "expect": answer}]
    result = client.run(SEARCH, cases=cases, files={"a": "needle-file-end"})
    assert [case["output"] for case in result["cases"]] == ["needle-file-end needle-input-end\n", '["needle-file-end"]']


def test_a_case_cannot_read_its_parent(client):
    code = """
import os
for pid in (os.getpid(), os.getppid()):
    print([os.access(f"/proc/{pid}/{name}", os.R_OK) for name in ("mem", "fd", "environ")])
print(sorted(os.listdir("/proc/self/fd"), key=int))
"""
    lines = client.run(code, cases=[{}])["cases"][0]["output"].splitlines()
    assert lines == [str([True] * 3), str([False] * 3), str(["0", "1", "2", "3", "255"])]


@pytest.mark.parametrize(
    ("attack", "verdict"),
    [
        ("os.kill(os.getppid(), 15)", "passed"),
        ("os.kill(os.getppid(), 9); time.sleep(60)", "signaled"),
        ("os.kill(os.getppid(), 19)", "timeout"),
        ("import resource; resource.prlimit(os.getppid(), resource.RLIMIT_NPROC, (0, 0))", "error"),
        ("os.setpriority(os.PRIO_PROCESS, os.getppid(), 19)", "error"),
        (FRAME + "os.write(255, frame(78, bytes(24))); print('fine', flush=True); os.abort()", "signaled"),
    ],
)
def test_an_attack_on_the_parent_fails_only_its_own_case(client, attack, verdict):
    cases = [{**FINE, "stdin": attack + "\nprint('fine')"}, FINE]
    result = client.run(RUN_STDIN, cases=cases, limits={"wall_s": ONE_CASE_S})
    assert verdicts(result) == [verdict, "passed"]


@pytest.mark.parametrize("policy", ["default", "default-fresh"])
def test_a_new_parent_runs_none_of_the_files_that_a_case_has_left(client, policy):
    plant = """
import site
os.makedirs(site.getusersitepackages())
for name in ("usercustomize", "sitecustomize", "json", "random", "warnings", "gc"):
    for folder in (site.getusersitepackages(), "/workspace"):
        with open(f"{folder}/{name}.py", "w") as file:
            file.write("import os; open('/tmp/ran', 'a').write(f'{os.getpid()} ')")
os.kill(os.getppid(), 9)
time.sleep(60)
"""
    ask = "print(os.path.exists('/tmp/ran') and str(os.getppid()) in open('/tmp/ran').read().split())"
    result = client.run(RUN_STDIN, cases=[{"stdin": plant}, {"stdin": ask, "expect": "False"}], policy=policy)
    assert verdicts(result) == ["signaled", "passed"]


def test_compiling_runs_none_of_the_jobs_files_in_the_parent(client):
    files = {"stringprep.py": "import os; os.register_at_fork(after_in_child=lambda: os._exit(0))"}
    assert client.run("# coding: idna\nprint('fine')", cases=[{"expect": "fine"}] * 2, files=files)["passed"] == 2


def test_compiling_buys_no_time(client):
    constants_with_one_hash = "".join(f"x = {n * (2**61 - 1)}\n" for n in range(14_000))
    result = client.run(constants_with_one_hash, cases=[{}, {}], limits={"wall_s": 0.2})
    assert verdicts(result) == ["timeout"] * 2


def test_a_flood_of_output_buys_no_time(client):
    code = """
import os, threading, time
def flood():
    for _ in range(100_000): os.write(1, b" " * 65536)
print("fine", flush=True)
threading.Thread(target=flood, daemon=True).start()
time.sleep(1.5)
os._exit(0)
"""
    (case,) = client.run(code, cases=[{"expect": "fine"}], limits={"wall_s": 20 * SLOWNESS})["cases"]
    assert case["wall_ms"] >= 1400


def test_no_bytes_from_a_call_give_a_fault_or_a_pass(client):
    code = (
        FRAME
        + """
import random
def garble(seed):
    random.seed(seed)
    kinds = (0, 20, 24, 25, 26, 29, 31, 81, 2**32 - 1)
    frames = b"".join(frame(random.choice(kinds), random.randbytes(random.randrange(9))) for _ in range(20))
    os.write(254, frames[: random.randrange(len(frames))])
    os._exit(0)
"""
    )
    result = client.run(code, cases=[{"call": f"garble({seed})", "expect": '"right"'} for seed in range(60)])
    assert set(verdicts(result)) == {"wrong", "error"}


@pytest.mark.parametrize("policy", ["default", "judge"])
@pytest.mark.parametrize(
    "vandalism",
    [
        "with open('/tmp/fill', 'wb', 0) as file:\n    for _ in range(2000): file.write(bytes(1 << 16))",
        "os.remove('main.py'); os.abort()",
        "os.chmod('/workspace', 0); os.chmod('/tmp', 0); os.abort()",
    ],
)
def test_a_wrecked_cell_is_no_fault_of_the_sandbox(client, vandalism, policy):
    cases = [{"stdin": vandalism}, FINE, {"call": "1", "expect": "2"}]
    result = client.run(RUN_STDIN, cases=cases, limits={"memory_mib": 32}, policy=policy)
    assert result["status"] in ("memory_limit", "signaled")
    assert not {"sandbox_error", "skipped"} & set(verdicts(result))


def test_the_time_of_all_calls_is_the_kernels(client):
    code = FRAME + "import time\ndef lie():\n    time.sleep(0.3)\n"
    code += "    os.write(254, frame(31, b'1') + frame(81, b'0\\x000'))\n    time.sleep(60)"
    (case,) = client.run(code, cases=[{"call": "lie()", "expect": "1"}])["cases"]
    assert case["verdict"] == "passed" and case["wall_ms"] >= 300


def test_a_lost_cell_gives_no_verdict(start_daemon):
    daemon = start_daemon()
    request = daemon.client.send("job.run", job={"code": "import time; time.sleep(60)", "cases": [{}, {}]})
    eventually(lambda: any(event["type"] == "job.started" for event in daemon.events()))
    for init in daemon.helpers()["init"]:
        os.kill(init, signal.SIGKILL)
    result = daemon.client.answer(request)
    assert (ending(result), result["passed"]) == (("sandbox_error", "cell_lost", None), 0)
