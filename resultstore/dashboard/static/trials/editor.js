// The forms that change trials.

import { ask, button, el, labelled, toast } from "../dom.js";
import { counted } from "../text.js";

/** @import {App} from "../app.js" */
/** @import {Listing} from "./listing.js" */

/** Only what was changed is sent: a value that is shown may have a secret masked.
 * @param {App} app @param {Listing} listing @param {number} row */
export async function editTrial(app, listing, row) {
  const [id, name] = [listing.board.trials.id[row], listing.board.trials.name[row]];
  const details = await app.source.trial(id).catch((error) => void toast(error.message));
  if (!details) return;
  const held = new Map(Object.entries(details.tags ?? {}));
  // W&B calls it `notes`.
  const noteKey = held.has("notes") && !held.has("note") ? "notes" : "note";
  const note = textField(held.get(noteKey) ?? "", true);
  const tags = [...held].filter(([key]) => key !== noteKey).map(([key, value]) => tagField(key, value));
  const [newName, added] = [textField(name, false), newTag()];
  const archived = el("input", { type: "checkbox", checked: listing.archived.has(row) });
  const fields = [
    labelled("Name", newName.node),
    labelled("Note", note.node),
    ...tags.map(({ node }) => node),
    added.node,
    el("label", { class: "check" }, archived, "Archived: out of rankings and charts, but kept"),
  ];
  ask("Edit trial", fields, async () => {
    const noted = note.changed() ? [[noteKey, note.node.value || null]] : [];
    await app.change("edit", {
      trials: [id],
      name: newName.changed() ? newName.node.value : null,
      tags: Object.fromEntries([...noted, ...tags.flatMap((tag) => tag.entries()), ...added.entries()]),
      archived: archived.checked === archived.defaultChecked ? null : archived.checked,
    });
  });
}

/** @param {App} app @param {string[]} trials */
export function tagTrials(app, trials) {
  const added = newTag();
  ask(`Tag ${counted(trials.length, "trial")}`, [added.node], async () => {
    const entries = added.entries();
    if (!entries.length) throw new Error("Give the new tag a name.");
    await app.change("edit", { trials, tags: Object.fromEntries(entries) });
  });
}

/** @param {App} app @param {string[]} trials @param {string[]} names The tags that any of them has. */
export function untagTrials(app, trials, names) {
  const chosen = el("select", {}, ...names.map((name) => el("option", { value: name }, name)));
  const remove = () => app.change("edit", { trials, tags: { [chosen.value]: null } });
  ask(`Remove a tag from ${counted(trials.length, "trial")}`, [labelled("Tag", chosen)], remove, "Remove");
}

/** @param {App} app @param {string[]} trials @param {boolean} archived */
export function archiveTrials(app, trials, archived) {
  const what = `${archived ? "Archive" : "Unarchive"} ${counted(trials.length, "trial")}`;
  ask(what, [el("p", {}, "Archived trials are kept, but left out of rankings and charts.")], async () => {
    await app.change("edit", { trials, archived });
    toast(`${what}: done.`);
  });
}

/** @param {string} text @param {boolean} long An input would drop line breaks. */
function textField(text, long) {
  const node = long ? el("textarea", { rows: 4 }) : el("input", { spellcheck: "false" });
  node.value = text;
  const shown = node.value;
  return { node, changed: () => node.value !== shown };
}

/** A tag with an empty value is still a tag, so removing one has a button. @param {string} key @param {string} value */
function tagField(key, value) {
  const field = textField(value, /[\r\n]/.test(value));
  const toggle = () => {
    field.node.disabled = !field.node.disabled;
    remove.textContent = field.node.disabled ? "Keep" : "Remove";
    remove.setAttribute("aria-label", `${remove.textContent} the tag ${key}`);
  };
  const remove = button("Remove", toggle, { "aria-label": `Remove the tag ${key}` });
  return {
    node: el("div", { class: "pair" }, labelled(key, field.node), remove),
    entries: () => (field.node.disabled ? [[key, null]] : field.changed() ? [[key, field.node.value]] : []),
  };
}

function newTag() {
  const [key, value] = ["New tag", "Its value"].map((label) => el("input", { placeholder: label, "aria-label": label }));
  return {
    node: el("div", { class: "pair" }, key, value),
    entries() {
      if (value.value && !key.value.trim()) throw new Error("Give the new tag a name.");
      return key.value.trim() ? [[key.value.trim(), value.value]] : [];
    },
  };
}
