import asyncio
import concurrent.futures
import multiprocessing
import os
import pickle
import resource
import signal
import subprocess
import sys

import pytest
import sandboxd
from harness import PATIENCE_S, SHIPPED, SLEEP, acting_as, eventually


def statuses(daemon, label):
    jobs = [event["job"] for event in daemon.events() if event.get("labels") == {"test": label}]
    return [event["status"] for job in jobs for event in daemon.events(job) if event["type"] == "job.finished"]


def test_a_result_has_what_the_job_did(client):
    code = "import sys; print(sys.argv[1:], input(), 'é'); display(7); 1 / 0"
    result = client.run(code, args=("a", "b"), stdin="in", labels={"k": "v"})
    assert (result.status, result.ok, result.exit_code, result.stdout) == ("error", False, 1, "['a', 'b'] in é\n")
    assert (result.exception.type, result.displays) == ("ZeroDivisionError", [{"text/plain": "7"}])
    assert (result.labels, result.contract["policy"]) == ({"k": "v"}, "default")
    assert result.usage.peak_memory_bytes == result.json["usage"]["peak_memory_bytes"] > 0
    assert client.exec(["cat"], stdin=b"\xff\0").check().stdout_data == b"\xff\0"


def test_check_raises_for_a_job_that_failed(client):
    with pytest.raises(sandboxd.JobFailed, match="ZeroDivisionError") as raised:
        client.run("1 / 0").check()
    assert pickle.loads(pickle.dumps(raised.value)).result.exit_code == 1


def test_a_script_runs_as_it_was_saved(client, tmp_path):
    script = tmp_path / "my script.py"
    script.write_bytes(b"\xef\xbb\xbfif True:\r\n\r\n    print('\xc3\xa9')\r\n")
    assert client.run(script).stdout == "é\n"


def test_fields_that_a_later_daemon_adds_are_ignored(client):
    answer = client.run("1 / 0").json
    for holder in (answer, answer["usage"], answer["exception"]):
        holder["later"] = 1
    assert sandboxd.Result.from_json(answer).exception.type == "ZeroDivisionError"


@pytest.mark.parametrize(
    ("fields", "kind", "field", "words"),
    [
        ({"polcy": "data"}, sandboxd.InvalidRequest, "/polcy", "policy"),
        ({"outputs": "*.csv"}, sandboxd.InvalidRequest, "/outputs", "list"),
        ({"limits": {"wall_s": 1e6}}, sandboxd.PolicyDenied, "/limits/wall_s", "3600"),
        ({"policy": "absent"}, sandboxd.NotFound, "/policy", "absent"),
        ({"args": ["x" * 100_000] * 30}, sandboxd.TooLarge, "/args", "KiB"),
        ({"files": ["a.csv"]}, sandboxd.InvalidRequest, "/files", "dict"),
        ({"stdin": 5}, sandboxd.InvalidRequest, None, "stdin must be str, bytes or a pathlib.Path"),
        ({"stdin": "\ud800"}, sandboxd.InvalidRequest, None, "not valid Unicode"),
        ({"limits": {"wall_s": float("nan")}}, sandboxd.InvalidRequest, None, "JSON"),
        ({"env": {"A": "x" * (64 << 20)}}, sandboxd.TooLarge, None, "64 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_is_the_exception_of_its_reason(client, fields, kind, field, words):
    with pytest.raises(kind, match=words) as raised:
        client.run("pass", **fields)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), copy.reason, copy.field, str(copy)) == (kind, kind.reason, field, str(raised.value))


def test_a_missing_daemon_is_named_with_the_cure(folder):
    with pytest.raises(sandboxd.Unavailable, match=f"{folder}/none.sock.*systemctl start sandboxd.*SANDBOXD_SOCKET"):
        sandboxd.Client(folder / "none.sock").run("pass")


def test_a_missing_group_is_named_with_the_cure(start_daemon):
    own = start_daemon({"default": {**SHIPPED["default"], "callers": {"users": ["root"]}}})
    os.chown(own.socket, 0, 1)
    client = sandboxd.Client(own.socket)
    with acting_as(4321, []), pytest.raises(sandboxd.Unavailable, match=r"usermod -aG daemon \$USER.*log in again"):
        client.run("pass")
    with acting_as(4321, [1]), pytest.raises(sandboxd.Unauthorized):
        client.run("pass")


def test_a_client_outlives_a_daemon_that_dies_under_its_call(start_daemon):
    own = start_daemon()
    client = sandboxd.Client(own.address)
    with pytest.raises(sandboxd.Unavailable, match="closed the connection"):
        client.run(SLEEP["code"], on_output=lambda _: own.process.kill())
    own.process.wait()
    own.start()
    assert client.run("print(1)").stdout == "1\n"


def test_output_streams_while_the_job_runs_and_an_error_in_the_callback_cancels_it(client, daemon):
    def stop(output):
        raise LookupError(output.stream, output.text[:2])

    with pytest.raises(LookupError, match="'stdout', 'up'"):
        client.run(SLEEP["code"], on_output=stop, labels={"test": "callback"})
    assert eventually(lambda: statuses(daemon, "callback")) == ["cancelled"]


def test_streamed_pieces_add_up_to_the_result_even_if_a_character_is_split(client):
    code = r"""
import os, time
os.write(1, b"a\xc3"); os.write(2, b"e"); time.sleep(0.1); os.write(1, b"\xa9\xff\xe2")
"""
    pieces = []
    result = client.run(code, on_output=pieces.append)
    out = [piece for piece in pieces if piece.stream == "stdout"]
    assert "".join(piece.text for piece in out) == result.stdout == "aé\ufffd\ufffd"
    assert b"".join(piece.data for piece in out) == result.stdout_data
    assert [piece.text for piece in pieces if piece.stream == "stderr"] == ["e"]


def test_ctrl_c_cancels_the_job(daemon):
    program = f"import sandboxd; sandboxd.Client().run({SLEEP['code']!r}, labels={{'test': 'ctrl-c'}}, on_output=print)"
    with subprocess.Popen(
        [sys.executable, "-uc", program],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=PATIENCE_S)[1].endswith(b"KeyboardInterrupt\n")
    assert eventually(lambda: statuses(daemon, "ctrl-c")) == ["cancelled"]


def test_cancelling_a_task_cancels_its_job(daemon):
    async def main():
        outputs = asyncio.Queue()
        run = sandboxd.AsyncClient().run(SLEEP["code"], on_output=outputs.put, labels={"test": "task"})
        task = asyncio.create_task(run)
        await outputs.get()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert eventually(lambda: statuses(daemon, "task")) == ["cancelled"]


def test_gathering_more_jobs_than_there_are_file_descriptors_works_in_one_loop_after_another(monkeypatch):
    monkeypatch.setattr("sandboxd._runtime.JOBS_AT_ONCE", 8)
    client = sandboxd.AsyncClient()

    async def main():
        return [int(result.stdout) for result in await asyncio.gather(*(client.run(f"print({n})") for n in range(40)))]

    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 20, usual[1]))
    try:
        assert asyncio.run(main()) == asyncio.run(main()) == list(range(40))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, usual)


