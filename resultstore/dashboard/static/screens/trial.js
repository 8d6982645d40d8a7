// All about one trial.

import { Card } from "../charts/card.js";
import { linePicture } from "../charts/lines.js";
import { Resource } from "../data/resource.js";
import { button, el, loading, notice, patch, place } from "../dom.js";
import { counted, format } from "../text.js";
import { editTrial } from "../trials/editor.js";
import { isBare, isDefinition } from "../trials/fields.js";
import { recordTable, table } from "./tables.js";

/** @import {App} from "../app.js" */
/** @import {Cell, Details, Tail} from "payloads" */
/** @import {Child} from "../dom.js" */
/** @import {Listing} from "../trials/listing.js" */

// A line of output or a sample is no result, so nothing announces it.
const REFRESH = 2000;
const MOST_ROWS = 1000;

/** A heading and a body that stay in place, and keep their scroll, while their content changes. */
class Part {
  #heading = el("h2");
  #content = "";

  /** @param {string} title @param {HTMLElement} [body] */
  constructor(title, body = el("div")) {
    this.title = title;
    this.body = body;
    this.node = el("section", {}, this.#heading, body);
  }

  /** @param {unknown[]} items @param {() => Child[]} render @param {string} [detail] */
  show(items, render, detail = "") {
    this.node.hidden = !items.length;
    patch(this.#heading, [el("span", {}, this.title), el("small", {}, detail)]);
    if (this.#content === (this.#content = JSON.stringify(items)) || !items.length) return;
    const { body } = this;
    const [top, atEnd] = [body.firstElementChild?.scrollTop, body.scrollTop + body.clientHeight >= body.scrollHeight - 4];
    place(body, render());
    if (atEnd) body.scrollTop = body.scrollHeight;
    if (top && body.firstElementChild) body.firstElementChild.scrollTop = top;
  }
}

export class Trial {
  /** @type {Resource<Details>} */
  #details = new Resource(() => this.app.draw());
  /** @type {Map<string, Card>} */
  #cards = new Map();
  /** @type {Details | undefined} */
  #drawn;
  #ticks = 0;
  #running = false;
  #title = el("div", { class: "bar tools title" });
  #message = el("div");
  #parts = {
    errors: new Part("Errors"),
    config: new Part("Config"),
    results: new Part("Results"),
    history: new Part("Config history"),
    attempts: new Part("Attempts"),
    messages: new Part("Messages"),
    console: new Part("Console", el("pre", { class: "console", tabindex: 0 })),
    system: new Part("System", el("div", { class: "cards fill" })),
  };

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    const { errors, config, results, ...rest } = this.#parts;
    const halves = el("div", { class: "halves" }, config.node, results.node);
    this.body = el("div", { class: "stack" }, errors.node, halves, ...Object.values(rest).map(({ node }) => node));
    this.node = el("div", { class: "screen" }, this.#title, el("div", { class: "scroller" }, this.#message, this.body));
    setInterval(() => {
      if (!this.#running || !app.server || !this.node.isConnected || document.hidden) return;
      this.#ticks++;
      app.draw();
    }, REFRESH);
  }

  /** @param {Listing} listing */
  show(listing) {
    const { app } = this;
    const { trials } = listing.board;
    const id = app.state.trial || trials.id[listing.rows[0] ?? 0];
    const row = trials.id.indexOf(id);
    const details = this.#details;
    this.#running = trials.status[row] === "RUNNING";
    this.#showTitle(listing, row);
    if (row >= 0) details.want(id, [app.recoveries, trials.revision[row], trials.status[row], this.#ticks].join(), () => app.source.trial(id));
    const absent =
      row < 0
        ? notice("This trial is not in the list", "It was deleted, archived or moved. Choose another.")
        : details.busy
          ? loading()
          : !details.value && notice("This trial cannot be shown", details.error);
    patch(this.#message, [absent]);
    this.body.hidden = Boolean(absent);
    if (!absent && details.value && details.value !== this.#drawn) this.#showDetails((this.#drawn = details.value), listing.color(row));
  }

  /** @param {Listing} listing @param {number} row */
  #showTitle(listing, row) {
    const { app } = this;
    const { trials } = listing.board;
    this.#title.hidden = row < 0;
    if (row < 0) return;
    const id = trials.id[row];
    const tags = listing.fields.filter((field) => field.kind === "tag" && field.values[row] !== null && !isDefinition(field));
    const edit = () => app.listing && editTrial(app, app.listing, app.listing.board.trials.id.indexOf(id));
    patch(this.#title, [
      el("h2", { style: `border-color: ${listing.color(row)}` }, listing.names[row]),
      el("span", { class: `status ${trials.status[row]}` }, trials.status[row].toLowerCase()),
      listing.diverged.has(row) && el("span", { class: "problem" }, `diverged: ${listing.diverged.get(row)}`),
      trials.rank[row] !== null && el("span", { class: "tag" }, `rank ${trials.rank[row]}`),
      listing.archived.has(row) && el("span", { class: "tag" }, "archived"),
      ...tags.map((field) => el("span", { class: "tag" }, isBare(field, row) ? field.name : `${field.name}: ${field.values[row]}`)),
      button("Its curves", () => app.set({ screen: "curves", hidden: true, except: [id] }), { class: "push", "data-trial": id }),
      app.writable && button("Edit", edit, { "data-trial": id }),
    ]);
  }

  /** @param {Details} details @param {string} color */
  #showDetails({ config, results, history, attempts, errors, messages, console: output, system }, color) {
    const parts = this.#parts;
    const first = (/** @type {unknown[]} */ items) => (items.length > MOST_ROWS ? `The first ${MOST_ROWS} of ${items.length.toLocaleString("en")}.` : "");
    const last = (/** @type {Tail} */ { earlier }) => (earlier ? `Without ${counted(earlier, "earlier line")}, which the SQL screen has.` : "");
    parts.errors.show(errors, () =>
      errors.flatMap(({ type, attempt, step, logged_at, message, traceback }) => {
        const when = [attempt && `attempt ${attempt}`, typeof step === "number" && `step ${step}`, logged_at && `${logged_at} UTC`].filter(Boolean).join(", ");
        const text = format(traceback ?? message ?? "Its traceback did not fit in this file.");
        return [el("p", {}, el("b", { class: "problem" }, format(type ?? "Error")), ` ${when}`), el("pre", { tabindex: 0 }, text)];
      }),
    );
    parts.config.show(
      config,
      () => [
        table(
          ["key", "value"],
          config.slice(0, MOST_ROWS).map(([key, value]) => [key, format(value, 17)]),
        ),
      ],
      first(config),
    );
    parts.results.show(results, () => [recordTable(results.slice(0, MOST_ROWS))], first(results));
    const changed = [...Map.groupBy(history, ([key]) => key).values()].filter((some) => some[1] || some[0][1] > history[0][1]).flat();
    parts.history.show(changed, () => [table(["key", "from step", "value"], /** @type {Cell[][]} */ (changed.slice(0, MOST_ROWS)), 17)], first(changed));
    parts.attempts.show(attempts, () => [recordTable(attempts)], "Times are UTC.");
    parts.messages.show(messages.lines, () => [recordTable(messages.lines)], last(messages));
    parts.console.show(output.lines, () => output.lines.map(({ stream, line }) => el("div", { class: String(stream) }, format(line) || " ")), last(output));
    this.#cards = new Map(system.map(({ key }) => [key, this.#cards.get(key) ?? new Card(key)]));
    for (const { key, x, y } of system)
      this.#cards.get(key)?.show(linePicture([{ x, y: y.map((value) => Number(value ?? NaN)), color, label: key }], { axis: "time", time: true }));
    parts.system.show([...this.#cards.keys()], () => [...this.#cards.values()].map(({ node }) => node));
  }
}
