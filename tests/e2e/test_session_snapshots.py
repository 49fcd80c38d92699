"""session.snapshot, session.restore and session.fork, and what save_as keeps when a session ends by itself."""

import json
import os
import signal
import subprocess
import time

import pytest
from harness import SHIPPED, TIER, WRITABLE, Session, eventually, refusal, sbx

# It writes N to a, and then to b, each in one step.
WRITER = """
import itertools, os, threading
def write():
    for number in itertools.count():
        for name in 'ab':
            with open('/draft', 'w') as draft: draft.write(str(number))
            os.rename('/draft', '/' + name)
threading.Thread(target=write, daemon=True).start()
while not os.path.exists('/b'): pass
"""


@pytest.fixture
def client(writable_daemon):
    connection = writable_daemon.connect()
    yield connection
    for each in connection.call("session.list")["sessions"]:
        connection.call("session.close", id=each["id"])
    connection.close()


def snapshot_of(session, **params):
    return session.call("session.snapshot", **params)["snapshot"]


def printed_from(client, snapshot, script, **job):
    return client.output_of(argv=["sh", "-ec", script], **{"from": snapshot}, **job)


@pytest.mark.in_vm
def test_a_snapshot_is_of_one_instant_and_the_session_goes_on(client):
    session = client.open()
    session.value_of(WRITER + "held = open('/unlinked', 'w'); os.unlink('/unlinked'); x = 42")
    process = session.call("process.start", argv=["sleep", "60"])["process"]
    seen = []
    for _ in range(3):
        a, b = map(int, printed_from(client, snapshot_of(session), "cat /a; echo; cat /b").split())
        assert a - b in (0, 1)
        seen.append(a)
    assert seen[0] < seen[1] < seen[2]
    assert session.value_of("held.write('x'); held.flush(); x") == "42"
    assert client.call("session.list", id=session.id)["sessions"][0]["processes"] == [process]


def test_a_call_that_is_stopped_during_a_long_snapshot_costs_no_variables(start_daemon):
    own = start_daemon({"default": WRITABLE})
    session = own.client.open()
    running = session.start("session.run", code="import time; x = 7; print('up'); time.sleep(25)")
    os.kill(own.process.pid, signal.SIGSTOP)  # the order to copy goes by the launcher
    saving = session.send("session.snapshot")
    session.call("session.interrupt")
    time.sleep(2.5)  # past the grace of an interrupt
    os.kill(own.process.pid, signal.SIGCONT)
    assert (own.client.answer(running)["state_kept"], "snapshot" in own.client.answer(saving)) == (True, True)


def test_the_folders_that_each_cell_is_given_keep_their_modes_and_times(client):
    session = client.open(policy="sandbox")
    look = "stat -c '%n %a %U %y' / /workspace /home/sandbox"
    before = session.shell(f"chmod 700 /workspace; touch -d @99 /workspace /home/sandbox; {look}")["stdout"]
    assert printed_from(client, snapshot_of(session), look, policy="sandbox") == before
    assert "/workspace 700 sandbox 1970" in before


@pytest.mark.in_vm
def test_a_restore_ends_what_runs_and_later_requests_find_the_old_files(writable_daemon, client):
    session = client.open(env={"WORD": "kept"})
    session.value_of("x = 1; open('/f', 'w').write('old')")
    snapshot = snapshot_of(session, name="before")
    session.shell("echo new >/f; rm /usr/bin/cat")
    running = session.start("session.exec", argv=["sh", "-c", "echo up; sleep 25"])
    restoring = session.send("session.restore", snapshot="before")
    later = session.send("session.exec", argv=["sh", "-c", "cat /f; echo $WORD"])
    assert (client.answer(running)["cause"], client.answer(later)["stdout"]) == ("session_restored", "oldkept\n")
    restored = client.answer(restoring)
    assert (restored["id"], restored["state_kept"], restored["contract"]["from"]) == (session.id, False, snapshot)
    assert session.value_of("'x' in dir()") == "False"
    child = snapshot_of(session)
    assert session.close()["status"] == "ok"
    events = writable_daemon.events(session.id)
    told = [(each["type"], each["snapshot"], each.get("parent")) for each in events if "snapshot" in each]
    assert told == [
        ("snapshot.created", snapshot, None),
        ("session.restore", snapshot, None),
        ("snapshot.created", child, snapshot),
    ]
    assert [each["type"] for each in events].count("job.started") == 1


