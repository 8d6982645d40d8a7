// Line and scatter charts as SVG. Users' text only ever becomes text nodes.
"use strict";

const isNumber = (value) => typeof value === "number";

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const element = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function format(value, digits = 4) {
  if (!isNumber(value)) return value ?? "";
  const size = Math.abs(value);
  if (size < 1e15 && (Number.isInteger(value) || size >= 10 ** digits)) return String(Math.round(value));
  const rounded = Number(value.toPrecision(digits));
  return size < 1e-4 || size >= 1e15 ? rounded.toExponential() : String(rounded);
}

function tickLabel(value) {
  const size = Math.abs(value);
  if (size >= 1e12) return Number(value.toPrecision(6)).toExponential();
  const [unit, suffix] = [[1e9, "G"], [1e6, "M"], [1e3, "k"]].find(([unit]) => size >= Math.max(unit, 1e4)) ?? [1, ""];
  return format(value / unit, 8) + suffix;
}

function extent(values) {
  return values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
}

function evenTicks(low, high, count, whole) {
  const rough = Math.max(high / count - low / count, whole ? 1 : 0);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((multiple) => power * multiple >= rough * 0.99);
  const first = Math.ceil(low / step);
  const ticks = Array.from({ length: count + 2 }, (_, index) => (first + index) * step);
  return low < high ? ticks.filter((tick) => tick <= high) : [low];
}

function logTicks(low, high, count) {
  const decades = Math.log10(high) - Math.log10(low);
  if (decades < 1) return evenTicks(low, high, count, false);
  const powers = evenTicks(Math.floor(Math.log10(low)), Math.log10(high), count + 1, true);
  const ticks = powers.flatMap((power) => (decades < count / 2.5 ? [1, 2, 5] : [1]).map((m) => Number(`${m}e${power}`)));
  return ticks.filter((tick) => tick >= low && tick <= high);
}

// A scale places a value between 0 and 1, and has ticks as [value, label].
function numberScale(values, log, count, whole = false) {
  const [low, high] = extent(values);
  const warp = log ? Math.log10 : (value) => value / 2;
  const [start, span] = [warp(low), warp(high) - warp(low)];
  return {
    at: (value) => (span ? 0.03 + (0.94 * (warp(value) - start)) / span : 0.5),
    ticks: (log ? logTicks(low, high, count) : evenTicks(low, high, count, whole)).map((t) => [t, tickLabel(t)]),
  };
}

const collator = new Intl.Collator("en", { numeric: true });
const compare = (a, b) => (isNumber(a) && isNumber(b) ? a - b : isNumber(b) - isNumber(a) || collator.compare(a, b));

function settingScale(values) {
  const levels = [...new Set(values)].sort(compare);
  if (levels.length > 6 && levels.every(isNumber)) {
    // Values that were sampled evenly in their logarithm crowd the low end of an even scale.
    const [low, middle, high] = [levels[0], levels[levels.length >> 1], levels.at(-1)];
    const log = low > 0 && high >= 20 * low && middle - low < (high - low) / 4;
    return { ...numberScale(levels, log, 5, levels.every(Number.isInteger)), log };
  }
  const places = new Map(levels.map((level, index) => [level, (index + 0.5) / levels.length]));
  const labelled = levels.filter((_, index) => index % Math.ceil(levels.length / 6) === 0);
  const room = Math.floor(38 / labelled.length);
  const cut = (text) => (text.length > room ? `${text.slice(0, room >> 1)}…${text.slice(1 - (room >> 1))}` : text);
  return {
    at: (value) => places.get(value),
    ticks: labelled.map((level) => [level, isNumber(level) ? format(level, 3) : cut(level)]),
    jitter: 0.3 / levels.length,
  };
}

