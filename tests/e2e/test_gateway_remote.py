"""The socket API over a WebSocket, and tokens with names."""

import itertools
import json
import os
import socket
import subprocess
import time

import pytest
from gateways import TOKEN, Gateway, ending_of
from harness import BUILD, PATIENCE_S, SBX, SHIPPED, WRITABLE, Client, Session, eventually, refusal
from world import certify

POLICIES = {"default": SHIPPED["default"], "writable": WRITABLE, "other": {"image": "python"}}
HANDSHAKE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "MDEyMzQ1Njc4OWFiY2RlZg==",
}


def token_of(name):
    return f"{name}-0123456789abcdef"


def entry(name, token=None, policies=("default", "writable")):
    return {"name": name, "token": token or token_of(name), "policies": policies}


def bearer(name):
    return {"Authorization": f"Bearer {token_of(name)}"}


class Remote(Client):
    """By way of the relay that sbx uses."""

    def __init__(self, variables):
        self.socket, theirs = socket.socketpair()
        self.socket.settimeout(PATIENCE_S)
        with theirs:
            subprocess.run([BUILD / "libexec/sandboxd/relay"], stdin=theirs, env=variables, check=True)
        self.lines = self.socket.makefile("rb")
        self.ids, self.answers, self.notifications = itertools.count(1), {}, []


class Host(Gateway):
    def __init__(self, daemon, *options, tls=True):
        self.daemon, self.folder = daemon, daemon.folder
        self.write_tokens(entry("alice"), entry("bob"))
        if tls:
            certify(self.folder, "IP:127.0.0.1")
            options += ("--tls-cert", self.folder / "server.pem", "--tls-key", self.folder / "server.key")
        super().__init__(daemon, "--websocket", "--tokens", self.folder / "tokens.json", *options)
        self.socket_url = self.url.replace("http", "ws")

    def write_tokens(self, *entries):
        (self.folder / "next").write_text(json.dumps({"version": 1, "tokens": entries}))
        (self.folder / "next").replace(self.folder / "tokens.json")

    def variables(self, name="alice", **more):
        trust = str(self.folder / "ca.pem")
        return {"SANDBOXD_SOCKET": self.socket_url, "SANDBOXD_TOKEN": token_of(name), "SANDBOXD_CA_FILE": trust, **more}

    def silent_client(self):
        """A socket that reads nothing after its handshake."""
        head = "".join(f"{name}: {value}\r\n" for name, value in {**HANDSHAKE, **bearer("alice")}.items())
        connection = self.connect(f"GET /v1/socket HTTP/1.1\r\nHost: a\r\n{head}\r\n".encode())
        assert connection.recv(1000).startswith(b"HTTP/1.1 101")
        return connection

    def client(self, name="alice", **more):
        remote = Remote(self.variables(name, **more))
        self.callback(remote.close)
        return remote


def sbx(variables, *words, **options):
    command = [SBX, *map(str, words)]
    options = {"stdin": subprocess.DEVNULL, **options}
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60, check=False, **options)


def said(variables, *words):
    ended = sbx(variables, *words)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout.strip()


@pytest.fixture
def host(start_daemon):
    with Host(start_daemon(POLICIES, {"gateways": [0]})) as gateway:
        yield gateway


@pytest.fixture
def plain_host(start_daemon):
    with Host(start_daemon(POLICIES, {"gateways": [0]}), tls=False) as gateway:
        yield gateway


def test_large_raw_content_passes_both_ways(host):
    session = host.client().open(limits={"disk_mib": 64})
    content = os.urandom(4 << 20)
    session.call("session.write", path="blob", content=content)
    assert session.call("session.read", path="blob", raw=True)["content"] == content


def test_a_broken_connection_cancels_its_calls_and_loses_no_session(host):
    first = host.client()
    session = first.open()
    session.run("x = 42")
    _, job = first.start()
    first.close()
    assert ending_of(host.daemon, job) == "cancelled"
    assert Session(host.client(), session.id).value_of("x") == "42"


def test_after_a_half_close_the_answers_still_come(host):
    client = host.client()
    request = client.send("job.run", job={"code": "import time; time.sleep(0.2); print(1)"})
    client.socket.shutdown(socket.SHUT_WR)
    assert client.answer(request)["stdout"] == "1\n"
    assert client.lines.read() == b""


