/// <reference lib="esnext.disposable" preserve="true" />
import { Buffer } from "node:buffer";
import { randomInt } from "node:crypto";
import type { Duplex } from "node:stream";

import type { Connection } from "./connection.js";
import { encode, PIECE_BYTES, readPieces } from "./content.js";
import { SandboxError } from "./error.js";
import { follow, type CallOptions, type ToolCall } from "./follow.js";
import { openTunnel } from "./tunnel.js";
import type { Content, Contract, ExecResult, FileEntry, Result, RunResult, User } from "./types.js";

/** Gets the Python call's arguments, then any keyword arguments as one object. Check them as any input. */
export type Tool = (...args: unknown[]) => unknown;

export interface RunOptions extends CallOptions {
  wall_s?: number;
  /** Functions of this process that the code can call. What they return must be JSON. */
  tools?: Record<string, Tool>;
}

export interface ExecOptions extends CallOptions {
  wall_s?: number;
  stdin?: Content;
  cwd?: string;
  env?: Record<string, string>;
  user?: User;
}

export interface FileOptions {
  /** Whose permissions it has, and who owns what it makes. */
  user?: User;
}

export interface MemoryOptions {
  /** Variables and processes too, which needs gVisor. By default they are not saved, but are restored if they were. */
  memory?: boolean;
}

export interface Opened {
  id: string;
  contract: Contract;
}

async function serveTool(tools: Map<string, Tool>, asked: ToolCall, connection: Connection): Promise<void> {
  const { id, call, name, args, kwargs } = asked;
  try {
    const tool = tools.get(name);
    if (!tool) throw new Error(`there is no tool ${name}`);
    const value = await tool(...args, ...(Object.keys(kwargs).length > 0 ? [kwargs] : []));
    await connection.call("session.reply", { id, call, value });
  } catch (error) {
    if (error instanceof SandboxError && error.reason === "not_found" && error.field === "/call") return;
    await connection.call("session.reply", { id, call, error: String(error) });
  }
}

/** A sandbox that keeps its variables, files and processes until it is closed. */
export class Session {
  readonly #connection: Connection;
  #closing: Promise<Result> | undefined;

  constructor(
    connection: Connection,
    readonly id: string,
    public contract: Contract,
  ) {
    this.#connection = connection;
  }

  /** Runs Python as a notebook does. */
  run(code: string, options: RunOptions = {}): Promise<RunResult> {
    const tools = new Map(Object.entries(options.tools ?? {}));
    const params = { id: this.id, code, wall_s: options.wall_s, tools: [...tools.keys()] };
    const onToolCall = tools.size > 0 ? serveTool.bind(undefined, tools) : undefined;
    return follow(this.#connection, "session.run", params, options, onToolCall);
  }

  exec(argv: string[], options: ExecOptions = {}): Promise<ExecResult> {
    const { wall_s, stdin, cwd, env, user } = options;
    const params = { id: this.id, argv, wall_s, stdin: encode(stdin), cwd, env, user };
    return follow(this.#connection, "session.exec", params, options);
  }

  async write(path: string, content: Content, options: FileOptions & { executable?: boolean } = {}): Promise<void> {
    const file = { path, executable: options.executable, user: options.user };
    const bytes = typeof content === "string" ? Buffer.from(content) : content;
    if (bytes.length > PIECE_BYTES) {
      try {
        // As a draft, it replaces the file only once it is whole.
        await this.#writePieces({ ...file, draft: randomInt(1, 2 ** 48) }, bytes);
        return;
      } catch (error) {
        // A daemon that is too old for drafts refuses the field.
        const field = error instanceof SandboxError && error.reason === "invalid_request" ? error.field : undefined;
        if (field !== "/draft") throw error;
      }
    }
    await this.#writePieces(file, bytes);
  }

  async #writePieces(file: { path: string; draft?: number }, bytes: Uint8Array): Promise<void> {
    for (let offset = 0; offset === 0 || offset < bytes.length; offset += PIECE_BYTES) {
      const content = encode(bytes.subarray(offset, offset + PIECE_BYTES));
      const eof = file.draft === undefined ? undefined : offset + PIECE_BYTES >= bytes.length;
      await this.#connection.call("session.write", { id: this.id, ...file, content, offset, eof });
    }
  }

  read(path: string, { user }: FileOptions = {}): Promise<Buffer> {
    return readPieces(this.#connection, "session.read", { id: this.id, path, user });
  }

  async files(path?: string, { user }: FileOptions = {}): Promise<FileEntry[]> {
    const params = { id: this.id, path, user };
    return (await this.#connection.call<{ entries: FileEntry[] }>("session.files", params)).entries;
  }

  /** A byte stream to a server on the session's loopback. `end()` closes only the sending side. */
  connect(port: number): Promise<Duplex> {
    return openTunnel(this.#connection.address, this.id, port);
  }

  /** Saves the files as they are now, and gives the snapshot's id. The session goes on. */
  async snapshot(name?: string, { memory }: MemoryOptions = {}): Promise<string> {
    const params = { id: this.id, name, memory };
    return (await this.#connection.call<{ snapshot: string }>("session.snapshot", params)).snapshot;
  }

  /**
   * Goes back to the snapshot of that id or name. The present processes, variables and calls under way end.
   * `contract.from_memory` then says whether those of the snapshot came back.
   */
  async restore(snapshot: string, { memory }: MemoryOptions = {}): Promise<void> {
    const params = { id: this.id, snapshot, memory };
    this.contract = (await this.#connection.call<Opened>("session.restore", params)).contract;
  }

  /** Opens `count` independent sessions that start with this one's files as they are now, or else none. */
  async fork(count: number, options: MemoryOptions = {}): Promise<Session[]> {
    if (!Number.isInteger(count) || count < 1) {
      const message = `count must be a whole number of at least 1, not ${String(count)}`;
      throw new SandboxError(message, { reason: "invalid_request", cause: "invalid_field" });
    }
    const snapshot = await this.snapshot(undefined, options);
    const outcomes = await Promise.allSettled(Array.from({ length: count }, () => this.#openBranch(snapshot)));
    // The branches keep its files. If it cannot be deleted now, it expires.
    await this.#connection.call("snapshot.delete", { snapshot }).catch(() => undefined);

    const branches = outcomes.filter((each) => each.status === "fulfilled").map((each) => each.value);
    const failure = outcomes.find((each) => each.status === "rejected");
    if (!failure) return branches;
    await Promise.allSettled(branches.map((branch) => branch.close()));
    throw failure.reason;
  }

  async #openBranch(snapshot: string): Promise<Session> {
    const opened = await this.#connection.call<Opened>("session.fork", { id: this.id, snapshot });
    return new Session(this.#connection, opened.id, opened.contract);
  }

  /** Gives the session's `outputs` and its total usage. */
  close(): Promise<Result> {
    this.#closing ??= this.#connection.call<Result>("session.close", { id: this.id }).catch((error: unknown) => {
      // One that has ended by itself has left its result with the daemon.
      if (error instanceof SandboxError && error.reason === "not_found") {
        return this.#connection.call<Result>("job.wait", { id: this.id });
      }
      this.#closing = undefined;
      throw error;
    });
    return this.#closing;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    try {
      await this.close();
    } catch (error) {
      // Another holder of the session has closed it, and taken its result.
      if (!(error instanceof SandboxError && error.reason === "not_found")) throw error;
    }
  }
}
