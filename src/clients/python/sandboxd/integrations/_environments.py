"""Opens a session where a framework would start a container: from an image's name, or from a Dockerfile."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from .. import AsyncClient, AsyncSession, NotFound
from .._connection import Json
from ._build import Build, build_snapshot
from ._shared import policy_in

# What only keeps a container alive. A session needs none.
IDLE = ("tail", "-f", "/dev/null")
_IDLE_COMMANDS = (IDLE, ("sleep", "infinity"), ("sh", "-c", "sleep infinity"))


class Options(BaseModel):
    """What the user of any adapter can choose."""

    model_config = ConfigDict(extra="forbid")

    policy: str = "environment"
    images: dict[str, str] = {}
    limits: dict[str, int | float] = {}
    network: list[str] | None = None
    build_network: list[str] | None = None
    build_limits: dict[str, int | float] = {}


@dataclass(frozen=True, kw_only=True)
class Healthcheck:
    argv: Sequence[str]
    interval_s: float
    timeout_s: float
    start_period_s: float
    retries: int


@dataclass(frozen=True, kw_only=True)
class Service:
    """What a task asks for. A `command` or `entrypoint` of None is the image's."""

    source: str | Build | None = None
    env: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None
    user: str | None = None
    entrypoint: Sequence[str] | None = None
    command: Sequence[str] | None = IDLE
    healthcheck: Healthcheck | None = None
    limits: dict[str, float] = field(default_factory=dict)
    gpus: int = 0
    hosts: Sequence[str] | None = None  # the only ones that it may reach


def source_from(image: str | None, dockerfile: Path | None) -> str | Build | None:
    if image and dockerfile:
        raise ValueError("give either `image` or `dockerfile`")
    return Build(dockerfile.parent, dockerfile) if dockerfile else image


async def open_service(client: AsyncClient, service: Service, options: Options, output_kib: int = 0) -> AsyncSession:
    policy = policy_in(await client.info(), options.policy)
    source, settings = await _source_of(client, service.source, options)
    fields: dict[str, Any] = {
        "policy": options.policy,
        **source,
        "env": service.env,
        "cwd": service.cwd,
        "user": service.user,
        "limits": roomy_limits(policy, output_kib) | service.limits | options.limits,
        "network": _narrowed(_network_of(options, policy), service.hosts),
        "gpus": service.gpus or None,
    }
    if policy.get("filesystem") != "writable" and service.cwd == "/workspace":
        del fields["cwd"]  # which a read-only cell has anyway, and may not ask for
    async with contextlib.AsyncExitStack() as on_failure:
        session = await on_failure.enter_async_context(client.session(**fields))
        await _start_command(session, _command_of(service, settings))
        if service.healthcheck:
            await _wait_until_healthy(session, service.healthcheck)
        on_failure.pop_all()
    return session


async def build(client: AsyncClient, what: Build, options: Options) -> str:
    """Gives the snapshot's id."""
    network = options.build_network
    if network is None:
        network = _network_of(options, policy_in(await client.info(), options.policy))
    flags = [f"--policy={options.policy}", *(f"--network={destination}" for destination in network)]
    flags += (f"--base={name}={local}" for name, local in options.images.items())
    flags += (f"--limit={name}={value}" for name, value in options.build_limits.items())
    async with client._hosts.place({"policy": options.policy}) as daemon:
        return await build_snapshot(daemon, what, flags)


def roomy_limits(policy: Json, output_kib: int = 0) -> dict[str, float]:
    """Frameworks time their commands and cut their output themselves."""
    if not (ceilings := policy.get("max_limits")):
        return {}
    return {
        "wall_s": ceilings["wall_s"],
        "output_kib": min(output_kib or ceilings["output_kib"], ceilings["output_kib"]),
    }


def wall_s_within(session: AsyncSession, timeout_s: float | None) -> float:
    longest_s: float = session.contract["limits"]["wall_s"]
    return min(timeout_s or longest_s, longest_s)


async def _source_of(client: AsyncClient, source: str | Build | None, options: Options) -> tuple[Json, Json]:
    """The session's field that names its files, and their settings."""
    if source is None:
        return {}, {}
    if isinstance(source, Build):
        built = await build(client, source, options)
        (snapshot,) = (await client.call("snapshot.list", snapshot=built))["snapshots"]  # which waits for no other host
        return {"from_": snapshot["id"]}, snapshot["settings"]
    local = {_full_reference(name): image for name, image in options.images.items()}
    name = local.get(_full_reference(source)) or local.get(_full_reference(source.partition("@")[0]), source)
    try:
        (image,) = await client.images(options.policy, name)
        return {"image": name}, image["settings"]
    except NotFound as error:
        if error.cause != "no_such_image":
            raise
        for snapshot in await client.snapshots():
            if name in (snapshot["id"], *snapshot["names"]):
                return {"from_": snapshot["id"]}, snapshot["settings"]
        raise NotFound(f"{error}. The adapter's option `images` can map it to another image", error.data) from None


def _full_reference(name: str) -> str:
    """With all that Docker lets a user leave out."""
    registry, _, rest = name.partition("/")
    if not (rest and ("." in registry or ":" in registry or registry == "localhost")):
        registry, rest = "docker.io", name
    registry = "docker.io" if registry == "index.docker.io" else registry
    library = "library/" if registry == "docker.io" and "/" not in rest else ""
    return f"{registry}/{library}{rest}{'' if ':' in rest else ':latest'}"


def _network_of(options: Options, policy: Json) -> list[str]:
    return list(policy.get("network", [])) if options.network is None else options.network


def _narrowed(destinations: list[str], hosts: Sequence[str] | None) -> list[str]:
    """Each of a task's hosts, on the ports that `destinations` have for it."""
    if hosts is None:
        return destinations
    allowed = [each.lower().rpartition(":") for each in destinations]
    narrowed: list[str] = []
    for host in hosts:
        name = f"[{host}]" if ":" in host else host.lower()
        ports = [port for each, _, port in allowed if name == each or (each[:1] == "*" and name.endswith(each[1:]))]
        if not ports:
            raise ValueError(f"the task needs the host {host!r}, which the policy or the option `network` leaves out")
        narrowed += (f"{name}:{port}" for port in ports)
    return list(dict.fromkeys(narrowed))


def _command_of(service: Service, settings: Json) -> list[str]:
    """As in Docker, an entrypoint of the service's own also drops the image's command."""
    if service.entrypoint is not None:
        return [*service.entrypoint, *(service.command or ())]
    return [*settings.get("entrypoint", ()), *(settings.get("cmd", ()) if service.command is None else service.command)]


async def _start_command(session: AsyncSession, argv: list[str]) -> None:
    """Raises if the program cannot start. How it ends, however soon, does not matter to the session."""
    if not argv or tuple(argv) in _IDLE_COMMANDS:
        return
    process = await session.start(argv)
    process.detach()
    await process.write(eof=True)
    is_running = await process.signal("SIGCONT")  # which changes nothing
    if not is_running and "exec_errno" in (result := await process.wait()).json:
        result.check()


async def _wait_until_healthy(session: AsyncSession, check: Healthcheck) -> None:
    """It gives up when Docker would, but asks more often."""
    deadline = time.monotonic() + check.start_period_s + check.interval_s * check.retries
    pause_s = 0.02
    while not (result := await session.exec(check.argv, wall_s=wall_s_within(session, check.timeout_s))).ok:
        if time.monotonic() > deadline:
            raise RuntimeError(f"the service's healthcheck fails: {result!r}")
        await session._daemon.runtime.sleep(pause_s := min(2 * pause_s, check.interval_s, 1))
