"""The sandbox `sandboxd` for Inspect AI: one session for each sample."""

from __future__ import annotations

import errno
import json
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, overload

import anyio
from inspect_ai.util import (
    ComposeConfig,
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    is_dockerfile,
    sandboxenv,
)

from .. import AsyncClient, AsyncSession, FileError, NotFound, Result, SandboxdError, TooLarge, Unavailable
from .._connection import Json
from ._build import Build
from ._compose import Compose
from ._environments import Options, Service, build, open_service, roomy_limits, wall_s_within
from ._shared import policy_in, shell_status, stderr_with_notes

__all__ = ["SandboxdEnvironment"]


@sandboxenv(name="sandboxd")
class SandboxdEnvironment(SandboxEnvironment):
    """Its config is a Dockerfile, a compose file, a policy's name, or a `.json` file with the fields of a session."""

    def __init__(self, session: AsyncSession) -> None:
        super().__init__()
        self.session = session

    @classmethod
    def default_concurrency(cls) -> int:
        return 16  # what a policy lets one caller run at once, by default

    @classmethod
    def config_files(cls) -> list[str]:
        return ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", "Dockerfile"]

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        """Fails the task, and not each sample, since an eval can be told to succeed in spite of its samples' errors."""
        if isinstance(config, str) and _is_compose(config) and b"SAMPLE_METADATA_" in Path(config).read_bytes():
            return
        if container := _container_of(config, {}):
            service, options = container
            if isinstance(service.source, Build):
                await build(AsyncClient(), service.source, options)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        client, output_kib = AsyncClient(), -(-SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE // 1024)
        if container := _container_of(config, metadata):
            session = await open_service(client, *container, output_kib)
        else:
            fields = _fields_of(config)
            policy = policy_in(await client.info(), fields.get("policy", "default"))
            fields["limits"] = roomy_limits(policy, output_kib) | fields.get("limits", {})
            session = await client.session(**fields)
        return {"default": SandboxdEnvironment(session)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        with anyio.CancelScope(shield=True):
            for environment in environments.values():
                async with environment.as_type(SandboxdEnvironment).session:
                    pass

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        wall_s = wall_s_within(self.session, timeout)
        with _as_inspect_expects():
            result = await self._exec(cmd, self._user(user), stdin=input, cwd=cwd, env=env, wall_s=wall_s)
        output = result.stdout + result.stderr
        if result.status in ("timeout", "cpu_limit"):
            raise SandboxTimeoutError(result.message, output, reason="command")
        if result.status in ("sandbox_error", "cancelled"):
            raise SandboxUnavailableError(result.message)
        if result.json.get("exec_errno") == errno.EACCES:
            raise PermissionError(errno.EACCES, result.message, cmd[0])
        if result.stdout_truncated or result.stderr_truncated:
            raise OutputLimitExceededError(f"{result.contract['limits']['output_kib']} KiB", output)
        return ExecResult(result.ok, shell_status(result), result.stdout, stderr_with_notes(result))

    def _user(self, user: str | None) -> str | None:
        if self.session.contract.get("filesystem") == "writable":
            return user
        if user not in (None, "sandbox", "1000"):
            raise SandboxUserUnsupportedError(f"cannot act as {user!r}; a read-only cell has only the user sandbox")
        return None

    async def _exec(self, cmd: list[str], user: str | None, **options: Any) -> Result:  # noqa: ANN401
        try:
            return await self.session.exec(cmd, user=user, **options)
        except TooLarge as error:
            if error.field != "/argv":
                raise
        # The daemon takes 512 KiB of arguments, and Inspect expects what the kernel takes.
        script = f"/tmp/.command-{os.urandom(8).hex()}"
        await self.session.write(script, f"/bin/rm {script}\nexec {shlex.join(cmd)}\n", user=user)
        return await self.session.exec(["/bin/sh", script], user=user, **options)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        with _as_inspect_expects():
            await self.session.write(file, contents, user=self._user(user))

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        max_bytes = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        try:
            with _as_inspect_expects():
                content = await self.session.read(file, max_bytes=max_bytes, user=self._user(user))
        except TooLarge:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from None
        return content.decode() if text else content


def _is_compose(config: str) -> bool:
    return config.endswith((".yaml", ".yml"))


def _container_of(
    config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
) -> tuple[Service, Options] | None:
    """None unless the config is one of Docker's."""
    if isinstance(config, ComposeConfig):
        document = config.model_dump(by_alias=True, exclude_none=True)
        compose = Compose(document, "the ComposeConfig", Path.cwd(), {})
    elif isinstance(config, str) and _is_compose(config):
        variables = {f"SAMPLE_METADATA_{name.replace(' ', '_').upper()}": str(metadata[name]) for name in metadata}
        compose = Compose.read(Path(config), variables)
    elif is_dockerfile(config):
        # Under Docker too, a Dockerfile alone gives no network.
        return Service(source=Build(Path(config).parent, Path(config)), hosts=()), _options({})
    else:
        return None
    service = compose.service()
    if service.source is None:
        raise ValueError(
            f"the service of {config if isinstance(config, str) else 'the task'} has no `image` or `build`"
        )
    return service, _options(compose.document.get("x-sandboxd") or {})


def _options(of_task: Json) -> Options:
    """A task that is not the user's own cannot be edited, and Inspect has no place for options beside its file."""
    path = os.environ.get("SANDBOXD_INSPECT_OPTIONS")
    return Options.model_validate(of_task | (_json_object_in(path) if path else {}))


def _fields_of(config: SandboxEnvironmentConfigType | None) -> Json:
    if config is None:
        return {}
    if not isinstance(config, str):
        raise ValueError("the config of the sandbox sandboxd is a ComposeConfig, a file's path or a policy's name")
    if config.endswith(".json"):
        return _json_object_in(config)
    # Inspect has made it a path if the task's folder holds something of that name, such as data/.
    return {"policy": Path(config).name}


def _json_object_in(path: str) -> Json:
    try:
        fields = json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise ValueError(f'{path} must hold an object, such as {{"policy": "agent"}}')
    return fields


@contextmanager
def _as_inspect_expects() -> Iterator[None]:
    try:
        yield
    except FileError as error:
        number = errno.EACCES if error.errno == errno.EROFS else error.errno
        raise OSError(number, str(error), error.path) from error
    except SandboxdError as error:
        if error.cause == "no_such_user" or error.field == "/user":
            raise SandboxUserUnsupportedError(str(error)) from error
        if isinstance(error, NotFound | Unavailable):
            raise SandboxUnavailableError(str(error)) from error
        raise
