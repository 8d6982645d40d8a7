// The page's modules that need no browser.

import assert from "node:assert/strict";
import { test } from "node:test";

import { colorOf, distinctColors, PALETTE } from "../../resultstore/dashboard/static/charts/colors.js";
import { Lineup } from "../../resultstore/dashboard/static/charts/lineup.js";
import { chartModel, dashOf, newId, notesOn, plainSpec, specsOf, withSpec } from "../../resultstore/dashboard/static/charts/model.js";
import { searched, sectionsOf } from "../../resultstore/dashboard/static/charts/sections.js";
import { averaged, unpacked } from "../../resultstore/dashboard/static/data/report_lines.js";
import { search } from "../../resultstore/dashboard/static/data/report_search.js";
import { arranged, layoutOf, moved, NARROWEST, withLayout } from "../../resultstore/dashboard/static/grid/layout.js";
import { excepting, lists, parse, spell } from "../../resultstore/dashboard/static/state.js";
import { changedWords } from "../../resultstore/dashboard/static/tables/words.js";
import { csv, format, listed, sorted } from "../../resultstore/dashboard/static/text.js";
import { field } from "../../resultstore/dashboard/static/trials/fields.js";

// Browsers have it, and Node from version 21.
Map.groupBy ??= (items, keyOf) => [...items].reduce((made, item) => made.set(keyOf(item), [...(made.get(keyOf(item)) ?? []), item]), new Map());

test("a state survives its address, which holds only what is not the default", () => {
  const state = { ...parse(""), where: "a/b > 1 & c", group: ["seeds", "config/lr"], smooth: 0.5, logy: true };
  assert.deepEqual(parse(spell(state)), state);
  assert.equal(spell(parse("#limit=100&smooth=x")), "");
  assert.deepEqual(lists(['["a"]', '["cut', "3"]), [["a"]]);
});

test("a chart takes the chosen x, else the defined one, and a zoom only along its own x", () => {
  const [axes, state] = [[["val/acc", "result/epoch", "By epoch."]], parse("zoom=1,5")];
  const asked = (key, changes) => chartModel({ keys: [key] }, { ...state, ...changes }, axes, null).question;
  assert.deepEqual([asked("loss").x, asked("loss").range], ["step", [1, 5]]);
  assert.deepEqual([asked("val/acc").x, asked("val/acc").range], ["result/epoch", null]);
  assert.equal(asked("val/acc", { x: "time" }).x, "time");
  assert.equal(chartModel({ keys: ["loss"] }, parse("band=ci"), [], { x: "" }).question.band, "std");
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
  const column = { values: [null, "Infinity", 1, "NaN", "-Infinity", 2] };
  assert.deepEqual(sorted([0, 1, 2, 3, 4, 5], column, false), [4, 2, 5, 1, 3, 0]);
  assert.deepEqual(sorted([0, 1, 2, 3, 4, 5], column, true), [1, 5, 2, 4, 3, 0]);
});

test("a report's search needs every word, and refuses a comparison", () => {
  const columns = [
    { ...field("trial", "name"), values: ["one", "two"] },
    { ...field("config", "opt"), values: ["Adam", "sgd"] },
    { ...field("config", "lr"), values: [0.1, 0.1] },
    { ...field("tag", "baseline"), values: [null, ""] },
  ];
  const found = (typed) => search(columns, new Map(), typed);
  assert.deepEqual(
    ["adam", "baseline 0.1", "adam two"].map((typed) => [0, 1].filter(found(typed).passes)),
    [[0], [1], []],
  );
  assert.match(found("lr<1").problem, /choose a column/);
});

test("numbers keep their whole digits, and a cell never becomes a formula", async () => {
  assert.deepEqual(
    [1234567.8, 0.123456, 1e-7].map((value) => format(value)),
    ["1234568", "0.1235", "1e-7"],
  );
  assert.equal(listed(["a", "b, c", "d"]), "a, b, c and d");
  assert.equal(await csv([["=1", 'a,"b"', -1, null]]).text(), `'=1,"a,""b""",-1,\n`);
});

