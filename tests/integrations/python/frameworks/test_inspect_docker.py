"""Inspect's tasks that were written for Docker."""

import json

import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import python
from inspect_ai.util import ComposeConfig, ComposeService, SandboxUserUnsupportedError
from inspect_support import in_sandbox, own_folders, scripted  # noqa: F401
from sandboxd import JobFailed, NotFound
from support import run_snippet, write_files


@pytest.fixture
def options(tmp_path, monkeypatch):
    def choose(**chosen):
        (tmp_path / "options.json").write_text(json.dumps(chosen))
        monkeypatch.setenv("SANDBOXD_INSPECT_OPTIONS", str(tmp_path / "options.json"))

    return choose


def compose(folder, service, **top):
    """JSON is YAML."""
    return str(
        write_files(folder, {"compose.yaml": json.dumps({"services": {"default": service}, **top})}) / "compose.yaml"
    )


def contract_of(config):
    async def get(sandbox):
        return sandbox.session.contract

    return in_sandbox(get, config)


def output_of(script, config, metadata=None):
    return in_sandbox(lambda sandbox: sandbox.exec(["sh", "-c", script]), config, metadata).stdout


def test_the_snippets_agent_edits_a_file_of_its_dockerfile(client):
    file = {"path": "/app/greeting.txt"}
    model = scripted(
        ("text_editor", {"command": "str_replace", **file, "old_str": "helo", "new_str": "hello"}),
        ("text_editor", {"command": "insert", **file, "insert_line": 0, "new_str": "undone"}),
        ("text_editor", {"command": "undo_edit", **file}),
        ("text_editor", {"command": "create", "path": "/etc/new.txt", "file_text": "new"}),
        ("bash", {"command": "cat greeting.txt /etc/new.txt"}),
    )
    (log,) = run_snippet("Inspect AI", 1, model=model)["logs"]
    assert log.status == "success", log.error.traceback
    assert [message.error for message in log.samples[0].messages if message.role == "tool"] == [None] * 5
    assert log.samples[0].output.completion == "hello\nnew"
    assert all(name.startswith("cache-") for each in client.snapshots() for name in each["names"])
    assert not client.call("session.list")["sessions"]


COMPOSE = """\ufeff# as a person saved it
x-sandboxd:
  images: {"docker.io/library/node:22": agent}
x-common: &common
  init: true

services:
  box:
    <<: *common
    build:
      context: my context
      dockerfile: box.Dockerfile
      args: [WORD=$SAMPLE_METADATA_THE_WORD]
    env_file: more.env
    environment:
      ANSWER: no
      PRICE: $$5
      FROM_HOST:
      FALLBACK: ${ABSENT:-${FROM_DOT_ENV}}
    working_dir: /tmp
    user: 33:33
    command: sh -c 'sleep 0.2; echo "$$0" > started; sleep 25' "a b"
    healthcheck: {test: test -s started}
    mem_limit: 0.25gb
    deploy: {resources: {limits: {cpus: 0.5, pids: 50}}}
    network_mode: none
""".replace("\n", "\r\n")


def test_a_compose_file_sets_up_the_session(tmp_path, monkeypatch):
    dockerfile = "FROM node:22\nARG WORD\nRUN echo $WORD > /word\n"
    files = {"compose.yaml": COMPOSE, "my context/box.Dockerfile": dockerfile}
    write_files(tmp_path, files | {".env": "FROM_DOT_ENV=dot", "more.env": "\ufeffMORE='m n'\r\n\r\nANSWER=hidden"})
    monkeypatch.setenv("FROM_HOST", "host")

    async def check(sandbox):
        script = "cat /word started; id -u; echo $ANSWER $PRICE $FROM_HOST $FALLBACK $MORE"
        assert (await sandbox.exec(["sh", "-c", script])).stdout == "built\na b\n33\nno $5 host dot m n\n"
        contract = sandbox.session.contract
        assert [contract["limits"][name] for name in ("memory_mib", "cpus", "processes")] == [256, 0.5, 50]
        assert not contract.get("network")
        with pytest.raises(SandboxUserUnsupportedError):
            await sandbox.read_file("/word", user="absent")

    in_sandbox(check, str(tmp_path / "compose.yaml"), {"the word": "built"})


def test_the_images_entrypoint_and_command_run_as_in_docker(tmp_path):
    dockerfile = 'FROM agent\nENTRYPOINT ["sh", "-c", "echo $* > /ran", "sh"]\nCMD ["own"]\n'
    write_files(tmp_path, {"Dockerfile": dockerfile})
    script = "until test -s /ran; do sleep 0.01; done; cat /ran"
    assert output_of(script, compose(tmp_path, {"build": "."})) == "own\n"
    assert output_of(script, compose(tmp_path, {"build": ".", "command": ["other"]})) == "other\n"
    assert output_of(script, compose(tmp_path, {"build": ".", "entrypoint": "sh -c 'echo $0 > /ran'"})) == "sh\n"
    failing = compose(tmp_path, {"build": ".", "entrypoint": "sh -c 'echo failed > /ran; exit 3'"})
    assert output_of(script, failing) == "failed\n"
    assert output_of(script, str(tmp_path / "Dockerfile")) == "tail -f /dev/null\n"


