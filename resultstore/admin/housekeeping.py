"""Rename, move, correct, tag and archive trials. Each call is one transaction, which also looks the names up."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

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
from resultstore.query.trials import by_trial, current_configs, tag_values, trial_rows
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


class Edit(NamedTuple):
    """Of one trial. None changes nothing, but for a tag, which it removes."""

    uid: str
    name: str | None = None
    tags: Mapping[str, str | None] = {}
    archived: bool | None = None
    experiment: str | None = None


def edit(database: Database, edits: Sequence[Edit]) -> list[Edit]:
    """None of them is made unless all can be. Gives the edits that undo them."""
    undoing = []
    with editing(database) as editor:
        selection, found = trial_list.by_uid(editor.conn, [one.uid for one in edits])
        tagged = by_trial(tag_values(selection))
        for uid, name, tags, archived, to in map(_checked, edits):
            trial = found.get(uid) or trial_list.one_by_uid(editor.conn, uid)[1]
            experiment, held = selection.experiments[trial.experiment_id], tagged[trial.id]
            name, to = None if name == trial.name else name, None if to == experiment else to
            if name is not None or to is not None:
                _check_free(editor, to or experiment, name or trial.name, trial.id)
            if tags:
                editor.change(trial.id, events.Tagged(editor.time_after(models.tags, trial.id), dict(tags)))
            for field, value in {events.NAME: name, events.ARCHIVED: archived, events.EXPERIMENT: to}.items():
                if value is not None:
                    _edit(editor, trial.id, field, value)
            was_archived = None if archived is None else trial.archived
            undoing.append(
                Edit(uid, name and trial.name, {key: held.get(key) for key in tags}, was_archived, to and experiment)
            )
    return undoing


def check_edits(database: Database, edits: Sequence[Edit]) -> None:
    """Before edits that take several transactions: refuse a move that would give two trials one name."""
    moves = [one for one in edits if one.experiment is not None]
    if not (edits and _checked(edits[0]).experiment):
        return
    with database.read() as conn:
        found = trial_list.by_uid(conn, [one.uid for one in moves])[1]
        there = select(experiments.c.name, trials.c.name, trials.c.uid).join_from(trials, experiments)
        there = there.where(experiments.c.name.in_({one.experiment for one in moves}))
        holders = {(experiment, name): uid for experiment, name, uid in conn.execute(there)}
    for one in moves:
        if one.uid in found and holders.setdefault((one.experiment, found[one.uid].name), one.uid) != one.uid:
            raise TrialExistsError(
                f"Experiment {one.experiment!r} would have two trials {found[one.uid].name!r}, so nothing changed. "
                "Rename one of the two first."
            )


def _checked(given: Edit) -> Edit:
    name, to = (
        None if one is None else values.checked_new_name(one, kind)
        for one, kind in ((given.name, "trial"), (given.experiment, "experiment"))
    )
    return given._replace(name=name, tags=events.checked_tags(given.tags), experiment=to)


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
