#!/usr/bin/python3
"""Runs jobs, cases, sessions, environments, snapshots and faults through one daemon.

Fails if work ends wrongly, or if what the daemon holds between rounds grows. It needs the images python and debian.

sudo tools/soak.py [--jobs 1000000] [--rounds 14]
"""

import argparse
import sys
import time
from collections import Counter
from contextlib import closing

from bench.report import print_table
from soaking.daemon import Client, soak_daemon, verify_audit_log
from soaking.faults import FAULTS, WRONG, strike
from soaking.holdings import Sample, come_to_rest, grown, take_sample
from soaking.work import Tally, total, work_until


def figure(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.1f}"


def report(samples: list[Sample], tally: Tally, seconds: float) -> None:
    rows = []
    for name in samples[0]:
        values = [sample[name] for sample in samples]
        rows.append([name, *map(figure, (values[0], values[len(values) // 2], values[-1], max(values)))])
    print()
    print_table(["At rest", "Start", "Middle", "End", "Most"], rows)
    print_table(["Work", "Count"], [[name, figure(count)] for name, count in sorted(tally.items())])
    print(f"{total(tally):,} jobs and cases in {seconds / 60:.1f} minutes. The start is after the first round.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--image-dir", default="/var/lib/sandboxd/images")
    parser.add_argument("--jobs", type=int, default=1_000_000, help="jobs and cases in all; each case counts as one")
    parser.add_argument("--rounds", type=int, default=2 * len(FAULTS), help="each has a fault, work, and a sample")
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("--rounds must be 2 or more, since the first round gives what the others are compared with")

    start = time.monotonic()
    samples: list[Sample] = []
    tally: Tally = Counter()
    with soak_daemon(options.image_dir) as (service, state), closing(Client(service.path)) as client:
        for number in range(1, options.rounds + 1):
            fault = FAULTS[(number - 1) % len(FAULTS)]
            print(f"Round {number}, with {fault.name}:", end=" ", flush=True)
            tally.update(strike(service, client, fault))
            work_until(service.path, tally, options.jobs * number // options.rounds)
            come_to_rest(service, client)
            samples.append(take_sample(service, state))
            holdings = " ".join(map(figure, samples[-1].values()))
            print(f"{total(tally):,} done in {time.monotonic() - start:.0f} s; holds {holdings}", flush=True)
        tally["Audit events pruned"] = verify_audit_log(state)
    report(samples, tally, time.monotonic() - start)
    names = grown(samples)
    print("Grew:", "; ".join(names) or "nothing")
    print("Ended wrongly:", tally[WRONG] or "nothing")
    return 1 if names or tally[WRONG] else 0


if __name__ == "__main__":
    sys.exit(main())
