"""Tell whether a store has only gained since an earlier look, or has lost data to a restore, deletion or redaction."""

from typing import Any

from sqlalchemy import Connection, case, literal, select

from resultstore.storage.models import attempts, configs, edits, saved_views, tags, trials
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

Watermarks = dict[tuple[Any, ...], int]  # By the query's name and the row's identity.


def watermarks(conn: Connection) -> Watermarks:
    return {(name, *row[:-1]): row[-1] for name, query in _RISING.items() for row in conn.execute(query)}


def has_lost_data(conn: Connection, earlier: Watermarks, current: Watermarks) -> bool:
    for key, level in earlier.items():
        if key not in current or current[key] < level:
            return True
        # A running logger may have refilled a restored store. A newer result then has the `seq` of the former last.
        if key[0] == "results" and 0 < level < current[key]:
            for attempt, event in origin_of_result(conn, key[1], level):
                if event > earlier.get(("events", attempt), -1):
                    return True
    return False
