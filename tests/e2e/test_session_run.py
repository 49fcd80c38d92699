"""session.run: state, values, output, and how calls end."""

import pytest
from harness import SLOWNESS, eventually, hit_besides_cpus, message_besides_cpus, refusal

BRIEF_S = 0.2 * SLOWNESS
STUBBORN = "import signal, time\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\ntime.sleep(25)"
# With a keeper and a forked interpreter, with a new one, and with neither subprocesses nor a keeper.
each_kind = pytest.mark.parametrize("policy", ["default", "default-fresh", "judge"])


@each_kind
def test_globals_last_from_call_to_call(open_session, policy):
    session = open_session(policy=policy, files={"helper.py": "N = 40"}, env={"WORD": "two"})
    assert session.value_of("import helper, os\nx = helper.N") is None
    result = session.run("print(os.environ['WORD'], __name__)\nx + 2")
    assert (result["stdout"], result["value"]) == ("two __main__\n", {"data": {"text/plain": "42"}})
    assert (result["id"], result["exit_code"], message_besides_cpus(result), result["denials"]) == (
        session.id,
        0,
        "",
        [],
    )


def test_sessions_share_nothing(open_session):
    first, second = open_session(), open_session()
    first.value_of("import json; json.mark = x = 1; open('f', 'w').close()")
    assert second.value_of("import json, os; 'x' in dir(), hasattr(json, 'mark'), os.listdir()") == "(False, False, [])"


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("", None),
        ("# only a remark", None),
        ("None", None),
        ("1 + 1;", None),
        ("'text'", "'text'"),
        ("1\n2\n\n", "2"),
        ("for n in range(3): n", None),
        ("\ufeffx = '''a\r\nb'''\r\nx\r\n", r"'a\nb'"),
        ("from __future__ import annotations\ndef f(x: Later): pass\nf.__annotations__", "{'x': 'Later'}"),
        ("import pickle\nclass A: pass\ntype(pickle.loads(pickle.dumps(A())))", "<class '__main__.A'>"),
        ("import asyncio\nasyncio.run(asyncio.sleep(0, 'ran'))", "'ran'"),
        ("import asyncio\nx = await asyncio.sleep(0, 20)\nx + await asyncio.sleep(0, 22)", "42"),
        ("import inspect\ndef f(): return 1\ninspect.getsource(f)", r"'def f(): return 1\n'"),
    ],
)
def test_the_value_is_that_of_the_last_expression(session, code, value):
    assert session.value_of(code) == value


def test_a_value_past_the_output_limit_keeps_its_ends(open_session):
    value = open_session(limits={"output_kib": 1}).value_of("'a' + 'x' * 5000 + 'z'")
    assert value.startswith("'ax") and value.endswith("xz'") and "[... 3980 characters left out ...]" in value


def test_tasks_outlast_the_call_that_made_them(session):
    session.value_of(
        "import asyncio\ngate = asyncio.Event()\nawait asyncio.sleep(0)\ntask = asyncio.create_task(gate.wait())"
    )
    assert session.value_of("asyncio.run(asyncio.sleep(0, 'apart'))") == "'apart'"
    assert session.value_of("gate.set()\nawait task") == "True"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_finds_what_earlier_calls_defined(session, method):
    session.value_of("import math, multiprocessing\nSCALE = 10\nprint('once')\ndef f(n): return SCALE * math.isqrt(n)")
    result = session.run(f"with multiprocessing.get_context('{method}').Pool(2) as pool: r = pool.map(f, [4, 9])\nr")
    assert (result["value"], result["stdout"], result["stderr"]) == ({"data": {"text/plain": "[20, 30]"}}, "", "")


def test_a_fork_ends_with_the_call_s_code(session):
    result = session.run("import os\nif os.fork(): status = os.wait()[1]\nelse: print('child')\n'value'")
    assert (result["stdout"], result["value"]["data"]) == ("child\n", {"text/plain": "'value'"})
    assert session.value_of("status") == "0"


