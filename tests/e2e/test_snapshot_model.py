"""Random edits, snapshots, branches, restores, deletions and kills, held against a model of the files."""

import os
import random
import signal
import time

import pytest
from file_model import LOOK, edits, parse
from harness import SLOWNESS, WRITABLE, descendants_of, eventually, refusal

pytestmark = pytest.mark.in_vm

SEEDS = [int(seed) for seed in os.environ.get("SANDBOXD_TEST_SEEDS", "1" if SLOWNESS > 1 else "1 2").split()]
STEPS = 40 if SLOWNESS > 1 else 100


def files_of(session, script="true"):
    result = session.call("session.exec", argv=["sh", "-ec", f"{script}; {LOOK}"])
    assert result["status"] == "ok", (script, result)
    return parse(result["stdout"])


class Trial:
    """Each session saves under a name of its own, so that a kill can be seen to lose nothing."""

    def __init__(self, daemon, seed):
        self.daemon, self.chance = daemon, random.Random(seed)
        self.snapshots, self.sessions, self.opened = {}, {}, 0
        first = self.open()
        self.sessions[first] = files_of(first)

    def open(self, **job):
        self.opened += 1
        session = self.daemon.client.open(save_as=f"end-{self.opened}", **job)
        session.name = f"end-{self.opened}"
        return session

    def pick(self, among):
        return self.chance.choice(list(among))

    def edit(self, session):
        assert files_of(session, edits(self.sessions[session], self.chance, 4)) == self.sessions[session]

    def snapshot(self, session):
        self.snapshots[session.call("session.snapshot")["snapshot"]] = dict(self.sessions[session])

    def branch(self, _):
        source = self.pick(self.snapshots)
        branch = self.open(**{"from": source})
        self.sessions[branch] = dict(self.snapshots[source])
        assert files_of(branch) == self.sessions[branch]

    def restore(self, session):
        source = self.pick(self.snapshots)
        session.call("session.restore", snapshot=source)
        self.sessions[session] = dict(self.snapshots[source])
        assert files_of(session) == self.sessions[session]

    def delete(self, session):
        doomed = self.pick(self.snapshots)
        self.daemon.client.call("snapshot.delete", snapshot=doomed)
        del self.snapshots[doomed]
        assert refusal(session.call, "session.restore", snapshot=doomed).cause == "no_such_snapshot"

    def close(self, session):
        self.snapshots[session.close()["snapshot"]] = self.sessions.pop(session)

    def kill(self, session):
        """At some point of a snapshot or a close, with or without the mounters."""
        session.send(self.pick(["session.snapshot", "session.close"]))
        time.sleep(self.chance.random() * 0.03 * SLOWNESS)
        others = descendants_of(self.daemon.process.pid) if self.chance.random() < 0.5 else []
        self.daemon.crash()
        for pid in others:
            try:
                os.kill(pid, signal.SIGKILL)
            except ProcessLookupError:
                continue
        self.daemon.start()
        listed = self.daemon.client.call("snapshot.list")["snapshots"]
        by_name = {name: each["id"] for each in listed for name in each["names"]}
        self.snapshots |= {by_name[each.name]: files for each, files in self.sessions.items()}
        # The one that was under way is there whole, or not at all.
        self.snapshots |= {each["id"]: self.sessions[session] for each in listed if each["id"] not in self.snapshots}
        assert {each["id"] for each in listed} == set(self.snapshots)
        self.sessions = {}

    def step(self):
        actions = [self.edit] * 10 + [self.snapshot] * 5 + [self.close] * len(self.sessions) + [self.kill]
        if self.snapshots:
            actions += [self.branch] * 3 + [self.restore] * 4 + [self.delete] * 2 * (len(self.snapshots) > 1)
        self.pick(actions)(self.pick(self.sessions)) if self.sessions else self.branch(None)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_snapshot_and_session_has_the_files_of_the_model(start_daemon, seed):
    own = start_daemon({"default": WRITABLE})
    trial = Trial(own, seed)
    for _ in range(STEPS):
        trial.step()
    trial.branch(None)
    trial.kill(trial.pick(trial.sessions))
    for snapshot, files in trial.snapshots.items():
        assert parse(own.client.output_of(argv=["sh", "-ec", LOOK], **{"from": snapshot})) == files
        own.client.call("snapshot.delete", snapshot=snapshot)
    eventually(lambda: os.listdir(own.state / "snapshots") == [])


def test_snapshots_stand_on_each_other_at_any_depth(start_daemon):
    own = start_daemon({"default": WRITABLE})
    chance, session = random.Random(3), own.client.open()
    tree, ids = files_of(session), []
    # What the model lacks. It is made above the layers that a merge keeps.
    rare = "cd /; echo x >/one; ln /one /two; truncate -s 1T /holes; echo x >>/holes; chmod 4711 /one; chmod 711 /; "
    rare += "mv /usr/share/perl5 /opt/; " if SLOWNESS == 1 else ""
    rare += "python3 -c \"import os, socket; os.setxattr('/one', 'user.a', b'b'); socket.socket(1).bind('/socket')\""
    look = (
        "cd /; stat -c '%n %F %a %h %s %b %y' one two holes socket; stat -c %a /; find opt -printf '%p %T@\n' | sort; "
    )
    look += "test one -ef two; python3 -c \"import os; print(os.getxattr('/two', 'user.a'))\""
    for depth in range(1, int(os.environ.get("SANDBOXD_TEST_DEPTH", 34 if SLOWNESS > 1 else 52))):
        if depth == 20:
            seen = session.call("session.exec", argv=["sh", "-ec", f"{rare}; sync; {look}"])
            assert seen["status"] == "ok", seen
        assert files_of(session, edits(tree, chance, 3)) == tree
        ids.append(session.call("session.snapshot")["snapshot"])
        session.call("session.restore", snapshot=ids[-1])
    assert files_of(session) == tree
    assert session.shell(look)["stdout"] == seen["stdout"]
    assert own.client.call("snapshot.list", snapshot=ids[-1])["snapshots"][0]["parent"] == ids[-2]
    for snapshot in ids[:-1]:
        own.client.call("snapshot.delete", snapshot=snapshot)
    own.stop()
    own.start()
    eventually(lambda: len(list((own.state / "snapshots").glob("*.disk"))) <= 32)
    assert files_of(own.client.open(**{"from": ids[-1]})) == tree
