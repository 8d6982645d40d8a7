"""Commands that rank, compare and find trials, and explain failures."""

import dataclasses
import json
import shlex
from typing import Annotated, Any

import typer

from resultstore.cli import options
from resultstore.cli.app import complain
from resultstore.cli.options import Format
from resultstore.cli.output import print_frame, print_json, say, table_width
from resultstore.cli.stores import metric_names, open_store, snapshot_of, trial_names
from resultstore.core.text import as_text, printable, shortened
from resultstore.core.values import flatten
from resultstore.core.wording import listed
from resultstore.errors import InvalidValueError, warn
from resultstore.query.configs import described
from resultstore.query.diff import tables_of_both
from resultstore.query.failures import headline
from resultstore.query.selection import Selection, find_metric
from resultstore.query.trials import Columns, varying_keys
from resultstore.render.columns import Mean
from resultstore.render.fitting import Layout, fitted
from resultstore.render.rows import Plain
from resultstore.render.shortening import told_apart
from resultstore.render.status import telling_metrics
from resultstore.render.tables import Verbatim, render
from resultstore.scoring import rankings
from resultstore.scoring.defaults import rule_for, scope_notes
from resultstore.scoring.rankings import Best
from resultstore.storage.names import CONFIG_PREFIX, RESULT_PREFIX

_NAMED_TRIALS, _MOST_KEYS = 5, 15
_ADVICE = "Get everything with --wide or --format csv."


def best(
    metric: options.MetricArgument,
    mode: options.Mode,
    store: options.Store = None,
    scope: options.Scope = None,
    experiment: options.Experiments = None,
    where: options.Where = None,
    max_step: options.MaxStep = None,
    archived: options.Archived = False,
    format: options.OutputFormat = Format.table,
    wide: options.Wide = False,
) -> None:
    """Show the best trial, its config and its result."""
    width = table_width(format, wide)
    with snapshot_of(store) as now:
        selection = now.select(experiment, where, archived=archived)
        rule, key = rule_for(selection, metric, mode, scope, max_step), find_metric(selection, metric)
        for warning in rankings.lacking(selection, key, only_misspelt=True)[1]:
            warn(warning)
        found = rankings.best(selection, key, rule)
        omitted = _least_telling_keys(now.select(found.experiment), found, metric) if width else {}
    for note in scope_notes(metric, rule, scope):
        complain(f"note: {note}")
    fields = {field.name: getattr(found, field.name) for field in dataclasses.fields(found)}
    if fields.pop("diverged"):
        complain(f"note: {found.trial} diverged: a loss or {metric} ended in NaN or an infinity.")
    if format is Format.json:
        print_json([fields])
        return
    nested = {name: fields.pop(name) for name in ("config", "result")}
    flat = fields | flatten({name: values for name, values in nested.items() if values})
    if format is Format.csv:
        print_frame(Plain.of_rows(list(flat), [list(flat.values())]), format)
        return
    left_out = {key for keys in omitted.values() for key in keys}
    shown = {
        key: Verbatim(value) if key in fields and isinstance(value, str) else value
        for key, value in flat.items()
        if key not in left_out
    }
    if width:
        layout = Layout(["key"], ["best"], prose=["key", "best"], omitted=omitted, advice=_ADVICE)
        print(fitted(["key", "best"], [list(shown), list(shown.values())], width, layout))
    else:
        print(render(["", "best"], [(Verbatim(key), value) for key, value in shown.items()], whole=wide))


def _least_telling_keys(experiment: Selection, found: Best, metric: str) -> dict[str, list[str]]:
    """Of a config or a result that would fill screens, the keys that say least."""
    config, result = list(flatten(found.config)), list(found.result)
    varying, telling = set(varying_keys(experiment)) & set(config), [metric, *telling_metrics(experiment)]
    kept = [key for key in dict.fromkeys([*telling, *result]) if key in found.result][:_MOST_KEYS]
    same = [key for key in config if key not in varying] if len(config) > _MOST_KEYS and varying else []
    return {
        "Same in every trial": [CONFIG_PREFIX + key for key in same],
        "Not shown": [RESULT_PREFIX + key for key in result if key not in kept],
    }


