// A chart for each key, in sections by prefix. Charts are made as they are scrolled to.

import { BANDS, zoomOf } from "../charts/model.js";
import { button, el, labelled, notice, patch, Picker, place, showValue, watchVisible } from "../dom.js";
import { lists, toggled } from "../state.js";
import { counted, shortener } from "../text.js";
import { CurveChart } from "./chart.js";

/** @import {App} from "../app.js" */
/** @import {Listing} from "../trials/listing.js" */
/** @typedef {{name: string, charts: string[][]}} Section */

const [BATCH, IN_A_SECTION, IN_A_CHART] = [36, 12, 20];
const [CHART_WIDTH, GAP] = [300, 10];
const PINNED = "\0";

/** The keys that hold every word or, with none, that the search matches as a regular expression.
 * @param {string[]} keys @param {string} search */
export function searched(keys, search) {
  const words = search.toLowerCase().split(/\s+/);
  const found = keys.filter((key) => words.every((word) => key.toLowerCase().includes(word)));
  try {
    const pattern = new RegExp(search, "i");
    return found.length ? found : keys.filter((key) => pattern.test(key));
  } catch {
    return found;
  }
}

/** @param {string[]} [notes] */
export const leftOut = (notes = []) =>
  notes.length > 0 && el("section", { class: "left-out" }, el("h2", {}, "Left out of this file"), ...notes.map((note) => el("p", {}, note)));

