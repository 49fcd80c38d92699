"""What the shipped images promise in docs/reference/images.md."""

EXTENSION = r"""
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "answer", "42"};
PyMODINIT_FUNC PyInit_answer(void) { return PyModule_Create(&module); }
"""
PROJECT = {
    "project/answer.c": EXTENSION,
    "project/setup.py": "from setuptools import *\nsetup(name='a', ext_modules=[Extension('answer', ['answer.c'])])",
    "project/pyproject.toml": "[build-system]\nrequires = ['setuptools']\nbuild-backend = 'setuptools.build_meta'",
}


def quiet_output(client, code=None, **job):
    result = client.run(code, **job)
    assert (result["status"], result["stderr"]) == ("ok", ""), result
    return result["stdout"]


def shell_output(client, script, **job):
    return quiet_output(client, argv=["bash", "-ec", script], **job)


def test_data_has_an_analysts_libraries_within_the_default_limits(client):
    code = """
import IPython, nbformat, pandas, plotly.express, scipy.stats, seaborn, sympy, xlrd
from sklearn.linear_model import LinearRegression
table = pandas.DataFrame({"x": [1, 2, 3], "y": [2, 4, 6]})
print(LinearRegression().fit(table[["x"]], table["y"]).coef_.round(), scipy.stats.norm.cdf(0), sympy.sqrt(8))
print(seaborn.scatterplot(table, x="x", y="y").get_xlabel(), plotly.express.line(table).data[0].type)
print("<table" in table.style.highlight_max().to_html(), table.to_markdown()[0])
"""
    assert quiet_output(client, code, policy="data") == "[2.] 0.5 2*sqrt(2)\nx scatter\nTrue |\n"


def test_data_writes_and_reads_excel_and_parquet(client):
    code = """
import pandas
table = pandas.DataFrame({"city": ["北京", "Oslo"], "count": [1, 2]})
for engine in "openpyxl", "xlsxwriter":
    table.to_excel("a.xlsx", index=False, engine=engine)
    print(pandas.read_excel("a.xlsx").equals(table))
table.to_parquet("a.parquet")
print(pandas.read_parquet("a.parquet").equals(table))
"""
    assert quiet_output(client, code, policy="data") == "True\n" * 3


def test_data_draws_chinese_japanese_and_korean_labels(client):
    code = """
import matplotlib.pyplot as plt
plt.bar(["北", "南"], [2, 5])
plt.title("销售 銷售 うりあげ 매출", weight="bold")
plt.savefig("a.png")
plt.savefig("a.pdf")
"""
    quiet_output(client, code, policy="data")
    assert "missing from font" in client.run(code.replace("北", "क"), policy="data")["stderr"]


def test_pyarrow_leaves_no_thread_so_any_policy_can_preload_pandas(start_daemon):
    own = start_daemon({"default": {"image": "data", "preload": ["pandas"]}})
    result = own.client.run("import sys; print('pyarrow' in sys.modules)")
    assert (result["stdout"], result["contract"]["start"]) == ("True\n", "warm")


def test_python_makes_a_venv_with_pip_and_starts_without_hooks(client):
    assert "/workspace/venv/" in shell_output(client, "python -m venv venv; venv/bin/pip --version")
    assert shell_output(client, "find /usr/lib /usr/local -name '*.pth'") == ""


def test_agent_builds_a_c_extension_with_cc_and_with_pip_offline(client):
    by_hand = "cc -shared -fPIC $(python3-config --includes) project/answer.c -o answer.so"
    by_pip = "python -m venv venv; . venv/bin/activate; pip install ./project >log 2>&1 || cat log"
    for build in (by_hand, by_pip):
        script = f"{build}; python -c 'import answer; print(answer.__doc__)'"
        assert shell_output(client, script, policy="agent", files=PROJECT) == "42\n"


def test_an_image_has_the_names_that_packages_scripts_would_link(client):
    files = {"a.cpp": '#include <cstdio>\nint main() { std::puts("built"); }'}
    script = "make -s a CXX=c++; ./a; readlink /usr/bin/pager /usr/bin/awk"
    assert shell_output(client, script, policy="agent", files=files) == "built\n/usr/bin/less\nmawk\n"
