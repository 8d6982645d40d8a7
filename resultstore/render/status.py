"""The status report: counts, a fairly truncated table of trials, and a table of errors."""

import numbers
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from resultstore.core import constants
from resultstore.core.text import printable
from resultstore.core.values import flatten, plain_value
from resultstore.query.overview import Overview, fair_shares, in_order, overview, row_limit
from resultstore.query.selection import Selection, as_names, find_metric
from resultstore.query.trials import Trial
from resultstore.render.fitting import Layout, fitted, paragraphs
from resultstore.render.tables import Verbatim, join_lines, line, render
from resultstore.scoring.defaults import by_interest, choose
from resultstore.storage.names import CONFIG_PREFIX, frame_columns

MetricColumns = Sequence[str] | Mapping[str, str] | None

DEFAULT_COLUMNS = {
    constants.EPISODE_REWARD_MEAN: "reward",
    constants.MEAN_ACCURACY: "acc",
    constants.MEAN_LOSS: "loss",
    constants.TIME_TOTAL_S: "total time (s)",
    constants.TIMESTEPS_TOTAL: "ts",
    constants.TRAINING_ITERATION: "iter",
}

_OWN_METRICS = 4
# Counters and what Ray Tune adds to every result, which say nothing of how training goes.
_BOOKKEEPING = frozenset(
    {"step", "pid", "timestamp", "time_this_iter_s", "episodes_total", "timesteps_this_iter", "warmup_time"}
    | {f"{counted}_since_restore" for counted in ("time", "timesteps", "iterations")}
)
_ERROR_WIDTH = 80


def stored_report(selection: Selection, metrics: MetricColumns, max_rows: int | None, fmt: str) -> str:
    if metrics is not None:
        named = metrics if isinstance(metrics, Mapping) else {key: key for key in as_names(metrics, "metric")}
        metrics = {find_metric(selection, key).name: heading for key, heading in named.items()}
    shown = overview(selection, max_rows, max_rows)
    progress = stored_progress_str(shown, metrics, fmt) or "Number of trials: 0"
    return status_report(progress, stored_errors_str(shown, fmt), fmt)


def memory_debug_str() -> str:
    """The report's line on this machine's memory."""
    memory = psutil.virtual_memory()
    used = memory.total - memory.available
    text = f"Memory usage on this node: {used / 2**30:.1f}/{memory.total / 2**30:.1f} GiB"
    if used > 0.9 * memory.total:
        text += ": ***LOW MEMORY*** trials may be killed. Run fewer at once, or use smaller batches."
    return text


def headings_of(columns: Sequence[str] | Mapping[str, str]) -> dict[str, str]:
    """Each metric's heading, which is its key unless another is given."""
    if isinstance(columns, Mapping):
        return dict(columns)
    return {key: key for key in ([columns] if isinstance(columns, str) else columns)}


def status_report(progress: str, errors: str, fmt: str, sys_info: Iterable[object] = ()) -> str:
    heading = [
        "== Status ==",
        memory_debug_str(),
        *(text for info in sys_info for text in str(info).splitlines()),
    ]
    return join_lines([*(line(text, fmt) for text in heading), progress, errors], fmt)


def trial_progress_str(
    trials: Iterable[Any],
    metric_columns: MetricColumns = None,
    fmt: str = "psql",
    max_rows: int | None = None,
) -> str:
    """The report from `Result logdir` through the table of trials; "" for no trials."""
    trials = list(trials)
    by_status = defaultdict(list)
    for trial in trials:
        by_status[str(trial.status)].append(trial)
    counts = in_order({status: len(alike) for status, alike in by_status.items()})
    shown = []
    for status, share in fair_shares(counts, max_rows).items():
        oldest_first = sorted(by_status[status], key=lambda trial: trial.start_time or 0)
        shown += oldest_first[len(oldest_first) - share :]
    diverged = sum(isinstance(trial, Trial) and trial.diverged for trial in trials)
    return _progress(counts, diverged, shown, trials, metric_columns, fmt, _several_experiments(trials))


def trial_errors_str(trials: Iterable[Any], fmt: str = "psql", max_rows: int | None = None) -> str:
    """The report's table of the trials that have failed; "" for none."""
    trials = list(trials)
    failed = [trial for trial in trials if trial.error_file or (isinstance(trial, Trial) and trial.num_failures)]
    return _errors(len(failed), failed[: row_limit(max_rows)], fmt, _several_experiments(trials))


