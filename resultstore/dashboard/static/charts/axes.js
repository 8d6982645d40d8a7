// The ticks and rules around a chart with two axes.

import { shortener, width } from "../text.js";
import { through } from "./pens.js";

/** @import {Theme} from "./colors.js" */
/** @import {Box, Pen} from "./pens.js" */
/** @import {Scale} from "./scales.js" */
/** @typedef {ReturnType<typeof drawAxes>} Axes */

// Past this, a canvas drops the whole line.
const FAR = 1e5;

/** @param {Pen} pen @param {Box} outer @param {Theme} theme @param {Scale} xScale @param {Scale} yScale @param {string} xTitle */
export function drawAxes(pen, outer, theme, xScale, yScale, xTitle) {
  const [top, bottom, right] = [outer.top + 12, outer.bottom - 33, outer.right - 12];
  const yTicks = yScale.ticks(Math.max(Math.round((bottom - top) / 27), 3));
  const left = outer.left + 14 + Math.min(Math.max(22, ...yTicks.map(([, label]) => width(label, 11))), 110);
  const near = (/** @type {number} */ pixel) => (pixel > FAR ? FAR : pixel < -FAR ? -FAR : pixel);
  const x = (/** @type {unknown} */ value) => near(left + xScale.at(value) * (right - left));
  const y = (/** @type {unknown} */ value) => near(bottom - yScale.at(value) * (bottom - top));
  const rough = xScale.ticks(5).map(([, label]) => Math.min(width(label, 11), 60));
  const xTicks = xScale.ticks(Math.max(Math.floor((right - left) / (Math.max(24, ...rough) + 24)), 2));

  pen.draw({ color: theme.line, width: 1 }, (path) => {
    for (const [value] of yTicks) through(path, left, Math.round(y(value)) + 0.5, right, Math.round(y(value)) + 0.5);
    for (const [value] of xTicks) through(path, Math.round(x(value)) + 0.5, bottom, Math.round(x(value)) + 0.5, bottom + 4);
    through(path, left, Math.round(bottom) + 0.5, right, Math.round(bottom) + 0.5);
  });
  const color = theme.muted;
  const [shortX, shortY] = [xTicks, yTicks].map((ticks) =>
    shortener(
      ticks.map(([, label]) => label),
      11,
    ),
  );
  for (const [value, label] of yTicks) pen.write(shortY(label, 110), left - 6, y(value) + 4, { color, align: "end" });
  for (const [value, label] of xTicks) {
    const text = typeof value === "string" ? shortX(label, (right - left) / xTicks.length - 6) : label;
    pen.write(text, Math.min(x(value), outer.right - width(text, 11) / 2 - 2), bottom + 16, { color, align: "center" });
  }
  const title = shortener([xTitle], 11)(xTitle + (xScale.log ? " (log)" : ""), right - left);
  pen.write(title, (left + right) / 2, bottom + 29, { color, align: "center" });
  return {
    box: { left, top, right, bottom },
    x,
    y,
    xScale,
    yScale,
    xShare: (/** @type {number} */ pixel) => Math.max(Math.min((pixel - left) / (right - left), 1), 0),
    yShare: (/** @type {number} */ pixel) => Math.max(Math.min((bottom - pixel) / (bottom - top), 1), 0),
  };
}
