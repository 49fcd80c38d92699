"""Saving a writable filesystem when its job or session ends, and starting from it."""

import hashlib
import os
import shutil
from pathlib import Path

import pytest
from harness import WRITABLE, eventually, refusal

LOOK = r"""
cd /; find app etc opt usr/bin -printf '%p %y %m %U:%G %s %l\n' | grep -v ' d ' | sort
stat -c '%Y %h' app/old; ls -d app/empty
"""


@pytest.fixture
def own(start_daemon):
    return start_daemon({"default": WRITABLE})


def shell(client, script, source=None, **job):
    return client.run(argv=["sh", "-ec", script], **job, **({"from": source} if source else {}))


def listed(client):
    return {tuple(snapshot["names"]): snapshot for snapshot in client.call("snapshot.list")["snapshots"]}


def disks_of(own):
    return sorted(path.stem for path in (own.state / "snapshots").glob("*.disk"))


@pytest.mark.in_vm
def test_a_job_starts_from_exactly_the_files_that_were_saved(own):
    first = "mkdir -p /app/empty; echo a >/app/old; touch -d @99 /app/old; chown 7:8 /app/old; chmod 4750 /app/old; "
    first += (
        "ln /app/old /app/hard; ln -s old /app/link; rm /usr/bin/tar; echo mine >>/etc/hosts; mv /etc/ssl /opt/ssl; "
    )
    saved = shell(own.client, first + LOOK, save_as="one")
    again = shell(own.client, LOOK, "one")
    assert (again["stdout"], again["contract"]["from"]) == (saved["stdout"], saved["snapshot"])
    assert "app/old f 4750 7:8" in again["stdout"]

    second = shell(own.client, "mv /opt/ssl /app/ssl; rm /app/link; " + LOOK, "one", save_as="two")
    assert shell(own.client, LOOK, "two")["stdout"] == second["stdout"] != saved["stdout"]
    assert shell(own.client, LOOK, saved["snapshot"])["stdout"] == saved["stdout"]
    assert listed(own.client)["two",]["parent"] == saved["snapshot"]
    assert own.events(second["id"])[-1]["snapshot"] == second["snapshot"]


def test_files_are_saved_however_it_ends(own):
    for name, ending, limits in ("failed", "exit 3", {}), ("late", "sleep 25", {"wall_s": 0.5}):
        assert shell(own.client, f"echo {name} >/f; {ending}", save_as=name, limits=limits)["status"] != "ok"
    closed, drained = own.client.open(save_as="closed"), own.client.open(save_as="drained")
    closed.value_of("held = open('/f', 'w'); held.write('closed\\n'); held.flush()")
    drained.shell("echo drained >/f")
    assert closed.close()["snapshot"] == listed(own.client)["closed",]["id"]
    own.stop()
    own.start()
    for name in "failed", "late", "closed", "drained":
        assert shell(own.client, "cat /f", name)["stdout"] == f"{name}\n"


def test_settings_are_kept_and_inherited_and_never_logged(own):
    settings = {"env": {"WORD": "hush-hush", "PATH": "/usr/bin"}, "user": "nobody", "cwd": "/tmp", "cmd": ["bash"]}
    shell(own.client, "true", save_as="set", save_settings=settings)
    show = "echo $WORD $PATH $(whoami) $PWD"
    assert shell(own.client, show, "set", save_as="child")["stdout"] == "hush-hush /usr/bin nobody /tmp\n"
    assert listed(own.client)["child",]["settings"] == settings
    assert (
        shell(own.client, show, "child", env={"WORD": "own"}, user="root", cwd="/")["stdout"] == "own /usr/bin root /\n"
    )
    assert b"hush-hush" not in b"".join(own.audit_lines())


def test_cells_share_a_snapshots_disk(own):
    shell(own.client, "head -c 8M /dev/urandom >/big; head -c 8M /dev/zero >/gone; rm /gone", save_as="base")
    assert 8 <= listed(own.client)["base",]["bytes"] >> 20 < 10
    sessions = [own.client.open(**{"from": "base"}) for _ in range(3)]
    assert len({session.shell("sha256sum /big")["stdout"] for session in sessions}) == 1
    files = [Path(f"/sys/block/{name}/loop/backing_file").read_text() for name in own.disks()]
    assert sum(".disk" in file for file in files) == 1


