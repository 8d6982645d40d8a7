// A report's first rows of a table, searched and sorted with no server.

import { isNumber, sorted } from "../text.js";
import { wordsOf } from "./report_search.js";

/** @import {Cell, RowsWanted, TablePage, TableView} from "payloads" */

/** @param {TableView} view @param {RowsWanted} asked @returns {TablePage} */
export function pageOf({ page, differs, sides }, { search = "", only = "", sort = "", descending = false, first = 0, count = 100 }) {
  const words = wordsOf(search);
  const valuesOf = (/** @type {string} */ id) => {
    const column = page.columns.findIndex((one) => one.id === id);
    return page.rows.map((row) => /** @type {Cell} */ (typeof row[column] === "object" ? null : (row[column] ?? null)));
  };
  const differences = valuesOf("difference");
  const passes = (/** @type {number} */ row) => {
    const [text, difference] = [
      page.rows[row]
        .filter((cell) => typeof cell !== "object")
        .join("\n")
        .toLowerCase(),
      differences[row],
    ];
    const isWanted =
      !only || !sides[1] || (only === "differing" ? differs[row] : isNumber(difference) && Math.sign(difference) === (only === "higher" ? 1 : -1));
    return isWanted && words.every((word) => text.includes(word));
  };
  const rows = sorted([...page.rows.keys()].filter(passes), { values: valuesOf(sort) }, descending);
  return { ...page, count: rows.length, first, rows: rows.slice(first, first + count).map((row) => page.rows[row]) };
}
