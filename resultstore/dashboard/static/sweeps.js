// How far each chosen experiment is, if it is a sweep.

import { Resource } from "./data/resource.js";
import { el, patch } from "./dom.js";

/** @import {App} from "./app.js" */
/** @import {Sweep} from "payloads" */

export class Sweeps {
  /** @type {Resource<Sweep[]>} */
  #found = new Resource(() => this.show(), { sparing: true });
  node = el("div", { class: "sweeps" });

  /** @param {App} app */
  constructor(app) {
    this.app = app;
  }

  show() {
    const { app } = this;
    this.#found.want(app.chosen, app.moment, (asked) => app.source.sweeps(asked));
    const { value = [], busy } = this.#found;
    patch(this.node, busy ? [] : value.map((sweep) => this.#row(sweep)));
  }

  /** @param {Sweep} sweep */
  #row({ experiment, method, counts, segments }) {
    const name = `Sweep ${this.app.several ? `${experiment} ` : ""}(${method})`;
    const some = Object.entries(segments).filter(([, count]) => count);
    const label = `${name}: ${some.map(([state, count]) => `${count} ${state}`).join(", ")}`;
    const parts = some.map(([state, count]) => el("i", { class: state, style: `flex-grow: ${count}`, title: `${count} ${state}` }));
    return el("div", {}, el("p", {}, el("b", {}, name), " ", counts), el("div", { class: "segments", role: "img", "aria-label": label }, ...parts));
  }
}
