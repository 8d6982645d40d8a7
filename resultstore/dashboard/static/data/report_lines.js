// Smooth and average a report's lines, by the rules of curves/engine.py. A thinned line has its bins' means for that.

/** @import {Extras} from "payloads" */
/** @import {Points} from "./types.js" */
/** @typedef {Points & {x: number[], means: number[], steps?: number[], notes: Record<string, number>}} Member */

const CLOCK_JITTER = 0.01;

/** @param {[number[], (number | string)[], Extras]} held @param {number} weight Of the moving average. @returns {Member} */
export function unpacked([gaps, values, { notes = {}, starts = [], steps, low, high, means = values, counts, marks, origin }], weight) {
  let [at, sum, total] = [0, 0, 0];
  const [x, raw] = [gaps.map((gap) => (at += gap)), values.map(Number)];
  const averages = raw.map((value, place) => {
    if (starts.includes(place)) [sum, total] = [0, 0];
    const count = counts?.[place] ?? Number(Number.isFinite(value));
    const kept = weight ** count;
    if (count) [sum, total] = [sum * kept + Number(means[place]) * (1 - kept), total * kept + 1 - kept];
    return Number.isFinite(value) ? sum / total : value;
  });
  const line = { x, notes, starts, steps, marks, origin, means: averages, low: low?.map(Number), high: high?.map(Number) };
  return weight ? { ...line, y: averages, raw } : { ...line, y: raw };
}

/** @param {Member[]} members @param {string} band @param {boolean} byTime @returns {Points} */
export function averaged(members, band, byTime) {
  const byStep = members.some(({ notes }) => notes.winding);
  // Where attempts overlap, the latest counts.
  const seeds = members.map(({ x, steps, means }) =>
    [...new Map(x.map((at, place) => [byStep && steps ? steps[place] : at, [at, means[place]]]))].sort((a, b) => a[0] - b[0]),
  );
  const grid = [...new Set(seeds.flatMap((seed) => seed.map(([at]) => at)))].sort((a, b) => a - b);
  const places = seeds.map(() => 0);
  const figures = grid.map((at) => {
    let broken = false;
    const sample = seeds.flatMap((seed, member) => {
      while (seed[places[member]]?.[0] < at) places[member]++;
      const [before, after] = [seed[places[member] - 1], seed[places[member]]];
      if (after?.[0] === at) return [after[1]];
      broken ||= Boolean(before) && !Number.isFinite(before[1][1]);
      return before && after ? [before[1].map((from, part) => from + ((after[1][part] - from) * (at - before[0])) / (after[0] - before[0]))] : [];
    });
    const [x, ys] = [byStep ? mean(sample.map(([x]) => x)) : at, sample.map(([, y]) => y)];
    if (broken || !ys.every(Number.isFinite)) return [x, NaN, NaN, NaN];
    const middle = mean(ys);
    const std = Math.sqrt((mean(ys.map((y) => (y - middle) ** 2)) * ys.length) / (ys.length - 1));
    return band === "range" ? [x, middle, Math.min(...ys), Math.max(...ys)] : [x, middle, middle - std, middle + std];
  });
  const [x, y, low, high] = [0, 1, 2, 3].map((part) => figures.map((figure) => figure[part]));
  const early = grid[grid.length - 1] * (byTime ? 1 - CLOCK_JITTER : 1);
  const ends = new Set(seeds.map((seed) => seed[seed.length - 1][0]).filter((end) => end < early));
  return { x, y, low, high, starts: [], ends: [...ends].map((end) => x[grid.indexOf(end)]).sort((a, b) => a - b) };
}

/** @param {number[]} values */
const mean = (values) => values.reduce((sum, value) => sum + value) / values.length;
