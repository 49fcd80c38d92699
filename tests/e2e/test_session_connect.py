"""session.connect: a byte stream to a server in a session."""

import hashlib
import os
import socket
import threading
import time

import pytest
from harness import SHIPPED, eventually, refusal

SERVER = """
import socket, threading
def serve(address, family, talk):
    server = socket.create_server(address, family=family)
    def accept():
        while True: threading.Thread(target=talk, args=server.accept()[:1], daemon=True).start()
    threading.Thread(target=accept, daemon=True).start()
def echo(peer):
    with peer:
        while data := peer.recv(1 << 16): peer.sendall(data)
        peer.sendall(b"bye")
def flood(peer):
    global flooded
    for flooded in range(4096): peer.sendall(bytes(1 << 16))
serve(("127.0.0.1", 8000), socket.AF_INET, echo)
serve(("::1", 8001), socket.AF_INET6, echo)
serve(("127.0.0.1", 8002), socket.AF_INET, flood)
"""


@pytest.fixture
def served(session):
    session.value_of(SERVER)
    return session


def connect(daemon, session, port):
    stream = daemon.connect()
    assert stream.call("session.connect", id=session.id, port=port) == {"id": session.id, "port": port}
    return stream


@pytest.mark.in_vm
@pytest.mark.parametrize("port", [8000, 8001])
def test_any_bytes_go_both_ways_until_each_side_has_finished(daemon, served, port):
    stream = connect(daemon, served, port)
    sent = b'{"jsonrpc": "2.0", "id": 1, "method": "daemon.info"}\n' + os.urandom(3 << 20)

    def send():
        stream.socket.sendall(sent)
        stream.socket.shutdown(socket.SHUT_WR)

    sender = threading.Thread(target=send)
    sender.start()
    assert hashlib.sha256(stream.lines.read()).digest() == hashlib.sha256(sent + b"bye").digest()
    sender.join()
    ended = eventually(lambda: [event for event in daemon.events(served.id) if event["type"] == "session.disconnect"])
    assert (ended[0]["port"], ended[0]["sent_bytes"], ended[0]["received_bytes"]) == (port, len(sent), len(sent) + 3)


def test_it_reaches_only_the_callers_own_session(daemon, client, served):
    with socket.create_server(("127.0.0.1", 0)) as of_host:
        refused = refusal(served.call, "session.connect", port=of_host.getsockname()[1])
    assert (refused.cause, refused.field) == ("connection_refused", "/port")
    assert refusal(daemon.connect(4001).call, "session.connect", id=served.id, port=8000).cause == "no_such_session"
    theirs = daemon.connect(4001).open()
    assert refusal(client.call, "session.connect", id=theirs.id, port=8000).cause == "caller_not_allowed"
    assert refusal(theirs.call, "session.connect", port=8000).cause == "connection_refused"
    theirs.close()


def test_it_needs_a_connection_of_its_own(client, served):
    request = served.start("session.exec", argv=["sh", "-c", "echo up; sleep 25"])
    assert "only open call" in refusal(served.call, "session.connect", port=8000).message
    served.call("session.interrupt")
    assert client.answer(request)["status"] == "cancelled"


def test_a_caller_who_does_not_read_holds_the_server_back(daemon, served):
    stream = connect(daemon, served, 8002)
    counts = [None]
    eventually(lambda: time.sleep(0.1) or counts.append(served.run("flooded")["value"]) or counts[-1] == counts[-2])
    assert int(served.value_of("flooded")) < 1024
    assert len(stream.lines.read(64 << 20)) == 64 << 20
    stream.close()
    eventually(lambda: any(event["type"] == "session.disconnect" for event in daemon.events(served.id)))


def test_bytes_keep_a_session_open_and_its_end_closes_the_stream(start_daemon):
    own = start_daemon({"default": {**SHIPPED["default"], "session": {"idle_s": 1}}})
    session = own.client.open()
    session.value_of(SERVER)
    stream = connect(own, session, 8000)
    for _ in range(8):
        stream.socket.sendall(b"x")
        assert stream.lines.read(1) == b"x"
        time.sleep(0.2)
    assert stream.lines.read() == b""
    assert own.client.call("job.wait", id=session.id)["cause"] == "idle_s"
