// A chart of the Curves screen as plain data: what the state makes it ask for, and what its notes say.

import { counted, listed } from "../text.js";

/** @import {Chart} from "payloads" */
/** @import {Curve} from "../data/types.js" */
/** @import {State} from "../state.js" */

export const BANDS = { std: "± std", ci: "95% interval", range: "min to max" };

export const axisName = (/** @type {string} */ x) => x.replace(/^result\//, "");

/** @param {State} state */
export function zoomOf({ zoom }) {
  const range = zoom.split(",").map(Number);
  return range.length === 2 && range.every(Number.isFinite) && range[0] < range[1] ? /** @type {[number, number]} */ (range) : null;
}

/** @param {string[]} keys @param {State} state @param {[string, string, string][]} axes As the server defines them.
 * @param {{x: string} | null} report Its x is fixed, and it has no intervals. */
export function chartModel(keys, state, axes, report) {
  const chosen = (report ?? state).x;
  const [, x = chosen || "step", axisNote = ""] = (!chosen && axes.find(([key]) => keys.includes(key))) || [];
  return {
    question: {
      keys,
      x,
      // A range means nothing along another axis.
      range: x === (state.zoomed || chosen || "step") ? zoomOf(state) : null,
      log_x: state.logx,
      smooth: Math.min(state.smooth, 0.999),
      band: Object.hasOwn(BANDS, state.band) && !(report && state.band === "ci") ? state.band : "std",
    },
    zoomed: x === (chosen || "step") ? "" : x,
    logY: state.logy !== state.logged.includes(keys.join(", ")),
    clip: state.clip,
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
