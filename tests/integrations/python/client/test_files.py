import asyncio
import dataclasses
import hashlib
import os
import resource
import signal
import subprocess
import sys
import tracemalloc

import pytest
import sandboxd

ROOMY = {"disk_mib": 256, "memory_mib": 512, "artifacts_mib": 128}
MAKE = "import os; os.makedirs('d'); open('d/a', 'w').write('new'); open('b', 'w').write('new')"


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """More than a message holds."""
    path = tmp_path_factory.mktemp("large") / "large"
    path.write_bytes(os.urandom(1_000_003) * 70)
    yield path
    path.unlink()


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "my project"
    (root / "empty").mkdir(parents=True)
    (root / ".hidden é").write_text("dot\n")
    (root / "zero").write_text("")
    (root / "run.sh").write_text("#!/bin/sh\ncat .hidden* zero; readlink link; ls -d */")
    (root / "run.sh").chmod(0o755)
    (tmp_path / "private").mkdir()
    (root / "link").symlink_to("../private")
    return root


def test_a_folder_keeps_its_run_bits_links_dot_files_and_empty_folders(client, session, project):
    expected = "dot\n../private\nempty/\n"
    assert client.exec(["./run.sh"], files={".": project}).stdout == expected
    assert client.exec(["sh", "-c", "cd p; ./run.sh"], files={"p/": project}).stdout == expected
    session.write("/tmp/p", project)
    assert session.exec(["./run.sh"], cwd="/tmp/p").stdout == expected


def test_a_large_file_goes_through_a_job_without_being_held_in_memory(client, large, tmp_path):
    tracemalloc.start()
    result = client.exec(["sha256sum"], stdin=large, files={"d/f": large}, outputs=["d/"], limits=ROOMY)
    saved = client.save_artifacts(result, tmp_path / "out")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert saved == [tmp_path / "out/d/f"]
    assert result.stdout.split()[0] == sha256(saved[0]) == sha256(large)
    assert peak < 32 << 20
    client.delete(result.id)
    saved[0].unlink()


def test_a_large_file_goes_through_a_session(large, tmp_path):
    async def main():
        client = sandboxd.AsyncClient()
        async with client.session(files={"first": large}, limits=ROOMY, outputs=["second"]) as session:
            await session.write("second", large)
            assert (await session.exec(["sha256sum"], stdin=large)).stdout.split()[0] == sha256(large)
            await session.download("first", tmp_path / "copy")
        return await client.read_artifact(session.result, "second")

    assert asyncio.run(main()) == (tmp_path / "copy").read_bytes() == large.read_bytes()
    (tmp_path / "copy").unlink()


def test_code_that_leaves_its_large_input_unread_still_gives_its_result(client, session, large):
    assert client.run("print(1)", stdin=large).stdout == session.exec(["echo", "1"], stdin=large).stdout == "1\n"


