"""Measures sandboxd beside its peers, and prints Markdown. docs/internals/performance.md has the method."""

import argparse
import ctypes
import json
import os
import platform
import signal
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from own_daemon import BIN, image_root, running_daemon
from own_fleet import trust_new_key

from . import (
    agreement,
    audit,
    cases,
    cgroups,
    chart,
    environments,
    fleet,
    gateway,
    gvisor,
    humaneval_plus,
    overhead,
    paced,
    packages,
    remote,
    scaling,
    sessions,
    snapshots,
    sustained,
    waiting,
)
from .contestants import CELL_FLOOR, JUDGE, SLOW_PEERS, Arena
from .report import Targets
from .service import Service

PARTS = (
    "footprint",
    "steps",
    "paced",
    "pandas",
    "sustained",
    "cases",
    "lines",
    "humaneval",
    "humaneval-plus",
    "agreement",
    "overhead",
    "scaling",
    "packages",
    "sessions",
    "remote",
    "waiting",
    "gateway",
    "fleet",
    "audit",
    "environments",
    "snapshots",
    "gvisor",
)
DATA_OPTIONS = {"humaneval": "humaneval", "humaneval-plus": "humaneval-plus", "agreement": "humaneval-plus"}
CLONE_NEWNS = 0x20000


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/benchmark", description=__doc__)
    parser.add_argument("--image-dir", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--project", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--humaneval", type=Path, metavar="FILE", help="HumanEval.jsonl.gz, for humaneval and gvisor")
    parser.add_argument(
        "--humaneval-plus", type=Path, metavar="FILE", help="HumanEvalPlus.jsonl.gz, for humaneval-plus and agreement"
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--no-slow-peers", action="store_true", help="only sandboxd, bubblewrap and the floors")
    parser.add_argument(
        "--rounds",
        type=int,
        default=500,
        help="of paced print(1); each pandas job and snapshots get a 25th, environments a 5th, and gvisor a 5th of "
        "what print(1) and pandas get (default: 500)",
    )
    parser.add_argument("--turns", type=int, default=5, help="of sustained work; HumanEval+ gets half (default: 5)")
    parser.add_argument(
        "--time-limit", type=float, default=1, metavar="S", help="the least that a mutant has for an input (default: 1)"
    )
    parser.add_argument(
        "--idle", type=int, default=1000, metavar="N", help="the most idle environments (default: 1000)"
    )
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw paced and sustained print(1) as SVG")
    arguments = parser.parse_args()
    if arguments.rounds < 5:
        parser.error("--rounds must be at least 5")
    if min(arguments.turns, arguments.idle) < 1 or arguments.time_limit <= 0:
        parser.error("--turns, --idle and --time-limit must be above 0")
    lacking = set()
    for part, option in DATA_OPTIONS.items():
        path = getattr(arguments, option.replace("-", "_"))
        if not path and part in (arguments.only or ()):
            parser.error(f"the part {part} needs --{option}")
        elif not path:
            lacking.add(part)
        elif not path.is_file():
            parser.error(f"{path} is not a file")
    arguments.only = set(arguments.only or PARTS) - lacking
    if arguments.chart and not {"paced", "sustained"} <= arguments.only:
        parser.error("--chart needs the parts paced and sustained")
    return arguments


def keep_peers_off_the_host(folder: Path, roots: list[str]) -> None:
    """In a mount namespace of our own, they find no cgroups to change, and cannot write to the images."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS) != 0:
        raise OSError(ctypes.get_errno(), "unshare")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "ro", "none", "/sys/fs/cgroup"], check=True)
    for root in roots:
        subprocess.run(["mount", "--bind", "-o", "ro", root, root], check=True)
    folder.mkdir()
    for name in ("HOME", "XDG_RUNTIME_DIR", "XDG_CACHE_HOME", "XDG_DATA_HOME"):
        os.environ[name] = str(folder)
    os.environ["KERN_NO_SCOPE"] = "1"


def set_up(stack: ExitStack, folder: Path, images: str, left_out: set[str]) -> tuple[Arena, Arena, Arena]:
    policies = {
        name: json.loads((BIN / f"../share/sandboxd/policies/{name}.json").read_text())
        for name in ("default", "data", "judge", "grading")
    }
    packages.write_wheel(folder / "wheels")
    policies["default"]["packages"] = {"allow": ["tiny"], "wheels": str(folder / "wheels")}
    policies |= {f"{name}-fresh": {**policies[name], "start": "fresh"} for name in ("default", "data")}
    (folder / "policies").mkdir()
    for name, policy in policies.items():
        (folder / f"policies/{name}.json").write_text(json.dumps(policy))
    (folder / "config.json").write_text(json.dumps(trust_new_key(folder)))
    options = ["--policy-dir", str(folder / "policies"), "--config", str(folder / "config.json")]
    service = Service(stack.enter_context(running_daemon(images, *options)))
    roots = {name: image_root(images, policies[name]["image"]) for name in ("default", "data", "grading")}
    small_preload = policies["default"]["preload"]
    plain = Arena(service, "default", roots["default"], small_preload, left_out, cgroups.make_branches(stack))
    data = Arena(service, "data", roots["data"], policies["data"]["preload"], left_out | {JUDGE, CELL_FLOOR})
    # The floor's forks would be slower with the large libraries loaded, and its programs need none of them.
    grading = Arena(service, "grading", roots["grading"], small_preload)
    keep_peers_off_the_host(folder / "home", list(roots.values()))
    return plain, data, grading


def use_humaneval_plus(arena: Arena, targets: Targets, arguments: argparse.Namespace) -> None:
    with humaneval_plus.running_evalplus() as evalplus:
        tasks = humaneval_plus.load_tasks(arguments.humaneval_plus)
        if "humaneval-plus" in arguments.only:
            humaneval_plus.measure(arena, targets, evalplus, tasks, max(1, arguments.turns // 2))
        if "agreement" in arguments.only:
            agreement.check(arena, evalplus, tasks, arguments.time_limit)


def describe_host() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    return f"{sustained.CORES} cores of {model}, Linux {platform.release()}"


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the cgroups are removed then too
    targets = Targets()
    print(describe_host(), end="\n\n", flush=True)
    if "audit" in arguments.only:
        audit.measure(arguments.image_dir)
    if "environments" in arguments.only:
        sizes = (arguments.rounds // 5, arguments.turns, arguments.idle)
        environments.measure(arguments.image_dir, arguments.project, targets, *sizes)
    if "snapshots" in arguments.only:
        snapshots.measure(arguments.image_dir, targets, max(1, arguments.rounds // 25), arguments.turns)
    if "gvisor" in arguments.only:
        gvisor.measure(arguments.image_dir, targets, arguments.rounds // 5, arguments.turns, arguments.humaneval)
    if "remote" in arguments.only:
        remote.measure(arguments.image_dir, targets, arguments.rounds)
    if arguments.only - {"audit", "environments", "snapshots", "gvisor", "remote"}:
        measure_on_one_daemon(arguments, targets)
    targets.print()


def measure_on_one_daemon(arguments: argparse.Namespace, targets: Targets) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        left_out = SLOW_PEERS if arguments.no_slow_peers else set()
        plain, data, grading = set_up(stack, folder, arguments.image_dir, left_out)
        if "footprint" in arguments.only:
            scaling.measure_footprint(plain, targets)
        if "steps" in arguments.only:
            paced.measure_steps(plain, arguments.rounds)
        if "paced" in arguments.only:
            latencies = paced.measure(plain, targets, arguments.rounds)
        if "pandas" in arguments.only:
            paced.measure_pandas(data, targets, max(1, arguments.rounds // 25))
        if "sustained" in arguments.only:
            rates = sustained.measure(plain, targets, arguments.turns)
        if "cases" in arguments.only:
            cases.measure(grading, targets, arguments.turns)
        if "lines" in arguments.only:
            cases.measure_lines(grading, targets)
        if "humaneval" in arguments.only:
            sustained.measure_humaneval(plain, targets, arguments.humaneval, arguments.turns)
        if "overhead" in arguments.only:
            overhead.measure(plain, targets)
        if "scaling" in arguments.only:
            scaling.measure_load(plain)
            scaling.measure_bystander(plain)
        if "packages" in arguments.only:
            packages.measure(plain.service, targets, arguments.rounds)
        if "sessions" in arguments.only:
            sessions.measure(plain.service, targets, arguments.rounds)
        if "waiting" in arguments.only:
            waiting.measure(plain.service, targets, arguments.rounds)
        if "gateway" in arguments.only:
            gateway.measure(plain, targets, arguments.turns)
        if "fleet" in arguments.only:
            fleet.measure(plain.service, targets, folder, arguments.turns)
        # Last, since its answers leave this process large, and the other parts fork it.
        if {"humaneval-plus", "agreement"} & arguments.only:
            use_humaneval_plus(grading, targets, arguments)
        if arguments.chart:
            arguments.chart.write_text(chart.draw(data, latencies, rates))


main()
