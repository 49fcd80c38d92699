"""sbx takes the first or last digits of an id."""

from harness import SHIPPED, SLEEP, WRITABLE, eventually


def test_either_end_of_a_jobs_id_will_do(start_daemon):
    own = start_daemon()
    first, second = (own.client.call("job.submit", job=SLEEP)["id"] for _ in range(2))
    assert own.sbx("cancel", first[-6:]).stdout == f"{first} cancelled\n"
    for typed in (first[:24], first[4:24], first[4:], first[-6:]):
        assert first in own.sbx("logs", typed).stderr
        assert own.sbx("audit", "show", typed).stdout.startswith(first)
    assert own.sbx("delete", first[-8:], second[-8:]).stdout == f"{first} deleted\n{second} deleted\n"
    assert own.sbx("audit", "show", first[-8:], "--dir", own.state).stdout.startswith(first)


def test_one_that_fits_several_or_none_or_is_too_short_acts_on_nothing(start_daemon):
    own = start_daemon()
    jobs = [own.client.call("job.submit", job=SLEEP)["id"] for _ in range(2)]
    for command in (["cancel"], ["audit", "show"]):
        done = own.sbx(*command, jobs[0][:10])
        assert (done.returncode, f"several ids, such as {jobs[0]} and {jobs[1]}" in done.stderr) == (1, True)
    for typed in (jobs[0][-5:], "f" * 12):
        assert f'there is no job "{typed}"' in own.sbx("cancel", typed).stderr
    assert {job["status"] for job in own.client.call("job.list")["jobs"]} == {None}


def test_sessions_and_snapshots_have_short_ids_and_a_name_comes_first(start_daemon, folder):
    own = start_daemon({"default": WRITABLE})
    short = own.sbx("session", "open").stdout.strip()[-8:]
    (folder / "abcdef:1").write_text("one")
    assert own.sbx("session", "cp", "abcdef:1", f"{short}:/note", cwd=folder).returncode == 0
    first = own.sbx("session", "snapshot", short).stdout.strip()[-8:]
    own.sbx("session", "exec", short, "--", "sh", "-c", "printf two >/note")
    assert own.sbx("exec", "--from", first, "--", "cat", "/note").stdout == "one"
    own.sbx("session", "snapshot", short, "--name", first)
    assert own.sbx("exec", "--from", first, "--", "cat", "/note").stdout == "two"
    assert own.sbx("session", "close", short).returncode == 0


def test_an_approver_can_shorten_an_id(start_daemon):
    own = start_daemon({"default": {**SHIPPED["default"], "approve": ["run"]}})
    job = own.connect(4001).call("job.submit", job={"code": ""})["id"]
    eventually(lambda: own.client.call("approval.list")["approvals"])
    assert own.sbx("approve", job[-8:], "--deny").returncode == 0
    assert own.client.call("job.wait", id=job)["cause"] == "approval_denied"
