"""pip in a live session: with files of its own, and through the installer."""

import base64
import json

import pytest
from harness import SHIPPED, eventually, refusal
from world import OUTSIDE, write_wheel

pytest_plugins = ["mcp_fixtures"]

INDEX, INDEX_HOST = "https://api.example.com/simple", "api.example.com:443"


@pytest.fixture
def wheels(folder):
    write_wheel(folder / "wheels", "top_level", "1.0", requires=["base<2"])
    for name, version in [("base", "1.5"), ("base", "2.0"), ("other", "1.0"), ("unlisted", "1.0")]:
        write_wheel(folder / "wheels", name, version)
    return folder / "wheels"


def policy_with(**packages):
    return {**SHIPPED["default"], "packages": {"allow": ["top-level", "base", "other", "absent"], **packages}}


def own_wheel(folder, name, version, **more):
    write_wheel(folder, name, version, **more)
    path = folder / f"{name}-{version}-py3-none-any.whl"
    return {path.name: {"base64": base64.b64encode(path.read_bytes()).decode()}}


def succeed(session, script):
    result = session.shell(script)
    assert result["status"] == "ok", result
    return result["stdout"]


def installs_of(daemon, session):
    """The names that each asked for, and what came of it."""
    events = daemon.events(session.id)
    names = {event["install"]: event["names"] for event in events if event["type"] == "session.install"}
    results = [event for event in events if event["type"] == "session.install_result"]
    return [(names.get(event["install"]), event.get("packages") or event["cause"]) for event in results]


def test_what_pip_installs_is_imported_and_run_at_once(open_session, folder):
    editable = {"own.pth": "/workspace/source"}
    session = open_session(files={**own_wheel(folder, "own", "1.0", files=editable), "source/linked.py": ""})
    assert session.run("import own")["exception"]["type"] == "ModuleNotFoundError"
    assert succeed(session, "pip install -q own*.whl && own") == "own ran\n"
    assert session.value_of("import linked, own; own.VERSION") == "'1.0'"


def test_pip_works_beside_packages_and_goes_ahead_of_them(start_daemon, wheels, folder):
    client = start_daemon({"default": policy_with(wheels=str(wheels))}).client
    session = client.open(packages=["top-level"], files=own_wheel(folder, "base", "1.9"))
    code = "import base, top_level; print(base.VERSION, top_level.VERSION)"
    assert succeed(session, f"pip install -q base*.whl && python3 -c '{code}'") == "1.9 1.0\n"
    assert session.run(code)["stdout"] == "1.9 1.0\n"


def test_a_session_installs_from_the_index_with_no_network(start_online, world):
    write_wheel(world.site / "simple/top-level", "top_level", "1.0", requires=["base<2"])
    for version in ("1.5", "2.0"):
        write_wheel(world.site / "simple/base", "base", version)
    daemon = start_online({"default": policy_with(index=INDEX)})
    session = daemon.client.open(installs=True)
    assert succeed(session, "pip install -q Top_Level && top_level") == "top_level ran\n"
    result = session.run("import base, os; base.VERSION, 'https_proxy' in os.environ")
    assert (result["value"]["data"]["text/plain"], result["contract"]["installs"]) == ("('1.5', False)", True)
    assert installs_of(daemon, session) == [(["top-level"], ["base==1.5", "top-level==1.0"])]

    world.requests.clear()
    tunnel = (
        f"import http.client as h; c = h.HTTPConnection('127.0.0.1', 3128); c.set_tunnel('{OUTSIDE}', 443); c.connect()"
    )
    assert "403" in session.run(tunnel)["exception"]["message"]
    second = daemon.client.open(installs=True)
    assert succeed(second, "python3 -m pip install -q top-level && ls /tmp && base") == "base ran\n"
    assert (world.requests, len(installs_of(daemon, second))) == ([], 1)


def test_pip_keeps_its_habits(start_daemon, wheels, folder):
    daemon = start_daemon({"default": policy_with(wheels=str(wheels))})
    listed = "\ufeff# saved on Windows\r\n\r\nbase==1.5  # pinned\r\nunlisted; os_name == 'nt'\r\n"
    files = {"my needs.txt": listed, **own_wheel(folder, "own", "1.0", requires=["other", "base"])}
    session = daemon.client.open(installs=True, files=files)
    # A session that is open keeps the policy that it began with.
    daemon.write_policy("default", SHIPPED["default"])
    daemon.reload()
    assert "Successfully installed base-1.5 other-1.0 own-1.0" in succeed(
        session, "pip install -r 'my needs.txt' own*.whl"
    )
    assert "Requirement already satisfied: own" in succeed(session, "pip install own")
    assert "Successfully installed base-2.0" in succeed(session, "pip install --upgrade base")
    assert succeed(session, "pip install -q --target there base && ls there/*.py") == "there/base.py\n"
    assert [asked for asked, _ in installs_of(daemon, session)] == [["base", "base", "other"], ["base"], ["base"]]


def test_the_installer_is_asked_what_pip_was(start_daemon, wheels, folder):
    write_wheel(wheels, "top_level", "2.0", requires=["base>=2"])
    write_wheel(wheels, "absent", "1.0", requires=["nowhere"])
    files = own_wheel(folder, "own", "1.0", requires=["private", "other; extra == 'more'"], extras=["more"])
    files |= {**own_wheel(folder, "private", "1.0"), "random.py": "raise SystemExit('of the user')"}
    daemon = start_daemon({"default": policy_with(wheels=str(wheels))})
    session = daemon.client.open(installs=True, files=files)
    for arguments, installed in [
        ("--find-links . 'own[more]' base==1.5", "base-1.5 other-1.0 own-1.0 private-1.0"),
        ("'base<2' top-level", "top-level-1.0"),
        ("--no-deps absent own==1.0", "absent-1.0"),
    ]:
        assert f"Successfully installed {installed}" in succeed(session, f"python3 -m pip install {arguments}")


