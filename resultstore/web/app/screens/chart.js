// One chart of the Curves screen. It asks for its lines while it is in view, and says what it left out.

import { Card } from "../charts/card.js";
import { colorOf } from "../charts/colors.js";
import { linePicture, lineRows } from "../charts/lines.js";
import { Resource } from "../data/resource.js";
import { counted } from "../text.js";

/** @import {App} from "../app.js" */
/** @import {Picture} from "../charts/card.js" */
/** @import {Chart, Curve} from "../data/types.js" */
/** @import {State} from "../state.js" */
/** @import {Listing, Subject} from "../trials/listing.js" */
/** @typedef {{asked: Chart, curves: Curve[], listing: Listing}} Answer */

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
    /** @type {Chart} */
    const question = {
      keys,
      subjects: listing.ids,
      x: app.report?.x ?? state.x,
      width: Math.ceil(Math.max(card.plot.clientWidth - 48, 1) / 20) * 20,
      range: zoomOf(state),
      log_x: state.logx,
      smooth: Math.min(state.smooth, 0.999),
      band: Object.hasOwn(BANDS, state.band) && (app.server || state.band !== "ci") ? state.band : "std",
    };
    const answer = this.#answer;
    // A new order of the same trials is no new question, or a running sweep would keep its charts busy.
    const subjects = listing.ids.map((ids) => ids.toSorted().join()).sort();
    answer.want({ ...question, subjects }, `${app.recoveries} ${listing.revisions}`, async () => ({ asked: question, listing, curves: await app.source.curves(question) }));
    const logY = state.logy !== state.logged.includes(card.title);
    const basis = [answer.value, answer.error, state.zoom, state.logx, logY, state.clip, listing.undrawn, listing.subjects.map(({ label, color }) => label + color).join()];
    if (basis.some((part, at) => part !== this.#madeFrom[at])) {
      this.#madeFrom = basis;
      this.#picture = answer.value ? this.#pictureOf(answer.value, listing, logY) : answer.error;
    }
    card.show(this.#picture, answer.busy);
  }

  /** @param {Answer} answer @param {Listing} listing @param {boolean} logY @returns {Picture | string} */
  #pictureOf({ asked, curves, listing: then }, listing, logY) {
    const { app, keys } = this;
    const axis = asked.x.replace(/^result\//, "");
    if (!curves.some((curve) => curve.x.length)) {
      return curves.length ? `No value of it was logged at a step that has ${axis}.` : `No drawn trial has this key. ${listing.undrawn}`;
    }
    const now = new Map(listing.ids.map((ids, place) => [ids.toSorted().join(), { place, ...listing.subjects[place] }]));
    const subjectOf = (/** @type {Curve} */ { subject }) => now.get(asked.subjects[subject].toSorted().join()) ?? { place: subject, ...then.subjects[subject] };
    const alone = asked.subjects.length === 1;
    const linesOf = (/** @type {Curve[]} */ some) =>
      some.map((curve) => {
        const [{ label, color, place }, key] = [subjectOf(curve), keys.indexOf(curve.key)];
        const look = !keys[1] ? {} : alone ? { label: curve.key, color: colorOf(key + 1) } : { label: `${label} · ${curve.key}`, dash: DASHES[key % DASHES.length] };
        return { ...curve, place, subject: label, label, color, ...look };
      }).sort((a, b) => a.place - b.place);
    const onZoom = (/** @type {number[] | null} */ range) => app.set({ zoom: range?.join() ?? "" });
    const options = { axis, time: asked.x === "time", logX: app.state.logx, logY, clip: app.state.clip, zoom: zoomOf(app.state), onZoom };
    return {
      ...linePicture(linesOf(curves), options),
      rows: async () => lineRows(linesOf(await app.source.curves({ ...asked, width: EVERY_POINT })), axis),
      notes: [
        keys[1] && !alone ? `${keys.map((key, at) => `${key}: ${DASH_NAMES[at % DASHES.length]}`).join("; ")}.` : "",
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
    const diverged = [...new Set(curves.filter((curve) => curve.diverged).map((curve) => subjectOf(curve).label))];
    if (grouped) yield `Means, ${BANDS[/** @type {keyof BANDS} */ (asked.band)]}.`;
    if (grouped && sum("uneven")) yield `A trial is missing from part of ${counted(sum("uneven"), "mean")}.`;
    if (asked.smooth) yield `Smoothed by ${asked.smooth}.`;
    if (diverged.length) yield `Diverged: ${diverged.slice(0, 2).map((name) => this.app.listing?.shorten(name, 160)).join(", ")}${diverged[2] ? ` and ${diverged.length - 2} more` : ""}.`;
    if (sum("not_finite")) yield `× marks ${counted(sum("not_finite"), "value")} with no finite number.`;
    if (sum("unplaced")) yield `No ${axis} for ${counted(sum("unplaced"), "value")}.`;
    if (lacking) yield `Not logged by ${counted(lacking, grouped ? "group" : "trial")}.`;
    if (!curves.some((curve) => curve.thinned)) return;
    if (this.app.server) yield "Thinned; spikes kept.";
    else yield grouped || asked.smooth ? "Rough, as it is computed from thinned curves." : "Thinned in this file; spikes kept.";
  }
}
