"""A policy's keep_results, and the commands that leave a job running or come back to its result."""

import json

import pytest
from harness import SHIPPED, SLEEP, eventually, refusal

PLAIN = SHIPPED["default"]
FAILING = "print('so far'); raise KeyError('private words')"


def stored_by(client):
    return [job["id"] for job in client.call("job.list")["jobs"] if job["state"] == "finished"]


@pytest.mark.parametrize(("keeping", "kept"), [(None, []), ("none", []), ("failed", [1]), ("all", [0, 1])])
def test_a_policy_chooses_which_results_are_kept(start_daemon, keeping, kept):
    own = start_daemon({"default": {**PLAIN, "keep_results": keeping}})
    results = [own.client.run(code) for code in ("print(1)", FAILING)]
    assert stored_by(own.client) == [results[index]["id"] for index in kept]
    own.stop()
    own.start()
    assert [own.client.call("job.wait", id=results[index]["id"]) for index in kept] == [results[i] for i in kept]
    assert not [line for line in own.audit_lines() if b"private words" in line or b"so far" in line]


def test_a_kept_result_is_its_callers_and_expires(start_daemon):
    keeping = {**PLAIN, "keep_results": "all"}
    own = start_daemon({"default": keeping, "brief": {**keeping, "retain_s": 0.2}})
    owner = own.connect(4001)
    lasting = owner.run("")["id"]
    owner.run("", policy="brief")
    eventually(lambda: stored_by(owner) == [lasting])
    assert refusal(own.connect(4002).call, "job.wait", id=lasting).cause == "no_such_job"


def test_the_result_of_a_caller_who_hung_up_is_kept_but_not_a_deleted_or_regulated_one(start_daemon):
    own = start_daemon({"default": {**PLAIN, "keep_results": "all", "max_classification": "regulated"}})
    own.client.run(FAILING, classification="regulated")
    request, deleted = own.client.start()
    own.client.call("job.delete", id=deleted)
    own.client.answer(request)
    leaver = own.connect()
    _, left = leaver.start()
    leaver.close()
    assert eventually(lambda: stored_by(own.client)) == [left]
    assert own.client.call("job.wait", id=left)["cause"] == "caller_hung_up"


def test_kept_results_leave_room_for_those_that_are_needed(start_daemon):
    own = start_daemon({"default": {**PLAIN, "keep_results": "all"}}, {"store_mib": 2})
    for _ in range(30):
        own.client.output_of("print('x' * 100_000)")
    assert 5 < len(stored_by(own.client)) < 15
    assert own.client.call("job.wait", **own.client.call("job.submit", job={"code": ""}))["status"] == "ok"


def test_logs_shows_the_output_and_the_ending(start_daemon, folder):
    own = start_daemon({"default": {**PLAIN, "keep_results": "failed"}})
    code = "import sys; sys.stdout.buffer.write(b'\\xff'); open('f', 'w').write('x'); sys.exit('went wrong')"
    result = own.client.run(code, outputs=["f"])
    done = own.sbx("logs", result["id"], "-o", folder, text=False)
    assert (done.returncode, done.stdout, (folder / "f").read_text()) == (0, b"\xff", "x")
    assert done.stderr.startswith(f"went wrong\nsbx: {result['id']}, accepted at ".encode())
    assert f"ended as error (cause {result['cause']}). {result['message']}\n".encode() in done.stderr
    assert json.loads(own.sbx("logs", result["id"], "--json").stdout) == result

    graded = own.client.run("print(1)", cases=[{"stdin": "", "expect": "2"}])
    assert "0 of 1 passed" in own.sbx("logs", graded["id"]).stdout


def test_logs_says_why_there_is_no_result(start_daemon):
    own = start_daemon()
    for job, words in ((own.client.run("")["id"], "sbx audit show"), (own.client.start()[1], "has not ended yet")):
        done = own.sbx("logs", job)
        assert (done.returncode, words in done.stderr) == (1, True)


def test_a_detached_job_is_waited_for_as_if_it_were_run(start_daemon, folder):
    own = start_daemon()
    code = "import sys; open('copy', 'w').write(input()); print('out'); print('err', file=sys.stderr); sys.exit(3)"
    job = own.sbx("run", "--detach", "-c", code, input="piped").stdout.strip()
    for _ in range(2):
        done = own.sbx("wait", job, "-o", folder)
        assert (done.returncode, done.stdout, done.stderr, (folder / "copy").read_text()) == (
            3,
            "out\n",
            "err\n",
            "piped",
        )
    assert not (folder / "main.py").exists()
    late = own.sbx("run", "-d", "--limit", "wall_s=0.1", "-c", SLEEP["code"]).stdout.strip()
    assert own.sbx("wait", late).returncode == 124
    assert own.sbx("wait", "job_missing").returncode == 125


def test_a_regulated_result_stays_until_its_files_are_saved(start_daemon, folder):
    own = start_daemon({"default": SHIPPED["regulated"]})
    job = {"code": "open('f', 'w').write('x')", "outputs": ["f"], "classification": "regulated"}
    job = own.client.call("job.submit", job=job)["id"]
    assert own.sbx("wait", job).returncode == own.sbx("logs", job).returncode == 0
    own.sbx("wait", job, "-o", folder)
    assert (folder / "f").read_text() == "x"
    eventually(lambda: not stored_by(own.client))


def test_a_detached_job_takes_its_large_files_along(start_daemon, folder):
    own = start_daemon()
    (folder / "big").write_bytes(bytes(9 << 20))
    (folder / "job.json").write_text(json.dumps({"argv": ["wc", "-c", "big"], "files": {"big": {"path": "big"}}}))
    assert own.sbx("wait", own.sbx("run", "-d", folder / "job.json").stdout.strip()).stdout == f"{9 << 20} big\n"
