// A report's list of trials. It has no server, so this filters, sorts and groups by the rules of dashboard/listing.

import { lists } from "../state.js";
import { digitsFor, format, isNumber, sorted } from "../text.js";
import { field, isDefinition } from "../trials/fields.js";
import { search } from "./report_search.js";

/** @import {Leaderboard, Listing, ListRows, Part, Row, Rows} from "payloads" */
/** @import {Column} from "../trials/fields.js" */
/** @typedef {{label: string, number: number, rows: number[]}} Group */

const [MOST_LINES, SIDE_BY_SIDE, MOST_SELECTED] = [2000, 12, 50];

/** @param {Leaderboard} board @param {number} row @returns {[string, string][]} */
const labels = ({ columns }, row) =>
  columns
    .filter(({ kind, name, values }) => kind === "tag" && values[row] !== null && !isDefinition(name) && !["objective", "note", "notes"].includes(name))
    .map(({ name, values }) => [name, String(values[row])]);

/** @param {Leaderboard} board @returns {Column[]} */
export function columnsOf(board) {
  const { trials, experiments, columns, constants } = board;
  const { name, status, rank, step, started, duration, parent } = trials;
  const tags = name.map(
    (_, row) =>
      labels(board, row)
        .map(([key, value]) => (value ? `${key}=${value}` : key))
        .join(", ") || null,
  );
  const own = { name, status, rank, step, started, duration, parent, tags, experiment: trials.experiment.map((place) => experiments[place]) };
  return [
    ...Object.entries(own).map(([key, values]) => ({ ...field("trial", key), values })),
    ...columns.map(({ kind, name: key, basis, values }) => ({ ...field(kind, key, basis), values })),
    ...constants.map(([key, value]) => ({ ...field("config", key), values: name.map(() => value) })),
  ];
}

/** Trials are known by their rows in the board. */
export class ReportListing {
  /** @type {Map<number, Group>} */
  #groupOf = new Map();

