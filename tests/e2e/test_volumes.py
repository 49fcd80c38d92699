"""Storage that outlives its cells, under a read-only root and a writable one."""

import json

import pytest
from harness import SHIPPED, WRITABLE, eventually, refusal

VOLUMES = {"notes": {"size_mib": 8}, "common": {"size_mib": 16, "scope": "shared"}}
READ_ONLY = {**SHIPPED["default"], "volumes": VOLUMES, "max_classification": "confidential"}


@pytest.fixture
def own(start_daemon):
    return start_daemon({"default": READ_ONLY, "writable": {**WRITABLE, "volumes": VOLUMES}})


def shell(client, script, volume="notes", **job):
    return client.run(argv=["sh", "-ec", f"cd /volumes/{volume}; {script}"], volumes=[volume], **job)


def listed(client):
    return {(each["policy"], each["volume"]): each for each in client.call("volume.list")["volumes"]}


@pytest.mark.in_vm
@pytest.mark.parametrize("policy", ["default", "writable"])
def test_a_volume_keeps_its_files_across_cells_and_a_crash_and_holds_only_its_size(own, policy):
    first = shell(own.client, "ls -A; mkdir d; echo one >d/f; chmod 700 d", policy=policy)
    assert (first["status"], first["stdout"], first["contract"]["volumes"]) == ("ok", "", ["notes"])
    own.client.open(volumes=["notes"], policy=policy).shell("echo two >>/volumes/notes/d/f")
    own.crash()
    own.start()
    full = shell(own.client, "cat d/f; head -c 20M /dev/zero >big || stat -c %s big", policy=policy)
    *lines, size = full["stdout"].split()
    assert (lines, 7 << 20 < int(size) < 9 << 20, "No space left" in full["stderr"]) == (["one", "two"], True, True)
    assert own.client.run(argv=["ls", "/volumes/notes"], policy=policy)["status"] == "error"


def test_a_volume_that_the_host_left_unclean_is_checked_first(own):
    session = own.client.open(volumes=["notes"])
    session.value_of("import os; f = open('/volumes/notes/f', 'w'); f.write('synced'); f.flush(); os.fsync(f.fileno())")
    (disk,) = (own.state / "volumes").glob("*.disk")
    while_mounted = disk.read_bytes()
    own.stop()
    eventually(lambda: not own.disks())
    disk.write_bytes(while_mounted)
    own.start()
    assert shell(own.client, "cat f")["stdout"] == "synced"
    assert disk.stat().st_gid != 0  # e2fsck's


def test_one_cell_writes_at_a_time_and_others_pass_the_one_that_waits(own):
    first, second = own.connect(4001), own.connect(4002)
    session = first.open(volumes=["common"])
    waiting = second.call("job.submit", job={"argv": ["cat", "/volumes/common/f"], "volumes": ["common"]})["id"]
    assert shell(second, "echo passed")["stdout"] == "passed\n"
    assert [job.get("waiting_for") for job in second.call("job.list")["jobs"] if job["id"] == waiting] == ["volume"]
    assert listed(second)["default", "common"]["in_use"]
    assert refusal(own.client.call, "volume.delete", policy="default", volume="common").cause == "volume_in_use"
    session.shell("umask 077; echo last >/volumes/common/f")
    session.close()
    assert second.call("job.wait", id=waiting)["stdout"] == "last\n"


def test_a_volume_is_its_callers_and_its_policys(own):
    owner, stranger = own.connect(4001), own.connect(4002)
    shell(owner, "echo mine >f")
    shell(owner, "true", "common")
    assert list(listed(stranger)) == [("default", "common")]
    assert refusal(stranger.call, "volume.delete", policy="default", volume="notes", uid=4001).cause == "no_such_volume"
    assert refusal(owner.call, "volume.delete", policy="default", volume="common").cause == "caller_not_allowed"
    assert (shell(stranger, "ls")["stdout"], shell(owner, "ls", policy="writable")["stdout"]) == ("", "")
    assert refusal(shell, owner, "true", "other").field == "/volumes/0"
    assert "(shared)" in own.sbx("volume", "list").stdout
    assert own.sbx("volume", "rm", "notes", "--uid", "4001").stdout == "notes removed\n"
    assert shell(owner, "ls")["stdout"] == ""
    assert owner.call("volume.delete", policy="default", volume="notes")["uid"] == 4001
    assert own.sbx("exec", "--volume", "notes", "--", "ls", "/volumes").stdout == "notes\n"
    assert [event["uid"] for event in own.events() if event["type"] == "volume.deleted"] == [4001, 4001]


def test_a_volume_carries_the_highest_classification_that_went_into_it(own):
    assert shell(own.client, "true")["contract"]["classification"] == "internal"
    shell(own.client, "true", classification="confidential")
    own.stop()
    own.start()
    assert shell(own.client, "true", classification="public")["contract"]["classification"] == "confidential"
    own.write_policy("default", {**READ_ONLY, "max_classification": "internal"})
    own.write_policy("high", {**READ_ONLY, "max_classification": "regulated"})
    own.reload()
    assert refusal(shell, own.client, "true").cause == "classification"
    assert refusal(shell, own.client, "true", policy="high", classification="regulated").cause == "classification"


def test_a_record_of_a_later_format_keeps_its_volume_shut_and_whole(own):
    shell(own.client, "true")
    own.stop()
    (record,) = (own.state / "volumes").glob("*.json")
    later = json.dumps({**json.loads(record.read_text()), "v": 2})
    record.write_text(later)
    own.start()
    assert (refusal(shell, own.client, "true").cause, record.read_text()) == ("storage_failed", later)


def test_a_volume_is_in_no_snapshot_and_stays_through_a_restore(own):
    session = own.client.open(policy="writable", volumes=["notes"], save_as="end")
    snapshot = session.call("session.snapshot")["snapshot"]
    session.shell("echo kept >/volumes/notes/f; touch /undone")
    session.call("session.restore", snapshot=snapshot)
    assert session.shell("cat /volumes/notes/f; ls /undone")["stdout"] == "kept\n"
    session.close()
    assert own.client.output_of(argv=["ls", "/volumes"], policy="writable", **{"from": "end"}) == ""


def test_a_session_with_a_volume_whose_restore_fails_is_saved_as_it_was(own):
    session = own.client.open(policy="writable", volumes=["notes"], save_as="end")
    snapshot = session.call("session.snapshot")["snapshot"]
    session.shell("echo work >/f")
    (own.state / "snapshots" / f"{snapshot}.disk").chmod(0o666)
    restoring, behind = session.send("session.restore", snapshot=snapshot), session.send("session.run", code="1")
    session.send("session.interrupt")
    assert refusal(own.client.answer, restoring).cause == "setup_failed"
    assert own.client.answer(behind)["status"] != "ok"
    assert '"from": "end"' in own.client.call("job.wait", id=session.id)["message"]
    assert own.client.output_of(argv=["cat", "/f"], policy="writable", **{"from": "end"}) == "work\n"


def test_a_volume_gives_no_way_round_a_ban_on_native_code(start_daemon):
    own = start_daemon({"default": {**READ_ONLY, "allow": {"native_code": False}}, "open": READ_ONLY})
    endings = [shell(own.client, "cp /bin/true .; ./true", policy=name)["exit_code"] for name in ("default", "open")]
    assert endings == [126, 0]