def test_deleting_breaks_nothing_that_stands_on_it(own):
    client = own.client
    base = shell(client, "echo base >/f", save_as="base")["snapshot"]
    child = shell(client, "echo child >>/f", "base", save_as="child")["snapshot"]
    client.call("snapshot.name", snapshot="base", name="alias")
    assert client.call("snapshot.delete", snapshot="base") == {"snapshot": base, "deleted": False, "name": "base"}
    assert client.call("snapshot.delete", snapshot="alias")["deleted"]
    assert refusal(shell, client, "true", base).cause == "no_such_snapshot"
    own.stop()
    own.start()
    client = own.client
    assert (list(listed(client)), disks_of(own)) == ([("child",)], [base, child])
    session = client.open(**{"from": "child"})
    client.call("snapshot.delete", snapshot=child)
    assert session.shell("cat /f")["stdout"] == "base\nchild\n"
    session.close()
    eventually(lambda: os.listdir(own.state / "snapshots") == [])
    assert [event["type"] for event in own.events()].count("snapshot.deleted") == 3


def test_only_a_name_keeps_a_snapshot(start_daemon):
    own = start_daemon({"default": {**WRITABLE, "snapshots": {"retain_s": 1.5}}})
    step = shell(own.client, "true", save_as="cache-step")["snapshot"]
    kept = shell(own.client, "true", "cache-step", save_as="kept")["snapshot"]
    shell(own.client, "true", save_as="cache-unused")
    shell(own.client, "true", save_as="moved")
    moved = shell(own.client, "true", save_as="moved")["snapshot"]
    eventually(lambda: disks_of(own) == [step, kept, moved])
    assert list(listed(own.client)) == [("cache-step",), ("kept",), ("moved",)]


def test_a_snapshot_is_its_callers_and_its_policys(start_daemon):
    confidential = {**WRITABLE, "max_classification": "confidential"}
    policies = {
        "default": confidential,
        "other": confidential,
        "lower": {**WRITABLE, "snapshots": {"from_policies": ["def*"]}},
        "narrow": {**confidential, "images": [], "snapshots": {"from_policies": ["*"]}},
        "none": {**WRITABLE, "snapshots": None},
        "held": {**WRITABLE, "approve": ["outputs"]},
    }
    own = start_daemon(policies)
    owner, stranger = own.connect(4001), own.connect(4002)
    snapshot = shell(owner, "true", save_as="mine", image="agent", classification="confidential")["snapshot"]
    assert shell(owner, "true", "mine")["contract"]["classification"] == "confidential"
    for wanted in "mine", snapshot:
        assert refusal(shell, stranger, "true", wanted).cause == "no_such_snapshot"
        assert refusal(stranger.call, "snapshot.delete", snapshot=wanted).cause == "no_such_snapshot"
        assert refusal(stranger.call, "snapshot.name", snapshot=wanted, name="x").cause == "no_such_snapshot"
        assert refusal(shell, own.client, "true", wanted).cause == "no_such_snapshot"
    assert (listed(stranger), list(listed(own.client))) == ({}, [("mine",)])
    causes = {
        name: refusal(shell, owner, "true", "mine", policy=name).cause for name in ("other", "lower", "narrow", "none")
    }
    assert causes == {
        "other": "not_in_policy",
        "lower": "classification",
        "narrow": "no_such_image",
        "none": "not_in_policy",
    }
    assert refusal(shell, owner, "true", save_as="x", policy="held").field == "/save_as"
    assert own.client.call("snapshot.delete", snapshot=snapshot)["deleted"]


