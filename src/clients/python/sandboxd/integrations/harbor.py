"""An environment for Harbor: `harbor run --env sandboxd.integrations.harbor:SandboxdEnvironment`."""

from __future__ import annotations

import asyncio
import dataclasses
import tarfile
import tempfile
from pathlib import Path

from harbor.constants import MAIN_SERVICE_NAME
from harbor.environments.base import BaseEnvironment, ExecResult, SandboxBuildFailedError, transfer_tar_filter
from harbor.environments.capabilities import EnvironmentCapabilities, EnvironmentResourceCapabilities
from harbor.environments.definition import (
    COMPOSE_FILE_NAME,
    DOCKERFILE_NAME,
    require_agent_environment_definition,
    should_use_prebuilt_docker_image,
)
from harbor.environments.options import EnvironmentOptions

from .. import AsyncClient, AsyncSession, FileError, Output
from ._archives import make_folder, pack, unpack
from ._build import Build, BuildFailed
from ._compose import Compose
from ._environments import IDLE, Options, Service, open_service, wall_s_within
from ._shared import shell_status, stderr_with_notes

__all__ = ["SandboxdEnvironment", "SandboxdOptions"]


class SandboxdOptions(EnvironmentOptions, Options):
    """Harbor's `kwargs` for this environment, or `--ek`."""


class SandboxdEnvironment(BaseEnvironment):
    """One session for each trial."""

    options_model = SandboxdOptions
    options: SandboxdOptions
    _session: AsyncSession | None = None

    @staticmethod
    def type() -> str:
        return "sandboxd"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            gpus=True,
            disable_internet=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv6_addresses=True,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(cpu_limit=True, memory_limit=True, fractional_cpus=True)

    @property
    def session(self) -> AsyncSession:
        if self._session is None:
            raise RuntimeError("the environment is not running")
        return self._session

    def _validate_definition(self) -> None:
        require_agent_environment_definition(self.environment_dir, docker_image=self.task_env_config.docker_image)

    async def start(self, force_build: bool) -> None:
        try:
            self._session = await open_service(AsyncClient(), self._service(force_build), self.options)
        except BuildFailed as error:
            raise SandboxBuildFailedError(str(error)) from None
        await self._upload_environment_dir_after_start()
        await self.ensure_dirs(self._mount_targets(writable_only=True))

    def _service(self, force_build: bool) -> Service:
        """As under Docker, a compose file of the task's goes on top of Harbor's service."""
        folder, config = self.environment_dir.absolute(), self.task_env_config
        if self._host_mounts:
            raise ValueError("sandboxd does not mount the host's folders; leave out `mounts`")
        if self._effective_gpus and config.gpu_types:
            raise ValueError("the policy's gpus.allow decides which GPUs a task gets; leave out `gpu_types`")
        service = Service()
        if (folder / COMPOSE_FILE_NAME).exists():
            variables = {"CONTEXT_DIR": str(folder), "PREBUILT_IMAGE_NAME": config.docker_image or ""}
            compose = Compose.read(folder / COMPOSE_FILE_NAME, variables | self._startup_env())
            service = compose.service(besides=[MAIN_SERVICE_NAME])
        source = service.source
        if should_use_prebuilt_docker_image(folder, docker_image=config.docker_image, force_build=force_build):
            source = source if source and isinstance(source, str) else config.docker_image
        elif not source or (isinstance(source, str) and (folder / DOCKERFILE_NAME).exists()):
            source = Build(folder, folder / DOCKERFILE_NAME)  # and a compose file's `image` is only its name
        limits = {
            "cpus": self._effective_cpus,
            "memory_mib": self._effective_memory_mb,
            "disk_mib": self._effective_storage_mb,
        }
        hosts = None if self._network_is_public else self.network_policy.allowed_hosts
        return dataclasses.replace(
            service,
            source=source,
            env=service.env | self._startup_env(),
            cwd=config.workdir or service.cwd,
            command=IDLE if service.command is None else service.command,
            limits={name: value for name, value in limits.items() if value} | service.limits,
            gpus=self._effective_gpus,
            hosts=hosts if service.hosts is None else service.hosts,
        )

    async def stop(self, delete: bool) -> None:
        """A session's files go with it, whatever `delete` says."""
        session, self._session = self._session, None
        if session:
            async with session:
                pass

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        callback = self._output_callback()

        async def on_output(output: Output) -> None:
            if callback and output.text:
                await callback(output.text, "stdout" if output.stream == "stdout" else "stderr")

        wall_s = wall_s_within(self.session, timeout_sec)
        try:
            result = await self.session.exec(
                ["bash", "-c", command],
                cwd=cwd,
                env=self._merge_env(env),
                user=self._resolve_user(user),
                wall_s=wall_s,
                on_output=on_output if callback else None,
            )
        except FileError as error:  # it cannot enter `cwd`, which under Docker only fails the command
            return ExecResult(stdout="", stderr=str(error), return_code=126)
        if result.status == "timeout":
            raise RuntimeError(f"Command timed out after {wall_s} seconds")  # as Harbor's own environments do
        if result.status in ("sandbox_error", "cancelled"):
            result.check()
        return ExecResult(stdout=result.stdout, stderr=stderr_with_notes(result), return_code=shell_status(result))

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        source = Path(source_path)
        await self._upload(source, source.name, target_path, *([] if target_path.endswith("/") else ["--or-file"]))

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await make_folder(self.session, target_dir, user="0")  # which an empty archive would not
        await self._upload(Path(source_dir), "", target_dir)

    async def _upload(self, source: Path, name: str, target: str, *options: str) -> None:
        """Without a `name`, it sends what the folder holds, so that the target keeps its own mode."""

        def write_archive(path: str) -> None:
            with tarfile.open(path, "w") as archive:
                for each in [source.resolve()] if name else source.iterdir():
                    archive.add(each, name or each.name)

        with tempfile.NamedTemporaryFile() as file:
            await asyncio.to_thread(write_archive, file.name)
            await unpack(self.session, Path(file.name), target, "--chown", "0:0", *options, user="0")

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        Path(target_path).parent.mkdir(parents=True, exist_ok=True)
        max_bytes = self.session.contract["limits"]["disk_mib"] << 20  # a sparse file can be of any size
        await self.session.download(source_path, target_path, max_bytes=max_bytes, user="0")

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        with tempfile.TemporaryFile() as file:
            await pack(self.session, source_dir, file, user="0")
            Path(target_dir).mkdir(parents=True, exist_ok=True)
            with tarfile.open(fileobj=file, mode="r:") as archive:
                await asyncio.to_thread(archive.extractall, target_dir, filter=self._if_safe)

    def _if_safe(self, member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
        """One link that leads out of the folder must not cost a trial its other logs."""
        try:
            return transfer_tar_filter(member, folder)
        except tarfile.FilterError as error:
            self.logger.warning("Left out of the download: %s", error)
            return None
