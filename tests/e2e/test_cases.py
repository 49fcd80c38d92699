"""A job's cases each get the verdict that they have earned."""

import base64
import hashlib

import pytest
from harness import ONE_CASE_S, message_besides_cpus, refusal

pytestmark = pytest.mark.in_vm

SUM = "print(sum(map(int, input().split())))"
ECHO = "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read())"
# Each case's stdin is the code that it runs.
RUN_STDIN = "import os, sys, time\nexec(sys.stdin.read())"
FINE = {"stdin": "print('fine')", "expect": "fine"}
# Those that allow a fork, and one that does not.
POLICIES = ["default", "default-fresh", "judge"]


def verdicts(result):
    return [case["verdict"] for case in result["cases"]]


def ending(result):
    return result["status"], result["cause"], result["exit_code"]


@pytest.mark.parametrize("policy", POLICIES)
def test_each_case_gets_a_verdict(client, policy, nothing_is_left):
    cases = [{"stdin": "1 2\n", "expect": "3\n"}, {"stdin": "2 2", "expect": "5"}, {"stdin": "x"}, {"stdin": "4 5"}]
    result = client.run(SUM, cases=cases, policy=policy)
    assert verdicts(result) == ["passed", "wrong", "error", "passed"]
    assert (result["passed"], ending(result)) == (2, ("error", "wrong_answer", 1))
    assert message_besides_cpus(result) == "2 of 4 cases passed; in case 2 the program gave a wrong answer."
    right, wrong, raised, returned = result["cases"]
    assert set(right) - {"peak_memory_bytes"} == {"verdict", "wall_ms", "cpu_ms"}
    assert (wrong["output"], returned["output"]) == ("4\n", "9\n")
    assert (raised["exit_code"], raised["exception"]["type"]) == (1, "ValueError")
    assert raised["stderr"] == raised["exception"]["traceback"] == client.run(SUM, stdin="x")["stderr"]
    assert result["denials"] == []


def test_a_job_is_ok_if_every_case_passes(client):
    result = client.run(SUM, cases=[{"stdin": f"{n} 1", "expect": str(n + 1)} for n in range(20)])
    assert (result["passed"], ending(result), message_besides_cpus(result)) == (20, ("ok", None, 0), "")
    assert result["usage"]["cpu_ms"] >= sum(case["cpu_ms"] for case in result["cases"]) > 0


@pytest.mark.parametrize("policy", POLICIES)
def test_a_limit_counts_for_each_case_and_the_next_goes_on(client, policy):
    failures = [
        ("timeout", "time.sleep(60)", {"wall_s": ONE_CASE_S}),
        ("cpu_limit", "while True: pass", {"cpu_s": ONE_CASE_S}),
        ("memory_limit", "held = b'x' * (200 << 20)", {"memory_mib": 64}),
        ("signaled", "os.abort()", {}),
        ("error", "print('fine'); sys.exit(3)", {}),
    ]
    for verdict, code, limits in failures:
        result = client.run(RUN_STDIN, cases=[{**FINE, "stdin": code}, FINE], limits=limits, policy=policy)
        assert (verdicts(result), result["status"]) == ([verdict, "passed"], verdict)


def test_the_end_of_a_killed_parent_is_not_taken_for_that_of_the_next(client):
    result = client.run(RUN_STDIN, cases=[{"stdin": "time.sleep(60)"}] * 20, limits={"wall_s": 0.05})
    assert verdicts(result) == ["timeout"] * 20


def test_usage_is_each_cases_own(client):
    heavy = "held = b'x' * (60 << 20)\nwhile time.process_time() < 0.2: pass"
    first, second = client.run(RUN_STDIN, cases=[{"stdin": heavy}, {"stdin": "time.sleep(0.2)"}])["cases"]
    assert first["cpu_ms"] >= 200 and first["peak_memory_bytes"] >= 60 << 20 > second["peak_memory_bytes"]
    assert second["wall_ms"] >= 200 and second["cpu_ms"] < first["cpu_ms"]


def test_total_s_ends_the_case_that_runs(client):
    cases = [FINE, {"stdin": "time.sleep(60)"}, FINE]
    result = client.run(RUN_STDIN, cases=cases, grading={"total_s": ONE_CASE_S})
    assert (verdicts(result), ending(result)) == (["passed", "timeout", "skipped"], ("timeout", "total_s", None))
    assert "(raise grading.total_s, up to 3600)" in result["message"]


@pytest.mark.parametrize("kind", ["stdin", "call"])
def test_stop_at_failure_skips_the_rest(client, kind):
    cases = [{kind: str(n), "expect": "0" if n == 2 else str(n)} for n in range(600)]
    result = client.run(ECHO, cases=cases, grading={"stop_at_failure": True})
    assert verdicts(result) == ["passed", "passed", "wrong"] + ["skipped"] * 597


