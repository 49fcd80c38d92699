// test_typescript.py runs this beside the installed package, with $SANDBOXD_SOCKET naming a real daemon.
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { get } from "node:http";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { Client, SandboxError } from "sandboxd";

const SLEEP = "import time; print('up'); time.sleep(25)";
const client = new Client();

async function openFor(context, job) {
  const session = await client.openSession(job);
  context.after(() => session.close());
  return session;
}

const valueOf = (result) => result.value.data["text/plain"];

test("a job that fails is a result, and a refusal is an error with its reason", async () => {
  const { status, exception } = await client.run("1 / 0");
  assert.deepEqual([status, exception.type], ["error", "ZeroDivisionError"]);
  const refused = client.run({ code: "", limits: { wall_s: 1e6 } });
  await assert.rejects(refused, SandboxError);
  await assert.rejects(refused, { reason: "policy_denied", field: "/limits/wall_s" });
});

test("an error's cause is in its data, whether the daemon or the client raised it", async () => {
  const causeOf = (call) => call.then(assert.fail, (error) => error.data.cause);
  assert.equal(await causeOf(client.run({ code: "", limits: { wall_s: 1e6 } })), "over_ceiling");
  assert.equal(await causeOf(client.run({ code: "", policy: "absent" })), "no_such_policy");
  assert.equal(await causeOf(client.readArtifact(await client.run(""), "none")), "no_such_artifact");
  assert.equal(await causeOf(client.run({ code: "", stdin: "x".repeat(64 << 20) })), "message_too_large");
  assert.equal(await causeOf(new Client({ socket: "none.sock" }).run("")), "daemon_unreachable");
});

test("a result has a cause unless it is ok", async (context) => {
  assert.equal((await client.run("")).cause, null);
  assert.equal((await client.run("1 / 0")).cause, "exit_code");
  const session = await openFor(context);
  assert.equal((await session.run(SLEEP, { wall_s: 0.05 })).cause, "wall_s");
});

test("bytes go in and come out exactly, and no artifact reaches the disk", async () => {
  const before = readdirSync(".");
  const small = new Uint8Array([9, 0, 255, 128, 9]).subarray(1, 4);
  const code = "import sys; open('out', 'wb').write((open('in', 'rb').read() + sys.stdin.buffer.read()) * int(sys.argv[1]))";
  for (const times of [1, 1_000_000]) {
    const result = await client.run({ code, args: [`${times}`], files: { in: small }, stdin: small, outputs: ["out"] });
    assert.equal("content" in result.artifacts[0], times === 1);
    assert.ok((await client.readArtifact(result, "out")).equals(Buffer.alloc(6 * times, small)));
    await assert.rejects(client.readArtifact(result, "../out"), { reason: "not_found" });
  }
  assert.deepEqual(readdirSync("."), before);
});

test("cases and a checker can be bytes, and each case gets a verdict", async () => {
  const code = "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read()[::-1])";
  const cases = [
    { stdin: new Uint8Array([255, 0]), expect: Buffer.from([0, 255]) },
    { stdin: "ab", expect: "ab" },
    { stdin: "ab", expect: "ba" },
  ];
  const verdictsOf = (result) => result.cases.map(({ verdict }) => verdict);
  const result = await client.run({ code, cases, grading: { stop_at_failure: true }, limits: { stack_mib: 16 } });
  assert.deepEqual(verdictsOf(result), ["passed", "wrong", "skipped"]);
  assert.deepEqual([result.passed, result.cause, result.cases[1].output], [1, "wrong_answer", "ba"]);
  assert.deepEqual([result.contract.cases.count, result.contract.limits.stack_mib], [3, 16]);

  const checker = Buffer.from("def check(input, expected, output): return output != expected");
  assert.deepEqual(verdictsOf(await client.run({ code, cases: cases.slice(1), grading: { checker } })), ["passed", "wrong"]);
  const called = await client.run({ code: "def add(a, b): return a + b", cases: [{ call: "add(1, 2)", expect: "3" }] });
  assert.deepEqual([called.status, called.passed], ["ok", 1]);
});

test("each of many jobs at once gets its own result", async () => {
  const numbers = [...Array(40).keys()];
  const results = await Promise.all(numbers.map((number) => client.run(`print(${number})`)));
  assert.deepEqual(results.map(({ stdout }) => Number(stdout)), numbers);
});

