"""Keep the rules for alerts, record alerts, and hand each to one sender."""

from collections.abc import Callable, Collection, Sequence

from sqlalchemy import Connection, delete, func, insert, select, update

from resultstore.core.masking import Masker
from resultstore.db import dialect
from resultstore.db.database import Database, store_timeout
from resultstore.errors import InvalidValueError, not_found, warn
from resultstore.journal.events import now
from resultstore.query import alerts as listing, secrets
from resultstore.query.filter_parser import UnknownName
from resultstore.query.filters import narrowed
from resultstore.query.selection import Names, Selection, find_experiments
from resultstore.storage.models import alert_rules, alerts, trials
from resultstore.storage.rows import among
from resultstore.storage.versions import check_has_sweeps_and_alerts

Choose = Callable[[Connection], Selection]

_HOLD = 120 * 10**6  # A sender that has not answered by then is taken for dead.
_KEYS_IN_A_QUERY = 900


def add_rule(database: Database, condition: str, experiment: Names) -> None:
    if not isinstance(condition, str) or not (condition := condition.strip()):
        raise InvalidValueError("A rule is a SQL condition on trials, such as 'val/loss > 10'.")
    if Masker.of_process().text(condition) != condition:
        raise InvalidValueError("The rule holds a secret, which a store never keeps. Compare another key.")
    with database.read() as conn:
        check_has_sweeps_and_alerts(conn)
        selection = find_experiments(conn, experiment)
        try:
            narrowed(selection, condition)
        except UnknownName as error:  # A rule often comes before the keys that it names.
            warn(f"The rule raises nothing until its keys are logged. {error.cause}", 3)
    with database.write(store_timeout()) as conn:
        selection = find_experiments(conn, experiment)
        for id in [None] if experiment is None else selection.experiments:
            if (id, condition) not in listing.rules(selection):
                conn.execute(insert(alert_rules).values(experiment_id=id, condition=condition))


def remove_rule(database: Database, condition: str, experiment: Names) -> None:
    with database.write(store_timeout()) as conn:
        check_has_sweeps_and_alerts(conn)
        selection = find_experiments(conn, experiment)
        chosen = delete(alert_rules).where(alert_rules.c.condition == str(condition).strip())
        if experiment is not None:
            chosen = chosen.where(among(alert_rules.c.experiment_id, selection.experiments))
        if not conn.execute(chosen).rowcount:
            known = [text for id, text in listing.rules(selection) if experiment is None or id is not None]
            raise not_found("rule", condition, known, selection.place)


def record(database: Database, choose: Choose) -> None:
    """Once recorded, an alert stays when its cause has passed."""
    with database.read() as conn:
        check_has_sweeps_and_alerts(conn)
        selection = choose(conn)
        found = listing.unrecorded(selection)
    masker = Masker.of_process()
    for start in range(0, len(found), _KEYS_IN_A_QUERY):
        some = found[start : start + _KEYS_IN_A_QUERY]
        with database.write(store_timeout()) as conn:
            dialect.lock_name(conn, "resultstore alerts")
            known = set(conn.scalars(select(alerts.c.key).where(alerts.c.key.in_([one.key for one in some]))))
            its_trials = among(trials.c.id, [one.trial_id for one in some if one.trial_id])
            there = {None, *conn.scalars(select(trials.c.id).where(its_trials))}  # One may have been deleted since.
            if new := [one for one in some if one.key not in known and one.trial_id in there]:
                conn.execute(insert(alerts), [one._replace(text=masker.text(one.text))._asdict() for one in new])


def hold_unsent(database: Database, choose: Choose) -> list[listing.Listed]:
    """The alerts that the caller is to send, and then `release`. Nobody else gets them meanwhile."""
    record(database, choose)
    c = alerts.c
    with database.read() as conn:
        secrets.mask_on(conn)
        unsent = listing.unsent(choose(conn))
    if not unsent:
        return []
    with database.write(store_timeout()) as conn:
        dialect.lock_name(conn, "resultstore alerts")
        moment = now() + database.clock_lead(conn)
        free = set(conn.scalars(select(c.key).where(c.sent_at.is_(None), func.coalesce(c.held_until, 0) < moment)))
        unsent = [one for one in unsent if one.key in free]
        _update(conn, [one.key for one in unsent], held_until=moment + _HOLD)
    return unsent


def release(database: Database, held: Collection[listing.Listed], is_sent: bool) -> None:
    with database.write(store_timeout()) as conn:
        _update(conn, [one.key for one in held], held_until=None, **({"sent_at": now()} if is_sent else {}))


def _update(conn: Connection, keys: Sequence[str], **values: int | None) -> None:
    for start in range(0, len(keys), _KEYS_IN_A_QUERY):
        conn.execute(update(alerts).where(alerts.c.key.in_(keys[start : start + _KEYS_IN_A_QUERY])).values(values))
