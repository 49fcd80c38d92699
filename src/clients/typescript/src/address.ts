import { isIPv4 } from "node:net";
import { env } from "node:process";

import { SandboxError } from "./error.js";

export interface ClientOptions {
  /** The path of the daemon's socket, a gateway's URL, or several URLs. By default `$SANDBOXD_SOCKET`. */
  socket?: string | readonly string[];
  /** For a URL that has none of its own. By default `$SANDBOXD_TOKEN`. */
  token?: string;
  /** The certificates of a private CA. By default `$SANDBOXD_CA_FILE`, or else those that Node trusts. */
  caFile?: string;
}

/** Its `url` has no token, and neither does any message or log of it. */
export class Gateway {
  readonly #token: string;

  constructor(
    readonly url: string,
    token: string,
    readonly caFile?: string,
  ) {
    this.#token = token;
  }

  headers(): Record<string, string> {
    return this.#token ? { Authorization: `Bearer ${this.#token}` } : {};
  }
}

export type Address = string | Gateway;

const URL_PARTS = /^(wss?:\/\/(?:[\w.-]+|\[[0-9a-f:.]+])(?::\d{1,5})?(?:\/[\w.~%-]+)*?)(?:\/t\/([^?#]+?))?\/?$/i;

function invalid(message: string): SandboxError {
  return new SandboxError(message, { reason: "invalid_request", cause: "invalid_field" });
}

function isLoopback(host: string): boolean {
  return host === "localhost" || host === "[::1]" || (isIPv4(host) && host.startsWith("127."));
}

function gatewayAt(text: string, options: ClientOptions): Gateway {
  const [, url, ownToken] = URL_PARTS.exec(text) ?? [];
  if (!url || !URL.canParse(url)) throw invalid("a gateway's URL must be like wss://HOST:PORT or wss://HOST:PORT/t/TOKEN");
  const { protocol, hostname } = new URL(url);
  if (protocol === "ws:" && !isLoopback(hostname)) {
    throw invalid(`${url} would send the token over the network unencrypted; use wss://`);
  }
  // One that was read from a file ends with a line break.
  const token = (ownToken || options.token || env.SANDBOXD_TOKEN || "").trim();
  if (!/^[!-~]*$/.test(token)) throw invalid(`the token for ${url} must be printable ASCII, with no spaces`);
  return new Gateway(url, token, options.caFile || env.SANDBOXD_CA_FILE);
}

export function addressesOf(options: ClientOptions): [Address, ...Address[]] {
  const texts = [options.socket || env.SANDBOXD_SOCKET || "/run/sandboxd/api.sock"].flat();
  const [first, ...others] = texts.flatMap((text): Address[] => {
    if (!text.includes("://")) return [text];
    const urls = text.split(",").map((url) => url.trim());
    return urls.filter(Boolean).map((url) => gatewayAt(url, options));
  });
  if (first === undefined) throw invalid("the list of URLs is empty");
  return [first, ...others];
}
