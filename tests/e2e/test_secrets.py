"""A job uses a secret without ever holding it."""

import base64
import json

import pytest
from harness import refusal

API = "api.example.com:443"
VALUE = "real-value-of-the-key"
FETCH = """
import base64, http.client, json, os, ssl, urllib.request
key = os.environ.get('KEY')
def fetch(url, authorization):
    try: answer = urllib.request.urlopen(urllib.request.Request(url, headers={'Authorization': authorization}))
    except urllib.error.HTTPError as error: answer = error
    return f"{answer.status} {answer.headers['X-Echo']} {answer.read().decode()}"
"""
USE = FETCH + "print(fetch('https://api.example.com/echo', 'Bearer ' + key))"


@pytest.fixture
def key_file(folder):
    (folder / "key").write_text(VALUE + "\n")
    (folder / "key").chmod(0o600)
    return folder / "key"


@pytest.fixture
def online(start_online, key_file):
    secret = {"file": str(key_file), "env": "KEY", "hosts": [API, "untrusted.test:443"]}
    return start_online({"default": {"image": "python", "network": {"allow": ["*:443"]}, "secrets": {"key": secret}}})


def run(daemon, code, **job):
    result = daemon.client.run(code, **{"network": ["*:443"], "secrets": ["key"], **job})
    assert result["status"] == "ok", result
    return result


def authorizations(world):
    return [request.get("Authorization") for request in world.requests]


def test_the_server_gets_the_value_and_nothing_else_does(online, world):
    result = run(online, USE + "\nprint(os.environ, open(os.environ['SSL_CERT_FILE']).read().count('PRIVATE'))")
    assert authorizations(world) == [f"Bearer {VALUE}"]
    assert result["stdout"].count("Bearer " + "*" * len(VALUE)) == 2 and result["stdout"].endswith(" 0\n")
    assert VALUE not in json.dumps([result, online.events(), online.log(), online.client.call("daemon.info")])
    (use,) = (event for event in online.events(result["id"]) if event["type"] == "job.secret")
    assert (use["name"], use["destination"], result["contract"]["secrets"]) == ("key", API, ["key"])


def test_the_pieces_of_an_answer_do_not_show_how_a_secret_begins(online, world):
    for name, ending in (("right", VALUE[:5]), ("wrong", "zzzzz")):
        (world.site / name).write_text("x" * 100 + ending)
    code = """
for name in ['right', 'wrong']:
    connection = http.client.HTTPSConnection('127.0.0.1', 3128); connection.set_tunnel('api.example.com')
    connection.request('GET', f'/{name}', headers={'Authorization': key})
    print([len(connection.sock.recv(9999)) for _ in range(3)][1:])  # a TLS record each
"""
    assert run(online, FETCH + code)["stdout"] == f"[{106 - len(VALUE)}, {len(VALUE) - 1}]\n" * 2


def test_an_answer_beneath_a_transfer_coding_is_refused_since_it_cannot_be_masked(online):
    code = FETCH + "print(fetch('https://api.example.com/coded/gzip/chunked', key)[:3])"
    assert run(online, code)["stdout"] == "502\n"


def test_a_user_and_password_carry_it_too(online, world):
    code = "print(fetch('https://api.example.com/echo', 'Basic ' + base64.b64encode(f'me:{key}'.encode()).decode()))"
    encoded = base64.b64encode(f"me:{VALUE}".encode()).decode()
    assert encoded not in run(online, FETCH + code)["stdout"]
    assert authorizations(world) == [f"Basic {encoded}"]


def test_only_its_hosts_get_it_and_only_their_tls_is_ended(online, world):
    code = """
for host in ['api.example.com', 'www.example.org']:
    connection = http.client.HTTPSConnection('127.0.0.1', 3128); connection.set_tunnel(host); connection.connect()
    print(connection.sock.getpeercert()['issuer'][0][0][1][:8])
    connection.request('POST', f'/echo', key, {'Authorization': key}); connection.getresponse().read()
print(key)
"""
    *issuers, placeholder = run(online, FETCH + code)["stdout"].split()
    assert (issuers, authorizations(world)) == (["sandboxd", "test-ca"], [VALUE, placeholder])
    assert world.requests[0]["Content-Length"] == str(len(placeholder))


def test_it_is_not_sent_to_another_site_of_the_same_server_or_in_the_clear(online, world):
    code = """
connection = http.client.HTTPSConnection('127.0.0.1', 3128); connection.set_tunnel('api.example.com')
connection.request('GET', '/echo', headers={'Authorization': key, 'Host': 'www.example.org'})
print(connection.getresponse().status, fetch('http://api.example.com:443/echo', key)[:3])
"""
    result = run(online, FETCH + code)
    assert (result["stdout"], world.requests) == ("403 502\n", [])
    assert "job.secret" not in [event["type"] for event in online.events(result["id"])]


def test_a_server_whose_certificate_is_wrong_gets_nothing(online, world):
    printed = run(online, FETCH + "print(fetch('https://untrusted.test/echo', key))")["stdout"]
    assert printed.startswith("502") and "hostname mismatch" in printed and world.requests == []


def test_a_placeholder_and_a_ca_are_worthless_in_another_job(online, world):
    first = run(online, FETCH + "print(key, open(os.environ['SSL_CERT_FILE']).read())")
    placeholder, certificates = first["stdout"].split(" ", 1)
    for secrets in (["key"], []):
        run(online, FETCH + f"fetch('https://api.example.com/echo', '{placeholder}')", secrets=secrets)
    assert authorizations(world) == [placeholder] * 2
    code = (
        FETCH + "urllib.request.urlopen('https://api.example.com/', context=ssl.create_default_context(cafile='old'))"
    )
    result = online.client.run(code, network=[API], secrets=["key"], files={"old": certificates})
    assert "CERTIFICATE_VERIFY_FAILED" in result["exception"]["message"]


def test_the_file_is_read_at_each_use(online, world, key_file):
    session = online.client.open(network=[API], secrets=["key"])
    session.run(USE)
    key_file.write_bytes(b"\xef\xbb\xbfrotated\r\n\r\n")
    session.run(USE)
    assert authorizations(world) == [f"Bearer {VALUE}", "Bearer rotated"]
    key_file.write_text("two\nX-Injected: lines")
    assert 'the secret "key" cannot be used: its file must hold one line' in session.run(USE)["stdout"]
    key_file.unlink()
    assert "No such file or directory" in session.run(USE)["stdout"]
    assert len(world.requests) == 2


def test_a_secret_grants_no_destination_and_must_be_the_policy_s(online, world):
    assert online.client.run(USE, secrets=["key"])["denials"] == [{"kind": "network", "name": API, "count": 1}]
    refused = refusal(online.client.run, "", secrets=["kee"])
    assert (refused.reason, refused.field) == ("policy_denied", "/secrets/0") and 'mean "key"' in refused.message
    assert refusal(online.client.run, "", secrets=["key"], env={"KEY": "mine"}).field == "/env/KEY"
