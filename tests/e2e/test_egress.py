"""The way out, against real HTTP, TLS and DNS servers. tests/unit/network_test.cpp has the rules for addresses."""

import json
import os
import signal
import subprocess

import pytest
from harness import eventually, message_besides_cpus, refusal, status_of
from world import NEIGHBOUR, OUTSIDE, write_wheel

API, PLAIN_API = "api.example.com:443", "api.example.com:80"
LISTED = {"allow": [API, PLAIN_API, "api.example.com:2222", "*.example.org:443", "*.example.org:80"]}
# What a client that keeps to no rules would send.
RAW = """
import json, os, socket, ssl
def send(text):
    connection = socket.create_connection(('127.0.0.1', int(os.environ['http_proxy'].rpartition(':')[2])))
    connection.sendall(text.replace('\\n', '\\r\\n').encode())
    return connection
def ask(text):
    return send(text).makefile(newline='').read().replace('\\r\\n', '\\n')
def get(url):
    return ask(f'GET {url} HTTP/1.0\\n\\n')
def tunnel(destination):
    connection = send(f'CONNECT {destination} HTTP/1.1\\n\\n')
    assert connection.recv(39, socket.MSG_WAITALL).startswith(b'HTTP/1.1 200')
    return connection
"""


@pytest.fixture
def online(start_online):
    return start_online({"default": {"image": "python", "network": LISTED}})


def with_rules(start_online, config=None, **network):
    return start_online({"default": {"image": "python", "network": network}}, **(config or {}))


def denied(result):
    return {denial["name"]: denial["count"] for denial in result["denials"] if denial["kind"] == "network"}


def events_of(daemon, result, kind):
    return [event for event in daemon.events(result["id"]) if event["type"] == kind]


@pytest.mark.conda
@pytest.mark.parametrize("has_secret", [False, True], ids=["tunnelled", "with a secret"])
def test_the_usual_clients_work_unchanged(start_online, world, folder, has_secret):
    (world.site / "a.txt").write_text("fetched\n")
    write_wheel(world.site / "simple/tiny", "tiny", "1.0")
    script = "git init -q -b main r; cd r; git -c user.name=a -c user.email=a@b commit -q --allow-empty -m cloned"
    subprocess.run(["sh", "-ec", f"rm -rf r; {script}; git update-server-info"], cwd=world.site, check=True)
    (folder / "key").write_text("hush")
    secrets = {"key": {"file": str(folder / "key"), "env": "KEY", "hosts": [API]}}
    daemon = start_online({"default": {"image": "newest", "network": LISTED, "secrets": secrets}})
    script = """
    for url in https://api.example.com http://api.example.com; do
      python3 -c "import urllib.request as u, requests, httpx; url = '$url/a.txt'
print(u.urlopen(url).read().decode(), requests.get(url).text, httpx.get(url).text, sep='', end='')"
      curl --silent --show-error $url/a.txt
    done
    git clone --quiet https://api.example.com/r/.git r && git -C r log --format=%s
    pip install --quiet --disable-pip-version-check --target t --index-url https://api.example.com/simple tiny
    ls t/*.py
    """
    result = daemon.client.run(argv=["sh", "-ec", script], network=[API, PLAIN_API], secrets=["key"] * has_secret)
    assert (result["stdout"], result["stderr"]) == ("fetched\n" * 8 + "cloned\nt/tiny.py\n", "")
    assert (result["denials"], result["contract"]["network"]) == ([], [API, PLAIN_API])


def test_a_connection_is_audited_with_its_bytes_before_the_job_s_end(online, world):
    (world.site / "big").write_bytes(bytes(3_000_000))
    code = "import urllib.request as u; print(len(u.urlopen('https://API.example.com/big').read()))"
    result = online.client.run(code, network=["API.Example.com.:443"])
    assert result["stdout"] == "3000000\n"
    *_, connection, finished = online.events(result["id"])
    assert (connection["type"], finished["type"]) == ("job.connection", "job.finished")
    assert (connection["destination"], connection["address"]) == (API, OUTSIDE)
    assert 3_000_000 < connection["received_bytes"] < 3_100_000 and 0 < connection["sent_bytes"] < 4000


