"""`sbx judge`, and cases in the job files of the other commands."""

import json
import pty
import subprocess

import pytest
from harness import IMAGES, PATIENCE_S, SBX, sbx

ADDER = "print(sum(map(int, input().split())))"
# Each case's input says what to do.
OBEYER = "import os, sys; exec(sys.stdin.read())"
ONE_CASE = {"1.in": "1 2\n", "1.ans": "3\n"}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def paired(*cases):
    return {
        f"{number}.{suffix}": text
        for number, case in enumerate(cases, 1)
        for suffix, text in zip(("in", "ans"), case, strict=True)
    }


def rows_of(done):
    """Each case's name, verdict and detail."""
    header, *lines, _ = done.stdout.splitlines()
    verdict, figures, memory = (header.index(title) for title in ("VERDICT", "WALL_MS", "MIB"))
    return [
        (line[:verdict].strip(), line[verdict:figures].strip(), line[memory:].partition("  ")[2].strip())
        for line in lines
    ]


@pytest.fixture
def judge(daemon, folder):
    def run(code, files, *options, program="solution.py"):
        (folder / "my tests").mkdir(exist_ok=True)
        write(folder, {program: code})
        write(folder / "my tests", files)
        return daemon.sbx("judge", program, "my tests", "--policy", "default", *options, cwd=folder)

    return run


def test_cases_are_read_as_people_save_them(judge, folder):
    write(folder, {"elsewhere/1.in": "1 2", "elsewhere/1.ans": "3", "my tests/README.md": ""})
    (folder / "my tests/linked").symlink_to("../elsewhere")
    (folder / "my tests/loop").symlink_to(".")
    files = {
        **{"secret/10.in": "\ufeff1 2\r\n", "secret/10.ans": "\ufeff3 \r\n\r\n"},
        **{"secret/2.IN": "1 2", "secret/2.Out": "3", "secret/1.in.txt": "1 2\r", "secret/1.ans.txt": "3\r"},
        **{"sample/é b.in": "1 2\n", "sample/é b.ans": "3\n", "sample/é b.out": "3\r\n"},
        **dict.fromkeys(("._1.in", ".git/1.in", "__MACOSX/1.in", "1.in~", "#1.in#", "1.in.bak", "a.out"), "litter"),
    }
    done = judge("\ufeffimport os\r\nprint(sum(map(int, os.read(0, 99).split(b' '))))\r\n", files)
    names = ["linked/1", "sample/é b", "secret/1", "secret/2", "secret/10"]
    assert rows_of(done) == [(name, "passed", "") for name in names]
    assert (done.returncode, done.stdout.splitlines()[-1], done.stderr) == (0, "5 of 5 passed", "")


@pytest.mark.parametrize(
    ("files", "options", "complaint"),
    [
        ({}, [], "my tests has no cases"),
        ({**ONE_CASE, "2.in": ""}, [], "my tests/2.in has no answer; add 2.ans or 2.out"),
        ({**ONE_CASE, "a/2.out": ""}, [], "my tests/a/2.out has no input; add 2.in"),
        ({**ONE_CASE, "1.out": "4"}, [], "my tests/1.ans and my tests/1.out differ"),
        ({**ONE_CASE, "1.in": "1 2".encode("utf-16")}, [], "my tests/1.in is UTF-16; save it as UTF-8"),
        ({**ONE_CASE, "1.ans": "True"}, ["--compare", "json"], "my tests/1.ans is not JSON"),
        (ONE_CASE, ["--compare", "lines", "--tolerance", "1"], "--tolerance goes only with"),
        (ONE_CASE, ["--tolerance", "nan"], "--tolerance takes a number"),
        (ONE_CASE, ["--build", "true"], "give the command"),
        (ONE_CASE, ["--limit", "stack_mib=1e9"], "stack_mib"),
        (ONE_CASE, ["--compare", "roughly"], "--compare"),
    ],
)
def test_what_cannot_be_judged_is_named_and_is_no_wrong_answer(judge, files, options, complaint):
    done = judge(ADDER, files, *options)
    assert (done.returncode, done.stdout) == (125, "")
    assert complaint in done.stderr


