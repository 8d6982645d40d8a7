// The trials that pass the filter, as points for charts of configs and scores.

import { counted, shortener } from "../text.js";
import { brushesOf, setBrushes } from "./filters.js";

/** @import {App} from "../app.js" */
/** @import {Handlers} from "../charts/scatter.js" */
/** @import {Rows} from "payloads" */
/** @import {Column} from "./fields.js" */
/** @import {Listing} from "./listing.js" */

export class Sample {
  /** @param {App} app @param {Listing} listing @param {Rows} found */
  constructor(app, listing, { rows, columns, count }) {
    this.trials = rows;
    /** @type {Column[]} */
    this.fields = columns.map((field, at) => ({ ...field, values: rows.map(({ cells }) => cells[at]) }));
    this.names = rows.map(({ name }) => name);
    this.shorten = shortener(this.names);
    this.brushes = brushesOf(app.state.brushes);
    /** These three are places among the trials: all, those that the brushes leave, and those of them that are shown. */
    this.matching = [...rows.keys()];
    this.rows = this.matching.filter((row) => rows[row].listed);
    this.shown = this.rows.filter((row) => listing.isShown(rows[row].id));
    this.color = (/** @type {number} */ row) => listing.color(rows[row]);
    this.note = count > rows.length ? `${rows.length.toLocaleString("en")} of ${counted(count, "trial")}, evenly spread from the best to the worst.` : "";
    /** @type {Handlers} */
    this.handlers = { open: (row) => app.set({ screen: "trial", trial: rows[row].id }), brush: (changes) => setBrushes(app, changes) };
  }
}
