// A report's search for words. It has no server to evaluate a condition, so each column has a filter instead.

import { fieldsOf, isDefinition } from "./fields.js";

/** @import {Leaderboard, Cell} from "payloads" */

const QUOTED = /"[^"]*"|'[^']*'/g;

/** The ids of the trials that have every word in their name, status, experiment, tags or config values.
 * @param {Leaderboard} board @param {string} typed */
export function search(board, typed) {
  if (/[<>=]/.test(typed.replace(QUOTED, ""))) return { ids: [], problem: "A report searches for words. To compare values, choose a column under Filter." };
  const words = (typed.toLowerCase().match(new RegExp(`${QUOTED.source}|\\S+`, "g")) ?? []).map((word) => word.replace(/^(["'])(.*)\1$/, "$2"));
  const fields = fieldsOf(board).filter((field) =>
    ["config", "tag"].includes(field.kind) ? !isDefinition(field) : ["trial/name", "trial/status", "trial/experiment"].includes(field.id),
  );
  const diverged = new Map(board.diverged);
  /** @param {Cell} value @param {string} word */
  const has = (value, word) => (typeof value === "string" ? !/^(True|False|None)$/.test(value) && value.toLowerCase().includes(word) : value === Number(word));
  /** @param {number} row @param {string} word */
  const matches = (row, word) =>
    (word === "diverged" && diverged.has(row)) ||
    board.constants.some(([, value]) => has(value, word)) ||
    fields.some(({ kind, name, values }) => has(values[row], word) || (kind === "tag" && values[row] !== null && has(name, word)));
  return { ids: board.trials.id.filter((_, row) => words.every((word) => matches(row, word))), problem: "" };
}
