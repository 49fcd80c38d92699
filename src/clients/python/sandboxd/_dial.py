"""Opens a WebSocket to a gateway, and says why if it cannot."""

from __future__ import annotations

import errno
import functools
import json
import os
import socket
import ssl
import time

from websockets.http11 import Response
from websockets.uri import parse_uri

from ._address import Gateway
from ._errors import SandboxdError, error_from
from ._fork_guard import delays_forks
from ._runtime import Runtime
from ._stream import unreachable
from ._websocket import Tls, WebSocketStream

CONNECT_S = 10
_OPTIONS = (
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    # A call that waits for a host that has vanished fails after a minute.
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 10),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 3),
)


async def dial(gateway: Gateway, runtime: Runtime) -> WebSocketStream:
    uri = parse_uri(f"{gateway.url}/v1/socket")
    tls = Tls(await runtime.offload(lambda: _trusting(gateway.ca_file)), uri.host) if uri.secure else None
    try:
        stream = WebSocketStream(await _connect(uri.host, uri.port, runtime), gateway.url, uri, tls)
        try:
            await _shake_hands(stream, gateway, runtime)
        except BaseException:
            stream.close()
            raise
    except OSError as error:
        raise unreachable(f"cannot connect to sandboxd at {gateway.url}: {_explain(error)}") from None
    return stream


def _trusting(ca_file: str | None) -> ssl.SSLContext:
    try:
        return _context_for(ca_file, os.stat(ca_file).st_mtime_ns if ca_file else 0)
    except OSError as error:
        raise unreachable(f"cannot read certificates from the CA file {ca_file}: {error.strerror}") from None


@functools.lru_cache(maxsize=16)
@delays_forks
def _context_for(ca_file: str | None, _version: int) -> ssl.SSLContext:
    """Reading the system's certificates takes many times as long as a handshake."""
    return ssl.create_default_context(cafile=ca_file)


async def _connect(host: str, port: int, runtime: Runtime) -> socket.socket:
    found = await runtime.offload(lambda: socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    problem = OSError("its name has no address")
    for family, kind, _, _, address in found:
        try:
            own = socket.socket(family, kind | socket.SOCK_NONBLOCK)
            try:
                for option in _OPTIONS:
                    own.setsockopt(*option)
                if (failure := own.connect_ex(address)) == errno.EINPROGRESS:
                    await runtime.ready(own, True, time.monotonic() + CONNECT_S / min(len(found), 2))
                    failure = own.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
                if failure:
                    raise OSError(failure, os.strerror(failure))
            except BaseException:
                own.close()
                raise
            return own
        except OSError as error:
            problem = error
    raise problem


async def _shake_hands(stream: WebSocketStream, gateway: Gateway, runtime: Runtime) -> None:
    deadline = time.monotonic() + CONNECT_S
    stream.request_upgrade(gateway.token)
    while not (stream.response or stream.is_hung_up):
        await runtime.ready(stream.socket, stream.is_sending, deadline)
        stream.flush()
        stream.read_ahead()
    if not stream.response:
        raise OSError("it gave no HTTP answer, as when the URL has ws:// in place of wss://")
    if not stream.is_upgraded:
        raise _refusal(stream.response, gateway)


def _refusal(response: Response, gateway: Gateway) -> SandboxdError:
    try:
        body = json.loads(response.body)
    except ValueError:
        body = None
    match body:
        case {"error": {"reason": str(), "message": str(message)} as error}:
            data = {name: value for name, value in error.items() if name != "message"}
            return error_from({"message": message, "data": data})
    return unreachable(
        f"{gateway.url} answered with HTTP status {response.status_code}, and not as `sbx serve --websocket` does"
    )


def _explain(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its certificate is not trusted ({error.verify_message}); it must name the URL's host, "
            "and a private CA goes in `ca_file` or SANDBOXD_CA_FILE"
        )
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason}); a gateway without a certificate takes ws://"
    return f"{error.strerror or error}; check the URL, and that `sbx serve --websocket` runs there"
