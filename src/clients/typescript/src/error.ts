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
  /** The API's word for what exactly happened, such as `over_ceiling`. A daemon that is too old sends none. */
  cause?: string;
  field?: string;
  /** Of a replayed job: the one that used its nonce first. */
  job?: string;
  errno?: number;
  path?: string;
}

/** A refusal, or a daemon that cannot be reached. Code that ran gives a result instead, however it ended. */
export class SandboxError extends Error {
  override readonly name = "SandboxError";
  /** All that the API says of the error. Its cause is `data.cause`, since `Error.cause` means something else. */
  readonly data: ErrorData;
  readonly reason: Reason;
  /** A JSON pointer to the field at fault. */
  readonly field?: string;
  /** Of a `file_error`. */
  readonly errno?: number;
  readonly path?: string;

  constructor(message: string, data: ErrorData) {
    super(message);
    this.data = data;
    this.reason = data.reason;
    this.field = data.field;
    this.errno = data.errno;
    this.path = data.path;
  }
}

export function disconnected(message: string): SandboxError {
  return new SandboxError(message, { reason: "unavailable", cause: "daemon_unreachable" });
}
