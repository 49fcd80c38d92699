"""A client of several URLs chooses a host for new work, and finds the host of what exists."""

import asyncio
import os
from collections import Counter

import pytest
import sandboxd
from harness import PATIENCE_S, WRITABLE, eventually
from remote_daemons import RemoteDaemon
from sandboxd import _survey
from sandboxd._connection import Connection
from sandboxd._runtime import complete
from sandboxd.integrations._build import Build, build_snapshot

POLICY = {**WRITABLE, "volumes": {"cache": {"size_mib": 16}}}


@pytest.fixture(scope="module")
def hosts(certificates):
    """Each has a token of its own, and only the second has the policy `extra`."""
    with (
        RemoteDaemon(certificates, {"default": POLICY}, token="first-0123456789abcdef") as first,
        RemoteDaemon(certificates, {"default": POLICY, "extra": POLICY}, token="second-0123456789abcdef") as second,
    ):
        yield first, second


@pytest.fixture
def urls(hosts, monkeypatch):
    monkeypatch.setattr(_survey, "PATIENCE_S", PATIENCE_S)  # so that a busy machine makes no host look dead
    yield [each.url_with_token for each in hosts]
    for each in hosts:
        for session in each.sessions():
            each.client.call("session.close", id=session)


@pytest.fixture
def asked(monkeypatch):
    """The count of each method that was sent."""
    counts, send = Counter(), Connection.send
    monkeypatch.setattr(
        Connection, "send", lambda own, method, *rest: counts.update([method]) or send(own, method, *rest)
    )
    return counts


def wait_until_idle(hosts):
    eventually(lambda: all(each.client.call("daemon.load")["load"] < 0.02 for each in hosts))


def test_one_address_is_not_asked_for_its_load(urls, asked):
    client = sandboxd.Client(f"{urls[0]},{urls[0]}")
    client.attach(client.session().id).close()
    assert client.snapshots() == []
    assert set(asked) == {"session.open", "session.list", "session.close", "snapshot.list"}


def test_a_session_opens_on_the_least_loaded_host_and_stays_there(hosts, urls, asked, monkeypatch):
    monkeypatch.setenv("SANDBOXD_SOCKET", ", ".join(urls))
    for busy, idle in ((0, 1), (1, 0)):
        wait_until_idle(hosts)
        direct = sandboxd.Client(urls[busy])
        load = direct.submit(argv=["sleep", "600"])
        session = sandboxd.Client().session(files={"state": "good"})
        direct.delete(load)
        asked.clear()
        (branch,) = session.fork(1)
        session.restore(saved := session.snapshot())
        assert (hosts[idle].sessions(), asked["daemon.load"]) == ({session.id, branch.id}, 0)
        assert sandboxd.Client().attach(branch.id).read("state") == b"good"
        branch.close(), session.close()
        sandboxd.Client().delete_snapshot(saved)


def test_a_burst_of_opens_spreads_on_one_survey(hosts, urls, asked):
    async def main():
        client = sandboxd.AsyncClient(urls)
        await asyncio.gather(*(client.session() for _ in range(6)))

    wait_until_idle(hosts)
    asyncio.run(main())
    assert min(len(each.sessions()) for each in hosts) >= 2
    assert asked["daemon.load"] < 2 * 6


def test_work_goes_to_the_host_that_has_its_snapshot_or_policy_however_loaded(hosts, urls):
    client, second = sandboxd.Client(urls), sandboxd.Client(urls[1])
    saved = second.exec(["sh", "-c", "echo kept > /kept"], save_as="base").snapshot
    load = second.submit(argv=["sleep", "600"])
    assert {client.session(from_="base").id, client.session(policy="extra").id} == hosts[1].sessions()
    assert client.exec(["cat", "/kept"], from_=saved).stdout == "kept\n"
    assert [each.ok for each in client.run_many([{"argv": ["cat", "/kept"]}], from_="base")] == [True]
    assert client.grade("print(open('/kept').read())", [{"expect": "kept"}], from_="base").ok
    assert client.cancel(load).status == "cancelled"
    client.delete_snapshot("base")
    with pytest.raises(sandboxd.NotFound) as raised:
        client.session(from_="base")
    assert (raised.value.cause, raised.value.field) == ("no_such_snapshot", "/from")


