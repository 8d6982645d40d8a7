"""The Trial screen: all about one trial."""

import datetime
import logging
import re
from collections.abc import Callable, Iterator
from typing import Any, cast

from sqlalchemy import Connection

from resultstore.core.attachments import attachments_in
from resultstore.core.cells import from_cell, json_safe, to_cell
from resultstore.core.masking import Masker
from resultstore.core.statuses import CRASHED, ENDED_BADLY, ERROR, FOLLOW_UP, INTERRUPTED, UNEXPLAINED
from resultstore.core.text import printable
from resultstore.dashboard.arguments import Scored
from resultstore.dashboard.backend import Backend
from resultstore.dashboard.payloads import Cell, Details, Ending, Item, Relative, Samples, Tail, cell, plain
from resultstore.query import trial_details, trial_list
from resultstore.query.divergence import diverged
from resultstore.query.secrets import masker_for
from resultstore.query.selection import Selection
from resultstore.query.trial_details import Record
from resultstore.query.trials import config_values, last_values, tag_values, trial_rows
from resultstore.storage.models import has_format_0003

_LINES = 2_000
_FILES = "AND kind = 'file' ORDER BY step IS NULL, step DESC, key, logged_at DESC"
_CHECKPOINT = re.compile("checkpoint|ckpt|model|weights", re.IGNORECASE)
_ENDINGS = {
    ERROR: ("Failed", UNEXPLAINED[ERROR]),
    CRASHED: ("Crashed", UNEXPLAINED[CRASHED]),
    INTERRUPTED: ("Interrupted", "It was stopped before its end, as by Ctrl-C or a scheduler."),
}
_ATTEMPT = "status, started_at, heartbeat_at, ended_at, resume_from, host, pid, rank, job_id, git_commit, git_dirty"


def trial(backend: Backend, asked: Scored) -> Details:
    with backend.reading() as conn:
        return _details(conn, asked.id, asked.step)


def _details(conn: Connection, uid: str, step: int | None) -> Details:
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
    attempts = table("attempts", f"attempt, {role}{_ATTEMPT}, cwd, command", "ORDER BY attempt")
    errors = table("errors", "attempt, step, logged_at, type, message, traceback", "ORDER BY logged_at")
    trainings = [one for one in attempts if one.get("role") != FOLLOW_UP]
    parent, forks = (
        [Relative(id=a, experiment=b, name=c, step=d) for a, b, c, d in some]
        for some in trial_details.relatives(conn, row.id)
    )
    files = cast(list[Item], table("attachments", f"key, {trial_details.ITEM}", _FILES))
    return {
        "name": row.name,
        "experiment": whose[0],
        "endings": list(_endings(selection, attempts, errors)),
        "command": next((one["command"] for one in reversed(trainings) if one["command"]), ""),
        "parent": parent[0] if parent else None,
        "forks": forks,
        "checkpoints": _checkpoints(files, step),
        "files": files[:_LINES],
        "more_files": max(len(files) - _LINES, 0),
        "config": [(key, cell(values[row.id], whole=True)) for key, values in config_values(selection).items()],
        "tags": {key: values[row.id] for key, values in tag_values(selection).items()},
        "history": [(one["key"], one["from_step"], one["text"] or one["value"]) for one in history],
        "results": [
            {"key": key, "last": _last(values[row.id]), **figures.get(printable(key), nothing)}
            for key, values in last_values(selection).items()
        ],
        "attempts": attempts,
        "errors": errors,
        "messages": tail("message", _message),
        "console": tail("console", lambda line: {"stream": line.type, "line": line.message}),
        "system": _system(trial_details.records(conn, "system", "key, logged_at, value", whose, "ORDER BY logged_at")),
    }


def _last(value: Any) -> Cell:
    rich = list(attachments_in(value))
    return f"<{len(rich):,} rich values>" if rich[1:] else cell(value, whole=True)


def _endings(selection: Selection, attempts: list[Record], errors: list[Record]) -> Iterator[Ending]:
    """What gave the trial its status, a divergence, and the failure of the latest follow-up."""
    (trial,) = trial_rows(selection)
    trainings = [one for one in attempts if one.get("role") != FOLLOW_UP]

    def ending(attempt: Record, status: str, title: str) -> Ending:
        own = [one for one in errors if one["attempt"] == attempt.get("attempt")]
        error = own[-1] if own else {}
        step = trial.last_step if error.get("step") is None else error["step"]
        at = error.get("logged_at") or attempt.get("ended_at") or attempt.get("heartbeat_at")
        when = [None if step is None else f"step {step}", at and f"{at[:19]} UTC", attempt.get("host")]
        return {
            "title": f"{title}: {error['type']}" if error.get("type") not in (None, status) else title,
            "when": ", ".join(filter(None, when)),
            "message": error.get("message") or ("" if error else _ENDINGS[status][1]),
            "traceback": error.get("traceback") or "",
        }

    if trial.status in _ENDINGS:
        alike = [one for one in trainings if one["status"] == trial.status] or trainings or [{}]
        yield ending(alike[-1], trial.status, _ENDINGS[trial.status][0])
    for key in diverged(selection).values():
        yield {"title": "Diverged", "when": "", "message": ENDED_BADLY.format(printable(key)), "traceback": ""}
    if attempts and attempts[-1].get("role") == FOLLOW_UP and (status := attempts[-1]["status"]) in UNEXPLAINED:
        yield ending(attempts[-1], status, "A follow-up job failed")


def _checkpoints(files: list[Item], step: int | None) -> list[Item]:
    """Those of the step or, failing that, of the latest step before it."""
    saved = [(at, one) for one in files if (at := one["step"]) is not None and _CHECKPOINT.search(one["key"])]
    latest = max((at for at, _ in saved if step is None or at <= step), default=None)
    return [one for at, one in saved if at == latest]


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
