// One chart of the Curves screen. It asks for its lines while it is in view, and says what it left out.

import { Card } from "../charts/card.js";
import { colorOf } from "../charts/colors.js";
import { linePicture, lineRows } from "../charts/lines.js";
import { axisName, chartModel, notesOn } from "../charts/model.js";
import { Resource } from "../data/resource.js";
import { counted } from "../text.js";

/** @import {App} from "../app.js" */
/** @import {Picture} from "../charts/card.js" */
/** @import {Chart} from "payloads" */
/** @import {Curve} from "../data/types.js" */
/** @import {Listing} from "../trials/listing.js" */
/** @import {Model} from "../charts/model.js" */
/** @typedef {{asked: Required<Chart>, curves: Curve[], listing: Listing, how: string}} Answer */

const DASHES = [[], [6, 3], [2, 3], [8, 3, 2, 3]];
const DASH_NAMES = ["solid", "dashed", "dotted", "dash-dot"];
const EVERY_POINT = 1e9;
const NOTES = JSON.parse(document.getElementById("notes")?.textContent ?? "{}");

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
    if (!listing.subjects.length)
      return card.show(listing.rows.length ? (listing.leftOut ? "No shown trial has finished." : "Every trial is hidden.") : "No trial matches the filter.");
    const model = chartModel(keys, state, listing.axes, app.report);
    const question = { ...model.question, width: Math.ceil(Math.max(card.plot.clientWidth - 48, 1) / 20) * 20 };
    const answer = this.#answer;
    answer.want({ ...question, lineup: listing.lineup }, `${app.recoveries} ${listing.revision}`, () => this.#ask(question, listing));
    const basis = [
      answer.value,
      answer.error,
      JSON.stringify(model),
      listing.undrawn,
      listing.leftOut,
      listing.subjects.map(({ label, color }) => label + color).join(),
    ];
    if (basis.some((part, at) => part !== this.#madeFrom[at])) {
      this.#madeFrom = basis;
      this.#picture = answer.value ? this.#pictureOf(answer.value, listing, model) : answer.error;
    }
    card.show(this.#picture, answer.busy);
  }

  /** Only for the lines that are new or have changed. @param {Omit<Required<Chart>, "subjects">} question @param {Listing} listing @returns {Promise<Answer>} */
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

  /** @param {Answer} answer @param {Listing} listing @param {Model} model @returns {Picture | string} */
  #pictureOf({ asked, curves, listing: then }, listing, model) {
    const { app, keys } = this;
    const axis = axisName(asked.x);
    const now = new Map(listing.identities.map((identity, place) => [identity, { place, ...listing.subjects[place] }]));
    const subjectOf = (/** @type {Curve} */ { subject }) => now.get(then.identities[subject]) ?? { place: subject, ...then.subjects[subject] };
    const nameOf = (/** @type {Curve} */ curve) => listing.shorten(subjectOf(curve).label, 160);
    if (!curves.length) return `No drawn trial has this key. ${listing.undrawn}`;
    if (!curves.some((curve) => curve.x.length))
      return [...notesOn(asked, curves, nameOf, NOTES), app.server && "Choose another x above."].filter(Boolean).join(" ");
    const alone = asked.subjects.length === 1;
    const linesOf = (/** @type {Curve[]} */ some) =>
      some
        .map((curve) => {
          const [{ label, color, place }, key] = [subjectOf(curve), keys.indexOf(curve.key)];
          const look = !keys[1]
            ? {}
            : alone
              ? { label: curve.key, color: colorOf(key + 1) }
              : { label: `${label} · ${curve.key}`, dash: DASHES[key % DASHES.length] };
          return { ...curve, place, subject: label, label, color, ...look };
        })
        .sort((a, b) => a.place - b.place);
    const onZoom = (/** @type {number[] | null} */ range) => app.set({ zoom: range?.join() ?? "", zoomed: range ? model.zoomed : "" });
    const options = { axis, time: asked.x === "time", logX: model.question.log_x, logY: model.logY, clip: model.clip, zoom: model.question.range, onZoom };
    const isRough = app.report && (asked.smooth || asked.subjects.some((ids) => ids[1])) && curves.some(({ notes }) => notes.thinned);
    /** @param {Curve[]} some @param {string} thinned @returns {Picture} */
    const picture = (some, thinned) => ({
      ...linePicture(linesOf(some), options),
      rows: async () => lineRows(linesOf(await app.source.curves({ ...asked, width: EVERY_POINT })), axis, asked.smooth),
      // At a file's own width, thinning loses nothing that it could show.
      forFile: async (width) => picture(await app.source.curves({ ...asked, width }), ""),
      notes: [
        keys[1] && !alone ? `${keys.map((key, at) => `${key}: ${DASH_NAMES[at % DASHES.length]}`).join("; ")}.` : "",
        asked.x === model.question.x ? model.axisNote : "",
        listing.undrawn,
        listing.leftOut ? `In no mean, as unfinished or run again: ${counted(listing.leftOut, "trial")}.` : "",
        ...notesOn(asked, some, nameOf, { ...NOTES, thinned }),
        this.#answer.error && "Not up to date.",
      ],
    });
    return picture(curves, isRough ? "Rough, as it is computed from the means of stretches." : NOTES.thinned);
  }
}
