// Fill the report from its data, and keep the charts in step with the selected trials.

const COLORS = ["#3b76d1", "#ee7f1b", "#2a9d5c", "#d94444", "#9061c9", "#17a5b8", "#d45fa8", "#a3902a", "#8c5f4b", "#5d6f8a"];
const AT_FIRST = 5;
const IN_LEGEND = 20;

const data = JSON.parse(document.getElementById("data").textContent);
const find = (selector) => document.querySelector(selector);
const { trials, metrics, settings, seeds } = data;
const everyTrial = trials.name.map((_, trial) => trial);
const selected = new Map(); // Each selected trial's colour.
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function freeColor() {
  const used = new Set(selected.size > 100 ? COLORS : selected.values());
  return COLORS.find((color) => !used.has(color)) ?? COLORS[selected.size % COLORS.length];
}

function select(chosen) {
  for (const trial of chosen) if (!selected.has(trial)) selected.set(trial, freeColor());
}

function toggle(trial) {
  if (!selected.delete(trial)) select([trial]);
  update();
}

function leaderboard() {
  const named = (name, values, more) => (values?.some((value) => value !== null) ? [{ name, values, ...more }] : []);
  const leading = metrics.filter((metric, index) => index === 0 || metric.basis !== "last");
  const columns = [
    ...named("rank", trials.rank),
    ...named("experiment", trials.experiment),
    { name: "trial", values: trials.name },
    { name: "status", values: trials.status, look: (status) => status },
    ...leading.map((metric, index) => ({ ...metric, padded: true, look: () => (index ? "" : "score") })),
    ...named("step", trials.step),
    ...settings,
    ...metrics.filter((metric) => !leading.includes(metric)).map((metric) => ({ ...metric, padded: true })),
  ];
  const chooser = { has: (trial) => selected.has(trial), color: (trial) => selected.get(trial), toggle };
  return new Table(find("#leaderboard .table"), columns, chooser);
}

function seedTable() {
  find("#seeds").hidden = false;
  find("#seeds p").textContent =
    `Trials that are equal but for ${seeds.over}: the mean of their ${metrics[0].name}, ` +
    "its standard deviation (std) and its 95% confidence interval (ci).";
  const has = (row) => seeds.members[row].length > 0 && seeds.members[row].every((trial) => selected.has(trial));
  const columns = [
    { name: "rank", values: seeds.config.map((_, row) => (seeds.figures[1].values[row] === null ? null : row + 1)) },
    { name: "config", values: seeds.config },
    ...seeds.figures.map((column, index) => ({ ...column, padded: true, look: () => (index % 4 === 1 ? "score" : "") })),
    ...(seeds.note.some(Boolean) ? [{ name: "note", values: seeds.note, look: () => "warning" }] : []),
  ];
  return new Table(find("#seeds .table"), columns, {
    has,
    color: (row) => selected.get(seeds.members[row][0]),
    toggle(row) {
      const [was, color] = [has(row), freeColor()];
      for (const trial of seeds.members[row]) was ? selected.delete(trial) : selected.set(trial, color);
      update();
    },
  });
}

const fullName = (trial) => (trials.experiment ? `${trials.experiment[trial]}/` : "") + trials.name[trial];
const remark = (text) => element("p", { class: "muted" }, text);

function drawCurves(index, log) {
  const lines = [...selected].flatMap(([trial, color]) =>
    (data.curves[index]?.[trial] ?? []).map(([gaps, values]) => {
      let x = 0;
      const points = values.map((y, place) => ({ trial, x: (x += gaps[place]), y }));
      return { trial, color, points: log ? points.filter((point) => point.y > 0) : points };
    }),
  ).filter((line) => line.points.length);
  const describe = (point) => `${fullName(point.trial)}\n${format(point.y, 6)} at step ${point.x}`;
  let why = `No selected trial has ${log ? "a positive" : "a"} value for this metric.`;
  if (!selected.size) why = "Select trials to see their curves.";
  if (!data.curves[index]) why = "This metric's curves did not fit in this file.";
  find("#curves .plot").replaceChildren(lines.length ? lineChart(lines, log, describe) : remark(why));
  const drawn = [...new Set(lines.map((line) => line.trial))];
  const entries = drawn.slice(0, IN_LEGEND).map((trial) =>
    element("li", { title: fullName(trial) }, element("i", { style: `background: ${selected.get(trial)}` }), fullName(trial)),
  );
  if (drawn.length > IN_LEGEND) entries.push(element("li", {}, `and ${drawn.length - IN_LEGEND} more`));
  find("#curves .legend").replaceChildren(...entries);
}