def test_forks_have_the_job_of_their_session_and_go_their_own_ways(client):
    parent = client.open(env={"WORD": "same"}, user="nobody", cwd="/tmp", save_as="parent", files={"f": "first"})
    parent.shell("echo changed >f")
    snapshot = snapshot_of(parent)
    opened = [client.answer(each) for each in [parent.send("session.fork", snapshot=snapshot) for _ in range(3)]]
    forks = [Session(client, each["id"]) for each in opened]
    printed = [fork.shell(f"echo {index} $WORD $(whoami) >>f; cat f")["stdout"] for index, fork in enumerate(forks)]
    assert printed == [f"changed\n{index} same nobody\n" for index in range(3)]
    assert (parent.shell("cat f")["stdout"], "save_as" in opened[0]["contract"]) == ("changed\n", False)


def test_a_restore_gives_no_way_round_a_control(start_daemon):
    secret = {**WRITABLE, "max_classification": "confidential", "snapshots": {"from_policies": ["*"]}}
    policies = {"default": secret, "low": {**secret, "max_classification": "internal"}, "plain": SHIPPED["default"]}
    own = start_daemon({**policies, "team": {**secret, "callers": {"users": [4001]}}})
    owner = own.connect(4001)
    session, other = owner.open(), owner.open(classification="confidential", image="agent", policy="team")
    snapshot = snapshot_of(other)
    assert refusal(owner.open(policy="low").call, "session.restore", snapshot=snapshot).cause == "classification"
    assert refusal(own.connect(4002).open().call, "session.restore", snapshot=snapshot).cause == "no_such_snapshot"
    assert refusal(own.client.call, "session.snapshot", id=session.id).cause == "caller_not_allowed"
    assert TIER == "gvisor" or refusal(session.call, "session.snapshot", memory=True).field == "/memory"
    plain = owner.open(policy="plain")
    assert refusal(plain.call, "session.snapshot").cause == "not_in_policy"
    assert refusal(plain.call, "session.restore", snapshot=snapshot).cause == "not_in_policy"

    harmless = snapshot_of(session)
    session.send("session.restore", snapshot=snapshot)
    behind = session.shell("true")["contract"]
    digest = behind["image_digest"]
    assert (behind["from"], behind["classification"]) == (snapshot, "confidential")
    # What it has seen is not forgotten by going back.
    assert session.call("session.restore", snapshot=harmless)["contract"]["classification"] == "confidential"
    own.client.call("admin.block", image=digest)
    assert refusal(session.call, "session.restore", snapshot=snapshot).cause == "image_blocked"
    own.client.call("admin.unblock", image=digest)
    own.write_policy("team", {**secret, "callers": {"users": [4002]}})
    own.reload()
    assert refusal(session.call, "session.restore", snapshot=snapshot).cause == "caller_not_allowed"
    assert refusal(printed_from, owner, snapshot, "true").cause == "caller_not_allowed"


def test_an_idle_session_is_saved_and_says_how_to_go_on(start_daemon):
    own = start_daemon({"default": {**WRITABLE, "session": {"idle_s": 0.3}}})
    session = own.client.open(save_as="tomorrow")
    session.value_of("left_open = open('/f', 'w'); left_open.write('unflushed')")
    result = own.client.call("job.wait", id=session.id)
    assert (result["cause"], 'open a session with "from": "tomorrow"' in result["message"]) == ("idle_s", True)
    assert result["snapshot"] in refusal(session.shell, "true").message
    assert printed_from(own.client, "tomorrow", "cat /f") == "unflushed"


@pytest.mark.in_vm
def test_a_disk_that_the_host_left_unclean_is_checked_before_it_is_saved(start_daemon):
    own = start_daemon({"default": WRITABLE})
    sound, ruined = own.client.open(save_as="sound"), own.client.open(save_as="ruined")
    earlier = snapshot_of(ruined, name="ruined")
    sound.shell("echo kept >/f")
    own.crash()
    eventually(lambda: not own.disks())
    for promise in (own.state / "snapshots").glob("*.promise"):
        with promise.with_suffix(".live.disk").open("r+b") as disk:
            is_sound = json.loads(promise.read_text())["name"] == "sound"
            disk.seek(1024 + 0x3A if is_sound else 1024)
            disk.write(b"\0" if is_sound else bytes(1024))
    own.start()
    assert printed_from(own.client, "sound", "cat /f") == "kept\n"
    assert own.client.call("snapshot.list", snapshot="ruined")["snapshots"][0]["id"] == earlier
    (kept,) = (each["id"] for each in own.client.call("snapshot.list")["snapshots"] if not each["names"])
    assert f"{kept} could not be checked" in own.log()
    assert own.client.run(argv=["true"], **{"from": kept})["cause"] == "setup_failed"
    assert own.events(sound.id)[-1]["recovered"]
    assert "latest snapshot" in refusal(own.client.call, "session.close", id=sound.id).message
    assert sbx("audit", "verify", own.state).returncode == 0


