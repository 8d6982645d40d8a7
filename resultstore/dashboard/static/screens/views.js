// The menu of views: those saved in the store, and this one as a report.

import { chartModel, specsOf } from "../charts/model.js";
import { searched } from "../charts/sections.js";
import { ask, button, complain, download, el, labelled, menu, toast, waiting } from "../dom.js";
import { lists, parse, spell } from "../state.js";
import { choicesOf } from "./methods.js";

/** @import {App} from "../app.js" */
/** @import {Server} from "../data/server.js" */

/** @param {App} app @param {Server} server @param {HTMLElement} anchor */
export async function openViews(app, server, anchor) {
  /** @type {Record<string, string>} */
  const views = (await server.ask("views").catch(complain)) ?? {};
  const keep = (/** @type {string} */ name, /** @type {string | null} */ state) => server.ask("save_view", { name, state });
  const offerUndo = (/** @type {string} */ text, /** @type {string} */ name) => toast([text], ["Undo", () => keep(name, views[name]).catch(complain)]);
  const saved = Object.entries(views).map(([name, state]) => {
    const remove = () => keep(name, null).then(() => offerUndo(`Deleted the view ${name}.`, name), complain);
    return el(
      "div",
      { class: "bar" },
      button(name, () => app.set(parse(state))),
      app.writable && button("×", remove, { "aria-label": `Delete the view ${name}` }),
    );
  });
  const save = () => {
    const name = el("input", { required: true });
    const warning = el("p", { class: "note" }, "It replaces a view of the same name.");
    ask("Save this view in the store", [labelled("Name", name), warning], async () => {
      await keep(name.value, spell(app.state));
      if (Object.hasOwn(views, name.value)) offerUndo(`Replaced the view ${name.value}.`, name.value);
    });
  };
  menu(
    anchor,
    ...saved,
    saved.length > 0 && el("hr"),
    app.writable && button("Save this view…", save),
    button("Export as an HTML report", () => waiting("Writing the report…", exportReport(app, server)).catch(complain), { disabled: !app.listing }),
  );
}

/** The file holds only the trials that are listed and shown, and the keys that are searched for. @param {App} app @param {Server} server */
async function exportReport(app, server) {
  const { listing, state } = app;
  if (!listing) return;
  const { axes, subjects } = listing.found;
  const specs = [...specsOf(state).values()].filter(({ hidden }) => !hidden);
  const keys = [...specs.flatMap((spec) => spec.keys), ...searched(listing.keys, state.search)].filter((key) => listing.keys.includes(key));
  const charts = specs.flatMap((spec) => {
    const { x } = chartModel(spec, state, axes, null).question;
    const own = spec.x || spec.keys[1] ? spec.keys.map((key) => [key, x, false]) : [];
    return x.startsWith("config/") ? [] : [...own, ...(spec.formula ? [[spec.formula, x, true]] : [])];
  });
  const media = (await server.shelves({ ...app.view, count: 1 })).map(({ key }) => key);
  const screen = ["sql", "alerts"].includes(state.screen) ? "curves" : state.screen;
  // Filters and groups' labels may name what is left out.
  const colors = state.colors.filter((one) => subjects.some(({ line }) => line === lists([one])[0]?.[0]));
  const cleared = { where: "", brushes: [], hidden: false, except: [], toggled: [], query: "", plot: "", sides: [], rows: "", find: "" };
  const view = spell({ ...state, screen, colors, ...cleared });
  const trials = { ...app.ranked, hidden: state.hidden, exceptions: state.except, columns: [...state.columns, state.sort] };
  const asked = { ...trials, ...choicesOf(state), keys, charts, media_keys: searched(media, state.search), x: state.x, view };
  download("report.html", await (await server.post("report", asked)).blob());
}
