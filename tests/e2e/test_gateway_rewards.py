"""/run_code gives the verdicts that SandboxFusion would, since each wrong one is a wrong reward."""

import base64
import contextlib
import json
import signal
import socket
import socketserver
import threading
import types

import pytest
from fleets import Fleet
from gateways import Gateway
from harness import SHIPPED, eventually

LONG = 'print("\\n".join(str(10**9 + i) for i in range(200000)))'
# Past the usual output_kib, and quicker.
OVER_A_MIB, ITS_ANSWER = "print('x' * (1 << 20))", "x" * (1 << 20) + "\n"
LONG_ANSWER = "".join(f"{10**9 + i}\n" for i in range(200_000))
DEEP = """
import functools, sys
sys.setrecursionlimit(10**6)
@functools.cache
def depth(n):
    return n and depth(n - 1) + 1
print(depth(20000))
"""
STACK = "import resource; print(resource.getrlimit(resource.RLIMIT_STACK)[0] >> 20)"
ADDER = '#include <cstdio>\nint main() { int a, b; std::scanf("%d %d", &a, &b); std::printf("%d\\n", a + b); }'


@pytest.fixture(scope="module")
def grading(daemon):
    with Gateway(daemon, "--policy", "grading") as started:
        yield started


@pytest.fixture(scope="module")
def default(daemon):
    with Gateway(daemon) as started:
        yield started


def output_of(answer):
    assert (answer.status, answer.body.get("status")) == (200, "Success"), answer
    return answer.body["run_result"]["stdout"]


def ending_of(command):
    return command and (command["status"], command["return_code"])


def test_a_long_answer_comes_back_whole(default):
    assert output_of(default.run_code(LONG)) == LONG_ANSWER


def test_an_answer_that_was_cut_is_never_success_and_a_reload_is_followed(start_daemon):
    own = start_daemon({"default": {"image": "python", "limits": {"output_kib": 1}}})
    with Gateway(own) as gateway:
        cut = gateway.run_code("print('x' * 2000)").body
        assert (cut["status"], ending_of(cut["run_result"])) == ("Failed", ("Finished", -signal.SIGXFSZ))
        assert "output cut to 1 KiB" in cut["message"]
        assert output_of(gateway.run_code("import sys; print(1); sys.stderr.write('x' * 2000)")) == "1\n"
        own.write_policy("default", SHIPPED["default"])
        own.reload()
        eventually(lambda: gateway.run_code("print('x' * 2000)").body["status"] == "Success")


def test_the_stack_is_as_large_as_the_memory_limit(default, grading):
    assert output_of(default.run_code(DEEP, memory_limit_MB=1024)) == "20000\n"
    assert output_of(default.run_code(STACK, memory_limit_MB=300)) == "300\n"
    assert output_of(default.run_code("ulimit -s", memory_limit_MB=300, language="bash")) == f"{300 << 10}\n"
    assert output_of(grading.run_code(DEEP)) == "20000\n"


def test_stdin_is_a_regular_file(default):
    code = "import os; print(sum(map(int, os.read(0, os.fstat(0).st_size).split())))"
    assert output_of(default.run_code(code, stdin="1 2 3")) == "6\n"


def test_grading_has_numpy_and_room_for_a_large_list(default, grading):
    assert output_of(grading.run_code("import numpy, scipy; print(len([0] * (600 << 17)))")) == f"{600 << 17}\n"
    assert "--policy grading" in default.log()
    assert "--policy grading" not in grading.log()


def test_pytest_runs_the_codes_tests(grading):
    files = {"solution.py": base64.b64encode(b"def add(a, b): return a + b").decode()}
    code = "from solution import add\ndef test_add(): assert add(1, 2) == {}"
    assert "1 passed" in output_of(grading.run_code(code.format(3), language="pytest", files=files))
    failed = grading.run_code(code.format(4), language="pytest", files=files).body
    assert (failed["status"], ending_of(failed["run_result"])) == ("Failed", ("Finished", 1))


def test_bash_runs_a_script(default):
    assert output_of(default.run_code("read -r a b; echo $((a + b))", language="bash", stdin="1 2\n")) == "3\n"
    failed = default.run_code("no-such-program", language="bash").body
    assert (failed["status"], failed["compile_result"]) == ("Failed", None)
    assert ending_of(failed["run_result"]) == ("Finished", 127)


