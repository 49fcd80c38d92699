export type { ClientOptions } from "./address.js";
export { Client } from "./client.js";
export { SandboxError, type ErrorData, type Reason } from "./error.js";
export type { CallOptions } from "./follow.js";
export type { ExecOptions, FileOptions, MemoryOptions, RunOptions, Session, Tool } from "./session.js";
export type * from "./types.js";
