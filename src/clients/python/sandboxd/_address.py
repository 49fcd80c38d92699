"""Where a daemon is: the path of its socket, or the URL of its gateway. No message here repeats a token."""

from __future__ import annotations

import ipaddress
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from ._errors import InvalidRequest

FilePath = str | os.PathLike[str]
Sockets = FilePath | Sequence[FilePath]

_LOOKS_LIKE_URL = re.compile(r"://|^(wss?|https?):/")  # pathlib drops the second slash
_URL = re.compile(
    r"(?P<base>wss?://(?:[\w.-]+|\[[0-9a-f:.]+])(?::\d{1,5})?(?:/[\w.~%-]+)*?)(?:/t/(?P<token>[^?#]+?))?/?",
    re.ASCII | re.IGNORECASE,
)


@dataclass(frozen=True)
class Gateway:
    """`url` has no token in it."""

    url: str
    token: str | None = field(repr=False)
    ca_file: str | None


Address = str | Gateway


def addresses_of(given: Sockets | None, token: str | None, ca_file: FilePath | None) -> tuple[Address, ...]:
    if given is None or given == "":
        given = os.environ.get("SANDBOXD_SOCKET") or "/run/sandboxd/api.sock"
    token = token or os.environ.get("SANDBOXD_TOKEN")
    ca_file = ca_file or os.environ.get("SANDBOXD_CA_FILE")

    def parse(text: str) -> Iterator[Address]:
        if not _LOOKS_LIKE_URL.search(text):
            yield os.path.abspath(text)
            return
        for url in filter(None, map(str.strip, text.split(","))):
            yield _gateway_at(url, token, os.path.abspath(ca_file) if ca_file else None)

    texts = map(os.fsdecode, [given] if isinstance(given, str | bytes | os.PathLike) else given)
    if not (addresses := tuple(dict.fromkeys(address for text in texts for address in parse(text)))):
        raise _invalid("the list of URLs is empty")
    return addresses


def variables_for(address: Address) -> dict[str, str]:
    """This process's environment, changed so that `sbx` reaches that daemon."""
    others = {name: value for name, value in os.environ.items() if name not in ("SANDBOXD_TOKEN", "SANDBOXD_CA_FILE")}
    if isinstance(address, str):
        return {**others, "SANDBOXD_SOCKET": address}
    own = {"SANDBOXD_SOCKET": address.url, "SANDBOXD_TOKEN": address.token, "SANDBOXD_CA_FILE": address.ca_file}
    return others | {name: value for name, value in own.items() if value}


def _gateway_at(url: str, token: str | None, ca_file: str | None) -> Gateway:
    if not (parts := _URL.fullmatch(url)) or not _has_valid_host(parts["base"]):
        raise _invalid("a gateway's URL must be a str such as wss://HOST:PORT or wss://HOST:PORT/t/TOKEN")
    base = urlsplit(parts["base"])
    if base.scheme == "ws" and not _is_loopback(base.hostname or ""):
        raise _invalid(f"{parts['base']} would send the token over the network unencrypted; use wss://")
    token = (parts["token"] or token or "").strip()  # one that was read from a file ends with a line break
    if not re.fullmatch(r"[!-~]*", token):
        raise _invalid(f"the token for {parts['base']} must be printable ASCII, with no spaces")
    return Gateway(base.geturl(), token or None, ca_file)


def _has_valid_host(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool((parts.hostname or "").encode("idna")) and parts.port != 0
    except ValueError:
        return False


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _invalid(message: str) -> InvalidRequest:
    return InvalidRequest(message, {"cause": "invalid_field"})
