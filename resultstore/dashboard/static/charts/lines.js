// Lines along an axis. What is not finite is marked at the chart's edge, and never bridged.

import { el } from "../dom.js";
import { clock, counted, elapsed, format, isNumber, shortener } from "../text.js";
import { drawAxes } from "./axes.js";
import { Card, tipRow } from "./card.js";
import { dot, through } from "./pens.js";
import { numberScale } from "./scales.js";

/** @import {Numbers, Points} from "../data/types.js" */
/** @import {Axes} from "./axes.js" */
/** @import {Entry, Painted, Picture, Spot} from "./card.js" */
/** @import {Theme} from "./colors.js" */
/** @import {Path, Pen} from "./pens.js" */
/** @typedef {Points & Entry & {subject?: string}} Line `subject` is the id of its row in the list of trials. */
/**
 * @typedef {object} Options
 * @property {string} axis Its title. Charts with the same one share a cursor.
 * @property {boolean} [time] It counts seconds.
 * @property {boolean} [dated] It counts seconds since 1970.
 * @property {(number | undefined)[]} [yRange]
 * @property {boolean} [logX]
 * @property {boolean} [logY]
 * @property {boolean} [clip]
 * @property {number[] | null} [zoom]
 * @property {(range: number[] | null) => void} [onZoom]
 */

const IN_TIP = 10;
const CROWD = { lines: 30, points: 6000 };
const OUTLIERS = 0.02;

/** @param {Line[]} lines @param {Options} options @returns {Picture} */
export function linePicture(lines, options) {
  return {
    legend: lines,
    rows: async () => lineRows(lines, options.axis),
    paint(pen, outer, theme) {
      const { xs, ys, notes, whole } = extents(lines, options);
      const xScale = numberScale(xs[0], xs[1], { log: options.logX, whole, time: options.time, dated: options.dated });
      const yScale = numberScale(ys[0], ys[1], { log: options.logY, pad: 0.04 });
      const axes = drawAxes(pen, outer, theme, xScale, yScale, options.axis + (options.dated ? `, from ${clock(xs[0]).slice(0, 10)}` : ""));
      const crowded = lines.length > CROWD.lines || lines.reduce((sum, line) => sum + line.x.length, 0) > CROWD.points;
      // The first in the list is drawn last, on top.
      const layers = lines.toReversed();
      pen.clip(margin(axes), () => {
        for (const line of layers) drawBehind(pen, axes, line, lines.length);
        for (const line of layers) drawLine(pen, axes, line, crowded ? 0 : 1.5, lines.length > CROWD.lines ? 0.75 : 1, lines.length < 6);
        for (const line of layers) drawMarks(pen, theme.card, axes, line);
      });
      return { notes, ...pointing(lines, options, axes, theme) };
    },
  };
}

/** @param {Line[]} lines @param {string} axis @param {number} [smooth] The moving average's weight. */
export function* lineRows(lines, axis, smooth = 0) {
  const parts = /** @type {const} */ (["raw", "low", "high"]).filter((part) => lines.some((line) => line[part]));
  yield ["line", axis, smooth ? "smoothed" : "value", ...parts.map((part) => part.replace("raw", "value")), ...(smooth ? ["smoothing"] : [])];
  for (const line of lines) {
    for (let at = 0; at < line.x.length; at++)
      yield [line.label, line.x[at], line.y[at], ...parts.map((part) => line[part]?.[at]), ...(smooth ? [smooth] : [])];
  }
}

/** @param {Axes} axes */
const margin = ({ box }) => ({ left: box.left - 3, right: box.right + 5, top: box.top - 10, bottom: box.bottom + 1 });

