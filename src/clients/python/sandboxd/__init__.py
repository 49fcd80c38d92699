"""The client of sandboxd: `sandboxd.Client().run("print(6 * 7)").stdout`."""

from ._blocking import Client, Process, Session
from ._client import AsyncClient
from ._errors import (
    ApprovalDenied,
    Busy,
    Expired,
    FileError,
    InvalidRequest,
    NotFound,
    PolicyDenied,
    SandboxdError,
    TooLarge,
    Unauthorized,
    Unavailable,
)
from ._job import Case, Grading, ImageSettings, Job, Limits
from ._process import AsyncProcess
from ._result import Artifact, CaseResult, JobFailed, NoVerdict, Output, Result, Uncaught, Usage
from ._session import AsyncSession

__version__ = "0.2.0"
__all__ = [
    "ApprovalDenied",
    "Artifact",
    "AsyncClient",
    "AsyncProcess",
    "AsyncSession",
    "Busy",
    "Case",
    "CaseResult",
    "Client",
    "Expired",
    "FileError",
    "Grading",
    "ImageSettings",
    "InvalidRequest",
    "Job",
    "JobFailed",
    "Limits",
    "NoVerdict",
    "NotFound",
    "Output",
    "PolicyDenied",
    "Process",
    "Result",
    "SandboxdError",
    "Session",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
    "Uncaught",
    "Usage",
]
