"""What cells of both kinds find in layered images."""

import platform
import subprocess
import tarfile
from pathlib import Path

import pytest
from archives import docker_archive, image, imported, manifest_of, stored_layers, tar_of
from harness import IMAGES, eventually, refusal

WRITABLE = {"image": "static", "filesystem": "writable", "users": ["*"], "images": ["*"]}
# Without arguments it describes itself, and else the files that they name.
DESCRIBE = r"""
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
int main(int count, char** paths) {
  if (count == 1) printf("%d %s %s\n", getuid(), getcwd(0, 0), getenv("GREETING"));
  for (int at = 1; at < count; ++at) {
    struct stat s;
    if (lstat(paths[at], &s) != 0) puts("absent");
    else printf("%o %d:%d %ld\n", s.st_mode, s.st_uid, s.st_gid, s.st_mtime);
  }
}
"""


@pytest.fixture(scope="module")
def static_archive(tmp_path_factory):
    """An image with no C library, shell or Python."""
    program = tmp_path_factory.mktemp("static") / "describe"
    subprocess.run(["gcc", "-static", "-x", "c", "-o", program, "-"], input=DESCRIBE, text=True, check=True)
    base = tar_of(
        ("tools/describe", program.read_bytes()),
        ("etc/passwd", b"root:x:0:0::/:/\napp:x:1234:5::/app:/\n"),
        *((f"app/{name}", b"") for name in ("gone", "emptied/old")),
        mode=0o755,
    )
    entries = [
        ("app/.wh.gone", b""),
        ("app/emptied/.wh..wh..opq", b""),
        ("shared", tarfile.DIRTYPE, ""),
        ("shared/su", b""),
    ]
    changes = tar_of(*entries, mode=0o7751, owner=1234, gid=5, mtime=1_600_000_000)
    config = {"Env": ["PATH=/tools", "GREETING=hello"], "User": "app", "WorkingDir": "/app"}
    return docker_archive(base, changes, config={"config": config})


def test_a_writable_cell_has_the_images_settings_owners_and_deletions(start_daemon, static_archive, folder):
    imported(folder, "static", static_archive)
    own = start_daemon({"default": WRITABLE, "read_only": {"image": "static"}}, images=folder)
    assert own.client.output_of(argv=["describe"]) == "1234 /app hello\n"
    found = own.client.output_of(argv=["describe", "/shared", "/shared/su", "gone", "emptied/old"])
    assert found.splitlines() == ["47751 1234:5 1600000000", "107751 1234:5 1600000000", "absent", "absent"]
    assert own.client.run("print(1)")["cause"] == "python_missing"
    assert "writable" in refusal(own.client.run, argv=["describe"], policy="read_only").message


def test_commands_files_and_terminals_work_on_musl(start_daemon, folder):
    subprocess.run(["musl-gcc", "-x", "c", "-o", folder / "describe", "-"], input=DESCRIBE, text=True, check=True)
    loader = f"lib/ld-musl-{platform.machine()}.so.1"
    files = ("bin/describe", (folder / "describe").read_bytes()), (loader, Path("/", loader).read_bytes())
    imported(folder / "images", "musl", tar_of(*files, mode=0o755))
    session = start_daemon({"default": {**WRITABLE, "image": "musl"}}, images=folder / "images").client.open()
    session.call("session.write", path="/tmp/note", content="kept", user="7:8")
    assert session.call("session.read", path="/tmp/note")["content"] == "kept"
    assert session.call("session.exec", argv=["describe", "/tmp/note"])["stdout"].split()[1] == "7:8"
    process = session.call("process.start", argv=["describe"], env={"GREETING": "hi"}, pty={"rows": 24, "cols": 80})
    ended = session.client.call("process.wait", process=process["process"])
    assert (ended["stdout"], ended["denials"]) == ("0 /workspace hi\r\n", [])


def test_prune_spares_the_layers_of_an_open_session(start_daemon, static_archive, folder):
    imported(folder, "static", static_archive)
    imported(folder, "other", tar_of(("a", b"")))
    own = start_daemon({"default": {**WRITABLE, "image": "other"}}, images=folder)
    session = own.client.open(image="static")
    assert "still in use" in image(folder, "rm", "static").stdout
    assert image(folder, "prune").stdout.startswith("removed 0 layers")
    assert session.call("session.exec", argv=["describe"])["stdout"] == "1234 /app hello\n"
    session.close()
    eventually(lambda: image(folder, "prune").stdout.startswith("removed 2 layers"))
    assert len(stored_layers(folder)) == 1


def test_an_images_python_runs_only_once_it_is_confined(folder):
    """Import repeats the last line of a Python that fails."""
    source = r"""
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>
int main() { return fprintf(stderr, "seccomp %d, uid %d\n", prctl(PR_GET_SECCOMP), getuid()); }
"""
    subprocess.run(["gcc", "-static", "-x", "c", "-o", folder / "python3", "-"], input=source, text=True, check=True)
    said = imported(folder / "images", "odd", tar_of(("usr/bin/python3", (folder / "python3").read_bytes())))
    assert said.endswith("no CPython of 3.10 or later that runs in a cell. seccomp 2, uid 64999\n")


def test_the_debian_image_is_a_whole_system_with_nothing_of_the_host(start_daemon):
    policies = {"default": {**WRITABLE, "image": "debian"}, "read_only": {"image": "debian"}}
    client = start_daemon(policies).client
    script = """
        dpkg --audit; dpkg-query -W -f '${Status}\\n' apt procps; stat -c '%a %G' /etc/shadow /usr/bin/su
        policy-rc.d || echo $?; apt-config dump Acquire | grep -ci proxy; grep -c '^deb http://' /etc/apt/sources.list
        python3 -m venv --without-pip /v && python -c 'import ensurepip' &&
        pip install --no-index pip >/dev/null 2>&1"""
    lines = client.output_of(argv=["sh", "-c", script]).splitlines()
    assert lines == ["install ok installed"] * 2 + ["640 shadow", "4755 root", "101", "0", "3"]
    assert (IMAGES / "debian/layers/0/etc/resolv.conf").read_text() == ""
    assert client.output_of("import getpass; print(getpass.getuser())", policy="read_only") == "sandbox\n"
    assert {"apt", "pip"} <= {package["name"] for package in manifest_of(IMAGES, "debian")["packages"]}