test("streamed text adds up to the result, whatever its characters", async () => {
  const seen = { stdout: "", stderr: "" };
  const code = String.raw`
import os, time
os.write(1, b'\xe2\x82'); time.sleep(0.05); os.write(1, b'\xac')
print('\u2028é' * 50_000); os.write(2, b'\xff\xe2')`;
  const result = await client.run(code, {
    onStdout: (text) => (seen.stdout += text),
    onStderr: (text) => (seen.stderr += text),
  });
  assert.deepEqual(seen, { stdout: `€${"\u2028é".repeat(50_000)}\n`, stderr: "\ufffd\ufffd" });
  assert.deepEqual(seen, { stdout: result.stdout, stderr: result.stderr });
});

test("a signal, or a callback that throws, cancels a job that has begun to print", async () => {
  const controller = new AbortController();
  const onStdout = () => controller.abort();
  const job = { code: "import time; print('up'); time.sleep(600)", limits: { wall_s: 600 } };
  await assert.rejects(client.run(job, { signal: controller.signal, onStdout }), { name: "AbortError" });
  await assert.rejects(client.run(job, { signal: controller.signal }), { name: "AbortError" });
  await assert.rejects(client.run(job, { onStdout: () => assert.fail("mine") }), { message: "mine" });
  while ((await client.call("daemon.stats")).running > 0) await setTimeout(10);
});

test("a job too large for a message is refused, and the client goes on", async () => {
  await assert.rejects(client.run({ code: "", stdin: "x".repeat(64 << 20) }), { reason: "too_large" });
  await assert.rejects(client.run("'\ud800'"), { reason: "invalid_request" });
  assert.equal((await client.run("print(1)")).stdout, "1\n");
});

test("a session keeps its state through a cancelled call", async (context) => {
  const session = await openFor(context);
  const controller = new AbortController();
  const cancelled = session.run(`x = 42\n${SLEEP}\nx = 0`, { signal: controller.signal, onStdout: () => controller.abort() });
  await assert.rejects(cancelled, { name: "AbortError" });
  assert.equal(valueOf(await session.run("x")), "42");
  assert.equal((await session.run(SLEEP, { wall_s: 0.05 })).status, "timeout");
});

test("a session runs commands, and moves files larger than a piece", async (context) => {
  const session = await openFor(context);
  const bytes = randomBytes(9 << 20);
  await session.write("a b/big", bytes);
  await session.write("a b/empty", "");
  await session.write("a b/run", '#!/bin/sh\ncat; echo "$WORD"; sha256sum <big', { executable: true });
  const { stdout } = await session.exec(["./run"], { cwd: "a b", env: { WORD: "two" }, stdin: "one " });
  assert.equal(stdout, `one two\n${createHash("sha256").update(bytes).digest("hex")}  -\n`);
  assert.ok((await session.read("a b/big")).equals(bytes));
  assert.deepEqual((await session.files("a b")).map(({ name }) => name), ["big", "empty", "run"]);
  await assert.rejects(session.read("none"), { reason: "file_error", errno: 2, path: "none" });
});

test("a write past the disk leaves the old file, and two at once do not mix", async (context) => {
  const session = await openFor(context, { limits: { disk_mib: 12 } });
  await session.write("big", "old");
  await assert.rejects(session.write("big", Buffer.alloc(13 << 20)), { reason: "file_error", errno: 28, path: "big" });
  assert.equal((await session.read("big")).toString("latin1", 0, 9), "old");
  const [longer, shorter] = [randomBytes(6 << 20), randomBytes(5 << 20)];
  await Promise.all([session.write("big", longer), session.write("big", shorter)]);
  const written = await session.read("big");
  assert.ok(written.equals(longer) || written.equals(shorter));
});

test("the code calls the client's tools, and gets their failures as exceptions", async (context) => {
  const session = await openFor(context);
  const tools = {
    add: async (a, b, { times }) => (a + b) * times,
    nothing: () => {},
    broken: () => assert.fail("it broke"),
    notJson: () => 1n,
  };
  assert.equal(valueOf(await session.run("add(1, 2, times=3), nothing()", { tools })), "(9, None)");
  assert.match((await session.run("broken()", { tools })).exception.message, /it broke/);
  assert.match((await session.run("notJson()", { tools })).exception.message, /BigInt/);
});

