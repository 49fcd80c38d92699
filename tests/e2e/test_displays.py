"""MIME bundles, from jobs and from sessions."""

import base64

import pytest
from harness import hit_besides_cpus

RICH = """
class Rich:
    def __repr__(self): return 'plain'
    def _repr_html_(self): return '<b>é</b>'
    def _repr_png_(self): return b'\\x89PNG', {'width': 1}
    def _repr_json_(self): return {'a': [1]}
    def _repr_latex_(self): raise ValueError
    def _repr_svg_(self): return None
    def _repr_mimebundle_(self, include, exclude): return {'text/markdown': '*m*'}
"""
FORMS = {
    "text/plain": "plain",
    "text/html": "<b>é</b>",
    "text/markdown": "*m*",
    "image/png": "iVBORw==",
    "application/json": {"a": [1]},
}
PYPLOT = "import matplotlib.pyplot as plt\n"


def images_in(result):
    assert result["status"] == "ok", result
    images = [base64.b64decode(display["data"]["image/png"]) for display in result["displays"]]
    assert all(image.startswith(b"\x89PNG") for image in images)
    return images


@pytest.mark.parametrize("policy", ["default", "judge"])
def test_a_job_displays_each_form_of_an_object(client, policy):
    result = client.run(RICH + "display(Rich(), Rich)\ndisplay({'text/x-own': 'raw'}, raw=True)", policy=policy)
    assert [display["data"] for display in result["displays"]] == [
        FORMS,
        {"text/plain": "<class '__main__.Rich'>"},
        {"text/x-own": "raw"},
    ]
    failure = "Rich._repr_latex_ failed, so that form is not displayed: ValueError()\n"
    assert (result["stdout"], result["stderr"]) == ("", failure)


def test_a_session_s_value_has_each_form_too(session):
    result = session.run(RICH + "display(1)\nRich()")
    assert (result["value"], result["displays"]) == ({"data": FORMS}, [{"data": {"text/plain": "1"}}])
    assert session.run("2")["displays"] == []


def test_a_child_process_prints_what_it_displays(client):
    result = client.run("import os\nif os.fork(): os.wait()\nelse: display('child')")
    assert (result["stdout"], result["displays"]) == ("'child'\n", [])


def test_displays_and_files_share_the_limit_on_artifacts(client):
    code = "open('f', 'w').write('x' * 600_000)\nfor n in (600_000, 600_000, 5): display('x' * n)\nraise KeyError"
    result = client.run(code, outputs=["f"], limits={"artifacts_mib": 1})
    assert [len(display["data"]["text/plain"]) for display in result["displays"]] == [600_002, 7]
    assert result["skipped"] == [{"path": "display 2", "reason": "over_limit"}, {"path": "f", "reason": "over_limit"}]
    assert (hit_besides_cpus(result), result["exception"]["type"]) == (["artifacts_mib"], "KeyError")


def test_a_display_that_would_not_fit_in_a_message_is_skipped(client):
    result = client.run("display({'text/plain': '\\0' * (11 << 20)}, raw=True)", limits={"output_kib": 0})
    assert (result["displays"], result["skipped"]) == ([], [{"path": "display 1", "reason": "over_limit"}])


@pytest.mark.parametrize("job", [{}, {"env": {"MPLBACKEND": "agg"}}], ids=["preloaded", "imported"])
def test_a_job_shows_its_figures(client, job):
    code = "import matplotlib; matplotlib.use('Agg')\n" + PYPLOT
    code += "plt.plot([1, 2]); plt.show(); plt.plot([1, 2]); plt.show(); plt.savefig('a.png', bbox_inches='tight')\n"
    result = client.run(code + "plt.plot([3, 1])", policy="data", outputs=["a.png"], **job)
    first, second = images_in(result)
    assert first == second == base64.b64decode(result["artifacts"][0]["content"]["base64"])
    assert result["stderr"] == ""


def test_a_session_shows_tables_and_the_figures_left_open(open_session):
    session = open_session(policy="data")
    table = session.run("import pandas\npandas.DataFrame({'price': [1.5]})")["value"]["data"]
    assert "<th>price</th>" in table["text/html"] and table["text/plain"] == "   price\n0    1.5"
    assert len(images_in(session.run(PYPLOT + "plt.figure(figsize=(1, 1)); plt.figure(figsize=(2, 1));"))) == 2
    result = session.run("plt.figure(figsize=(1, 1))")
    assert "image/png" in result["value"]["data"] and result["displays"] == []
    assert session.value_of("plt.get_fignums()") == "[]"
