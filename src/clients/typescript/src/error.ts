export type Reason =
  | "invalid_request"
  | "policy_denied"
  | "unauthorized"
  | "not_found"
  | "too_large"
  | "busy"
  | "expired"
  | "approval_denied"
  | "file_error"
  | "unavailable";

export interface ErrorData {
  reason: Reason;
  field?: string;
  errno?: number;
  path?: string;
}

/** A refusal, or a daemon that cannot be reached. Code that ran gives a result instead, however it ended. */
export class SandboxError extends Error {
  override readonly name = "SandboxError";
  readonly reason: Reason;
  /** A JSON pointer to the field at fault. */
  readonly field?: string;
  /** Of a `file_error`. */
  readonly errno?: number;
  readonly path?: string;

  constructor(message: string, data: ErrorData) {
    super(message);
    this.reason = data.reason;
    this.field = data.field;
    this.errno = data.errno;
    this.path = data.path;
  }
}
