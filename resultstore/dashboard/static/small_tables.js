// Small tables of records, for the screens that list things whole.

import { el } from "./dom.js";
import { format, isNumber } from "./text.js";

/** @import {Cell, Fields} from "payloads" */

const LONG_TEXT = 48;

/** A column's class. @param {(Cell | Node)[]} values */
function look(values) {
  const texts = values.filter((value) => typeof value === "string").filter((text) => !/^(NaN|-?Infinity)$/.test(text));
  if (texts.length === 0) return values.some(isNumber) ? "number" : "";
  return texts.some((text) => text.length > LONG_TEXT) ? "long" : "";
}

/** @param {string[]} columns @param {(Cell | Node)[][]} rows */
export function table(columns, rows, digits = 6) {
  const looks = columns.map((_, at) => look(rows.map((row) => row[at])));
  const head = el("tr", {}, ...columns.map((name, at) => el("th", { class: looks[at] }, name)));
  const lines = rows.map((row) =>
    el("tr", {}, ...row.map((value, at) => el("td", { class: looks[at] }, value instanceof Node ? value : format(value, digits)))),
  );
  return el("div", { class: "sheet", tabindex: 0 }, el("table", {}, el("thead", {}, head), el("tbody", {}, ...lines)));
}

/** Without the columns that are empty. @param {Fields[]} records */
export function recordTable(records) {
  const columns = Object.keys(records[0]).filter((name) => records.some((record) => record[name] !== null));
  return table(
    columns.map((name) => name.replaceAll("_", " ")),
    records.map((record) => columns.map((name) => record[name])),
  );
}
