"""The Trial screen: all about one trial."""

import datetime
import logging
from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection

from resultstore.core.cells import from_cell, json_safe, to_cell
from resultstore.core.masking import Masker
from resultstore.core.text import printable
from resultstore.dashboard.arguments import OneTrial
from resultstore.dashboard.backend import Backend
from resultstore.dashboard.payloads import Details, Samples, Tail, cell, plain
from resultstore.query import trial_details, trial_list
from resultstore.query.secrets import masker_for
from resultstore.query.trial_details import Record
from resultstore.query.trials import config_values, last_values, tag_values
from resultstore.storage.models import has_format_0003

_LINES = 2_000
_ATTEMPT = "status, started_at, ended_at, resume_from, host, pid, rank, job_id, git_commit, git_dirty"


def trial(backend: Backend, asked: OneTrial) -> Details:
    with backend.reading() as conn:
        return _details(conn, asked.id)


def _details(conn: Connection, uid: str) -> Details:
    selection, row = trial_list.one_by_uid(conn, uid)
    whose = selection.experiments[row.experiment_id], row.name

    masker = masker_for(conn, selection.condition)

    def table(view: str, columns: str, rest: str = "") -> list[Record]:
        return plain([_masked(one, masker) for one in trial_details.records(conn, view, columns, whose, rest)])

    def tail(kind: str, record: Callable[[Any], Record]) -> Tail:
        lines, earlier = trial_details.latest(conn, row.id, kind, _LINES)
        return {"lines": plain([_masked(record(line), masker) for line in lines]), "earlier": earlier}

    # The view has only keys with numbers, and no NaN.
    figures = {one["key"]: one for one in table("summaries", "key, min, max, mean, count, last_step")}
    role = "role, " if has_format_0003(conn) else ""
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
        "attempts": table("attempts", f"attempt, {role}{_ATTEMPT}, cwd, command", "ORDER BY attempt"),
        "errors": table("errors", "attempt, step, logged_at, type, message, traceback", "ORDER BY logged_at"),
        "messages": tail("message", _message),
        "console": tail("console", lambda line: {"stream": line.type, "line": line.message}),
        "system": _system(trial_details.records(conn, "system", "key, logged_at, value", whose, "ORDER BY logged_at")),
    }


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


def _system(samples: list[Record]) -> list[Samples]:
    """Each key's values, by seconds since the first sample."""
    times = [datetime.datetime.fromisoformat(str(sample["logged_at"])) for sample in samples]
    found: dict[str, Samples] = {}
    for sample, at in zip(samples, times, strict=True):
        line = found.setdefault(sample["key"], {"key": sample["key"], "x": [], "y": []})
        line["x"].append((at - times[0]).total_seconds())
        line["y"].append(json_safe(sample["value"]))
    return [found[key] for key in sorted(found)]
