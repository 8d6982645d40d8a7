// The page's frame: its header, the trials, and one screen beside them.

import { App } from "./app.js";
import { Card } from "./charts/card.js";
import { ask, button, el, iconButton, loading, notice, patch, Picker, place } from "./dom.js";
import { Alerts } from "./screens/alerts.js";
import { Compare } from "./screens/compare.js";
import { Curves } from "./screens/curves.js";
import { Failures } from "./screens/failures.js";
import { Media } from "./screens/media.js";
import { Sql } from "./screens/sql.js";
import { Tables } from "./screens/tables.js";
import { Trial } from "./screens/trial.js";
import { openViews } from "./screens/views.js";
import { Sweeps } from "./sweeps.js";
import { counted, listed } from "./text.js";
import { Panel } from "./trials/panel.js";

/** @import {Listing} from "./trials/listing.js" */
/** @typedef {{node: HTMLElement, show: (listing: Listing) => void}} Screen */

const TICK = 2000;
// No experiment has a NUL in its name.
const [THESE, CHOOSE] = ["\0these", "\0choose"];

const app = new App(JSON.parse(document.getElementById("data")?.textContent ?? "null"), draw);
const { report, server } = app;
const sweeps = new Sweeps(app);
const alerts = server && new Alerts(app, server);
const panel = new Panel(app);

/** The Trials screen is the list itself, at full width. @type {[string, string, Screen | null][]} */
const every = [
  ["trials", "Trials", { node: el("div"), show() {} }],
  ["curves", "Curves", new Curves(app)],
  ["compare", "Compare", new Compare(app)],
  ["tables", "Tables", !report || report.tables.views.length || report.tables.notes.length ? new Tables(app) : null],
  ["media", "Media", !report || report.media.keys.length ? new Media(app) : null],
  ["trial", "Trial", new Trial(app)],
  ["failures", "Failures", new Failures(app)],
  ["alerts", "Alerts", alerts],
  ["sql", "SQL", server && new Sql(app, server)],
];
const screens = every.flatMap(([name, label, screen]) => {
  const onclick = (/** @type {MouseEvent} */ event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    app.set({ screen: name });
  };
  return screen ? [{ name, screen, tab: el("a", { onclick }, label, screen === alerts && alerts.badge) }] : [];
});

const experiment = new Picker("Experiment", (name) => (name === CHOOSE ? chooseExperiments() : app.reset({ experiment: name ? [name] : [], pooled: !name })));
const live = el("span", { class: "live", role: "status" });
const banner = el("div", { class: "banner", role: "alert" });
let dismissed = "";
const dismiss = button(
  "Dismiss",
  () => {
    dismissed = app.store?.following ?? "";
    banner.replaceChildren();
  },
  { class: "link" },
);
const main = el("main", { tabindex: -1 });
const message = el("div");
const listToggle = iconButton("list", "Show or hide the list of trials", () => app.set({ alone: !app.state.alone }));
// In a notebook's frame, merely naming it can raise.
const storage = server && window.top === window ? localStorage : null;
const dark = matchMedia("(prefers-color-scheme: dark)");

function switchTheme() {
  const root = document.documentElement;
  root.dataset.theme = (root.dataset.theme ?? (dark.matches ? "dark" : "light")) === "dark" ? "light" : "dark";
  storage?.setItem("resultstore-theme", root.dataset.theme);
  Card.repaintAll();
}

function chooseExperiments() {
  const experiments = app.store?.experiments ?? [];
  const boxes = experiments.map(({ name }) => el("input", { type: "checkbox", checked: app.state.pooled || app.state.experiment.includes(name) }));
  const lines = experiments.map(({ name, trials }, at) =>
    el("label", { class: "check" }, boxes[at], el("b", {}, name), el("small", {}, counted(trials, "trial"))),
  );
  const show = async () => {
    const names = experiments.filter((_, at) => boxes[at].checked).map(({ name }) => name);
    if (!names.length) throw new Error("Tick at least one.");
    app.set({ experiment: names, pooled: false, all: 0, selected: [] });
  };
  ask("Experiments to list together", [el("div", { class: "choices" }, ...lines)], show, "Show");
  draw();
}

