"""An environment for mini-swe-agent. Run as a module, it is `mini-extra` with sandboxd in the place of Docker."""

from __future__ import annotations

import contextlib
import os
import platform
import runpy
import weakref
from pathlib import Path
from typing import Any

from minisweagent import environments
from minisweagent.exceptions import Submitted
from minisweagent.utils.serialize import recursive_merge
from pydantic import Field

from .. import Client, FileError, InvalidRequest, NotFound, Session, TooLarge, Unavailable
from .._connection import Json
from .._runtime import complete
from ._environments import Options, Service, open_service, source_from, wall_s_within
from ._shared import sandbox_notes, shell_status

__all__ = ["SandboxdEnvironment", "SandboxdEnvironmentConfig", "replace_docker"]

_CLASS = "sandboxd.integrations.mini_swe_agent.SandboxdEnvironment"


class SandboxdEnvironmentConfig(Options):
    """Besides the options of every adapter, those of mini-swe-agent's Docker environment that apply."""

    image: str | None = None
    dockerfile: Path | None = None
    cwd: str = ""
    user: str | None = None
    env: dict[str, str] = Field(default_factory=dict)
    forward_env: list[str] = Field(default_factory=list)
    timeout: float = 30
    interpreter: list[str] = Field(default=["bash", "-lc"])


class SandboxdEnvironment:
    """One session, which `cleanup` closes. So does the end of the object or of the program."""

    def __init__(self, **options: object) -> None:
        self.config = config = SandboxdEnvironmentConfig.model_validate(options)
        service = Service(
            source=source_from(config.image, config.dockerfile),
            env={name: os.environ[name] for name in config.forward_env if name in os.environ} | config.env,
            cwd=config.cwd or None,
            user=config.user,
        )
        self.session = Session(complete(open_service(Client()._core, service, config)))
        self.cleanup = weakref.finalize(self, _close, self.session, os.getpid())

    def execute(self, action: Json, cwd: str = "", *, timeout: float | None = None) -> Json:
        # One pipe for both streams keeps their order.
        argv = ["/bin/sh", "-c", 'exec "$@" 2>&1', "sh", *self.config.interpreter, action.get("command", "")]
        wall_s = wall_s_within(self.session._core, timeout or self.config.timeout)
        try:
            result = self.session.exec(argv, cwd=cwd or None, wall_s=wall_s)
        except (FileError, InvalidRequest, TooLarge) as error:  # the model's doing: a NUL, or a removed `cwd`
            return _failure("", type(error).__name__, str(error))
        output = result.stdout + result.stderr
        if result.status in ("timeout", "cpu_limit"):
            return _failure(output, "TimeoutExpired", sandbox_notes(result))
        if result.status in ("sandbox_error", "cancelled"):
            result.check()
        first, _, submission = output.lstrip().partition("\n")
        if result.ok and first.strip() == "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT":
            extra = {"exit_status": "Submitted", "submission": submission}
            raise Submitted({"role": "exit", "content": submission, "extra": extra})
        return {"output": output, "returncode": shell_status(result), "exception_info": sandbox_notes(result)}

    def get_template_vars(self, **more: object) -> dict[str, Any]:
        return recursive_merge(self.config.model_dump(), platform.uname()._asdict(), more)

    def serialize(self) -> Json:
        return {"info": {"config": {"environment": self.config.model_dump(mode="json"), "environment_type": _CLASS}}}


def replace_docker() -> None:
    """Makes the class `docker` mean this one. The SWE-bench runners pass an image only to classes they know."""
    environments._ENVIRONMENT_MAPPING["docker"] = _CLASS


def _failure(output: str, kind: str, message: str) -> Json:
    info = f"An error occurred while executing the command: {message}"
    extra = {"exception_type": kind, "exception": message}
    return {"output": output, "returncode": -1, "exception_info": info, "extra": extra}


def _close(session: Session, owner: int) -> None:
    if os.getpid() == owner:  # a fork's end is not the session's
        with contextlib.suppress(NotFound, Unavailable):  # it has ended, or its daemon has
            session.close()


if __name__ == "__main__":
    replace_docker()
    runpy.run_module("minisweagent.run.utilities.mini_extra", run_name="__main__")
