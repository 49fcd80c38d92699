"""A program and its test cases: as many jobs as they need, and one verdict."""

from __future__ import annotations

from collections.abc import Iterable

from ._calls import perform
from ._connection import MAX_MESSAGE_BYTES, Json, encode
from ._errors import SandboxdError
from ._hosts import Hosts
from ._job import Case, Signer, pack_cases, pack_job, too_large_for_a_job
from ._result import NoVerdict, Result

MAX_CASES = 10_000
# For the request around the job, and what differs from one job to the next.
SPARE_BYTES = 4096
LEAST_TOTAL_S = 0.001
NO_VERDICTS = ("sandbox_error", "cancelled")


async def grade(hosts: Hosts, signer: Signer | None, job: Json, cases: Iterable[Case]) -> Result:
    runtime = hosts.runtime
    async with runtime.turn(), hosts.place(job) as daemon:
        room = MAX_MESSAGE_BYTES - SPARE_BYTES - len(encode((await pack_job(runtime, job, signer)).params))
        if signer:  # an envelope holds the job in base64
            room = room * 3 // 4
        parts = await runtime.offload(lambda: _split(pack_cases(cases), room))
        answers: list[Json] = []
        for part in parts:
            request = await pack_job(runtime, {**_next_job(job, answers), "cases": part}, signer)
            try:
                answers.append(await perform(daemon, "job.run", request))
            except SandboxdError as error:
                error.args = (f"{_place_after(answers)}{error}",)
                raise
            _require_verdict(answers[-1])
            if _ends_grading(answers[-1], job):
                break
    return Result.from_json(answers[0] if len(parts) == 1 else _merged(answers, sum(map(len, parts))))


def _split(cases: list[Json], room: int) -> list[list[Json]]:
    parts: list[list[Json]] = [[]]
    used = 0
    for index, case in enumerate(cases):
        size = len(encode(case)) + 1
        if size > room:
            raise too_large_for_a_job(f"/cases/{index}")
        if used + size > room or len(parts[-1]) == MAX_CASES:
            parts.append([])
            used = 0
        parts[-1].append(case)
        used += size
    return parts


def _next_job(job: Json, earlier: list[Json]) -> Json:
    if not earlier:
        return job
    grading = dict(job.get("grading") or {})
    if grading.get("total_s") is not None:
        spent_ms = sum(answer["usage"]["wall_ms"] - answer["usage"]["stalled_ms"] for answer in earlier)
        grading["total_s"] = max(grading["total_s"] - spent_ms / 1000, LEAST_TOTAL_S)
    return {**job, "grading": grading, "nonce": job.get("nonce") and f"{job['nonce']}.{len(earlier)}"}


def _require_verdict(answer: Json) -> None:
    endings = {answer["status"], *(case["verdict"] for case in answer.get("cases", ()))}
    lacks_compiler = answer.get("cause") == "build_failed" and "exec_errno" in answer
    if "cases" in answer and answer["cause"] != "deadline" and not lacks_compiler and endings.isdisjoint(NO_VERDICTS):
        return
    error = NoVerdict(f"the program got no verdict: {answer['message']}", {"cause": answer["cause"]})
    error.result = Result.from_json(answer)
    raise error


def _ends_grading(answer: Json, job: Json) -> bool:
    if answer["status"] == "ok":
        return False
    stops_at_failure = (job.get("grading") or {}).get("stop_at_failure")
    is_cut_short = answer["cause"] == "total_s" or answer["cases"][-1]["verdict"] == "skipped"
    return bool(stops_at_failure or is_cut_short)


def _place_after(earlier: list[Json]) -> str:
    """The daemon's messages count the cases from the start of their own job."""
    count = sum(len(answer["cases"]) for answer in earlier)
    return f"In the job that follows the first {count:,} cases: " if count else ""


def _merged(answers: list[Json], count: int) -> Json:
    """The answer of the first job that failed, or else of the last, with the cases and the usage of all."""
    index = next((index for index, answer in enumerate(answers) if answer["status"] != "ok"), -1)
    chosen = answers[index]
    cases = [case for answer in answers for case in answer["cases"]]
    cases += ({"verdict": "skipped", "wall_ms": 0, "cpu_ms": 0} for _ in range(count - len(cases)))
    usage = {
        name: (sum if name.endswith("_ms") else max)([answer["usage"][name] for answer in answers])
        for name in chosen["usage"]
    }
    message = chosen["message"] and _place_after(answers[:index]) + chosen["message"]
    passed = sum(answer["passed"] for answer in answers)
    return {**chosen, "message": message, "passed": passed, "cases": cases, "usage": usage}
