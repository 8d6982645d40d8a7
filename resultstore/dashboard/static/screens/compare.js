// Trials against each other: by method, across seeds, by config in charts that filter, and side by side.

import { Card } from "../charts/card.js";
import { parallelPicture, scatterPicture } from "../charts/scatter.js";
import { button, el, labelled, notice, patch, Picker, place } from "../dom.js";
import { Resource } from "../data/resource.js";
import { Grid } from "../grid.js";
import { counted, digitsFor, format, padded, shortener, width } from "../text.js";
import { titleOf } from "../trials/fields.js";
import { setBrushes } from "../trials/filters.js";
import { checkbox, toggleTrials } from "../trials/panel.js";
import { Importance, Methods } from "./methods.js";

/** @import {App} from "../app.js" */
/** @import {Handlers} from "../charts/scatter.js" */
/** @import {Cell, Seeds} from "payloads" */
/** @import {Listing} from "../trials/listing.js" */

const [SIDE_BY_SIDE, SCATTERS, CONFIG_ROWS] = [12, 12, 500];

/** @param {string} title @param {string} detail */
const heading = (title, detail) => el("h2", {}, title, el("small", {}, detail));

/** Each part is a section that shows a listing. */
export class Compare {
  /** @type {unknown[]} */
  #drawnFrom = [];

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    /** @type {Methods} */
    const methods = new Methods(app, (listing) => importance.show(listing));
    const importance = new Importance(app, methods.answer);
    this.parts = [methods, new AcrossSeeds(app), new ByConfig(app), importance, new SideBySide(app)];
    this.node = el("div", { class: "screen" }, el("div", { class: "scroller stack" }, ...this.parts.map(({ node }) => node)));
  }

  /** @param {Listing} listing */
  show(listing) {
    const basis = [listing, this.app.state.y, this.app.state.logy];
    const changed = basis.some((part, at) => part !== this.#drawnFrom[at]);
    this.#drawnFrom = basis;
    // A part with an answer asks for its own data, and may have had to wait for the screen to open.
    for (const part of this.parts) if (changed || "answer" in part) part.show(listing);
  }
}

class AcrossSeeds {
  #heading = el("div");
  /** @type {string[][]} */
  #members = [];
  /** @type {Resource<Seeds | null>} */
  answer = new Resource(() => this.app.draw());

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.grid = new Grid("Across seeds", (_, row) => toggleTrials(app, this.#members[row]));
    this.node = el("section", {}, this.#heading, this.grid.node);
  }

  /** @param {Listing} listing */
  show(listing) {
    const { app, answer } = this;
    const { board, score } = listing;
    answer.want({ ...app.ranked, trials: listing.listedIds }, app.version, (asked) => app.source.seeds(asked));
    const { value: seeds, error } = answer;
    this.grid.node.hidden = !seeds?.figures.length;
    this.node.hidden = this.grid.node.hidden && !error;
    if (!seeds?.figures.length || !score) return patch(this.#heading, [el("p", { class: "problem" }, error)]);
    const rowOf = new Map(board.trials.id.map((id, row) => [id, row]));
    const listed = new Set(listing.rows);
    const rows = seeds.members.map((ids) => ids.flatMap((id) => rowOf.get(id) ?? []));
    const places = [...rows.keys()].filter((at) => rows[at].some((row) => listed.has(row)));
    this.#members = places.map((at) => seeds.members[at]);
    const whole = app.report && listing.listedIds ? " The figures count trials that the filter leaves out too." : "";
    patch(this.#heading, [
      heading("Across seeds", `${titleOf(score)} of trials that are equal but for ${seeds.over}; ci is the mean's 95% confidence interval.${whole}`),
    ]);
    const room = Math.min(Math.max(60, ...seeds.config.slice(0, 50).map((label) => width(label))), this.node.clientWidth * 0.4);
    const shorten = shortener(seeds.config);
    /** @param {number} row */
    function box(row) {
      const [members, name] = [rows[places[row]], `Show ${seeds?.config[places[row]]}`];
      return checkbox(
        members.every(listing.isShown) || (members.some(listing.isShown) && "mixed"),
        name,
        listing.groups ? listing.color(members[0]) : "var(--muted)",
      );
    }
    // The caveat's own column may be out of view.
    const label = (/** @type {number} */ row) => {
      const [config, caveat] = [seeds.config[places[row]], seeds.note[places[row]]];
      return el("span", { title: `${config}\n${caveat}`.trim(), class: caveat && "problem" }, shorten(config, room));
    };
    this.grid.show(
      [
        { label: "", width: 30, pinned: true, cell: box },
        { label: "config", width: room + 18, pinned: true, cell: label },
        ...seeds.figures.map(([name, values], at) => ({
          label: name,
          title: name,
          width: at ? Math.min(Math.max(width(name, 14) + 18, 84), 200) : 44,
          look: at % 4 === 1 ? "number score" : "number",
          cell: (/** @type {number} */ row) => padded(values[places[row]]),
        })),
        ...(seeds.note.some(Boolean) ? [{ label: "caveat", width: 420, look: "problem", cell: (/** @type {number} */ row) => seeds.note[places[row]] }] : []),
      ],
      places.length,
    );
  }
}

class ByConfig {
  /** @type {Map<string, Card>} */
  #cards = new Map();
  #holder = el("div", { class: "cards fill" });
  #message = el("div");
  #all = false;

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
    const results = listing.fields.filter(({ kind }) => kind === "result");
    const up = results.find(({ id }) => id === app.state.y) ?? listing.score;
    const varying = listing.fields.filter(
      ({ kind, values }) => kind === "config" && listing.matching.some((row) => values[row] !== values[listing.matching[0]]),
    );
    const across = [...varying, ...results.filter((field) => field !== up && listing.matching[1] !== undefined)];
    this.y.show(
      results.map((field) => [field.id, titleOf(field)]),
      up?.id ?? "",
    );
    this.log.setAttribute("aria-pressed", String(app.state.logy));
    this.more.textContent = `Show all ${across.length}`;
    this.more.hidden = this.#all || across.length <= SCATTERS;
    patch(this.#message, [
      !(up && across.length) && notice("Nothing to plot", "This needs several trials with a score, and a config key that differs between them."),
    ]);
    /** @type {Handlers} */
    const handlers = { open: (row) => app.set({ screen: "trial", trial: listing.board.trials.id[row] }), brush: (changes) => setBrushes(app, changes) };
    const cards = new Map();
    const card = (/** @type {string} */ id, /** @type {string} */ title) => {
      cards.set(id + title, this.#cards.get(id + title) ?? new Card(title));
      return /** @type {Card} */ (cards.get(id + title));
    };
    if (up && varying.length) {
      const parallel = card("parallel", `${titleOf(up)} by config`);
      parallel.node.classList.add("large", "parallel");
      parallel.show(parallelPicture(listing, [...varying, up], app.state.logy, handlers));
    }
    for (const field of this.#all ? across : across.slice(0, SCATTERS)) {
      if (up) card(field.id, `${up.name} by ${field.name}`).show(scatterPicture(listing, field, up, app.state.logy, handlers));
    }
    this.#cards = cards;
    place(
      this.#holder,
      [...cards.values()].map(({ node }) => node),
    );
  }
}

class SideBySide {
  #heading = el("div");
  #table = el("div", { class: "sheet", tabindex: 0 });

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.node = el("section", {}, this.#heading, this.#table);
  }

