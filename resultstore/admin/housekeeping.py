"""Rename, move, correct, tag and archive trials. Each call is one transaction, which also looks the names up."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import select, update

from resultstore.admin.edits import Editor, editing
from resultstore.core import values
from resultstore.core.masking import masked_config
from resultstore.core.statuses import checked_end_status
from resultstore.db import dialect
from resultstore.db.database import Database
from resultstore.errors import InvalidValueError, TrialExistsError
from resultstore.ingest import configs
from resultstore.journal import events
from resultstore.query import trial_list
from resultstore.query.filters import Where, chosen_trials
from resultstore.query.selection import Names, find_experiments, find_trial
from resultstore.query.trials import current_configs, trial_rows
from resultstore.storage import models, saved_views, wide
from resultstore.storage.models import experiments, trials
from resultstore.storage.names import CONFIG_PREFIX


def tag(database: Database, names: Names, experiment: Names, where: Where, tags: object) -> int:
    changes = events.checked_tags(tags)
    with editing(database) as editor:
        chosen = _chosen(editor, names, experiment, where, "tag")
        for trial in chosen:
            editor.change(trial.id, events.Tagged(editor.time_after(models.tags, trial.id), changes))
    return len(chosen)


def archive(database: Database, names: Names, experiment: Names, where: Where, archived: bool) -> int:
    with editing(database) as editor:
        chosen = _chosen(editor, names, experiment, where, "archive" if archived else "unarchive")
        for trial in chosen:
            _edit(editor, trial.id, events.ARCHIVED, archived)
    return len(chosen)


def rename(database: Database, trial: str, experiment: Names, name: str) -> None:
    name = values.checked_new_name(name, "trial")
    with editing(database) as editor:
        found = find_trial(editor.conn, trial, experiment)
        _check_free(editor, found.experiment, name, found.id)
        _edit(editor, found.id, events.NAME, name)


def edit(database: Database, uids: Sequence[str], name: str | None, tags: object, archived: bool | None) -> None:
    """Several changes to the trials with these uids. None of them is made unless all can be."""
    changes, name = events.checked_tags(tags), None if name is None else values.checked_new_name(name, "trial")
    with editing(database) as editor:
        selection, found = trial_list.by_uid(editor.conn, uids)
        for uid in dict.fromkeys(uids):
            trial = found.get(uid) or trial_list.one_by_uid(editor.conn, uid)[1]
            if name is not None and name != trial.name:
                _check_free(editor, selection.experiments[trial.experiment_id], name, trial.id)
                _edit(editor, trial.id, events.NAME, name)
            if changes:
                editor.change(trial.id, events.Tagged(editor.time_after(models.tags, trial.id), changes))
            if archived is not None:
                _edit(editor, trial.id, events.ARCHIVED, archived)


def move(database: Database, names: Names, experiment: Names, where: Where, to: str) -> int:
    to = values.checked_new_name(to, "experiment")
    with editing(database) as editor:
        chosen = _chosen(editor, names, experiment, where, "move")
        for trial in chosen:
            _check_free(editor, to, trial.name, trial.id)
            _edit(editor, trial.id, events.EXPERIMENT, to)
    return len(chosen)


def rename_experiment(database: Database, old: str, new: str) -> None:
    new = values.checked_new_name(new, "experiment")
    with editing(database) as editor:
        conn = editor.conn
        ((experiment_id, old),) = find_experiments(conn, [old]).experiments.items()
        in_experiment = trials.c.experiment_id == experiment_id
        trial_ids = conn.scalars(select(trials.c.id).where(in_experiment).with_for_update(key_share=True)).all()
        dialect.lock_name(conn, "resultstore experiments")
        if conn.scalar(select(experiments.c.id).where(experiments.c.name == new)) not in (None, experiment_id):
            raise InvalidValueError(f"The experiment {new!r} exists, so nothing changed. To join the two, use `move`.")
        conn.execute(update(trials).where(in_experiment, trials.c.opened_in.is_(None)).values(opened_in=old))
        conn.execute(update(experiments).where(experiments.c.id == experiment_id).values(name=new))
        if new != old:
            wide.rename(conn, experiment_id)
            saved_views.follow_experiment(conn, old, new)
        for trial_id in trial_ids:
            _edit(editor, trial_id, events.EXPERIMENT, new)


def set_config(database: Database, trial: str, experiment: Names, changes: object) -> None:
    given = values.flatten(masked_config(values.plain_config(changes)))
    with editing(database) as editor:
        ((trial_id, config),) = current_configs(chosen_trials(editor.conn, [trial], experiment, None)).items()
        current = values.flatten(config)
        for key, value in given.items():
            field = CONFIG_PREFIX + key.removeprefix("" if key in current else CONFIG_PREFIX)
            _edit(editor, trial_id, field, configs.correction(current, field.removeprefix(CONFIG_PREFIX), value))


def set_status(database: Database, trial: str, experiment: Names, status: object) -> None:
    status = checked_end_status(status.upper() if isinstance(status, str) else status)
    with editing(database) as editor:
        editor.set_status(find_trial(editor.conn, trial, experiment).id, status)


def _edit(editor: Editor, trial_id: int, field: str, value: Any) -> None:
    editor.change(trial_id, events.Edited(editor.time_after(models.edits, trial_id), field, value))


def _chosen(editor: Editor, names: Names, experiment: Names, where: Where, verb: str) -> list[Any]:
    check_named(names, experiment, where, verb)
    return trial_rows(chosen_trials(editor.conn, names, experiment, where))


def check_named(names: Names, experiment: Names, where: Where, verb: str) -> None:
    """An empty filter would mean every trial, which nobody should get by accident."""
    is_empty = where is not None and not (where.strip() if isinstance(where, str) else where)
    if names is None and (is_empty or (experiment is None and where is None)):
        raise InvalidValueError(f"Name the trials or the experiment to {verb}, or choose trials with `where`.")


def _check_free(editor: Editor, experiment: str, name: str, trial_id: int) -> None:
    dialect.lock_name(editor.conn, f"resultstore trial {experiment}/{name}")
    holder = select(trials.c.id).join(experiments).where(experiments.c.name == experiment, trials.c.name == name)
    if editor.conn.scalar(holder) not in (None, trial_id):
        raise TrialExistsError(
            f"Experiment {experiment!r} has a trial {name!r} already, so nothing changed. Rename one of the two first."
        )
