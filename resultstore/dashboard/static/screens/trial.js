// All about one trial, in tabs. The cause of its end comes first.

import { Card } from "../charts/card.js";
import { linePicture } from "../charts/lines.js";
import { Resource, unchanged } from "../data/resource.js";
import { button, copy, el, iconButton, loading, notice, patch, place, searchBox } from "../dom.js";
import { downloadLink } from "../media_items.js";
import { recordTable, table } from "../small_tables.js";
import { counted, format, hasWords, size } from "../text.js";
import { editTrial } from "../trials/editor.js";

/** @import {App} from "../app.js" */
/** @import {Cell, Details, Ending, Item, Relative, Row, Tail} from "payloads" */
/** @import {Child} from "../dom.js" */
/** @import {Listing} from "../trials/listing.js" */

// A line of output or a sample is no result, so nothing announces it.
const REFRESH = 2000;
const [MOST_ROWS, LAST_LINES] = [1000, 12];

/** A heading and a body that stay in place, and keep their scroll, while their content changes. */
class Part {
  #heading = el("h2");
  #content = "";

  /** @param {string} title @param {HTMLElement} [body] */
  constructor(title, body = el("div")) {
    this.title = title;
    this.body = body;
    this.node = el("section", {}, title && this.#heading, body);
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
    // A traceback says what happened at its end.
    for (const pre of body.querySelectorAll(".ending pre")) pre.scrollTop = pre.scrollHeight;
  }
}

export class Trial {
  /** @type {Resource<Details>} */
  #details = new Resource(() => this.app.draw());
  /** @type {Map<string, Card>} */
  #cards = new Map();
  /** @type {unknown[]} */
  #drawnFrom = [];
  #ticks = 0;
  #running = false;
  #title = el("div", { class: "bar title" });
  #body = el("div", { class: "scroller stack", role: "tabpanel" });
  #empty = el("div");
  #search = searchBox("Search this tab's keys", () => this.app.draw(), "Search keys");
  #tabs = {
    overview: { endings: new Part(""), facts: new Part(""), results: new Part("Results"), attempts: new Part("Attempts") },
    config: { config: new Part("Config"), history: new Part("Config history") },
    logs: { errors: new Part("Errors"), messages: new Part("Messages"), console: new Part("Output", el("pre", { class: "console", tabindex: 0 })) },
    system: { system: new Part("", el("div", { class: "cards fill" })) },
    files: { files: new Part("Files") },
  };

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.buttons = Object.keys(this.#tabs).map((tab) => ({ tab, node: button(tab[0].toUpperCase() + tab.slice(1), () => app.set({ tab }), { role: "tab" }) }));
    const tabs = el("div", { role: "tablist", "aria-label": "Parts of the trial" }, ...this.buttons.map(({ node }) => node));
    this.head = el("div", { class: "trial-head" }, this.#title, el("div", { class: "bar" }, tabs, this.#search));
    this.node = el("div", { class: "screen trial" }, this.head, this.#body);
    setInterval(() => {
      if (!this.#running || !app.server || !this.node.isConnected || document.hidden) return;
      this.#ticks++;
      app.draw();
    }, REFRESH);
  }

  /** @param {Listing} listing */
  show(listing) {
    const { app } = this;
    const [details, row] = [this.#details, listing.found.current];
    const isStale = app.found.busy && app.state.trial && row?.id !== app.state.trial;
    this.#running = row?.status === "RUNNING";
    this.head.hidden = !row;
    if (row && !isStale)
      details.want({ id: row.id, step: row.step }, [app.recoveries, row.revision, row.status, row.name, app.version, this.#ticks].join(), (asked) =>
        app.source.trial(asked),
      );
    const value = !isStale && details.value && (!details.busy || row?.name.endsWith(details.value.name)) && details.value;
    if (!row || !value) {
      const gone = notice("This trial is not in the list", "It was deleted, archived or moved, or the filter leaves none. Choose another.");
      patch(this.#empty, [isStale || (row && details.busy) ? loading() : row ? notice("This trial cannot be shown", details.error) : gone]);
      this.#drawnFrom = [];
      return place(this.#body, [this.#empty]);
    }
    const tab = /** @type {"overview" | "config" | "logs" | "system" | "files"} */ (Object.hasOwn(this.#tabs, app.state.tab) ? app.state.tab : "overview");
    for (const one of this.buttons) one.node.setAttribute("aria-selected", String(one.tab === tab));
    this.#search.hidden = !["overview", "config", "files"].includes(tab);
    this.#showTitle(row, listing);
    const basis = [value, tab, this.#search.value, listing.color(row)];
    if (unchanged(basis, this.#drawnFrom)) return;
    this.#drawnFrom = basis;
    const parts = Object.values(this.#tabs[tab]);
    place(this.#body, [...parts.map(({ node }) => node), this.#empty]);
    ({ overview: this.#overview, config: this.#config, logs: this.#logs, system: this.#system, files: this.#files })[tab].call(this, value, row, listing);
    const [lacking, advice] =
      app.report && tab !== "config"
        ? ["Not in a report", "The dashboard has a trial's output, system metrics and files."]
        : [`No ${tab === "system" ? "system metrics" : tab}`, ""];
    patch(this.#empty, [
      parts.every(({ node }) => node.hidden) && (this.#search.value && !this.#search.hidden ? notice("Nothing matches the search") : notice(lacking, advice)),
    ]);
  }

  /** @param {Row} row @param {Listing} listing */
  #showTitle(row, listing) {
    const { app } = this;
    const { id, name, status = "", diverged, rank, archived, tags = [] } = row;
    patch(this.#title, [
      el("h2", { style: `border-color: ${listing.color(row)}` }, name),
      el("span", { class: `status ${status}` }, status.toLowerCase()),
      diverged && el("span", { class: "problem" }, `diverged: ${diverged}`),
      typeof rank === "number" && el("span", { class: "note" }, `rank ${rank}`),
      archived && el("span", { class: "note" }, "archived"),
      ...tags.map(([key, value]) => el("span", { class: "tag" }, value ? `${key}: ${value}` : key)),
      button("Its curves", () => app.set({ screen: "curves", hidden: true, except: [id] }), { class: "push", "data-trial": id }),
      app.writable && button("Edit", () => app.listing?.found.current && editTrial(app, app.listing.found.current)),
    ]);
  }

  /** The first rows that have the searched words, and a note if there are more.
   * @template T @param {T[]} rows @param {(row: T) => string} text @returns {[T[], string]} */
  #found(rows, text) {
    const matches = hasWords(this.#search.value);
    const found = rows.filter((row) => matches(text(row)));
    return [
      found.slice(0, MOST_ROWS),
      found.length > MOST_ROWS ? `The first ${MOST_ROWS} of ${found.length.toLocaleString("en")}. Search for the others.` : "",
    ];
  }

  /** @param {Details} details @param {Row} row @param {Listing} listing */
  #overview(details, row, listing) {
    const { endings, attempts, console: output } = details;
    const parts = this.#tabs.overview;
    /** @param {Ending} ending */
    const shown = ({ title, when, message, traceback }) => {
      // With no traceback, what it printed last may tell.
      const last =
        !traceback &&
        when &&
        output.lines
          .slice(-LAST_LINES)
          .map(({ line }) => line)
          .join("\n");
      const text = traceback || last;
      return el(
        "div",
        { class: "ending" },
        el("h2", {}, title, el("small", {}, when)),
        message && el("p", {}, message),
        last && el("small", {}, "Its last output:"),
        text && el("pre", { tabindex: 0 }, text),
      );
    };
    parts.endings.show(endings, () => endings.map(shown));
    const facts = this.#facts(details, row, listing).filter(([, content]) => content.some(Boolean));
    const list = el("dl", { class: "facts" }, ...facts.flatMap(([name, content]) => [el("dt", {}, name), el("dd", {}, ...content)]));
    parts.facts.show(facts.length ? [row.id, list.textContent] : [], () => [list]);
    const [results, note] = this.#found(details.results, ({ key }) => String(key));
    parts.results.show(results, () => [recordTable(results)], note);
    const brief = attempts.map(({ attempt, role = null, status, started_at, ended_at, resume_from, host, pid, rank, job_id }) => ({
      attempt,
      role,
      status,
      started_at,
      ended_at,
      resume_from,
      host,
      pid,
      rank,
      job_id,
    }));
    parts.attempts.show(brief, () => [recordTable(brief)], "Times are UTC.");
  }

  /** @param {Details} details @param {Row} row @param {Listing} listing @returns {[string, Child[]][]} */
  #facts({ name, experiment, tags, command, parent, forks, checkpoints, attempts }, { step, rank }, { found }) {
    const { app } = this;
    /** @param {Relative} one */
    const relative = (one) => {
      const others = one.experiment !== null && !found.experiments.includes(one.experiment) ? { experiment: [...found.experiments, one.experiment] } : {};
      const link = one.id ? el("a", { href: app.link({ trial: one.id, ...others }) }, one.name) : one.name;
      return el("div", {}, link, one.step !== null && ` at step ${one.step}`);
    };
    const copyable = (/** @type {string} */ text, /** @type {string} */ what) =>
      el(
        "div",
        {},
        el("code", {}, text),
        iconButton("copy", `Copy ${what}`, () => copy(text)),
      );
    const saved = (/** @type {Item} */ item) =>
      item.sha256 ? el("div", {}, downloadLink(app.source, item, `${name} ${item.key}`)) : copyable(item.path ?? "", "the checkpoint's path");
    const scored = typeof rank === "number" ? "that of its score" : "its last";
    const when =
      checkpoints[0] &&
      (checkpoints[0].step === step ? `Of step ${step}, ${scored}.` : `None at step ${step}, ${scored}. This is of step ${checkpoints[0].step}.`);
    const trained = attempts.findLast((one) => one.command === command && one.role !== "follow-up");
    return [
      ["Note", [tags.note ?? tags.notes]],
      ["Experiment", [app.several && experiment]],
      ["Command", [command && copyable(command, "the command"), trained?.cwd ? el("small", {}, `in ${trained.cwd}`) : null]],
      [
        "Code",
        [
          trained?.git_commit
            ? el("code", {}, `${trained.git_commit}${trained.git_dirty && trained.git_dirty !== "False" ? ", with uncommitted changes" : ""}`)
            : null,
        ],
      ],
      ["Checkpoint", [...checkpoints.map(saved), when && el("small", {}, when)]],
      ["Forked from", [parent && relative(parent)]],
      ["Forks", forks.map(relative)],
    ];
  }

  /** @param {Details} details */
  #config(details) {
    const parts = this.#tabs.config;
    const [config, note] = this.#found(details.config, ([key, value]) => `${key} ${value}`);
    parts.config.show(
      config,
      () => [
        table(
          ["key", "value"],
          config.map(([key, value]) => [key, format(value, 17)]),
        ),
      ],
      note,
    );
    const { history } = details;
    const every = [...Map.groupBy(history, ([key]) => key).values()].filter((some) => some[1] || some[0][1] > history[0][1]).flat();
    const [changed, more] = this.#found(every, ([key]) => key);
    parts.history.show(changed, () => [table(["key", "from step", "value"], /** @type {Cell[][]} */ (changed), 17)], more);
  }

  /** @param {Details} details */
  #logs({ errors, messages, console: output }) {
    const parts = this.#tabs.logs;
    const last = (/** @type {Tail} */ { earlier }) => (earlier ? `Without ${counted(earlier, "earlier line")}, which the SQL screen has.` : "");
    parts.errors.show(errors, () =>
      errors.flatMap(({ type, attempt, step, logged_at, message, traceback }) => {
        const when = [attempt && `attempt ${attempt}`, typeof step === "number" && `step ${step}`, logged_at && `${logged_at} UTC`].filter(Boolean).join(", ");
        return [el("p", {}, el("b", { class: "problem" }, format(type ?? "Error")), ` ${when}`), el("pre", { tabindex: 0 }, format(traceback ?? message))];
      }),
    );
    parts.messages.show(messages.lines, () => [recordTable(messages.lines)], last(messages));
    parts.console.show(output.lines, () => output.lines.map(({ stream, line }) => el("div", { class: String(stream) }, format(line) || " ")), last(output));
  }

  /** @param {Details} details @param {Row} row @param {Listing} listing */
  #system({ system }, row, listing) {
    this.#cards = new Map(system.map(({ key }) => [key, this.#cards.get(key) ?? new Card(key)]));
    for (const { key, x, y } of system)
      this.#cards
        .get(key)
        ?.show(linePicture([{ x, y: y.map((value) => Number(value ?? NaN)), color: listing.color(row), label: key }], { axis: "time", time: true }));
    this.#tabs.system.system.show([...this.#cards.keys()], () => [...this.#cards.values()].map(({ node }) => node));
  }

  /** @param {Details} details */
  #files({ name, files: every, more_files: more }) {
    const [files, note] = this.#found(every, ({ key, path }) => `${key} ${path ?? ""}`);
    const where = (/** @type {Item} */ item) =>
      item.sha256 ? downloadLink(this.app.source, item, item.key?.split("/").at(-1) ?? name) : `${item.path} (only its path was stored)`;
    const lines = () => files.map((item) => [item.key ?? "", item.step, typeof item.size === "number" ? size(item.size) : "", where(item)]);
    this.#tabs.files.files.show(
      files,
      () => [table(["key", "step", "size", "file"], lines())],
      more ? `${note} The SQL screen has ${counted(more, "more file")}.` : note,
    );
  }
}
