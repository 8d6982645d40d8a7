// The forms that change trials. Each change shows its progress, and can be undone.

import { ask, button, complain, el, labelled, toast } from "../dom.js";
import { counted } from "../text.js";

/** @import {App} from "../app.js" */
/** @import {Change, Progress, Row} from "payloads" */

/** It ends once the server has taken the change on, or raises its refusal.
 * @param {App} app @param {Change} asked @param {string} done What it did, with # for the trials. */
async function change(app, asked, done) {
  const first = await app.server?.ask("page/change", { ...app.view, ...asked });
  if (first.ended && first.problem && !first.done) throw new Error(first.problem);
  follow(app, first, done, true, asked.move_to ? [asked.move_to] : []).catch(complain);
}

/** @param {App} app @param {Progress} progress @param {string} done @param {boolean} undoable
 * @param {string[]} to The experiments to show if it empties those that are shown. */
async function follow(app, progress, done, undoable, to) {
  const { id, total } = progress;
  const from = app.state.experiment;
  let undone = false;
  const undo = async () => {
    undone = true;
    await follow(app, await app.server?.ask("page/undo", { id }), "Undid the change to #.", false, from);
  };
  const [bar, count] = [el("progress", { max: total, "aria-label": "Progress" }), el("span")];
  const close = progress.ended ? null : toast([count, bar], undoable ? ["Stop and undo", () => undo().catch(complain)] : [], true);
  try {
    for (; !progress.ended; progress = await app.server?.ask("page/progress", { id })) {
      bar.value = progress.done;
      count.textContent = `${undoable ? "Changing" : "Undoing"}: ${progress.done.toLocaleString("en")} of ${counted(total, "trial")}`;
    }
  } finally {
    close?.();
  }
  await app.poll();
  const left = app.state.experiment.filter((name) => app.store?.experiments.some((one) => one.name === name));
  if (left.length < app.state.experiment.length) app.set({ experiment: [...new Set([...left, ...to])] });
  const said = [
    done.replace("#", counted(progress.done - progress.kept, "trial")),
    progress.kept > 0 && `Changed again or deleted since, and left so: ${counted(progress.kept, "trial")}.`,
    progress.problem && `The others were not changed. ${progress.problem}`,
  ];
  if (!undone) toast([said.filter(Boolean).join(" ")], undoable ? ["Undo", () => undo().catch(complain)] : []);
}

/** Only what was changed is sent: a value that is shown may have a secret masked. @param {App} app @param {Row} row */
export async function editTrial(app, row) {
  const details = await app.source.trial({ id: row.id }).catch(complain);
  if (!details) return;
  const held = new Map(Object.entries(details.tags));
  // W&B calls it `notes`.
  const noteKey = held.has("notes") && !held.has("note") ? "notes" : "note";
  const note = textField(held.get(noteKey) ?? "", true);
  const tags = [...held].filter(([key]) => key !== noteKey).map(([key, value]) => tagField(key, value));
  const [newName, added] = [textField(details.name, false), newTag()];
  const archived = el("input", { type: "checkbox", checked: row.archived });
  const fields = [
    labelled("Name", newName.node),
    labelled("Note", note.node),
    ...tags.map(({ node }) => node),
    added.node,
    el("label", { class: "check" }, archived, "Archived: out of rankings and charts, but kept"),
  ];
  ask("Edit trial", fields, async () => {
    const noted = note.changed() ? [[noteKey, note.node.value || null]] : [];
    const asked = {
      only: row.id,
      name: newName.changed() ? newName.node.value : null,
      tags: Object.fromEntries([...noted, ...tags.flatMap((tag) => tag.entries()), ...added.entries()]),
      archive: archived.checked === archived.defaultChecked ? null : archived.checked,
    };
    await change(app, asked, "Changed #.");
  });
}

/** This and the next three change the selected trials. @param {App} app @param {number} count */
export function tagTrials(app, count) {
  const added = newTag();
  ask(`Tag ${counted(count, "trial")}`, [added.node], async () => {
    const entries = added.entries();
    if (!entries.length) throw new Error("Give the new tag a name.");
    await change(app, { tags: Object.fromEntries(entries) }, "Tagged #.");
  });
}

/** @param {App} app @param {number} count @param {string[]} names */
export function untagTrials(app, count, names) {
  const chosen = el("select", {}, ...names.map((name) => el("option", { value: name }, name)));
  const remove = () => change(app, { tags: { [chosen.value]: null } }, "Took the tag off #.");
  ask(`Remove a tag from ${counted(count, "trial")}`, [labelled("Tag", chosen)], remove, "Remove");
}

/** @param {App} app @param {number} count */
export function moveTrials(app, count) {
  const known = el("datalist", { id: "experiments" }, ...(app.store?.experiments ?? []).map(({ name }) => el("option", { value: name })));
  const to = el("input", { required: true, list: known.id, placeholder: "An existing one, or a new name", spellcheck: "false" });
  const move = () => change(app, { move_to: to.value.trim() }, "Moved #.").then(() => app.set({ all: 0, selected: [] }));
  ask(`Move ${counted(count, "trial")}`, [labelled("To experiment", to), known], move, "Move");
}

/** @param {App} app @param {boolean} archive */
export function archiveTrials(app, archive) {
  const done = archive ? "Archived #: kept, but out of rankings and charts." : "Unarchived #.";
  change(app, { archive }, done).then(() => app.set({ all: 0, selected: [] }), complain);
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
