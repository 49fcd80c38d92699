"""A model is told what it cannot see, and only cures that it can apply."""

import json

from display_samples import DISPLAYS, TOO_MANY

pytest_plugins = ["mcp_fixtures"]

FETCH = "import urllib.request; urllib.request.urlopen('http://unlisted.invalid')"


def advice_of(mcp, code, **arguments):
    advice = mcp.use("run_python", code=code, **arguments)["content"][0]["text"].splitlines()[-1]
    assert not any(words in advice for words in ("limits.", "job's", "policy", "sbx"))
    return advice


def test_each_kind_of_display_is_named_or_given_as_text(mcp):
    for forms, text in DISPLAYS:
        assert mcp.text_of("run_python", code=f"display({forms!r}, raw=True)") == f"[displayed]\n{text}"
    assert "[displays left out: " in mcp.text_of("run_python", code=TOO_MANY)


def test_wall_s_is_the_only_limit_that_the_model_is_told_to_raise(start_daemon, start_mcp):
    limits = {"wall_s": 20, "memory_mib": 64, "disk_mib": 4, "processes": 8}
    own = start_daemon({"default": {"image": "python", "limits": limits, "max_limits": {"wall_s": 70}}})
    mcp = start_mcp(socket=own.socket)
    assert "after 0.05 s; raise wall_s, up to 70," in advice_of(mcp, "while True: pass", wall_s=0.05)
    assert "64 MiB of memory; work in smaller pieces" in advice_of(mcp, "b'x' * (256 << 20)")
    assert "use fewer workers" in advice_of(mcp, "import os; os.system('for n in $(seq 9); do sleep 0.1 & done')")
    assert "4 MiB of disk are full; delete" in advice_of(mcp, "open('a', 'wb').write(bytes(8 << 20))")
    full = mcp.error_of("write_file", path="b", content="x" * 99_999)
    assert full == "The sandbox's disk is full; delete the files that you no longer need."
    own.write_policy("default", {"image": "python", "limits": {"wall_s": 0.2}, "max_limits": {"wall_s": 0.2}})
    own.reload()
    mcp.text_of("reset")
    assert "after 0.2 s; split the work" in advice_of(mcp, "while True: pass")


def test_a_missing_network_is_for_the_user_to_grant(mcp, start_daemon, start_mcp, folder):
    assert "has no network; work with what is in it, or tell the user" in advice_of(mcp, FETCH)
    own = start_daemon({"default": {"image": "python", "network": {"allow": ["listed.invalid:80"]}}})
    (folder / "job.json").write_text(json.dumps({"network": ["listed.invalid:80"]}))
    online = start_mcp(folder / "job.json", socket=own.socket)
    assert "(unlisted.invalid:80); do without them, or ask the user" in advice_of(online, FETCH)
    assert "HTTP proxy" in advice_of(online, "import socket; socket.gethostbyname('listed.invalid')")


def test_a_refusal_is_for_the_user_unless_an_argument_caused_it(mcp, start_mcp):
    assert "user" not in mcp.error_of("run_python", code="", wall_s=1e6)
    greedy = start_mcp("--limit", "memory_mib=999999")
    assert greedy.error_of("run_python", code="").startswith("You cannot change this yourself. Tell the user: ")
    assert "Tell the user: " in start_mcp("--policy", "judge").error_of("run_command", command="true")


def test_the_description_says_whether_magics_work(mcp, start_mcp):
    assert "and ! lines work" in start_mcp("--policy", "data").descriptions()["run_python"]
    assert "need IPython, which it lacks" in mcp.descriptions()["run_python"]
