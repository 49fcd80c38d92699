"""A job's own packages, from an index and a folder of the tests' own."""

import os
import subprocess

import pytest
from harness import SLEEP, eventually, refusal
from world import OUTSIDE, write_wheel

INDEX = "https://api.example.com/simple"


@pytest.fixture
def wheels(folder):
    write_wheel(folder / "wheels", "top_level", "1.0", requires=["base<2"])
    for version in ("1.0", "1.5", "2.0"):
        write_wheel(folder / "wheels", "base", version, {"hook.pth": "import sys; sys.hooked = True"})
    return folder / "wheels"


def policy_with(image="python", **packages):
    return {"image": image, "preload": ["json"], "packages": {"allow": ["*"], **packages}}


def cache_of(daemon):
    return daemon.client.call("daemon.stats")["packages"]


def test_a_job_gets_its_packages_from_the_index_and_no_network(start_online, world):
    write_wheel(world.site / "simple/top-level", "top_level", "1.0", requires=["base<2"])
    for version in ("1.5", "2.0"):
        write_wheel(world.site / "simple/base", "base", version)
    daemon = start_online({"default": policy_with(allow=["top.level"], index=INDEX)})
    code = f"""
import base, os, socket, subprocess, sys, top_level
print(base.VERSION, os.path.exists(base.__cached__), os.access(base.__file__, os.W_OK), 'https_proxy' in os.environ)
subprocess.run(['top_level']); subprocess.run([sys.executable, '-c', 'import base; base.main()'])
socket.create_connection(('{OUTSIDE}', 443))
"""
    result = daemon.client.run(code, packages=["Top_Level >= 1"])
    assert result["stdout"] == "1.5 True False False\ntop_level ran\nbase ran\n"
    assert result["exception"]["message"].endswith(("Network is unreachable", "No route to host"))
    assert (result["contract"]["packages"], result["contract"]["start"]) == (["base==1.5", "top-level==1.0"], "warm")
    assert daemon.events(result["id"])[1]["packages"] == result["contract"]["packages"]
    assert daemon.client.run("import base")["exception"]["type"] == "ModuleNotFoundError"
    assert refusal(daemon.client.run, "", packages=["base"]).reason == "policy_denied"


def test_requests_share_one_build_which_outlasts_the_daemon(start_daemon, wheels):
    daemon = start_daemon({"default": policy_with(wheels=str(wheels))})
    callers = [daemon.connect(uid) for uid in (61001, 61002, 61003)]
    code = "import base, sys; print(base.VERSION, sys.hooked)"
    asked = [["base==1.0", "top-level"], ["Top_Level", "base == 1.0"], ["top-level", "base==1.0", "top-level"]]
    requests = [
        each.send("job.run", job={"code": code, "packages": own}) for each, own in zip(callers, asked, strict=True)
    ]
    callers[0].close()  # whose request began the build
    assert [callers[n].answer(requests[n])["stdout"] for n in (1, 2)] == ["1.0 True\n"] * 2
    assert cache_of(daemon)["builds"] == 1
    daemon.stop()
    wheels.rename(wheels.with_name("gone"))
    daemon.start()
    assert daemon.client.output_of(code, packages=asked[0]) == "1.0 True\n"
    assert daemon.client.output_of(argv=["base"], packages=asked[0]) == "base ran\n"
    session = daemon.client.open(packages=asked[0])
    for ending in ("import os; os.abort()", "import os; os.kill(-1, 9); os.abort()"):
        session.run(ending)
        assert session.run(code)["stdout"] == "1.0 True\n"
    assert (cache_of(daemon)["builds"], cache_of(daemon)["layers"]) == (0, 1)


@pytest.mark.conda
@pytest.mark.parametrize("image", ["oldest", "newest"])
def test_packages_suit_the_image_and_its_policy(start_daemon, wheels, image):
    hardened = {"start": "fresh", "allow": {"subprocess": False, "sockets": False, "native_code": False}}
    client = start_daemon({"default": {**policy_with(image, wheels=str(wheels)), **hardened}}).client
    assert client.output_of("import base; print(base.VERSION)", packages=["base"]) == "2.0\n"


