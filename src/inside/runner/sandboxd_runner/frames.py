"""The stream to and from the supervisor. src/wire/frames.h has the same numbers, and says what each carries."""

import sys
from posix import write
from time import monotonic_ns

FD = 255
HEADER_BYTES = 8

VARIABLE = 1
ARGUMENT = 2
FOLDER = 3
FILE = 4
PROGRAM = 5
PACKAGES = 6
LINK = 7
RUN_CODE = 8
RUN_CODE_AFRESH = 9
RUN_COMMAND = 10
REHEARSE = 11
OPEN_SESSION = 12
OPEN_SESSION_AFRESH = 13
KEEPER = 14
CALL = 15
LEAVE = 18
AUTHORITIES = 19
INSTALLS = 88

WAITING = 20
SETUP_FAILED = 21
STARTED = 22
EXEC_FAILED = 23
EXCEPTION_TYPE = 24
EXCEPTION_MESSAGE = 25
EXCEPTION_TRACEBACK = 26
DISPLAY = 27
VALUE = 28
TEXT_PART = 29
BINARY_PART = 30
JSON_PART = 31
CALL_STARTED = 32
CALL_ENDED = 33
TOOL_CALL = 34

INPUT = 70
INPUT_ON_DISK = 71
STACK = 72
OPEN_CASES = 73
OPEN_CASES_AFRESH = 74
COMPILE_AHEAD = 75
TAKE_CALLS = 79
CALL_RETURNED = 81
RESEED = 87


def kind_and_size(header: bytes) -> tuple[int, int]:
    return int.from_bytes(header[:4], sys.byteorder), int.from_bytes(header[4:], sys.byteorder)


def frame(kind: int, payload: bytes = b"") -> bytes:
    return kind.to_bytes(4, sys.byteorder) + len(payload).to_bytes(4, sys.byteorder) + payload


def write_all(fd: int, data: bytes) -> None:
    while data:
        data = data[write(fd, data) :]


def send(kind: int, payload: bytes = b"") -> None:
    write_all(FD, frame(kind, payload))


def started(how: bytes) -> bytes:
    return frame(STARTED, b"%d %s" % (monotonic_ns(), how))


def call_ended(exit_code: int) -> bytes:
    return frame(CALL_ENDED, b"%d %d" % (exit_code, monotonic_ns()))