test("an earlier release's filter, columns and charts are read, and spelt as today's", () => {
  const state = parse('filter=lr<1&experiment=e&wide=1&columns=max:a:b&columns=config/lr&pinned=["a","b"]&large=a, b&large=c&logged=c');
  assert.deepEqual([state.where, state.experiment, state.columns], ["lr<1", ["e"], ["result/a:b:max", "config/lr"]]);
  assert.deepEqual(specsOf(state).get("own:1"), { id: "own:1", keys: ["a", "b"], size: "large" });
  assert.deepEqual(specsOf(state).get("key:c"), { id: "key:c", keys: ["c"], size: "large", log: true });
  assert.equal(specsOf(parse("logy=1&logged=c")).get("key:c").log, false);
  assert.deepEqual(parse(spell(state)), state);
  assert.doesNotMatch(spell(state), /(filter|wide|pinned|large|logged)=/);
});

test("an id goes into a set or out of it, whether that is written as all or as nothing", () => {
  assert.deepEqual([excepting(false, ["a"], ["a", "b"], true), excepting(false, ["a"], ["a", "b"], false)], [["a", "b"], []]);
  assert.deepEqual([excepting(true, ["a"], ["a", "b"], true), excepting(true, ["a"], ["a", "b"], false)], [[], ["a", "b"]]);
});

test("columns stand fixed, pinned, then in the user's order, and a new one behind the one that it follows", () => {
  const columns = [{ id: "name", fixed: true }, { id: "score", pinned: true }, ...[..."abNcd"].map((id) => ({ id }))].map((one) => ({ ...one, width: 99 }));
  const placed = (layout) => arranged(columns, { ...layoutOf(parse(""), "g"), ...layout });
  const ids = (layout) =>
    placed(layout)
      .map(({ id }) => id)
      .join(" ");
  assert.equal(ids({ order: ["score", "c", "b", "a", "d"] }), "name score c b N a d");
  assert.equal(
    ids({
      pinned: [
        ["d", true],
        ["score", false],
      ],
      hidden: ["name", "a"],
    }),
    "name d score b N c",
  );
  assert.deepEqual(
    placed({
      widths: [
        ["name", 1],
        ["score", "cut"],
        ["a", 150],
      ],
    })
      .slice(0, 3)
      .map(({ width }) => width),
    [NARROWEST, 99, 150],
  );
  assert.deepEqual([moved([..."abc"], "a", "c").join(""), moved([..."abc"], "c", "a").join("")], ["bca", "cab"]);
});

test("each grid has its own layout, of which a damaged link loses only the damaged part", () => {
  const state = { grids: ['["g",{"order":3,"hidden":["a"],"widths":[7]}]', '["other",{"hidden":["b"]}]', '["cut'] };
  assert.deepEqual(layoutOf(state, "g"), { order: [], hidden: ["a"], widths: [], pinned: [] });
  for (const changes of [null, { hidden: [] }]) assert.deepEqual(withLayout(state, "g", changes), [state.grids[1]]);
});

test("the words that another text lacks are marked, unless the two have little in common", () => {
  const marked = (text, other) =>
    changedWords(text, other)
      .map(([piece, differs]) => (differs ? `[${piece}]` : piece))
      .join("");
  assert.equal(marked("the red cat sat on a mat.", "the cat sat on the mat."), "the [red ]cat sat on [a ]mat.");
  assert.equal(marked(" a a\n", " a a a"), " a a\n");
  assert.equal(marked("我喜欢猫", "我喜欢狗"), "我喜欢[猫]");
  assert.equal(marked("1 2 3 4 5 6 7 8 9", "a b c d e f g h i"), "1 2 3 4 5 6 7 8 9");
  assert.equal(marked("", "other"), "");
  const long = "word ".repeat(50_000);
  assert.equal(marked(`${long}x ${long}`, `${long}y ${long}`), `${long}[x ]${long}`);
});

test("keys are searched by words, or else by a pattern, which may be unfinished", () => {
  const keys = ["val/loss", "train/loss", "acc(1)"];
  assert.deepEqual(
    ["LOSS val", "^t|1", "acc(", "(x"].map((typed) => searched(keys, typed)),
    [["val/loss"], ["train/loss", "acc(1)"], ["acc(1)"], []],
  );
});

