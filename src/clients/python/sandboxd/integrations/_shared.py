"""What the adapters have in common: a session for either kind of caller, and words for a model."""

from __future__ import annotations

import signal
from collections.abc import Collection

from .. import AsyncSession, Result, Session
from .._connection import Json
from .._daemon import Daemon
from .._result import shorten
from .._runtime import Asyncio, Blocking, complete
from ._advice import advice_on_result
from ._displays import display_text, skipped_note

MAX_MODEL_CHARACTERS = 20_000


class SessionHandles:
    """Frameworks call a tool with or without an event loop, whichever way its session was opened."""

    def __init__(self, session: Session | AsyncSession) -> None:
        core = session._core if isinstance(session, Session) else session
        self._daemon = Daemon(core._daemon.address, Blocking())
        self.blocking = Session(AsyncSession(self._daemon, core.id, core.contract))
        self.asyncio = AsyncSession(Daemon(self._daemon.address, Asyncio()), core.id, core.contract)

    def policy(self) -> Json:
        return policy_in(complete(self._daemon.call("daemon.info", {})), self.blocking.contract["policy"])

    def describe_python(self) -> str:
        contract = self.blocking.contract
        packages = [*self.policy().get("image_packages", []), *contract.get("packages", [])]
        return (
            f"Run Python {contract['python']} code in a sandbox. Variables and files last from one call to the next. "
            "Gives what the code prints, and the value of its last expression. "
            f"Installed: {', '.join(['the standard library', *packages])}. {self.describe_limits()}"
        )

    def describe_limits(self) -> str:
        contract = self.blocking.contract
        limits, hosts = contract["limits"], ", ".join(contract.get("network", []))
        network = f"The network reaches only {hosts}." if hosts else "There is no network."
        return f"A call can take {limits['wall_s']} s and {limits['memory_mib']} MiB of memory. {network}"


def policy_in(info: Json, name: str) -> Json:
    """Empty for one that is missing or broken, which the daemon explains when it is used."""
    return next((policy for policy in info["policies"] if policy["name"] == name and not policy["problem"]), {})


def lines(*parts: str) -> str:
    return "\n".join(part.rstrip("\n") for part in parts if part)


def sandbox_notes(result: Result) -> str:
    """What the output alone does not say: a limit, a refusal, or lost variables."""
    limits = set(result.limits_hit) - {"cpus"}  # which only slows the code
    is_plain = result.status in ("ok", "error") and result.state_kept and not (limits or result.denials)
    return "" if is_plain else advice_on_result(result)


def stderr_notes(result: Result) -> str:
    """For a framework that shows only a command's output: why it was killed, or what was refused."""
    return sandbox_notes(result) if result.status == "memory_limit" or result.denials else ""


def stderr_with_notes(result: Result) -> str:
    return lines(result.stderr, notes) if (notes := stderr_notes(result)) else result.stderr


def text_for_model(result: Result, shown_images: Collection[str] = ()) -> str:
    shown = [display_text(bundle, shown_images) for bundle in (*result.displays, result.value)]
    output = shorten(lines(result.background_output, result.stdout, *shown, result.stderr), MAX_MODEL_CHARACTERS)
    advice = shorten(advice_on_result(result), MAX_MODEL_CHARACTERS // 10)
    return lines(output, skipped_note(result), advice) or "(no output)"


def shell_status(result: Result) -> int:
    if result.exit_code is not None:
        return result.exit_code
    if result.status in ("timeout", "cpu_limit"):
        return 124
    return 128 + signal.Signals.__members__.get(result.signal or "", signal.SIGKILL)