def stored_progress_str(overview: Overview, metric_columns: MetricColumns, fmt: str) -> str:
    shown = list(overview.shown.values())
    table = _progress(
        overview.counts, overview.num_diverged, shown, shown, metric_columns, fmt, overview.several_experiments
    )
    return join_lines([*(line(str(sweep), fmt) for sweep in overview.sweeps), table], fmt)


def stored_errors_str(overview: Overview, fmt: str) -> str:
    return _errors(overview.num_failed, overview.failed, fmt, overview.several_experiments)


def status_of(trial: Any) -> str:
    return f"{trial.status} (archived)" if isinstance(trial, Trial) and trial.archived else str(trial.status)


def telling_metrics(selection: Selection) -> list[str]:
    """The numeric keys that say how training goes, beginning with each experiment's default for a ranking."""
    each = [selection.whole(id) for id in list(selection.experiments)[:_OWN_METRICS]]
    chosen = [choice.metric for one in each if (choice := choose(one, None, None))]
    keys = dict.fromkeys([*chosen, *by_interest(selection)])
    return [key for key in keys if key not in _BOOKKEEPING]


def in_turns(metrics: Sequence[str], config: Sequence[str]) -> list[Sequence[str]]:
    """Two config keys get room for each metric."""
    return [metrics, config[::2], config[1::2]]


def fitted_report(overview: Overview, metrics: Sequence[str], asked: bool, width: int) -> str:
    """The report for a terminal. `metrics` are those that the user `asked` for, or the telling ones."""
    shown, qualified = list(overview.shown.values()), overview.several_experiments
    heading = [
        "== Status ==",
        memory_debug_str(),
        *map(str, overview.sweeps),
        *(_summary(overview.counts, overview.num_diverged, shown, shown) or ["Number of trials: 0"]),
    ]
    parts = [paragraphs("\n".join(map(printable, heading)), width)]
    if shown:
        keys = sorted({key for trial in shown for key in trial.evaluated_params})
        rows = [_config_values(trial, {}, keys) for trial in shown]
        config = {CONFIG_PREFIX + key: [row[at] for row in rows] for at, key in enumerate(keys)}
        named = frame_columns(metrics, {*config, "loc"})
        columns: dict[str, list[Any]] = {
            "trial": [_name(trial, qualified) for trial in shown],
            "status": list(map(status_of, shown)),
            **({"loc": [trial.location for trial in shown]} if any(trial.location for trial in shown) else {}),
            "step": [trial.last_step for trial in shown],
            **config,
            **{name: [trial.last_result.get(key) for trial in shown] for key, name in named.items()},
        }
        scores = list(named.values())
        advice = "Choose metrics with --metric, or list everything with `resultstore trials`."
        layout = Layout(
            ["trial", "status"], ["step", *(scores if asked else ())], in_turns(scores, list(config)), advice=advice
        )
        parts.append(fitted(list(columns), list(columns.values()), width, layout))
    if failed := overview.failed:
        columns = {
            "trial": [_name(trial, qualified) for trial in failed],
            "failures": [trial.num_failures for trial in failed],
            "error": [trial.error for trial in failed],
        }
        layout = Layout(["trial", "failures"], ["error"], prose=["error"], advice="`resultstore errors` has more.")
        parts.append("\n".join(_error_summary(overview.num_failed, failed)))
        parts.append(fitted(list(columns), list(columns.values()), width, layout))
    return "\n\n".join(parts)


def _several_experiments(trials: Sequence[Any]) -> bool:
    return len({trial.experiment for trial in trials if isinstance(trial, Trial)}) > 1


def _name(trial: Any, qualified: bool) -> str:
    return f"{trial.experiment}/{trial}" if qualified and isinstance(trial, Trial) else str(trial)


def _path(trial: Any, path: Any) -> str | None:
    """A stored path is absolute, and reads better from the working directory when it lies within."""
    if path and isinstance(trial, Trial) and Path.cwd() in Path(path).parents:
        return os.path.relpath(str(path))
    return str(path) if path else None


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def _summary(counts: dict[str, int], diverged: int, shown: Sequence[Any], located: Sequence[Any]) -> list[str]:
    total = sum(counts.values())
    if not total:
        return []
    folders = sorted({folder for trial in located if (folder := _path(trial, trial.local_dir))})
    lines = [f"Result logdir: {folder}" for folder in folders]
    lines.append(f"Number of trials: {total} ({_counted(counts)})" + (f", {diverged} diverged" if diverged else ""))
    if len(shown) < total:
        hidden = dict(counts)
        for trial in shown:
            hidden[str(trial.status)] -= 1
        lines.append(
            f"Table truncated to {len(shown)} rows. {total - len(shown)} trials ({_counted(hidden)}) not shown."
        )
    return lines


