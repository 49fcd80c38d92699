"""session.snapshot with memory, under gVisor."""

import subprocess

import pytest
from harness import SHIPPED, WRITABLE, Session, eventually, refusal

pytestmark = pytest.mark.tiers

POLICY = {**WRITABLE, "isolation": "gvisor", "volumes": {"v": {"size_mib": 8}}}
# It keeps a count in memory, and tells it on each connection.
COUNTER = """
import itertools, socket
server = socket.create_server(('127.0.0.1', 7000))
print('up', flush=True)
for count in itertools.count(1):
    server.accept()[0].sendall(b'%d' % count)
    print('served', count, flush=True)
"""
ASK = "int(__import__('socket').create_connection(('127.0.0.1', 7000)).recv(9))"


@pytest.fixture
def own(start_daemon):
    return start_daemon({"default": POLICY})


def saved(session, **params):
    return session.call("session.snapshot", memory=True, **params)["snapshot"]


def test_undo_brings_back_variables_files_and_processes(own):
    session = own.client.open()
    process = session.call("process.start", argv=["python3", "-c", COUNTER])["process"]
    own.client.await_notification("process.output")
    assert session.value_of(f"x = [1]; log = open('log', 'w', 1); log.write('a\\n'); {ASK}") == "1"
    snapshot = saved(session)
    assert session.value_of(f"x.append(2); log.write('b\\n'); {ASK}") == "2"
    assert own.client.call("session.list")["sessions"][0]["processes"] == [process]

    assert session.call("session.restore", snapshot=snapshot)["state_kept"]
    assert session.value_of("log.write('c\\n'); x, open('log').read()") == "([1], 'a\\nc\\n')"
    asked = session.run(ASK)
    assert asked["value"]["data"]["text/plain"] == "2"
    told = [asked["background_output"]]
    eventually(lambda: told.append(session.run("")["background_output"]) or "served 2" in "".join(told))
    assert session.shell("ls -A / | grep -c memory")["stdout"] == "0\n"
    # A copy can be saved in its turn.
    assert session.call("session.restore", snapshot=saved(session))["state_kept"]
    assert session.value_of(ASK) == "3"


def test_a_data_frame_branches_eight_ways_with_numbers_of_their_own(start_daemon):
    client = start_daemon({"default": SHIPPED["gvisor"]}, {"budget": {"cpus": 4, "memory_mib": 16384}}).client
    session = client.open(image="data")
    session.value_of("import numpy, pandas, random; table = pandas.DataFrame({'a': range(1000)}); numpy.random.rand()")
    snapshot = saved(session)
    requests = [session.send("session.fork", snapshot=snapshot) for _ in range(8)]
    branches = [Session(client, client.answer(request)["id"]) for request in requests]
    for number, branch in enumerate(branches):
        assert branch.value_of(f"table += {number}; int(table.a.sum())") == str(499500 + 1000 * number)
    for draw in "random.random()", "numpy.random.rand()":
        assert len({each.value_of(draw) for each in [session, *branches]}) == 9


def test_a_session_sleeps_through_a_restart_of_the_daemon(own):
    session = own.client.open()
    session.value_of("x = 42")
    saved(session, name="asleep")
    own.stop()
    own.start()
    assert own.client.call("snapshot.list")["snapshots"][0]["memory"]
    assert own.client.open(**{"from": "asleep"}).value_of("x") == "42"


def test_memory_that_this_runsc_cannot_read_is_refused_by_name_and_the_files_still_open(own):
    session = own.client.open()
    session.value_of("x = 42; open('/kept', 'w').write('file')")
    snapshot = saved(session)
    disk = own.state / "snapshots" / f"{snapshot}.disk"
    (own.folder / "version").write_text("runsc version release-20990101.0")
    path = "upper/.sandboxd-memory"
    script = f"cd {path}\nrm runsc-version\nwrite {own.folder}/version runsc-version\n"
    subprocess.run(["debugfs", "-w", "-f", "-", disk], input=script, text=True, capture_output=True, check=True)

    for refused in (
        refusal(own.client.open, **{"from": snapshot}),
        refusal(session.call, "session.restore", snapshot=snapshot),
    ):
        assert (refused.cause, snapshot in refused.message, "20990101" in refused.message) == (
            "memory_unreadable",
            True,
            True,
        )
    assert session.value_of("x") == "42"
    assert not session.call("session.restore", snapshot=snapshot, memory=False)["state_kept"]
    assert session.value_of("'x' in dir(), open('/kept').read()") == "(False, 'file')"
    assert own.client.open(**{"from": snapshot, "from_memory": False}).shell("cat /kept")["stdout"] == "file"
    assert own.client.output_of(argv=["cat", "/kept"], **{"from": snapshot}) == "file"


@pytest.mark.parametrize("change", [{"env": {"A": "b"}}, {"user": "nobody"}, {"files": {"a": ""}}, {"volumes": ["v"]}])
def test_processes_go_on_only_on_the_terms_that_they_had(own, change):
    job = {"from": saved(own.client.open()), **change}
    assert refusal(own.client.open, **job).cause == "memory_unreadable"
    own.client.open(**job, from_memory=False)


def test_a_session_goes_on_when_its_memory_cannot_be_saved(own):
    session = own.client.open(limits={"disk_mib": 8})
    session.value_of("import os, time; x = os.urandom(16 << 20)")
    assert refusal(saved, session).cause == "memory_not_saved"
    running = session.start("session.run", code="print('up'); time.sleep(25)")
    assert "session.run is under way" in refusal(saved, session).message
    session.call("session.interrupt")
    own.client.answer(running)
    assert session.value_of("open('room', 'wb').write(bytes(4 << 20)); len(x)") == str(16 << 20)
    assert refusal(saved, own.client.open(volumes=["v"])).field == "/memory"
    assert own.client.call("snapshot.list")["snapshots"] == []


def test_a_file_that_is_open_and_deleted_does_not_cost_the_session(own):
    session = own.client.open()
    session.value_of("import tempfile; held = tempfile.TemporaryFile(buffering=0); held.write(b'kept')")
    assert refusal(saved, session).cause == "memory_not_saved"
    assert session.value_of("held.seek(0); held.read()") == "b'kept'"


def test_a_job_cannot_plant_a_checkpoint(own):
    session = own.client.open()
    session.value_of("import os; x = 1; os.symlink('/etc', '/.sandboxd-memory')")
    assert session.call("session.restore", snapshot=saved(session))["state_kept"]
    assert session.value_of("x, os.path.exists('/etc/hosts'), os.path.exists('/etc/pages.img')") == "(1, True, False)"
