"""Who is heard, and how much of the gateway a client can hold."""

import contextlib
import json
import resource
import select
import socket
import ssl
import subprocess
import time
from functools import partial

import pytest
from gateways import JSON, TOKEN, Gateway, answer_on, ending_of, load_of, post_bytes, running_job
from harness import SBX, SHIPPED, SLEEP, eventually, status_of
from world import certify

HELLO = {"code": "print(1)"}
HEAD = b"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
LOUD = {"code": "print('x' * 1_000_000); import sys; print('x' * 1_000_000, file=sys.stderr)"}
# Nothing else is in it, so any address and port can be tried.
IN_OWN_NETWORK = ["unshare", "--net", SBX]


@pytest.fixture(scope="module")
def gateway(daemon):
    with Gateway(daemon) as started:
        yield started


def accepted(daemon):
    return sum(b'"job.accepted"' in line for line in daemon.audit_lines())


def deaf_client(gateway, job):
    connection = gateway.enter_context(socket.socket())
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect((gateway.host, int(gateway.port)))
    connection.sendall(post_bytes("/v1/jobs", job))
    return connection


def test_what_a_web_page_could_send_runs_nothing(gateway, daemon):
    before = accepted(daemon)
    for path, body in (("/v1/jobs", HELLO), ("/run_code", {**HELLO, "language": "python"})):
        for headers in (
            *(
                {"Host": host}
                for host in ("page.example:80", "localhost.page.example", "127.0.0.1.example", "0.0.0.0", "")
            ),
            *({"Origin": origin} for origin in ("https://page.example", "null", gateway.url)),
            {"Sec-Fetch-Site": "cross-site"},
        ):
            assert gateway.post(body, path, headers).refusal == (403, "unauthorized"), headers
        for kind in ("text/plain", "text/plain; application/json", "application/x-www-form-urlencoded", ""):
            assert gateway.post(body, path, {"Content-Type": kind}).status == 415
    preflight = gateway.request("OPTIONS", "/v1/jobs", headers={"Origin": "https://page.example"})
    assert (preflight.status, preflight.headers["Access-Control-Allow-Origin"]) == (403, None)
    assert gateway.get("/metrics", headers={"Host": "page.example"}).status == 403
    assert accepted(daemon) == before
    for host in ("localhost", "LOCALHOST:1", "127.0.0.1:8080", "[::1]:8080"):
        assert (
            gateway.post(HELLO, headers={"Host": host, "Content-Type": "Application/JSON; charset=utf-8"}).status == 200
        )


def test_loopback_is_the_default_and_any_other_address_needs_a_token(daemon):
    with Gateway(daemon, listen=None, command=IN_OWN_NETWORK) as own:
        assert own.url == "http://127.0.0.1:8080"
    for address in ("0.0.0.0:8080", "[::]:8080"):
        command = [*IN_OWN_NETWORK, "serve", "--socket", daemon.socket, "--listen", address]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
        assert (ended.returncode, "needs a token" in ended.stderr) == (1, True)
    with Gateway(daemon, listen="0.0.0.0:80", command=IN_OWN_NETWORK, variables={"SANDBOXD_TOKEN": TOKEN}) as own:
        assert own.url == "http://0.0.0.0:80"


def test_a_token_goes_in_a_header_or_the_path_and_is_never_shown(daemon, folder):
    (folder / "the token").write_bytes(b"\xef\xbb\xbf" + TOKEN.encode() + b"\r\n\r\n")
    bearer = {"Authorization": f"bearer {TOKEN}", "Host": "gateway.example"}
    with Gateway(daemon, "--token-file", folder / "the token") as own:
        before = accepted(daemon)
        refused = [own.post(HELLO), own.run_code(""), own.get("/metrics"), own.get(f"/{TOKEN}/run_code")]
        for wrong in ("", TOKEN[:-1], TOKEN + "0", TOKEN.lower()):
            refused += [
                own.post(HELLO, f"/t/{wrong}/v1/jobs"),
                own.post(HELLO, headers={"Authorization": f"Bearer {wrong}"}),
            ]
        assert {(*each.refusal, each.headers["WWW-Authenticate"]) for each in refused} == {
            (401, "unauthorized", "Bearer")
        }
        assert accepted(daemon) == before
        assert own.post(HELLO, headers=bearer).status == own.post(HELLO, f"/t/{TOKEN}/v1/jobs").status == 200
        assert own.get("/healthz").status == 200
        shown = [
            own.get(f"/{TOKEN}", headers=bearer),
            own.post({}, f"/t/{TOKEN}/run_code"),
            own.get(f"/t/{TOKEN}/metrics"),
        ]
        assert [each.status for each in shown] == [404, 422, 200]
        assert TOKEN[:16] not in str([each.body for each in shown + refused]) + own.log()