/** @param {Line[]} lines @param {Options} options */
function extents(lines, { zoom, logX, logY, clip, yRange = [] }) {
  const [from, to] = [Math.max(zoom?.[0] ?? -Infinity, logX ? Number.MIN_VALUE : -Infinity), zoom?.[1] ?? Infinity];
  let [left, right, low, high, whole, unplaced] = [Infinity, -Infinity, Infinity, -Infinity, true, false];
  const sample = [];
  for (const line of lines) {
    const { x, y } = line;
    // Unless outliers are clipped, a spike that smoothing has flattened is still in view behind the line.
    const parts = [y, ...(clip ? [] : [line.raw, line.low, line.high])].filter((part) => part !== undefined);
    for (let at = 0; at < x.length; at++) {
      unplaced ||= Boolean((logX && x[at] <= 0) || (logY && y[at] <= 0));
      const inside = x[at] >= from && x[at] <= to;
      // With no point between them, the two that straddle the range still make a line across it.
      if (!inside && !(x[at] < from && x[at + 1] > to) && !(x[at] > to && x[at - 1] < from)) continue;
      if (x[at] < left && inside) left = x[at];
      if (x[at] > right) right = x[at];
      whole &&= Number.isInteger(x[at]);
      for (const part of parts) {
        const value = part[at];
        if (!Number.isFinite(value) || (logY && value <= 0)) continue;
        if (value < low) low = value;
        if (value > high) high = value;
        if (clip) sample.push(value);
      }
    }
  }
  const notes = unplaced ? ["A log scale has no place for values of 0 or less."] : [];
  if (sample.length) {
    const sorted = Float64Array.from(sample).sort();
    const [first, last] = [sorted[Math.floor(sorted.length * OUTLIERS)], sorted[Math.ceil((sorted.length - 1) * (1 - OUTLIERS)) - 1] ?? high];
    const spare = logY ? (last / first) ** 0.25 : (last - first) / 4;
    [low, high] = logY ? [Math.max(low, first / spare), Math.min(high, last * spare)] : [Math.max(low, first - spare), Math.min(high, last + spare)];
    const beyond = sample.filter((value) => value < low || value > high).length;
    if (beyond) notes.push(`${counted(beyond, "outlier")} clipped.`);
  }
  const [floor = low, ceiling = high] = yRange.map((end) => (logY && Number(end) <= 0 ? undefined : end));
  if (floor > low || ceiling < high) notes.push("Some values are outside its y range.");
  if (floor < ceiling) [low, high] = [floor, ceiling];
  if (zoom && right < from) notes.push("Nothing in the zoomed range.");
  const xs = zoom && to > from ? [logX && zoom[0] <= 0 ? Math.min(left, to / 10) : from, to] : left <= right ? [left, right] : [1, 1];
  return { xs, ys: low <= high ? [low, high] : [1, 1], notes, whole };
}

/** Gives the points that have no neighbour to be joined to. @param {Path} path @param {Axes} axes @param {Numbers} xs @param {Numbers} ys
 * @param {number[]} [starts] Where the line starts anew. Without them, it does wherever x falls. */
function trace(path, axes, xs, ys, starts) {
  const alone = [];
  let length = 0;
  for (let at = 0; at <= xs.length; at++) {
    const x = axes.x(xs[at]);
    const y = Number.isFinite(ys[at]) ? axes.y(ys[at]) : NaN;
    const gap = Number.isNaN(x + y);
    if (gap || (starts ? starts.includes(at) : xs[at] < xs[at - 1])) {
      if (length === 1) alone.push(at - 1);
      length = 0;
    }
    if (gap) continue;
    if (length++) path.lineTo(x, y);
    else path.moveTo(x, y);
  }
  return alone;
}

/** @param {Pen} pen @param {Axes} axes @param {Line} line @param {number} width @param {number} opacity @param {boolean} dotted */
function drawLine(pen, axes, { x, y, starts, color, dash }, width, opacity, dotted) {
  /** @type {number[]} */
  let dots = [];
  pen.draw({ color, dash, width, opacity }, (path) => (dots = trace(path, axes, x, y, starts)));
  if (dotted && x.length < (axes.box.right - axes.box.left) / 12)
    dots = [...x.keys()].filter((at) => Number.isFinite(y[at]) && !Number.isNaN(axes.x(x[at]) + axes.y(y[at])));
  if (dots.length) pen.draw({ color, width: x.length === 1 ? 7 : 4.5 }, (path) => dots.forEach((at) => dot(path, axes.x(x[at]), axes.y(y[at]))));
}

/** @param {Pen} pen @param {Axes} axes @param {Line} line @param {number} count */
function drawBehind(pen, axes, { x, raw, low, high, starts, color }, count) {
  if (raw) pen.draw({ color, width: 0, opacity: count > CROWD.lines ? 0.1 : 0.25 }, (path) => trace(path, axes, x, raw, starts));
  if (!low || !high) return;
  pen.draw({ color, opacity: count > 12 ? 0.08 : 0.16 }, (path) => {
    let start = 0;
    for (let end = 0; end <= x.length; end++) {
      const finite = Number.isFinite(low[end] + high[end] + axes.x(x[end]) + axes.y(high[end]));
      if (finite && !starts?.includes(end)) continue;
      for (let at = start; at < end; at++) path[at === start ? "moveTo" : "lineTo"](axes.x(x[at]), axes.y(high[at]));
      for (let at = end - 1; at >= start; at--) path.lineTo(axes.x(x[at]), axes.y(low[at]) || axes.box.bottom);
      start = finite ? end : end + 1;
    }
  });
}

