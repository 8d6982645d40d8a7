// The list of trials, with its filter, ranking and grouping: the whole of the Trials screen, and beside the others.

import { Card } from "../charts/card.js";
import { unchanged } from "../data/resource.js";
import { button, complain, copy, download, el, iconButton, menu, patch, Picker, waiting } from "../dom.js";
import { Grid } from "../grid/grid.js";
import { layoutOf, withLayout } from "../grid/layout.js";
import { openRow } from "../grid/row_dialog.js";
import { Stretch } from "../grid/stretch.js";
import { toggled } from "../state.js";
import { clock, counted, csv, format, isNumber } from "../text.js";
import { chooseColor, SelectionBar, selectTrials, showTrials } from "./choosing.js";
import { chooseColumns, GRID, NAME, trialColumns } from "./columns.js";
import { editTrial } from "./editor.js";
import { fieldOf, isDefinition, titleOf } from "./fields.js";
import { brushesOf, brushText, filterColumn, Filters, setBrushes } from "./filters.js";

/** @import {App} from "../app.js" */
/** @import {Cell, Field, Row, Rows} from "payloads" */
/** @import {Listing} from "./listing.js" */

// Up to this many, selecting all names each trial, so that the selection outlives the filter.
const FEW = 100;
const EVERY_ROW = 1e9;
const GROUPABLE = /^(config\/|tag\/|trial\/(status|experiment|parent)$)/;

