"""What comes back from a cell. All of it is data: nothing here is evaluated, or shown as markup."""

from __future__ import annotations

import base64
import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any

from ._connection import Json
from ._content import bytes_of
from ._errors import SandboxdError

_BASE64 = re.compile(r"[A-Za-z0-9+/]+={0,2}")


@dataclass(frozen=True)
class Output:
    """A piece of `stdout` or `stderr`, as it was written."""

    stream: str
    text: str
    data: bytes


@dataclass(frozen=True)
class Uncaught:
    type: str
    message: str
    traceback: str


@dataclass(frozen=True)
class Usage:
    queue_ms: float
    start_ms: float
    wall_ms: float
    cpu_ms: float
    peak_memory_bytes: int
    stalled_ms: float = 0.0
    gpu_s: float = 0.0


@dataclass(frozen=True)
class Artifact:
    """`content` is None for one that the daemon stores. `Client.read_artifact` reads either kind."""

    path: str
    size: int
    sha256: str
    content: bytes | None = field(repr=False)


def _known(kind: type, given: Json) -> Json:
    return {each.name: given[each.name] for each in fields(kind) if each.name in given}


def _uncaught(given: Json | None) -> Uncaught | None:
    return Uncaught(**_known(Uncaught, given)) if given else None


def _exact(given: Json, name: str) -> bytes:
    encoded = given.get(f"{name}_base64")
    return base64.b64decode(encoded) if encoded else bytes_of(given.get(name, ""))


@dataclass(frozen=True, kw_only=True)
class CaseResult:
    """`verdict` is `passed`, `wrong`, `skipped`, or the status that the case ended with.

    Only a case that failed, or has no `expect`, has its output and how it ended.
    """

    verdict: str
    wall_ms: float = 0.0
    cpu_ms: float = 0.0
    peak_memory_bytes: int | None = None
    output: str = ""
    stderr: str = ""
    output_truncated: bool = False
    stderr_truncated: bool = False
    exit_code: int | None = None
    signal: str | None = None
    exception: Uncaught | None = None
    json: Json = field(repr=False)

    @classmethod
    def from_json(cls, given: Json) -> CaseResult:
        parsed: Json = {"exception": _uncaught(given.get("exception")), "json": given}
        return cls(**_known(cls, given) | parsed)

    @property
    def ok(self) -> bool:
        return self.verdict == "passed"

    @property
    def output_data(self) -> bytes:
        """The exact bytes, also where they are not UTF-8."""
        return _exact(self.json, "output")

    @property
    def stderr_data(self) -> bytes:
        return _exact(self.json, "stderr")


@dataclass(frozen=True, repr=False, kw_only=True)
class Result:
    """What a job or a session's call did. `json` is the daemon's whole answer.

    `cause` is the API's word for why it did not end `ok`. It is also None if a daemon too old to give one made it.
    `hint` is a word for the likely reason of a failure, where what the job printed gives one away.
    `passed` counts the `cases` that did, and is None for a job that had none.
    `snapshot` is the id of what `save_as` kept.
    """

    id: str
    status: str
    cause: str | None = None
    exit_code: int | None
    signal: str | None
    message: str
    hint: str | None = None
    stdout: str
    stderr: str
    stdout_truncated: bool
    stderr_truncated: bool
    exception: Uncaught | None
    displays: list[dict[str, Any]]
    limits_hit: list[str]
    denials: list[Json]
    artifacts: list[Artifact]
    skipped: list[Json]
    labels: dict[str, str]
    usage: Usage
    contract: Json
    value: dict[str, Any] | None
    state_kept: bool = True
    background_output: str = ""
    passed: int | None = None
    cases: list[CaseResult] = field(default_factory=list)
    snapshot: str | None = None
    json: Json

    @classmethod
    def from_json(cls, given: Json) -> Result:
        parsed: Json = {
            "exception": _uncaught(given["exception"]),
            "cases": [CaseResult.from_json(case) for case in given.get("cases", ())],
            "displays": [bundle["data"] for bundle in given["displays"]],
            "value": given["value"]["data"] if given.get("value") else None,
            "artifacts": [
                Artifact(each["path"], each["size"], each["sha256"], _content_of(each)) for each in given["artifacts"]
            ],
            "usage": Usage(**_known(Usage, given["usage"])),
            "json": given,
        }
        return cls(**_known(cls, given) | parsed)

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def stdout_data(self) -> bytes:
        """The exact bytes, also where they are not UTF-8."""
        return _exact(self.json, "stdout")

    @property
    def stderr_data(self) -> bytes:
        return _exact(self.json, "stderr")

    def check(self) -> Result:
        """Gives the result if its status is `ok`, and otherwise raises JobFailed."""
        if self.ok:
            return self
        message = f"{self.message} Its stderr ends: {self.stderr[-1000:]!r}" if self.stderr else self.message
        error = JobFailed(message, {"cause": self.cause} if self.cause else None)
        error.result = self
        raise error

    def __repr__(self) -> str:
        shown = {"message": self.message, "stdout": self.stdout, "stderr": self.stderr, "value": text_of(self.value)}
        parts = [f"passed={self.passed}/{len(self.cases)}"] if self.cases else []
        parts += [f"{name}={shorten(text, 400)!r}" for name, text in shown.items() if text]
        parts += [f"{name}={len(items)}" for name in ("displays", "artifacts") if (items := getattr(self, name))]
        return " ".join([f"<Result {self.status}", *parts]) + ">"

    def _repr_html_(self) -> str:
        return f"<div>{''.join(self._html_parts())}</div>"

    def _html_parts(self) -> Iterator[str]:
        """The cell's own HTML, SVG and JavaScript would run with the notebook's rights, so they are left out."""

        def block(text: str, style: str = "") -> str:
            return f'<pre style="white-space:pre-wrap;{style}">{html.escape(text)}</pre>' if text else ""

        yield f"<b>{html.escape(self.status)}</b> in {self.usage.wall_ms:.1f} ms"
        yield f", {self.passed} of {len(self.cases)} cases passed" if self.cases else ""
        yield block(self.message) + block(self.stdout) + block(self.stderr, "color:#c33")
        for bundle in [*self.displays, self.value or {}]:
            url = image_url_of(bundle)
            yield f'<img src="{url}" alt="{html.escape(text_of(bundle))}">' if url else block(text_of(bundle))
        yield block("\n".join(f"{each.path} ({each.size:,} bytes)" for each in self.artifacts))


class JobFailed(SandboxdError):
    """From `Result.check`: the job ran, and its status is not `ok`. `cause` is that of the result."""

    reason = "job_failed"
    result: Result


class NoVerdict(SandboxdError):
    """From `grade`: the job ended for a reason that is not the program's doing. `cause` is that of the result."""

    reason = "no_verdict"
    result: Result


def _content_of(artifact: Json) -> bytes | None:
    return bytes_of(artifact["content"]) if "content" in artifact else None


def text_of(bundle: Json | None) -> str:
    return str((bundle or {}).get("text/plain", ""))


def image_url_of(bundle: Json) -> str | None:
    for kind in ("image/png", "image/jpeg"):
        if isinstance(form := bundle.get(kind), str) and _BASE64.fullmatch(encoded := form.replace("\n", "")):
            return f"data:{kind};base64,{encoded}"
    return None


def shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half} characters left out ...]\n{text[-half:]}"