@pytest.mark.parametrize("token", ["", "short", "with/a/slash/0123456789"])
def test_a_weak_or_unusable_token_stops_the_start(daemon, token):
    command = [SBX, "serve", "--socket", daemon.socket, "--listen", "0"]
    ended = subprocess.run(
        command, env={"SANDBOXD_TOKEN": token}, capture_output=True, text=True, timeout=60, check=False
    )
    assert (ended.returncode, "openssl rand" in ended.stderr) == (1, True)


def test_tls(daemon, folder):
    certify(folder, "IP:127.0.0.1")
    tls = ssl.create_default_context(cafile=folder / "ca.pem")
    with Gateway(daemon, "--tls-cert", folder / "server.pem", "--tls-key", folder / "server.key") as own:
        assert b"HTTP" not in own.connect(post_bytes("/v1/jobs", HELLO)).recv(100)
        echo = {"code": "print(input())", "stdin": "x" * 500_000}
        assert own.post(echo, tls=tls).body["stdout"] == echo["stdin"] + "\n"
        tls.maximum_version = ssl.TLSVersion.TLSv1_2
        assert own.post(HELLO, "/v1/jobs?stream=true", tls=tls).body[-1]["result"]["stdout"] == "1\n"
        with tls.wrap_socket(own.connect(), server_hostname=own.host) as leaving:
            leaving.sendall(post_bytes("/v1/jobs", SLEEP))
            job = running_job(daemon)
        assert ending_of(daemon, job) == "cancelled"


