// The list of trials that stands beside every screen, with its filter, ranking and grouping.

import { Card } from "../charts/card.js";
import { button, el, menu, patch, Picker } from "../dom.js";
import { Grid } from "../grid.js";
import { toggled } from "../state.js";
import { counted, digitsFor, format, isNumber, padded, shortener, width } from "../text.js";
import { archiveTrials, editTrial, tagTrials, untagTrials } from "./editor.js";
import { Filters, setBrushes } from "./filters.js";
import { isBare, isDefinition, pathOf, titleOf } from "./fields.js";

/** @import {App} from "../app.js" */
/** @import {GridColumn} from "../grid.js" */
/** @import {Field} from "./fields.js" */
/** @import {Listing, Subject} from "./listing.js" */

const MOST_COLUMNS = 40;
const SAMPLE = 50;

/** @param {boolean | "mixed"} checked @param {string} label @param {string} color @param {boolean} [faint] */
export function checkbox(checked, label, color, faint = false) {
  const attributes = { role: "checkbox", "aria-checked": String(checked), "aria-label": label, "data-action": "toggle" };
  return el("button", { ...attributes, class: `swatch ${faint ? "faint" : ""}`, style: `--color: ${color}` });
}

/** Show these trials or, if they all are shown, hide them. @param {App} app @param {string[]} ids */
export function toggleTrials(app, ids) {
  const { hidden } = app.state;
  const except = new Set(app.state.except);
  const show = !ids.every((id) => except.has(id) === hidden);
  for (const id of ids) except[show === hidden ? "add" : "delete"](id);
  app.set({ except: [...except] });
}

