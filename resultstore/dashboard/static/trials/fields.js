// Everything that trials can be sorted, filtered, grouped or plotted by.

/** @import {Cell} from "payloads" */
/** @import {Leaderboard} from "../data/types.js" */
/**
 * @typedef {object} Field
 * @property {string} id Its path and, for a result, its basis.
 * @property {string} kind `trial`, `config`, `tag` or `result`.
 * @property {string} name
 * @property {string} basis
 * @property {Cell[]} values By row. null is missing.
 */

/** @param {{kind: string, name: string}} field */
export const pathOf = ({ kind, name }) => `${kind}/${name}`;

/** @param {Field} field */
export const titleOf = ({ name, basis }) => (basis ? `${name} (${basis})` : name);

/** A tag that sets a key's x axis or direction, and says nothing of its trial. @param {Field} field */
export const isDefinition = ({ kind, name }) => kind === "tag" && /^(axis|goal)\//.test(name);

/** A tag with no value, as W&B's are: its name is all that it says. @param {Field} field @param {number} row */
export const isBare = ({ kind, values }, row) => kind === "tag" && values[row] === "";

/** @param {Leaderboard} board @returns {Field[]} */
export function fieldsOf({ trials, experiments, columns }) {
  const own = {
    name: trials.name,
    status: trials.status,
    experiment: trials.experiment.map((place) => experiments[place]),
    rank: trials.rank,
    step: trials.step,
    started: trials.started,
  };
  const all = [...Object.entries(own).map(([name, values]) => ({ kind: "trial", name, basis: "", values })), ...columns];
  return all.map((field) => ({ ...field, id: pathOf(field) + (field.basis && `:${field.basis}`) }));
}
