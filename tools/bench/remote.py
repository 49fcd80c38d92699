"""A trivial `session.run` through `sbx serve --websocket` with TLS, beside the local socket."""

import json
import secrets
import socket
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import sandboxd
from own_daemon import running_daemon
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.protocol import Event
from websockets.uri import parse_uri

from .gateway import start_gateway
from .paced import PAUSE_S
from .report import Targets, figure, percentile, print_table, times
from .service import Connection, Json, request_line, result_of, stdout_of
from .sessions import Evaluate, ms_since


class RemoteConnection:
    """As bare as `Connection`: it blocks on its socket, and holds one call at a time."""

    def __init__(self, port: int, token: str, certificate: Path) -> None:
        plain = socket.create_connection(("127.0.0.1", port))
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = ssl.create_default_context(cafile=certificate).wrap_socket(plain, server_hostname="127.0.0.1")
        self.protocol = ClientProtocol(parse_uri(f"wss://127.0.0.1:{port}/v1/socket"))
        request = self.protocol.connect()
        request.headers["Authorization"] = f"Bearer {token}"
        self.protocol.send_request(request)
        while not self.exchange():
            pass
        if self.protocol.handshake_exc:
            raise SystemExit(f"the gateway refused the WebSocket: {self.protocol.handshake_exc}")

    def close(self) -> None:
        self.socket.close()

    def exchange(self) -> list[Event]:
        for data in self.protocol.data_to_send():
            self.socket.sendall(data)
        if not (received := self.socket.recv(1 << 16)):
            raise SystemExit("the gateway closed the connection")
        self.protocol.receive_data(received)
        return self.protocol.events_received()

    def call(self, method: str, **params: object) -> Json:
        self.protocol.send_binary(request_line(method, **params))
        line = b""
        while not line.endswith(b"\n"):
            frames = (each for each in self.exchange() if isinstance(each, Frame))
            line += b"".join(frame.data for frame in frames if frame.opcode in (Opcode.BINARY, Opcode.CONT))
        return result_of(line)


def bare_session(call: Callable[..., Json]) -> Evaluate:
    session_id = call("session.open", job={})["id"]

    def evaluate(code: str) -> str:
        result = call("session.run", id=session_id, code=code)
        stdout_of(result)
        return str(result["value"]["data"]["text/plain"])

    return evaluate


def client_session(client: sandboxd.Client) -> Evaluate:
    session = client.session()
    return lambda code: str((session.run(code).check().value or {})["text/plain"])


def start_with_tls(stack: ExitStack, folder: Path, daemon: str, token: str) -> int:
    """Gives the gateway's port. Its certificate is cert.pem, and is its own CA."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    command += " -subj /CN=benchmark -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    tokens = folder / "tokens.json"
    tokens.touch(0o600)
    tokens.write_text(json.dumps({"version": 1, "tokens": [{"name": "a", "token": token, "policies": ["default"]}]}))
    tls = ("--tls-cert", str(folder / "cert.pem"), "--tls-key", str(folder / "key.pem"))
    return start_gateway(stack, "--socket", daemon, "--websocket", "--tokens", str(tokens), *tls)


def time_in_turns(ways: list[Evaluate], rounds: int) -> list[list[float]]:
    samples: list[list[float]] = [[] for _ in ways]
    for _ in range(rounds):
        for evaluate, own in zip(ways, samples, strict=True):
            time.sleep(PAUSE_S)
            own.append(ms_since(time.perf_counter(), evaluate("1 + 1")))
    return samples


def measure(images: str, targets: Targets, rounds: int) -> None:
    with ExitStack() as stack:
        folder, token = Path(stack.enter_context(tempfile.TemporaryDirectory())), secrets.token_hex(16)
        (folder / "config.json").write_text(json.dumps({"gateways": [0], "drain_s": 0}))
        path = stack.enter_context(running_daemon(images, "--config", str(folder / "config.json")))
        port, certificate = start_with_tls(stack, folder, path, token), folder / "cert.pem"
        ways = [
            bare_session(stack.enter_context(closing(Connection(path))).call),
            bare_session(stack.enter_context(closing(RemoteConnection(port, token, certificate))).call),
            client_session(sandboxd.Client(path)),
            client_session(sandboxd.Client(f"wss://127.0.0.1:{port}", token=token, ca_file=certificate)),
        ]
        samples = time_in_turns(ways, rounds)
    rows = []
    for name, (local, remote) in {"on a bare connection": samples[:2], "from the Python client": samples[2:]}.items():
        ratio = percentile(remote, 0.5) / percentile(local, 0.5)
        figures = (f"{figure(percentile(ms, 0.5))} / {figure(percentile(ms, 0.99))}" for ms in (local, remote))
        rows.append([f"A trivial `session.run` {name}", *figures, times(ratio)])
        targets.at_most(f"A remote `session.run` {name}, against a local one", ratio, 1.5)
    print_table(["p50 / p99 in ms", "The local socket", "`wss://` on loopback", "Against the socket"], rows)
