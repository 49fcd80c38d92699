"""Jobs with cases, through a fleet."""

import base64
import json

import pytest
from fleets import Fleet, cause_of, runs_on
from harness import eventually

ECHO = "import sys; sys.stdout.write(sys.stdin.read())"
CHECKER = "def check(input, expected, output): return output == input"


@pytest.fixture
def fleet(folder, start_daemon):
    with Fleet(folder, start_daemon) as started:
        started.start_server()
        yield started


def test_a_verdict_or_a_broken_checker_is_final_and_no_other_worker_tries(fleet):
    daemons = [fleet.add_daemon() for _ in range(2)]
    for daemon in daemons:
        fleet.add_worker(daemon)
    job = {"code": ECHO, "cases": [{"stdin": "a", "expect": "a"}, {"stdin": "b", "expect": "c"}]}
    rules = [{}, {"checker": CHECKER}, {"checker": "def"}, {"build": ["false"]}]
    results = fleet.run(*({**job, "grading": each} for each in rules))
    assert [(result["cause"], result["passed"]) for result in results] == [
        ("wrong_answer", 1),
        (None, 2),
        ("checker_failed", 0),
        ("build_failed", 0),
    ]
    assert sum(event["type"] == "job.accepted" for daemon in daemons for event in daemon.events()) == len(rules)


def test_cases_and_results_may_be_larger_than_a_message(fleet):
    fleet.add_worker(fleet.add_daemon())
    texts = [letter * 200_000 for letter in "abc"]
    cases = [{"stdin": texts[0], "expect": texts[0]}, *({"stdin": text} for text in texts)]
    [result] = fleet.run({"code": ECHO, "cases": cases})
    assert (result["passed"], [case["output"] for case in result["cases"][1:]]) == (4, texts)


def test_a_worker_keeps_a_job_whose_cases_outlast_the_time_to_redeliver(fleet):
    daemons = [fleet.add_daemon() for _ in range(2)]
    for daemon in daemons:
        fleet.add_worker(daemon, "--redeliver-after", "2")
    [result] = fleet.run({"code": "import time; time.sleep(0.25)", "cases": [{}] * 10})
    assert (result["passed"], sum(map(runs_on, daemons))) == (10, 1)


def test_a_worker_counts_the_memory_of_checkers(fleet):
    # Of the budget of 8,192 MiB, each job takes a quarter, and its checker another.
    daemon = fleet.add_daemon({"default": {"image": "python", "limits": {"memory_mib": 2048}}})
    fleet.add_worker(daemon)
    job = {"code": "import time; time.sleep(25)", "cases": [{}], "grading": {"checker": CHECKER}}

    def consumer():
        with fleet.nats() as nats:
            return json.loads(nats.request("$JS.API.CONSUMER.INFO.sbx_jobs.default").body)

    for count in (1, 2):
        fleet.queue(fleet.sign(job))
        eventually(lambda count=count: runs_on(daemon) == count)
    # A worker with room would be asking for more, and would take this one.
    fleet.queue(fleet.sign(job))
    state = consumer()
    assert (state["num_ack_pending"], state["num_pending"], state["num_waiting"]) == (2, 1, 0)


def test_the_signature_covers_the_expected_answers(fleet):
    fleet.add_worker(fleet.add_daemon())
    envelope = json.loads(fleet.sign({"code": "print('mine')", "cases": [{"expect": "true"}]}))
    changed = base64.b64decode(envelope["payload"]).replace(b'"true"', b'"mine"')
    forged = json.dumps({**envelope, "payload": base64.b64encode(changed).decode()}).encode()
    assert cause_of(fleet.answer_to(fleet.queue(forged)))[0] == "unauthorized"
    assert fleet.answer_to(fleet.queue(json.dumps(envelope).encode()))["result"]["cause"] == "wrong_answer"


def test_a_stored_result_with_malformed_cases_is_no_result(fleet):
    fleet.add_worker(fleet.add_daemon())
    job = {"code": "", "cases": [{}]}
    [true] = fleet.run(job)
    for fields in ({"cases": {}}, {"cases": [1]}, {"cases": [{"verdict": "\x1b]0;x\x07"}]}, {"passed": "all"}):
        envelope = fleet.sign(job)
        fleet.forge(envelope, f'"result": {json.dumps({**true, **fields})}')
        [answer] = fleet.run(json.loads(envelope))
        assert answer["error"]["data"]["cause"] == "fleet_failed", fields
