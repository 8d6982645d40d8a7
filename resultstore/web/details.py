"""The data of the Trial, Media and SQL screens, which only the dashboard has."""

import datetime
import json
import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sqlalchemy import Connection

from resultstore.core.cells import json_safe
from resultstore.core.text import printable, shortened
from resultstore.core.values import MAX_EXACT_INT
from resultstore.query import usersql
from resultstore.query.browsing import details, roster
from resultstore.query.browsing.details import Named, Record
from resultstore.query.browsing.limits import limited
from resultstore.query.selection import Selection
from resultstore.query.trials import config_values, last_values
from resultstore.storage import views
from resultstore.web.payload import Cell, cell

SQL_SECONDS, SQL_ROWS = 10.0, 10_000
_SQL_CELL = 20_000
_LINES, _HISTOGRAMS, _ITEMS = 2_000, 120, 64
_ATTEMPT = "attempt, status, started_at, ended_at, resume_from, host, pid, rank, job_id, git_commit, git_dirty"


def trial(conn: Connection, uid: str) -> dict[str, Any]:
    selection, row = roster.one_by_uid(conn, uid)
    whose = selection.experiments[row.experiment_id], row.name

    def table(view: str, columns: str, rest: str = "") -> list[Record]:
        return _plain(details.records(conn, view, columns, whose, rest))

    def tail(kind: str, record: Callable[[Any], Record]) -> dict[str, Any]:
        lines, earlier = details.latest(conn, row.id, kind, _LINES)
        return {"lines": _plain(list(map(record, lines))), "earlier": earlier}

    # The view has only keys with numbers, and no NaN.
    figures = {one["key"]: one for one in table("summaries", "key, min, max, mean, count, last_step")}
    nothing = dict.fromkeys(("min", "max", "mean", "count", "last_step"))
    history = table("param_history", "key, from_step, value, text", "ORDER BY from_step")
    return {
        "config": [(key, cell(values[row.id])) for key, values in config_values(selection).items()],
        "history": [(one["key"], one["from_step"], one["text"] or one["value"]) for one in history],
        "results": [
            {"key": key, "last": cell(values[row.id]), **figures.get(printable(key), nothing)}
            for key, values in last_values(selection).items()
        ],
        "attempts": table("attempts", f"{_ATTEMPT}, cwd, command", "ORDER BY attempt"),
        "errors": table("errors", "attempt, step, logged_at, type, message, traceback", "ORDER BY logged_at"),
        "messages": tail("message", _message),
        "console": tail("console", lambda line: {"stream": line.type, "line": line.message}),
        "system": _system(details.records(conn, "system", "key, logged_at, value", whose, "ORDER BY logged_at")),
    }


def media_keys(selection: Selection) -> list[dict[str, Any]]:
    uids = {(selection.experiments[row.experiment_id], row.name): row.uid for row in roster.listed(selection)}
    found: dict[str, dict[str, Any]] = {}
    for key, kind, *whose in details.media_keys(selection.conn, list(selection.experiments.values())):
        if uid := uids.get((whose[0], whose[1])):
            found.setdefault(key, {"key": key, "kind": kind, "trials": []})["trials"].append(uid)
    return [found[key] for key in sorted(found)]


def media(conn: Connection, uids: Sequence[str], key: str, step: int | None) -> dict[str, Any]:
    """The steps that have the key, and what each trial logged last up to `step`."""
    steps: set[int] = set()
    shown = []
    for uid, whose in _named(conn, uids).items():
        steps.update(own := details.media_steps(conn, whose, key))
        reached = [one for one in own if step is None or one <= step]
        items = details.media_at(conn, whose, key, reached[-1] if reached else None)
        shown.append({"id": uid, "items": _plain(items[:_ITEMS]), "more": max(len(items) - _ITEMS, 0)})
    return {"steps": sorted(steps), "trials": shown}


def histograms(conn: Connection, uid: str, key: str, read: Callable[[str], bytes]) -> dict[str, Any]:
    """Those of evenly spread steps, where there are many."""
    selection, row = roster.one_by_uid(conn, uid)
    whose = selection.experiments[row.experiment_id], row.name
    rest = "AND key = :key AND kind = 'histogram' ORDER BY step, attempt, position"
    found = details.records(conn, "attachments", "step, sha256", whose, rest, key=key)
    places = np.linspace(0, len(found) - 1, min(len(found), _HISTOGRAMS)).round().astype(int)
    shown = [{"step": found[place]["step"], **json.loads(read(found[place]["sha256"]))} for place in places]
    return {"histograms": shown, "total": len(found)}


def sql(conn: Connection, query: str) -> dict[str, Any]:
    names, rows, more = limited(conn, query, SQL_SECONDS, SQL_ROWS)
    return {"columns": names, "rows": [list(map(_value, row)) for row in rows], "more": more}


def schema(conn: Connection, experiments: Sequence[str]) -> list[tuple[str, list[str]]]:
    """The public views with their columns, and the wide ones of some experiments."""
    listed = usersql.query(conn, "SELECT experiment, progress_view, trials_view FROM experiments")[1]
    wide = [name for experiment, *names in listed if experiment in experiments[:5] for name in names if name]
    quoted = {name: '"' + name.replace('"', '""') + '"' for name in (*views.definitions(conn), *wide)}
    return [(name, usersql.query(conn, f"SELECT * FROM {spelt} LIMIT 0")[0]) for name, spelt in quoted.items()]


def _named(conn: Connection, uids: Sequence[str]) -> dict[str, Named]:
    selection, rows = roster.by_uid(conn, uids)
    return {uid: (selection.experiments[rows[uid].experiment_id], rows[uid].name) for uid in uids if uid in rows}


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


def _plain(records: list[Record]) -> list[Record]:
    return [{name: _value(value) for name, value in record.items()} for record in records]


def _value(value: Any) -> Cell:
    if isinstance(value, bytes | memoryview):
        return f"<{len(value):,} bytes>"
    if isinstance(value, str):
        return printable(shortened(value, _SQL_CELL).replace("\r\n", "\n"), keep_lines=True)
    if type(value) is int and abs(value) > MAX_EXACT_INT:
        return str(value)
    return None if value is None else cell(value)
