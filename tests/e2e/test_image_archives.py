"""sbx image import and export."""

import gzip
import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile

import pytest
from harness import BUILD, IMAGES, sbx

BUILD_S = 600


def image(folder, *arguments, **options):
    return sbx("image", *arguments, "--image-dir", folder, timeout=BUILD_S, **options)


def run_on(folder, name, code):
    (folder / "policies").mkdir(exist_ok=True)
    (folder / "policies/default.json").write_text(json.dumps({"image": name}))
    places = ("--image-dir", folder / "images", "--policy-dir", folder / "policies")
    done = sbx("run", "--standalone", *places, "-c", code)
    assert done.returncode == 0, done.stderr
    return done.stdout


def tar_of(*entries):
    """Each is a name, then its bytes, or a type and a link's target."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content, *target in entries:
            entry = tarfile.TarInfo(name)
            entry.mode = 0o6777
            if target:
                entry.type, entry.linkname = content, str(target[0])
            else:
                entry.size = len(content)
            archive.addfile(entry, None if target else io.BytesIO(content))
    return packed.getvalue()


@pytest.fixture(scope="module")
def small_root(tmp_path_factory):
    """A CPython with little more than it needs to start, with no bytecode, on a PATH of its own."""
    root = tmp_path_factory.mktemp("small") / "root"
    source = IMAGES / "python/root"
    needed = subprocess.check_output(["chroot", source, "ldd", "/usr/bin/python3"], text=True).split()
    for path in ["/usr/bin/python3", *(word for word in needed if word.startswith("/")), "/etc/os-release"]:
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        (root / path[1:]).write_bytes(subprocess.check_output(["chroot", source, "cat", path]))
        (root / path[1:]).chmod(0o755)
    (library,) = source.glob("usr/lib/python3.*")
    unwanted = shutil.ignore_patterns("__pycache__", "config-*", "test", "pydoc*", "unittest", "xml", "asyncio", "cp*")
    shutil.copytree(library, root / "usr/lib" / library.name, ignore=unwanted, symlinks=True)
    subprocess.run(["tar", "-cf", root.parent / "root.tar", "-C", root, "."], check=True)
    return root.parent / "root.tar"


@pytest.fixture(scope="module")
def layout(small_root):
    """An OCI layout that umoci has made, of three layers."""
    made = small_root.parent / "layout"
    second = tar_of(
        *((f"app/{name}", b"old") for name in ("gone", "replaced", "emptied/old", "kept")),
        ("app/bin/tool", b"#!/usr/bin/python3\nprint('tool ran')"),
        ("var/lib/dpkg/status", b"Package: libx1\nStatus: install ok installed\nSource: x (1)\nVersion: 1:2+b1\n"),
        ("shortcut", tarfile.SYMTYPE, "/app"),
    )
    third = tar_of(
        ("app/emptied/new", b"new"),
        ("app/emptied/.wh..wh..opq", b""),
        ("app/.wh.gone", b""),
        ("shortcut/replaced", b"new"),
        ("app/twin", tarfile.LNKTYPE, "app/kept"),
    )
    (made.parent / "second.tar").write_bytes(second)
    (made.parent / "third.tar").write_bytes(third)
    script = f"""
        umoci init --layout {made}; umoci new --image {made}:one
        for layer in root second third; do umoci raw add-layer --image {made}:one $layer.tar; done
        umoci config --image {made}:one --config.env PATH=/app/bin:/usr/bin; umoci gc --layout {made}"""
    subprocess.run(["sh", "-ec", script], cwd=made.parent, check=True)
    return made


@pytest.mark.parametrize("kind", ["docker-archive", "oci-archive"])
def test_layers_whiteouts_and_path_come_through(layout, folder, kind):
    subprocess.run(
        ["skopeo", "copy", "-q", "--insecure-policy", f"oci:{layout}:one", f"{kind}:{folder}/a b"], check=True
    )
    with (folder / "a b").open("rb") as archive:
        done = image(folder / "images", "import", "-", "--name", "mine", stdin=archive)
    assert done.returncode == 0, done.stderr
    code = """
import getpass, glob, json, os, subprocess
print({path: open(path).read() for path in sorted(glob.glob('/app/**', recursive=True, include_hidden=True))
       if os.path.isfile(path) and 'bin' not in path})
