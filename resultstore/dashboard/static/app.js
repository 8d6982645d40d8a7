// The page's model: its state, the trials that this state lists, and the polling that keeps them live.

import { Embedded } from "./data/embedded.js";
import { Resource } from "./data/resource.js";
import { RouteError, Server } from "./data/server.js";
import { parse, spell } from "./state.js";
import { Listing } from "./trials/listing.js";

/** @import {Board, Pulse, Ranked, Report, Seeds, Source} from "./data/types.js" */
/** @import {State} from "./state.js" */

const POLL = { running: 250, idle: 500 };
const TYPING_PAUSE = 1500;

export class App {
  /** @type {Pulse | undefined} */
  pulse;
  /** Why the page is not live, if it is not. */
  outage = "";
  /** @type {Resource<Board>} */
  board = new Resource(() => this.update());
  /** @type {Resource<Seeds | null>} */
  seeds = new Resource(() => this.update());
  /** @type {Listing | undefined} */
  listing;
  /** Counts outages, so that whatever failed during one is asked again. */
  recoveries = 0;
  #lastTyped = { what: "", at: 0 };
  /** @type {string[]} */
  #filtered = [];

  /** @param {Report | null} report @param {() => void} draw */
  constructor(report, draw) {
    this.report = report;
    this.draw = draw;
    this.server = report ? null : new Server();
    /** @type {Source} */
    this.source = this.server ?? new Embedded(/** @type {Report} */ (report));
    const read = () => parse(location.hash || (report?.view ?? ""));
    this.state = read();
    addEventListener("popstate", () => {
      this.state = read();
      this.update();
    });
  }

  async start() {
    await this.poll();
    while (this.server) {
      const running = !this.outage && this.pulse?.experiments.some((one) => one.running);
      await new Promise((resolve) => setTimeout(resolve, running ? POLL.running : POLL.idle));
      if (!document.hidden) await this.poll();
    }
  }

  async poll() {
    const before = JSON.stringify([this.pulse, this.outage]);
    try {
      this.pulse = await this.source.experiments();
      if (this.outage) this.recoveries++;
      this.outage = "";
    } catch (error) {
      if (!(error instanceof Error)) throw error;
      const restarted = error instanceof RouteError && error.status === 401;
      this.outage = restarted ? "The server has a new token. Open the link that it printed, in any tab." : error.message;
    }
    if (JSON.stringify([this.pulse, this.outage]) !== before) this.update();
  }

  /** @param {Partial<State>} changes @param {boolean} [typed] A run of such changes is one entry in the history. */
  set(changes, typed = false) {
    const [before, what, at] = [spell(this.state), typed ? Object.keys(changes).join() : "", performance.now()];
    this.state = { ...this.state, ...changes };
    if (spell(this.state) === before) return;
    const goesOn = typed && what === this.#lastTyped.what && at - this.#lastTyped.at < TYPING_PAUSE;
    this.#lastTyped = { what, at };
    history[goesOn ? "replaceState" : "pushState"](null, "", `#${spell(this.state)}`);
    this.update();
  }

  /** Keys and trials mean nothing in another experiment. @param {Partial<State>} kept */
  reset(kept) {
    const { screen, wide, smooth, query } = this.state;
    this.set({ ...parse(""), screen, wide, smooth, query, ...kept });
  }

  get chosen() {
    const { pooled, experiment, archived } = this.state;
    return { experiment: pooled || !experiment ? [] : [experiment], archived };
  }

  /** @returns {Ranked} */
  get ranked() {
    const { metric, mode, scope } = this.state;
    return { ...this.chosen, metric: metric || null, mode: mode || null, scope, columns: [] };
  }

  /** Changes when anything in the chosen experiments does. */
  get version() {
    const chosen = this.pulse?.experiments.filter(({ name }) => this.state.pooled || name === this.state.experiment);
    return [this.recoveries, chosen?.map((one) => one.version)].join();
  }

  get writable() {
    return this.pulse?.read_only === false;
  }

  /** @param {string} route @param {object} change */
  async change(route, change) {
    await this.server?.ask(route, change);
    await this.poll();
  }

  update() {
    const experiments = this.pulse?.experiments ?? [];
    if (experiments.length && !this.state.experiment && !this.state.pooled) {
      // Written down, so that a job that starts in another experiment does not take the page away.
      this.state.experiment = experiments.reduce((a, b) => (b.updated_at > a.updated_at ? b : a)).name;
      history.replaceState(null, "", `#${spell(this.state)}`);
    }
    if (experiments.length) this.#list();
    else this.listing = undefined;
    this.draw();
  }

  #list() {
    const { board, seeds, state } = this;
    if (state.screen === "compare" || state.group.includes("seeds")) {
      seeds.want(this.ranked, this.version, (asked) => this.source.seeds(asked));
    }
    const { experiment } = this.chosen;
    const held = experiment.length && board.value?.experiments.some((name) => name !== experiment[0]) ? undefined : board.value;
    this.listing = held && Listing.of(held, seeds.value ?? null, state, this.listing);
    this.#filtered = this.listing?.filteredKeys.map((key) => `last:${key}`) ?? this.#filtered;
    const columns = [...new Set([...state.columns, ...this.#filtered])];
    board.want({ ...this.ranked, columns }, this.version, (asked) => this.source.trials(asked));
  }
}
