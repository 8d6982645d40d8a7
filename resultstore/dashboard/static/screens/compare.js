// Trials against each other: side by side, by method, across seeds, and by config in charts that filter.

import { Card } from "../charts/card.js";
import { parallelPicture, scatterPicture } from "../charts/scatter.js";
import { Resource, unchanged } from "../data/resource.js";
import { button, el, heading, labelled, notice, patch, Picker, place } from "../dom.js";
import { Grid } from "../grid/grid.js";
import { counted, padded, shortener, width } from "../text.js";
import { share, showTrials, swatch } from "../trials/choosing.js";
import { fieldOf, titleOf } from "../trials/fields.js";
import { Sample } from "../trials/sample.js";
import { Importance, Methods } from "./methods.js";
import { SideBySide } from "./side_by_side.js";

/** @import {App} from "../app.js" */
/** @import {Rows, Seeds} from "payloads" */
/** @import {Listing} from "../trials/listing.js" */

const [SCATTERS, CONFIGS] = [12, 1000];

/** Each part is a section that shows a listing. */
export class Compare {
  #body = el("div", { class: "scroller stack" });
  #hint = el("p", { class: "note" }, "Tick trials in the list to have them side by side here.");
  #led = false;

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    /** @type {Methods} */
    const methods = new Methods(app, () => importance.show());
    const importance = new Importance(app, methods.answer);
    this.sideBySide = new SideBySide(app);
    this.others = [methods, new AcrossSeeds(app), new ByConfig(app), importance];
    this.node = el("div", { class: "screen" }, this.#body);
  }

