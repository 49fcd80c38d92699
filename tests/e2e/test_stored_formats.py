"""What each version of each format stored still opens. These samples are written as the docs say, and never change."""

import base64
import hashlib
import json
import os
import subprocess
import time

import pytest
from harness import WRITABLE, eventually, refusal, sbx

JOB = "job_06637afb9521a773427377ebbca4c399"
LOG_1 = (
    '{"v":1,"seq":1,"time":"2026-01-01T00:00:00.000000Z","type":"job.accepted","job":"job_open",'
    f'"caller":{{"uid":7,"user":null}},"prev":"{"0" * 64}"}}'
)
RECORD_1 = {"v": 1, "caller": 0, "expires_unix_ms": 4_000_000_000_000, "bytes": 4, "summary": {"id": JOB}}
SUBMISSION_1 = {
    "v": 1,
    "caller": {"uid": 7, "user": None, "groups": ["7"]},
    "accepted": "2026-01-01T00:00:00.000000Z",
    "retain_s": 3600,
    "labels": {"a": "b"},
    "contract": {"policy": "default", "classification": "internal"},
}


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def test_an_audit_log_and_a_stored_job(start_daemon):
    own = start_daemon()
    own.stop()
    (own.state / "audit/00000000000000000001.jsonl").write_text(LOG_1 + "\n")
    (own.state / "control/audit-head").unlink()  # which is of the log that was replaced
    stored = own.state / "store" / JOB
    stored.mkdir()
    os.chown(stored, stored.parent.stat().st_uid, -1)
    (stored / "record.json").write_text(json.dumps(RECORD_1))
    (stored / "result.json").write_text('{"status":"ok"}')
    (stored / sha256("out/a.txt")).write_text("kept")
    own.start()

    lost = own.events("job_open")[-1]
    assert (lost["type"], lost["seq"], lost["prev"], lost["caller"]["uid"]) == ("job.lost", 2, sha256(LOG_1), 7)
    assert own.client.call("job.wait", id=JOB) == {"status": "ok"}
    assert own.client.call("artifact.read", id=JOB, path="out/a.txt")["content"] == "kept"


def test_a_submitted_job_that_waits_or_was_running_and_a_record_with_sizes(start_daemon):
    own = start_daemon()
    own.stop()
    (own.state / "audit/00000000000000000001.jsonl").write_text(LOG_1 + "\n")
    for job, files in {
        "job_open": {"submission.json": SUBMISSION_1, "request.json": {"job": {"code": "print(6 * 7)"}}},
        "job_running": {"submission.json": SUBMISSION_1},
        "job_later": {"submission.json": {**SUBMISSION_1, "v": 2}},
        JOB: {"record.json": {**RECORD_1, "artifacts": [{"name": sha256("a"), "size": 2}]}, sha256("a"): 1},
    }.items():
        (own.state / "store" / job).mkdir()
        for name, content in files.items():
            (own.state / "store" / job / name).write_text(json.dumps(content))
    os.chown(own.state / "store", 0, 0)  # so that the next start hands all of it over
    own.start()

    caller = own.connect(7)
    assert caller.call("job.wait", id="job_open")["stdout"] == "42\n"
    lost = caller.call("job.wait", id="job_running")
    assert (lost["cause"], lost["labels"], lost["contract"]) == ("daemon_lost", {"a": "b"}, SUBMISSION_1["contract"])
    assert {job["accepted"] for job in caller.call("job.list")["jobs"]} == {SUBMISSION_1["accepted"]}
    assert os.listdir(own.state / "store/job_later") == ["submission.json"]
    assert refusal(own.client.call, "artifact.read", id=JOB, path="a").cause == "storage_failed"


def test_an_encrypted_job(start_daemon, folder):
    (folder / "store.key").write_bytes(base64.b64encode(b"k" * 32))
    (folder / "store.key").chmod(0o600)
    own = start_daemon(config={"store_keys": [str(folder / "store.key")]})
    own.stop()
    stored = own.state / "store" / JOB
    stored.mkdir()
    os.chown(stored, stored.parent.stat().st_uid, -1)
    key = sha256("sandboxd store key " + "k" * 32)[:16]
    (stored / "record.json").write_text(json.dumps({**RECORD_1, "v": 2, "key": key, "undelivered": ["", sha256("a")]}))
    for name, sealed in (
        ("result.json", "c3Nzc3Nzc3Nzc3Nzc3Nzc4DifDXZkJRSt7FyOWlSitq5FS8RPtLIfl77+Ll+f1k="),
        (sha256("a"), "c3Nzc3Nzc3Nzc3Nzc3Nzc5ClfzUlUhrBvcv2FzQrLjdUBifk"),
    ):
        (stored / name).write_bytes(base64.b64decode(sealed))
    own.start()

    assert own.client.call("job.wait", id=JOB) == {"status": "ok"}
    assert own.client.call("artifact.read", id=JOB, path="a")["content"] == "kept"
    assert refusal(own.client.call, "job.wait", id=JOB).reason == "not_found"