def test_a_traceback_shows_the_source_of_earlier_calls(session):
    session.value_of("x = 1\ndef half(n):\n    return n / 0")
    result = session.run("print('before')\nhalf(4)")
    assert (result["status"], result["exit_code"], result["state_kept"]) == ("error", 1, True)
    assert (result["exception"]["type"], result["exception"]["message"]) == ("ZeroDivisionError", "division by zero")
    lines = [line for line in result["stderr"].splitlines() if line.strip(" ~^")]
    assert lines == [
        "Traceback (most recent call last):",
        '  File "<call-2>", line 2, in <module>',
        "    half(4)",
        '  File "<call-1>", line 3, in half',
        "    return n / 0",
        "ZeroDivisionError: division by zero",
    ]
    assert (result["stdout"], result["exception"]["traceback"]) == ("before\n", result["stderr"])
    assert session.value_of("x") == "1"


@pytest.mark.parametrize(
    ("code", "ending"),
    [
        ("x = 2\n1 +", ("error", 1, "SyntaxError")),
        ("x = '\0'", ("error", 1, "ValueError")),
        ("input()", ("error", 1, "EOFError")),
        ("def f(): f()\nf()", ("error", 1, "RecursionError")),
        ("class A:\n    def __repr__(self): raise KeyError\nA()", ("error", 1, "KeyError")),
        ("import asyncio\nawait asyncio.sleep(0)\nraise OSError", ("error", 1, "OSError")),
        ("import sys; sys.exit(3)", ("error", 3, None)),
        ("exit()", ("ok", 0, None)),
    ],
)
def test_an_exception_or_exit_keeps_the_state(session, code, ending):
    session.value_of("x = 1")
    result = session.run(code)
    assert (result["status"], result["exit_code"], result["exception"] and result["exception"]["type"]) == ending
    assert "/.sandboxd" not in result["stderr"]
    assert session.value_of("x") == "1"


def test_a_file_of_the_workspace_does_not_stand_in_for_the_runner_s_modules(open_session):
    session = open_session(files={f"{name}.py": "raise SystemExit(9)" for name in ("linecache", "traceback", "token")})
    assert "    1 / 0\n" in session.run("1 / 0")["stderr"]


def test_a_variable_that_python_reads_at_its_start_takes_effect(open_session):
    session = open_session(env={"PYTHONOPTIMIZE": "1"})
    assert session.value_of("__debug__") == "False"
    session.run("import os; os._exit(0)")
    assert session.value_of("__debug__") == "False"


def test_all_of_a_call_s_output_is_in_its_result(session):
    code = "import ctypes, os\nprint('a', end='')\nos.system('echo b >/dev/stderr')\nctypes.CDLL(None).printf(b'c');"
    first, second = session.run(code), session.run("print('d')")
    assert (sorted(first["stdout"]), first["stderr"]) == (["a", "c"], "b\n")
    assert (second["stdout"], second["stderr"], second["background_output"]) == ("d\n", "", "")


def test_what_earlier_calls_left_running_prints_to_the_background(session):
    session.value_of(
        "import concurrent.futures, subprocess, threading\n"
        "child = subprocess.Popen(['sh', '-c', 'read go; echo process'], stdin=subprocess.PIPE)\n"
        "gate = threading.Event()\n"
        "thread = threading.Thread(target=lambda: gate.wait() and print('thread'))\nthread.start()\n"
        "pool = concurrent.futures.ThreadPoolExecutor(1)\npool.submit(int).result();"
    )
    result = session.run("child.communicate(); gate.set(); thread.join(); pool.submit(print, 'own').result()")
    assert (result["stdout"], sorted(result["background_output"].split())) == ("own\n", ["process", "thread"])


def test_limits_on_output_count_for_each_call(open_session):
    session = open_session(limits={"output_kib": 1})
    first, second = session.run("print('x' * 5000)"), session.run("print('x' * 1023)")
    assert (first["stdout_truncated"], hit_besides_cpus(first)) == (True, ["output_kib"])
    assert (second["stdout"], hit_besides_cpus(second)) == ("x" * 1023 + "\n", [])


