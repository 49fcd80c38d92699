"""Reads a compose file of one service. What a session cannot do as the file says is refused by name."""

from __future__ import annotations

import math
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from dotenv import dotenv_values

from .._connection import MIB, Json
from ._build import Build
from ._environments import Healthcheck, Service

_READ = {"image", "build", "environment", "env_file", "working_dir", "user", "command", "entrypoint", "healthcheck"}
_READ |= {"mem_limit", "cpus", "pids_limit", "deploy", "network_mode", "networks"}
# A task works the same without these.
_IGNORED = {"init", "stop_grace_period", "stop_signal", "container_name", "tty", "stdin_open", "restart", "labels"}
_IGNORED |= {"pull_policy", "platform", "expose", "ports", "mem_reservation", "memswap_limit", "shm_size", "logging"}

_VARIABLE = re.compile(r"\$(?:\$|([A-Za-z_]\w*)|\{(\w+)(?:(:?)([-?+])((?:[^{}]|\{[^{}]*\})*))?\})")
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}


class _TextLoader(yaml.SafeLoader):
    """Keeps each scalar as it is written. PyYAML would take `33:33` for a number, and `no` for false."""


for _tag in ("bool", "int", "float", "timestamp"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


class Compose:
    """`document` has its variables filled in, and each scalar as text."""

    def __init__(self, document: object, name: str, folder: Path, variables: Mapping[str, str]) -> None:
        self._name = name
        self._folder = folder
        self._variables = {**_env_file(folder / ".env"), **os.environ, **variables}
        if not (isinstance(document, dict) and isinstance(document.get("services"), dict) and document["services"]):
            raise ValueError(f"{name} has no `services`")
        self.document: Json = self._filled_in(document)

    @classmethod
    def read(cls, path: Path, variables: Mapping[str, str]) -> Compose:
        try:
            return cls(yaml.load(path.read_bytes(), _TextLoader), str(path), path.parent, variables)
        except yaml.YAMLError as error:
            raise ValueError(f"{path} is not YAML: {error}") from None

    def service(self, besides: Iterable[str] = ()) -> Service:
        """`besides` are the names of the services that the framework adds."""
        names = list(dict.fromkeys([*besides, *self.document["services"]]))
        if len(names) > 1:
            raise ValueError(f"{self._name} has the services {', '.join(map(repr, names))}, and sandboxd runs only one")
        try:
            self._refuse_others("", self.document, {"services", "networks", "volumes", "version", "name"})
            return self._service(self.document["services"][names[0]] or {})
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{self._name}, service {names[0]!r}: {error}") from None

    def _service(self, given: Json) -> Service:
        self._refuse_others("", given, _READ | _IGNORED)
        env: dict[str, str] = {}
        for file in _list(given.get("env_file")):
            entry = file if isinstance(file, dict) else {"path": file}
            path = self._folder / entry["path"]
            if not path.is_file() and entry.get("required") != "false":
                raise ValueError(f"its env_file {path} is missing")
            env |= _env_file(path)
        return Service(
            source=self._build(given["build"]) if given.get("build") is not None else given.get("image"),
            env=env | self._pairs(given.get("environment")),
            cwd=given.get("working_dir"),
            user=given.get("user"),
            entrypoint=_words(given.get("entrypoint")),
            command=_words(given.get("command")),
            healthcheck=_healthcheck(given.get("healthcheck") or {}),
            limits=self._limits(given),
            hosts=None if self._has_network(given) else (),
        )

    def _build(self, given: str | Json) -> Build:
        given = {"context": given} if isinstance(given, str) else given
        self._refuse_others("build.", given, {"context", "dockerfile", "args", "target", "pull", "no_cache", "tags"})
        context = self._folder / given.get("context", ".")
        dockerfile = context / given.get("dockerfile", "Dockerfile")
        return Build(context, dockerfile, self._pairs(given.get("args")), given.get("target"))

    def _limits(self, given: Json) -> dict[str, float]:
        deploy = given.get("deploy") or {}
        self._refuse_others("deploy.", deploy, {"resources"})
        resources = deploy.get("resources") or {}
        self._refuse_others("deploy.resources.reservations.", resources.get("reservations") or {}, {"cpus", "memory"})
        ceilings = resources.get("limits") or {}
        limits = {
            "memory_mib": _mib(ceilings.get("memory") or given.get("mem_limit") or "0"),
            "cpus": float(ceilings.get("cpus") or given.get("cpus") or 0),
            "processes": int(ceilings.get("pids") or given.get("pids_limit") or 0),
        }
        return {name: value for name, value in limits.items() if value > 0}

    def _has_network(self, given: Json) -> bool:
        if mode := given.get("network_mode"):
            if mode not in ("none", "bridge", "default"):
                raise ValueError(f"sandboxd has no `network_mode: {mode}`")
            return bool(mode != "none")
        networks = self.document.get("networks") or {}
        return any(
            (networks.get(name) or {}).get("internal") != "true" for name in given.get("networks") or ["default"]
        )

    def _pairs(self, given: list[str] | Json | None) -> dict[str, str]:
        """A name without a value takes the host's, if there is one."""
        if isinstance(given, list):
            given = {name: value if sign else None for name, sign, value in (each.partition("=") for each in given)}
        pairs = {name: self._variables.get(name) if value is None else value for name, value in (given or {}).items()}
        return {name: value for name, value in pairs.items() if value is not None}

    @staticmethod
    def _refuse_others(prefix: str, given: Json, known: set[str]) -> None:
        asked = [name for name, value in given.items() if value and value != "false" and not name.startswith("x-")]
        if others := [f"`{prefix}{name}`" for name in asked if name not in known]:
            raise ValueError(f"sandboxd does not support {', '.join(others)}")

    def _filled_in(self, value: object) -> Any:  # noqa: ANN401
        match value:
            case dict():
                return {str(name): self._filled_in(each) for name, each in value.items()}
            case list():
                return [self._filled_in(each) for each in value]
            case str():
                return _VARIABLE.sub(self._value_of, value)
        return None if value is None else str(value).lower()

    def _value_of(self, found: re.Match[str]) -> str:
        bare, braced, colon, operator, other = found.groups()
        if not (name := bare or braced):
            return "$"
        value = self._variables.get(name)
        is_set = bool(value) if colon else value is not None
        if operator == "?" and not is_set:
            raise ValueError(f"{self._name} needs the variable {name}: {other}")
        if operator == ("+" if is_set else "-"):
            return _VARIABLE.sub(self._value_of, other)
        return value or ""


def _env_file(path: Path) -> dict[str, str]:
    values = dotenv_values(path, encoding="utf-8-sig") if path.is_file() else {}
    return {name: value for name, value in values.items() if value is not None}


def _list(given: object) -> list[Any]:
    return given if isinstance(given, list) else [given] if given else []


def _words(given: str | list[str] | None) -> list[str] | None:
    return shlex.split(given) if isinstance(given, str) else given


def _mib(size: str) -> int:
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", size.lower())):
        raise ValueError(f"{size!r} is not a size, such as 512m")
    return math.ceil(float(found[1]) * (1 << 10 * " kmgt".index(found[2] or " ")) / MIB)


def _seconds(duration: str) -> float:
    part = r"(\d+(?:\.\d+)?)(us|ms|s|m|h)"
    if not re.fullmatch(f"(?:{part})+", duration):
        raise ValueError(f"{duration!r} is not a duration, such as 1m30s")
    return sum(float(count) * _SECONDS[unit] for count, unit in re.findall(part, duration))


def _healthcheck(given: Json) -> Healthcheck | None:
    test = given.get("test") or ["NONE"]
    kind, *words = ["CMD-SHELL", test] if isinstance(test, str) else test
    if kind == "NONE" or given.get("disable") == "true":
        return None
    return Healthcheck(
        argv=["/bin/sh", "-c", " ".join(words)] if kind == "CMD-SHELL" else words,
        interval_s=_seconds(given.get("interval", "30s")),
        timeout_s=_seconds(given.get("timeout", "30s")),
        start_period_s=_seconds(given.get("start_period", "0s")),
        retries=int(given.get("retries", 3)),
    )
