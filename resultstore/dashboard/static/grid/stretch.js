// The stretch of a long list that a grid has in view, asked for again as it scrolls.

import { Resource } from "../data/resource.js";

/** @import {Grid} from "./grid.js" */

const STEP = 20;

/** @template {{first: number, rows: unknown[]}} T @extends {Resource<T>} */
export class Stretch extends Resource {
  #order = "";

  /** @param {Grid} grid @param {() => void} changed */
  constructor(grid, changed) {
    super(changed, { lasting: true });
    this.grid = grid;
  }

  /** A new `order` is shown from its top.
   * @template Q @param {Q} question @param {unknown} order @param {string} version @param {(question: Q & {first: number, count: number}) => Promise<T>} ask */
  follow(question, order, version, ask) {
    const { grid } = this;
    if (this.#order !== (this.#order = JSON.stringify(order)) && grid.node.scrollTop) grid.scrollTo(0);
    const first = Math.max(Math.floor(grid.first / STEP) - 1, 0) * STEP;
    this.want({ ...question, first, count: Math.min(Math.ceil(grid.room / STEP + 2) * STEP, 500) }, version, ask);
    grid.node.setAttribute("aria-busy", String(this.busy));
  }

  /** Nothing while it is on its way. @param {number} row @returns {T["rows"][number] | undefined} */
  at(row) {
    return this.value?.rows[row - this.value.first];
  }
}
