"""Kills and stops the daemon's helpers while work is under way. That work must end well, or as the sandbox's fault."""

import json
import os
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from bench.service import Json, Service

from . import processes
from .daemon import VOLUME, WRITABLE, Client, Refused
from .work import AMPLE, DOUBLER, Tally, in_environment, require_ending, shell, stdin_cases_for, unique_name

FAULTS_MADE, EXPOSED = "Faults", "Faults: jobs and sessions under way"
LOST, WRONG = "Faults: work that ended as `cell_lost`", "Faults: work that ended wrongly"
STOPPED_S = 2


class Fault(NamedTuple):
    name: str
    find: Callable[[Service], list[int]]
    signal: signal.Signals
    is_undone: bool = False  # the daemon continues its helpers, but nothing continues the supervisor


FAULTS = [
    Fault("killed mounters", processes.mounters, signal.SIGKILL),
    Fault("stopped cell makers", processes.cell_makers, signal.SIGSTOP),
    Fault("killed templates", processes.templates, signal.SIGKILL),
    Fault("a stopped supervisor", lambda service: [service.supervisor], signal.SIGSTOP, is_undone=True),
    Fault("killed inits", processes.inits, signal.SIGKILL),
    Fault("stopped templates", processes.templates, signal.SIGSTOP),
    Fault("killed cell makers", processes.cell_makers, signal.SIGKILL),
]


def exposed_jobs() -> list[Json]:
    sleeper = {"code": "import time; time.sleep(0.1)", "limits": {"wall_s": 1}}
    others = [
        in_environment("echo 1 >/state; sleep 0.3"),
        in_environment("echo 1 >/state; sleep 0.3", save_as=unique_name()),
        in_environment(f"echo 1 >/volumes/{VOLUME}/state; sleep 0.3", volumes=[VOLUME]),
        {"code": DOUBLER, "cases": stdin_cases_for(["passed"] * 50), "limits": AMPLE},
    ]
    return (others + [sleeper] * 30) * 3


def send(pids: list[int], number: signal.Signals) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def end_session(client: Client, session: str) -> Json:
    """Gives the result of a call if the session has lived on, and else how the session ended."""
    try:
        result = client.call("session.exec", id=session, argv=["cat", "state"])
        if result["status"] == "ok":
            require_ending(result, stdout="1\n")
            return client.call("session.close", id=session)
    except Refused as refusal:
        if refusal.cause != "no_such_session":
            raise
    result = client.call("job.wait", id=session)
    client.call("job.delete", id=session)
    return result


def strike(service: Service, client: Client, fault: Fault) -> Tally:
    """A wrong ending is shown and counted. It leaves nothing behind, so the soak can go on and fail at its end."""
    session_jobs = [{}, {"policy": WRITABLE}, {"policy": WRITABLE, "save_as": unique_name()}]
    sessions = [client.call("session.open", job=job)["id"] for job in session_jobs]
    for session in sessions:
        shell(client, session, "echo 1 >state; sleep 600 &")
    jobs = [client.call("job.submit", job=job)["id"] for job in exposed_jobs()]

    pids = fault.find(service)
    if not pids:
        raise SystemExit(f"found no process for the fault: {fault.name}")
    send(pids, fault.signal)
    if fault.is_undone:
        try:
            time.sleep(STOPPED_S)
        finally:
            send(pids, signal.SIGCONT)

    results = [client.call("job.wait", id=job) for job in jobs]
    for job in jobs:
        client.call("job.delete", id=job)
    results += [end_session(client, session) for session in sessions]
    failed = [result for result in results if result["status"] != "ok"]
    lost = [result for result in failed if (result["status"], result["cause"]) == ("sandbox_error", "cell_lost")]
    wrong = [result for result in failed if result not in lost]
    for result in wrong:
        print(f"After {fault.name}, work ended wrongly: {json.dumps(result)}", file=sys.stderr)
    if fault.signal == signal.SIGKILL and not lost:
        raise SystemExit(f"{fault.name} ended no work, not even a session")
    for result in results:
        if result.get("snapshot"):
            client.call("snapshot.delete", snapshot=result["snapshot"])
    return Counter({FAULTS_MADE: 1, EXPOSED: len(results), LOST: len(lost), WRONG: len(wrong)})
