// A chart for each key, in sections by prefix, after those that the user has added. Charts are made as they are scrolled to.

import { colorOf } from "../charts/colors.js";
import { ConfigChart } from "../charts/config_chart.js";
import { CurveChart } from "../charts/curve_chart.js";
import { BANDS, IN_A_CHART, namesOf, newId, specsOf, titleOf, withSpec, zoomOf } from "../charts/model.js";
import { BOOKKEEPING, OWN, searched, sectionsOf } from "../charts/sections.js";
import { AXES, editChart, optionsFor } from "../charts/settings.js";
import { Resource } from "../data/resource.js";
import { button, el, labelled, leftOut, notice, patch, Picker, place, searchBox, showValue, toast, watchVisible } from "../dom.js";
import { moved } from "../grid/layout.js";
import { toggled, withEntry } from "../state.js";
import { counted, shortener } from "../text.js";
import { fieldOf } from "../trials/fields.js";

/** @import {App} from "../app.js" */
/** @import {Lineup} from "../charts/lineup.js" */
/** @import {Spec} from "../charts/model.js" */
/** @import {Section} from "../charts/sections.js" */
/** @import {Rows} from "payloads" */
/** @import {Listing} from "../trials/listing.js" */
/** @typedef {{spec: Spec, title: string, lineup: Lineup}} Tile A chart, or one of its panels. */
/** @typedef {Map<string, {chart: CurveChart | ConfigChart, tile: Tile}>} Charts */

const [BATCH, IN_A_SECTION] = [36, 12];
const [CHART_WIDTH, GAP] = [300, 12];

