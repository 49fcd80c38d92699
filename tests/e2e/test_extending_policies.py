"""A policy's `extends`, the folder of extra policies, and sbx reload."""

import json

import pytest
from harness import SHIPPED, Daemon, refusal, sbx
from world import write_wheel

BASE = {
    "image": "python",
    "limits": {"wall_s": 5, "processes": 10},
    "network": {"allow": ["a.example:443"]},
    "env": {"set": {"A": "1", "B": "2"}, "allow": ["X", "Y"]},
}


def described(daemon, name):
    return next(each for each in daemon.client.call("daemon.info")["policies"] if each["name"] == name)


def test_objects_merge_lists_replace_and_dots_stand_for_the_bases_entries(start_daemon):
    child = {
        "extends": "base",
        "limits": {"wall_s": 7},
        "network": {"allow": ["...", "b.example:443"]},
        "env": {"set": {"B": None}, "allow": ["X"]},
    }
    client = start_daemon({"base": BASE, "child": child, "default": {"extends": "child"}}).client
    result = client.run("import os; print(os.getenv('A'), os.getenv('B'))", network=["a.example:443", "b.example:443"])
    limits = result["contract"]["limits"]
    assert (result["stdout"], limits["wall_s"], limits["processes"]) == ("1 None\n", 7, 10)
    assert refusal(client.run, "", env={"Y": "1"}).reason == "policy_denied"
    assert refusal(client.run, "", policy="base", network=["b.example:443"]).reason == "policy_denied"


def test_one_more_package(start_daemon, folder):
    write_wheel(folder / "wheels", "tiny", "1.0")
    mine = {"extends": "grading", "packages": {"allow": ["tiny"], "wheels": f"{folder}/wheels"}}
    own = start_daemon({"grading": SHIPPED["grading"], "default": mine})
    assert own.sbx("run", "--package", "tiny>=1", "-c", "import sympy, tiny; print(tiny.VERSION)").stdout == "1.0\n"


def test_removing_a_base_never_loosens_its_heirs(start_daemon):
    own = start_daemon({"default": BASE, "team": {"extends": "default"}})
    (own.folder / "policies/default.json").unlink()
    assert own.sbx("reload").returncode == 1
    assert own.client.run("", policy="team")["contract"]["limits"]["wall_s"] == 5


def test_a_change_of_the_base_reaches_its_heirs_and_a_broken_one_leaves_them_as_they_were(start_daemon):
    own = start_daemon({"base": BASE, "default": {"extends": "base"}})
    before = own.client.run("")["contract"]
    own.write_policy("base", {**BASE, "limits": {"wall_s": 9}})
    done = own.sbx("reload", "--reason", "longer jobs")
    assert (done.returncode, done.stdout, done.stderr) == (0, "in force: base, default\n", "")
    after = own.client.run("")["contract"]
    assert (after["limits"]["wall_s"], after["policy_sha256"] == before["policy_sha256"]) == (9, False)
    assert [event["reason"] for event in own.events() if event["type"] == "admin.reload"] == ["longer jobs"]

    own.write_policy("base", {**BASE, "limits": {"wal_s": 1}})
    done = own.sbx("reload")
    assert (done.returncode, done.stderr.count("base.json: /limits/wal_s")) == (1, 2)
    assert own.client.run("")["contract"] == after


@pytest.mark.parametrize(
    ("policies", "words"),
    [
        ({"mine": {"extends": "missing"}}, 'mine.json: /extends names "missing", but there is no such policy'),
        ({"mine": {"extends": "mine"}}, "there is no other policy of that name"),
        ({"mine": {"extends": "other"}, "other": {"extends": "mine"}}, "which itself extends this policy"),
        ({"mine": {"extends": "../policies/default"}}, "/extends must be a policy's name, not a path"),
        ({"mine": {"extends": "default", "calers": None}}, "/calers"),
        ({"mine": {"extends": ["default"]}}, "/extends must be a string"),
        ({"mine": {"extends": "default", "limits": {"wall_s": 1e6}}}, "mine.json: /limits/wall_s is above its ceiling"),
    ],
)
def test_the_daemon_and_lint_name_what_is_wrong(start_daemon, policies, words):
    own = start_daemon({"default": SHIPPED["default"], **policies})
    assert words in refusal(own.client.run, "", policy="mine").message
    linted = sbx("policy", "lint", own.folder / "policies/mine.json")
    assert (linted.returncode, words.removeprefix("mine.json: ") in linted.stdout) == (1, True)


def test_a_file_with_a_bom_and_crlf_extends_as_a_clean_one(start_daemon):
    own = start_daemon({"base": BASE, "default": b'\xef\xbb\xbf{\r\n"extends": "base"\r\n}\r\n\r\n'})
    assert own.client.run("")["contract"]["limits"]["wall_s"] == 5


def test_extra_policies_add_to_the_others_and_can_replace_one(folder):
    class WithExtras(Daemon):
        def command(self):
            return [*super().command(), "--extra-policy-dir", folder / "more policies"]

    extras = folder / "more policies"
    extras.mkdir()
    (extras / "default.json").write_text(json.dumps({"extends": "default", "limits": {"wall_s": 2}}))
    (extras / "mine.json").write_text(json.dumps({"extends": "default", "warm_up": {"path": "warm.py"}}))
    (extras / "warm.py").write_text("import decimal")
    own = WithExtras(folder, {"default": BASE, "other": BASE})
    try:
        limits = [own.client.run("", policy=name)["contract"]["limits"] for name in ("default", "mine", "other")]
        assert [(each["wall_s"], each["processes"]) for each in limits] == [(2, 10), (2, 10), (5, 10)]
        assert own.client.output_of("import sys; print('decimal' in sys.modules)", policy="mine") == "True\n"
        assert described(own, "mine")["extends"] == "default"
        extras.chmod(0o777)
        (extras / "default.json").unlink()
        assert own.sbx("reload").returncode == 1
        assert own.client.run("")["contract"]["limits"]["wall_s"] == 2
    finally:
        own.stop()


def test_reload_is_for_admins_and_a_missing_image_is_no_error(start_daemon):
    own = start_daemon()
    assert refusal(own.connect(4001).call, "admin.reload").cause == "caller_not_allowed"
    own.write_policy("later", {"image": "unbuilt"})
    done = own.sbx("reload")
    assert (done.returncode, done.stdout.endswith("(see sbx policy list): later\n")) == (0, True)
    own.write_config({"drain_z": 1})
    done = own.sbx("reload")
    assert (done.returncode, "/drain_z" in done.stderr) == (1, True)


def test_lint_warns_of_dots_with_nothing_to_stand_for(folder):
    (folder / "mine.json").write_text(json.dumps({"image": "python", "preload": ["..."]}))
    assert "means nothing without /extends" in sbx("policy", "lint", folder / "mine.json").stdout
