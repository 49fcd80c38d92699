"""Commands that run beside a session's calls, and connections to the servers among them."""

import asyncio
import socket

import pytest
import sandboxd

# It speaks first, and answers only once the client has half-closed.
SERVER = """
import socket
with socket.create_server(("127.0.0.1", 8000)) as listener:
    print("up")
    while True:
        connection, _ = listener.accept()
        with connection, connection.makefile("rb") as stream:
            connection.sendall(b"hello\\n")
            connection.sendall(stream.read()[::-1])
"""
PAYLOAD = bytes(range(256)) * 8192


def test_a_process_gives_every_byte_and_then_its_result(session):
    process = session.start(["sh", "-c", "wc -c >&2; yes é | head -c 3000000; exit 3"])
    assert process.write(PAYLOAD)
    process.write(eof=True)
    outputs = list(iter(process.read, None))
    assert "".join(each.text for each in outputs if each.stream == "stdout") == "é\n" * 1_000_000
    assert b"".join(each.data for each in outputs if each.stream == "stderr") == b"%d\n" % len(PAYLOAD)
    assert process.wait() is process.result
    assert (process.result.exit_code, process.signal("SIGINT")) == (3, False)


def test_a_process_has_a_terminal_and_takes_signals(session):
    process = session.start(["sh", "-c", "stty -echo; stty size; read _; stty size; exec sleep 25"], pty=(10, 40))
    assert process.read().text.split() == ["10", "40"]
    assert process.resize(20, 50)
    process.write("\n")
    assert next(text for output in iter(process.read, None) if (text := output.text.split())) == ["20", "50"]
    assert process.signal("SIGTERM")
    assert process.wait().signal == "SIGTERM"


def test_a_detached_process_runs_on(session):
    process = session.start(["sh", "-c", "read word; echo $word"])
    process.detach()
    assert process.read() is None
    process.write("late\n")
    assert process.wait().stdout == "late\n"


def test_a_process_that_cannot_start_says_why(session):
    assert session.start(["absent"]).wait().exit_code == 127
    with pytest.raises(sandboxd.InvalidRequest):
        session.start("ls -l")


def test_connect_gives_a_socket_with_all_that_the_server_sent(session):
    with pytest.raises(sandboxd.SandboxdError) as raised:
        session.connect(8000)
    assert raised.value.cause == "connection_refused"
    session.start(["python3", "-c", SERVER]).read()
    for payload in [PAYLOAD, *[b"ab"] * 20]:
        with session.connect(8000) as connection, connection.makefile("rb") as stream:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.sendall(payload)
            connection.shutdown(socket.SHUT_WR)
            assert stream.read() == b"hello\n" + payload[::-1]


def test_the_asyncio_client_gives_streams():
    async def main():
        async with sandboxd.AsyncClient().session() as session:
            await (await session.start(["python3", "-c", SERVER])).read()
            reader, writer = await session.connect(8000)
            assert await reader.readline() == b"hello\n"
            writer.write(PAYLOAD)
            writer.write_eof()
            assert await reader.read() == PAYLOAD[::-1]
            writer.close()

    asyncio.run(main())
