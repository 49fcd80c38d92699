#!/usr/bin/python3
"""Runs notebooks cell by cell in a session and in ipykernel, on the same image, and compares what each cell gives.

    sudo tools/compare_notebooks.py [--image NAME] [--image-dir DIR] [--env NAME=VALUE] [--verbose] NOTEBOOK...

Both get a copy of the notebook's folder, and no network. The kernel runs outside any cell, under bubblewrap. Fails if
a cell differs in a way that docs/reference/notebooks.md does not give as intended.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from own_daemon import image_root, running_daemon

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(REPOSITORY / "src/clients/python"))
import sandboxd  # noqa: E402

Result = dict[str, Any]

CELL_S = 120
LIMITS = {"wall_s": CELL_S, "memory_mib": 3072, "disk_mib": 1024, "processes": 256}
# As in a cell. A session runs commands with bash.
KERNEL_VARIABLES = {
    **{"PATH": "/usr/local/bin:/usr/bin", "HOME": "/home/sandbox", "LANG": "C.UTF-8", "SHELL": "/bin/bash"},
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMEXPR")},
}
SEED = "__import__('random').seed(0); __import__('numpy').random.seed(0)"
# Addresses, the clock's time and durations.
CHANGING = re.compile(r"0x[0-9a-fA-F]{6,}|\b\d\d:\d\d:\d\d\b|^(CPU times:|Wall time:|.* per loop ).*", re.MULTILINE)
OPAQUE = re.compile(r"<[\w.<>]+( object)?( at 0x\w+)?>|alt\.\w+\(\.\.\.\)")

REPR = "the value's text is repr, not IPython's layout"
DESCRIBED = "the value's text describes the rich form"
MORE_FORMS = "the session adds a form"
SHOWN_ONCE = "the kernel shows a figure twice"
VARIES = "two runs of the kernel differ too"
INTENDED = (REPR, DESCRIBED, MORE_FORMS, SHOWN_ONCE, VARIES)


def cells_of(notebook: Path) -> list[str]:
    cells = json.loads(notebook.read_text())["cells"]
    sources = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    return [source for source in sources if source.strip()]


def run_in_session(socket: str, folder: Path, cells: list[str]) -> list[Result]:
    with sandboxd.Client(socket).session(files={".": folder}) as session:
        return [session.run(source).json for source in [SEED, *cells]][1:]


def run_in_kernel(root: Path, folder: Path, cells: list[str], options: argparse.Namespace) -> list[Result]:
    """The driver starts as root, which can reach the image wherever it is, and then becomes nobody."""
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(folder, f"{scratch}/workspace", symlinks=True)
        shutil.copytree(root / "home", f"{scratch}/home", symlinks=True)
        subprocess.run(["chown", "-hR", "65534:65534", scratch], check=True)
        command = ["bwrap", *(f"--unshare-{kind}" for kind in ("pid", "net", "ipc", "uts")), "--die-with-parent"]
        for entry in root.iterdir():
            how = ["--symlink", str(entry.readlink())] if entry.is_symlink() else ["--ro-bind", str(entry)]
            command += [*how, f"/{entry.name}"]
        command += ["--proc", "/proc", "--dev", "/dev"]
        for path in ("/tmp", "/var/tmp", "/dev/shm"):
            command += ["--perms", "1777", "--tmpfs", path]
        command += ["--bind", f"{scratch}/workspace", "/workspace", "--bind", f"{scratch}/home", "/home"]
        command += ["--dir", "/driver", "--ro-bind", str(options.ipykernel), "/driver/ipykernel"]
        command += ["--ro-bind", str(REPOSITORY / "tools/kernel_driver.py"), "/driver/main.py"]
        command += ["--new-session", "--chdir", "/workspace", "/usr/bin/env", "-i"]
        command += [*(f"{name}={value}" for name, value in KERNEL_VARIABLES.items()), *options.env]
        command += ["python3", "/driver/main.py", str(CELL_S)]
        ran = subprocess.run(command, input=json.dumps([SEED, *cells]), capture_output=True, text=True, check=False)
    if ran.returncode != 0:
        raise SystemExit(f"ipykernel failed in {folder}:\n{ran.stderr}")
    return [json.loads(line) for line in ran.stdout.splitlines()][1:]


def error_of(result: Result) -> str | None:
    """The exception's type, or else how a session's call has failed."""
    error: str = result["exception"]["type"] if result["exception"] else result.get("status", "ok")
    return None if error == "ok" else error


def text_of(result: Result) -> str | None:
    return CHANGING.sub("", result["value"]["data"].get("text/plain", "")) if result["value"] else None


def words_of(text: str) -> list[str]:
    """Some libraries lay out their repr with IPython, if that has been imported."""
    return re.findall(r"[^\s,]+", CHANGING.sub("", text))


def printed(result: Result) -> str:
    return CHANGING.sub("", result["stdout"])


def kinds_of(result: Result, *, with_repeats: bool = True) -> list[set[str]]:
    """The MIME types of the value, if there is one, and then of each display."""
    kinds, pictures = [], set()
    for bundle in filter(None, [result["value"], *result["displays"]]):
        picture = bundle["data"].get("image/png") or bundle["data"].get("text/plain", "")
        is_figure = bundle["data"].get("text/plain", "").startswith("<Figure ")
        if with_repeats or not (is_figure and picture in pictures):
            kinds.append(set(bundle["data"]))
        pictures.add(picture)
    return kinds


def differences(ours: Result, kernel: Result) -> Iterator[str]:
    if error_of(ours) != error_of(kernel):
        yield "error"
    if printed(ours) != printed(kernel):
        yield "stdout"
    if kernel["stderr"] and not ours["stderr"]:
        yield "stderr"
    if text_of(ours) != text_of(kernel):
        if not (ours["value"] and kernel["value"]):
            yield "value"
        elif words_of(text_of(ours) or "") == words_of(kernel.get("repr", "")):
            yield REPR
        else:
            forms = kernel["value"]["data"]
            yield DESCRIBED if len(forms) > 1 and OPAQUE.fullmatch(forms.get("text/plain", "")) else "value"
    shown, expected = kinds_of(ours), kinds_of(kernel)
    if len(shown) < len(expected) and len(shown) == len(once := kinds_of(kernel, with_repeats=False)):
        expected = once
        yield SHOWN_ONCE
    if len(shown) != len(expected) or any(wanted - kinds for kinds, wanted in zip(shown, expected, strict=True)):
        yield "displays"
    elif shown != expected:
        yield MORE_FORMS


def summary(result: Result) -> str:
    kinds = [sorted(each) for each in kinds_of(result)]
    texts = {"value": text_of(result) or "", "stdout": result["stdout"], "stderr": result["stderr"]}
    return f"error={error_of(result)} forms={kinds} " + " ".join(
        f"{key}={text[-400:]!r}" for key, text in texts.items()
    )


def compare(notebook: Path, socket: str, root: Path, options: argparse.Namespace) -> Counter[str]:
    """Prints each cell that differs, and gives the counts."""
    cells = cells_of(notebook)
    ours = run_in_session(socket, notebook.parent, cells)
    kernel = run_in_kernel(root, notebook.parent, cells, options)
    found = [set(differences(*pair)) for pair in zip(ours, kernel, strict=True)]
    if any(kinds & {"value", "stdout"} for kinds in found):
        again = run_in_kernel(root, notebook.parent, cells, options)
        for kinds, first, second in zip(found, kernel, again, strict=True):
            for kind, part_of in (("value", text_of), ("stdout", printed)):
                if kind in kinds and part_of(first) != part_of(second):
                    kinds.remove(kind)
                    kinds.add(VARIES)
    counts = Counter(kind for kinds in found for kind in kinds)
    for number, kinds in enumerate(found):
        if kinds - set(INTENDED) or (options.verbose and (kinds or error_of(kernel[number]))):
            print(f"{notebook.name}, cell {number + 1}: {', '.join(sorted(kinds)) or 'raises in both'}")
            print(f"  source:  {cells[number][:400]!r}")
            print(f"  session: {summary(ours[number])}\n  kernel:  {summary(kernel[number])}")
    counts["notebooks"] = 1
    counts["notebooks with no error in the kernel"] = not any(map(error_of, kernel))
    counts["notebooks with no error in the session"] = not any(map(error_of, ours))
    counts["cells"] = len(cells)
    counts["cells that are the same"] = found.count(set())
    counts["cells that raise in the kernel"] = sum(bool(error_of(result)) for result in kernel)
    counts["cells that differ unintentionally"] = sum(bool(kinds - set(INTENDED)) for kinds in found)
    print(f"{notebook.name}: {counts['cells that differ unintentionally']} of {len(cells)} cells differ", flush=True)
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("notebooks", nargs="+", type=Path, metavar="NOTEBOOK")
    parser.add_argument("--image", default="data", help="with IPython, and all that the data policy preloads")
    parser.add_argument("--image-dir", default=str(REPOSITORY / "build/test-images"), metavar="DIR")
    parser.add_argument("--ipykernel", type=Path, default=REPOSITORY / "build/ipykernel", metavar="DIR")
    parser.add_argument("--env", action="append", default=["PYTHONHASHSEED=0"], metavar="NAME=VALUE", help="for both")
    parser.add_argument("--verbose", action="store_true", help="also print the cells that raise, or differ as intended")
    options = parser.parse_args()
    if not (options.ipykernel / "ipykernel").is_dir():
        parser.error(f"first run: pip install --no-deps --target {options.ipykernel} -r tools/ipykernel.txt")

    policy = json.loads((REPOSITORY / "policies/data.json").read_text())
    policy |= {
        "image": options.image,
        "limits": LIMITS,
        "env": {"set": dict(each.split("=", 1) for each in options.env)},
    }
    root = Path(image_root(options.image_dir, options.image))
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as policies:
        Path(policies, "default.json").write_text(json.dumps(policy))
        with running_daemon(options.image_dir, "--policy-dir", policies) as socket:
            for notebook in options.notebooks:
                counts.update(compare(notebook.resolve(), socket, root, options))
    for what in sorted(counts, key=lambda what: (not what.startswith("notebooks"), not what.startswith("cells"), what)):
        is_kind = not what.startswith(("notebooks", "cells"))
        print(f"{counts[what]:6} {('intended: ' if what in INTENDED else 'differ in: ') * is_kind}{what}")
    return 1 if counts["cells that differ unintentionally"] else 0


if __name__ == "__main__":
    sys.exit(main())