def test_a_job_has_no_way_out_but_the_proxy_and_only_if_it_asks(online, world):
    direct = f"import os, socket\nprint('http_proxy' in os.environ)\nsocket.create_connection(('{OUTSIDE}', 80))"
    for network, has_proxy in (([], False), ([PLAIN_API], True)):
        result = online.client.run(direct, network=network)
        assert (result["stdout"], result["exception"]["type"]) == (f"{has_proxy}\n", "OSError")
    assert "Refused" in online.client.run("import socket; socket.create_connection(('127.0.0.1', 3128))")["stderr"]
    assert world.requests == world.lookups == []


def test_a_job_s_own_server_is_still_its_own(online):
    code = """
import http.server, threading, urllib.request
server = http.server.HTTPServer(('127.0.0.1', 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.handle_request).start()
print(urllib.request.urlopen(f'http://localhost:{server.server_port}/main.py').status)
"""
    assert online.client.output_of(code, network=[API]) == "200\n"


def test_a_job_s_own_servers_work_beside_the_host_s_loopback(start_online, world, folder):
    (folder / "key").write_text("hush")
    asked = ["127.0.0.1:80", "localhost:80"]
    secret = {"file": str(folder / "key"), "env": "KEY", "hosts": ["127.0.0.1:5000"]}
    policy = {"image": "python", "network": {"allow_private": asked, "max_connections": 2}, "secrets": {"key": secret}}
    daemon = start_online({"default": policy}, upstream_proxy=f"http://user:password@{NEIGHBOUR}")
    code = """
import http.server, threading, urllib.request as u
class Own(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        print('own', self.headers['Key'] == os.environ['KEY'], self.headers['Proxy-Authorization'])
        self.send_response(204); self.end_headers()
threading.Thread(target=http.server.HTTPServer(('127.0.0.1', 5000), Own).serve_forever, daemon=True).start()
for host in ['127.0.0.1', 'localhost']:
    for port in [5000, 80]:
        print(u.urlopen(u.Request(f'http://{host}:{port}/', headers={'Key': os.environ['KEY']})).status)
connection = tunnel('localhost:5000'); connection.sendall(b'GET / HTTP/1.0\\r\\n\\r\\n')
print(connection.makefile().read()[9:12], get('http://127.0.0.1:5001/')[9:12])
open('made', 'w').close()
"""
    result = daemon.client.run(RAW + code, network=asked, secrets=["key"], outputs=["made"])
    assert result["stdout"] == "own True None\n204\n200\n" * 2 + "own False None\n204 403\n", result
    assert (denied(result), len(result["artifacts"])) == ({"127.0.0.1:5001": 1}, 1)
    assert [event["destination"] for event in events_of(daemon, result, "job.connection")] == asked
    assert [request["Host"] for request in world.requests] == asked


def test_a_connection_that_never_reached_the_proxy_is_explained(start_online):
    rules = {**LISTED, "allow_private": ["127.0.0.1:80"]}
    client = start_online({"default": {"image": "agent", "network": rules}, "closed": {"image": "python"}}).client

    def connecting(host):
        return f"import socket; socket.create_connection(({host!r}, 80))"

    local = connecting("127.0.0.1")
    examples = [
        (local, {}, "host_loopback", "127.0.0.1:80 was meant, the job's network must list it"),
        (local, {"network": ["127.0.0.1:80"]}, "bypassed_proxy", "trust_env=True"),
    ]
    for code in map(connecting, ("api.example.com", OUTSIDE)):
        examples += [
            (code, {}, "no_network", "HOST:PORT in the job's network)"),
            (code, {"policy": "closed"}, "no_network", "the policy's network.allow"),
            (code, {"network": [PLAIN_API]}, "bypassed_proxy", "trust_env=True"),
        ]
    for code, fields, hint, words in examples:
        result = client.run(code, **fields)
        assert (result["hint"], words in result["message"]) == (hint, True), result

    by_name, session = connecting("api.example.com"), client.open()
    for result in (
        client.run(argv=["python3", "-c", by_name]),
        client.run(argv=["curl", "http://api.example.com/"]),
        client.run("import subprocess; subprocess.run(['curl', 'http://api.example.com/'], check=True)"),
        session.run(by_name),
    ):
        assert (result["hint"], "seems to need the network" in result["message"]) == ("no_network", True), result
    for code in (local, "1 / 0"):
        result = client.run(code, policy="closed")
        assert message_besides_cpus(result) == "The job exited with code 1 after an uncaught exception."
        assert "hint" not in result