function frame(width, height, xScale, yScale, xTitle) {
  const left = 12 + 6.5 * Math.max(3, ...yScale.ticks.map(([, label]) => label.length));
  const [right, bottom] = [width - 12, height - 36];
  const x = (value, shift = 0) => left + (xScale.at(value) + shift) * (right - left);
  const y = (value) => bottom - yScale.at(value) * (bottom - 6);
  const svg = shape("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `Chart by ${xTitle}` });
  for (const [value, label] of yScale.ticks) {
    svg.append(shape("line", { class: "rule", x1: left, x2: right, y1: y(value), y2: y(value) }));
    svg.append(shape("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, label));
  }
  for (const [value, label] of xScale.ticks) {
    svg.append(shape("line", { class: "rule", x1: x(value), x2: x(value), y1: 6, y2: bottom }));
    svg.append(shape("text", { x: x(value), y: bottom + 14, "text-anchor": "middle" }, label));
  }
  const title = { x: (left + right) / 2, y: height - 5, "text-anchor": "middle", "font-weight": 600 };
  svg.append(shape("text", title, xTitle));
  return { svg, x, y };
}

// Points are {px, py, trial, x, y}. Hovering describes the nearest, and a click picks its trial.
function pointAt(svg, points, describe, pick) {
  const tip = document.getElementById("tip");
  const nearest = (event) => {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    let [found, least] = [null, 30 ** 2];
    for (const point of points) {
      const distance = (point.px - at.x) ** 2 + (point.py - at.y) ** 2;
      if (distance < least) [found, least] = [point, distance];
    }
    return found;
  };
  svg.onpointermove = (event) => {
    const point = nearest(event);
    tip.hidden = !point;
    if (!point) return;
    tip.textContent = describe(point);
    tip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20), 0)}px`;
    tip.style.top = `${event.clientY + 14}px`;
  };
  svg.onpointerleave = () => (tip.hidden = true);
  svg.onclick = (event) => {
    const point = pick && nearest(event);
    if (point) pick(point.trial);
  };
}

const spot = (point) => `${point.px.toFixed(1)} ${point.py.toFixed(1)}`;

// Each line is {trial, color, points: [{x, y}]}.
function lineChart(lines, log, describe) {
  const points = lines.flatMap((line) => line.points);
  const xScale = numberScale(points.map((point) => point.x), false, 6, true);
  const { svg, x, y } = frame(560, 360, xScale, numberScale(points.map((point) => point.y), log, 6), "step");
  const crowded = lines.length > 30;
  for (const point of points) [point.px, point.py] = [x(point.x), y(point.y)];
  for (const line of [...lines].reverse()) {
    const d = `M${line.points.map(spot).join("L")}h0`;
    const width = line.points.length === 1 ? 7 : crowded ? 1 : 1.7;
    const look = { stroke: line.color, "stroke-width": width, "stroke-opacity": crowded ? 0.5 : 1 };
    svg.append(shape("path", { class: "curve", "data-trial": line.trial, d, ...look }));
  }
  pointAt(svg, points, describe);
  return svg;
}

// Each point is {trial, x, y, color}, with no colour unless its trial is selected.
function scatterChart(points, name, log, describe, pick) {
  const xScale = settingScale(points.map((point) => point.x));
  const yScale = numberScale(points.map((point) => point.y), log, 5);
  const { svg, x, y } = frame(330, 210, xScale, yScale, name + (xScale.log ? " (log scale)" : ""));
  for (const point of points) {
    // Steps of the golden ratio spread trials with equal settings evenly, and alike on every redraw.
    const shift = (((point.trial * 0.618034 + 0.5) % 1) - 0.5) * (xScale.jitter ?? 0);
    [point.px, point.py] = [x(point.x, shift), y(point.y)];
  }
  // One path for each colour, as thousands of circles would make the page slow.
  const dotted = new Map([[undefined, ""]]);
  for (const point of points) dotted.set(point.color, `${dotted.get(point.color) ?? ""}M${spot(point)}h0`);
  for (const [color, d] of dotted) {
    const plain = { class: "others", "stroke-width": points.length > 200 ? 3.5 : 6, "stroke-opacity": 0.55 };
    svg.append(shape("path", { d, ...(color ? { stroke: color, "stroke-width": 8 } : plain) }));
  }
  pointAt(svg, points, describe, pick);
  return svg;
}