def test_http_in_its_usual_forms(gateway):
    body = json.dumps(HELLO).encode()
    connection = gateway.connect()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    chunked = b"Transfer-Encoding: chunked\r\n\r\n1;a=b\r\n{\r\n%x\r\n%b\r\n0\r\nA: b\r\n\r\n" % (
        len(body) - 1,
        body[1:],
    )
    for byte in HEAD + chunked:
        connection.sendall(bytes([byte]))
        time.sleep(0.001)
    assert answer_on(connection).body["stdout"] == "1\n"
    connection.sendall(HEAD + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body))
    assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    connection.sendall(body)
    assert answer_on(connection).body["stdout"] == "1\n"

    ahead = b"HEAD /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n" + post_bytes("/v1/jobs", {"code": "print('first')"})
    connection.sendall(ahead + post_bytes("/v1/jobs?stream=true", HELLO).replace(b"HTTP/1.1", b"HTTP/1.0"))
    _, health, first, second = connection.makefile("rb").read().split(b"HTTP/1.1 200 OK")
    assert health.endswith(b"\r\n\r\n")
    assert json.loads(first.splitlines()[-1])["stdout"] == "first\n"
    assert json.loads(second.splitlines()[-1])["result"]["stdout"] == "1\n"


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"\x16\x03\x01 nonsense\r\n\r\n", 400),
        (HEAD + b"Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n{}", 400),
        (HEAD + b"Transfer-Encoding: gzip\r\n\r\n", 400),
        (HEAD + b"Host: page.example\r\n\r\n", 403),
        (HEAD + b"Content-Length: %d\r\n\r\n" % ((64 << 20) + 1), 413),
        (b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1\r\n\r\n", 413),
        (HEAD + b"A: b\r\n" * 4000, 431),
        (HEAD + b"Transfer-Encoding: chunked\r\n\r\n1;" + b"a" * 20_000, 431),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_bad_http_is_refused_at_once_and_ends_the_connection(gateway, request_bytes, status):
    with gateway.connect(request_bytes) as connection:
        assert answer_on(connection).status == status
        assert connection.recv(1) == b""


def test_bodies_and_unread_answers_are_bounded_together(daemon):
    with Gateway(daemon, "--buffer-mib", "1", "--client-timeout", "60") as own:
        assert own.post(b" " * (2 << 20)).refusal == (413, "too_large")
        assert own.request("POST", "/v1/jobs", iter([b" " * (1 << 20), b"{}"]), JSON).refusal == (413, "too_large")
        with own.connect(HEAD + b"Content-Length: 1000000\r\n\r\n" + b" " * 900_000):
            eventually(lambda: own.metric("body_bytes") == 900_000)
            assert own.run_code("#" * 200_000).refusal == (504, "busy")
        eventually(lambda: own.metric("body_bytes") == 0)
        assert own.run_code("#" * 200_000).status == 200

        with deaf_client(own, LOUD):
            eventually(lambda: own.metric("unsent_bytes") > 1 << 20)
            assert own.run_code(**LOUD).refusal == (504, "busy")
            assert own.post(HELLO).status == 200
        eventually(lambda: own.metric("unsent_bytes") == 0)
        assert own.run_code(**LOUD).status == 200


def test_bodies_whose_clients_have_gone_are_not_held(daemon):
    slow_to_parse = json.dumps({f"{n:08}": 0 for n in range(300_000)}).encode().ljust(10 << 20)
    with Gateway(daemon) as own:

        def is_taken(connection):
            return own.metric("body_bytes") == len(slow_to_parse) or select.select([connection], [], [], 0)[0]

        for _ in range(60):
            with own.connect(HEAD + b"Content-Length: %d\r\n\r\n" % len(slow_to_parse) + slow_to_parse) as connection:
                eventually(partial(is_taken, connection))
        assert int(status_of(own.process.pid)["VmHWM"].split()[0]) < 300 << 10


def test_slow_clients_are_dropped_but_a_slow_job_is_not(daemon):
    with Gateway(daemon, "--client-timeout", "1") as own:
        patient = own.connect(post_bytes("/v1/jobs?stream=true", {"code": "import time; time.sleep(1.5)"}))
        deaf = deaf_client(own, LOUD)
        silent, in_head, in_body = own.connect(), own.connect(HEAD), own.connect(HEAD + b"Content-Length: 9999\r\n\r\n")
        dripping = {in_head, in_body}
        for _ in range(1000):
            dripping -= set(select.select(dripping, [], [], 0.05)[0] if dripping else ())
            for connection in dripping:
                with contextlib.suppress(ConnectionError):
                    connection.sendall(b"a")
        assert not dripping
        assert answer_on(in_body, "/v1/jobs").status == 408
        assert silent.recv(1) == b""
        assert answer_on(patient, "/v1/jobs").body[-1]["result"]["status"] == "ok"
        patient.close()
        eventually(lambda: own.metric("connections") == 1)
        assert len(deaf.makefile("rb").read()) < 2_000_000


def test_connections_are_bounded_and_idle_ones_make_way(daemon):
    with Gateway(daemon, "--max-connections", "3", "--client-timeout", "600") as own:
        working = [own.connect(post_bytes("/v1/jobs", SLEEP)) for _ in range(2)]
        eventually(lambda: load_of(daemon) == (2, 0))
        idle = own.connect()
        assert own.run_code("").refusal == (504, "busy")
        assert idle.recv(1) == b""
        assert (own.metric("connections"), load_of(daemon)) == (3, (2, 0))
        working[0].close()
        eventually(lambda: load_of(daemon) == (1, 0))
        assert own.run_code("").status == 200


def test_more_jobs_than_the_daemon_takes_connections_wait_in_the_gateway(start_daemon):
    own = start_daemon({"default": {**SHIPPED["default"], "per_caller": {"running": 1}}})
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with Gateway(own) as gateway:
        waiting = [gateway.connect(post_bytes("/v1/jobs", SLEEP)) for _ in range(1024)]
        eventually(lambda: load_of(own) == (1, 1023))
        last = gateway.connect(post_bytes("/v1/jobs", HELLO))
        eventually(lambda: gateway.metric("requests") == 1025)
        assert load_of(own) == (1, 1023)
        for connection in reversed(waiting):
            connection.close()
        assert answer_on(last).body["stdout"] == "1\n"
