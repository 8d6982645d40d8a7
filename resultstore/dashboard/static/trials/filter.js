// The filter above the trials. A term that cannot be used says why, and is left out.

import { format, isNumber } from "../text.js";
import { isBare, isDefinition, pathOf } from "./fields.js";

/** @import {Board, Cell} from "../data/types.js" */
/** @import {Field} from "./fields.js" */
/** @typedef {{term: string, reason: string, offers: string[]}} Problem Each offer is a term to put in its place. */
/** @typedef {{kind: string, name: string, at?: (row: number) => Cell, values?: Cell[]}} Named */

const QUOTED = String.raw`"[^"]*"|'[^']*'`;
const TERM = new RegExp(
  String.raw`(?:(?<name>${QUOTED}|[^\s,<>=!~]+)\s*)?(?<sign>[<>=!]=|<>|[<>=~])\s*(?<value>${QUOTED}|[^\s,]*)|(?<text>${QUOTED}|[^\s,]+)`,
  "g",
);
/** @type {Record<string, (a: number, b: number) => boolean>} */
const ORDERS = { "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b };

const unquoted = (/** @type {string} */ text) => text.replace(/^(["'])(.*)\1$/, "$2");
const quoted = (/** @type {string} */ name) => (/[\s,<>=!~]/.test(name) ? `"${name}"` : name);
const lower = (/** @type {Cell} */ value) => String(value).toLowerCase();

class Unusable extends Error {
  /** @param {string} reason @param {string[]} [offers] */
  constructor(reason, offers = []) {
    super(reason);
    this.offers = offers;
  }
}

/** `keys` are those whose values the filter needs. @param {string} text @param {Board} board @param {Field[]} fields */
export function compile(text, board, fields) {
  /** @type {((row: number) => boolean)[][]} */
  const alternatives = [[]];
  /** @type {Problem[]} */
  const problems = [];
  /** @type {Named[]} */
  const used = [];
  const known = text.trim() ? everyName(board, fields) : [];
  for (const { 0: term, groups = {} } of text.matchAll(TERM)) {
    const tests = alternatives[alternatives.length - 1];
    try {
      if (/^(or|\|\|)$/i.test(term)) alternatives.push([]);
      else if (/^(and|&&?)$/i.test(term)) continue;
      else if (groups.text) {
        const test = containing(lower(unquoted(groups.text)), board, fields);
        // It stays in force, since a search that finds nothing must not list everything.
        tests.push(test);
        if (!board.trials.id.some((_, row) => test(row))) problems.push({ term, reason: "is in no trial's name, status, config or tags.", offers: [] });
      } else if (!groups.name) throw new Unusable("needs a name before it, as in lr<0.01.");
      else {
        const named = find(unquoted(groups.name), groups.sign + groups.value, known, board);
        used.push(named);
        if (named.at) tests.push(comparing(named, named.at, groups.sign, groups.value));
      }
    } catch (error) {
      if (!(error instanceof Unusable)) throw error;
      problems.push({ term, reason: `is ignored: it ${error.message}`, offers: error.offers });
    }
  }
  const filled = alternatives.filter((tests) => tests.length);
  return {
    matches: (/** @type {number} */ row) => !filled.length || filled.some((tests) => tests.every((test) => test(row))),
    problems,
    paths: used.map(pathOf),
    keys: used.filter(({ kind }) => kind === "result").map(({ name }) => name),
  };
}

/** Of a key's several columns, the first counts: for the ranked key, that is the score.
 * @param {Board} board @param {Field[]} fields @returns {Named[]} */
function everyName(board, fields) {
  const all = [
    ...fields.map((field) => ({ ...field, at: (/** @type {number} */ row) => field.values[row] })),
    ...board.constants.map(([name, value]) => ({ kind: "config", name, at: () => value, values: [value] })),
    ...board.keys.map((name) => ({ kind: "result", name })),
  ];
  return [...new Map(all.reverse().map((named) => [pathOf(named), named])).values()].reverse();
}

/** @param {string} name @param {string} rest @param {Named[]} known @param {Board} board */
function find(name, rest, known, board) {
  const offers = (/** @type {Named[]} */ some) => some.slice(0, 4).map((named) => quoted(pathOf(named)) + rest);
  /** @type {((named: Named) => boolean)[]} */
  const ways = [
    (named) => pathOf(named) === name,
    (named) => named.name === name,
    (named) => name === "trial" && pathOf(named) === "trial/name",
    (named) => [lower(named.name), lower(pathOf(named))].includes(lower(name)),
  ];
  const omitted = board.omitted.filter((path) => [path, path.slice(path.indexOf("/") + 1)].includes(name));
  const found = ways.map((way) => known.filter(way)).find((some) => some.length) ?? [];
  if (found.length + omitted.length > 1) throw new Unusable("could mean several things. Which?", offers(found));
  if (omitted.length) throw new Unusable("names a column that did not fit in this file.");
  if (found.length) return found[0];
  const bare = lower(name.replace(/^(config|tag|result)\//, "")).replace(/[\W_]/g, "");
  const near = known.filter((named) => bare && lower(named.name).replace(/[\W_]/g, "").includes(bare));
  throw new Unusable(`names no config key, tag or metric here.${near.length ? " Closest:" : ""}`, offers(near));
}

/** @param {Named} named @param {(row: number) => Cell} at @param {string} sign @param {string} given */
function comparing({ name, values = [] }, at, sign, given) {
  if (!given) throw new Unusable("needs a value after it.");
  const wanted = unquoted(given);
  const number = wanted.trim() ? Number(wanted) : NaN;
  if (sign === "~") return (/** @type {number} */ row) => at(row) !== null && lower(at(row)).includes(lower(wanted));
  if (sign in ORDERS) {
    if (Number.isNaN(number)) throw new Unusable(`needs a number after ${sign}.`);
    if (!values.some(isNumber)) throw new Unusable(`compares numbers, and ${name} has none. Use =, != or ~.`);
    const size = (/** @type {Cell} */ value) => (isNumber(value) || /^-?Infinity$/.test(value ?? "") ? Number(value) : NaN);
    return (/** @type {number} */ row) => ORDERS[sign](size(at(row)), number);
  }
  // A cell shows a rounded number, and typing that finds it, unless some trial has just that value.
  const rounds = !values.includes(number);
  const equal = (/** @type {Cell} */ value) =>
    isNumber(value) ? (rounds ? Number(format(value)) : value) === number : lower(value) === lower(wanted);
  return (/** @type {number} */ row) => at(row) !== null && equal(at(row)) === sign.startsWith("=");
}

/** @param {string} text @param {Board} board @param {Field[]} fields */
function containing(text, board, fields) {
  const searched = fields.filter((field) => !isDefinition(field)).filter(({ kind, name }) => kind !== "result" && (kind !== "trial" || ["name", "status", "experiment"].includes(name)));
  const diverged = new Set("diverged" === text ? board.diverged.map(([row]) => row) : []);
  return (/** @type {number} */ row) =>
    diverged.has(row) || searched.some((field) => typeof field.values[row] === "string" && lower(isBare(field, row) ? field.name : field.values[row]).includes(text));
}
