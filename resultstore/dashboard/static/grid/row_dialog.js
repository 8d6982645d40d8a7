// One row in full, with a way to the rows before and after it.

import { button, copy, el, iconButton, place } from "../dom.js";

/** @import {Child} from "../dom.js" */
/** @typedef {{name: string, parts: {about?: string, content: Child[], text?: string}[]}} Entry Its parts stand side by side. */

/** @param {number} row @param {number} count @param {(row: number) => Promise<{title: string, entries: Entry[]}>} read */
export function openRow(row, count, read) {
  const [title, body] = [el("h2"), el("dl", { tabindex: 0, autofocus: true }, "Loading…")];
  /** @param {number} next */
  async function go(next) {
    if (next < 0 || next >= count) return;
    row = next;
    const found = await read(next).catch((error) => ({ title: String(error.message), entries: [] }));
    if (row !== next) return;
    place(title, [found.title, el("small", {}, `${(row + 1).toLocaleString("en")} of ${count.toLocaleString("en")}`)]);
    place(body, found.entries.flatMap(entry));
  }
  const onkeydown = (/** @type {KeyboardEvent & {target: Element}} */ { key, target }) =>
    !target.matches("audio, video") && (key === "ArrowLeft" ? go(row - 1) : key === "ArrowRight" && go(row + 1));
  const buttons = [button("Previous", () => go(row - 1)), button("Next", () => go(row + 1)), iconButton("close", "Close", () => dialog.close())];
  const onclick = (/** @type {Event} */ { target }) => target === dialog && dialog.close();
  /** @type {HTMLDialogElement} */
  const dialog = el(
    "dialog",
    { class: "row", "aria-label": "The row in full", onkeydown, onclick, onclose: () => dialog.remove() },
    el("div", { class: "bar" }, title, ...buttons),
    body,
  );
  document.body.appendChild(dialog).showModal();
  go(row);
}

/** @param {Entry} entry */
function entry({ name, parts }) {
  const shown = parts.map(({ about, content, text }) =>
    el("div", {}, about && el("small", {}, about), el("div", {}, ...content), text && iconButton("copy", `Copy ${name}`, () => copy(text), { class: "more" })),
  );
  return [el("dt", {}, name), el("dd", {}, ...shown)];
}