def test_switches_and_nonces(start_daemon, folder):
    sbx("keygen", folder / "ci")
    own = start_daemon(config={"trusted_keys": {"ci": {"file": str(folder / "ci.pub"), "policies": ["*"]}}})
    own.stop()
    switches = {"paused": True, "reason": "a drill", "blocked_images": ["sha256:" + "0" * 64]}
    (own.state / "control/switches.json").write_text(json.dumps({"v": 1, **switches}))
    hour, mark = int(time.time() / 3600), sha256("default\0once")[:32]
    (own.state / f"control/nonces-v1-{hour}").write_text(f"{mark} {JOB}\nhalf a line")
    (own.state / f"control/nonces-v1-{hour - 2}").write_text("")
    os.chown(own.state / "control", 0, 0)  # so that the next start hands all of it over
    own.start()

    assert own.client.call("daemon.info")["admission"] == switches
    envelope = json.loads(sbx("sign", "--key", folder / "ci.key", "-", input='{"code": "", "nonce": "once"}').stdout)
    assert refusal(own.client.call, "job.run", envelope=envelope).data["job"] == JOB
    eventually(lambda: len(list(own.state.glob("control/nonces-*"))) == 1)


@pytest.mark.in_vm
def test_a_layer(start_daemon):
    own = start_daemon({"default": {"image": "python", "packages": {"allow": ["old"], "wheels": "/gone"}}})
    contract = own.client.call("job.check", job={"code": ""})
    own.stop()
    key = sha256(f'["{contract["image_digest"]}","","/gone",1024,["old"]]')
    site = own.state / f"layers/{key}/root/lib/python{contract['python'].rpartition('.')[0]}/site-packages"
    site.mkdir(parents=True)
    (site / "old.py").write_text("print('cached')")
    record = {"v": 1, "key": key, "packages": ["old==1"], "bytes": 4096}
    (own.state / f"layers/{key}/layer.json").write_text(json.dumps(record))
    own.start()

    result = own.client.run("import old", packages=["old"])
    assert (result["stdout"], result["contract"]["packages"]) == ("cached\n", ["old==1"])


def test_snapshots_and_a_volume(start_daemon, folder):
    own = start_daemon({"default": {**WRITABLE, "volumes": {"notes": {"size_mib": 8}}}})
    digest = own.client.call("image.list", policy="default", image="python")["images"][0]["digest"]
    own.stop()
    common = {"v": 1, "policy": "default", "caller": {"uid": 0, "user": "root"}, "classification": "internal"}
    common["created"] = "2026-01-01T00:00:00.000000Z"
    snapshot = {**common, "job": JOB, "image_digest": digest, "bytes": 1, "retain_s": 3600, "settings": {"cwd": "/"}}
    first, second, third = (f"snapshot_{number:032x}" for number in (1, 2, 3))
    volume = "volumes/volume_" + sha256("default/notes/0")[:32]
    for path, record in {
        f"snapshots/{first}.hidden": {**snapshot, "id": first, "parent": None, "base": None},
        f"snapshots/{second}.json": {**snapshot, "id": second, "parent": first, "base": first},
        f"snapshots/{sha256('0/named')}.name": {"v": 1, "caller": {"uid": 0}, "name": "named", "snapshot": second},
        f"snapshots/{third}.promise": {**snapshot, "id": third, "parent": second, "base": second, "name": "crashed"},
        f"{volume}.json": {**common, "volume": "notes", "scope": "caller", "size_mib": 8},
    }.items():
        (own.state / path).write_text(json.dumps(record))
        os.chown(own.state / path, (own.state / "snapshots").stat().st_uid, -1)
    disks = [f"snapshots/{first}", f"snapshots/{second}", f"snapshots/{third}.live", volume]
    for disk, name in zip(disks, ["upper/a", "upper/b", "upper/c", "files/d"], strict=True):
        content, file = folder / name[-1], own.state / f"{disk}.disk"
        (content / name).parent.mkdir(parents=True)
        (content / name).write_text(name[-1])
        file.touch(0o600)
        subprocess.run(["mke2fs", "-q", "-t", "ext4", "-b", "4096", "-d", content, file, "16M"], check=True)
    own.start()
    assert own.client.output_of(argv=["cat", "a", "b"], **{"from": "named"}) == "ab"
    reading = {"argv": ["cat", "a", "b", "c", "/volumes/notes/d"], "from": "crashed", "volumes": ["notes"]}
    assert own.client.output_of(**reading) == "abcd"


def test_an_image(folder):
    words = ["sandboxd image 1", "3.11.2", "/bin/python3", "x86_64", "1", "deb", "python3", "3.11"]
    words += [".", "16877", "0", "0", "", "./a", "33188", "0", "0", sha256("text"), "./b", "41471", "0", "0", "a"]
    digest = sha256("".join(word + "\0" for word in words))
    image = folder / f"sha256-{digest}"
    (image / "root").mkdir(parents=True)
    (image / "root/a").write_text("text")
    (image / "root/b").symlink_to("a")
    manifest = {"v": 1, "name": "old", "digest": f"sha256:{digest}", "created": "2026-01-01T00:00:00.000000Z"}
    manifest |= {"size_bytes": 4, "python": "3.11.2", "interpreter": "/bin/python3", "architecture": "x86_64"}
    manifest |= {"packages": [{"kind": "deb", "name": "python3", "version": "3.11"}]}
    (image / "manifest.json").write_text(json.dumps(manifest))
    (folder / "old").symlink_to(image.name)

    assert sbx("image", "verify", "old", "--image-dir", folder).stdout == f"old@sha256:{digest} ok\n"
