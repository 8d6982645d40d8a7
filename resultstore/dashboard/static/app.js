// The page's model: its state, the trials that this state lists, and the polling that keeps them live.

import { Embedded } from "./data/embedded.js";
import { Resource } from "./data/resource.js";
import { RouteError, Server } from "./data/server.js";
import { lists, parse, spell } from "./state.js";
import { Listing } from "./trials/listing.js";

/** @import {Brushed, Listing as Found, StoreState, View} from "payloads" */
/** @import {Report, Source} from "./data/types.js" */
/** @import {State} from "./state.js" */

const POLL = { running: 250, idle: 500 };
const TYPING_PAUSE = 1500;

export class App {
  /** @type {StoreState | undefined} */
  store;
  /** Why the page is not live, if it is not. */
  outage = "";
  /** @type {Resource<Found>} */
  found = new Resource(() => this.update(), { lasting: true });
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
    // "All listed trials" must not grow with the list, unseen, into others than were selected.
    const reranks = ["metric", "mode", "scope"].some((name) => name in changes);
    const relists = this.state.all && (reranks || ["where", "brushes", "archived"].some((name) => name in changes));
    // Another ranking has no column for this one's score, unless that is a last value.
    const lost = reranks && this.listing?.found.ranking?.scope !== "last" && this.listing?.found.score;
    const brushes = this.state.brushes.filter((one) => lists([one])[0]?.[0] !== lost);
    this.state = { ...this.state, brushes, ...(relists ? { all: 0, selected: [] } : {}), ...changes };
    if (spell(this.state) === before) return;
    const goesOn = typed && what === this.#lastTyped.what && at - this.#lastTyped.at < TYPING_PAUSE;
    this.#lastTyped = { what, at };
    history[goesOn ? "replaceState" : "pushState"](null, "", `#${spell(this.state)}`);
    this.update();
  }

  /** Keys and trials mean nothing in another experiment. @param {Partial<State>} kept */
  reset(kept) {
    const { screen, alone, smooth, query } = this.state;
    this.set({ ...parse(""), screen, alone, smooth, query, ...kept });
  }

  /** @param {Partial<State>} changes */
  link(changes) {
    return `#${spell({ ...this.state, ...changes })}`;
  }

  get chosen() {
    const { pooled, experiment, archived } = this.state;
    return { experiment: pooled ? [] : experiment, archived };
  }

  /** Whether trials of more than one experiment may be listed. */
  get several() {
    return this.chosen.experiment.length !== 1;
  }

  /** The listed trials, whether shown or hidden. @returns {Brushed} */
  get filtered() {
    const { metric, mode, scope, unfinished, where, brushes } = this.state;
    const ranked = { metric: metric || null, mode: mode || null, scope: scope || null, unfinished: unfinished ? unfinished === "1" : null };
    return { ...this.chosen, ...ranked, where, brushes };
  }

  /** With the list's ranking, which the listed trials alone might not choose. @returns {Brushed} */
  get ranked() {
    const ranking = this.listing?.found.ranking;
    return { ...this.filtered, ...(ranking?.mode ? { metric: ranking.metric, mode: ranking.mode, scope: ranking.scope } : {}) };
  }

  /** @returns {View} */
  get view() {
    const { hidden, except, sort, descending, group, closed, toggled, all, selected, limit } = this.state;
    const chosen = { hidden, exceptions: except, all_up_to: Math.min(Math.floor(all), 1e15), selected, limit: Math.min(Math.floor(limit), 1e6) };
    return { ...this.filtered, ...chosen, sort, descending, group, folded: closed, toggled };
  }

  /** Whether the page shows anything across seeds. */
  get averages() {
    return this.state.screen === "compare" || this.state.group.length > 0;
  }

  /** Changes when anything in the chosen experiments does. */
  get version() {
    const { experiment } = this.chosen;
    const chosen = this.store?.experiments.filter(({ name }) => !experiment.length || experiment.includes(name));
    return [this.recoveries, chosen?.map((one) => one.version)].join();
  }

  /** Also changes with the clock, since a stall, a sent alert or a sweep's new limit changes no version. */
  get moment() {
    return `${this.version} ${this.ticks}`;
  }

  get writable() {
    return this.store?.read_only === false;
  }

  update() {
    const experiments = this.store?.experiments ?? [];
    if (experiments.length && !this.state.experiment.length && !this.state.pooled) {
      // Written down, so that a job that starts in another experiment does not take the page away.
      this.state.experiment = [experiments.reduce((a, b) => (b.updated_at > a.updated_at ? b : a)).name];
      history.replaceState(null, "", `#${spell(this.state)}`);
    }
    if (experiments.length) this.#list();
    else this.listing = undefined;
    this.draw();
  }

  #list() {
    const { found, state, source } = this;
    found.want({ ...this.view, trial: state.screen === "trial" ? state.trial : "" }, this.version, (asked) => source.listing(asked));
    const { experiment } = this.chosen;
    const isOfOthers = experiment.length && found.value?.experiments.some((name) => !experiment.includes(name));
    this.listing = found.value && !isOfOthers ? Listing.of(found.value, state, this.listing) : undefined;
  }
}
