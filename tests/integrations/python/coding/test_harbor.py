import asyncio
import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from harbor.environments.base import SandboxBuildFailedError
from harbor.models.task.config import EnvironmentConfig, NetworkPolicy
from harbor.models.trial.config import TrialConfig
from harbor.models.trial.paths import TrialPaths
from harbor.trial.trial import Trial
from harness import REPOSITORY, eventually
from sandboxd import SandboxdError
from sandboxd.integrations.harbor import SandboxdEnvironment
from support import write_files

TASK = {
    "instruction.md": "Add up /app/numbers.txt into /app/sum.txt.",
    "task.toml": """
        [agent]
        user = "ada"
        [environment]
        cpus = 1
        memory_mb = 256
        env = { UNIT = "apples" }
    """,
    "environment/Dockerfile": "FROM python:3.13-slim\nWORKDIR /app\nCOPY numbers.txt .\nRUN useradd ada && chown ada .",
    "environment/numbers.txt": "3\n4\n",
    "solution/solve.sh": "#!/bin/bash\necho $(($(paste -sd+ numbers.txt))) $UNIT | tee sum.txt /logs/artifacts/sum.txt",
    "tests/test.sh": """#!/bin/bash
        [[ $(cat sum.txt) == '7 apples' && $(stat -c %U sum.txt) == ada && $UID == 0 ]]
        echo $((! $?)) > /logs/verifier/reward.txt
    """,
}


@pytest.fixture(autouse=True)
def own_folders_and_no_session_left(tmp_path, monkeypatch, client):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HARBOR_TELEMETRY", "0")
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    yield
    assert not client.call("session.list")["sessions"]


def trial(folder, files, agent="oracle"):
    environment = {
        "import_path": "sandboxd.integrations.harbor:SandboxdEnvironment",
        "kwargs": {"images": {"python:3.13-slim": "debian"}},
    }
    task = {"path": write_files(folder / "my task", files)}
    config = TrialConfig(task=task, trials_dir=folder / "trials", agent={"name": agent}, environment=environment)

    async def main():
        return await (await Trial.create(config)).run()

    return asyncio.run(main())


def environment_in(folder, config=None, **options):
    return SandboxdEnvironment(
        folder, "task", "trial", TrialPaths(folder / "trial"), EnvironmentConfig(**config or {}), **options
    )


@contextlib.asynccontextmanager
async def started(folder, config=None, **options):
    environment = environment_in(folder, {"docker_image": "agent"} if config is None else config, **options)
    try:
        await environment.start(force_build=False)
        yield environment
    finally:
        await environment.stop(delete=True)


def contract_of(folder, config=None, **options):
    async def main():
        async with started(folder, config, **options) as environment:
            return environment.session.contract

    return asyncio.run(main())


def test_the_documented_command_scores_the_oracles_solution(tmp_path):
    write_files(tmp_path / "my-task", TASK)
    command = (
        (REPOSITORY / "docs/reference/integrations.md").read_text().split("## Harbor\n\n```sh\n")[1].split("```")[0]
    )
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(command, shell=True, check=True, env={**os.environ, "PATH": path})
    (result,) = tmp_path.glob("jobs/*/*/result.json")
    outcome = json.loads(result.read_text())
    assert (outcome["exception_info"], outcome["verifier_result"]["rewards"]) == (None, {"reward": 1})
    assert (result.parent / "agent/oracle.txt").read_text() == "7 apples\n"
    assert [each.read_text() for each in result.parent.glob("artifacts/**/sum.txt")] == ["7 apples\n"]


def test_an_agent_that_does_nothing_scores_nothing(tmp_path):
    assert trial(tmp_path, TASK, "nop").verifier_result.rewards == {"reward": 0}


def test_a_compose_file_goes_on_top_of_the_dockerfile(tmp_path):
    compose = "services: {main: {environment: [MORE=$UNIT], command: touch /app/up, healthcheck: {test: test -e up}}}"
    solve = "#!/bin/bash\ntest -e up && echo 7 $MORE > sum.txt"
    result = trial(tmp_path, TASK | {"environment/docker-compose.yaml": compose, "solution/solve.sh": solve})
    assert (result.exception_info, result.verifier_result.rewards) == (None, {"reward": 1})


def test_a_compose_files_image_replaces_a_prebuilt_one_but_only_names_a_built_one(tmp_path, client):
    (agent,), (debian,) = client.images("environment", "agent"), client.images("environment", "debian")
    write_files(tmp_path, {"docker-compose.yaml": "services: {main: {image: agent}}"})
    assert contract_of(tmp_path, {})["image_digest"] == agent["digest"]
    assert contract_of(tmp_path, {"docker_image": "debian"})["image_digest"] == agent["digest"]
    write_files(tmp_path, {"Dockerfile": "FROM debian"})
    assert contract_of(tmp_path, {})["image_digest"] == debian["digest"]


