import { clearTimeout, setTimeout } from "node:timers";

import type { Connection } from "./connection.js";
import { disconnected, type SandboxError } from "./error.js";

const PATIENCE_MS = 1000;
const GIVE_UP_MS = 10_000;
/** For this long, a host that kept a survey waiting is asked only if no other will do. */
const SHUN_MS = 30_000;

export type Answer = number | SandboxError;
export type Answers = Map<Connection, Answer>;

export interface Question {
  /** Those of `daemon.load`. */
  params: object;
  /** One such answer ends the wait, after `PATIENCE_MS` if the question `isPatient`. */
  wants: "load" | "contact" | "all";
  isPatient: boolean;
}

export const isLoad = (answer: Answer): answer is number => typeof answer === "number";
export const isReached = (answer: Answer): boolean => isLoad(answer) || answer.data.cause !== "daemon_unreachable";

function suffices({ wants }: Question, answers: Answers): boolean {
  return wants !== "all" && [...answers.values()].some(wants === "load" ? isLoad : isReached);
}

/** Asks several daemons for their load at once, so that a dead one holds up no other. */
export class Surveys {
  readonly #underWay = new Map<string, Promise<Answers>>();
  readonly #shunnedUntil = new Map<Connection, number>();

  constructor(private readonly hosts: readonly Connection[]) {}

  /** Gives the answers that came in time, in the hosts' order. A burst of calls shares one survey. */
  async ask(question: Question): Promise<Answers> {
    const key = JSON.stringify(question);
    const earlier = this.#underWay.get(key);
    // Otherwise it may have been asked before the snapshot or the session was made.
    if (earlier && suffices(question, await earlier)) return earlier;
    const survey = this.#underWay.get(key) ?? this.#askInTwoRounds(question).finally(() => this.#underWay.delete(key));
    this.#underWay.set(key, survey);
    return survey;
  }

  async #askInTwoRounds(question: Question): Promise<Answers> {
    const shunned = this.hosts.filter((host) => (this.#shunnedUntil.get(host) ?? 0) > performance.now());
    const others = this.hosts.filter((host) => !shunned.includes(host));
    const first = await this.#askAll(others, question);
    const answers = [...first, ...(suffices(question, first) ? [] : await this.#askAll(shunned, question))];
    return new Map(answers.sort(([a], [b]) => this.hosts.indexOf(a) - this.hosts.indexOf(b)));
  }

  #askAll(hosts: Connection[], question: Question): Promise<Answers> {
    return new Promise((resolve) => {
      const answers: Answers = new Map();
      // On connections of their own, which wait behind no upload and can be hung up.
      const waiting = new Map(hosts.map((host) => [host, host.lend()]));
      let isWaitOver = !question.isPatient;

      const endIfEnough = (): void => {
        if (waiting.size > 0 && !(isWaitOver && suffices(question, answers))) return;
        timers.forEach(clearTimeout);
        resolve(new Map(answers));
        for (const [host, own] of waiting) {
          if (question.isPatient) this.#shunnedUntil.set(host, performance.now() + SHUN_MS);
          own.hangUp();
        }
        waiting.clear();
      };
      const losePatience = (): void => {
        isWaitOver = true;
        endIfEnough();
      };
      const giveUp = (): void => {
        for (const own of waiting.values()) own.hangUp(disconnected(`sandboxd at ${own.name} did not answer in time`));
      };
      const timers = [setTimeout(losePatience, PATIENCE_MS), setTimeout(giveUp, GIVE_UP_MS)];

      for (const [host, own] of waiting) {
        const take = (answer: Answer): void => {
          if (!waiting.delete(host)) return;
          host.takeBack(own);
          if (isLoad(answer)) this.#shunnedUntil.delete(host);
          answers.set(host, answer);
          endIfEnough();
        };
        own.call<{ load: number }>("daemon.load", question.params).then(({ load }) => {
          take(load);
        }, take);
      }
      endIfEnough();
    });
  }
}
