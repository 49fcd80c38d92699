"""Verifying, keeping and searching the audit log."""

import base64
import hashlib
import json
import os
import shutil
import subprocess

import pytest
from harness import SHIPPED, SLEEP, Daemon, eventually, refusal, sbx

FIRST_FILE = "00000000000000000001.jsonl"


def signing(folder, **rules):
    assert sbx("keygen", folder / "audit").returncode == 0
    return {"audit": {"key_file": str(folder / "audit.key"), **rules}, "drain_s": 0}


def files_of(own):
    return sorted(own.state.glob("audit/*.jsonl"))


def rechained(lines, start):
    """What someone would write who can change the files, but has no key."""
    lines = list(lines)
    for index in range(start + 1, len(lines)):
        lines[index] = lines[index][:-66] + hashlib.sha256(lines[index - 1]).hexdigest().encode() + b'"}'
    return lines


@pytest.fixture(scope="module")
def sound(host, tmp_path_factory):
    """The lines of a signed log, and its public key."""
    folder = tmp_path_factory.mktemp("log")
    own = Daemon(folder, config=signing(folder))
    for _ in range(4):
        own.client.run("")
    own.stop()
    return own.audit_lines(), folder / "audit.pub"


@pytest.fixture
def verify(folder):
    def verify_lines(lines, *options):
        (folder / FIRST_FILE).write_bytes(b"".join(line + b"\n" for line in lines))
        verified = sbx("audit", "verify", folder, *options)
        assert verified.returncode == (0 if verified.stdout.startswith("ok") else 1)
        return verified.stdout.replace(FIRST_FILE, "").splitlines()

    return verify_lines


def changed(lines, number, old, new):
    assert old in lines[number - 1]
    return [line.replace(old, new, 1) if index == number - 1 else line for index, line in enumerate(lines)]


def test_each_kind_of_tampering_is_named_once_with_its_line(sound, verify):
    lines, key = sound
    assert verify(lines, "--key", key)[::2] == [
        "ok: events 1 to 15 form one chain",
        "signed: up to event 15; not yet signed: 0",
    ]
    for wrong, finding in (
        (changed(lines, 4, b'"ok"', b'"no"'), ":4: event 4 has been changed"),
        (changed(lines, 4, b'"seq":4', b'"seq":40'), ":4: event 4 has been changed"),
        (changed(lines, 4, lines[3][-66:-2], b"0" * 64), ":4: event 4 has been changed"),
        (changed(lines, 4, lines[3], b"junk"), ":4: event 4 has been changed"),
        (changed(lines, 4, lines[3], lines[3] + b"\r"), ":4: event 4 has been changed"),
        (changed(lines, 1, b"daemon.started", b"daemon.stopped"), ":1: event 1 has been changed"),
        (lines[:3] + lines[4:], ":4: event 4 is missing before this line"),
        (lines[:3] + lines[7:], ":4: events 4 to 7 are missing before this line"),
        (lines[2:], ":1: events 1 to 2 are missing, and no log.pruned"),
        ([*lines[:3], lines[4], lines[3], *lines[5:]], ":4: event 5 is out of order"),
        ([*lines[:3], lines[9], *lines[3:9], *lines[10:]], ":4: event 10 is out of order"),
        ([*lines[:3], *lines[4:9], lines[3], *lines[9:]], ":9: event 4 is out of order"),
        ([*lines[:6], lines[2], *lines[6:]], ":7: event 3 is repeated"),
        ([*lines[:3], b"", *lines[3:]], ":4: this line is not an event"),
    ):
        [found] = verify(wrong)
        assert found.startswith(finding)
    assert verify(lines[2:], "--partial")[0] == "ok: events 3 to 15 form one chain"


