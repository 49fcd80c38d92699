"""A full disk or an operator's accident loses nothing in silence."""

import errno
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import IMAGES, PATIENCE_S, SLEEP, eventually, refusal, sbx

PLAIN = {"image": "python"}
AWAIT_GO = "import os, time\nwhile not os.path.exists('/data/gate/go'): time.sleep(0.01)\n"


@pytest.fixture
def small_disk(start_daemon, folder):
    """A daemon whose state is on a small disk that outlasts it, and the path by which tests reach that."""
    own = start_daemon(
        {"default": {**PLAIN, "max_limits": {"memory_mib": 8192}, "datasets": {"gate": {"path": str(folder)}}}}
    )
    own.stop()
    script = 'mount -t tmpfs -o size=1m,mode=755 none "$0" && echo && exec cat'
    command = ["unshare", "--mount", "sh", "-c", script, own.state]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        own.wrapper = ["nsenter", "--target", str(holder.pid), "--mount"]
        own.start()
        yield own, Path(f"/proc/{holder.pid}/root{own.state}")


@pytest.mark.parametrize("then", ["crash", "shutdown"])
def test_a_result_that_met_a_full_disk_is_stored_once_there_is_room(small_disk, folder, then):
    own, state = small_disk
    code = AWAIT_GO + "print('x' * 100_000); open('out', 'w').write('y' * 50_000)"
    job = own.client.call("job.submit", job={"code": code, "outputs": ["out"], "datasets": ["gate"]})["id"]
    eventually(lambda: b'"job.started"' in next(state.glob("audit/*.jsonl")).read_bytes())
    with pytest.raises(OSError, match=str(errno.ENOSPC)):
        (state / "filler").write_bytes(bytes(2 << 20))
    (folder / "go").touch()
    eventually(lambda: own.client.call("daemon.stats")["store"]["jobs"])
    eventually(lambda: "results that wait in memory: 1" in own.sbx("doctor").stdout)
    assert refusal(own.client.call, "job.submit", job={"code": ""}).cause in ("storage_failed", "audit_failed")

    (state / "filler").unlink()
    if then == "crash":
        eventually(lambda: (state / "store" / job / "record.json").exists())
        own.crash()
    own.stop()
    own.start()
    result = own.client.call("job.wait", id=job)
    assert (result["status"], result["stdout_bytes"]) == ("ok", 100_001)
    assert own.client.call("artifact.read", id=job, path="out")["content"] == "y" * 50_000
    assert [entry["id"] for entry in own.client.call("job.list")["jobs"]] == [job]


def test_a_queued_job_waits_while_the_audit_log_cannot_be_written(small_disk):
    own, state = small_disk
    _, blocker = own.client.start({**SLEEP, "limits": {"memory_mib": 8192}})
    job = own.client.call("job.submit", job={"code": ""})["id"]
    with pytest.raises(OSError, match=str(errno.ENOSPC)):
        (state / "filler").write_bytes(bytes(2 << 20))
    # The log's last page still has room for some refusals.
    eventually(lambda: refusal(own.client.run, "", policy="none") and "cannot be written" in own.log())
    own.client.send("job.cancel", id=blocker)
    eventually(lambda: [each.get("waiting_for") for each in own.client.call("job.list")["jobs"]] == ["audit_log"])

    (state / "filler").unlink()
    eventually(lambda: own.client.call("job.list")["jobs"][0]["status"] == "ok")
    assert job.encode() in next(state.glob("audit/*.jsonl")).read_bytes().splitlines()[-1]


def test_a_stored_file_that_is_cut_or_gone_is_named(start_daemon):
    own = start_daemon()
    names = ["cut", "grown", "gone", "whole"]
    code = f"for name in {names}: open(name, 'w').write('x' * 500_000)"
    job = own.client.call("job.wait", **own.client.call("job.submit", job={"code": code, "outputs": names}))["id"]
    stored = own.state / "store" / job
    paths = {name: stored / hashlib.sha256(name.encode()).hexdigest() for name in names}
    os.truncate(paths["cut"], 1000)
    os.truncate(paths["grown"], 500_001)
    paths["gone"].unlink()
    os.truncate(stored / "result.json", 10)
    for restarts in (False, True):
        if restarts:
            own.stop()
            own.start()
        for name in names[:3]:
            refused = refusal(own.client.call, "artifact.read", id=job, path=name, length=10)
            assert refused.cause == "storage_failed" and f'"{name}" of {job}' in refused.message
        assert own.client.call("artifact.read", id=job, path="whole")["size"] == 500_000
        assert refusal(own.client.call, "artifact.read", id=job, path="other").cause == "no_such_artifact"
        refused = refusal(own.client.call, "job.wait", id=job)
        assert refused.cause == "storage_failed" and f"the result of {job}" in refused.message
    shutil.rmtree(stored)
    assert refusal(own.client.call, "job.wait", id=job).cause == "storage_failed"


@pytest.mark.parametrize("accident", ["removed", "replaced", "moved"])
def test_the_loss_of_the_stores_folder_is_named(start_daemon, accident):
    own = start_daemon()
    assert "state folder" not in own.sbx("doctor").stdout
    if accident == "moved":
        (own.state / "store").rename(own.state / "store.old")
    else:
        (own.state / "store").rmdir()
    if accident == "replaced":
        (own.state / "store").mkdir()
    examined = own.sbx("doctor")
    assert examined.returncode == 1 and '"store" in the daemon\'s state folder has been removed' in examined.stdout
    refused = refusal(own.client.call, "job.submit", job={"code": ""})
    assert refused.cause == "storage_failed" and "restart the daemon" in refused.message
    own.stop()
    own.start()
    assert own.client.call("job.wait", **own.client.call("job.submit", job={"code": ""}))["status"] == "ok"


def test_a_queued_job_runs_though_its_image_is_removed_and_then_lets_it_go(start_daemon, folder):
    entry = (IMAGES / "python").readlink()
    subprocess.run(["cp", "-a", IMAGES / entry, IMAGES / "python", folder], check=True, timeout=PATIENCE_S)
    own = start_daemon({"default": PLAIN, "unused": PLAIN}, {"budget": {"cpus": 1, "strict": True}}, images=folder)
    _, blocker = own.client.start()
    job = own.client.call("job.submit", job={"code": "import decimal; print(decimal.Decimal(1))", "policy": "unused"})
    assert sbx("image", "rm", "python", "--image-dir", folder).returncode == 0
    assert refusal(own.client.run, "", policy="unused").reason == "unavailable"
    own.client.call("job.cancel", id=blocker)
    assert own.client.call("job.wait", **job)["stdout"] == "1\n"

    [leftover] = folder.glob(".removed-*")
    eventually(lambda: subprocess.run(["flock", "--nonblock", leftover, "true"], check=False).returncode == 0)
