"""Rename, move, correct, tag and archive trials. Each call is one transaction, which also looks the names up."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, insert, select, update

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
from resultstore.storage.rows import among

_LOCKED_NAMES = 1000  # PostgreSQL has room for only some thousand locks. Its index keeps other names unique too.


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
        _check_free(editor, found.experiment, [(name, found.id)])
        _edit(editor, found.id, events.NAME, name)


class Edit(NamedTuple):
    """Of one trial. None changes nothing, but for a tag, which it removes."""

    uid: str
    name: str | None = None
    tags: Mapping[str, str | None] = {}
    archived: bool | None = None
    experiment: str | None = None


_FIELDS = "name", "archived", "experiment"


class Made(NamedTuple):
    """An edit, as the values that it replaced and those that it stored."""

    old: Edit
    new: Edit
    rules: Sequence[str]  # The alert rules that went with an experiment which it left empty.


def edit(database: Database, edits: Sequence[Edit]) -> list[Made]:
    """None of them is made unless all can be."""
    with editing(database) as editor:
        conn, uids = editor.conn, [one.uid for one in edits]
        before, rules = _present(conn, uids), _alert_rules(conn)
        for one in map(_checked, edits):
            if one.uid not in before:
                trial_list.one_by_uid(conn, one.uid)  # Raises.
            _apply(editor, *before[one.uid], one)
        after, kept = _present(conn, uids), _alert_rules(conn)
    pairs = [(before[uid][1], after[uid][1]) for uid in uids]
    gone = {name: conditions for name, conditions in rules.items() if name not in kept}
    return [Made(_unlike(old, new), _unlike(new, old), gone.get(old.experiment, ())) for old, new in pairs]


def undo(database: Database, made: Sequence[Made]) -> int:
    """What has been changed again since stays as it is. Gives the number of such trials, and of deleted ones."""
    with editing(database) as editor:
        present = _present(editor.conn, [one.old.uid for one in made])
        whole, revived = 0, {}
        for old, new, rules in (one for one in made if one.old.uid in present):
            id, now = present[old.uid]
            tags = {key: value for key, value in old.tags.items() if now.tags.get(key) == new.tags[key]}
            since: dict[str, Any] = {f: None for f in _FIELDS if getattr(new, f) not in (None, getattr(now, f))}
            _apply(editor, id, now, old._replace(tags=tags, **since), as_stored=True)
            whole += not since and tags == old.tags
            if rules and "experiment" not in since:
                revived[old.experiment] = rules
        for experiment, rules in revived.items():
            _restore_rules(editor.conn, experiment, rules)
    return len(made) - whole


def _restore_rules(conn: Connection, experiment: str | None, rules: Sequence[str]) -> None:
    its = select(experiments.c.id).where(experiments.c.name == experiment).scalar_subquery()
    kept = _alert_rules(conn).get(experiment, ())
    for rule in rules:
        if rule not in kept:
            conn.execute(insert(models.alert_rules).values(experiment_id=its, condition=rule))


def _present(conn: Connection, uids: Sequence[str]) -> dict[str, tuple[int, Edit]]:
    """By uid, a trial's id and all that an edit can change."""
    selection, found = trial_list.by_uid(conn, uids)
    tags, names = by_trial(tag_values(selection)), selection.experiments
    return {
        uid: (row.id, Edit(uid, row.name, tags[row.id], row.archived, names[row.experiment_id]))
        for uid, row in found.items()
    }


def _unlike(one: Edit, other: Edit) -> Edit:
    """What `one` has where the two differ."""
    tags = {key: one.tags.get(key) for key in {*one.tags, *other.tags} if one.tags.get(key) != other.tags.get(key)}
    alike: dict[str, Any] = {field: None for field in _FIELDS if getattr(one, field) == getattr(other, field)}
    return one._replace(tags=tags, **alike)