def test_the_users_options_go_on_top_but_give_no_network_to_a_task_without(tmp_path, options):
    service = {"image": "agent", "mem_limit": "64m"}
    assert contract_of(compose(tmp_path, service))["network"] == ["*:80", "*:443"]
    options(limits={"memory_mib": 128}, network=["example.com:443"])
    contract = contract_of(compose(tmp_path, service))
    assert (contract["limits"]["memory_mib"], contract["network"]) == (128, ["example.com:443"])
    assert not contract_of(compose(tmp_path, service, networks={"default": {"internal": True}})).get("network")
    assert not contract_of(str(write_files(tmp_path, {"Dockerfile": "FROM agent"}) / "Dockerfile")).get("network")
    options(netwrok=[])
    with pytest.raises(ValueError, match="netwrok"):
        contract_of(compose(tmp_path, service))


def test_an_image_can_be_mapped_to_a_snapshot(tmp_path, options, client):
    config = compose(tmp_path, {"image": f"ghcr.io/some/task:1@sha256:{'0' * 64}"})
    with pytest.raises(NotFound, match="option `images`"):
        contract_of(config)
    client.exec(["sh", "-c", "echo mine > /a"], policy="environment", save_as="mine")
    options(images={"ghcr.io/some/task:1": "mine"})
    assert output_of("cat /a", config) == "mine\n"
    client.delete_snapshot("mine")


@pytest.mark.parametrize(
    ("more", "kind", "words"),
    [
        ({"volumes": ["a:/a"], "privileged": True, "read_only": False}, ValueError, "support `volumes`, `privileged`$"),
        ({"network_mode": "host"}, ValueError, "network_mode: host"),
        ({"mem_limit": "much"}, ValueError, "'much' is not a size"),
        ({"env_file": "absent.env"}, ValueError, "absent.env is missing"),
        ({"user": "${ABSENT:?say who}"}, ValueError, "ABSENT: say who"),
        ({"image": None}, ValueError, "no `image` or `build`"),
        ({"command": "absent"}, JobFailed, "absent"),
        ({"healthcheck": {"test": ["CMD", "false"], "interval": "10ms"}}, RuntimeError, "healthcheck fails"),
    ],
)
def test_a_service_that_cannot_run_says_why_and_leaves_no_session(tmp_path, client, more, kind, words):
    with pytest.raises(kind, match=words):
        contract_of(compose(tmp_path, {"image": "agent", **more}))
    assert not client.call("session.list")["sessions"]


@pytest.mark.parametrize("text", ["", "services: [a]", "a: [", "services: !!python/object/apply:os.getpid []"])
def test_what_is_no_compose_file_is_refused(tmp_path, text):
    (tmp_path / "compose.yaml").write_text(text)
    with pytest.raises(ValueError, match="is not YAML" if "[" in text[-2:] else "has no `services`"):
        contract_of(str(tmp_path / "compose.yaml"))


def test_a_build_has_its_own_network_and_limits(tmp_path, options):
    dockerfile = 'FROM agent AS first\nRUN echo "${https_proxy:+proxy} $(ulimit -s)" > /a\nFROM absent\n'
    config = compose(write_files(tmp_path, {"Dockerfile": dockerfile}), {"build": {"target": "first"}})
    options(network=[], build_network=["example.com:443"], build_limits={"stack_mib": 2})
    assert output_of("cat /a; echo $https_proxy", config) == "proxy 2048\n\n"


ONE = ComposeConfig(services={"default": ComposeService(image="agent", environment={"A": "b"})})
TWO = ComposeConfig(services={"default": ComposeService(image="agent"), "db": ComposeService(image="postgres")})


def evaluate(of_task, of_sample=None, sandbox="sandboxd"):
    model = scripted(("python", {"code": "import os; print(os.getuid(), os.getenv('A'))"}))
    task = Task([Sample("Hello.", sandbox=of_sample)], solver=[use_tools(python()), generate()], sandbox=of_task)
    (log,) = eval(task, model=model, sandbox=sandbox, fail_on_error=False)
    return log


@pytest.mark.parametrize(
    ("file", "of_task", "of_sample"),
    [
        ("compose.yaml", "docker", None),
        ("web.Dockerfile", ("docker", "web.Dockerfile"), None),
        (None, ("docker", ONE), None),
        ("web-compose.yaml", None, ("docker", "web-compose.yaml")),
    ],
)
def test_a_task_for_docker_runs_unchanged(tmp_path, file, of_task, of_sample):
    if file:
        (tmp_path / file).write_text("FROM agent\nENV A=b\n" if "Dockerfile" in file else ONE.model_dump_json())
    assert evaluate(of_task, of_sample).samples[0].output.completion == "0 b\n"


@pytest.mark.parametrize(
    ("config", "words"), [(TWO, "the services 'default', 'db'"), ("a.Dockerfile", "the step's last words")]
)
def test_several_services_or_a_failed_build_fail_the_task_before_any_sample(tmp_path, config, words):
    (tmp_path / "a.Dockerfile").write_text('FROM agent\nRUN printf "the step\'s %s words" last; false\n')
    log = evaluate(("docker", config))
    assert (log.status, bool(log.samples)) == ("error", False)
    assert words in log.error.message.replace("\\'", "'")


def test_a_policy_that_is_named_replaces_a_tasks_compose_file(tmp_path):
    (tmp_path / "compose.yaml").write_text(TWO.model_dump_json())
    assert (
        evaluate(("docker", "compose.yaml"), sandbox=("sandboxd", "agent")).samples[0].output.completion
        == "1000 None\n"
    )
