// What every chart has: a title, a canvas that is painted only while in view, a note, pointing, dragging and saving.

import { button, complain, download, el, iconButton, menu, patch, watchVisible } from "../dom.js";
import { csv, shortener, width } from "../text.js";
import { PAPER, theme } from "./colors.js";
import { canvasPen, rectangle, svgPen, through } from "./pens.js";

/** @import {Cell} from "payloads" */
/** @import {Child} from "../dom.js" */
/** @import {Theme} from "./colors.js" */
/** @import {Box, Pen} from "./pens.js" */
/** @typedef {{x: number, y: number}} Spot */
/** @typedef {{label: string, color: string, dash?: number[]}} Entry */
/**
 * What a picture does when it is pointed at. It may draw over itself with the pen.
 * @typedef {object} Painted
 * @property {string[]} [notes] What it left out.
 * @property {(spot: Spot, pen: Pen) => Child[] | undefined} [describe]
 * @property {(pen: Pen) => void} [echo] Shows what is pointed at elsewhere.
 * @property {(from: Spot, to: Spot) => Box} [outline] What a drag covers.
 * @property {(from: Spot, to: Spot) => void} [drag]
 * @property {(spot: Spot) => void} [click]
 * @property {() => void} [reset]
 * @property {(key: string, spot: Spot | null) => Spot | null | undefined} [press] Gives where to point next, if it knows the key.
 */
/**
 * @typedef {object} Picture
 * @property {(pen: Pen, box: Box, theme: Theme) => Painted} paint
 * @property {() => Promise<Iterable<(Cell | undefined)[]>>} rows For its CSV, headings first.
 * @property {(width: number) => Promise<Picture>} [forFile] Itself, with the points for a file of that many pixels.
 * @property {Entry[]} [legend] For a file.
 * @property {Entry[]} [key] The legend on the page.
 * @property {string[]} [notes]
 */

const FILE = { width: 760, height: 420, inLegend: 24 };
const DRAG = 6;
const tip = el("div", { class: "tip", role: "status", hidden: true });
/** @type {Set<Card>} */
const inView = new Set();
/** @type {Card | null} */
let pointed = null;

/** @param {string} color @param {Child} label @param {string} value */
export const tipRow = (color, label, value, strong = false) =>
  el("div", { class: strong ? "strong" : "" }, el("i", { style: `background: ${color}` }), el("span", {}, label), el("b", {}, value));

/** @param {Entry} entry */
function legendEntry({ label, color, dash = [] }) {
  let end = 0;
  const stops = dash.map((length, at) => `${at % 2 ? "transparent" : color} ${end}px ${(end += length)}px`);
  const ink = el("i", { style: `background: ${stops.length ? `repeating-linear-gradient(90deg, ${stops})` : color}` });
  return el("li", { title: label, onpointerenter: () => Card.share({ subject: label }), onpointerleave: () => Card.share(null) }, ink, el("span", {}, label));
}

export class Card {
  visible = false;
  /** Called when it comes into view or changes size. */
  exposed = () => {};
  /** @type {() => Child[]} */
  actions = () => [];
  /** @type {Picture | string} */
  #picture = "";
  /** @type {Painted} */
  #painted = {};
  /** @type {Spot | null} */
  #spot = null;
  /** @type {Spot | null} */
  #from = null;
  #size = { width: 0, height: 0 };
  #canvas = el("canvas");
  #overlay = el("canvas", { width: 0, height: 0 });
  #message = el("p");
  #note = el("p", { class: "note" });
  #heading = el("h3");
  #key = el("ul", { class: "legend", "aria-label": "Legend" });

  static repaintAll() {
    for (const card of inView) card.#paint();
  }

  /** What is pointed at, for every chart to show. @type {{axis?: string, x?: number, subject?: string}} */
  static shared = {};

  /** @param {typeof Card.shared | null} shared */
  static share(shared) {
    Card.shared = shared ?? {};
    for (const card of inView) if (card !== pointed) card.#point(null);
  }

