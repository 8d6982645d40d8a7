"""Apply a user's change to a trial's name, experiment, config or archiving. The latest edit of a field wins."""

import os

from sqlalchemy import delete, exists, select
from sqlalchemy.orm import Session

from resultstore.core.cells import escape
from resultstore.core.packing import pack, unpack
from resultstore.db import dialect
from resultstore.ingest import attempts, configs, naming
from resultstore.journal.events import ARCHIVED, EXPERIMENT, NAME, Edited
from resultstore.storage import saved_views, wide
from resultstore.storage.keytable import KeyTable, lock_experiment
from resultstore.storage.models import Attempt, Experiment, Trial, edits, experiments, keys, trials
from resultstore.storage.names import CONFIG_PREFIX
from resultstore.storage.writing import relocation


def apply(session: Session, experiment: Experiment, trial: Trial, attempt: Attempt, edit: Edited) -> Experiment:
    """Returns the experiment that the trial is in afterwards."""
    conn = session.connection()
    stored = select(edits.c.updated_at, edits.c.value).where(edits.c.trial_id == trial.id, edits.c.field == edit.field)
    known = conn.execute(stored).first()
    is_later = known is None or (edit.at, pack(edit.value)) > tuple(known)
    is_correction = edit.field.startswith(CONFIG_PREFIX)
    if is_correction and known:
        both = [unpack(known.value), edit.value]
        edit = Edited(max(edit.at, known.updated_at), edit.field, configs.combine(*(both if is_later else both[::-1])))
    elif not is_later:
        return experiment
    dialect.insert_rows(conn, edits, [(trial.id, escape(edit.field), pack(edit.value), edit.at)], replace=True)
    if is_correction:
        table = KeyTable()
        configs.correct(conn, trial, attempt, edit.at, lambda kinds: table.positions(session, experiment, kinds, True))
    elif edit.field == ARCHIVED:
        trial.archived = edit.value
    elif edit.field in (NAME, EXPERIMENT):
        trial.opened_in = trial.opened_in or experiment.name
        if edit.field == NAME:
            _place(session, trial, experiment, edit.value, edit.copied)
        elif edit.value != experiment.name:
            experiment = _move(session, trial, experiment, attempts.experiment_named(session, edit.value), edit.copied)
    session.flush()
    return experiment


def _place(session: Session, trial: Trial, experiment: Experiment, name: str, copied: bool) -> None:
    """Name the trial, with a suffix if the name is taken: a merge cannot refuse, and settles names when it ends."""
    dialect.lock_name(session.connection(), f"resultstore trial {experiment.name}/{name}")
    is_free = naming.trial_named(session, experiment.id, name) in (None, trial)
    trial.name = name if is_free else naming.free_name(session, experiment.id, name)
    trial.experiment_id, trial.merged_name = experiment.id, name if copied else None


def _move(session: Session, trial: Trial, source: Experiment, target: Experiment, copied: bool) -> Experiment:
    conn, table = session.connection(), KeyTable()
    for of_config in (False, True):
        used = relocation.used_positions(conn, trial.id, of_config)
        known = select(keys.c.position, keys.c.name, keys.c.kinds).where(keys.c.experiment_id == source.id)
        found = [key for key in conn.execute(known.where(keys.c.is_param == of_config)) if key.position in used]
        positions = table.positions(session, target, {key.name: key.kinds for key in sorted(found)}, of_config)
        relocation.relocate(conn, trial, {key.position: positions[key.name] for key in found}, of_config)
    _place(session, trial, target, (trial.merged_name if copied else None) or trial.name, copied)
    trial.revision = os.urandom(6).hex()
    lock_experiment(session, target)
    target.key_revision += 1  # The trial's tags may be new to the target.
    target.driver = target.driver or source.driver
    session.flush()
    lock_experiment(session, source)
    if not conn.scalar(select(exists().where(trials.c.experiment_id == source.id))):
        saved_views.follow_experiment(conn, source.name, target.name)
        wide.drop(conn, source.id)
        conn.execute(delete(experiments).where(experiments.c.id == source.id))
        session.expunge(source)
    return target
