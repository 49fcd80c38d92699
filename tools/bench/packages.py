"""A job whose packages are cached, beside a plain one."""

import time
import zipfile
from pathlib import Path

from .paced import PAUSE_S
from .report import Targets, figure, percentile, print_table
from .service import Service


def write_wheel(folder: Path) -> None:
    folder.mkdir()
    with zipfile.ZipFile(folder / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "ONE = 1")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")


def time_job(service: Service, code: str, packages: list[str]) -> float:
    service.settle()
    time.sleep(PAUSE_S)
    start = time.perf_counter()
    output = service.control.run(code=code, packages=packages)
    elapsed = (time.perf_counter() - start) * 1000
    if output != "1\n":
        raise SystemExit(f"a job printed {output!r}")
    return elapsed


def measure(service: Service, targets: Targets, rounds: int) -> None:
    with_package = ("import tiny; print(tiny.ONE)", ["tiny"])
    first = time_job(service, *with_package)
    pairs = [(time_job(service, "print(1)", []), time_job(service, *with_package)) for _ in range(rounds)]
    plain, cached = (percentile(ms, 0.5) for ms in zip(*pairs, strict=True))
    rows = [
        ["Plain", figure(plain)],
        ["With a cached package", figure(cached)],
        ["The one that installs it", figure(first)],
    ]
    print_table(["A job, paced", "p50, ms"], rows)
    targets.at_most("A job with a cached package, against a plain one", cached / plain, 3)
