import { Buffer } from "node:buffer";
import { createConnection, type Socket } from "node:net";

import { SandboxError, type ErrorData } from "./error.js";

const MAX_MESSAGE_BYTES = 64 << 20;

export interface Message {
  id?: number | null;
  method?: string;
  params?: unknown;
  result?: unknown;
  error?: { message: string; data: ErrorData };
}

interface Waiter {
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

export function disconnected(message: string): SandboxError {
  return new SandboxError(message, { reason: "unavailable", cause: "daemon_unreachable" });
}

export function unreachable(path: string, error: NodeJS.ErrnoException): SandboxError {
  const cure =
    error.code === "EACCES"
      ? "join the group sandboxd (sudo adduser $USER sandboxd, then log in again), or use sudo"
      : "start it (sudo systemctl start sandboxd), or set SANDBOXD_SOCKET";
  return disconnected(`cannot connect to sandboxd at ${path} (${error.code ?? error.message}); ${cure}`);
}

/** JSON-RPC on the daemon's socket. It connects when needed, and keeps Node running only while a call waits. */
export class Connection {
  #socket: Socket | undefined;
  #lastId = 0;
  readonly #waiters = new Map<number, Waiter>();

  constructor(
    readonly path: string,
    private readonly onNotification?: (method: string, params: unknown) => void,
  ) {}

  call<T>(method: string, params: object): Promise<T> {
    return new Promise((resolve, reject) => {
      const id = ++this.#lastId;
      const line = JSON.stringify({ jsonrpc: "2.0", id, method, params });
      if (Buffer.byteLength(line) > MAX_MESSAGE_BYTES) {
        const message = `${method} is longer than the 64 MiB that a message can be; write large files to a session`;
        throw new SandboxError(message, { reason: "too_large", cause: "message_too_large" });
      }
      this.#socket ??= this.#connect();
      this.#waiters.set(id, { resolve, reject });
      this.#socket.ref().write(line + "\n");
    });
  }

  /** The daemon cancels what was under way, and those calls fail with `error`. */
  hangUp(error: unknown = disconnected("the client was closed")): void {
    this.#socket?.destroy();
    this.#socket = undefined;
    for (const waiter of this.#waiters.values()) waiter.reject(error);
    this.#waiters.clear();
  }

  #connect(): Socket {
    const socket = createConnection({ path: this.path }).setEncoding("utf8");
    const fail = (error: unknown): void => {
      if (this.#socket === socket) this.hangUp(error);
    };
    // Not readline, which also ends a line at characters that JSON leaves unescaped.
    let unfinished = "";
    socket.on("data", (text: string) => {
      const lines = text.split("\n");
      lines[0] = unfinished + (lines[0] ?? "");
      unfinished = lines.pop() ?? "";
      try {
        for (const line of lines) if (!socket.destroyed) this.#take(JSON.parse(line) as Message);
      } catch (error) {
        fail(error);
      }
    });
    socket.on("error", (error: NodeJS.ErrnoException) => {
      if (error.syscall === "connect") fail(unreachable(this.path, error));
    });
    socket.on("close", () => {
      fail(disconnected("the daemon closed the connection"));
    });
    return socket;
  }

  #take({ id, method, params, result, error }: Message): void {
    if (method !== undefined) {
      this.onNotification?.(method, params);
      return;
    }
    const refusal = error && new SandboxError(error.message, error.data);
    if (typeof id !== "number") {
      this.hangUp(refusal); // of the connection itself
      return;
    }
    const waiter = this.#waiters.get(id);
    this.#waiters.delete(id);
    if (this.#waiters.size === 0) this.#socket?.unref();
    if (refusal) waiter?.reject(refusal);
    else waiter?.resolve(result);
  }
}
