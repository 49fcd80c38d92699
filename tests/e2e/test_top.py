"""sbx top, and daemon.top beneath it."""

import fcntl
import json
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios

from harness import PATIENCE_S, SBX, SHIPPED, SLEEP, WRITABLE, eventually

MIB = 1 << 20
ONE_CPU = {"budget": {"cpus": 1, "memory_mib": 8192, "strict": True}}


def top_of(daemon):
    top = json.loads(daemon.sbx("top", "--json", "--interval", "0.2").stdout)
    return {row["id"]: row for row in top["running"]}


def test_each_job_and_session_shows_what_it_uses(start_daemon):
    own = start_daemon({"default": SHIPPED["default"], "writable": WRITABLE})
    _, spinner = own.client.start({"code": "print('up')\nwhile True: pass", "limits": {"wall_s": 120}})
    _, sleeper = own.client.start({**SLEEP, "code": "held = b'x' * (50 << 20)\n" + SLEEP["code"]})
    session = own.client.open(policy="writable", limits={"memory_mib": 300})
    session.value_of("held = b'x' * (100 << 20); open('/big', 'wb').write(held[:20 << 20])")

    rows = eventually(lambda: (rows := top_of(own))[spinner]["cpus"] > 0.05 and rows)
    assert list(rows) == [session.id, sleeper, spinner]
    assert [row["state"] for row in rows.values()] == ["idle", "running", "running"]
    assert rows[sleeper]["cpus"] == 0
    assert 50 * MIB < rows[sleeper]["memory_bytes"] < 70 * MIB
    assert 20 * MIB <= rows[session.id]["disk_bytes"] < 60 * MIB
    assert re.search(
        rf"^{session.id[-8:]} +session +idle +writable +root +0 +1\d\d[.\d]*/300 ", own.sbx("top").stdout, re.M
    )


def test_a_job_with_cases_counts_its_checker_too(start_daemon):
    own = start_daemon()
    checker = "held = b'x' * (60 << 20)\ndef check(*_): return True"
    program = "held = b'x' * (60 << 20)\n" + SLEEP["code"]
    own.client.send("job.run", job={"code": program, "cases": [{"stdin": ""}], "grading": {"checker": checker}})
    eventually(lambda: [row for row in own.client.call("daemon.top")["running"] if row["memory_bytes"] > 120 * MIB])


def test_the_queue_says_what_each_part_waits_for(start_daemon):
    own = start_daemon({"default": SHIPPED["default"], "guarded": {"image": "python", "approve": ["run"]}}, ONE_CPU)
    session = own.client.open()
    own.client.start()
    session.send("session.run", code="1")
    for policy in ("default", "default", "guarded"):
        held = own.client.call("job.submit", job={"code": "", "policy": policy})["id"]
    top = own.client.call("daemon.top")
    assert [(row["waiting_for"], row["count"], row["oldest"]) for row in top["queue"]] == [
        ("cpu", 3, session.id),
        ("approval", 1, held),
    ]
    assert [row["state"] for row in top["running"]] == ["running", "waiting"]
    shown = own.sbx("top", "-n", "0.1").stdout
    assert shown.startswith("Budget in use: 1 of 1 CPUs, ")
    assert re.search(r"^3 +cpu +default +root ", shown, re.M)


def test_a_caller_sees_only_its_own_work(start_daemon):
    own = start_daemon(config=ONE_CPU)
    owner = own.connect(4001)
    owner.start()
    owner.call("job.submit", job={"code": ""})
    tops = [client.call("daemon.top") for client in (owner, own.client, own.connect(4002))]
    assert [(len(top["running"]), len(top["queue"])) for top in tops] == [(1, 1), (1, 1), (0, 0)]


def test_on_a_terminal_it_redraws_within_the_window_and_labels_stay_text(start_daemon):
    own = start_daemon()
    for _ in range(5):
        own.client.open(labels={"a": "\x1b]0;title\a" + "x" * 200})
    master, slave = pty.openpty()
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 9, 130, 0, 0))
    shown = b""
    with subprocess.Popen([SBX, "top", "-n", "0.1", "--socket", own.socket], stdout=slave) as top:
        while shown.count(b"\x1b[J") < 2 and select.select([master], [], [], PATIENCE_S)[0]:
            shown += os.read(master, 65536)
        top.send_signal(signal.SIGINT)
    os.close(master)
    os.close(slave)
    lines = shown.split(b"\x1b[H")[2].split(b"\x1b[K\r\n")[:-1]
    assert (len(lines), max(map(len, lines))) == (8, 129)
    assert lines[-1].startswith(b"and 3 more lines")
    assert b"title" in shown and b"\x1b]" not in shown
