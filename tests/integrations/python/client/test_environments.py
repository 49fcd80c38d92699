"""Images, users and snapshots, on a writable root."""

import errno

import pytest
import sandboxd

WRITABLE = {"policy": "environment", "image": "agent"}


def test_commands_processes_and_files_take_a_user(client, tmp_path):
    with client.session(**WRITABLE, cwd="/srv/my app") as session:
        assert session.exec(["sh", "-c", "id -u; pwd; mkdir -m 700 own; echo a > own/a"]).stdout == "0\n/srv/my app\n"
        assert session.exec(["id", "-u"], user=7).stdout == "7\n"
        assert session.start(["id", "-g"], user="7:8").wait().stdout == "8\n"
        session.write("/tmp/large", b"a" * (5 << 20), user=7)
        assert session.exec(["stat", "-c", "%u", "/tmp/large"]).stdout == "7\n"
        for attempt in [
            lambda user: session.read("own/a", user=user),
            lambda user: session.download("own/a", tmp_path / "a", user=user),
            lambda user: session.files("own", user=user),
            lambda user: session.write("own/b", "", user=user),
        ]:
            with pytest.raises(sandboxd.FileError) as raised:
                attempt(7)
            assert raised.value.errno == errno.EACCES
            attempt(0)


def test_a_snapshot_is_saved_started_from_named_and_deleted(client):
    settings = {"env": {"A": "b"}, "cwd": "/opt", "cmd": ("serve",)}
    made = client.exec(["sh", "-c", "echo kept > /opt/a"], **WRITABLE, save_as="first", save_settings=settings)
    again = client.exec(["sh", "-c", "cat a; echo $A"], policy="environment", from_="first")
    assert (again.stdout, again.contract["from"], again.snapshot) == ("kept\nb\n", made.snapshot, None)
    client.name_snapshot(made.snapshot, "second")
    client.delete_snapshot("first")
    (listed,) = client.snapshots("second")
    assert (listed["id"], listed["names"], listed["settings"]["cmd"]) == (made.snapshot, ["second"], ["serve"])
    assert made.snapshot in [each["id"] for each in client.snapshots()]
    client.delete_snapshot(made.snapshot)
    with pytest.raises(sandboxd.NotFound) as raised:
        client.session(policy="environment", from_="second")
    assert raised.value.cause == "no_such_snapshot"


def test_a_session_saves_its_files_when_it_closes(client):
    with client.session(**WRITABLE, save_as="closed") as session:
        session.write("/etc/a", "a")
    assert client.exec(["cat", "/etc/a"], policy="environment", from_=session.result.snapshot).stdout == "a"
    client.delete_snapshot("closed")


def test_images_are_listed_for_a_policy(client):
    assert {"agent", "debian"} <= {name for each in client.images("environment") for name in each["names"]}
    (image,) = client.images("environment", "agent")
    assert image["digest"] == client.exec(["true"], **WRITABLE).contract["image_digest"]
