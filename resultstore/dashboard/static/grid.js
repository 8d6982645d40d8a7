// A table that holds only the rows that are in view.

import { el, patch, place } from "./dom.js";

/** @import {Child} from "./dom.js" */
/**
 * @typedef {object} GridColumn
 * @property {Child} label
 * @property {number} width
 * @property {(row: number) => Child | Child[]} cell Whatever has `data-action` can be clicked.
 * @property {string} [detail] A second line of its heading.
 * @property {string} [title]
 * @property {string} [look]
 * @property {boolean} [pinned] It stays in view while the rest scroll sideways.
 * @property {string} [sort] The action of its heading.
 * @property {string} [sorted]
 */

const ROW = 28;
const SPARE = 8;

export class Grid {
  /** @type {GridColumn[]} */
  #columns = [];
  #count = 0;
  /** @type {(row: number) => string} */
  #look = () => "";
  /** @type {Map<number, HTMLElement>} */
  #rows = new Map();
  #head = el("thead");
  #body = el("tbody");
  #above = el("tr", { "aria-hidden": "true" });
  #below = el("tr", { "aria-hidden": "true" });

  /** @param {string} label @param {(action: string, row: number, event: MouseEvent) => void} [act] */
  constructor(label, act) {
    const onclick = (/** @type {MouseEvent & {target: HTMLElement}} */ event) => {
      const action = event.target.closest("[data-action]")?.getAttribute("data-action");
      if (action) act?.(action, Grid.rowOf(event), event);
    };
    this.table = el("table", { "aria-label": label, onclick }, this.#head, this.#body);
    this.node = el("div", { class: "grid", tabindex: 0, onscroll: () => this.#draw(false) }, this.table);
    new ResizeObserver(() => requestAnimationFrame(() => this.#draw(false))).observe(this.node);
  }

  /** Below 0 outside the rows. @param {{target: HTMLElement}} event */
  static rowOf({ target }) {
    return Number(target.closest("tr")?.getAttribute("aria-rowindex")) - 2;
  }

  /** @param {GridColumn[]} columns @param {number} count @param {(row: number) => string} [look] */
  show(columns, count, look = () => "") {
    [this.#columns, this.#count, this.#look] = [columns, count, look];
    this.table.style.width = `${columns.reduce((sum, column) => sum + column.width, 0)}px`;
    this.table.setAttribute("aria-rowcount", String(count + 1));
    const focused = document.activeElement;
    const [row, action] = [focused?.closest("tr")?.getAttribute("aria-rowindex"), focused?.getAttribute("data-action")];
    const hadFocus = this.table.contains(focused);
    const headings = this.#cells("th", (column) => {
      const label = [el("span", {}, column.label), column.detail && el("small", {}, column.detail)];
      return column.sort ? el("button", { "data-action": column.sort }, ...label) : label;
    });
    patch(this.#head, [el("tr", { "aria-rowindex": 1 }, ...headings, el("th"))]);
    this.#draw(true);
    if (hadFocus && !focused?.isConnected) {
      const again = this.table.querySelector(`[aria-rowindex="${row}"] [data-action="${CSS.escape(action ?? "")}"]`);
      if (again instanceof HTMLElement) again.focus({ preventScroll: true });
    }
  }

  /** @param {"th" | "td"} tag @param {(column: GridColumn) => Child | Child[]} content */
  #cells(tag, content) {
    let left = 0;
    return this.#columns.map((column) => {
      const style = `width: ${column.width}px;${column.pinned ? `left: ${left}px` : ""}`;
      left += column.width;
      const children = [content(column)].flat();
      const title = tag === "th" ? column.title : children.find((child) => typeof child === "string");
      const look = `${column.look ?? ""} ${column.pinned ? "pinned" : ""}`;
      return el(tag, { class: look, style, title, "aria-sort": tag === "th" && column.sorted }, ...children);
    });
  }

  /** @param {boolean} changed */
  #draw(changed) {
    const top = Math.min(this.node.scrollTop, Math.max(this.#count * ROW - this.node.clientHeight, 0));
    const first = Math.max(Math.floor(top / ROW) - SPARE, 0);
    const end = Math.min(first + Math.ceil(innerHeight / ROW) + 2 * SPARE, this.#count);
    const rows = new Map();
    for (let row = first; row < end; row++) {
      const old = this.#rows.get(row);
      const attributes = { "aria-rowindex": row + 2, class: this.#look(row) };
      const made = old && !changed ? old : el("tr", attributes, ...this.#cells("td", (column) => column.cell(row)), el("td"));
      // A click is lost if what was pressed is replaced before it is released, so only cells that differ are.
      if (old && old !== made) {
        old.className = made.className;
        patch(old, [...made.children]);
      }
      rows.set(row, old ?? made);
    }
    this.#rows = rows;
    this.#above.style.height = `${first * ROW}px`;
    this.#below.style.height = `${(this.#count - end) * ROW}px`;
    place(this.#body, [this.#above, ...rows.values(), this.#below]);
  }
}