export class Curves {
  /** @type {Charts} */
  #charts = new Map();
  /** @type {Map<string, {node: HTMLElement, heading: HTMLElement, cards: HTMLElement, more: HTMLElement}>} */
  #sections = new Map();
  /** By field, the drawn trials' values. @type {Map<string, Resource<Rows>>} */
  #panels = new Map();
  /** @type {string[][]} */
  #arrivals = [];
  /** @type {Set<string>} */
  #unfolded = new Set();
  #room = BATCH;
  #topic = "";
  #dragged = "";
  #body = el("div", { class: "sections" });
  #end = el("div", { class: "end-of-list" });
  #foot = el("div");

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.search = searchBox("Search keys", (search) => app.set({ search }, true));
    this.x = new Picker("x axis", (x) => app.set({ x, zoom: "", zoomed: "" }));
    this.band = new Picker("Band", (band) => app.set({ band }));
    this.limit = new Picker("How many to draw", (limit) => app.set({ limit: Number(limit) }));
    this.smooth = el("input", { type: "range", min: 0, max: 0.99, step: 0.01, oninput: () => app.set({ smooth: this.smooth.valueAsNumber }, true) });
    this.switches = /** @type {const} */ ([
      ["logx", "log x"],
      ["logy", "log y"],
      ["clip", "clip outliers"],
    ]).map(([name, label]) => ({ name, node: button(label, () => app.set({ [name]: !app.state[name] })) }));
    this.unzoom = button("Reset zoom", () => app.set({ zoom: "", zoomed: "" }), { class: "primary unzoom" });
    this.combine = button("In one chart", () => this.#add({ keys: searched(this.#arrivals.flat(), app.state.search) }));
    this.scroller = el("div", { class: "scroller" }, this.#body, this.#end, this.#foot);
    const add = button("Add a chart", () => app.listing && editChart(app, app.listing, { id: newId(app.state), keys: [] }, () => this.scroller.scrollTo(0, 0)));
    const switches = el("div", { class: "switches" }, ...this.switches.map(({ node }) => node));
    const controls = [labelled("x", this.x.node), switches, labelled("smooth", this.smooth), this.band.node, this.limit.node, add];
    this.node = el("div", { class: "screen" }, el("div", { class: "bar tools" }, this.search, this.combine, ...controls), this.unzoom, this.scroller);
    new ResizeObserver(() => requestAnimationFrame(() => this.#again())).observe(this.scroller);
  }

  #again() {
    if (this.app.listing && this.node.isConnected) this.show(this.app.listing);
  }

  /** @param {Omit<Spec, "id">} settings */
  #add(settings) {
    const { state } = this.app;
    this.app.set({ charts: withSpec(state, { ...settings, id: newId(state) }) });
    this.scroller.scrollTop = 0;
  }

  /** @param {Listing} listing */
  show(listing) {
    const { state, report } = this.app;
    if (this.#topic !== (this.#topic = JSON.stringify([listing.found.experiments.toSorted(), state.search])))
      [this.#arrivals, this.#room, this.scroller.scrollTop] = [[], BATCH, 0];
    const [known, seen] = [new Set(listing.keys), new Set(this.#arrivals.flat())];
    this.#arrivals = [...this.#arrivals.map((keys) => keys.filter((key) => known.has(key))), listing.keys.filter((key) => !seen.has(key))].filter(
      (keys) => keys.length,
    );
    const bookkeeping = new Set(listing.found.catalog.bookkeeping);
    const { sections, hidden } = sectionsOf(this.#arrivals, bookkeeping, state);
    const keys = searched(listing.keys, state.search);
    this.#showControls(listing, keys);

    // A few charts get more room each. Keys that came later do not count, or every chart would change its size.
    const count =
      (state.search ? keys : (this.#arrivals[0] ?? []).filter((key) => !bookkeeping.has(key))).length +
      (sections[0]?.name === OWN ? sections[0].specs.length : 0);
    const width = this.#body.clientWidth + GAP;
    const across = Math.max(Math.min(Math.floor(width / (CHART_WIDTH + GAP)), Math.max(Math.ceil(Math.sqrt(count)), state.search ? 1 : 2)), 1);
    this.#body.style.setProperty("--across", String(across));
    this.#body.style.setProperty("--plot", `${Math.round(Math.max(Math.min((width / across) * 0.58, 420), 190))}px`);

    /** @type {Charts} */
    const made = new Map();
    const nodes = [];
    const isOnly = sections.filter(({ name }) => ![OWN, BOOKKEEPING].includes(name)).length === 1;
    let room = this.#room;
    for (const section of sections) {
      if (room <= 0) break;
      const isWhole = this.#unfolded.has(section.name) || isOnly || section.name === OWN;
      const shown = section.folded ? 0 : Math.min(isWhole ? room : IN_A_SECTION, section.specs.length);
      room -= Math.max(shown, 1);
      nodes.push(this.#section(section, listing, shown, isWhole, across, made));
    }
    this.#charts = made;
    place(this.#body, nodes);
    // A key has one colour in all the charts that have several.
    const combined = new Set(
      [...specsOf(state).values()]
        .map(namesOf)
        .filter((names) => names[1])
        .flat(),
    );
    const keyColors = new Map([...combined].map((key, at) => [key, colorOf(at + 1)]));
    for (const { chart, tile } of made.values()) chart.show({ ...tile, keyColors });
    watchVisible(this.#end, (visible) => {
      if (!visible || room > 0) return;
      this.#room += BATCH;
      this.#again();
    });
    const absent = known.size
      ? notice("No key matches the search", "It takes words, or a regular expression.")
      : notice("No numbers yet", "Each key that gets a number gets a chart here.");
    const unhide = (/** @type {Spec} */ spec) =>
      button(titleOf(spec), () => this.app.set({ charts: withSpec(this.app.state, { ...spec, hidden: undefined }) }), {
        "aria-label": `Show the chart ${titleOf(spec)}`,
      });
    const gone = hidden.length > 0 && el("section", { class: "bar hidden-charts" }, el("h2", {}, "Hidden charts"), ...hidden.map(unhide));
    patch(this.#foot, [!keys.length && absent, gone, leftOut(report?.notes)]);
  }

  /** @param {Listing} listing @param {string[]} keys */
  #showControls(listing, keys) {
    const { state, report } = this.app;
    const { axes, grouped, wanted } = listing.found;
    showValue(this.search, state.search);
    showValue(this.smooth, String(state.smooth));
    this.search.placeholder = `Search ${counted(listing.keys.length, "key")}`;
    /** @type {[string, string][]} */
    const defined = axes.length ? [["", "as defined"]] : [];
    this.x.show([...defined, ...AXES, ...optionsFor(listing.keys, "result/")], (report ? report.x : state.x) || (axes.length ? "" : "step")).disabled =
      Boolean(report);
    this.band.show(
      Object.entries(BANDS).filter(([band]) => !report || band !== "ci"),
      state.band,
    ).hidden = !grouped;
    this.limit.show(
      [10, 30, 100, 300, 1000, 2000].map((count) => [String(count), `draw ${count.toLocaleString("en")}`]),
      String(state.limit),
    );
    this.limit.node.hidden = wanted <= Math.min(state.limit, 30);
    for (const { name, node } of this.switches) node.setAttribute("aria-pressed", String(state[name]));
    this.unzoom.hidden = !zoomOf(state);
    this.combine.hidden = !state.search || keys.length < 2 || keys.length > IN_A_CHART;
  }

  /** @param {Spec} spec @param {Listing} listing @returns {Tile[]} */
  #tiles(spec, { lineup, found }) {
    const { app } = this;
    const [{ panel, x }, title] = [spec, titleOf(spec)];
    if (x?.startsWith("config/")) return [{ spec, lineup, title: spec.title || `${title} by ${fieldOf(x).name}` }];
    if (!panel || !lineup.subjects.length) return [{ spec, title, lineup }];
    /** @type {Resource<Rows>} */
    const values = this.#panels.get(panel) ?? new Resource(() => this.#again(), { lasting: true });
    this.#panels.set(panel, values);
    const trials = lineup.subjects.flatMap(({ ids }) => ids).sort();
    values.want({ ...app.chosen, trials, count: trials.length, exactly: [panel] }, app.version, (asked) => app.source.rows(asked));
    if (!values.value) return values.error ? [{ spec, title, lineup }] : [];
    const panels = lineup.panels(fieldOf(panel).name, new Map(values.value.rows.map(({ id, cells }) => [id, cells[0]])), found.grouped);
    // The list of trials does not name the colours of groups that were renamed.
    return panels.map((one) => ({ spec: { ...spec, legend: spec.legend ?? (one.renamed || undefined) }, title: `${title}: ${one.title}`, lineup: one.lineup }));
  }

  /** @param {Section} section @param {Listing} listing @param {number} count @param {boolean} isWhole @param {number} across @param {Charts} made */
  #section({ name, label, specs }, listing, count, isWhole, across, made) {
    const { app } = this;
    let parts = this.#sections.get(name);
    if (!parts) {
      const heading = button("", () => app.set({ folded: toggled(app.state.folded, name) }));
      const more = button("", () => (this.#unfolded.add(name), this.#again()), { class: "plain" });
      const cards = el("div", { class: "cards" });
      this.#sections.set(name, (parts = { heading, cards, more, node: el("section", {}, el("h2", {}, heading, more), cards) }));
    }
    const tiles = specs.slice(0, count).flatMap((spec) => this.#tiles(spec, listing));
    const shorten = shortener([...specs.map(titleOf), ...tiles.map(({ title }) => title)], 13);
    const ids = specs.map(({ id }) => id);
    let cells = 0;
    const nodes = tiles.map((tile) => {
      const { spec, title } = tile;
      const byConfig = spec.x?.startsWith("config/");
      const id = JSON.stringify([spec.id, title, byConfig]);
      const chart = this.#charts.get(id)?.chart ?? (byConfig ? new ConfigChart(app, title) : new CurveChart(app, title, (room) => shorten(title, room)));
      const { card } = chart;
      made.set(id, { chart, tile });
      card.actions = () => this.#actions(specsOf(app.state).get(spec.id) ?? spec, ids);
      this.#makeMovable(card.node, spec.id, ids);
      const span = spec.size === "large" ? across : Math.min(spec.size === "wide" ? 2 : 1, across);
      card.node.classList.toggle("large", spec.size === "large");
      card.node.style.gridColumn = `span ${span}`;
      cells += span;
      return card.node;
    });
    place(parts.cards, nodes);
    patch(parts.heading, [el("span", {}, label), el("small", {}, specs.length.toLocaleString("en"))]);
    parts.heading.setAttribute("aria-expanded", String(count > 0));
    parts.more.textContent = `Show all ${specs.length.toLocaleString("en")}`;
    parts.more.hidden = isWhole || !count || count === specs.length;
    parts.node.style.setProperty("--span", String(Math.min(cells || across, across)));
    return parts.node;
  }

  /** Only the part of a section up to the chart is written down. @param {string[]} ids A section's. @param {string} id @param {string} target */
  #move(ids, id, target) {
    const { order } = this.app.state;
    const end = ids.findLastIndex((one) => one === id || one === target || order.includes(one));
    this.app.set({ order: [...order.filter((one) => !ids.includes(one)), ...moved(ids.slice(0, end + 1), id, target)] });
  }

  /** A chart is dragged by its title, to another place in its section. @param {HTMLElement} node @param {string} id @param {string[]} ids */
  #makeMovable(node, id, ids) {
    const handle = /** @type {HTMLElement} */ (node.querySelector("h3"));
    handle.draggable = true;
    handle.ondragstart = (event) => {
      this.#dragged = id;
      event.dataTransfer?.setDragImage(node, 20, 14);
    };
    handle.ondragend = () => (this.#dragged = "");
    node.ondragover = (event) => {
      if (this.#dragged !== id && ids.includes(this.#dragged)) event.preventDefault();
    };
    node.ondrop = () => this.#move(ids, this.#dragged, id);
  }

  /** @param {Spec} spec @param {string[]} ids Those of its section. */
  #actions(spec, ids) {
    const { app } = this;
    const { id, size } = spec;
    const change = (/** @type {Partial<Spec>} */ changes) => app.set({ charts: withSpec(app.state, { ...spec, ...changes }) });
    const [isLog, isOwn, place] = [spec.log ?? app.state.logy, id.startsWith("own:"), ids.indexOf(id)];
    const remove = () => {
      app.set({ charts: withEntry(app.state.charts, id, undefined) });
      toast([`Removed the chart ${titleOf(spec)}.`], ["Undo", () => (specsOf(app.state).has(id) ? this.#add(spec) : change({}))]);
    };
    return [
      button("Settings…", () => app.listing && editChart(app, app.listing, spec)),
      button(size === "large" ? "Shrink" : "Enlarge", () => change({ size: size === "large" ? undefined : "large" })),
      button(isLog ? "Linear scale" : "Log scale", () => change({ log: isLog === app.state.logy ? !isLog : undefined })),
      el("hr"),
      place > 0 && button("Move earlier", () => this.#move(ids, id, ids[place - 1])),
      place < ids.length - 1 && button("Move later", () => this.#move(ids, id, ids[place + 1])),
      button(isOwn ? "Duplicate" : "Pin to the top", () => this.#add(spec)),
      isOwn ? button("Remove", remove) : button("Hide", () => change({ hidden: true })),
      el("hr"),
    ];
  }
}
