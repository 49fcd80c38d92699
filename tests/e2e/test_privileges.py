"""How little runs as root, and how the daemon's other programs are held."""

import os
import re
import signal
import subprocess
from pathlib import Path

from harness import BUILD, REPOSITORY, SHIPPED, children_of, eventually, refusal, status_of

MAX_LAUNCHER_LINES, MAX_ROOT_LINES = 4700, 5700


def sources_of(folder, program):
    """Each of our files that went into an object that the linker took."""
    build = REPOSITORY / "build"
    members = set(re.findall(r"(src/\S+)/lib\w+\.a\((\S+\.o)\)", (build / f"src/{folder}/{program}.map").read_text()))
    sources = set()
    for entry in subprocess.check_output(["ninja", "-C", build, "-t", "deps"], text=True).strip().split("\n\n"):
        heading, *files = entry.splitlines()
        made = heading.split(":")[0]
        if (made.split("/CMakeFiles/")[0], Path(made).name) in members or f"/{program}.dir/" in made:
            sources |= {(build / file.strip()).resolve() for file in files}
    ours = (REPOSITORY / "src", REPOSITORY / "include")
    return {file for file in sources if any(file.is_relative_to(folder) for folder in ours)}


def test_few_lines_run_as_root_and_the_docs_say_how_many():
    launcher, mounter = sources_of("launcher", "sandboxd"), sources_of("mounter", "mounter")
    assert {"main.cpp", "launcher.cpp", "cgroup.cpp", "event_loop.cpp"} <= {file.name for file in launcher}
    assert {"overlay.cpp", "mounts.cpp"} <= {file.name for file in mounter}
    docs = (REPOSITORY / "docs/reference/security.md").read_text()
    for sources, most, words in (
        (launcher, MAX_LAUNCHER_LINES, r"about ([\d,]+) of them in the launcher"),
        (launcher | mounter, MAX_ROOT_LINES, r"About ([\d,]+) lines of ours run as root"),
    ):
        lines = sum(len(file.read_text().splitlines()) for file in sources)
        assert lines < most
        assert abs(int(re.search(words, docs)[1].replace(",", "")) - lines) <= 100, lines


def test_root_has_no_parser_of_policies_and_no_cryptography(daemon):
    def marks_in(pid, program):
        text = Path(f"/proc/{pid}/maps").read_bytes() + (BUILD / program).read_bytes()
        return [mark in text for mark in (b"libcrypto", b"libsodium", b"json.exception", b"max_limits")]

    assert not any(marks_in(daemon.process.pid, "bin/sandboxd"))
    assert not any(marks_in(daemon.process.pid, "libexec/sandboxd/mounter"))
    assert all(marks_in(daemon.supervisor(), "libexec/sandboxd/supervisor"))


def is_confined(status):
    has_no_privilege = (status["CapBnd"], status["NoNewPrivs"]) == ("0" * 16, "1") and "0" not in status["Uid"].split()
    return has_no_privilege and int(status["Seccomp_filters"]) == int(status_of("self")["Seccomp_filters"]) + 1


def test_every_thread_of_the_supervisor_is_under_its_filter(daemon):
    threads = os.listdir(f"/proc/{daemon.supervisor()}/task")
    assert len(threads) > 1
    assert all(is_confined(status) for status in map(status_of, threads) if status)


def with_many_policies(start_daemon):
    """So that a loader lives long enough to be seen."""
    return start_daemon({"default": SHIPPED["default"], **{f"p{index}": {"image": "python"} for index in range(300)}})


def stop_a_loader(own):
    """Gives its pid, once it has confined itself and before it is done."""

    def attempt():
        own.process.send_signal(signal.SIGHUP)
        for pid in children_of(own.process.pid):
            status = status_of(pid)
            if status.get("Name") == "sandboxd-loader" and is_confined(status):
                try:
                    os.kill(pid, signal.SIGSTOP)
                except ProcessLookupError:
                    return None
                return eventually(lambda pid=pid: [status_of(pid).get("State", "Z")[0]] != ["R"]) and is_stopped(pid)
        return None

    def is_stopped(pid):
        # If it had sent its last report, the launcher kills it before it sleeps again.
        eventually(lambda: status_of(own.process.pid)["State"][0] == "S")
        return pid if status_of(pid).get("State", "Z")[0] == "T" else None

    return eventually(attempt)


def test_the_loader_is_confined_and_its_death_changes_nothing(start_daemon):
    own = with_many_policies(start_daemon)
    loader = stop_a_loader(own)
    assert status_of(loader)["Uid"] != status_of(own.supervisor())["Uid"]
    os.kill(loader, signal.SIGKILL)
    eventually(lambda: "not reloaded: the loader of policies stopped" in own.log())
    eventually(lambda: any(event.get("problems") for event in own.events()))
    assert own.client.output_of("print(1)") == "1\n"

    assert refusal(own.client.run, "", policy="added").cause == "no_such_policy"
    own.write_policy("added", {"image": "python"})
    own.process.send_signal(signal.SIGHUP)
    eventually(lambda: "added" in {policy["name"] for policy in own.client.call("daemon.info")["policies"]})
    assert own.client.output_of("print(2)", policy="added") == "2\n"
