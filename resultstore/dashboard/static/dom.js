// Elements and controls. Users' text only ever becomes text nodes and attribute values.

import { printable } from "./text.js";

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Attributes */

/** @template {keyof HTMLElementTagNameMap} T @param {T} tag @param {Attributes} [attributes] @param {Child[]} children */
export function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice(2), value);
    else if (value !== false && value !== null && value !== undefined) node.setAttribute(name, value === true ? "" : String(value));
  }
  node.append(...children.flatMap((child) => (typeof child === "string" ? printable(child) : child || [])));
  return node;
}

/** Make these the children, without moving those that are in place: that would lose their focus and scroll.
 * @param {Element} parent @param {Child[]} children */
export function place(parent, children) {
  const nodes = children.flatMap((child) => (typeof child === "string" ? new Text(printable(child)) : child || []));
  const wanted = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!wanted.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** As `place`, keeping each child that looks like its replacement. @param {Element} parent @param {Child[]} children */
export function patch(parent, children) {
  const old = [...parent.childNodes];
  const nodes = children.filter(Boolean);
  place(
    parent,
    nodes.map((node, at) => (node instanceof Node && old[at]?.isEqualNode(node) ? old[at] : node)),
  );
}

/** @param {Child} label @param {(event: MouseEvent & {currentTarget: HTMLElement}) => void} onclick @param {Attributes} [more] */
export const button = (label, onclick, more = {}) => el("button", { type: "button", onclick, ...more }, label);

/** The style sheet draws the icon. With no `onclick`, a grid handles its `data-action`.
 * @param {string} icon @param {string} label @param {((event: MouseEvent & {currentTarget: HTMLElement}) => void) | null} onclick @param {Attributes} [more] */
export const iconButton = (icon, label, onclick, more = {}) =>
  el("button", { type: "button", onclick, "data-icon": icon, "aria-label": label, title: label, ...more });

/** @param {string} label @param {(typed: string) => void} typed @param {string} [placeholder] */
export function searchBox(label, typed, placeholder = label) {
  const box = el("input", { type: "search", "aria-label": label, placeholder, spellcheck: "false", autocomplete: "off", oninput: () => typed(box.value) });
  return box;
}

/** @param {string} text @param {Child[]} more */
export const labelled = (text, ...more) => el("label", {}, el("span", {}, text), ...more);

/** @param {string} title @param {Child[]} advice */
export const notice = (title, ...advice) => el("div", { class: "notice" }, el("h2", {}, title), ...advice.map((one) => one && el("p", {}, one)));

/** @param {string} title @param {string} detail */
export const heading = (title, detail) => el("h2", {}, title, el("small", {}, detail));

export const loading = () => el("div", { class: "notice loading", role: "status" }, "Loading…");

/** What a report did not have room for. @param {string[]} [notes] */
export const leftOut = (notes = []) =>
  notes.length > 0 && el("section", { class: "left-out" }, el("h2", {}, "Left out of this file"), ...notes.map((note) => el("p", {}, note)));

const EAGER_OPTIONS = 300;

/** A select that is filled only once it is used, if it has thousands of keys. */
export class Picker {
  /** @type {[string, string][]} */
  #options = [];
  #filled = "";

  /** @param {string} label @param {(value: string) => void} chosen */
  constructor(label, chosen) {
    const fill = () => this.#fill(this.#options, this.node.value);
    this.node = el("select", { "aria-label": label, onchange: () => chosen(this.node.value), onfocus: fill, onpointerdown: fill });
  }

  /** @param {[string, string][]} options Values with their labels. @param {string} value */
  show(options, value) {
    this.#options = options.some(([one]) => one === value) ? options : [...options, [value, value]];
    const lazy = options.length > EAGER_OPTIONS && document.activeElement !== this.node;
    this.#fill(lazy ? this.#options.filter(([one]) => one === value) : this.#options, value);
    return this.node;
  }

  /** @param {[string, string][]} options @param {string} value */
  #fill(options, value) {
    if (this.#filled !== (this.#filled = JSON.stringify(options))) {
      place(
        this.node,
        options.map(([one, label]) => el("option", { value: one }, label)),
      );
    }
    if (this.node.value !== value) this.node.value = value;
  }
}

/** @param {HTMLInputElement | HTMLTextAreaElement} input @param {string} value */
export function showValue(input, value) {
  if (input.value !== value) input.value = value;
}

/** Open a menu under a button. Escape, a click outside and a click on one of its buttons close it.
 * @param {HTMLElement} anchor @param {Child[]} items */