def test_a_rewritten_or_cut_log_shows_only_against_a_key_or_a_head(sound, verify, folder):
    lines, key = sound
    head = verify(lines)[1].removeprefix("head: ")
    forged = rechained(changed(lines, 4, b'"ok"', b'"no"'), 3)
    assert verify(forged)[0].startswith("ok")
    assert verify(forged, "--key", key)[0].startswith(":15: none of the keys has signed")
    assert verify(forged[:-1], "--key", key) == ["there is no checkpoint, so nothing here is signed"]
    assert verify(forged, "--head", head)[0].startswith(":15: event 15 is not the head")
    assert verify(lines[:9], "--head", head) == [":9: events 10 to 15 are missing after this line"]
    assert verify(lines, "--head", head)[0].startswith("ok")
    excuse = {"v": 1, "seq": 16, "time": "", "type": "log.pruned", "last_hash": json.loads(lines[10])["prev"]}
    beheaded = [*lines[10:], json.dumps(excuse | {"prev": head[3:]}, separators=(",", ":")).encode()]
    assert verify(beheaded)[0].startswith("ok")
    assert verify(beheaded, "--key", key)[0].startswith(":1: events 1 to 10 are missing")
    assert "holds no audit log" in sbx("audit", "verify", key.parent / "policies").stderr

    checkpoint = json.loads(lines[-1])
    (folder / "signature").write_bytes(base64.b64decode(checkpoint["signature"]))
    (folder / "message").write_text(f"sandboxd audit checkpoint 1 15 {checkpoint['prev']}")
    command = ["openssl", "pkeyutl", "-verify", "-pubin", "-inkey", key, "-rawin", "-in", "message"]
    subprocess.run([*command, "-sigfile", "signature"], cwd=folder, capture_output=True, check=True)


def test_retention_keeps_the_chain_and_the_events_of_open_jobs(start_daemon, folder):
    own = start_daemon(config=signing(folder, file_mib=0.01, max_mib=0.03, checkpoint_s=0.05))
    _, sleeper = own.client.start(SLEEP)
    for _ in range(40):
        own.client.run("")
    assert files_of(own)[0].name == FIRST_FILE and len(files_of(own)) > 4
    own.client.call("job.cancel", id=sleeper)
    eventually(lambda: own.client.run("") and len(files_of(own)) <= 4)
    eventually(lambda: own.sbx("audit", "tail", "-n", "1").stdout.split()[2] == "log.checkpoint")
    own.stop()
    verified = sbx("audit", "verify", own.state, "--key", folder / "audit.pub")
    assert verified.returncode == 0 and not verified.stdout.startswith("ok: events 1 ")
    own.start()
    own.client.call("audit.subscribe", after=0, follow=False)
    assert own.client.notifications[0]["params"]["event"]["seq"] > 1
    own.stop()
    files_of(own)[0].unlink()
    assert "no log.pruned event accounts for that" in sbx("audit", "verify", own.state).stdout


def test_files_past_retain_days_go_even_on_a_quiet_host(start_daemon):
    own = start_daemon()
    own.stop()
    os.utime(files_of(own)[0], (0, 1_000_000_000))
    own.write_config({"audit": {"retain_days": 30}})
    own.start()
    eventually(lambda: files_of(own)[0].name != FIRST_FILE)
    assert [event["type"] for event in own.events()] == ["daemon.started", "log.pruned"]
    assert sbx("audit", "verify", own.state).returncode == 0


