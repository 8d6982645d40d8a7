"""Apply a user's change to a trial's name, experiment, config or archiving. The latest edit of a field wins."""

import os
from collections import defaultdict
from collections.abc import Collection

from sqlalchemy import delete, exists, select, update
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
from resultstore.storage.rows import among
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
    _carry_keys(session, [trial.id], source, target)
    _place(session, trial, target, (trial.merged_name if copied else None) or trial.name, copied)
    _settle_experiments(session, source, target)
    return target


def move_all(session: Session, trial_ids: Collection[int], to: str, at: int) -> Experiment:
    """As an edit for each of these trials would, in a few statements. They are locked, and their names are free there.

    `at` follows all their edits.
    """
    conn, target = session.connection(), attempts.experiment_named(session, to)
    dialect.insert_rows(conn, edits, [(id, EXPERIMENT, pack(to), at) for id in trial_ids], replace=True)
    by_source = defaultdict(list)
    for id, source_id in conn.execute(select(trials.c.id, trials.c.experiment_id).where(among(trials.c.id, trial_ids))):
        by_source[source_id].append(id)
    for source_id, ids in sorted(by_source.items()):
        source, theirs = session.get_one(Experiment, source_id), update(trials).where(among(trials.c.id, ids))
        conn.execute(theirs.where(trials.c.opened_in.is_(None)).values(opened_in=source.name))
        if source is not target:
            _carry_keys(session, ids, source, target)
            conn.execute(theirs.values(experiment_id=target.id, merged_name=None))
            _settle_experiments(session, source, target)
    return target


def _carry_keys(session: Session, trial_ids: Collection[int], source: Experiment, target: Experiment) -> None:
    conn, table = session.connection(), KeyTable()
    for of_config in (False, True):
        used = relocation.used_positions(conn, trial_ids, of_config)
        known = select(keys.c.position, keys.c.name, keys.c.kinds).where(keys.c.experiment_id == source.id)
        found = [key for key in conn.execute(known.where(keys.c.is_param == of_config)) if key.position in used]
        positions = table.positions(session, target, {key.name: key.kinds for key in sorted(found)}, of_config)
        relocation.relocate(conn, trial_ids, {key.position: positions[key.name] for key in found}, of_config)
    # What writers have cached by position is void.
    session.flush()
    session.execute(update(Trial).where(among(trials.c.id, trial_ids)).values(revision=os.urandom(6).hex()))
    session.execute(update(Attempt).where(among(Attempt.trial_id.expression, trial_ids)).values(loose_mark=0))


def _settle_experiments(session: Session, source: Experiment, target: Experiment) -> None:
    """Once trials have gone from one to the other."""
    conn = session.connection()
    lock_experiment(session, target)
    target.key_revision += 1  # The trials' tags may be new to the target.
    target.driver = target.driver or source.driver
    lock_experiment(session, source)
    if not conn.scalar(select(exists().where(trials.c.experiment_id == source.id))):
        saved_views.follow_experiment(conn, source.name, target.name)
        wide.drop(conn, source.id)
        conn.execute(delete(experiments).where(experiments.c.id == source.id))
        session.expunge(source)
