import { Buffer } from "node:buffer";
import { readFile } from "node:fs/promises";
import type { IncomingMessage } from "node:http";
import type { Socket } from "node:net";
import { Duplex } from "node:stream";
import { json } from "node:stream/consumers";
import { clearTimeout, setTimeout } from "node:timers";
import type WebSocket from "ws";

import type { Gateway } from "./address.js";
import { disconnected, SandboxError, type ErrorData } from "./error.js";

const MAX_MESSAGE_BYTES = 1 << 20;
const CONNECT_MS = 10_000;
const KEEPALIVE_MS = 30_000;

type Done = (error?: Error | null) => void;

async function loadLibrary(): Promise<typeof WebSocket> {
  try {
    return (await import("ws")).default;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ERR_MODULE_NOT_FOUND") throw error;
    throw disconnected("a URL needs the package ws: run `npm install ws`");
  }
}

async function readCertificates(path: string): Promise<Buffer> {
  try {
    return await readFile(path);
  } catch (error) {
    throw disconnected(`cannot read certificates from the CA file ${path} (${String((error as NodeJS.ErrnoException).code)})`);
  }
}

async function refusalIn(response: IncomingMessage, url: string): Promise<SandboxError> {
  const body = (await json(response).catch(() => null)) as { error?: ErrorData & { message?: unknown } } | null;
  if (typeof body?.error?.message === "string") {
    const { message, ...data } = body.error;
    return new SandboxError(message, data);
  }
  return disconnected(`${url} answered with HTTP status ${String(response.statusCode)}, and not as sbx serve --websocket does`);
}

function failureToConnect(error: NodeJS.ErrnoException, url: string): SandboxError {
  const problem = `cannot connect to sandboxd at ${url}`;
  if (/CERT|SIGNATURE/.test(error.code ?? "")) {
    const cure = "it must name the URL's host, and a private CA goes in caFile or SANDBOXD_CA_FILE";
    return disconnected(`${problem}: its certificate is not trusted (${error.message}); ${cure}`);
  }
  const cure = "check the URL and its ws:// or wss://, and that sbx serve --websocket runs there";
  return disconnected(`${problem} (${error.code ?? error.message}); ${cure}`);
}

/**
 * A daemon's byte stream inside a gateway's WebSocket, with the methods of a socket that libraries use.
 * If it cannot connect, its error is a SandboxError.
 */
export class WebSocketStream extends Duplex {
  readonly #gateway: Gateway;
  #webSocket: WebSocket | undefined;
  #socket: Socket | undefined;
  #idleTimer: NodeJS.Timeout | undefined;
  #isReferenced = true;
  #hasEnded = false;

  constructor(gateway: Gateway, { allowHalfOpen }: { allowHalfOpen: boolean }) {
    super({ allowHalfOpen });
    this.#gateway = gateway;
  }

  ref(): this {
    this.#isReferenced = true;
    this.#socket?.ref();
    return this;
  }

  unref(): this {
    this.#isReferenced = false;
    this.#socket?.unref();
    return this;
  }

  setTimeout(ms: number, onTimeout?: () => void): this {
    clearTimeout(this.#idleTimer);
    this.#idleTimer = ms > 0 ? setTimeout(() => this.emit("timeout"), ms).unref() : undefined;
    return onTimeout && ms > 0 ? this.once("timeout", onTimeout) : this;
  }

  /** The connection to the gateway already has this, and the next. */
  setNoDelay(): this {
    return this;
  }

  setKeepAlive(): this {
    return this;
  }

  override _construct(done: Done): void {
    this.#connect().then(() => {
      done();
    }, done);
  }

  /** Node would wait with `_destroy` until a handshake that is under way has ended. */
  override destroy(error?: Error): this {
    clearTimeout(this.#idleTimer);
    super.destroy(error);
    this.#webSocket?.terminate();
    return this;
  }

  override _read(): void {
    this.#webSocket?.resume();
  }

  override _write(bytes: Buffer, _encoding: string, done: Done): void {
    this.#idleTimer?.refresh();
    if (bytes.length === 0) done(); // as a message, it would be the end
    for (let offset = 0; offset < bytes.length; offset += MAX_MESSAGE_BYTES) {
      const isLast = offset + MAX_MESSAGE_BYTES >= bytes.length;
      this.#webSocket?.send(bytes.subarray(offset, offset + MAX_MESSAGE_BYTES), isLast ? done : undefined);
    }
  }

  override _final(done: Done): void {
    // If the gateway has hung up, it needs no telling.
    this.#webSocket?.send(Buffer.alloc(0), () => {
      done();
    });
  }

  async #connect(): Promise<void> {
    const { url, caFile } = this.#gateway;
    const Library = await loadLibrary();
    const ca = caFile && /^wss:/i.test(url) ? await readCertificates(caFile) : undefined;
    if (this.destroyed) return;
    const webSocket = new Library(`${url}/v1/socket`, {
      headers: this.#gateway.headers(),
      ca,
      rejectUnauthorized: true, // whatever NODE_TLS_REJECT_UNAUTHORIZED says
      perMessageDeflate: false,
      maxPayload: MAX_MESSAGE_BYTES,
      handshakeTimeout: CONNECT_MS,
    });
    this.#webSocket = webSocket;
    await new Promise<void>((resolve, reject) => {
      webSocket.on("error", (error) => {
        reject(failureToConnect(error, url)); // once it is open, "close" follows
      });
      webSocket.on("unexpected-response", (_request, response) => {
        refusalIn(response, url).then(reject, reject).finally(webSocket.terminate.bind(webSocket));
      });
      webSocket.on("upgrade", ({ socket }) => {
        this.#socket = socket.setKeepAlive(true, KEEPALIVE_MS);
        if (!this.#isReferenced) socket.unref();
      });
      webSocket.on("open", () => {
        webSocket.on("message", this.#take.bind(this)).on("close", this.#endReading.bind(this));
        resolve();
      });
    });
  }

  #take(message: WebSocket.RawData): void {
    const bytes = message as Buffer;
    this.#idleTimer?.refresh();
    if (bytes.length === 0) this.#endReading();
    else if (!this.#hasEnded && !this.push(bytes)) this.#webSocket?.pause();
  }

  #endReading(): void {
    if (!this.#hasEnded) this.push(null);
    this.#hasEnded = true;
  }
}
