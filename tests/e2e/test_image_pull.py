"""sbx image pull, from Debian's docker-registry on loopback."""

import hashlib
import json
import os
import re
import shutil
import subprocess

import pytest
from archives import docker_archive, image, manifest_of, stored_layers, tar_of
from harness import SBX, eventually, sbx

BASE = tar_of(("etc/base", bytes(1 << 20)))
PASSWORD_FILE = "user:$2b$04$be5MCPtdDWvJX.VvUKOUx.5OlX7dmwgHlRnRDShnfVGAN1pZtSuaa\n"  # "secret", with bcrypt


class Registry:
    def __init__(self, folder, **settings):
        self.folder = folder
        storage = {"filesystem": {"rootdirectory": str(folder / "storage")}}
        config = {"version": "0.1", "storage": storage, "http": {"addr": "127.0.0.1:0"}, **settings}
        (folder / "config.yml").write_text(json.dumps(config))
        with (folder / "log").open("w") as log:
            command = ["docker-registry", "serve", folder / "config.yml"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        eventually(lambda: "listening on" in self.log() or self.process.poll() is not None)
        (self.address,) = re.findall(r"listening on (127\.0\.0\.1:\d+)", self.log())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def log(self):
        return (self.folder / "log").read_text()

    def push(self, name, *layers, options=()):
        """Gives its reference."""
        diff_ids = [f"sha256:{hashlib.sha256(layer).hexdigest()}" for layer in layers]
        config = {"os": "linux", "rootfs": {"type": "layers", "diff_ids": diff_ids}, "config": {"WorkingDir": "/app"}}
        (self.folder / "image.tar").write_bytes(docker_archive(*layers, config=config))
        places = (f"docker-archive:{self.folder}/image.tar", f"docker://{self.address}/{name}")
        subprocess.run(["skopeo", "copy", "-q", "--dest-tls-verify=false", *options, *places], check=True)
        return f"{self.address}/{name}"


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


def pull(images, reference, *options):
    done = image(images, "pull", reference, "--insecure", *options)
    assert done.returncode == 0, done.stderr
    return done


def test_a_pull_names_the_image_and_a_second_moves_the_name(registry, folder):
    images = folder / "odd: name"
    reference = registry.push("team/app:1.0", BASE)
    first = pull(images, reference)
    assert first.stdout.startswith("team-app-1.0@sha256:") and "Copying blob" in first.stderr
    manifest = manifest_of(images, "team-app-1.0")
    assert (manifest["reference"], manifest["settings"]) == (reference, {"cwd": "/app"})
    assert pull(images, reference).stdout == first.stdout

    registry.push("team/app:1.0", BASE, tar_of(("new", b"x")))
    assert pull(images, reference).stdout != first.stdout
    assert os.listdir(images / "team-app-1.0/layers/1") == ["new"]

    rival = registry.push("team-app:1.0", BASE)
    assert "give --name" in image(images, "pull", rival, "--insecure").stderr
    assert pull(images, rival, "--name", "rival").stdout.startswith("rival@")
    assert manifest_of(images, "rival")["reference"] == rival


def test_a_stored_layer_is_not_downloaded_again(registry, folder):
    own = tar_of(("own", b"only in this test"))
    blobs = registry.folder / "storage/docker/registry/v2/blobs/sha256"
    pull(folder / "images", registry.push("first", own))
    second = registry.push("second", own, tar_of(("task", b"2")))
    listed = subprocess.check_output(["skopeo", "inspect", "--raw", "--tls-verify=false", f"docker://{second}"])
    shared = json.loads(listed)["layers"][0]["digest"].removeprefix("sha256:")
    shutil.rmtree(blobs / shared[:2] / shared)
    assert image(folder / "empty", "pull", second, "--insecure").returncode == 1
    assert "layer 1 of 2 is stored already" in pull(folder / "images", second).stderr
    assert len(stored_layers(folder / "images")) == 2


def test_a_layer_that_comes_again_higher_up_is_downloaded(registry, folder):
    pull(folder, registry.push("once", BASE))
    pull(folder, registry.push("twice", BASE, tar_of(("etc/.wh.base", b"")), BASE))
    assert (folder / "twice-latest/layers/1/etc/base").is_file()


def test_a_digest_and_a_long_name_give_a_plain_name(registry, folder):
    tagged = registry.push("pinned:1", BASE, options=("--digestfile", folder / "digest"))
    name = pull(folder / "images", f"{tagged}@{(folder / 'digest').read_text()}").stdout.partition("@")[0]
    assert name.startswith("pinned-1-sha256-") and len(name) == 64


def test_an_export_takes_no_reference_from_another_image_unasked(registry, folder):
    pull(folder / "first", registry.push("moved", BASE), "--name", "old")
    image(folder / "first", "export", "old", folder / "old.tar")
    pull(folder / "second", registry.push("moved", tar_of(("new", b""))))
    assert 'image "moved-latest" already' in image(folder / "second", "import", folder / "old.tar").stderr
    assert image(folder / "third", "import", folder / "old.tar").returncode == 0
    assert manifest_of(folder / "third", "old")["reference"] == f"{registry.address}/moved:latest"


def test_prune_spares_the_layers_of_a_pull_in_progress(registry, folder):
    images = folder / "images"
    pull(images, registry.push("before", BASE))
    image(images, "rm", "before-latest")
    # This skopeo waits for a file before it copies.
    wait = (
        f'[ "$1" = copy ] && touch {folder}/waits && timeout 60 sh -c "until [ -e {folder}/go ]; do sleep 0.02; done"'
    )
    (folder / "skopeo").write_text(f'#!/bin/sh\n{wait}\nexec {shutil.which("skopeo")} "$@"\n')
    (folder / "skopeo").chmod(0o755)
    reference = registry.push("during", BASE, tar_of(("task", b"")))
    command = [SBX, "image", "pull", reference, "--insecure", "--image-dir", images]
    with subprocess.Popen(command, env={**os.environ, "PATH": f"{folder}:{os.defpath}"}) as pulling:
        eventually((folder / "waits").exists)
        pruned = image(images, "prune").stdout
        (folder / "go").touch()
    assert pruned.startswith("removed 0 layers") and pulling.returncode == 0
    assert image(images, "verify", "during-latest").returncode == 0


def test_skopeos_credentials_are_used(folder):
    (folder / "passwords").write_text(PASSWORD_FILE)
    with Registry(folder, auth={"htpasswd": {"realm": "test", "path": str(folder / "passwords")}}) as private:
        login = [
            "skopeo",
            "login",
            "--tls-verify=false",
            "--authfile",
            folder / "auth.json",
            "-u",
            "user",
            "-p",
            "secret",
        ]
        subprocess.run([*login, private.address], check=True)
        reference = private.push("private", BASE, options=("--authfile", folder / "auth.json"))
        assert "unauthorized" in image(folder / "images", "pull", reference, "--insecure").stderr
        pull(folder / "images", reference, "--authfile", folder / "auth.json")


def test_a_pull_that_fails_says_why_and_leaves_nothing(registry, folder):
    reference = registry.push("plain", BASE)
    for arguments, cause in [
        ([reference], "HTTP response to HTTPS client"),
        ([f"{reference}:absent", "--insecure"], "manifest unknown"),
        ([f"{reference} \x1b[2J"], "is not a reference such as"),
        ([reference, "--insecure", "--name", "a/b"], "--name must be"),
    ]:
        done = image(folder, "pull", *arguments)
        assert done.returncode == 1 and cause in done.stderr and "\x1b" not in done.stderr
    assert "apt-get install skopeo" in sbx("image", "pull", reference, "--image-dir", folder, env={}).stderr
    assert os.listdir(folder) == []
