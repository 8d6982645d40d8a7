// A grid's headings: they sort, and they move, size, pin and hide their columns by pointer or from a menu.

import { button, el, iconButton, menu } from "../dom.js";
import { moved, NARROWEST, WIDEST } from "./layout.js";

/** @import {Grid, GridColumn} from "./grid.js" */

const DRAG = 6;

/** @param {GridColumn} column @param {boolean} arrangeable */
export function heading({ label, detail, sortable, plain, title }, arrangeable) {
  if (plain || !arrangeable) return [label];
  const words = [el("span", {}, label), detail && el("small", {}, detail)];
  const more = iconButton("down", `Options for the column ${title ?? label}`, null, { "data-action": "column", class: "more", title: null });
  return [el("div", {}, el(sortable ? "button" : "div", { "data-action": sortable && "sort" }, ...words), more), el("i", { class: "grip" })];
}

/** @param {Grid} grid @param {GridColumn} column @param {number} width */
function resize(grid, column, width) {
  const widths = new Map(grid.layout.widths).set(column.id, Math.round(Math.min(Math.max(width, NARROWEST), WIDEST)));
  grid.handlers.arrange?.({ widths: [...widths] });
}

/** It is pinned if it lands among pinned ones. @param {Grid} grid @param {GridColumn} column @param {GridColumn | undefined} target */
function move(grid, column, target) {
  if (!target || target.fixed || target.id === column.id) return;
  const ids = grid.columns.filter(({ fixed }) => !fixed).map(({ id }) => id);
  const pinned = column.pinned === target.pinned ? grid.layout.pinned : [...new Map(grid.layout.pinned).set(column.id, Boolean(target.pinned))];
  grid.handlers.arrange?.({ order: moved(ids, column.id, target.id), pinned });
}

/** @param {Grid} grid @param {GridColumn} column @param {HTMLElement} anchor */
export function openColumnMenu(grid, column, anchor) {
  const { sort, arrange, offer } = grid.handlers;
  const { id, fixed, pinned, sortable, width } = column;
  const [before, after] = [-1, 1].map((way) => grid.columns[grid.columns.indexOf(column) + way]);
  menu(
    anchor,
    sortable && button("Sort from lowest", () => sort?.(id, false)),
    sortable && button("Sort from highest", () => sort?.(id, true)),
    ...(offer?.(id) ?? []),
    sortable && el("hr"),
    !fixed && button(pinned ? "Unpin" : "Pin", () => arrange?.({ pinned: [...new Map(grid.layout.pinned).set(id, !pinned)] })),
    !fixed && before && !before.fixed && before.pinned === pinned && button("Move left", () => move(grid, column, before)),
    !fixed && after?.pinned === pinned && button("Move right", () => move(grid, column, after)),
    button("Wider", () => resize(grid, column, width * 1.5)),
    button("Narrower", () => resize(grid, column, width / 1.5)),
    !fixed && button("Hide", () => arrange?.({ hidden: [...grid.layout.hidden, id] })),
    grid.layout.hidden.length > 0 && button("Show the hidden columns", () => arrange?.({ hidden: [] })),
  );
}

/** @param {Grid} grid @param {PointerEvent & {target: HTMLElement}} start */
export function dragHeading(grid, start) {
  const columnAt = (/** @type {Element | null} */ node) => grid.columns[node?.closest("th")?.cellIndex ?? -1];
  const [column, sizes] = [columnAt(start.target), start.target.matches(".grip")];
  if (start.button || !column || (!sizes && (column.fixed || start.pointerType === "touch"))) return;
  const listening = new AbortController();
  const { signal } = listening;
  const under = (/** @type {PointerEvent} */ event) => document.elementFromPoint(event.clientX, start.clientY)?.closest("th") ?? null;
  const mark = (/** @type {Element | null} */ target) => grid.table.querySelectorAll("th").forEach((one) => one.classList.toggle("target", one === target));
  let dragged = false;
  /** @param {PointerEvent} event */
  function onmove(event) {
    if (!(dragged ||= Math.abs(event.clientX - start.clientX) > (sizes ? 0 : DRAG))) return;
    if (sizes) resize(grid, column, column.width + event.clientX - start.clientX);
    else mark(under(event));
  }
  /** @param {PointerEvent} event */
  function onend(event) {
    // The click that ends a drag must not sort.
    if (dragged) addEventListener("click", (click) => click.stopPropagation(), { capture: true, signal });
    if (dragged && !sizes && event.type === "pointerup") move(grid, column, columnAt(under(event)));
    mark(null);
    setTimeout(() => listening.abort());
  }
  addEventListener("pointermove", onmove, { signal });
  addEventListener("pointerup", onend, { signal });
  addEventListener("pointercancel", onend, { signal });
}
