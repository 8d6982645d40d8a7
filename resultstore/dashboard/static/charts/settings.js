// The form in which a chart is added or changed.

import { ask, button, el, labelled, Picker, place } from "../dom.js";
import { isDefinition } from "../trials/fields.js";
import { chartModel, IN_A_CHART, withSpec } from "./model.js";

/** @import {App} from "../app.js" */
/** @import {Attributes} from "../dom.js" */
/** @import {Listing} from "../trials/listing.js" */
/** @import {Spec} from "./model.js" */

/** @param {string[]} names @param {string} prefix @param {string} [suffix] @returns {[string, string][]} */
export const optionsFor = (names, prefix, suffix = "") => names.map((name) => [prefix + name, name + suffix]);
export const AXES = Object.entries({ step: "step", time: "elapsed time", clock: "clock time" });

/** @param {App} app @param {Listing} listing @param {Spec} spec @param {() => void} [added] Given for a new chart. */
export function editChart(app, listing, spec, added) {
  const { catalog, experiments } = listing.found;
  /** @param {string} label @param {[string, string][]} options @param {unknown} value */
  const select = (label, options, value) => new Picker(label, () => {}).show(options, String(value ?? ""));
  /** @param {string} label @param {number | undefined} value @param {Attributes} [more] */
  const number = (label, value, more = {}) => el("input", { type: "number", step: "any", "aria-label": label, placeholder: "auto", value, ...more });

  let keys = spec.keys;
  const chips = el("div", { class: "chips" });
  const adder = new Picker("Add a key", (key) => showKeys([...keys, key]));
  /** @param {string[]} chosen */
  function showKeys(chosen) {
    keys = chosen;
    const remove = (/** @type {string} */ key) => (showKeys(keys.filter((one) => one !== key)), adder.node.focus());
    const others = listing.keys.filter((key) => !keys.includes(key));
    adder.show([["", "Add a key…"], ...optionsFor(others, "")], "").disabled = keys.length >= IN_A_CHART;
    place(chips, [...keys.map((key) => button(key, () => remove(key), { "aria-label": `Remove ${key}` })), adder.node]);
  }
  showKeys(keys);
  const title = el("input", { value: spec.title, placeholder: "Its keys" });
  const example = listing.keys[1] ? `${listing.keys[0]} - ${listing.keys[1]}` : `exp(${listing.keys[0] ?? "loss"})`;
  const formula = el("input", { value: spec.formula, placeholder: `Such as ${example}`, spellcheck: "false", disabled: Boolean(app.report) });
  const [times, results] = app.report ? [[], []] : [AXES, optionsFor(listing.keys, "result/")];
  const x = select("x axis", [["", "as the other charts"], ...times, ...optionsFor(catalog.varying, "config/", " (config)"), ...results], spec.x);
  const [from, to] = [number("Lowest y", spec.from), number("Highest y", spec.to)];
  const smooth = number("Smoothing", spec.smooth, { min: 0, max: 0.999, placeholder: "as the other charts, or 0 to 0.999" });
  const log = select("y scale", Object.entries({ "": "as the other charts", false: "linear", true: "log" }), spec.log);
  const legend = select("Legend", Object.entries({ "": "with several keys", true: "always", false: "never" }), spec.legend);
  const tags = catalog.tags.filter((name) => !isDefinition(name));
  const apart = [
    ...optionsFor(catalog.varying, "config/"),
    ...optionsFor(tags, "tag/", " (tag)"),
    ...optionsFor(experiments[1] ? ["experiment"] : [], "trial/"),
  ];
  const panel = select("A panel for each", [["", "(one panel)"], ...apart], spec.panel);
  const size = select("Size", Object.entries({ "": "normal", wide: "double width", large: "the whole width" }), spec.size);

  async function save() {
    const flag = (/** @type {HTMLSelectElement} */ { value }) => (value ? value === "true" : undefined);
    const [low, high, weight] = [from, to, smooth].map((input) => (input.value ? input.valueAsNumber : undefined));
    const texts = { title: title.value.trim(), formula: formula.value.trim(), x: x.value, panel: panel.value, size: size.value };
    const made = { id: spec.id, keys, ...texts, from: low, to: high, smooth: weight, log: flag(log), legend: flag(legend) };
    if (!keys.length && !made.formula) throw new Error("Add a key, or write an expression.");
    if (Number(low) >= Number(high)) throw new Error("The lowest y must be below the highest.");
    if (made.x.startsWith("config/") && (made.formula || made.panel || keys[1] || (low ?? high) !== undefined))
      throw new Error("Against a config value, a chart has one key, and no expression, panels or y range.");
    const subjects = listing.lineup.subjects.slice(0, 1).map(({ ids }) => ids.slice(0, 1));
    // The server says what is wrong with it.
    if (made.formula) await app.source.curves({ ...chartModel(made, app.state, [], app.report).question, keys: [], width: 1, subjects });
    app.set({ charts: withSpec(app.state, made) });
    added?.();
  }
  const fields = [
    el("div", { class: "field" }, el("span", {}, "Keys"), chips),
    labelled("Expression", formula),
    labelled("x axis", x),
    el("div", { class: "field" }, el("span", {}, "y range"), from, "to", to),
    labelled("y scale", log),
    labelled("Smoothing", smooth),
    labelled("Legend", legend),
    labelled("A panel for each", panel),
    labelled("Size", size),
    labelled("Title", title),
  ];
  ask(added ? "Add a chart" : "Chart settings", fields, save, added ? "Add" : "Apply");
}
