// Failures by cause. Each trial stands under its own traceback.

import { Resource } from "../data/resource.js";
import { button, el, loading, notice, place } from "../dom.js";
import { counted } from "../text.js";

/** @import {App} from "../app.js" */
/** @import {Cause, Failures as Found} from "payloads" */
/** @import {Listing} from "../trials/listing.js" */

const NAMES = 60;

export class Failures {
  /** @type {Resource<Found>} */
  #found = new Resource(() => this.app.draw());
  /** What the user has opened or closed. @type {Map<string, boolean>} */
  #open = new Map();
  #body = el("div", { class: "scroller stack failures" });
  #content = "";

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.node = el("div", { class: "screen" }, this.#body);
  }

  /** @param {Listing} listing */
  show(listing) {
    const { app } = this;
    this.#found.want(app.filtered, app.version, (asked) => app.source.failures(asked));
    const { value, busy, error } = this.#found;
    const [causes, filtered] = [value?.causes ?? [], listing.found.listed < listing.found.total];
    if (this.#content === (this.#content = JSON.stringify([busy, error, causes, filtered]))) return;
    if (busy) return place(this.#body, [loading()]);
    if (!value) return place(this.#body, [notice("The failures cannot be shown", error)]);
    if (!causes.length) return place(this.#body, [notice("No failures", filtered && "That is, among the trials that match the filter.")]);
    place(
      this.#body,
      causes.map((cause, at) => this.#cause(cause, value.texts, at < 3, listing.found.experiments.length > 1)),
    );
  }

  /** Its content is made when it is first opened. @param {string} id @param {boolean} open @param {HTMLElement} summary @param {() => Node[]} content */
  #folding(id, open, summary, content) {
    const ontoggle = () => {
      this.#open.set(id, node.open);
      if (node.open && node.children.length === 1) node.append(...content());
    };
    const node = el("details", { open: this.#open.get(id) ?? open, ontoggle }, summary);
    ontoggle();
    return node;
  }

  /** @param {Cause} cause @param {string[]} texts @param {boolean} open @param {boolean} pooled */
  #cause({ experiment, type, message, shared, failures }, texts, open, pooled) {
    const summary = el("summary", {}, el("b", { class: "problem" }, `${failures.length} × ${type}`), `${pooled ? ` in ${experiment}` : ""}: ${message}`);
    const id = [experiment, type, message].join();
    const alike = [...Map.groupBy(failures, ({ text }) => text)];
    return this.#folding(id, open, summary, () => [
      el("p", { class: "note" }, shared && `Config in common: ${shared}`),
      ...alike.map(([text, some], at) => {
        const link = (/** @type {typeof some[0]} */ failure) =>
          button(some[1] ? failure.trial : "Open this trial", () => this.app.set({ screen: "trial", trial: failure.id }), { class: "link" });
        const title = el("summary", {}, some[1] ? `${counted(some.length, "failure")} with this traceback` : some[0].trial);
        return this.#folding(`${id} ${some[0].id} ${at}`, at < 3, title, () => {
          const more = button(`and ${some.length - NAMES} more`, () => more.replaceWith(...some.slice(NAMES).map(link)));
          const names = el("p", { class: "names" }, ...some.slice(0, NAMES).map(link), some.length > NAMES && more);
          return [names, el("pre", { tabindex: 0 }, texts[text] ?? "This traceback did not fit in this file.")];
        });
      }),
    ]);
  }
}