/** @param {Numbers} xs @param {number} x */
const nearestPlace = (xs, x) => [...xs].reduceRight((best, one, at) => (Math.abs(one - x) < Math.abs(xs[best] - x) ? at : best), xs.length - 1);

/** A diamond at a fork, a triangle at a resume, a tick where a seed ends early, a cross for NaN, and an arrow head for an infinity.
 * @param {Pen} pen @param {string} paper @param {Axes} axes @param {Line} line */
function drawMarks(pen, paper, { x: place, y: height, box }, { x, y, ends = [], marks = [], color }) {
  for (const [where, kind] of marks) {
    const [middle, top] = [place(where), height(y[nearestPlace(x, where)])];
    const corners = kind === "fork" ? [0, -5, 5, 0, 0, 5, -5, 0, 0, -5] : [-3, -4, 4, 0, -3, 4, -3, -4];
    const outline = (/** @type {Path} */ path) => through(path, ...corners.map((offset, at) => offset + (at % 2 ? top : middle)));
    if (Number.isFinite(middle + top)) for (const ink of [{ color: paper }, { color, width: 1.5 }]) pen.draw(ink, outline);
  }
  for (const end of ends) {
    const [middle, top] = [place(end), height(y[x.indexOf(end)])];
    if (Number.isFinite(middle + top)) pen.draw({ color, width: 1.5 }, (path) => through(path, middle, top - 5, middle, top + 5));
  }
  if (y.every(Number.isFinite)) return;
  pen.draw({ color, width: 1.5 }, (path) => {
    let last = -Infinity;
    y.forEach((value, at) => {
      const [middle, top] = [place(x[at]), box.top - 8];
      if (Number.isFinite(value) || !(Math.abs(middle - last) >= 7)) return;
      last = middle;
      if (value === Infinity) through(path, middle - 3, top + 6, middle, top, middle + 3, top + 6);
      else if (value === -Infinity) through(path, middle - 3, box.bottom - 7, middle, box.bottom - 1, middle + 3, box.bottom - 7);
      else for (const side of [-3, 3]) through(path, middle - side, top, middle + side, top + 6);
    });
  });
}

/** The line's point that is nearest to a spot. Of those within a few pixels, height decides, so a spike can be read.
 * @param {Line} line @param {Axes} axes @param {Spot} spot */
function nearest(line, axes, spot) {
  let [at, least, across, before, after] = [-1, Infinity, 0, false, false];
  for (let place = 0; place < line.x.length; place++) {
    const x = axes.x(line.x[place]);
    before ||= x <= spot.x + 12;
    after ||= x >= spot.x - 12;
    if (!(x >= axes.box.left - 1 && x <= axes.box.right + 1)) continue;
    const apart = Math.abs(x - spot.x);
    const cost = Math.max(apart, 3) * 1e3 + apart + (Math.abs(axes.y(line.y[place]) - spot.y) || Math.abs(axes.box.top - spot.y));
    if (cost < least) [at, least, across] = [place, cost, apart];
  }
  const y = axes.y(line.y[at]);
  return at < 0 || !before || !after
    ? []
    : [{ line, at, x: axes.x(line.x[at]), y, distance: Math.hypot(across, (Number.isNaN(y) ? axes.box.top : y) - spot.y) }];
}

