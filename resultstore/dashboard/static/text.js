// Numbers and names as people read them.

/** @import {Cell} from "payloads" */

export const FONT = 'system-ui, -apple-system, "Segoe UI", sans-serif';
const CONTROLS = /[^\P{Cc}\n\t]|[\u2028-\u202e\u2066-\u2069]/gu;
const LONGEST_NAME = 240;
const collator = new Intl.Collator("en");
/** @type {CanvasRenderingContext2D | undefined} */
let ruler;
let rulerSize = 0;

/** @param {unknown} value @returns {value is number} */
export const isNumber = (value) => typeof value === "number";

/** With controls, and the marks that reorder a line, spelt out. @param {string} text */
export const printable = (text) => text.replace(CONTROLS, (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @param {string[]} names */
export const listed = (names) =>
  names.length > 3
    ? `${names[0]}, ${names[1]} and ${(names.length - 2).toLocaleString("en")} more`
    : [names.slice(0, -1).join(", "), names.at(-1)].filter(Boolean).join(" and ");

/** No digit of a number's whole part is ever rounded away. @param {Cell | undefined} value */
export function format(value, digits = 4) {
  if (!isNumber(value)) return value ?? "";
  const size = Math.abs(value);
  if (!Number.isFinite(value) || Number.isSafeInteger(value)) return String(value);
  if (size >= 10 ** digits && size < 1e15) return String(Math.round(value));
  const rounded = Number(value.toPrecision(digits));
  return size < 1e-4 || size >= 1e15 ? rounded.toExponential() : String(rounded);
}

/** With its trailing zeros, so that 0.95 and 0.9704 line up. @param {Cell | undefined} value */
export function padded(value) {
  const text = format(value);
  return isNumber(value) && /^-?\d+\.\d+$/.test(text) ? value.toPrecision(4) : text;
}

/** As few digits as tell these values apart. @param {Cell[]} values */
export function digitsFor(values) {
  const levels = [...new Set(values)].slice(0, 200);
  return [4, 6, 9].find((digits) => new Set(levels.map((value) => format(value, digits))).size === levels.length) ?? 17;
}

/** @param {number} seconds */
export function duration(seconds) {
  const [unit, name] = /** @type {const} */ ([
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
  ]).find(([one]) => seconds >= 2 * one) ?? [1, "s"];
  return `${format(seconds / unit, 3)} ${name}`;
}

/** Hours, minutes and seconds, with as many decimals as asked for. @param {number} seconds */
export function elapsed(seconds, decimals = 0) {
  const rounded = Number(Math.abs(seconds).toFixed(decimals));
  const [minutes, rest] = [String(Math.floor(rounded / 60) % 60), (rounded % 60).toFixed(decimals)];
  return `${seconds < 0 ? "-" : ""}${Math.floor(rounded / 3600)}:${minutes.padStart(2, "0")}:${rounded % 60 < 10 ? "0" : ""}${rest}`;
}

const CLOCK = new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "medium" });

/** The date and time where the browser is. @param {number} seconds Since 1970. */
export const clock = (seconds) => (Math.abs(seconds) < 8e12 ? CLOCK.format(seconds * 1000) : "");

/** A test of whether a text has every word that was typed, in any case. @param {string} typed */
export function hasWords(typed) {
  const words = typed.toLowerCase().split(/\s+/);
  return (/** @type {string} */ text) => words.every((word) => text.toLowerCase().includes(word));
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), 4);
  return `${format(bytes / 1000 ** power, 3)} ${[bytes === 1 ? "byte" : "bytes", "kB", "MB", "GB", "TB"][power]}`;
}

/** What to sort by: `lr0.05` comes before `lr0.1`, and `lr1e-4` before both. @param {Cell} value @returns {Cell[]} */
function sortKey(value) {
  if (typeof value !== "string") return [value];
  return value.split(/(\d+(?:\.\d+)?(?:e[-+]\d+)?)/).map((part, at) => (at % 2 ? Number(part) : part));
}

/** @param {Cell[]} a @param {Cell[]} b */
function compareKeys(a, b) {
  for (let at = 0; at < Math.min(a.length, b.length); at++) {
    const [one, other] = [a[at], b[at]];
    if (one === other) continue;
    if (isNumber(one) && isNumber(other)) return one - other;
    const order = Number(isNumber(other)) - Number(isNumber(one)) || collator.compare(String(one), String(other));
    if (order) return order;
  }
  return a.length - b.length;
}

/** @param {Cell} a @param {Cell} b */
export const compare = (a, b) => compareKeys(sortKey(a), sortKey(b));

