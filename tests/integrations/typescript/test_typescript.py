"""The TypeScript client, installed from what `npm pack` made, in a project outside the checkout."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import new_folder
from harness import PATIENCE_S, REPOSITORY, WRITABLE

CLIENT = Path(os.environ["SANDBOXD_NODE_PACKAGES"]) / "client"
FIRST_CALL = """
import { Client } from "sandboxd";
await new Client().run("1").catch((error) => console.log(error.name, error.reason, error.message));
"""


@pytest.fixture(scope="module")
def bare_project(host):
    path = new_folder()
    (path / "package.json").write_text('{"type": "module"}')
    (tarball,) = CLIENT.glob("sandboxd-*.tgz")
    subprocess.run(["npm", "install", "--offline", tarball], cwd=path, check=True)
    yield path
    shutil.rmtree(path)


@pytest.fixture(scope="module")
def project(bare_project):
    """With the package that a URL needs."""
    path = new_folder()
    shutil.copytree(bare_project, path, dirs_exist_ok=True)
    shutil.copytree(CLIENT / "node_modules/ws", path / "node_modules/ws")
    yield path
    shutil.rmtree(path)


def node(project, socket, *arguments, variables=None, **options):
    environment = {**os.environ, "SANDBOXD_SOCKET": str(socket), **(variables or {})}
    options = {"capture_output": True, "text": True, "timeout": 3 * PATIENCE_S, **options}
    done = subprocess.run(["node", *arguments], cwd=project, env=environment, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_tests(project, socket, name, *options, variables=None):
    """Gives the count of those that passed."""
    file = shutil.copy(Path(__file__).with_name(name), project)
    return int(re.search(r"\bpass (\d+)", node(project, socket, *options, file, variables=variables))[1])


def test_the_package_brings_nothing_else_and_has_the_daemons_version(bare_project, daemon):
    assert [path.name for path in (bare_project / "node_modules").glob("[!.]*")] == ["sandboxd"]
    package = json.loads((bare_project / "node_modules/sandboxd/package.json").read_text())
    assert package["version"] == daemon.client.call("daemon.info")["version"]


def test_the_snippet_in_the_docs_compiles_strictly_and_runs(bare_project, daemon):
    (snippet,) = re.findall(r"```ts\n(.*?)```", (REPOSITORY / "docs/reference/integrations.md").read_text(), re.DOTALL)
    (bare_project / "snippet.ts").write_text(snippet)
    tools = CLIENT / "node_modules"
    options = ["--strict", "--skipLibCheck", "--target", "es2022", "--lib", "es2022", "--module", "nodenext"]
    types = ["--typeRoots", tools / "@types", "--types", "node"]
    node(bare_project, daemon.socket, tools / "typescript/bin/tsc", *options, *types, "snippet.ts")
    assert node(bare_project, daemon.socket, "snippet.js") == "42\n0\n1\n2\n6\n1 passed\n"
    assert daemon.client.call("session.list")["sessions"] == []


def test_jobs_streaming_and_sessions(project, daemon):
    assert run_tests(project, daemon.address, "client.test.mjs") > 0


def test_a_sample_of_those_through_a_gateway(project, daemon):
    sample = ["bytes go in", "streamed text", "a signal, or", "larger than a piece", "client's tools", "connect gives"]
    options = [f"--test-name-pattern={name}" for name in sample]
    assert run_tests(project, daemon.url, "client.test.mjs", *options) == len(sample)


def test_tokens_certificates_lost_connections_and_several_hosts(project, start_daemon, refusing_url, silent_url):
    first = start_daemon({"default": WRITABLE})
    second = start_daemon({"default": WRITABLE, "extra": WRITABLE}, token="second-0123456789abcdef")
    urls = {"FIRST": first.url, "SECOND": second.url_with_token, "REFUSING": refusing_url, "SILENT": silent_url}
    assert run_tests(project, f"{first.url},{second.url_with_token}", "remote.test.mjs", variables=urls) > 0


def test_a_url_without_the_package_ws_gets_the_cure(bare_project, refusing_url):
    assert "npm install ws" in node(bare_project, refusing_url, "--input-type=module", "-e", FIRST_CALL)


def test_volumes_and_a_fork_that_is_refused_in_part(project, start_daemon):
    own = start_daemon({"default": {**WRITABLE, "volumes": {"cache": {"size_mib": 16}}, "per_caller": {"sessions": 3}}})
    script = """
import { Client } from "sandboxd";
const client = new Client();
await client.run({ argv: ["touch", "/volumes/cache/a"], volumes: ["cache"] });
console.log((await client.volumes()).map(({ volume }) => volume).join());
await client.deleteVolume("default", "cache");
console.log((await client.volumes()).length);
const session = await client.openSession();
console.log(await session.fork(3).catch((error) => error.data.cause));
"""
    assert node(project, own.address, "--input-type=module", "-e", script) == "cache\n0\nper_caller\n"
    assert len(own.client.call("session.list")["sessions"]) == 1
    assert own.client.call("snapshot.list")["snapshots"] == []


def test_under_gvisor_variables_come_back_and_go_into_branches(project, start_daemon):
    own = start_daemon({"default": {**WRITABLE, "isolation": "gvisor"}})
    script = """
import { Client } from "sandboxd";
const show = async (each) => console.log((await each.run("print(globals().get('x'), end='')")).stdout);
const session = await new Client().openSession();
await session.run("x = 42");
const snapshot = await session.snapshot(undefined, { memory: true });
await session.restore(snapshot, { memory: false });
await show(session);
await session.restore(snapshot);
await show((await session.fork(1, { memory: true }))[0]);
"""
    assert node(project, own.address, "--input-type=module", "-e", script) == "None\n42\n"


def test_a_missing_daemon_gets_the_cure(project, folder):
    said = node(project, folder / "none", "--input-type=module", "-e", FIRST_CALL)
    assert said.startswith(f"SandboxError unavailable cannot connect to sandboxd at {folder}/none")
    assert "systemctl start sandboxd" in said


def test_a_user_outside_the_group_gets_the_cure(project, daemon):
    said = node(project, daemon.socket, "--input-type=module", "-e", FIRST_CALL, user=4001, group=4001, extra_groups=[])
    assert "join the group sandboxd" in said


def test_a_call_fails_with_its_daemon_and_the_next_reaches_the_new_one(project, start_daemon):
    own = start_daemon()
    script = """
import { once } from "node:events";
import { Client } from "sandboxd";
const client = new Client();
const { id } = await client.call("job.submit", { job: { code: "import time; time.sleep(25)" } });
const waiting = client.call("job.wait", { id }).catch((error) => error.reason);
console.log("waiting");
console.log(await waiting);
await once(process.stdin.resume(), "end");
console.log((await client.run("print('again')")).stdout);
"""
    command = ["node", "--input-type=module", "-e", script]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=project, env={**os.environ, "SANDBOXD_SOCKET": own.address}, **pipes) as user:
        assert user.stdout.readline() == "waiting\n"
        own.process.kill()
        own.process.wait()
        assert user.stdout.readline() == "unavailable\n"
        own.start()
        assert user.communicate(timeout=PATIENCE_S)[0] == "again\n\n"