def _progress(
    counts: dict[str, int],
    diverged: int,
    shown: Sequence[Any],
    located: Sequence[Any],
    asked: MetricColumns,
    fmt: str,
    qualified: bool,
) -> str:
    if not (lines := _summary(counts, diverged, shown, located)):
        return ""
    results = list(map(_last_values, shown))
    varying = sorted({key for trial in shown for key in trial.evaluated_params or ()}, key=str)
    metrics = _metric_headings(asked, results)
    rows = [
        [
            *(_name(trial, qualified), status_of(trial), str(trial.location or "")),
            *_config_values(trial, result, varying),
            *(result.get(key) for key in metrics),
        ]
        for trial, result in zip(shown, results, strict=True)
    ]
    headings = ["Trial name", "status", "loc", *map(str, varying), *metrics.values()]
    return join_lines([*(line(text, fmt) for text in lines), render(headings, rows, fmt)], fmt)


def _last_values(trial: Any) -> dict[str, Any]:
    if isinstance(trial, Trial):
        return {"step": trial.last_step, **trial.last_result}
    return _flat(trial.last_result or {})


def _config_values(trial: Any, result: Mapping[str, Any], keys: Sequence[str]) -> list[Any]:
    """A stored trial also shows its value of a key that varies only in another experiment."""
    if isinstance(trial, Trial):
        config, result = flatten(trial.config), {}
    else:
        config = trial.evaluated_params or {}
    values = {key: result.get(f"config/{key}", config.get(key)) for key in keys}
    return ["None" if value is None and key in config else value for key, value in values.items()]


def _flat(mapping: Mapping[Any, Any], prefix: str = "", depth: int = 0) -> dict[str, Any]:
    """Every value by its path, mappings too. A tensor of one element becomes its number."""
    flat: dict[str, Any] = {}
    for key, value in mapping.items():
        flat[f"{prefix}{key}"] = plain_value(value) if hasattr(value, "shape") else value
        if isinstance(value, Mapping) and depth < 16 and value is not mapping:
            for path, inner in _flat(value, f"{prefix}{key}/", depth + 1).items():
                flat.setdefault(path, inner)
    return flat


def _metric_headings(asked: MetricColumns, results: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    logged = {key: value for result in results for key, value in result.items() if value is not None}
    if asked is None:
        headings = dict(DEFAULT_COLUMNS)
        if not logged.keys() & list(DEFAULT_COLUMNS)[:3]:
            own = [
                key
                for key, value in logged.items()
                if isinstance(value, numbers.Real) and not isinstance(value, bool)
                if key not in DEFAULT_COLUMNS and key not in _BOOKKEEPING and not key.startswith("config/")
            ]
            headings = {key: key for key in own[:_OWN_METRICS]} | headings
        if constants.TRAINING_ITERATION not in logged:
            headings["step"] = "step"
    else:
        headings = headings_of(asked)
    return {key: str(heading) for key, heading in headings.items() if key in logged}


def _error_summary(total: int, listed: Sequence[Any]) -> list[str]:
    lines = [f"Number of errored trials: {total}"]
    if len(listed) < total:
        lines.append(f"Table truncated to {len(listed)} rows ({total - len(listed)} overflow)")
    return lines


def _errors(total: int, listed: Sequence[Any], fmt: str, qualified: bool) -> str:
    if not total:
        return ""
    headings = ["Trial name", "# failures", "error file"]
    rows = [[_name(t, qualified), t.num_failures, Verbatim(_path(t, t.error_file) or "")] for t in listed]
    if any(isinstance(trial, Trial) for trial in listed):
        headings.append("error")
        for row, trial in zip(rows, listed, strict=True):
            row.append(_error_cell(trial.error or "") if isinstance(trial, Trial) else None)
    return join_lines([*_error_summary(total, listed), render(headings, rows, fmt)], fmt)


def _error_cell(error: str) -> Verbatim:
    """Cut at the end, unlike a name: a message says most at its start."""
    text = printable(error[: 10 * _ERROR_WIDTH])
    return Verbatim(text if len(text) <= _ERROR_WIDTH else f"{text[: _ERROR_WIDTH - 3]}...")
