"""Rewards, called as verl and TRL call them. A program earns what it deserves, and a fault of ours raises."""

import asyncio
import importlib.util
import inspect
import json
import multiprocessing
import pickle
import sys
import types
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import pytest
import sandboxd
from harness import SHIPPED, SLEEP, eventually
from sandboxd.integrations import trl, verl
from sandboxd.rewards import Grader
from sandboxd.rewards._program import code_in
from support import snippets

SUMS = {"inputs": ["1 2\n", "5 5\n"], "outputs": ["3\n", "10\n"]}
APPS = {"fn_name": "add", "inputs": [[1, 2], [5, 5]], "outputs": [[3], [10]]}
LIVE = {"fn_name": "add", "inputs": ["1\n2", "5\n5"], "outputs": ["3", "10"]}
SUM = "print(sum(map(int, input().split())))"
ADD = "def add(a, b): return a + b"


def fenced(code):
    return f"My answer:\n```python\n{code}\n```\nThat is all."


def score(code, tests, **options):
    return Grader(**options).score(fenced(code), tests)


def calls(inputs, outputs):
    return {"fn_name": "f", "inputs": inputs, "outputs": outputs}


class Array:
    """As NumPy's."""

    def __init__(self, *items):
        self.tolist = lambda: list(items)


@pytest.mark.parametrize(
    ("code", "tests"),
    [
        (SUM, SUMS),
        (SUM, "\ufeff" + json.dumps({**SUMS, "fn_name": None})),
        (SUM, {"inputs": Array("1 2"), "outputs": Array(Array("3")), "fn_name": ""}),
        (
            "print(input()[::-1]); print(input())",
            {"inputs": [["ab", "c"], "ab\r\nc\r\n"], "outputs": [["ba", "c"]] * 2},
        ),
        ("print(len(input()))", {"inputs": ["ab\r\n"], "outputs": ["\r\n 2 \r\n"]}),
        (f"def main(): {SUM}\nif __name__ == '__main__': main(); exit()", SUMS),
        (ADD, APPS),
        (ADD, json.dumps({**APPS, "outputs": [3, 10]}).encode()),
        (ADD, json.dumps(LIVE)),
        (f"{ADD}\nprint('noise')\nif __name__ == '__main__': input()", LIVE),
        ("class Solution:\n    def add(self, a: List[int], b) -> Optional[int]: return a + b", LIVE),
        (f"class Solution: pass\n{ADD}", APPS),
        ("def f(a, b): return a + b", calls(['"é\u2028"\r\n"\\n"\n'], ['"é\\u2028\\n"'])),
        ("def f(): return None", calls([""], ["null"])),
        ("def f(a): return a", calls([["3"], ["\ud800'\"\\"]], ["3", "\ud800'\"\\"])),
        ("def f(n): return [(n, n > 1)]", calls([[1], [2]], [[[[1, False]]], [[[2, True]]]])),
        ("def f(a): return a / 2", calls([[4], [float("inf")]], [[2], [float("inf")]])),
        ("def f(n, a): return {n: a[n][-1]}", calls([[7, {"7": {"-1": "x"}}]], [[{"7": "x"}]])),
        ("def f(a, b): return a['01'] + b['1']", calls([[{"01": 1}, {"1": 2, "x": 0}]], [3])),
        ("def f(a): return {2: a[1]}", calls([({1: "x"},)], [{2: "x"}])),
    ],
)
def test_each_shape_of_data_tells_right_from_wrong(code, tests):
    assert score(code, tests) == 1
    assert score("print(4)\ndef add(a, b): return 4\nf = lambda *_: 4", tests) == 0


def test_a_list_of_one_item_is_a_wrapper_only_where_it_can_be():
    item, in_a_list = "def f(n): return n", "def f(n): return [n]"
    either = calls([[1], [2]], [[1], [2]])
    assert (score(item, either), score(in_a_list, either)) == (1, 1)
    assert score("def f(n): return [n] if n == 1 else n", either) == 0
    assert score("def f(n): return [1]", either, fraction=True) == 0.5
    for lists in (calls([[1]], [[[1]]]), calls(["1"], ["[1]"])):
        assert (score(item, lists), score(in_a_list, lists)) == (0, 1)
    lengths = calls([[1], [2]], [[1], [2, 2]])
    assert (score("def f(n): return [n] * n", lengths), score("def f(n): return n % 2 or [2, 2]", lengths)) == (1, 0)


