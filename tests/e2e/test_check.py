"""sbx check: the contract that a job would get, and advice on its code."""

import json
import os
import pty
import subprocess

import pytest
from harness import SBX


def advice_on(client, **job):
    advice = client.call("job.check", job=job, explain=True)["advice"]
    return [(each["kind"], each["file"], each["line"], each["message"]) for each in advice]


@pytest.mark.parametrize(
    ("job", "kind", "line", "words"),
    [
        ({"code": "x = 1\nif x\n  pass"}, "syntax", 2, "expected ':'"),
        ({"code": "return 1"}, "syntax", 1, "outside function"),
        ({"code": "\ufeffimport os\r\n\r\nimport numpy.linalg\r\n"}, "import", 3, "no module numpy"),
        ({"code": "from subprocess import run as go\ngo([])", "policy": "judge"}, "blocked", 2, "allow.subprocess"),
        ({"code": "import socket\nsocket.socket()\nsocket.socketpair()", "policy": "judge"}, "blocked", 2, "sockets"),
        ({"code": "import urllib.request\nurllib.request.urlopen('')"}, "blocked", 2, "asks for no network"),
        ({"code": "open('/data/sales/a.csv')"}, "blocked", 1, "/data/sales is not among"),
        ({"argv": ["gcc", "a.c"]}, "program", 0, "no program gcc"),
        ({"code": "x = " + "-" * 100_000 + "1"}, "unchecked", 0, "too deeply"),
    ],
    ids=range(9),
)
def test_advice_names_the_line_and_the_cause(client, job, kind, line, words):
    [advice] = advice_on(client, **job)
    assert (advice[0], advice[2]) == (kind, line) and words in advice[3]


def test_code_that_will_work_gets_no_advice(client):
    code = "import subprocess, lib.tools\nsubprocess.run(['true'])\ntry:\n  import numpy\nexcept ImportError:\n  pass"
    assert advice_on(client, code=code, files={"lib/tools.py": "from . import x"}) == []
    assert advice_on(client, code="import pandas", policy="data") == []
    assert advice_on(client, argv=["./run"], files={"a/b.py": "import nope"})[0][:3] == ("import", "a/b.py", 1)


def test_a_long_list_of_files_is_cut(client):
    files = {f"{top}/" + "d/" * 400 + "f": "" for top in range(5)}
    given = client.call("job.check", job={"code": "", "files": files}, explain=True)["files"]["given"]
    assert given[-1] == f"... and {5 * 402 + 1 - len(given[:-1])} more" and len(json.dumps(given)) < 32_768


def test_the_code_is_only_read_and_in_a_cell_that_is_audited(start_daemon):
    own = start_daemon({"default": {"image": "python", "approve": ["run", "outputs"]}})
    stop = "import os; os._exit(3)"
    contract = own.client.call("job.check", job={"code": stop, "files": {"ast.py": stop}}, explain=True)
    assert (contract["advice"], contract["approve"]) == ([], ["run", "outputs"])
    accepted, _, finished = own.events()[-3:]
    assert (accepted["asked"]["kind"], accepted["labels"]) == ("check", {"checks": contract["code_sha256"]})
    assert finished["status"] == "ok"


def test_sbx_check_shows_the_whole_contract_and_says_what_it_is(start_daemon, folder):
    secrets = {"api": {"file": "/absent", "env": "KEY", "hosts": ["b.test:443"]}}
    offers = {"datasets": {"d": {"path": str(folder)}}, "network": {"allow": ["*:443"]}, "secrets": secrets}
    own = start_daemon({"default": {"image": "python", **offers}})
    job = {
        "code": "import nope",
        "datasets": ["d"],
        "network": ["a.test:443"],
        "secrets": ["api"],
        "outputs": ["*.csv"],
    }
    (folder / "job.json").write_text(json.dumps(job))
    piped = own.sbx("check", folder / "job.json")
    # A secret does not open the way to its hosts.
    assert (piped.returncode, json.loads(piped.stdout)["destinations"]) == (0, ["a.test:443"])
    assert own.sbx("check", folder / "job.json", "--strict").returncode == 1
    assert own.sbx("check", "-c", "print(1)", "--strict").returncode == 0

    master, slave = pty.openpty()
    subprocess.run([SBX, "check", folder / "job.json", "--socket", own.socket], stdout=slave, check=True)
    os.close(slave)
    shown = b""
    while b"not a boundary" not in shown:
        shown += os.read(master, 4096)
    os.close(master)
    rows = dict(line.partition(" ")[::2] for line in shown.decode().splitlines())
    for name, words in {
        "image": "python@sha256:",
        "user": "uid 1000",
        "files": "/workspace/main.py",
        "read-only": "/data/d",
        "destinations": "a.test:443",
        "secrets": "api",
        "limits": "memory_mib 512",
        "lifetime": "30 s",
        "outputs": "*.csv",
        "survives": "3600 s",
        "main.py:1:": "no module nope",
    }.items():
        assert words in rows[name]
