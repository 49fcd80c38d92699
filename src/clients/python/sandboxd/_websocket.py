"""A daemon's byte stream inside a gateway's WebSocket. `ssl` and `websockets` make and read the bytes, with no I/O."""

from __future__ import annotations

import contextlib
import copy
import logging
import socket
import ssl

from websockets.client import ClientProtocol
from websockets.frames import DATA_OPCODES, Frame
from websockets.http11 import Response
from websockets.protocol import State
from websockets.uri import WebSocketURI

from ._connection import MIB
from ._errors import Unavailable
from ._fork_guard import delays_forks
from ._stream import READ_BYTES, DaemonStream, SessionSocket, unreachable
from ._tunnel import open_tunnel

# The library's debug log has the handshake, and so the token. This logger belongs to no hierarchy.
_SILENT = logging.Logger("sandboxd", logging.CRITICAL)


class Tls:
    def __init__(self, context: ssl.SSLContext, host: str) -> None:
        self.is_established = False
        self.is_closed = False
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = delays_forks(context.wrap_bio)(self._incoming, self._outgoing, server_hostname=host)
        self.decrypt(b"")  # which begins the handshake

    @delays_forks
    def encrypt(self, plain: bytes) -> bytes:
        """Also gives what TLS itself has to send."""
        if plain:
            self._session.write(plain)
        return self._outgoing.read()

    @delays_forks
    def decrypt(self, received: bytes) -> bytes:
        self._incoming.write(received)
        plain = []
        try:
            if not self.is_established:
                self._session.do_handshake()
                self.is_established = True
            while not self.is_closed and (self._incoming.pending or self._session.pending()):
                plain.append(self._session.read(16 << 10))  # the most that a record holds
                self.is_closed = not plain[-1]
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError:
            if not self.is_established:
                raise
            self.is_closed = True
        return b"".join(plain)


class WebSocketStream(DaemonStream):
    """`has_ended` is also set by the gateway's half-close, and `is_hung_up` only once nothing can be sent either."""

    def __init__(self, connected: socket.socket, url: str, uri: WebSocketURI, tls: Tls | None) -> None:
        super().__init__(connected)
        self.has_ended = False
        self.is_hung_up = False
        self.response: Response | None = None
        self._url = url
        self._tls = tls
        self._protocol = ClientProtocol(uri, max_size=MIB, logger=_SILENT)
        self._is_in_message = False
        self._unread = b""

    @property
    def can_read_now(self) -> bool:
        return self.has_ended or bool(self._unread)

    @property
    def is_upgraded(self) -> bool:
        return self.response is not None and self._protocol.handshake_exc is None

    def request_upgrade(self, token: str | None) -> None:
        request = self._protocol.connect()
        if token:
            request.headers["Authorization"] = f"Bearer {token}"
        self._protocol.send_request(request)
        self._send_pending()

    def write(self, *parts: bytes) -> None:
        whole = b"".join(parts)
        for offset in range(0, len(whole), MIB):
            self._send_message(whole[offset : offset + MIB])

    def write_eof(self) -> None:
        self._send_message(b"")

    def write_close(self) -> None:
        if self._protocol.state is State.OPEN:
            self._protocol.send_close()
            self._send_pending()

    def read(self) -> bytes | None:
        self.read_ahead()
        piece, self._unread = self._unread, b""
        return piece or (b"" if self.has_ended else None)

    def read_ahead(self) -> None:
        """Takes in what has come, and keeps the stream's bytes for `read`."""
        if not self.is_hung_up and (received := self._receive(READ_BYTES)) is not None:
            self._unread += self._take(received)

    def read_to_line_end(self) -> bytes | None:
        if not (piece := self.read()):
            return piece
        line, line_break, self._unread = piece.partition(b"\n")
        return line + line_break

    def hand_over(self) -> SessionSocket:
        heir = copy.copy(self)
        heir.socket = socket.socket(fileno=self.socket.detach())
        heir.socket.setblocking(False)
        return open_tunnel(heir)

    def hung_up(self) -> Unavailable:
        return unreachable(f"sandboxd at {self._url} closed the connection, or the network lost it")

    def _send_message(self, payload: bytes) -> None:
        if self._protocol.state is State.OPEN and not self.is_hung_up:
            self._protocol.send_binary(payload)
            self._send_pending()

    def _send_pending(self) -> None:
        if not self._tls:
            super().write(*self._protocol.data_to_send())
            return
        plain = b"".join(self._protocol.data_to_send()) if self._tls.is_established else b""
        with contextlib.suppress(ssl.SSLError):  # once it has broken, which `read` reports
            super().write(self._tls.encrypt(plain))

    def _take(self, received: bytes) -> bytes:
        """Gives the payloads, and answers pings."""
        protocol, payloads = self._protocol, []
        protocol.receive_data(self._tls.decrypt(received) if self._tls else received)
        if not received or (self._tls and self._tls.is_closed):
            protocol.receive_eof()
            self.is_hung_up = True
        for event in protocol.events_received():
            if isinstance(event, Response):
                self.response = event
            elif isinstance(event, Frame) and event.opcode in DATA_OPCODES:
                payloads.append(event.data)
                self.has_ended |= event.fin and not (event.data or self._is_in_message)
                self._is_in_message = not event.fin
        self._send_pending()
        self.is_hung_up |= bool(protocol.close_rcvd or protocol.parser_exc or protocol.handshake_exc)
        self.has_ended |= self.is_hung_up
        return b"".join(payloads)
