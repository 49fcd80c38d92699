"""Host tools: functions that live in the client."""

import time

import pytest
from harness import SLOWNESS, refusal


def test_code_calls_a_function_in_the_client(session, client, daemon):
    request = session.send("session.run", code="add(1, [2], note='hush')['sum'] * 2", tools=["add", "unused"])
    asked = client.await_notification("session.call")
    assert asked == {
        **{"id": session.id, "request": request, "call": asked["call"]},
        **{"name": "add", "args": [1, [2]], "kwargs": {"note": "hush"}},
    }
    session.call("session.reply", call=asked["call"], value={"sum": 21})
    assert client.answer(request)["value"] == {"data": {"text/plain": "42"}}
    events = {event["type"]: event for event in daemon.events(session.id)}
    assert (events["session.run"]["tools"], events["session.call"]["name"]) == (["add", "unused"], "add")
    assert "hush" not in str(events)


@pytest.mark.parametrize(
    ("reply", "ending"), [({"value": None}, "None\n"), ({"error": "no such city"}, "ToolError: no such city\n")]
)
def test_a_reply_is_a_value_or_an_error(session, client, reply, ending):
    request = session.send("session.run", code="print(weather())", tools=["weather"])
    number = client.await_notification("session.call")["call"]
    assert refusal(session.call, "session.reply", call=number + 1, **reply).reason == "not_found"
    assert refusal(session.call, "session.reply", call=number, value=1, error="both").field == "/error"
    session.call("session.reply", call=number, **reply)
    result = client.answer(request)
    assert (result["stdout"] + result["stderr"]).endswith(ending)
    assert refusal(session.call, "session.reply", call=number, **reply).reason == "not_found"


def test_the_clock_pauses_while_the_client_works(session, client):
    session.value_of("import json")
    wall_s = 0.3 * SLOWNESS
    request = session.send("session.run", code="slow()\nwhile True: pass", tools=["slow"], wall_s=wall_s)
    number = client.await_notification("session.call")["call"]
    time.sleep(wall_s + 0.1)
    session.call("session.reply", call=number, value=0)
    result = client.answer(request)
    assert result["status"] == "timeout" and "line 2" in result["stderr"]


def test_a_tool_is_there_only_in_calls_that_offer_it(session, client):
    session.value_of("mine = 'own'")
    session.value_of("kept = lookup", tools=["lookup", "mine"])
    assert session.value_of("'lookup' in dir(), mine") == "(False, 'own')"
    assert session.run("kept()")["exception"]["message"] == "lookup is not among the tools of this call"
    assert client.notifications == []


@pytest.mark.parametrize(
    ("argument", "error"),
    [
        ("{1, 2}", "TypeError"),
        ("float('nan')", "ValueError"),
        ("'x' * (17 << 20)", "ToolError"),
        ("[" * 62 + "]" * 62, "ToolError"),
    ],
    ids=["set", "nan", "long", "deep"],
)
def test_arguments_that_cannot_be_sent_raise_in_the_code(session, client, argument, error):
    assert session.run(f"tool({argument})", tools=["tool"])["exception"]["type"] == error
    assert client.notifications == []


def test_threads_each_get_their_own_reply(session, client):
    code = "from concurrent.futures import ThreadPoolExecutor\nlist(ThreadPoolExecutor(4).map(square, range(8)))"
    request = session.send("session.run", code=code, tools=["square"])
    for _ in range(8):
        asked = client.await_notification("session.call")
        session.call("session.reply", call=asked["call"], value=asked["args"][0] ** 2)
    assert client.answer(request)["value"]["data"]["text/plain"] == "[0, 1, 4, 9, 16, 25, 36, 49]"


@pytest.mark.parametrize("code", ["ask()", "import threading; t = threading.Thread(target=ask); t.start(); t.join()"])
def test_a_wait_for_a_tool_can_be_interrupted(session, client, code):
    request = session.send("session.run", code=code, tools=["ask"])
    client.await_notification("session.call")
    session.call("session.interrupt")
    result = client.answer(request)
    assert (result["status"], result["state_kept"]) == ("cancelled", True)
    request = session.send("session.run", code="ask()", tools=["ask"])
    session.call("session.reply", call=client.await_notification("session.call")["call"], value="new")
    assert client.answer(request)["value"]["data"]["text/plain"] == "'new'"


def test_a_tool_may_run_a_job_on_a_host_with_one_cpu(start_daemon):
    client = start_daemon(config={"budget": {"cpus": 1}}).client
    session = client.open()
    request = session.send("session.run", code="nested()", tools=["nested"])
    number = client.await_notification("session.call")["call"]
    session.call("session.reply", call=number, value=client.output_of("print(1)"))
    assert client.answer(request)["value"]["data"]["text/plain"] == r"'1\n'"
