"""Signs jobs, as DSSE envelopes with Ed25519. Needs the extra `signing`."""

from __future__ import annotations

import base64
import hashlib
import os
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from ._connection import encode

__all__ = ["Signer"]

_PAYLOAD_TYPE = "application/vnd.sandboxd.job+json"


class Signer:
    """For `Client(signer=...)`. A job without a deadline gets one `lifetime_s` after it is signed."""

    def __init__(
        self, key_file: str | os.PathLike[str], *, password: bytes | None = None, lifetime_s: float = 3600
    ) -> None:
        problem = f"{os.fspath(key_file)!r} is not an Ed25519 private key in PEM; make one with `sbx keygen NAME`"
        try:
            key = load_pem_private_key(Path(key_file).read_bytes(), password)
        except (ValueError, UnsupportedAlgorithm) as error:
            raise ValueError(problem + (", or check the password" if password else "")) from error
        if not isinstance(key, Ed25519PrivateKey):
            raise ValueError(problem)
        self._key = key
        self._lifetime = timedelta(seconds=lifetime_s)
        self.key_id = hashlib.sha256(key.public_key().public_bytes_raw()).hexdigest()

    def sign(self, job: Mapping[str, Any]) -> dict[str, Any]:
        """Gives the envelope of a job in the API's JSON, which gets a `nonce` and a `deadline` if it lacks them."""
        deadline = job.get("deadline") or (datetime.now(timezone.utc) + self._lifetime).isoformat()
        payload = encode({**job, "nonce": job.get("nonce") or os.urandom(16).hex(), "deadline": deadline})
        signature = self._key.sign(f"DSSEv1 {len(_PAYLOAD_TYPE)} {_PAYLOAD_TYPE} {len(payload)} ".encode() + payload)
        return {
            "payloadType": _PAYLOAD_TYPE,
            "payload": base64.b64encode(payload).decode(),
            "signatures": [{"keyid": self.key_id, "sig": base64.b64encode(signature).decode()}],
        }
