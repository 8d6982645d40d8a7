// The trials as the state lists them: filtered, sorted, grouped, and chosen for the charts.

import { colorOf } from "../charts/colors.js";
import { lists } from "../state.js";
import { compareKeys, digitsFor, format, isNumber, shortener, sortKey } from "../text.js";
import { fieldsOf } from "./fields.js";

/** @import {Cell, Counting, Matching} from "payloads" */
/** @import {Leaderboard} from "../data/types.js" */
/** @import {State} from "../state.js" */
/** @import {Field} from "./fields.js" */
/** @typedef {{label: string, color: string, rows: number[]}} Subject One line: a trial, or a group's mean. */
/** @typedef {{field: Field, range?: number[], levels?: Cell[]}} Brush */

const MOST_LINES = 2000;

export class Listing {
  /** `last` itself, if nothing that it depends on has changed.
   * @param {Leaderboard} board @param {Matching | undefined} filter @param {Counting | undefined} counting @param {State} state @param {Listing} [last] */
  static of(board, filter, counting, state, last) {
    const { brushes, sort, descending, group, hidden, except, limit } = state;
    const basis = JSON.stringify([brushes, sort, descending, group, hidden, except, limit]);
    return last?.board === board && last.filter === filter && last.counting === counting && last.basis === basis
      ? last
      : new Listing(board, filter, counting, state, basis);
  }

  /** @param {Leaderboard} board @param {Matching | undefined} filter @param {Counting | undefined} counting @param {State} state @param {string} basis */
  constructor(board, filter, counting, state, basis) {
    const { trials } = board;
    this.board = board;
    this.filter = filter;
    this.counting = counting;
    this.axes = filter?.axes ?? board.axes;
    this.basis = basis;
    this.fields = fieldsOf(board);
    this.score = this.fields.find(({ kind }) => kind === "result");
    this.diverged = new Map(board.diverged);
    this.archived = new Set(board.archived);
    this.names = board.experiments[1] ? trials.name.map((name, row) => `${board.experiments[trials.experiment[row]]}/${name}`) : trials.name;
    this.shorten = shortener(this.names);

    const matched = filter && new Set(filter.ids);
    /** @type {Brush[]} */
    this.brushes = lists(state.brushes).flatMap(([id, kind, ...held]) => {
      const field = this.field(id);
      return field ? [{ field, [kind === "range" ? "range" : "levels"]: held }] : [];
    });
    /** The rows that pass the filter, whatever is brushed. */
    this.matching = [...trials.id.keys()].filter((row) => !matched || matched.has(trials.id[row]));
    this.sorted = this.field(state.sort);
    this.rows = sorted(
      this.matching.filter((row) => this.brushes.every((brush) => within(brush, row))),
      this.sorted,
      state.descending,
    );
    /** For each trial that can count in a mean: its seed, and its place among that seed's runs. */
    this.runs = new Map(counting?.runs.flatMap((ids, seed) => ids.map((id, place) => [id, { seed, place }])));
    this.groups = this.#grouped(state);

    const except = new Set(state.except);
    this.isShown = (/** @type {number} */ row) => except.has(trials.id[row]) === state.hidden;
    this.shown = this.rows.filter(this.isShown);
    this.colors = new Map(this.groups?.flatMap(({ rows, color }) => rows.map((row) => [row, color])));
    const wanted = this.groups
      ? this.groups.map((group) => ({ ...group, rows: this.counted(group.rows.filter(this.isShown)) })).filter(({ rows }) => rows.length)
      : this.shown.map((row) => ({ label: this.names[row], color: this.color(row), rows: [row] }));
    /** How many shown trials are in no mean. */
    this.leftOut = this.groups ? this.shown.length - wanted.reduce((sum, { rows }) => sum + rows.length, 0) : 0;
    const limit = Math.min(state.limit || 1, MOST_LINES);
    // A trial that has just started ranks low, and is the one that is being watched.
    const running = wanted.filter(({ rows }) => rows.some((row) => trials.status[row] === "RUNNING"));
    const chosen = new Set([...new Set([...running.slice(0, limit >> 1), ...wanted.slice(0, limit)])].slice(0, limit));
    /** @type {Subject[]} */
    this.subjects = wanted.filter((subject) => chosen.has(subject));
    this.drawn = new Set(this.subjects.flatMap(({ rows }) => rows));
    this.ids = this.subjects.map(({ rows }) => rows.map((row) => trials.id[row]));
    /** For each subject: what names it whatever the order of its trials, and what changes with its curves. */
    this.identities = this.ids.map((ids) => ids.toSorted().join());
    this.revisions = this.subjects.map(({ rows }) => rows.reduce((sum, row) => sum + trials.revision[row], 0));
    // A new order of the same trials is no new question, or a running sweep would keep its charts busy.
    this.lineup = this.identities.toSorted().join(" ");
    this.revision = this.revisions.reduce((sum, revision) => sum + revision, 0);
    const late = this.subjects.length - wanted.slice(0, limit).filter((subject) => chosen.has(subject)).length;
    const first = `the first ${(limit - late).toLocaleString("en")}${late ? ` and ${late} running` : ""}`;
    /** Which are drawn, if not all. */
    this.undrawn = wanted.length > limit ? `Only ${first} of ${wanted.length.toLocaleString("en")} listed ${this.groups ? "groups" : "trials"}.` : "";
  }

