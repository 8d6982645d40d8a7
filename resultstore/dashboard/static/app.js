// The page's model: its state, the trials that this state lists, and the polling that keeps them live.

import { Embedded } from "./data/embedded.js";
import { Resource } from "./data/resource.js";
import { RouteError, Server } from "./data/server.js";
import { parse, spell } from "./state.js";
import { Listing } from "./trials/listing.js";

/** @import {Counting, Matching, Ranked, StoreState} from "payloads" */
/** @import {Leaderboard, Report, Source} from "./data/types.js" */
/** @import {State} from "./state.js" */

const POLL = { running: 250, idle: 500 };
const TYPING_PAUSE = 1500;
const NO_MATCH = { ids: [], columns: [], axes: null, problem: "", choices: [], completions: [] };

export class App {
  /** @type {StoreState | undefined} */
  store;
  /** Why the page is not live, if it is not. */
  outage = "";
  /** @type {Resource<Leaderboard>} */
  board = new Resource(() => this.update());
  /** @type {Resource<Matching>} */
  matching = new Resource(() => this.update());
  /** @type {Resource<Counting>} */
  counting = new Resource(() => this.update());
  /** @type {Listing | undefined} */
  listing;
  /** Counts outages, so that whatever failed during one is asked again. */
  recoveries = 0;
  /** Counts up while the page is in view and live. */
  ticks = 0;
  #lastTyped = { what: "", at: 0 };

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
      const running = !this.outage && this.store?.experiments.some((one) => one.running);
      await new Promise((resolve) => setTimeout(resolve, running ? POLL.running : POLL.idle));
      if (!document.hidden) await this.poll();
    }
  }

  async poll() {
    const before = JSON.stringify([this.store, this.outage]);
    try {
      this.store = await this.source.experiments();
      if (this.outage) this.recoveries++;
      this.outage = "";
    } catch (error) {
      if (!(error instanceof Error)) throw error;
      const restarted = error instanceof RouteError && error.status === 401;
      this.outage = restarted ? "The server has a new token. Open the link that it printed, in any tab." : error.message;
    }
    if (JSON.stringify([this.store, this.outage]) !== before) this.update();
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
    const { metric, mode, scope, unfinished } = this.state;
    return { ...this.chosen, metric: metric || null, mode: mode || null, scope: scope || null, unfinished: unfinished ? unfinished === "1" : null };
  }

  /** Whether the page shows anything across seeds. */
  get averages() {
    return this.state.screen === "compare" || this.state.group.length > 0;
  }

  /** Changes when anything in the chosen experiments does. */
  get version() {
    const chosen = this.store?.experiments.filter(({ name }) => this.state.pooled || name === this.state.experiment);
    return [this.recoveries, chosen?.map((one) => one.version)].join();
  }

  /** Also changes with the clock, since a stall, a sent alert or a sweep's new limit changes no version. */
  get moment() {
    return `${this.version} ${this.ticks}`;
  }

  get writable() {
    return this.store?.read_only === false;
  }

  /** @param {string} route @param {object} change */
  async change(route, change) {
    await this.server?.ask(route, change);
    await this.poll();
  }

  update() {
    const experiments = this.store?.experiments ?? [];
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
    const { board, counting, matching, state, source, version } = this;
    if (this.averages) counting.want(this.ranked, version, (asked) => source.counting(asked));
    // The ranked metric decides which trials have diverged.
    const metric = /diverged/i.test(state.where) ? (board.value?.ranking?.metric ?? null) : null;
    if (state.where) matching.want({ ...this.chosen, metric, where: state.where }, version, (asked) => source.matching(asked));
    else matching.forget();
    const { experiment } = this.chosen;
    const held = experiment.length && board.value?.experiments.some((name) => name !== experiment[0]) ? undefined : board.value;
    // A link with a filter must not draw every trial first.
    const waits = state.where && !this.listing && !matching.value && !matching.error;
    this.listing =
      held && !waits ? Listing.of(held, matching.value ?? (matching.error ? NO_MATCH : undefined), counting.value, state, this.listing) : undefined;
    const named = matching.value?.columns.flatMap((path) => (path.startsWith("result/") ? `last:${path.slice(7)}` : [])) ?? [];
    board.want({ ...this.ranked, unfinished: null, columns: [...new Set([...state.columns, ...named])] }, version, (asked) => source.trials(asked));
  }
}