def test_cpp_is_compiled_and_then_run(grading):
    answer = grading.run_code("#warning heed\n" + ADDER, language="cpp", stdin="1 2", memory_limit_MB=256)
    assert (output_of(answer), answer.body["run_result"]["stderr"]) == ("3\n", "")
    compiler = answer.body["compile_result"]
    assert (ending_of(compiler), "heed" in compiler["stderr"]) == (("Finished", 0), True)
    long = '#include <cstdio>\nint main() { for (int i = 0; i < 200000; ++i) std::printf("%d\\n", 1000000000 + i); }'
    assert output_of(grading.run_code(long, language="cpp")) == LONG_ANSWER


@pytest.mark.parametrize(
    ("code", "fields", "compiler", "program"),
    [
        ("int main() { return }", {}, ("Finished", 1), None),
        ("int main() {}", {"compile_timeout": 0.001, "run_timeout": 0.001}, ("TimeLimitExceeded", None), None),
        ("int main() {}", {"compile_timeout": 0.001}, ("TimeLimitExceeded", None), None),
        ("int main() { return 3; }", {}, ("Finished", 0), ("Finished", 3)),
        ("int main() { __builtin_abort(); }", {}, ("Finished", 0), ("Finished", -signal.SIGABRT)),
        ("int main() { for (;;) {} }", {"run_timeout": 0.05}, ("Finished", 0), ("TimeLimitExceeded", None)),
    ],
)
def test_a_cpp_programs_failure_is_the_compilers_or_its_own(grading, code, fields, compiler, program):
    answer = grading.run_code(code, language="cpp", **fields).body
    assert answer["status"] == "Failed"
    assert (ending_of(answer["compile_result"]), ending_of(answer["run_result"])) == (compiler, program)


def test_a_language_that_the_policy_cannot_run_is_refused_and_not_failed(default, daemon):
    for language, program in (("cpp", "g++"), ("pytest", "pytest")):
        refused = default.run_code("", language=language)
        assert (refused.status, f'could not start "{program}"' in refused.message) == (422, True), refused
    assert "refusing requests to /run_code: invalid_request at /language" in default.log()
    with Gateway(daemon, "--policy", "judge") as strict:
        assert [strict.run_code("", language=language).status for language in ("cpp", "bash")] == [422, 422]


def test_ping_needs_no_token_and_follows_the_daemon(start_daemon):
    own = start_daemon()
    with Gateway(own, variables={"SANDBOXD_TOKEN": "a" * 16}) as gateway:
        assert gateway.get("/v1/ping").body == "pong"
        own.stop()
        eventually(lambda: gateway.get("/v1/ping").status == 503)


@pytest.mark.parametrize(
    ("run_timeout", "memory", "limits"),
    [("10", "64", (10, 64)), (" +1_0.5 ", "64.0", (10.5, 64)), ("1e1", False, (10, 512)), ("inf", "-1", (3600, 512))],
)
def test_numbers_may_be_strings_and_booleans(default, daemon, run_timeout, memory, limits):
    assert output_of(default.run_code("", run_timeout=run_timeout, memory_limit_MB=memory, compile_timeout="50")) == ""
    granted = [event for event in daemon.events() if event["type"] == "job.accepted"][-1]["contract"]["limits"]
    assert (granted["wall_s"], granted["memory_mib"]) == limits


@pytest.mark.parametrize("value", ["", "ten", "10 s", "nan", "0x10", [10]])
def test_what_is_no_number_is_refused(default, value):
    refused = default.run_code("", run_timeout=value)
    assert (refused.status, refused.body["error"]["field"]) == (422, "/run_timeout")


def test_a_timeout_above_the_policys_ceiling_gets_the_ceiling(grading, start_daemon):
    assert output_of(grading.run_code("print(1)", run_timeout=4205, compile_timeout=4205)) == "1\n"
    assert output_of(grading.run_code(ADDER, language="cpp", stdin="1 2", run_timeout=1e5)) == "3\n"
    with Gateway(start_daemon({"default": {"image": "python", "limits": {"wall_s": 0.05}}})) as gateway:
        late = gateway.run_code("while True: pass", run_timeout=4205).body
    assert (late["run_result"]["status"], "0.05 s" in late["message"]) == ("TimeLimitExceeded", True)


