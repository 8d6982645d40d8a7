// Trials by their configs and scores: scatter plots and parallel coordinates. Dragging on either filters the trials.

import { el } from "../dom.js";
import { counted, format, shortener, width } from "../text.js";
import { titleOf } from "../trials/fields.js";
import { drawAxes } from "./axes.js";
import { tipRow } from "./card.js";
import { dot, rectangle, through } from "./pens.js";
import { between, fieldScale } from "./scales.js";

/** @import {Column as Field} from "../trials/fields.js" */
/** @import {Sample} from "../trials/sample.js" */
/** @import {Picture, Spot} from "./card.js" */
/** @import {Theme} from "./colors.js" */
/** @import {Path, Pen} from "./pens.js" */
/** @import {Scale} from "./scales.js" */
/**
 * @typedef {object} Handlers
 * @property {(brushes: [Field, unknown[] | null][]) => void} brush null lifts a field's brush.
 * @property {(row: number) => void} open
 */

const REACH = 24;

/** @param {Sample} sample @param {Field} field @param {boolean} [log] */
const scaleOf = (sample, field, log) =>
  fieldScale(
    sample.matching.map((row) => field.values[row]),
    field.kind === "result",
    log,
  );

/** @param {Sample} sample @param {Field[]} fields */
async function rowsOf(sample, fields) {
  return [["trial", ...fields.map(titleOf)], ...sample.rows.map((row) => [sample.names[row], ...fields.map(({ values }) => values[row])])];
}

/** @param {Sample} sample @param {number} row @param {Field[]} fields */
function described(sample, row, fields) {
  const values = fields.map((field) => el("div", {}, el("span", {}, field.name), el("b", {}, format(field.values[row] ?? "not set", 6))));
  return [tipRow(sample.color(row), sample.shorten(sample.names[row], 280), "", true), ...values];
}

/** Trials that are brushed away or hidden stay in grey, under the others.
 * @param {Pen} pen @param {Sample} sample @param {Theme} theme @param {number[]} rows @param {number} size
 * @param {(path: Path, row: number) => void} mark */
function drawRows(pen, sample, theme, rows, size, mark) {
  const shown = new Set(sample.shown);
  const byColor = Map.groupBy(rows, (row) => (shown.has(row) ? sample.color(row) : ""));
  for (const [color, alike] of [...byColor].sort(([a], [b]) => a.length - b.length)) {
    const ink = { color: color || theme.muted, width: size, opacity: color ? (rows.length > 300 ? 0.55 : 0.85) : 0.2 };
    pen.draw(ink, (path) => alike.forEach((row) => mark(path, row)));
  }
}

/** The shares of a scale that the field's brush covers. @param {Sample} sample @param {Field} field @param {Scale} scale */
function brushed(sample, field, scale) {
  const brush = sample.brushes.find((one) => one.field.id === field.id);
  const shares = (brush?.range ?? brush?.levels ?? []).map(scale.at).filter(Number.isFinite);
  const half = scale.levels ? 0.3 / scale.levels.length : 0;
  return shares.length ? [Math.max(Math.min(...shares) - half, 0), Math.min(Math.max(...shares) + half, 1)] : null;
}

/** @param {number[]} rows @param {(row: number) => number} distance */
function closest(rows, distance) {
  let [found, least] = [-1, REACH];
  for (const row of rows) if (distance(row) < least) [found, least] = [row, distance(row)];
  return found;
}

/** @param {number} count */
const lacking = (count) => (count ? [`${counted(count, "trial")} not drawn, for want of a number.`] : []);

/** @param {Sample} sample @param {Field} across @param {Field} up @param {boolean} log @param {Handlers} handlers @returns {Picture} */
export function scatterPicture(sample, across, up, log, { brush, open }) {
  return {
    rows: () => rowsOf(sample, [across, up]),
    paint(pen, outer, theme) {
      const axes = drawAxes(pen, outer, theme, scaleOf(sample, across), scaleOf(sample, up, log), titleOf(across));
      const { box, xScale, yScale } = axes;
      const [wide, high] = [box.right - box.left, box.bottom - box.top];
      // Steps of the golden ratio spread trials with equal values evenly, and alike at every redraw.
      const spread = xScale.levels ? Math.min((0.3 * wide) / xScale.levels.length, 36) : 0;
      const x = (/** @type {number} */ row) => axes.x(across.values[row]) + (((row * 0.618034) % 1) - 0.5) * spread;
      const y = (/** @type {number} */ row) => axes.y(up.values[row]);
      const rows = sample.matching.filter((row) => !Number.isNaN(x(row) + y(row)));
      const [xs, ys] = [brushed(sample, across, xScale), brushed(sample, up, yScale) ?? [0, 1]];
      if (xs) {
        const area = { left: box.left + xs[0] * wide, right: box.left + xs[1] * wide, top: box.bottom - ys[1] * high, bottom: box.bottom - ys[0] * high };
        pen.draw({ color: theme.accent, opacity: 0.1 }, (path) => rectangle(path, area));
      }
      drawRows(pen, sample, theme, rows, rows.length > 300 ? 3.5 : 7, (path, row) => dot(path, x(row), y(row)));
      const at = (/** @type {Spot} */ spot) => closest(rows, (row) => Math.hypot(x(row) - spot.x, y(row) - spot.y));
      return {
        notes: [...lacking(sample.matching.length - rows.length), sample.note],
        describe(spot, over) {
          const row = at(spot);
          if (row < 0) return undefined;
          over.draw({ color: sample.color(row), width: 12 }, (path) => dot(path, x(row), y(row)));
          return described(sample, row, [across, up]);
        },
        outline: (from, to) => ({ left: from.x, top: from.y, right: to.x, bottom: to.y }),
        drag(from, to) {
          const flat = Math.abs(from.y - to.y) < 8;
          brush([
            [across, between(xScale, axes.xShare(from.x), axes.xShare(to.x))],
            [up, flat ? null : between(yScale, axes.yShare(from.y), axes.yShare(to.y))],
          ]);
        },
        click: (spot) => at(spot) >= 0 && open(at(spot)),
        reset: () =>
          brush([
            [across, null],
            [up, null],
          ]),
      };
    },
  };
}

