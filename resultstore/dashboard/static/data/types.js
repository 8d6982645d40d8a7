// The page's own types. Those of "payloads" are generated from the server's, by scripts/page_types.py.

/** @import * as P from "payloads" */

/** @typedef {P.Leaderboard & {version?: string}} Leaderboard */
/** @typedef {Omit<Leaderboard, "keys" | "axes" | "constants" | "notes"> & {places: number[], replaced: string[]}} Changes */
/** @typedef {P.Report & {title: string, written: string}} Report */
/** @typedef {Float64Array | number[]} Numbers */
/** @typedef {{x: Numbers, y: Numbers, raw?: Numbers, low?: Numbers, high?: Numbers, starts?: number[], ends?: number[]}} Points */
/** @typedef {Points & {key: string, subject: number, notes: Record<string, number>}} Curve */
/**
 * The dashboard's source is its server, and the report's is the data in its file.
 * @typedef {Omit<import("./server.js").Server, "url" | "fetch" | "post" | "ask">} Source
 */

export {};