@pytest.mark.conda
def test_what_the_image_has_is_used_unless_another_version_is_asked_for(start_daemon, wheels):
    write_wheel(wheels, "six", "0.1")
    client = start_daemon({"default": {**policy_with("oldest", wheels=str(wheels)), "preload": ["six"]}}).client
    code = "import six; print(six.__file__.startswith('/opt'), getattr(six, '__version__', '0.1'), end='')"
    for asked, start, is_of_image in (("six", "warm", True), ("six==0.1", "fresh", False)):
        result = client.run(code, packages=[asked])
        (named,) = result["contract"]["packages"]
        assert (result["stdout"], result["contract"]["start"]) == (f"{is_of_image} {named[5:]}", start)


@pytest.mark.parametrize(
    "text",
    ["", "-r x", "--index-url=http://x", "./wheel", "a @ https://x/a.whl", "a; os_name == 'posix'", "a b", "git+x"],
)
def test_only_names_and_versions_can_be_asked_for(client, text):
    refused = refusal(client.run, "", packages=[text])
    assert (refused.reason, refused.field) == ("invalid_request", "/packages/0")


def test_what_cannot_be_installed_is_refused_with_its_cause(start_online, world, wheels):
    (wheels / "source-1.0.tar.gz").write_bytes(b"never unpacked")
    write_wheel(wheels, "large", "1.0", {"zeros": bytes(3 << 20)})
    write_wheel(wheels, "wanderer", "1.0", requires=["other @ https://other.test/other-1.0-py3-none-any.whl"])
    (world.site / "setup.py").write_text("import urllib.request as u; u.urlopen('https://api.example.com/built')")
    subprocess.run(
        ["tar", "-czf", wheels / "built-1.tar.gz", "--transform=s,^,built/,", "-C", world.site, "setup.py"], check=True
    )
    write_wheel(wheels, "builder", "1.0", requires=["built @ file:///data/wheels/built-1.tar.gz"])
    policies = {
        "default": policy_with(wheels=str(wheels), hosts=["api.example.com:443"], max_mib=2),
        "down": policy_with(index="https://absent.test/simple"),
    }
    daemon = start_online(policies)
    cases = [
        ({"packages": ["source"]}, "not_found", "No matching distribution found for source"),
        ({"packages": ["top-level", "base==2.0"]}, "invalid_request", "conflicting dependencies"),
        ({"packages": ["large"]}, "too_large", "packages.max_mib"),
        ({"packages": ["wanderer"]}, "unavailable", "may not reach other.test:443"),
        ({"packages": ["builder"]}, "unavailable", "Operation not permitted"),
        ({"packages": ["base"], "policy": "down"}, "unavailable", "index cannot be reached"),
    ]
    requests = [daemon.client.send("job.run", job={"code": "", **job}) for job, _, _ in cases]
    causes = []
    for request, (_, reason, words) in zip(requests, cases, strict=True):
        refused = refusal(daemon.client.answer, request)
        assert (refused.reason, refused.field) == (reason, "/packages") and words in refused.message, refused.message
        causes.append(refused.cause)
    assert causes == ["no_such_package", "package_conflict", "packages_too_large", *["install_failed"] * 3]
    assert world.requests == []
    eventually(lambda: os.listdir(daemon.state / "layers") == [])


def test_the_cache_drops_the_layer_that_is_longest_unused_and_never_one_in_use(start_daemon, wheels):
    for name in "abc":
        write_wheel(wheels, name, "1.0", {f"{name}.bin": bytes(800_000)})
    daemon = start_daemon({"default": policy_with(wheels=str(wheels))}, {"package_cache_mib": 2})
    session = daemon.client.open(packages=["a"])
    _, sleeper = daemon.client.start({**SLEEP, "packages": ["b"]})
    daemon.client.call("job.cancel", id=sleeper)
    assert daemon.client.run("import c", packages=["c"])["status"] == "ok"
    assert session.value_of("import a; a.VERSION") == "'1.0'"
    assert daemon.client.run("import c", packages=["c"])["status"] == "ok"
    assert (cache_of(daemon)["builds"], cache_of(daemon)["layers"]) == (3, 2) and cache_of(daemon)["bytes"] <= 2 << 20
    eventually(lambda: len(os.listdir(daemon.state / "layers")) == 2)
