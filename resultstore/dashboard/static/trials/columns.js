// The columns of the list of trials, and the dialog in which they are chosen.

import { button, el, iconButton, inform, place, searchBox } from "../dom.js";
import { layoutOf, withLayout } from "../grid/layout.js";
import { counted, digitsFor, hasWords, isNumber, shortener, width } from "../text.js";
import { share, swatch, tickBox } from "./choosing.js";
import { field as fieldNamed, spelt, titleOf } from "./fields.js";

/** @import {App} from "../app.js" */
/** @import {GridColumn} from "../grid/grid.js" */
/** @import {Field, Row, Rows} from "payloads" */
/** @import {Listing} from "./listing.js" */

export const [GRID, NAME] = ["trials", "trial/name"];
const [WIDEST_CELL, OFFERED, LONG_NAME] = [220, 200, 18];
// Sizes of type, in pixels. Bold is measured as a larger one.
const [PLAIN, BOLD] = [12.5, 14];

/** A long name has its last part for a heading, and the path to that beneath. @param {string} name */
function split(name) {
  const at = name.length > LONG_NAME ? name.lastIndexOf("/", name.length - 2) + 1 : 0;
  return [name.slice(at), name.slice(0, at)];
}

/** A group's label without the keys, where it would not fit with them. @param {string} label @param {number} room */
const brief = (label, room) =>
  [label, label.replace(/(^|, )[^=,]+=(?=[a-z])/gi, "$1")].find((one) => width(one, BOLD) <= room) ?? label.replace(/(^|, )[^=,]+=/g, "$1");

const chip = (/** @type {[string, string]} */ [name, value]) => (value ? `${name}: ${value}` : name);

/** @param {Listing} listing @param {Rows} found @param {(place: number) => Row | undefined} at @param {number} room For the names.
 * @param {Map<string, number>} widths They only grow, so that no column jumps while the list scrolls. @returns {GridColumn[]} */
export function trialColumns(listing, { columns, rows }, at, room, widths) {
  const { ranking, score, listed, shown, selected, grouped } = listing.found;
  const grown = (/** @type {string} */ id, /** @type {number} */ wanted) =>
    widths.set(id, Math.max(widths.get(id) ?? 0, Math.ceil(wanted / 6) * 6)).get(id) ?? 0;
  const [shortEnd, shortStart] = [0, 1].map((part) =>
    shortener(
      columns.map(({ name }) => split(name)[part]),
      part ? 11 : BOLD,
    ),
  );

  /** @param {Field} field @param {number} place @returns {GridColumn} */
  function column(field, place) {
    const values = rows.map(({ cells }) => cells[place]);
    const digits = field.kind === "config" ? digitsFor(values) : 4;
    const numeric = field.id !== "trial/started" && values.some(isNumber);
    const texts = values.map((value) => spelt(field, value, digits));
    const step = ranking?.mode ? "of score" : "last";
    const about = { trial: field.id === "trial/step" ? step : "", result: field.basis }[field.kind] ?? field.kind;
    const [end, start] = split(field.name);
    const rest = start && about !== "last" ? ` · ${about}` : "";
    const chips = field.id === "trial/tags" ? rows.map(({ tags = [] }) => tags.reduce((sum, tag) => sum + width(chip(tag), 11.5) + 18, 0)) : [];
    const heading = Math.min(
      Math.max(width(end, BOLD) + 8, Math.min(width(start ? start + rest : about, 11), 110)),
      field.id === score && room < 300 ? 110 : 180,
    );
    const longest = texts.reduce((a, b) => (b.length > a.length ? b : a), "").slice(0, 60);
    const size = grown(field.id, Math.min(Math.max(heading, 36, ...chips, width(longest, BOLD) + 12 * Number(field.id === "trial/status")), WIDEST_CELL) + 18);
    const shorten = shortener(numeric ? [] : texts, PLAIN);
    return {
      id: field.id,
      label: shortEnd(end, size - 22),
      detail: start ? shortStart(start, size - 18 - width(rest, 11)) + rest : about,
      title: titleOf(field),
      width: size,
      look: `${numeric ? "number" : ""} ${field.id === score ? "score" : ""}`,
      pinned: field.id === score,
      sortable: true,
      cell(index, across) {
        const row = at(index);
        const value = row?.cells[place] ?? null;
        if (!row || value === null) return null;
        const [text, count] = [spelt(field, value, digits), row.group?.counted[place]];
        if (row.group && count)
          return el("span", { title: `The mean of ${count} of ${counted(row.group.size, "trial")}` }, text + (count < row.group.size ? "*" : ""));
        if (field.id === "trial/status") return el("span", { class: `status ${value}` }, text);
        if (field.id === "trial/tags" && row.tags) return row.tags.map((tag) => el("span", { class: "tag", title: chip(tag) }, chip(tag)));
        return isNumber(value) ? text : el("span", { title: text }, shorten(text, across - 18));
      },
    };
  }

  const [shortName, shortLabel] = [false, true].map((isGroup) =>
    shortener(
      rows.flatMap(({ name, group }) => (Boolean(group) !== isGroup ? [] : group ? brief(name, 0) : name)),
      isGroup ? BOLD : PLAIN,
    ),
  );
  const beside = (/** @type {Row} */ row) => (row.group ? 48 : (row.diverged || row.archived ? 76 : 24) + 12 * Number(grouped));
  const needs = rows.map((row) => width(row.name, row.group ? BOLD : PLAIN) + beside(row));

  /** @param {Row} row @param {number} across */
  function name(row, across) {
    const more = iconButton("more", `More for ${row.name}`, null, { "data-action": "menu", class: "more", title: null });
    if (row.group) {
      const fold = el(
        "button",
        { "data-action": "fold", "aria-expanded": String(!row.group.folded) },
        shortLabel(brief(row.name, across - beside(row)), across - beside(row)),
      );
      return el("div", { title: row.name }, fold, el("small", {}, row.group.size.toLocaleString("en")), more);
    }
    const mark = row.diverged
      ? el("small", { class: "problem", title: `${row.diverged} ended in NaN or an infinity` }, "diverged")
      : row.archived && el("small", {}, "archived");
    const state = row.status !== "TERMINATED" && el("i", { class: `status ${row.status}`, title: row.status?.toLowerCase() });
    const open = el("button", { "data-action": "open", title: row.name }, shortName(row.name, across - beside(row)));
    return el("div", { class: grouped && "member" }, open, state, mark, more);
  }

  /** @param {Row} row */
  function boxes(row) {
    const { group, name: label } = row;
    const tick = tickBox(group ? share(group.selected, group.size) : listing.isSelected(row), `Select ${label}`);
    return el(
      "div",
      {},
      tick,
      swatch(group ? share(group.shown, group.size) : listing.isShown(row.id), `Show ${label}`, listing.color(row), !group && !row.drawn),
    );
  }

  /** @param {(row: Row, across: number) => Node} make @returns {GridColumn["cell"]} */
  const ofRow = (make) => (index, across) => {
    const row = at(index);
    return row && make(row, across);
  };
  const all = el("div", {}, tickBox(share(selected - listing.found.unlisted, listed), "Select all"), swatch(share(shown, listed), "Show all", "var(--muted)"));
  return [
    { id: "boxes", label: all, plain: true, fixed: true, width: 54, look: "boxes", cell: ofRow(boxes) },
    { id: NAME, label: "trial", fixed: true, sortable: true, width: Math.min(grown(NAME, Math.max(110, ...needs)), room), look: "name", cell: ofRow(name) },
    ...columns.map(column),
  ];
}

