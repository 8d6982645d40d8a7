// One chart of the Curves screen. It asks for its lines while it is in view, and says what it left out.

import { Card } from "../charts/card.js";
import { colorOf } from "../charts/colors.js";
import { linePicture, lineRows } from "../charts/lines.js";
import { Resource } from "../data/resource.js";
import { counted } from "../text.js";
import { axisName, axisOf } from "../trials/axes.js";

/** @import {App} from "../app.js" */
/** @import {Picture} from "../charts/card.js" */
/** @import {Chart, Curve} from "../data/types.js" */
/** @import {State} from "../state.js" */
/** @import {Listing, Subject} from "../trials/listing.js" */
/** @import {Axis} from "../trials/axes.js" */
/** @typedef {{asked: Chart, curves: Curve[], listing: Listing, how: string}} Answer */

const DASHES = [[], [6, 3], [2, 3], [8, 3, 2, 3]];
const DASH_NAMES = ["solid", "dashed", "dotted", "dash-dot"];
const EVERY_POINT = 1e9;
export const BANDS = { std: "± std", ci: "95% interval", range: "min to max" };

/** @param {State} state */
export function zoomOf({ zoom }) {
  const range = zoom.split(",").map(Number);
  return range.length === 2 && range.every(Number.isFinite) && range[0] < range[1] ? range : null;
}

export class CurveChart {
  /** @type {Resource<Answer>} */
  #answer = new Resource(() => this.show());
  /** @type {Picture | string} */
  #picture = "";
  /** @type {unknown[]} */
  #madeFrom = [];

  /** @param {App} app @param {string[]} keys @param {(room: number) => string} [fitted] */
  constructor(app, keys, fitted) {
    this.app = app;
    this.keys = keys;
    this.card = new Card(keys.join(", "), fitted);
    this.card.exposed = () => this.show();
  }

