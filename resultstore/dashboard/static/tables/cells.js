// A logged table's cells, in the grid and in a row that is open in full.

import { el } from "../dom.js";
import { mediaItem, thumbnail } from "../media_items.js";
import { format, isNumber, width } from "../text.js";
import { changedWords } from "./words.js";

/** @import {Source} from "../data/types.js" */
/** @import {Child} from "../dom.js" */
/** @import {GridColumn} from "../grid/grid.js" */
/** @import {Entry} from "../grid/row_dialog.js" */
/** @import {Cell, RichCell, TablePage} from "payloads" */
/** @typedef {(Cell | RichCell)[]} Cells */
/** @typedef {{name: string, color: string}} Side */

const [NARROWEST_TEXT, WIDEST_TEXT, PICTURES] = [210, 720, 4];

/** @param {Cell | RichCell} value @returns {value is RichCell} */
const isRich = (value) => typeof value === "object" && value !== null;

/** What a side's cell is held against: that of the first side, and for the first that of the second.
 * @param {TablePage["columns"]} columns @param {number} at */
function rivalOf(columns, at) {
  const { name, side } = columns[at];
  return side === null ? -1 : columns.findIndex((other) => other.name === name && other.side !== null && other.side !== side);
}

/** @param {Cell} value @param {Cell | RichCell | undefined} rival @param {number} digits @returns {Child[]} */
function marked(value, rival, digits) {
  const text = format(value, digits);
  if (rival === undefined || rival === null || isRich(rival) || rival === value) return [text];
  if (typeof value !== "string" || typeof rival !== "string") return [text && el("mark", {}, text)];
  return changedWords(value, rival).map(([piece, differs]) => (differs ? el("mark", {}, piece) : piece));
}

/** Columns of text share the width that the others leave.
 * @param {Source} source @param {TablePage} page @param {Side[]} sides @param {(row: number) => Cells | undefined} at @param {number} room
 * @returns {{columns: GridColumn[], wraps: boolean}} */
export function tableColumns(source, { columns, rows }, sides, at, room) {
  const needs = columns.map(({ name, side }, place) => {
    const sizes = rows.slice(0, 40).map((row) => {
      const value = row[place];
      return isRich(value) ? Math.min(value.items.length, PICTURES) * 64 : width(format(value, 6).slice(0, 300), 13);
    });
    return Math.ceil(Math.max(Math.min(width(name, 14) + 10, 200), side === null ? 0 : Math.min(width(sides[side].name, 11) + 12, 120), 36, ...sizes)) + 20;
  });
  const long = needs.filter((need) => need > NARROWEST_TEXT);
  const left = room - needs.reduce((sum, need) => sum + (need > NARROWEST_TEXT ? 0 : need), 0);
  const share = Math.floor(Math.min(Math.max(left / long.length, NARROWEST_TEXT), WIDEST_TEXT));
  /** @param {Cells} row @param {number} place */
  function cell(row, place) {
    const value = row[place];
    if (isRich(value)) return el("div", { class: "pictures" }, ...value.items.slice(0, PICTURES).map((item) => thumbnail(source, item)));
    if (columns[place].id === "difference" && isNumber(value)) return el("div", { class: !value && "note" }, (value > 0 ? "+" : "") + format(value, 4));
    return el("div", {}, ...marked(value, row[rivalOf(columns, place)], 6));
  }
  return {
    wraps: long.some((need) => need > share) || rows.some((row) => row.some(isRich)),
    columns: columns.map(({ id, name, side, numeric }, place) => ({
      id,
      label: name,
      detail: side === null ? "" : el("span", { class: "side", style: `--color: ${sides[side].color}` }, sides[side].name),
      title: side === null ? name : `${name} (${sides[side].name})`,
      width: needs[place] > NARROWEST_TEXT ? Math.min(needs[place], share) : needs[place],
      look: numeric ? "number" : "",
      pinned: id === "id" && needs[place] <= NARROWEST_TEXT,
      sortable: true,
      cell: (index) => {
        const row = at(index);
        return row && cell(row, place);
      },
    })),
  };
}

/** @param {Source} source @param {TablePage} page With the one row. @param {Side[]} sides @param {string} key @returns {Entry[]} */
export function rowEntries(source, { columns, rows: [row] }, sides, key) {
  return [...Map.groupBy(columns.keys(), (at) => (columns[at].side === null ? columns[at].id : `:${columns[at].name}`)).values()].map((places) => ({
    name: columns[places[0]].name,
    parts: places.map((at) => {
      const [value, { name, side }] = [row[at], columns[at]];
      const about = side === null ? "" : sides[side].name;
      if (isRich(value))
        return { about, content: value.items.map((item) => mediaItem(source, item, [about, key, name, row[0]].filter((part) => part !== "").join(" "))) };
      return {
        about,
        content: value === null ? [el("span", { class: "note" }, "empty")] : marked(value, row[rivalOf(columns, at)], 17),
        text: format(value, 17),
      };
    }),
  }));
}
