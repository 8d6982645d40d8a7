// The page's modules that need no browser.

import assert from "node:assert/strict";
import { test } from "node:test";

import { chartModel, notesOn } from "../../resultstore/dashboard/static/charts/model.js";
import { averaged, unpacked } from "../../resultstore/dashboard/static/data/report_lines.js";
import { changed } from "../../resultstore/dashboard/static/data/trial_list_delta.js";
import { lists, parse, spell } from "../../resultstore/dashboard/static/state.js";
import { csv, format, listed } from "../../resultstore/dashboard/static/text.js";
import { sorted } from "../../resultstore/dashboard/static/trials/listing.js";
import { search } from "../../resultstore/dashboard/static/trials/search.js";

function board(names, more = {}) {
  const [ids, each] = [names, (value) => names.map(() => value)];
  const trials = { id: ids, name: names, status: each("TERMINATED"), experiment: each(0), rank: each(1), step: each(1), started: each(0) };
  return { experiments: ["exp"], trials, archived: [], diverged: [], columns: [], constants: [], ...more };
}

test("a state survives its address, which holds only what is not the default", () => {
  const state = { ...parse(""), where: "a/b > 1 & c", group: ["seeds", "config/lr"], smooth: 0.5, logy: true };
  assert.deepEqual(parse(spell(state)), state);
  assert.equal(spell(parse("#limit=100&smooth=x")), "");
  assert.deepEqual(lists(['["a"]', '["cut', "3"]), [["a"]]);
});

test("a chart takes the chosen x, else the defined one, and a zoom only along its own x", () => {
  const [axes, state] = [[["val/acc", "result/epoch", "By epoch."]], parse("zoom=1,5")];
  const asked = (key, changes) => chartModel([key], { ...state, ...changes }, axes, null).question;
  assert.deepEqual([asked("loss").x, asked("loss").range], ["step", [1, 5]]);
  assert.deepEqual([asked("val/acc").x, asked("val/acc").range], ["result/epoch", null]);
  assert.equal(asked("val/acc", { x: "time" }).x, "time");
  assert.equal(chartModel(["loss"], parse("band=ci"), [], { x: "" }).question.band, "std");
});

test("a chart's notes add up the engine's counts, and take no name for a pattern", () => {
  const curves = [0, 1].map((subject) => ({ subject, notes: { unplaced: 600 } }));
  const asked = { subjects: [["a"], ["b"], ["c"]], x: "result/epoch", smooth: 0 };
  const notes = notesOn(asked, curves, ({ subject }) => ["{x}", "$&"][subject], { unplaced: "No {x}: {count}, of {names}.", thinned: "Thinned." });
  assert.deepEqual([...notes], ["No epoch: 1,200, of {x} and $&.", "Not logged by 1 trial."]);
});

test("a thinned line is smoothed from its means, and not from its extremes", () => {
  const line = unpacked([[1, 50, 50], [9, 0, 9], { means: [1, 1, 1], counts: [1, 50, 50] }], 0.99);
  assert.deepEqual(line.raw, [9, 0, 9]);
  for (const value of line.y) assert.ok(Math.abs(value - 1) < 1e-12);
});

test("a mean goes on after a seed that ends early, and not after one that ends in NaN", () => {
  const mean = (short) => averaged([unpacked([[1, 1, 1], [2, 2, 2], {}], 0), unpacked([[1, 1], short, {}], 0)], "range", false);
  assert.deepEqual([mean([4, 4]).y, mean([4, 4]).ends], [[3, 3, 2], [2]]);
  assert.deepEqual(mean([4, "NaN"]).y, [3, NaN, NaN]);
});

test("infinities sort among the numbers, and NaN and gaps come last either way", () => {
  const field = { values: [null, "Infinity", 1, "NaN", "-Infinity", 2] };
  assert.deepEqual(sorted([0, 1, 2, 3, 4, 5], field, false), [4, 2, 5, 1, 3, 0]);
  assert.deepEqual(sorted([0, 1, 2, 3, 4, 5], field, true), [1, 5, 2, 4, 3, 0]);
});

test("a report's search needs every word, and refuses a comparison", () => {
  const columns = [
    { kind: "config", name: "opt", basis: "", values: ["Adam", "sgd"] },
    { kind: "tag", name: "baseline", basis: "", values: [null, ""] },
  ];
  const found = (typed) => search(board(["one", "two"], { columns, constants: [["lr", 0.1]] }), typed);
  assert.deepEqual(
    ["adam", "baseline 0.1", "adam two"].map((typed) => found(typed).ids),
    [["one"], ["two"], []],
  );
  assert.match(found("lr<1").problem, /choose a column/);
});

test("a delta moves what it replaces, with its marks", () => {
  const now = changed(board(["a", "b", "c"], { diverged: [[0, "loss"]] }), { ...board(["c", "d"]), places: [0, 2], replaced: ["c"] });
  assert.deepEqual([now.trials.id, now.trials.rank, now.diverged], [["c", "a", "d", "b"], [1, 2, 3, 4], [[1, "loss"]]]);
});

test("numbers keep their whole digits, and a cell never becomes a formula", async () => {
  assert.deepEqual(
    [1234567.8, 0.123456, 1e-7].map((value) => format(value)),
    ["1234568", "0.1235", "1e-7"],
  );
  assert.equal(listed(["a", "b, c", "d"]), "a, b, c and d");
  assert.equal(await csv([["=1", 'a,"b"', -1, null]]).text(), `'=1,"a,""b""",-1,\n`);
});
