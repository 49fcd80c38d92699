"""Magics, what libraries display, and fonts. test_compare_notebooks.py holds many more cells against a kernel."""

import pytest
from harness import SLOWNESS, eventually

BRIEF_S = 0.2 * SLOWNESS
PLOTLY = "application/vnd.plotly.v1+json"
BARS = """
import plotly.graph_objects as go
bars = go.Figure(go.Bar(x=['a', 'b'], y=[1, 2], name='sold'), layout={'title': 'Sales', 'xaxis_title': 'item'})
"""
BARS_IN_WORDS = "A plotly figure titled 'Sales'\nxaxis: item\ntrace: bar 'sold': 2 values"
THROUGH_IPYTHON = """
from IPython.display import HTML, Markdown, clear_output, display
handle = display(Markdown('**a**'), display_id=True)
clear_output()
handle.update(HTML('<style>b {}</style><table><tr><th>x</th><td>1 &lt; 2</td></tr></table>'))
"""


@pytest.fixture(scope="module")
def shared(daemon):
    """A session in which IPython has started."""
    client = daemon.connect()
    session = client.open(policy="data")
    session.value_of("%pwd")
    yield session
    session.close()
    client.close()


def forms_in(result):
    assert (result["status"], result["stderr"]) == ("ok", ""), result
    return [display["data"] for display in result["displays"]]


def check_shown_through_ipython(result):
    first, second = forms_in(result)
    assert first == {"text/markdown": "**a**", "text/plain": "**a**"}
    assert (set(second), second["text/plain"]) == ({"text/html", "text/plain"}, "x | 1 < 2")


def test_ipython_starts_only_for_a_call_that_needs_it_and_leaves_no_trace(open_session):
    session = open_session(policy="data", files={"token.py": "raise SystemExit(9)", "cmd.py": "raise SystemExit(9)"})
    session.value_of("import os, pandas, sys, threading\nIn = 'mine'\npandas.DataFrame({'a': [1]})")
    assert session.run("x = 1 +")["exception"]["type"] == "SyntaxError"
    assert session.value_of("'IPython' in sys.modules") == "False"
    assert session.run("%%bash\necho hi")["stdout"] == "hi\n"
    assert (
        session.value_of("_, In, int, sorted(os.listdir())") == "(False, 'mine', <class 'int'>, ['cmd.py', 'token.py'])"
    )
    eventually(lambda: session.value_of("threading.active_count()") == "1")
    assert session.run("!find /tmp /var/tmp ~ -name '*.sqlite*'")["stdout"] == ""


@pytest.mark.parametrize(
    "code", ["%matplotlib inline", "x = !ls", "%%bash\necho it's", "pip install x", "get_ipython()"]
)
def test_without_ipython_the_error_names_the_cure(session, code):
    assert "needs IPython, which this session's image lacks. Write it as" in session.run(code)["exception"]["message"]


def test_without_ipython_other_errors_are_as_python_has_them(session):
    assert session.run("x = (1\n     % 2) +")["exception"]["message"] == "invalid syntax (<call-1>, line 2)"
    assert session.run("pwd")["exception"]["message"] == "name 'pwd' is not defined"


@pytest.mark.parametrize(
    ("code", "kind", "line"),
    [
        ("\n\nx = 1\n1 +", "SyntaxError", 4),
        ("\n\n!true\n1 +", "SyntaxError", 4),
        ("\n!true\nif 1:\n    a\n  b", "IndentationError", 5),
        ("\n!true\n1 / 0", "ZeroDivisionError", 3),
        ("%no_such_magic", "UsageError", 1),
    ],
)
def test_an_error_beside_a_magic_has_its_own_line(shared, code, kind, line):
    result = shared.run(code)
    assert (result["status"], result["exception"]["type"]) == ("error", kind)
    (place,) = (text for text in result["stderr"].splitlines() if text.startswith("  File "))
    assert place.startswith('  File "<call-') and place.split(", ")[1] == f"line {line}"


def test_an_error_that_a_magic_catches_still_fails_the_call(shared):
    shared.value_of("%%writefile broken.py\nraise KeyError('lost')")
    for code in ("%run broken.py", "%%capture\nraise KeyError('lost')"):
        result = shared.run(code)
        assert (result["status"], result["exception"]["type"]) == ("error", "KeyError")
        assert result["stderr"].count("KeyError: 'lost'") == 1
    assert shared.value_of("1") == "1"


@pytest.mark.parametrize("code", ["!sleep 25", "x = !sleep 25", "%time time.sleep(25)", "%run sleeps.py"])
def test_a_timeout_stops_the_whole_call_and_keeps_the_state(shared, code):
    shared.value_of("import time\n!echo 'import time; time.sleep(25)' >sleeps.py")
    result = shared.run(f"{code}\nprint('went on')", wall_s=BRIEF_S)
    assert (result["status"], result["state_kept"]) == ("timeout", True)
    assert result["exception"]["type"] == "KeyboardInterrupt" and "went on" not in result["stdout"]


