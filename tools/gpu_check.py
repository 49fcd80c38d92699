#!/usr/bin/python3
"""The check on a real GPU: a CUDA kernel and a product in torch, each in a cell and on the host."""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
KERNEL = (REPOSITORY / "src/commands/cli/cuda_check.py").read_text()
# Prints the seconds of 50 products, once the first has been checked against the CPU's.
PRODUCT = """
import time, torch
torch.manual_seed(0)
matrix = torch.randn(4096, 4096)
on_gpu = matrix.cuda()
torch.testing.assert_close((on_gpu @ on_gpu)[:8].cpu(), matrix[:8] @ matrix, rtol=1e-2, atol=0.5)
start = time.perf_counter()
for _ in range(50):
    on_gpu @ on_gpu
torch.cuda.synchronize()
print(time.perf_counter() - start)
"""


def output_of(command: list[str]) -> str:
    ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if ended.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{ended.stdout}{ended.stderr}")
    return ended.stdout


def seconds_in_cell(options: argparse.Namespace, code: str) -> float:
    command = [options.sbx, "run", "--json", "--policy", options.policy, "--gpus", "1", "-c", code]
    result = json.loads(output_of(command))
    if result["denials"]:
        print(f"The cell was refused: {result['denials']}", file=sys.stderr)
    return float(result["stdout"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="It uses the daemon at $SANDBOXD_SOCKET.")
    parser.add_argument("--policy", default="gpu", help="one that grants GPUs, and whose image has torch")
    parser.add_argument("--python", default=sys.executable, help="the host's interpreter, with the same torch")
    parser.add_argument("--sbx", default=str(REPOSITORY / "build/bin/sbx"))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-torch", action="store_true", help="run only the kernel")
    options = parser.parse_args()
    programs = {"Start CUDA and run a kernel": KERNEL}
    if not options.no_torch:
        programs["50 products of 4096 x 4096 in torch"] = PRODUCT
    print("| Median of the rounds | Cell, ms | Host, ms | Ratio |\n| --- | --- | --- | --- |")
    for name, code in programs.items():
        rounds = [
            (seconds_in_cell(options, code), float(output_of([options.python, "-c", code])))
            for _ in range(options.rounds)
        ]
        in_cell, on_host = (statistics.median(times) * 1000 for times in zip(*rounds, strict=True))
        print(f"| {name} | {in_cell:.1f} | {on_host:.1f} | {in_cell / on_host:.2f} |")


if __name__ == "__main__":
    main()
