"""The bytes to and from a daemon, on a socket that never blocks."""

from __future__ import annotations

import abc
import contextlib
import grp
import os
import socket
from collections import deque
from typing import Any

from ._errors import Unavailable
from ._runtime import Runtime

READ_BYTES = 256 << 10
RETRY_S = 0.05


def unreachable(message: str) -> Unavailable:
    return Unavailable(message, {"cause": "daemon_unreachable"})


class SessionSocket(socket.socket):
    """A Unix socket that stands for a TCP one. Libraries set TCP_NODELAY on what they are given."""

    def setsockopt(self, level: int, *arguments: Any) -> None:  # noqa: ANN401
        if level != socket.IPPROTO_TCP:
            super().setsockopt(level, *arguments)

    @classmethod
    def taken_from(cls, other: socket.socket) -> SessionSocket:
        own = cls(fileno=other.detach())
        own.settimeout(socket.getdefaulttimeout())
        return own


class Stream:
    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self._unsent: deque[memoryview] = deque()

    @property
    def is_sending(self) -> bool:
        return bool(self._unsent)

    def write(self, *parts: bytes) -> None:
        """What the socket does not take at once is left for `flush`."""
        self._unsent += (memoryview(part) for part in parts if part)
        self.flush()

    def flush(self) -> None:
        try:
            while self._unsent:
                self._unsent[0] = self._unsent[0][self.socket.send(self._unsent[0], socket.MSG_NOSIGNAL) :]
                if not self._unsent[0]:
                    self._unsent.popleft()
        except BlockingIOError:
            pass
        except OSError as error:
            _require_system_error(error)
            self._unsent.clear()  # the daemon may have sent an error before it closed, which is still to be read

    def read(self) -> bytes | None:
        """Gives None if nothing has come yet, and no bytes at the end."""
        return self._receive(READ_BYTES)

    def _receive(self, size: int, flags: int = 0) -> bytes | None:
        try:
            return self.socket.recv(size, flags)
        except BlockingIOError:
            return None
        except OSError as error:
            _require_system_error(error)
            return b""


def _require_system_error(error: OSError) -> None:
    """A signal handler's TimeoutError says nothing of the socket."""
    if error.errno is None:
        raise error


class DaemonStream(Stream, abc.ABC):
    """What a `Connection` needs of each way to reach a daemon."""

    @property
    def can_read_now(self) -> bool:
        """Whether `read` has something that the socket will not announce."""
        return False

    @abc.abstractmethod
    def read_to_line_end(self) -> bytes | None:
        """As `read`, but what follows a line break stays for `hand_over`."""

    @abc.abstractmethod
    def hand_over(self) -> SessionSocket:
        """Gives a socket that carries the rest of the stream, which this object then no longer does."""

    @abc.abstractmethod
    def hung_up(self) -> Unavailable:
        """The error of a call whose stream has ended."""

    def close(self) -> None:
        self.socket.close()

    def abort(self) -> None:
        """A fork that another thread made meanwhile holds the socket too, and would keep the calls going."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)


class LocalStream(DaemonStream):
    @classmethod
    async def open(cls, path: str, runtime: Runtime) -> LocalStream:
        own = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        try:
            while not _try_to_connect(own, path):
                await runtime.sleep(RETRY_S)
        except BaseException:
            own.close()
            raise
        return cls(own)

    def read_to_line_end(self) -> bytes | None:
        ahead = self._receive(READ_BYTES, socket.MSG_PEEK)
        return ahead and self._receive(ahead.find(b"\n") + 1 or len(ahead))

    def hand_over(self) -> SessionSocket:
        return SessionSocket.taken_from(self.socket)

    def hung_up(self) -> Unavailable:
        return unreachable("sandboxd closed the connection; its log says why: journalctl -u sandboxd")


def _try_to_connect(own: socket.socket, path: str) -> bool:
    try:
        own.connect(path)
    except BlockingIOError:  # the daemon's backlog is full
        return False
    except OSError as error:
        problem = f"cannot connect to sandboxd at {path}: {error.strerror or error}"
        raise unreachable(f"{problem}; {_cure_for(error, path)}") from None
    return True


def _cure_for(error: OSError, path: str) -> str:
    if not isinstance(error, PermissionError):
        return "start it with `sudo systemctl start sandboxd`, or set SANDBOXD_SOCKET to where it listens"
    group = "sandboxd"
    with contextlib.suppress(OSError, KeyError):
        if gid := os.stat(path).st_gid:
            group = grp.getgrgid(gid).gr_name
    return f"join the group {group} with `sudo usermod -aG {group} $USER`, and log in again"
