// The socket API's own shapes and names. docs/reference/jobs.md gives their meaning.

export type Content = string | Uint8Array;

export type JobFile =
  | Content
  | { text: string; executable?: boolean }
  | { base64: string; executable?: boolean }
  | { symlink: string }
  | { directory: true };

export interface Limits {
  wall_s: number;
  cpu_s: number | null;
  memory_mib: number;
  /** A daemon that is too old has none. */
  stack_mib?: number;
  cpus: number;
  processes: number;
  disk_mib: number;
  output_kib: number;
  artifacts_mib: number;
}

export type Classification = "public" | "internal" | "confidential" | "regulated";

/** A name or a uid, or either with a group: "postgres", 1000, "app:staff". */
export type User = string | number;

/** What a Dockerfile says of an image or snapshot, besides its files. */
export interface ImageSettings {
  env?: Record<string, string>;
  user?: string;
  cwd?: string;
  cmd?: string[];
  entrypoint?: string[];
  shell?: string[];
}

export interface Image {
  names: string[];
  digest: string;
  reference: string | null;
  python: string | null;
  settings: ImageSettings;
}

export interface Caller {
  uid: number;
  user: string | null;
  /** That of its token, if it came through a gateway. */
  name?: string;
}

export interface Snapshot {
  id: string;
  names: string[];
  policy: string;
  caller: Caller;
  image_digest: string;
  parent: string | null;
  bytes: number;
  /** Whether it has variables and processes too. A daemon that is too old does not say. */
  memory?: boolean;
  created: string;
  classification: Classification;
  settings: ImageSettings;
}

export interface Volume {
  policy: string;
  volume: string;
  scope: "caller" | "shared";
  /** Null if it is shared. */
  caller: Caller | null;
  size_mib: number;
  bytes: number;
  classification: Classification;
  created: string;
  in_use: boolean;
}

/** A job without a program. */
export interface SessionJob {
  files?: Record<string, JobFile>;
  outputs?: string[];
  env?: Record<string, string>;
  policy?: string;
  limits?: Partial<Limits>;
  datasets?: string[];
  packages?: string[];
  /** Only for a session: pip may install what the policy's `packages.allow` lists, with no network. */
  installs?: boolean;
  network?: string[];
  secrets?: string[];
  classification?: Classification;
  deadline?: string;
  labels?: Record<string, string>;
  /** Names of the policy's volumes, each writable at /volumes/NAME. */
  volumes?: string[];
  /** How many of the policy's GPUs it gets. */
  gpus?: number;
  /** A name, a digest or a registry reference. This and the fields below need a policy with a writable root. */
  image?: string;
  /** The id or name of a snapshot to start from, in place of `image`. */
  from?: string;
  /** If false, a session takes only the files of a snapshot that also has variables and processes. */
  from_memory?: boolean;
  user?: User;
  /** The working folder, where `files`, `outputs` and relative paths start. */
  cwd?: string;
  /** Keeps the files at the end, as a snapshot of this name. */
  save_as?: string;
  /** Replaces, whole, the settings that this snapshot would inherit. */
  save_settings?: ImageSettings;
}

/** Either a run of the program, or a Python expression that is evaluated once `code` has been imported. */
export type Case = { expect?: Content } & (
  | { stdin?: Content; args?: string[]; call?: never }
  | { call: string; stdin?: never; args?: never }
);

export type Compare = "exact" | "lines" | "tokens" | "json";

export interface Grading {
  compare?: Compare;
  tolerance?: number;
  checker?: Content;
  build?: string[];
  stop_at_failure?: boolean;
  total_s?: number;
}

/** A job has `stdin` or `cases`, never both. */
export interface JobInput {
  stdin?: Content;
  cases?: Case[];
  grading?: Grading;
}

export type Job = SessionJob & JobInput & ({ code: Content; args?: string[] } | { argv: string[] });

export type Status =
  | "ok"
  | "error"
  | "signaled"
  | "timeout"
  | "cpu_limit"
  | "memory_limit"
  | "cancelled"
  | "sandbox_error";

