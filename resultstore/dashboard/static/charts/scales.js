// Scales place values between 0 and 1, and choose their ticks.

import { clock, compare, digitsFor, elapsed, format, isNumber } from "../text.js";

/** @import {Cell} from "payloads" */
/**
 * @typedef {object} Scale
 * @property {(value: any) => number} at NaN for a value that has no place.
 * @property {(share: number) => number} invert
 * @property {(count: number) => [Cell, string][]} ticks At most about so many, with their labels.
 * @property {boolean} [log]
 * @property {Cell[]} [levels] If it has a place for each of a few values, and none between them.
 */

const CLOCK = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];
/** @type {[number, string][]} */
const SIZES = [
  [1e9, "G"],
  [1e6, "M"],
  [1e3, "k"],
];
/** @type {[number, string][]} */
const TIMES = [
  [86400, "d"],
  [3600, "h"],
  [60, "min"],
  [0, "s"],
];

/** @param {number} rough */
function roundStep(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * ([1, 2, 5].find((multiple) => power * multiple >= rough * 0.99) ?? 10);
}

/** @param {number} low @param {number} high @param {number} step */
function multiples(low, high, step) {
  const first = Math.ceil(low / step);
  const count = Math.min(Math.floor(high / step) - first + 1, 50);
  return [...new Set(Array.from({ length: count }, (_, at) => Number(((first + at) * step).toPrecision(15))))];
}

/** @param {number} low @param {number} high @param {number} count */
function logTicks(low, high, count) {
  const [first, last] = [Math.floor(Math.log10(low)), Math.log10(high)];
  const powers = multiples(first, last, Math.max(roundStep((last - Math.log10(low)) / count), 1));
  const between = last - Math.log10(low) < count / 2.5 ? [1, 2, 5] : [1];
  return powers.flatMap((power) => between.map((one) => Number(`${one}e${power}`))).filter((tick) => tick >= low && tick <= high);
}

/** On the browser's own clock. Midnight is named by its day. @param {number} from @param {number} to @param {number} step @returns {[number, string][]} */
function dateTicks(from, to, step) {
  const offset = -60 * new Date(from * 1000).getTimezoneOffset();
  return multiples(from + offset, to + offset, step).map((local) => {
    const text = new Date(Math.round(local * 1000)).toJSON() ?? "";
    return [local - offset, local % 86400 ? text.slice(11, step < 1 ? 23 : step < 60 ? 19 : 16) : text.slice(step < 86400 * 30 ? 5 : 0, 10)];
  });
}

/** @param {number} value @param {number} step */
function label(value, step) {
  const size = Math.abs(value);
  if (size >= 1e12) return Number(value.toPrecision(12)).toExponential();
  const [unit, suffix] = SIZES.find(([one]) => size >= Math.max(one, 1e4) && step >= one / 100) ?? [1, ""];
  return format(value / unit, 13) + suffix;
}

/** @param {number} low @param {number} high @param {{log?: boolean, whole?: boolean, time?: boolean, dated?: boolean, pad?: number}} [options] @returns {Scale} */
export function numberScale(low, high, { log = false, whole = false, time = false, dated = false, pad = 0 } = {}) {
  // Halves, so that the span between the largest doubles is finite.
  const warp = log ? (/** @type {number} */ value) => (value > 0 ? Math.log10(value) : NaN) : (/** @type {number} */ value) => value / 2;
  const [start, span, inner] = [warp(low), warp(high) - warp(low), 1 - 2 * pad];
  /** @param {number} share */
  function invert(share) {
    const warped = start + ((share - pad) / inner) * span;
    return log ? 10 ** warped : Math.max(Math.min(warped * 2, Number.MAX_VALUE), -Number.MAX_VALUE);
  }
  return {
    log,
    invert,
    at: (value) => (span ? pad + inner * ((warp(value) - start) / span) : 0.5 + 0 * warp(value)),
    ticks(count) {
      if (!span) return [[low, dated ? clock(low) : format(low, 6)]];
      const [from, to] = [invert(-1e-9), invert(1 + 1e-9)];
      if (log && span >= 1)
        return logTicks(Math.max(from, 1e-320), Math.min(to, 1e308), count).map((tick) => [tick, time ? `${label(tick, tick)} s` : label(tick, tick)]);
      const rough = Math.max(high / count - low / count, whole ? 1 : 0);
      const step = (time || dated) && rough >= 1 ? (CLOCK.find((one) => one >= rough) ?? 86400 * roundStep(rough / 86400)) : roundStep(rough);
      if (dated) return dateTicks(from, to, step);
      const [unit, name] = TIMES.find(([one]) => step >= one) ?? [1, "s"];
      // Far into a run, "36020 s" would say little.
      if (time && to > 200 * (unit || 1) && step < 3600)
        return multiples(from, to, step).map((tick) => [tick, elapsed(tick, Math.min(Math.max(-Math.floor(Math.log10(step)), 0), 9))]);
      return multiples(from, to, step).map((tick) => [tick, time ? `${format(tick / (unit || 1), 9)} ${name}` : label(tick, step)]);
    },
  };
}

/** For a config key or a score. Text, and numbers with few values, get evenly spaced levels.
 * @param {Cell[]} values @param {boolean} [measured] Only its numbers have a place. @returns {Scale} */
export function fieldScale(values, measured = false, log = false) {
  const distinct = [...new Set(values)];
  const numbers = distinct
    .filter(isNumber)
    .filter((value) => !log || value > 0)
    .sort((a, b) => a - b);
  if (numbers.length && (measured || (numbers.length > 8 && numbers.length >= distinct.length - 2))) {
    // Values that were sampled evenly in their logarithm crowd the low end of an even scale.
    const [low, middle, high] = [numbers[0], numbers[numbers.length >> 1], numbers[numbers.length - 1]];
    const crowded = !measured && low > 0 && high >= 20 * low && middle - low < (high - low) / 4;
    const scale = numberScale(low, high, { log: log || crowded, whole: numbers.every(Number.isInteger), pad: 0.04 });
    return { ...scale, at: (value) => (isNumber(value) ? scale.at(value) : NaN) };
  }
  const levels = distinct.sort((a, b) => Number(a === null) - Number(b === null) || compare(a, b));
  const places = new Map(levels.map((level, at) => [level, (at + 0.5) / levels.length]));
  const digits = digitsFor(levels);
  return {
    levels,
    at: (value) => places.get(value) ?? NaN,
    invert: (share) => share,
    ticks: (count) => levels.filter((_, at) => at % Math.ceil(levels.length / (count + 3)) === 0).map((level) => [level, format(level ?? "not set", digits)]),
  };
}

/** What lies between two shares of a scale, as the state writes a brush. @param {Scale} scale @param {number} a @param {number} b */
export function between(scale, a, b) {
  const [from, to] = [Math.min(a, b), Math.max(a, b)];
  if (scale.levels) return ["levels", ...scale.levels.filter((level) => scale.at(level) >= from && scale.at(level) <= to)];
  const [low, high] = [scale.invert(from), scale.invert(to)];
  const digits = Math.min(4 + Math.max(Math.ceil(Math.log10(Math.abs(high) / (high - low))) || 0, 0), 17);
  return ["range", ...(low < high ? [low, high].map((value) => Number(value.toPrecision(digits))) : [low, high])];
}
