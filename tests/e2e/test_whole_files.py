"""A file that is written for a user is the old one or the whole new one, on the host and in a session."""

import errno
import hashlib
import json
import os
import signal
import stat
import subprocess

import pytest
from harness import PATIENCE_S, SBX, eventually, hit_besides_cpus, refusal

MIB = 1 << 20
MAKE_BIG = "open('big', 'wb').write(b'n' * (3 << 20))"


def contents_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def used_bytes(session):
    return int(session.value_of("import shutil; shutil.disk_usage('.').used"))


def names_in(session):
    return [entry["name"] for entry in session.call("session.files")["entries"]]


def text_of(session, path):
    return session.call("session.read", path=path)["content"]


def await_old_state(session, used_before):
    """Under gVisor a draft has a hidden name, until the daemon has noticed that its caller left."""
    assert text_of(session, "big")[:9] == "old"
    eventually(lambda: (names_in(session), used_bytes(session)) == (["big"], used_before))


def wrapped_sbx(daemon, wrapper, *arguments):
    environment = {**os.environ, "SANDBOXD_SOCKET": str(daemon.socket)}
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": PATIENCE_S}
    return subprocess.run([*wrapper, SBX, *arguments], env=environment, check=False, **options)


def on_a_small_disk(folder, setup):
    """As a wrapper. After the command, it prints each file's name and start."""
    script = f'mount -t tmpfs -o size=64k none "$0" && cd "$0" && {setup}; "$@"; code=$?; grep -r "" .; exit $code'
    return ["unshare", "--mount", "sh", "-c", script, folder]


@pytest.mark.parametrize("command", ["run", "display", "cp"])
def test_sbx_that_is_killed_while_it_saves_leaves_the_old_file(daemon, session, folder, command):
    session.value_of(MAKE_BIG)
    name, arguments = {
        "run": ("big", ["run", "-o", folder, "-c", MAKE_BIG]),
        "display": ("display-1.txt", ["run", "-o", folder, "-c", "display('n' * (3 << 20))"]),
        "cp": ("big", ["session", "cp", f"{session.id}:big", folder]),
    }[command]
    (folder / name).write_text("old")
    (folder / name).chmod(0o710)
    # The kernel sends the signal in the middle of the file.
    killed = wrapped_sbx(daemon, ["prlimit", f"--fsize={2 * MIB}", "--core=0"], *arguments)
    assert (killed.returncode, contents_of(folder)) == (-signal.SIGXFSZ, {name: b"old"})

    assert daemon.sbx(*arguments).returncode == 0
    assert (os.listdir(folder), (folder / name).read_text().count("n")) == ([name], 3 * MIB)
    assert stat.S_IMODE((folder / name).stat().st_mode) == 0o600


def test_a_full_disk_keeps_the_old_artifact_and_is_named(daemon, folder):
    done = wrapped_sbx(daemon, on_a_small_disk(folder, "echo old >big"), "run", "-o", ".", "-c", MAKE_BIG)
    assert (done.returncode, done.stdout[:99]) == (125, "./big:old\n")
    assert "save big" in done.stderr and "No space left" in done.stderr


def test_a_full_disk_leaves_no_half_of_a_key_pair(daemon, folder):
    room_for_one = 'fallocate -l $((65536 - $(getconf PAGESIZE))) .filler; trap "rm .filler; ls" EXIT'
    done = wrapped_sbx(daemon, on_a_small_disk(folder, room_for_one), "keygen", "ci")
    assert done.returncode == 1 and "No space left" in done.stderr
    assert "ci." not in done.stdout


def test_a_damaged_artifact_is_not_saved(daemon, client, folder):
    job = client.call("job.submit", job={"code": MAKE_BIG, "outputs": ["big"]})["id"]
    client.call("job.wait", id=job)
    (daemon.state / "store" / job / hashlib.sha256(b"big").hexdigest()).write_bytes(b"x" * 3 * MIB)
    done = daemon.sbx("incident", "export", folder / "evidence", "--job", job)
    assert done.returncode == 1 and "save big" in done.stderr
    assert list(folder.rglob("big")) == []
    client.call("job.delete", id=job)


def test_an_export_that_is_killed_does_not_have_its_final_name(daemon, client, folder):
    job = client.run("")["id"]
    arguments = ["incident", "export", folder / "evidence", "--job", job]
    assert wrapped_sbx(daemon, ["prlimit", "--fsize=99", "--core=0"], *arguments).returncode == -signal.SIGXFSZ
    assert not (folder / "evidence").exists()
    assert daemon.sbx(*arguments).returncode == 0
    assert json.loads((folder / "evidence/evidence.json").read_text())["events"] > 0


