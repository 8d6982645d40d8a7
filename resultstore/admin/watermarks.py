"""Tell which trials have changed since an earlier look at a store, or that it has lost data.

A restore, a deletion or a redaction loses data.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sqlalchemy import Connection, case, literal, select

from resultstore.storage.models import attempts, configs, edits, experiments, saved_views, tags, trials
from resultstore.storage.rows import origin_of_result

# In each of these queries, the last column never decreases, and the others identify a row that never goes away.
_RISING = {
    "results": select(trials.c.uid, trials.c.last_seq),
    "failures": select(trials.c.uid, trials.c.num_failures),
    "events": select(attempts.c.uid, attempts.c.applied),
    # An attempt that ends gains one. It loses that only to a later heartbeat, which reopens it.
    "status": select(attempts.c.uid, 2 * attempts.c.heartbeat_at + case((attempts.c.ended_at.is_(None), 0), else_=1)),
    "configs": select(trials.c.uid, configs.c.number, configs.c.digest, configs.c.logged_at).join(configs),
    "tags": select(trials.c.uid, tags.c.key, tags.c.updated_at).join(tags),
    "edits": select(trials.c.uid, edits.c.field, edits.c.updated_at).join(edits),
    "saved views": select(saved_views.c.name, saved_views.c.state, literal(0)),
}
_OF_ATTEMPTS = "events", "status"
# What else a merge copies of a trial.
_DESCRIBED = select(*trials.c["uid", "id", "experiment_id", "name", "merged_name", "logdir", "source_id", "revision"])


class Watermarks(NamedTuple):
    levels: Mapping[tuple[Any, ...], int] = {}  # By the query's name and the row's identity.
    trials: Mapping[str, tuple[Any, ...]] = {}  # By uid. Each starts with the trial's id.

    @classmethod
    def of(cls, conn: Connection) -> "Watermarks":
        levels = {(name, *row[:-1]): row[-1] for name, query in _RISING.items() for row in conn.execute(query).all()}
        about = {id: rest for id, *rest in conn.execute(select(*experiments.c["id", "name", "driver"]))}
        described = conn.execute(_DESCRIBED).all()
        return cls(levels, {uid: (id, about[experiment], *rest) for uid, id, experiment, *rest in described})

    def changed_since(self, conn: Connection, earlier: "Watermarks") -> dict[int, int] | None:
        """Each such trial's id, with its `last_seq` as it was. None if the store has lost data."""
        risen = [key for key, _ in self.levels.items() - earlier.levels.items()]
        if not earlier.levels.keys() <= self.levels.keys() or any(
            self._has_fallen(conn, earlier, key) for key in risen
        ):
            return None
        uids = {uid for uid, described in self.trials.items() if described != earlier.trials.get(uid)}
        uids |= {uid for name, uid, *_ in risen if name != "saved views" and name not in _OF_ATTEMPTS}
        if changed := {uid for name, uid, *_ in risen if name in _OF_ATTEMPTS}:
            owners = conn.execute(select(attempts.c.uid, trials.c.uid).join(trials)).all()
            uids |= {owner for uid, owner in owners if uid in changed}
        return {self.trials[uid][0]: earlier.levels.get(("results", uid), 0) for uid in uids}

    def _has_fallen(self, conn: Connection, earlier: "Watermarks", key: tuple[Any, ...]) -> bool:
        if (level := earlier.levels.get(key)) is None or self.levels[key] < level:
            return level is not None
        # A running logger may have refilled a restored store. A newer result then has the `seq` of the former last.
        found = origin_of_result(conn, key[1], level) if key[0] == "results" and level else ()
        return any(event > earlier.levels.get(("events", attempt), -1) for attempt, event in found)
