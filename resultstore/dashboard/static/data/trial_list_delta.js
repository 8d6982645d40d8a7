// A board brought up to date with the trials that have changed.

/** @import {Leaderboard, Changes} from "./types.js" */

/** @param {Leaderboard} old @param {Changes} changes @returns {Leaderboard} */
export function changed(old, { places, replaced, ...some }) {
  const gone = new Set(replaced);
  const kept = [...old.trials.id.keys()].filter((row) => !gone.has(old.trials.id[row]));
  /** For each new row, the old row that it was or, below 0, ~ its row among the changes. */
  const origins = new Array(kept.length + places.length);
  places.forEach((place, row) => (origins[place] = ~row));
  for (let [place, next] = [0, 0]; place < origins.length; place++) origins[place] ??= kept[next++];

  /** @template T @param {T[]} before @param {T[]} after */
  const merged = (before, after) => origins.map((row) => (row < 0 ? after[~row] : before[row]));
  const placeOf = new Map(origins.map((row, place) => [row, place]));
  const moved = (/** @type {number} */ row) => placeOf.get(row) ?? [];
  const experiments = [...new Set([...old.experiments, ...some.experiments])];
  const news = { ...some.trials, experiment: some.trials.experiment.map((place) => experiments.indexOf(some.experiments[place])) };
  const lists = Object.entries(old.trials).map(([name, list]) => [
    name,
    merged(/** @type {unknown[]} */ (list), news[/** @type {keyof Leaderboard["trials"]} */ (name)]),
  ]);
  /** @type {Leaderboard["trials"]} */
  const trials = Object.fromEntries(lists);
  const diverged = [...old.diverged, ...some.diverged.map(([row, key]) => /** @type {const} */ ([~row, key]))];
  return {
    ...old,
    ...some,
    experiments,
    trials: { ...trials, rank: trials.rank.map((rank, place) => rank && place + 1) },
    archived: [...old.archived, ...some.archived.map((row) => ~row)].flatMap(moved),
    diverged: diverged.flatMap(([row, key]) => (placeOf.has(row) ? [/** @type {[number, string]} */ ([moved(row), key])] : [])),
    columns: old.columns.map((column, at) => ({ ...column, values: merged(column.values, some.columns[at].values) })),
  };
}