def test_with_a_network_pip_keeps_to_the_index_that_it_is_given(start_online, world, wheels):
    write_wheel(world.site / "simple/other", "other", "0.1")
    daemon = start_online({"default": {**policy_with(wheels=str(wheels)), "network": {"allow": [INDEX_HOST]}}})
    files = {"needs.txt": f"--index-url {INDEX}\nother\n"}
    session = daemon.client.open(installs=True, network=[INDEX_HOST], files=files)
    assert "Successfully installed other-0.1" in succeed(session, "pip install -r needs.txt")


def test_the_installer_gets_the_cpus_of_the_call_that_waits_for_it(start_daemon, wheels):
    config = {"budget": {"cpus": 1, "strict": True}}
    session = start_daemon({"default": policy_with(wheels=str(wheels))}, config).client.open(installs=True)
    assert succeed(session, "pip install -q other && other") == "other ran\n"


def test_a_request_is_audited_before_the_installer_runs_and_only_so_many_wait(start_daemon, wheels):
    daemon = start_daemon({"default": policy_with(wheels=str(wheels))})
    session = daemon.client.open(installs=True)
    code = "import time; print('up', flush=True); time.sleep(1); held = []\nfor _ in range(9):\n"
    code += f"    {request_code(json.dumps({'packages': ['base===hush']}))}; held.append(c)\ntime.sleep(60)"
    session.start("session.run", code=code, wall_s=60)
    daemon.client.call("admin.pause")
    assert eventually(lambda: installs_of(daemon, session)) == [(None, "too_many_requests")]
    session.close()
    assert [event["names"] for event in daemon.events() if event["type"] == "session.install"] == [["base"]] * 8
    assert b"hush" not in b"".join(daemon.audit_lines())


def test_a_model_is_told_what_it_can_install_and_uses_the_magic(start_daemon, start_mcp, wheels):
    daemon = start_daemon({"default": {**policy_with(wheels=str(wheels)), "image": "data"}})
    mcp = start_mcp("--installs", socket=daemon.socket)
    assert "works for the names that match: top-level, base, other, absent." in mcp.descriptions()["run_python"]
    assert mcp.text_of("run_python", code="%pip install -q other\nimport other; other.VERSION").endswith("'1.0'")


def test_what_cannot_be_installed_is_explained_and_audited(start_daemon, wheels):
    daemon = start_daemon({"default": policy_with(wheels=str(wheels))})
    session = daemon.client.open(installs=True)
    for name, words in [("unlisted", 'does not list "unlisted" in its packages.allow'), ("absent", "No matching")]:
        result = session.shell(f"pip install {name}")
        assert result["exit_code"] == 1 and words in result["stderr"].splitlines()[0], result
    assert installs_of(daemon, session) == [(None, "not_in_policy"), (["absent"], "no_such_package")]


def request_code(request):
    """Of code that does without pip."""
    connect = "import http.client as h; c = h.HTTPConnection('127.0.0.1', 3128)"
    return f"{connect}; c.request('GET', 'http://installer.invalid/', headers={{'Install': {request!r}}})"


def ask_installer(session, request):
    return int(session.value_of(f"{request_code(request)}; c.getresponse().status"))


def test_the_installer_takes_only_names_and_only_so_often(start_daemon, wheels):
    policy = {**policy_with(wheels=str(wheels)), "network": {"allow": [INDEX_HOST]}}
    daemon = start_daemon({"default": policy})
    assert ask_installer(daemon.client.open(network=[INDEX_HOST]), '{"packages": ["base"]}') == 403
    session = daemon.client.open(installs=True)
    odd = [json.dumps({"packages": [text]}) for text in ("base @ file:///x.whl", "--index-url=x", "../base")]
    odd += ["{", "[]", "{}", '{"packages": ["base"], "index": "x"}', '{"packages": ["base"], "options": ["-e"]}']
    assert {ask_installer(session, request) for request in odd} == {422}
    assert ask_installer(session, "x" * 20_000) == 431
    assert [ask_installer(session, "{}") for _ in range(257 - len(odd))][-2:] == [422, 429]
    assert len(installs_of(daemon, session)) == 256
    assert daemon.client.call("daemon.stats")["packages"]["builds"] == 0


def test_installs_are_refused_where_they_could_leak_or_cannot_work(start_daemon, wheels, folder):
    usual = {**policy_with(wheels=str(wheels)), "max_classification": "regulated"}
    (folder / "set").mkdir()
    usual["datasets"] = {"private": {"path": str(folder / "set"), "classification": "confidential"}}
    policies = {
        "default": usual,
        "none": SHIPPED["default"],
        "alone": {**usual, "allow": {"subprocess": False}},
        **{what: {**usual, "approve": [what]} for what in ("packages", "network")},
    }
    client = start_daemon(policies).client
    assert client.open(installs=True).close()["contract"]["installs"] is True
    for job, cause, words in [
        ({"classification": "confidential"}, "classification", "cannot have installs"),
        ({"datasets": ["private"]}, "classification", "cannot have installs"),
        ({"policy": "none"}, "not_in_policy", "no packages.allow"),
        ({"policy": "alone"}, "not_in_policy", "allow.subprocess"),
        ({"policy": "packages"}, "not_in_policy", 'approve "packages"'),
        ({"policy": "network"}, "not_in_policy", 'approve "network"'),
    ]:
        refused = refusal(client.open, installs=True, **job)
        assert refused.cause == cause and words in refused.message, refused.message
    assert refusal(client.run, "", installs=True).field == "/installs"
