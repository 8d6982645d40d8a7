// A chart of the Curves screen as plain data: its settings, what they make it ask for, and what its notes say.

import { entries, withEntry } from "../state.js";
import { counted, isNumber, listed } from "../text.js";

/** @import {Chart} from "payloads" */
/** @import {Curve} from "../data/types.js" */
/** @import {State} from "../state.js" */
/**
 * What a chart lacks here, it takes from the bar above the charts.
 * @typedef {object} Settings
 * @property {string} [formula]
 * @property {string} [title]
 * @property {string} [x] `step`, `time`, `clock`, `result/<key>` or `config/<key>`.
 * @property {number} [from] With `to`, the ends of its y axis.
 * @property {number} [to]
 * @property {boolean} [log]
 * @property {number} [smooth]
 * @property {boolean} [legend]
 * @property {string} [panel] The field for each of whose values it is drawn.
 * @property {string} [size] `wide` or `large`.
 * @property {boolean} [hidden]
 */
/** @typedef {Settings & {id: string, keys: string[]}} Spec Its id is `key:<key>`, or `own:<number>` if the user added it. */

export const BANDS = { std: "± std", ci: "95% interval", range: "min to max" };
export const IN_A_CHART = 20;
const TYPES = { string: ["formula", "title", "x", "panel", "size"], number: ["from", "to", "smooth"], boolean: ["log", "legend", "hidden"] };

export const axisName = (/** @type {string} */ x) => (x === "clock" ? "clock time" : x.replace(/^result\//, ""));

/** The charts that the user has added or changed, by id. @param {State} state @returns {Map<string, Spec>} */
export function specsOf(state) {
  return new Map(
    [...entries(state.charts)].map(([id, held]) => {
      const sound = Object.entries(TYPES).flatMap(([type, names]) => names.filter((name) => typeof held?.[name] === type).map((name) => [name, held[name]]));
      const keys = Array.isArray(held?.keys) ? held.keys.slice(0, IN_A_CHART).map(String) : plainSpec(id).keys;
      return [id, { ...Object.fromEntries(sound), id, keys }];
    }),
  );
}

/** @param {string} id @returns {Spec} */
export const plainSpec = (id) => ({ id, keys: id.startsWith("key:") ? [id.slice(4)] : [] });

/** @param {State} state @param {Spec} spec */
export function withSpec(state, { id, ...settings }) {
  const own = Object.entries(settings).filter(([name, value]) => value !== undefined && value !== "" && (name !== "keys" || `key:${value}` !== id));
  return withEntry(state.charts, id, own.length ? Object.fromEntries(own) : undefined);
}

/** @param {State} state */
export const newId = (state) => `own:${Math.max(0, ...[...specsOf(state).keys()].map((id) => Number(id.match(/^own:(\d+)$/)?.[1] ?? 0))) + 1}`;

/** @param {{keys: string[], formula?: string}} chart */
export const namesOf = ({ keys, formula }) => (formula ? [...keys, formula] : keys);

/** @param {Spec} spec */
export const titleOf = (spec) => spec.title || namesOf(spec).join(", ");

/** No two are alike: solid, dashed, dotted, long dashes, then a dash with ever more dots. @param {number} place */
export const dashOf = (place) => [[], [6, 3], [2, 3], [12, 4]][place] ?? [9, 3, ...Array.from({ length: place - 3 }, () => [2, 3]).flat()];

/** @param {State} state */
export function zoomOf({ zoom }) {
  const range = zoom.split(",").map(Number);
  return range.length === 2 && range.every(Number.isFinite) && range[0] < range[1] ? /** @type {[number, number]} */ (range) : null;
}

/** @param {Spec} spec @param {State} state @param {[string, string, string][]} axes As the server defines them.
 * @param {{x: string} | null} report Its x is fixed, and it has no intervals. */
export function chartModel(spec, state, axes, report) {
  const { keys, formula = "" } = spec;
  const common = (report ?? state).x;
  const chosen = spec.x || common;
  const [, x = chosen || "step", axisNote = ""] = (!chosen && axes.find(([key]) => keys.includes(key))) || [];
  return {
    question: {
      keys,
      formula,
      x,
      // A range means nothing along another axis.
      range: x === (state.zoomed || common || "step") ? zoomOf(state) : null,
      log_x: state.logx && x !== "clock",
      smooth: Math.max(Math.min(spec.smooth ?? state.smooth, 0.999), 0),
      band: Object.hasOwn(BANDS, state.band) && !(report && state.band === "ci") ? state.band : "std",
    },
    zoomed: x === (common || "step") ? "" : x,
    logY: spec.log ?? state.logy,
    clip: state.clip && !isNumber(spec.from ?? spec.to),
    yRange: [spec.from, spec.to],
    legend: spec.legend,
    axisNote,
  };
}

/** @typedef {ReturnType<typeof chartModel>} Model */

/** @param {Required<Chart>} asked @param {Curve[]} curves @param {(curve: Curve) => string} nameOf
 * @param {Record<string, string>} texts The engine's, for each count that a line has. */
export function* notesOn(asked, curves, nameOf, texts) {
  const grouped = asked.subjects.some((ids) => ids[1]);
  if (grouped) yield `Means, ${BANDS[/** @type {keyof BANDS} */ (asked.band)]}.`;
  if (asked.smooth) yield `Smoothed by ${asked.smooth}.`;
  const marked = new Set(curves.flatMap(({ marks = [] }) => marks.map(([, kind]) => kind)));
  if (marked.size) yield `${[marked.has("fork") && "◇ forked", marked.has("resume") && "▷ resumed"].filter(Boolean).join(", ")}.`;
  for (const [kind, text] of Object.entries(texts)) {
    const having = curves.filter(({ notes }) => notes[kind]);
    if (!having.length) continue;
    const count = having.reduce((sum, { notes }) => sum + notes[kind], 0).toLocaleString("en");
    /** @type {Record<string, () => string>} */
    const parts = { count: () => count, names: () => listed([...new Set(having.map(nameOf))]), x: () => axisName(asked.x) };
    yield text.replace(/\{(\w+)\}/g, (_, name) => parts[name]());
  }
  const lacking = asked.subjects.length - new Set(curves.map(({ subject }) => subject)).size;
  if (lacking) yield `Not logged by ${counted(lacking, grouped ? "group" : "trial")}.`;
}
