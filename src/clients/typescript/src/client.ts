import type { Buffer } from "node:buffer";
import { createHash } from "node:crypto";

import { addressesOf, type ClientOptions } from "./address.js";
import { decode, encodeJob, readPieces } from "./content.js";
import { SandboxError } from "./error.js";
import { follow, type CallOptions } from "./follow.js";
import { Hosts } from "./hosts.js";
import { Session, type Opened } from "./session.js";
import type { Image, Job, Result, SessionJob, Snapshot, Volume } from "./types.js";

/** Talks to the daemon on this host, or to others. It needs no closing, and connects again when it must. */
export class Client {
  readonly #hosts: Hosts;

  constructor(options: ClientOptions = {}) {
    this.#hosts = new Hosts(addressesOf(options));
  }

  /** Runs a job, or Python source, in a never-used sandbox. */
  async run(job: Job | string, options: CallOptions = {}): Promise<Result> {
    const fields: Job = typeof job === "string" ? { code: job } : job;
    const params = { job: encodeJob(fields) };
    return this.#hosts.place(fields, (host) => follow(host, "job.run", params, options));
  }

  async openSession(job: SessionJob = {}): Promise<Session> {
    const params = { job: encodeJob(job) };
    return this.#hosts.place(job, async (host) => {
      const opened = await host.call<Opened>("session.open", params);
      return new Session(host, opened.id, opened.contract);
    });
  }

  /** A session of the caller's that is still open. As with any other, `await using` closes it. */
  async attach(id: string): Promise<Session> {
    const host = await this.#hosts.holder({ id });
    const [found] = (await host.call<{ sessions: [Opened] }>("session.list", { id })).sessions;
    return new Session(host, found.id, found.contract);
  }

  /** The bytes of one of a result's artifacts, whether or not they came with it. */
  async readArtifact(result: Result, path: string): Promise<Buffer> {
    const artifact = result.artifacts.find((each) => each.path === path);
    if (!artifact) {
      const message = `${result.id} has no artifact ${JSON.stringify(path)}; see its outputs and skipped`;
      throw new SandboxError(message, { reason: "not_found", cause: "no_such_artifact" });
    }
    if (artifact.content !== undefined) return decode(artifact.content);
    const host = await this.#hosts.holder({ id: result.id });
    const bytes = await readPieces(host, "artifact.read", { id: result.id, path });
    if (createHash("sha256").update(bytes).digest("hex") !== artifact.sha256) {
      const message = `the daemon's copy of ${JSON.stringify(path)} is damaged; run the job again`;
      throw new SandboxError(message, { reason: "unavailable", cause: "storage_failed" });
    }
    return bytes;
  }

  /** Those that a job may name under `policy`, or just the one that `image` resolves to. */
  async images(policy: string, image?: string): Promise<Image[]> {
    return (await this.call<{ images: Image[] }>("image.list", { policy, image })).images;
  }

  /** All of the caller's, or just the one with that id or name. */
  async snapshots(snapshot?: string): Promise<Snapshot[]> {
    const results = await this.#hosts.callAll<{ snapshots: Snapshot[] }>("snapshot.list", { snapshot });
    return results.flatMap((each) => each.snapshots);
  }

  /** Adds a name, which any other snapshot then loses. */
  async nameSnapshot(snapshot: string, name: string): Promise<void> {
    await this.#hosts.callAll("snapshot.name", { snapshot, name });
  }

  /** By a name, it drops that name, and the snapshot with its last one. */
  async deleteSnapshot(snapshot: string): Promise<void> {
    await this.#hosts.callAll("snapshot.delete", { snapshot });
  }

  /** Those that jobs have made, and that the caller may see. */
  async volumes(): Promise<Volume[]> {
    return (await this.#hosts.callAll<{ volumes: Volume[] }>("volume.list", {})).flatMap((each) => each.volumes);
  }

  /** With `uid`, and `caller_name` behind a gateway, an admin deletes another caller's. */
  async deleteVolume(policy: string, volume: string, owner: { uid?: number; caller_name?: string } = {}): Promise<void> {
    await this.#hosts.callAll("volume.delete", { policy, volume, uid: owner.uid, caller_name: owner.caller_name });
  }

  /** Any other method of the socket API. */
  call<T = unknown>(method: string, params: object = {}): Promise<T> {
    return this.#hosts.call(method, params);
  }
}