test("sections are the user's charts, the prefixes, keys that came later, and folded bookkeeping", () => {
  const sections = (view, arrivals = [["val/a", "val/b", "loss", "pid"], ["val/late"]]) =>
    sectionsOf(arrivals, new Set(["pid"]), parse(view)).sections.map(
      ({ label, specs, folded }) => `${label}${folded ? " folded" : ""}: ${specs.map(({ keys }) => keys).join(" ")}`,
    );
  assert.deepEqual(sections(""), ["val: val/a val/b", "no prefix: loss", "val, new: val/late", "bookkeeping folded: pid"]);
  assert.deepEqual(sections('order=key:val/b&folded=&folded=book/keeping&charts=["own:1",{"keys":["loss"]}]&charts=["key:val/late",{"hidden":true}]'), [
    "your charts: loss",
    "val: val/b val/a",
    "no prefix folded: loss",
    "bookkeeping: pid",
  ]);
  assert.deepEqual([sections("search=pid"), sections("", [["pid"]])], [["no prefix: pid"], ["no prefix: pid"]]);
});

test("a group's panels name and colour it alike, and a new order of the same trials is the same lineup", () => {
  const subjects = ["m=a, task=x", "m=b, task=x", "m=b, task=y"].map((label, at) => ({
    label,
    line: label,
    color: colorOf(at + 5),
    ids: [`${at}`, `${at}'`],
    revision: 1,
  }));
  const tasks = new Map(subjects.flatMap(({ label, ids }) => ids.map((id) => [id, label.at(-1)])));
  const lineup = new Lineup(subjects, [], "");
  const panels = (values, grouped) =>
    lineup
      .panels("task", values, grouped)
      .map(({ title, lineup: { subjects: some } }) => [title, ...some.map(({ label, color }) => `${label} ${PALETTE.indexOf(color)}`)]);
  assert.deepEqual(panels(tasks, true), [
    ["task=x", "m=a 0", "m=b 1"],
    ["task=y", "m=b 1"],
  ]);
  assert.deepEqual(panels(new Map(), false), [["task=(not set)", "m=a, task=x 4", "m=b, task=x 5", "m=b, task=y 6"]]);
  assert.equal(
    new Lineup(
      subjects.toReversed().map((one) => ({ ...one, ids: one.ids.toReversed() })),
      [],
      "",
    ).identity,
    lineup.identity,
  );
});

test("lines as few as the colours never share one, and the older or the chosen one keeps its own", () => {
  const lines = (numbers) => numbers.map((color) => ({ line: `t${color}`, color }));
  const colors = (numbers, chosen = []) => Object.fromEntries(distinctColors(lines(numbers), new Map(chosen)));
  assert.deepEqual(colors([21, 1, 2]), { t1: PALETTE[0], t2: PALETTE[1], t21: PALETTE[2] });
  assert.deepEqual(colors([21, 1], [["t21", PALETTE[0]]]), { t1: PALETTE[1], t21: PALETTE[0] });
  assert.equal(new Set(Object.values(colors(PALETTE.map((_, at) => 1 + at * PALETTE.length)))).size, PALETTE.length);
  assert.equal(new Set(PALETTE.map((_, at) => dashOf(at).join())).size, PALETTE.length);
});

test("a chart's own settings win over the bar's, and only they are written down", () => {
  const bar = parse("x=time&smooth=0.9&logy=1&logx=1&clip=1");
  const { question, logY, clip } = chartModel({ keys: ["a"], x: "clock", smooth: 0, log: false, from: 0 }, bar, [], null);
  assert.deepEqual([question.x, question.smooth, question.log_x, logY, clip], ["clock", 0, false, false, false]);
  assert.deepEqual(withSpec(bar, { ...plainSpec("key:a"), title: "", log: undefined }), []);
  const state = { charts: [...withSpec(bar, { id: "own:7", keys: ["a"], from: 0 }), '["key:b",{"smooth":"x","keys":3}]'] };
  assert.deepEqual([...specsOf(state).values(), newId(state)], [{ id: "own:7", keys: ["a"], from: 0 }, plainSpec("key:b"), "own:8"]);
});
