// Which method is better, and which config keys matter: `compare` and `importance`, for the listed trials.

import { Resource } from "../data/resource.js";
import { button, el, labelled, patch, Picker } from "../dom.js";
import { toggled } from "../state.js";
import { isDefinition } from "../trials/fields.js";

/** @import {App} from "../app.js" */
/** @import {Comparison, Entry, Filtered, Importances, Table} from "payloads" */
/** @import {State} from "../state.js" */
/** @import {Listing} from "../trials/listing.js" */

const NONE = "none";

/** In the state, nothing means the default. @param {State} state */
export function choicesOf({ by, across, over, select, ignore }) {
  const given = (/** @type {string} */ choice) => (choice === NONE ? "" : choice || null);
  return { by: given(by), across: given(across), over: over.length ? over.filter((one) => one !== NONE) : null, select: given(select), ignore };
}

const bare = (/** @type {string} */ path) => path.replace(/^config\//, "");
const notes = (/** @type {string[]} */ some) => some.length > 0 && el("ul", { class: "note" }, ...some.map((note) => el("li", {}, note)));

/** A costly answer. New results do not ask for it again: they offer a button that does.
 * @template T @extends {Resource<T>} */
class OnRequest extends Resource {
  #presses = 0;
  #version = "";

  /** @param {App} app @param {(listing: Listing) => void} show */
  constructor(app, show) {
    super(() => app.listing && show(app.listing));
    this.app = app;
    const press = () => {
      this.#presses++;
      this.#version = app.version;
      this.changed();
    };
    this.button = button("Out of date: update", press, { class: "primary", hidden: true });
  }

  /** @template Q @param {Q} more @param {(asked: Filtered & Q) => Promise<T>} ask */
  request(more, ask) {
    const { app } = this;
    const { version } = app;
    // Until the trials have come, the listing is that of an earlier question.
    if (app.found.busy || app.state.screen !== "compare") return;
    const { ranked } = app;
    this.want([ranked, more], `${this.#presses},${app.recoveries}`, () => {
      this.#version = version;
      return ask({ ...ranked, ...more });
    });
    this.button.hidden = this.busy || this.#version === app.version;
  }
}

/** @param {Entry} entry */
function figure({ text, mark, about }) {
  return el("td", { class: "number", title: about || null }, mark ? el(mark === "best" ? "b" : "u", {}, text) : text);
}

/** @param {Table} table @param {number} place */
function sheet({ columns, rows, legend }, place) {
  const head = el("tr", {}, ...columns.map((name, at) => el("th", { class: at > 0 && "number" }, name)));
  const lines = rows.map(([name, entries]) => el("tr", {}, el("th", { scope: "row" }, name), ...entries.map(figure)));
  const table = el("table", { "aria-label": place ? "Across tasks" : "Methods" }, el("thead", {}, head), el("tbody", {}, ...lines));
  return el("div", {}, el("div", { class: "sheet", tabindex: 0 }, table), el("p", { class: "note" }, legend));
}

export class Methods {
  #body = el("div", { class: "answer" });

  /** @param {App} app @param {(listing: Listing) => void} answered */
  constructor(app, answered) {
    this.app = app;
    /** @type {OnRequest<Comparison | null>} */
    this.answer = new OnRequest(app, (listing) => {
      this.show(listing);
      answered(listing);
    });
    this.pickers = {
      method: new Picker("Method", (by) => app.set({ by })),
      task: new Picker("Task", (across) => app.set({ across })),
      seed: new Picker("Seed", (over) => app.set({ over: JSON.parse(over) })),
      "choose on": new Picker("Choose on", (select) => app.set({ select })),
      report: new Picker("Report", (both) => app.set({ metric: both.slice(0, -4), mode: both.slice(-3), sort: "" })),
      ignore: new Picker("Ignore", (path) => app.set({ ignore: toggled(app.state.ignore, path) })),
    };
    const title = el("h2", {}, "Methods", el("small", {}, app.report ? "The filter does not change this." : "Of the listed trials."));
    const controls = app.report ? [] : Object.entries(this.pickers).map(([name, picker]) => labelled(name, picker.node));
    this.node = el(
      "section",
      { class: "study" },
      el("div", { class: "bar" }, title, this.answer.button),
      el("div", { class: "bar choices-bar" }, ...controls),
      this.#body,
    );
  }

  /** @param {Listing} listing */
  show(listing) {
    const { app, answer } = this;
    answer.request(choicesOf(app.state), (asked) => app.source.comparison(asked));
    const { value, error, busy } = answer;
    this.node.hidden = Boolean(app.report && !value?.by);
    this.#body.setAttribute("aria-busy", String(busy || app.found.busy));
    this.#offer(listing);
    const problem = error || value?.problem;
    patch(this.#body, [
      problem && el("p", { class: "problem" }, problem),
      value && !value.by && el("p", { class: "note" }, "Choose what names the method in “method”."),
      ...(value?.tables.slice(0, 1).map(sheet) ?? []),
      ...(value?.verdict.map((line) => el("p", {}, line)) ?? []),
      value?.tables[1] && sheet(value.tables[1], 1),
      value && notes(value.notes),
    ]);
  }

  /** @param {Listing} listing */
  #offer({ keys, found: { catalog, experiments, ranking } }) {
    const { state } = this.app;
    const { value } = this.answer;
    const paths = [
      ...catalog.varying.map((key) => `config/${key}`),
      ...catalog.tags.filter((name) => !isDefinition(name)).map((name) => `tag/${name}`),
      ...(experiments[1] ? ["experiment"] : []),
    ];
    /** @type {[string, string][]} */
    const axes = [[NONE, "(none)"], ...paths.map((path) => /** @type {[string, string]} */ ([path, bare(path)]))];
    this.pickers.method.show(axes, state.by || value?.by || NONE);
    this.pickers.task.show(axes, state.across || value?.across || NONE);

    const over = choicesOf(state).over ?? value?.over ?? [];
    const added = paths.filter((path) => !over.includes(path)).map((path) => [...over, path]);
    const sets = [[], ...[...paths, "trial"].map((path) => [path]), over, ...added];
    const spelt = (/** @type {string[]} */ set) => JSON.stringify(set.length ? set : [NONE]);
    this.pickers.seed.show([...new Map(sets.map((set) => [spelt(set), set.map(bare).join(" and ") || "(none)"]))], spelt(over));

    /** @type {[string, string][]} */
    const selectors = keys.flatMap((key) => [
      [`${key}:max`, `highest ${key}`],
      [`${key}:min`, `lowest ${key}`],
    ]);
    this.pickers["choose on"].show([[NONE, "(none)"], ...selectors], state.select || value?.select || NONE);
    this.pickers.report.show(selectors, ranking?.mode ? `${ranking.metric}:${ranking.mode}` : "");

    const ignorable = [...new Set([...state.ignore, ...paths.filter((path) => path.startsWith("config/"))])];
    /** @type {[string, string][]} */
    const changes = ignorable.map((path) => [path, `${state.ignore.includes(path) ? "count" : "ignore"} ${bare(path)}`]);
    this.pickers.ignore.show([["", state.ignore.map(bare).join(" and ") || "(none)"], ...changes], "");
  }
}

