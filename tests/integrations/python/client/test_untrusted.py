"""What comes out of a cell stays data."""

import ast
import html.parser
from pathlib import Path

import sandboxd

MARKUP = '"><script>alert(1)</script>'


def elements_of(page):
    found = []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(page)
    return found


def test_a_notebook_shows_a_cells_text_and_pictures_but_none_of_its_markup(client):
    code = f"""
import sys
markup = {MARKUP!r}
print(markup)
open("<script>", "w")
display({{"text/html": markup, "image/svg+xml": markup, "image/png": markup, "text/plain": markup}}, raw=True)
display({{"image/png": "AAAA", "text/plain": markup}}, raw=True)
raise ValueError(markup)
"""
    page = client.run(code, outputs=["<*"])._repr_html_()
    elements = elements_of(page)
    assert {tag for tag, _ in elements} == {"div", "b", "pre", "img"}
    assert [given for tag, given in elements if tag == "img"] == [{"src": "data:image/png;base64,AAAA", "alt": MARKUP}]
    assert page.count("&lt;script&gt;") == 5


def test_a_result_is_short_and_holds_no_control_characters_in_a_terminal(client):
    shown = repr(client.run(r"print('\x1b[2J' + 'x' * 100_000)"))
    assert shown.startswith(r"<Result ok stdout='\x1b[2Jxxx")
    assert shown.isprintable()
    assert len(shown) < 600


def test_no_module_of_the_package_can_unpickle_or_evaluate():
    # These read the user's compose file, run sbx and run mini-extra. None gets anything from a cell.
    excused = {"_compose.py": {"yaml"}, "_build.py": {"subprocess"}, "mini_swe_agent.py": {"runpy"}}
    names = set()
    for path in Path(sandboxd.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.Call(func=ast.Name(id=name)) | ast.alias(name=name) | ast.ImportFrom(module=str(name)):
                    names |= set(name.split(".")) - excused.get(path.name, set())
    assert {"json", "smolagents"} <= names
    evaluators = {"eval", "exec", "compile", "__import__", "importlib", "ast", "subprocess", "SafeSerializer"}
    assert not names & {"pickle", "cloudpickle", "dill", "marshal", "shelve", "yaml", "runpy", *evaluators}