def test_output_streams_ahead_of_the_result(session, client):
    request = session.send("session.run", code="print('out')", stream=True)
    client.answer(request)
    assert [(message["method"], message["params"]) for message in client.notifications] == [
        ("job.started", {"id": session.id, "request": request}),
        ("job.output", {"id": session.id, "stream": "stdout", "content": "out\n", "request": request}),
    ]


def test_calls_queue_in_order_and_the_clock_starts_with_each(session, client):
    requests = [session.send("session.run", code=f"import time; time.sleep({2 * BRIEF_S}); seen = []")]
    requests += [session.send("session.run", code=f"seen.append({n})", wall_s=BRIEF_S) for n in range(20)]
    assert [client.answer(request)["status"] for request in requests] == ["ok"] * 21
    assert session.value_of("seen") == str(list(range(20)))


@each_kind
@pytest.mark.parametrize("code", ["while True: pass", "time.sleep(25)", "await asyncio.sleep(25)"])
def test_a_timeout_interrupts_the_call_and_keeps_the_state(open_session, policy, code):
    session = open_session(policy=policy)
    session.value_of("import asyncio, time")
    result = session.run(f"print('up')\n{code}", wall_s=BRIEF_S)
    assert (result["status"], result["state_kept"], result["stdout"]) == ("timeout", True, "up\n")
    assert (result["exception"]["type"], hit_besides_cpus(result)) == ("KeyboardInterrupt", ["wall_s"])
    assert result["message"].startswith(f"The call was stopped after {BRIEF_S:g} s (raise wall_s, up to 3600)")
    assert session.value_of("await asyncio.sleep(0, len(asyncio.all_tasks()))") == "1"


def test_a_call_that_misses_the_interrupt_gets_another_before_it_is_killed(session):
    code = "import time\ntry: time.sleep(25)\nexcept KeyboardInterrupt: missed = True\ntime.sleep(25)"
    result = session.run(code, wall_s=BRIEF_S)
    assert (result["status"], result["state_kept"], session.value_of("missed")) == ("timeout", True, "True")
    assert result["usage"]["wall_ms"] >= 2000


def test_a_timeout_reaches_the_call_s_own_children_alone(session):
    session.value_of("import os, subprocess; server = subprocess.Popen(['sleep', '25'])")
    result = session.run("os.system('sleep 25')", wall_s=BRIEF_S)
    assert (result["status"], result["state_kept"]) == ("timeout", True)
    assert session.value_of("[server.poll()]") == "[None]"


def test_cpu_time_counts_for_each_call(open_session):
    session = open_session(limits={"cpu_s": 2 * BRIEF_S})
    burn = f"import time\nend = time.process_time() + {BRIEF_S}\nwhile time.process_time() < end: pass"
    for _ in range(3):
        result = session.run(burn)
        assert result["status"] == "ok" and 900 * BRIEF_S < result["usage"]["cpu_ms"] < 2000 * BRIEF_S
    result = session.run("while True: pass")
    assert (result["status"], result["state_kept"]) == ("cpu_limit", True)
    assert session.close()["usage"]["cpu_ms"] > 4500 * BRIEF_S


@pytest.mark.parametrize("policy", ["default", "judge"])
def test_an_interpreter_that_ignores_the_interrupt_is_replaced(open_session, policy):
    session = open_session(policy=policy)
    session.value_of("x = open('kept', 'w').write('file')")
    result = session.run(STUBBORN, wall_s=BRIEF_S)
    assert (result["status"], result["signal"], result["state_kept"]) == ("timeout", "SIGKILL", False)
    assert result["usage"]["wall_ms"] >= 2000 and "its variables are gone" in result["message"]
    assert session.value_of("'x' in dir(), open('kept').read()") == "(False, 'file')"


