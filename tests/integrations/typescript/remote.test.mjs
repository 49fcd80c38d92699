// test_typescript.py runs this with two real daemons behind gateways. Only SECOND has the policy `extra`, and a token
// of its own. REFUSING and SILENT are dead hosts.
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { env } from "node:process";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import { clearInterval, setInterval } from "node:timers";
import { setTimeout } from "node:timers/promises";
import { inspect } from "node:util";

import { Client } from "sandboxd";

const { FIRST, SECOND, REFUSING, SILENT } = env;
const WRONG = "wrong-0123456789abcdef";
const [first, second, both] = [new Client({ socket: FIRST }), new Client({ socket: SECOND }), new Client()];

const valueOf = (result) => result.value.data["text/plain"];
const errorOf = (call) => call.then(assert.fail, (error) => error);
const sessionsOn = async (host) => (await host.call("session.list")).sessions.map(({ id }) => id).sort();

async function openFor(context, client, job) {
  const session = await client.openSession(job);
  context.after(() => session.close());
  return session;
}

/** It also leaves `both` connected, so that a slow handshake makes no host look dead. */
async function untilIdle() {
  await both.volumes();
  for (const host of [first, second]) while ((await host.call("daemon.load")).load >= 0.02) await setTimeout(10);
}

async function whileBusy(host, work) {
  const { id } = await host.call("job.submit", { job: { argv: ["sleep", "600"] } });
  try {
    return await work();
  } finally {
    await both.call("job.delete", { id });
  }
}