def test_a_file_that_cannot_be_sent_is_named(client, large, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(sandboxd.InvalidRequest, match=r"fifo.*not a regular file"):
        client.run("pass", files={".": tmp_path})
    with pytest.raises(FileNotFoundError, match="absent"):
        client.run("pass", files={"a": tmp_path / "absent"})
    with pytest.raises(sandboxd.TooLarge, match="'a' does not fit in one message"):
        client.submit("pass", files={"a": large})
    with pytest.raises(sandboxd.SandboxdError, match="disk_mib"):
        client.run("pass", files={"a": large}, limits={"disk_mib": 8})


def test_a_job_does_not_go_on_with_part_of_its_input(client, tmp_path):
    shrinking = tmp_path / "shrinking"
    shrinking.write_bytes(bytes(16 << 20))
    code = "import sys; print('up'); sys.stdin.buffer.read()"
    with pytest.raises(sandboxd.InvalidRequest, match="became shorter"):
        client.run(code, stdin=shrinking, on_output=lambda _: shrinking.write_bytes(b""))


def test_an_artifact_is_read_by_its_path(client):
    result = client.run(MAKE, outputs=["d/"])
    assert client.read_artifact(result, "d/a") == result.artifacts[0].content == b"new"
    with pytest.raises(sandboxd.NotFound, match="no artifact 'b'"):
        client.read_artifact(result, "b")


def test_saving_writes_through_no_link(client, tmp_path):
    out, outside = tmp_path / "out", tmp_path / "outside"
    out.mkdir()
    outside.mkdir()
    (outside / "b").write_text("old")
    (out / "b").symlink_to(outside / "b")
    (out / "d").symlink_to(outside)
    client.save_artifacts(client.run(MAKE, outputs=["b"]), out)
    with pytest.raises(NotADirectoryError, match="'d' is a link"):
        client.save_artifacts(client.run(MAKE, outputs=["d/"]), out)
    assert (os.listdir(outside), (outside / "b").read_text(), (out / "b").read_text()) == (["b"], "old", "new")


@pytest.mark.parametrize("path", ["../b", "d/../../b", "{tmp}/b", "", "."])
def test_a_path_that_leaves_the_folder_is_not_saved(client, tmp_path, path):
    result = client.run(MAKE, outputs=["b"])
    result.artifacts[0] = dataclasses.replace(result.artifacts[0], path=path.format(tmp=tmp_path))
    with pytest.raises(sandboxd.InvalidRequest, match="names no file inside"):
        client.save_artifacts(result, tmp_path / "out")
    assert list(tmp_path.rglob("*")) == [tmp_path / "out"]


def test_a_download_that_fails_leaves_the_old_file(client, daemon, session, tmp_path):
    (tmp_path / "b").write_text("old")
    result = client.run("open('b', 'wb').write(bytes(2 << 20))", outputs=["b"])
    (daemon.state / "store" / result.id / hashlib.sha256(b"b").hexdigest()).write_bytes(b"x" * (2 << 20))
    with pytest.raises(sandboxd.Unavailable, match="damaged"):
        client.save_artifacts(result, tmp_path)
    with pytest.raises(sandboxd.FileError):
        session.download("absent", tmp_path / "b")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("b", "old")]


def test_a_huge_sparse_file_is_refused_and_not_read(session):
    session.exec(["truncate", "-s", "2G", "sparse"]).check()
    with pytest.raises(sandboxd.TooLarge, match="2,147,483,648 bytes"):
        session.read("sparse")


@pytest.mark.parametrize("has_tmpfile", [True, False])
def test_a_download_replaces_a_file_only_whole_and_keeps_its_mode(session, tmp_path, monkeypatch, has_tmpfile):
    if not has_tmpfile:
        monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)  # which fails, as on NFS
    session.write("big", b"n" * (2 << 20))
    (tmp_path / "big").write_text("old")
    (tmp_path / "big").chmod(0o600)
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, usual[1]))
    try:
        with pytest.raises(OSError, match=r"File too large: '.*/big'"):
            session.download("big", tmp_path / "big")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("big", "old")]
    session.download("big", tmp_path / "big")
    assert [(path.stat().st_size, path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [(2 << 20, 0o600)]


def test_a_process_that_is_killed_while_it_saves_leaves_nothing(tmp_path):
    script = """
import resource, signal, sandboxd
client = sandboxd.Client()
result = client.run("open('big', 'wb').write(bytes(2 << 20))", outputs=["big"])
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
client.save_artifacts(result, ".")
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False).returncode == -signal.SIGXFSZ
    assert os.listdir(tmp_path) == []


def test_a_download_writes_into_a_stream(session):
    session.write("f", "new")
    ours, theirs = os.pipe()
    with open(ours, "rb") as reader:
        with open(theirs, "wb"):
            session.download("f", f"/dev/fd/{theirs}")
        assert reader.read() == b"new"


def test_a_write_past_the_disk_leaves_the_old_file(client):
    with client.session(limits={"disk_mib": 6}) as session:
        session.write("big", "old")
        with pytest.raises(sandboxd.FileError, match=r'"big".*disk_mib'):
            session.write("big", bytes(9 << 20))
        assert session.read("big")[:9] == b"old"
        assert set(session.run("1 / 0").limits_hit) <= {"cpus"}
