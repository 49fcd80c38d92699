"""/run_code, as SandboxFusion's client and verl use it."""

import base64
import json
import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from gateways import TOKEN, Gateway, answer_on, load_of, post_bytes
from harness import BUILD, SHIPPED, eventually

WITH_THE_CLIENT = """
import asyncio, json
from sandbox_fusion import RunCodeRequest, SummaryMapping, run_code, run_code_async, summary_run_code_result

def ask(code, run=run_code, language="python", **fields):
    return run(RunCodeRequest(code=code, language=language, **fields), max_attempts=1)

done = ask("open('b', 'w').write(open('a').read() + input())", stdin="y", files={"a": "eA=="}, fetch_files=["b"])
names = SummaryMapping(Success="passed", RunFailed="failed", RunTimeout="late")
results = [done, ask("exit(3)"), ask("while True: pass", run_timeout=0.05), asyncio.run(ask("", run_code_async))]
try:
    ask("fn main() {}", language="rust")
except Exception as error:
    print(json.dumps([done.files, [summary_run_code_result(each, names) for each in results], str(error)]))
"""


def encoded(text):
    return base64.b64encode(text.encode()).decode()


@pytest.fixture(scope="module")
def gateway(daemon):
    with Gateway(daemon) as started:
        yield started


def test_the_client_from_pypi_works_with_a_token_in_the_path(daemon):
    with Gateway(daemon, variables={"SANDBOXD_TOKEN": TOKEN}) as own:
        command = [BUILD / "test-venv/bin/python", "-c", WITH_THE_CLIENT]
        output = subprocess.check_output(command, env={"SANDBOX_FUSION_ENDPOINT": f"{own.url}/t/{TOKEN}"})
    files, summaries, error = json.loads(output)
    assert (files, summaries) == ({"b": encoded("xy")}, ["passed", "failed", "late", "passed"])
    assert "422" in error
    assert "sandboxd runs only" in error


def test_what_verl_sends(gateway):
    answer = gateway.run_code("import sys; print(repr(sys.stdin.read()))", unknown_field=1).body
    assert (answer["status"], answer["message"], answer["files"]) == ("Success", "", {})
    run = answer["run_result"]
    assert (run["status"], run["return_code"], run["stdout"], run["stderr"]) == ("Finished", 0, "''\n", "")
    large = "é" * 200_000
    assert gateway.run_code("print(input())", stdin=large).body["run_result"]["stdout"] == large + "\n"


@pytest.mark.parametrize(
    ("code", "fields", "status", "return_code"),
    [
        ("exit(3)", {}, "Finished", 3),
        ("def", {}, "Finished", 1),
        ("import os; os.chroot('/')", {}, "Finished", 1),
        ("import os; os.abort()", {}, "Finished", -signal.SIGABRT),
        ("b'x' * (64 << 20)", {"memory_limit_MB": 1}, "Finished", -signal.SIGKILL),
        ("while True: pass", {"run_timeout": 0.05}, "TimeLimitExceeded", None),
        ("while True: pass", {"run_timeout": 0}, "TimeLimitExceeded", None),
    ],
)
def test_a_programs_own_failure_is_failed(gateway, code, fields, status, return_code):
    answer = gateway.run_code(code, **fields).body
    run = answer["run_result"]
    assert (answer["status"], run["status"], run["return_code"]) == ("Failed", status, return_code)


def test_displays_of_very_many_values_do_not_spoil_the_answer(gateway):
    code = "for _ in range(2): display({'application/json': [0] * 500_001}, raw=True)"
    assert gateway.run_code(code).body["status"] == "Success"


