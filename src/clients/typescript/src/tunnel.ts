import { Buffer } from "node:buffer";
import type { Duplex } from "node:stream";

import type { Address } from "./address.js";
import type { Message } from "./connection.js";
import { dial, failureToConnect, hungUp } from "./dial.js";
import { SandboxError } from "./error.js";

/** Takes the first line, and leaves in the socket what follows it. */
function readLine(socket: Duplex, address: Address): Promise<string> {
  return new Promise((resolve, reject) => {
    let received = Buffer.alloc(0);
    const onReadable = (): void => {
      const piece = socket.read() as Buffer | null;
      if (piece === null) return;
      received = Buffer.concat([received, piece]);
      const end = received.indexOf("\n");
      if (end < 0) return;
      socket.off("readable", onReadable).off("end", onEnd).off("error", onEnd);
      socket.unshift(received.subarray(end + 1));
      resolve(received.toString("utf8", 0, end));
    };
    const onEnd = (error?: NodeJS.ErrnoException): void => {
      reject((error && failureToConnect(address, error)) ?? hungUp(address));
    };
    socket.on("readable", onReadable).on("end", onEnd).on("error", onEnd);
  });
}

/** `session.connect` takes a connection of its own, which is the byte stream once the answer has come. */
export async function openTunnel(address: Address, id: string, port: number): Promise<Duplex> {
  const socket = dial(address, true);
  try {
    socket.write(JSON.stringify({ jsonrpc: "2.0", id: 1, method: "session.connect", params: { id, port } }) + "\n");
    const { error } = JSON.parse(await readLine(socket, address)) as Message;
    if (error) throw new SandboxError(error.message, error.data);
    return socket;
  } catch (error) {
    socket.destroy();
    throw error;
  }
}
