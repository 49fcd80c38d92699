"""The commands in the README and the guides work as printed, and the manual's links lead somewhere."""

import re
from pathlib import Path

import pytest
from harness import REPOSITORY
from manual import FENCE, PageIsWrong, matches, run_page

DOCS = REPOSITORY / "docs"
GUIDES = sorted(set(DOCS.glob("guides/*.md")) - {DOCS / "guides/concepts.md"})


def page_to_run(path):
    marks = [pytest.mark.tiers] if "<!-- needs gVisor -->" in path.read_text() else []
    return pytest.param(path, id=path.stem, marks=marks)


@pytest.mark.parametrize("path", [page_to_run(path) for path in (REPOSITORY / "README.md", *GUIDES)])
def test_a_page_works_as_printed(path, folder):
    run_page(path.read_text(), folder)


def test_blocks_share_their_state_and_leave_the_host_alone(folder):
    page = f"""
<!-- file: /etc/{folder.name}/code.py -->
```python
print(6 * 7)
```
```sh
export answer=$(sudo sbx run /etc/{folder.name}/code.py)
sleep 100 &
```
```console
$ cat <<END |
$answer
END
  tr 4 \\
  5
52
$ sudo sbx run -c 'exit(3)'   # exits with 3
```
<!-- not run: it would fail -->
```sh
false
```
```python
import os, sandboxd
result = sandboxd.Client().run("print(%s + 1)" % os.environ["answer"])
```
```python
print(result.stdout)
```
```text
43
```
"""
    run_page(page, folder)
    assert not Path("/etc", folder.name).exists()


WRONG_PAGES = {
    "output": ("```console\n$ sbx run -c 'print(6 * 7)'\n41\n```", "the page expects:\n41"),
    "status": ("```console\n$ sbx run -c 'exit(3)'\n```", "exited with 3, not 0"),
    "sh": ("```sh\nsleep 100 &\nfalse\ntrue\n```", "exited with 1, not 0"),
    "python": ("```python\n1 / 0\n```", "ZeroDivisionError"),
    "python's output": ("```python\nprint(1)\n```\nIt prints:\n```text\n2\n```", "the page expects:\n2"),
    "unbuilt image": ("```sh\nsbx run --policy agent -c pass\n```", "image build agent"),
    "language": ("```bash\ntrue\n```", "not 'bash'"),
    "empty": ("Only prose.", "nothing to run"),
}


@pytest.mark.parametrize(("page", "complaint"), WRONG_PAGES.values(), ids=WRONG_PAGES)
def test_a_wrong_page_fails(page, complaint, folder):
    with pytest.raises(PageIsWrong, match=complaint):
        run_page(page, folder)


def test_wildcards_stand_for_no_more_than_they_say():
    assert matches("a ... d\n...\nz", "a  b c d\n1\n2\nz\n")
    assert not matches("a ... d", "a b\nc d\n")
    assert not matches("a", "a\nb\n")
    assert not matches("", "a\n")
    assert matches("took 1.5 ms", "took 20 ms", figures_vary=True)
    assert not matches("took 1.5 ms", "took 20 ms")
    assert not matches("took 1.5 ms", "took no ms", figures_vary=True)


def prose_of(path):
    return FENCE.sub("", path.read_text())


def links_of(path):
    """Each relative link, as the file that it names and its anchor."""
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose_of(path)))
    parts = (target.partition("#") for target in targets if not re.match(r"[a-z]+:", target))
    return [((path.parent / name).resolve() if name else path, anchor) for name, _, anchor in parts]


def anchors_of(path):
    """As GitHub makes them of the headings."""
    anchors = []
    for heading in re.findall(r"^#+ (.*)", prose_of(path), re.MULTILINE):
        anchors.append(re.sub(r"[^\w -]", "", re.sub(r"\]\([^)]*\)", "", heading).lower()).replace(" ", "-"))
    return {*anchors, *(f"{anchor}-{n}" for anchor in anchors for n in range(1, anchors.count(anchor)))}


def test_every_link_leads_to_a_file_and_a_heading():
    links = [(page, *link) for page in (REPOSITORY / "README.md", *DOCS.glob("**/*.md")) for link in links_of(page)]
    assert any(anchor for _, _, anchor in links)
    broken = [
        f"{page.relative_to(REPOSITORY)}: {target.name}#{anchor}"
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert not broken, "\n".join(broken)


def test_the_index_links_every_page():
    index = DOCS / "README.md"
    assert set(DOCS.glob("**/*.md")) - {index} - {target for target, _ in links_of(index)} == set()
