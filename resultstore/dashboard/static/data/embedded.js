// The report's source: the data in its own file.

import { averaged, unpacked } from "./report_lines.js";
import { columnsOf, ReportListing } from "./report_listing.js";
import { pageOf } from "./report_rows.js";

/** @import * as P from "payloads" */
/** @import {Column} from "../trials/fields.js" */
/** @import {Curve, Report} from "./types.js" */

export class Embedded {
  /** @type {Map<P.Part, Column[]>} */
  #columns = new Map();

  /** @param {Report} report */
  constructor(report) {
    this.report = report;
  }

  /** Several experiments are taken from the last part, which pools them all. @param {P.Chosen} asked */
  #part({ experiment = [] }) {
    const { parts } = this.report;
    return parts.find(({ board }) => experiment.length === 1 && board.experiments[0] === experiment[0]) ?? parts[parts.length - 1];
  }

  /** @param {P.ListRows} asked */
  #listed(asked) {
    const part = this.#part(asked);
    const columns = this.#columns.get(part) ?? columnsOf(part.board);
    this.#columns.set(part, columns);
    return new ReportListing(part, columns, asked);
  }

  async experiments() {
    const { parts } = this.report;
    const experiments = parts
      .slice(0, Math.max(parts.length - 1, 1))
      .flatMap(({ board }, place) => board.experiments.map((name) => ({ name, trials: board.trials.id.length, running: 0, updated_at: -place, version: "" })));
    return { experiments, read_only: true, following: null };
  }

  /** @param {P.ListRows} asked */
  async listing(asked) {
    return this.#listed(asked).listing();
  }

  /** @param {P.ListRows} asked */
  async rows(asked) {
    return this.#listed(asked).rows();
  }

  /** @param {P.ListRows} asked */
  async points(asked) {
    return this.#listed(asked).points();
  }

  /** @param {P.ListRows} asked */
  async sideBySide(asked) {
    return this.#listed(asked).sideBySide();
  }

  /** @param {P.Range} asked */
  async members(asked) {
    return this.#listed(asked).members(asked.ends ?? []);
  }

  /** Of the configs that have a listed trial. @param {P.Averaged} asked */
  async seeds(asked) {
    const [{ seeds }, { listed, ids }] = [this.#part(asked), this.#listed(asked)];
    const wanted = new Set(listed.map((row) => ids[row]));
    /** @template T @param {T[]} list */
    const kept = (list) => list.filter((_, at) => seeds?.members[at].some((id) => wanted.has(id)));
    /** @type {P.Seeds["figures"]} */
    const figures = seeds?.figures.map(([name, values]) => [name, kept(values)]) ?? [];
    return seeds && { ...seeds, config: kept(seeds.config), members: kept(seeds.members), note: kept(seeds.note), figures };
  }

  /** @param {P.Chosen} asked */
  async sweeps(asked) {
    return this.#part(asked).sweeps.filter(({ experiment }) => !asked.experiment?.length || asked.experiment.includes(experiment));
  }

  /** @param {P.Chosen} asked */
  async comparison(asked) {
    return this.#part(asked).comparison;
  }

  /** @param {P.Chosen} asked */
  async importance(asked) {
    return this.#part(asked).importance;
  }

  /** @param {P.Brushed} asked */
  async failures(asked) {
    const [{ causes, texts }, { listed, ids, experiments }] = [this.report.failures, this.#listed(asked)];
    const [wanted, isFiltered] = [new Set(listed.map((row) => ids[row])), asked.where || asked.brushes?.length];
    const some = causes.map((cause) => ({ ...cause, failures: cause.failures.filter(({ id }) => !isFiltered || wanted.has(id)) }));
    return { causes: some.filter(({ experiment, failures }) => failures.length && experiments.includes(experiment)), texts };
  }

  /** @param {P.Scored} asked @returns {Promise<P.Details>} */
  async trial({ id }) {
    const board = this.report.parts.find((part) => part.board.trials.id.includes(id))?.board;
    if (!board) throw new Error("This trial did not fit in this file.");
    const { trials } = board;
    const row = trials.id.indexOf(id);
    const held = (/** @type {string} */ kind) => board.columns.filter((column) => column.kind === kind && column.values[row] !== null);
    const { causes, texts } = this.report.failures;
    const failed = causes.flatMap(({ type, message, failures }) =>
      failures.filter((failure) => failure.id === id).map(({ text }) => ({ type, message, traceback: texts[text] ?? null })),
    );
    const ended = failed.filter(({ type }) => type === "DIVERGED" || ["ERROR", "CRASHED"].includes(trials.status[row]));
    const relative = (/** @type {string} */ name) => ({ id: trials.id[trials.name.indexOf(name)] ?? null, experiment: null, name, step: null });
    const nothing = { lines: [], earlier: 0 };
    return {
      name: trials.name[row],
      experiment: board.experiments[trials.experiment[row]],
      // A cause's message is that of its first failure, and the traceback is this trial's own.
      endings: ended.map(({ type, traceback }) => {
        const [title, lines] = [{ DIVERGED: "Diverged", CRASHED: "Crashed" }[type] ?? `Failed: ${type}`, traceback?.split("\n") ?? []];
        return { title, when: "", message: lines.at(-1) ?? "Its traceback did not fit in this file.", traceback: lines[1] ? lines.join("\n") : "" };
      }),
      parent: trials.parent[row] === null ? null : relative(trials.parent[row]),
      forks: trials.name.filter((_, other) => trials.parent[other] === trials.name[row]).map(relative),
      config: [...held("config").map(({ name, values }) => /** @type {[string, P.Cell]} */ ([name, values[row]])), ...board.constants],
      results: held("result").map(({ name, basis, values }) => ({ key: name, taken: basis, value: values[row] })),
      errors: failed,
      tags: Object.fromEntries(held("tag").map(({ name, values }) => [name, String(values[row])])),
      ...{ command: "", checkpoints: [], files: [], more_files: 0, history: [], attempts: [], system: [], messages: nothing, console: nothing },
    };
  }

  /** @param {P.Stretch} asked @returns {Promise<P.Shelf[]>} */
  async shelves(asked) {
    const listed = this.#listed(asked);
    const order = [...new Set([...listed.selected, ...listed.shown])];
    const tables = [...Map.groupBy(this.report.tables.views, ({ key }) => key)].map(([key, views]) => ({
      key,
      kind: "table",
      trials: views.map(({ sides }) => sides[0][0]),
    }));
    return [...this.report.media.keys.filter(({ kind }) => kind !== "table"), ...tables]
      .filter(({ trials }) => trials.some((id) => listed.ids.includes(id)))
      .map(({ key, kind, trials }) => {
        const having = order.filter((row) => trials.includes(listed.ids[row]));
        return { key, kind, having: having.length, trials: having.slice(0, asked.count).map((row) => listed.row(row, [])) };
      });
  }

  /** @param {P.AtStep} asked */
  async media({ trials, key, kind, step = null }) {
    const held = trials.map((id) => (this.report.media.steps[key]?.[id] ?? []).filter(({ items }) => items[0]?.kind === kind));
    const steps = [...new Set(held.flat().flatMap((one) => one.step ?? []))].sort((a, b) => a - b);
    const reached = held.map((some) => some.findLast((one) => step === null || (one.step ?? step) <= step));
    return { steps, trials: trials.map((id, at) => ({ id, items: [], more: 0, ...reached[at] })) };
  }

  /** @param {P.Sides} asked */
  #tableView({ key, sides }) {
    const trials = (/** @type {P.Sides["sides"]} */ some) => some.map(([id]) => id).join();
    const found = this.report.tables.views.find((view) => view.key === key && trials(view.sides) === trials(sides));
    if (!found) throw new Error("This file holds only the last table of the top trials, and the top two joined.");
    return found;
  }

  /** @param {P.RowsWanted} asked */
  async tableRows(asked) {
    return pageOf(this.#tableView(asked), asked);
  }

  /** @param {P.Sides} asked */
  async tableVerdicts(asked) {
    return this.#tableView(asked).verdicts;
  }

  /** @param {P.OneKey} asked */
  async histograms({ id, key }) {
    const held = this.report.media.histograms[key]?.[id];
    if (!held) throw new Error("Not in this file.");
    return held;
  }

  /** Only a picture, a sound or a video keeps its type: anything else is a download. @param {string} sha256 @param {string} type */
  address(sha256, type) {
    return `data:${/^(image|audio|video)\/[\w.+-]+$/.test(type) ? type : "application/octet-stream"};base64,${this.#content(sha256)}`;
  }

  /** @param {string} sha256 */
  #content(sha256) {
    return this.report.media.contents[sha256] ?? this.report.tables.contents[sha256];
  }

  /** @param {string} sha256 */
  async text(sha256) {
    return new TextDecoder().decode(Uint8Array.from(atob(this.#content(sha256)), (byte) => byte.charCodeAt(0)));
  }

  /** @param {Required<P.Chart>} asked @returns {Promise<Curve[]>} */
  async curves({ keys, formula, subjects, x, smooth, band }) {
    const { curves, own_curves: own } = this.report;
    return [...keys, ...(formula ? [formula] : [])].flatMap((key) => {
      const lines = Object.hasOwn(own, `${x} ${key}`) ? own[`${x} ${key}`] : Object.hasOwn(curves, key) && curves[key];
      if (!lines) throw new Error("These curves did not fit in this file.");
      return subjects.flatMap((ids, subject) => {
        const held = ids.map((id) => lines[id]).filter(Boolean);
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
