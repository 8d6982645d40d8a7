// The page's frame: its header, the trials, and one screen beside them.

import { App } from "./app.js";
import { Card } from "./charts/card.js";
import { button, el, loading, notice, patch, Picker, place } from "./dom.js";
import { Alerts } from "./screens/alerts.js";
import { Compare } from "./screens/compare.js";
import { Curves } from "./screens/curves.js";
import { Failures } from "./screens/failures.js";
import { Media } from "./screens/media.js";
import { Sql } from "./screens/sql.js";
import { Trial } from "./screens/trial.js";
import { openViews } from "./screens/views.js";
import { spell } from "./state.js";
import { Sweeps } from "./sweeps.js";
import { counted } from "./text.js";
import { Panel } from "./trials/panel.js";

/** @import {Listing} from "./trials/listing.js" */
/** @typedef {{node: HTMLElement, show: (listing: Listing) => void}} Screen */

const TICK = 2000;

const app = new App(JSON.parse(document.getElementById("data")?.textContent ?? "null"), draw);
const { report, server } = app;
const sweeps = new Sweeps(app);
const alerts = server && new Alerts(app, server);

/** @type {[string, string, Screen | null][]} */
const every = [
  ["curves", "Curves", new Curves(app)],
  ["compare", "Compare", new Compare(app)],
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
    document.body.classList.remove("listing");
    app.set({ screen: name });
  };
  return screen ? [{ name, screen, tab: el("a", { onclick }, label, screen === alerts && alerts.badge) }] : [];
});

const panel = new Panel(app);
const experiment = new Picker("Experiment", (name) => app.reset({ experiment: name, pooled: !name }));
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
const main = el("main");
const message = el("div");
const listToggle = button("Trials", () => document.body.classList.toggle("listing"), { class: "list-toggle" });
// In a notebook's frame, merely naming it can raise.
const storage = server && window.top === window ? localStorage : null;
const dark = matchMedia("(prefers-color-scheme: dark)");

function switchTheme() {
  const root = document.documentElement;
  root.dataset.theme = (root.dataset.theme ?? (dark.matches ? "dark" : "light")) === "dark" ? "light" : "dark";
  storage?.setItem("resultstore-theme", root.dataset.theme);
  Card.repaintAll();
}

/** What stands in for a screen while there are no trials to show. */
function absence() {
  const { store, board, listing, state } = app;
  if (!store) return app.outage ? notice("Nothing to show yet", "The page fills in as soon as the store can be read.") : loading();
  if (!store.experiments.length || (listing && !listing.board.trials.id.length && state.screen !== "sql")) {
    if (report) return notice("No trials");
    if (store.experiments.length && !state.archived) {
      return notice(
        "No trials",
        "They may all be archived.",
        button("Show archived trials", () => app.set({ archived: true })),
      );
    }
    const example = 'from resultstore import SQLLogger\n\nwith SQLLogger({"lr": 0.1}, store="results.db") as log:\n    log.on_result({"loss": 0.3})';
    return notice("No trials yet", "They appear here as soon as a job logs to this store:", el("pre", {}, example));
  }
  if (listing) return null;
  if (!board.error || board.busy) return loading();
  return notice(
    "This view cannot be shown",
    board.error,
    button("Start from the default view", () => app.reset({})),
  );
}

/** These show beside every screen. */
function drawSweepsAndAlerts() {
  if (!app.store?.experiments.length) return;
  sweeps.show();
  alerts?.count();
}

function tick() {
  if (document.hidden || app.outage) return;
  app.ticks++;
  drawSweepsAndAlerts();
}

function draw() {
  const { state, store, listing, outage } = app;
  const experiments = store?.experiments ?? [];
  const current = screens.find(({ name }) => name === state.screen) ?? screens[0];
  for (const { name, tab } of screens) {
    tab.href = `#${spell({ ...state, screen: name })}`;
    tab.setAttribute("aria-current", name === current.name ? "page" : "false");
  }
  /** @type {[string, string][]} */
  const options = experiments.map(({ name }) => [name, name]);
  experiment.show(options[1] ? [...options, ["", "All experiments, pooled"]] : options, state.pooled ? "" : state.experiment);
  experiment.node.hidden = experiments.length < (report ? 2 : 1);
  if (server) document.title = [state.pooled ? "" : state.experiment, "resultstore"].filter(Boolean).join(" · ");

  const running = experiments.reduce((sum, one) => sum + one.running, 0);
  live.className = `live ${report ? "" : outage ? "off" : "on"}`;
  patch(live, [new Text(report ? `Written ${report.written}` : outage ? "Offline" : running ? `${running} running` : "Live")]);
  const stale = listing && app.board.error;
  const said = outage ? `${outage} This page keeps trying, and shows what it last saw.` : stale;
  const skipped = !said && store?.following !== dismissed && store?.following;
  patch(banner, said ? [new Text(said)] : skipped ? [new Text(`${skipped} `), dismiss] : []);

  const absent = absence();
  document.body.classList.toggle("wide", state.wide);
  panel.node.hidden = listToggle.hidden = !listing;
  patch(message, [absent]);
  place(main, [sweeps.node, absent ? message : current.screen.node]);
  drawSweepsAndAlerts();
  if (!listing) return;
  listToggle.textContent = counted(listing.rows.length, "trial");
  panel.show(listing);
  if (!absent) current.screen.show(listing);
}

document.body.prepend(
  el(
    "header",
    {},
    el("h1", { title: report?.title }, report?.title ?? "resultstore"),
    experiment.node,
    el("nav", { "aria-label": "Screens" }, listToggle, ...screens.map(({ tab }) => tab)),
    live,
    server && button("Views", ({ currentTarget }) => openViews(app, server, currentTarget), { class: "plain" }),
    button("◐", switchTheme, { class: "plain", "aria-label": "Switch between light and dark", title: "Light or dark" }),
  ),
  banner,
  el("div", { class: "columns" }, panel.node, main),
);
const theme = storage?.getItem("resultstore-theme");
if (theme) document.documentElement.dataset.theme = theme;
dark.addEventListener("change", Card.repaintAll);
draw();
app.start();
if (server) setInterval(tick, TICK);
