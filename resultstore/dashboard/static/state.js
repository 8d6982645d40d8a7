// What the page shows, as the part of its URL after the #. Only what differs from these defaults is written.

const DEFAULTS = {
  screen: "curves",
  experiment: "",
  pooled: false,
  archived: false,
  metric: "",
  mode: "",
  scope: "",
  unfinished: "",
  columns: /** @type {string[]} */ ([]),
  where: "",
  brushes: /** @type {string[]} */ ([]),
  sort: "",
  descending: false,
  group: /** @type {string[]} */ ([]),
  hidden: false,
  except: /** @type {string[]} */ ([]),
  limit: 100,
  wide: false,
  search: "",
  x: "",
  logx: false,
  logy: false,
  smooth: 0,
  clip: false,
  band: "std",
  zoom: "",
  zoomed: "",
  pinned: /** @type {string[]} */ ([]),
  large: /** @type {string[]} */ ([]),
  logged: /** @type {string[]} */ ([]),
  folded: /** @type {string[]} */ ([]),
  y: "",
  by: "",
  across: "",
  over: /** @type {string[]} */ ([]),
  select: "",
  ignore: /** @type {string[]} */ ([]),
  step: "",
  trial: "",
  query: "",
  plot: "",
};

/** @typedef {typeof DEFAULTS} State */

/** @param {string} text @returns {State} */
export function parse(text) {
  const given = new URLSearchParams(text.replace(/^#/, ""));
  const entries = Object.entries(DEFAULTS).map(([name, otherwise]) => {
    const value = given.get(name) ?? (name === "where" ? given.get("filter") : null);
    if (value === null) return [name, otherwise];
    if (Array.isArray(otherwise)) return [name, given.getAll(name)];
    if (typeof otherwise === "number") return [name, Number(value) >= 0 ? Number(value) : otherwise];
    return [name, typeof otherwise === "boolean" ? value === "1" : value];
  });
  return Object.fromEntries(entries);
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