def top(
    metric: options.MetricArgument,
    mode: options.Mode,
    n: Annotated[int, typer.Option("-n", "--n", help="How many rows.")] = 10,
    store: options.Store = None,
    scope: options.Scope = None,
    experiment: options.Experiments = None,
    where: options.Where = None,
    max_step: options.MaxStep = None,
    archived: options.Archived = False,
    over: options.Over = None,
    report: options.Report = None,
    report_at: options.ReportAt = "step",
    unfinished: options.Unfinished = False,
    format: options.OutputFormat = Format.table,
    columns: options.Columns = None,
    wide: options.Wide = False,
) -> None:
    """Rank trials, or configs across seeds."""
    with snapshot_of(store) as now:
        selection = now.select(experiment, where, archived=archived)
        rule = rule_for(selection, metric, mode, scope, max_step)
        found = rankings.top(selection, metric, rule, n, over, report, report_at, unfinished)
    for warning in found.warnings:
        warn(warning)
    shown, notes = dict(zip(*Plain.of_columns(found.columns), strict=True)), scope_notes(metric, rule, scope)
    notes += found.notes
    if over and format is Format.table:
        shown["note"] = list(map(Verbatim, shown["note"]))
    config = [name for name in shown if name.startswith(CONFIG_PREFIX)]
    if not over:
        scores = [name for name in list(shown)[3:] if name not in config]
        print_frame(Plain.of_columns(shown), format, columns, wide, Layout(asked=[*scores, "step"]))
    elif table_width(format, wide) and not columns:
        means, scores = _with_means(shown, metric)
        print_frame(means, format, layout=Layout(["experiment"], [*scores, "n"], [config], beneath="note"))
        say(printable(f"Scores are mean ± standard deviation over {', '.join(over)}. --wide adds intervals."))
    else:
        print_frame(Plain.of_columns(shown), format, columns, wide, Layout(prose=["note"]))
    if (count := len(shown["experiment"])) < found.ranked:
        notes.append(f"{count} of {found.ranked} {'configs' if over else 'trials'}. For all, add: -n {found.ranked}")
    for note in notes:
        (say if format is Format.table else complain)(note)


def _with_means(columns: Columns, metric: str) -> tuple[Plain, list[str]]:
    """Each mean with its deviation in one column, and the names of those columns."""
    # From `mean` to `missing`, each metric has four columns: its mean, its deviation and its interval.
    names, columns = list(columns), dict(columns)
    starts = range(names.index("mean"), names.index("missing"), 4)
    scores = ["mean" if metric in names else metric, *(names[at] for at in starts[1:])]
    for at in starts:
        pairs = zip(columns[names[at]], columns[names[at + 1]], strict=True)
        columns[names[at]] = [None if mean is None else Mean(mean, std) for mean, std in pairs]
    # The note names the seeds that `missing`, `failed` and `diverged` count.
    for name in ("missing", "failed", "diverged", *(names[at + part] for at in starts for part in (1, 2, 3))):
        del columns[name]
    return Plain([scores[0] if name == "mean" else name for name in columns], list(columns.values())), scores


def pareto(
    higher: Annotated[
        list[str] | None,
        typer.Option("--max", metavar="KEY", help="A key of which more is better.", autocompletion=metric_names),
    ] = None,
    lower: Annotated[
        list[str] | None,
        typer.Option("--min", metavar="KEY", help="A key of which less is better.", autocompletion=metric_names),
    ] = None,
    store: options.Store = None,
    scope: options.Scope = None,
    experiment: options.Experiments = None,
    where: options.Where = None,
    max_step: options.MaxStep = None,
    archived: options.Archived = False,
    format: options.OutputFormat = Format.table,
    columns: options.Columns = None,
    wide: options.Wide = False,
) -> None:
    """List the trials that no other beats on every objective.

    --max and --min may be repeated.
    """
    objectives = dict.fromkeys(higher or (), "max") | dict.fromkeys(lower or (), "min")
    if not objectives or {*(higher or ())} & {*(lower or ())}:
        raise InvalidValueError("Name each objective once, as in: resultstore pareto --max val/acc --min latency")
    frame = open_store(store).pareto(
        objectives, scope=scope, experiment=experiment, where=where, max_step=max_step, archived=archived
    )
    print_frame(frame, format, columns, wide, Layout(asked=list(frame.columns[2 : 2 + len(objectives)])))