def _apply(editor: Editor, id: int, now: Edit, wanted: Edit, as_stored: bool = False) -> None:
    _, name, _, _, to = _unlike(wanted, now)
    if name is not None or to is not None:
        _check_free(editor, str(to or now.experiment), [(name or now.name, id)])
    if wanted.tags:
        editor.change(id, events.Tagged(editor.time_after(models.tags, id), dict(wanted.tags)), as_stored)
    for field, value in {events.NAME: name, events.ARCHIVED: wanted.archived, events.EXPERIMENT: to}.items():
        if value is not None:
            _edit(editor, id, field, value, as_stored)


def _alert_rules(conn: Connection) -> dict[str | None, list[str]]:
    """By experiment."""
    found: dict[str | None, list[str]] = {}
    query = select(experiments.c.name, models.alert_rules.c.condition).join_from(experiments, models.alert_rules)
    for name, condition in conn.execute(query) if models.has_format_0003(conn) else ():
        found.setdefault(name, []).append(condition)
    return found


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
        _check_free(editor, to, [(trial.name, trial.id) for trial in chosen])
        editor.move_all(_locked(editor.conn, among(trials.c.id, (trial.id for trial in chosen))), to)
    return len(chosen)


def rename_experiment(database: Database, old: str, new: str) -> None:
    new = values.checked_new_name(new, "experiment")
    with editing(database) as editor:
        conn = editor.conn
        ((experiment_id, old),) = find_experiments(conn, [old]).experiments.items()
        in_experiment = trials.c.experiment_id == experiment_id
        trial_ids = _locked(conn, in_experiment)
        dialect.lock_name(conn, "resultstore experiments")
        if conn.scalar(select(experiments.c.id).where(experiments.c.name == new)) not in (None, experiment_id):
            raise InvalidValueError(f"The experiment {new!r} exists, so nothing changed. To join the two, use `move`.")
        conn.execute(update(trials).where(in_experiment, trials.c.opened_in.is_(None)).values(opened_in=old))
        conn.execute(update(experiments).where(experiments.c.id == experiment_id).values(name=new))
        if new != old:
            wide.rename(conn, experiment_id)
            saved_views.follow_experiment(conn, old, new)
        editor.move_all(trial_ids, new)


def _locked(conn: Connection, chosen: ColumnElement[bool]) -> Sequence[int]:
    return conn.scalars(select(trials.c.id).where(chosen).order_by(trials.c.id).with_for_update(key_share=True)).all()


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


def _edit(editor: Editor, trial_id: int, field: str, value: Any, as_stored: bool = False) -> None:
    editor.change(trial_id, events.Edited(editor.time_after(models.edits, trial_id), field, value), as_stored)


def _chosen(editor: Editor, names: Names, experiment: Names, where: Where, verb: str) -> list[Any]:
    check_named(names, experiment, where, verb)
    return trial_rows(chosen_trials(editor.conn, names, experiment, where))


def check_named(names: Names, experiment: Names, where: Where, verb: str) -> None:
    """An empty filter would mean every trial, which nobody should get by accident."""
    is_empty = where is not None and not (where.strip() if isinstance(where, str) else where)
    if names is None and (is_empty or (experiment is None and where is None)):
        raise InvalidValueError(f"Name the trials or the experiment to {verb}, or choose trials with `where`.")


def _check_free(editor: Editor, experiment: str, named: Sequence[Sequence[Any]]) -> None:
    """`named` has pairs of a name and the id of the trial that is to have it."""
    for name, _ in named[:_LOCKED_NAMES]:
        dialect.lock_name(editor.conn, f"resultstore trial {experiment}/{name}")
    there = select(trials.c.name, trials.c.id).join(experiments).where(experiments.c.name == experiment)
    holders = dict(editor.conn.execute(there.where(trials.c.name == named[0][0]) if len(named) == 1 else there).all())
    for name, id in named:
        if holders.setdefault(name, id) != id:
            raise TrialExistsError(
                f"Experiment {experiment!r} has a trial {name!r} already, so nothing changed. "
                "Rename one of the two first."
            )
