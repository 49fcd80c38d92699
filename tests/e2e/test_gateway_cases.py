"""Jobs with cases, through /v1/jobs."""

import base64
import datetime
import json
import time

import pytest
from fleets import Fleet
from gateways import Gateway, answer_on, load_of, post_bytes
from harness import eventually

ADD = {
    "code": "print(sum(map(int, input().split())))",
    "cases": [{"stdin": "1 2\n", "expect": "3\n"}, {"stdin": "2 2\n", "expect": "5\n"}, {"stdin": "3 4\n"}],
}


@pytest.fixture(scope="module")
def gateway(daemon):
    with Gateway(daemon) as started:
        yield started


def verdicts_of(result):
    return [case["verdict"] for case in result["cases"]]


def test_a_wrong_answer_is_a_result_whether_streamed_or_not(gateway):
    events = gateway.post(ADD, "/v1/jobs?stream=true").body
    assert "started" in events[0]
    for result in (gateway.post(ADD).body, events[-1]["result"]):
        assert (result["status"], result["cause"], result["passed"]) == ("error", "wrong_answer", 2)
        assert (verdicts_of(result), result["cases"][2]["output"]) == (["passed", "wrong", "passed"], "7\n")


def test_ten_thousand_calls_go_in_one_request(gateway):
    cases = [{"call": f"double({number})", "expect": str(2 * number)} for number in range(10_000)]
    # Not through post(), whose check against the schema would take longer than the job.
    connection = gateway.connect(post_bytes("/v1/jobs", {"code": "def double(n): return 2 * n", "cases": cases}))
    assert answer_on(connection).body["passed"] == 10_000


def test_a_mistake_in_the_cases_is_refused_with_its_field(gateway):
    for fields, status, field in (
        ({"cases": []}, 400, "/cases"),
        ({"cases": {"stdin": ""}}, 400, "/cases"),
        ({"cases": [{"stdin": {"upload": True}}]}, 400, "/cases/0/stdin"),
        ({"grading": {"total_s": "long"}}, 400, "/grading/total_s"),
        ({"grading": {"total_s": 1e6}}, 403, "/grading/total_s"),
    ):
        refused = gateway.post({**ADD, **fields})
        assert (refused.status, refused.body["error"]["field"].startswith(field)) == (status, True), refused


def test_a_hang_up_cancels_the_cases_that_are_left(start_daemon):
    own = start_daemon()
    with Gateway(own) as gateway:
        with gateway.connect(post_bytes("/v1/jobs", {"code": "import time; time.sleep(25)", "cases": [{}] * 100})):
            eventually(lambda: any(event["type"] == "job.started" for event in own.events()))
        eventually(lambda: load_of(own) == (0, 0))


def test_the_deadline_that_the_gateway_signs_leaves_time_for_all_cases(folder, start_daemon):
    each_of_3000_s = [
        {"limits": {"wall_s": 1}, "grading": {"total_s": 3000}},
        {"limits": {"wall_s": 1000}},
        {"cases": [{}] * 100},
    ]
    with Fleet(folder, start_daemon) as fleet:
        url = fleet.start_server().url
        fleet.add_worker(fleet.add_daemon()).stop()  # so that jobs stay in the queue
        gateway = fleet.enter_context(Gateway(None, "--nats", url, "--key", fleet.key))
        for count, fields in enumerate(each_of_3000_s, 1):
            before = time.time()
            gateway.connect(post_bytes("/v1/jobs", {**ADD, **fields}))
            eventually(lambda count=count: fleet.count("sbx_jobs") == count)
            with fleet.nats() as nats:
                stored = nats.request("$JS.API.STREAM.MSG.GET.sbx_jobs", json.dumps({"seq": count}).encode())
            envelope = json.loads(base64.b64decode(json.loads(stored.body)["message"]["data"]))
            deadline = json.loads(base64.b64decode(envelope["payload"]))["deadline"]
            signed_at = datetime.datetime.fromisoformat(deadline).timestamp() - 3600 - 3000
            assert before - 1 <= signed_at <= time.time()