  /** @param {Part} part @param {Column[]} columns @param {ListRows} asked */
  constructor(part, columns, asked) {
    const { board, counting } = part;
    const { id, experiment } = board.trials;
    const { experiment: wanted = [], where = "", brushes = [], exceptions = [], selected = [], hidden = false, descending = false } = asked;
    this.part = part;
    this.columns = columns;
    this.asked = asked;
    this.ids = id;
    this.score = columns.find(({ kind }) => kind === "result");
    this.experiments = board.experiments.filter((name) => !wanted.length || wanted.includes(name));
    this.every = [...id.keys()].filter((row) => this.experiments.includes(board.experiments[experiment[row]]));
    this.filter = where ? search(columns, new Map(board.diverged), where) : null;
    this.passing = this.every.filter((row) => this.filter?.passes(row) ?? true);
    this.brushes = lists(brushes).flatMap(([name, kind, ...held]) => this.#named([name]).map((column) => ({ column, kind, held })));
    this.sorted = this.#named([asked.sort]).at(0);
    const passes = (/** @type {number} */ row) =>
      this.brushes.every(({ column: { values }, kind, held }) =>
        kind === "range" ? isNumber(values[row]) && values[row] >= held[0] && values[row] <= held[1] : held.includes(values[row]),
      );
    this.listed = sorted(this.passing.filter(passes), this.sorted, descending);
    const [except, named] = [new Set(exceptions), new Set(selected)];
    this.isShown = (/** @type {number} */ row) => except.has(id[row]) === hidden;
    this.shown = this.listed.filter(this.isShown);
    this.selected = asked.all_up_to ? this.listed.filter((row) => !named.has(id[row])) : [...named].map((one) => id.indexOf(one)).filter((row) => row >= 0);
    /** For each trial that can count in a mean: its seed, and its place among that seed's runs. */
    this.runs = new Map(counting.runs.flatMap((ids, seed) => ids.map((one, place) => [one, { seed, place }])));
    /** @type {Group[] | null} */
    this.groups = this.#grouped();
    this.wanted = this.groups
      ? this.groups.map(({ rows }) => this.#counted(rows.filter(this.isShown))).filter((rows) => rows.length)
      : this.shown.map((row) => [row]);
    this.subjects = this.wanted.slice(0, Math.min(asked.limit || 1, MOST_LINES));
    this.drawn = new Set(this.subjects.flat());
    this.isListed = new Set(this.listed);
    /** @type {(number | Group)[]} */
    this.items = this.groups?.flatMap((group) => [group, ...(this.#isFolded(group) ? [] : group.rows)]) ?? this.listed;
  }

  /** @returns {Listing} */
  listing() {
    const { board, catalog, counting } = this.part;
    const { every, asked } = this;
    const current = asked.trial ? this.ids.indexOf(asked.trial) : (this.listed[0] ?? -1);
    const statuses = [...Map.groupBy(every, (row) => board.trials.status[row])].map(([status, rows]) => [status, rows.length]);
    return {
      experiments: this.experiments,
      catalog,
      ranking: board.ranking,
      score: this.score?.id ?? "",
      axes: board.axes,
      notes: board.notes,
      counts: every.length < this.ids.length ? Object.fromEntries(statuses) : board.counts,
      total: every.length,
      newest: Math.max(0, ...board.trials.color),
      listed: this.listed.length,
      shown: this.shown.length,
      selected: this.selected.length,
      unlisted: this.selected.filter((row) => !this.isListed.has(row)).length,
      diverged: board.diverged.filter(([row]) => every.includes(row)).length,
      unscored: board.ranking?.mode ? every.filter((row) => board.trials.rank[row] === null).length : 0,
      grouped: Boolean(this.groups),
      seedless: Boolean(asked.group?.includes("seeds") && !counting.configs.length),
      unfinished: counting.unfinished,
      left_out: this.shown.length - this.wanted.flat().length,
      subjects: this.subjects.map((rows) => {
        const { name, line, color } = this.row(rows[0], []);
        return { label: this.groups ? line : name, line, color, ids: rows.map((row) => this.ids[row]), revision: 0 };
      }),
      wanted: this.wanted.length,
      running: 0,
      current: current < 0 ? null : this.row(current, []),
      problem: this.filter?.problem ?? "",
      choices: [],
    };
  }

  /** @returns {Rows} */
  rows() {
    const { trials, first = 0, count = 100, exactly, dropped = [] } = this.asked;
    const items = trials ? trials.map((id) => this.ids.indexOf(id)).filter((row) => row >= 0) : this.items;
    const columns = exactly ? this.#named(exactly) : this.#shownColumns().filter(({ id }) => !dropped.includes(id));
    const start = Math.min(first, Math.max(items.length - count, 0));
    return { ...this.#rowsOf(items.slice(start, start + count), columns), first: start, count: items.length };
  }

  points() {
    const { exactly } = this.asked;
    const varying = this.#named(this.part.catalog.varying.map((key) => `config/${key}`));
    return this.#rowsOf(this.passing, exactly ? this.#named(exactly) : [...this.#shownColumns().filter(({ kind }) => kind === "result"), ...varying]);
  }

  sideBySide() {
    const among = this.selected.length ? this.selected : this.shown;
    const baseline = [this.ids.indexOf(this.asked.baseline ?? "")].filter((row) => row >= 0);
    const rows = [...new Set([...baseline, ...among.slice(0, this.selected.length ? MOST_SELECTED : SIDE_BY_SIDE)])];
    const columns = this.columns.filter(({ kind, values }) => ["result", "config"].includes(kind) && rows.some((row) => values[row] !== null));
    return { ...this.#rowsOf(rows, this.#named(columns.map(({ id }) => id))), count: new Set([...baseline, ...among]).size };
  }

  /** @param {string[]} ends */
  members(ends) {
    const places = this.items.flatMap((item, at) => (ends.includes(isNumber(item) ? this.ids[item] : item.label) ? at : []));
    const items = ends.length ? this.items.slice(places[0], (places.at(-1) ?? -1) + 1) : this.items;
    return [...new Set(items.flatMap((item) => (isNumber(item) ? item : item.rows)))].map((row) => this.ids[row]);
  }

  /** @param {number} row @param {Column[]} columns @returns {Row} */
  row(row, columns) {
    const { board } = this.part;
    const { trials } = board;
    const group = this.#groupOf.get(row);
    return {
      id: trials.id[row],
      name: (board.experiments[1] ? `${board.experiments[trials.experiment[row]]}/` : "") + trials.name[row],
      line: group?.label ?? trials.id[row],
      color: group?.number ?? trials.color[row],
      cells: columns.map(({ values }) => values[row]),
      number: trials.color[row],
      status: trials.status[row],
      rank: trials.rank[row],
      step: trials.step[row],
      revision: 0,
      archived: board.archived.includes(row),
      diverged: board.diverged.find(([one]) => one === row)?.[1] ?? null,
      tags: labels(board, row),
      listed: this.isListed.has(row),
      drawn: this.drawn.has(row),
    };
  }

  /** @param {(string | undefined)[]} ids @returns {Column[]} */
  #named(ids) {
    return [...new Set(ids)].flatMap((id) => this.columns.find((column) => column.id === id) ?? []);
  }

  /** What the report was asked to give beside the score comes right after it. */
  #shownColumns() {
    const { added = [], sort } = this.asked;
    const reported = this.columns.filter(({ kind, basis }) => kind === "result" && basis !== "last");
    const asked = [this.score, ...reported, ...this.brushes.map(({ column }) => column)].map((column) => column?.id);
    return this.#named([...asked, ...added, ...this.part.catalog.defaults, sort === "trial/name" ? "" : sort]);
  }

  /** @param {(number | Group)[]} items @param {Column[]} columns @returns {Rows} */
  #rowsOf(items, columns) {
    const rows = items.map((item) => (isNumber(item) ? this.row(item, columns) : this.#groupRow(item, columns)));
    return { columns: columns.map(({ id, kind, name, basis }) => ({ id, kind, name, basis })), rows, first: 0, count: rows.length };
  }

  /** @param {Group} group @param {Column[]} columns @returns {Row} */
  #groupRow(group, columns) {
    const { label, number, rows } = group;
    const figures = columns.map((column) => {
      const { kind, values } = column;
      return kind === "result"
        ? this.#mean(rows, column)
        : { value: rows.every((row) => values[row] === values[rows[0]]) ? values[rows[0]] : null, count: null };
    });
    const [shown, selected] = [rows.filter(this.isShown).length, rows.filter((row) => this.selected.includes(row)).length];
    const counts = { size: rows.length, shown, selected, counted: figures.map(({ count }) => count), folded: this.#isFolded(group) };
    return { id: label, name: label, line: label, color: number, cells: figures.map(({ value }) => value), group: counts };
  }

  /** @param {Group} group */
  #isFolded({ label }) {
    return Boolean(this.asked.toggled?.includes(label)) !== Boolean(this.asked.folded);
  }

  /** Those that count in their mean: for each seed, the preferred run. @param {number[]} rows */
  #counted(rows) {
    const runs = rows.flatMap((row) => [this.runs.get(this.ids[row]) ?? []].flat().map((run) => ({ ...run, row })));
    return [...new Map(runs.sort((a, b) => b.place - a.place).map(({ seed, row }) => [seed, row])).values()];
  }

  /** @param {number[]} rows @param {Column} column */
  #mean(rows, { values }) {
    const numbers = this.#counted(rows)
      .map((row) => values[row])
      .filter(isNumber);
    return { value: numbers.length ? numbers.reduce((sum, one) => sum + one) / numbers.length : null, count: numbers.length };
  }

  #grouped() {
    const { board, counting } = this.part;
    const { trials, ranking } = board;
    const { group = [], descending = false } = this.asked;
    const columns = this.#named(group);
    const config = new Map(group.includes("seeds") ? counting.configs.flatMap(([label, ids]) => ids.map((id) => [id, label])) : []);
    if (!columns.length && !config.size) return null;
    const digits = columns.map(({ values }) => digitsFor(values));
    /** @type {Map<string, Group>} */
    const every = new Map();
    /** @type {Map<string, number>} */
    const seen = new Map();
    // In the order of their first trials, so that no filter changes a colour.
    for (const row of this.every.toSorted((a, b) => trials.color[a] - trials.color[b])) {
      const parts = columns.map(({ name, values }, at) => `${name}=${values[row] === null ? "(not set)" : format(values[row], digits[at])}`);
      const label = [...(config.size ? [config.get(trials.id[row]) ?? trials.name[row]] : []), ...parts].join(", ");
      const key = JSON.stringify([label, columns.map(({ values }) => values[row])]);
      const count = (seen.get(label) ?? 0) + Number(!every.has(key));
      const its = every.get(key) ?? { label: count > 1 ? `${label} (${count})` : label, number: every.size + 1, rows: [] };
      every.set(key, its);
      seen.set(label, count);
      this.#groupOf.set(row, its);
    }
    for (const row of this.listed) this.#groupOf.get(row)?.rows.push(row);
    const groups = [...new Set(this.listed.flatMap((row) => this.#groupOf.get(row) ?? []))];
    const by = this.sorted ?? (ranking?.mode ? this.score : undefined);
    if (by?.kind !== "result") return groups;
    const values = groups.map(({ rows }) => this.#mean(rows, by).value);
    const order = sorted([...groups.keys()], { values }, this.sorted ? descending : ranking?.mode === "max");
    const diverged = new Set(counting.diverged);
    const tiers = groups.map(({ rows }, at) => (values[at] === null ? 2 : Number(!this.sorted && rows.some((row) => diverged.has(trials.id[row])))));
    return order.sort((a, b) => tiers[a] - tiers[b]).map((place) => groups[place]);
  }
}
