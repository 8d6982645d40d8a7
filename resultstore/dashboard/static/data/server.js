// The dashboard's source: the routes under api/. Every URL is relative, so that a proxy can serve us from a folder.

/** @import * as P from "payloads" */
/** @import {Curve} from "./types.js" */

// Browsers open six connections, and the poll must not queue behind charts.
const CHARTS_AT_ONCE = 3;
const POLL_PATIENCE = 15_000;

export class RouteError extends Error {
  /** @param {string} message @param {number} status 0 if the server did not answer. */
  constructor(message, status) {
    super(message);
    this.status = status;
    /** The server, a proxy's way to it, or the store is away. */
    this.isOutage = status === 0 || status === 401 || status > 500;
  }
}

export class Server {
  #token = "";
  #free = CHARTS_AT_ONCE;
  /** @type {((value?: unknown) => void)[]} */
  #waiting = [];

  constructor() {
    // A proxy may serve the page as /proxy/6060, and relative URLs would then leave that folder.
    const folder = location.pathname.replace(/\/?$/, "/");
    history.replaceState(null, "", folder + location.search + location.hash);
    this.#token = new URLSearchParams(location.search).get("token") ?? "";
    // A notebook's frame may get no cookie. Elsewhere the token leaves the address, so that a link is safe to paste.
    if (!this.#token || window.top !== window) return;
    this.fetch(`session?${new URLSearchParams({ token: this.#token })}`).then(
      () => {
        this.#token = "";
        history.replaceState(null, "", folder + location.hash);
      },
      () => {},
    );
  }

  /** @param {string} route @param {Record<string, string>} [query] */
  url(route, query = {}) {
    const text = String(new URLSearchParams(this.#token ? { ...query, token: this.#token } : query));
    return `api/${route.startsWith("page/") ? "" : "v1/"}${route}${text && "?"}${text}`;
  }

  /** @param {string} url @param {RequestInit} [options] */
  async fetch(url, options) {
    const response = await fetch(url, options).catch(() => {
      throw new RouteError("The server does not answer.", 0);
    });
    if (response.ok) return response;
    const said = await response.json().catch(() => ({}));
    throw new RouteError(said.error ?? `The server failed (${response.status}). Its terminal may say why.`, response.status);
  }

  /** @param {string} route @param {object} asked */
  post(route, asked) {
    const headers = { "content-type": "application/json" };
    return this.fetch(this.url(route), { method: "POST", headers, body: JSON.stringify(asked) });
  }

  /** @param {string} route @param {object} [asked] @returns {Promise<any>} */
  async ask(route, asked = {}) {
    return (await this.post(route, asked)).json();
  }

  /** @returns {Promise<P.StoreState>} */
  async experiments() {
    return (await this.fetch(this.url("experiments"), { signal: AbortSignal.timeout(POLL_PATIENCE) })).json();
  }

  /** @param {P.View} asked @returns {Promise<P.Listing>} */
  listing(asked) {
    return this.ask("page/listing", asked);
  }

  /** @param {P.ListRows} asked @returns {Promise<P.Rows>} */
  rows(asked) {
    return this.ask("page/rows", asked);
  }

  /** @param {P.ListRows} asked @returns {Promise<P.Rows>} */
  points(asked) {
    return this.ask("page/points", asked);
  }

  /** @param {P.ListRows} asked @returns {Promise<P.Rows>} */
  sideBySide(asked) {
    return this.ask("page/side_by_side", asked);
  }

  /** @param {P.Range} asked @returns {Promise<string[]>} */
  members(asked) {
    return this.ask("page/members", asked);
  }

  /** @param {P.Chosen} asked @returns {Promise<P.Sweep[]>} */
  sweeps(asked) {
    return this.ask("page/sweeps", asked);
  }

  /** @param {P.Averaged} asked @returns {Promise<P.Seeds | null>} */
  seeds(asked) {
    return this.ask("seeds", asked);
  }

  /** @param {P.Compared} asked @returns {Promise<P.Comparison | null>} */
  comparison(asked) {
    return this.ask("comparison", asked);
  }

  /** @param {P.Weighed} asked @returns {Promise<P.Importances | null>} */
  importance(asked) {
    return this.ask("importance", asked);
  }

  /** @param {P.Brushed} asked @returns {Promise<P.Failures>} */
  failures(asked) {
    return this.ask("failures", asked);
  }

  /** @param {P.Scored} asked @returns {Promise<P.Details>} */
  trial(asked) {
    return this.ask("trial", asked);
  }

  /** @param {P.Stretch} asked @returns {Promise<P.Shelf[]>} */
  shelves(asked) {
    return this.ask("page/shelves", asked);
  }

  /** @param {P.OneKey} asked @returns {Promise<P.Histograms>} */
  histograms(asked) {
    return this.ask("histograms", asked);
  }

  /** @param {P.RowsWanted} asked @returns {Promise<P.TablePage>} */
  tableRows(asked) {
    return this.ask("page/table_rows", asked);
  }

  /** @param {P.Sides} asked @returns {Promise<P.Verdict[]>} */
  tableVerdicts(asked) {
    return this.ask("page/table_verdicts", asked);
  }

  /** @param {P.AtStep} asked @returns {Promise<P.Shown>} */
  media(asked) {
    return this.ask(asked.kind === "plain" ? "texts" : "media", asked);
  }

  /** @param {string} sha256 @param {string} type */
  address(sha256, type) {
    return this.url("content", { sha256, type });
  }

  /** @param {string} sha256 */
  async text(sha256) {
    return (await this.fetch(this.address(sha256, ""))).text();
  }

  /** @param {Required<P.Chart>} asked @returns {Promise<Curve[]>} */
  async curves(asked) {
    if (this.#free-- <= 0) await new Promise((resolve) => this.#waiting.push(resolve));
    try {
      return unpacked(await (await this.post("curves", asked)).arrayBuffer());
    } finally {
      this.#free++;
      this.#waiting.shift()?.();
    }
  }
}

/** @param {ArrayBuffer} buffer @returns {Curve[]} */
function unpacked(buffer) {
  let offset = 4 + new DataView(buffer).getUint32(0, true);
  const curves = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, offset - 4)));
  for (const curve of curves) {
    curve.notes = { ...curve };
    for (const part of curve.parts) {
      curve[part] = new Float64Array(buffer, offset, curve.points);
      offset += 8 * curve.points;
    }
  }
  return curves;
}