  /** @param {Listing} listing */
  show(listing) {
    const leads = Boolean(listing.found.selected || this.app.state.baseline);
    const parts = leads ? [this.sideBySide, ...this.others] : [...this.others, this.sideBySide];
    place(this.#body, [!leads && this.#hint, ...parts.map(({ node }) => node)]);
    if (this.#led !== (this.#led = leads)) this.#body.scrollTop = 0;
    for (const part of parts) part.show(listing);
  }
}

class AcrossSeeds {
  #heading = el("div");
  /** @type {Resource<Seeds | null>} */
  #answer = new Resource(() => this.app.draw(), { sparing: true });

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    const act = (/** @type {string} */ _, /** @type {number} */ row) => {
      const ids = this.#answer.value?.members[row] ?? [];
      showTrials(app, ids, !ids.every((id) => app.listing?.isShown(id)));
    };
    this.grid = new Grid("Across seeds", { act });
    this.node = el("section", {}, this.#heading, this.grid.node);
  }

  /** @param {Listing} listing */
  show(listing) {
    const { app } = this;
    const { score, listed, total, grouped } = listing.found;
    this.#answer.want({ ...app.ranked, most: CONFIGS }, app.version, (asked) => app.source.seeds(asked));
    const { value: seeds, error } = this.#answer;
    this.grid.node.hidden = !seeds?.figures.length;
    this.node.hidden = this.grid.node.hidden && !error;
    if (!seeds?.figures.length || !score) return patch(this.#heading, [el("p", { class: "problem" }, error)]);
    const about = [
      `${titleOf(fieldOf(score))} of trials that are equal but for ${seeds.over}; ci is the mean's 95% confidence interval.`,
      app.report && listed < total && "The figures count trials that the filter leaves out too.",
      seeds.more > 0 && `Without ${counted(seeds.more, "worse config")}.`,
    ];
    patch(this.#heading, [heading("Across seeds", about.filter(Boolean).join(" "))]);
    const room = Math.min(Math.max(60, ...seeds.config.slice(0, 50).map((label) => width(label, 12.5))), this.node.clientWidth * 0.4);
    const shorten = shortener(seeds.config, 12.5);
    const box = (/** @type {number} */ row) => {
      const [ids, config] = [seeds.members[row], seeds.config[row]];
      const color = grouped && listing.lineup.subjects.find((subject) => subject.ids.some((id) => ids.includes(id)))?.color;
      return el("div", {}, swatch(share(ids.filter(listing.isShown).length, ids.length), `Show ${config}`, color || "var(--muted)"));
    };
    // The caveat's own column may be out of view.
    const label = (/** @type {number} */ row) => {
      const [config, caveat] = [seeds.config[row], seeds.note[row]];
      return el("span", { title: `${config}\n${caveat}`.trim(), class: caveat && "problem" }, shorten(config, room));
    };
    const caveat = (/** @type {number} */ row) => el("span", { title: seeds.note[row] }, seeds.note[row]);
    const columns = [
      { id: "box", label: "", width: 32, fixed: true, look: "boxes", cell: box },
      { id: "config", label: "config", width: room + 18, fixed: true, cell: label },
      ...seeds.figures.map(([name, values], at) => ({
        id: String(at),
        label: name,
        title: name,
        width: at ? Math.min(Math.max(width(name, 14) + 18, 84), 200) : 44,
        look: at % 4 === 1 ? "number score" : "number",
        cell: (/** @type {number} */ row) => padded(values[row]),
      })),
      ...(seeds.note.some(Boolean) ? [{ id: "caveat", label: "caveat", width: 420, look: "problem", cell: caveat }] : []),
    ];
    this.grid.show({ columns, count: seeds.config.length });
  }
}

class ByConfig {
  /** @type {Map<string, Card>} */
  #cards = new Map();
  #holder = el("div", { class: "cards fill" });
  #message = el("div");
  #all = false;
  /** @type {Resource<Rows>} */
  #points = new Resource(() => this.app.draw(), { lasting: true, sparing: true });
  /** @type {unknown[]} */
  #drawnFrom = [];

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.y = new Picker("Value to compare", (y) => app.set({ y }));
    this.log = button("log y", () => app.set({ logy: !app.state.logy }));
    this.more = button("", () => {
      this.#all = true;
      if (app.listing) this.show(app.listing);
    });
    const title = heading("By config", "Drag on a chart to filter the trials. Double-click to undo it.");
    this.node = el("section", {}, el("div", { class: "bar" }, title, labelled("y", this.y.node), this.log), this.#holder, this.#message, this.more);
  }

  /** @param {Listing} listing */
  show(listing) {
    const { app } = this;
    const { state } = app;
    this.#points.want({ ...app.filtered, group: state.group, added: [...state.columns, state.y] }, app.version, (asked) => app.source.points(asked));
    const { value, error, busy } = this.#points;
    const basis = [value, error, busy, listing, state.y, state.logy, this.#all];
    if (unchanged(basis, this.#drawnFrom)) return;
    this.#drawnFrom = basis;
    const sample = new Sample(app, listing, value ?? { rows: [], columns: [], first: 0, count: 0 });
    const results = sample.fields.filter(({ kind }) => kind === "result");
    const up = results.find(({ id }) => id === state.y) ?? results.at(0);
    const varying = sample.fields.filter(({ kind, values }) => kind === "config" && values.some((one) => one !== values[0]));
    const across = [...varying, ...results.filter((field) => field !== up && sample.trials[1])];
    const choices = [...results, ...listing.keys.map((key) => fieldOf(`result/${key}:last`))];
    this.y.show([...new Map(choices.map((field) => [field.id, titleOf(field)]))], up?.id ?? "");
    this.log.setAttribute("aria-pressed", String(app.state.logy));
    this.more.textContent = `Show all ${across.length}`;
    this.more.hidden = this.#all || across.length <= SCATTERS;
    patch(this.#message, [
      !(up && across.length) &&
        !busy &&
        notice("Nothing to plot", error || "This needs several trials with a score, and a config key that differs between them."),
    ]);
    const cards = new Map();
    const card = (/** @type {string} */ id, /** @type {string} */ title) => {
      cards.set(id + title, this.#cards.get(id + title) ?? new Card(title));
      return /** @type {Card} */ (cards.get(id + title));
    };
    if (up && varying.length) {
      const parallel = card("parallel", `${titleOf(up)} by config`);
      parallel.node.classList.add("large", "parallel");
      parallel.show(parallelPicture(sample, [...varying, up], state.logy, sample.handlers), busy);
    }
    for (const field of this.#all ? across : across.slice(0, SCATTERS)) {
      if (up) card(field.id, `${up.name} by ${field.name}`).show(scatterPicture(sample, field, up, state.logy, sample.handlers), busy);
    }
    this.#cards = cards;
    place(
      this.#holder,
      [...cards.values()].map(({ node }) => node),
    );
  }
}
