#!/usr/bin/python3
"""Runs CPython's regression suite in cells, and again outside on the same image for each module that fails there.

    sudo tools/cpython_suite.py [--isolation TIER] [--logs DIR] [MODULE...]

Fails if a module has a test that fails only inside, and is not listed in docs/reference/compatibility.md. Tables
under a heading that names gVisor count only for that tier.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from own_daemon import BIN, bubblewrap, image_root, run_batch, running_daemon

REPOSITORY = Path(__file__).resolve().parents[1]
MODULE_S = 900
LIMITS = {"wall_s": MODULE_S, "memory_mib": 3072, "disk_mib": 3072, "processes": 1024, "output_kib": 16384}
RUN_SUITE = "import runpy\nif __name__ == '__main__': runpy.run_module('test', run_name='__main__', alter_sys=True)"


def prepare(folder: Path, isolation: str) -> list[str]:
    """Builds the image, and gives the daemon's options."""
    package = "libpython{}.{}-testsuite".format(*sys.version_info)
    (folder / "suite.json").write_text(json.dumps({"debs": [package]}))
    subprocess.run([BIN / "sbx", "image", "build", folder / "suite.json", "--image-dir", folder / "images"], check=True)
    policy = json.loads((REPOSITORY / "policies/default.json").read_text())
    policy |= {"image": "suite", "isolation": isolation, "limits": LIMITS}
    (folder / "policies").mkdir()
    (folder / "policies/default.json").write_text(json.dumps(policy))
    # Many modules mostly sleep.
    (folder / "config.json").write_text(json.dumps({"budget": {"cpus": 3 * (os.cpu_count() or 1)}}))
    return ["--policy-dir", str(folder / "policies"), "--config", str(folder / "config.json")]


def failures_in(output: str, has_failed: bool) -> set[str]:
    """The names of the failed tests, and a mark if the module as a whole failed or skipped itself."""
    if has_failed:
        return {"failed", *re.findall(r"^(?:ERROR|FAIL): (\w+ \([\w.]+\))", output, re.MULTILINE)}
    return {"skipped"} if "1 test skipped" in output else set()


def failures_outside(root: str, module: str) -> set[str]:
    """With no filter, Landlock or cgroup. The namespaces only keep the suite off the host."""
    variables = ["HOME=/tmp", "LANG=C.UTF-8", "PATH=/usr/bin"]
    command = [*bubblewrap(root), "--uid", "1000", "--gid", "1000", "--hostname", "sandbox", "--chdir", "/tmp"]
    command += ["/usr/bin/env", *variables, "timeout", str(MODULE_S), "python3", "-m", "test", "-W", module]
    ran = subprocess.run(command, capture_output=True, check=False, user=65534, group=65534, extra_groups=[])
    return failures_in((ran.stdout + ran.stderr).decode(errors="replace"), ran.returncode != 0)


def listed_modules(isolation: str) -> set[str]:
    sections = re.split(r"^#+ ", (REPOSITORY / "docs/reference/compatibility.md").read_text(), flags=re.MULTILINE)
    text = "".join(each for each in sections if isolation == "gvisor" or "gVisor" not in each.partition("\n")[0])
    first_cells = re.findall(r"^\| (`test_[^|]+)", text, re.MULTILINE)
    return set(re.findall(r"`(test_\w+)`", " ".join(first_cells)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("modules", nargs="*", metavar="MODULE")
    parser.add_argument(
        "--isolation", choices=("namespaces", "gvisor"), default="namespaces", help="of the cells (default: namespaces)"
    )
    parser.add_argument("--logs", type=Path, metavar="DIR", help="where to save the output of modules that fail inside")
    options = parser.parse_args()
    listed = listed_modules(options.isolation)

    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        with running_daemon(f"{folder}/images", *prepare(Path(folder), options.isolation)) as socket:
            (listing,) = run_batch(socket, [{"code": RUN_SUITE, "args": ["--list-tests"]}])
            if listing["status"] != "ok":
                raise SystemExit(f"listing the tests ended as {listing['status']}: {listing['message']}")
            modules = options.modules or listing["stdout"].split()
            results = run_batch(socket, ({"code": RUN_SUITE, "args": ["-W", module]} for module in modules))
        inside = {}
        for module, result in zip(modules, results, strict=True):
            output = result["stdout"] + result["stderr"] + result["message"]
            if failures := failures_in(output, result["status"] != "ok"):
                inside[module] = failures
                if options.logs:
                    options.logs.mkdir(parents=True, exist_ok=True)
                    (options.logs / module).write_text(output)
        root = image_root(f"{folder}/images", "suite")
        only_inside = {module for module, failures in inside.items() if failures - failures_outside(root, module)}

    print(f"{len(modules) - len(inside)} of {len(modules)} modules pass inside")
    for mark, words in (("skipped", "skip themselves outside too:"), ("failed", "fail in the same tests outside:")):
        print(words, *sorted(module for module in set(inside) - only_inside if mark in inside[module]))
    print("fail only inside, as listed:", *sorted(only_inside & listed))
    print("fail only inside, and are not listed:", *sorted(only_inside - listed))
    return 1 if not modules or only_inside - listed else 0


if __name__ == "__main__":
    sys.exit(main())
