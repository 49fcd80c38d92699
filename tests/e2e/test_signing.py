"""Signed jobs, their keys, and deadlines."""

import base64
import hashlib
import json
import subprocess
from datetime import UTC, datetime, timedelta, timezone

import pytest
from harness import BUILD, SLEEP, eventually, hit_besides_cpus, refusal, sbx

SIGNED = {"image": "python", "require_signature": True}
PAYLOAD_TYPE = "application/vnd.sandboxd.job+json"
# securesystemslib verifies what is on its stdin, and prints its own envelope for the job in its argument.
OTHER_DSSE = f"""
import json, sys
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_pem_public_key
from securesystemslib.dsse import Envelope
from securesystemslib.signer import CryptoSigner, SSlibKey

ours = json.load(sys.stdin)
public = SSlibKey.from_crypto(load_pem_public_key(open("ci.pub", "rb").read()), ours["signatures"][0]["keyid"])
Envelope.from_dict(ours).verify([public], 1)
theirs = Envelope(sys.argv[1].encode(), "{PAYLOAD_TYPE}", {{}})
theirs.sign(CryptoSigner(load_pem_private_key(open("ci.key", "rb").read(), None)))
print(json.dumps(theirs.to_dict()))
"""


def from_now(zone=UTC, **span):
    return (datetime.now(zone) + timedelta(**span)).isoformat()


def trusting(folder, **policies):
    keys = {name: {"file": str(folder / f"{name}.pub"), "policies": listed} for name, listed in policies.items()}
    return {"trusted_keys": keys, "drain_s": 0}


@pytest.fixture
def sign(folder):
    for name in ("ci", "other"):
        assert sbx("keygen", folder / name).returncode == 0

    def sign_job(key="ci", **job):
        signed = sbx("sign", "--key", folder / f"{key}.key", "-", input=json.dumps({"code": "print(42)", **job}))
        assert signed.returncode == 0, signed.stderr
        return json.loads(signed.stdout)

    return sign_job


@pytest.fixture
def strict(start_daemon, folder, sign):
    one_at_a_time = {**SIGNED, "per_caller": {"running": 1}}
    return start_daemon({"default": one_at_a_time, "second": SIGNED}, trusting(folder, ci=["def*"]))


def test_a_signed_job_runs_and_is_audited_with_its_signer(strict, sign):
    envelope = sign()
    assert strict.client.call("job.check", envelope=envelope)["signer"]["name"] == "ci"
    result = strict.client.call("job.run", envelope=envelope)
    assert result["stdout"] == "42\n"
    signer = {"name": "ci", "key": envelope["signatures"][0]["keyid"]}
    assert result["contract"]["signer"] == strict.events(result["id"])[0]["contract"]["signer"] == signer


def test_envelopes_pass_both_ways_with_another_implementation(strict, sign, folder):
    job = json.dumps({"code": "print('>>>???')", "deadline": from_now(minutes=5), "nonce": "theirs"})
    command = [BUILD / "test-venv/bin/python", "-c", OTHER_DSSE, job]
    done = subprocess.run(command, input=json.dumps(sign()), cwd=folder, capture_output=True, text=True, check=True)
    theirs = json.loads(done.stdout)
    assert strict.client.call("job.check", envelope=theirs)["signer"]["name"] == "ci"
    url_safe = base64.urlsafe_b64encode(job.encode()).decode()
    assert url_safe != theirs["payload"]
    assert strict.client.call("job.run", envelope={**theirs, "payload": url_safe})["stdout"] == ">>>???\n"


