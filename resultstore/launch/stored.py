"""Find what a command's attempts have put in their stores, and say it."""

import shlex
from collections import Counter
from collections.abc import Collection
from contextlib import closing, suppress
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, select

from resultstore.admin import access
from resultstore.core.wording import counted
from resultstore.db.location import Location
from resultstore.errors import ResultStoreError
from resultstore.journal.waiting_journals import waiting_journals
from resultstore.launch.ends import is_alive
from resultstore.launch.outcome import Attempt
from resultstore.query.selection import Selection, find_experiments
from resultstore.storage.models import attempts, experiments, trials

_LOCK_WAIT = 3.0
_MOST_SHOWN = 10


class Trial(NamedTuple):
    experiment: str
    name: str
    status: str
    results: int
    commit: str | None


class Stored(NamedTuple):
    location: Location
    trials: list[Trial]
    is_waiting: bool  # Journals hold more than the store has.


def in_store(location: Location, opened: list[Attempt]) -> Stored:
    found: list[Trial] = []
    if not all(one.offline for one in opened):
        with suppress(ResultStoreError), closing(access.open_existing(location)) as database:
            access.recover(database, _LOCK_WAIT)
            columns = experiments.c.name, *trials.c["name", "status", "num_results"], attempts.c.git_commit
            ours = _among(uids := {one.uid for one in opened})
            query = select(attempts.c.uid, *columns).select_from(attempts)
            with access.readable(database).read() as conn:
                rows = conn.execute(query.join(trials).join(experiments).where(ours).order_by(attempts.c.uid))
                found = list({row[1:3]: Trial(*row[1:]) for row in rows if row.uid in uids}.values())
    waiting = waiting_journals(location)
    return Stored(location, found, any(one.uid in waiting and not is_alive(one, location) for one in opened))


def trials_of(conn: Connection, uids: Collection[str]) -> Selection:
    """The trials that have these attempts."""
    found = select(attempts.c.uid, attempts.c.trial_id).where(_among(uids))
    return find_experiments(conn, None).only({id for uid, id in conn.execute(found) if uid in uids})


def _among(uids: Collection[str]) -> ColumnElement[bool]:
    """Holds for a few others too, as there may be more uids than a statement can take."""
    return attempts.c.uid.between(min(uids, default=""), max(uids, default=""))


def described(stored: Stored) -> list[str]:
    store, found, lines = shlex.quote(str(stored.location)), stored.trials, []
    if found:
        lines.append(f"Stored {counted(len(found), 'trial')} in {stored.location}:")
        lines += [f"  {one.experiment}/{one.name}: {one.status}, {counted(one.results, 'result')}" for one in found]
        if len(found) > _MOST_SHOWN:
            statuses = Counter(one.status for one in found[_MOST_SHOWN:])
            lines[_MOST_SHOWN + 1 :] = [f"  and {', '.join(f'{n:,} more {status}' for status, n in statuses.items())}"]
        if not any(one.commit for one in found):
            lines.append(
                "It ran outside git, or before a first commit, so its code is not kept, and `rerun` cannot repeat it."
            )
        lines.append(f"See {'it' if len(found) == 1 else 'them'} with: resultstore ui --store {store}")
    if stored.is_waiting:
        lines.append(f"Results wait in journals. Bring them in with: resultstore sync --store {store}")
    return lines or [f"The trials that it opened are not in {stored.location} now."]
