import asyncio
import errno
import threading

import pytest
import sandboxd
from harness import PATIENCE_S, SHIPPED, SLEEP, eventually


def open_sessions(client):
    return [each["id"] for each in client.call("session.list")["sessions"]]


def test_a_session_keeps_its_state_and_gives_its_outputs_when_the_block_ends(client):
    with client.session(files={"in": "6"}, outputs=["out"]) as session:
        session.run("x = int(open('in').read())")
        assert session.run("x * 7").value == {"text/plain": "42"}
        session.write("make", "#!/bin/sh\necho $A > out", executable=True)
        session.exec(["./make"], env={"A": "a"}).check()
        assert session.read("out") == b"a\n"
        assert {entry["name"] for entry in session.files()} == {"in", "make", "out"}
        assert session.run("while True: pass", wall_s=0.05).status == "timeout"
        assert session.run("import os; os._exit(1)").state_kept is False
    assert session.result.artifacts[0].content == b"a\n"
    assert session.close() is session.result
    assert session.id not in open_sessions(client)


def test_an_error_or_a_cancellation_closes_the_session(client):
    with pytest.raises(LookupError), client.session() as session:
        raise LookupError

    async def work(outputs):
        async with sandboxd.AsyncClient().session() as session:
            await session.run(SLEEP["code"], on_output=lambda _: outputs.put(session.id))

    async def main():
        outputs = asyncio.Queue()
        task = asyncio.create_task(work(outputs))
        opened = await outputs.get()
        task.cancel()
        await asyncio.wait([task])
        return opened

    assert not {session.id, asyncio.run(main())} & set(open_sessions(client))


def test_a_session_that_expired_still_gives_its_outputs(start_daemon):
    client = sandboxd.Client(start_daemon({"default": {**SHIPPED["default"], "session": {"idle_s": 1}}}).address)
    with client.session(files={"kept": "a"}, outputs=["kept"]) as session:
        eventually(lambda: not open_sessions(client))
        with pytest.raises(sandboxd.NotFound):
            session.run("1")
    assert (session.result.status, client.read_artifact(session.result, "kept")) == ("timeout", b"a")


def test_a_path_that_fails_has_its_errno(session):
    with pytest.raises(sandboxd.FileError) as raised:
        session.read("absent")
    assert (raised.value.errno, raised.value.path) == (errno.ENOENT, "absent")


def test_another_thread_can_interrupt_a_call(session):
    started = threading.Event()
    interrupter = threading.Thread(target=lambda: started.wait(PATIENCE_S) and session.interrupt())
    interrupter.start()
    result = session.run(SLEEP["code"], on_output=lambda _: started.set())
    interrupter.join()
    assert (result.status, result.state_kept) == ("cancelled", True)


def test_the_code_calls_tools_that_may_use_the_client(client, session):
    def square(n, plus=0):
        return int(client.run(f"print({n} ** 2 + {plus})").stdout)

    assert session.run("square(6, plus=6)", tools=[square]).value == {"text/plain": "42"}
    assert session.run("print(nothing())", tools={"nothing": lambda: None}).stdout == "None\n"


async def later():
    return 1


@pytest.mark.parametrize(
    ("tool", "words"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: next(iter([])), "StopIteration"),
        (object, "cannot be sent as JSON"),
        (later, "use AsyncClient"),
    ],
)
def test_a_tool_that_fails_raises_in_the_code(session, tool, words):
    exception = session.run("tool()", tools={"tool": tool}).exception
    assert exception.type == "ToolError"
    assert words in exception.message


def test_the_asyncio_client_awaits_async_tools_and_keeps_blocking_ones_off_its_loop():
    tools = {"later": later, "on_loop": lambda: threading.current_thread() is threading.main_thread()}

    async def main():
        session = await sandboxd.AsyncClient().session()
        async with session:
            return await session.run("print(later(), on_loop())", tools=tools)

    assert asyncio.run(main()).stdout == "1 False\n"