def test_cp_writes_into_a_stream_and_replaces_a_link(daemon, session, folder):
    session.call("session.write", path="f", content="new")
    assert daemon.sbx("session", "cp", f"{session.id}:f", "/dev/fd/1").stdout == "new"

    os.mkfifo(folder / "fifo")
    with open(os.open(folder / "fifo", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        (folder / "link").symlink_to("fifo")
        for name in ("link", "fifo"):
            assert daemon.sbx("session", "cp", f"{session.id}:f", folder / name).returncode == 0
        assert reader.read() == (folder / "link").read_bytes() == b"new"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_upload_that_is_interrupted_leaves_the_old_file_and_takes_no_room(daemon, session, ending):
    session.call("session.write", path="big", content="old")
    before = used_bytes(session)
    command = [SBX, "session", "cp", "--socket", daemon.socket, "/dev/stdin", f"{session.id}:big"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as copying:
        copying.stdin.write(bytes(MIB))
        copying.stdin.flush()
        eventually(lambda: used_bytes(session) > before + MIB // 2)
        copying.send_signal(ending)
        assert copying.wait(PATIENCE_S) == -ending
    await_old_state(session, before)


@pytest.mark.parametrize("limits", [{"disk_mib": 4}, {"memory_mib": 32}], ids=["disk_mib", "memory_mib"])
def test_an_upload_past_a_limit_leaves_the_old_file_and_later_errors_alone(daemon, open_session, folder, limits):
    session = open_session(limits=limits)
    session.call("session.write", path="big", content="old")
    before = used_bytes(session)
    (folder / "big").write_bytes(bytes(24 * MIB))
    for name in ("big", "new"):
        done = daemon.sbx("session", "cp", folder / "big", f"{session.id}:{name}")
        assert done.returncode == 1 and f'"{name}"' in done.stderr and next(iter(limits)) in done.stderr
    await_old_state(session, before)
    assert hit_besides_cpus(session.run("1 / 0")) == []


@pytest.mark.in_vm
def test_one_write_past_the_disk_changes_nothing(open_session):
    session = open_session(limits={"disk_mib": 2})
    session.call("session.write", path="big", content="old")
    for path in ("big", "new"):
        refused = refusal(session.call, "session.write", path=path, content=bytes(3 * MIB))
        assert (refused.data["errno"], refused.data["path"]) == (errno.ENOSPC, path)
    assert (names_in(session), text_of(session, "big")[:9]) == (["big"], "old")
    assert hit_besides_cpus(session.run("1 / 0")) == []


@pytest.mark.in_vm
def test_a_write_goes_through_links_and_keeps_the_mode(session):
    session.shell("echo old >file; chmod 750 file; ln -s file soft; ln file hard")
    session.call("session.write", path="soft", content="a")
    assert session.shell("cat hard")["stdout"] == "a"
    session.call("session.write", path="soft", content="b", draft=1, eof=True)
    assert session.shell("cat file; stat -c %a file; readlink soft")["stdout"] == "b750\nfile\n"


@pytest.mark.parametrize("policy", ["default", "judge"])
def test_drafts_of_one_path_do_not_mix_and_none_has_a_hole(open_session, policy):
    session = open_session(policy=policy)

    def write(draft, offset, content, **params):
        return session.call("session.write", path="f", draft=draft, offset=offset, content=content, **params)

    for draft, content in enumerate("abc", 1):
        write(draft, 0, content)
    assert names_in(session) == []
    assert (write(1, 1, "A", eof=True), text_of(session, "f")) == ({"size": 2}, "aA")
    assert (write(2, 1, "", eof=True), text_of(session, "f")) == ({"size": 1}, "b")
    for offset in (2, 1):  # the first failure ends the draft
        assert refusal(write, 3, offset, "C", eof=True).data["errno"] == errno.ESTALE
    assert (names_in(session), text_of(session, "f")) == (["f"], "b")
    assert refusal(session.call, "session.write", path="f", content="", eof=True).field == "/eof"


def test_a_session_has_a_bounded_number_of_drafts(session):
    for request in [session.send("session.write", path="f", content="", draft=n) for n in range(1, 257)]:
        session.client.answer(request)
    assert refusal(session.call, "session.write", path="f", content="", draft=257).cause == "too_many_requests"
    session.call("session.write", path="f", content="", draft=1, eof=True)
    assert session.call("session.write", path="f", content="", draft=257) == {"size": 0}