/** What stands in for a screen while there are no trials to show. */
function absence() {
  const { store, found, listing, state } = app;
  if (!store) return app.outage ? notice("Nothing to show yet", "The page fills in as soon as the store can be read.") : loading();
  if (!store.experiments.length || (listing && !listing.found.total && state.screen !== "sql")) {
    if (report) return notice("No trials");
    if (store.experiments.length && !state.archived) {
      return notice(
        "No trials",
        "They may all be archived, or moved to another experiment.",
        button("Show archived trials", () => app.set({ archived: true })),
      );
    }
    const example = 'from resultstore import SQLLogger\n\nwith SQLLogger({"lr": 0.1}, store="results.db") as log:\n    log.on_result({"loss": 0.3})';
    return notice("No trials yet", "They appear here as soon as a job logs to this store:", el("pre", {}, example));
  }
  if (listing) return null;
  if (!found.error || found.busy) return loading();
  return notice(
    "This view cannot be shown",
    found.error,
    button("Start from the default view", () => app.reset({})),
  );
}

/** These show beside every screen. */
function drawSweepsAndAlerts() {
  if (!app.listing) return;
  sweeps.show();
  alerts?.count();
}

function tick() {
  if (document.hidden || app.outage) return;
  app.ticks++;
  drawSweepsAndAlerts();
}

function drawHeader() {
  const { state, store, listing, outage } = app;
  const experiments = store?.experiments ?? [];
  /** @type {[string, string][]} */
  const options = experiments.map(({ name }) => [name, name]);
  const isSet = !state.pooled && state.experiment.length > 1;
  if (isSet) options.push([THESE, listed(state.experiment)]);
  if (experiments[1]) options.push(["", "All experiments, pooled"]);
  if (experiments[2]) options.push([CHOOSE, "Choose several…"]);
  experiment.show(options, state.pooled ? "" : isSet ? THESE : (state.experiment[0] ?? ""));
  experiment.node.hidden = experiments.length < (report ? 2 : 1);
  if (server) document.title = [listed(app.chosen.experiment), "resultstore"].filter(Boolean).join(" · ");

  const running = experiments.reduce((sum, one) => sum + one.running, 0);
  live.className = `live ${report ? "" : outage ? "off" : "on"}`;
  patch(live, [new Text(report ? `Written ${report.written}` : outage ? "Offline" : running ? `${running} running` : "Live")]);
  const said = outage ? `${outage} This page keeps trying, and shows what it last saw.` : listing && app.found.error;
  const skipped = !said && store?.following !== dismissed && store?.following;
  patch(banner, said ? [new Text(said)] : skipped ? [new Text(`${skipped} `), dismiss] : []);
}

function draw() {
  const { state, listing } = app;
  const current = screens.find(({ name }) => name === state.screen) ?? screens[1];
  for (const { name, tab } of screens) {
    tab.href = app.link({ screen: name });
    const isNew = name === current.name && tab.ariaCurrent !== "page";
    tab.setAttribute("aria-current", name === current.name ? "page" : "false");
    if (isNew) tab.parentElement?.scrollTo({ left: tab.offsetLeft - innerWidth / 3 });
  }
  drawHeader();
  const absent = absence();
  const [isWhole, needsNone] = [current.name === "trials", ["sql", "alerts"].includes(current.name)];
  document.body.classList.toggle("trials", isWhole && !absent);
  listToggle.disabled = isWhole || needsNone;
  listToggle.setAttribute("aria-expanded", String(!state.alone));
  panel.node.hidden = Boolean(absent) || needsNone || (state.alone && !isWhole);
  patch(message, [absent]);
  place(main, [absent ? message : current.screen.node]);
  panel.ask();
  drawSweepsAndAlerts();
  if (!listing || absent) return;
  if (!panel.node.hidden) panel.show(listing);
  current.screen.show(listing);
}

document.body.prepend(
  el(
    "header",
    {},
    el("h1", { title: report?.title }, report?.title ?? "resultstore"),
    experiment.node,
    el("nav", { "aria-label": "Screens" }, ...screens.map(({ tab }) => tab)),
    live,
    server && button("Views", ({ currentTarget }) => openViews(app, server, currentTarget), { class: "plain" }),
    listToggle,
    iconButton("theme", "Switch between light and dark", switchTheme),
    button("Skip the list of trials", () => main.focus(), { class: "skip" }),
  ),
  banner,
  sweeps.node,
  el("div", { class: "columns" }, panel.node, main),
);
const theme = storage?.getItem("resultstore-theme");
if (theme) document.documentElement.dataset.theme = theme;
dark.addEventListener("change", Card.repaintAll);
draw();
app.start();
if (server) setInterval(tick, TICK);
