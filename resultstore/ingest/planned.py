"""Add many `PENDING` trials at once, with the rows that a late `Started` would give each."""

from collections.abc import Mapping, Sequence

from sqlalchemy.orm import Session

from resultstore.ingest import attempts, configs, openings
from resultstore.ingest.tags import copy_tags, set_tags
from resultstore.journal import events
from resultstore.storage import models
from resultstore.storage.keytable import KeyTable


def add(
    session: Session,
    experiment: models.Experiment,
    keys: KeyTable,
    planned: Sequence[events.Started],
    tags: Mapping[str, str],
    skew: int,
) -> None:
    """Their names must be free."""
    conn, uids = session.connection(), [events.new_attempt_id(one.skew or 0) for one in planned]
    trials = [attempts.new_trial(experiment, one.trial, uid, one) for uid, one in zip(uids, planned, strict=True)]
    session.add_all(trials)
    session.flush()
    notes = [attempts.new_attempt(trial.uid, trial, 0, one, skew) for trial, one in zip(trials, planned, strict=True)]
    session.add_all(notes)
    session.flush()
    session.add_all(filter(None, (openings.new(note, one, True) for note, one in zip(notes, planned, strict=True))))
    for trial, note, one in zip(trials, notes, planned, strict=True):
        change = configs.Change(events.UNNUMBERED, one.at, 0, one.config or {}, adds=False)
        configs.store(conn, trial, note, [change], lambda kinds: keys.positions(session, experiment, kinds, True))
    set_tags(session, experiment, trials[0].id, tags, at := planned[0].at + skew)
    copy_tags(conn, [trial.id for trial in trials[1:]], tags, at)
    session.flush()