def test_each_case_is_a_new_process_in_the_same_workspace(client):
    code = """
import builtins, random, sys
print(hasattr(builtins, "mark"), sys.argv[1:], random.random())
builtins.mark = open("log", "a")
builtins.mark.write("x")
"""
    result = client.run(code, args=["all"], cases=[{"args": ["a b"]}, {}, {}], outputs=["log"])
    lines = [case["output"].rsplit(" ", 1) for case in result["cases"]]
    assert [line[0] for line in lines] == ["False ['all', 'a b']", "False ['all']", "False ['all']"]
    assert len({line[1] for line in lines}) == 3
    assert result["artifacts"][0]["content"] == "xxx"


def test_what_a_case_leaves_running_ends_with_it(client):
    leave = "for _ in range(3):\n    if os.fork() == 0:\n        os.setsid(); os.fork(); time.sleep(60)"
    count = "print(sum(name.isdigit() for name in os.listdir('/proc')))"
    result = client.run(RUN_STDIN, cases=[{"stdin": f"{leave}\n{count}"}, {"stdin": count}])
    assert [int(case["output"]) > 1 for case in result["cases"]] == [True, False]


@pytest.mark.parametrize(
    "job",
    [
        {"files": {"random.py": "answer = 42"}, "code": "import random; print(random.answer)"},
        {"env": {"PYTHONOPTIMIZE": "1"}, "code": "assert False; print(42)"},
        {"limits": {"processes": 2}, "code": "import threading; threading.Thread(target=print, args=[42]).start()"},
        {"argv": ["sh", "-c", "echo 42"]},
    ],
)
def test_cases_start_as_the_job_itself_would(client, job):
    assert verdicts(client.run(**job, cases=[{"expect": "42"}] * 2)) == ["passed"] * 2


@pytest.mark.parametrize(
    "code",
    [
        "out = open(1, 'w', closefd=False); out.write('42')",
        "class Last:\n    def __del__(self): print(42)\nlast = Last()",
        "class Last:\n    __slots__ = ()\n    def __del__(self): print(42)\nlast = Last()",
        "def wait():\n    try: yield\n    finally: print(42)\nnext(waiting := wait())",
        "import atexit; atexit.register(print, 42)",
        "import sys; sys.stdout.write('42'); sys.stdout = None",
    ],
)
def test_what_a_case_prints_at_its_exit_counts(client, code):
    assert client.run(code, cases=[{"expect": "42"}] * 2)["passed"] == 2


def test_a_syntax_error_fails_each_case(client):
    result = client.run("def", cases=[{}, {}, {"call": "1"}, {"call": "2"}])
    assert [case["exception"]["type"] for case in result["cases"]] == ["SyntaxError"] * 4
    assert (verdicts(result), result["exception"]["type"]) == (["error"] * 4, "SyntaxError")


def test_a_build_runs_once_before_the_cases(client):
    build = ["sh", "-c", "echo building; printf '#!/bin/sh\\nread a; echo $a $1' >>twice; chmod +x twice"]
    cases = [{"stdin": f"{n}\n", "args": ["!"], "expect": f"{n} !"} for n in range(2)]
    result = client.run(argv=["./twice"], cases=cases, grading={"build": build})
    assert (result["passed"], result["stdout"], result["build"]["wall_ms"] > 0) == (2, "building\n", True)

    failed = client.run(argv=["./twice"], cases=cases, grading={"build": ["sh", "-c", "echo no >&2; exit 2"]})
    assert (verdicts(failed), ending(failed)) == (["skipped"] * 2, ("error", "build_failed", 2))
    assert (failed["stderr"], message_besides_cpus(failed)) == ("no\n", "The build exited with code 2.")
    missing = client.run(argv=["./twice"], cases=cases, grading={"build": ["no-such-compiler"]})
    assert missing["message"].startswith('The build could not start "no-such-compiler"')


def test_a_long_output_is_compared_whole(client):
    code = "for n in range(200_000): print(10**9 + n)"
    answer = "".join(f"{10**9 + n}\n" for n in range(200_000))
    middle_changed = answer.replace("1000100000", "1000100001")
    cases = [{"expect": answer}, {"expect": middle_changed}, {"expect": answer + "1"}, {}]
    result = client.run(code, cases=cases, limits={"output_kib": 64})
    assert verdicts(result) == ["passed", "wrong", "wrong", "passed"]
    assert [case["output_truncated"] for case in result["cases"][1:]] == [True] * 3
    assert "output_kib" in result["limits_hit"]


