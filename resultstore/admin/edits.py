"""Writes from outside a training loop: planned trials, late results and tags."""

from collections.abc import Mapping
from typing import Any

from resultstore.admin import access
from resultstore.core import values
from resultstore.core.packing import pack
from resultstore.db.database import Database, patience
from resultstore.errors import InvalidTypeError, warn
from resultstore.ingest.applier import Applier
from resultstore.ingest.tags import set_tags
from resultstore.journal import events
from resultstore.query.scope import Names, find_trial


def add_trial(database: Database, experiment: str, name: str, config: object) -> None:
    plain = values.plain_config({} if config is None else config)
    names = values.checked_name(experiment, "experiment"), values.checked_name(name, "trial")
    _apply(database, events.Started(events.now(), *names, plain, if_exists="error", kind=events.NOTE))


def add_result(database: Database, trial: str, experiment: Names, result: object, step: object) -> None:
    access.bring_in_journals(database, patience(), set())
    with database.read() as conn:
        found = find_trial(conn, trial, experiment)
    notices: dict[str, str] = {}
    flat = values.flatten(values.split_config(values.checked_result(result))[0], notices)
    pack(flat)  # Raises past the limit on integers.
    at = events.now()
    late = events.Result(at, None if step is None else values.checked_step(step), flat)
    _apply(database, events.Started(at, found.experiment, found.name, if_exists="append", kind=events.NOTE), late)
    for notice in notices.values():
        warn(notice, stacklevel=3)


def tag(database: Database, trial: str, experiment: Names, tags: Mapping[str, Any]) -> None:
    if not isinstance(tags, Mapping):
        raise InvalidTypeError(f"Tags must be a dict such as {{'keep': 'yes'}}, not {type(tags).__name__}.")
    changes = {
        values.checked_name(key, "tag"): None if value is None else values.plain_value(str(value))
        for key, value in tags.items()
    }
    access.bring_in_journals(database, patience(), set())
    with database.write(patience()) as conn:
        set_tags(conn, find_trial(conn, trial, experiment).id, changes, events.now(), force=True)


def _apply(database: Database, *note: events.Event) -> None:
    attempt = events.new_attempt_id()
    applier = Applier(database)
    applier.apply([events.Batch(attempt, list(enumerate(note, 1)))], patience(), strict={attempt})
    applier.refresh_views()
