// The one grid, of trials, a table's rows or a query's. It holds only the rows that are in view, of any number.

import { el, patch, place } from "../dom.js";
import { dragHeading, heading, openColumnMenu } from "./headings.js";
import { arranged } from "./layout.js";

/** @import {Child} from "../dom.js" */
/** @import {Layout, Placed} from "./layout.js" */
/**
 * @typedef {object} ColumnParts
 * @property {Child} label
 * @property {(row: number, width: number) => Child | Child[]} cell Whatever has `data-action` can be clicked.
 * @property {Child} [detail] A second line of its heading.
 * @property {string} [title]
 * @property {string} [look]
 * @property {boolean} [sortable]
 * @property {boolean} [plain] Its heading is only its label.
 */
/** @typedef {Placed & ColumnParts} GridColumn */
/**
 * @typedef {object} Handlers
 * @property {(action: string, row: number, event: MouseEvent) => void} [act] The row is -1 among the headings.
 * @property {(row: number) => void} [open] A cell was clicked, or Enter pressed on it.
 * @property {(id: string, descending: boolean) => void} [sort] No id means the default order.
 * @property {(changes: Partial<Layout>) => void} [arrange]
 * @property {(id: string) => Child[]} [offer] More for a column's menu.
 * @property {() => void} [scrolled]
 */
/**
 * @typedef {object} Content
 * @property {GridColumn[]} columns
 * @property {number} count
 * @property {Layout} [layout]
 * @property {(row: number) => string} [look]
 * @property {{id: string, descending: boolean}} [sorted]
 * @property {number} [lines] Of text in a row.
 */

const [LINE, PADDING, HEADINGS, SPARE] = [18, 12, 40, 6];
// Browsers lay out nothing that is much taller. Past it, a pixel of the scroll bar stands for several of the rows.
const TALLEST = 8e6;
const CONTROLS = "button, a, audio, video";
/** @type {Layout} */
const AS_GIVEN = { order: [], hidden: [], widths: [], pinned: [] };

export class Grid {
  /** As they are arranged. @type {GridColumn[]} */
  columns = [];
  layout = AS_GIVEN;
  /** The first row that is drawn. */
  first = 0;
  /** @type {Content} */
  #content = { columns: [], count: 0 };
  /** How far the rows are scrolled, and the position of the scroll bar that goes with it. */
  #scroll = { rows: 0, bar: 0 };
  #across = 0;
  /** The row whose controls the Tab key reaches. */
  #current = 0;
  /** @type {Map<number, HTMLTableRowElement>} */
  #rows = new Map();
  #head = el("tr", { "aria-rowindex": 1 });
  #body = el("tbody");
  #above = el("tr", { "aria-hidden": "true" });
  #below = el("tr", { "aria-hidden": "true" });