def test_query_joins_a_jobs_events_and_shows_callers_only_their_own(start_daemon, folder):
    own = start_daemon({name: SHIPPED[name] for name in ("default", "agent")})
    nobody = own.connect(65534)
    failed = nobody.run("1 / 0")
    other = own.client.run("", policy="agent")
    between = own.events()[-1]["time"]
    digest, code = other["contract"]["image_digest"], failed["contract"]["code_sha256"]
    liar = own.client.run("pass", labels={"status": "error", "image_digest": digest, "code_sha256": code})
    session = own.client.open()
    session.run("1 / 0")
    refusal(own.client.run, "1 / 0", limits={"wall_s": 1e5})
    shutil.copytree(own.state / "audit", folder / "copy")

    def query(*options):
        found = own.sbx("audit", "query", "--json", *options).stdout
        assert found == sbx("audit", "query", "--json", "--dir", folder / "copy", *options).stdout
        assert set(found.encode().splitlines()) <= set(own.audit_lines())
        return [(event["type"], event.get("job")) for event in map(json.loads, found.splitlines())]

    def whole(result):
        return [(f"job.{name}", result["id"]) for name in ("accepted", "started", "finished")]

    assert query("--job", liar["id"]) == whole(liar)
    assert query("--caller", "nobody") == query("--caller", "65534") == whole(failed)
    assert query("--status", "error") == whole(failed)[::2]
    assert query("--status", "refused") == [("job.refused", None)]
    assert query("--image", digest[:19]) == query("--policy", "agent", "--since", "1h") == whole(other)
    assert query("--code-sha256", code) == [*whole(failed), ("session.run", session.id), ("job.refused", None)]
    assert query("--caller", "root", "--since", "2001-01-01", "--until", between) == whole(other)[:2]
    assert query("--since", between, "--status", "ok", "--policy", "default") == whole(liar)[::2]
    nobody.call("audit.subscribe", after=0, follow=False, filter={"since": "2001-01-01T00:00:00Z"})
    assert [each["params"]["event"]["job"] for each in nobody.notifications] == [failed["id"]] * 3
    assert "RFC 3339" in own.sbx("audit", "query", "--since", "yesterday").stderr

    timeline = own.sbx("audit", "show", failed["id"]).stdout
    assert timeline.startswith(f"{failed['id']} of uid 65534, user nobody, from ")
    assert [line.split()[2] for line in timeline.splitlines() if " s  job." in line] == [
        step for step, _ in whole(failed)
    ]
    assert "status: error" in timeline and f"code_sha256: {code}" in timeline
    assert "has no job" in own.sbx("audit", "show", "job_none").stderr


def test_a_query_filters_by_label_and_cause(start_daemon):
    own = start_daemon()
    odd = 'a "quoted", ü\\'
    labelled = ("--label", "run=7", "--label", f"{odd}=x=y")
    late = json.loads(own.sbx("run", "--json", *labelled, "--limit", "wall_s=0.1", "-c", "while 1: pass").stdout)["id"]
    fine = own.client.run("", labels={"run": "7"})["id"]
    own.client.run("", labels={"run": "70", "other": '","run":"7', "cause": "wall_s"})
    refusal(own.client.run, "", labels={"run": "7", "cause": "wall_s"}, limits={"wall_s": 1e6})
    refusal(own.client.run, "", policy="no name", labels={"policy": "default", "posing": "1"})
    refusal(own.client.run, "", policy="missing", labels={str(number): "x" * 200 for number in range(30)})
    assert len(own.audit_lines()[-1]) < 1000
    session = own.client.open()
    session.run("while 1: pass", wall_s=0.1)

    def found(*options):
        answers = {own.sbx("audit", "query", "--json", *options, *more).stdout for more in ((), ("--dir", own.state))}
        assert len(answers) == 1
        return [(event["type"], event.get("job")) for event in map(json.loads, answers.pop().splitlines())]

    ends = [("job.accepted", late), ("job.finished", late)]
    assert {job for _, job in found("--label", "run=7")} == {late, fine, None}
    assert found(*labelled) == [ends[0], ("job.started", late), ends[1]]
    assert found("--cause", "wall_s") == [*ends, ("session.result", session.id)]
    assert found("--cause", "wall_s", "--label", "run=7") == ends
    assert found("--cause", "over_ceiling", "--label", "run=7") == [("job.refused", None)]
    assert found("--label", "posing=1") and not found("--label", "posing=1", "--policy", "default")
    assert "cause=wall_s" in own.sbx("audit", "query", "--job", late).stdout
    for options, words in ((("--cause", "wal_s"), 'cannot be "wal_s"'), (("--label", "run"), "takes NAME=VALUE")):
        assert words in own.sbx("audit", "query", *options).stderr