@pytest.mark.conda
def test_urllib3_is_told_of_the_proxy_and_the_advice_works(start_online):
    client = start_online({"default": {"image": "newest", "network": LISTED}}).client
    code = "import os, urllib3; print(urllib3.{}.request('GET', 'http://api.example.com/').status)"
    assert "ProxyManager" in client.run(code.format("PoolManager()"), network=[PLAIN_API])["message"]
    assert client.output_of(code.format("ProxyManager(os.environ['http_proxy'])"), network=[PLAIN_API]) == "200\n"


@pytest.mark.parametrize(
    ("asked", "reason", "words"),
    [
        ("other.example.com:443", "policy_denied", "in its network.allow"),
        ("example.org:443", "policy_denied", "in its network.allow"),
        ("*:443", "policy_denied", "in its network.allow"),
        ("127.0.0.1:80", "policy_denied", "network.allow_private"),
        ("api.example.com", "invalid_request", "a port"),
        ("https://api.example.com", "invalid_request", "a port"),
    ],
)
def test_a_job_cannot_ask_for_more_than_its_policy_lists(online, asked, reason, words):
    refused = refusal(online.client.run, "", network=[API, asked])
    assert (refused.reason, refused.field) == (reason, "/network/1") and words in refused.message


def test_a_refusal_is_told_three_ways_and_looks_nothing_up(online, world):
    code = """
import urllib.request
for url in ['http://data.attacker.test', 'http://data.attacker.test', 'http://www.example.org', 'https://xexample.org']:
    try: urllib.request.urlopen(url)
    except OSError as error: print(error)
"""
    result = online.client.run(code, network=[PLAIN_API, "*.example.org:443"])
    unlisted, _, not_asked, tunnelled = result["stdout"].splitlines()
    assert unlisted == "HTTP Error 403: Forbidden: data.attacker.test:80 is not in the policy's network.allow"
    assert "the job's network does not" in not_asked and "403 Forbidden: xexample.org:443 is not in" in tunnelled
    assert denied(result) == {"data.attacker.test:80": 2, "www.example.org:80": 1, "xexample.org:443": 1}
    assert "refused connections (data.attacker.test:80, " in result["message"]
    reasons = [event["reason"] for event in events_of(online, result, "job.denial")]
    assert reasons == ["not_listed", "not_asked_for", "not_listed"]
    assert world.requests == world.lookups == []


def test_a_host_in_an_odd_form_is_refused(online, world):
    hosts = ["api.example.com%2e", "api..example.com", "0xb.2", "api.example.com:80:80", "api.example.com:0", "[::1"]
    code = f"for host in {hosts}: print(get(f'http://{{host}}/')[9:12], ask(f'CONNECT {{host}}: HTTP/1.1\\n\\n')[9:12])"
    code += "\nprint(get('http://api.example.com@other.test/')[9:12], get('/')[9:12], ask('nonsense\\n\\n')[9:12])"
    result = online.client.run(RAW + code, network=[PLAIN_API])
    assert result["stdout"] == "403 403\n" * 6 + "403 400 400\n"
    assert (denied(result), world.lookups) == ({"(malformed)": 12, "other.test:80": 1}, [])