  /** @param {string} label @param {Handlers} [handlers] */
  constructor(label, handlers = {}) {
    this.handlers = handlers;
    const head = el("thead", { onpointerdown: (event) => handlers.arrange && dragHeading(this, event) }, this.#head);
    this.table = el("table", { "aria-label": label, onclick: (event) => this.#click(event) }, head, this.#body);
    const about = { role: "group", "aria-label": "A grid: the arrow keys move between its cells", tabindex: 0 };
    /** @type {HTMLElement} */
    this.node = el("div", { class: "grid", ...about, onscroll: () => this.#draw(false), onkeydown: (event) => this.#press(event) }, this.table);
    this.node.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    new ResizeObserver(() => requestAnimationFrame(() => (this.node.clientWidth === this.#across ? this.#draw(false) : this.show(this.#content)))).observe(
      this.node,
    );
  }

  /** Below 0 outside the rows. @param {{target: EventTarget | null}} event */
  static rowOf({ target }) {
    return Number(target instanceof Element && target.closest("tr")?.getAttribute("aria-rowindex")) - 2;
  }

  get #height() {
    return (this.#content.lines ?? 1) * LINE + PADDING;
  }

  /** How many rows are drawn at once. */
  get room() {
    return Math.ceil(innerHeight / this.#height) + 2 * SPARE;
  }

  /** How many pixels of rows go by for one of the scroll bar. */
  get #gear() {
    const [whole, view] = [this.#content.count * this.#height, this.node.clientHeight - HEADINGS];
    return whole > TALLEST ? (whole - view) / (TALLEST - view) : 1;
  }

  /** @param {Content} content */
  show(content) {
    [this.#content, this.#across] = [content, this.node.clientWidth];
    this.layout = content.layout ?? AS_GIVEN;
    this.columns = arranged(content.columns, this.layout);
    this.node.style.setProperty("--lines", String(content.lines ?? 1));
    this.node.classList.toggle("wrapped", (content.lines ?? 1) > 1);
    this.table.style.width = `${this.columns.reduce((sum, column) => sum + column.width, 0)}px`;
    this.table.setAttribute("aria-rowcount", String(content.count + 1));
    const focused = /** @type {HTMLElement} */ (document.activeElement);
    const row = this.table.contains(focused) ? Grid.rowOf({ target: focused }) : null;
    const stop = row === null ? -1 : this.#stops(row).indexOf(focused);
    patch(this.#head, this.#cells(-1));
    this.#draw(true);
    if (row !== null && !focused.isConnected) (this.#stops(row)[stop] ?? this.node).focus({ preventScroll: true });
  }

  /** @param {number} pixels Of rows. */
  scrollTo(pixels) {
    const rows = Math.max(Math.min(pixels, this.#content.count * this.#height + HEADINGS - this.node.clientHeight), 0);
    this.node.scrollTop = rows / this.#gear;
    this.#scroll = { rows, bar: this.node.scrollTop };
    this.#draw(false);
  }

  /** @param {number} row -1 for the headings. */
  #cells(row) {
    const { sorted } = this.#content;
    let left = 0;
    const cells = this.columns.map((column) => {
      // On a narrow screen, pinned columns would leave no room for the others.
      const sticks = column.pinned && (column.fixed || left + column.width < this.#across - 24);
      const style = (row < 0 ? `width: ${column.width}px;` : "") + (sticks ? `left: ${left}px` : "");
      left += column.width;
      const children = row < 0 ? heading(column, Boolean(this.handlers.arrange)) : [column.cell(row, column.width)].flat();
      const look = `${column.look ?? ""} ${sticks ? "pinned" : ""}`;
      if (row >= 0) return el("td", { class: look, style, tabindex: -1 }, ...children);
      const order = sorted?.id === column.id && (sorted.descending ? "descending" : "ascending");
      return el("th", { class: look, style, title: column.title, "aria-sort": order }, ...children);
    });
    for (const cell of cells) for (const control of cell.querySelectorAll(CONTROLS)) control.setAttribute("tabindex", row === this.#current ? "0" : "-1");
    return [...cells, el(row < 0 ? "th" : "td", { "aria-hidden": "true" })];
  }

  /** @param {boolean} changed */
  #draw(changed) {
    const [{ count, look }, height, bar, gear] = [this.#content, this.#height, this.node.scrollTop, this.#gear];
    if (bar !== this.#scroll.bar || gear === 1) this.#scroll = { rows: bar * gear, bar };
    const top = Math.min(this.#scroll.rows, Math.max(count * height + HEADINGS - this.node.clientHeight, 0));
    // How much higher the rows stand than they would with room for all.
    const lift = gear === 1 ? 0 : top - bar;
    const first = Math.max(Math.floor(top / height) - SPARE, Math.ceil(lift / height), 0);
    const end = Math.min(first + this.room, count, Math.ceil((TALLEST + lift) / height));
    const moved = this.first !== (this.first = first);
    const rows = new Map();
    for (let row = first; row < end; row++) {
      const old = this.#rows.get(row);
      const made = old && !changed ? old : el("tr", { "aria-rowindex": row + 2, class: look?.(row) }, ...this.#cells(row));
      // A click is lost if what was pressed is replaced before it is released, so only cells that differ are.
      if (old && old !== made) {
        old.className = made.className;
        patch(old, [...made.children]);
      }
      rows.set(row, old ?? made);
    }
    const loses = [...this.#rows].some(([row, node]) => !rows.has(row) && node.contains(document.activeElement));
    this.#rows = rows;
    this.#above.style.height = `${first * height - lift}px`;
    this.#below.style.height = `${Math.max(Math.min(count * height, TALLEST) - end * height + lift, 0)}px`;
    place(this.#body, [this.#above, ...rows.values(), this.#below]);
    if (loses) this.node.focus({ preventScroll: true });
    if (moved) queueMicrotask(() => this.handlers.scrolled?.());
  }

  /** The wheel moves the rows by as much as ever, or it would skip some. @param {WheelEvent} event */
  #wheel(event) {
    if (this.#gear === 1 || event.ctrlKey || event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) return;
    event.preventDefault();
    this.scrollTo(this.#scroll.rows + event.deltaY * (event.deltaMode ? LINE : 1));
  }

  /** @param {MouseEvent & {target: HTMLElement}} event */
  #click(event) {
    const [control, row] = [event.target.closest("[data-action]"), Grid.rowOf(event)];
    const [action, column] = [control?.getAttribute("data-action"), this.columns[event.target.closest("th")?.cellIndex ?? -1]];
    const { sorted } = this.#content;
    if (action === "column") return openColumnMenu(this, column, /** @type {HTMLElement} */ (control));
    if (action === "sort") {
      const again = sorted?.id === column.id;
      // The next click may come before the sorted rows do.
      const next = (this.#content.sorted = { id: again && sorted.descending ? "" : column.id, descending: again && !sorted.descending });
      return this.handlers.sort?.(next.id, next.descending);
    }
    if (action) this.handlers.act?.(action, row, event);
    else if (row >= 0 && !event.target.closest(CONTROLS) && getSelection()?.isCollapsed !== false) this.handlers.open?.(row);
  }

  /** What the arrow keys stop at in a row: each control, or a cell that has none. @param {number} row @returns {HTMLElement[]} */
  #stops(row) {
    const cells = [...((row < 0 ? this.#head : this.#rows.get(row))?.cells ?? [])].slice(0, -1);
    return cells.flatMap((cell) => {
      const controls = /** @type {HTMLElement[]} */ ([...cell.querySelectorAll(CONTROLS)]);
      return controls.length ? controls : row < 0 ? [] : [cell];
    });
  }

  /** @param {KeyboardEvent & {target: HTMLElement}} event */
  #press(event) {
    const { key, target } = event;
    const [height, { count }, inside] = [this.#height, this.#content, target !== this.node];
    const page = Math.max(Math.floor((this.node.clientHeight - HEADINGS) / height), 1);
    const row = inside ? Grid.rowOf(event) : Math.ceil(this.#scroll.rows / height) - Number(key === "ArrowDown");
    if (key === "Enter" && target.matches("td")) {
      event.preventDefault();
      return this.handlers.open?.(row);
    }
    if (key === "c" && (event.ctrlKey || event.metaKey) && target.matches("td") && getSelection()?.isCollapsed) getSelection()?.selectAllChildren(target);
    const rows = new Map(Object.entries({ ArrowUp: row - 1, ArrowDown: row + 1, PageUp: row - page, PageDown: row + page, Home: 0, End: count }));
    const way = key === "ArrowRight" ? 1 : key === "ArrowLeft" ? -1 : 0;
    if (event.altKey || !(rows.has(key) || way)) return;
    event.preventDefault();
    const next = Math.max(Math.min(rows.get(key) ?? row, count - 1), -1);
    const cell = /** @type {HTMLTableCellElement | null} */ (target.closest("td, th"));
    const [column, within] = [cell?.cellIndex ?? 0, [...(cell?.querySelectorAll(CONTROLS) ?? [])].indexOf(target)];
    if (next >= 0) this.scrollTo(Math.max(Math.min(this.#scroll.rows, next * height), (next + 1) * height + HEADINGS - this.node.clientHeight));
    for (const stop of this.#stops(this.#current)) stop.tabIndex = -1;
    if (next >= 0) this.#current = next;
    for (const stop of this.#stops(this.#current)) if (stop.matches(CONTROLS)) stop.tabIndex = 0;
    const stops = this.#stops(next);
    const under = stops.filter((stop) => /** @type {HTMLTableCellElement} */ (stop.closest("td, th")).cellIndex === column);
    this.#focus(way && inside ? stops[stops.indexOf(target) + way] : (under[within] ?? under[0] ?? stops[0]));
  }

  /** Clear of the pinned columns. @param {HTMLElement | undefined} stop */
  #focus(stop) {
    const cell = stop?.closest("td, th");
    if (!stop || !cell) return;
    stop.focus({ preventScroll: true });
    if (cell.matches(".pinned")) return;
    const [{ left, right }, frame] = [cell.getBoundingClientRect(), this.node.getBoundingClientRect().left];
    const edge = [...this.#head.querySelectorAll(".pinned")].at(-1)?.getBoundingClientRect().right ?? frame;
    this.node.scrollLeft += Math.min(Math.max(right - frame - this.node.clientWidth, 0), left - edge);
  }
}
