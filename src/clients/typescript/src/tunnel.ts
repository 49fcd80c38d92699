import { Buffer } from "node:buffer";
import { createConnection, type Socket } from "node:net";

import { disconnected, unreachable, type Message } from "./connection.js";
import { SandboxError } from "./error.js";

/** Takes the first line, and leaves in the socket what follows it. */
function readLine(socket: Socket, path: string): Promise<string> {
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
      reject(error?.syscall === "connect" ? unreachable(path, error) : disconnected("the daemon closed the connection"));
    };
    socket.on("readable", onReadable).on("end", onEnd).on("error", onEnd);
  });
}

/** `session.connect` takes a connection of its own, which is the byte stream once the answer has come. */
export async function openTunnel(path: string, id: string, port: number): Promise<Socket> {
  const socket = createConnection({ path, allowHalfOpen: true });
  try {
    socket.write(JSON.stringify({ jsonrpc: "2.0", id: 1, method: "session.connect", params: { id, port } }) + "\n");
    const { error } = JSON.parse(await readLine(socket, path)) as Message;
    if (error) throw new SandboxError(error.message, error.data);
    return socket;
  } catch (error) {
    socket.destroy();
    throw error;
  }
}