def test_threads_and_processes_share_a_client(client):
    programs = [f"print({n})" for n in range(12)]
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert [int(result.stdout) for result in threads.map(client.run, programs)] == list(range(12))
    with multiprocessing.get_context("fork").Pool(2) as processes:
        assert [int(result.stdout) for result in processes.map(client.run, programs)] == list(range(12))


def test_the_blocking_client_works_inside_an_event_loop_as_in_a_notebook(client):
    async def cell():
        return client.run("print(1)").stdout, [result.stdout for result in client.run_many(["print(2)"])]

    assert asyncio.run(cell()) == ("1\n", ["2\n"])


def test_both_clients_have_the_same_methods():
    def public(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert public(sandboxd.Client) == public(sandboxd.AsyncClient)
    assert public(sandboxd.Session) == public(sandboxd.AsyncSession) | {"result"}


def test_a_submitted_job_can_be_awaited_cancelled_and_deleted(client):
    done, sleeping = client.submit("print(len(input()))", stdin="x" * (2 << 20)), client.submit(argv=["sleep", "25"])
    assert (client.wait(done).stdout, client.cancel(sleeping).status) == (f"{2 << 20}\n", "cancelled")
    client.delete(done)
    with pytest.raises(sandboxd.NotFound):
        client.wait(done)


def test_audit_events_can_be_filtered(client):
    after = client.info()["audit_seq"]
    wanted, _ = (client.run("pass", labels={"task": task}).id for task in ("wanted", "other"))
    assert {event["job"] for event in client.events(after=after, filter={"labels": {"task": "wanted"}})} == {wanted}


def test_a_result_has_a_hint_only_where_there_is_one(client):
    assert [client.run(code).hint for code in ("%time 1", "1 / 0")] == ["notebook_syntax", None]


def test_audit_events_are_replayed_and_then_followed(client, daemon):
    after = client.info()["audit_seq"]
    first = client.run("pass").id
    assert [event for event in client.events(after=after) if event.get("job") == first] == daemon.events(first)
    # Only an admin sees the daemon's own events.
    assert (next(client.events())["type"] == "daemon.started") == client.info()["admin"]

    async def follow():
        client, second = sandboxd.AsyncClient(), None
        async for event in client.events(after=after, follow=True):
            second = second or (await client.run("pass")).id
            if event.get("job") == second:
                return event["type"]
        return None

    assert asyncio.run(follow()) == "job.accepted"
    with pytest.raises(sandboxd.InvalidRequest):
        next(client.events(after=-1))
