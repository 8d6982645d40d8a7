// The menu of views: those saved in the store, and this one as a report.

import { ask, button, download, el, labelled, menu, toast } from "../dom.js";
import { lists, parse, spell } from "../state.js";
import { searched } from "./curves.js";
import { choicesOf } from "./methods.js";

/** @import {App} from "../app.js" */
/** @import {Server} from "../data/server.js" */

/** @param {App} app @param {Server} server @param {HTMLElement} anchor */
export async function openViews(app, server, anchor) {
  const complain = (/** @type {Error} */ error) => void toast(error.message);
  /** @type {Record<string, string>} */
  const views = (await server.ask("views").catch(complain)) ?? {};
  const keep = (/** @type {string} */ name, /** @type {string | null} */ state) => app.change("save_view", { name, state });
  const offerUndo = (/** @type {string} */ text, /** @type {string} */ name) => toast(text, () => keep(name, views[name]).catch(complain));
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
    button("Export as an HTML report", () => exportReport(app, server).catch(complain), { disabled: !app.listing }),
  );
}

/** The file holds only the trials that are listed and shown, and the keys that are searched for. @param {App} app @param {Server} server */
async function exportReport(app, server) {
  const { listing, state } = app;
  if (!listing) return;
  toast("Writing the report…");
  const { board, shown } = listing;
  const keys = [...lists(state.pinned).flat(), ...searched(board.keys, state.search)];
  const screen = state.screen === "sql" ? "curves" : state.screen;
  const media = searched(
    (await server.mediaKeys(app.chosen)).map(({ key }) => key),
    state.search,
  );
  const view = spell({ ...state, screen, where: "", brushes: [], hidden: false, except: [], query: "", plot: "" });
  const ranking = { metric: board.ranking?.metric ?? null, mode: board.ranking?.mode ?? null };
  const asked = { ...app.ranked, ...ranking, ...choicesOf(state), trials: shown.map((row) => board.trials.id[row]), keys, media_keys: media, x: state.x, view };
  download("report.html", await (await server.post("report", asked)).blob());
}