def test_every_request_on_a_connection_is_checked(online, world):
    requests = "GET http://api.example.com/echo HTTP/1.1\\nHost: hidden.test\\n\\nGET http://other.test/ HTTP/1.1\\n\\n"
    inside = (
        "GET /echo HTTP/1.1\\r\\nHost: api.example.com\\r\\n\\r\\nGET / HTTP/1.1\\r\\nHost: a.example.org\\r\\n\\r\\n"
    )
    code = f"print(ask('{requests}'))\nt = tunnel('{PLAIN_API}'); t.sendall(b'{inside}'); print(t.makefile().read())"
    result = online.client.run(RAW + code, network=[PLAIN_API, "*.example.org:80"])
    assert [line[9:12] for line in result["stdout"].splitlines() if line.startswith("HTTP/")] == ["200", "403"] * 2
    assert [request["Host"] for request in world.requests] == ["api.example.com"] * 2
    assert denied(result) == {"other.test:80": 1, "a.example.org:80": 1}


def test_bodies_pass_in_every_framing_and_cannot_hide_a_request(online, world):
    code = """
import http.client
connection = http.client.HTTPConnection('127.0.0.1', 3128)
expecting = {'body': b'x', 'headers': {'Expect': '100-continue'}}
for options in [{'body': bytes(500_000)}, {'body': iter([b'ab', b'c'])}, expecting]:
    connection.request('POST', 'http://api.example.com/echo', **options)
    print(json.load(connection.getresponse())['body'])
connection.request('HEAD', 'http://api.example.com/'); print(connection.getresponse().read())
two_lengths = 'Content-Length: 4\\nTransfer-Encoding: chunked'
print(ask('POST http://api.example.com/echo HTTP/1.1\\n' + two_lengths + '\\n\\n0\\n\\n')[9:12])
"""
    assert online.client.output_of(RAW + code, network=[PLAIN_API]).split() == ["500000", "3", "1", "b''", "400"]
    assert len(world.requests) == 3


def test_transfer_codings_pass_with_their_bodies(online, world):
    code = """
import gzip, http.client
for path in ['gzip/chunked', 'gzip']:
    connection = http.client.HTTPConnection('127.0.0.1', 3128)
    connection.request('GET', 'http://api.example.com/coded/' + path)
    answer = connection.getresponse()
    if path.endswith('chunked'): answer.chunked, answer.chunk_left = True, None  # it knows only the word alone
    print(answer.headers['Transfer-Encoding'], gzip.decompress(answer.read()).decode())
print(get('http://api.example.com/coded/gzip/chunked')[9:12])
for codings in ['gzip, chunked', 'gzip', 'chunked, gzip', 'odd, chunked']:
    head = f'POST http://api.example.com/echo HTTP/1.1\\nConnection: close\\nTransfer-Encoding: {codings}\\n\\n'
    print(ask(head + '1\\nx\\n0\\n\\n')[9:12])
"""
    lines = online.client.output_of(RAW + code, network=[PLAIN_API]).splitlines()
    assert lines == ["gzip, chunked squeezed", "gzip squeezed", "502", "200", "400", "400", "501"]
    assert [each["Transfer-Encoding"] for each in world.requests if each["method"] == "POST"] == ["gzip, chunked"]


def test_a_request_in_odd_pieces_neither_ends_the_proxy_nor_fills_it(online):
    code = """
import time
s = send('POST http://api.example.com/echo HTTP/1.1\\nTransfer-Encoding: chunked\\n\\n')
for byte in b'1\\r\\nx\\r\\n0\\r\\n\\r\\n': time.sleep(0.01); s.send(bytes([byte]))
print(s.recv(12))
s = send('GET http://api.example.com/ HTTP/1.1\\na')
for _ in range(20): time.sleep(0.01); s.send(b':\\r\\na' * 100)
print(s.recv(12))
"""
    assert online.client.output_of(RAW + code, network=[PLAIN_API]).split()[1::2] == ["200'", "400'"]


def test_an_empty_chunked_body_passes_a_byte_at_a_time(online):
    code = """
import time
s = send('POST http://api.example.com/echo HTTP/1.1\\nTransfer-Encoding: chunked\\n\\n')
s.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
for byte in b'0\\r\\n\\r\\n': time.sleep(0.05); s.send(bytes([byte]))
print(s.recv(12))
"""
    assert online.client.output_of(RAW + code, network=[PLAIN_API]).split()[1] == "200'"


