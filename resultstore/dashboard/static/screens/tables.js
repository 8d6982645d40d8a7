// The rows of a logged table: one trial's, or those of several trials or steps joined by id, with the verdict on them.

import { Resource, unchanged } from "../data/resource.js";
import { button, complain, download, el, iconButton, labelled, leftOut, loading, notice, patch, Picker, place, searchBox, showValue, waiting } from "../dom.js";
import { Grid } from "../grid/grid.js";
import { layoutOf, withLayout } from "../grid/layout.js";
import { openRow } from "../grid/row_dialog.js";
import { Stretch } from "../grid/stretch.js";
import { lists } from "../state.js";
import { rowEntries, tableColumns } from "../tables/cells.js";
import { counted, isNumber } from "../text.js";

/** @import {App} from "../app.js" */
/** @import {RowsWanted, Shelf, TablePage, Verdict} from "payloads" */
/** @import {Side} from "../tables/cells.js" */
/** @import {Listing} from "../trials/listing.js" */
/** @typedef {[string, number | null]} Chosen A trial's id, and a step or null for its last. */

const [MOST_SIDES, OFFERED, WRAPPED] = [8, 200, 4];
const FRESH = { score: "", find: "", rows: "", only: "", rowsort: "", rowsdown: false };

export class Tables {
  /** @type {Resource<Shelf[]>} */
  #shelves = new Resource(() => this.app.draw(), { lasting: true, sparing: true });
  /** @type {Resource<Verdict[]>} */
  #verdicts = new Resource(() => this.app.draw(), { sparing: true });
  /** @type {RowsWanted} */
  #asked = { key: "", sides: [] };
  /** @type {Side[]} */
  #sides = [];
  /** As first fitted, so that no column jumps while the rows scroll. */
  #fitted = { topic: "", widths: /** @type {number[]} */ ([]), wraps: false };
  /** @type {unknown[]} */
  #drawnFrom = [];
  #chips = el("div", { class: "bar sides" });
  #said = el("div", { class: "verdict", role: "status" });
  #count = el("span", { class: "push-away", role: "status" });
  #message = el("div");

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.grid = new Grid("Rows", {
      open: (row) => this.#open(row),
      sort: (rowsort, rowsdown) => app.set({ rowsort, rowsdown }),
      arrange: (changes) => app.set({ grids: withLayout(app.state, `table:${this.#asked.key}`, changes) }, Boolean(changes.widths)),
      scrolled: () => this.#again(),
    });
    /** @type {Stretch<TablePage>} */
    this.rows = new Stretch(this.grid, () => this.#again());
    this.key = new Picker("Table", (table) => app.set({ table, ...FRESH }));
    this.adder = new Picker("Compare with", (side) => this.#choose([...this.#asked.sides, JSON.parse(side)]));
    this.find = searchBox("Search rows", (find) => app.set({ find }, true));
    // The first search reads all of a table's text, which can begin while the words are typed.
    this.find.addEventListener("focus", () => app.source.tableRows({ ...this.#asked, search: "\uffff", count: 1 }).catch(() => {}));
    this.where = searchBox("Filter rows", (rows) => app.set({ rows }, true), "Filter: correct = 0 and loss > 1");
    this.only = new Picker("Which rows", (only) => app.set({ only }));
    this.score = new Picker("Compared column", (score) => app.set({ score }));
    this.scoring = labelled("score", this.score.node);
    this.lines = new Picker("Lines in a row", (lines) => app.set({ lines: Number(lines) }));
    const save = app.server && button("CSV", () => waiting("Writing the CSV…", this.#save()).catch(complain), { title: "Save all rows that are listed" });
    this.content = [
      el("div", { class: "bar tools" }, this.key.node, this.#chips, this.adder.node, this.scoring),
      this.#said,
      el("div", { class: "bar tools finding" }, this.find, app.server && this.where, this.only.node, this.#count, this.lines.node, save),
      this.grid.node,
    ];
    this.node = el("div", { class: "screen tables" });
    new ResizeObserver(() => requestAnimationFrame(() => this.#again())).observe(this.node);
  }

  #again() {
    if (this.app.listing && this.node.isConnected) this.show(this.app.listing);
  }

  /** @param {Chosen[]} sides */
  #choose(sides) {
    this.app.set({ sides: sides.map((side) => JSON.stringify(side)) });
  }

  /** Those that were chosen here, else the selected trials, else the first that is shown. @param {Shelf} shelf @param {Listing} listing @returns {Chosen[]} */
  #sidesOf({ key, trials }, listing) {
    const chosen = lists(this.app.state.sides).map(([id, step]) => /** @type {Chosen} */ ([String(id), isNumber(step) ? step : null]));
    if (chosen.length) return chosen.slice(0, MOST_SIDES);
    const { report, state } = this.app;
    const selected = trials.filter(listing.isSelected).sort((a, b) => Number(b.id === state.baseline) - Number(a.id === state.baseline));
    const held = report?.tables.views.findLast((view) => view.key === key && view.sides.every(([id]) => selected.some((one) => one.id === id)));
    return held?.sides ?? (selected.length && !report ? selected : trials.slice(0, 1)).slice(0, MOST_SIDES).map(({ id }) => [id, null]);
  }

  /** @param {Listing} listing */
  show(listing) {
    const { app, rows } = this;
    const { state, source } = app;
    this.#shelves.want({ ...app.view, count: OFFERED }, app.version, (asked) => source.shelves(asked));
    const shelves = this.#shelves.value?.filter(({ kind }) => kind === "table");
    const shelf = shelves?.find(({ key }) => key === state.table) ?? shelves?.find(({ having }) => having) ?? shelves?.[0];
    const sides = shelf ? this.#sidesOf(shelf, listing) : [];
    patch(this.#message, [!sides.length && this.#absence(shelves), leftOut(app.report?.tables.notes)]);
    place(this.node, [...(sides.length ? this.content : []), this.#message]);
    if (!shelf || !sides.length) return;

    const { key } = shelf;
    const choice = { key, sides, score: state.score };
    const only = ["differing", "higher", "lower"].includes(state.only) ? state.only : "";
    this.#asked = { ...choice, where: state.rows, search: state.find, only, sort: state.rowsort, descending: state.rowsdown };
    const known = sides.map(([id]) => shelf.trials.find((trial) => trial.id === id));
    const version = known.every(Boolean) ? [app.recoveries, ...known.map((trial) => trial?.revision)].join() : app.version;
    rows.follow(this.#asked, this.#asked, version, (asked) => source.tableRows(asked));
    // The rows come first.
    if (!sides[1]) this.#verdicts.forget();
    else if (!rows.busy) this.#verdicts.want(choice, version, (asked) => source.tableVerdicts(asked));
    showValue(this.find, state.find);
    showValue(this.where, state.rows);
    this.where.setAttribute("aria-invalid", String(Boolean(rows.error && state.rows)));
    this.key.show(
      (shelves ?? []).map((one) => [one.key, one.key]),
      key,
    );
    this.#showSaid();
    const page = rows.value;
    const basis = [page, rows.busy, shelf, listing, state.grids, state.lines, this.node.clientWidth];
    if (unchanged(basis, this.#drawnFrom)) return;
    this.#drawnFrom = basis;
    patch(this.#count, [
      rows.busy ? "Reading…" : page && (page.count < page.total ? `${page.count.toLocaleString("en")} of ` : "") + counted(page.total, "row"),
    ]);
    if (rows.busy) return;
    this.#sides = sides.map((_, at) => {
      const [trial, step] = [known[at], page?.sides[at]?.step];
      const name = trial?.name ?? "a trial that is not listed";
      return { name: sides.filter(([id]) => id === sides[at][0])[1] ? `${name} @${step}` : name, color: trial ? listing.color(trial) : "var(--muted)" };
    });
    this.#showControls(shelf, sides, page);
    if (page) this.#showRows(page);
    else this.grid.show({ columns: [], count: 0 });
  }

  /** @param {Shelf[] | undefined} shelves */
  #absence(shelves) {
    if (!shelves) return this.#shelves.error ? notice("The tables cannot be shown", this.#shelves.error) : loading();
    if (shelves.length) return notice("No shown trial has a table", "Show or select a trial that has one.");
    const example = el("pre", {}, 'log.add_rows("samples", [{"id": 1, "prompt": p, "answer": a, "correct": True}])');
    return this.app.report ? notice("No tables in this experiment") : notice("No tables yet", "Log a row for each example, and they appear here:", example);
  }

  /** @param {Shelf} shelf @param {Chosen[]} sides @param {TablePage | undefined} page */
  #showControls(shelf, sides, page) {
    const { state, report } = this.app;
    /** @type {[string, string][]} */
    const trials = shelf.trials.map(({ id, name }) => [id, name]);
    const chips = sides.map(([id, step], at) => {
      const change = (/** @type {Chosen} */ side) => this.#choose(this.#asked.sides.with(at, side));
      const steps = report ? [] : (page?.sides[at]?.steps ?? []);
      const named = trials.some(([one]) => one === id) ? trials : [...trials, /** @type {[string, string]} */ ([id, this.#sides[at].name])];
      const trial = new Picker(`Trial ${at + 1}`, (other) => change([other, null])).show(named, id);
      const last = `last step${steps.length ? ` (${steps.at(-1)})` : ""}`;
      const when = new Picker(`Step of trial ${at + 1}`, (other) => change([this.#asked.sides[at][0], other ? Number(other) : null]));
      when.show([["", last], ...steps.map((one) => /** @type {[string, string]} */ ([String(one), `step ${one}`]))], String(step ?? ""));
      const remove = sides[1] && iconButton("close", `Remove trial ${at + 1}`, () => this.#choose(this.#asked.sides.toSpliced(at, 1)));
      return el("div", { style: `--color: ${this.#sides[at].color}`, "data-side": JSON.stringify([id, step]) }, trial, steps.length > 1 && when.node, remove);
    });
    const focused = this.#chips.contains(document.activeElement) && document.activeElement?.ariaLabel;
    patch(this.#chips, chips);
    if (focused) [...this.#chips.querySelectorAll("select")].find(({ ariaLabel }) => ariaLabel === focused)?.focus();

    const [[first], earlier] = [sides[0], report ? undefined : page?.sides[0].steps.findLast((step) => step < (page.sides[0].step ?? 0))];
    const pairs = report?.tables.views
      .filter((view) => view.key === shelf.key && !sides[1] && view.sides[1] && view.sides[0][0] === first)
      .map((view) => view.sides[1][0]);
    const others = trials
      .filter(([id]) => !sides.some(([one]) => one === id) && (pairs?.includes(id) ?? true))
      .map(([id, name]) => [JSON.stringify([id, null]), name]);
    const options = /** @type {[string, string][]} */ ([...(earlier === undefined ? [] : [[JSON.stringify([first, earlier]), "an earlier step"]]), ...others]);
    this.adder.show([["", "Compare with…"], ...options], "").hidden = !options.length || sides.length >= MOST_SIDES;
    const directions = sides.length === 2 && page?.score ? { higher: `${this.#sides[1].name} is higher`, lower: `${this.#sides[1].name} is lower` } : {};
    this.only.show(Object.entries({ "": "all rows", differing: "rows that differ", ...directions }), this.#asked.only ?? "").hidden = !sides[1];
    this.score.show(
      (page?.scores ?? []).map((name) => [name, name]),
      page?.score ?? state.score,
    ).disabled = Boolean(report);
    this.scoring.hidden = !sides[1] || !page?.score;
  }

  /** @param {TablePage} page */
  #showRows(page) {
    const { state, source } = this.app;
    const room = this.node.clientWidth - 12;
    const { columns, wraps } = tableColumns(source, page, this.#sides, (row) => this.rows.at(row), room);
    const topic = JSON.stringify([this.#asked.key, page.columns, this.#sides, room]);
    if (this.#fitted.topic !== topic) this.#fitted = { topic: page.rows.length ? topic : "", widths: columns.map(({ width }) => width), wraps };
    const { widths } = this.#fitted;
    columns.forEach((column, at) => (column.width = widths[at] = column.look ? Math.max(widths[at], column.width) : widths[at]));
    const lines = Math.min(Math.floor(state.lines), 40) || (this.#fitted.wraps ? WRAPPED : 1);
    this.lines.show(
      [1, 2, WRAPPED, 8, 16].map((count) => [String(count), counted(count, "line")]),
      String(lines),
    );
    this.grid.show({
      columns,
      count: page.count,
      lines,
      layout: layoutOf(state, `table:${this.#asked.key}`),
      sorted: { id: state.rowsort, descending: state.rowsdown },
    });
  }

  #showSaid() {
    const { value, busy, error } = this.#verdicts;
    const isJoined = this.#asked.sides.length > 1;
    const verdicts = isJoined && !busy ? (value ?? []) : [];
    const notes = new Set([...(this.rows.value?.notes ?? []), ...verdicts.flatMap(({ lines, notes: own, problem }) => [...lines.slice(1), ...own, problem])]);
    const problem = !this.app.outage && (this.rows.error || (isJoined && error));
    patch(this.#said, [
      ...verdicts.map(({ lines }) => lines[0] && el("p", {}, lines[0])),
      isJoined && busy && !problem && el("p", { class: "note" }, "Testing the difference…"),
      [...notes].some(Boolean) && el("p", { class: "note" }, [...notes].filter(Boolean).join(" ")),
      problem && el("p", { class: "problem" }, problem),
    ]);
  }

  /** @param {number} row */
  #open(row) {
    const [{ source }, asked, sides] = [this.app, this.#asked, this.#sides];
    openRow(row, this.rows.value?.count ?? 0, async (first) => {
      const page = await source.tableRows({ ...asked, first, count: 1, whole: true });
      return { title: asked.key, entries: page.rows.length ? rowEntries(source, page, sides, asked.key) : [] };
    });
  }

  async #save() {
    const answer = await this.app.server?.post("page/table_file", { ...this.#asked, columns: this.grid.columns.map(({ id }) => id) });
    if (answer) download(`${this.#asked.key} ${this.#sides.map(({ name }) => name).join(" ")}.csv`, await answer.blob());
  }
}