def test_files_go_in_and_come_back_by_their_names(gateway):
    code = "import main, os; os.mkdir('d'); [open(name, 'w').write(main.x) for name in ('[a]*', 'a1', 'd/e')]"
    files = {"main.py": encoded("x = 'y'"), "left out": None}
    answer = gateway.run_code(
        code, files=files, fetch_files=["[a]*", "./d/e", "a?", "d", ".", "missing", "main.py", "main.py"]
    ).body
    assert answer["files"] == {"[a]*": encoded("y"), "./d/e": encoded("y"), "main.py": files["main.py"]}


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"language": "rust"}, 422, 'cannot be "rust"; sandboxd runs only "python", '),
        ({"language": None}, 422, "/language"),
        ({"stdin": {"upload": True}}, 422, "/stdin must be a string"),
        ({"files": {"/etc/a": ""}}, 422, "absolute path"),
        ({"fetch_files": ["../a"]}, 422, "could leave"),
        ({"fetch_files": ["a", "./a"]}, 422, '/fetch_files/1 names the same file as "a"'),
        ({"memory_limit_MB": 100_000}, 403, "memory_mib"),
    ],
)
def test_what_cannot_run_gets_a_clear_refusal(gateway, fields, status, words):
    refused = gateway.run_code("", **fields)
    assert (refused.status, words in refused.message) == (status, True), refused
    assert "refusing requests to /run_code" in gateway.log()


def test_a_request_cannot_choose_its_policy(gateway, daemon):
    forks = {"code": "import os; os.fork()", "policy": "default"}
    assert gateway.run_code(**forks).body["status"] == "Success"
    with Gateway(daemon, "--policy", "judge", "--policy", "default") as strict:
        assert "PermissionError" in strict.run_code(**forks).body["run_result"]["stderr"]


def test_a_burst_waits_its_turn_and_each_gets_its_own_answer(gateway):
    with ThreadPoolExecutor(40) as threads:
        answers = list(threads.map(lambda n: gateway.run_code(f"print({n})").body["run_result"]["stdout"], range(40)))
    assert answers == [f"{n}\n" for n in range(40)]


def test_overload_is_504_and_a_fault_of_the_sandbox_is_named(start_daemon):
    own = start_daemon({"default": {**SHIPPED["default"], "per_caller": {"running": 1, "queued": 1}}})
    request = {"code": "import time; time.sleep(50)", "language": "python", "run_timeout": 60, "compile_timeout": 60}
    with Gateway(own) as gateway:
        running = gateway.connect(post_bytes("/run_code", request))
        eventually(lambda: any(event["type"] == "job.started" for event in own.events()))
        late = gateway.run_code("", compile_timeout=-7.9)
        assert (late.refusal, "for its turn" in late.message) == ((504, "busy"), True)
        eventually(lambda: load_of(own) == (1, 0))

        with gateway.connect(post_bytes("/run_code", request)):
            eventually(lambda: load_of(own) == (1, 1))
            assert gateway.run_code("").refusal == (504, "busy")
            assert gateway.post({"code": ""}).refusal == (429, "busy")
        eventually(lambda: load_of(own) == (1, 0))

        os.kill(own.helpers()["template"].pop(), signal.SIGKILL)
        assert answer_on(running, "/run_code").body["status"] == "SandboxError"


def test_a_policy_that_has_gone_is_not_the_codes_fault(start_daemon):
    own = start_daemon({"default": SHIPPED["default"], "brief": SHIPPED["default"]})
    with Gateway(own, "--policy", "brief") as gateway:
        next(own.folder.rglob("brief.json")).unlink()
        own.reload()
        assert gateway.run_code("").refusal == (504, "not_found")


def test_a_daemon_that_hangs_does_not_hang_the_gateway(start_daemon):
    own = start_daemon()
    supervisor = own.supervisor()
    with Gateway(own) as gateway:
        os.kill(supervisor, signal.SIGSTOP)
        try:
            with pytest.raises(BlockingIOError):
                for _ in range(100_000):
                    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as knock:
                        knock.connect(str(own.socket))
            # The first may get a connection that the gateway has kept.
            refusals = [gateway.run_code("", compile_timeout=-7.9).refusal for _ in range(3)]
        finally:
            os.kill(supervisor, signal.SIGCONT)
        assert refusals[-1] == (504, "unavailable")
        eventually(lambda: gateway.run_code("").status == 200)


def test_a_job_that_has_started_outlasts_the_wait_for_its_turn(gateway):
    def patiently():
        answer = gateway.run_code("import time; time.sleep(0.6)", compile_timeout=-7.5)
        return answer.status == 200 and answer.body

    assert eventually(patiently)["status"] == "Success"
