// One answer that is kept up to date: asked again when its question or the store changes, never twice at once.

import { RouteError } from "./server.js";

const SPARING = { times: 10, longest: 30_000 };

/** @template T */
export class Resource {
  /** @type {T | undefined} */
  value;
  error = "";
  #held = { question: "", version: "" };
  /** @type {{question: string, version: string, ask: () => Promise<T>} | undefined} */
  #wanted;
  #asking = false;
  /** Ends the rest that follows an answer. */
  #wake = () => {};

  /** A sparing one rests far longer, except after a first answer, which a busy page delays.
   * A lasting one keeps even its answer to another question while the server is away. @param {() => void} changed */
  constructor(changed, { sparing = false, lasting = false } = {}) {
    this.lasting = lasting;
    this.changed = changed;
    this.sparing = sparing;
  }

  /** Whether the value, if there is one, answers an earlier question. */
  get busy() {
    return this.#held.question !== this.#wanted?.question;
  }

  /** @template Q @param {Q} question @param {string} version @param {(question: Q) => Promise<T>} ask */
  want(question, version, ask) {
    this.#wanted = { question: JSON.stringify(question), version, ask: () => ask(question) };
    if (!this.#asking) this.#catchUp();
    else if (this.busy) this.#wake();
  }

  forget() {
    [this.value, this.error, this.#wanted, this.#held] = [undefined, "", undefined, { question: "", version: "" }];
  }

  async #catchUp() {
    this.#asking = true;
    while (this.#wanted && (this.busy || this.#held.version !== this.#wanted.version)) {
      const [wanted, isNew, started] = [this.#wanted, this.busy, performance.now()];
      try {
        [this.value, this.error] = [await wanted.ask(), ""];
      } catch (error) {
        // What was right a moment ago stays in view while the server is away. An answer to another question does not.
        if (isNew && !(this.lasting && error instanceof RouteError && error.isOutage)) this.value = undefined;
        this.error = error instanceof Error ? error.message : String(error);
      }
      this.#held = wanted;
      if (!this.#wanted) this.forget();
      // By itself, so that a fault in drawing does not stop the asking.
      queueMicrotask(this.changed);
      // Resting as long as it took leaves the cores to the training. A new question does not wait.
      if (this.busy) continue;
      const took = performance.now() - started;
      await new Promise((resolve) => {
        this.#wake = () => resolve(null);
        setTimeout(resolve, this.sparing && !isNew ? Math.min(SPARING.times * took, SPARING.longest) : took);
      });
    }
    this.#asking = false;
  }
}

/** Whether what is drawn from these parts would be as it was. @param {unknown[]} parts @param {unknown[]} before */
export const unchanged = (parts, before) => parts.every((part, at) => part === before[at]);
