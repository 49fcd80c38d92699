"""What is installed works with the checkout gone. tests/vm has the service itself."""

import shlex
import subprocess

import pytest
from harness import BUILD, REPOSITORY


@pytest.fixture
def unpacked(folder):
    (package,) = BUILD.glob("sandboxd_*.deb")
    subprocess.run(["dpkg-deb", "--extract", package, folder / "root"], check=True)
    return folder / "root"


def test_the_package_builds_an_image_and_runs_a_job_without_the_checkout(unpacked, folder):
    script = f"""
mount -t tmpfs none {shlex.quote(str(REPOSITORY))}
PATH={unpacked}/usr/bin:$PATH
sbx image build python --image-dir {folder}/images >/dev/null
sbx run --standalone --image-dir {folder}/images -c 'print(6 * 7)'
"""
    assert (
        subprocess.check_output(["unshare", "--mount", "sh", "-ec", script], cwd="/", stdin=subprocess.DEVNULL)
        == b"42\n"
    )


def test_cmake_installs_what_the_package_holds(unpacked, folder):
    subprocess.run(["cmake", "--install", BUILD, "--prefix", folder / "local"], check=True)
    installed, packaged = (
        {str(path.relative_to(root)) for path in root.rglob("*")} for root in (folder / "local", unpacked / "usr")
    )
    assert installed == packaged
    assert {"share/man/man1/sbx.1", "share/sandboxd/apparmor", "lib/systemd/system/sandboxd.socket"} <= installed


@pytest.mark.parametrize(
    ("typed", "offered"), [("ba", "batch"), ("image ve", "verify"), ("run --sta", "--standalone --state-dir")]
)
def test_completion(unpacked, typed, offered):
    script = f"""
. {unpacked}/usr/share/bash-completion/completions/sbx
COMP_WORDS=({unpacked}/usr/bin/sbx {typed}); COMP_CWORD={len(typed.split())}; _sbx; echo "${{COMPREPLY[*]}}"
"""
    assert subprocess.check_output(["bash", "-c", script], text=True) == offered + "\n"
