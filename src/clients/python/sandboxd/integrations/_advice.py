"""Cures that a model can apply. The daemon's messages advise whoever writes the job, and can raise its limits."""

from __future__ import annotations

import errno
from collections.abc import Iterator

from .. import FileError, Result, SandboxdError

_FREE_MEMORY = "work in smaller pieces, and delete the variables and files that you no longer need"
_FREE_DISK = "delete the files that you no longer need"
_SPLIT = "split the work into shorter calls"
# By the result's hint. A connection that goes round the proxy leaves no denial.
_NETWORK_CURES: dict[str | None, str] = {
    "no_network": "The sandbox has no network; work with what is in it, or tell the user which host you need.",
    "bypassed_proxy": (
        "The only way out of the sandbox is the HTTP proxy in http_proxy and https_proxy, which some clients must be "
        "told to use (aiohttp with trust_env=True, urllib3 with a ProxyManager)."
    ),
}


def _ending(result: Result) -> str:
    limits = result.contract["limits"]
    if result.ok or (result.status == "error" and result.exception):  # the traceback says it
        return ""
    if result.status == "signaled":
        return f"The call was ended by {result.signal}."
    if result.status == "cpu_limit":
        return f"The call was stopped after {limits['cpu_s']} s of CPU time; {_SPLIT}."
    if result.status == "memory_limit":
        return f"The call was killed for needing more than {limits['memory_mib']} MiB of memory; {_FREE_MEMORY}."
    if result.cause == "wall_s":
        return f"The call was stopped after {limits['wall_s']} s; {_SPLIT}."
    if result.cause == "exit_code":
        return f"The call exited with code {result.exit_code}."
    if result.status == "error":  # a program that is missing or cannot start, which only the message names
        return result.message
    return f"The call failed for a reason outside your code. If it does so again, tell the user: {result.message}"


def _limits(result: Result) -> Iterator[str]:
    limits, hit = result.contract["limits"], result.limits_hit
    if "memory_mib" in hit and result.status != "memory_limit":
        yield f"A process was killed for needing more than {limits['memory_mib']} MiB of memory; {_FREE_MEMORY}."
    if "disk_mib" in hit:
        yield f"The {limits['disk_mib']} MiB of disk are full; {_FREE_DISK}."
    if "processes" in hit:
        yield (
            f"The sandbox cannot have more than {limits['processes']} processes and threads; "
            "use fewer workers, and end those in the background."
        )
    if "output_kib" in hit:
        yield f"The output was cut to {limits['output_kib']} KiB; print less, or write it to a file."


def _denials(result: Result) -> Iterator[str]:
    for kind, what, cure in (
        ("syscall", "system calls", "if the work needs them, find another way"),
        ("network", "connections", "do without them, or ask the user to allow them"),
    ):
        if names := ", ".join(denial["name"] for denial in result.denials if denial["kind"] == kind):
            yield f"The sandbox refused {what} ({names}); {cure}."


def advice_on_result(result: Result) -> str:
    """How the call ended and what stood in its way. Empty if its output says it all."""
    network = _NETWORK_CURES.get(result.hint, "")
    lost = "" if result.state_kept else "The interpreter has ended, so its variables are gone."
    return " ".join(filter(None, [_ending(result), *_limits(result), *_denials(result), network, lost]))


def advice_on_error(error: SandboxdError) -> str:
    if isinstance(error, FileError) and error.errno == errno.ENOSPC:
        return f"The sandbox's disk is full; {_FREE_DISK}."
    if isinstance(error, FileError) and error.errno == errno.ENOMEM:
        return f"The sandbox's memory, which holds its files too, is full; {_FREE_MEMORY}."
    if error.reason in ("file_error", "invalid_request", "too_large"):
        return str(error)
    return f"You cannot change this yourself. Tell the user: {error}"