def test_keys_of_openssl_work_even_as_windows_saves_them(start_daemon, folder):
    script = "openssl genpkey -algorithm ed25519 -out 'my key' && openssl pkey -in 'my key' -pubout -out ci.pub"
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)
    for path in (folder / "my key", folder / "ci.pub"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    own = start_daemon({"default": SIGNED}, trusting(folder, ci=["*"]))
    assert own.sbx("run", "--key", folder / "my key", "-c", "print(input())", input="piped").stdout == "piped\n"


def test_unsigned_altered_untrusted_and_expired_jobs_are_refused_and_audited(strict, sign):
    good = sign()
    altered = base64.b64encode(base64.b64decode(good["payload"]).replace(b"42", b"43", 1)).decode()
    for params, reason, field in (
        ({"job": {"code": ""}}, "unauthorized", "/envelope"),
        ({"envelope": {**good, "payload": altered}}, "unauthorized", "/envelope"),
        ({"envelope": {**good, "signatures": []}}, "unauthorized", "/envelope"),
        ({"envelope": {**good, "payloadType": "text/plain"}}, "invalid_request", "/envelope"),
        ({"envelope": sign("other")}, "unauthorized", "/envelope"),
        ({"envelope": sign(policy="second")}, "unauthorized", "/envelope"),
        ({"envelope": sign(deadline=from_now(seconds=-1))}, "expired", "/deadline"),
        ({"envelope": sign(deadline=from_now(days=8))}, "invalid_request", "/deadline"),
        ({"envelope": sign(nonce="")}, "invalid_request", "/nonce"),
        ({"envelope": sign(stdin={"upload": True})}, "policy_denied", "/stdin"),
        ({"envelope": sign(files={"f": {"upload": True, "size": 1}})}, "policy_denied", "/files/f"),
    ):
        for method in ("job.run", "job.submit"):
            refused = refusal(strict.client.call, method, **params)
            assert (refused.reason, refused.field) == (reason, field)
            event = strict.events()[-1]
            assert (event["type"], event["reason"], event["field"]) == ("job.refused", reason, field.removesuffix("/f"))
    assert refusal(strict.client.open).reason == "policy_denied"
    assert strict.client.call("job.run", envelope=good)["stdout"] == "42\n"


def test_a_job_runs_once_even_across_a_crash(strict, sign):
    envelope = sign(nonce="once")
    first = strict.client.call("job.run", envelope=envelope)["id"]
    for _ in range(2):
        for again in (envelope, sign(nonce="once", deadline=from_now(days=2))):
            refused = refusal(strict.connect(4001).call, "job.run", envelope=again)
            assert (refused.reason, refused.field, refused.data["job"]) == ("unauthorized", "/nonce", first)
            assert strict.events()[-1]["replay_of"] == first
        strict.process.kill()
        strict.process.wait()
        strict.start()
    assert strict.client.call("job.run", envelope=sign())["status"] == "ok"


def test_a_refusal_does_not_spend_the_nonce(strict, sign):
    envelope = sign()
    strict.client.call("admin.pause")
    assert refusal(strict.client.call, "job.run", envelope=envelope).reason == "unavailable"
    strict.client.call("admin.resume")
    assert strict.client.call("job.run", envelope=envelope)["status"] == "ok"


def test_a_reload_revokes_a_key_and_its_jobs_that_have_not_started(strict, sign, folder):
    strict.client.send("job.run", envelope=sign(**SLEEP), stream=True)
    strict.client.await_notification("job.output")
    queued = strict.client.call("job.submit", envelope=sign())["id"]
    strict.write_config(trusting(folder, other=["default"]))
    strict.reload()
    assert "no longer trusted" in strict.client.call("job.wait", id=queued)["message"]
    assert refusal(strict.client.call, "job.run", envelope=sign()).reason == "unauthorized"
    assert len(strict.client.call("admin.kill", key="ci")["jobs"]) == 1
    assert strict.client.call("job.run", envelope=sign("other"))["status"] == "ok"


def test_a_wrong_key_is_named_with_its_field_and_the_old_keys_stay(strict, sign, folder):
    (folder / "open.key").write_bytes((folder / "ci.key").read_bytes())
    for config, words in (
        (trusting(folder, absent=["*"]), f"/trusted_keys/absent/file: open {folder}/absent.pub"),
        ({"trusted_keys": {"a": {"file": str(folder / "ci.key"), "policies": ["*"]}}}, 'no "-----BEGIN PUBLIC KEY'),
        (trusting(folder, ci=[]), "/trusted_keys/ci/policies must list"),
        ({"store_keys": [str(folder / "ci.key")]}, f"/store_keys/0: {folder}/ci.key: it is not 32 bytes"),
        ({"audit": {"key_file": str(folder / "open.key")}}, "chmod 600"),
    ):
        strict.write_config(config)
        strict.reload()
        [problem] = strict.client.call("daemon.info")["reload_problems"]
        assert problem.startswith(f"{strict.folder}/config.json: ") and words in problem
        assert strict.client.call("job.run", envelope=sign())["status"] == "ok"


def test_a_signature_covers_large_files(strict, sign, folder):
    data = bytes(range(256)) * 12_000
    (folder / "big").write_bytes(data)
    job = {"argv": ["sh", "-c", "sha256sum big b2 -"], "stdin": {"path": "big"}}
    (folder / "job.json").write_text(json.dumps({**job, "files": {"big": {"path": "big"}, "b2": {"path": "big"}}}))
    (folder / "signed.json").write_text(sbx("sign", "--key", "ci.key", "job.json", cwd=folder).stdout)
    digest = hashlib.sha256(data).hexdigest()
    for arguments in (["--key", "ci.key", "job.json"], ["signed.json"]):
        assert strict.sbx("run", *arguments, cwd=folder).stdout.count(digest) == 3
    assert "no option or argument can change it" in strict.sbx("run", "signed.json", "x", cwd=folder).stderr

    upload = {"upload": True, "size": 4, "sha256": hashlib.sha256(b"good").hexdigest()}
    request = strict.client.send("job.run", envelope=sign(files={"f": upload}))
    asked = strict.client.await_notification("job.upload")
    strict.client.send("job.write", id=asked["id"], path="f", offset=0, content="evil")
    assert refusal(strict.client.answer, request).field == "/files/f"
    assert [event["type"] for event in strict.events(asked["id"])] == ["job.accepted", "job.finished"]


def test_keygen_replaces_no_key_and_sign_names_what_is_wrong(sign, folder):
    before = (folder / "ci.key").read_bytes()
    assert "is there already" in sbx("keygen", folder / "ci").stderr
    assert ((folder / "ci.key").read_bytes(), (folder / "ci.key").stat().st_mode & 0o777) == (before, 0o600)
    assert "BEGIN PRIVATE KEY" in sbx("sign", "--key", folder / "ci.pub", "-c", "").stderr
    assert 'did you mean "code"' in sbx("sign", "--key", folder / "ci.key", "-", input='{"cod": ""}').stderr


def test_a_deadline_ends_what_runs_and_refuses_what_waits(start_daemon):
    own = start_daemon({"default": {"image": "python", "per_caller": {"running": 1}}})
    session = own.client.open(deadline=from_now(seconds=3))
    running, _ = own.client.start({**SLEEP, "deadline": from_now(timezone(timedelta(hours=-9.5)), seconds=3)})
    assert refusal(own.client.run, "", deadline=from_now(seconds=0.2)).reason == "expired"
    result = own.client.answer(running)
    assert (result["status"], result["stdout"], hit_besides_cpus(result)) == ("timeout", "up\n", [])
    assert "reached its deadline" in result["message"]
    eventually(lambda: own.client.call("session.list")["sessions"] == [])
    assert "reached its deadline" in own.client.call("job.wait", id=session.id)["message"]
    assert own.client.run("", deadline="9999-12-31t23:59:59.123456789z")["status"] == "ok"
