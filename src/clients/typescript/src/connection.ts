import { Buffer } from "node:buffer";
import { clearTimeout, setTimeout } from "node:timers";

import type { Address } from "./address.js";
import { dial, failureToConnect, hungUp, type Stream } from "./dial.js";
import { disconnected, SandboxError, type ErrorData } from "./error.js";

const MAX_MESSAGE_BYTES = 64 << 20;
const MAX_SPARES = 64;
const MAX_SPARE_AGE_MS = 30_000;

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

type OnNotification = (method: string, params: unknown) => void;

/** JSON-RPC with one daemon. It connects when needed, and keeps Node running only while a call waits. */
export class Connection {
  #socket: Stream | undefined;
  #lastId = 0;
  readonly #waiters = new Map<number, Waiter>();
  #onNotification: OnNotification | undefined;
  /** Each with the timer that hangs it up. */
  readonly #spares = new Map<Connection, NodeJS.Timeout>();

  constructor(readonly address: Address) {}

  get name(): string {
    return typeof this.address === "string" ? this.address : this.address.url;
  }

  /** Another connection to the same daemon, for one user alone until `takeBack`. */
  lend(onNotification?: OnNotification): Connection {
    const [lent = new Connection(this.address)] = this.#spares.keys();
    clearTimeout(this.#spares.get(lent));
    this.#spares.delete(lent);
    lent.#onNotification = onNotification;
    return lent;
  }

  /** An idle WebSocket is kept for a while, since a handshake takes longer than most calls. */
  takeBack(lent: Connection): void {
    const drop = (): void => {
      this.#spares.delete(lent);
      lent.hangUp();
    };
    lent.#onNotification = undefined;
    if (typeof this.address === "string" || lent.#waiters.size > 0 || this.#spares.size >= MAX_SPARES) drop();
    else this.#spares.set(lent, setTimeout(drop, MAX_SPARE_AGE_MS).unref());
  }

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

  #connect(): Stream {
    const socket = dial(this.address, false).setEncoding("utf8");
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
      const failure = failureToConnect(this.address, error);
      if (failure) fail(failure);
    });
    const onEnd = (): void => {
      fail(hungUp(this.address));
    };
    socket.on("end", onEnd).on("close", onEnd);
    return socket;
  }

  #take({ id, method, params, result, error }: Message): void {
    if (method !== undefined) {
      this.#onNotification?.(method, params);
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