@each_kind
def test_an_interpreter_that_dies_is_replaced_each_time(open_session, policy):
    session = open_session(policy=policy, limits={"memory_mib": 64}, env={"WORD": "kept"})
    for code, ending in [
        ("import os; os.abort()", ("signaled", None, "SIGABRT")),
        ("import os; os._exit(7)", ("error", 7, None)),
        ("data = b'x' * (200 << 20)", ("memory_limit", None, "SIGKILL")),
        ("import os; os.closerange(3, 1024)", ("ok", 0, None)),
    ]:
        assert session.value_of("import os; x = open('log', 'a').write('.'); os.environ['WORD']") == "'kept'"
        result = session.run(f"print('last words')\n{code}")
        assert (result["status"], result["exit_code"], result["signal"]) == ending
        assert (result["state_kept"], result["stdout"]) == (False, "last words\n")
        assert session.value_of("'x' in dir()") == "False"
    assert session.value_of("open('log').read()") == "'....'"


def test_a_death_between_calls_is_told_by_the_next(session):
    pid = session.value_of("import os; x = 1; os.getpid()")
    session.shell(f"kill -9 {pid}")
    result = session.run("'x' in dir()")
    assert (result["status"], result["value"]["data"]["text/plain"], result["state_kept"]) == ("ok", "False", False)
    assert session.value_of("1") == "1"


def test_an_interrupt_ends_the_running_call_alone(session, client):
    assert session.call("session.interrupt") == {"id": session.id, "interrupted": False}
    running = session.start("session.run", code="import time; x = 1; print('up'); time.sleep(25)")
    queued = session.send("session.run", code="time.sleep(0.05); x")
    assert session.call("session.interrupt")["interrupted"]
    result = client.answer(running)
    assert (result["status"], result["state_kept"]) == ("cancelled", True)
    assert client.answer(queued)["value"] == {"data": {"text/plain": "1"}}


@pytest.mark.parametrize("policy", ["default", "judge"])
def test_an_interrupt_never_strikes_a_later_call(open_session, client, policy):
    session = open_session(policy=policy)
    for _ in range(100):
        raced = session.send("session.run", code="x = 1")
        session.send("session.interrupt")
        assert session.value_of("sum(range(20_000))") == "199990000"
        assert client.answer(raced)["state_kept"]


def test_a_caller_that_hangs_up_loses_its_calls_but_not_the_session(session, daemon):
    other = type(session)(daemon.connect(), session.id)
    other.start("session.run", code="import time; x = 1; print('up'); time.sleep(25); x = 2")
    other.send("session.run", code="x = 3")
    other.client.close()
    eventually(lambda: session.value_of("x") == "1")


def test_a_loss_of_state_that_its_caller_never_heard_of_is_told_to_the_next(session, daemon):
    other = type(session)(daemon.connect(), session.id)
    other.start("session.run", code=STUBBORN.replace("time.sleep", "print('up'); time.sleep"))
    other.client.close()
    assert session.run("1")["state_kept"] is False


def test_a_call_that_uses_up_its_files_keeps_the_state(session):
    assert session.run("held = []\nwhile True: held.append(open('/dev/null'))")["exception"]["type"] == "OSError"
    assert session.value_of("print(1); held.clear(); 2") == "2"


def test_an_interpreter_is_replaced_even_if_others_have_taken_its_place(open_session):
    session = open_session(limits={"processes": 6})
    code = "import os, subprocess\nfor _ in range(4): subprocess.Popen(['sleep', '25'], start_new_session=True)\n"
    assert session.run(code + "os.abort()")["signal"] == "SIGABRT"
    assert session.value_of("1") == "1"


@pytest.mark.parametrize(
    ("params", "reason", "field"),
    [
        ({}, "invalid_request", "/code"),
        ({"code": 1}, "invalid_request", "/code"),
        ({"code": "1", "wall": 1}, "invalid_request", "/wall"),
        ({"code": "1", "wall_s": 0}, "invalid_request", "/wall_s"),
        ({"code": "1", "wall_s": 3601}, "policy_denied", "/wall_s"),
        ({"code": "1", "tools": ["two words"]}, "invalid_request", "/tools/0"),
    ],
)
def test_a_wrong_call_is_refused_and_the_session_lives_on(session, params, reason, field):
    refused = refusal(session.call, "session.run", **params)
    assert (refused.reason, refused.field) == (reason, field)
    assert session.value_of("1") == "1"
