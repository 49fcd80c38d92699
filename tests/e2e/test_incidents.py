"""An admin stops things, and everyone can see the metrics."""

import json
import os
import re
import subprocess

import pytest
from harness import BUILD, PATIENCE_S, REPOSITORY, SHIPPED, SLEEP, eventually, message_besides_cpus, refusal, sbx

POLICIES = {name: SHIPPED[name] for name in ("default", "judge", "agent")}


def test_only_admins_can(start_daemon):
    own = start_daemon(config={"admins": {"users": [4001]}})
    for method in ("admin.pause", "admin.resume", "admin.kill", "admin.block", "admin.unblock", "audit.checkpoint"):
        assert refusal(own.connect(4002).call, method).reason == "unauthorized"
    assert own.connect(4001).call("admin.pause")["paused"] is True
    assert (own.events()[-1]["type"], own.events()[-1]["caller"]["uid"]) == ("admin.pause", 4001)


def test_a_pause_starts_nothing_and_holds_across_a_restart(start_daemon):
    own = start_daemon(config={"budget": {"cpus": 1, "strict": True}})
    session = own.client.open()
    shell = session.call("process.start", argv=["sh"])
    _, running = own.client.start()
    queued = own.client.call("job.submit", job={"code": ""})
    own.client.call("admin.pause", reason="a drill")
    own.client.call("job.cancel", id=running)
    for refused in (
        refusal(own.client.run, ""),
        refusal(own.client.open),
        refusal(session.run, ""),
        refusal(session.call, "session.read", path="/etc/passwd"),
        refusal(own.client.call, "process.write", **shell, content="id\n"),
    ):
        assert (refused.reason, refused.message) == ("unavailable", "an admin has stopped admission: a drill")
    eventually(lambda: own.client.call("daemon.stats")["running"] == 0)
    assert own.client.call("daemon.stats")["queued"] == 1
    own.client.call("admin.resume")
    assert own.client.call("job.wait", **queued)["status"] == session.run("")["status"] == "ok"

    own.client.call("admin.pause")
    for damage in (None, "{"):
        own.stop()
        if damage:
            (own.state / "control/switches.json").write_text(damage)
        own.start()
        assert refusal(own.client.run, "").reason == "unavailable"
        own.client.call("admin.resume")
        assert own.client.run("")["status"] == "ok"


def test_kill_takes_exactly_what_matches(start_daemon):
    own = start_daemon(POLICIES)
    nobody = own.connect(65534)
    jobs = [
        client.start({**SLEEP, "policy": name})[1] for client in (nobody, own.client) for name in ("default", "judge")
    ]
    session = own.client.call("job.submit", job={**SLEEP, "policy": "agent"})["id"]
    for params in ({}, {"all": True, "policy": "judge"}, {"image": "absent"}):
        assert refusal(own.client.call, "admin.kill", **params).reason == "invalid_request"
    for params, killed in (
        ({"caller": "someone"}, []),
        ({"caller": "nobody", "policy": "judge"}, [jobs[1]]),
        ({"caller": 65534}, [jobs[0]]),
        ({"image": "python"}, jobs[2:]),
        ({"all": True, "reason": "a drill"}, [session]),
    ):
        assert own.client.call("admin.kill", **params)["jobs"] == killed
        for job in killed:
            eventually(lambda job=job: own.events(job)[-1].get("status") == "cancelled")
    assert (
        message_besides_cpus(own.client.call("job.wait", id=session)) == 'The job was cancelled by an admin: "a drill".'
    )


def test_a_blocked_image_runs_nothing_not_even_a_template(start_daemon):
    own = start_daemon(POLICIES)
    session = own.client.open()
    digest = own.client.run("")["contract"]["image_digest"]
    assert own.client.call("admin.block", image=digest)["jobs"] == [session.id]
    for _ in range(2):
        eventually(lambda: not own.helpers()["template"])
        for policy in ("default", "judge"):
            assert digest in refusal(own.client.run, "", policy=policy).message
        own.stop()
        own.start()
    assert own.client.run("", policy="agent")["status"] == "ok"
    own.client.call("admin.unblock", image="python")
    assert own.client.run("")["status"] == "ok"