  show() {
    const { app, card, keys } = this;
    const { state, listing } = app;
    if (!listing || !card.visible || !card.node.isConnected) return card.show(this.#picture, true);
    if (!listing.subjects.length) return card.show(listing.rows.length ? "Every trial is hidden." : "No trial matches the filter.");
    const axis = axisOf(keys, listing, state.x, app.report);
    // A range means nothing along another axis.
    const zoom = axis.x === (state.zoomed || this.#commonX) ? zoomOf(state) : null;
    const question = {
      keys,
      x: axis.x,
      width: Math.ceil(Math.max(card.plot.clientWidth - 48, 1) / 20) * 20,
      range: zoom,
      log_x: state.logx,
      smooth: Math.min(state.smooth, 0.999),
      band: Object.hasOwn(BANDS, state.band) && (app.server || state.band !== "ci") ? state.band : "std",
    };
    const answer = this.#answer;
    answer.want({ ...question, lineup: listing.lineup }, `${app.recoveries} ${listing.revision}`, () => this.#ask(question, listing));
    const logY = state.logy !== state.logged.includes(card.title);
    const basis = [answer.value, answer.error, String(zoom), axis.note, state.logx, logY, state.clip, listing.undrawn, listing.subjects.map(({ label, color }) => label + color).join()];
    if (basis.some((part, at) => part !== this.#madeFrom[at])) {
      this.#madeFrom = basis;
      this.#picture = answer.value ? this.#pictureOf(answer.value, listing, logY, axis, zoom) : answer.error;
    }
    card.show(this.#picture, answer.busy);
  }

  get #commonX() {
    return (this.app.report ?? this.app.state).x || "step";
  }

  /** Only for the lines that are new or have changed. @param {Omit<Chart, "subjects">} question @param {Listing} listing @returns {Promise<Answer>} */
  async #ask(question, listing) {
    const [old, how] = [this.#answer.value, JSON.stringify([question, this.app.recoveries])];
    const stamps = (/** @type {Listing} */ { identities, revisions }) => identities.map((identity, place) => `${identity} ${revisions[place]}`);
    const had = new Map(old?.how === how ? stamps(old.listing).map((stamp, place) => [stamp, place]) : []);
    const before = stamps(listing).map((stamp) => had.get(stamp));
    const lacking = [...before.keys()].filter((place) => before[place] === undefined);
    const fresh = lacking.length ? await this.app.source.curves({ ...question, subjects: lacking.map((place) => listing.ids[place]) }) : [];
    const kept = Map.groupBy(old?.curves ?? [], ({ subject }) => subject);
    const curves = [
      ...before.flatMap((was, subject) => (kept.get(was ?? -1) ?? []).map((curve) => ({ ...curve, subject }))),
      ...fresh.map((curve) => ({ ...curve, subject: lacking[curve.subject] })),
    ];
    return { asked: { ...question, subjects: listing.ids }, curves, listing, how };
  }

  /** @param {Answer} answer @param {Listing} listing @param {boolean} logY @param {Axis} along @param {number[] | null} zoom @returns {Picture | string} */
  #pictureOf({ asked, curves, listing: then }, listing, logY, along, zoom) {
    const { app, keys } = this;
    const axis = axisName(asked.x);
    if (!curves.some((curve) => curve.x.length)) {
      const advice = app.server ? " Choose another x above." : "";
      return curves.length ? `No value of it was logged at a step that has ${axis}.${advice}` : `No drawn trial has this key. ${listing.undrawn}`;
    }
    const now = new Map(listing.identities.map((identity, place) => [identity, { place, ...listing.subjects[place] }]));
    const subjectOf = (/** @type {Curve} */ { subject }) => now.get(then.identities[subject]) ?? { place: subject, ...then.subjects[subject] };
    const alone = asked.subjects.length === 1;
    const linesOf = (/** @type {Curve[]} */ some) =>
      some.map((curve) => {
        const [{ label, color, place }, key] = [subjectOf(curve), keys.indexOf(curve.key)];
        const look = !keys[1] ? {} : alone ? { label: curve.key, color: colorOf(key + 1) } : { label: `${label} · ${curve.key}`, dash: DASHES[key % DASHES.length] };
        return { ...curve, place, subject: label, label, color, ...look };
      }).sort((a, b) => a.place - b.place);
    const onZoom = (/** @type {number[] | null} */ range) => app.set({ zoom: range?.join() ?? "", zoomed: range && asked.x !== this.#commonX ? asked.x : "" });
    const options = { axis, time: asked.x === "time", logX: app.state.logx, logY, clip: app.state.clip, zoom, onZoom };
    return {
      ...linePicture(linesOf(curves), options),
      rows: async () => lineRows(linesOf(await app.source.curves({ ...asked, width: EVERY_POINT })), axis),
      notes: [
        keys[1] && !alone ? `${keys.map((key, at) => `${key}: ${DASH_NAMES[at % DASHES.length]}`).join("; ")}.` : "",
        asked.x === along.x ? along.note : "",
        listing.undrawn,
        ...this.#caveats(asked, curves, subjectOf, axis),
        this.#answer.error && "Not up to date.",
      ],
    };
  }

  /** @param {Chart} asked @param {Curve[]} curves @param {(curve: Curve) => Subject} subjectOf @param {string} axis */
  *#caveats(asked, curves, subjectOf, axis) {
    const sum = (/** @type {"not_finite" | "unplaced" | "uneven"} */ part) => curves.reduce((total, curve) => total + Number(curve[part]), 0);
    const grouped = asked.subjects.some((ids) => ids[1]);
    const lacking = asked.subjects.length - new Set(curves.map(({ subject }) => subject)).size;
    const labels = (/** @type {Curve[]} */ some) => [...new Set(some.map((curve) => subjectOf(curve).label))];
    const named = (/** @type {string[]} */ names) => names.slice(0, 2).map((name) => this.app.listing?.shorten(name, 160)).join(", ") + (names[2] ? ` and ${names.length - 2} more` : "");
    const [diverged, undrawn] = [curves.filter((curve) => curve.diverged), curves.filter((curve) => curve.unplaced && !curve.x.length)].map(labels);
    if (grouped) yield `Means, ${BANDS[/** @type {keyof BANDS} */ (asked.band)]}.`;
    if (grouped && sum("uneven")) yield `A trial is missing from part of ${counted(sum("uneven"), "mean")}.`;
    if (asked.smooth) yield `Smoothed by ${asked.smooth}.`;
    if (diverged.length) yield `Diverged: ${named(diverged)}.`;
    if (sum("not_finite")) yield `× marks ${counted(sum("not_finite"), "value")} with no finite number.`;
    if (sum("unplaced")) yield `No ${axis} for ${counted(sum("unplaced"), "value")}${undrawn.length ? `, so not drawn: ${named(undrawn)}` : ""}.`;
    if (lacking) yield `Not logged by ${counted(lacking, grouped ? "group" : "trial")}.`;
    if (!curves.some((curve) => curve.thinned)) return;
    if (this.app.server) yield "Thinned; spikes kept.";
    else yield grouped || asked.smooth ? "Rough, as it is computed from thinned curves." : "Thinned in this file; spikes kept.";
  }
}
