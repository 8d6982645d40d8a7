// The box that filters the trials, and the filter on each column.

import { Resource } from "../data/resource.js";
import { ask, button, complain, el, labelled, patch, Picker, searchBox, showValue } from "../dom.js";
import { lists } from "../state.js";
import { compare, format, isNumber } from "../text.js";
import { field as fieldNamed, fieldOf, isDefinition, titleOf } from "./fields.js";

/** @import {App} from "../app.js" */
/** @import {Cell, Field} from "payloads" */
/** @import {Listing} from "./listing.js" */
/** @typedef {{field: Field, range?: number[], levels?: Cell[]}} Brush */

const [MOST_LEVELS, FEW_NUMBERS] = [200, 12];
// JSON has no infinity.
const OPEN_END = Number.MAX_VALUE;

/** @param {string[]} brushes @returns {Brush[]} */
export const brushesOf = (brushes) =>
  lists(brushes).map(([id, kind, ...held]) => ({ field: fieldOf(String(id)), [kind === "range" ? "range" : "levels"]: held }));

/** @param {Brush} brush */
export function brushText({ field, range, levels }) {
  if (!range) return `${field.name}: ${levels?.map((value) => format(value ?? "not set")).join(", ")}`;
  const [low, high] = range.map((value) => format(value));
  return range[0] === -OPEN_END ? `${field.name} ≤ ${high}` : range[1] === OPEN_END ? `${field.name} ≥ ${low}` : `${field.name}: ${low} to ${high}`;
}

/** @param {App} app @param {[Field, unknown[] | null][]} changes Each is `range` or `levels` with its values, or nothing. */
export function setBrushes(app, changes) {
  const kept = lists(app.state.brushes).filter(([id]) => !changes.some(([field]) => field.id === id));
  const added = changes.flatMap(([field, brush]) => (brush && brush.length > 1 ? [[field.id, ...brush]] : []));
  app.set({ brushes: [...kept, ...added].map((one) => JSON.stringify(one)) });
}

/** @param {App} app @param {Field} field */
export async function filterColumn(app, field) {
  const found = await app.source.points({ ...app.filtered, exactly: [field.id] }).catch(complain);
  if (!found) return;
  const held = brushesOf(app.state.brushes).find((brush) => brush.field.id === field.id);
  const levels = [...new Set(found.rows.map(({ cells }) => cells[0]))].sort(compare);
  const numbers = levels.filter(isNumber);
  if (field.kind === "config" ? numbers.length > FEW_NUMBERS : numbers.length) {
    const ends = [numbers[0], numbers[numbers.length - 1]].map((seen, at) => {
      const value = held?.range?.[at];
      return el("input", { type: "number", step: "any", placeholder: format(seen, 6), value: Math.abs(value ?? OPEN_END) < OPEN_END && value });
    });
    const range = () => ends.map((end, at) => (end.value ? end.valueAsNumber : at ? OPEN_END : -OPEN_END));
    const save = async () => setBrushes(app, [[field, ends.some((end) => end.value) ? ["range", ...range()] : null]]);
    return ask(titleOf(field), [labelled("From", ends[0]), labelled("To", ends[1])], save, "Filter");
  }
  const boxes = levels.slice(0, MOST_LEVELS).map((level) => el("input", { type: "checkbox", checked: held?.levels?.includes(level) }));
  const save = async () => setBrushes(app, [[field, ["levels", ...levels.filter((_, at) => boxes[at]?.checked)]]]);
  const more =
    (levels.length > MOST_LEVELS || found.count > found.rows.length) && el("p", { class: "note" }, "If a value is not here, type it in the list's box.");
  const lines = boxes.map((box, at) => el("label", { class: "check" }, box, el("b", {}, format(levels[at] ?? "not set", 9) || "(no value)")));
  ask(titleOf(field), [el("div", { class: "choices" }, ...lines), more], save, "Filter");
}

export class Filters {
  offers = el("datalist", { id: "filter-offers" });
  problem = el("p");
  /** @type {Resource<string[]>} */
  #offered = new Resource(() =>
    patch(
      this.offers,
      (this.#offered.value ?? []).map((value) => el("option", { value })),
    ),
  );

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.box = searchBox("Filter trials", (where) => app.set({ where }, true), app.server ? "Filter: words, or lr < 0.01" : "Search");
    this.box.setAttribute("list", this.offers.id);
    this.column = new Picker("Filter a column", (id) => {
      this.column.node.value = "";
      filterColumn(app, fieldOf(id));
    });
    this.column.node.hidden = Boolean(app.server);
  }

  /** @param {Listing} listing */
  show({ found: { problem, choices, catalog, score } }) {
    const { app } = this;
    const { server, state } = app;
    showValue(this.box, state.where);
    this.box.setAttribute("aria-invalid", String(Boolean(problem)));
    patch(this.problem, [problem && `${problem} `, ...choices.map((where) => button(where, () => app.set({ where })))]);
    this.problem.hidden = !problem;
    // The list comes first.
    if (server && !app.found.busy && state.where && document.activeElement === this.box)
      this.#offered.want({ ...app.chosen, where: state.where }, "", (asked) => server.ask("page/offers", asked));
    if (server) return;
    const fields = [
      ...(score ? [fieldOf(score)] : []),
      ...["status", "step", "rank"].map((name) => fieldNamed("trial", name)),
      ...catalog.varying.map((name) => fieldNamed("config", name)),
      ...catalog.tags.filter((name) => !isDefinition(name)).map((name) => fieldNamed("tag", name)),
      ...catalog.keys.map((name) => fieldNamed("result", name, "last")),
    ];
    this.column.show([["", "Filter"], ...new Map(fields.map((field) => [field.id, titleOf(field)]))], "");
  }
}
