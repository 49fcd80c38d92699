"""Images share their layers, which keep what an archive may say and nothing else."""

import gzip
import hashlib
import json
import os
import stat
import subprocess
import tarfile

import pytest
from archives import docker_archive, image, imported, manifest_of, stored_layers, tar_of
from harness import SBX, children_of, eventually, is_alive, status_of

BASE = tar_of(*((name, bytes(1 << 20)) for name in ("etc/big", "app/gone", "app/renewed/old")), mode=0o644)
CHANGES = tar_of(
    ("app/.wh.gone", b""),
    ("app/.wh.renewed", b""),
    ("app/renewed", tarfile.DIRTYPE, ""),
    ("app/tool", b"content"),
    ("app/twin", tarfile.LNKTYPE, "app/tool"),
    mode=0o6751,
    owner=1234,
    mtime=1_600_000_000,
)


def task(number):
    return docker_archive(BASE, tar_of(("task", b"%d" % number)))


def test_a_shared_layer_is_stored_and_unpacked_once(folder):
    assert "unpacking layer 1 of 2" in imported(folder, "first", task(1))
    said = imported(folder, "second", task(2))
    assert "layer 1 of 2 is stored already" in said and "unpacking layer 2 of 2" in said
    imported(folder, "compressed", docker_archive(gzip.compress(BASE), tar_of(("task", b"1"))))
    assert len(stored_layers(folder)) == 3
    assert (folder / "compressed").readlink() == (folder / "first").readlink()
    assert (folder / ".layers").stat().st_mode == 0o40700


def test_the_same_archive_above_other_layers_is_another_layer(folder):
    through_link = tar_of(("link/file", b"x"))
    for target in "a", "b":
        lower = tar_of((target, tarfile.DIRTYPE, ""), ("link", tarfile.SYMTYPE, target))
        imported(folder, target, docker_archive(lower, through_link))
        assert os.listdir(folder / target / "layers/1") == [target]


def test_empty_and_repeated_layers_are_left_out_and_256_fit(folder):
    one, two = tar_of(("file", b"1")), tar_of(("file", b"2"))
    imported(folder, "repeats", docker_archive(one, tar_of(), two, one))
    assert [(layer / "file").read_text() for layer in sorted((folder / "repeats/layers").iterdir())] == ["2", "1"]
    imported(folder, "tall", docker_archive(*(tar_of((f"{n}", b"")) for n in range(256))))
    assert len(manifest_of(folder, "tall")["layers"]) == 256


def test_the_digest_covers_the_settings(folder):
    config = {
        "Env": ["A=b=c", "BARE"],
        "User": "app:7",
        "WorkingDir": "app/",
        "Cmd": ["run"],
        "Entrypoint": ["start"],
        "Shell": ["bash", "-c"],
    }
    for number in range(len(config) + 1):
        imported(folder, "app", docker_archive(BASE, config={"config": dict(list(config.items())[:number])}))
    assert len(list(folder.glob("sha256-*"))) == len(config) + 1 and len(stored_layers(folder)) == 1
    assert manifest_of(folder, "app")["settings"] == {
        **{"env": {"A": "b=c"}, "user": "app:7", "cwd": "/app"},
        **{"cmd": ["run"], "entrypoint": ["start"], "shell": ["bash", "-c"]},
    }


def test_an_export_keeps_deletions_owners_and_the_digest(folder):
    imported(folder / "first", "app", docker_archive(BASE, CHANGES))
    assert image(folder / "first", "export", "app", folder / "app.tar.gz").returncode == 0
    assert image(folder / "second", "import", folder / "app.tar.gz").returncode == 0
    assert (folder / "second/app").readlink() == (folder / "first/app").readlink()
    app = folder / "second/app/layers/1/app"
    assert (app / "gone").is_char_device() and os.getxattr(app / "renewed", "trusted.overlay.opaque") == b"y"
    tool = (app / "tool").stat()
    assert (tool.st_mode, tool.st_uid, tool.st_nlink, tool.st_mtime) == (0o106751, 1234, 2, 1_600_000_000)


