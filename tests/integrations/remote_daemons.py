"""The daemons of the end-to-end tests, each with a gateway that starts when its URL is first wanted.

With SANDBOXD_TEST_REMOTE=1, the `address` that the clients' tests use is that URL, and not the socket.
"""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import threading

import pytest
from conftest import new_folder
from harness import PATIENCE_S, SBX, SHIPPED, Daemon, eventually
from world import certify

IS_REMOTE = os.environ.get("SANDBOXD_TEST_REMOTE") == "1"
TOKEN = "alice-0123456789abcdef"


class RemoteDaemon(Daemon):
    def __init__(self, certificates, *arguments, token=TOKEN, **options):
        self.certificates = certificates
        self.token = token
        self.gateway = None
        super().__init__(new_folder(), *arguments, **options)

    def write_config(self, config):
        super().write_config({"gateways": [0], **config})

    def write_policy(self, name, policy):
        if "callers" in policy:
            policy = {**policy, "callers": {**policy["callers"], "names": ["alice"]}}
        super().write_policy(name, policy)

    @property
    def url(self):
        if not self.gateway:
            self.start_gateway()
        return self._url

    @property
    def url_with_token(self):
        return f"{self.url}/t/{self.token}"

    @property
    def address(self):
        return self.url if IS_REMOTE else str(self.socket)

    def start_gateway(self, port=0, tls=True):
        policies = [path.stem for path in (self.folder / "policies").iterdir()]
        tokens, log = self.folder / "tokens.json", self.folder / "gateway.log"
        tokens.touch(0o600)
        # The last is for tests of a policy that the daemon lacks.
        alice = {"name": "alice", "token": self.token, "policies": [*policies, "absent"]}
        tokens.write_text(json.dumps({"version": 1, "tokens": [alice]}))
        command = [SBX, "serve", "--socket", self.socket, "--listen", f"127.0.0.1:{port}", "--websocket"]
        command += ["--policy", "default" if "default" in policies else policies[0]]
        if tls:
            command += ["--tls-cert", self.certificates / "server.pem", "--tls-key", self.certificates / "server.key"]
        with log.open("w") as file:
            self.gateway = subprocess.Popen([*command, "--tokens", tokens], stderr=file, env={})
        eventually(lambda: "serving on" in log.read_text() or self.gateway.poll() is not None)
        assert self.gateway.poll() is None, log.read_text()
        self.port = int(re.search(r"serving on \w+://\S+?:(\d+)", log.read_text())[1])
        self._url = f"{'wss' if tls else 'ws'}://127.0.0.1:{self.port}"

    def kill_gateway(self):
        self.gateway.kill()
        self.gateway.wait(PATIENCE_S)

    def sessions(self):
        return {each["id"] for each in self.client.call("session.list")["sessions"]}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.gateway:
            self.kill_gateway()
        self.stop()
        shutil.rmtree(self.folder)


class Relay(contextlib.ExitStack):
    """The network between a client and a gateway, which counts its connections and can lose them."""

    def __init__(self, daemon):
        super().__init__()
        self.connections = []
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.url = re.sub(r"\d+$", str(self._listener.getsockname()[1]), daemon.url)
        self.callback(self.cut)
        self.callback(self._listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=self._accept, args=(daemon.port,), daemon=True).start()

    def cut(self):
        for pair in self.connections:
            for each in pair:
                with contextlib.suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)

    def _accept(self, port):
        with contextlib.suppress(OSError):
            while True:
                near = self.enter_context(self._listener.accept()[0])
                far = self.enter_context(socket.create_connection(("127.0.0.1", port)))
                self.connections.append((near, far))
                for pair in ((near, far), (far, near)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    @staticmethod
    def _copy(source, target):
        with contextlib.suppress(OSError):
            while piece := source.recv(1 << 16):
                target.sendall(piece)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


@pytest.fixture(scope="session")
def certificates(host):
    """The clients trust their CA, and have the token, by way of the environment."""
    path = new_folder()
    certify(path, "IP:127.0.0.1")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SANDBOXD_CA_FILE", str(path / "ca.pem"))
        patch.setenv("SANDBOXD_TOKEN", TOKEN)
        yield path
    shutil.rmtree(path)


@pytest.fixture(scope="session")
def daemon(certificates):
    with RemoteDaemon(certificates, SHIPPED) as shared:
        yield shared


@pytest.fixture
def start_daemon(certificates):
    with contextlib.ExitStack() as started:
        yield lambda *arguments, **options: started.enter_context(RemoteDaemon(certificates, *arguments, **options))


@pytest.fixture
def relay(daemon):
    with Relay(daemon) as between:
        yield between


@pytest.fixture
def refusing_url():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"wss://127.0.0.1:{bound.getsockname()[1]}"


@pytest.fixture
def silent_url():
    """Of a host that takes connections, and then says nothing."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"wss://127.0.0.1:{listener.getsockname()[1]}"
