// The lines that a chart draws for each key: trials, or groups' means.

import { compare, format, shortener } from "../text.js";
import { colorOf } from "./colors.js";

/** @import {Cell} from "payloads" */
/** @typedef {{label: string, line: string, color: string, ids: string[], revision: number}} Subject */

export class Lineup {
  /** @param {Subject[]} subjects @param {string[]} notes On what is not drawn. @param {string} absence Why there are none. */
  constructor(subjects, notes, absence) {
    this.subjects = subjects;
    this.notes = notes.filter(Boolean);
    this.absence = absence;
    this.shorten = shortener(subjects.map(({ label }) => label));
    /** For each subject, what names it whatever the order of its trials. */
    this.identities = subjects.map(({ ids }) => ids.toSorted().join());
    // A new order of the same trials is no new question, or a running sweep would keep its charts busy.
    this.identity = this.identities.toSorted().join(" ");
    this.revision = subjects.reduce((sum, { revision }) => sum + revision, 0);
  }

  /** One for each value of a field. A group is named and coloured without that value, so alike in every panel.
   * @param {string} name The field's. @param {Map<string, Cell>} values By trial. @param {boolean} grouped */
  panels(name, values, grouped) {
    const parts = this.subjects.flatMap((subject) =>
      [...Map.groupBy(subject.ids, (id) => values.get(id) ?? null)].map(([value, ids]) => {
        const rest = subject.label.split(", ").filter((part) => !part.startsWith(`${name}=`));
        return { value, subject: { ...subject, ids, label: grouped ? rest.join(", ") || "mean" : subject.label } };
      }),
    );
    const labels = [...new Set(parts.map(({ subject }) => subject.label))].sort(compare);
    const renamed = grouped && parts.some(({ subject }) => subject.label !== subject.line);
    if (renamed) for (const { subject } of parts) subject.color = colorOf(labels.indexOf(subject.label) + 1);
    return [...Map.groupBy(parts, ({ value }) => value)]
      .sort(([a], [b]) => compare(a, b))
      .map(([value, some]) => ({
        title: `${name}=${format(value ?? "(not set)", 6)}`,
        renamed,
        lineup: new Lineup(
          some.map(({ subject }) => subject),
          this.notes,
          this.absence,
        ),
      }));
  }
}
