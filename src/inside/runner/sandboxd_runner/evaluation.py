"""Evaluates the calls of a job's cases. They come on stdin, and their values go to stdout, as frames.

The job's code can change all of this, and gains nothing by it: it could as well have returned what it forges.
"""

import builtins
import os
import sys
from time import monotonic_ns, process_time_ns

from . import frames, native, script
from .ending import Ending, encode, flush_streams, traceback_of
from .on_demand import standard

globals()["__builtins__"] = vars(builtins).copy()

CALLS_FD, VALUES_FD = 253, 254
SHORT_BITS, LONG_BITS = 1 << 10, 1 << 16

# Python has a limit on the digits of an integer from 3.10.7.
get_digit_limit = getattr(sys, "get_int_max_str_digits", lambda: 0)
set_digit_limit = getattr(sys, "set_int_max_str_digits", lambda digits: None)


def as_list(value: object) -> object:
    """For what json.dumps does not know."""
    if isinstance(value, (set, frozenset)):
        return sorted(value)
    return value.tolist()  # type: ignore[attr-defined]


def digits_of(number: int) -> str:
    """Before Python 3.12, str takes quadratic time: a quarter of a minute for a million digits."""
    decimal = standard("decimal")
    exact = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX)
    powers = [exact.power(2, SHORT_BITS)]  # each the square of the last
    while SHORT_BITS << len(powers) < number.bit_length():
        powers.append(exact.multiply(powers[-1], powers[-1]))

    def convert(part: int, level: int) -> object:
        if part.bit_length() <= SHORT_BITS:
            return exact.create_decimal(part)
        bits = SHORT_BITS << level
        high, low = convert(part >> bits, level - 1), convert(part & ((1 << bits) - 1), level - 1)
        return exact.fma(high, powers[level], low)

    return "-" * (number < 0) + str(convert(abs(number), len(powers) - 1))


class AnyDigits:
    """Only for our own conversions. The job's code keeps the interpreter's limit."""

    def __enter__(self) -> None:
        self.limit = get_digit_limit()
        set_digit_limit(0)

    def __exit__(self, *error: object) -> None:
        set_digit_limit(self.limit)


class Evaluator:
    def __init__(self, ending: Ending) -> None:
        self.ending = ending
        self.to_json = standard("json").JSONEncoder(default=as_list).encode
        self.any_digits = AnyDigits()
        module = sys.modules["main"] = type(sys)("main")
        module.__file__ = script.PATH
        self.names = vars(module)

    def answer(self, expression: bytes) -> bytes:
        try:
            with self.any_digits:
                code = compile(expression.strip(), "<call>", "eval", dont_inherit=True)
            value = eval(code, self.names)
            with self.any_digits:
                return self.frame_of(value)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            return self.ending.exception_frames(error, traceback_of(error))

    def frame_of(self, value: object) -> bytes:
        if type(value) is int and value.bit_length() > LONG_BITS:
            return frames.frame(frames.JSON_PART, digits_of(value).encode())
        try:
            return frames.frame(frames.JSON_PART, self.to_json(value).encode())
        except (AttributeError, RecursionError, TypeError, ValueError):
            return frames.frame(frames.TEXT_PART, encode(repr(value)))


def move_streams() -> None:
    """The code reads an empty stdin, and all that it prints goes to stderr."""
    os.dup2(0, CALLS_FD, inheritable=False)
    os.dup2(1, VALUES_FD, inheritable=False)
    script.empty_input()
    os.dup2(2, 1)


def serve(ending: Ending) -> None:
    """Does not return."""
    move_streams()
    evaluator, pid = Evaluator(ending), os.getpid()
    wall, cpu = monotonic_ns(), process_time_ns()  # the import counts towards the first call
    if error := native.run_file(script.PATH, evaluator.names):
        os._exit(ending.report(error))
    reply = frames.frame(frames.WAITING)
    with open(CALLS_FD, "rb") as calls:
        while True:
            flush_streams()
            if os.getpid() != pid:  # a fork of the code has come back here
                break
            frames.write_all(VALUES_FD, reply)
            if not (header := calls.read(frames.HEADER_BYTES)):
                break
            reply = evaluator.answer(calls.read(frames.kind_and_size(header)[1]))
            earlier_wall, earlier_cpu, wall, cpu = wall, cpu, monotonic_ns(), process_time_ns()
            reply += frames.frame(frames.CALL_RETURNED, b"%d\0%d" % (wall - earlier_wall, cpu - earlier_cpu))
    os._exit(0)