def test_a_request_that_its_client_gives_up_frees_its_place(start_online, world):
    client = with_rules(start_online, **LISTED, max_open=1).client
    session = client.open(network=[PLAIN_API])
    session.value_of(RAW + "s = send('GET http://api.example.com/hang HTTP/1.1\\n\\n')")
    eventually(lambda: world.requests)
    session.value_of("s.close()")
    eventually(lambda: session.value_of("get('http://api.example.com/')[9:12]") == "'200'")


def test_other_protocols_pass_through_a_tunnel_and_an_upgrade(online):
    code = """
t = tunnel('api.example.com:2222'); print(t.recv(6))
t.sendall(b'x' * 300_000); t.shutdown(1); print(t.makefile().read()[-2:])
s = send('GET http://api.example.com/socket HTTP/1.1\\nConnection: Upgrade\\nUpgrade: websocket\\n\\nping\\n')
print(s.makefile().read().split()[-1])
"""
    printed = online.client.output_of(RAW + code, network=["api.example.com:2222", PLAIN_API])
    assert printed.split() == [r"b'hello\n'", "XX", "PING"]


def test_a_tls_name_must_match_its_connect(online, world):
    code = """
context = ssl._create_unverified_context()
for name in ['api.example.com', 'www.example.org', None]:
    try: print(context.wrap_socket(tunnel('api.example.com:443'), server_hostname=name).version())
    except OSError: print('cut')
t = tunnel('api.example.com:443'); t.sendall(b'GET / HTTP/1.1\\r\\n\\r\\n'); print(t.recv(9))
"""
    result = online.client.run(RAW + code, network=[API, "*.example.org:443"])
    assert result["stdout"].split() == ["TLSv1.3", "cut", "cut", "b''"]
    assert denied(result) == {"www.example.org:443": 1, API: 2}
    assert [event["sent_bytes"] > 0 for event in events_of(online, result, "job.connection")].count(True) == 1


def test_a_name_is_resolved_once_and_that_address_is_dialled(start_online, world):
    client = with_rules(start_online, allow=["*:80"]).client
    for _ in range(2):
        client.output_of(RAW + "get('http://moving.test/echo')", network=["*:80"])
    assert (world.lookups, [request["at"] for request in world.requests]) == (["moving.test"] * 2, [OUTSIDE, NEIGHBOUR])


def test_a_job_keeps_the_answer_for_its_next_requests(online, world):
    online.client.output_of(RAW + "for _ in range(5): get('http://api.example.com/echo')", network=[PLAIN_API])
    assert (world.lookups, len(world.requests)) == (["api.example.com"], 5)


def test_this_host_is_reached_only_where_allow_private_lists_it(start_online, world):
    code = (
        RAW + "for host in ['local.a.test', 'local.b.test', 'self.test', 'absent.test']: print(get(f'http://{host}/'))"
    )
    daemon = with_rules(start_online, allow=["*:80"], allow_private=["local.b.test:80"])
    result = daemon.client.run(code, network=["*:80"])
    answers = [line[9:] for line in result["stdout"].splitlines() if line.startswith("HTTP/")]
    assert [answer[:3] for answer in answers] == ["403", "200", "403", "502"] and "network.allow_private" in answers[0]
    assert denied(result) == {"local.a.test:80": 1, "self.test:80": 1}
    by_address = with_rules(start_online, allow_private=["127.0.0.1:80"]).client
    fetch = "import urllib.request as u; print(u.urlopen('http://127.0.0.1/').status)"
    assert by_address.output_of(fetch, network=["127.0.0.1:80"]) == "200\n"


@pytest.mark.parametrize(
    ("cap", "code", "printed"),
    [
        ({"max_connections": 2}, "for _ in range(2): get('http://api.example.com/')", "max_connections"),
        ({"max_open": 2}, "held = [tunnel('api.example.com:443') for _ in range(2)]", "max_open"),
        ({"max_mib": 1}, "assert 9e5 < len(get('http://api.example.com/large')) < 1.2e6", "max_mib"),
    ],
)
def test_connections_and_bytes_are_capped_for_each_job(start_online, world, cap, code, printed):
    (world.site / "large").write_bytes(bytes(3_000_000))
    client = with_rules(start_online, **LISTED, **cap).client
    for _ in range(2):
        result = client.run(f"{RAW}{code}\nprint(get('http://api.example.com/'))", network=[API, PLAIN_API])
        assert result["stdout"].startswith("HTTP/1.1 403") and f"network.{printed}" in result["stdout"]
        assert PLAIN_API in denied(result)


