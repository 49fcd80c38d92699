"""Test cases through the client: on every way to run a job, and by `grade`, which gives a verdict or raises."""

import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest
import sandboxd
from harness import SLEEP, eventually, sbx
from sandboxd import _grade
from sandboxd.signing import Signer

DOUBLE = "print(2 * int(input()))"
HALF_RIGHT = [{"stdin": "1", "expect": "2"}, {"stdin": "2", "expect": "5"}]
COUNT = "import sys; print(len(sys.stdin.buffer.read()))"


def verdicts(result):
    return [case.verdict for case in result.cases]


def doubling(*answers):
    return [{"stdin": "1", "expect": str(answer)} for answer in answers]


@pytest.fixture
def two_in_a_job(monkeypatch):
    monkeypatch.setattr(_grade, "MAX_CASES", 2)


@pytest.fixture
def small_messages(monkeypatch):
    for module in (_grade, sandboxd._connection):
        monkeypatch.setattr(module, "MAX_MESSAGE_BYTES", 100_000)


def test_every_way_to_run_a_job_takes_cases_and_grading(client):
    fields = {"cases": HALF_RIGHT * 2, "grading": {"stop_at_failure": True}, "limits": {"stack_mib": 16}}

    async def awaited():
        other = sandboxd.AsyncClient()
        return await asyncio.gather(other.run(DOUBLE, **fields), other.grade(DOUBLE, **fields))

    results = [
        client.run(DOUBLE, **fields),
        client.grade(DOUBLE, **fields),
        client.exec(["sh", "-c", "read n; echo $((2 * n))"], **fields),
        client.wait(client.submit(DOUBLE, **fields)),
        *client.run_many([DOUBLE, {"code": DOUBLE, "grading": {"compare": "tokens"}}], **fields),
        *asyncio.run(awaited()),
    ]
    for result in results:
        assert verdicts(result) == ["passed", "wrong", "skipped", "skipped"]
        assert (result.ok, result.cause, result.passed, result.cases[1].output) == (False, "wrong_answer", 1, "4\n")
        assert result.contract["limits"]["stack_mib"] == 16
    assert repr(results[0]).startswith("<Result error passed=1/4 ")


def test_content_is_text_bytes_or_a_path(client, folder):
    (folder / "a case.in").write_bytes(b"\xff\0\n")
    (folder / "check.py").write_text("def check(input, expected, output): return output == expected.upper()")
    echo = "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read())"
    cases = [
        {"stdin": folder / "a case.in", "expect": b"\xff\0\n"},
        {"stdin": bytearray(b"\xff\0\n"), "expect": folder / "a case.in", "args": ("unused",)},
        {"stdin": "é\0", "expect": "é\0".encode()},
        {"stdin": b"\xfe", "expect": None},
    ]
    result = client.grade(echo, iter(cases), grading={"compare": "exact"})
    assert (result.ok, result.passed, result.cases[3].output_data) == (True, 4, b"\xfe")
    cases = [{"stdin": "A", "expect": "a"}, {"stdin": "a", "expect": "a"}]
    assert verdicts(client.grade(echo, cases, grading={"checker": folder / "check.py"})) == ["passed", "wrong"]


def test_a_case_says_how_it_ended(client):
    code = "import os, sys\nexec(input())"
    endings = ["pass", "1 / 0", "sys.exit(3)", "os.abort()", "print('x' * 5000)"]
    result = pickle.loads(pickle.dumps(client.grade(code, [{"stdin": each, "expect": ""} for each in endings])))
    passed, raised, exited, aborted, long = result.cases
    assert (passed.ok, passed.exception, passed.exit_code) == (True, None, None)
    assert passed.peak_memory_bytes > 0
    assert (raised.verdict, raised.exception.type) == ("error", "ZeroDivisionError")
    assert b"ZeroDivisionError" in raised.stderr_data
    assert (exited.exit_code, aborted.verdict, aborted.signal) == (3, "signaled", "SIGABRT")
    assert (long.verdict, long.output_truncated) == ("wrong", True)


def test_a_timeout_and_a_failed_build_are_verdicts(client):
    assert verdicts(client.grade(SLEEP["code"], [{}], limits={"wall_s": 0.05})) == ["timeout"]
    assert client.grade(SLEEP["code"], [{}], grading={"total_s": 0.05}).cause == "total_s"
    assert client.grade("", [{}], grading={"build": ("false",)}).cause == "build_failed"


def test_a_result_without_cases_has_none(client):
    result = client.run("")
    assert not {"passed", "cases"} & result.json.keys()  # as from a daemon that is too old for them
    assert (result.passed, result.cases) == (None, [])


def no_verdict(function, *arguments, **keywords):
    with pytest.raises(sandboxd.NoVerdict) as raised:
        function(*arguments, **keywords)
    copy = pickle.loads(pickle.dumps(raised.value))
    return copy.result.status, copy.cause


def test_a_missing_compiler_gives_no_verdict(client):
    ending = no_verdict(client.grade, DOUBLE, HALF_RIGHT, grading={"build": ["no-such-compiler"]})
    assert ending == ("error", "build_failed")