function drawSettings(metric, log, shown) {
  const scored = shown.filter((trial) => isNumber(metric.values[trial]) && (!log || metric.values[trial] > 0));
  const figures = settings.flatMap((setting) => {
    const points = scored.map((trial) => (
      { trial, x: setting.values[trial] ?? "unset", y: metric.values[trial], color: selected.get(trial) }
    ));
    const describe = (point) => `${fullName(point.trial)}\n${format(point.y, 6)} at ${setting.name}=${format(point.x)}`;
    return points.length ? [element("figure", {}, scatterChart(points, setting.name, log, describe, toggle))] : [];
  });
  const undrawn = shown.length - scored.length;
  find("#settings h2").textContent = `${metric.name} (${metric.basis}) by setting`;
  const why = undrawn ? [remark(`Not drawn, for want of a value: ${counted(undrawn, "trial")}.`)] : [];
  find("#settings .grid").replaceChildren(...figures, ...why);
}

function update() {
  const shown = tables[0].rows;
  for (const table of tables) table.mark();
  find("#shown").textContent = `${shown.length.toLocaleString("en")} of ${counted(everyTrial.length, "trial")} match; ${selected.size} selected.`;
  if (!metrics.length) return;
  const [index, log] = [find("#metric").selectedIndex, find("#log").checked];
  drawCurves(index, log);
  drawSettings(metrics[index], log, shown);
}

function failure(cause, index) {
  const where = cause.experiment ? ` in ${cause.experiment}` : "";
  const summary = element("summary", {}, element("b", { class: "warning" }, `${cause.count} × ${cause.type}`), `${where}: ${cause.message}`);
  const names = cause.trials.join(", ") + (cause.more ? ` and ${cause.more} more` : "");
  const details = element("details", index ? {} : { open: "" }, summary, remark(`Trials: ${names}`));
  if (cause.shared) details.append(remark(`Settings in common: ${cause.shared}`));
  if (cause.traceback === cause.message) return details;
  if (cause.count > 1) details.append(remark("The first of them:"));
  details.append(element("pre", {}, cause.traceback));
  return details;
}

function list(section, holder, nodes) {
  find(section).hidden = !nodes.length;
  find(`${section} ${holder}`).append(...nodes);
}

const total = Object.values(data.counts).reduce((sum, count) => sum + count, 0);
find("#counts").append(
  element("span", {}, element("b", {}, counted(total, "trial"))),
  ...Object.entries(data.counts).map(([status, count]) => element("span", { class: status }, `${count.toLocaleString("en")} ${status}`)),
);
find("#ranking").textContent = data.ranking || (metrics.length ? "Not ranked: no mode was given." : "No numbers were logged.");
find("#metric").append(...metrics.map((metric) => element("option", {}, metric.name)));
find("#curves").hidden = !metrics.length;
find("#settings").hidden = !metrics.length || !settings.length;
list("#failures", "", data.failures.map(failure));
list("#constants", "dl", data.constants.flatMap(([key, value]) => [element("dt", {}, key), element("dd", {}, String(value))]));
list("#notes", "ul", data.notes.map((note) => element("li", {}, note)));

select(everyTrial.slice(0, AT_FIRST));
const tables = [leaderboard(), ...(seeds ? [seedTable()] : [])];
find("#filter").oninput = (event) => {
  tables[0].filter(event.target.value);
  update();
};
find("#select-all").onclick = () => {
  select(tables[0].rows);
  update();
};
find("#select-none").onclick = () => {
  selected.clear();
  update();
};
find("#metric").onchange = find("#log").onchange = update;
update();