  /** @param {string} title @param {(room: number) => string} [fitted] The title, cut to so many pixels. */
  constructor(title, fitted = (room) => shortener([title], 13)(title, room)) {
    this.title = title;
    this.fitted = fitted;
    this.#heading.title = title;
    patch(this.#heading, [title]);
    this.plot = el("div", { class: "plot", role: "img", "aria-label": title, "aria-busy": "true", tabindex: 0 }, this.#canvas, this.#overlay, this.#message);
    const open = iconButton("more", `More for ${title}`, ({ currentTarget }) => this.#openMenu(currentTarget), { title: null });
    this.node = el("figure", { class: "card" }, el("figcaption", {}, this.#heading, open), this.plot, this.#key, this.#note);
    this.#listen();
    watchVisible(this.plot, (visible) => {
      this.visible = visible;
      inView[visible ? "add" : "delete"](this);
      // Hundreds of canvases out of view would fill the memory.
      if (visible) return this.#expose();
      if (pointed === this) this.leave();
      this.#canvas.width = this.#overlay.width = 0;
    });
    new ResizeObserver(() => this.visible && this.plot.clientWidth !== this.#size.width && requestAnimationFrame(() => this.#expose())).observe(this.plot);
  }

  /** @param {Picture | string} picture Or why there is none. @param {boolean} [busy] Another is on its way. */
  show(picture, busy = false) {
    this.busy = busy;
    if (picture !== this.#picture) {
      this.#picture = picture;
      this.#paint();
    }
    this.plot.setAttribute("aria-busy", String(busy || !this.visible || !picture));
  }

  leave() {
    this.#from = null;
    this.#point(null);
    if (pointed !== this) return;
    pointed = null;
    Card.share(null);
  }

  #expose() {
    this.#paint();
    this.exposed();
    this.show(this.#picture, this.busy);
  }

  #paint() {
    if (!this.visible) return;
    const [picture, { clientWidth: right, clientHeight: bottom }] = [this.#picture, this.plot];
    this.#size = { width: right, height: bottom };
    patch(this.#heading, [this.fitted((right - 48) * 0.88)]);
    const pen = canvasPen(this.#canvas, right, bottom);
    const drawn = typeof picture !== "string";
    this.#painted = drawn ? picture.paint(pen, { left: 0, top: 0, right, bottom }, theme()) : {};
    patch(this.#message, [!drawn && picture]);
    patch(this.#key, ((drawn && picture.key) || []).map(legendEntry));
    patch(this.#note, [this.#notes(picture).join(" ")]);
    this.#point(this.#spot);
  }

  /** @param {Picture | string} picture */
  #notes(picture) {
    return [...((typeof picture !== "string" && picture.notes) || []), ...(this.#painted.notes ?? [])].filter(Boolean);
  }

  /** @param {Spot | null} spot */
  #point(spot) {
    const { describe, echo, outline } = this.#painted;
    this.#spot = spot;
    // An overlay with nothing on it gets no pixels.
    const { width: across, height: down } = spot || Card.shared.axis || Card.shared.subject ? this.#size : { width: 0, height: 0 };
    const pen = canvasPen(this.#overlay, across, down);
    if (spot && this.#from && outline) {
      const box = outline(this.#from, spot);
      pen.draw({ color: theme().accent, opacity: 0.16 }, (path) => rectangle(path, box));
    }
    if (spot) pointed = this;
    const said = spot && describe?.(spot, pen);
    if (pointed === this) this.#tell(said ? spot : null, said || []);
    if (!spot) echo?.(pen);
  }

  /** @param {Spot | null} spot @param {Child[]} said */
  #tell(spot, said) {
    tip.hidden = !spot;
    if (!spot) return;
    patch(document.body.appendChild(tip), said);
    const plot = this.plot.getBoundingClientRect();
    const [x, y, { clientWidth, clientHeight }] = [plot.left + spot.x, plot.top + spot.y, document.documentElement];
    const [right, left] = [x + 16, x - 16 - tip.offsetWidth];
    const beside = right + tip.offsetWidth < clientWidth - 4 ? right : left >= 4 ? left : null;
    // With no room beside a finger, it goes above or below the chart.
    const top = beside !== null ? y + 12 : plot.top > tip.offsetHeight ? plot.top - tip.offsetHeight : plot.bottom;
    tip.style.left = `${beside ?? Math.max((clientWidth - tip.offsetWidth) / 2, 0)}px`;
    tip.style.top = `${Math.max(Math.min(top, clientHeight - tip.offsetHeight - 4), 4)}px`;
  }

  #listen() {
    const { plot } = this;
    const spotOf = (/** @type {MouseEvent} */ event) => {
      const { left, top } = plot.getBoundingClientRect();
      return { x: event.clientX - left, y: event.clientY - top };
    };
    plot.onpointerdown = (event) => {
      if (event.button) return;
      plot.setPointerCapture(event.pointerId);
      this.#from = spotOf(event);
      this.#point(this.#from);
    };
    plot.onpointermove = (event) => this.#point(spotOf(event));
    plot.onpointerup = (event) => {
      const [from, to] = [this.#from, spotOf(event)];
      this.#from = null;
      this.#point(to);
      if (from && Math.hypot(to.x - from.x, to.y - from.y) > DRAG) this.#painted.drag?.(from, to);
      else if (from && event.pointerType !== "touch") this.#painted.click?.(to);
    };
    // A finger leaves as it lifts, and what it pointed at must stay to be read.
    plot.onpointerleave = (event) => event.pointerType === "touch" || this.leave();
    plot.onpointercancel = plot.onblur = () => this.leave();
    plot.ondblclick = () => this.#painted.reset?.();
    plot.onkeydown = (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      if (event.key === "Escape") return this.#painted.reset?.();
      const spot = this.#painted.press?.(event.key, this.#spot);
      if (spot === undefined) return;
      event.preventDefault();
      this.#point(spot);
    };
  }

  /** @param {HTMLElement} anchor */
  #openMenu(anchor) {
    const picture = this.#picture;
    const saver = (/** @type {string} */ ending, /** @type {(picture: Picture) => Promise<Blob>} */ make) =>
      typeof picture !== "string" &&
      button(`Save as ${ending.toUpperCase()}`, () => make(picture).then((blob) => download(`${this.title}.${ending}`, blob), complain));
    menu(
      anchor,
      ...this.actions(),
      saver("svg", async (one) => new Blob([(await this.#sheet(one, svgPen)).text()])),
      saver("png", async (one) => {
        const canvas = el("canvas");
        await this.#sheet(one, (across, down) => canvasPen(canvas, across, down, 2));
        return new Promise((resolve) => canvas.toBlob((blob) => blob && resolve(blob)));
      }),
      saver("csv", async (one) => csv(await one.rows())),
    );
  }

  /** A file has no list of trials beside it, so it gets a legend.
   * @template {Pen} P @param {Picture} shown @param {(width: number, height: number) => P} makePen */
  async #sheet(shown, makePen) {
    const picture = (await shown.forFile?.(2 * FILE.width)) ?? shown;
    const [colors, legend] = [PAPER, picture.legend ?? []];
    const entries = legend.slice(0, FILE.inLegend);
    const notes = [...(legend.length > entries.length ? [`And ${legend.length - entries.length} more.`] : []), ...this.#notes(picture)];
    const across = entries.some(({ label }) => width(label, 11) > 210) ? 2 : 3;
    const [room, notesAt] = [(FILE.width - 32) / across, FILE.height + 16 * Math.ceil(entries.length / across) + 12];
    const bottom = notesAt + 15 * notes.length;
    const pen = makePen(FILE.width, bottom);
    pen.draw({ color: colors.card }, (path) => rectangle(path, { left: 0, top: 0, right: FILE.width, bottom }));
    pen.write(this.fitted(FILE.width - 140), 16, 24, { color: colors.text, bold: true, size: 14 });
    picture.paint(pen, { left: 4, top: 30, right: FILE.width - 8, bottom: FILE.height }, colors);
    const shorten = shortener(
      legend.map(({ label }) => label),
      11,
    );
    entries.forEach(({ label, color, dash }, at) => {
      const [x, y] = [16 + room * (at % across), FILE.height + 12 + 16 * Math.floor(at / across)];
      pen.draw({ color, dash, width: 2 }, (path) => through(path, x, y - 4, x + 18, y - 4));
      pen.write(shorten(label, room - 30), x + 24, y, { color: colors.text });
    });
    notes.forEach((note, at) => pen.write(note, 16, notesAt + 15 * at, { color: colors.muted }));
    return pen;
  }
}

// A tip must not outlive its chart's place on the screen.
for (const type of ["scroll", "popstate"]) addEventListener(type, () => pointed?.leave(), true);