export class Panel {
  /** @type {(number | Subject)[]} Trials by their rows, and groups. */
  #items = [];
  /** @type {unknown[]} */
  #drawnFrom = [];
  #grid = new Grid("Trials", (action, place, event) => this.#act(action, place, event));
  #notes = el("div");
  #chips = el("div", { class: "chips" });
  #summary = el("div", { class: "summary" });

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.filters = new Filters(app);
    this.group = new Picker("Group by", (id) => app.set({ group: [...app.state.group, id] }));
    this.metric = new Picker("Rank by", (metric) => app.set({ metric, mode: "", sort: "" }));
    this.mode = new Picker("Which is better", (mode) => app.set({ mode }));
    this.scope = new Picker("Score", (scope) => app.set({ scope }));
    const switchUnfinished = () => app.set({ unfinished: app.listing?.counting?.unfinished ? "0" : "1" });
    this.unfinished = button("unfinished trials", switchUnfinished);
    this.counting = el("div", { class: "bar ranking" }, el("span", {}, "Means count"), this.unfinished);
    this.widen = button("⇔", () => app.set({ wide: !app.state.wide }), { class: "plain widen", "aria-label": "Widen the list", title: "Widen the list" });
    const more = button("⋯", ({ currentTarget }) => this.#openMenu(currentTarget), { class: "plain", "aria-label": "More for the list" });
    this.node = el(
      "aside",
      { "aria-label": "Trials" },
      el("div", { class: "bar" }, this.filters.box, this.filters.offers, this.filters.column.node, this.group.node, more, this.widen),
      el("div", { class: "problems", role: "status" }, this.filters.problem, this.#notes),
      this.#chips,
      app.server && el("div", { class: "bar ranking" }, el("span", {}, "Rank by"), this.scope.node, this.metric.node, this.mode.node),
      app.server && this.counting,
      this.#grid.node,
      this.#summary,
    );
    this.#grid.node.addEventListener("pointerover", (event) => {
      const item = this.#items[Grid.rowOf(/** @type {any} */ (event))];
      Card.share({ subject: isNumber(item) ? app.listing?.names[item] : item?.label });
    });
    this.#grid.node.addEventListener("pointerleave", () => Card.share(null));
    new ResizeObserver(() => requestAnimationFrame(() => app.listing && this.show(app.listing))).observe(this.node);
  }

  /** @param {Listing} listing */
  show(listing) {
    const { state } = this.app;
    this.filters.show(listing);
    this.counting.hidden = !this.app.averages;
    this.unfinished.setAttribute("aria-pressed", String(Boolean(listing.counting?.unfinished)));
    this.widen.setAttribute("aria-pressed", String(state.wide));
    const basis = [listing, state.trial, state.screen, state.columns.join(), this.app.counting.error, this.node.clientWidth];
    if (basis.every((part, at) => part === this.#drawnFrom[at])) return;
    this.#drawnFrom = basis;
    this.#showControls(listing);
    this.#showTerms(listing);
    this.#showSummary(listing);
    this.#items = listing.groups?.flatMap((group) => [group, ...group.rows]) ?? listing.rows;
    this.#grid.show(this.#columns(listing), this.#items.length, (place) => {
      const item = this.#items[place];
      if (!isNumber(item)) return "group";
      const current = state.screen === "trial" && listing.board.trials.id[item] === state.trial;
      return `${current ? "current" : ""} ${listing.isShown(item) && !listing.archived.has(item) ? "" : "muted"}`;
    });
  }

  /** @param {Listing} listing */
  #showControls({ board, fields }) {
    const { ranking, keys } = board;
    const groupable = fields
      .filter((field) => !isDefinition(field))
      .filter(({ kind, id }) => ["config", "tag"].includes(kind) || ["trial/status", "trial/experiment"].includes(id));
    /** @type {[string, string][]} */
    const groupings = [
      ["seeds", "all but the seed"],
      ...groupable.map((field) => /** @type {[string, string]} */ ([field.id, field.kind === "tag" ? field.id : field.name])),
    ];
    this.group.show([["", "Group"], ...groupings.filter(([id]) => !this.app.state.group.includes(id))], "");
    this.metric.show(
      keys.map((key) => [key, key]),
      ranking?.metric ?? "",
    );
    this.mode.show([...(ranking?.mode ? [] : [/** @type {[string, string]} */ (["", "order?"])]), ["min", "lowest"], ["max", "highest"]], ranking?.mode ?? "");
    this.scope.show(
      [
        ["last", "last"],
        ["best", "best"],
        ["avg", "mean"],
        ["last-5-avg", "last 5"],
      ],
      ranking?.scope ?? "last",
    );
    this.scope.node.disabled = !ranking?.mode;
    this.metric.node.disabled = this.mode.node.disabled = !ranking;
  }

  /** @param {Listing} listing */
  #showTerms(listing) {
    const { app } = this;
    const seedless = app.state.group.includes("seeds") && !app.counting.busy && !listing.counting?.configs.length;
    const notes = [
      ...listing.board.notes,
      app.averages && app.counting.error,
      seedless && "No two trials differ only in a config key that is named like a seed.",
    ];
    patch(
      this.#notes,
      notes.map((note) => note && el("p", {}, note)),
    );
    const chip = (/** @type {string} */ text, /** @type {() => void} */ remove) => button(text, remove, { title: "Remove", "aria-label": `Remove ${text}` });
    patch(this.#chips, [
      ...app.state.group.map((id) =>
        chip(`grouped by ${id === "seeds" ? "all but the seed" : id.replace(/^(config|trial)\//, "")}`, () => app.set({ group: toggled(app.state.group, id) })),
      ),
      ...listing.brushes.map(({ field, range, levels }) => {
        const text = range ? range.map((value) => format(value)).join(" to ") : levels?.map((value) => format(value ?? "not set")).join(", ");
        return chip(`${field.name}: ${text}`, () => setBrushes(app, [[field, null]]));
      }),
    ]);
  }

  /** @param {Listing} listing */
  #showSummary({ board, rows, shown, fields, diverged, leftOut }) {
    const total = board.trials.id.length;
    const some = rows.length < total ? `${rows.length.toLocaleString("en")} of ` : "";
    const hidden = rows.length - shown.length;
    const unscored = board.ranking?.mode ? board.trials.rank.filter((rank) => rank === null).length : 0;
    const unlisted = fields.filter((field) => !isDefinition(field)).length - 6 - MOST_COLUMNS;
    const counts = Object.entries(board.counts).map(([status, count]) =>
      el("span", { class: `status ${status}` }, `${count.toLocaleString("en")} ${status.toLowerCase()}`),
    );
    patch(this.#summary, [
      el(
        "p",
        {},
        el("b", {}, some + counted(total, "trial")),
        hidden > 0 && el("span", {}, `${hidden.toLocaleString("en")} hidden`),
        ...counts,
        diverged.size > 0 && el("span", { class: "problem" }, `${diverged.size.toLocaleString("en")} diverged`),
      ),
      unscored > 0 && el("p", {}, `No score for ${counted(unscored, "trial")}.`),
      leftOut > 0 && el("p", {}, `In no mean, as unfinished or run again: ${counted(leftOut, "trial")}, with a faint colour.`),
      board.ranking && (this.app.report || !board.ranking.mode) && el("p", {}, board.ranking.text),
      unlisted > 0 && el("p", {}, `${counted(unlisted, "more column")}: ${this.app.server ? "name one in the filter" : "filter by one"} to see it.`),
    ]);
  }

  /** @param {Listing} listing @returns {GridColumn[]} */
  #columns(listing) {
    const { board, score, fields, rows, shown } = listing;
    const { state } = this.app;
    const shortHeading = shortener(
      fields.map(({ name }) => name),
      14,
    );
    const sorting = (/** @type {string} */ id) => ({
      sort: `sort:${id}`,
      sorted: state.sort === id ? (state.descending ? "descending" : "ascending") : undefined,
    });

    /** @param {Field} field @returns {GridColumn} */
    const column = (field) => {
      const digits = field.kind === "config" ? digitsFor(field.values) : 4;
      const spelt = (/** @type {number} */ row) => {
        const value = field.values[row];
        if (field.id === "trial/started") return new Date(Number(value) * 1000).toLocaleString("sv").slice(0, 16);
        if (isBare(field, row)) return "✓";
        return field.kind === "result" ? padded(value) : format(value, digits);
      };
      const detail = field.id === "trial/step" ? (board.ranking?.mode ? "of score" : "last") : field.kind === "tag" ? "tag" : field.basis;
      const heading = Math.min(Math.max(width(field.name, 14) + 6, width(detail, 11)), field === score ? 96 : 190);
      const sample = [...rows.slice(0, SAMPLE), ...rows.slice(-SAMPLE)].map((row) => width(spelt(row), field === score ? 14 : 12.5));
      const room = Math.ceil(Math.min(Math.max(heading, 30, ...sample), 190) / 6) * 6;
      const numeric = field.id !== "trial/started" && field.values.some(isNumber);
      const shorten = shortener(numeric ? [] : field.values.map(String));
      return {
        ...sorting(field.id),
        label: (field === score ? shortener([], 14) : shortHeading)(field.name, room),
        detail,
        title: titleOf(field),
        width: room + 16,
        look: `${numeric ? "number" : ""} ${field === score ? "score" : ""}`,
        pinned: field === score,
        cell: (place) => {
          const item = this.#items[place];
          if (isNumber(item)) return numeric ? spelt(item) : el("span", { title: spelt(item) }, shorten(spelt(item), room));
          const { mean, count } = listing.mean(item.rows);
          return (
            field === score && el("span", { title: `The mean of ${counted(count, "score")}` }, padded(mean) + (count && count < item.rows.length ? "*" : ""))
          );
        },
      };
    };

    const asked = (/** @type {Field} */ field) =>
      listing.filter?.columns.includes(pathOf(field)) ||
      listing.brushes.some((brush) => brush.field === field) ||
      (field.kind === "result" && (field.basis !== "last" || state.columns.includes(`last:${field.name}`)));
    const order = (/** @type {Field} */ field) =>
      asked(field) ? 0 : ["tag/note", "config", "tag", "result"].findIndex((kind) => [field.kind, field.id].includes(kind)) + 1;
    const others = fields
      .filter((field) => field.kind !== "trial" && field !== score && (!isDefinition(field) || asked(field)))
      .sort((a, b) => order(a) - order(b));
    const own = ["trial/status", "trial/step", "trial/started"].flatMap((id) => listing.field(id) ?? []);
    const rest = [...(score ? [score] : []), ...others.slice(0, MOST_COLUMNS - 1), ...own].map(column);

    const labels = listing.groups?.map(({ label }) => label) ?? [];
    const longest = Math.max(60, ...[...listing.names.slice(0, SAMPLE), ...labels.slice(0, SAMPLE).map((label) => `${label} 0000`)].map((name) => width(name)));
    const marks = (listing.diverged.size ? 62 : 0) + 44;
    const nameWidth = Math.ceil(Math.min(longest + marks, Math.max(this.node.clientWidth * (state.wide ? 0.45 : 0.56), 150)));
    const shortLabel = shortener(labels, 13);
    const all = shown.length === rows.length || (shown.length > 0 && "mixed");
    return [
      {
        label: checkbox(all, "Show all", "var(--muted)"),
        width: 30,
        pinned: true,
        cell: (place) => {
          const item = this.#items[place];
          if (isNumber(item)) return checkbox(listing.isShown(item), `Show ${listing.names[item]}`, listing.color(item), !listing.drawn.has(item));
          return checkbox(item.rows.every(listing.isShown) || (item.rows.some(listing.isShown) && "mixed"), `Show ${item.label}`, item.color);
        },
      },
      {
        ...sorting("trial/name"),
        label: "trial",
        width: nameWidth,
        look: "name",
        pinned: true,
        cell: (place) => {
          const item = this.#items[place];
          if (!isNumber(item)) return el("div", { title: item.label }, shortLabel(item.label, nameWidth - 40), el("small", {}, String(item.rows.length)));
          const [name, status, key] = [listing.names[item], board.trials.status[item], listing.diverged.get(item)];
          const mark =
            key !== undefined
              ? el("small", { class: "problem", title: `${key} ended in NaN or an infinity` }, "diverged")
              : listing.archived.has(item) && el("small", {}, "archived");
          return el(
            "div",
            {},
            el("i", { class: `status ${status}`, title: status }),
            el("button", { "data-action": "open", title: name }, listing.shorten(name, nameWidth - (mark ? 100 : 40))),
            mark,
            el("button", { "data-action": "menu", class: "more", "aria-label": `More for ${name}` }, "⋯"),
          );
        },
      },
      ...rest,
    ];
  }

  /** @param {string} action @param {number} place @param {MouseEvent} event */
  #act(action, place, event) {
    const { app } = this;
    const { listing, state } = app;
    if (!listing) return;
    if (action.startsWith("sort:")) {
      const [sort, again] = [action.slice(5), action.slice(5) === state.sort];
      return app.set({ sort: again && state.descending ? "" : sort, descending: again && !state.descending });
    }
    if (place < 0) return app.set({ hidden: listing.shown.length === listing.rows.length, except: [] });
    const item = this.#items[place];
    const ids = (isNumber(item) ? [item] : item.rows).map((row) => listing.board.trials.id[row]);
    const only = () => app.set({ hidden: true, except: ids });
    if (action === "toggle") return event.altKey ? only() : toggleTrials(app, ids);
    if (action === "menu" && isNumber(item)) {
      const edit = app.writable && button("Rename, note, tag or archive…", () => editTrial(app, listing, item));
      return void menu(/** @type {HTMLElement} */ (event.target), button("Show only this trial", only), edit);
    }
    document.body.classList.remove("listing");
    app.set({ screen: "trial", trial: ids[0] });
  }

  /** @param {HTMLElement} anchor */
  #openMenu(anchor) {
    const { app } = this;
    const { listing, state } = app;
    if (!listing) return;
    const ids = listing.shown.map((row) => listing.board.trials.id[row]);
    const these = `the ${counted(ids.length, "shown trial")}…`;
    const adders = ["last", "min", "max", "mean"].map((basis) => {
      const picker = new Picker(`Add a column of ${basis} values`, (key) => {
        app.set({ columns: [...new Set([...state.columns, `${basis}:${key}`])] });
        opened.hidePopover();
      });
      return picker.show([["", `Add a column: ${basis} of…`], ...listing.board.keys.map((key) => /** @type {[string, string]} */ ([key, key]))], "");
    });
    const changes = app.writable && ids.length > 0;
    const tagged = listing.fields.filter(({ kind, values }) => kind === "tag" && listing.shown.some((row) => values[row] !== null)).map(({ name }) => name);
    const opened = menu(
      anchor,
      button("Show all", () => app.set({ hidden: false, except: [] })),
      button("Hide all", () => app.set({ hidden: true, except: [] })),
      app.server && button(state.archived ? "Leave out archived trials" : "List archived trials too", () => app.set({ archived: !state.archived })),
      ...(app.server ? adders : []),
      ...state.columns.map((one) => button(`Remove the column ${one}`, () => app.set({ columns: toggled(state.columns, one) }))),
      changes && button(`Tag ${these}`, () => tagTrials(app, ids)),
      changes && tagged.length > 0 && button(`Remove a tag from ${these}`, () => untagTrials(app, ids, tagged)),
      changes && button(`Archive ${these}`, () => archiveTrials(app, ids, true)),
      changes && state.archived && button(`Unarchive ${these}`, () => archiveTrials(app, ids, false)),
    );
  }
}
