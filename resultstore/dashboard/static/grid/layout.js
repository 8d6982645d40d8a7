// How the user has arranged a grid's columns. It is part of the view.

import { entries, withEntry } from "../state.js";

/** @import {State} from "../state.js" */
/** @typedef {{order: string[], hidden: string[], widths: [string, number][], pinned: [string, boolean][]}} Layout */
/** @typedef {{id: string, width: number, pinned?: boolean, fixed?: boolean}} Placed A fixed one stays first, and pinned. */

export const [NARROWEST, WIDEST] = [40, 1600];

/** @param {State} state @param {string} grid @returns {Layout} */
export function layoutOf(state, grid) {
  const held = entries(state.grids).get(grid);
  const list = (/** @type {string} */ name) => (Array.isArray(held?.[name]) ? held[name] : []);
  /** @type {(name: string) => any[]} */
  const pairs = (name) => list(name).filter(Array.isArray);
  return { order: list("order").map(String), hidden: list("hidden").map(String), widths: pairs("widths"), pinned: pairs("pinned") };
}

/** @param {State} state @param {string} grid @param {Partial<Layout> | null} changes null goes back to the default. */
export function withLayout(state, grid, changes) {
  const parts = changes ? Object.entries({ ...layoutOf(state, grid), ...changes }).filter(([, list]) => list.length) : [];
  return withEntry(state.grids, grid, parts.length ? Object.fromEntries(parts) : undefined);
}

/** Pinned ones first. One that the order lacks keeps its place behind the column that it followed.
 * @template {Placed} C @param {C[]} columns @param {Layout} layout @returns {C[]} */
export function arranged(columns, { order, hidden, widths, pinned }) {
  const [sized, held] = [new Map(widths), new Map(pinned)];
  let last = -1;
  return columns
    .filter(({ id, fixed }) => fixed || !hidden.includes(id))
    .map((column) => {
      const width = Math.min(Math.max(Number(sized.get(column.id)), NARROWEST), WIDEST) || column.width;
      last = order.includes(column.id) ? order.indexOf(column.id) : last;
      return { place: last, column: { ...column, width, pinned: Boolean(column.fixed || (held.get(column.id) ?? column.pinned)) } };
    })
    .sort((a, b) => tier(a.column) - tier(b.column) || a.place - b.place)
    .map(({ column }) => column);
}

const tier = (/** @type {Placed} */ { fixed, pinned }) => (fixed ? 0 : pinned ? 1 : 2);

/** With one item at the place of another. @param {string[]} items @param {string} item @param {string} target */
export const moved = (items, item, target) => items.filter((one) => one !== item).toSpliced(items.indexOf(target), 0, item);
