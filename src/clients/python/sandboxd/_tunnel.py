"""A real socket for a stream inside a WebSocket: one of a pair, with a thread that copies to and from the other."""

from __future__ import annotations

import atexit
import contextlib
import os
import select
import socket
import threading
import time
from typing import Protocol

from ._stream import SessionSocket, Stream

# For the gateway to take the last bytes of a socket that was closed.
LINGER_S = 10
LINGER_AT_EXIT_S = 2


class Remote(Protocol):
    """As `_websocket.WebSocketStream`."""

    socket: socket.socket
    is_hung_up: bool

    @property
    def is_sending(self) -> bool: ...
    @property
    def can_read_now(self) -> bool: ...
    def read(self) -> bytes | None: ...
    def write(self, *parts: bytes) -> None: ...
    def write_eof(self) -> None: ...
    def write_close(self) -> None: ...
    def flush(self) -> None: ...


class Tunnel(threading.Thread):
    """Neither side is read while the other has not taken the last piece."""

    def __init__(self, user: Stream, remote: Remote) -> None:
        super().__init__(name="sandboxd tunnel", daemon=True)
        self.user = user
        self.remote = remote
        self._user_has_ended = False
        self._user_has_left = False
        self._remote_has_ended = False

    def run(self) -> None:
        with self.user.socket, self.remote.socket:
            try:
                while not self._is_over():
                    self._copy()
                    self._wait()
                self.user.socket.close()
                self._linger()
            finally:
                _tunnels.discard(self)

    def _is_over(self) -> bool:
        if self._remote_has_ended and (self.remote.is_hung_up or self._user_has_ended):
            return True
        return self._user_has_left and (self._user_has_ended or self.remote.is_hung_up)

    def _copy(self) -> None:
        self.user.flush()
        self.remote.flush()
        if not (self._user_has_ended or self.remote.is_sending):
            if piece := self.user.read():
                self.remote.write(piece)
            elif piece is not None:
                self._user_has_ended = True
                self.remote.write_eof()
        if not self.user.is_sending:
            if piece := self.remote.read():
                self.user.write(piece)
            elif piece is not None and not self._remote_has_ended:
                self._remote_has_ended = True
                self.user.socket.shutdown(socket.SHUT_WR)

    def _wait(self) -> None:
        user, remote = self.user, self.remote
        if self._is_over() or (remote.can_read_now and not (user.is_sending or self._remote_has_ended)):
            return
        poll = select.poll()
        user_events = _events(not (self._user_has_ended or remote.is_sending), user.is_sending)
        if user_events or not self._user_has_left:  # a hang-up is reported with no event asked for, again and again
            poll.register(user.socket, user_events)
        if not remote.is_hung_up and (remote_events := _events(not user.is_sending, remote.is_sending)):
            poll.register(remote.socket, remote_events)
        self._user_has_left |= bool(dict(poll.poll()).get(user.socket.fileno(), 0) & select.POLLHUP)

    def _linger(self) -> None:
        """Closing TCP while anything comes in would reset it, and lose what is still on its way out."""
        remote, poll = self.remote, select.poll()
        remote.write_close()
        deadline = time.monotonic() + LINGER_S
        while not remote.is_hung_up and (left_s := deadline - time.monotonic()) > 0:
            poll.register(remote.socket, _events(True, remote.is_sending))
            poll.poll(1000 * left_s)
            remote.flush()
            remote.read()


def _events(to_read: bool, to_write: bool) -> int:
    return (select.POLLIN if to_read else 0) | (select.POLLOUT if to_write else 0)


_tunnels: set[Tunnel] = set()


def open_tunnel(remote: Remote) -> SessionSocket:
    inner, outer = socket.socketpair()
    inner.setblocking(False)
    tunnel = Tunnel(Stream(inner), remote)
    _tunnels.add(tunnel)
    tunnel.start()
    return SessionSocket.taken_from(outer)


@atexit.register
def _send_last_bytes() -> None:
    """What a program wrote just before it exited would have reached a local daemon."""
    tunnels, deadline = list(_tunnels), time.monotonic() + LINGER_AT_EXIT_S
    for tunnel in tunnels:
        with contextlib.suppress(OSError):
            tunnel.user.socket.shutdown(socket.SHUT_RDWR)
    for tunnel in tunnels:
        tunnel.join(max(0, deadline - time.monotonic()))


def _leave_to_parent() -> None:
    """The threads stay in the parent, and a copy of their sockets would hide the end of each stream."""
    while _tunnels:
        tunnel = _tunnels.pop()
        tunnel.user.socket.close()
        tunnel.remote.socket.close()


os.register_at_fork(after_in_child=_leave_to_parent)
