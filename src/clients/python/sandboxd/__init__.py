"""The client of sandboxd: `sandboxd.Client().run("print(6 * 7)").stdout`."""

from ._blocking import Client, Session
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
from ._job import Case, Grading, Job, Limits
from ._result import Artifact, CaseResult, JobFailed, NoVerdict, Output, Result, Uncaught, Usage
from ._session import AsyncSession

__version__ = "0.1.0"
__all__ = [
    "ApprovalDenied",
    "Artifact",
    "AsyncClient",
    "AsyncSession",
    "Busy",
    "Case",
    "CaseResult",
    "Client",
    "Expired",
    "FileError",
    "Grading",
    "InvalidRequest",
    "Job",
    "JobFailed",
    "Limits",
    "NoVerdict",
    "NotFound",
    "Output",
    "PolicyDenied",
    "Result",
    "SandboxdError",
    "Session",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
    "Uncaught",
    "Usage",
]
