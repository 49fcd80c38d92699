"""What the tools of sbx mcp give a model."""

import base64
import json
import re

from harness import REPOSITORY

pytest_plugins = ["mcp_fixtures"]


def test_python_gives_output_displays_value_and_errors(mcp):
    code = "import sys; x = 6; print('out'); print('err', file=sys.stderr); display([x]); x * 7"
    assert mcp.text_of("run_python", code=code) == "out\n[displayed]\n[6]\n[value]\n42\n[stderr]\nerr\n"
    assert "ZeroDivisionError" in mcp.error_of("run_python", code="x / 0")
    assert "raise wall_s" in mcp.error_of("run_python", code="while True: pass", wall_s=0.05)
    assert "variables are gone" in mcp.error_of("run_python", code="import os; os._exit(1)")


def test_a_command_gives_its_output_and_exit_code(mcp):
    said = mcp.error_of("run_command", command="cat; echo {a,b} $PWD; exit 3")
    assert said == "a b /workspace\n[The call exited with code 3.]"


def test_a_policy_without_processes_says_so_beforehand_and_refuses_a_command(mcp, start_mcp):
    judge = start_mcp("--policy", "judge")
    assert "refuses all commands" in judge.descriptions()["run_command"]
    assert "refuses" not in mcp.descriptions()["run_command"]
    assert "allow.subprocess" in judge.error_of("run_command", command="true")


def test_wrong_arguments_are_results_that_the_model_can_act_on(mcp):
    assert "/code is missing" in mcp.error_of("run_python")
    assert 'did you mean "command"' in mcp.error_of("run_command", comand="ls")
    assert "at most 3600" in mcp.error_of("run_python", code="1", wall_s=1e6)
    assert "must be a number" in mcp.error_of("run_python", code="1", wall_s="5")
    assert "must be a string" in mcp.error_of("write_file", path="a", content={"raw": 5})
    assert "No such file" in mcp.error_of("read_file", path="none")


def test_long_output_keeps_its_ends_and_leaves_short_output_whole(start_mcp):
    mcp = start_mcp("--max-output", "1000")
    for count in (1000, 1_000_000):  # the second is past what the daemon keeps
        code = f"import sys; print('<' + '€' * {count} + '>'); sys.stderr.write('e' * 300);"
        pattern = r"(<€+)\n\[\.\.\. (\d+) bytes left out \.\.\.\]\n(€+>\n)\[stderr\]\ne{300}"
        head, left_out, tail = re.fullmatch(pattern, mcp.text_of("run_python", code=code)).groups()
        kept = len((head + tail).encode())
        assert 690 < kept <= 700
        assert kept + int(left_out) == 3 * count + 3
    assert mcp.text_of("run_python", code="print('x' * 999)") == "x" * 999 + "\n"
    assert len(mcp.text_of("run_python", code="display('d' * 9999); 'v' * 9999")) < 1100


def test_a_plot_is_one_image_from_the_call_and_from_its_file(start_mcp):
    mcp = start_mcp("--policy", "data")
    code = "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.savefig('a.jpg'); plt.gcf()"
    (image,) = mcp.use("run_python", code=code)["content"]
    assert (image["mimeType"], base64.b64decode(image["data"], validate=True)[:4]) == ("image/png", b"\x89PNG")
    (image,) = mcp.use("read_file", path="a.jpg")["content"]
    assert (image["mimeType"], base64.b64decode(image["data"])[-2:]) == ("image/jpeg", b"\xff\xd9")


def test_images_are_bounded_and_what_only_claims_to_be_one_is_left_out(mcp):
    setup = """
import base64
def show(data): display({'image/png': base64.encodebytes(data).decode()}, raw=True)
PNG = b'\\x89PNG\\r\\n\\x1a\\n'
"""
    mcp.use("run_python", code=setup)
    remark, *images = mcp.use("run_python", code="for n in range(10): show(PNG + bytes([n]) * 99)")["content"]
    assert "displays left out: 2" in remark["text"]
    assert [base64.b64decode(image["data"], validate=True)[-1] for image in images] == list(range(8))
    large = "data = PNG + bytes(3 << 20); open('big.png', 'wb').write(data); show(data)"
    assert "displays left out: 1" in mcp.text_of("run_python", code=large)
    assert "smaller copy" in mcp.error_of("read_file", path="big.png")
    assert "neither text nor a picture" in mcp.text_of("run_python", code="show(b'<script>')")


def test_a_file_comes_back_exactly_page_by_page(start_mcp):
    mcp = start_mcp("--max-output", "100")
    text = "\ufeff" + "a€\r\n😀" * 40
    assert mcp.text_of("write_file", path="a b/c", content=text) == 'Wrote 403 bytes to "a b/c".'
    pages = [mcp.text_of("read_file", path="a b/c").split("|")]
    while len(pages[-1]) == 2:
        offset = int(re.search(r"offset (\d+)", pages[-1][1])[1])
        pages.append(mcp.text_of("read_file", path="a b/c", offset=offset).split("|"))
    assert ("".join(page[0] for page in pages), len(pages)) == (text, 5)