def test_a_client_that_does_not_read_loses_nothing_and_holds_up_nobody(host):
    client = host.client()
    session = client.open(limits={"disk_mib": 64})
    session.run("open('blob', 'wb').write(bytes(4 << 20))")
    requests = [session.send("session.read", path="blob", raw=True) for _ in range(12)]
    assert host.client("bob").output_of("print(1)") == "1\n"
    assert [len(client.answer(request)["content"]) for request in requests] == [4 << 20] * 12


def test_sbx_works_through_a_url(host, folder):
    variables = host.variables()
    assert said(variables, "run", "-c", "print(6 * 7)") == "42"
    session = said(variables, "session", "open")
    (folder / "a file").write_bytes(b"hello")
    said(variables, "session", "cp", folder / "a file", f"{session}:index.html")
    host.client().call("process.start", id=session, argv=["python3", "-m", "http.server", "8000"])
    with subprocess.Popen(
        [SBX, "session", "forward", session, "0:8000"], env=variables, stdout=subprocess.PIPE, text=True
    ) as forward:
        address, port = forward.stdout.readline().strip().rsplit(":", 1)

        def page():
            with socket.create_connection((address, port), PATIENCE_S) as connection:
                connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
                connection.shutdown(socket.SHUT_WR)
                return connection.makefile("rb").read()

        try:
            assert eventually(page).endswith(b"\r\n\r\nhello")
        finally:
            forward.terminate()
    assert "root:alice" in said(variables, "session", "list")
    assert "ran a job in a whole cell" in said(variables, "doctor", "--policy", "default")


def test_the_everyday_commands_work_through_a_url_and_show_only_the_tokens_work(host):
    variables = host.variables()
    job = said(variables, "run", "--detach", "-c", "print(6 * 7)")
    assert said(variables, "wait", job[-8:]) == said(variables, "logs", job[-8:]) == "42"
    host.daemon.client.open()
    session = said(variables, "session", "open")
    assert [row["id"] for row in json.loads(said(variables, "top", "--json", "-n", "0.1"))["running"]] == [session]
    entered = sbx(variables, "session", "shell", session[-8:], stdin=None, input="whoami")
    assert (entered.returncode, entered.stdout) == (0, "sandbox\n")
    refused = sbx(variables, "reload")
    assert (refused.returncode != 0, "admin" in refused.stderr) == (True, True)


def test_sbx_says_why_it_cannot_connect_and_shows_no_token(host):
    wrong = "wrong-0123456789abcdef"
    for words, changes in (
        ("the token is missing or wrong", {"SANDBOXD_SOCKET": f"{host.socket_url}/t/{wrong}"}),
        ("its certificate is not trusted", {"SANDBOXD_CA_FILE": ""}),
        ("its certificate is not trusted", {"SANDBOXD_SOCKET": f"wss://localhost:{host.port}/t/{wrong}"}),
        ("needs wss://", {"SANDBOXD_SOCKET": f"ws://127.0.0.1:{host.port}"}),
        ("must be like wss://", {"SANDBOXD_SOCKET": f"{host.url}/t/{wrong}"}),
        ("must be like wss://", {"SANDBOXD_SOCKET": f"localhost:{host.port}/t/{wrong}"}),
        ("only for loopback", {"SANDBOXD_SOCKET": f"ws://sandbox.invalid/t/{wrong}"}),
    ):
        ended = sbx(host.variables(**changes), "run", "-c", "print(1)")
        assert (ended.returncode, words in ended.stderr, wrong in ended.stderr) == (125, True, False), ended.stderr
    assert wrong not in said({"SANDBOXD_SOCKET": f"{host.socket_url}/t/{wrong}"}, "run", "--help")
    served = sbx({"SANDBOXD_SOCKET": f"{host.socket_url}/t/{wrong}"}, "serve", "--listen", "0")
    assert ("not a URL" in served.stderr, wrong in served.stderr) == (True, False)


