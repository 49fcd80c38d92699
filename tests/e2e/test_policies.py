"""Policies grant and refuse, and a broken one harms only itself."""

import json
import os
import signal

import pytest
from harness import SLEEP, eventually, refusal

PLAIN = {"image": "python"}


def test_defaults_and_ceilings(start_daemon):
    policy = {**PLAIN, "limits": {"wall_s": 5}, "max_limits": {"wall_s": 10, "memory_mib": 64}}
    client = start_daemon({"default": policy}).client
    limits = client.run("")["contract"]["limits"]
    assert (limits["wall_s"], limits["memory_mib"], limits["processes"]) == (5, 64, 64)
    assert client.run("", limits={"wall_s": 10})["contract"]["limits"]["wall_s"] == 10
    for limit, value in (("wall_s", 10.5), ("processes", 65)):
        assert refusal(client.run, "", limits={limit: value}).reason == "policy_denied"


def test_callers(start_daemon):
    own = start_daemon({"default": {**PLAIN, "callers": {"users": ["nobody", 4001], "groups": ["daemon"]}}})
    for client in (own.connect(65534), own.connect(4001), own.connect(4002, groups=[1])):
        assert client.output_of("print(1)") == "1\n"
    for client in (own.connect(4002), own.client):
        assert refusal(client.run, "").reason == "unauthorized"


def test_variables(start_daemon):
    client = start_daemon({"default": {**PLAIN, "env": {"set": {"TZ": "Asia/Tokyo"}, "allow": ["APP_*"]}}}).client
    code = "import os, time; print(os.environ['APP_X'], time.strftime('%z'))"
    assert client.output_of(code, env={"APP_X": "1"}) == "1 +0900\n"
    refused = refusal(client.run, "", env={"TZ": "UTC"})
    assert (refused.reason, refused.field) == ("policy_denied", "/env/TZ")


def test_an_unknown_policy_gets_a_suggestion(client):
    refused = refusal(client.run, "", policy="jugde")
    assert (refused.reason, refused.field) == ("not_found", "/policy")
    assert 'did you mean "judge"' in refused.message


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ({"image": "absent"}, "sudo sbx image build absent"),
        ({"image": "python@sha256:" + "0" * 64}, "sbx image list"),
        (b'{"image": "python",}', "not valid JSON"),
        ({**PLAIN, "limit": {}}, 'did you mean "limits"'),
        ({**PLAIN, "version": 2}, "only version 1"),
        ({**PLAIN, "require_signature": True}, "not supported"),
        ({**PLAIN, "network": {"allow": ["example.com"]}}, "/network/allow/0 cannot be"),
        ({**PLAIN, "network": {"allow": ["a.test:1"]}, "allow": {"sockets": False}}, "allow.sockets is false"),
        ({**PLAIN, "secrets": {"a": {"file": "/a", "env": "A", "hosts": ["*:443"]}}}, "/secrets/a/hosts cannot have"),
        ({**PLAIN, "packages": {"allow": ["scipy>=1"]}}, "without a version"),
        ({**PLAIN, "preload": ["absent"]}, "No module named 'absent'"),
        ({**PLAIN, "preload": ["absent"], "start": "fresh"}, "No module named 'absent'"),
        ({**PLAIN, "allow": {"programs": ["absent"]}}, 'no program "absent"'),
    ],
)
def test_a_broken_policy_refuses_its_own_jobs_with_the_cure(start_daemon, policy, words):
    client = start_daemon({"default": PLAIN, "broken": policy}).client
    refused = refusal(client.run, "", policy="broken")
    assert refused.reason == "unavailable"
    assert words in refused.message
    assert client.output_of("print(1)") == "1\n"


@pytest.mark.parametrize(("owner", "mode", "words"), [(4001, 0o644, "chown root"), (0, 0o666, "chmod go-w")])
def test_a_policy_that_others_can_change_is_not_used(start_daemon, owner, mode, words):
    own = start_daemon()
    path = own.folder / "policies/default.json"
    os.chown(path, owner, 0)
    path.chmod(mode)
    own.reload()
    assert words in refusal(own.client.run, "").message


def test_a_policy_as_windows_saves_it(start_daemon):
    text = "\ufeff" + json.dumps(PLAIN, indent=2).replace("\n", "\r\n") + "\r\n\r\n"
    assert start_daemon({"my policy": text.encode()}).client.output_of("print(1)", policy="my policy") == "1\n"


def test_a_reload_applies_to_new_jobs_only(start_daemon):
    def policy(word):
        return {**PLAIN, "env": {"set": {"WORD": word}}, "per_caller": {"running": 1}}

    own = start_daemon({"default": policy("old"), "dropped": PLAIN})
    _, running = own.client.start()
    queued = own.client.call("job.submit", job={"argv": ["printenv", "WORD"]})["id"]
    own.write_policy("default", policy("new"))
    (own.folder / "policies/dropped.json").unlink()
    own.reload()

    assert own.client.call("job.cancel", id=running)["status"] == "cancelled"
    assert own.client.call("job.wait", id=queued)["stdout"] == "old\n"
    assert own.client.output_of(argv=["printenv", "WORD"]) == "new\n"
    assert refusal(own.client.run, **SLEEP, policy="dropped").reason == "not_found"


def test_a_wrong_configuration_is_not_loaded(start_daemon):
    own = start_daemon()
    own.write_config({"admin": {}})
    own.process.send_signal(signal.SIGHUP)
    eventually(lambda: 'did you mean "admins"' in own.log())
    assert own.client.output_of("print(1)") == "1\n"