/** @param {Field} field @param {Cell} value */
const inFull = ({ id }, value) => (id === "trial/started" && isNumber(value) ? clock(value) : value);
/** @param {Field} field */
const fullTitle = (field) => (field.id === "trial/duration" ? "duration (s)" : field.kind === "result" ? titleOf(field) : field.id.replace(/^trial\//, ""));

export class Panel {
  /** @type {unknown[]} */
  #drawnFrom = [];
  /** The row of the last click on a box, for a range with Shift. */
  #anchor = "";
  /** @type {Map<string, number>} */
  #widths = new Map();
  #topic = "";
  #notes = el("div");
  #chips = el("div", { class: "chips" });
  #summary = el("div", { class: "summary" });

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.grid = new Grid("Trials", {
      act: (action, place, event) => this.#act(action, place, event).catch(complain),
      open: (place) => this.#open(place),
      sort: (sort, descending) => app.set({ sort, descending }),
      arrange: (changes) => app.set({ grids: withLayout(app.state, GRID, changes) }, Boolean(changes.widths)),
      offer: (id) => [
        !["trial/started", "trial/tags", NAME].includes(id) && button("Filter…", () => filterColumn(app, fieldOf(id))),
        GROUPABLE.test(id) && !app.state.group.includes(id) && button("Group by this", () => app.set({ group: [...app.state.group, id] })),
      ],
      scrolled: () => this.ask(),
    });
    /** @type {Stretch<Rows>} */
    this.rows = new Stretch(this.grid, () => this.#again());
    this.filters = new Filters(app);
    this.selection = new SelectionBar(app);
    this.group = new Picker("Group by", (id) => app.set({ group: [...app.state.group, id] }));
    this.metric = new Picker("Rank by", (metric) => app.set({ metric, mode: "", sort: "" }));
    this.mode = new Picker("Which is better", (mode) => app.set({ mode }));
    this.scope = new Picker("Score", (scope) => app.set({ scope }));
    this.unfinished = button("unfinished trials", () => app.set({ unfinished: app.listing?.found.unfinished ? "0" : "1" }));
    this.counting = el("div", { class: "bar ranking" }, el("span", {}, "Means count"), this.unfinished);
    const more = iconButton("more", "More for the list", ({ currentTarget }) => this.#openMenu(currentTarget));
    const { box, offers, column, problem } = this.filters;
    const controls = [
      el("div", { class: "bar finding" }, box, offers, column.node, this.group.node, more),
      app.server && el("div", { class: "bar ranking" }, el("span", {}, "Rank by"), this.scope.node, this.metric.node, this.mode.node),
      app.server && this.counting,
      el("div", { class: "bar whole" }, ...this.#wholeActions()),
    ];
    const problems = el("div", { class: "problems", role: "status" }, problem, this.#notes);
    this.node = el(
      "aside",
      { "aria-label": "Trials" },
      el("div", { class: "controls" }, ...controls),
      problems,
      this.#chips,
      this.grid.node,
      this.selection.node,
      this.#summary,
    );
    this.grid.node.addEventListener("pointerover", (event) => Card.share({ subject: this.rows.at(Grid.rowOf(event))?.line }));
    this.grid.node.addEventListener("pointerleave", () => Card.share(null));
    new ResizeObserver(() => requestAnimationFrame(() => this.#again())).observe(this.node);
  }

  #again() {
    this.ask();
    if (this.app.listing && !this.node.hidden) this.show(this.app.listing);
  }

  /** For the rows in view, which need not wait for the rest of the listing. */
  ask() {
    const { app } = this;
    const { state, source, filtered } = app;
    if (!app.store?.experiments.length) return;
    const question = { ...app.view, added: state.columns, dropped: layoutOf(state, GRID).hidden };
    this.rows.follow(question, [filtered, state.sort, state.descending, state.group], app.version, (asked) => source.rows(asked));
  }

  /** @param {Listing} listing */
  show(listing) {
    const { state, averages } = this.app;
    const { value, error, busy } = this.rows;
    const across = this.node.clientWidth;
    this.filters.show(listing);
    this.counting.hidden = !averages;
    this.unfinished.setAttribute("aria-pressed", String(listing.found.unfinished));
    const basis = [listing, value, error, state.trial, state.screen, state.grids, state.group, state.brushes, across];
    if (unchanged(basis, this.#drawnFrom)) return;
    // With the rows about to come, and no box to tick meanwhile, the grid is drawn once and not twice.
    const waits = busy && this.#drawnFrom[0] !== listing && listing.basis === /** @type {Listing | undefined} */ (this.#drawnFrom[0])?.basis;
    this.#showControls(listing);
    this.#showTerms(listing);
    this.#showSummary(listing);
    this.selection.show(listing);
    if (waits) return;
    this.#drawnFrom = basis;
    if (!busy && this.#topic !== (this.#topic = JSON.stringify([listing.found.experiments, listing.found.grouped, across]))) this.#widths.clear();
    /** @param {number} place */
    const look = (place) => {
      const row = this.rows.at(place);
      if (!row || row.group) return row ? "group" : "";
      const isCurrent = state.screen === "trial" && row.id === listing.found.current?.id;
      return `${isCurrent || listing.isSelected(row) ? "current" : ""} ${listing.isShown(row.id) && !row.archived ? "" : "muted"}`;
    };
    const room = Math.floor(Math.max(across * (across >= 700 ? 0.3 : listing.found.grouped ? 0.6 : 0.52), 130));
    const columns = value ? trialColumns(listing, value, (place) => this.rows.at(place), room, this.#widths) : [];
    this.grid.show({ columns, count: value?.count ?? 0, look, layout: layoutOf(state, GRID), sorted: { id: state.sort, descending: state.descending } });
  }

  /** @param {Listing} listing */
  #showControls({ found: { ranking, catalog, experiments }, keys }) {
    /** @type {[string, string][]} */
    const groupings = [["seeds", "all but the seed"]];
    for (const name of catalog.varying) groupings.push([`config/${name}`, name]);
    for (const name of catalog.tags) if (!isDefinition(name)) groupings.push([`tag/${name}`, `tag/${name}`]);
    for (const name of experiments[1] ? ["status", "experiment"] : ["status"]) groupings.push([`trial/${name}`, name]);
    this.group.show([["", "Group"], ...groupings.filter(([id]) => !this.app.state.group.includes(id))], "");
    this.metric.show(
      keys.map((key) => [key, key]),
      ranking?.metric ?? "",
    );
    this.mode.show([...(ranking?.mode ? [] : [/** @type {[string, string]} */ (["", "order?"])]), ["min", "lowest"], ["max", "highest"]], ranking?.mode ?? "");
    this.scope.show(Object.entries({ last: "last", best: "best", avg: "mean", "last-5-avg": "last 5" }), ranking?.scope ?? "last");
    this.scope.node.disabled = !ranking?.mode;
    this.metric.node.disabled = this.mode.node.disabled = !ranking;
  }

  /** @param {Listing} listing */
  #showTerms({ found }) {
    const { app } = this;
    const notes = [...found.notes, !app.outage && this.rows.error, found.seedless && "No two trials differ only in a config key that is named like a seed."];
    patch(
      this.#notes,
      notes.map((note) => note && el("p", {}, note)),
    );
    const chip = (/** @type {string} */ text, /** @type {() => void} */ remove) => button(text, remove, { title: "Remove", "aria-label": `Remove ${text}` });
    const ungroup = (/** @type {string} */ id) => app.set({ group: toggled(app.state.group, id), toggled: [] });
    patch(this.#chips, [
      ...app.state.group.map((id) => chip(`grouped by ${id === "seeds" ? "all but the seed" : id.replace(/^(config|trial)\//, "")}`, () => ungroup(id))),
      ...brushesOf(app.state.brushes).map((brush) => chip(brushText(brush), () => setBrushes(app, [[brush.field, null]]))),
      app.state.archived && chip("with archived trials", () => app.set({ archived: false })),
      found.grouped && button(app.state.closed ? "Unfold all" : "Fold all", () => app.set({ closed: !app.state.closed, toggled: [] }), { class: "link" }),
    ]);
  }

  /** @param {Listing} listing */
  #showSummary({ found: { total, listed, shown, counts, diverged, unscored, left_out: leftOut, ranking } }) {
    const number = (/** @type {number} */ count, /** @type {string} */ words, look = "") =>
      count > 0 && el("span", { class: look }, `${count.toLocaleString("en")} ${words}`);
    const statuses = Object.entries(counts).map(([status, count]) => number(count, status.toLowerCase(), `status ${status}`));
    const all = el("b", {}, (listed < total ? `${listed.toLocaleString("en")} of ` : "") + counted(total, "trial"));
    patch(this.#summary, [
      el("p", {}, all, number(listed - shown, "hidden"), ...statuses, number(diverged, "diverged", "problem")),
      unscored > 0 && el("p", {}, `No score for ${counted(unscored, "trial")}.`),
      leftOut > 0 && el("p", {}, `In no mean, as unfinished or run again: ${counted(leftOut, "trial")}, with a faint colour.`),
      ranking && (this.app.report || !ranking.mode) && el("p", {}, ranking.text),
    ]);
  }

  /** @param {string} action @param {number} place @param {MouseEvent} event */
  async #act(action, place, event) {
    const { app } = this;
    const { listing, state } = app;
    const row = this.rows.at(place);
    const members = (/** @type {string[]} */ ...ends) => app.source.members({ ...app.view, ends });
    if (!listing) return;
    const { listed, shown } = listing.found;
    const selected = listing.found.selected - listing.found.unlisted;
    if (place < 0 && action === "toggle") return app.set({ hidden: shown === listed, except: [] });
    if (place < 0 && (selected >= listed || listed > FEW)) return app.set({ all: selected < listed ? listing.found.newest : 0, selected: [], sides: [] });
    if (place < 0) return selectTrials(app, await members(), true);
    if (!row) return;
    if (action === "open") return app.set({ screen: "trial", trial: row.id });
    if (action === "fold") return app.set({ toggled: toggled(state.toggled, row.id) });
    const own = async () => (row.group ? members(row.id) : [row.id]);
    if (action === "menu") return this.#openRowMenu(row, listing, own, /** @type {HTMLElement} */ (event.target));
    const ids = await (event.shiftKey ? members(this.#anchor, row.id) : own());
    this.#anchor = row.id;
    if (action === "select") return selectTrials(app, ids, row.group ? row.group.selected < row.group.size : !listing.isSelected(row));
    if (event.altKey) return app.set({ hidden: true, except: ids });
    showTrials(app, ids, row.group ? row.group.shown < row.group.size : !listing.isShown(row.id));
  }

  /** @param {Row} row @param {Listing} listing @param {() => Promise<string[]>} members @param {HTMLElement} anchor */
  #openRowMenu(row, listing, members, anchor) {
    const { app } = this;
    menu(
      anchor,
      button(`Show only this ${row.group ? "group" : "trial"}`, () => members().then((except) => app.set({ hidden: true, except }), complain)),
      button("Choose its colour…", () => chooseColor(app, row.line, listing.color(row), anchor)),
      !row.group && button("Pin as the baseline", () => app.set({ baseline: row.id, screen: "compare" })),
      !row.group && app.writable && button("Rename, note, tag or archive…", () => editTrial(app, row)),
    );
  }

  /** The ids of the columns as they are arranged. */
  get #shownColumns() {
    return this.grid.columns.filter(({ fixed }) => !fixed).map(({ id }) => id);
  }

  /** @param {number} place */
  #open(place) {
    const asked = { ...this.app.view, exactly: this.#shownColumns, whole: true, count: 1 };
    openRow(place, this.rows.value?.count ?? 0, async (first) => {
      const { rows, columns } = await this.app.source.rows({ ...asked, first });
      const entries = columns.flatMap((field, at) => {
        const text = format(inFull(field, rows[0].cells[at]), 17);
        return rows[0].cells[at] === null ? [] : [{ name: fullTitle(field), parts: [{ content: [text], text }] }];
      });
      return { title: rows[0].name, entries };
    });
  }

  /** The table as it is shown, in all of its rows and digits. @param {string} separator */
  async #asText(separator) {
    const asked = { ...this.app.view, exactly: this.#shownColumns, whole: true, first: 0, count: EVERY_ROW };
    const { rows, columns } = await waiting("Reading the table…", this.app.source.rows(asked));
    const grouped = rows.some(({ group }) => group);
    const lines = rows.map(({ name, line, group, cells }) => [
      ...(grouped ? [line] : []),
      group ? "(mean)" : name,
      ...cells.map((value, at) => inFull(columns[at], value)),
    ]);
    return csv([[...(grouped ? ["group"] : []), "trial", ...columns.map(fullTitle)], ...lines], separator);
  }

  #wholeActions() {
    const { app } = this;
    const name = () => `${app.chosen.experiment.join("-") || "all"}-trials.csv`;
    return [
      button("Columns", () => app.listing && chooseColumns(app, app.listing, this.#shownColumns)),
      button("Copy", () => copy(this.#asText("\t")), { title: "Copy the table as shown, to paste into a spreadsheet" }),
      button("CSV", () => this.#asText(",").then((text) => download(name(), text), complain), { title: "Save the table as shown" }),
    ];
  }

  /** @param {HTMLElement} anchor */
  #openMenu(anchor) {
    const { app } = this;
    const { state } = app;
    menu(
      anchor,
      ...(this.node.querySelector(".whole")?.checkVisibility() ? [] : [...this.#wholeActions(), el("hr")]),
      button("Show all", () => app.set({ hidden: false, except: [] })),
      button("Hide all", () => app.set({ hidden: true, except: [] })),
      app.server && button(state.archived ? "Leave out archived trials" : "List archived trials too", () => app.set({ archived: !state.archived })),
    );
  }
}
