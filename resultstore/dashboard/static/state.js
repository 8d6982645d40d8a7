// What the page shows, as the part of its URL after the #. Only what differs from these defaults is written.

/** @type {string[]} */
const NONE = [];
const DEFAULTS = {
  screen: "curves",
  experiment: NONE,
  pooled: false,
  archived: false,
  // The list of trials.
  metric: "",
  mode: "",
  scope: "",
  unfinished: "",
  columns: NONE,
  where: "",
  brushes: NONE,
  sort: "",
  descending: false,
  group: NONE,
  closed: false,
  toggled: NONE,
  hidden: false,
  except: NONE,
  all: 0,
  selected: NONE,
  colors: NONE,
  grids: NONE,
  limit: 100,
  alone: false,
  // Curves.
  search: "",
  x: "",
  logx: false,
  logy: false,
  smooth: 0,
  clip: false,
  band: "std",
  zoom: "",
  zoomed: "",
  charts: NONE,
  order: NONE,
  folded: NONE,
  // Compare.
  baseline: "",
  y: "",
  by: "",
  across: "",
  over: NONE,
  select: "",
  ignore: NONE,
  // Tables.
  table: "",
  sides: NONE,
  score: "",
  find: "",
  rows: "",
  only: "",
  rowsort: "",
  rowsdown: false,
  lines: 0,
  // The other screens.
  step: "",
  trial: "",
  tab: "",
  query: "",
  plot: "",
};

/** @typedef {typeof DEFAULTS} State */

/** @param {string} text @returns {State} */
export function parse(text) {
  const given = migrated(new URLSearchParams(text.replace(/^#/, "")));
  const values = Object.entries(DEFAULTS).map(([name, otherwise]) => {
    const value = given.get(name);
    if (value === null) return [name, otherwise];
    if (Array.isArray(otherwise)) return [name, given.getAll(name).filter((item) => item || name === "folded")];
    if (typeof otherwise === "number") return [name, Number(value) >= 0 ? Number(value) : otherwise];
    return [name, typeof otherwise === "boolean" ? value === "1" : value];
  });
  return Object.fromEntries(values);
}

/** Saved views and links of earlier releases spell the filter, added columns and charts' settings otherwise.
 * @param {URLSearchParams} given */
function migrated(given) {
  if (given.has("filter") && !given.has("where")) given.set("where", given.get("filter") ?? "");
  const columns = given.getAll("columns").map((one) => one.replace(/^(last|min|max|mean):(.*)/s, "result/$2:$1"));
  given.delete("columns");
  for (const column of columns) given.append("columns", column);
  const [large, logged] = [given.getAll("large"), given.getAll("logged")];
  const looks = (/** @type {string} */ title) => ({
    size: large.includes(title) ? "large" : undefined,
    log: logged.includes(title) ? given.get("logy") !== "1" : undefined,
  });
  lists(given.getAll("pinned")).forEach((keys, at) => given.append("charts", JSON.stringify([`own:${at + 1}`, { keys, ...looks(keys.join(", ")) }])));
  for (const title of new Set([...large, ...logged])) given.append("charts", JSON.stringify([`key:${title}`, looks(title)]));
  return given;
}

/** @param {State} state */
export function spell(state) {
  const made = new URLSearchParams();
  for (const [name, otherwise] of Object.entries(DEFAULTS)) {
    const value = state[/** @type {keyof State} */ (name)];
    if (Array.isArray(value)) value.forEach((item) => made.append(name, item));
    else if (value !== otherwise) made.set(name, value === true ? "1" : String(value));
  }
  return String(made).replaceAll("%2F", "/");
}

/** @param {string[]} list @param {string} item */
export function toggled(list, item) {
  return list.includes(item) ? list.filter((one) => one !== item) : [...list, item];
}

/** The items that are JSON lists. A link may have been cut short. @param {string[]} items @returns {any[][]} */
export function lists(items) {
  return items.flatMap((item) => {
    try {
      return [JSON.parse(item)].filter((list) => Array.isArray(list) && list.length);
    } catch {
      return [];
    }
  });
}

/** A list whose items are each a name and its value. @param {string[]} items @returns {Map<string, any>} */
export const entries = (items) => new Map(lists(items).map(([name, value]) => [String(name), value]));

/** @param {string[]} items @param {string} name @param {unknown} value Undefined takes the entry out. */
export function withEntry(items, name, value) {
  return [...entries(items).set(name, value)].filter((entry) => entry[1] !== undefined).map((entry) => JSON.stringify(entry));
}

/** For a set that is written as all or nothing, and its exceptions: those after some ids go in or out.
 * @param {boolean} all @param {string[]} exceptions @param {string[]} ids @param {boolean} inside */
export function excepting(all, exceptions, ids, inside) {
  const made = new Set(exceptions);
  for (const id of ids) made[inside === all ? "delete" : "add"](id);
  return [...made];
}
