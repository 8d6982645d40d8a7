// A read-only query, as a table, a chart or CSV.

import { Card } from "../charts/card.js";
import { colorOf } from "../charts/colors.js";
import { linePicture } from "../charts/lines.js";
import { Resource, unchanged } from "../data/resource.js";
import { button, complain, download, el, labelled, loading, patch, Picker, place, waiting } from "../dom.js";
import { Grid } from "../grid/grid.js";
import { layoutOf, withLayout } from "../grid/layout.js";
import { openRow } from "../grid/row_dialog.js";
import { lists } from "../state.js";
import { counted, format, isNumber, sorted, width } from "../text.js";

/** @import {App} from "../app.js" */
/** @import {Server} from "../data/server.js" */
/** @import {Cell} from "payloads" */
/** @typedef {{columns: string[], rows: Cell[][], more: boolean}} Rows */

const EXAMPLE = "SELECT experiment, trial, status, last_step FROM trials ORDER BY started_at DESC";
const [MOST_LINES, IN_A_CELL, GRID] = [100, 400, "sql"];

export class Sql {
  /** @type {Resource<Rows>} */
  #rows = new Resource(() => this.app.draw());
  /** @type {Resource<[string, string[]][]>} */
  #schema = new Resource(() => this.app.draw());
  #grid = new Grid("Rows", {
    open: (row) => this.#open(row),
    sort: (id, descending) => ((this.#sorted = { id, descending }), this.show()),
    arrange: (changes) => this.app.set({ grids: withLayout(this.app.state, GRID, changes) }, Boolean(changes.widths)),
  });
  #sorted = { id: "", descending: false };
  /** The rows as they are sorted. @type {Cell[][]} */
  #shown = [];
  /** That of the query that runs. */
  #ticket = "";
  #views = el("div", { class: "views" });
  #status = el("div", { class: "push-away", role: "status" });
  #result = el("div", { class: "result" });
  #runs = 0;
  /** @type {string | undefined} */
  #query;
  /** @type {unknown[]} */
  #drawnFrom = [];

