"""Policies grant and refuse, and a broken one harms only itself."""

import json
import os
import signal

import pytest
from harness import REPOSITORY, SHIPPED, SLEEP, eventually, refusal, sbx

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
        ({**PLAIN, "approve": ["netwrk"]}, "/approve/0"),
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
    own.stop()
    own.start()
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


@pytest.mark.parametrize(
    ("policy", "words"), [({**PLAIN, "limit": {}}, "/limit is not"), ({"image": "absent"}, "absent")]
)
def test_a_policy_that_goes_wrong_stays_as_it_was_while_the_others_change(start_daemon, policy, words):
    own = start_daemon({"default": {**PLAIN, "limits": {"wall_s": 7}}, "other": PLAIN})
    own.write_policy("default", policy)
    own.write_policy("other", {**PLAIN, "limits": {"wall_s": 8}})
    own.reload()
    assert [own.client.run("", policy=name)["contract"]["limits"]["wall_s"] for name in ("default", "other")] == [7, 8]
    [problem] = own.client.call("daemon.info")["reload_problems"]
    assert words in problem and problem in own.log() and problem in own.sbx("doctor").stdout
    own.write_policy("default", PLAIN)
    own.reload()
    assert own.client.call("daemon.info")["reload_problems"] == []
    assert own.client.run("")["contract"]["limits"]["wall_s"] == 30


def test_policy_list_and_show(daemon):
    rows = {line.split()[0]: line.split() for line in daemon.sbx("policy", "list").stdout.splitlines()}
    assert rows["judge"][:5] == ["judge", "python", "fresh", "internal", "no"]
    assert rows["regulated"][3] == "regulated"
    assert "subprocess no, sockets no" in daemon.sbx("policy", "show", "judge").stdout
    assert json.loads(daemon.sbx("policy", "show", "judge", "--json").stdout)["per_caller"]["running"] == 16
    assert 'did you mean "judge"' in daemon.sbx("policy", "show", "jugde").stderr


def test_lint_names_the_file_and_field_of_each_error_and_risk(folder):
    *warnings, summary = sbx("policy", "lint", REPOSITORY / "policies").stdout.splitlines()
    assert summary == f"files: {len(SHIPPED)}, errors: 0, warnings: 2"
    assert all("environment.json: warning: /network/allow has *:" in warning for warning in warnings)
    (folder / "policies").mkdir()
    (folder / "policies/a wrong.json").write_text(json.dumps({**PLAIN, "limits": {"wal_s": 1}}))
    risky = {**PLAIN, "owner": "us", "network": {"allow": ["*:443"]}, "require_signature": True}
    (folder / "policies/risky.json").write_text("\ufeff" + json.dumps(risky) + "\r\n")
    (folder / "config.json").write_text(json.dumps({"store_keys": [str(folder / "absent")]}))
    linted = sbx("policy", "lint", "policies", "--config", "config.json", cwd=folder)
    assert linted.returncode == 1
    assert [line.split()[: 4 if "wrong" in line else 3] for line in linted.stdout.splitlines()] == [
        ["config.json:", "error:", "/store_keys/0:"],
        ["policies/a", "wrong.json:", "error:", "/limits/wal_s"],
        ["policies/risky.json:", "warning:", "/network/allow"],
        ["policies/risky.json:", "warning:", "/require_signature"],
        ["files:", "3,", "errors:"],
    ]
    assert sbx("policy", "lint", folder / "policies/risky.json").returncode == 0


def test_a_wrong_configuration_is_not_loaded(start_daemon):
    own = start_daemon()
    own.write_config({"admin": {}})
    own.process.send_signal(signal.SIGHUP)
    eventually(lambda: 'did you mean "admins"' in own.log())
    assert own.client.output_of("print(1)") == "1\n"
