"""sbx image import and export."""

import gzip
import hashlib
import json
import os
import platform
import subprocess
import tarfile

import pytest
from archives import docker_archive, image, imported, manifest_of, pack_small_root, tar_of
from harness import BUILD, IMAGES, sbx


def run_on(folder, name, code):
    (folder / "policies").mkdir(exist_ok=True)
    (folder / "policies/default.json").write_text(json.dumps({"image": name}))
    places = ("--image-dir", folder / "images", "--policy-dir", folder / "policies")
    done = sbx("run", "--standalone", *places, "-c", code)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def small_root(tmp_path_factory):
    return pack_small_root(tmp_path_factory.mktemp("small"))


@pytest.fixture(scope="module")
def layout(small_root):
    """An OCI layout that umoci has made, of three layers."""
    made = small_root.parent / "layout"
    second = tar_of(
        *((f"app/{name}", b"old") for name in ("gone", "replaced", "emptied/old", "kept")),
        ("app/bin/tool", b"#!/usr/bin/python3\nprint('tool ran')"),
        ("var/lib/dpkg/status", b"Package: libx1\nStatus: install ok installed\nSource: x (1)\nVersion: 1:2+b1\n"),
        ("shortcut", tarfile.SYMTYPE, "/app"),
        mode=0o755,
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
    assert "does not match its digest" in image(folder / "third", "import", folder / "changed.tar").stderr


def test_a_built_image_is_exported_with_its_lock(folder):
    assert image(IMAGES, "export", "python", folder / "python.tar").returncode == 0
    assert image(folder / "images", "import", folder / "python.tar", "--name", "copy").returncode == 0
    assert (folder / "images/copy").readlink() == (IMAGES / "python").readlink()
    assert image(folder / "images", "lock", "copy").stdout == image(IMAGES, "lock", "python").stdout


def test_a_hostile_archive_touches_nothing_outside_the_image(folder):
    victim = folder / "victim"
    victim.mkdir(0o777)
    victim.chmod(0o777)
    (victim / "passwd").write_text("intact")
    (victim / "passwd").chmod(0o666)
    python = ("usr/bin/python3", b"no program")
    manifest = (IMAGES / "python/manifest.json").read_bytes()
    to_victim = ("link", tarfile.SYMTYPE, victim)
    refused = [
        tar_of((f"../../../../../..{victim}/new", b"x")),
        tar_of(to_victim, ("link/new", b"x")),
        tar_of(("link", tarfile.LNKTYPE, victim / "passwd"), ("link", b"x")),
        tar_of(("manifest.json", manifest), ("root", tarfile.SYMTYPE, victim)),
        docker_archive(tar_of(to_victim), tar_of(("link/.wh.passwd", b""), ("link/.wh..wh..opq", b""))),
        docker_archive(tar_of((".wh...", b""))),
    ]
    harmless = [
        tar_of((f"{victim}/new", b"x"), python),
        tar_of(("link", tarfile.SYMTYPE, f"../../../../../..{victim}/passwd"), ("link", b"x")),
        tar_of(("link", tarfile.SYMTYPE, victim / "passwd"), owner=7),
        tar_of(("etc", tarfile.SYMTYPE, victim), ("home", tarfile.SYMTYPE, victim), python),
        tar_of(("disk", tarfile.BLKTYPE, ""), ("manifest.json", tarfile.FIFOTYPE, "")),
    ]
    for archive in refused + harmless:
        (folder / "hostile.tar").write_bytes(archive)
        done = image(folder / "images", "import", folder / "hostile.tar", "--name", "hostile")
        found = [(path.name, path.read_text(), path.stat().st_mode, path.stat().st_uid) for path in victim.iterdir()]
        assert found == [("passwd", "intact", 0o100666, 0)]
        assert done.returncode == (archive in refused), done.stderr
        if archive in refused:
            assert done.stderr.splitlines()[-1].startswith(f"sbx: {folder}/hostile.tar: ")
            assert os.listdir(folder / "images") == []


@pytest.mark.parametrize(
    "archive",
    [
        lambda: gzip.compress(tar_of(("zeros", bytes(40 << 20))), 1),
        lambda: tar_of(*((f"{n}", b"") for n in range(9000))),
        lambda: tar_of(*((f"{n}/" + "d/" * 300 + "f", b"") for n in range(30))),
        lambda: docker_archive(*[gzip.compress(tar_of((f"zeros{n}", bytes(5 << 20))), 1) for n in range(8)]),
        lambda: docker_archive(
            tar_of(("d/" * 400 + "f", b""), ("link", tarfile.SYMTYPE, "d/" * 400)),
            *(tar_of((f"link/{n}", b"")) for n in range(24)),
        ),
    ],
    ids=["compressed", "entries", "folders", "layers", "copied folders"],
)
def test_an_archive_cannot_fill_the_disk(folder, archive):
    (folder / "bomb.tar").write_bytes(archive())
    (folder / "small").mkdir()
    command = f"{BUILD}/bin/sbx image import bomb.tar --image-dir"
    disk = "mkfs.ext4 -q -O ^has_journal disk 32M >&2; mount -o loop disk small; rmdir small/lost+found"
    script = f"{disk}; {command} small; {command} large --max-mib 20; ls -A small large"
    done = subprocess.run(["unshare", "--mount", "sh", "-c", script], cwd=folder, capture_output=True, text=True)
    assert done.stderr.count("unpacks to more than --max-mib") == 2 and "No space" not in done.stderr
    assert done.stdout.split() == ["large:", "small:"]


@pytest.fixture(scope="module")
def project(small_root):
    """The folder of an image with an editable repository, private files and settings, and what its import said."""
    folder = small_root.parent
    site = "usr/lib/python3/dist-packages"
    lower = tar_of(("closed-later", tarfile.DIRTYPE, ""), ("closed-later/file", b"x"), mode=0o755)
    public = tar_of(
        (f"{site}/repo.pth", b"/testbed\n"),
        ("testbed/edited.py", b"value = 'old'\n"),
        *((f"{path}/left", b"x") for path in ("workspace", "data", "home/user", "tmp", "var/tmp")),
        *((f"{path}/file", b"x") for path in ("root", "var/private", "opt/home/opened", "opt/passage")),
        ("etc/passwd", b"app:x:7:7::/:/bin/sh\n"),
        mode=0o644,
    )
    folders = ("root", "var/private", "opt/home", "closed-later")
    private = tar_of(
        *((path, tarfile.DIRTYPE, "") for path in folders),
        ("etc/key", b"x"),
        ("etc/twin", tarfile.LNKTYPE, "etc/key"),
        ("opt/home/opened/key", b"x"),
        ("opt/home/key", b"x"),
        mode=0o600,
    )
    passage = tar_of(("opt/passage", tarfile.DIRTYPE, ""), mode=0o711)
    odd = tar_of(("opt/far", b"x"), ("opt/fifo", tarfile.FIFOTYPE, ""), mode=0o755, owner=70_000)
    settings = {"Env": ["PATH=/usr/bin", "TOKEN=hunter2"], "WorkingDir": "/testbed", "User": "app", "Cmd": ["sh"]}
    layers = (small_root.read_bytes(), lower, public, private, passage, odd)
    (folder / "project.tar").write_bytes(
        docker_archive(*layers, config={"config": {**settings, "Volumes": {"/v": {}}}})
    )
    done = image(folder / "images", "import", folder / "project.tar", "--readable", "/opt/home/opened")
    assert done.returncode == 0, done.stderr
    return folder, done.stderr


def test_an_edit_to_an_editable_repository_is_not_hidden_by_bytecode(project):
    code = """
import json, os, shutil, sys
shutil.copytree('/testbed', 'copy'); open('copy/edited.py', 'w').write("value = 'new'\\n")
sys.path.insert(0, 'copy'); import edited
print(edited.value, os.path.exists(json.__cached__))
"""
    assert run_on(project[0], "project", code) == "new True\n"


def test_what_was_private_stays_so_also_in_an_export(project, folder):
    assert image(project[0] / "images", "export", "project", folder / "moved.tar").returncode == 0
    assert image(folder / "images", "import", folder / "moved.tar").returncode == 0
    readable = ["/opt/home/opened/file", "/opt/home/opened/key", "/opt/passage/file", "/testbed/edited.py"]
    private = ["/etc/key", "/etc/twin", "/root/file", "/var/private/file", "/closed-later/file", "/opt/home/key"]
    code = f"""
for path in {readable + private}:
    try: print(bool(open(path).read()))
    except PermissionError: print(False)
"""
    assert run_on(folder, "project", code).split() == ["True"] * len(readable) + ["False"] * len(private)
    assert (folder / "moved.tar").stat().st_mode == 0o100600


def test_whatever_an_import_drops_is_named(project):
    said = project[1]
    for words in [
        *(f'its own {path}, so jobs do not see: "left"' for path in ("/workspace", "/data", "/tmp", "/var/tmp")),
        'its own /home, so jobs do not see: "user"',
        'env can set: "TOKEN"\n',
        'not in "/testbed"',
        'not as "app"',
        'settings are dropped: "Volumes"\n',
        'replaced: "/etc/passwd"\n',
        'names it: "/closed-later" "/etc/key" "/etc/twin" "/opt/home" "/opt/passage" "/root" "/var/private"\n',
        'FIFOs are dropped: "/opt/fifo"\n',
        'above 65535 are dropped: "/opt/far" and 1 more\n',
    ]:
        assert words in said
    assert "hunter2" not in said


ARCHITECTURE, BASE_VARIANT = {"x86_64": ("amd64", "v1"), "aarch64": ("arm64", "v8")}[platform.machine()]


def for_variant(variant, **entry):
    return {"platform": {"os": "linux", "architecture": ARCHITECTURE, "variant": variant}, **entry}


def tagged(tag):
    return {"annotations": {"org.opencontainers.image.ref.name": tag}}


@pytest.mark.parametrize(
    ("entries", "outcome"),
    [
        ([for_variant(BASE_VARIANT), for_variant("v3")], '"/0"'),
        ([for_variant("v99"), for_variant(None), for_variant(BASE_VARIANT)], '"/1"'),
        ([{"mediaType": "application/x.new"}, {"artifactType": "application/x.signature"}, {}], '"/2"'),
        ([{"platform": {"os": "linux", "architecture": "s390x"}}, for_variant("v99")], '"/1"'),
        ([tagged("one"), tagged("two")], "has several images"),
    ],
    ids=["first", "first that runs", "only images", "only one", "two tags"],
)
def test_of_an_index_the_first_image_that_fits_is_taken(folder, entries, outcome):
    """No image has a Python, so the import names the PATH of the one that it took."""
    blobs = {}

    def stored(content):
        digest = hashlib.sha256(content).hexdigest()
        blobs[f"blobs/sha256/{digest}"] = content
        return {"digest": f"sha256:{digest}"}

    def described(number, entry):
        config = stored(json.dumps({"config": {"Env": [f"PATH=/{number}"]}}).encode())
        return {**stored(json.dumps({"config": config, "layers": [stored(tar_of(("a", b"")))]}).encode()), **entry}

    index = {"manifests": [described(*each) for each in enumerate(entries)]}
    archive = tar_of(("oci-layout", b"{}"), ("index.json", json.dumps(index).encode()), *blobs.items())
    (folder / "index.tar").write_bytes(archive)
    assert outcome in image(folder / "images", "import", folder / "index.tar").stderr


def oci_archive(blob, *entries):
    digest = hashlib.sha256(b"{}").hexdigest()
    index = {"manifests": [{"digest": f"sha256:{digest}", **entry} for entry in entries]}
    return tar_of(("oci-layout", b"{}"), ("index.json", json.dumps(index).encode()), (f"blobs/sha256/{digest}", blob))


@pytest.mark.parametrize(
    ("archive", "cause"),
    [
        (b"only text", "not a whole tar archive"),
        (tar_of(("a", bytes(9000)))[:5000], "not a whole tar archive"),
        (docker_archive(tar_of()), "has no files"),
        (docker_archive(tar_of(("a", b"")), config={"os": "windows"}), 'is for "windows"'),
        (docker_archive(tar_of(("a", b"")), config={"config": {"User": "a b"}}), "/user must be a user's name"),
        (tar_of(("manifest.json", b"[{}, {}]")), "has 2 images"),
        (tar_of(("manifest.json", b'[{"Layers": 1}]')), "/Layers must be a list"),
        (oci_archive(b"[]", {}), "is damaged"),
        (oci_archive(b"{}", {"platform": {"os": "windows"}}), "no image for linux/"),
    ],
    ids=range(9),
)
def test_a_wrong_archive_is_told_its_cause(folder, archive, cause):
    (folder / "wrong.tar").write_bytes(archive)
    done = image(folder / "images", "import", folder / "wrong.tar")
    assert done.returncode == 1 and cause in done.stderr


@pytest.mark.parametrize(
    ("entry", "options", "cause"),
    [
        ("a", (), "it has no python3 on its PATH"),
        ("usr/bin/python3", (), "it has no CPython of 3.10 or later that runs in a cell"),
        ("usr/bin/python3", ("--writable-only",), ""),
    ],
)
def test_an_image_without_a_recent_python_is_for_writable_policies(folder, entry, options, cause):
    said = imported(folder, "plain", tar_of((entry, b"no program")), *options)
    assert f"for writable policies only: {cause}" in said if cause else "compiling" not in said
    assert manifest_of(folder, "plain")["interpreter"] == ""
    assert sorted(os.listdir(folder / "plain")) == ["layers", "manifest.json"]


def test_images_on_one_python_share_what_read_only_cells_need(small_root, project):
    images = project[0] / "images"
    task = tar_of(("usr/lib/python3/dist-packages/task.py", b"x = 1"), mode=0o644)
    imported(images, "task", docker_archive(small_root.read_bytes(), task))
    first, second = (manifest_of(images, name)["read_only_layers"] for name in ("project", "task"))
    (shared,) = set(first[1:]) & set(second[1:])
    assert first[0] == second[0] and list((images / ".layers" / shared).glob("usr/lib/*/json/__pycache__/*.pyc"))


def test_an_image_folder_that_cannot_hold_layers_is_told_what_it_needs(folder):
    (folder / "a.tar").write_bytes(docker_archive(tar_of(("a", b""))))
    overlay = "mkdir images low up work; mount -t overlay -o lowerdir=low,upperdir=up,workdir=work none images"
    script = f"{overlay}; {BUILD}/bin/sbx image import a.tar --image-dir images"
    done = subprocess.run(["unshare", "--mount", "sh", "-c", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 1 and "an image folder on ext4, XFS or btrfs" in done.stderr