def diff(
    a: Annotated[str, typer.Argument(help="A trial's name, or EXPERIMENT/TRIAL.", autocompletion=trial_names)],
    b: Annotated[str, typer.Argument(help="The trial to compare it with.", autocompletion=trial_names)],
    store: options.Store = None,
    experiment: options.Experiments = None,
    format: options.OutputFormat = Format.table,
    wide: options.Wide = False,
) -> None:
    """Show how two trials differ, in config and in metrics."""
    opened = open_store(store)
    frame = opened.diff(a, b, experiment)
    if format is not Format.table:
        print_frame(frame, format)
        return
    rows = [[key, *(_diff_cell(key, value) for value in row)] for key, *row in frame.itertuples(index=False)]
    if width := table_width(format, wide):
        print(_fitted_diff(list(frame.columns[1:]), rows, width))
    else:
        print(render(list(frame.columns), rows, whole=wide))
    with opened.snapshot() as now:
        shared = tables_of_both(now.select().conn, a, b, experiment)
    if shared:
        command = shlex.join(["resultstore", "compare-examples", a, b, shared[0], "COLUMN"])
        say(f"\nBoth have rows under {listed(shared)}. Compare those with: {command}")


def _diff_cell(key: str, value: Any) -> Any:
    """Config values in full, and None apart from a missing value, as either may be all that differs."""
    import pandas as pd

    return None if value is pd.NA else as_text(value) if value is None or key.startswith(CONFIG_PREFIX) else value


def _fitted_diff(trials: list[str], rows: list[list[Any]], width: int) -> str:
    differing, same = [], []
    for key, a, b in rows:
        if a == b and key not in ("status", "step") and not key.startswith(CONFIG_PREFIX):
            same.append(key)
        else:
            # Two long values may differ anywhere, and a few lines of each must show where.
            is_text = isinstance(a, str) and isinstance(b, str)
            differing.append([key, *(told_apart([a, b], width // 2) if is_text else (a, b))])
    names = ["key", *told_apart(trials, width // 2)]
    layout = Layout([], names, prose=names, omitted={"Same in both": same}, advice=_ADVICE)
    return fitted(names, list(zip(*differing, strict=True)), width, layout)


def find(
    config: Annotated[str, typer.Argument(help="""The whole config as JSON, such as '{"lr": 0.01}'.""")],
    store: options.Store = None,
    experiment: options.Experiments = None,
    where: options.Where = None,
    format: options.OutputFormat = Format.table,
    columns: options.Columns = None,
    wide: options.Wide = False,
) -> None:
    """List the trials that have exactly this config."""
    try:
        wanted = json.loads(config)
    except ValueError as error:
        raise InvalidValueError(f"""The config is not JSON ({error}). Write it as '{{"lr": 0.01}}'.""") from None
    found = open_store(store).find(wanted, experiment, where=where)
    rows = [(trial.experiment, trial.name, trial.status, trial.last_step, trial.logdir) for trial in found]
    frame = Plain.of_rows(["experiment", "trial", "status", "last_step", "logdir"], rows)
    print_frame(frame, format, columns, wide)


def errors(
    trial: Annotated[
        str | None, typer.Argument(help="Show this trial's tracebacks in full.", autocompletion=trial_names)
    ] = None,
    store: options.Store = None,
    experiment: options.Experiments = None,
    where: options.Where = None,
    group: Annotated[bool, typer.Option("--group", help="By cause, with the config values that they share.")] = False,
    format: options.OutputFormat = Format.table,
    columns: options.Columns = None,
    wide: options.Wide = False,
) -> None:
    """List failures."""
    frame = open_store(store).errors(trial, experiment, where=where, group=group)
    if format is not Format.table or columns:
        print_frame(frame, format, columns, wide, Layout(prose=["message", "traceback"]))
        return
    if group:
        causes = [_cause(cause, table_width(format, wide)) for cause in frame.to_dict("records")]
        say("\n\n".join(causes) or "No failures.")
        return
    layout = Layout(["experiment", "trial", "step", "type"], ["message"], prose=["message"])
    print_frame(frame.drop(columns="traceback"), format, wide=wide, layout=layout)
    for traceback in frame["traceback"].dropna() if trial else ():
        print(f"\n{printable(traceback.rstrip(), keep_lines=True)}")


def _cause(cause: dict[Any, Any], width: int | None) -> str:
    """A paragraph, as messages and configs are too long for a table's cells."""
    kind = cause["type"] if isinstance(cause["type"], str) else "Error"
    names = [printable(name) for name in cause["trials"][:_NAMED_TRIALS]]
    names = told_apart(names, width // 2 - 8) if width else names
    more = len(cause["trials"]) - _NAMED_TRIALS
    lines = [
        f"{cause['count']} x {kind}: {shortened(headline(cause['message']), 300)}",
        f"  experiment: {cause['experiment']}",
        f"  trials: {', '.join(names)}" + (f" and {more} more" if more > 0 else ""),
        f"  shared: {shortened(described(cause['shared']), 600) or 'no config value'}",
    ]
    return "\n".join(map(printable, lines))