def test_a_name_is_resolved_when_the_job_is_accepted(start_daemon):
    own = start_daemon(
        {"default": WRITABLE, "asked": {**WRITABLE, "approve": ["run"], "snapshots": {"from_policies": ["*"]}}}
    )
    caller = own.connect(4001)
    first = shell(caller, "echo first >/f", save_as="name")["snapshot"]
    job = caller.call("job.submit", job={"argv": ["cat", "/f"], "from": "name", "policy": "asked"})["id"]
    shell(caller, "echo second >/f", save_as="name")
    own.stop()
    own.start()
    eventually(lambda: own.client.call("approval.list")["approvals"])
    shown = own.client.call("approval.show", id=job)
    assert first in str(shown)
    own.client.call("approval.decide", id=job, allow=True, sha256=shown["sha256"])
    assert own.client.call("job.wait", id=job)["stdout"] == "first\n"


def test_the_quota_keeps_earlier_snapshots_whole(start_daemon):
    own = start_daemon({"default": {**WRITABLE, "snapshots": {"max_mib": 8}}})
    kept = shell(own.client, "head -c 5M /dev/zero >/a", save_as="name")["snapshot"]
    over = shell(own.client, "head -c 5M /dev/zero >/b; echo ran", save_as="name")
    assert (over["status"], over["cause"], over["stdout"]) == ("sandbox_error", "snapshots_full", "ran\n")
    assert (listed(own.client)["name",]["id"], disks_of(own)) == (kept, [kept])
    assert shell(own.connect(4001), "head -c 5M /dev/zero >/b", save_as="name")["status"] == "ok"


def test_a_job_cannot_hide_its_failure_by_filling_the_quota(start_daemon):
    own = start_daemon({"default": {**WRITABLE, "snapshots": {"max_mib": 1}}})
    result = shell(own.client, "head -c 2M /dev/zero >/a", save_as="name", cases=[{"expect": "42"}])
    assert (result["status"], result["cause"], "snapshot" in result) == ("error", "wrong_answer", False)
    assert "its files were not saved" in result["message"] and "snapshots.max_mib" in result["message"]


def test_one_callers_settings_are_bounded_together(own):
    settings = {"cmd": ["x" * 100_000] * 5}
    causes = [shell(own.client, "true", save_as=f"n{n}", save_settings=settings).get("cause") for n in range(17)]
    assert causes == [None] * 16 + ["snapshots_full"]
    own.stop()
    own.start()
    assert shell(own.client, "true", save_as="more", save_settings=settings)["cause"] == "snapshots_full"
    assert shell(own.connect(4001), "true", save_as="other", save_settings=settings)["status"] == "ok"


def test_the_kernel_mounts_no_disk_that_the_supervisor_could_have_written(own):
    snapshot = shell(own.client, "echo whole >/f", save_as="name")["snapshot"]
    disk = own.state / "snapshots" / f"{snapshot}.disk"
    before = hashlib.sha256(disk.read_bytes()).digest()
    assert shell(own.client, "cat /f", "name", limits={"disk_mib": 9})["stdout"] == "whole\n"
    assert hashlib.sha256(disk.read_bytes()).digest() == before
    os.chown(disk, disk.parent.stat().st_uid, 0)
    assert "must belong to root" in shell(own.client, "cat /f", "name", limits={"disk_mib": 10})["message"]
    os.chown(disk, 0, 0)
    with disk.open("r+b") as file:
        file.seek(1024 + 0x3A)
        file.write(b"\0")  # as after an unclean unmount
    assert shell(own.client, "cat /f", "name", limits={"disk_mib": 11})["stdout"] == "whole\n"
    assert disk.stat().st_gid != 0  # e2fsck's


def test_what_a_crash_left_half_made_goes_and_a_later_format_stays(own):
    snapshot = shell(own.client, "true", save_as="name")["snapshot"]
    own.stop()
    folder = own.state / "snapshots"
    kept = {path.name for path in folder.iterdir()} | {"snapshot_2.json", "snapshot_2.disk"}
    for name in "snapshot_1.disk", "snapshot_1.json.draft", "snapshot_2.disk":
        (folder / name).touch()
    shutil.copy(folder / f"{snapshot}.json", folder / "snapshot_2.json")
    (folder / "snapshot_2.json").write_text((folder / "snapshot_2.json").read_text().replace('"v":1', '"v":2'))
    own.start()
    assert ({path.name for path in folder.iterdir()}, list(listed(own.client))) == (kept, [("name",)])
    assert "snapshot_2.json" in own.log()
