// A few trials in columns: the config in which they differ, and every metric against a baseline.

import { Resource } from "../data/resource.js";
import { button, el, heading, patch } from "../dom.js";
import { counted, digitsFor, format, isNumber, padded, shortener } from "../text.js";
import { titleOf } from "../trials/fields.js";

/** @import {App} from "../app.js" */
/** @import {Cell, Rows} from "payloads" */
/** @import {Column} from "../trials/fields.js" */
/** @import {Listing} from "../trials/listing.js" */

// A part with more rows starts folded.
const MANY = 300;

export class SideBySide {
  /** @type {Resource<Rows>} */
  #found = new Resource(() => this.app.draw(), { lasting: true, sparing: true });
  #heading = el("div");
  #table = el("table", { "aria-label": "Side by side" });
  /** The parts that the user has opened or folded. @type {Map<string, boolean>} */
  #open = new Map();
  #content = "";

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.node = el("section", {}, this.#heading, el("div", { class: "sheet beside", tabindex: 0 }, this.#table));
  }

  /** @param {Listing} listing */
  show(listing) {
    const { app } = this;
    const { baseline } = app.state;
    this.#found.want({ ...app.view, baseline }, app.version, (asked) => app.source.sideBySide(asked));
    const { value, error } = this.#found;
    this.node.hidden = !value?.rows.length && !error;
    if (!value?.rows.length) return patch(this.#heading, [el("p", { class: "problem" }, error)]);
    const { rows, count } = value;
    const colors = rows.map((row) => listing.color(row));
    if (this.#content === (this.#content = JSON.stringify([value, colors, baseline, [...this.#open]]))) return;
    const some = count > rows.length ? `The first ${rows.length} of ${counted(count, listing.found.selected ? "selected trial" : "shown trial")}. ` : "";
    patch(this.#heading, [heading("Side by side", `${some}Each is held against the baseline, in the first column.`)]);

    const columns = value.columns.map((field, at) => ({ ...field, values: rows.map(({ cells }) => cells[at]) }));
    const [modes, bookkeeping] = [new Map(listing.found.catalog.modes), new Set(listing.found.catalog.bookkeeping)];
    const { ranking } = listing.found;
    if (ranking?.mode) modes.set(ranking.metric, ranking.mode);
    const [results, config] = ["result", "config"].map((kind) => columns.filter((column) => column.kind === kind));
    const differs = (/** @type {Column} */ { values }) => values.some((one) => one !== values[0]);
    const result = (/** @type {Column} */ column) => resultCells(column, modes.get(column.name));
    const shorten = shortener(
      rows.map(({ name }) => name),
      14,
    );
    const names = rows.map(({ id, name }, at) => {
      const isPinned = id === baseline;
      const label = isPinned ? "baseline ×" : at ? "pin as baseline" : "baseline: pin it";
      const about = { class: "link", "aria-label": `${isPinned ? "Unpin" : "Pin"} ${name} as the baseline`, "data-trial": id };
      const link = el("a", { href: app.link({ screen: "trial", trial: id }), title: name }, shorten(name, 170));
      return el(
        "th",
        { style: `border-bottom: 2px solid ${colors[at]}` },
        link,
        button(label, () => app.set({ baseline: isPinned ? "" : id }), about),
      );
    });
    const hadFocus =
      this.#table.contains(document.activeElement) && [...this.#table.querySelectorAll("button")].findIndex((one) => one === document.activeElement);
    patch(this.#table, [
      el("thead", {}, el("tr", {}, el("th"), ...names)),
      this.#part("Config that differs", config.filter(differs), true, configCells),
      this.#part(
        "Metrics",
        results.filter(({ name }) => !bookkeeping.has(name)),
        true,
        result,
      ),
      this.#part(
        "Bookkeeping",
        results.filter(({ name }) => bookkeeping.has(name)),
        false,
        result,
      ),
      this.#part(
        "Config that is the same",
        config.filter((column) => !differs(column)),
        false,
        ({ values }) => [el("td", { colspan: rows.length }, format(values[0], 17))],
      ),
    ]);
    if (hadFocus !== false) this.#table.querySelectorAll("button")[hadFocus]?.focus();
  }

  /** @param {string} title @param {Column[]} columns @param {boolean} opens @param {(column: Column) => Node[]} cells */
  #part(title, columns, opens, cells) {
    if (!columns.length) return null;
    const isOpen = this.#open.get(title) ?? (opens && columns.length <= MANY);
    const fold = button(`${title} (${columns.length.toLocaleString("en")})`, () => (this.#open.set(title, !isOpen), this.app.draw()), {
      "aria-expanded": String(isOpen),
    });
    const line = (/** @type {Column} */ column) =>
      el("tr", {}, el("th", { scope: "row" }, column.basis === "last" ? column.name : titleOf(column)), ...cells(column));
    return el(
      "tbody",
      {},
      el("tr", { class: "part" }, el("th", {}, fold), el("td", { colspan: columns[0].values.length })),
      ...(isOpen ? columns.map(line) : []),
    );
  }
}

/** @param {Column} column */
function configCells({ values }) {
  const digits = Math.max(digitsFor(values), 6);
  return values.map((value) => el("td", { class: value !== values[0] && "differs" }, el("div", {}, format(value ?? "–", digits))));
}

/** @param {Column} column @param {string | undefined} mode */
function resultCells({ values }, mode) {
  const numbers = values.filter(isNumber);
  const best = mode && new Set(numbers).size > 1 ? Math[mode === "min" ? "min" : "max"](...numbers) : null;
  /** @param {Cell} value */
  function change(value) {
    const difference = isNumber(value) && isNumber(values[0]) ? value - values[0] : 0;
    const look = mode && (difference < 0 === (mode === "min") ? "better" : "worse");
    return difference !== 0 && el("small", { class: look, title: look }, `${difference > 0 ? "+" : "−"}${format(Math.abs(difference), 3)}`);
  }
  return values.map((value) => el("td", {}, el("div", {}, el(value !== null && value === best ? "b" : "span", {}, padded(value ?? "–")), change(value))));
}