def test_outputs_too_many_for_one_result_are_cut(client):
    result = client.run("print('x' * 999_999)", cases=[{}] * 40)
    assert result["passed"] == 40 and len(result["cases"][0]["output"]) == 1_000_000
    assert result["cases"][-1]["output_truncated"] and "output_kib" in result["limits_hit"]


def test_input_and_output_can_be_any_bytes(client):
    odd = {"base64": base64.b64encode(b"\xff\0\r\n").decode()}
    result = client.run(ECHO, cases=[{"stdin": odd, "expect": odd}, {"stdin": odd}], grading={"compare": "exact"})
    assert (result["passed"], result["cases"][1]["output_base64"]) == (2, odd["base64"])


@pytest.mark.parametrize(
    ("grading", "passes"),
    [
        ({"compare": "exact"}, [True, False, False, False]),
        ({}, [True, True, False, False]),
        ({"compare": "tokens"}, [True, True, True, False]),
        ({"compare": "tokens", "tolerance": 1e-3}, [True, True, True, True]),
    ],
)
def test_compare_says_what_counts_as_the_same(client, grading, passes):
    cases = [{"stdin": output, "expect": "1 2.5\n"} for output in ("1 2.5\n", "1 2.5 \r\n\n", "1\n2.5", "1 2.5001")]
    assert [verdict == "passed" for verdict in verdicts(client.run(ECHO, cases=cases, grading=grading))] == passes


def test_a_tolerance_of_zero_rounds_no_long_integer(client):
    cases = [{"stdin": "0.50", "expect": "0.5"}, {"stdin": str(2**53), "expect": str(2**53 + 1)}]
    result = client.run(ECHO, cases=cases, grading={"compare": "tokens", "tolerance": 0})
    assert verdicts(result) == ["passed", "wrong"]


@pytest.mark.parametrize("policy", POLICIES)
def test_calls_share_one_import(client, policy):
    code = "print('imported as', __name__)\nseen = []\ndef note(x):\n    seen.append(x)\n    return seen"
    cases = [{"call": "note(1)", "expect": "[1]"}, {"call": "1 / 0"}, {"call": "note('é')"}]
    result = client.run(code, cases=cases, policy=policy)
    assert (verdicts(result), result["stderr"]) == (["passed", "error", "passed"], "imported as main\n")
    assert result["cases"][2]["output"] == '[1, "\\u00e9"]'
    assert message_besides_cpus(result) == "2 of 3 cases passed; in case 2 the program raised ZeroDivisionError."


def test_calls_have_the_jobs_arguments_and_an_empty_stdin(client):
    cases = [{"call": "sys.argv[1:], sys.stdin.read()", "expect": '[["a"], ""]'}]
    assert client.run("import sys", args=["a"], cases=cases)["passed"] == 1


def test_a_calls_value_is_written_as_json(client):
    values = {
        "(1, {3, 2}, {4: None})": '[1, [2, 3], {"4": null}]',
        "array.array('i', [1, 2])": "[1, 2]",
        "[float('nan'), -1e999]": "[NaN, -Infinity]",
        "10 ** 5000": "1" + "0" * 5000,
        "-(10 ** 30_000) + 1": "-" + "9" * 30_000,
        "1" + "0" * 5000 + " // 10 ** 5000": "1",
    }
    cases = [{"call": call, "expect": value} for call, value in values.items()]
    cases += [{"call": "10 ** 30 + 1", "expect": str(10**30)}, {"call": "b'x'"}]
    result = client.run("import array", cases=cases)
    assert (verdicts(result), result["cases"][-1]["output"]) == (["passed"] * 6 + ["wrong", "passed"], "b'x'")


def test_the_interpreter_is_replaced_after_a_crash_or_a_timeout(client):
    code = "import itertools, os, time\ncount = itertools.count(1).__next__"
    calls = ["count()", "count()", "os.abort()", "count()", "time.sleep(60)", "count()", "len(b'x' * (200 << 20))"]
    limits = {"wall_s": ONE_CASE_S, "memory_mib": 64}
    result = client.run(code, cases=[{"call": call} for call in [*calls, "count()"]], limits=limits)
    outputs = [case["output"] or case["verdict"] for case in result["cases"]]
    assert outputs == ["1", "2", "signaled", "1", "timeout", "1", "memory_limit", "1"]


def test_wall_s_counts_for_each_call(client):
    cases = [{"call": f"time.sleep({ONE_CASE_S / 6})", "expect": "null"}] * 8
    result = client.run("import time", cases=cases, limits={"wall_s": ONE_CASE_S})
    assert result["passed"] == 8


def test_a_job_can_have_ten_thousand_cases(client):
    cases = [{"call": f"double({n})", "expect": str(2 * n)} for n in range(10_000)]
    assert client.run("def double(n): return 2 * n", cases=cases)["passed"] == 10_000
    assert refusal(client.run, "", cases=[*cases, {}]).cause == "field_too_large"


