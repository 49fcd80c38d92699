import { StringDecoder } from "node:string_decoder";

import type { Connection } from "./connection.js";
import { decode, type WireContent } from "./content.js";

export interface CallOptions {
  /** Gets the output as it comes. If it throws, the call is cancelled and fails with that error. */
  onStdout?: (text: string) => void;
  onStderr?: (text: string) => void;
  /** Cancels the call, which then fails with the signal's reason. */
  signal?: AbortSignal;
}

export interface ToolCall {
  id: string;
  call: number;
  name: string;
  args: unknown[];
  kwargs: Record<string, unknown>;
}

interface Output {
  stream: "stdout" | "stderr";
  content: WireContent;
}

/** Makes a call that runs code. One that may have to be cancelled gets a connection of its own, to hang up. */
export async function follow<T>(
  shared: Connection,
  method: string,
  params: object,
  { onStdout, onStderr, signal }: CallOptions,
  onToolCall?: (call: ToolCall, connection: Connection) => Promise<unknown>,
): Promise<T> {
  const stream = Boolean(onStdout ?? onStderr);
  if (!stream && !signal && !onToolCall) return shared.call(method, params);
  signal?.throwIfAborted();

  const decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
  const show = (name: Output["stream"], text: string): void => {
    if (text) (name === "stdout" ? onStdout : onStderr)?.(text);
  };
  let isOver = false;
  const own: Connection = shared.lend((notification, details) => {
    if (notification === "job.output") {
      const output = details as Output;
      show(output.stream, decoders[output.stream].write(decode(output.content)));
    } else if (notification === "session.call") {
      onToolCall?.(details as ToolCall, own).catch((error: unknown) => {
        if (!isOver) own.hangUp(error); // since by then it may carry another call
      });
    }
  });
  const abort = (): void => {
    own.hangUp(signal?.reason);
  };
  signal?.addEventListener("abort", abort);
  try {
    const result = await own.call<T>(method, { ...params, stream });
    show("stdout", decoders.stdout.end());
    show("stderr", decoders.stderr.end());
    return result;
  } finally {
    signal?.removeEventListener("abort", abort);
    isOver = true;
    shared.takeBack(own);
  }
}