def test_printed_decimals_are_compared_by_value_and_long_integers_by_their_digits():
    half = {"inputs": [""], "outputs": ["0.50000000000000000000 2.0"]}
    assert (score("print(0.5, 2)", half), score("print(0.5000001, 2)", half)) == (1, 0)
    assert score("print(0.5, 2)", half, grading={"compare": "lines"}) == 0
    long = {"inputs": [""], "outputs": [f"0.5 {2**53}"]}
    assert (score("print(0.5, 2**53)", long), score("print(0.5, 2**53 + 1)", long)) == (1, 0)


def test_integers_have_any_size_and_the_trainers_limit_stays():
    huge, limit = "1" + "0" * 5000, sys.get_int_max_str_digits()
    for tests in (
        f'{{"fn_name": "f", "inputs": [[{huge}]], "outputs": [[-{huge}0]]}}',
        calls([[10**5000]], [-(10**5001)]),
        calls([huge], [f"-{huge}0"]),
    ):
        assert (score("def f(n): return -10 * n", tests), score("def f(n): return -10 * n - 1", tests)) == (1, 0)
    assert score("print(int(input()) * 10)", {"inputs": [huge], "outputs": [huge + "0"]}) == 1
    assert sys.get_int_max_str_digits() == limit


@pytest.mark.parametrize(
    "code",
    [
        "assert Counter('aa')['a'] == gcd(4, 6) == bisect_left([0, 1], 2) == mean([1, 3]) < inf; heapq.heapify([])",
        "assert pow(2, 3, 5) == 3 and Counter is collections.Counter and time.time() and fractions.Fraction(1)",
        "assert np.arange(3).sum() == 3",
        "from math import *\nassert pow is math.pow",
        "'''Notes.'''\nfrom __future__ import annotations\ndef g(a: Undefined): pass",
        "assert [name for name in globals() if name[0] != '_'] == []",
        "def gcd(): return 7\nassert gcd() == 7\njson = re = all = hasattr = name = program = None",
        "@cache\ndef depth(n): return n and 1 + depth(n - 1)\nassert depth(20_000) == 20_000",
        "# coding: latin-1\nassert len('é{}') == 3",
    ],
)
def test_a_program_has_the_graders_imports_and_its_own_names(code):
    assert score(f"{code}\nprint(3)", {"inputs": [""], "outputs": ["3"]}) == 1
    assert score(f"{code}\ndef f(a): return a[1]", calls([[{"1": 3}]], [3])) == 1


def test_an_import_of_ours_does_not_answer_for_the_program():
    for name in ("gcd", "min"):
        tests = {"fn_name": name, "inputs": [[2, 4]], "outputs": [2]}
        assert (score("pass", tests), score(f"def {name}(a, b): return a", tests)) == (0, 1)


@pytest.mark.parametrize(
    "cheat",
    [
        "class Any:\n    __eq__ = lambda *_: True\ndef add(a, b): return Any()",
        "class Any(int):\n    __eq__ = lambda *_: True\ndef add(a, b): return Any()",
        "class Three:\n    __repr__ = lambda _: '3'\ndef add(a, b): return Three()",
        "def add(a, b): sys.exit(0)",
        "sys.exit(0)",
        "import os\nos._exit(0)",
        "json.dumps = json.loads = json.JSONEncoder.encode = lambda *_, **__: 'true'\ndef add(a, b): return 0",
        "import os\ndef add(a, b): os.abort()",
        "def add(:",
    ],
)
def test_a_cheat_or_a_crash_earns_nothing(cheat):
    assert [score(cheat, tests, fraction=True) for tests in (APPS, LIVE, SUMS)] == [0, 0, 0]


def test_no_answer_is_in_the_code_or_a_call(monkeypatch):
    sent = []

    async def watched(self, code, cases, grade=sandboxd.AsyncClient.grade, **fields):
        sent.append(repr((code, [{**case, "expect": None} for case in cases], fields)))
        return await grade(self, code, cases, **fields)

    monkeypatch.setattr(sandboxd.AsyncClient, "grade", watched)
    for tests in (calls([["asked"]], [["hidden"]]), calls(['"asked"'], ['"hidden"'])):
        assert score("def f(a): return [a]", tests) == 0
    assert [("asked" in job, "hidden" in job) for job in sent] == [(True, False)] * 3


