// A chart draws with a pen, so that the same code fills a canvas and writes an SVG file.

import { FONT, printable } from "../text.js";

/** @typedef {{moveTo(x: number, y: number): void, lineTo(x: number, y: number): void}} Path */
/** @typedef {{color: string, width?: number, opacity?: number, dash?: number[]}} Ink Without a width, it fills. */
/** @typedef {{color: string, align?: "start" | "center" | "end", bold?: boolean, size?: number}} Type */
/** @typedef {{left: number, top: number, right: number, bottom: number}} Box */
/**
 * @typedef {object} Pen
 * @property {(ink: Ink, trace: (path: Path) => void) => void} draw
 * @property {(text: string, x: number, y: number, type: Type) => void} write
 * @property {(box: Box, inside: () => void) => void} clip
 */

/** @param {Path} path @param {number} x @param {number} y */
export function dot(path, x, y) {
  path.moveTo(x, y);
  path.lineTo(x + 0.1, y);
}

/** @param {Path} path @param {number[]} points Each x, then its y. */
export function through(path, ...points) {
  for (let at = 0; at < points.length; at += 2) path[at ? "lineTo" : "moveTo"](points[at], points[at + 1]);
}

/** @param {Path} path @param {Box} box */
export const rectangle = (path, { left, top, right, bottom }) => through(path, left, top, right, top, right, bottom, left, bottom, left, top);

/** Clears the canvas. @param {HTMLCanvasElement} canvas @param {number} width @param {number} height @returns {Pen} */
export function canvasPen(canvas, width, height, scale = devicePixelRatio) {
  [canvas.width, canvas.height] = [Math.round(width * scale), Math.round(height * scale)];
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(scale, scale);
  return {
    draw({ color, width, opacity = 1, dash = [] }, trace) {
      context.beginPath();
      trace(context);
      context.globalAlpha = opacity;
      context.fillStyle = context.strokeStyle = color;
      if (width === undefined) return context.fill();
      // A line of one device pixel takes a much quicker way through the browser.
      context.lineWidth = width || 1 / scale;
      context.lineCap = width && !dash.length ? "round" : "butt";
      context.lineJoin = "bevel";
      context.setLineDash(dash);
      context.stroke();
    },
    write(text, x, y, { color, align = "start", bold = false, size = 11 }) {
      Object.assign(context, { globalAlpha: 1, fillStyle: color, textAlign: align, font: `${bold ? 600 : 400} ${size}px ${FONT}` });
      context.fillText(printable(text), x, y);
    },
    clip({ left, top, right, bottom }, inside) {
      context.save();
      context.beginPath();
      context.rect(left, top, right - left, bottom - top);
      context.clip();
      inside();
      context.restore();
    },
  };
}

/** @param {number} width @param {number} height @returns {Pen & {text: () => string}} */
export function svgPen(width, height) {
  /** @param {string} tag @param {Record<string, string | number>} attributes */
  function shape(tag, attributes) {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
    return node;
  }
  const root = shape("svg", { width, height, viewBox: `0 0 ${width} ${height}`, "font-family": FONT });
  let parent = root;
  return {
    draw({ color, width, opacity = 1, dash = [] }, trace) {
      let d = "";
      const adding = (/** @type {string} */ verb) => (/** @type {number} */ x, /** @type {number} */ y) => {
        d += `${verb}${x.toFixed(2)} ${y.toFixed(2)}`;
      };
      trace({ moveTo: adding("M"), lineTo: adding("L") });
      const stroke = { fill: "none", stroke: color, "stroke-width": width || 1, "stroke-linejoin": "round", "stroke-linecap": dash.length ? "butt" : "round" };
      if (d)
        parent.append(shape("path", { d, opacity, ...(width === undefined ? { fill: color } : { ...stroke, "stroke-dasharray": dash.join() || "none" }) }));
    },
    write(text, x, y, { color, align = "start", bold = false, size = 11 }) {
      const look = { fill: color, "font-size": size, "font-weight": bold ? 600 : 400, "text-anchor": align.replace("center", "middle") };
      parent.appendChild(shape("text", { x, y, ...look })).textContent = printable(text);
    },
    clip({ left, top, right, bottom }, inside) {
      const size = { width: right - left, height: bottom - top };
      parent = root.appendChild(shape("svg", { x: left, y: top, ...size, viewBox: [left, top, size.width, size.height].join(" ") }));
      inside();
      parent = root;
    },
    text: () => new XMLSerializer().serializeToString(root),
  };
}