export function menu(anchor, ...items) {
  const node = el("div", { class: "menu", popover: "auto" }, ...items);
  node.addEventListener("toggle", () => node.matches(":popover-open") || node.remove());
  node.addEventListener("click", ({ target }) => target instanceof HTMLButtonElement && node.hidePopover(), true);
  node.addEventListener("keydown", (event) => {
    const [way, buttons] = [["ArrowUp", "", "ArrowDown"].indexOf(event.key) - 1, [...node.querySelectorAll("button")]];
    if (way < -1 || !(event.target instanceof HTMLButtonElement)) return;
    event.preventDefault();
    buttons.at((buttons.indexOf(event.target) + way) % buttons.length)?.focus();
  });
  // Closing gives the focus back to whatever has it now.
  anchor.focus({ preventScroll: true });
  document.body.append(node);
  node.showPopover();
  const { right, bottom } = anchor.getBoundingClientRect();
  node.style.left = `${Math.max(Math.min(right, innerWidth - 8) - node.offsetWidth, 8)}px`;
  node.style.top = `${Math.max(Math.min(bottom + 4, innerHeight - node.offsetHeight - 8), 8)}px`;
  node.querySelector("button")?.focus();
  return node;
}

/** A form that stays open, with the reason, until `save` succeeds.
 * @param {string} title @param {Child[]} fields @param {() => Promise<unknown>} save */
export function ask(title, fields, save, verb = "Save") {
  const problem = el("p", { class: "problem", role: "alert" });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    save().then(
      () => dialog.close(),
      (error) => (problem.textContent = error.message),
    );
  };
  const buttons = el(
    "div",
    { class: "bar end" },
    button("Cancel", () => dialog.close()),
    el("button", { class: "primary" }, verb),
  );
  const form = el("form", { onsubmit }, el("h2", {}, title), ...fields, problem, buttons);
  const dialog = el("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}

/** A dialog whose controls act at once. @param {string} title @param {Child[]} content @param {Child[]} buttons */
export function inform(title, content, ...buttons) {
  const bar = el(
    "div",
    { class: "bar end" },
    ...buttons,
    button("Done", () => dialog.close(), { class: "primary" }),
  );
  const form = el("form", { onsubmit: (event) => event.preventDefault() }, el("h2", {}, title), ...content, bar);
  /** @type {HTMLDialogElement} */
  const dialog = el("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.appendChild(dialog).showModal();
  return dialog;
}

const [TOASTS, TOAST_TIME] = [3, 6000];

/** Say something that has no place of its own, for a few seconds. One with an action stays until it is closed, and
 * one that is `lasting` until the function that this gives is called.
 * @param {Child[]} content @param {[string, () => unknown] | []} [action] */
export function toast(content, [label, act] = [], lasting = false) {
  const close = () => node.remove();
  const buttons = [label && button(label, () => (close(), act?.())), label && !lasting && iconButton("close", "Close", close)];
  const node = el("div", { class: `toast ${lasting ? "lasting" : ""}`, role: "status" }, el("div", {}, ...content), ...buttons);
  // A row that is open in full would cover it.
  const layer = document.querySelector("dialog.row") ?? document.body;
  const holder = layer.querySelector(":scope > .toasts") ?? layer.appendChild(el("div", { class: "toasts" }));
  holder.append(node);
  for (const old of [...holder.querySelectorAll(".toast:not(.lasting)")].slice(0, -TOASTS)) old.remove();
  if (!label && !lasting) setTimeout(close, TOAST_TIME);
  return close;
}

/** @template T @param {string} text @param {Promise<T>} work */
export const waiting = (text, work) => work.finally(toast([el("span", {}, text), el("progress")], [], true));

/** @param {Error} error @returns {undefined} */
export const complain = (error) => void toast([error.message]);

/** @param {string | Promise<Blob>} content */
export async function copy(content) {
  try {
    const text = typeof content === "string" ? content : await (await content).text();
    if (!navigator.clipboard) throw new Error("The browser lets a page copy only on localhost or over HTTPS.");
    await navigator.clipboard.writeText(text);
    toast(["Copied."]);
  } catch (error) {
    complain(/** @type {Error} */ (error));
  }
}

/** @param {string} name */
export const fileName = (name) => name.replace(/[^\p{L}\p{N}.=-]+/gu, "_").slice(-120);

/** @param {string} name @param {Blob} content */
export function download(name, content) {
  // With its own type, an SVG that was opened and not saved would be a document of our origin.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  el("a", { href, download: fileName(name) }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @type {WeakMap<Element, (visible: boolean) => void>} */
const watchers = new WeakMap();
const observer = new IntersectionObserver((entries) => {
  for (const entry of entries) watchers.get(entry.target)?.(entry.isIntersecting);
});

/** @param {Element} node @param {(visible: boolean) => void} changed Also called once at first. */
export function watchVisible(node, changed) {
  watchers.set(node, changed);
  observer.unobserve(node);
  observer.observe(node);
}
