// Show, select and colour trials. What is shown is drawn in the charts; what is selected is compared or changed.

import { PALETTE } from "../charts/colors.js";
import { button, el, iconButton, menu, patch } from "../dom.js";
import { excepting, withEntry } from "../state.js";
import { archiveTrials, moveTrials, tagTrials, untagTrials } from "./editor.js";

/** @import {App} from "../app.js" */
/** @import {Listing} from "./listing.js" */

/** @param {boolean | "mixed"} checked @param {string} label @param {string} color @param {boolean} [faint] */
export function swatch(checked, label, color, faint = false) {
  const attributes = { role: "checkbox", "aria-checked": String(checked), "aria-label": label, title: "Show in the charts", "data-action": "toggle" };
  return el("button", { ...attributes, class: `swatch ${faint ? "faint" : ""}`, style: `--color: ${color}` });
}

/** @param {boolean | "mixed"} checked @param {string} label */
export const tickBox = (checked, label) =>
  el("button", { role: "checkbox", "aria-checked": String(checked), "aria-label": label, title: "Select", "data-action": "select", class: "tick" });

/** @param {number} some @param {number} all @returns {boolean | "mixed"} */
export const share = (some, all) => some > 0 && (some >= all || "mixed");

/** @param {App} app @param {string[]} ids @param {boolean} shown */
export const showTrials = (app, ids, shown) => app.set({ except: excepting(!app.state.hidden, app.state.except, ids, shown) });

/** The Tables screen follows the selection again. @param {App} app @param {string[]} ids @param {boolean} selected */
export const selectTrials = (app, ids, selected) => app.set({ selected: excepting(app.state.all > 0, app.state.selected, ids, selected), sides: [] });

/** @param {App} app @param {string} line @param {string} color The present one. @param {HTMLElement} anchor */
export function chooseColor(app, line, color, anchor) {
  const choose = (/** @type {string | undefined} */ chosen) => app.set({ colors: withEntry(app.state.colors, line, chosen) }, true);
  const options = PALETTE.map((one, at) =>
    button("", () => choose(one), { style: `background: ${one}`, "aria-label": `Colour ${at + 1}`, "aria-current": one === color && "true" }),
  );
  const own = el("input", { type: "color", value: color, oninput: () => choose(own.value) });
  menu(
    anchor,
    el("div", { class: "palette" }, ...options),
    el("label", {}, own, "Another colour"),
    button("Its default colour", () => choose(undefined)),
  );
}

/** What can be done with the selected trials. */
export class SelectionBar {
  #count = el("b");

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    const count = () => app.listing?.found.selected ?? 0;
    this.changes = [
      button("Tag", () => tagTrials(app, count())),
      button("Move", () => moveTrials(app, count())),
      button("Archive", () => archiveTrials(app, true)),
    ];
    const more = iconButton("more", "More for the selection", ({ currentTarget }) => {
      const { all, selected, archived } = app.state;
      const tags = app.listing?.found.catalog.tags ?? [];
      menu(
        currentTarget,
        button("Show only these in the charts", () => app.set({ hidden: !all, except: selected })),
        app.writable && tags.length > 0 && button("Remove a tag…", () => untagTrials(app, count(), tags)),
        app.writable && archived && button("Unarchive", () => archiveTrials(app, false)),
      );
    });
    const compare = button("Compare", () => app.set({ screen: "compare" }), { class: "primary" });
    const clear = iconButton("close", "Clear the selection", () => app.set({ all: 0, selected: [], sides: [] }));
    this.node = el("div", { class: "bar selection", role: "toolbar", "aria-label": "Selection" }, this.#count, compare, ...this.changes, more, clear);
  }

  /** @param {Listing} listing */
  show({ found: { selected, unlisted } }) {
    this.node.hidden = !selected;
    patch(this.#count, [`${selected.toLocaleString("en")} selected${unlisted ? `, ${unlisted.toLocaleString("en")} not listed` : ""}`]);
    for (const one of this.changes) one.hidden = !this.app.writable;
  }
}
