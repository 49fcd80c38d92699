import os
import shutil
import tempfile
from pathlib import Path

import pytest
from harness import IMAGES, SHIPPED, Daemon


def new_folder():
    """With a short path, as a socket needs, that other users can reach."""
    folder = Path(tempfile.mkdtemp(prefix="sbx-", dir="/tmp"))
    folder.chmod(0o755)
    return folder


@pytest.fixture(scope="session", autouse=True)
def host():
    assert os.geteuid() == 0, "the tests need root: run sudo tools/test"
    assert (IMAGES / "python").exists(), "the test images are not built: run sudo tools/test"
    os.umask(0o022)


@pytest.fixture
def folder():
    path = new_folder()
    yield path
    shutil.rmtree(path)


@pytest.fixture(scope="session")
def daemon(host):
    """For tests that change nothing in it. Beside each shipped policy is one that starts fresh."""
    path = new_folder()
    fresh = {f"{name}-fresh": {**policy, "start": "fresh"} for name, policy in SHIPPED.items()}
    shared = Daemon(path, {**SHIPPED, **fresh})
    yield shared
    shared.stop()
    shutil.rmtree(path)


@pytest.fixture
def client(daemon):
    connection = daemon.connect()
    yield connection
    connection.close()


@pytest.fixture
def start_daemon():
    started = []

    def start(*arguments, **options):
        started.append(Daemon(new_folder(), *arguments, **options))
        return started[-1]

    yield start
    for own in started:
        own.stop()
        shutil.rmtree(own.folder)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    """A skipped test has shown nothing."""
    report = (yield).get_result()
    if report.skipped:
        report.outcome = "failed"
