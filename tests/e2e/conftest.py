import os
import shutil
import signal
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from harness import IMAGES, PATIENCE_S, SHIPPED, TIER, WRITABLE, Daemon, eventually
from world import World


def new_folder():
    """With a short path, as a socket needs, that other users can reach."""
    folder = Path(tempfile.mkdtemp(prefix="sbx-", dir="/tmp"))
    folder.chmod(0o755)
    return folder


def new_daemon(policies):
    path = new_folder()
    shared = Daemon(path, policies)
    yield shared
    shared.stop()
    shutil.rmtree(path)


@pytest.fixture(scope="session", autouse=True)
def host():
    assert os.geteuid() == 0, "the tests need root: run sudo tools/test"
    assert (IMAGES / "python").exists(), "the test images are not built: run sudo tools/test"
    os.umask(0o022)
    # A shell's background job ignores Ctrl-C, and so would every program that a test starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_hang():
    """A test that waits for ever fails, and the others still run."""
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test hangs"))
    signal.setitimer(signal.ITIMER_REAL, 5 * PATIENCE_S, PATIENCE_S)  # again, since its clean-up may wait too
    yield
    signal.alarm(0)


@pytest.fixture
def folder():
    path = new_folder()
    yield path
    shutil.rmtree(path)


@pytest.fixture(scope="session")
def daemon(host):
    """For tests that change nothing in it. Beside each shipped policy is one that starts fresh."""
    fresh = {f"{name}-fresh": {**policy, "start": "fresh"} for name, policy in SHIPPED.items()}
    yield from new_daemon({**SHIPPED, **fresh})


@pytest.fixture(scope="session")
def writable_daemon(host):
    """Its jobs are root on a writable filesystem, unless they name the policy `sandbox`."""
    sandbox = {**WRITABLE, "users": ["sandbox"], "images": []}
    yield from new_daemon({"default": WRITABLE, "sandbox": sandbox, "debuggers": {**WRITABLE, "debuggers": True}})


@pytest.fixture
def client(daemon):
    connection = daemon.connect()
    yield connection
    connection.close()


@pytest.fixture
def open_session(client):
    opened = []

    def open_one(**job):
        opened.append(client.open(**job))
        return opened[-1]

    yield open_one
    still_open = {session["id"] for session in client.call("session.list")["sessions"]}
    for session in opened:
        if session.id in still_open:
            session.close()


@pytest.fixture
def session(open_session):
    return open_session()


@pytest.fixture
def nothing_is_left(daemon):
    """After each test, every cell is a spare that waits for a job."""
    yield

    def is_clean():
        stats = daemon.client.call("daemon.stats")
        spares = sum(pool["ready"] + pool["ready_for_sessions"] for pool in stats["pools"])
        return (stats["running"], stats["memory_mib"], len(daemon.cells())) == (0, 0, spares)

    eventually(is_clean)


@pytest.fixture
def secret(folder):
    (folder / "secret").write_text("hush")
    return folder / "secret"


@pytest.fixture(scope="session")
def own_world(host):
    path = new_folder()
    made = World(path)
    yield made
    made.close()
    shutil.rmtree(path)


@pytest.fixture
def world(own_world):
    own_world.requests.clear()
    own_world.lookups.clear()
    return own_world


@pytest.fixture
def start_online(start_daemon, world):
    """Starts a daemon on the world's host, which trusts the world's CA."""

    def start(policies, config=None, **egress):
        config = {"egress": {"ca_file": str(world.ca_file), **egress}, **(config or {})}
        return start_daemon(policies, config, wrapper=world.host.wrapper)

    return start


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


def pytest_collection_modifyitems(config, items):
    """Under a guest's tier, only the tests that tiers.toml gives it."""
    if TIER == "namespaces":
        return
    import tomllib

    rules = tomllib.loads(Path(__file__).with_name("tiers.toml").read_text())[TIER]
    left_out = [pattern for group in rules.get("left_out", []) for pattern in group["tests"]]

    def applies(item):
        name = f"{item.path.stem}::{item.name}"
        # Brackets are those of a test's parameters.
        chosen, excused = (
            any(fnmatchcase(name, pattern.replace("[", "[[]")) for pattern in patterns)
            for patterns in (rules["tests"], left_out)
        )
        return chosen and not excused and not {"conda", "tiers"} & {mark.name for mark in item.iter_markers()}

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    """A skipped test has shown nothing."""
    report = (yield).get_result()
    if report.skipped:
        report.outcome = "failed"