/** @param {Line[]} lines @param {Options} options @param {Axes} axes @param {Theme} theme @returns {Painted} */
function pointing(lines, { axis, time, dated, onZoom }, axes, theme) {
  const { box, xScale } = axes;
  const shorten = shortener(lines.map(({ label }) => label));
  const decimals = xScale.invert(1) - xScale.invert(0) < 120 ? 2 : 0;
  const spelt = (/** @type {number} */ x) => (dated ? clock(x) : time ? elapsed(x, decimals) : format(x, 8));
  /** A point's place, in every way that its line can tell. @param {Line} line @param {number} at */
  function moment({ x, steps, origin }, at) {
    const step = steps && `step ${format(steps[at])}`;
    if (!time && !dated) return [`${axis} ${spelt(x[at])}`, step].filter(Boolean).join(" · ");
    const [since, date] = dated ? [origin && x[at] - origin, x[at]] : [x[at], origin && x[at] + origin];
    return [step, isNumber(since) && `${elapsed(since, decimals)} elapsed`, date && clock(date)].filter(Boolean).join(" · ");
  }
  /** @param {number} from @param {number} to */
  function zoom(from, to) {
    const range = [from, to].sort((a, b) => a - b).map((share) => Number(xScale.invert(share).toPrecision(dated ? 15 : 12)));
    if (range[0] < range[1]) onZoom?.(range);
  }
  /** @param {Pen} pen @param {number} x @param {Line[]} strong */
  function emphasize(pen, x, strong) {
    pen.clip(margin(axes), () => {
      if (!Number.isNaN(x)) pen.draw({ color: theme.muted, width: 1, opacity: 0.6 }, (path) => through(path, x, box.top, x, box.bottom));
      for (const line of lines[1] ? strong : []) {
        drawLine(pen, axes, { ...line, color: theme.card, dash: [] }, 4.5, 0.8, false);
        drawLine(pen, axes, line, 2.2, 1, false);
      }
    });
  }
  return {
    echo(pen) {
      const { axis: shared, x, subject } = Card.shared;
      emphasize(
        pen,
        shared === axis ? axes.x(x) : NaN,
        lines.filter((line) => subject && [line.subject, line.label].includes(subject)),
      );
    },
    describe(spot, pen) {
      const found = lines.flatMap((line) => nearest(line, axes, spot)).sort((a, b) => a.distance - b.distance);
      if (!found.length) return undefined;
      const [first, shown] = [found[0], found.slice(0, IN_TIP).sort((a, b) => (a.y || 0) - (b.y || 0))];
      const x = first.line.x[first.at];
      emphasize(pen, first.x, [first.line]);
      for (const one of shown) if (!Number.isNaN(one.y)) pen.draw({ color: one.line.color, width: 7 }, (path) => dot(path, one.x, one.y));
      Card.share({ axis, x, subject: first.line.subject });
      const rows = shown.map(({ line, at }) => {
        const band = line.low && line.high && Number.isFinite(line.low[at]) ? ` [${format(line.low[at])}, ${format(line.high[at])}]` : "";
        const value = format(line.y[at], 6) + (line.raw ? ` (raw ${format(line.raw[at], 6)})` : band) + (line.x[at] === x ? "" : ` at ${spelt(line.x[at])}`);
        const mark = line.marks?.find(([where]) => nearestPlace(line.x, where) === at)?.[1];
        return tipRow(line.color, shorten(line.label, 200), value + (mark ? ` (${mark === "fork" ? "forked" : "resumed"} here)` : ""), line === first.line);
      });
      return [el("p", {}, moment(first.line, first.at)), ...rows, found.length > IN_TIP && el("p", {}, `and ${found.length - IN_TIP} more`)];
    },
    outline: onZoom && ((from, to) => ({ ...box, left: from.x, right: to.x })),
    drag: (from, to) => Math.abs(from.x - to.x) > 4 && zoom(axes.xShare(from.x), axes.xShare(to.x)),
    reset: () => onZoom?.(null),
    press(key, spot) {
      const here = spot ?? { x: key === "ArrowLeft" ? box.right + 2 : box.left - 2, y: (box.top + box.bottom) / 2 };
      const share = spot ? axes.xShare(spot.x) : 0.5;
      if (["+", "=", "-"].includes(key)) {
        const factor = key === "-" ? 2 : 0.5;
        zoom(share - share * factor, share + (1 - share) * factor);
        return spot;
      }
      if (key === "ArrowUp" || key === "ArrowDown")
        return spot ? { ...spot, y: Math.max(Math.min(spot.y + (key === "ArrowUp" ? -8 : 8), box.bottom), box.top) } : undefined;
      if (key !== "ArrowLeft" && key !== "ArrowRight") return undefined;
      const way = key === "ArrowLeft" ? -1 : 1;
      let next = Infinity;
      for (const line of lines) for (const x of line.x) if ((axes.x(x) - here.x) * way >= 1) next = Math.min(next, (axes.x(x) - here.x) * way);
      return { ...here, x: Math.max(Math.min(here.x + way * next, box.right), box.left) };
    },
  };
}
