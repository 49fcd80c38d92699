"""tools/compare_notebooks.py, which holds a session against ipykernel."""

import json
import re
import subprocess

from harness import IMAGES, REPOSITORY

OURS = sorted((REPOSITORY / "tests/notebooks").glob("*.ipynb"))
IS_KERNEL = "is_kernel = hasattr(get_ipython(), 'kernel')"
UNLIKE = {
    "error": "assert is_kernel",
    "value": "is_kernel",
    "stdout": "print(is_kernel)",
    "stderr": "import sys\nif is_kernel: print('warning', file=sys.stderr)",
    "displays": "display({'text/html' if is_kernel else 'text/plain': 'a'}, raw=True)",
}


def compare(*notebooks):
    command = [REPOSITORY / "tools/compare_notebooks.py", "--image-dir", IMAGES, *notebooks]
    return subprocess.run(["/usr/bin/python3", "-B", *command], capture_output=True, text=True, check=False)


def test_our_notebooks_give_in_a_session_what_they_give_in_a_kernel():
    ran = compare(*OURS)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    counts = {what: int(count) for count, what in re.findall(r"^ *(\d+) (.*)", ran.stdout, re.MULTILINE)}
    # Only the cells that are meant to raise do. One that failed on both sides would show nothing.
    assert (counts["notebooks"], counts["cells that raise in the kernel"]) == (2, 7)


def test_each_kind_of_difference_is_caught(folder):
    cells = [{"cell_type": "code", "source": source} for source in (IS_KERNEL, *UNLIKE.values())]
    (folder / "unlike.ipynb").write_text(json.dumps({"cells": cells}))
    ran = compare(folder / "unlike.ipynb")
    assert (ran.returncode, re.findall(r", cell \d+: (.*)", ran.stdout)) == (1, list(UNLIKE)), ran.stdout + ran.stderr
