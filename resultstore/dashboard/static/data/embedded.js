// The report's source: the data in its own file.

import { search } from "../trials/search.js";
import { averaged, unpacked } from "./report_lines.js";

/** @import {AtStep, Cell, Chart, Chosen, Details, OneKey} from "payloads" */
/** @import {Curve, Report} from "./types.js" */

export class Embedded {
  /** @param {Report} report */
  constructor(report) {
    this.report = report;
  }

  /** @param {Chosen} asked */
  #part({ experiment = [] }) {
    const { parts } = this.report;
    return parts.find(({ board }) => board.experiments[0] === experiment[0]) ?? parts[parts.length - 1];
  }

  async experiments() {
    const { parts } = this.report;
    const experiments = parts
      .slice(0, Math.max(parts.length - 1, 1))
      .flatMap(({ board }, place) => board.experiments.map((name) => ({ name, trials: board.trials.id.length, running: 0, updated_at: -place, version: "" })));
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
  async matching(asked) {
    return { ...search(this.#part(asked).board, asked.where ?? ""), columns: [], axes: null, choices: [], completions: [] };
  }

  /** @param {Chosen} asked */
  async counting(asked) {
    return this.#part(asked).counting;
  }

  /** @param {Chosen} asked */
  async sweeps(asked) {
    return this.#part(asked).sweeps;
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
  async failures({ experiment = [] }) {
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
      tags: {},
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
  async media({ trials, key, step = null }) {
    const held = trials.map((id) => this.report.media.steps[key]?.[id] ?? []);
    const steps = [...new Set(held.flat().flatMap((one) => one.step ?? []))].sort((a, b) => a - b);
    const reached = held.map((some) => some.findLast((one) => step === null || (one.step ?? step) <= step));
    return { steps, trials: trials.map((id, at) => ({ id, items: [], more: 0, ...reached[at] })) };
  }

  /** @param {OneKey} asked */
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

  /** @param {Required<Chart>} asked @returns {Promise<Curve[]>} */
  async curves({ keys, subjects, x, smooth, band }) {
    return keys.flatMap((key) => {
      if (!Object.hasOwn(this.report.curves, key)) throw new Error("This key's curves did not fit in this file.");
      return subjects.flatMap((ids, subject) => {
        const held = ids.map((id) => this.report.curves[key][id]).filter(Boolean);
        if (!held.length) return [];
        const members = held.map((one) => unpacked((one[2].x ?? "step") === x ? one : [[], [], { notes: { unplaced: one[0].length } }], smooth));
        /** @type {Record<string, number>} */
        const notes = {};
        for (const [kind, count] of members.flatMap((member) => Object.entries(member.notes))) notes[kind] = (notes[kind] ?? 0) + count;
        const drawn = members.filter((member) => member.x.length);
        const line = ids[1] && drawn.length ? averaged(drawn, band, x === "time") : members[0];
        if (ids[1] && drawn.length) notes.uneven = Number(drawn.length < ids.length || Boolean(line.ends?.length));
        return { ...line, key, subject, notes };
      });
    });
  }
}