export class Importance {
  #heading = el("h2");
  #body = el("div", { class: "answer" });

  /** @param {App} app @param {Resource<Comparison | null>} comparison Its task is the one whose effect is removed. */
  constructor(app, comparison) {
    this.app = app;
    this.comparison = comparison;
    /** @type {OnRequest<Importances | null>} */
    this.answer = new OnRequest(app, () => this.show());
    this.node = el("section", { class: "study" }, el("div", { class: "bar" }, this.#heading, this.answer.button), this.#body);
  }

  show() {
    const { app, answer, comparison: compared } = this;
    if (!compared.busy) answer.request({ within: compared.value?.across ?? "", ignore: app.state.ignore }, (asked) => app.source.importance(asked));
    const { value, error, busy } = answer;
    this.node.hidden = Boolean(app.report && !value);
    this.#body.setAttribute("aria-busy", String(busy || compared.busy || app.found.busy));
    patch(this.#heading, [
      "Importance",
      el("small", {}, [value?.legend, app.report && value?.legend && "The filter does not change this."].filter(Boolean).join(" ")),
    ]);
    const lines = (value?.bars ?? []).map(([key, share, correlation]) =>
      el(
        "tr",
        {},
        el("th", { scope: "row" }, key),
        el("td", { class: "number" }, `${(share * 100).toFixed(1)}%`),
        el("td", { class: "share" }, el("div", { style: `width: ${share * 100}%` })),
        el("td", { class: "number" }, correlation === null ? "–" : correlation.toFixed(2)),
      ),
    );
    const head = el("tr", {}, el("th", {}, "config key"), el("th", { class: "number" }, "importance"), el("th"), el("th", { class: "number" }, "correlation"));
    const table = el("table", { "aria-label": "Importance" }, el("thead", {}, head), el("tbody", {}, ...lines));
    patch(this.#body, [
      error && el("p", { class: "problem" }, error),
      value?.problem && el("p", { class: "note" }, value.problem),
      lines.length > 0 && el("div", { class: "sheet", tabindex: 0 }, table),
      value && notes(value.notes),
    ]);
  }
}
