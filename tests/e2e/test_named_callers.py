"""Each name that a gateway gives with connection.act_as is a caller of its own."""

import subprocess

import pytest
from harness import SBX, SLEEP, WRITABLE, Session, eventually, refusal

GATEWAY = 1234
CONFIG = {"gateways": [0, GATEWAY], "admins": {"users": [GATEWAY]}, "approvers": {"users": [GATEWAY]}}
KEEPING = {**WRITABLE, "volumes": {"notes": {"size_mib": 16}}}


def named(daemon, name, uid=0):
    client = daemon.connect(uid)
    assert client.call("connection.act_as", name=name)["caller"]["name"] == name
    return client


def test_only_a_gateway_can_take_a_name_and_only_once(start_daemon):
    daemon = start_daemon(config={"gateways": [GATEWAY]})
    for uid in 0, 1235:
        assert refusal(daemon.connect(uid).call, "connection.act_as", name="alice").cause == "caller_not_allowed"
    client = daemon.connect(GATEWAY)
    for name in "", "a/b", "a\nb", None:
        assert refusal(client.call, "connection.act_as", name=name).field == "/name"
    client.call("connection.act_as", name="alice")
    assert refusal(client.call, "connection.act_as", name="bob").cause == "caller_not_allowed"


@pytest.mark.parametrize("uid", [0, GATEWAY])
def test_a_name_has_none_of_its_gateways_rights(start_daemon, uid):
    policies = {
        "default": {"image": "python", "callers": {"users": [uid], "groups": [uid]}},
        "team": {"image": "python", "callers": {"names": ["team-*"]}},
    }
    daemon = start_daemon(policies, CONFIG)
    gateway, member = daemon.connect(uid), named(daemon, "team-a", uid)
    for client, has_rights in (gateway, True), (member, False):
        info = client.call("daemon.info")
        assert (info["admin"], info["approver"], info["gateway"]) == (has_rights,) * 3
    assert refusal(member.call, "admin.kill", all=True).cause == "caller_not_allowed"
    assert (gateway.output_of("print(1)"), member.output_of("print(1)", policy="team")) == ("1\n", "1\n")
    assert 'does not list the name "team-a"' in refusal(member.run, "").message
    for other in gateway, named(daemon, "alice", uid):
        assert refusal(other.run, "", policy="team").cause == "caller_not_allowed"


def test_one_name_sees_nothing_of_anothers_before_or_after_a_restart(start_daemon):
    daemon = start_daemon({"default": KEEPING}, {"gateways": [0, GATEWAY]})
    alice = named(daemon, "alice", GATEWAY)
    job = alice.call("job.submit", job={"code": "open('/volumes/notes/a', 'w')", "volumes": ["notes"], "save_as": "s"})
    snapshot = alice.call("job.wait", id=job["id"], keep=True)["snapshot"]
    session = alice.open()

    def check(session_id):
        for other in named(daemon, "bob", GATEWAY), named(daemon, "alice"), daemon.connect(GATEWAY):
            for kind in "job", "session", "snapshot", "volume":
                assert other.call(f"{kind}.list")[f"{kind}s"] == []
            for method, params in (
                ("job.wait", {"id": job["id"]}),
                ("job.delete", {"id": job["id"]}),
                ("daemon.load", {"id": job["id"]}),
                ("daemon.load", {"snapshot": snapshot}),
                ("session.run", {"id": session_id, "code": ""}),
                ("session.close", {"id": session_id}),
                ("snapshot.delete", {"snapshot": snapshot}),
                ("snapshot.delete", {"snapshot": "s"}),
                ("volume.delete", {"policy": "default", "volume": "notes", "uid": GATEWAY, "caller_name": "alice"}),
            ):
                assert refusal(other.call, method, **params).reason == "not_found", method
            other.call("audit.subscribe", after=0, follow=False)
            assert not any(job["id"] in str(event) for event in other.notifications)

    check(session.id)
    daemon.stop()
    daemon.start()
    alice = named(daemon, "alice", GATEWAY)
    check(alice.open().id)
    listing = {"code": "import os; print(os.listdir('/volumes/notes'))", "volumes": ["notes"]}
    assert alice.output_of(**listing, **{"from": "s"}) == "['a']\n"
    assert named(daemon, "bob", GATEWAY).output_of(**listing) == "[]\n"
    assert alice.call("job.wait", id=job["id"], keep=True)["status"] == "ok"
    alice.call("audit.subscribe", after=0, follow=False)
    assert {event["params"]["event"]["caller"]["name"] for event in alice.notifications} == {"alice"}
    daemon.client.call("volume.delete", policy="default", volume="notes", uid=GATEWAY, caller_name="alice")


def test_a_name_keeps_its_waiting_and_lost_jobs_through_a_crash(start_daemon):
    daemon = start_daemon({"default": {"image": "python", "per_caller": {"running": 1}}}, CONFIG)
    alice = named(daemon, "alice")
    _, lost = alice.start()
    waiting = alice.call("job.submit", job={"code": "print(1)"})["id"]
    daemon.crash()
    daemon.start()
    assert refusal(named(daemon, "bob").call, "job.wait", id=waiting).reason == "not_found"
    assert named(daemon, "alice").call("job.wait", id=waiting)["stdout"] == "1\n"
    assert {event["caller"]["name"] for job in (lost, waiting) for event in daemon.events(job)} == {"alice"}


def test_each_name_has_its_own_share_and_an_admin_can_tell_them_apart(start_daemon):
    daemon = start_daemon({"default": {"image": "python", "per_caller": {"running": 1, "sessions": 1}}}, CONFIG)
    alice, bob = named(daemon, "alice"), named(daemon, "bob")
    sessions = [client.open().id for client in (alice, bob)]
    assert refusal(alice.open).cause == "per_caller"
    _, job = alice.start(SLEEP)
    assert bob.output_of("print(1)") == "1\n"
    assert set(daemon.client.call("admin.kill", caller_name="alice")["jobs"]) == {job, sessions[0]}
    assert Session(bob, sessions[1]).value_of("1") == "1"
    eventually(lambda: daemon.events(job)[-1]["type"] == "job.finished")
    found = subprocess.check_output(
        [SBX, "audit", "query", "--socket", daemon.socket, "--caller-name", "bob"], text=True
    )
    assert (sessions[1] in found, "caller_name=bob" in found, job in found) == (True, True, False)


def test_a_host_tells_its_load_unless_it_cannot_take_the_work(start_daemon):
    client = start_daemon().client
    idle = client.call("daemon.load", policy="default")["load"]
    session = client.open()
    assert client.call("daemon.load")["load"] > idle
    assert refusal(client.call, "daemon.load", policy="none").cause == "no_such_policy"
    assert refusal(client.call, "daemon.load", id="session_0").cause == "no_such_session"
    client.call("admin.pause", reason="")
    assert refusal(client.call, "daemon.load").cause == "admission_paused"
    assert client.call("daemon.load", id=session.id)["load"] > idle
