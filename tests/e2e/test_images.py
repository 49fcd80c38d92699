"""Images are built whole, named by their content, and followed by a running daemon."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import BUILD, IMAGES, SBX, SLEEP, eventually, refusal, sbx

BUILD_S = 600
MODULES = {
    "starts_a_thread": "import threading, time; threading.Thread(target=time.sleep, args=(50,)).start()",
    "opens_a_file": "held = open('/etc/passwd')",
    "shares_memory": "import mmap; held = mmap.mmap(-1, 4096)",
}
CHECK_BILL = """
import json, sys
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from packageurl import PackageURL
text = sys.stdin.read()
assert (error := JsonStrictValidator(SchemaVersion.V1_5).validate_str(text)) is None, error
for each in json.loads(text)["components"]:
    assert "purl" not in each or PackageURL.from_string(each["purl"]).version == each["version"], each
"""


def image(folder, *arguments):
    return sbx("image", *arguments, "--image-dir", folder, timeout=BUILD_S)


def inspect(folder, name):
    return json.loads(image(folder, "inspect", name).stdout)


@pytest.fixture
def images(folder):
    """A store with a copy of the python image."""
    (folder / "images").mkdir()
    subprocess.run(["cp", "-a", IMAGES / "python", (IMAGES / "python").resolve(), folder / "images"], check=True)
    return folder / "images"


def test_the_manifest_lists_what_the_image_holds(client):
    manifest = inspect(IMAGES, "data")
    versions = {(package["kind"], package["name"]): package["version"] for package in manifest["packages"]}
    result = client.run("import pandas; print(pandas.__version__, end='')", policy="data")
    assert (result["stdout"], result["contract"]["image_digest"]) == (versions["wheel", "pandas"], manifest["digest"])
    assert ("deb", "tzdata") in versions
    assert manifest["digest"] in image(IMAGES, "list").stdout
    assert subprocess.check_output(["find", manifest["root"], "!", "-type", "l", "-perm", "/6022"]) == b""


@pytest.mark.parametrize(
    "damage",
    [
        lambda root: (root / "etc/hostname").write_text("sandbax\n"),
        lambda root: (root / "usr/bin/ls").chmod(0o4755),
        lambda root: (root / "etc/new").touch(),
        lambda root: (root / "usr/bin/python").unlink(),
    ],
    ids=["content", "mode", "added", "removed"],
)
def test_verify_finds_any_change(images, damage):
    assert image(images, "verify").returncode == 0
    damage(Path(inspect(images, "python")["root"]))
    verified = image(images, "verify", "python")
    assert verified.returncode == 1
    assert "has changed" in verified.stderr


def test_removal_spares_a_running_job(start_daemon, images):
    own = start_daemon(images=images)
    code = "import os, time; print('up'); time.sleep(3); import decimal; print(decimal.Decimal(1))"
    request, _ = own.client.start({"code": code})
    assert image(images, "rm", "python").returncode == 0
    assert "is not built" in refusal(own.client.run, "").message
    assert own.client.answer(request)["stdout"] == "up\n1\n"
    assert image(images, "rm", "python").returncode == 1


def test_requests_wait_for_a_change_of_images_that_came_before_them(start_daemon, images):
    own = start_daemon({"default": {"image": "python"}, "late": {"image": "late"}}, images=images)
    assert "is not built" in refusal(own.client.run, "", policy="late").message
    leaver = own.connect()
    # Only the launcher reads the images, so this makes the requests come first.
    own.process.send_signal(signal.SIGSTOP)
    try:
        (images / ".link").symlink_to((images / "python").readlink())
        (images / ".link").rename(images / "late")
        request = own.client.send("job.run", job={"code": "print(1)", "policy": "late"})
        leaver.send("job.run", job={**SLEEP, "policy": "late"})
        leaver.close()
        time.sleep(0.2)
    finally:
        own.process.send_signal(signal.SIGCONT)
    assert own.client.answer(request)["stdout"] == "1\n"
    eventually(lambda: any(event.get("status") == "cancelled" for event in own.events()))

    (images / "late").unlink()
    assert "is not built" in refusal(own.client.run, "", policy="late").message


def test_a_build_moves_the_name_but_not_a_pin(start_daemon, images, folder):
    old = inspect(images, "python")["digest"]
    policies = {"default": {"image": "python"}, "pinned": {"image": f"python@{old}"}}
    env = {"set": {"PYTHONPATH": "/home/sandbox"}}
    policies |= {name: {"image": "python", "preload": [name], "env": env} for name in MODULES}
    policies["fresh"] = {**policies["opens_a_file"], "start": "fresh"}
    own = start_daemon(policies, images=images)
    prepare = f"for name, text in {MODULES}.items(): open(f'/home/sandbox/{{name}}.py', 'w').write(text)"
    (folder / "python.json").write_text(json.dumps({"debs": ["diffutils"], "prepare": prepare}))
    built = image(images, "build", folder / "python.json")
    assert built.returncode == 0, built.stderr
    assert "compiling bytecode" in built.stderr
    new = built.stdout.strip().removeprefix("python@")

    assert own.client.run("")["contract"]["image_digest"] == new
    assert own.client.run(argv=["diff", "--version"])["status"] == "ok"
    assert own.client.run("", policy="pinned")["contract"]["image_digest"] == old != new
    # Only an image of its own can bring modules that a template must not hold.
    for name, words in zip(MODULES, ["a thread", "/etc/passwd open", "shared mapping"], strict=True):
        assert words in refusal(own.client.run, "", policy=name).message
    assert own.client.run("", policy="fresh")["status"] == "ok"

    assert image(images, "rm", old).returncode == 0
    assert sorted(os.listdir(images)) == [".snapshots", "python", new.replace(":", "-")]


def test_a_build_that_fails_or_is_killed_changes_nothing(images, folder):
    before = sorted(os.listdir(images))
    command = [SBX, "image", "build", "python", "--image-dir", images]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as killed:
        killed.stderr.readline()
        killed.kill()
    assert len(image(images, "list", "--json").stdout.splitlines()) == 1

    (folder / "wrong.txt").write_text(f"cycler==0.12.1 --hash=sha256:{'0' * 64}\n")
    (folder / "python.json").write_text('{"requirements": "wrong.txt"}')
    failed = image(images, "build", folder / "python.json")
    assert failed.returncode == 1
    assert "DO NOT MATCH THE HASHES" in failed.stderr
    assert sorted(os.listdir(images)) == before


@pytest.mark.conda
def test_a_lock_gives_the_same_packages_again(folder):
    lock = json.loads(image(IMAGES, "lock", "oldest").stdout)
    assert {each["kind"] for each in lock["locked"]} == {"deb", "conda", "wheel"}
    assert all(len(each["sha256"]) == 64 for each in lock["locked"]) and "://" not in str(lock)
    # So that nothing but the lock can have chosen it.
    wheel = next(each for each in lock["locked"] if each["kind"] == "wheel")
    wheel.update(version="1.16.0", sha256="8abb2f1d86890a2dfb989f9a77cfcfd3e47c2a354b01111771326f8aa26e0254")
    (folder / "again.lock").write_bytes(b"\xef\xbb\xbf" + json.dumps(lock, indent=1).replace("\n", "\r\n").encode())
    built = image(folder / "images", "build", folder / "again.lock")
    assert built.returncode == 0, built.stderr
    assert inspect(folder / "images", "again")["packages"] == lock["locked"]


def test_a_package_that_differs_from_its_lock_fails_the_build(folder):
    deb = next(each for each in inspect(IMAGES, "python")["packages"] if each["name"] == "netbase")
    (folder / "wrong.lock").write_text(json.dumps({"locked": [{**deb, "sha256": "0" * 64}]}))
    failed = image(folder / "images", "build", folder / "wrong.lock")
    assert failed.returncode == 1 and f"is not in the lock with its hash, {deb['sha256']}" in failed.stderr


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        ({"python": 3.10}, '/python must be a version from "3.10" to "3.14", as a string'),
        ({"python": "3.9"}, "/python must be a version"),
        ({"system": True, "pip": ["six"]}, "/pip does not go with system"),
        ({"pip": ["--pre"]}, "/pip/0 must be a package's name"),
        ({"locked": [{"kind": "deb", "name": "a", "version": "1"}]}, 'malformed entry for "a"'),
    ],
)
def test_a_wrong_recipe_is_told_its_field(folder, recipe, cause):
    (folder / "wrong.json").write_text(json.dumps(recipe))
    assert cause in image(folder, "build", folder / "wrong.json").stderr


@pytest.mark.parametrize("name", ["data", pytest.param("newest", marks=pytest.mark.conda)])
def test_the_bill_is_valid_cyclonedx_with_every_package(name):
    text = image(IMAGES, "sbom", name).stdout
    subprocess.run([BUILD / "test-venv/bin/python", "-c", CHECK_BILL], input=text, text=True, check=True)
    listed = {(each["name"], each["version"]) for each in json.loads(text)["components"]}
    assert listed > {(each["name"], each["version"]) for each in inspect(IMAGES, name)["packages"]}


def test_scan_hands_the_bill_to_the_scanner_that_is_installed(folder):
    assert "install grype, trivy or osv-scanner" in sbx("image", "scan", "python", "--image-dir", IMAGES, env={}).stderr
    (folder / "trivy").write_text('#!/bin/sh\necho "$1 $3" >&2; /bin/cat "$2"; exit 3')
    (folder / "trivy").chmod(0o755)
    done = sbx("image", "scan", "python", "--image-dir", IMAGES, "--", "--quiet", env={"PATH": str(folder)})
    assert (done.returncode, done.stderr) == (3, "sbom --quiet\n")
    assert json.loads(done.stdout) == json.loads(image(IMAGES, "sbom", "python").stdout)


def test_an_unknown_recipe_gets_a_suggestion(folder):
    assert 'did you mean "python"' in image(folder, "build", "pyhton").stderr


def test_a_system_needs_mmdebstrap(folder):
    assert "apt-get install mmdebstrap" in sbx("image", "build", "debian", "--image-dir", folder, env={}).stderr