/** Either way round, numbers and infinities come first, then text such as NaN, then gaps.
 * @param {number[]} rows @param {{values: Cell[]} | undefined} column @param {boolean} descending */
export function sorted(rows, column, descending) {
  if (!column) return rows;
  const values = column.values.map((value) => (/^-?Infinity$/.test(String(value)) ? Number(value) : value));
  const keys = values.map(sortKey);
  const tiers = values.map((value) => (isNumber(value) ? 0 : value === null ? 2 : 1));
  return rows.sort((a, b) => tiers[a] - tiers[b] || (descending ? -1 : 1) * compareKeys(keys[a], keys[b]) || a - b);
}

/** @param {string} text */
export function width(text, pixels = 12) {
  ruler ??= /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));
  // Setting a font is slow, even to what it is.
  if (rulerSize !== (rulerSize = pixels)) ruler.font = `${pixels}px ${FONT}`;
  // The browser keeps every text that it has measured. Digits are about equally wide, so all numbers of a length are one text.
  return ruler.measureText(text.replace(/\d/g, "0")).width;
}

/** Each with the punctuation before it. @param {string} name */
const words = (name) => name.match(/[^\p{L}\p{N}]{0,3}(?:[\d.]+e[-+]\d+|[\p{L}\p{N}.]{1,12})|[^]/gu) ?? [];

/** @param {string} a @param {string} b */
function sharedStart(a, b) {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length++;
  return length;
}

/** Gives a function that fits one of these names in so many pixels. It keeps the words at which the name parts from
 * any other, and then as many of their neighbours as fit. @param {string[]} names */
export function shortener(names, pixels = 12) {
  /** @type {string[] | undefined} */
  let sorted;
  /** @type {number[]} */
  let shared = [];
  /** @type {Map<string, string>} */
  const made = new Map();

  /** The places of the characters at which it parts from others. @param {string} name */
  function forks(name) {
    if (!sorted) {
      sorted = [...new Set(names)].sort();
      shared = sorted.map((one, at, all) => (at ? sharedStart(one, all[at - 1]) : 0));
    }
    const [place, found] = [sorted.indexOf(name), new Set()];
    for (let [at, least] = [place, Infinity]; at > 0; at--) found.add((least = Math.min(least, shared[at])));
    for (let [at, least] = [place + 1, Infinity]; at && at < sorted.length; at++) found.add((least = Math.min(least, shared[at])));
    return [...found];
  }

  /** @param {string} name @param {number} room */
  function cut(name, room) {
    // To fit a long text word by word would take far longer than it is worth.
    if (name.length > LONGEST_NAME) return `${name.slice(0, Math.max((name.length * room) / width(name, pixels) - 2, 1))}…`;
    const parts = words(name);
    let end = 0;
    const ends = parts.map((word) => (end += word.length));
    const places = forks(name).map((fork) => (fork < end ? ends.findIndex((one) => one > fork) : parts.length - 1));
    const kept = new Set(places.length ? places.sort((a, b) => a - b) : [parts.length - 1]);
    const spelt = () =>
      parts
        .map((word, at) => (kept.has(at) ? word : !at || kept.has(at - 1) ? "…" : ""))
        .join("")
        .replace(/…[_/,\s]+/g, "…");
    const fits = () => width(spelt(), pixels) <= room;
    for (const at of kept) if (kept.size > 1 && !fits()) kept.delete(at);
    // A set that is being walked also gives what is added to it, so this spreads outwards.
    for (const at of kept) {
      for (const next of [at + 1, at - 1].filter((one) => parts[one] && !kept.has(one))) if (kept.add(next) && !fits()) kept.delete(next);
    }
    return spelt();
  }

  return (/** @type {string} */ name, /** @type {number} */ room) => {
    const id = `${room} ${name}`;
    if (!made.has(id)) made.set(id, width(name, pixels) <= room ? name : cut(name, room));
    return made.get(id) ?? name;
  };
}

/** Text that a spreadsheet would run as a formula gets an apostrophe. @param {Iterable<(Cell | undefined)[]>} rows */
export function csv(rows, separator = ",") {
  const spelt = (/** @type {Cell | undefined} */ value) => {
    if (typeof value !== "string") return String(value ?? "");
    const safe = /^ *[=+\-@\t\r]/.test(value) && value !== "-Infinity" ? `'${value}` : value;
    return /["\n\r]/.test(safe) || safe.includes(separator) ? `"${safe.replaceAll('"', '""')}"` : safe;
  };
  return new Blob(Array.from(rows, (row) => `${row.map(spelt).join(separator)}\n`));
}