def test_read_file_says_what_it_found_in_place_of_text(start_mcp):
    mcp = start_mcp("--max-output", "100")
    mcp.text_of("run_command", command=r"printf 'a\0' >binary; printf 'caf\351' >latin; touch empty; mkdir many")
    assert mcp.text_of("read_file", path=".") == "binary\nempty\nlatin\nmany/\n"
    assert "neither UTF-8 text nor a picture" in mcp.error_of("read_file", path="binary")
    assert mcp.text_of("read_file", path="latin").startswith("caf\ufffd|[bytes that are not UTF-8")
    assert "has 0 bytes" in mcp.text_of("read_file", path="empty")
    mcp.text_of("run_command", command="touch many/{100..199}")
    assert mcp.text_of("read_file", path="many").endswith("124\n[and 75 more]")


def test_paths_are_the_sandboxs_and_never_the_hosts(start_mcp, secret, folder):
    mcp = start_mcp(cwd=folder)
    for path in (secret.name, str(secret)):
        assert "No such file" in mcp.error_of("read_file", path=path)
        mcp.text_of("write_file", path=path, content="changed")
    assert (list(folder.iterdir()), secret.read_text()) == ([secret], "hush")


def test_reset_starts_again_from_the_job_file(start_mcp, folder, daemon):
    (folder / "big").write_bytes(b"x" * (20 << 20))  # so large that it goes as an upload
    (folder / "job.json").write_text(json.dumps({"files": {"big": {"path": "big"}}}))
    mcp = start_mcp(folder / "job.json")
    assert "tell the user" not in mcp.descriptions()["reset"]
    mcp.text_of("run_python", code="import os; x = 1; os.rename('big', 'moved')")
    sessions = len(daemon.client.call("session.list")["sessions"])
    mcp.text_of("reset")
    assert mcp.text_of("run_command", command="wc -c *") == f"{20 << 20} big\n"
    assert "NameError" in mcp.error_of("run_python", code="x")
    assert len(daemon.client.call("session.list")["sessions"]) == sessions


def test_the_descriptions_name_the_packages_that_are_installed(start_mcp, mcp):
    data = start_mcp("--policy", "data")
    description = data.descriptions()["run_python"]
    code = "import importlib.metadata as m, platform; print(platform.python_version(), m.version('pandas'))"
    python, pandas = data.text_of("run_python", code=code).split()
    assert f"Python {python} " in description
    assert f"pandas=={pandas}" in description
    assert "Count on no other package" in mcp.descriptions()["run_python"]


def test_the_descriptions_state_what_the_job_is_granted(start_mcp, start_daemon, folder, secret, mcp):
    host = "api.example.com:443"
    (folder / "sales").mkdir()
    policy = {
        "image": "python",
        "limits": {"wall_s": 7, "disk_mib": 33},
        "max_limits": {"wall_s": 70, "memory_mib": 999},
        "session": {"idle_s": 55},
        "datasets": {"sales": {"path": str(folder / "sales")}},
        "network": {"allow": [host, "unasked.example.com:443"]},
        "secrets": {"api": {"file": str(secret), "env": "API_TOKEN", "hosts": [host]}},
    }
    secret.chmod(0o600)
    own = start_daemon({"default": policy})
    (folder / "job.json").write_text(json.dumps({"datasets": ["sales"], "network": [host], "secrets": ["api"]}))
    descriptions = start_mcp(folder / "job.json", "--limit", "memory_mib=777", socket=own.socket).descriptions()
    for tool in ("run_python", "run_command"):
        for fact in ("after 7 s", "up to 70", "777 MiB of memory", "33 MiB of disk", "$API_TOKEN", "/data/sales"):
            assert fact in descriptions[tool]
        assert f"proxy, already set, to: {host}." in descriptions[tool]
        assert "no network" in mcp.descriptions()[tool]
    assert "55 s without a call" in descriptions["reset"]


def test_the_docs_list_each_tool_with_its_arguments(mcp):
    page = (REPOSITORY / "docs/reference/mcp.md").read_text()
    for tool in mcp.call("tools/list")["tools"]:
        schema = tool["inputSchema"]
        assert schema["properties"].pop("sandbox")["type"] == "string"
        names = [f"`{name}{'' if name in schema['required'] else '?'}`" for name in schema["properties"]]
        assert f"| `{tool['name']}` | {', '.join(names)} |".replace("|  |", "| |") in page


def test_an_error_has_its_cause_for_the_clients_program(mcp, start_mcp, folder):
    def cause_of(client, tool, **arguments):
        return client.use(tool, **arguments)["_meta"].get("sandboxd/cause")

    assert cause_of(mcp, "read_file", path="missing") == "file_error"
    assert cause_of(mcp, "run_python", code="while True: pass", wall_s=0.05) == "wall_s"
    assert cause_of(mcp, "run_python", code="", wall_s=1e6) == "over_ceiling"
    assert cause_of(mcp, "run_python", cod="") == "unknown_field"
    assert cause_of(mcp, "read_file", path=".") is None
    assert cause_of(start_mcp(socket=folder / "none"), "run_python", code="") == "daemon_unreachable"