def test_a_session_opens_on_the_least_loaded_host_that_has_its_snapshot(start_daemon):
    with (
        Host(start_daemon(POLICIES, {"gateways": [0]}), tls=False) as first,
        Host(start_daemon(POLICIES, {"gateways": [0]}), tls=False) as second,
        socket.socket() as dead,
    ):
        dead.bind(("127.0.0.1", 0))
        urls = f"ws://127.0.0.1:{dead.getsockname()[1]},{first.socket_url}, {second.socket_url}"
        variables = first.variables(SANDBOXD_SOCKET=urls)

        def sessions_of(gateway):
            return [session["id"] for session in gateway.daemon.client.call("session.list")["sessions"]]

        for _ in range(8):
            first.client().open()
        session = said(variables, "session", "open")
        assert sessions_of(second) == [session]
        said(variables, "session", "run", session, "-c", "x = 42")
        assert said(variables, "session", "run", session, "-c", "x") == "42"

        first.client().run("open('/mark', 'w')", policy="writable", save_as="ready")
        assert said(variables, "session", "open", "--policy", "writable", "--from", "ready") in sessions_of(first)

        both = first.variables(SANDBOXD_SOCKET=urls.split(",", 1)[1])
        listed = sbx(variables, "session", "list", "--json")
        assert (len(listed.stdout.splitlines()), "cannot reach ws://" in listed.stderr) == (10, True)
        assert "no snapshot" in sbx(both, "session", "open", "--policy", "writable", "--from", "none").stderr
        assert "one of the URLs" in sbx(both, "stats").stderr


def test_only_a_named_token_opens_the_socket(start_daemon, folder):
    daemon = start_daemon(POLICIES, {"gateways": [0]})
    (folder / "shared").write_text(TOKEN)
    with Host(daemon, "--token-file", folder / "shared", tls=False) as own:
        shared = {"Authorization": f"Bearer {TOKEN}"}
        assert own.post({"code": ""}, headers=shared).status == 200
        for status, headers in (
            (401, HANDSHAKE),
            (401, {**HANDSHAKE, **shared}),
            (403, {**HANDSHAKE, **bearer("alice"), "Origin": "http://localhost"}),
            (400, bearer("alice")),
            (400, {**HANDSHAKE, **bearer("alice"), "Sec-WebSocket-Version": "8"}),
        ):
            assert own.get("/v1/socket", headers=headers).status == status
        assert own.client().call("daemon.info")["caller"] == {"uid": 0, "user": "root", "name": "alice"}
    with Gateway(daemon, "--tokens", daemon.folder / "tokens.json") as off:
        assert off.get("/v1/socket", headers={**HANDSHAKE, **bearer("alice")}).status == 404
        assert off.post({"code": ""}).status == 401


def test_a_named_token_is_a_caller_of_its_own_over_http_too(plain_host):
    def post(name, **job):
        return plain_host.post({"code": "print(1)", **job}, headers=bearer(name))

    saved = post("alice", policy="writable", save_as="mine").body
    assert plain_host.daemon.events(saved["id"])[0]["caller"]["name"] == "alice"
    assert post("alice", policy="writable", **{"from": "mine"}).status == 200
    assert post("bob", policy="writable", **{"from": saved["snapshot"]}).status == 404
    assert post("alice", policy="other").refusal == (403, "unauthorized")
    assert plain_host.post({"code": "print(1)", "language": "python"}, "/run_code", bearer("bob")).status == 200
    metrics = plain_host.get("/metrics", headers=bearer("bob")).body
    assert ('name="bob"' in metrics, "alice" in metrics) == (True, False)


def test_no_job_runs_as_the_gateway_when_the_daemon_refuses_a_name(plain_host):
    daemon = plain_host.daemon
    assert plain_host.get("/metrics", headers=bearer("alice")).status == 200
    daemon.write_config({})
    daemon.reload()
    eventually(lambda: plain_host.get("/healthz").status == 503)
    for _ in range(2):
        assert plain_host.post({"code": ""}, headers=bearer("alice")).refusal == (403, "unauthorized")
        assert plain_host.get("/v1/socket", headers={**HANDSHAKE, **bearer("alice")}).status == 403
    assert not any(event["type"] == "job.accepted" for event in daemon.events())


def test_tokens_and_the_certificate_are_replaced_without_a_restart(host):
    alice, bob = host.client(), host.client("bob")
    session = alice.open()
    session.run("x = 42")
    host.write_tokens(entry("alice", token_of("new")), entry("bob"))
    assert alice.lines.read() == b""
    assert bob.output_of("print(1)") == "1\n"
    assert "token is missing or wrong" in sbx(host.variables(), "ps").stderr
    assert Session(host.client("new"), session.id).value_of("x") == "42"

    host.write_tokens(entry("bob", "short"))
    eventually(lambda: "stays in force" in host.log())
    assert "short" not in host.log()
    certify(host.folder, "IP:127.0.0.1")
    eventually(lambda: sbx(host.variables("bob"), "ps").returncode == 0)