def test_spawned_workers_find_what_a_magic_defined(shared):
    shared.value_of("%reset -f")
    shared.value_of("%%time\nimport multiprocessing\ndef double(n): return 2 * n")
    code = "!true\nwith multiprocessing.get_context('spawn').Pool(1) as pool: got = pool.map(double, [4])\ngot"
    assert shared.value_of(code) == "[8]"


def test_a_magic_can_call_a_tool(shared, client):
    session = type(shared)(client, shared.id)
    request = session.send("session.run", code="%time price('tea')", tools=["price"])
    session.call("session.reply", call=client.await_notification("session.call")["call"], value=3)
    assert client.answer(request)["value"] == {"data": {"text/plain": "3"}}


def test_help_and_commands_are_plain_text(shared):
    shared.value_of("def half(n):\n    'Halve it.'\n    return n / 2\n!mkdir -p folder")
    printed = shared.run("half??\n%ls")["stdout"]
    assert "return n / 2\n" in printed and "folder/\n" in printed and "\x1b" not in printed and "\r" not in printed


def test_each_expression_can_be_displayed(shared):
    shared.value_of("%config InteractiveShell.ast_node_interactivity = 'all'")
    result = shared.run("1\n2")
    shared.value_of("%config InteractiveShell.ast_node_interactivity = 'last_expr'")
    assert (forms_in(result), result["value"]["data"]) == ([{"text/plain": "1"}], {"text/plain": "2"})


def test_a_session_displays_through_ipython(shared):
    check_shown_through_ipython(shared.run(THROUGH_IPYTHON))


def test_a_job_displays_through_ipython_and_is_still_no_notebook(client):
    code = "import IPython, sys\nprint(IPython.get_ipython(), hasattr(sys, 'ps1'), '__IPYTHON__' in dir(__builtins__))"
    result = client.run(THROUGH_IPYTHON + code, policy="data")
    check_shown_through_ipython(result)
    assert result["stdout"] == "None False False\n"


def test_a_policy_can_preload_ipython(start_daemon):
    own = start_daemon({"default": {"image": "data", "preload": ["IPython.display"]}})
    check_shown_through_ipython(own.client.run(THROUGH_IPYTHON))
    session = own.client.open()
    assert session.value_of("import IPython; IPython.get_ipython().user_ns is globals()") == "True"
    check_shown_through_ipython(session.run(THROUGH_IPYTHON))


def test_a_plotly_figure_is_described_and_brings_no_script(shared):
    shown = forms_in(shared.run(BARS + "bars.show()\nbars.show('notebook')\nbars"))
    assert [(set(forms), forms["text/plain"]) for forms in shown] == [({PLOTLY, "text/plain"}, BARS_IN_WORDS)] * 3
    assert shown[0][PLOTLY]["data"][0]["y"] == [1, 2]


def test_plotly_and_pillow_show_in_a_job_that_cannot_import_ipython(client):
    code = "import sys; sys.modules['IPython'] = None\n" + BARS + "bars.show()\n"
    code += "import PIL.Image; PIL.Image.new('RGB', (1, 1)).show()"
    bars, picture = forms_in(client.run(code, policy="data"))
    assert bars["text/plain"] == BARS_IN_WORDS and picture["image/png"].startswith("iVBOR")


def test_json_that_has_no_room_is_named_and_each_call_has_its_own(session):
    for _ in range(2):
        first, second = forms_in(session.run("display(*[{'application/json': ['x' * (3 << 20)]}] * 2, raw=True)"))
        assert list(first) == ["application/json"] and list(second) == ["text/plain"]
        assert second["text/plain"].startswith("[application/json is left out: it has 3145732 bytes")
    assert forms_in(session.run("display({'application/json': [float('nan')]}, raw=True)")) == [
        {"application/json": [None]}
    ]


def test_a_figure_that_changes_after_its_display_is_shown_again(shared):
    code = "import matplotlib.pyplot as plt\nfigure = plt.figure(figsize=(1, 1))\nfigure.gca()\ndisplay(figure)\n"
    assert [len(forms_in(shared.run(code + more))) for more in ("", "plt.plot([1, 2]);")] == [1, 2]


@pytest.mark.parametrize(
    "setting",
    [
        "import seaborn; seaborn.set_theme()",
        "plt.style.use(['default', 'ggplot'])",
        "plt.rcParams['font.sans-serif'] = ['SimHei']",
        "plt.rcParams['font.family'] = 'serif'",
    ],
)
def test_chinese_japanese_and_korean_labels_have_their_glyphs(shared, setting):
    code = f"import matplotlib.pyplot as plt\nwith plt.rc_context():\n    {setting}\n"
    code += "    plt.figure(figsize=(1, 1)); plt.title('北京 ひらがな 한국'); plt.plot([-1, 1])\n"
    code += "    plt.xlabel('面积 $m^2$'); plt.show()"
    assert len(forms_in(shared.run(code))) == 1


def test_a_glyph_that_no_font_has_is_warned_of(shared):
    code = "import matplotlib.pyplot as plt; plt.figure(figsize=(1, 1)); plt.title('\\U00013000');"
    assert "missing from" in shared.run(code)["stderr"]
