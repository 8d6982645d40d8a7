// Everything that trials can be sorted, filtered, grouped or plotted by.

import { clock, duration, format, isNumber, padded } from "../text.js";

/** @import {Cell, Field} from "payloads" */
/** @typedef {Field & {values: Cell[]}} Column With a value for each of some trials. null is missing. */

/** @param {string} kind @param {string} name @param {string} [basis] @returns {Field} */
export const field = (kind, name, basis = "") => ({ id: `${kind}/${name}${basis && `:${basis}`}`, kind, name, basis });

/** @param {string} id */
export function fieldOf(id) {
  const [, kind = "", rest = id] = id.match(/^(.*?)\/(.*)/s) ?? [];
  const [, name = rest, basis = ""] = (kind === "result" && rest.match(/(.*):(.*)/s)) || [];
  return field(kind, name, basis);
}

/** @param {Field} field */
export const titleOf = ({ kind, name, basis }) => (basis ? `${name} (${basis})` : kind === "tag" ? `${name} (tag)` : name);

/** A tag that sets a key's x axis or direction, and says nothing of its trial. @param {string} tag */
export const isDefinition = (tag) => /^(axis|goal|scope)\//.test(tag);

/** A value as its cell shows it. A tag with no value, as W&B's are, is ticked. @param {Field} field @param {Cell | undefined} value */
export function spelt({ id, kind }, value, digits = 4) {
  if (isNumber(value) && id === "trial/started") return clock(value).slice(0, 16);
  if (isNumber(value) && id === "trial/duration") return duration(value);
  if (id === "trial/status") return String(value ?? "").toLowerCase();
  return kind === "result" ? padded(value) : kind === "tag" && value === "" ? "✓" : format(value, digits);
}
