// A report's search for words. It has no server to evaluate a condition, so each column has a filter instead.

import { isDefinition } from "../trials/fields.js";

/** @import {Cell} from "payloads" */
/** @import {Column} from "../trials/fields.js" */

const QUOTED = /"[^"]*"|'[^']*'/g;

/** In lower case. What is in quotes is one. @param {string} typed */
export const wordsOf = (typed) =>
  (typed.toLowerCase().match(new RegExp(`${QUOTED.source}|\\S+`, "g")) ?? []).map((word) => word.replace(/^(["'])(.*)\1$/, "$2"));

/** A trial passes if it has every word in its name, status, experiment, tags or config values.
 * @param {Column[]} columns @param {Map<number, string>} diverged By row. @param {string} typed
 * @returns {{passes: (row: number) => boolean, problem: string}} */
export function search(columns, diverged, typed) {
  if (/[<>=]/.test(typed.replace(QUOTED, "")))
    return { passes: () => false, problem: "A report searches for words. To compare values, choose a column under Filter." };
  const words = wordsOf(typed);
  const searched = columns.filter(
    ({ kind, name, id }) => kind === "config" || (kind === "tag" ? !isDefinition(name) : /^trial\/(name|status|experiment)$/.test(id)),
  );
  /** @param {Cell} value @param {string} word */
  const has = (value, word) => (typeof value === "string" ? !/^(True|False|None)$/.test(value) && value.toLowerCase().includes(word) : value === Number(word));
  /** @param {number} row @param {string} word */
  const matches = (row, word) =>
    (word === "diverged" && diverged.has(row)) ||
    searched.some(({ kind, name, values }) => has(values[row], word) || (kind === "tag" && values[row] !== null && has(name, word)));
  return { passes: (row) => words.every((word) => matches(row, word)), problem: "" };
}