def test_each_failure_is_explained_in_a_few_safe_words(judge):
    long_line = "".join(map(str, range(100)))
    cases = [
        ("print('a\\nc')", "a\nb\n", 'line 2: expected "b", got "c"'),
        ("print('a')", "a\nb\n", 'line 2: expected "b", got nothing'),
        ("print('\\x1b[2J\\u200b')", "", 'line 1: expected nothing, got "\\u001b[2J\\u200b"'),
        ("os.write(1, b'\\xff')", "é", 'line 1: expected "é", got "\\xff"'),
        (
            f"print('{long_line}x')",
            long_line + "y",
            'line 1: expected ..."90919293949596979899y", got ..."90919293949596979899x"',
        ),
        ("print('b\\n' * 9999)", "b\na\n", 'line 2: expected "a", got "b"'),
        ("print('a' * 9999)", "a" * 5000 + "b" * 4999, "differs at line 1 or later, past what was returned"),
    ]
    done = judge(OBEYER, paired(*(case[:2] for case in cases)))
    assert [row[1:] for row in rows_of(done)] == [("wrong", case[2]) for case in cases]
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "0 of 7 passed")


@pytest.mark.parametrize(
    ("action", "limit", "verdict", "detail", "exit_code"),
    [
        ("1 / 0", "wall_s=30", "error", "ZeroDivisionError: division by zero", 1),
        ("os.write(2, b'a\\nb\\x1b\\n'); sys.exit(125)", "wall_s=30", "error", "exit code 125: b\\u001b", 1),
        ("os.abort()", "wall_s=30", "signaled", "SIGABRT", 1),
        ("import time; time.sleep(25)", "wall_s=0.2", "timeout", "", 124),
        ("b'a' * (256 << 20)", "memory_mib=64", "memory_limit", "", 137),
    ],
)
def test_the_first_failure_gives_the_exit_code(judge, action, limit, verdict, detail, exit_code):
    done = judge(OBEYER, paired((action, ""), ("", "")), "--limit", limit, "--stop-at-failure")
    assert (rows_of(done), done.returncode) == ([("1", verdict, detail), ("2", "skipped", "")], exit_code)


def test_the_ways_to_compare(judge):
    def detail_of(*options):
        return rows_of(judge("print('[ 1.0001 ]')", {"1.in": "", "1.ans": "[ 1.0  ]\r\n"}, *options))[0][2]

    assert detail_of("--tolerance", "1e-3") == detail_of("--tolerance", "1e-3", "--compare", "json") == ""
    assert detail_of("--tolerance", "1e-6") == 'token 2: expected "1.0", got "1.0001"'
    assert detail_of("--compare", "exact") == 'line 1: expected "[ 1.0  ]\\u000d\\n", got "[ 1.0001 ]\\n"'


def test_a_checker_needs_no_answers_and_a_broken_one_gives_no_verdict(judge, folder):
    write(folder, {"odd.py": "def check(input, expected, output): return int(output) % 2 == 1", "broken.py": "def"})
    done = judge(ADDER, {"1.in": "1 2", "2.in": "2 2"}, "--checker", "odd.py")
    assert (done.returncode, rows_of(done)[1]) == (1, ("2", "wrong", 'the checker did not accept "4\\n"'))
    done = judge(ADDER, {}, "--checker", "broken.py")
    assert (done.returncode, "passed" in done.stdout, "checker did not load" in done.stderr) == (125, False, True)


def test_a_program_that_is_built_first(judge):
    def judged(*options):
        return judge("read a b; echo $((a + b))", ONE_CASE, *options, program="add.src")

    assert judged("--build", "cp add.src add.sh", "--", "sh", "add.sh").returncode == 0
    failed = judged("--build", "echo no good >&2; exit 3", "--", "sh", "add.sh")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert failed.stderr.startswith("no good\nsbx: The build exited with code 3")
    for options in (["--build", "no-compiler", "--", "sh", "add.sh"], ["--", "./no-program"], []):
        assert judged(*options).returncode == 125


