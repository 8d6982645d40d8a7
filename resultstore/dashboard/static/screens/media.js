// Rich values and text: for each key, the shown trials side by side, at one step.

import { Card } from "../charts/card.js";
import { histogramPicture } from "../charts/histograms.js";
import { Resource } from "../data/resource.js";
import { button, el, loading, notice, patch, place, showValue, watchVisible } from "../dom.js";
import { counted, size } from "../text.js";
import { leftOut, searched } from "./curves.js";
import { table } from "./tables.js";

/** @import {App} from "../app.js" */
/** @import {Histograms, Item, MediaKey, Shown} from "payloads" */
/** @import {Listing} from "../trials/listing.js" */

const [SIDE_BY_SIDE, KEYS, TABLE_ROWS, TEXT] = [8, 40, 200, 100_000];
const LARGEST_PREVIEW = 8 * 2 ** 20;

export class Media {
  /** @type {Resource<MediaKey[]>} */
  #keys = new Resource(() => this.app.draw());
  /** @type {Map<string, Shelf>} */
  #shelves = new Map();
  #body = el("div", { class: "scroller stack" });
  #message = el("div");
  #foot = el("div");
  #room = KEYS;

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.search = el("input", {
      type: "search",
      "aria-label": "Search keys",
      placeholder: "Search keys",
      oninput: () => app.set({ search: this.search.value }, true),
    });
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
    this.#keys.want(app.chosen, app.version, (asked) => app.source.mediaKeys(asked));
    const { value, busy, error } = this.#keys;
    const found = new Set(searched(busy || !value ? [] : value.map(({ key }) => key), app.state.search));
    const keys = (value ?? []).filter(({ key }) => found.has(key)).slice(0, this.#room);
    const example = el("pre", {}, 'from resultstore import Histogram, Image\n\nlog.on_result({"sample": Image(x), "weights": Histogram(w)})');
    const none = value?.length
      ? notice("No key matches the search")
      : app.report
        ? notice("No media in this experiment")
        : notice("No media yet", "Images, audio, video, histograms, tables, text and files appear here:", example);
    patch(this.#message, [busy ? loading() : !value ? notice("The media cannot be shown", error) : none]);
    this.#shelves = new Map(keys.map(({ key }) => [key, this.#shelves.get(key) ?? new Shelf(app)]));
    place(this.#body, [
      ...[...this.#shelves.values()].map(({ node }) => node),
      !keys.length && this.#message,
      found.size > keys.length && this.more,
      this.#foot,
    ]);
    patch(this.#foot, [leftOut(app.report?.media.notes)]);
    for (const key of keys) this.#shelves.get(key.key)?.show(key, listing);
  }
}

/** Each text, beside the step from which it held. @param {Item[]} items */
const changes = (items) => el("dl", { tabindex: 0 }, ...items.flatMap(({ step, text }) => [el("dt", {}, String(step)), el("dd", {}, text)]));

/** One key. It asks for nothing while it is out of view. */
class Shelf {
  /** @type {Resource<Shown>} */
  #shown = new Resource(() => this.#again());
  /** @type {Map<string, {card: Card, found: Resource<Histograms>, drawn?: unknown}>} */
  #histograms = new Map();
  /** Kept by content, so that a sound goes on playing while results arrive. @type {Map<string, HTMLElement>} */
  #figures = new Map();
  #heading = el("h2");
  #holder = el("div", { class: "cards fill shelf" });
  #step = el("output");
  #visible = false;
  #again = () => {};

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    const oninput = () => {
      const steps = this.#shown.value?.steps ?? [];
      // At its end, the slider follows new results.
      app.set({ step: this.slider.valueAsNumber < steps.length - 1 ? String(steps[this.slider.valueAsNumber]) : "" }, true);
    };
    this.slider = el("input", { type: "range", min: 0, oninput });
    this.control = el("label", { hidden: true }, this.#step, this.slider);
    this.node = el("section", {}, el("div", { class: "bar" }, this.#heading, this.control), this.#holder);
    watchVisible(this.node, (visible) => {
      this.#visible = visible;
      this.#again();
    });
  }

  /** @param {MediaKey} media @param {Listing} listing */
  show(media, listing) {
    this.#again = () => this.show(media, listing);
    const { trials } = listing.board;
    const having = new Set(media.trials);
    const all = listing.shown.filter((row) => having.has(trials.id[row]));
    const rows = all.slice(0, SIDE_BY_SIDE);
    const some = all.length > rows.length ? `The first ${rows.length} of ${counted(all.length, "shown trial")}.` : all.length ? "" : "No shown trial has it.";
    patch(this.#heading, [el("span", {}, media.key), el("small", {}, this.#shown.error || some)]);
    if (!this.#visible) return;
    if (media.kind === "histogram")
      place(
        this.#holder,
        rows.map((row) => this.#histogram(media.key, listing, row)),
      );
    else this.#showItems(media, listing, rows);
  }

  /** @param {string} key @param {Listing} listing @param {number} row */
  #histogram(key, listing, row) {
    const { id, revision } = listing.board.trials;
    const name = listing.names[row];
    const one = this.#histograms.get(id[row] + name) ?? {
      card: new Card(`${key} of ${name}`, (room) => listing.shorten(name, room)),
      found: new Resource(() => this.#again()),
    };
    this.#histograms.set(id[row] + name, one);
    one.found.want({ id: id[row], key }, `${this.app.recoveries} ${revision[row]}`, (asked) => this.app.source.histograms(asked));
    const { value, error } = one.found;
    if (!value?.histograms.length) one.card.show(error);
    else if (one.drawn !== (one.drawn = value)) one.card.show(histogramPicture(value.histograms, value.total, listing.color(row)));
    return one.card.node;
  }

  /** @param {MediaKey} media @param {Listing} listing @param {number[]} rows */
  #showItems({ key, kind }, listing, rows) {
    const { id, revision } = listing.board.trials;
    const step = /^-?\d+$/.test(this.app.state.step) ? Number(this.app.state.step) : null;
    const version = [this.app.recoveries, ...rows.map((row) => revision[row])].join();
    this.#shown.want({ trials: rows.map((row) => id[row]), key, step }, version, (asked) => this.app.source.media(asked, kind));
    const { steps = [], trials = [] } = this.#shown.value ?? {};
    const at = Math.max(
      steps.findLastIndex((one) => step === null || one <= step),
      0,
    );
    this.control.hidden = steps.length < 2;
    this.slider.max = String(steps.length - 1);
    this.slider.setAttribute("aria-label", `Step of ${key}`);
    showValue(this.slider, String(at));
    this.#step.value = `step ${steps[at]}`;
    this.node.setAttribute("aria-busy", String(this.#shown.busy));
    const figures = new Map();
    for (const { id: trial, items, more } of trials) {
      const row = id.indexOf(trial);
      if (row < 0) continue;
      const [name, color] = [listing.names[row], listing.color(row)];
      const content = JSON.stringify([name, color, items]);
      const make = () =>
        el(
          "figure",
          { class: `card media ${items[0]?.kind ?? ""}` },
          el(
            "figcaption",
            {},
            el("i", { style: `background: ${color}` }),
            el("h3", { title: name }, listing.shorten(name, 170)),
            typeof items[0]?.step === "number" && el("small", {}, `step ${items[0].step}`),
          ),
          el(
            "div",
            { class: "items" },
            ...(kind === "plain"
              ? [items[0] && changes(items)]
              : items.map((item) => el("div", {}, this.#item(key, item), item.caption && el("p", { class: "note" }, item.caption)))),
          ),
          el(
            "p",
            { class: "note" },
            !items.length
              ? `Nothing up to this step${this.app.report ? " in this file" : ""}.`
              : more > 0 && `And ${more.toLocaleString("en")} ${kind === "plain" ? "earlier" : "more"}.`,
          ),
        );
      figures.set(content, this.#figures.get(content) ?? make());
    }
    this.#figures = figures;
    place(this.#holder, [...figures.values()]);
  }

  /** Stored markup is shown as text or through an <img>, in which it cannot run. @param {string} key @param {Item} item */
  #item(key, { kind, media_type: type, sha256, path, caption, size: bytes }) {
    const name = path?.split(/[/\\]/).at(-1) || key;
    const about = `${path ?? key}${typeof bytes !== "number" ? "" : `, ${size(bytes)}`}`;
    if (!sha256) return el("p", {}, `${about}. Only its path was stored.`);
    const { source } = this.app;
    const src = source.address(sha256, type ?? "");
    const link = el("a", { href: source.address(sha256, ""), download: name }, about);
    if (kind !== "file" && type?.startsWith("image/")) return this.#image(src, caption ?? key);
    if (kind === "audio" || kind === "video") return el(kind, { src, controls: true, preload: "metadata", "aria-label": caption ?? key });
    if (!["table", "text"].includes(kind) || (bytes ?? 0) > LARGEST_PREVIEW) return link;
    const holder = el("div", {}, "Loading…");
    source
      .text(sha256)
      .then((text) => {
        const cut = text.length > TEXT && el("p", { class: "note" }, "Only its start. All of it: ", link);
        place(holder, kind === "table" ? this.#table(JSON.parse(text), link) : [el("pre", { tabindex: 0 }, text.slice(0, TEXT)), cut]);
      })
      .catch((error) => place(holder, [error.message]));
    return holder;
  }

  /** @param {string} src @param {string} alt */
  #image(src, alt) {
    const enlarge = () => {
      const dialog = el("dialog", { class: "picture", onclick: () => dialog.close(), onclose: () => dialog.remove() }, el("img", { src, alt }));
      document.body.appendChild(dialog).showModal();
    };
    const onload = () => image.classList.toggle("small", image.naturalWidth < 128);
    const image = el("img", { src, alt, loading: "lazy", onload });
    return button(image, enlarge, { class: "thumb" });
  }

  /** @param {{columns: string[], data: unknown[][]}} stored @param {HTMLElement} link */
  #table({ columns, data: rows }, link) {
    const cell = (/** @type {any} */ value) => {
      if (value?.data && /^image\/[\w+]+$/.test(value.media_type)) return this.#image(`data:${value.media_type};base64,${value.data}`, value.caption ?? "");
      if (value?.type === "float") return value.value;
      if (value?.type && value.type !== "dict") return `<${value.type}> ${value.caption ?? value.path ?? ""}`;
      return value === null || ["number", "string"].includes(typeof value) ? value : JSON.stringify(value.value ?? value);
    };
    const cut = rows.length > TABLE_ROWS && el("p", { class: "note" }, `The first ${TABLE_ROWS} of ${counted(rows.length, "row")}. All of them: `, link);
    return [
      table(
        columns,
        rows.slice(0, TABLE_ROWS).map((row) => row.map(cell)),
      ),
      cut,
    ];
  }
}
