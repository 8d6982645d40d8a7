// A chart of the Curves screen whose x is a config value: a point for each trial.

import { Resource, unchanged } from "../data/resource.js";
import { Sample } from "../trials/sample.js";
import { Card } from "./card.js";
import { scatterPicture } from "./scatter.js";

/** @import {App} from "../app.js" */
/** @import {Rows} from "payloads" */
/** @import {Content} from "./curve_chart.js" */

export class ConfigChart {
  /** @type {Resource<Rows>} */
  #found = new Resource(() => this.#again(), { lasting: true, sparing: true });
  /** @type {unknown[]} */
  #madeFrom = [];
  #again = () => {};

  /** @param {App} app @param {string} title */
  constructor(app, title) {
    this.app = app;
    this.card = new Card(title);
    this.card.exposed = () => this.#again();
  }

  /** The ranked key is drawn by its score, and any other by its last value. @param {Content} content */
  show(content) {
    this.#again = () => this.show(content);
    const { app, card } = this;
    const { listing, state } = app;
    const { keys, x = "", log = state.logy } = content.spec;
    if (!listing || !card.visible) return;
    const up = listing.found.ranking?.metric === keys[0] ? listing.found.score : `result/${keys[0]}:last`;
    this.#found.want({ ...app.filtered, group: state.group, exactly: [x, up] }, app.version, (asked) => app.source.points(asked));
    const { value, error, busy } = this.#found;
    const basis = [value, error, busy, listing, log];
    if (unchanged(basis, this.#madeFrom)) return;
    this.#madeFrom = basis;
    if (!value?.columns[1]) return card.show(error || (value ? "These trials lack its key or its config key." : ""), busy);
    const sample = new Sample(app, listing, value);
    const picture = scatterPicture(sample, sample.fields[0], sample.fields[1], log, sample.handlers);
    card.show({ ...picture, notes: [`Each trial's ${sample.fields[1].basis} value.`] }, busy);
  }
}