def test_jobs_artifacts_and_processes_are_found_by_their_ids(urls):
    client, second, content = sandboxd.Client(urls), sandboxd.Client(urls[1]), os.urandom(2 << 20)
    job = second.submit(argv=["cp", "in", "out"], files={"in": content}, outputs=["out"])
    assert client.read_artifact(client.wait(job), "out") == content
    client.delete(job)
    process = second.session().start(["sleep", "600"])
    assert client.call("process.signal", process=process.id, signal="SIGKILL")["running"]
    for call, cause in ((client.wait, "no_such_job"), (client.attach, "no_such_session")):
        with pytest.raises(sandboxd.NotFound) as raised:
            call(job)
        assert raised.value.cause == cause


def test_lists_and_deletes_cover_all_hosts_and_a_volume_stays_on_the_first(hosts, urls):
    client = sandboxd.Client(urls)
    saved = {sandboxd.Client(url).exec(["true"], save_as="twice").snapshot for url in urls}
    client.name_snapshot("twice", "again")
    assert {each["id"] for each in client.snapshots("again")} == {each["id"] for each in client.snapshots()} == saved
    client.delete_snapshot("twice"), client.delete_snapshot("again")
    assert client.snapshots() == []

    load = sandboxd.Client(urls[0]).submit(argv=["sleep", "600"])
    client.exec(["true"], volumes=["cache"])
    client.delete(load)
    assert len(sandboxd.Client(urls[0]).volumes()) == len(client.volumes()) == 1
    client.delete_volume("default", "cache")
    with pytest.raises(sandboxd.NotFound):
        client.delete_volume("default", "cache")
    client.exec(["true"], volumes=["cache"])
    sandboxd.Client(hosts[0].socket).delete_volume("default", "cache", uid=0, caller_name="alice")
    assert client.volumes() == []


def test_a_paused_host_gets_no_new_work_and_its_sessions_are_still_found(hosts, urls):
    client, earlier = sandboxd.Client(urls), sandboxd.Client(urls[1]).session()
    hosts[0].client.call("admin.pause")
    try:
        assert client.session().id in hosts[1].sessions()
        hosts[1].client.call("admin.pause")
        assert client.attach(earlier.id).id == earlier.id
        with pytest.raises(sandboxd.Unavailable) as raised:
            client.session()
        assert raised.value.cause == "admission_paused"
    finally:
        for each in hosts:
            each.client.call("admin.resume")


def test_dead_hosts_are_passed_over(urls, refusing_url, silent_url, monkeypatch):
    monkeypatch.setattr(_survey, "PATIENCE_S", 0.1)
    monkeypatch.setattr("sandboxd._dial.CONNECT_S", 10 * PATIENCE_S)  # a wait for that host would outlast the test
    dialled, ask = Counter(), _survey._ask
    monkeypatch.setattr(_survey, "_ask", lambda address, *rest: dialled.update([address.url]) or ask(address, *rest))
    client = sandboxd.Client([silent_url, refusing_url, urls[0]])
    assert client.attach(client.session().id).run("print(1)").stdout == "1\n"
    assert client.info()["caller"]["name"] == "alice"
    assert dialled[silent_url] == 1


def test_what_a_dead_host_may_have_is_not_called_missing(urls, refusing_url):
    client = sandboxd.Client([refusing_url, urls[0]])
    assert client.snapshots() == []
    for call in (client.attach, client.delete_snapshot, lambda name: client.session(from_=name)):
        with pytest.raises(sandboxd.Unavailable, match=refusing_url):
            call("absent")
    with pytest.raises(sandboxd.Unavailable, match=f"{refusing_url}/a.*{refusing_url}/b"):
        sandboxd.Client([f"{refusing_url}/a", f"{refusing_url}/b"]).run("")


def test_an_adapters_build_gives_sbx_the_url_the_token_and_the_ca(urls, certificates, tmp_path, monkeypatch):
    monkeypatch.delenv("SANDBOXD_CA_FILE")
    (tmp_path / "Dockerfile").write_text("FROM python\nCOPY Dockerfile /built\n")
    client = sandboxd.Client(urls, ca_file=certificates / "ca.pem")
    second = client.session(policy="extra")._core._daemon
    built = complete(build_snapshot(second, Build(tmp_path, tmp_path / "Dockerfile"), ["--policy=default"]))
    assert client.exec(["head", "-1", "/built"], from_=built).stdout == "FROM python\n"
    for each in client.snapshots():
        client.delete_snapshot(each["id"])
