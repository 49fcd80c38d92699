import asyncio
import itertools
from pathlib import Path

import pytest
import sandboxd
from harness import SHIPPED, SLEEP, eventually


def outputs(results):
    return [result.stdout.strip() for result in results]


def test_results_come_in_the_order_of_the_programs(client):
    programs = ["import time; time.sleep(0.2); print(0)", {"argv": ["echo", "1"]}, b"print(2)"]
    assert outputs(client.run_many(programs)) == ["0", "1", "2"]
    assert list(client.run_many([])) == []

    async def main():
        return [result async for result in sandboxd.AsyncClient().run_many(programs, window=2)]

    assert outputs(asyncio.run(main())) == ["0", "1", "2"]


def test_one_program_runs_on_many_inputs_whose_fields_add_to_the_shared_ones(client):
    code = "import os, sys; print(len(sys.stdin.read()), *sorted(os.listdir()))"
    inputs = ["abc", b"x" * (3 << 20), {"files": {"own": b"y" * (3 << 20)}}, ""]
    results = client.run_many(code, inputs, files={"all": ""})
    assert outputs(results) == ["3 all main.py", f"{3 << 20} all main.py", "0 all main.py own", "0 all main.py"]


def test_no_more_than_the_window_is_taken_from_an_endless_source(client):
    taken = itertools.count()
    results = client.run_many((f"print({n})" for n in taken), window=4)
    assert outputs(itertools.islice(results, 10)) == [str(n) for n in range(10)]
    assert next(taken) == 9 + 4


def test_jobs_run_side_by_side_and_closing_the_iterator_cancels_them(client):
    results = client.run_many(["pass", SLEEP, SLEEP, SLEEP])
    next(results)
    eventually(lambda: client.call("daemon.stats")["running"] == 3)
    cancelled = client.call("daemon.stats")["finished"].get("cancelled", 0)
    results.close()
    eventually(lambda: client.call("daemon.stats")["finished"].get("cancelled") == cancelled + 3)


def test_a_full_queue_slows_the_batch_and_loses_nothing(start_daemon):
    own = start_daemon({"default": {**SHIPPED["default"], "per_caller": {"running": 1, "queued": 2}}})
    client = sandboxd.Client(own.address)
    for _ in range(3):
        client.submit("import time; time.sleep(0.2)")
    assert outputs(client.run_many("print(input())", map(str, range(30)))) == [str(n) for n in range(30)]
    assert client.call("daemon.stats")["refused"]["busy"] > 0


def test_a_refusal_comes_in_its_place(client):
    programs = ["print(0)", {"code": "pass", "policy": "absent"}, "\ud800", "print(3)"]
    kinds = [type(each) for each in client.run_many(programs, return_exceptions=True)]
    assert kinds == [sandboxd.Result, sandboxd.NotFound, sandboxd.InvalidRequest, sandboxd.Result]
    for second, kind in ((programs[1], sandboxd.NotFound), (Path("/absent.py"), FileNotFoundError)):
        results = client.run_many(["print(0)", second])
        assert next(results).stdout == "0\n"
        with pytest.raises(kind):
            next(results)


@pytest.mark.parametrize("arguments", [("print(1)",), ("print(1)", "abc"), (["a", "b"], ["c"])])
def test_a_string_is_not_taken_for_a_list_of_its_letters(client, arguments):
    with pytest.raises(sandboxd.InvalidRequest, match="a list of programs, or one program and a list of inputs"):
        client.run_many(*arguments)
