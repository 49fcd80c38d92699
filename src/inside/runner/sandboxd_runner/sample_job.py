"""What every rehearsal runs. It does a little of what most jobs do, and leaves no output or file."""

import os


def squares(count: int) -> dict[str, list[float]]:
    return {f"n{n}": [n * n, n / 2] for n in range(count) if not n % 2}


print(end="", flush=True)
with open(os.devnull, "w", buffering=1) as nowhere:
    print(len(squares(4)), "squares:", sorted(squares(4).items()), file=nowhere)
