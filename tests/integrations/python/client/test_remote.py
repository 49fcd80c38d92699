"""What only a URL has: tokens, certificates, and connections that are kept or lost."""

import asyncio
import http.server
import logging
import os
import select
import ssl
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

import pytest
import sandboxd
from harness import PATIENCE_S, SLEEP, eventually
from remote_daemons import TOKEN
from sandboxd.rewards import Grader

WRONG = "wrong-0123456789abcdef"
# It counts what one client sends, and is slow to begin.
COUNTER = """
import socket, time
with socket.create_server(("127.0.0.1", 8000)) as listener:
    print("up")
    connection, _ = listener.accept()
    time.sleep(0.2)
    print(len(connection.makefile("rb").read()))
"""


def value_of(result):
    return result.value["text/plain"]


def test_the_token_and_the_ca_can_be_arguments_and_no_proxy_is_used(daemon, refusing_url, monkeypatch):
    ca_file = daemon.certificates / "ca.pem"
    monkeypatch.setenv("SANDBOXD_TOKEN", WRONG)
    monkeypatch.setenv("SANDBOXD_CA_FILE", "/absent")
    for name in ("https_proxy", "wss_proxy", "all_proxy"):
        monkeypatch.setenv(name, refusing_url.replace("wss", "http"))
    for url, token in [(daemon.url, f"{TOKEN}\n"), (f"{daemon.url_with_token}/", WRONG), ([daemon.url], TOKEN)]:
        assert sandboxd.Client(url, token=token, ca_file=ca_file).info()["caller"]["name"] == "alice"
    grader = Grader(socket=[daemon.url], token=TOKEN, ca_file=ca_file, policy="default")
    answer = ("```python\nprint(2)\n```", {"inputs": [""], "outputs": ["2"]})
    assert grader.score(*answer) == asyncio.run(grader.score_async(*answer)) == 1
    with pytest.raises(sandboxd.Unavailable, match="CA file /absent"):
        sandboxd.Client(daemon.url).info()


def test_a_wrong_token_is_refused_and_shows_nowhere(daemon, refusing_url, caplog):
    caplog.set_level(logging.DEBUG)
    for url, kind, cause in [
        (f"{daemon.url}/t/{WRONG}", sandboxd.Unauthorized, "wrong_token"),
        (f"{daemon.url}/elsewhere/t/{TOKEN}", sandboxd.NotFound, "no_such_route"),
        (f"{refusing_url}/t/{WRONG}", sandboxd.Unavailable, "daemon_unreachable"),
    ]:
        client = sandboxd.AsyncClient(url)
        with pytest.raises(kind) as raised:
            asyncio.run(client.info())
        assert raised.value.cause == cause
        shown = "".join(traceback.format_exception(raised.value)) + repr(vars(client)) + caplog.text
        assert "0123456789abcdef" not in shown


@pytest.mark.parametrize(
    ("url", "words"),
    [
        (f"https://127.0.0.1:1/t/{WRONG}", "wss://HOST:PORT"),
        (Path(f"wss://127.0.0.1:1/t/{WRONG}"), "must be a str"),
        (f"wss://127.0.0.1:99999/t/{WRONG}", "wss://HOST:PORT"),
        (f"wss://alice:{WRONG}@127.0.0.1:1", "wss://HOST:PORT"),
        (f"wss://127.0.0.1:1,{WRONG}", "wss://HOST:PORT"),
        (f"wss://127.0.0.1:1/t/{WRONG}\u00e9", "printable ASCII"),
        (f"ws://gateway.invalid/t/{WRONG}", "unencrypted"),
        ([], "empty"),
    ],
    ids=lambda value: "",
)
def test_a_bad_url_is_refused_at_once_without_its_token(url, words):
    with pytest.raises(sandboxd.InvalidRequest, match=words) as raised:
        sandboxd.Client(url)
    assert WRONG not in str(raised.value)


def test_a_certificate_must_be_trusted_and_name_the_host(daemon, monkeypatch):
    with pytest.raises(sandboxd.Unavailable, match=r"not trusted .*mismatch"):
        sandboxd.Client(daemon.url.replace("127.0.0.1", "localhost")).info()
    monkeypatch.delenv("SANDBOXD_CA_FILE")
    with pytest.raises(sandboxd.Unavailable, match=r"not trusted .*SANDBOXD_CA_FILE"):
        sandboxd.Client(daemon.url).info()


def test_a_host_that_is_silent_or_no_gateway_is_named(daemon, silent_url, monkeypatch):
    with pytest.raises(sandboxd.Unavailable, match="ws:// in place of wss://"):
        sandboxd.Client(daemon.url.replace("wss", "ws")).info()
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        server.RequestHandlerClass = type("Other", (server.RequestHandlerClass,), {"protocol_version": "HTTP/1.1"})
        threading.Thread(target=server.handle_request).start()
        with pytest.raises(sandboxd.Unavailable, match="HTTP status 501"):
            sandboxd.Client(f"ws://127.0.0.1:{server.server_port}").info()
    monkeypatch.setattr("sandboxd._dial.CONNECT_S", 0.05)
    for call in (sandboxd.Client(silent_url).info, lambda: asyncio.run(sandboxd.AsyncClient(silent_url).info())):
        with pytest.raises(sandboxd.Unavailable, match=f"{silent_url}: timed out"):
            call()