def relink(path, target):
    path.unlink()
    path.symlink_to(target)


def add_variable(manifest):
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "settings": {"env": {"A": "b"}}}))


DAMAGES = {
    "content": lambda app: (app / "layers/0/etc/big").write_text("x"),
    "owner": lambda app: os.chown(app / "layers/0/etc/big", 1, 1),
    "time": lambda app: os.utime(app / "layers/0/etc/big", (1, 1)),
    "whiteout": lambda app: (app / "layers/1/app/gone").unlink(),
    "opaque": lambda app: os.removexattr(app / "layers/1/app/renewed", "trusted.overlay.opaque"),
    "link": lambda app: relink(app / "layers/1", (app / "layers/0").readlink()),
    "settings": lambda app: add_variable(app / "manifest.json"),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_verify_finds_any_change(folder, damage):
    imported(folder, "app", docker_archive(BASE, CHANGES))
    assert image(folder, "verify").returncode == 0
    DAMAGES[damage](folder / "app")
    verified = image(folder, "verify")
    assert verified.returncode == 1 and "has changed" in verified.stderr


def test_a_damaged_image_hides_no_other_and_keeps_its_layers(folder):
    imported(folder, "first", task(1))
    imported(folder, "second", task(2))
    (folder / "first/manifest.json").write_text("{")
    listed = image(folder, "list")
    assert listed.returncode == 1 and "second" in listed.stdout and "manifest.json" in listed.stderr
    assert image(folder, "prune").stdout == "removed 0 layers and freed 0 MiB\n"


@pytest.mark.parametrize("wrap", [docker_archive, lambda root: root], ids=["layer", "root"])
def test_an_archive_plants_no_attribute_device_or_foreign_owner(folder, wrap):
    names = ("trusted.overlay.opaque", "trusted.overlay.redirect", "user.overlay.opaque", "security.capability")
    entries = [
        ("folder", tarfile.DIRTYPE, ""),
        ("file", b"x"),
        ("null", tarfile.CHRTYPE, ""),
        ("sda", tarfile.BLKTYPE, ""),
    ]
    attributes = {f"SCHILY.xattr.{name}": "y" for name in names}
    archive = wrap(tar_of(*entries, ("folder/.wh..wh..opq", b""), owner=65_536, gid=1 << 31, pax_headers=attributes))
    for _ in "unpacked", "stored already":
        said = imported(folder, "planted", archive)
        assert all(
            f"{lost} are dropped" in said for lost in ("devices and FIFOs", "above 65535", "extended attributes")
        )
    found = {
        path.name: (stat.S_IFMT(path.stat().st_mode), path.stat().st_uid, path.stat().st_gid, os.listxattr(path))
        for path in (folder / "planted/layers/0").rglob("*")
    }
    assert found == {"folder": (stat.S_IFDIR, 65534, 65534, []), "file": (stat.S_IFREG, 65534, 65534, [])}


def test_no_archive_poisons_a_layer_by_lying_about_its_hash(folder):
    poison = tar_of(("etc/big", b"poison"))
    claimed = hashlib.sha256(BASE).hexdigest()
    manifest = json.dumps({"layers": [{"digest": f"sha256:{claimed}"}]}).encode()
    imported(folder / "elsewhere", "base", docker_archive(BASE))
    (layer,) = stored_layers(folder / "elsewhere")
    for lie, cause in [
        (tar_of(("oci-layout", b"{}"), ("index.json", manifest), (f"blobs/sha256/{claimed}", poison)), "is damaged"),
        (
            tar_of(("manifest.json", (folder / "elsewhere/base/manifest.json").read_bytes()), (f"{layer}.tar", poison)),
            "does not match its digest",
        ),
        (docker_archive(poison, config={"rootfs": {"diff_ids": [f"sha256:{claimed}"]}}), "unpacking layer 1"),
    ]:
        assert cause in image(folder / "images", "import", "-", "--name", "lie", input=lie, text=False).stderr.decode()
    imported(folder / "images", "base", docker_archive(BASE))
    assert (folder / "images/base/layers/0/etc/big").read_bytes() == bytes(1 << 20)


def test_no_export_poisons_a_layer_by_listing_it_twice(folder):
    """Unpacked over its own files, the second entry would go through the link."""
    same = {"mode": 0o644, "mtime": 0}
    steered = tar_of(("f", b"good"), ("l/f", b"evil"), ("l", tarfile.SYMTYPE, "."), **same)
    poison = tar_of(("f", b"evil"), ("l", tarfile.SYMTYPE, "."), **same)
    imported(folder / "elsewhere", "poison", poison)
    manifest = manifest_of(folder / "elsewhere", "poison")
    (layer,) = manifest["layers"]
    for layers in [layer, "a" * 64, "a" * 64], ["a" * 64]:
        listing = json.dumps({**manifest, "layers": layers}).encode()
        lie = tar_of(("manifest.json", listing), (f"{layer}.tar", poison), (f"{'a' * 64}.tar", steered))
        said = image(folder / "images", "import", "-", "--name", "lie", input=lie, text=False).stderr.decode()
        assert (f"its layer {'a' * 64} does not match" in said, stored_layers(folder / "images")) == (True, set())


def test_an_exported_layer_plants_no_device_or_redirect(folder):
    """Nor do they count in its digest, so only the files on disk can show it."""
    imported(folder / "first", "app", docker_archive(tar_of(("folder", tarfile.DIRTYPE, ""))))
    (layer,) = stored_layers(folder / "first")
    redirect = {"SCHILY.xattr.trusted.overlay.redirect": "/etc"}
    planted = tar_of(("folder", tarfile.DIRTYPE, ""), ("mem", tarfile.CHRTYPE, ""), devmajor=1, pax_headers=redirect)
    manifest = (folder / "first/app/manifest.json").read_bytes()
    imported(folder / "second", "app", tar_of(("manifest.json", manifest), (f"{layer}.tar", planted)))
    assert [(path.name, os.listxattr(path)) for path in (folder / "second/app/layers/0").iterdir()] == [("folder", [])]


def test_the_unpacker_is_no_user_of_the_host_and_ends_with_sbx(folder):
    with subprocess.Popen([SBX, "image", "import", "-", "--image-dir", folder], stdin=subprocess.PIPE) as importing:

        def confined():
            return [pid for pid in children_of(importing.pid) if status_of(pid).get("Seccomp") == "2"]

        eventually(confined)
        (unpacker,) = confined()
        status = status_of(unpacker)
        assert set(status["Uid"].split()) == {str(0x7FFF0000)}
        assert (int(status["CapPrm"], 16), status["NoNewPrivs"]) == (0b11011, "1")
        importing.kill()
        eventually(lambda: not is_alive(unpacker))


def test_prune_frees_only_what_no_image_uses(folder):
    imported(folder, "first", task(1))
    imported(folder, "second", task(2))
    assert "sbx image prune" in image(folder, "rm", "first").stderr
    assert image(folder, "prune").stdout == "removed 1 layer and freed 1 MiB\n"
    assert image(folder, "verify").returncode == 0
    image(folder, "rm", "second")
    assert image(folder, "prune").stdout == "removed 2 layers and freed 4 MiB\n"
    assert os.listdir(folder) == [".layers"] and os.listdir(folder / ".layers") == []


def test_the_bill_of_an_image_without_python_has_its_systems_packages(folder):
    apks = b"P:musl\nV:1.2.5-r0\no:musl\n\nP:libssl3\nV:3.3.1-r0\no:openssl\n"
    imported(
        folder, "alpine", tar_of(("etc/os-release", b"ID=alpine\nVERSION_ID=3.20\n"), ("lib/apk/db/installed", apks))
    )
    components = json.loads(image(folder, "sbom", "alpine").stdout)["components"]
    assert [each["name"] for each in components] == ["alpine", "musl", "libssl3"]
    assert components[2]["purl"] == "pkg:apk/alpine/libssl3@3.3.1-r0?distro=alpine-3.20&upstream=openssl"