export class Curves {
  /** @type {Map<string, CurveChart>} */
  #charts = new Map();
  /** @type {Map<string, {node: HTMLElement, heading: HTMLElement, cards: HTMLElement, more: HTMLElement}>} */
  #sections = new Map();
  /** Keys in the order in which they were first seen, so that a new one moves no chart. @type {Set<string>} */
  #order = new Set();
  /** @type {Set<string>} */
  #unfolded = new Set();
  #room = BATCH;
  #topic = "";
  #body = el("div", { class: "sections" });
  #end = el("div", { class: "end-of-list" });
  #foot = el("div");

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.search = el("input", {
      type: "search",
      "aria-label": "Search keys",
      placeholder: "Search keys",
      oninput: () => app.set({ search: this.search.value }, true),
    });
    this.x = new Picker("x axis", (x) => app.set({ x, zoom: "", zoomed: "" }));
    this.band = new Picker("Band", (band) => app.set({ band }));
    this.limit = new Picker("How many to draw", (limit) => app.set({ limit: Number(limit) }));
    this.smooth = el("input", { type: "range", min: 0, max: 0.99, step: 0.01, oninput: () => app.set({ smooth: this.smooth.valueAsNumber }, true) });
    this.switches = /** @type {const} */ ([
      ["logx", "log x"],
      ["logy", "log y"],
      ["clip", "clip outliers"],
    ]).map(([name, label]) => ({ name, node: button(label, () => app.set({ [name]: !app.state[name] })) }));
    this.unzoom = button("Reset zoom", () => app.set({ zoom: "", zoomed: "" }), { class: "primary" });
    this.combine = button("In one chart", () => this.#pin(searched([...this.#order], app.state.search)));
    const controls = [labelled("x", this.x.node), ...this.switches.map(({ node }) => node), labelled("smooth", this.smooth), this.band.node, this.limit.node];
    this.scroller = el("div", { class: "scroller" }, this.#body, this.#end, this.#foot);
    this.node = el("div", { class: "screen" }, el("div", { class: "bar tools" }, this.search, this.combine, ...controls, this.unzoom), this.scroller);
    new ResizeObserver(() => requestAnimationFrame(() => this.#again())).observe(this.scroller);
  }

  #again() {
    if (this.app.listing && this.node.isConnected) this.show(this.app.listing);
  }

  /** @param {string[]} keys @param {string[]} [old] The pinned chart that it replaces. */
  #pin(keys, old = []) {
    const others = this.app.state.pinned.filter((one) => ![old, keys].some((some) => JSON.stringify(some) === one));
    this.app.set({ pinned: keys.length ? [...others, JSON.stringify(keys)] : others });
    if (keys.length) this.scroller.scrollTop = 0;
  }

  /** @param {Listing} listing */
  show(listing) {
    const { state, report } = this.app;
    const known = new Set(listing.board.keys);
    if (this.#topic !== (this.#topic = JSON.stringify([listing.board.experiments.toSorted(), state.search]))) {
      [this.#order, this.#room, this.scroller.scrollTop] = [new Set(), BATCH, 0];
    }
    this.#order = new Set([...this.#order, ...known].filter((key) => known.has(key)));
    const keys = searched([...this.#order], state.search);
    this.#showControls(listing, keys);

    const pinned = lists(state.pinned).map((some) => some.slice(0, IN_A_CHART).map(String));
    const byPrefix = Map.groupBy(keys, (key) => key.match(/^(.+?)\//)?.[1] ?? "");
    const sections = [{ name: PINNED, charts: pinned }, ...[...byPrefix].map(([name, some]) => ({ name, charts: some.map((key) => [key]) }))];
    const width = this.#body.clientWidth + GAP;
    // A few charts get more room each.
    const across = Math.max(Math.min(Math.floor(width / (CHART_WIDTH + GAP)), Math.max(Math.ceil(Math.sqrt(keys.length + pinned.length)), 1)), 1);
    this.#body.style.setProperty("--across", String(across));
    this.#body.style.setProperty("--plot", `${Math.round(Math.max(Math.min((width / across) * 0.58, 420), 190))}px`);

    const charts = new Map();
    const nodes = [];
    let room = this.#room;
    for (const section of sections) {
      if (room <= 0 || !section.charts.length) continue;
      const isWhole = this.#unfolded.has(section.name) || byPrefix.size === 1 || section.name === PINNED;
      const count = state.folded.includes(section.name) ? 0 : Math.min(isWhole ? room : IN_A_SECTION, section.charts.length);
      room -= Math.max(count, 1);
      nodes.push(this.#section(section, count, isWhole, across, charts));
    }
    this.#charts = charts;
    place(this.#body, nodes);
    for (const chart of charts.values()) chart.show();
    watchVisible(this.#end, (visible) => {
      if (!visible || room > 0) return;
      this.#room += BATCH;
      this.#again();
    });
    const absent = known.size
      ? notice("No key matches the search", "It takes words, or a regular expression.")
      : notice("No numbers yet", "Each key that gets a number gets a chart here.");
    patch(this.#foot, [!keys.length && absent, leftOut(report?.notes)]);
  }

  /** @param {Listing} listing @param {string[]} keys */
  #showControls(listing, keys) {
    const { state, report } = this.app;
    showValue(this.search, state.search);
    showValue(this.smooth, String(state.smooth));
    this.search.placeholder = `Search ${counted(listing.board.keys.length, "key")}`;
    const defined = listing.axes.length;
    /** @type {[string, string][]} */
    const axes = [
      ...(defined ? [/** @type {[string, string]} */ (["", "as defined"])] : []),
      ["step", "step"],
      ["time", "time"],
      ...listing.board.keys.map((key) => /** @type {[string, string]} */ ([`result/${key}`, key])),
    ];
    this.x.show(axes, (report ? report.x : state.x) || (defined ? "" : "step")).disabled = Boolean(report);
    this.band.show(
      Object.entries(BANDS).filter(([band]) => !report || band !== "ci"),
      state.band,
    ).hidden = !listing.groups;
    this.limit.show(
      [10, 30, 100, 300, 1000, 2000].map((count) => [String(count), `draw ${count.toLocaleString("en")}`]),
      String(state.limit),
    );
    this.limit.node.hidden = !listing.undrawn && listing.subjects.length <= 30;
    for (const { name, node } of this.switches) node.setAttribute("aria-pressed", String(state[name]));
    this.unzoom.hidden = !zoomOf(state);
    this.combine.hidden = !state.search || keys.length < 2 || keys.length > IN_A_CHART;
  }

  /** @param {Section} section @param {number} count @param {boolean} isWhole @param {number} across @param {Map<string, CurveChart>} made */
  #section({ name, charts }, count, isWhole, across, made) {
    const { app } = this;
    let parts = this.#sections.get(name);
    if (!parts) {
      const heading = button("", () => app.set({ folded: toggled(app.state.folded, name) }));
      const more = button(
        "",
        () => {
          this.#unfolded.add(name);
          this.#again();
        },
        { class: "plain" },
      );
      const cards = el("div", { class: "cards" });
      this.#sections.set(name, (parts = { heading, cards, more, node: el("section", {}, el("h2", {}, heading, more), cards) }));
    }
    const shorten = shortener(
      charts.map((keys) => keys.join(", ")),
      13,
    );
    let cells = 0;
    const nodes = charts.slice(0, count).map((keys) => {
      const id = JSON.stringify([name, keys]);
      const chart = this.#charts.get(id) ?? this.#chart(keys, name === PINNED, shorten);
      made.set(id, chart);
      cells += chart.card.node.classList.toggle("large", app.state.large.includes(chart.card.title)) ? across : 1;
      return chart.card.node;
    });
    place(parts.cards, nodes);
    patch(parts.heading, [el("span", {}, name === PINNED ? "pinned" : name || "no prefix"), el("small", {}, charts.length.toLocaleString("en"))]);
    parts.heading.setAttribute("aria-expanded", String(count > 0));
    parts.more.textContent = `Show all ${charts.length.toLocaleString("en")}`;
    parts.more.hidden = isWhole || !count || count === charts.length;
    parts.node.style.setProperty("--span", String(Math.min(cells || across, across)));
    return parts.node;
  }

  /** @param {string[]} keys @param {boolean} isPinned @param {(name: string, room: number) => string} shorten */
  #chart(keys, isPinned, shorten) {
    const { app } = this;
    const chart = new CurveChart(app, keys, (room) => shorten(keys.join(", "), room));
    const { title } = chart.card;
    chart.card.actions = () => {
      const { large, logged, logy } = app.state;
      const adder = new Picker("Add a key to this chart", (key) => {
        adder.node.parentElement?.hidePopover();
        this.#pin([...keys, key], isPinned ? keys : []);
      });
      const others = [...this.#order].filter((key) => !keys.includes(key));
      return [
        button(large.includes(title) ? "Shrink" : "Enlarge", () => app.set({ large: toggled(large, title) })),
        button(logy === logged.includes(title) ? "Log scale" : "Even scale", () => app.set({ logged: toggled(logged, title) })),
        isPinned ? button("Unpin", () => this.#pin([], keys)) : button("Pin to the top", () => this.#pin(keys)),
        keys.length < IN_A_CHART && adder.show([["", "Add a key…"], ...others.map((key) => /** @type {[string, string]} */ ([key, key]))], ""),
      ];
    };
    return chart;
  }
}
