"""Undo, branches, attaching and volumes."""

import asyncio
import subprocess
import sys

import pytest
import sandboxd
from harness import PATIENCE_S, REPOSITORY, WRITABLE


def open_sessions(client):
    return [each["id"] for each in client.call("session.list")["sessions"]]


def test_a_snapshot_keeps_the_variables_and_a_restore_only_the_files(client):
    with client.session(policy="environment", files={"state": "good"}) as session:
        session.run("x = 42")
        snapshot = session.snapshot("undo")
        assert session.run("open('state', 'w').write('bad'); x").value == {"text/plain": "42"}
        sleeper = session.start(["sleep", "25"])
        session.restore("undo")
        assert (session.read("state"), session.contract["from"]) == (b"good", snapshot)
        assert session.run("x").exception.type == "NameError"
        assert sleeper.wait().cause == "session_restored"
    client.delete_snapshot(snapshot)


def test_branches_go_their_own_ways_outlive_their_parent_and_leave_no_snapshot(client):
    with client.session(policy="environment", files={"state": "shared "}, env={"A": "a"}) as parent:
        own = parent.snapshot()
        before = client.snapshots()
        with pytest.raises(sandboxd.InvalidRequest):
            parent.fork(0)
        first, second = parent.fork(2)
    with first, second:
        assert first.exec(["sh", "-c", "echo $A >>state; cat state"]).stdout == "shared a\n"
        assert second.read("state") == b"shared "
        with first.fork(1)[0] as twig:
            assert twig.read("state") == b"shared a\n"
    assert client.snapshots() == before
    client.delete_snapshot(own)


@pytest.mark.tiers
def test_under_gvisor_variables_come_back_and_go_into_branches(start_daemon):
    client = sandboxd.Client(start_daemon({"default": {**WRITABLE, "isolation": "gvisor"}}).address)

    def x_in(session):
        return session.run("print(globals().get('x'))").stdout.strip()

    with client.session(files={"state": "good"}) as session:
        session.run("x = 42")
        snapshot = session.snapshot(memory=True)
        assert [each["memory"] for each in client.snapshots()] == [True]
        assert (session.restore(snapshot, memory=False), x_in(session)) == (False, "None")
        assert (session.restore(snapshot), x_in(session), session.contract["from_memory"]) == (True, "42", True)
        assert [x_in(branch) for branch in session.fork(2, memory=True) + session.fork(1)] == ["42", "42", "None"]
    assert x_in(client.session(from_=snapshot, from_memory=False)) == "None"


def test_a_fork_that_is_refused_in_part_leaves_nothing(start_daemon):
    client = sandboxd.Client(start_daemon({"default": {**WRITABLE, "per_caller": {"sessions": 3}}}).address)
    with client.session() as session:
        with pytest.raises(sandboxd.Busy):
            session.fork(3)
        assert (open_sessions(client), client.snapshots()) == ([session.id], [])
        assert len(session.fork(2)) == 2


def test_a_session_that_is_left_open_is_attached_to_and_closed_by_a_block(client):
    opened = client.session(limits={"wall_s": 7})
    opened.run("x = 42")
    assert sandboxd.Client().attach(opened.id).contract == opened.contract

    async def main():
        async with sandboxd.AsyncClient().attach(opened.id) as session:
            return await session.run("print(x)")

    assert asyncio.run(main()).stdout == "42\n"
    with pytest.raises(sandboxd.NotFound) as raised:
        client.attach(opened.id)
    assert raised.value.cause == "no_such_session"


def test_a_volume_keeps_its_files_until_it_is_deleted(start_daemon):
    client = sandboxd.Client(start_daemon({"default": {**WRITABLE, "volumes": {"cache": {"size_mib": 16}}}}).address)
    client.exec(["touch", "/volumes/cache/kept"], volumes=["cache"]).check()
    assert "kept" in client.exec(["ls", "/volumes/cache"], volumes=("cache",)).stdout
    assert [(each["policy"], each["volume"]) for each in client.volumes()] == [("default", "cache")]
    client.delete_volume("default", "cache")
    assert client.volumes() == []


def test_the_rollouts_example(client):
    before = open_sessions(client)
    example = REPOSITORY / "docs/examples/rollouts/run.py"
    *rollouts, broken, restored, _ = subprocess.check_output(
        [sys.executable, example], text=True, timeout=PATIENCE_S
    ).splitlines()
    assert [int(line.split()[0]) for line in rollouts] == [1, 2, 3, 2, 3, 3, 4, 2]
    assert (broken, restored) == ("After a bad step, 0 tests pass", "After the restore, 4 tests pass")
    assert open_sessions(client) == before
    kept = client.exec(["python3", "-m", "unittest"], policy="environment", from_="best-rollout", cwd="/repo")
    assert kept.ok and "Ran 4 tests" in kept.stderr
    client.delete_snapshot("best-rollout")
