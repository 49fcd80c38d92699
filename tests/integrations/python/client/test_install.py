"""pip installs the package outside the checkout, and it then needs nothing else."""

import os
import shutil
import subprocess
import sys

import pytest
from harness import REPOSITORY
from support import snippets

FOLDER = "src/clients/python"


def pip(command, *arguments):
    subprocess.run(
        [sys.executable, "-m", "pip", command, "-q", "--no-index", "--no-build-isolation", *arguments], check=True
    )


def wheel_from(repository):
    pip("wheel", "--wheel-dir", repository / "dist", repository / FOLDER)
    (wheel,) = (repository / "dist").iterdir()
    return wheel


def git_url_of(repository):
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "test"]):
        subprocess.run([*git, *command], check=True)
    return f"sandboxd @ git+file://{repository}#subdirectory={FOLDER}"


@pytest.mark.parametrize("source_of", [wheel_from, git_url_of])
def test_it_installs_and_runs_the_first_snippet(source_of, client, daemon, tmp_path):
    repository, site = tmp_path / "repository", tmp_path / "site"
    shutil.copytree(REPOSITORY / FOLDER, repository / FOLDER)
    pip("install", "--target", site, source_of(repository))
    shutil.rmtree(repository)
    assert sorted(os.listdir(site)) == ["sandboxd", f"sandboxd-{client.info()['version']}.dist-info"]
    assert (site / "sandboxd/py.typed").exists()
    (code,) = snippets("integrations.md", "Python")
    environment = {"PYTHONPATH": str(site), "SANDBOXD_SOCKET": str(daemon.socket)}
    printed = subprocess.check_output([sys.executable, "-Sc", code], cwd="/", env=environment, text=True)
    assert printed.strip() == "42"
    environment["SANDBOXD_SOCKET"] = "wss://127.0.0.1:1"
    ended = subprocess.run([sys.executable, "-Sc", code], cwd="/", env=environment, capture_output=True, check=False)
    assert b"install sandboxd[remote]" in ended.stderr