/** @param {Sample} sample @param {Field[]} every The last is the score. @param {boolean} log @param {Handlers} handlers @returns {Picture} */
export function parallelPicture(sample, every, log, { brush, open }) {
  return {
    rows: () => rowsOf(sample, every),
    paint(pen, outer, theme) {
      const [left, right, top, bottom] = [outer.left + 64, outer.right - 48, outer.top + 28, outer.bottom - 14];
      const fields = [...every.slice(0, -1).slice(0, Math.max(Math.floor((right - left) / 84), 1)), ...every.slice(-1)];
      const scales = fields.map((field, at) => scaleOf(sample, field, log && at === fields.length - 1));
      const gap = (right - left) / (fields.length - 1);
      const height = (/** @type {number} */ share) => bottom - share * (bottom - top);
      const y = (/** @type {number} */ row, /** @type {number} */ axis) => height(scales[axis].at(fields[axis].values[row]));
      /** @param {Path} path @param {number} row */
      function mark(path, row) {
        for (let axis = 1; axis < fields.length; axis++) {
          const [from, to] = [y(row, axis - 1), y(row, axis)];
          if (!Number.isNaN(from + to)) through(path, left + gap * (axis - 1), from, left + gap * axis, to);
        }
      }
      drawRows(pen, sample, theme, sample.matching, sample.matching.length > 60 ? 0 : 1.3, mark);
      const shorten = shortener(
        fields.map(({ name }) => name),
        12,
      );
      fields.forEach((field, axis) => {
        const [x, ticks, shares] = [Math.round(left + gap * axis) + 0.5, scales[axis].ticks(5), brushed(sample, field, scales[axis])];
        pen.draw({ color: theme.muted, width: 1 }, (path) => through(path, x, top, x, bottom));
        if (shares)
          pen.draw({ color: theme.accent, opacity: 0.35 }, (path) =>
            rectangle(path, { left: x - 6, right: x + 6, top: height(shares[1]), bottom: height(shares[0]) }),
          );
        const name = shorten(field.name, Math.min(gap - 10, 200));
        const half = width(name, 12) / 2 + 4;
        pen.write(name, Math.max(Math.min(x, outer.right - half), outer.left + half), top - 12, { color: theme.text, align: "center", bold: true });
        const short = shortener(
          ticks.map(([, label]) => label),
          11,
        );
        for (const [value, label] of ticks) {
          const [text, at] = [short(label, axis ? Math.min(gap - 20, 150) : 56), height(scales[axis].at(value))];
          pen.draw({ color: theme.card, opacity: 0.8 }, (path) =>
            rectangle(path, { left: x - width(text, 11) - 7, right: x - 3, top: at - 7, bottom: at + 7 }),
          );
          pen.write(text, x - 5, at + 4, { color: theme.muted, align: "end" });
        }
      });
      const axisAt = (/** @type {Spot} */ spot) => Math.max(Math.min(Math.round((spot.x - left) / gap), fields.length - 1), 0);
      const share = (/** @type {Spot} */ spot) => (bottom - spot.y) / (bottom - top);
      /** @param {Spot} spot */
      function at(spot) {
        const along = Math.max(Math.min((spot.x - left) / gap, fields.length - 1.0001), 0);
        const axis = Math.floor(along);
        return closest(sample.rows, (row) => 3 * Math.abs(y(row, axis) + (y(row, axis + 1) - y(row, axis)) * (along - axis) - spot.y));
      }
      const broken = sample.matching.filter((row) => fields.some((_, axis) => Number.isNaN(y(row, axis)))).length;
      return {
        notes: [
          sample.note,
          every.length > fields.length ? `${counted(every.length - fields.length, "more key")} did not fit.` : "",
          broken ? `${counted(broken, "line")} cut short, for want of a number.` : "",
        ],
        describe(spot, over) {
          const row = at(spot);
          if (row < 0) return undefined;
          over.draw({ color: sample.color(row), width: 3 }, (path) => mark(path, row));
          return described(sample, row, fields);
        },
        outline: (from, to) => ({ left: left + gap * axisAt(from) - 10, right: left + gap * axisAt(from) + 10, top: from.y, bottom: to.y }),
        drag: (from, to) => brush([[fields[axisAt(from)], between(scales[axisAt(from)], share(from), share(to))]]),
        click: (spot) => at(spot) >= 0 && open(at(spot)),
        reset: () => brush(fields.map((field) => [field, null])),
      };
    },
  };
}
