// The alerts of the chosen experiments, newest first, and their count for the screen's tab.

import { Resource } from "../data/resource.js";
import { el, loading, notice, patch } from "../dom.js";
import { counted } from "../text.js";

/** @import {App} from "../app.js" */
/** @import {Server} from "../data/server.js" */
/** @import {Alert, Alerts as Found} from "payloads" */

const TIME = new Intl.DateTimeFormat("en", { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

export class Alerts {
  /** @type {Resource<Found>} */
  #found = new Resource(() => (this.node.isConnected ? this.show() : this.count()), { sparing: true });
  #body = el("div", { class: "scroller alerts" });
  node = el("div", { class: "screen" }, this.#body);
  badge = el("span", { class: "badge" });

  /** @param {App} app @param {Server} server */
  constructor(app, server) {
    this.app = app;
    this.server = server;
  }

  count() {
    this.#found.want(this.app.chosen, this.app.moment, (asked) => this.server.ask("page/alerts", asked));
    const { value, busy } = this.#found;
    patch(this.badge, [!busy && value?.total ? new Text(value.total.toLocaleString("en")) : null]);
  }

  show() {
    this.count();
    const { value, busy, error } = this.#found;
    if (busy) return patch(this.#body, [loading()]);
    if (!value) return patch(this.#body, [notice("The alerts cannot be shown", error)]);
    const { newest, more } = value;
    if (!newest.length) return patch(this.#body, [notice("No alerts", "A failure, a divergence, a stall, a sweep's end or your own script raises one.")]);
    const note = `These are the newest ${newest.length}. The command "resultstore alerts" also lists the ${counted(more, "earlier one")}.`;
    patch(this.#body, [...newest.map((alert) => this.#row(alert)), more > 0 && el("p", { class: "note" }, note)]);
  }

  /** @param {Alert} alert */
  #row({ experiment, trial, id, at, kind, level, title, text, sent }) {
    const link = id && el("a", { href: this.app.link({ screen: "trial", trial: id }) }, trial);
    const about = [this.app.several && experiment, kind, TIME.format(1000 * at), sent ? "sent" : "not sent"].filter(Boolean).join(" · ");
    const heading = el("div", {}, el("span", { class: `level ${level}` }, level), el("h2", {}, title), link, el("small", {}, about));
    return el("article", {}, heading, text && el("p", {}, text));
  }
}