  /** @param {App} app @param {Server} server */
  constructor(app, server) {
    this.app = app;
    this.server = server;
    const onkeydown = (/** @type {KeyboardEvent} */ event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && this.#run(this.editor.value);
    this.editor = el("textarea", { "aria-label": "Query", spellcheck: "false", rows: 5, onkeydown });
    this.chart = button("Chart", () => app.set({ plot: app.state.plot ? "" : JSON.stringify(this.#axes()) }));
    this.save = button("Save as CSV", () => waiting("Writing the CSV…", this.#saveCsv()).catch(complain));
    this.cancel = button("Cancel", () => this.#cancel());
    this.pickers = ["x", "y", "lines"].map((label, at) => new Picker(label, (column) => app.set({ plot: JSON.stringify(this.#axes().with(at, column)) })));
    this.axes = el("div", { class: "bar" }, ...this.pickers.map(({ node }) => labelled(node.getAttribute("aria-label") ?? "", node)));
    const run = button("Run", () => this.#run(this.editor.value), { class: "primary", title: "Ctrl+Enter" });
    const bar = el("div", { class: "bar" }, run, this.cancel, this.#status, this.axes, this.chart, this.save);
    this.node = el("div", { class: "screen sql" }, el("div", { class: "query" }, this.editor, bar, this.#result), this.#views);
  }

  /** @param {string} query */
  #run(query) {
    this.#cancel();
    this.#runs++;
    this.#sorted = { id: "", descending: false };
    this.app.set({ query, grids: query === this.#query ? this.app.state.grids : withLayout(this.app.state, GRID, null) });
    this.app.draw();
  }

  #cancel() {
    if (this.#ticket) this.server.ask("page/cancel", { ticket: this.#ticket }).catch(complain);
  }

  /** @param {string} query */
  #ask(query) {
    this.#ticket = crypto.getRandomValues(new Uint32Array(4)).join("-");
    return this.server.ask("sql", { query, ticket: this.#ticket }).finally(() => (this.#ticket = ""));
  }

  /** @param {number} first */
  #open(first) {
    const [columns, rows] = [this.#rows.value?.columns ?? [], this.#shown];
    const entry = (/** @type {Cell} */ value, /** @type {number} */ at) => ({
      name: columns[at],
      parts: [{ content: [format(value ?? "NULL", 17)], text: format(value, 17) }],
    });
    openRow(first, rows.length, async (row) => ({ title: "Row", entries: rows[row].map(entry) }));
  }

  /** From the server, as the cells on the page are cut and rounded. */
  async #saveCsv() {
    download("query.csv", await (await this.server.post("sql", { query: this.#query, format: "csv" })).blob());
  }

  /** The columns for x, y and what tells lines apart: those chosen, if the rows have them. */
  #axes() {
    const { columns = [], rows = [] } = this.#rows.value ?? {};
    const numeric = columns.filter((_, at) => rows.some((row) => isNumber(row[at])));
    const x = numeric.find((name) => name === "step") ?? numeric[0] ?? "";
    const guessed = [x, numeric.findLast((name) => name !== x) ?? x, columns.find((name) => name === "trial") ?? ""];
    const [chosen = []] = lists([this.app.state.plot]);
    return guessed.map((guess, at) => (chosen[at] === "" || columns.includes(chosen[at]) ? String(chosen[at]) : guess));
  }

  show() {
    const { app, server } = this;
    const query = app.state.query || EXAMPLE;
    if (this.#query !== (this.#query = query)) this.editor.value = query;
    this.#rows.want([query, this.#runs], "", () => this.#ask(query));
    this.#schema.want(app.chosen, String(app.recoveries), (asked) => server.ask("schema", asked));
    const { value, busy, error } = this.#rows;
    const basis = [value, busy, error, app.state.plot, this.#schema.value, app.state.grids, this.#sorted];
    if (unchanged(basis, this.#drawnFrom)) return;
    if (this.#drawnFrom[4] !== this.#schema.value) this.#showViews();
    this.#drawnFrom = basis;
    const rows = busy ? undefined : value;
    this.chart.setAttribute("aria-pressed", String(Boolean(app.state.plot)));
    this.chart.disabled = this.save.disabled = !rows;
    this.cancel.hidden = !busy;
    this.axes.hidden = !rows || !app.state.plot;
    patch(this.#status, [
      rows && (rows.more ? `Only the first ${counted(rows.rows.length, "row")}. \`resultstore sql\` has no limit.` : counted(rows.rows.length, "row")),
    ]);
    if (!rows) return place(this.#result, [busy ? loading() : el("p", { class: "problem", role: "alert" }, error)]);
    place(this.#result, [app.state.plot ? this.#plotted(rows) : this.#grid.node]);
    const columns = rows.columns.map((name, at) => ({
      id: String(at),
      label: name,
      title: name,
      // To sort only the first rows would mislead.
      sortable: !rows.more,
      look: rows.rows.some((row) => isNumber(row[at])) ? "number" : "",
      width: Math.min(Math.max(width(name, 14) + 8, ...rows.rows.slice(0, 100).map((row) => width(format(row[at], 8).slice(0, 100), 12.5))), 420) + 20,
      cell: (/** @type {number} */ row) => format(this.#shown[row][at], 8).slice(0, IN_A_CELL),
    }));
    const { id, descending } = this.#sorted;
    this.#shown = sorted([...rows.rows.keys()], id ? { values: rows.rows.map((row) => row[Number(id)]) } : undefined, descending).map((row) => rows.rows[row]);
    this.#grid.show({ columns, count: rows.rows.length, layout: layoutOf(app.state, GRID), sorted: this.#sorted });
  }

  #showViews() {
    const views = (this.#schema.value ?? []).map(([name, columns]) => {
      const query = `SELECT * FROM "${name.replaceAll('"', '""')}" LIMIT 100`;
      return el(
        "div",
        {},
        button(name, () => this.#run(query), { class: "link" }),
        el("p", { class: "note" }, columns.slice(0, 40).join(", ") + (columns[40] ? ", …" : "")),
      );
    });
    place(this.#views, [el("h2", {}, "Views"), ...views]);
  }

  /** @param {Rows} found */
  #plotted({ columns, rows }) {
    const names = this.#axes();
    const [x, y, by] = names.map((name) => columns.indexOf(name));
    this.pickers.forEach((picker, at) => picker.show([["", "none"], ...columns.map((name) => /** @type {[string, string]} */ ([name, name]))], names[at]));
    const placed = rows.filter((row) => isNumber(row[x])).sort((a, b) => Number(a[x]) - Number(b[x]));
    const groups = [...Map.groupBy(placed, (row) => (by < 0 ? names[1] : format(row[by], 8)))];
    const lines = groups
      .slice(0, MOST_LINES)
      .map(([label, some], at) => ({ label, color: colorOf(at + 1), x: some.map((row) => Number(row[x])), y: some.map((row) => Number(row[y] ?? NaN)) }));
    const notes = [
      placed.length < rows.length ? `No ${names[0]} in ${counted(rows.length - placed.length, "row")}.` : "",
      groups.length > lines.length ? `Only the first ${lines.length} of ${counted(groups.length, "line")}.` : "",
    ];
    const card = new Card(names[1] || "Chart");
    card.node.classList.add("large");
    card.show(lines.length && y >= 0 ? { ...linePicture(lines, { axis: names[0] }), notes } : "Choose a column of numbers for x, and one for y.");
    return card.node;
  }
}
