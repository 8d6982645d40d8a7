// Rich values and text: for each key, the selected and shown trials side by side, at one step.

import { Card } from "../charts/card.js";
import { histogramPicture } from "../charts/histograms.js";
import { searched } from "../charts/sections.js";
import { Resource } from "../data/resource.js";
import { button, el, leftOut, loading, notice, patch, place, searchBox, showValue, watchVisible } from "../dom.js";
import { mediaItem, thumbnail } from "../media_items.js";
import { table } from "../small_tables.js";
import { counted, shortener } from "../text.js";

/** @import {App} from "../app.js" */
/** @import {Histograms, Item, Row, Shelf as Found, Shown, TablePage} from "payloads" */
/** @import {Listing} from "../trials/listing.js" */

const [SIDE_BY_SIDE, KEYS, ITEMS, TABLE_ROWS] = [8, 40, 64, 5];

export class Media {
  /** @type {Resource<Found[]>} */
  #keys = new Resource(() => this.app.draw(), { lasting: true });
  /** @type {Map<string, Shelf>} */
  #shelves = new Map();
  #body = el("div", { class: "scroller stack" });
  #message = el("div");
  #foot = el("div");
  #room = KEYS;

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.search = searchBox("Search keys", (search) => app.set({ search }, true));
    this.more = button("Show more keys", () => {
      this.#room *= 3;
      app.draw();
    });
    this.node = el("div", { class: "screen" }, el("div", { class: "bar tools" }, this.search), this.#body);
  }

