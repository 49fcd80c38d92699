// test_sdks.py runs this beside the SDK, with $MCP_SERVER holding the server's command, args and env.
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { execFileSync } from "node:child_process";
import { env } from "node:process";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const server = JSON.parse(env.MCP_SERVER);

function hasBegun() {
  const sbx = (...words) => execFileSync(server.command, words, { env: server.env, encoding: "utf8" });
  const { id } = JSON.parse(sbx("session", "list", "--json"));
  return sbx("session", "exec", id, "--", "ls").includes("begun");
}

for (const [version, options] of [
  ["2026-07-28", { versionNegotiation: { mode: "auto" } }],
  ["2025-11-25", {}],
  ["2025-06-18", { supportedProtocolVersions: ["2025-06-18"] }],
  ["2025-03-26", { supportedProtocolVersions: ["2025-03-26"] }],
  ["2024-11-05", { supportedProtocolVersions: ["2024-11-05"] }],
]) {
  test(`the tools work under ${version}`, async (context) => {
    const client = new Client({ name: "test", version: "1" }, options);
    await client.connect(new StdioClientTransport(server));
    context.after(() => client.close());
    const use = (name, given, more) => client.callTool({ name, arguments: given }, more);
    const textOf = async (name, given) => (await use(name, given)).content[0].text;

    assert.equal(client.getNegotiatedProtocolVersion(), version);
    assert.equal(client.getServerVersion().name, "sandboxd");
    const { tools } = await client.listTools();
    const names = tools.map(({ name }) => name);
    assert.deepEqual(names, ["run_python", "run_command", "read_file", "write_file", "share_file", "reset"]);

    await use("write_file", { path: "in", content: "21" });
    assert.equal(await textOf("run_command", { command: "cat in in | tee out" }), "2121");
    assert.equal(await textOf("read_file", { path: "out" }), "2121");
    const [, shared] = (await use("share_file", { path: "out" })).content;
    const content = Buffer.from(shared.resource.blob, "base64").toString();
    assert.deepEqual([content, shared.annotations.audience], ["2121", ["user"]]);
    const plot = await use("run_python", { code: "import matplotlib.pyplot as plt; plt.plot([1, 2]);" });
    assert.equal(plot.content[0].mimeType, "image/png");
    assert.equal(Buffer.from(plot.content[0].data, "base64").toString("latin1", 1, 4), "PNG");

    const controller = new AbortController();
    const code = "import time; x = 42; open('begun', 'w'); time.sleep(25); x = 0";
    const cancelled = use("run_python", { code }, { signal: controller.signal });
    do await setTimeout(10);
    while (!hasBegun());
    controller.abort();
    await assert.rejects(cancelled);
    assert.equal(await textOf("run_python", { code: "print(x)" }), "42\n");

    await use("reset", {});
    assert.equal((await use("run_python", { code: "x" })).isError, true);
    await assert.rejects(use("run_ruby", {}), { code: -32602 });
  });
}
