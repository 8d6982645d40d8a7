// The dashboard's source: the routes under api/. Every URL is relative, so that a proxy can serve us from a folder.

import { changed } from "./trial_list_delta.js";

/** @import {AtStep, Chart, Chosen, Compared, Comparison, Counting, Details, Failures, Filtered, Histograms, Importances, Matching, MediaKey, OneKey, Ranked, Seeds, Shown, StoreState, Sweep, Weighed} from "payloads" */
/** @import {Leaderboard, Curve} from "./types.js" */

// Browsers open six connections, and the poll must not queue behind charts.
const CHARTS_AT_ONCE = 3;
const POLL_PATIENCE = 15_000;

export class RouteError extends Error {
  /** @param {string} message @param {number} status 0 if the server did not answer. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export class Server {
  #token = "";
  #free = CHARTS_AT_ONCE;
  /** @type {((value?: unknown) => void)[]} */
  #waiting = [];
  /** @type {Leaderboard | undefined} */
  #board;

  constructor() {
    // A proxy may serve the page as /proxy/6060, and relative URLs would then leave that folder.
    const folder = location.pathname.replace(/\/?$/, "/");
    history.replaceState(null, "", folder + location.search + location.hash);
    this.#token = new URLSearchParams(location.search).get("token") ?? "";
    // A notebook's frame may get no cookie. Elsewhere the token leaves the address, so that a link is safe to paste.
    if (!this.#token || window.top !== window) return;
    history.replaceState(null, "", folder + location.hash);
    this.fetch(`session?${new URLSearchParams({ token: this.#token })}`).then(
      () => (this.#token = ""),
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

  /** @returns {Promise<StoreState>} */
  async experiments() {
    return (await this.fetch(this.url("experiments"), { signal: AbortSignal.timeout(POLL_PATIENCE) })).json();
  }

  /** @param {Ranked} asked @returns {Promise<Leaderboard>} */
  async trials(asked) {
    const old = this.#board;
    const answer = await this.ask("trials", { ...asked, since: old?.version });
    return (this.#board = old && answer.places ? changed(old, answer) : answer);
  }

  /** @param {Ranked} asked @returns {Promise<Matching>} */
  matching(asked) {
    return this.ask("page/matching", asked);
  }

  /** @param {Ranked} asked @returns {Promise<Counting>} */
  counting(asked) {
    return this.ask("page/counting", asked);
  }

  /** @param {Chosen} asked @returns {Promise<Sweep[]>} */
  sweeps(asked) {
    return this.ask("page/sweeps", asked);
  }

  /** @param {Filtered} asked @returns {Promise<Seeds | null>} */
  seeds(asked) {
    return this.ask("seeds", asked);
  }

  /** @param {Compared} asked @returns {Promise<Comparison | null>} */
  comparison(asked) {
    return this.ask("comparison", asked);
  }

  /** @param {Weighed} asked @returns {Promise<Importances | null>} */
  importance(asked) {
    return this.ask("importance", asked);
  }

  /** @param {Chosen} asked @returns {Promise<Failures>} */
  failures(asked) {
    return this.ask("failures", asked);
  }

  /** @param {string} id @returns {Promise<Details>} */
  trial(id) {
    return this.ask("trial", { id });
  }

  /** @param {Chosen} asked @returns {Promise<MediaKey[]>} */
  mediaKeys(asked) {
    return this.ask("media_keys", asked);
  }

  /** @param {AtStep} asked @param {string} kind @returns {Promise<Shown>} */
  media(asked, kind) {
    return this.ask(kind === "plain" ? "texts" : "media", asked);
  }

  /** @param {OneKey} asked @returns {Promise<Histograms>} */
  histograms(asked) {
    return this.ask("histograms", asked);
  }

  /** @param {string} sha256 @param {string} type */
  address(sha256, type) {
    return this.url("content", { sha256, type });
  }

  /** @param {string} sha256 */
  async text(sha256) {
    return (await this.fetch(this.address(sha256, ""))).text();
  }

  /** @param {Required<Chart>} asked @returns {Promise<Curve[]>} */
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