def test_a_checker_that_cannot_load_gives_no_verdict(client):
    ending = no_verdict(client.grade, DOUBLE, HALF_RIGHT, grading={"checker": "def check(:"})
    assert ending == ("sandbox_error", "checker_failed")


WRONG_THEN_ASLEEP = "import time; time.sleep(int(input()))", [{"stdin": n, "expect": "x"} for n in ("0", "25")]


def test_a_deadline_gives_no_verdict_even_after_a_wrong_case(client):
    deadline = datetime.now() + timedelta(seconds=1)
    with pytest.raises((sandboxd.NoVerdict, sandboxd.Expired)) as raised:  # the latter if it never started
        client.grade(*WRONG_THEN_ASLEEP, deadline=deadline)
    assert raised.value.cause == "deadline"


def test_a_cancelled_job_and_a_daemon_that_stops_give_no_verdict(start_daemon):
    own = start_daemon()
    client = sandboxd.Client(own.address)

    def running():
        return eventually(lambda: [job["id"] for job in client.call("job.list")["jobs"] if job["state"] == "running"])

    with ThreadPoolExecutor() as threads:
        cancelled = threads.submit(client.grade, *WRONG_THEN_ASLEEP)
        client.cancel(*running())
        assert no_verdict(cancelled.result)[0] == "cancelled"
        stopped = threads.submit(client.grade, *WRONG_THEN_ASLEEP)
        running()
        own.stop()
        assert stopped.exception().cause in ("daemon_shutdown", "daemon_unreachable")
    with pytest.raises(sandboxd.Unavailable):
        client.grade(DOUBLE, HALF_RIGHT)


@pytest.mark.parametrize(
    ("cases", "named"),
    [
        ([], "cases"),
        (None, "cases must be a list"),
        ({"stdin": "1"}, "cases must be a list"),
        ([{}, ("1", "2")], "/cases/1 must be a dict"),
        ([{"call": "f()", "expect": 3}], "/cases/0/expect must be str"),
        ([{"stdin": "\ud800"}], "/cases/0/stdin is not valid Unicode"),
        ([{"expected": "3"}], "expected"),
    ],
)
def test_a_mistake_in_the_cases_is_named(client, cases, named):
    with pytest.raises(sandboxd.InvalidRequest, match=named):
        client.grade(DOUBLE, cases)


def test_more_cases_than_a_job_holds_are_graded(client):
    cases = [{"call": f"{n} + 1", "expect": str(n + 1)} for n in range(10_001)] + [{"call": "1", "expect": "2"}]
    result = client.grade("", cases)
    assert (result.cause, result.passed) == ("wrong_answer", 10_001)
    assert verdicts(result)[9_999:] == ["passed", "passed", "wrong"]
    assert result.message.startswith("In the job that follows the first 10,000 cases: ")


def test_more_bytes_than_a_message_holds_are_graded(client, small_messages):
    cases = [{"stdin": content, "expect": "40000"} for content in ("x" * 40_000, bytes(40_000), "\n" * 40_000)]
    assert client.grade(COUNT, cases).passed == 3
    with pytest.raises(sandboxd.TooLarge, match=r"grade\(\)"):
        client.run(COUNT, cases=cases)


def test_a_case_that_no_job_can_hold_is_named(client):
    for content in ("x" * (64 << 20), bytes(49 << 20)):
        with pytest.raises(sandboxd.TooLarge, match="/cases/1"):
            client.grade(COUNT, [{}, {"stdin": content}])


def test_several_jobs_give_one_verdict(client, two_in_a_job):
    assert client.grade(DOUBLE, doubling(2, 2, 2)).ok
    result = client.grade(DOUBLE, doubling(2, 0, 2, 2, 2))
    assert (result.cause, result.passed, len(result.cases)) == ("wrong_answer", 4, 5)
    result = client.grade(DOUBLE, doubling(2, 0, 2), grading={"stop_at_failure": True})
    assert verdicts(result) == ["passed", "wrong", "skipped"]
    assert verdicts(client.grade(DOUBLE, doubling(2, 2, 2), grading={"build": ["false"]})) == ["skipped"] * 3
    with pytest.raises(sandboxd.InvalidRequest, match="follows the first 2 cases"):
        client.grade(DOUBLE, [*doubling(2, 2), {"expected": "2"}])


def test_several_jobs_share_their_total_time(client, two_in_a_job):
    result = client.grade("import time; time.sleep(0.05)", [{}] * 3, grading={"total_s": 100})
    assert result.ok
    assert result.contract["grading"]["total_s"] < 100
    assert result.usage.wall_ms >= 150


def test_each_of_several_signed_jobs_fits_and_has_its_own_nonce(start_daemon, folder, small_messages):
    assert sbx("keygen", folder / "ci").returncode == 0
    own = start_daemon(None, {"trusted_keys": {"ci": {"file": f"{folder}/ci.pub", "policies": ["default"]}}})
    client = sandboxd.Client(own.address, signer=Signer(folder / "ci.key"))
    cases = [{"stdin": "x" * 30_000, "expect": "30000"}] * 3
    assert client.grade(COUNT, cases, nonce="once").passed == 3
    with pytest.raises(sandboxd.Unauthorized):
        client.grade(COUNT, cases, nonce="once")