def test_a_case_that_does_not_fit_is_left_for_the_next_job_and_named_if_none_holds_it(judge):
    done = judge("", paired(("", ""), (b"a" * ((64 << 20) - 100), "")), "--json")
    assert (json.loads(done.stdout)["passed"], done.returncode) == (1, 125)
    assert "2.in and its answer do not fit in the 64 MiB" in done.stderr


def test_over_ten_thousand_cases_are_sent_as_several_jobs(start_daemon, folder):
    # Each job then runs out of time in its first case.
    own = start_daemon({"grading": {"image": "python", "limits": {"wall_s": 0.1}, "max_limits": {"wall_s": 0.1}}})
    write(folder, {"empty": "", "a.py": "import time; time.sleep(25)"})
    for name in paired(*[("", "")] * 10_001):
        (folder / name).hardlink_to(folder / "empty")
    done = own.sbx("judge", "a.py", ".", "--json", cwd=folder)
    names = [[int(case["name"]) for case in json.loads(line)["cases"]] for line in done.stdout.splitlines()]
    assert (done.returncode, names) == (124, [list(range(1, 10_001)), [10_001]])


def test_the_default_policy_is_grading_and_its_absence_has_a_cure(start_daemon, folder):
    write(folder, {"a.py": ADDER, **ONE_CASE, "policies/grading.json": '{"image": "python"}'})
    places = ("--image-dir", IMAGES, "--policy-dir", "policies")
    done = sbx("judge", "a.py", ".", "--json", "--limit", "stack_mib=64", "--standalone", *places, cwd=folder)
    contract = json.loads(done.stdout)["contract"]
    assert (done.returncode, contract["policy"], contract["limits"]["stack_mib"]) == (0, "grading", 64)
    own = start_daemon({"default": {"image": "python"}, "grading": {"image": "unbuilt"}})
    done = own.sbx("judge", "a.py", ".", cwd=folder)
    assert (done.returncode, "sbx image build unbuilt" in done.stderr, "--policy" in done.stderr) == (125, True, True)


def test_a_job_file_names_the_files_of_its_cases(daemon, folder):
    job = {"code": ADDER, "cases": [{"stdin": {"path": "1.in"}, "expect": {"path": "1.ans"}}, {"stdin": "2 2"}]}
    checked = {**job, "grading": {"checker": {"path": "never.py"}}}
    write(folder, {"1.in": "1 2" + " " * 100_000, "1.ans": "3", "never.py": "def check(*_): return False"})
    write(folder, {"job.json": json.dumps(job), "jobs.jsonl": f"{json.dumps(job)}\n{json.dumps(checked)}\n"})
    done = daemon.sbx("run", folder / "job.json")
    assert (done.returncode, rows_of(done)) == (0, [("1", "passed", ""), ("2", "passed", 'output "4\\n"')])
    lines = daemon.sbx("batch", folder / "jobs.jsonl").stdout.splitlines()
    assert [json.loads(line)["passed"] for line in lines] == [2, 0]
    (folder / "1.ans").unlink()
    done = daemon.sbx("run", folder / "job.json")
    assert (done.returncode, "/cases/0/expect" in done.stderr) == (125, True)


def test_sbx_run_fails_a_call_that_exits_with_0(daemon):
    cases = [{"call": "sys.exit(0)", "expect": "1"}, {"call": "[1]", "expect": "[2]"}]
    done = daemon.sbx("run", "-", input=json.dumps({"code": "import sys", "cases": cases}))
    assert (done.returncode, [row[1] for row in rows_of(done)]) == (1, ["error", "wrong"])
    assert 'expected "[2]", got "[1]"' in done.stdout


def test_sbx_check_describes_cases_on_a_terminal(daemon, folder):
    write(folder, {"job.json": json.dumps({"code": "", "cases": [{}, {}], "grading": {"total_s": 7}})})
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        command = [SBX, "check", folder / "job.json", "--socket", daemon.socket]
        subprocess.run(command, stdout=terminal, check=True, timeout=PATIENCE_S)
        shown = b"".join(iter(screen.readline, b"\r\n"))
    assert b"count 2, sha256 " in shown and b"its cases, in at most 7 s" in shown