def test_a_stopping_gateway_lets_calls_end_and_keeps_the_sessions(plain_host):
    host = plain_host
    client = host.client()
    session = client.open()
    request = session.start("session.run", code="import time; print(1); time.sleep(0.3); 42")
    with host.silent_client():
        host.process.terminate()
        assert host.process.wait(20) == 0
    assert client.answer(request)["status"] == "ok"
    assert client.lines.read() == b""
    assert [each["id"] for each in host.daemon.client.call("session.list")["sessions"]] == [session.id]


def test_what_would_be_unsafe_or_useless_stops_the_start(start_daemon, folder):
    daemon = start_daemon()
    tokens = folder / "tokens.json"

    def complaint(entries, *options):
        tokens.write_bytes(b"\xef\xbb\xbf" + json.dumps({"tokens": entries}, indent=1).replace("\n", "\r\n").encode())
        ended = sbx({}, "serve", "--socket", daemon.socket, "--tokens", tokens, *(options or ("--listen", "0")))
        assert ended.returncode == 1
        assert token_of("alice") not in ended.stderr
        return ended.stderr

    assert '"gateways"' in complaint([entry("alice")])
    assert "needs TLS" in complaint([entry("alice")], "--websocket", "--listen", "0.0.0.0:0")
    assert "/tokens/1/token is the same" in complaint([entry("alice"), entry("bob", token_of("alice"))])
    assert "/tokens/0/policies" in complaint([entry("alice", policies=None)])
    assert "/tokens/0/name" in complaint([entry("a b", token_of("alice"))])
    assert "--tokens" in sbx({}, "serve", "--websocket").stderr


def test_a_token_has_only_its_policies(host):
    client = host.client()
    assert [policy["name"] for policy in client.call("daemon.info")["policies"]] == ["default", "writable"]
    assert refusal(client.run, "", policy="other").cause == "caller_not_allowed"
    assert refusal(client.call, "connection.act_as", name="bob").cause == "caller_not_allowed"
    session = client.open(policy="writable")
    host.write_tokens(entry("alice", policies=[]))
    assert client.lines.read() == b""
    narrowed = host.client()
    assert refusal(Session(narrowed, session.id).shell, "true").cause == "caller_not_allowed"
    assert narrowed.call("daemon.stats")["pools"] == []
    assert Session(narrowed, session.id).close()["status"] == "ok"


def test_a_named_token_never_becomes_the_shared_one(start_daemon, folder):
    daemon = start_daemon({"only": {"image": "python"}}, {"gateways": [0]})
    tokens = folder / "tokens.json"
    tokens.write_text(json.dumps({"tokens": [entry("bob", policies=["only"])]}))
    with Gateway(daemon, "--tokens", tokens, variables={"SANDBOXD_TOKEN": token_of("alice")}) as own:
        job = {"code": "", "policy": "only"}
        assert [own.post(job, headers=bearer(name)).status for name in ("alice", "bob")] == [401, 200]
    (folder / "shared").write_text(token_of("bob"))
    assert "must not be the shared" in sbx({}, "serve", "--tokens", tokens, "--token-file", folder / "shared").stderr


def test_one_name_cannot_take_all_connections(start_daemon):
    with Host(start_daemon(POLICIES, {"gateways": [0]}), "--max-connections", "8", tls=False) as own:
        for _ in range(4):
            own.client().call("daemon.load")
        assert own.post({"code": ""}, headers=bearer("alice")).status == 429
        assert own.client("bob").output_of("print(1)") == "1\n"


def test_a_client_that_leaves_with_both_directions_full_is_let_go(plain_host):
    session = plain_host.client().open(limits={"disk_mib": 64})
    session.run("open('blob', 'wb').write(bytes(8 << 20))")
    with plain_host.silent_client() as connection:

        def send(method, **params):
            line = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n"
            size = bytes([0xFE]) + len(line).to_bytes(2, "big") if len(line) > 125 else bytes([0x80 | len(line)])
            connection.sendall(b"\x82" + size + bytes(4) + line)

        send("job.run", job={"code": "import time; time.sleep(100)", "limits": {"wall_s": 100}})
        listed = plain_host.daemon.client
        (job,) = eventually(
            lambda: [each["id"] for each in listed.call("job.list")["jobs"] if each["id"] != session.id]
        )
        # The daemon stops reading at 64 MiB of unread answers. The writes then fill its socket.
        for _ in range(11):
            send("session.read", id=session.id, path="blob", raw=True)
        time.sleep(0.5)
        for _ in range(6):
            send("session.write", id=session.id, path="more", content="a" * 55_000)
        time.sleep(0.2)
    assert ending_of(plain_host.daemon, job) == "cancelled"
