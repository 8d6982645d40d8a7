// The forms that change trials.

import { ask, el, labelled, toast } from "../dom.js";
import { counted } from "../text.js";

/** @import {App} from "../app.js" */
/** @import {Listing} from "./listing.js" */

/** Only what was changed is sent: a value that is shown may have been cut short.
 * @param {App} app @param {Listing} listing @param {number} row */
export function editTrial(app, listing, row) {
  const { id, name } = listing.board.trials;
  const held = listing.fields.filter(({ kind, values }) => kind === "tag" && values[row] !== null);
  const input = (/** @type {unknown} */ value) => el("input", { value: String(value ?? ""), spellcheck: "false" });
  const tags = new Map(held.map((field) => [field.name, input(field.values[row])]));
  if (!tags.has("note")) tags.set("note", input(""));
  const [newName, added] = [input(name[row]), newTag()];
  const archived = el("input", { type: "checkbox", checked: listing.archived.has(row) });
  const fields = [
    labelled("Name", newName),
    labelled("Note", tags.get("note")),
    ...[...tags].filter(([key]) => key !== "note").map(([key, value]) => labelled(key, value)),
    added.node,
    el("label", { class: "check" }, archived, "Archived: out of rankings and charts, but kept"),
  ];
  ask("Edit trial", fields, async () => {
    const changed = [...tags].filter(([, one]) => one.value !== one.defaultValue).map(([key, one]) => [key, one.value || null]);
    await app.change("edit", {
      trials: [id[row]],
      name: newName.value === newName.defaultValue ? null : newName.value,
      tags: Object.fromEntries([...changed, ...added.entries()]),
      archived: archived.checked === archived.defaultChecked ? null : archived.checked,
    });
  });
}

/** @param {App} app @param {string[]} trials */
export function tagTrials(app, trials) {
  const added = newTag();
  ask(`Tag ${counted(trials.length, "trial")}`, [added.node], async () => app.change("edit", { trials, tags: Object.fromEntries(added.entries()) }));
}

/** @param {App} app @param {string[]} trials @param {boolean} archived */
export function archiveTrials(app, trials, archived) {
  const what = `${archived ? "Archive" : "Unarchive"} ${counted(trials.length, "trial")}`;
  ask(what, [el("p", {}, "Archived trials are kept, but left out of rankings and charts.")], async () => {
    await app.change("edit", { trials, archived });
    toast(`${what}: done.`);
  });
}

function newTag() {
  const [key, value] = ["New tag", "Its value"].map((label) => el("input", { placeholder: label, "aria-label": label }));
  return {
    node: el("div", { class: "pair" }, key, value),
    entries() {
      if (value.value && !key.value.trim()) throw new Error("Give the new tag a name.");
      return key.value.trim() ? [[key.value.trim(), value.value || null]] : [];
    },
  };
}
