import { Buffer } from "node:buffer";

import type { Connection } from "./connection.js";
import type { Content, JobInput, SessionJob, User } from "./types.js";

export type WireContent = string | { base64: string };

export const PIECE_BYTES = 4 << 20;

export function encode<T>(content: T | Uint8Array): T | WireContent {
  if (!(content instanceof Uint8Array)) return content;
  return { base64: Buffer.from(content.buffer, content.byteOffset, content.byteLength).toString("base64") };
}

export function decode(content: WireContent): Buffer {
  return typeof content === "string" ? Buffer.from(content) : Buffer.from(content.base64, "base64");
}

export function encodeJob(job: SessionJob & JobInput & { code?: Content }): object {
  const files = Object.entries(job.files ?? {}).map(([path, file]) => [path, encode(file)] as const);
  return {
    ...job,
    code: encode(job.code),
    stdin: encode(job.stdin),
    files: Object.fromEntries(files),
    cases: job.cases?.map((each) => ({ ...each, stdin: encode(each.stdin), expect: encode(each.expect) })),
    grading: job.grading && { ...job.grading, checker: encode(job.grading.checker) },
  };
}

/** For `artifact.read` and `session.read`. */
export async function readPieces(
  connection: Connection,
  method: string,
  file: { id: string; path: string; user?: User },
): Promise<Buffer> {
  const pieces: Buffer[] = [];
  for (let offset = 0; ; ) {
    const params = { ...file, offset, length: PIECE_BYTES };
    const { content, eof } = await connection.call<{ content: WireContent; eof: boolean }>(method, params);
    const piece = decode(content);
    pieces.push(piece);
    offset += piece.length;
    if (eof || piece.length === 0) return Buffer.concat(pieces);
  }
}
