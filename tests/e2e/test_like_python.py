"""Whatever `python main.py` does, a job does."""

import base64
import os
import tomllib
from pathlib import Path

import pytest

PROGRAMS = tomllib.loads((Path(__file__).parent / "like_python.toml").read_text())


def seen(result):
    facts = {key: result[key] for key in ("status", "exit_code", "signal", "stdout", "stderr", "denials")}
    return {**facts, "files": {artifact["path"]: artifact["content"] for artifact in result["artifacts"]}}


@pytest.mark.parametrize("policy", ["default", "default-fresh", "data"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_same_as_the_plain_interpreter(client, name, policy):
    common = {"outputs": ["**"], "stdin": "in\n", "policy": policy}
    plain = client.run(argv=["python3", "main.py", "a b"], files={"main.py": PROGRAMS[name]}, **common)
    job = client.run(PROGRAMS[name], args=["a b"], **common)

    assert seen(job) == seen(plain)
    assert job["denials"] == []


def test_code_in_another_encoding(client):
    source = "# coding: latin-1\nprint('é')".encode("latin-1")
    assert client.output_of({"base64": base64.b64encode(source).decode()}) == "é\n"


@pytest.mark.parametrize("files", [{"random.py": "mine = 1"}, {"random/__init__.py": "mine = 1"}])
def test_a_file_that_shadows_a_loaded_module_gets_a_fresh_start(client, files):
    result = client.run("import random, sys; print(random.mine, sys.argv); 1 / 0", files=files, args=["x"])
    assert (result["stdout"], result["contract"]["start"]) == ("1 ['main.py', 'x']\n", "fresh")
    assert result["exception"]["type"] == "ZeroDivisionError"


def test_other_files_keep_the_warm_start(client):
    files = {"helper.py": "n = 2", "json.txt": "", "random/data.csv": ""}
    result = client.run("import helper; print(helper.n)", files=files)
    assert (result["stdout"], result["contract"]["start"]) == ("2\n", "warm")


@pytest.mark.parametrize(
    ("env", "code", "output"),
    [
        ({"PYTHONHASHSEED": "0"}, "import sys; print(sys.flags.hash_randomization)", "0\n"),
        ({"PYTHONPATH": "/workspace/lib"}, "import inner; print(inner.n)", "3\n"),
        ({"PYTHONSAFEPATH": "1"}, "import sys; print('/workspace' in sys.path)", "False\n"),
        ({"PYTHONIOENCODING": "ascii:replace"}, "print('é')", "?\n"),
        ({"LC_ALL": "C"}, "import locale; print(locale.setlocale(locale.LC_CTYPE))", "C\n"),
    ],
)
def test_start_up_variables_get_a_fresh_start(client, env, code, output):
    result = client.run(code, env=env, files={"lib/inner.py": "n = 3"})
    assert (result["stdout"], result["contract"]["start"]) == (output, "fresh")


def test_other_variables_keep_the_warm_start_and_reach_children(client):
    result = client.run("import os; os.system('echo $WORD')", env={"WORD": "a=é", "LANG": "C.UTF-8"})
    assert (result["stdout"], result["contract"]["start"]) == ("a=é\n", "warm")


@pytest.mark.parametrize(
    "expression",
    ["random.random()", "numpy.random.rand()", "tempfile.mktemp()", "multiprocessing.current_process().authkey"],
)
def test_forks_of_a_template_share_no_random_state(start_daemon, expression):
    modules = ["random", "numpy.random", "tempfile", "multiprocessing"]
    own = start_daemon({"default": {"image": "data", "preload": modules}})
    code = f"import {', '.join(modules)}; print({expression})"
    assert len({own.client.output_of(code) for _ in range(3)}) == 3


def test_only_fresh_starts_have_their_own_hash_seed(client):
    assert len({client.output_of("print(hash('a'))", policy="default-fresh") for _ in range(3)}) == 3
    assert len({client.output_of("print(hash('a'))") for _ in range(3)}) == 1


def test_pandas_is_loaded_and_works(client):
    code = """
import sys
assert "pandas" in sys.modules
import io, pandas
table = pandas.read_csv(io.StringIO("k,n\\na,1\\na,2"))
print(table.groupby("k").n.sum().to_dict(), pandas.Timestamp("2024-01-01", tz="Europe/Paris").utcoffset())
"""
    assert client.output_of(code, policy="data") == "{'a': 3} 1:00:00\n"


def test_a_child_interpreters_lines_survive_a_timeout(client):
    result = client.run(argv=["python3", "-c", "print('kept')\nwhile True: pass"], limits={"wall_s": 1})
    assert (result["status"], result["stdout"]) == ("timeout", "kept\n")


def test_a_command_gets_default_signals_and_only_three_fds(client):
    signals = client.output_of(argv=["grep", "-E", "SigIgn|SigBlk", "/proc/self/status"])
    assert signals.split() == ["SigBlk:", "0" * 16, "SigIgn:", "0" * 16]
    assert client.output_of(argv=["ls", "/proc/self/fd"]).split() == ["0", "1", "2", "3"]  # the last is the listing's


@pytest.mark.parametrize(
    ("argv", "exit_code", "errno"), [(["absent"], 127, 2), (["./plain.sh"], 126, 13), (["/usr"], 126, 13)]
)
def test_a_command_that_cannot_start(client, argv, exit_code, errno):
    result = client.run(argv=argv, files={"plain.sh": "#!/bin/sh"})
    assert (result["status"], result["exit_code"], result["exec_errno"]) == ("error", exit_code, errno)
    assert os.strerror(errno) in result["message"]


def test_exit_127_is_not_a_failure_to_start(client):
    assert "exec_errno" not in client.run(argv=["sh", "-c", "exit 127"])