def test_calls_share_a_connection_but_not_with_a_fork_or_a_process(relay):
    with sandboxd.Client(relay.url).session() as session:
        session.run("x = 1")
        with pytest.raises(sandboxd.FileError):
            session.read("absent")
        asyncio.run(sandboxd.AsyncClient(relay.url).info())
        assert len(relay.connections) == 1
        if (child := os.fork()) == 0:
            try:
                session.run("x += 1")
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert (value_of(session.run("x")), len(relay.connections)) == ("2", 2)
        # Its output would come on the same connection, and it would stop if nobody read that.
        sandboxd.Client(relay.url).call("process.start", id=session.id, argv=["sleep", "600"])
        session.run("x")
        assert len(relay.connections) == 3


def test_a_fork_waits_until_no_other_thread_is_inside_openssl(relay, monkeypatch):
    inside, shake_hands = threading.Event(), ssl.SSLObject.do_handshake

    def shake_hands_slowly(session):
        inside.set()
        time.sleep(0.2)
        inside.clear()
        shake_hands(session)

    monkeypatch.setattr(ssl.SSLObject, "do_handshake", shake_hands_slowly)
    client = sandboxd.Client(relay.url)
    caller = threading.Thread(target=client.info)
    caller.start()
    assert inside.wait(PATIENCE_S)
    if (child := os.fork()) == 0:
        status = 1
        try:
            status = int(inside.is_set() or not client.info())
        finally:
            os._exit(status)
    caller.join()
    assert os.waitpid(child, 0)[1] == 0


def test_the_first_call_imports_nothing_that_a_fork_could_find_half_imported(daemon):
    program = f"import sys, sandboxd; client = sandboxd.Client({daemon.url!r}); before = set(sys.modules)"
    program += "; client.info(); print(sorted(set(sys.modules) - before))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_a_broken_connection_cancels_its_call_and_loses_no_session(relay):
    with sandboxd.Client(relay.url).session() as session:
        session.run("runs = 0")
        with pytest.raises(sandboxd.Unavailable, match="closed the connection") as raised:
            session.run(f"runs += 1\n{SLEEP['code']}\nruns = -1", on_output=lambda _: relay.cut())
        assert raised.value.cause == "daemon_unreachable"
        assert value_of(session.run("runs")) == "1"
        relay.cut()  # between calls, which no call then notices
        assert value_of(session.run("runs")) == "1"

        process = session.start(["cat"])
        relay.cut()
        with pytest.raises(sandboxd.Unavailable):
            process.read()
        process.write("late", eof=True)
        assert process.wait().stdout == "late"


def test_a_session_outlives_its_gateway_which_needs_no_tls_on_loopback(start_daemon):
    own = start_daemon()
    own.start_gateway(tls=False)
    with sandboxd.Client(own.url).session() as session:
        session.run("x = 42")
        own.kill_gateway()
        with pytest.raises(sandboxd.Unavailable, match=f"cannot connect to sandboxd at {own.url}"):
            session.run("x = 0")
        own.start_gateway(own.port, tls=False)
        assert value_of(session.run("x")) == "42"


def test_an_error_in_the_callback_cancels_the_call(daemon):
    with sandboxd.Client(daemon.url).session() as session:
        with pytest.raises(ZeroDivisionError):
            session.run(f"x = 1\n{SLEEP['code']}\nx = 2", on_output=lambda _: 1 / 0)
        assert value_of(session.run("x")) == "1"


def test_large_content_goes_both_ways(daemon):
    client, content = sandboxd.Client(daemon.url), os.urandom(5 << 20)
    result = client.exec(["sh", "-c", "cat in - > out"], files={"in": content}, stdin=content, outputs=["out"])
    assert client.read_artifact(result, "out") == 2 * content
    assert [each.stdout for each in client.run_many("print(len(input()))", ["a", "b" * (2 << 20)])] == [
        "1\n",
        f"{2 << 20}\n",
    ]
    with client.session() as session:
        session.write("large", content)
        assert session.read("large") == content


def test_what_a_program_sends_just_before_it_exits_arrives(daemon):
    with sandboxd.Client(daemon.url).session() as session:
        server = session.start(["python3", "-c", COUNTER])
        server.read()
        program = f"import sandboxd; sandboxd.Client({daemon.url!r}).attach({session.id!r}).connect(8000)"
        program = f"{program}.sendall(bytes(5_000_000))"
        subprocess.run([sys.executable, "-c", program], check=True, timeout=PATIENCE_S)
        assert server.wait().stdout == "up\n5000000\n"


def test_a_forwarded_socket_ends_with_its_connection_and_leaves_no_thread(relay):
    with sandboxd.Client(relay.url).session() as session:
        session.run("import socket; listener = socket.create_server(('127.0.0.1', 8000))")
        with session.connect(8000) as lost:
            assert not select.select([lost], [], [], 0)[0]
            relay.cut()
            assert lost.recv(1) == b""
        session.connect(8000).close()
        eventually(lambda: all(thread.name != "sandboxd tunnel" for thread in threading.enumerate()))
