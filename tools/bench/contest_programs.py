"""Small programs such as contests get, each with a maker of inputs."""

import io
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from random import Random
from unittest.mock import patch

from .service import Json


@dataclass
class Program:
    code: str
    make_input: Callable[[Random], str]

    def cases(self, count: int) -> list[Json]:
        """The answers are those of this process, which is plain CPython."""
        random = Random(0)
        cases = []
        for _ in range(count):
            stdin = self.make_input(random)
            with patch("sys.stdin", io.StringIO(stdin)), redirect_stdout(io.StringIO()) as stdout:
                exec(self.code, {"__name__": "__main__"})
            cases.append({"stdin": stdin, "expect": stdout.getvalue()})
        return cases


def numbers(random: Random) -> str:
    count = random.randint(5, 100)
    return f"{count}\n{' '.join(str(random.randint(1, 1000)) for _ in range(count))}\n"


def maze(random: Random) -> str:
    size = random.randint(4, 12)
    return f"{size}\n" + "".join("".join(random.choices("....#", k=size)) + "\n" for _ in range(size))


def brackets(random: Random) -> str:
    return "10\n" + "".join("".join(random.choices("()", k=2 * random.randint(1, 10))) + "\n" for _ in range(10))


LARGEST_GAP = """
n = int(input())
a = sorted(map(int, input().split()))
print(max(a[i + 1] - a[i] for i in range(n - 1)))
"""
LONGEST_RISE = """
from bisect import bisect_left
input()
ends = []
for x in map(int, input().split()):
    i = bisect_left(ends, x)
    ends[i:i + 1] = [x]
print(len(ends))
"""
SHORTEST_PATH = """
import sys
from collections import deque

def main():
    n, *grid = sys.stdin.read().split()
    n = int(n)
    steps = {(0, 0): 0}
    queue = deque(steps)
    while queue:
        y, x = queue.popleft()
        for v, u in ((y + 1, x), (y - 1, x), (y, x + 1), (y, x - 1)):
            if 0 <= v < n and 0 <= u < n and grid[v][u] == "." and (v, u) not in steps:
                steps[v, u] = steps[y, x] + 1
                queue.append((v, u))
    print(steps.get((n - 1, n - 1), -1))

if __name__ == "__main__":
    main()
"""
BALANCED = """
import sys
input = sys.stdin.readline
for _ in range(int(input())):
    depth = 0
    for c in input().strip():
        depth += 1 if c == "(" else -1
        if depth < 0:
            break
    print("YES" if depth == 0 else "NO")
"""
CHEAPEST_JOINS = """
import heapq
input()
ropes = list(map(int, input().split()))
heapq.heapify(ropes)
cost = 0
while len(ropes) > 1:
    joined = heapq.heappop(ropes) + heapq.heappop(ropes)
    cost += joined
    heapq.heappush(ropes, joined)
print(cost)
"""
PROGRAMS = [
    Program(LARGEST_GAP, numbers),
    Program(LONGEST_RISE, numbers),
    Program(SHORTEST_PATH, maze),
    Program(BALANCED, brackets),
    Program(CHEAPEST_JOINS, numbers),
]