/** The network between a client and the first gateway, which counts its connections and can lose them. */
async function relayFor(context) {
  const sockets = [];
  const cut = () => sockets.forEach((socket) => socket.destroy());
  const server = createServer({ noDelay: true }, (near) => {
    const far = connect({ host: "127.0.0.1", port: FIRST.split(":")[2], noDelay: true });
    sockets.push(near.unref().on("error", cut), far.unref().on("error", cut));
    near.pipe(far).pipe(near);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  context.after(() => server.close());
  return { client: new Client({ socket: `wss://127.0.0.1:${server.address().port}` }), cut, count: () => sockets.length / 2 };
}

test("a wrong token is refused, and no token shows", async () => {
  for (const [options, reason, cause] of [
    [{ socket: FIRST, token: WRONG }, "unauthorized", "wrong_token"],
    [{ socket: `${FIRST}/t/${WRONG}`, token: env.SANDBOXD_TOKEN }, "unauthorized", "wrong_token"],
    [{ socket: `${REFUSING}/t/${WRONG}` }, "unavailable", "daemon_unreachable"],
  ]) {
    const client = new Client(options);
    const error = await errorOf(client.run(""));
    assert.deepEqual([error.name, error.reason, error.data.cause], ["SandboxError", reason, cause]);
    assert.doesNotMatch(inspect([error, client], { depth: 9, showHidden: true }), /0123456789abcdef/);
  }
  for (const socket of [`https://127.0.0.1:1/t/${WRONG}`, `${FIRST},${WRONG}`, `ws://gateway.invalid/t/${WRONG}`, []]) {
    assert.throws(() => new Client({ socket }), (error) => error.reason === "invalid_request" && !error.stack.includes(WRONG));
  }
});

test("a certificate must be trusted and name the host", async (context) => {
  await assert.rejects(new Client({ socket: FIRST.replace("127.0.0.1", "localhost") }).run(""), /not trusted.*localhost/);
  await assert.rejects(new Client({ socket: FIRST, caFile: "absent" }).run(""), /CA file absent/);
  const caFile = env.SANDBOXD_CA_FILE;
  context.after(() => (env.SANDBOXD_CA_FILE = caFile));
  delete env.SANDBOXD_CA_FILE;
  await assert.rejects(new Client({ socket: FIRST }).run(""), /not trusted.*SANDBOXD_CA_FILE/);
  assert.equal((await new Client({ socket: FIRST, caFile }).call("daemon.info")).caller.name, "alice");
});

test("a broken connection cancels its call and loses no session, and whole ones are used again", async (context) => {
  const { client, cut, count } = await relayFor(context);
  const { id } = await openFor(context, first);
  const session = await client.attach(id);
  for (const runs of [1, 0]) await session.run(`runs = ${runs}`, { signal: new AbortController().signal });
  assert.equal(count(), 2);
  const code = "runs += 1; import time; print('up'); time.sleep(25); runs = -1";
  const [error] = await Promise.all([
    errorOf(session.run(code, { onStdout: cut })),
    assert.rejects(client.call("job.wait", { id }), /closed the connection/),
  ]);
  assert.equal(error.data.cause, "daemon_unreachable");
  assert.equal(valueOf(await session.run("runs")), "1");
});

test("a forwarded stream holds back what is not read, takes an empty write, and has a timeout", async (context) => {
  const session = await openFor(context, first);
  await session.run(`
import socket, threading
def serve(server):
    with server.accept()[0] as client:
        client.sendall(client.makefile('rb').read() * 4_000_000)
threading.Thread(target=serve, args=(socket.create_server(('127.0.0.1', 8000)),)).start()`);
  const stream = await session.connect(8000);
  for (const piece of ["a", "", "b"]) stream.write(piece);
  // As with a socket, neither a full stream nor its timeout keeps Node running.
  const alive = setInterval(() => {}, 1000);
  await once(stream.end().setTimeout(200), "timeout");
  clearInterval(alive);
  assert.ok(stream.readableLength < 3 << 20);
  assert.ok((await buffer(stream)).equals(Buffer.alloc(8_000_000, "ab")));
});

test("a session opens on the least loaded host, and its branches stay there", async () => {
  for (const [busy, idle] of [[first, second], [second, first]]) {
    await untilIdle();
    const session = await whileBusy(busy, () => both.openSession({ files: { state: "good" } }));
    const [branch] = await session.fork(1);
    assert.deepEqual(await sessionsOn(idle), [session.id, branch.id].sort());
    assert.equal(`${await (await both.attach(branch.id)).read("state")}`, "good");
    await Promise.all([session.close(), branch.close()]);
    assert.equal((await errorOf(both.attach(session.id))).data.cause, "no_such_session");
  }
});

test("a burst of opens spreads", async (context) => {
  await untilIdle();
  await Promise.all(Array.from({ length: 6 }, () => openFor(context, both)));
  for (const host of [first, second]) assert.ok((await sessionsOn(host)).length >= 2);
});

test("work goes to the host that has its snapshot or policy, and lists and deletes cover all", async () => {
  await second.run({ argv: ["sh", "-c", "head -c 2000000 /dev/zero > /kept"], save_as: "base" });
  await whileBusy(second, async () => {
    const result = await both.run({ argv: ["cp", "/kept", "."], from: "base", outputs: ["kept"] });
    assert.equal((await both.readArtifact(result, "kept")).length, 2_000_000);
    assert.equal((await both.run({ argv: ["true"], policy: "extra" })).status, "ok");
  });
  await first.run({ argv: ["true"], save_as: "base" });
  assert.equal((await both.snapshots()).length, 2);
  await both.deleteSnapshot("base");
  await assert.rejects(both.deleteSnapshot("base"), { reason: "not_found" });
  await assert.rejects(both.openSession({ from: "base" }), { reason: "not_found", field: "/from" });
});

test("dead hosts are passed over, and what they may have is not called missing", async (context) => {
  const client = new Client({ socket: [SILENT, REFUSING, FIRST] });
  const session = await openFor(context, client);
  assert.equal(valueOf(await (await client.attach(session.id)).run("1")), "1");
  await assert.rejects(new Client({ socket: [REFUSING, FIRST] }).attach("absent"), { reason: "unavailable" });
  await assert.rejects(new Client({ socket: [`${REFUSING}/a`, `${REFUSING}/b`] }).run(""), /\/a .*\/b /);
});
