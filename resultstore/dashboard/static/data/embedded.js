// The report's source: the data in its own file. It has no server, so it smooths and averages the points that it holds.

/** @import {AtStep, Cell, Chart, Chosen, Curve, Details, Points, Report} from "./types.js" */

export class Embedded {
  /** @param {Report} report */
  constructor(report) {
    this.report = report;
    const { trials, experiments } = report.parts[report.parts.length - 1].board;
    this.experimentOf = new Map(trials.id.map((id, row) => [id, experiments[trials.experiment[row]]]));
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

  /** @param {Chosen} asked */
  async mediaKeys(asked) {
    const listed = new Set(this.#part(asked).board.trials.id);
    return this.report.media.keys.filter(({ trials }) => trials.some((id) => listed.has(id)));
  }

  /** @param {AtStep} asked */
  async media({ trials, key, step }) {
    const held = trials.map((id) => this.report.media.steps[key]?.[id] ?? []);
    const steps = [...new Set(held.flat().flatMap((one) => one.step ?? []))].sort((a, b) => a - b);
    const reached = held.map((some) => some.findLast((one) => step === null || (one.step ?? step) <= step));
    return { steps, trials: trials.map((id, at) => ({ id, items: [], more: 0, ...reached[at] })) };
  }

  /** @param {{id: string, key: string}} asked */
  async histograms({ id, key }) {
    const held = this.report.media.histograms[key]?.[id];
    if (!held) throw new Error("Not in this file.");
    return held;
  }

  /** Only a picture, a sound or a video keeps its type: anything else is a download. @param {string} sha256 @param {string} type */
  address(sha256, type) {
    return `data:${/^(image|audio|video)\/[\w.+-]+$/.test(type) ? type : "application/octet-stream"};base64,${this.report.media.contents[sha256]}`;
  }

  /** @param {string} sha256 */
  async text(sha256) {
    return new TextDecoder().decode(Uint8Array.from(atob(this.report.media.contents[sha256]), (byte) => byte.charCodeAt(0)));
  }

  /** @param {Chart} asked @returns {Promise<Curve[]>} */
  async curves({ keys, subjects, x: axis, smooth, band }) {
    const { curves, axes } = this.report;
    return keys.flatMap((key) => {
      if (!Object.hasOwn(curves, key)) throw new Error("This key's curves did not fit in this file.");
      const along = new Map(Object.hasOwn(axes, key) ? Object.entries(axes[key]) : []);
      const fits = (/** @type {string} */ id) => (this.report.x || along.get(this.experimentOf.get(id) ?? "") || "step") === axis;
      return subjects.flatMap((ids, subject) => {
        const having = ids.filter((id) => curves[key][id]);
        if (!having.length) return [];
        const held = having.filter(fits).map((id) => curves[key][id]).filter(([gaps]) => gaps.length);
        const unplaced = having.reduce((sum, id) => sum + curves[key][id][3] + (fits(id) ? 0 : curves[key][id][2]), 0);
        const raw = held.map(([gaps, values]) => {
          let x = 0;
          return { x: gaps.map((gap) => (x += gap)), y: values.map(Number) };
        });
        const members = smooth ? raw.map((line, at) => smoothed(line, smooth ** (held[at][2] / line.x.length))) : raw;
        const ends = new Set(raw.map((line) => line.x.at(-1)));
        return {
          ...(ids.length > 1 || !held.length ? averaged(members, band) : members[0]),
          key,
          subject,
          thinned: held.some(([gaps, , total]) => gaps.length < total),
          not_finite: raw.reduce((sum, line) => sum + line.y.filter((y) => !Number.isFinite(y)).length, 0),
          diverged: raw.filter((line) => !Number.isFinite(line.y.at(-1))).length,
          unplaced,
          uneven: held.length < ids.length || (axis === "step" && ends.size > 1),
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