CHECKER = """
import os, time
def check(input, expected, output):
    if output == "crash": os.abort()
    if output == "hang": time.sleep(60)
    return sorted(map(int, output.split())) == sorted(map(int, input.split())) and expected in (None, "é")
"""


def test_a_checker_decides_and_cannot_be_dodged(start_daemon):
    policy = {"image": "python", "limits": {"wall_s": ONE_CASE_S}, "max_limits": {"wall_s": 600}}
    client = start_daemon({"default": policy}).client
    outputs = ["2 1", "1 1", "x", "crash", "hang", "1 2"]
    cases = [{"stdin": "1 2", "args": [output], "expect": "é"} for output in outputs]
    result = client.run("import sys; print(end=sys.argv[1])", cases=cases, grading={"checker": CHECKER})
    assert verdicts(result) == ["passed", "wrong", "wrong", "wrong", "wrong", "passed"]


def test_a_checker_has_a_cell_of_its_own(client, nothing_is_left):
    checker = "import os\ndef check(input, expected, output): return os.listdir() == ['main.py'] and output == '1'"
    code = "open('mark', 'w').close()\nassert 'def ' + 'check' not in open('main.py').read()"
    result = client.run(code, cases=[{"call": "1"}, {"call": "2"}] * 300, grading={"checker": checker})
    assert verdicts(result) == ["passed", "wrong"] * 300


def test_only_true_passes_a_check(client):
    checker = "def check(input, expected, output): return eval(output)"
    cases = [{"stdin": value} for value in ("True", "'true'", "(False, 'why')", "None", "1 / 0")]
    result = client.run(ECHO, cases=cases, grading={"checker": checker})
    assert verdicts(result) == ["passed"] + ["wrong"] * 4


@pytest.mark.parametrize("checker", ["def", "import nothing", "", "check = 1", "import os; os._exit(0)"])
def test_a_checker_that_cannot_load_gives_no_verdict(client, checker):
    result = client.run("raise SystemExit(1)", cases=[{}], grading={"checker": checker})
    assert (verdicts(result), result["status"], result["cause"]) == (["skipped"], "sandbox_error", "checker_failed")


def test_a_checker_that_never_loads_gives_no_verdict(client):
    result = client.run("", cases=[{}], grading={"checker": "import time; time.sleep(60)", "total_s": 0.3})
    assert (result["status"], result["cause"]) == ("sandbox_error", "checker_failed")


def test_a_cancelled_job_keeps_the_verdicts_so_far(client, nothing_is_left):
    job = {"code": RUN_STDIN, "cases": [{"stdin": "time.sleep(60)"}, FINE]}
    request = client.send("job.run", job=job, stream=True)
    client.call("job.cancel", id=client.await_notification("job.started")["id"])
    result = client.answer(request)
    assert (result["status"], result["passed"], verdicts(result)[1]) == ("cancelled", 0, "skipped")


def test_the_contract_has_only_counts_and_hashes(client):
    result = client.run(ECHO, cases=[{"stdin": "a", "args": ["bc"], "expect": "a"}], grading={"total_s": 50})
    digest = hashlib.sha256(b"stdin 1\naarg 2\nbcexpect 1\na").hexdigest()
    assert result["contract"]["cases"] == {"count": 1, "sha256": digest}
    assert result["contract"]["grading"]["total_s"] == 50


@pytest.mark.parametrize(
    ("job", "field"),
    [
        ({"cases": []}, "/cases"),
        ({"cases": [None]}, "/cases/0"),
        ({"grading": {}}, "/grading"),
        ({"cases": [{}], "stdin": ""}, "/stdin"),
        ({"cases": [{"expected": "1"}]}, "/cases/0/expected"),
        ({"cases": [{"call": "f()", "stdin": ""}]}, "/cases/0/stdin"),
        ({"cases": [{"call": "f()", "expect": "True"}]}, "/cases/0/expect"),
        ({"cases": [{"call": "f()"}], "code": None, "argv": ["sh"]}, "/cases/0/call"),
        ({"cases": [{"expect": "1"}], "grading": {"tolerance": 0.1}}, "/cases/0"),
        ({"cases": [{}], "grading": {"checker": "", "compare": "exact"}}, "/grading/compare"),
        ({"cases": [{}], "grading": {"total_s": 3601}}, "/grading/total_s"),
    ],
)
def test_what_cannot_be_graded_is_refused(client, job, field):
    assert refusal(client.call, "job.run", job={"code": "", **job}).field == field


def test_a_session_has_no_cases(client):
    assert refusal(client.open, cases=[{}]).field == "/cases"
