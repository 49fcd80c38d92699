import asyncio
import io
import json
import tarfile
from pathlib import Path

import pytest
import websockets
from agents import set_tracing_disabled
from agents.editor import ApplyPatchOperation
from agents.sandbox import LocalSnapshotSpec, Manifest, User, errors
from agents.sandbox.entries import File
from agents.sandbox.manifest import Environment
from sandboxd.integrations.openai_sandbox import SandboxdClient, SandboxdOptions
from support import run_snippet, write_files
from test_openai_agents import scripted, seen_by
from websockets.asyncio.client import connect as connect_async
from websockets.sync.client import connect

set_tracing_disabled(True)


@pytest.fixture(autouse=True)
def own_folders_and_no_session_left(tmp_path, monkeypatch, client):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    yield
    assert not client.call("session.list")["sessions"]


def create(manifest=None, snapshot=None, **options):
    return SandboxdClient().create(manifest=manifest, snapshot=snapshot, options=SandboxdOptions(**options))


def test_the_snippets_agent_has_a_root_shell():
    model = scripted(("exec_command", {"cmd": "touch /etc/a && pwd && grep ^ID= /etc/os-release; exit 3"}))
    assert run_snippet("OpenAI Agents SDK", 1, model=model)["answer"].final_output == "Done."
    (seen,) = seen_by(model)
    assert "exited with code 3" in seen
    assert "/workspace\nID=" in seen


async def test_a_manifest_is_applied_on_a_dockerfile(tmp_path):
    dockerfile = write_files(tmp_path, {"Dockerfile": "FROM ubuntu:24.04\nRUN echo built > /built"}) / "Dockerfile"
    manifest = Manifest(
        root="/srv/app",
        entries={"a/b.txt": File(content=b"one\n")},
        environment=Environment(value={"A": "b"}),
        users=[User(name="ada")],
    )
    options = {"images": {"ubuntu:24.04": "debian"}, "limits": {"memory_mib": 256}, "network": []}
    async with await create(manifest, dockerfile=dockerfile, **options) as sandbox:
        await sandbox.apply_patch(ApplyPatchOperation(type="update_file", path="a/b.txt", diff="@@\n-one\n+two\n"))
        assert (await sandbox.exec("cat /built a/b.txt; echo $A$http_proxy")).stdout == b"built\ntwo\nb\n"
        assert (await sandbox.exec("whoami", user="ada")).stdout == b"ada\n"
        assert [entry.path for entry in await sandbox.ls("a")] == ["/srv/app/a/b.txt"]
        with pytest.raises(errors.WorkspaceArchiveWriteError):
            await sandbox.write(Path("a/b.txt"), io.BytesIO(b""), user="ada")
        assert str(tmp_path) not in sandbox.state.model_dump_json()


@pytest.mark.parametrize("policy", ["environment", "agent"])
async def test_failures_come_in_the_sdks_terms(policy):
    async with await create(policy=policy) as sandbox:
        with pytest.raises(errors.ExecTimeoutError):
            await sandbox.exec("sleep 25", timeout=0.05)
        with pytest.raises(errors.WorkspaceReadNotFoundError):
            await sandbox.read(Path("absent"))
        await sandbox.exec("ln -s /etc/passwd out")
        with pytest.raises(errors.InvalidManifestPathError):
            await sandbox.read(Path("out"))
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as writer:
            writer.addfile(tarfile.TarInfo("../tmp/outside"))
        with pytest.raises(errors.WorkspaceArchiveWriteError):
            await sandbox.hydrate_workspace(io.BytesIO(archive.getvalue()))


async def test_the_start_of_a_huge_file_can_be_read():
    async with await create() as sandbox:
        await sandbox.exec("printf ab | tee small > huge; truncate -s 2G huge")
        assert await sandbox.read_bounded(Path("small"), max_bytes=3) == b"ab"
        assert await sandbox.read_bounded(Path("huge"), max_bytes=5 << 20) == b"ab".ljust(5 << 20, b"\0")
        with pytest.raises(errors.WorkspaceReadNotFoundError):
            await sandbox.read_bounded(Path("absent"), max_bytes=1)


async def test_a_command_is_left_running_and_typed_into():
    async with await create() as sandbox:
        started = await sandbox.pty_exec_start("read word; echo got $word; exit 4", tty=True, yield_time_s=0)
        assert started.exit_code is None
        ended = await sandbox.pty_write_stdin(session_id=started.process_id, chars="hi\n", yield_time_s=25)
        assert (ended.output, ended.exit_code, ended.process_id) == (b"hi\r\ngot hi\r\n", 4, None)
        flood = await sandbox.pty_exec_start("cat; yes 123456789 | head -c 5000000; echo end", yield_time_s=25)
        assert b"bytes left out]" in flood.output[:50]
        assert flood.output.endswith(b"end\n")
        in_background = "tail -f /dev/null & until pgrep -x tail; do :; done"
        assert (await sandbox.pty_exec_start(in_background, yield_time_s=25)).exit_code == 0
        await sandbox.pty_exec_start("exec sleep 25", yield_time_s=0)
        await sandbox.pty_terminate_all()
        assert (await sandbox.exec("ps -eo args | grep -E '^(sleep|tail)'")).stdout == b"tail -f /dev/null\n"


async def test_a_state_resumes_in_its_session_or_else_from_its_snapshot(tmp_path):
    provider = SandboxdClient()

    def resume(sandbox):
        stored = json.dumps(provider.serialize_session_state(sandbox.state))
        return provider.resume(provider.deserialize_session_state(json.loads(stored)))

    manifest = Manifest(entries={"passing": File(content=b"fresh\n", ephemeral=True)})
    first = await create(manifest, LocalSnapshotSpec(base_path=tmp_path), image="agent")
    await first.start()
    await first.exec("echo kept > a; chmod 750 a; ln a hard; ln -s $PWD/a soft; echo old > passing; touch /outside")
    async with await resume(first) as second:
        assert (await second.exec("test -e /outside")).ok()
        with tarfile.open(fileobj=await second.persist_workspace()) as archive:
            assert sorted(archive.getnames()) == [".", "a", "hard", "soft"]
    assert not await first.running()
    async with await resume(first) as third:
        result = await third.exec("cat a hard soft passing; stat -c %a a; test -e /outside")
        assert (result.stdout, result.ok()) == (b"kept\nkept\nkept\nfresh\n750\n", False)


ECHO = """
from websockets.sync.server import serve
with serve(lambda peer: peer.send(peer.recv().upper()), "127.0.0.1", 8000) as server:
    print("up", flush=True)
    server.serve_forever()
"""


async def test_a_websocket_works_through_an_exposed_port_and_through_connect():
    async with await create(exposed_ports=(8000,), image="agent") as sandbox:
        session = sandbox._inner.session
        await session.write("websockets", Path(websockets.__file__).parent)
        await (await session.start(["python3", "-c", ECHO])).read()
        async with connect_async((await sandbox.resolve_exposed_port(8000)).url_for("ws"), proxy=None) as peer:
            await peer.send("a")
            assert await peer.recv() == "A"

        def talk(connected):
            with connect("ws://localhost/", sock=connected) as peer:
                peer.send("b")
                return peer.recv()

        assert await asyncio.to_thread(talk, await session.connect_socket(8000)) == "B"
        with pytest.raises(errors.ExposedPortUnavailableError):
            await sandbox.resolve_exposed_port(8001)
