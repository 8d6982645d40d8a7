// Histograms over steps: each is a column, darker where its values are denser.

import { el } from "../dom.js";
import { counted, format } from "../text.js";
import { drawAxes } from "./axes.js";
import { rectangle } from "./pens.js";
import { numberScale } from "./scales.js";

/** @import {Picture} from "./card.js" */
/** @typedef {{step: number, edges: number[], counts: number[], not_finite: number}} Histogram */

const SHADES = 12;

/** @param {Histogram[]} histograms @param {number} total How many were logged. @param {string} color @returns {Picture} */
export function histogramPicture(histograms, total, color) {
  const bins = histograms.map(({ edges, counts }) => counts.map((count, at) => ({ low: edges[at], high: edges[at + 1], count })));
  const filled = bins.flat().filter(({ count, low, high }) => count && Number.isFinite(low + high));
  const [low, high] = filled.reduce(([a, b], bin) => [Math.min(a, bin.low), Math.max(b, bin.high)], filled[0] ? [Infinity, -Infinity] : [0, 1]);
  const steps = histograms.map(({ step }) => step);
  const last = steps.length - 1;
  const half = (steps[last] - steps[0]) / (2 * last) || 0.5;
  const bounds = [steps[0] - half, ...steps.slice(1).map((step, at) => (step + steps[at]) / 2), steps[last] + half];
  const apart = histograms.reduce((sum, one) => sum + one.not_finite, 0);
  return {
    notes: [total > steps.length ? `${steps.length} of ${counted(total, "histogram")}.` : "", apart ? `${counted(apart, "value")} NaN or infinite.` : ""],
    rows: async () => [["step", "low", "high", "count"], ...bins.flatMap((some, at) => some.map((bin) => [steps[at], bin.low, bin.high, bin.count]))],
    paint(pen, outer, theme) {
      const axes = drawAxes(pen, outer, theme, numberScale(bounds[0], bounds[last + 1], { whole: true }), numberScale(low, high, { pad: 0.02 }), "step");
      /** @param {number} at @param {{low: number, high: number}} bin */
      function boxOf(at, bin) {
        const [left, top] = [Math.round(axes.x(bounds[at])), Math.round(axes.y(bin.high))];
        return { left, top, right: Math.max(Math.round(axes.x(bounds[at + 1])), left + 1), bottom: Math.max(Math.round(axes.y(bin.low)), top + 1) };
      }
      const cells = bins.flatMap((some, at) => {
        const densities = some.map((bin) => bin.count / (bin.high - bin.low || 1));
        const most = densities.reduce((a, b) => Math.max(a, b), 0);
        return some.map((bin, place) => ({ box: boxOf(at, bin), shade: Math.ceil(SHADES * Math.sqrt(densities[place] / most)) }));
      });
      for (const [shade, alike] of Map.groupBy(cells, (cell) => cell.shade)) {
        if (shade) pen.draw({ color, opacity: shade / SHADES }, (path) => alike.forEach(({ box }) => rectangle(path, box)));
      }
      return {
        describe(spot, over) {
          const step = axes.xScale.invert(axes.xShare(spot.x));
          const value = axes.yScale.invert(axes.yShare(spot.y));
          const at = Math.min(
            Math.max(
              bounds.findLastIndex((bound) => bound <= step),
              0,
            ),
            last,
          );
          const bin = bins[at].find((one) => one.low <= value && value <= one.high);
          if (!bin) return undefined;
          over.draw({ color: theme.text, width: 1 }, (path) => rectangle(path, boxOf(at, bin)));
          return [el("p", {}, `step ${steps[at]}`), el("div", {}, el("span", {}, `${format(bin.low)} to ${format(bin.high)}`), el("b", {}, format(bin.count)))];
        },
      };
    },
  };
}