def test_connections_close_when_the_job_ends(online, world):
    request = online.client.send(
        "job.run", job={"code": RAW + "get('http://api.example.com/hang')", "network": [PLAIN_API]}
    )
    eventually(lambda: world.requests)
    online.client.call("job.cancel", id=online.client.call("job.list")["jobs"][0]["id"])
    assert len(events_of(online, online.client.answer(request), "job.connection")) == 1
    eventually(lambda: "hung up" in world.requests)
    eventually(lambda: status_of(online.proxy())["Threads"] == "1")
    assert len(os.listdir(f"/proc/{online.proxy()}/fd")) == 4


def test_a_flood_of_refused_names_is_bounded(online):
    result = online.client.run(RAW + "for n in range(80): get(f'http://h{n}.test/')", network=[API])
    assert (len(denied(result)), denied(result)["(others)"]) == (65, 16)
    assert len(events_of(online, result, "job.denial")) == 65


def test_the_operator_s_proxy_is_used_for_what_is_outside(start_online, world):
    config = {"upstream_proxy": f"http://user:p%40ss@{NEIGHBOUR}"}
    client = with_rules(
        start_online, config, allow=["*:80", "*.example.org:443", "a.test:80"], allow_private=["local.test:80"]
    ).client
    code = "import urllib.request as u\nprint(u.urlopen('https://absent.example.org/').status)\n"
    code += "for host in ['a.test', 'b.test', 'local.test', 'local.other.test', 'absent.test']: get(f'http://{host}/x')"
    result = client.run(RAW + code, network=["*:80", "*.example.org:443"])
    assert (result["stdout"], denied(result)) == ("200\n", {"local.other.test:80": 1})
    assert [(each.get("at"), each["path"], each.get("Proxy-Authorization")) for each in world.requests] == [
        (None, "absent.example.org:443", "Basic dXNlcjpwQHNz"),
        (OUTSIDE, "/", None),
        (NEIGHBOUR, "http://a.test:80/x", "Basic dXNlcjpwQHNz"),
        (None, f"{OUTSIDE}:80", "Basic dXNlcjpwQHNz"),
        (OUTSIDE, "/x", None),
        ("127.0.0.1", "/x", None),
    ]


def test_a_session_keeps_its_way_out_and_each_call_has_its_own_denials(online):
    session = online.client.open(network=[PLAIN_API])
    assert denied(session.run(RAW + "get('http://other.test/')")) == {"other.test:80": 1}
    session.shell("kill -9 -1")
    result = session.call("session.exec", argv=["python3", "-c", RAW + "print(get('http://api.example.com/')[9:12])"])
    assert (result["stdout"], result["denials"]) == ("200\n", [])
    assert denied(session.close()) == {"other.test:80": 1}


def test_the_proxy_is_confined_and_is_started_again_if_it_dies(online):
    assert online.proxy() is None
    request, _ = online.client.start({"code": "import time; print('up'); time.sleep(25)", "network": [API]})
    proxy, supervisor = status_of(online.proxy()), status_of(online.supervisor())
    assert (proxy["CapBnd"], proxy["NoNewPrivs"], proxy["Seccomp"]) == ("0" * 16, "1", "2")
    assert proxy["Uid"].split()[0] not in ("0", supervisor["Uid"].split()[0])
    os.kill(online.proxy(), signal.SIGKILL)
    result = online.client.answer(request)
    assert result["status"] == "sandbox_error" and "the egress proxy ended" in result["message"]
    code = RAW + "print(get('http://api.example.com/echo').split('\\n\\n')[1])"
    assert json.loads(online.client.output_of(code, network=[PLAIN_API]))["path"] == "/echo"