  /** @param {Listing} listing */
  show(listing) {
    const rows = listing.shown.slice(0, SIDE_BY_SIDE);
    this.node.hidden = !rows.length;
    const picked = (/** @type {string} */ kind) =>
      listing.fields.filter((field) => field.kind === kind).map((field) => ({ name: titleOf(field), values: rows.map((row) => field.values[row]) }));
    const config = [...picked("config"), ...listing.board.constants.map(([name, value]) => ({ name, values: rows.map(() => value) }))];
    const differs = (/** @type {{values: Cell[]}} */ { values }) => values.some((value) => value !== values[0]);
    const parts = {
      Results: picked("result").slice(0, 6),
      Differences: config.filter(differs),
      "The same in all of these": config.filter((one) => !differs(one) && one.values[0] !== null),
    };
    const bodies = Object.entries(parts)
      .filter(([, some]) => some.length)
      .map(([title, some]) => {
        const lines = some.slice(0, CONFIG_ROWS).map(({ name, values }) => {
          const digits = title === "Results" ? 4 : Math.max(digitsFor(values), 6);
          const cell = (/** @type {Cell} */ value) =>
            el("td", { class: title === "Differences" && value !== values[0] ? "differs" : "" }, format(value ?? "–", digits));
          const cells = title.startsWith("The same") ? [el("td", { colspan: rows.length }, format(values[0], 17))] : values.map(cell);
          return el("tr", {}, el("th", { scope: "row" }, name), ...cells);
        });
        const cut = some.length > CONFIG_ROWS ? `: the first ${CONFIG_ROWS} of ${counted(some.length, "key")}` : "";
        return el("tbody", {}, el("tr", { class: "part" }, el("th", {}, title + cut), el("td", { colspan: rows.length })), ...lines);
      });
    const shorten = shortener(rows.map((row) => listing.names[row]));
    const names = rows.map((row) =>
      el("th", { title: listing.names[row], style: `border-bottom: 2px solid ${listing.color(row)}` }, shorten(listing.names[row], 150)),
    );
    const some = listing.shown.length > rows.length ? `The first ${rows.length} of ${counted(listing.shown.length, "shown trial")}. ` : "";
    patch(this.#heading, [heading("Side by side", `${some}What differs from the first is marked.`)]);
    patch(this.#table, [el("table", { "aria-label": "Side by side" }, el("thead", {}, el("tr", {}, el("th"), ...names)), ...bodies)]);
  }
}
