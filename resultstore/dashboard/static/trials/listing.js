// What the source says of the list of trials, with what only the page decides: the colours, and what charts say of it.

import { colorOf, distinctColors } from "../charts/colors.js";
import { Lineup } from "../charts/lineup.js";
import { entries } from "../state.js";
import { counted } from "../text.js";

/** @import {Listing as Found} from "payloads" */
/** @import {State} from "../state.js" */

export class Listing {
  /** `last` itself, if nothing that it depends on has changed. @param {Found} found @param {State} state @param {Listing} [last] */
  static of(found, state, last) {
    const basis = JSON.stringify([state.colors, state.hidden, state.except, state.all, state.selected]);
    return last?.found === found && last.basis === basis ? last : new Listing(found, state, basis);
  }

  /** @param {Found} found @param {State} state @param {string} basis */
  constructor(found, state, basis) {
    const { subjects, wanted, running, grouped, left_out: leftOut, listed } = found;
    this.found = found;
    this.basis = basis;
    this.keys = found.catalog.keys;
    this.colors = distinctColors(subjects, new Map([...entries(state.colors)].filter(([, color]) => /^#[0-9a-f]{6}$/i.test(color))));
    const [except, selected] = [new Set(state.except), new Set(state.selected)];
    this.isShown = (/** @type {string} */ id) => except.has(id) === state.hidden;
    this.isSelected = (/** @type {{id: string, listed?: boolean, number?: number}} */ row) =>
      state.all ? Boolean(row.listed) && Number(row.number) <= state.all && !selected.has(row.id) : selected.has(row.id);
    const first = `the first ${(subjects.length - running).toLocaleString("en")}${running ? ` and ${running} running` : ""}`;
    const notes = [
      wanted > subjects.length ? `Only ${first} of ${wanted.toLocaleString("en")} listed ${grouped ? "groups" : "trials"}.` : "",
      leftOut ? `In no mean, as unfinished or run again: ${counted(leftOut, "trial")}.` : "",
    ];
    const tooMany = wanted > 0 && "These groups have too many trials to average. Filter the list, or group it more finely.";
    const absence = tooMany || (!listed ? "No trial matches the filter." : leftOut ? "No shown trial has finished." : "Every trial is hidden.");
    this.lineup = new Lineup(
      subjects.map((subject) => ({ ...subject, color: this.color(subject) })),
      notes,
      absence,
    );
  }

  /** @param {{line: string, color: number}} row */
  color({ line, color }) {
    return this.colors.get(line) ?? colorOf(color);
  }
}
