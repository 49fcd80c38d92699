"""session.write, session.read and session.files."""

import base64
import errno
import hashlib

import pytest
from harness import TIER, refusal

MIB = 1 << 20


@pytest.mark.parametrize("policy", ["default", "judge"])
def test_files_go_in_and_come_out(open_session, policy):
    session = open_session(policy=policy)
    assert session.call("session.write", path="a b/é.txt", content="a longer text") == {"size": 13}
    assert session.call("session.write", path="/workspace/a b/é.txt", content="one\r\n") == {"size": 5}
    assert session.value_of("open('a b/é.txt', 'ab', 0).write(b'\\xff')") == "1"
    binary = {"base64": base64.b64encode(b"one\r\n\xff").decode()}
    assert session.call("session.read", path="a b/é.txt") == {"content": binary, "size": 6, "eof": True}
    assert session.call("session.read", path="a b/é.txt", offset=1, length=2)["content"] == "ne"
    assert session.call("session.read", path="a b/é.txt", offset=9) == {"content": "", "size": 6, "eof": True}
    assert session.call("session.read", path="/etc/hostname")["content"] == "sandbox\n"


def test_a_large_file_moves_in_pieces(session, client):
    pieces = [hashlib.shake_128(bytes([n])).digest(MIB) for n in range(20)]
    for n, piece in enumerate(pieces):
        session.send("session.write", path="/tmp/big", content=piece, offset=n * MIB)
    whole = b"".join(pieces)
    assert session.shell("sha256sum /tmp/big")["stdout"].split()[0] == hashlib.sha256(whole).hexdigest()
    reads = [session.call("session.read", path="/tmp/big", offset=n * 8 * MIB, raw=True) for n in range(3)]
    assert b"".join(read["content"] for read in reads) == whole
    assert [read["eof"] for read in reads] == [False, False, True]


def test_a_listing_has_types_sizes_run_bits_and_targets(session):
    session.call("session.write", path="run.sh", content="#!/bin/sh\necho ran", executable=True)
    session.call("session.write", path="run.sh", content="#!/bin/sh\necho again")
    session.call("session.write", path="empty/inner/", directory=True)
    session.call("session.write", path="link", symlink="run.sh")
    assert session.shell("mkfifo .pipe && ./link")["stdout"] == "again\n"
    assert session.call("session.files")["entries"] == [
        {"name": ".pipe", "type": "other", "size": 0},
        {"name": "empty", "type": "directory", "size": 0},
        {"name": "link", "type": "symlink", "size": 0, "target": "run.sh"},
        {"name": "run.sh", "type": "file", "size": 20, "executable": True},
    ]
    assert session.call("session.files", path="empty/inner") == {"entries": []}
    assert session.call("session.read", path="link")["size"] == 20


def test_a_wrong_path_is_a_file_error_and_the_session_lives_on(session):
    session.shell("mkdir folder; echo x >file; touch locked; chmod 0 locked; mkfifo pipe; ln -s loop loop")
    session.shell("ln -s absent dangling; ln -s /etc/passwd outward; ln -s /tmp away")
    for method, path, error in [
        ("read", "absent", errno.ENOENT),
        ("read", "folder", errno.EISDIR),
        ("read", "file/inner", errno.ENOTDIR),
        ("read", "locked", errno.EACCES),
        ("read", "pipe", errno.ENXIO),
        ("read", "/dev/zero", errno.ENXIO),
        ("read", "loop", errno.ELOOP),
        ("read", "dangling", errno.ELOOP),
        ("read", "outward", errno.EXDEV),
        ("read", "x" * 300, errno.ENAMETOOLONG),
        ("write", "folder", errno.EISDIR),
        ("write", "new/", errno.EISDIR),
        ("write", "file/inner", errno.ENOTDIR),
        ("write", "locked", errno.EACCES),
        ("write", "pipe", errno.ENXIO),
        ("write", "dangling", errno.ELOOP),
        ("write", "away/file", errno.EXDEV),
        ("write", "/etc/passwd", errno.EACCES),
        ("write", "/new/file", errno.EACCES),
        ("files", "absent", errno.ENOENT),
        ("files", "file", errno.ENOTDIR),
        ("files", "away", errno.EXDEV),
    ]:
        content = {"content": "x" * 300_000} if method == "write" else {}
        refused = refusal(session.call, f"session.{method}", path=path, **content)
        details = {"field": "/path", "errno": error, "path": path}
        assert refused.data == {"reason": "file_error", "cause": "file_error", **details}, method
    assert session.call("session.read", path="file")["content"] == "x\n"


@pytest.mark.parametrize(
    ("params", "field"),
    [
        ({"content": ""}, "/path"),
        ({"path": "", "content": ""}, "/path"),
        ({"path": "a\0b", "content": ""}, "/path"),
        ({"path": "a"}, "/content"),
        ({"path": "a", "content": {"path": "/etc/passwd"}}, "/content/path"),
        ({"path": "a", "content": "", "offset": -1}, "/offset"),
        ({"path": "a", "content": "", "symlink": "b"}, "/content"),
    ],
)
def test_a_malformed_write_is_refused(session, params, field):
    refused = refusal(session.call, "session.write", **params)
    assert (refused.reason, refused.field) == ("invalid_request", field)


@pytest.mark.parametrize(
    ("limits", "error", "cure"),
    [({"disk_mib": 4}, errno.ENOSPC, "disk_mib"), ({"memory_mib": 32}, errno.ENOMEM, "memory_mib")],
)
def test_an_upload_stops_at_the_session_s_limits(open_session, limits, error, cure):
    session = open_session(limits=limits)
    session.value_of("x = 1")

    def upload():
        for n in range(40):
            session.call("session.write", path="big", content=bytes(MIB), offset=n * MIB)

    refused = refusal(upload)
    assert refused.data["errno"] == error and cure in refused.message
    assert session.value_of("x") == "1"
    assert int(session.value_of("import os; os.path.getsize('big')")) <= (16 if TIER == "namespaces" else 8) * MIB


def test_what_is_written_counts_as_the_session_s_memory(session):
    for n in range(4):
        session.call("session.write", path="big", content=bytes(8 * MIB), offset=n * 8 * MIB)
    assert session.close()["usage"]["peak_memory_bytes"] > 32 * MIB


@pytest.mark.parametrize("policy", ["default", "judge"])
def test_files_move_while_code_runs_and_after_it_crashes(open_session, client, policy):
    session = open_session(policy=policy)
    code = "import os, time\nprint('up')\nwhile not os.path.exists('go'): time.sleep(0.01)\nos.abort()"
    request = session.start("session.run", code=code)
    session.call("session.write", path="go", content="now")
    assert client.answer(request)["signal"] == "SIGABRT"
    assert session.call("session.read", path="go")["content"] == "now"
