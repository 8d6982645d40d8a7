"""The data of the Trial and SQL screens, which only the dashboard has."""

import datetime
import io
import logging
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import Connection

from resultstore.core.cells import from_cell, json_safe, to_cell
from resultstore.core.masking import Masker
from resultstore.core.text import printable, shortened
from resultstore.core.values import MAX_EXACT_INT
from resultstore.dashboard.payloads import Cell, cell
from resultstore.db import dialect
from resultstore.errors import LimitError
from resultstore.query import trial_details, trial_list, usersql
from resultstore.query.limited_sql import Limits, limited
from resultstore.query.secrets import masked_rows, masker_for
from resultstore.query.trial_details import Record
from resultstore.query.trials import config_values, last_values, tag_values
from resultstore.render import frames
from resultstore.render.rows import write_csv
from resultstore.storage import views

SQL_SECONDS, SQL_ROWS, SQL_BYTES = 10.0, 10_000, 32 * 2**20
_CSV_ROWS, _CSV_BYTES = 1_000_000, 128 * 2**20
_SQL_CELL = 20_000
_RESULT_VIEWS = ("metrics", "summaries", "histograms", "system")
_LINES = 2_000
_ATTEMPT = "attempt, status, started_at, ended_at, resume_from, host, pid, rank, job_id, git_commit, git_dirty"


def trial(conn: Connection, uid: str) -> dict[str, Any]:
    selection, row = trial_list.one_by_uid(conn, uid)
    whose = selection.experiments[row.experiment_id], row.name

    masker = masker_for(conn, selection.condition)

    def table(view: str, columns: str, rest: str = "") -> list[Record]:
        return plain([_masked(one, masker) for one in trial_details.records(conn, view, columns, whose, rest)])

    def tail(kind: str, record: Callable[[Any], Record]) -> dict[str, Any]:
        lines, earlier = trial_details.latest(conn, row.id, kind, _LINES)
        return {"lines": plain([_masked(record(line), masker) for line in lines]), "earlier": earlier}

    # The view has only keys with numbers, and no NaN.
    figures = {one["key"]: one for one in table("summaries", "key, min, max, mean, count, last_step")}
    nothing = dict.fromkeys(("min", "max", "mean", "count", "last_step"))
    history = table("param_history", "key, from_step, value, text, type", "ORDER BY from_step")
    return {
        "config": [(key, cell(values[row.id])) for key, values in config_values(selection).items()],
        "tags": {key: values[row.id] for key, values in tag_values(selection).items()},
        "history": [(one["key"], one["from_step"], one["text"] or one["value"]) for one in history],
        "results": [
            {"key": key, "last": cell(values[row.id]), **figures.get(printable(key), nothing)}
            for key, values in last_values(selection).items()
        ],
        "attempts": table("attempts", f"{_ATTEMPT}, cwd, command", "ORDER BY attempt"),
        "errors": table("errors", "attempt, step, logged_at, type, message, traceback", "ORDER BY logged_at"),
        "messages": tail("message", _message),
        "console": tail("console", lambda line: {"stream": line.type, "line": line.message}),
        "system": _system(trial_details.records(conn, "system", "key, logged_at, value", whose, "ORDER BY logged_at")),
    }


def sql(conn: Connection, query: str) -> dict[str, Any]:
    names, rows, more = _masked_rows(conn, query, Limits(SQL_SECONDS, SQL_ROWS, SQL_BYTES))
    return {"columns": names, "rows": [list(map(_value, row)) for row in rows], "more": more}


def sql_csv(conn: Connection, query: str) -> bytes:
    """What `resultstore sql --format csv` prints. It is whole, or refused."""
    names, rows, more = _masked_rows(conn, query, Limits(SQL_SECONDS, _CSV_ROWS, _CSV_BYTES))
    if more:
        raise LimitError(
            "The answer is too large to save from here. Run the query with `resultstore sql --format csv`."
        )
    write_csv(frames.of_rows(names, rows), text := io.StringIO(newline=""))
    return text.getvalue().encode(errors="backslashreplace")


def _masked_rows(conn: Connection, query: str, limits: Limits) -> tuple[list[str], list[tuple[Any, ...]], bool]:
    """Any column can hold a secret, unless the query reads only results."""
    known = set(map(str.lower, dialect.relation_names(conn)))
    read = {name.lower() for name, _ in usersql.names_in(query)} & known
    masker = None if all(name in _RESULT_VIEWS or name.endswith("_progress") for name in read) else masker_for(conn)
    names, rows, more = limited(conn, query, limits)
    return names, masked_rows(masker, names, rows) if masker else rows, more


def schema(conn: Connection, experiments: Sequence[str]) -> list[tuple[str, list[str]]]:
    """The public views with their columns, and the wide ones of some experiments."""
    listed = usersql.query(conn, "SELECT experiment, progress_view, trials_view FROM experiments")[1]
    wide = [name for experiment, *names in listed if experiment in experiments[:5] for name in names if name]
    quoted = {name: '"' + name.replace('"', '""') + '"' for name in (*views.definitions(conn), *wide)}
    return [(name, usersql.query(conn, f"SELECT * FROM {spelt} LIMIT 0")[0]) for name, spelt in quoted.items()]


def _masked(record: Record, masker: Masker) -> Record:
    """A row of one of the views."""
    masked = record | {name: masker.text(record[name]) for name in ("traceback", "message") if record.get(name)}
    if record.get("line"):
        masked["line"] = masker.lines([record["line"]])[0]
    if record.get("command"):
        masked["command"] = masker.command(record["command"])
    if record.get("from_step") is not None and record["type"] != "removed":
        stored = from_cell(record["value"], record["text"], record["type"])
        if (value := masker.value(stored, record["key"])) is not stored and value != stored:
            masked["text"] = to_cell(value).text
    return masked


def _message(row: Any) -> Record:
    at = datetime.datetime(1970, 1, 1) + datetime.timedelta(microseconds=row.logged_at)
    level = row.level and logging.getLevelName(row.level)
    return {"step": row.step, "logged_at": at, "level": level, "message": row.message}


def _system(samples: list[Record]) -> list[dict[str, Any]]:
    """Each key's values, by seconds since the first sample."""
    times = [datetime.datetime.fromisoformat(str(sample["logged_at"])) for sample in samples]
    found: dict[str, dict[str, Any]] = {}
    for sample, at in zip(samples, times, strict=True):
        line = found.setdefault(sample["key"], {"key": sample["key"], "x": [], "y": []})
        line["x"].append((at - times[0]).total_seconds())
        line["y"].append(json_safe(sample["value"]))
    return [found[key] for key in sorted(found)]


def plain(records: list[Record]) -> list[Record]:
    return [{name: _value(value) for name, value in record.items()} for record in records]


def _value(value: Any) -> Cell:
    if isinstance(value, bytes | memoryview):
        return f"<{len(value):,} bytes>"
    if isinstance(value, str):
        return printable(shortened(value, _SQL_CELL).replace("\r\n", "\n"), keep_lines=True)
    if type(value) is int and abs(value) > MAX_EXACT_INT:
        return str(value)
    return None if value is None else cell(value)