/** @param {App} app @param {Listing} listing @param {string[]} shown The ids of the present ones. */
export function chooseColumns(app, { found: { catalog, score } }, shown) {
  const present = new Set(shown);
  /** @param {string} id @param {boolean} wanted */
  function choose(id, wanted) {
    const { state } = app;
    const [columns, hidden] = [state.columns, layoutOf(state, GRID).hidden].map((ids) => ids.filter((one) => one !== id));
    const isDefault = id === score || catalog.defaults.includes(id);
    const hides = !wanted && (isDefault || !state.columns.includes(id));
    present[wanted ? "add" : "delete"](id);
    app.set({ columns: wanted && !isDefault ? [...columns, id] : columns, grids: withLayout(state, GRID, { hidden: hides ? [...hidden, id] : hidden }) });
  }
  /** @param {Field} field @param {string} label */
  function box(field, label) {
    const input = el("input", {
      type: "checkbox",
      checked: present.has(field.id),
      "aria-label": titleOf(field),
      onchange: () => choose(field.id, input.checked),
    });
    return el("label", { class: "check" }, input, el(label === field.name ? "b" : "small", {}, label));
  }
  const bases = app.report ? [] : ["min", "max", "mean"];
  const metric = (/** @type {string} */ key) =>
    el("div", { class: "bar" }, box(fieldNamed("result", key, "last"), key), ...bases.map((basis) => box(fieldNamed("result", key, basis), basis)));
  const plain = (/** @type {string} */ kind) => (/** @type {string} */ name) => box(fieldNamed(kind, name), name);
  /** @type {[string, string[], (name: string) => Node][]} */
  const sections = [
    ["Config", catalog.varying, plain("config")],
    ["Metrics, by their last value", catalog.keys, metric],
    ["Tags", catalog.tags, plain("tag")],
    ["The trial", catalog.own.filter((name) => name !== "name"), plain("trial")],
    ["Config that is the same in all trials", catalog.constants, plain("config")],
  ];
  const list = el("div", { class: "choices" });
  /** @param {string} typed */
  function fill(typed) {
    const parts = sections.flatMap(([title, names, make]) => {
      const found = names.filter(hasWords(typed));
      const more = found.length > OFFERED && el("p", { class: "note" }, `Search for the other ${(found.length - OFFERED).toLocaleString("en")}.`);
      return found.length ? [el("h3", {}, title), ...found.slice(0, OFFERED).map(make), more] : [];
    });
    place(list, parts.length ? parts : [el("p", { class: "note" }, "No column has that in its name.")]);
  }
  fill("");
  const reset = button("Back to the default columns", () => {
    app.set({ columns: [], grids: withLayout(app.state, GRID, null) });
    dialog.close();
  });
  const dialog = inform("Columns", [searchBox("Search columns", fill), list], reset);
}