  /** @param {Listing} listing */
  show(listing) {
    const { app } = this;
    showValue(this.search, app.state.search);
    const count = Math.max(0, ...[...this.#shelves.values()].map(({ trials }) => trials.first)) + SIDE_BY_SIDE;
    this.#keys.want({ ...app.view, count }, app.version, (asked) => app.source.shelves(asked));
    const { value, error } = this.#keys;
    const wanted = new Set(searched(value?.map(({ key }) => key) ?? [], app.state.search));
    const found = (value ?? []).filter(({ key }) => wanted.has(key));
    const keys = new Map(found.slice(0, this.#room).map((one) => [`${one.kind} ${one.key}`, one]));
    const example = el("pre", {}, 'from resultstore import Histogram, Image\n\nlog.on_result({"sample": Image(x), "weights": Histogram(w)})');
    const empty = app.report
      ? notice("No media in this experiment")
      : notice("No media yet", "Images, audio, video, histograms, tables, text and files appear here:", example);
    patch(this.#message, [
      value ? (value.length ? notice("No key matches the search") : empty) : error ? notice("The media cannot be shown", error) : loading(),
    ]);
    this.#shelves = new Map([...keys].map(([id, { key }]) => [id, this.#shelves.get(id) ?? new Shelf(app, key)]));
    place(this.#body, [...[...this.#shelves.values()].map(({ node }) => node), !keys.size && this.#message, found.length > keys.size && this.more, this.#foot]);
    patch(this.#foot, [leftOut(app.report?.media.notes)]);
    for (const [id, one] of keys) this.#shelves.get(id)?.show(one, listing);
  }
}

/** Goes through a list some at a time. */
class Pager {
  first = 0;
  #text = el("span");

  /** @param {string} things @param {string} key @param {number} size @param {() => void} turned */
  constructor(things, key, size, turned) {
    this.things = things;
    this.size = size;
    const turn = (/** @type {number} */ way) => ((this.first += way * size), turned());
    this.back = button("‹", () => turn(-1), { "aria-label": `Previous ${things} of ${key}` });
    this.on = button("›", () => turn(1), { "aria-label": `Next ${things} of ${key}` });
    this.node = el("div", { class: "bar pager", hidden: true }, this.#text, this.back, this.on);
  }

  /** @param {number} count */
  show(count) {
    this.node.hidden = count <= this.size && !this.first;
    [this.back.disabled, this.on.disabled] = [!this.first, this.first + this.size >= count];
    patch(this.#text, [`${this.things} ${this.first + 1} to ${Math.min(this.first + this.size, count)} of ${count.toLocaleString("en")}`]);
  }
}

/** Each text, beside the step from which it held. @param {Item[]} items */
const changes = (items) => el("dl", { tabindex: 0 }, ...items.flatMap(({ step, text }) => [el("dt", {}, String(step)), el("dd", {}, text)]));

/** One key's values of one kind. It asks for nothing while it is out of view. */
class Shelf {
  /** @type {Resource<Shown>} */
  #shown = new Resource(() => this.#again(), { lasting: true });
  /** @type {Resource<TablePage[]>} */
  #tables = new Resource(() => this.#again(), { lasting: true });
  /** @type {Map<string, {card: Card, found: Resource<Histograms>, drawn?: unknown}>} */
  #histograms = new Map();
  /** Kept by content, so that a sound goes on playing while results arrive. @type {Map<string, HTMLElement>} */
  #figures = new Map();
  #heading = el("h2");
  #holder = el("div", { class: "cards shelf" });
  #visible = false;
  /** @type {number[]} */
  #steps = [];
  #again = () => {};

  /** @param {App} app @param {string} key */
  constructor(app, key) {
    this.app = app;
    this.key = key;
    // At its end, the slider follows new results.
    const slide = () => app.set({ step: this.slider.valueAsNumber < this.#steps.length - 1 ? String(this.#steps[this.slider.valueAsNumber]) : "" }, true);
    this.slider = el("input", { type: "range", min: 0, "aria-label": `Step of ${key}`, oninput: slide });
    this.typed = el("input", {
      type: "number",
      "aria-label": `Type a step for ${key}`,
      oninput: () => app.set({ step: this.typed.value }, true),
      onblur: () => this.#again(),
    });
    this.control = el("div", { class: "bar steps", hidden: true }, el("small", {}, "step"), this.typed, this.slider);
    this.trials = new Pager("trials", key, SIDE_BY_SIDE, app.draw);
    this.items = new Pager("items", key, ITEMS, app.draw);
    this.node = el("section", {}, el("div", { class: "bar" }, this.#heading, this.trials.node, this.items.node, this.control), this.#holder);
    watchVisible(this.node, (visible) => {
      this.#visible = visible;
      this.#again();
    });
  }

  /** @param {Found} found @param {Listing} listing */
  show(found, listing) {
    this.#again = () => this.show(found, listing);
    const { kind, having, trials } = found;
    if (this.trials.first >= having) this.trials.first = 0;
    this.trials.show(having);
    const rows = trials.slice(this.trials.first, this.trials.first + SIDE_BY_SIDE);
    patch(this.#heading, [
      el("span", {}, this.key),
      el("small", {}, this.#shown.error || this.#tables.error || (having ? kind.replace("plain", "text") : "No shown trial has it.")),
    ]);
    if (!this.#visible) return;
    this.#holder.dataset.kind = kind;
    const shorten = shortener(
      rows.map(({ name }) => name),
      14,
    );
    if (kind === "histogram")
      place(
        this.#holder,
        rows.map((row) => this.#histogram(row, listing, shorten)),
      );
    else this.#showItems(kind, rows, listing, shorten);
  }

  /** @param {Row} row @param {Listing} listing @param {(name: string, room: number) => string} shorten */
  #histogram(row, listing, shorten) {
    const [{ id, name, revision }, { key, app }] = [row, this];
    const one = this.#histograms.get(id + name) ?? {
      card: new Card(`${key} of ${name}`, (room) => shorten(name, room)),
      found: new Resource(() => this.#again()),
    };
    this.#histograms.set(id + name, one);
    one.found.want({ id, key }, `${app.recoveries} ${revision}`, (asked) => app.source.histograms(asked));
    const { value, error } = one.found;
    if (!value?.histograms.length) one.card.show(error);
    else if (one.drawn !== (one.drawn = value)) one.card.show(histogramPicture(value.histograms, value.total, listing.color(row)));
    return one.card.node;
  }

  /** @param {string} kind @param {Row[]} rows @param {Listing} listing @param {(name: string, room: number) => string} shorten */
  #showItems(kind, rows, listing, shorten) {
    const { key, app } = this;
    const { source, state } = app;
    const step = /^-?\d{1,15}$/.test(state.step) ? Number(state.step) : null;
    const [trials, version] = [rows.map(({ id }) => id), [app.recoveries, ...rows.map(({ revision }) => revision)].join()];
    const figures = new Map();
    /** @param {string} id @param {number | null | undefined} at @param {unknown} content @param {(name: string) => (Node | false)[]} make */
    const figure = (id, at, content, make) => {
      const row = rows.find((one) => one.id === id);
      if (!row) return;
      const identity = JSON.stringify([row.name, listing.color(row), at, content]);
      const caption = [
        el("i", { style: `background: ${listing.color(row)}` }),
        el("h3", { title: row.name }, shorten(row.name, 220)),
        typeof at === "number" && el("small", {}, `step ${at}`),
      ];
      figures.set(
        identity,
        this.#figures.get(identity) ??
          el("figure", { class: "card media" }, el("figcaption", {}, ...caption), el("div", { class: "items" }, ...make(row.name))),
      );
    };
    const nothing = () => el("p", { class: "note" }, `Nothing ${this.items.first ? "more at" : "up to"} this step${app.report ? " in this file" : ""}.`);
    if (kind === "table") {
      this.#tables.want({ trials, step }, version, () => Promise.all(trials.map((id) => source.tableRows({ key, sides: [[id, step]], count: TABLE_ROWS }))));
      const pages = this.#tables.value ?? [];
      for (const page of pages) figure(page.sides[0].trial, page.sides[0].step, page, () => (page.total ? this.#preview(page, step) : [nothing()]));
      this.#showSteps(app.report ? [] : [...new Set(pages.flatMap((page) => page.sides[0].steps))].sort((a, b) => a - b), step);
    } else {
      this.#shown.want({ trials, key, kind, step, first: this.items.first }, version, (asked) => source.media(asked));
      const { steps = [], trials: found = [] } = this.#shown.value ?? {};
      // Other trials, or another step, may have fewer items than were turned past.
      if (this.items.first && !this.#shown.busy && !found.some(({ items }) => items.length)) {
        this.items.first = 0;
        return this.#again();
      }
      for (const { id, items, more } of found) {
        /** @param {string} name */
        const shown = (name) =>
          items.map((item, at) =>
            mediaItem(source, item, `${name} ${key} step ${item.step ?? "none"}${items[1] || this.items.first ? ` ${this.items.first + at + 1}` : ""}`, key),
          );
        const rest = Boolean(app.report && more) && el("p", { class: "note" }, `${counted(more, "more item")} did not fit in this file.`);
        figure(id, items[0]?.step, items, (name) => [...(!items.length ? [nothing()] : kind === "plain" ? [changes(items)] : shown(name)), rest]);
      }
      if (app.server && !this.#shown.busy) this.items.show(this.items.first + Math.max(0, ...found.map(({ items, more }) => items.length + more)));
      this.#showSteps(steps, step);
    }
    this.node.setAttribute("aria-busy", String((kind === "table" ? this.#tables : this.#shown).busy));
    this.#figures = figures;
    place(this.#holder, [...figures.values()]);
  }

  /** @param {number[]} steps @param {number | null} step */
  #showSteps(steps, step) {
    const at = Math.max(
      steps.findLastIndex((one) => step === null || one <= step),
      0,
    );
    this.#steps = steps;
    this.control.hidden = steps.length < 2;
    this.slider.max = String(steps.length - 1);
    showValue(this.slider, String(at));
    if (document.activeElement !== this.typed) showValue(this.typed, String(steps[at] ?? ""));
  }

  /** @param {TablePage} page @param {number | null} step */
  #preview({ columns, rows, total, sides }, step) {
    const { app } = this;
    const cells = rows.map((row) =>
      row.map((value) =>
        value && typeof value === "object"
          ? el("div", { class: "pictures" }, ...value.items.slice(0, 4).map((item) => thumbnail(app.source, item)))
          : typeof value === "string"
            ? el("div", { class: "clamped" }, value)
            : value,
      ),
    );
    const open = () => app.set({ screen: "tables", table: this.key, sides: [JSON.stringify([sides[0].trial, step])] });
    return [
      table(
        columns.map(({ name }) => name),
        cells,
      ),
      button(`Open ${total > 1 ? "all " : "its "}${counted(total, "row")}`, open, { class: "link" }),
    ];
  }
}
