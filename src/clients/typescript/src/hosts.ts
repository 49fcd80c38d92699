import type { Address } from "./address.js";
import { Connection } from "./connection.js";
import { disconnected, SandboxError } from "./error.js";
import { isLoad, isReached, Surveys, type Answers } from "./survey.js";

/** What a job or an opening session will add to a host's load, of which 1 is all its CPUs or all its memory. */
const LOAD_OF_ONE = 0.05;

interface Placeable {
  policy?: string;
  from?: string;
  image?: string;
  gpus?: number;
  volumes?: readonly string[];
}

function reachedIn(answers: Answers): Connection[] {
  return [...answers].filter(([, answer]) => isReached(answer)).map(([host]) => host);
}

function unreached(answers: Answers): SandboxError {
  const problems = [...answers.values()].flatMap((answer) => (isLoad(answer) || isReached(answer) ? [] : [answer.message]));
  return disconnected(problems.join(". "));
}

function isNotFound(error: unknown): error is SandboxError {
  return error instanceof SandboxError && error.reason === "not_found";
}

/** If all refuse, the call goes to the one with the most telling reason, to get that call's own error. */
function refuserIn(answers: Answers, isSought: boolean): Connection {
  const reached = reachedIn(answers);
  const telling = reached.find((host) => !isNotFound(answers.get(host)));
  if (telling) return telling;
  // A host that is down may have it.
  if (!reached[0] || (isSought && reached.length < answers.size)) throw unreached(answers);
  return reached[0];
}

/** Which of a client's daemons a call goes to. If there is only one, it is asked nothing. */
export class Hosts {
  readonly #first: Connection;
  readonly #surveys: Surveys | undefined;
  /** This client's work that a host's load may not show yet. */
  readonly #placed = new Map<Connection, number>();

  constructor([first, ...others]: [Address, ...Address[]]) {
    this.#first = new Connection(first);
    if (others.length > 0) this.#surveys = new Surveys([this.#first, ...others.map((each) => new Connection(each))]);
  }

  /** On the least loaded one that can take the job. Volumes are files of one host, so that is always the first. */
  async place<T>(job: Placeable, work: (host: Connection) => Promise<T>): Promise<T> {
    if (!this.#surveys || job.volumes?.length) return work(this.#first);
    const params = { policy: job.policy ?? "default", snapshot: job.from, image: job.image, gpus: job.gpus };
    const answers = await this.#surveys.ask({ params, wants: "load", isPatient: true });
    const [least] = [...answers]
      .flatMap(([host, load]) => (isLoad(load) ? [{ host, load: load + LOAD_OF_ONE * this.#count(host) }] : []))
      .sort((a, b) => a.load - b.load);
    const host = least?.host ?? refuserIn(answers, job.from !== undefined);
    this.#placed.set(host, this.#count(host) + 1);
    try {
      return await work(host);
    } finally {
      this.#placed.set(host, this.#count(host) - 1);
    }
  }

  /** The one that has that job, session or snapshot. */
  async holder(params: { id: string } | { snapshot: string }): Promise<Connection> {
    if (!this.#surveys) return this.#first;
    const answers = await this.#surveys.ask({ params, wants: "load", isPatient: false });
    return [...answers].find(([, answer]) => isLoad(answer))?.[0] ?? refuserIn(answers, true);
  }

  /** On the host that the params lead to, or else the first that can be reached. */
  async call<T>(method: string, params: object): Promise<T> {
    const callOn = (host: Connection): Promise<T> => host.call(method, params);
    if (!this.#surveys) return callOn(this.#first);
    const { job, process, id = process, snapshot } = params as Record<string, unknown>;
    if (typeof job === "object" && job !== null) return this.place(job, callOn);
    // A process's id starts with its session's.
    if (typeof id === "string") return callOn(await this.holder({ id: id.replace(/\..*/, "") }));
    if (typeof snapshot === "string") return callOn(await this.holder({ snapshot }));
    const answers = await this.#surveys.ask({ params: {}, wants: "contact", isPatient: true });
    const [first] = reachedIn(answers);
    if (!first) throw unreached(answers);
    return callOn(first);
  }

  /** Gives the results of those that can be reached and have the thing. It is an error if there are none. */
  async callAll<T>(method: string, params: object): Promise<T[]> {
    if (!this.#surveys) return [await this.#first.call<T>(method, params)];
    const answers = await this.#surveys.ask({ params: {}, wants: "all", isPatient: true });
    const results: T[] = [];
    const missing: SandboxError[] = [];
    for (const host of reachedIn(answers)) {
      try {
        results.push(await host.call<T>(method, params));
      } catch (error) {
        if (!isNotFound(error)) throw error;
        missing.push(error);
      }
    }
    if (results.length > 0) return results;
    throw missing[0] && missing.length === answers.size ? missing[0] : unreached(answers);
  }

  #count(host: Connection): number {
    return this.#placed.get(host) ?? 0;
  }
}
