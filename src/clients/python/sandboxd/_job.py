"""A job as Python gives it, and as the daemon takes it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Protocol, TypedDict

from ._connection import MAX_MESSAGE_BYTES, MIB, Json
from ._content import Content, Source, entries_of, source_of
from ._errors import InvalidRequest, TooLarge
from ._runtime import Runtime

# Content beyond this is uploaded, which needs no encoding and goes straight into the cell.
INLINE_BYTES = MIB

User = str | int


class Limits(TypedDict, total=False):
    wall_s: float
    cpu_s: float
    memory_mib: int
    stack_mib: int
    cpus: float
    processes: int
    disk_mib: int
    output_kib: int
    artifacts_mib: int


class Case(TypedDict, total=False):
    """Either a run of the program, with `stdin` and `args`, or a `call`."""

    stdin: Content
    args: Sequence[str]
    call: str
    expect: Content


class Grading(TypedDict, total=False):
    compare: Literal["exact", "lines", "tokens", "json"]
    tolerance: float
    checker: Content
    build: Sequence[str]
    stop_at_failure: bool
    total_s: float


class ImageSettings(TypedDict, total=False):
    """What a Dockerfile says of an image or snapshot, besides its files."""

    env: Mapping[str, str]
    user: User
    cwd: str
    cmd: Sequence[str]
    entrypoint: Sequence[str]
    shell: Sequence[str]


class SessionFields(TypedDict, total=False):
    files: Mapping[str, Content | Mapping[str, Any]]
    outputs: Sequence[str]
    env: Mapping[str, str]
    policy: str
    limits: Limits
    datasets: Sequence[str]
    packages: Sequence[str]
    installs: bool  # only for a session
    network: Sequence[str]
    secrets: Sequence[str]
    labels: Mapping[str, str]
    classification: str
    deadline: str | datetime
    image: str
    from_: str
    from_memory: bool
    user: User
    cwd: str
    save_as: str
    save_settings: ImageSettings
    volumes: Sequence[str]
    gpus: int


class GradeFields(SessionFields, total=False):
    args: Sequence[str]
    grading: Grading
    nonce: str


class JobFields(GradeFields, total=False):
    stdin: Content
    cases: Sequence[Case]


class Job(JobFields, total=False):
    """The fields of a job. It has either `code` or `argv`."""

    code: Content
    argv: Sequence[str]


class Signer(Protocol):
    """As `signing.Signer`, which needs an extra."""

    def sign(self, job: Mapping[str, Any]) -> Json: ...


@dataclass
class Request:
    """`uploads` are by path in the cell, and None is stdin."""

    params: Json
    uploads: dict[str | None, Source] = field(default_factory=dict)


class Packer:
    """Puts small content into a message, and sets the rest aside to upload."""

    def __init__(self, can_upload: bool = True, is_signed: bool = False) -> None:
        self.uploads: dict[str | None, Source] = {}
        self._can_upload = can_upload
        self._is_signed = is_signed
        self._inline_bytes = 0

    def fields(self, given: Mapping[str, Any]) -> Json:
        packed = {name: _plain(value) for name, value in given.items() if value is not None}
        if "from_" in packed:  # `from` is a keyword
            packed["from"] = packed.pop("from_")
        if isinstance(settings := packed.get("save_settings"), dict):
            packed["save_settings"] = {name: _plain(value) for name, value in settings.items()}
        if "code" in packed:
            packed["code"] = self._inline(source_of(given["code"], "code"), "code")
        if "stdin" in packed:
            packed["stdin"] = self._stdin(source_of(given["stdin"], "stdin"))
        if "files" in packed:
            packed["files"] = self._files(given["files"])
        if "cases" in packed:
            packed["cases"] = pack_cases(given["cases"])
        if "grading" in packed:
            packed["grading"] = _with_content(given["grading"], "/grading", ("checker",))
        return packed

    def _inline(self, source: Source, name: str) -> Json:
        self._inline_bytes += source.size
        if self._inline_bytes > MAX_MESSAGE_BYTES * 3 // 4:
            message = f"{name} does not fit in one message; pass large input to run() or session() as files"
            raise TooLarge(message, {"cause": "message_too_large"})
        return source.inline()

    def _is_upload(self, source: Source) -> bool:
        return self._can_upload and source.size > 0 and self._inline_bytes + source.size > INLINE_BYTES

    def _stdin(self, source: Source) -> Json:
        if self._is_signed or not self._is_upload(source):
            return self._inline(source, "stdin")
        self.uploads[None] = source
        return {"upload": True}

    def _files(self, files: object) -> Json:
        if not isinstance(files, Mapping):
            message = 'files must be a dict, such as {"a.csv": Path("a.csv")}'
            raise InvalidRequest(message, {"cause": "invalid_field", "field": "/files"})
        packed: Json = {}
        for name, content in files.items():
            path = os.fspath(name)
            for inner, entry in [(path, dict(content))] if isinstance(content, Mapping) else entries_of(path, content):
                self.uploads.pop(inner, None)
                packed[inner] = self._file(inner, entry) if isinstance(entry, Source) else entry
        return packed

    def _file(self, path: str, source: Source) -> Json:
        mode = {"executable": True} if source.executable else {}
        if not self._is_upload(source):
            return self._inline(source, f"the file {path!r}") | mode
        self.uploads[path] = source
        return {"upload": True, "size": source.size, **mode, **({"sha256": source.sha256()} if self._is_signed else {})}


def _plain(value: object) -> object:
    if isinstance(value, datetime):
        return value.astimezone().isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray) else value


def pack_cases(cases: object) -> list[Json]:
    """A case's content is never an upload. What is packed already stays as it is."""
    if isinstance(cases, str | bytes | Mapping) or not isinstance(cases, Iterable):
        message = 'cases must be a list, such as [{"stdin": "1 2", "expect": "3"}]'
        raise InvalidRequest(message, {"cause": "invalid_field", "field": "/cases"})
    return [_with_content(case, f"/cases/{index}", ("stdin", "expect")) for index, case in enumerate(cases)]


def _with_content(given: object, pointer: str, contents: tuple[str, ...]) -> Json:
    if not isinstance(given, Mapping):
        message = f"{pointer} must be a dict, not {type(given).__name__}"
        raise InvalidRequest(message, {"cause": "invalid_field", "field": pointer})
    return {
        name: _content(value, f"{pointer}/{name}") if name in contents else _plain(value)
        for name, value in given.items()
        if value is not None
    }


def _content(value: object, pointer: str) -> object:
    if isinstance(value, dict) or (isinstance(value, str) and value.isascii()):
        return value
    source = source_of(value, pointer)
    if source.size > MAX_MESSAGE_BYTES * 3 // 4:
        raise too_large_for_a_job(pointer)
    return source.inline()


def too_large_for_a_job(pointer: str) -> TooLarge:
    message = f"{pointer} does not fit in the 64 MiB of one job; put large input in `files`, and name it in `args`"
    return TooLarge(message, {"cause": "message_too_large", "field": pointer})


async def pack_job(
    runtime: Runtime, job: Mapping[str, Any], signer: Signer | None = None, can_upload: bool = True
) -> Request:
    def pack() -> Request:
        packer = Packer(can_upload, is_signed=signer is not None)
        packed = packer.fields(job)
        return Request({"envelope": signer.sign(packed)} if signer else {"job": packed}, packer.uploads)

    has_paths = any(isinstance(value, os.PathLike) for value in job.values())
    may_read_files = has_paths or "files" in job or "cases" in job
    return await runtime.offload(pack) if may_read_files else pack()
