// The page's own types. Those of "payloads" are generated from the server's, by scripts/page_types.py.

/** @import * as P from "payloads" */

/** @typedef {Omit<P.Report, "tables"> & {tables: P.TableViews, title: string, written: string}} Report */
/** @typedef {Float64Array | number[]} Numbers */
/** @typedef {{starts?: number[], ends?: number[], marks?: [number, string][], origin?: number | null}} Marks */
/** @typedef {Marks & {x: Numbers, y: Numbers, raw?: Numbers, low?: Numbers, high?: Numbers, steps?: Numbers}} Points */
/** @typedef {Points & {key: string, subject: number, notes: Record<string, number>}} Curve */
/**
 * The dashboard's source is its server, and the report's is the data in its file.
 * @typedef {Omit<import("./server.js").Server, "url" | "fetch" | "post" | "ask">} Source
 */

export {};