def test_the_runbook(start_daemon, folder):
    sbx("keygen", folder / "audit")
    own = start_daemon(POLICIES, {"audit": {"key_file": str(folder / "audit.key")}})
    suspect = own.connect(65534)
    job = {"code": "open('big', 'w').write('x' * 2_000_000); print('seen')", "outputs": ["big"]}
    done = suspect.call("job.wait", **suspect.call("job.submit", job=job))
    own.client.run("")
    running, _ = suspect.start()
    runbook = (REPOSITORY / "docs/reference/operations.md").read_text().split("## In an incident")[1].split("\n## ")[0]
    script = "".join(re.findall(r"```sh\n(.*?)```", runbook, re.S))
    variables = {"SANDBOXD_SOCKET": str(own.socket), "PATH": f"{BUILD}/bin:{os.environ['PATH']}"}
    variables |= {"user": "nobody", "job": done["id"], "digest": done["contract"]["image_digest"]}
    ran = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=variables, capture_output=True, timeout=PATIENCE_S, check=False
    )
    assert ran.returncode == 0, ran.stderr

    assert suspect.answer(running)["status"] == "cancelled"
    assert own.client.run("")["status"] == "ok"
    acts = [event["type"] for event in own.events() if event["type"].startswith("admin.")]
    assert acts == ["admin.pause", "admin.kill", "admin.block", "admin.unblock", "admin.resume"]
    assert b"not yet signed: 0" in ran.stdout
    for name in ("one-job", "period"):
        assert json.loads((folder / name / done["id"] / "result.json").read_text()) == done
        assert (folder / name / done["id"] / "artifacts/big").read_text() == "x" * 2_000_000
        assert (folder / name).stat().st_mode & 0o777 == 0o700
    assert [json.loads(line) for line in (folder / "one-job/events.jsonl").open()] == own.events(done["id"])
    assert "File exists" in own.sbx("incident", "export", folder / "period", "--since", "1h").stderr
    assert "no event matches" in own.sbx("incident", "export", folder / "none", "--job", "job_none").stderr
    assert not (folder / "none").exists()


def test_metrics_count_what_happened_and_pass_promtool(start_daemon):
    own = start_daemon({**POLICIES, 'odd "\\name': {"image": "python"}})
    nobody = own.connect(65534)
    eventually(lambda: own.client.call("daemon.stats")["pools"][0]["ready"])
    results = [nobody.run("x = b'x' * (40 << 20)"), nobody.run("1 / 0")]
    own.client.run("import os; os.fork()", policy="judge")
    own.client.run("", policy='odd "\\name')
    refusal(own.client.run, "", policy="made up")
    text = own.sbx("stats", "--prometheus").stdout
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)

    values = {name.removeprefix("sandboxd_"): float(value) for name, value in re.findall(r"^(s.*) (\S+)$", text, re.M)}
    image = json.loads(sbx("image", "inspect", "python", "--image-dir", own.images).stdout)
    assert values == values | {
        'jobs_total{policy="default",status="ok"}': 1,
        'jobs_total{policy="default",status="error"}': 1,
        'jobs_total{policy="odd \\"\\\\name",status="ok"}': 1,
        'refusals_total{policy="",reason="not_found"}': 1,
        'denials_total{policy="judge",kind="syscall"}': 1,
        'queue_seconds_count{policy="default"}': 2,
        'start_seconds_bucket{policy="default",le="+Inf"}': 2,
        'peak_memory_bytes_bucket{policy="default",le="33554432"}': 1,
        f'image_size_bytes{{image="python",digest="{image["digest"]}"}}': image["size_bytes"],
    }
    assert values['pool_hits_total{policy="default"}'] >= 1
    used_s = sum(result["usage"]["cpu_ms"] for result in results) / 1000
    assert values['cpu_seconds_total{uid="65534",user="nobody"}'] == pytest.approx(used_s, abs=1e-5)
    assert 'uid="0"' in text and 'uid="0"' not in nobody.call("daemon.stats", prometheus=True)["text"]
    table = own.sbx("stats").stdout
    assert re.search(r"^jobs_total +policy default, status error +1$", table, re.M)
    assert re.search(r"^peak_memory_bytes +policy default +mean .* 99% within 64 MiB, of 2$", table, re.M)