/** Forms by MIME type. They are the code's own word: treat HTML, SVG and JavaScript in them as hostile. */
export interface Bundle {
  data: Record<string, unknown>;
}

export interface Artifact {
  path: string;
  size: number;
  sha256: string;
  content?: string | { base64: string };
}

export interface Contract {
  policy: string;
  policy_sha256: string;
  image_digest: string;
  python: string;
  code_sha256: string | null;
  start: "warm" | "fresh";
  limits: Limits;
  datasets: string[];
  /** Only where the job has a kernel of its own. */
  isolation?: "gvisor" | "microvm";
  /** Its microVM is emulated, which is no security boundary. */
  emulated?: true;
  filesystem?: "read_only" | "writable";
  user?: string;
  cwd?: string;
  /** A snapshot's id. */
  from?: string;
  /** It goes on with that snapshot's variables and processes. */
  from_memory?: true;
  save_as?: string;
  volumes?: string[];
  /** Both fields are null until the job has left the queue. */
  gpus?: { name: string | null; sharing: "exclusive" | "time_sliced" | "mig" | null }[];
  packages?: string[];
  installs?: true;
  network?: string[];
  secrets?: string[];
  classification?: Classification;
  deadline?: string;
  session?: { idle_s: number; lifetime_s: number };
  cases?: { count: number; sha256: string };
  grading?: {
    compare: Compare | null;
    tolerance: number | null;
    stop_at_failure: boolean;
    total_s: number;
    checker_sha256: string | null;
    build_sha256: string | null;
  };
}

export interface Uncaught {
  type: string;
  message: string;
  traceback: string;
}

export type Verdict = "passed" | "wrong" | "skipped" | Exclude<Status, "ok">;

/** Only a case that failed, or has no `expect`, has its output and how it ended. */
export interface CaseResult {
  verdict: Verdict;
  wall_ms: number;
  cpu_ms: number;
  peak_memory_bytes?: number;
  output?: string;
  output_base64?: string;
  output_truncated?: boolean;
  stderr?: string;
  stderr_base64?: string;
  stderr_truncated?: boolean;
  exit_code?: number;
  signal?: string;
  exception?: Uncaught;
}

export interface Result {
  id: string;
  status: Status;
  /** The API's word for why it did not end `ok`, or null if it did. A daemon that is too old gives none. */
  cause?: string | null;
  exit_code: number | null;
  signal: string | null;
  exec_errno?: number;
  message: string;
  /** A word for the likely reason of a failure, where what the job printed gives one away. */
  hint?: string;
  stdout: string;
  stdout_base64?: string;
  stdout_bytes: number;
  stdout_truncated: boolean;
  stderr: string;
  stderr_base64?: string;
  stderr_bytes: number;
  stderr_truncated: boolean;
  exception: Uncaught | null;
  displays: Bundle[];
  limits_hit: (keyof Limits)[];
  denials: { kind: string; name: string; count: number }[];
  artifacts: Artifact[];
  skipped: { path: string; reason: string }[];
  labels: Record<string, string>;
  usage: {
    queue_ms: number;
    start_ms: number;
    wall_ms: number;
    stalled_ms?: number;
    cpu_ms: number;
    peak_memory_bytes: number;
    gpu_s?: number;
  };
  contract: Contract;
  /** The id of the snapshot that `save_as` made. */
  snapshot?: string;
  /** For a job with `cases`: how many passed, each one's result in order, and what its `build` took. */
  passed?: number;
  cases?: CaseResult[];
  build?: { wall_ms: number; cpu_ms: number };
}

export interface ExecResult extends Result {
  background_output: string;
}

export interface RunResult extends ExecResult {
  value: Bundle | null;
  state_kept: boolean;
}

export interface FileEntry {
  name: string;
  type: "file" | "directory" | "symlink" | "other";
  size: number;
  executable?: boolean;
  target?: string;
}
