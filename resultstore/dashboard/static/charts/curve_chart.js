// One chart of the Curves screen. It asks for its lines while it is in view, and says what it left out.

import { Resource, unchanged } from "../data/resource.js";
import { Card } from "./card.js";
import { linePicture, lineRows } from "./lines.js";
import { axisName, chartModel, dashOf, namesOf, notesOn } from "./model.js";

/** @import {App} from "../app.js" */
/** @import {Chart} from "payloads" */
/** @import {Curve} from "../data/types.js" */
/** @import {Entry, Picture} from "./card.js" */
/** @import {Lineup} from "./lineup.js" */
/** @import {Model, Spec} from "./model.js" */
/** @typedef {{asked: Required<Chart>, curves: Curve[], lineup: Lineup, how: string}} Answer */
/** @typedef {{spec: Spec, lineup: Lineup, keyColors: Map<string, string>}} Content */

const EVERY_POINT = 1e9;
const [NAMED_LINES, DASHED_KEYS] = [12, 4];
const NOTES = JSON.parse(document.getElementById("notes")?.textContent ?? "{}");

export class CurveChart {
  /** @type {Resource<Answer>} */
  #answer = new Resource(() => this.#again(), { lasting: true });
  /** @type {Picture | string} */
  #picture = "";
  /** @type {unknown[]} */
  #madeFrom = [];
  #again = () => {};

  /** @param {App} app @param {string} title @param {(room: number) => string} [fitted] */
  constructor(app, title, fitted) {
    this.app = app;
    this.card = new Card(title, fitted);
    this.card.exposed = () => this.#again();
  }

  /** @param {Content} content */
  show(content) {
    this.#again = () => this.show(content);
    const { app, card } = this;
    const { spec, lineup, keyColors } = content;
    if (!app.listing || !card.visible || !card.node.isConnected) return card.show(this.#picture, true);
    if (!lineup.subjects.length) return card.show(lineup.absence);
    const model = chartModel(spec, app.state, app.listing.found.axes, app.report);
    const question = { ...model.question, width: Math.ceil(Math.max(card.plot.clientWidth - 48, 1) / 20) * 20 };
    const answer = this.#answer;
    answer.want({ ...question, lineup: lineup.identity }, `${app.recoveries} ${lineup.revision}`, () => this.#ask(question, lineup));
    const looks = [model, lineup.notes, [...keyColors], lineup.subjects.map(({ label, color }) => label + color)];
    const basis = [answer.value, answer.error, JSON.stringify(looks)];
    if (!unchanged(basis, this.#madeFrom)) {
      this.#madeFrom = basis;
      this.#picture = answer.value ? this.#pictureOf(answer.value, content, model) : answer.error;
    }
    card.show(this.#picture, answer.busy || app.found.busy);
  }

  /** Only for the lines that are new or have changed. @param {Omit<Required<Chart>, "subjects">} question @param {Lineup} lineup @returns {Promise<Answer>} */
  async #ask(question, lineup) {
    const [old, how] = [this.#answer.value, JSON.stringify([question, this.app.recoveries])];
    const stamps = (/** @type {Lineup} */ { identities, subjects }) => identities.map((identity, place) => `${identity} ${subjects[place].revision}`);
    const had = new Map(old?.how === how ? stamps(old.lineup).map((stamp, place) => [stamp, place]) : []);
    const [before, subjects] = [stamps(lineup).map((stamp) => had.get(stamp)), lineup.subjects.map(({ ids }) => ids)];
    const lacking = [...before.keys()].filter((place) => before[place] === undefined);
    const fresh = lacking.length ? await this.app.source.curves({ ...question, subjects: lacking.map((place) => subjects[place]) }) : [];
    const kept = Map.groupBy(old?.curves ?? [], ({ subject }) => subject);
    const curves = [
      ...before.flatMap((was, subject) => (kept.get(was ?? -1) ?? []).map((curve) => ({ ...curve, subject }))),
      ...fresh.map((curve) => ({ ...curve, subject: lacking[curve.subject] })),
    ];
    return { asked: { ...question, subjects }, curves, lineup, how };
  }

  /** @param {Answer} answer @param {Content} content @param {Model} model @returns {Picture | string} */
  #pictureOf({ asked, curves, lineup: then }, { lineup, keyColors }, model) {
    const { app } = this;
    const [axis, keys, count] = [axisName(asked.x), namesOf(asked), asked.subjects.length];
    const now = new Map(lineup.identities.map((identity, place) => [identity, { place, ...lineup.subjects[place] }]));
    const subjectOf = (/** @type {Curve} */ { subject }) => now.get(then.identities[subject]) ?? { place: subject, ...then.subjects[subject] };
    const nameOf = (/** @type {Curve} */ curve) => lineup.shorten(subjectOf(curve).label, 160);
    if (!curves.length) return ["No drawn trial has this key.", ...lineup.notes].join(" ");
    if (!curves.some((curve) => curve.x.length)) return [...notesOn(asked, curves, nameOf, NOTES), app.server && "Choose another x."].filter(Boolean).join(" ");
    // Dashes are harder to tell apart than colours, so past a few keys they go to the trials, if those are fewer.
    const byKey = keys.length > 1 && (count === 1 || (keys.length > DASHED_KEYS && count < keys.length));
    const linesOf = (/** @type {Curve[]} */ some) =>
      some
        .map((curve) => {
          const { label, line, color, place } = subjectOf(curve);
          const name = !keys[1] ? label : count === 1 ? curve.key : `${label} · ${curve.key}`;
          const look = byKey ? { color: keyColors.get(curve.key) ?? color, dash: dashOf(place) } : { color, dash: dashOf(keys.indexOf(curve.key)) };
          return { ...curve, place, subject: line, label: name, ...look };
        })
        .sort((a, b) => a.place - b.place);
    /** Where lines are many, the list of trials names their colours. @param {Entry[]} lines @returns {Entry[]} */
    function legend(lines) {
      if (model.legend !== undefined || !keys[1]) return model.legend ? lines : [];
      return byKey || lines.length <= NAMED_LINES ? lines : keys.map((label, at) => ({ label, color: "currentColor", dash: dashOf(at) }));
    }
    const onZoom = (/** @type {number[] | null} */ range) => app.set({ zoom: range?.join() ?? "", zoomed: range ? model.zoomed : "" });
    const { logY, clip, yRange, question } = model;
    const scales = { time: asked.x === "time", dated: asked.x === "clock", logX: question.log_x, logY, clip, yRange };
    const options = { axis, ...scales, zoom: asked.x === question.x ? question.range : asked.range, onZoom };
    const isRough = app.report && (asked.smooth || asked.subjects.some((ids) => ids[1])) && curves.some(({ notes }) => notes.thinned);
    /** @param {Curve[]} some @param {string} thinned @returns {Picture} */
    const picture = (some, thinned) => {
      const lines = linesOf(some);
      return {
        ...linePicture(lines, options),
        key: legend(lines),
        rows: async () => lineRows(linesOf(await app.source.curves({ ...asked, width: EVERY_POINT })), axis, asked.smooth),
        // At a file's own width, thinning loses nothing that it could show.
        forFile: async (width) => picture(await app.source.curves({ ...asked, width }), ""),
        notes: [
          asked.x === question.x ? model.axisNote : "",
          ...lineup.notes,
          ...notesOn(asked, some, nameOf, { ...NOTES, thinned }),
          this.#answer.error && "Not up to date.",
        ],
      };
    };
    return picture(curves, isRough ? "Rough, as it is computed from the means of stretches." : NOTES.thinned);
  }
}
