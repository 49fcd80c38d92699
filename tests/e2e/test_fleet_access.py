"""NATS's credentials, permissions and TLS."""

import base64
import binascii
import contextlib
import itertools
import json
import os
import re
import select
import socket
import socketserver
import subprocess
import threading

import pytest
from fleets import Fleet, lines_of, parsed
from harness import REPOSITORY
from world import certify

HELLO = lines_of({"code": "print('hello')"})


@pytest.fixture
def fleet(folder, start_daemon):
    with Fleet(folder, start_daemon) as made:
        yield made


def runs(fleet, *options, url=None):
    return parsed(fleet.batch("-", *options, url=url, input=HELLO).stdout)[0]["stdout"] == "hello\n"


def failure(fleet, *options, url=None):
    done = fleet.batch("-", *options, url=url, input=HELLO)
    assert (done.returncode, done.stdout) == (125, "")
    return done.stderr


def test_the_documented_users_can_do_their_own_work_and_no_more(fleet, folder):
    config = re.search(r"```\n(authorization.*?)```", (REPOSITORY / "docs/reference/fleet.md").read_text(), re.S)[1]
    server = fleet.start_server('WORKER_PASSWORD: "a \\"b\\":c"\nPRODUCER_PASSWORD: hush\n' + config)
    (folder / "login").write_text('\N{ZERO WIDTH NO-BREAK SPACE}worker:a "b":c\r\n')
    fleet.add_worker(fleet.add_daemon(), "--nats-login", folder / "login")
    producer = server.url.replace("//", "//producer:hush@")
    (folder / "jobs.jsonl").write_text(lines_of({"code": "print(input())", "stdin": "x" * 900_000}))
    assert parsed(fleet.batch(folder / "jobs.jsonl", url=producer).stdout)[0]["stdout_bytes"] == 900_001
    refused = failure(fleet, url=server.url.replace("//", "//producer:wrong-secret@"))
    assert "Authorization Violation" in refused and "wrong-secret" not in refused
    (elsewhere,) = parsed(fleet.batch("-", "--fleet", "other", url=producer, input=HELLO).stdout)
    assert "Permissions Violation" in elsewhere["error"]["message"]


def test_tls_checks_both_ends(fleet, folder):
    certify(folder, "DNS:localhost")
    files = f'cert_file: "{folder}/server.pem", key_file: "{folder}/server.key", ca_file: "{folder}/ca.pem"'
    server = fleet.start_server(f"tls {{ {files}, verify: true }}\nauthorization {{ token: hush }}")
    (folder / "token").write_text("hush\n")
    url = f"tls://localhost:{server.port}"
    authority = ("--nats-ca", folder / "ca.pem")
    token = ("--nats-login", folder / "token")
    ours = ("--nats-cert", folder / "server.pem", "--nats-key", folder / "server.key")
    fleet.add_worker(fleet.add_daemon(), *authority, *ours, *token, url=url)
    assert runs(fleet, *authority, *ours, *token, url=url)
    assert "SSL" in failure(fleet, *ours, *token, url=url)
    assert "mismatch" in failure(fleet, *authority, *ours, *token, url=f"tls://127.0.0.1:{server.port}")
    assert "connect to NATS" in failure(fleet, *authority, *token, url=url)


def test_a_tls_address_never_falls_back_to_plain_text(fleet):
    assert "Secure Connection" in failure(fleet, url=fleet.start_server().url.replace("nats:", "tls:"))


class Identity:
    """An NKey: an Ed25519 key, with a letter for its role."""

    def __init__(self, folder, role):
        seed, code = os.urandom(32), ord(role) - ord("A")
        self.file = folder / f"{seed.hex()}.der"
        self.file.write_bytes(bytes.fromhex("302e020100300506032b657004220420") + seed)
        public = subprocess.check_output(["openssl", "pkey", "-in", self.file, "-pubout", "-outform", "DER"])[-32:]
        self.public = self.spell(bytes([code << 3]) + public)
        self.seed = self.spell(bytes([(ord("S") - ord("A")) << 3 | code >> 2, (code & 3) << 6]) + seed)

    @staticmethod
    def spell(raw):
        return base64.b32encode(raw + binascii.crc_hqx(raw, 0).to_bytes(2, "little")).decode().rstrip("=")

    def vouch_for(self, other, **claims):
        def encode(raw):
            return base64.urlsafe_b64encode(raw).decode().rstrip("=")

        parts = [{"typ": "JWT", "alg": "ed25519-nkey"}, {"iss": self.public, "sub": other.public, "nats": claims}]
        signed = self.file.with_suffix(".jwt")
        signed.write_text(".".join(encode(json.dumps(part).encode()) for part in parts))
        signature = subprocess.check_output(
            ["openssl", "pkeyutl", "-sign", "-rawin", "-inkey", self.file, "-in", signed]
        )
        return f"{signed.read_text()}.{encode(signature)}"


@pytest.fixture
def creds(fleet, folder):
    """Starts the fleet's server, and gives the options that log in to it."""
    operator, system, account, user = (Identity(folder, role) for role in "OAAU")
    unlimited = {"subs": -1, "data": -1, "payload": -1}
    limits = {**unlimited, "conn": -1, "mem_storage": -1, "disk_storage": -1, "streams": -1, "consumer": -1}
    accounts = {
        system.public: operator.vouch_for(system, type="account", version=2),
        account.public: operator.vouch_for(account, type="account", version=2, limits=limits),
    }
    fleet.start_server(
        f'operator: "{operator.vouch_for(operator, type="operator", version=2)}"\nsystem_account: {system.public}\n'
        f"resolver: MEMORY\nresolver_preload: {json.dumps(accounts)}"
    )
    blocks = {
        "NATS USER JWT": account.vouch_for(user, type="user", version=2, **unlimited),
        "USER NKEY SEED": user.seed,
    }
    text = "".join(f"-----BEGIN {name}-----\n{value}\n------END {name}------\n" for name, value in blocks.items())
    (folder / "user.creds").write_text(text)
    return "--nats-creds", folder / "user.creds"


def test_a_creds_file_logs_in(fleet, creds):
    fleet.add_worker(fleet.add_daemon(), *creds)
    assert runs(fleet, *creds)
    assert "Authorization Violation" in failure(fleet)


@contextlib.contextmanager
def losing_signatures(port, logins):
    """Gives the URL of a relay. It drops the signatures of the first logins, as libnats does now and then."""
    numbers = itertools.count()

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            loses = next(numbers) < logins
            with socket.create_connection(("127.0.0.1", port)) as server, contextlib.suppress(OSError):
                peers = {server: self.request, self.request: server}
                while piece := (source := select.select(peers, [], [])[0][0]).recv(65536):
                    peers[source].sendall(re.sub(rb'"sig":"[^"]*",', b"", piece) if loses else piece)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield f"nats://127.0.0.1:{relay.server_address[1]}"
        finally:
            relay.shutdown()


def test_a_login_whose_signature_was_lost_is_tried_again(fleet, creds):
    fleet.add_worker(fleet.add_daemon(), *creds)
    with losing_signatures(fleet.server.port, 1) as url:
        assert runs(fleet, *creds, url=url)
    with losing_signatures(fleet.server.port, 100) as url:
        assert "Authorization Violation" in failure(fleet, *creds, url=url)
