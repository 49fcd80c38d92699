"""Adds to the daemons of the end-to-end tests, and keeps their rule against skipping."""

import re

import pytest
import sandboxd
from conftest import daemon, folder, host, pytest_runtest_makereport, start_daemon  # noqa: F401
from harness import REPOSITORY


@pytest.fixture(scope="session", autouse=True)
def default_socket(daemon):  # noqa: F811
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SANDBOXD_SOCKET", str(daemon.socket))
        yield


@pytest.fixture
def client():
    return sandboxd.Client()


@pytest.fixture
def session(client):
    with client.session() as opened:
        yield opened


def snippets(page, heading=None):
    """The Python blocks of a page of the docs, or of one of its sections."""
    text = (REPOSITORY / "docs" / page).read_text()
    if heading:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def run_snippet(heading, **names):
    (code,) = snippets("integrations.md", heading)
    exec(compile(code, heading, "exec"), names)
    return names