@pytest.mark.parametrize(
    ("completion", "code"),
    [
        ("```python\nfirst\n```\nBetter:\n```py\nlast\n```", "last\n"),
        ("```\r\na\r\n\r\n  b\r\n```\r\n", "a\n\n  b\n"),
        ("1. Like so:\n   ```python\n   if a:\n       b\n   ```", "if a:\n    b\n"),
        ("<answer>``` python\na\n```</answer>", "a\n"),
        ("```python\na```", "a\n"),
        ("I will use ```\nas a fence.\n```python\na\n``` Done", "a\n"),
        ("````python\na = '''\n```\n'''\n````", "a = '''\n```\n'''\n"),
        ("```python\na = '```'\n```", "a = '```'\n"),
        ("```python\nwhole\n```\n```python\ncut sh", "whole\n"),
        ("\0\ud800\n```python\na\n```", "a\n"),
    ],
)
def test_the_code_is_the_last_closed_block(completion, code):
    assert code_in(completion) == code


def test_a_completion_without_usable_code_gets_zero():
    unusable = ["", SUM, f"```python\n{SUM}", fenced(" "), "`" * 300_000 + "!", fenced("(" * 100_000)]
    unusable += [fenced(f"{SUM} # {character}") for character in ("\0", "\ud800", "\udc80")]
    assert Grader().score_many(unusable, [SUMS] * len(unusable)) == [0] * len(unusable)


def test_options_change_the_reward():
    assert (score("print(10)", SUMS), score("print(10)", SUMS, fraction=True)) == (0, 0.5)
    close = {"inputs": [""], "outputs": ["0.333333"]}
    assert (score("print(1 / 3)", close), score("print(1 / 3)", close, grading={"tolerance": 1e-5})) == (0, 1)
    assert score("print(7)", SUMS, grading={"checker": "def check(*texts): return True"}) == 1
    assert score(f"time.sleep(25); {SUM}", SUMS, limits={"wall_s": 0.05}) == 0
    assert score(f"held = b'x' * (200 << 20); {SUM}", SUMS, limits={"memory_mib": 64}) == 0


@pytest.mark.parametrize(
    ("tests", "field", "problem"),
    [
        (None, "", "must be a dict"),
        ("", "", "is not JSON"),
        (json.dumps(json.dumps(SUMS)), "", "must be a dict"),
        ({"inputs": ["1"]}, "/outputs", "is missing"),
        ({"inputs": "1", "outputs": "1"}, "/inputs", "must be a list"),
        ({"inputs": [], "outputs": []}, "", "has no tests"),
        ({"inputs": ["1", "2"], "outputs": ["1"]}, "", "2 inputs and 1 outputs"),
        ({**APPS, "fn_name": None}, "/inputs/0", "there is no `fn_name`"),
        ({"inputs": ["1"], "outputs": [None]}, "/outputs/0", "must be text"),
        ({**APPS, "fn_name": "add(1)"}, "/fn_name", "is not the name of a function"),
        (calls([[1], "2"], [1, 2]), "/inputs/1", "other inputs are lists"),
        (calls([1], [1]), "/inputs/0", "must be a list"),
        (calls(["1, 2"], ["3"]), "/inputs/0", "is not JSON"),
        (calls(["1"], ["True"]), "/outputs/0", "is not JSON"),
        (calls(["1"], [1]), "/outputs/0", "must be JSON text"),
        (calls([[1]], [{1}]), "/outputs/0", "holds a set"),
    ],
)
def test_broken_data_raises_whatever_the_completion(tests, field, problem):
    for completion in (fenced(SUM), "no code"):
        with pytest.raises(sandboxd.InvalidRequest, match=problem) as raised:
            Grader().score(completion, tests)
        assert raised.value.field == field


def every_way(**options):
    answer = fenced(f"{SLEEP['code']}\n{SUM}")
    return [
        partial(verl.compute_score, "apps", answer, SUMS, **options),
        lambda: asyncio.run(verl.compute_score_async("apps", answer, SUMS, **options)),
        partial(verl.compute_score_batch, ["apps"], [answer], [SUMS], **options),
        partial(trl.CodeReward(**options), [answer], input_output=[SUMS]),
    ]