print(os.path.exists(json.__cached__), getpass.getuser(), oct(os.stat('/app/kept').st_mode)); subprocess.run(['tool'])
"""
    files = {"/app/emptied/new": "new", "/app/kept": "old", "/app/replaced": "new", "/app/twin": "old"}
    assert run_on(folder, "mine", code) == f"{files}\nTrue sandbox 0o100755\ntool ran\n"
    assert image(folder / "images", "verify").returncode == 0
    bill = json.loads(image(folder / "images", "sbom", "mine").stdout)
    assert any(each.get("purl", "").split("/")[-1].startswith("libx1@1%3A2%2Bb1?") for each in bill["components"])


def test_a_plain_root_is_imported_and_moves_to_another_host_with_its_digest(small_root, folder):
    (folder / "plain.tar.gz").write_bytes(gzip.compress(small_root.read_bytes(), 1))
    named = image(folder / "first", "import", folder / "plain.tar.gz").stdout
    assert named.startswith("plain@sha256:")
    assert image(folder / "first", "export", "plain", folder / "moved.tar").returncode == 0
    assert image(folder / "images", "import", folder / "moved.tar").stdout == named
    assert run_on(folder, named.strip(), "print(6 * 7)") == "42\n"

    assert "give --name" in image(folder / "images", "import", folder / "plain.tar.gz").stderr
    changed = (folder / "moved.tar").read_bytes().replace(b"127.0.1.1 sandbox", b"127.0.1.2 sandbox")
    (folder / "changed.tar").write_bytes(changed)
    assert "does not match its digest" in image(folder / "images", "import", folder / "changed.tar").stderr


def test_a_built_image_is_exported_with_its_lock(folder):
    assert image(IMAGES, "export", "python", folder / "python.tar").returncode == 0
    assert image(folder / "images", "import", folder / "python.tar", "--name", "copy").returncode == 0
    assert (folder / "images/copy").readlink() == (IMAGES / "python").readlink()
    assert image(folder / "images", "lock", "copy").stdout == image(IMAGES, "lock", "python").stdout


def docker_archive(*layers):
    manifest = [{"Config": "config.json", "Layers": [f"{n}.tar" for n in range(len(layers))]}]
    named = [(f"{n}.tar", layer) for n, layer in enumerate(layers)]
    return tar_of(("manifest.json", json.dumps(manifest).encode()), ("config.json", b"{}"), *named)


def test_a_hostile_archive_touches_nothing_outside_the_image(folder):
    victim = folder / "victim"
    victim.mkdir(0o777)
    victim.chmod(0o777)
    (victim / "passwd").write_text("intact")
    (victim / "passwd").chmod(0o666)
    python = ("usr/bin/python3", b"no program")
    to_victim = ("link", tarfile.SYMTYPE, victim)
    for archive in [
        tar_of((f"../../../../../..{victim}/new", b"x")),
        tar_of((f"{victim}/new", b"x"), python),
        tar_of(to_victim, ("link/new", b"x")),
        tar_of(("link", tarfile.SYMTYPE, f"../../../../../..{victim}/passwd"), ("link", b"x")),
        tar_of(("link", tarfile.LNKTYPE, victim / "passwd"), ("link", b"x")),
        tar_of(("etc", tarfile.SYMTYPE, victim), ("home", tarfile.SYMTYPE, victim), python),
        tar_of(("disk", tarfile.BLKTYPE, ""), ("manifest.json", tarfile.FIFOTYPE, "")),
        tar_of(("manifest.json", (IMAGES / "python/manifest.json").read_bytes()), ("root", tarfile.SYMTYPE, victim)),
        docker_archive(tar_of(to_victim), tar_of(("link/.wh.passwd", b""), ("link/.wh..wh..opq", b""))),
        docker_archive(tar_of((".wh...", b""))),
    ]:
        (folder / "hostile.tar").write_bytes(archive)
        done = image(folder / "images", "import", folder / "hostile.tar")
        assert done.returncode == 1 and done.stderr.splitlines()[-1].startswith(f"sbx: {folder}/hostile.tar: ")
        assert [(path.name, path.read_text(), path.stat().st_mode) for path in victim.iterdir()] == [
            ("passwd", "intact", 0o100666)
        ]
        assert os.listdir(folder / "images") == []


@pytest.mark.parametrize(
    "archive",
    [
        lambda: gzip.compress(tar_of(("zeros", bytes(40 << 20))), 1),
        lambda: tar_of(*((f"{n}", b"") for n in range(9000))),
        lambda: tar_of(*((f"{n}/" + "d/" * 300 + "f", b"") for n in range(30))),
        lambda: docker_archive(*[gzip.compress(tar_of((f"zeros{n}", bytes(5 << 20))), 1) for n in range(8)]),
    ],
    ids=["compressed", "entries", "folders", "layers"],
)
def test_an_archive_cannot_fill_the_disk(folder, archive):
    (folder / "bomb.tar").write_bytes(archive())
    (folder / "small").mkdir()
    command = f"{BUILD}/bin/sbx image import bomb.tar --image-dir"
    script = f"mount -t tmpfs -o size=32m none small; {command} small; {command} large --max-mib 20; ls -A small large"
    done = subprocess.run(["unshare", "--mount", "sh", "-c", script], cwd=folder, capture_output=True, text=True)
    assert done.stderr.count("unpacks to more than --max-mib") == 2 and "No space" not in done.stderr
    assert done.stdout.split() == ["large:", "small:"]


def oci_archive(blob, *entries):
    digest = hashlib.sha256(b"{}").hexdigest()
    index = {"manifests": [{"digest": f"sha256:{digest}", **entry} for entry in entries]}
    return tar_of(("oci-layout", b"{}"), ("index.json", json.dumps(index).encode()), (f"blobs/sha256/{digest}", blob))


@pytest.mark.parametrize(
    ("archive", "cause"),
    [
        (b"only text", "not a whole tar archive"),
        (tar_of(("a", bytes(9000)))[:5000], "not a whole tar archive"),
        (tar_of(("a", b"")), "no python3 on its PATH"),
        (tar_of(("usr/bin/python3", b"no program")), "a CPython of 3.10 or later that runs in a cell"),
        (tar_of(("manifest.json", b"[{}, {}]")), "has 2 images"),
        (tar_of(("manifest.json", b'[{"Layers": 1}]')), "/Layers must be a list"),
        (oci_archive(b"[]", {}), "is damaged"),
        (oci_archive(b"{}", {"platform": {"os": "windows"}}), "no image for linux/"),
    ],
    ids=range(8),
)
def test_a_wrong_archive_is_told_its_cause(folder, archive, cause):
    (folder / "wrong.tar").write_bytes(archive)
    done = image(folder / "images", "import", folder / "wrong.tar")
    assert done.returncode == 1 and cause in done.stderr
