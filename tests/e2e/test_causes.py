"""Each ending and each error has a word for programs to read."""

import os
import re
import signal

import pytest
from harness import REPOSITORY, SHIPPED, SLEEP, eventually, refusal


def test_the_docs_list_every_cause_and_give_each_error_its_reason():
    reasons = dict(re.findall(r"^  X\((\w+), (\w+)\)", (REPOSITORY / "src/contract/cause.h").read_text(), re.M))
    of_results, of_errors = (REPOSITORY / "docs/reference/causes.md").read_text().split("## Errors")
    row = re.compile(r"^\| `(?!cause`)(\w+)` \| `(\w+)` \|", re.M)
    assert {cause for cause, _ in row.findall(of_results + of_errors)} == set(reasons)
    assert all(reasons[cause] == reason for cause, reason in row.findall(of_errors))


@pytest.mark.parametrize(
    ("job", "status", "cause"),
    [
        ({"code": ""}, "ok", None),
        ({"code": "1 / 0"}, "error", "exit_code"),
        ({"argv": ["no-such-program"]}, "error", "exec_failed"),
        ({"code": "import os; os.abort()"}, "signaled", "signal"),
        ({**SLEEP, "limits": {"wall_s": 0.1}}, "timeout", "wall_s"),
        ({"code": "while True: pass", "limits": {"cpu_s": 0.1}}, "cpu_limit", "cpu_s"),
        ({"code": "b'x' * (200 << 20)", "limits": {"memory_mib": 64}}, "memory_limit", "memory_mib"),
    ],
)
def test_a_result_and_its_audit_event_have_the_cause(daemon, client, job, status, cause):
    result = client.run(**job)
    assert (result["status"], result["cause"]) == (status, cause)
    assert daemon.events(result["id"])[-1]["cause"] == cause


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ({"code": 1}, "invalid_field"),
        ({"code": "", "cod": ""}, "unknown_field"),
        ({"code": "", "labels": {"a" * 1000: ""}}, "field_too_large"),
        ({"code": "", "policy": "absent"}, "no_such_policy"),
        ({"code": "", "limits": {"wall_s": 1e8}}, "over_ceiling"),
        ({"code": "", "secrets": ["key"]}, "not_in_policy"),
        ({"code": "", "deadline": "2000-01-01T00:00:00Z"}, "deadline"),
    ],
)
def test_a_refusal_and_its_audit_event_have_the_cause(daemon, client, job, cause):
    assert refusal(client.run, **job).cause == cause
    assert [event["cause"] for event in daemon.events() if event["type"] == "job.refused"][-1] == cause


def test_a_missing_image_is_told_from_a_broken_policy(start_daemon):
    policies = {"unbuilt": {"image": "absent"}, "broken": b"{", "no-module": {"image": "python", "preload": ["absent"]}}
    client = start_daemon(policies).client
    expected = {"unbuilt": "image_not_built", "broken": "policy_broken", "no-module": "policy_broken"}
    assert {name: refusal(client.run, "", policy=name).cause for name in policies} == expected
    listed = {policy["name"]: policy.get("cause") for policy in client.call("daemon.info")["policies"]}
    assert listed == {**expected, "no-module": None}


def test_each_way_to_end_a_running_job_has_its_own_cause(start_daemon):
    own = start_daemon()

    def cause_after(end):
        client = own.connect(4001)
        _, job = client.start()
        end(client, job)
        return eventually(lambda: [event for event in own.events(job) if event["type"] == "job.finished"])[0]["cause"]

    def kill_inits(*_):
        for pid in own.helpers()["init"]:
            os.kill(pid, signal.SIGKILL)

    assert cause_after(lambda client, job: client.call("job.cancel", id=job)) == "cancelled_by_caller"
    assert cause_after(lambda _, job: own.client.call("job.cancel", id=job)) == "cancelled_by_admin"
    assert cause_after(lambda client, job: client.call("job.delete", id=job)) == "deleted"
    assert cause_after(lambda client, _: client.close()) == "caller_hung_up"
    assert cause_after(lambda *_: own.client.call("admin.block", image="python")) == "image_blocked"
    assert refusal(own.client.run, "").cause == "image_blocked"
    own.client.call("admin.unblock", image="python")
    assert cause_after(kill_inits) == "cell_lost"
    assert cause_after(lambda *_: own.process.terminate()) == "daemon_shutdown"
    assert own.process.wait() == 0


def test_a_sessions_calls_and_its_end_have_causes(start_daemon):
    brief = {name: {**SHIPPED["default"], "session": {name: 0.3}} for name in ("idle_s", "lifetime_s")}
    client = start_daemon({"default": SHIPPED["default"], **brief}).client
    for name in brief:
        assert client.call("job.wait", id=client.open(policy=name).id)["cause"] == name

    session = client.open()
    request = session.start("session.run", **SLEEP)
    session.call("session.interrupt")
    assert client.answer(request)["cause"] == "interrupted"
    request = session.start("session.run", **SLEEP)
    assert session.close()["cause"] is None
    assert client.answer(request)["cause"] == "session_ended"
    assert refusal(session.run, "").cause == "no_such_session"