def test_a_second_service_is_refused_by_name(tmp_path):
    result = trial(tmp_path, TASK | {"environment/docker-compose.yaml": "services: {db: {image: postgres}}"})
    assert "the services 'main', 'db'" in result.exception_info.exception_message


def test_a_build_that_fails_or_is_cancelled_ends(tmp_path, client):
    (tmp_path / "Dockerfile").write_text("FROM agent\nRUN echo $((6 * 7))nd; false")
    with pytest.raises(SandboxBuildFailedError, match="42nd"):
        contract_of(tmp_path, {})
    (tmp_path / "Dockerfile").write_text("FROM agent\nRUN sleep 1000")

    def running():
        return client.call("daemon.stats")["running"] or client.call("session.list")["sessions"]

    async def main():
        start = asyncio.create_task(environment_in(tmp_path).start(force_build=False))
        await asyncio.to_thread(eventually, running)
        start.cancel()
        await asyncio.wait([start])

    asyncio.run(main())
    eventually(lambda: not running())


def test_the_tasks_limits_and_network_are_enforced(tmp_path):
    config = {"docker_image": "agent", "cpus": 0.5, "memory_mb": 128, "storage_mb": 10240}
    contract = contract_of(tmp_path, config, limits={"disk_mib": 64})
    assert [contract["limits"][name] for name in ("cpus", "memory_mib", "disk_mib")] == [0.5, 128, 64]
    assert contract["network"] == ["*:80", "*:443"]
    assert not contract_of(tmp_path, network_policy=NetworkPolicy(network_mode="no-network")).get("network")
    hosts = NetworkPolicy(network_mode="allowlist", allowed_hosts=["example.com", "*.example.org"])
    contract = contract_of(tmp_path, network_policy=hosts, network=["example.com:80", "*.org:443"])
    assert contract["network"] == ["example.com:80", "*.example.org:443"]
    with pytest.raises(ValueError, match=r"needs the host 'example\.com'"):
        contract_of(tmp_path, network_policy=hosts, network=["*.example.com:443"])
    with pytest.raises(ValueError, match="Unknown option 'polcy'"):
        contract_of(tmp_path, polcy="a")
    with pytest.raises(ValueError, match="mounts"):
        contract_of(tmp_path, mounts=[{"type": "bind", "source": str(tmp_path), "target": "/a"}])


def test_a_tasks_gpus_are_asked_of_the_policy(tmp_path):
    with pytest.raises(SandboxdError, match="grants no GPUs"):
        contract_of(tmp_path, {"docker_image": "agent", "gpus": 1})
    with pytest.raises(ValueError, match="gpu_types"):
        contract_of(tmp_path, {"docker_image": "agent", "gpus": 1, "gpu_types": ["H100"]})


def test_commands_stream_and_time_out(tmp_path):
    pieces = []

    async def take(text, stream):
        pieces.append((stream, text))

    async def main():
        async with started(tmp_path) as environment:
            with environment.scoped_output_callback(take):
                result = await environment.exec("echo $A $PWD $UID >&2; exit 3", cwd="/usr", env={"A": "a"}, user=7)
            assert (result.return_code, result.stderr, pieces) == (3, "a /usr 7\n", [("stderr", "a /usr 7\n")])
            astray = await environment.exec("true", cwd="/absent")
            assert (astray.return_code, "/absent" in astray.stderr) == (126, True)
            with pytest.raises(RuntimeError, match="timed out after 1 seconds"):
                await environment.exec("sleep 25", timeout_sec=1)

    asyncio.run(main())


def test_files_and_folders_move_without_tar_and_stay_in_their_folder(tmp_path):
    source, back = write_files(tmp_path / "source", {"a b/key": "secret"}), tmp_path / "back"
    (source / "a b/key").chmod(0o600)
    (source / "empty").mkdir()
    (source / "link").symlink_to("a b/key")
    (tmp_path / "environment").mkdir()

    async def main():
        async with started(tmp_path / "environment", limits={"disk_mib": 2}) as environment:
            await environment.upload_dir(source, "/new/folder")
            await environment.upload_dir(source / "empty", "/new/empty")
            assert await environment.is_dir("/new/empty")
            await environment.upload_file(source / "link", "/new/other/file")
            await environment.upload_file(source / "a b/key", "/new")
            script = "rm -f /usr/bin/tar; cd /new; ln -s /etc folder/out; stat -c %a folder/a*/key other/file key"
            assert (await environment.exec(script)).stdout == "600\n" * 3
            await environment.download_dir("/new/folder", back)
            await environment.download_file("/new/key", back / "deep/key")
            with pytest.raises(Exception, match="/absent"):
                await environment.download_dir("/absent", back)
            await environment.exec("truncate -s 1G /new/sparse")
            with pytest.raises(Exception, match="disk_mib"):
                await environment.download_dir("/new", back)

    asyncio.run(main())
    assert sorted(os.listdir(back)) == ["a b", "deep", "empty", "link"]
    assert (back / "link").read_text() == (back / "deep/key").read_text() == "secret"
