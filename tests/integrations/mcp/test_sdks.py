"""sbx mcp, as the docs configure it, under the official SDKs. tests/e2e/test_mcp.py has the details."""

import base64
import json
import os
import re
import subprocess
from pathlib import Path

import anyio
import pytest
from harness import PATIENCE_S, REPOSITORY, SBX, Session, eventually
from mcp import Client, MCPError, StdioServerParameters

TOOLS = ["run_python", "run_command", "read_file", "write_file", "share_file", "reset"]


@pytest.fixture
def server(daemon):
    (snippet,) = re.findall(
        r"```json\n(.*?)```", (REPOSITORY / "docs/reference/integrations.md").read_text(), re.DOTALL
    )
    environment = {"PATH": f"{SBX.parent}:{os.environ['PATH']}", "SANDBOXD_SOCKET": str(daemon.socket)}
    yield {**json.loads(snippet)["mcpServers"]["sandboxd"], "env": environment}
    eventually(lambda: not daemon.client.call("session.list")["sessions"])


async def cancel_once_begun(client, daemon):
    (listed,) = daemon.client.call("session.list")["sessions"]
    session = Session(daemon.client, listed["id"])
    code = "import time; x = 42; open('begun', 'w'); time.sleep(25); x = 0"
    async with anyio.create_task_group() as group:
        group.start_soon(client.call_tool, "run_python", {"code": code})
        await anyio.to_thread.run_sync(eventually, lambda: "begun" in session.shell("ls")["stdout"])
        group.cancel_scope.cancel()


@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_the_python_sdk(server, daemon, mode, version):
    async def converse():
        async with Client(StdioServerParameters(**server), mode=mode, read_timeout_seconds=PATIENCE_S) as client:

            async def first(name, **arguments):
                return (await client.call_tool(name, arguments)).content[0]

            assert (client.protocol_version, client.server_info.name) == (version, "sandboxd")
            assert [tool.name for tool in (await client.list_tools()).tools] == TOOLS
            await first("write_file", path="in", content="21")
            assert (await first("run_command", command="cat in in | tee out")).text == "2121"
            assert (await first("read_file", path="out")).text == "2121"
            shared = (await client.call_tool("share_file", {"path": "out"})).content[1]
            assert (base64.b64decode(shared.resource.blob), shared.annotations.audience) == (b"2121", ["user"])
            plot = await first("run_python", code="import matplotlib.pyplot as plt; plt.plot([1, 2]);")
            assert (plot.mime_type, base64.b64decode(plot.data, validate=True)[:4]) == ("image/png", b"\x89PNG")
            await cancel_once_begun(client, daemon)
            assert (await first("run_python", code="print(x)")).text == "42\n"
            await first("reset")
            assert (await client.call_tool("run_python", {"code": "x"})).is_error
            with pytest.raises(MCPError, match="unknown tool"):
                await client.call_tool("run_ruby", {})

    anyio.run(converse)


def test_the_python_sdk_carries_a_handle(server):
    async def converse():
        async with Client(StdioServerParameters(**server), read_timeout_seconds=PATIENCE_S) as client:
            started = [await client.call_tool("run_python", {"sandbox": "new", "code": f"x = {n}"}) for n in range(2)]
            for n, result in enumerate(started):
                arguments = {"sandbox": result.meta["sandboxd/sandbox"], "code": "print(x)"}
                assert [block.text for block in (await client.call_tool("run_python", arguments)).content] == [f"{n}\n"]

    anyio.run(converse)


def test_the_python_sdk_takes_the_link_to_a_saved_file(server, folder):
    async def converse():
        saving = StdioServerParameters(**server | {"args": [*server["args"], "--share-dir", str(folder)]})
        async with Client(saving, read_timeout_seconds=PATIENCE_S) as client:
            await client.call_tool("write_file", {"path": "a.txt", "content": "21"})
            link = (await client.call_tool("share_file", {"path": "a.txt"})).content[1]
            assert (str(link.uri), link.mime_type) == ((folder / "a.txt").as_uri(), "text/plain")

    anyio.run(converse)


def test_the_typescript_sdk(server):
    script = Path(os.environ["SANDBOXD_NODE_PACKAGES"]) / "mcp/sdk.test.mjs"
    environment = {**os.environ, "MCP_SERVER": json.dumps(server)}
    options = {"capture_output": True, "text": True, "timeout": 3 * PATIENCE_S}
    done = subprocess.run(["node", script], env=environment, check=False, **options)
    assert (done.returncode, "pass 5" in done.stdout) == (0, True), done.stdout + done.stderr
