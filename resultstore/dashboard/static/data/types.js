// What a source gives. web/payload.py says the same, and explains the fields.

/** @typedef {number | string | null} Cell */
/** @typedef {{kind: string, name: string, basis: string, values: Cell[]}} Column */
/**
 * @typedef {object} Board
 * @property {string[]} experiments
 * @property {Record<string, number>} counts
 * @property {{metric: string, mode: string | null, scope: string, text: string} | null} ranking
 * @property {{id: string[], color: number[], name: string[], experiment: number[], status: string[],
 *   rank: Cell[], step: Cell[], started: number[], revision: number[]}} trials
 * @property {number[]} archived
 * @property {[number, string][]} diverged
 * @property {Column[]} columns
 * @property {[string, Cell][]} constants
 * @property {string[]} keys
 * @property {[string, number[]][]} axes
 * @property {string[]} omitted
 * @property {string} [version]
 */
/** @typedef {Omit<Board, "keys" | "axes" | "constants"> & {places: number[], replaced: string[]}} Changes */
/** @typedef {{over: string, config: string[], members: string[][], figures: [string, Cell[]][], note: string[]}} Seeds */
/** @typedef {{value: number | null, spread: number[], mark: string, about: string}} Entry */
/** @typedef {{columns: string[], rows: [string, Entry[]][], legend: string}} Table */
/**
 * @typedef {{by: string, across: string, over: string[], select: string, ignore: string[], tables: Table[], verdict: string[],
 *   notes: string[], problem: string}} Comparison
 */
/** @typedef {{bars: [string, number, number | null][], legend: string, notes: string[], problem: string}} Importances */
/** @typedef {{id: string, trial: string, text: number}} Failure */
/** @typedef {{experiment: string, type: string, message: string, shared: string, failures: Failure[]}} Cause */
/** @typedef {{causes: Cause[], texts: string[]}} Failures */
/** @typedef {{key: string, kind: string, trials: string[]}} MediaKey */
/**
 * @typedef {{step: number | null, kind: string, caption?: string | null, media_type?: string | null, size?: number | null,
 *   sha256?: string | null, path?: string | null, text?: string}} Item
 */
/** @typedef {{trials: string[], key: string, step: number | null}} AtStep */
/** @typedef {{steps: number[], trials: {id: string, items: Item[], more: number}[]}} Shown */
/** @typedef {{histograms: import("../charts/histograms.js").Histogram[], total: number}} Histograms */
/**
 * @typedef {object} Gallery
 * @property {MediaKey[]} keys
 * @property {Record<string, Record<string, {step: number | null, items: Item[], more: number}[]>>} steps
 * @property {Record<string, Record<string, Histograms>>} histograms
 * @property {Record<string, string>} contents
 * @property {string[]} notes
 */
/**
 * @typedef {object} Report
 * @property {{board: Board, seeds: Seeds | null, comparison: Comparison | null, importance: Importances | null}[]} parts
 * @property {Failures} failures
 * @property {string} x
 * @property {Record<string, Record<string, string>>} axes
 * @property {Record<string, Record<string, [number[], (number | string)[], number, number]>>} curves
 * @property {Gallery} media
 * @property {string[]} notes
 * @property {string} view
 * @property {string} title
 * @property {string} written
 */
/** @typedef {{name: string, trials: number, running: number, updated_at: number, version: string}} Experiment */
/** @typedef {{experiments: Experiment[], read_only: boolean, following: string | null}} Pulse */
/** @typedef {{experiment: string[], archived: boolean}} Chosen */
/** @typedef {Chosen & {metric: string | null, mode: string | null, scope: string, columns: string[]}} Ranked */
/** @typedef {Ranked & {trials: string[] | null}} Filtered */
/**
 * @typedef {object} Chart
 * @property {string[]} keys
 * @property {string[][]} subjects
 * @property {string} x
 * @property {number} width
 * @property {number[] | null} range
 * @property {boolean} log_x
 * @property {number} smooth
 * @property {string} band
 */
/** @typedef {Float64Array | number[]} Numbers */
/** @typedef {{x: Numbers, y: Numbers, raw?: Numbers, low?: Numbers, high?: Numbers}} Points Where x goes back, the line starts anew. */
/**
 * @typedef {Points & {key: string, subject: number, thinned: boolean, not_finite: number, diverged: number,
 *   unplaced: number, uneven: boolean}} Curve
 */
/** @typedef {Record<string, Cell>} Fields */
/** @typedef {{lines: Fields[], earlier: number}} Tail */
/**
 * @typedef {object} Details
 * @property {Record<string, string>} [tags] Whole, unlike the list's.
 * @property {[string, Cell][]} config
 * @property {[string, number, Cell][]} history
 * @property {Fields[]} results
 * @property {Fields[]} attempts
 * @property {Fields[]} errors
 * @property {Tail} messages
 * @property {Tail} console
 * @property {{key: string, x: number[], y: (number | string)[]}[]} system
 */
/**
 * The dashboard's source is its server, and the report's is the data in its file.
 * @typedef {object} Source
 * @property {() => Promise<Pulse>} experiments
 * @property {(asked: Ranked) => Promise<Board>} trials
 * @property {(asked: Ranked) => Promise<Seeds | null>} seeds
 * @property {(asked: Filtered) => Promise<Comparison | null>} comparison
 * @property {(asked: Filtered) => Promise<Importances | null>} importance
 * @property {(asked: Chart) => Promise<Curve[]>} curves
 * @property {(asked: Chosen) => Promise<Failures>} failures
 * @property {(id: string) => Promise<Details>} trial
 * @property {(asked: Chosen) => Promise<MediaKey[]>} mediaKeys
 * @property {(asked: AtStep, kind: string) => Promise<Shown>} media
 * @property {(asked: {id: string, key: string}) => Promise<Histograms>} histograms
 * @property {(sha256: string, type: string) => string} address Of stored bytes.
 * @property {(sha256: string) => Promise<string>} text
 */

export {};
