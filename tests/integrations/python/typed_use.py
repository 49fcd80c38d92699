"""For mypy alone: the types that users see. An ignore that is not needed is an error."""

import asyncio
import socket
from pathlib import Path
from typing import assert_type

import sandboxd
from sandboxd import Result, SandboxdError
from sandboxd.integrations.trl import CodeReward
from sandboxd.signing import Signer


def blocking() -> None:
    client = sandboxd.Client(signer=Signer("ci.key"))
    assert_type(client.run("1", limits={"wall_s": 1}, files={"a": Path("a"), "b": b""}).stdout, str)
    assert_type(next(client.run_many("1", ["a", {"args": ["b"]}])), Result)
    assert_type(next(client.run_many(["1"], return_exceptions=True)), Result | SandboxdError)
    with client.session(policy="data") as session:
        assert_type(session.read("a"), bytes)
        session.run("1", wall_s="1")  # type: ignore[arg-type]
    try:
        assert_type(client.run("1").check().cause, str | None)
    except SandboxdError as error:
        assert_type(error.cause, str | None)
    client.run("1", polcy="data")  # type: ignore[call-arg]
    client.run("1", limits={"wall": 1})  # type: ignore[typeddict-unknown-key]


def environments(client: sandboxd.Client) -> None:
    assert_type(client.exec(["true"], image="debian", user=0, save_as="a").snapshot, str | None)
    with client.session(from_="a", save_settings={"cmd": ["true"]}) as session:
        assert_type(session.connect(80), socket.socket)
        assert_type(session.start(["cat"], user="nobody").read(), sandboxd.Output | None)
    with client.attach(client.session(volumes=["cache"]).id) as session:
        assert_type(session.snapshot("a"), str)
        assert_type(session.restore(session.snapshot(memory=True), memory=False), bool)
        assert_type(session.fork(8), list[sandboxd.Session])
    client.session(save_settings={"command": ["true"]})  # type: ignore[typeddict-unknown-key]


def grading(client: sandboxd.Client) -> None:
    result = client.grade("1", [{"stdin": Path("1.in"), "expect": b"1"}], grading={"compare": "tokens"})
    assert_type(result.cases[0].verdict, str)
    assert_type(client.run("1", cases=[{"call": "f()"}], limits={"stack_mib": 64}).passed, int | None)
    assert_type(CodeReward(fraction=True)(["text"], input_output=["{}"]), list[float])
    client.grade("1", [{"expected": "1"}])  # type: ignore[typeddict-unknown-key]
    client.grade("1", [], stdin="1")  # type: ignore[call-arg]


async def awaiting(client: sandboxd.AsyncClient) -> None:
    assert_type(await client.grade("1", [{"expect": "1"}]), Result)
    async with client.session() as session:
        assert_type(await session.exec(["ls"]), Result)
        assert_type(await session.connect(80), tuple[asyncio.StreamReader, asyncio.StreamWriter])
    async with client.attach(session.id) as attached:
        assert_type(await attached.fork(8), list[sandboxd.AsyncSession])
    assert_type(await client.session(), sandboxd.AsyncSession)
    async for result in client.run_many(["1"]):
        assert_type(result, Result)
