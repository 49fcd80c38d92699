import { createConnection } from "node:net";
import type { Duplex } from "node:stream";

import type { Address } from "./address.js";
import { disconnected, SandboxError } from "./error.js";
import { WebSocketStream } from "./websocket.js";

export type Stream = Duplex & { ref(): Stream; unref(): Stream };

/** It takes writes at once, and connects meanwhile. */
export function dial(address: Address, allowHalfOpen: boolean): Stream {
  if (typeof address === "string") return createConnection({ path: address, allowHalfOpen });
  return new WebSocketStream(address, { allowHalfOpen });
}

/** What a stream's error means, if it never connected. */
export function failureToConnect(address: Address, error: NodeJS.ErrnoException): SandboxError | undefined {
  if (error instanceof SandboxError) return error;
  if (typeof address !== "string" || error.syscall !== "connect") return undefined;
  const cure =
    error.code === "EACCES"
      ? "join the group sandboxd (sudo adduser $USER sandboxd, then log in again), or use sudo"
      : "start it (sudo systemctl start sandboxd), or set SANDBOXD_SOCKET";
  return disconnected(`cannot connect to sandboxd at ${address} (${error.code ?? error.message}); ${cure}`);
}

export function hungUp(address: Address): SandboxError {
  if (typeof address === "string") return disconnected("the daemon closed the connection");
  return disconnected(`sandboxd at ${address.url} closed the connection, or the network lost it`);
}