def test_no_room_for_a_snapshot_leaves_the_session_and_the_earlier_ones_whole(start_daemon):
    policies = {"default": WRITABLE, "tight": {**WRITABLE, "snapshots": {"max_mib": 4}}}
    own = start_daemon(policies, config={"budget": {"cpus": 4, "memory_mib": 8192, "disk_mib": 64}})
    for policy, mib, cause in ("tight", 6, "snapshots_full"), ("default", 36, "host_out_of_disk"):
        session = own.client.open(policy=policy)
        earlier = snapshot_of(session, name=policy)
        session.value_of(f"x = 7; open('/big', 'wb').write(bytes({mib} << 20))")
        eventually(lambda mib=mib: own.client.call("daemon.stats")["disk"]["bytes"] > mib << 20)
        assert refusal(snapshot_of, session, name=policy).cause == cause
        assert session.value_of("x, len(open('/big').read()) >> 20") == f"(7, {mib})"
        assert session.call("session.restore", snapshot=policy)["contract"]["from"] == earlier
    assert len(list((own.state / "snapshots").glob("snapshot_*"))) == 4
    saving = own.client.open(policy="tight", save_as="end", limits={"disk_mib": 16})
    saving.shell("head -c 2M /dev/zero >/f")
    assert (refusal(snapshot_of, saving).cause, "snapshot" in saving.close()) == ("snapshots_full", True)


def test_a_restore_that_fails_leaves_the_session_as_it_was(start_daemon):
    own = start_daemon({"default": WRITABLE})
    own.client.output_of(argv=["sh", "-c", "echo new:x:500:500::/:/bin/sh >>/etc/passwd"], save_as="with-user")
    session = own.client.open(user="new", cwd="/tmp", **{"from": "with-user"})
    snapshot = snapshot_of(own.client.open())
    session.value_of("x = 7")
    assert refusal(session.call, "session.restore", snapshot=snapshot).cause == "no_such_user"
    snapshot = snapshot_of(session)
    os.chmod(own.state / "snapshots" / f"{snapshot}.disk", 0o666)
    assert refusal(session.call, "session.restore", snapshot=snapshot).cause == "setup_failed"
    assert session.value_of("x") == "7"


def test_a_snapshot_moves_to_another_host_and_outlives_its_image_there(start_daemon, folder):
    images = folder / "images"
    images.mkdir()
    own = start_daemon({"default": WRITABLE})
    settings = {"env": {"WORD": "kept", "PATH": "/usr/bin"}, "cwd": "/app", "user": "nobody"}
    script = "mkdir /app; echo mine >/app/f; ln /app/f /app/g; chown 7:8 /app/f; rm -r /usr/share /usr/lib/python3*"
    own.client.output_of(argv=["sh", "-ec", script], save_as="work", save_settings=settings)
    archive = folder / "my work.tar"
    done = own.sbx("snapshot", "export", "work", archive)
    assert (done.returncode, done.stderr, archive.stat().st_mode & 0o777) == (0, "", 0o600)
    subprocess.run(
        ["skopeo", "--insecure-policy", "copy", "-q", f"oci-archive:{archive}", f"dir:{folder}/copy"], check=True
    )
    assert own.client.call("session.list")["sessions"] == []
    subprocess.run(["tar", "-cf", folder / "base.tar", "-C", folder / "copy", "version"], check=True)
    for name, source in ("base", folder / "base.tar"), ("moved", archive):
        imported = sbx("image", "import", source, "--name", name, "--writable-only", "--image-dir", images)
        assert imported.returncode == 0, imported.stderr

    narrow = {**WRITABLE, "image": "moved", "images": [], "snapshots": {"from_policies": ["*"]}}
    other = start_daemon({"default": {**WRITABLE, "image": "base"}, "narrow": narrow}, images=images)
    look = ["sh", "-ec", "echo $WORD $PWD $(whoami); cat f; stat -c '%u:%g %h' g; test ! -e /usr/share"]
    there = other.client.run(argv=look, image="moved", save_as="there")
    assert there["stdout"] == "kept /app nobody\nmine\n7:8 2\n"
    other.stop()
    assert "still in use" in sbx("image", "rm", "moved", "--image-dir", images).stdout
    assert "removed 0 layers" in sbx("image", "prune", "--image-dir", images).stdout
    other.start()
    assert other.client.output_of(argv=look, **{"from": "there"}) == there["stdout"]
    assert refusal(other.client.run, argv=look, image=there["contract"]["image_digest"]).cause == "no_such_image"
    # A policy's own image may be replaced too.
    assert sbx("image", "import", folder / "base.tar", "--name", "moved", "--image-dir", images).returncode == 0
    assert other.client.output_of(argv=look, policy="narrow", **{"from": "there"}) == there["stdout"]
    other.client.call("snapshot.delete", snapshot="there")
    eventually(lambda: "removed 1 layer" in sbx("image", "prune", "--image-dir", images).stdout)