def test_content_type_may_be_left_out_but_not_by_a_browser(default, daemon):
    def post(headers):
        return default.request("POST", "/run_code", json.dumps({"code": "print(1)", "language": "python"}), headers)

    assert output_of(post({})) == "1\n"
    before = len(daemon.events())
    # A page's fetch() of a Blob has no type, and needs no preflight. Each of these marks is enough.
    for headers, status in (
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "page.example"}, 403),
        ({"Sec-Fetch-Site": "none"}, 415),
        ({"Referer": "https://page.example/"}, 415),
        ({"User-Agent": "Mozilla/5.0"}, 415),
    ):
        assert post(headers).status == status, headers
    assert "job.accepted" not in {event["type"] for event in daemon.events()[before:]}


@contextlib.contextmanager
def as_first_released(daemon):
    """Relays to the daemon, but knows neither stack_mib nor cases. `refused` lists the fields that it met."""
    older = types.SimpleNamespace(socket=daemon.folder / "older.sock", folder=daemon.folder, refused=[])

    def unknown_field(request):
        params = request.get("params", {})
        job = json.loads(base64.b64decode(params["envelope"]["payload"])) if "envelope" in params else params.get("job")
        if job and "grading" in job:
            return "/grading"
        return "/limits/stack_mib" if job and "stack_mib" in job.get("limits", {}) else None

    class Relay(socketserver.StreamRequestHandler):
        def pass_back(self, inner):
            with contextlib.suppress(OSError), inner.makefile("rb") as lines:
                for line in lines:
                    self.wfile.write(line.replace(b'"stack_mib"', b'"unheard_of"'))

        def handle(self):
            with socket.socket(socket.AF_UNIX) as inner, contextlib.suppress(OSError):
                inner.connect(str(daemon.socket))
                threading.Thread(target=self.pass_back, args=[inner], daemon=True).start()
                for line in self.rfile:
                    request = json.loads(line)
                    if field := unknown_field(request):
                        older.refused.append(field)
                        error = {"code": -32602, "message": "no", "data": {"reason": "invalid_request", "field": field}}
                        self.wfile.write(json.dumps({"id": request["id"], "error": error}).encode() + b"\n")
                    else:
                        inner.sendall(line)
                inner.shutdown(socket.SHUT_RDWR)

    with socketserver.ThreadingUnixStreamServer(str(older.socket), Relay) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield older
        finally:
            server.shutdown()


def test_an_older_daemon_is_asked_only_for_what_it_knows(start_daemon):
    with as_first_released(start_daemon()) as older, Gateway(older) as gateway:
        assert output_of(gateway.run_code(OVER_A_MIB, memory_limit_MB=256, run_timeout=4205)) == ITS_ANSWER
        refused = gateway.run_code(ADDER, language="cpp")
        assert (refused.status, "needs a daemon that runs test cases" in refused.message) == (422, True)
        assert older.refused == []


def test_a_fleet_gives_the_same_answers(folder, start_daemon):
    with Fleet(folder, start_daemon) as fleet:
        url = fleet.start_server().url
        fleet.add_worker(fleet.add_daemon({name: SHIPPED[name] for name in ("default", "grading")}))
        default = fleet.enter_context(Gateway(None, "--nats", url, "--key", fleet.key))
        grading = fleet.enter_context(Gateway(None, "--nats", url, "--key", fleet.key, "--policy", "grading"))
        assert output_of(default.run_code(OVER_A_MIB, run_timeout=4205)) == ITS_ANSWER
        assert output_of(default.run_code(DEEP, memory_limit_MB=1024)) == "20000\n"
        assert default.run_code("", memory_limit_MB=100_000).refusal == (403, "policy_denied")
        assert output_of(grading.run_code(ADDER, language="cpp", stdin="1 2", run_timeout=1e5)) == "3\n"


def test_the_gateway_learns_what_older_workers_and_their_policy_refuse(folder, start_daemon):
    with Fleet(folder, start_daemon) as fleet:
        url = fleet.start_server().url
        own = fleet.add_daemon({"default": {"image": "python", "max_limits": {"wall_s": 60}}})
        older = fleet.enter_context(as_first_released(own))
        fleet.add_worker(older)
        gateway = fleet.enter_context(Gateway(None, "--nats", url, "--key", fleet.key))
        assert [output_of(gateway.run_code("print(1)", memory_limit_MB=256)) for _ in range(3)] == ["1\n"] * 3
        assert older.refused == ["/limits/stack_mib"]
        assert gateway.run_code(OVER_A_MIB).body["status"] == "Failed"
        assert gateway.run_code("", run_timeout=4205).refusal == (403, "policy_denied")
        refused = gateway.run_code(ADDER, language="cpp", run_timeout=5)
        assert (refused.status, "needs a daemon that runs test cases" in refused.message) == (422, True)
