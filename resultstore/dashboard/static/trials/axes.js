// The x axis of a chart: the one that the user chose, else the one that most of its trials define.

/** @import {Report} from "../data/types.js" */
/** @import {Listing} from "./listing.js" */
/** @typedef {{x: string, note: string}} Axis */

export const axisName = (/** @type {string} */ x) => x.replace(/^result\//, "");

/** @param {string[]} keys @param {Listing} listing @param {string} chosen @param {Report | null} report @returns {Axis} */
export function axisOf(keys, listing, chosen, report) {
  const fixed = report ? report.x : chosen;
  if (fixed) return { x: fixed, note: "" };
  /** @type {Map<string, number>} */
  const votes = new Map();
  for (const key of keys) {
    const defined = report ? held(key, listing, report) : tagged(key, listing);
    for (const x of defined) if (x && axisName(x) !== key) votes.set(x, (votes.get(x) ?? 0) + 1);
  }
  const [x, ...others] = [...votes].sort((a, b) => b[1] - a[1] || (a[0] < b[0] ? -1 : 1)).map(([one]) => one);
  if (!x) return { x: "step", note: "" };
  if (!report && !listing.board.keys.includes(axisName(x))) {
    return { x: "step", note: axisName(x) === "step" ? "" : `By step, as its own x, ${axisName(x)}, has no numbers.` };
  }
  return { x, note: `By ${axisName(x)}, as defined for it${others.length ? `; some trials define ${others.map(axisName).join(" or ")}` : ""}.` };
}

/** What each drawn trial's tags say. @param {string} key @param {Listing} listing */
function tagged(key, listing) {
  const { axes, keys } = listing.board;
  const place = axes.length ? keys.indexOf(key) : -1;
  const names = [`axis/${key}`, ...axes.filter(([, places]) => places.includes(place)).map(([name]) => name)];
  const fields = names.flatMap((name) => listing.field(`tag/${name}`) ?? []);
  if (!fields.length) return [];
  return [...listing.drawn].map((row) => fields.map(({ values }) => values[row]).find((value) => value !== null)).map((name) => (name ? `result/${name}` : ""));
}

/** What each drawn trial's curve is along, in the file. @param {string} key @param {Listing} listing @param {Report} report */
function held(key, { board, drawn }, { axes }) {
  const along = new Map(Object.hasOwn(axes, key) ? Object.entries(axes[key]) : []);
  return [...drawn].map((row) => along.get(board.experiments[board.trials.experiment[row]]));
}
