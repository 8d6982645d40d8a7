// The report's source: the data in its own file. It has no server, so it smooths and averages the points that it holds.

/** @import {Cell, Chart, Chosen, Curve, Details, Points, Report} from "./types.js" */

export class Embedded {
  /** @param {Report} report */
  constructor(report) {
    this.report = report;
  }

  /** @param {Chosen} asked */
  #part({ experiment }) {
    const { parts } = this.report;
    return parts.find(({ board }) => board.experiments[0] === experiment[0]) ?? parts[parts.length - 1];
  }

  async experiments() {
    const { parts } = this.report;
    const experiments = parts.slice(0, Math.max(parts.length - 1, 1)).flatMap(({ board }, place) =>
      board.experiments.map((name) => ({ name, trials: board.trials.id.length, running: 0, updated_at: -place, version: "" })),
    );
    return { experiments, read_only: true, following: null };
  }

  /** @param {Chosen} asked */
  async trials(asked) {
    return this.#part(asked).board;
  }

  /** @param {Chosen} asked */
  async seeds(asked) {
    return this.#part(asked).seeds;
  }

  /** @param {Chosen} asked */
  async comparison(asked) {
    return this.#part(asked).comparison;
  }

  /** @param {Chosen} asked */
  async importance(asked) {
    return this.#part(asked).importance;
  }

  /** @param {Chosen} asked */
  async failures({ experiment }) {
    const { causes, texts } = this.report.failures;
    return { causes: causes.filter((cause) => !experiment.length || experiment.includes(cause.experiment)), texts };
  }

  /** @param {string} id @returns {Promise<Details>} */
  async trial(id) {
    const board = this.report.parts.find((part) => part.board.trials.id.includes(id))?.board;
    if (!board) throw new Error("This trial did not fit in this file.");
    const row = board.trials.id.indexOf(id);
    const held = board.columns.filter((column) => column.values[row] !== null);
    const varying = held.filter((column) => column.kind === "config");
    const results = held.filter((column) => column.kind === "result");
    const { causes, texts } = this.report.failures;
    const nothing = { lines: [], earlier: 0 };
    return {
      config: [...varying.map(({ name, values }) => /** @type {[string, Cell]} */ ([name, values[row]])), ...board.constants],
      results: results.map(({ name, basis, values }) => ({ key: name, taken: basis, value: values[row] })),
      errors: causes.flatMap(({ type, failures }) =>
        failures.filter((failure) => failure.id === id).map(({ text }) => ({ type, traceback: texts[text] ?? null })),
      ),
      history: [],
      attempts: [],
      system: [],
      messages: nothing,
      console: nothing,
    };
  }

  /** @param {Chart} asked @returns {Promise<Curve[]>} */
  async curves({ keys, subjects, smooth, band }) {
    return keys.flatMap((key) => {
      if (!Object.hasOwn(this.report.curves, key)) throw new Error("This key's curves did not fit in this file.");
      return subjects.flatMap((ids, subject) => {
        const held = ids.map((id) => this.report.curves[key][id]).filter((curve) => curve?.[0].length);
        if (!held.length) return [];
        const raw = held.map(([gaps, values]) => {
          let x = 0;
          return { x: gaps.map((gap) => (x += gap)), y: values.map(Number) };
        });
        const members = smooth ? raw.map((line, at) => smoothed(line, smooth ** (held[at][2] / line.x.length))) : raw;
        const ends = new Set(raw.map((line) => line.x.at(-1)));
        return {
          ...(ids.length > 1 ? averaged(members, band) : members[0]),
          key,
          subject,
          thinned: held.some(([gaps, , total]) => gaps.length < total),
          not_finite: raw.reduce((sum, line) => sum + line.y.filter((y) => !Number.isFinite(y)).length, 0),
          diverged: raw.filter((line) => !Number.isFinite(line.y.at(-1))).length,
          unplaced: 0,
          uneven: held.length < ids.length || (this.report.x === "step" && ends.size > 1),
        };
      });
    });
  }
}

/** @param {{x: number[], y: number[]}} line @param {number} weight @returns {Points} */
function smoothed({ x, y }, weight) {
  let [sum, total] = [0, 0];
  const averages = y.map((value, at) => {
    if (x[at] < x[at - 1]) [sum, total] = [0, 0];
    if (!Number.isFinite(value)) return value;
    [sum, total] = [sum * weight + value, total * weight + 1];
    return sum / total;
  });
  return { x, y: averages, raw: y };
}

/** As on the server: a member is interpolated, never past its ends, and its NaN makes the mean NaN.
 * @param {Points[]} members @param {string} band @returns {Points} */
function averaged(members, band) {
  const lines = members.map(({ x, y }) => [...new Map(Array.from(x, (at, place) => [at, y[place]]))].sort((a, b) => a[0] - b[0]));
  const x = [...new Set(lines.flatMap((line) => line.map(([at]) => at)))].sort((a, b) => a - b);
  const places = lines.map(() => 0);
  const figures = x.map((at) => {
    const sample = lines.flatMap((line, member) => {
      while (line[places[member]]?.[0] < at) places[member]++;
      const [before, after] = [line[places[member] - 1], line[places[member]]];
      if (after?.[0] === at) return [after[1]];
      return before && after ? [before[1] + ((after[1] - before[1]) * (at - before[0])) / (after[0] - before[0])] : [];
    });
    if (!sample.every(Number.isFinite)) return [NaN, NaN, NaN];
    const mean = sample.reduce((sum, value) => sum + value) / sample.length;
    const std = Math.sqrt(sample.reduce((sum, value) => sum + (value - mean) ** 2, 0) / (sample.length - 1));
    return band === "range" ? [mean, Math.min(...sample), Math.max(...sample)] : [mean, mean - std, mean + std];
  });
  const [y, low, high] = [0, 1, 2].map((part) => figures.map((figure) => figure[part]));
  return { x, y, low, high };
}
