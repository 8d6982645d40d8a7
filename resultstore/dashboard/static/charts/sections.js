// Which charts the Curves screen has, in what sections and order.

import { hasWords } from "../text.js";
import { plainSpec, specsOf } from "./model.js";

/** @import {State} from "../state.js" */
/** @import {Spec} from "./model.js" */
/** @typedef {{name: string, label: string, specs: Spec[], folded: boolean}} Section */

// No key's prefix has a slash after its first character.
export const [OWN, BOOKKEEPING] = ["your/charts", "book/keeping"];

/** The keys that hold every word or, with none, that the search matches as a regular expression.
 * @param {string[]} keys @param {string} search */
export function searched(keys, search) {
  const found = keys.filter(hasWords(search));
  try {
    const pattern = new RegExp(search, "i");
    return found.length ? found : keys.filter((key) => pattern.test(key));
  } catch {
    return found;
  }
}

/** Keys that came while the page was open get sections after the others, so that no chart that is being watched moves.
 * @param {string[][]} arrivals The keys, in the batches in which they came. @param {Set<string>} bookkeeping @param {State} state
 * @returns {{sections: Section[], hidden: Spec[]}} */
export function sectionsOf(arrivals, bookkeeping, state) {
  const [specs, wanted] = [specsOf(state), new Set(searched(arrivals.flat(), state.search))];
  const specOf = (/** @type {string} */ key) => specs.get(`key:${key}`) ?? plainSpec(`key:${key}`);
  // With nothing else to show, or when they are searched for, they are like any key.
  const apart = state.search || [...wanted].every((key) => bookkeeping.has(key)) ? new Set() : bookkeeping;
  const made = [{ name: OWN, label: "your charts", specs: [...specs.values()].filter(({ id }) => id.startsWith("own:")) }];
  const known = new Set();
  arrivals.forEach((keys, batch) => {
    const shown = keys.filter((key) => wanted.has(key) && !apart.has(key));
    for (const [prefix, some] of Map.groupBy(shown, (key) => key.match(/^(.+?)\//)?.[1] ?? "")) {
      const [label, isLate] = [prefix || "no prefix", known.has(prefix)];
      known.add(prefix);
      made.push({ name: isLate ? `${prefix}/new/${batch}` : prefix, label: isLate ? `${label}, new` : label, specs: some.map(specOf) });
    }
  });
  made.push({ name: BOOKKEEPING, label: "bookkeeping", specs: [...wanted].filter((key) => apart.has(key)).map(specOf) });
  const places = new Map(state.order.map((id, place) => [id, place]));
  const placeOf = (/** @type {Spec} */ { id }) => places.get(id) ?? places.size;
  const sections = made.map(({ name, label, specs: all }) => ({
    name,
    label,
    specs: all.filter(({ hidden }) => !hidden).sort((a, b) => placeOf(a) - placeOf(b)),
    folded: state.folded.includes(name) !== (name === BOOKKEEPING),
  }));
  return { sections: sections.filter((section) => section.specs.length), hidden: made.flatMap((section) => section.specs.filter(({ hidden }) => hidden)) };
}
