"""From a completion and its tests to a number."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

from .._address import Address, FilePath, Sockets
from .._blocking import Client
from .._client import AsyncClient
from .._job import Case, Grading, Limits
from .._result import Result
from .._runtime import complete
from ._program import code_in, job_code
from ._tests import Tests, read_tests

WALL_S = 6
MEMORY_MIB = 1024
THREADS = 64

# Calls that share a client share its bound on connections.
_async_clients: dict[tuple[Address, ...], AsyncClient] = {}


class Options(TypedDict, total=False):
    """The arguments of `Grader`."""

    fraction: bool
    policy: str
    limits: Limits | None
    grading: Grading | None
    socket: Sockets | None
    token: str | None
    ca_file: FilePath | None


class Grader:
    """Gives 1 to a completion whose code passes all its tests, and otherwise 0, or with `fraction` the share passed.

    Broken tests, and anything else that is not the completion's doing, raise a SandboxdError.
    """

    def __init__(
        self,
        *,
        fraction: bool = False,
        policy: str = "grading",
        limits: Limits | None = None,
        grading: Grading | None = None,
        socket: Sockets | None = None,
        token: str | None = None,
        ca_file: FilePath | None = None,
    ) -> None:
        self._fraction = fraction
        self._policy = policy
        self._limits: Limits = {"wall_s": WALL_S, "memory_mib": MEMORY_MIB, **(limits or {})}
        self._limits.setdefault("stack_mib", self._limits["memory_mib"])
        self._grading: Grading = {"stop_at_failure": not fraction, **(grading or {})}
        self._socket = socket
        self._token = token
        self._ca_file = ca_file

    def score(self, completion: str, tests: object) -> float:
        """`tests` has `inputs`, `outputs` and perhaps `fn_name`, as a dict or as JSON text."""
        return self._score_blocking(completion, read_tests(tests))

    async def score_async(self, completion: str, tests: object) -> float:
        client = AsyncClient(self._socket, token=self._token, ca_file=self._ca_file)
        client = _async_clients.setdefault(client._hosts.addresses, client)
        return await self._score(client, completion, await client._hosts.runtime.offload(lambda: read_tests(tests)))

    def score_many(self, completions: Iterable[str], tests: Iterable[object]) -> list[float]:
        """Scores each completion against its own tests, side by side."""
        pairs = list(zip(completions, tests, strict=True))
        read_text = functools.cache(read_tests)  # the completions of one prompt have the same tests
        read = [(read_text if isinstance(each, str) else read_tests)(each) for _, each in pairs]
        threads = ThreadPoolExecutor(THREADS)
        try:
            return list(threads.map(self._score_blocking, [completion for completion, _ in pairs], read))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _score_blocking(self, completion: str, tests: Tests) -> float:
        client = Client(self._socket, token=self._token, ca_file=self._ca_file)
        return complete(self._score(client._core, completion, tests))

    async def _score(self, client: AsyncClient, completion: str, tests: Tests) -> float:
        if (code := code_in(completion)) is None:
            return 0.0
        program = job_code(code, tests.fn_name)
        grading = self._grading
        if tests.comparison and not (grading.get("compare") or grading.get("checker")):
            grading = tests.comparison | grading

        async def grade(cases: list[Case]) -> Result:
            return await client.grade(program, cases, policy=self._policy, limits=self._limits, grading=grading)

        result = await grade(tests.cases)
        reward = self._reward(result)
        if tests.as_lists and any(case.verdict == "wrong" and case.output.startswith("[") for case in result.cases):
            return max(reward, self._reward(await grade(tests.as_lists)))
        return reward

    def _reward(self, result: Result) -> float:
        return (result.passed or 0) / len(result.cases) if self._fraction else float(result.ok)
