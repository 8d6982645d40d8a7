// The box that filters the trials, and the filter on each column.

import { ask, button, el, labelled, patch, Picker, showValue } from "../dom.js";
import { lists } from "../state.js";
import { compare, format, isNumber } from "../text.js";
import { isDefinition, titleOf } from "./fields.js";

/** @import {App} from "../app.js" */
/** @import {Field} from "./fields.js" */
/** @import {Listing} from "./listing.js" */

const MOST_LEVELS = 200;

/** @param {App} app @param {[Field, unknown[] | null][]} changes Each is `range` or `levels` with its values, or nothing. */
export function setBrushes(app, changes) {
  const kept = lists(app.state.brushes).filter(([id]) => !changes.some(([field]) => field.id === id));
  const added = changes.flatMap(([field, brush]) => (brush && brush.length > 1 ? [[field.id, ...brush]] : []));
  app.set({ brushes: [...kept, ...added].map((one) => JSON.stringify(one)) });
}

export class Filters {
  offers = el("datalist", { id: "filter-offers" });
  problem = el("p");

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    const placeholder = app.server ? "Filter: words, or lr < 0.01" : "Search";
    const oninput = () => app.set({ where: this.box.value }, true);
    this.box = el("input", {
      type: "search",
      "aria-label": "Filter trials",
      placeholder,
      spellcheck: "false",
      autocomplete: "off",
      list: this.offers.id,
      oninput,
    });
    this.column = new Picker("Filter a column", (id) => {
      this.column.node.value = "";
      this.#askFor(app.listing?.field(id));
    });
  }

  /** @param {Listing} listing */
  show({ fields, filter }) {
    const { app } = this;
    const problem = app.state.where && (app.matching.error || filter?.problem);
    showValue(this.box, app.state.where);
    this.box.setAttribute("aria-invalid", String(Boolean(problem)));
    patch(
      this.offers,
      (filter?.completions ?? []).map((value) => el("option", { value })),
    );
    patch(this.problem, [problem && `${problem} `, ...(filter?.choices ?? []).map((where) => button(where, () => app.set({ where })))]);
    this.problem.hidden = !problem;
    this.column.node.hidden = Boolean(app.server);
    const columns = fields.filter((field) => !isDefinition(field) && field.id !== "trial/started");
    if (!app.server) this.column.show([["", "Filter"], ...columns.map((field) => /** @type {[string, string]} */ ([field.id, titleOf(field)]))], "");
  }

  /** @param {Field | undefined} field */
  #askFor(field) {
    if (!field) return;
    const levels = [...new Set(field.values)].sort(compare);
    const numbers = levels.filter(isNumber);
    if (field.kind === "config" ? numbers.length > 12 : numbers.length) {
      const ends = [numbers[0], numbers[numbers.length - 1]].map((value) => el("input", { type: "number", step: "any", value, required: true }));
      const save = async () => setBrushes(this.app, [[field, ["range", ...ends.map((end) => end.valueAsNumber)]]]);
      return ask(titleOf(field), [labelled("From", ends[0]), labelled("To", ends[1])], save, "Filter");
    }
    const boxes = levels.slice(0, MOST_LEVELS).map(() => el("input", { type: "checkbox" }));
    const save = async () => setBrushes(this.app, [[field, ["levels", ...levels.filter((_, at) => boxes[at]?.checked)]]]);
    const more = levels.length > MOST_LEVELS && el("p", { class: "note" }, `The first ${MOST_LEVELS} values. Search for the others.`);
    ask(titleOf(field), [...boxes.map((box, at) => el("label", {}, box, format(levels[at] ?? "not set", 9))), more], save, "Filter");
  }
}
