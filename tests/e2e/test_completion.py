"""Completion of sbx in bash. test_package.py has the commands and options."""

import os
import subprocess

from harness import REPOSITORY, SBX, SLEEP, WRITABLE


def test_ids_and_names_come_from_the_daemon(start_daemon):
    own = start_daemon({"default": WRITABLE, "$(touch made)": WRITABLE})

    def offered(*words):
        script = '. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _sbx; printf "%s\\n" "${COMPREPLY[@]}"'
        command = ["bash", "-c", script, REPOSITORY / "cmake/service/completion.bash", SBX, *words]
        environment = {**os.environ, "SANDBOXD_SOCKET": str(own.socket)}
        return subprocess.check_output(command, env=environment, cwd=own.folder, text=True).split()

    session = own.client.open()
    snapshot = session.call("session.snapshot", name="ready")["snapshot"]
    job = own.client.call("job.submit", job=SLEEP)["id"]
    assert offered("session", "sh") == ["shell"]
    assert offered("session", "shell", "") == [session.id]
    assert offered("session", "restore", session.id, "") == offered("run", "--from", "") == [snapshot, "ready"]
    assert offered("logs", "j") == offered("audit", "show", "j") == [job]
    assert offered("run", "job.json", "--policy", "d") == ["default"]
    assert offered("image", "inspect", "pyt") == ["python"]
    assert offered("audit", "query", "--code") == ["--code-sha256"]
    assert offered("run", "") == offered("exec", "--", "ls", "--") == []
    assert offered("policy", "show", "$") == ["\\$\\(touch"]
    assert not (own.folder / "made").exists()