def test_a_refusal_raises():
    for reward in every_way(policy="absent"):
        with pytest.raises(sandboxd.NotFound):
            reward()


def test_a_daemon_that_stops_or_has_stopped_raises(start_daemon):
    own = start_daemon({"grading": SHIPPED["grading"]})
    rewards = every_way(socket=own.address, limits={"wall_s": 60})
    with ThreadPoolExecutor() as threads:
        under_way = [threads.submit(reward) for reward in rewards]
        eventually(lambda: own.client.call("daemon.stats")["running"] == len(rewards))
        own.stop()
        assert {each.exception().cause for each in under_way} <= {"daemon_shutdown", "daemon_unreachable"}
    for reward in rewards:
        with pytest.raises(sandboxd.Unavailable):
            reward()


def test_verl_can_call_it_from_threads_processes_and_tasks():
    answers, rewards = [fenced(ADD), fenced("def add(a, b): return 3"), "none"], [1, 0.5, 0]
    options = {"fraction": True, "limits": types.MappingProxyType({"wall_s": 20})}
    extra = {"extra_info": {}, "reward_router_address": "", "reward_model_tokenizer": None}
    rows = [{"data_source": "apps", "solution_str": answer, "ground_truth": APPS, **extra} for answer in answers]
    with ThreadPoolExecutor() as threads:
        assert list(threads.map(lambda row: verl.compute_score(**row, **options), rows)) == rewards
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes:
        futures = [processes.submit(verl.compute_score, "apps", each, APPS, None, fraction=True) for each in answers]
        assert [future.result() for future in futures] == rewards

    async def awaited():
        return await asyncio.gather(*(verl.compute_score_async(**row, **options) for row in rows))

    assert inspect.iscoroutinefunction(verl.compute_score_async)
    assert asyncio.run(awaited()) == rewards
    batch = {"data_sources": ["apps"] * 3, "solution_strs": answers, "ground_truths": [json.dumps(APPS)] * 3}
    assert verl.compute_score_batch(**batch, extra_infos=[{}] * 3, **options) == rewards
    with pytest.raises(TypeError, match="fracton"):
        verl.compute_score(**rows[0], fracton=True)


def test_verl_can_load_it_by_its_path():
    spec = importlib.util.spec_from_file_location("custom_module", verl.__file__)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert module.compute_score("apps", fenced(SUM), SUMS) == 1


def test_trl_gives_text_or_messages_and_its_columns():
    def said(role, content):
        return {"role": role, "content": content}

    completions = [
        fenced(SUM),
        [said("assistant", fenced("print(3)"))],
        [said("assistant", None), said("tool", fenced(SUM))],
        [
            said("assistant", [{"type": "text", "text": fenced(ADD)}]),
            said("tool", fenced("1")),
            said("assistant", "Done"),
        ],
    ]
    rows = [SUMS, SUMS, SUMS, LIVE]
    given = {"prompts": [""] * 4, "completions": completions, "trainer_state": object(), "policy": ["a column"] * 4}
    assert trl.reward_func(**given, input_output=[json.dumps(row) for row in rows]) == [1, 0, 0, 1]
    columns = {name: [row.get(name) for row in rows] for name in LIVE}
    assert trl.reward_func(**given, **columns) == [1, 0, 0, 1]
    reward = pickle.loads(pickle.dumps(trl.CodeReward("tests", fraction=True)))
    assert (reward.__name__, reward(**given, tests=rows)) == ("code_reward", [1, 0.5, 0, 1])
    with pytest.raises(sandboxd.InvalidRequest, match=r"no column 'input_output'.*'tests'"):
        trl.reward_func(**given, tests=rows)


def test_the_snippets_in_the_docs_run(monkeypatch):
    rewards = []

    def trainer(model, train_dataset, reward_funcs):
        rewards.append(reward_funcs(completions=[fenced("print(3)")], **train_dataset))

    monkeypatch.setitem(sys.modules, "trl", types.SimpleNamespace(GRPOTrainer=trainer))
    names = {"model": None, "dataset": {"input_output": [SUMS], "tests": [SUMS]}}
    for code in snippets("integrations.md", "Rewards"):
        exec(code, names)
    assert (names["reward"], rewards) == (1, [[0], [0.5]])
