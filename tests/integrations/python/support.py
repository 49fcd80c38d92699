"""Adds to the daemons of the end-to-end tests, and keeps their rules against skipping and hanging."""

import os
import re

import pytest
import sandboxd
from conftest import folder, host, no_hang, pytest_runtest_makereport  # noqa: F401
from harness import REPOSITORY, SBX
from remote_daemons import certificates, daemon, refusing_url, relay, silent_url, start_daemon  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def default_socket(daemon):  # noqa: F811
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SANDBOXD_SOCKET", daemon.address)
        patch.setenv("PATH", f"{SBX.parent}:{os.environ['PATH']}")
        yield


@pytest.fixture
def client():
    return sandboxd.Client()


@pytest.fixture
def session(client):
    with client.session() as opened:
        yield opened


def write_files(top, files):
    for name, content in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(content)
    return top


def snippets(page, heading=None):
    """The Python blocks of a page of the docs, or of one of its sections."""
    text = (REPOSITORY / "docs/reference" / page).read_text()
    if heading:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def run_snippet(heading, index=0, **names):
    code = snippets("integrations.md", heading)[index]
    exec(compile(code, heading, "exec"), names)
    return names