test("closing gives the outputs, also twice and after the session has ended", async () => {
  for (const status of ["ok", "cancelled"]) {
    const session = await client.openSession({ files: { kept: "text" }, outputs: ["kept"] });
    if (status === "cancelled") await client.call("job.cancel", { id: session.id });
    const result = await session.close();
    assert.deepEqual([result.status, `${await client.readArtifact(result, "kept")}`], [status, "text"]);
    assert.equal(await session.close(), result);
    await assert.rejects(session.run("1"), { reason: "not_found" });
  }
});

test("an environment has users, and its files become a snapshot to start from", async () => {
  const policy = "environment";
  const [image] = await client.images(policy, "python");
  assert.ok(image.names.includes("python") && (await client.images(policy)).length > 1);
  const session = await client.openSession({ policy, image: image.digest, cwd: "/tmp", save_as: "typescript" });
  await session.write("own/small", "a", { user: 7 });
  await session.write("own/large", Buffer.alloc(5 << 20), { user: "7" });
  const { stdout } = await session.exec(["sh", "-c", "id -u; stat -c %u own/*; chmod 700 own"], { user: 7 });
  assert.equal(stdout, "7\n7\n7\n");
  await assert.rejects(session.read("own/small", { user: 8 }), { errno: 13 });
  await assert.rejects(session.files("own", { user: 8 }), { errno: 13 });
  const { snapshot } = await session.close();

  await client.nameSnapshot(snapshot, "second");
  await client.deleteSnapshot("typescript");
  assert.deepEqual((await client.snapshots(snapshot)).map(({ names }) => names), [["second"]]);
  const result = await client.run({ policy, from: "second", argv: ["cat", "/tmp/own/small"] });
  assert.deepEqual([result.stdout, result.contract.from], ["a", snapshot]);
  await client.deleteSnapshot("second");
  assert.ok((await client.snapshots()).every(({ id }) => id !== snapshot));
});

test("a session is attached to, saved and restored", async () => {
  const opened = await client.openSession({ policy: "environment", files: { state: "good" } });
  const session = await new Client().attach(opened.id);
  assert.deepEqual(session.contract, opened.contract);
  const snapshot = await session.snapshot("undo");
  await session.write("state", "bad");
  await session.restore("undo");
  assert.deepEqual([`${await opened.read("state")}`, session.contract.from], ["good", snapshot]);
  await client.deleteSnapshot(snapshot);
  await session[Symbol.asyncDispose]();
  await assert.doesNotReject(opened[Symbol.asyncDispose]());
  await assert.rejects(client.attach(opened.id), (error) => error.data.cause === "no_such_session");
});

test("branches go their own ways, outlive their parent, and leave no snapshot", async (context) => {
  const before = await client.snapshots();
  const parent = await openFor(context, { policy: "environment", files: { state: "shared " } });
  await assert.rejects(parent.fork(0), { reason: "invalid_request" });
  const branches = await parent.fork(2);
  context.after(() => Promise.all(branches.map((branch) => branch.close())));
  await parent.close();
  for (const [index, branch] of branches.entries()) {
    assert.equal((await branch.exec(["sh", "-c", `echo ${index} >>state; cat state`])).stdout, `shared ${index}\n`);
  }
  assert.deepEqual(await client.snapshots(), before);
});

test("connect gives a stream that loses no first byte, can be half closed, and carries HTTP", async (context) => {
  const session = await openFor(context);
  await assert.rejects(session.connect(8000), (error) => error.data.cause === "connection_refused");
  await session.run(`
import http.server, socket, threading
def serve(server):
    with server.accept()[0] as client:
        client.sendall(b'hello\\n')
        client.sendall(client.makefile('rb').read())
threading.Thread(target=serve, args=(socket.create_server(('127.0.0.1', 8000)),)).start()
threading.Thread(target=http.server.HTTPServer(('127.0.0.1', 8001), http.server.SimpleHTTPRequestHandler).handle_request).start()
open('page', 'w').write('served')`);
  const bytes = randomBytes(1 << 20);
  const stream = await session.connect(8000);
  assert.ok((await buffer(stream.end(bytes))).equals(Buffer.concat([Buffer.from("hello\n"), bytes])));

  const web = await session.connect(8001);
  const [response] = await once(get({ path: "/page", createConnection: () => web }), "response");
  assert.equal(`${await buffer(response)}`, "served");
});