  /** Null where all trials are listed. */
  get listedIds() {
    const { id } = this.board.trials;
    return this.rows.length < id.length ? this.rows.map((row) => id[row]).sort() : null;
  }

  /** @param {string} id */
  field(id) {
    return this.fields.find((field) => field.id === id);
  }

  /** @param {number} row */
  color(row) {
    return this.colors.get(row) ?? colorOf(this.board.trials.color[row]);
  }

  /** Those that count in their mean: for each seed, the run that the server prefers. @param {number[]} rows */
  counted(rows) {
    const runs = rows.flatMap((row) => [this.runs.get(this.board.trials.id[row]) ?? []].flat().map((run) => ({ ...run, row })));
    return [...new Map(runs.sort((a, b) => b.place - a.place).map(({ seed, row }) => [seed, row])).values()];
  }

  /** The mean of the scores that count. @param {number[]} rows */
  mean(rows) {
    const scores = this.counted(rows)
      .map((row) => this.score?.values[row])
      .filter(isNumber);
    return { mean: scores.length ? scores.reduce((sum, score) => sum + score) / scores.length : null, count: scores.length };
  }

  /** @param {State} state @returns {Subject[] | null} */
  #grouped(state) {
    const { trials, ranking } = this.board;
    const fields = state.group.flatMap((id) => this.field(id) ?? []);
    const config = new Map(this.counting?.configs.flatMap(([label, ids]) => ids.map((id) => [id, label])));
    const seeds = state.group.includes("seeds") && config.size > 0;
    if (!this.counting || (!fields.length && !seeds)) return null;
    const digits = fields.map(({ values }) => digitsFor(values));
    const labels = trials.id.map((id, row) => {
      const parts = fields.map(({ name, values }, at) => `${name}=${values[row] === null ? "(not set)" : format(values[row], digits[at])}`);
      return [...(seeds ? [config.get(id) ?? trials.name[row]] : []), ...parts].join(", ");
    });
    // In the order of their first trials, so that no filter or new group changes a colour.
    const oldest = [...labels.keys()].sort((a, b) => trials.color[a] - trials.color[b]);
    const places = new Map([...new Set(oldest.map((row) => labels[row]))].map((label, place) => [label, place + 1]));
    const groups = [...Map.groupBy(this.rows, (row) => labels[row])].map(([label, rows]) => ({ label, rows, color: colorOf(places.get(label) ?? 0) }));
    if (this.sorted ? this.sorted !== this.score : !ranking?.mode) return groups;
    const values = groups.map(({ rows }) => this.mean(rows).mean);
    const order = sorted([...groups.keys()], { values }, this.sorted ? state.descending : ranking?.mode === "max");
    const diverged = new Set(this.counting.diverged);
    const tiers = groups.map(({ rows }, at) => (values[at] === null ? 2 : Number(!this.sorted && rows.some((row) => diverged.has(trials.id[row])))));
    return order.sort((a, b) => tiers[a] - tiers[b]).map((place) => groups[place]);
  }
}

/** @param {Brush} brush @param {number} row */
function within({ field, range, levels }, row) {
  const value = field.values[row];
  return range ? isNumber(value) && value >= range[0] && value <= range[1] : levels?.includes(value);
}

/** Either way round, numbers and infinities come first, then text such as NaN, then gaps.
 * @param {number[]} rows @param {{values: Cell[]} | undefined} field @param {boolean} descending */
export function sorted(rows, field, descending) {
  if (!field) return rows;
  const values = field.values.map((value) => (/^-?Infinity$/.test(String(value)) ? Number(value) : value));
  const keys = values.map(sortKey);
  const tiers = values.map((value) => (isNumber(value) ? 0 : value === null ? 2 : 1));
  return rows.sort((a, b) => tiers[a] - tiers[b] || (descending ? -1 : 1) * compareKeys(keys[a], keys[b]) || a - b);
}
