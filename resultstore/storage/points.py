"""One key's values at a chosen step of each of many trials, looked up without reading their series."""

import math
from collections import defaultdict
from collections.abc import Iterable

from sqlalchemy import Connection

from resultstore.db import dialect
from resultstore.storage.packed import SLOTS
from resultstore.storage.rows import Key

_BATCH = 5000


def at_steps(conn: Connection, key: Key, places: Iterable[tuple[int, int, int]]) -> dict[int, list[tuple[int, float]]]:
    """For each (experiment id, trial id, step), the (attempt, value) of what was logged there, the latest last.

    What is no number is NaN. A trial that logged nothing there is absent.
    """
    wanted = defaultdict(list)
    for experiment_id, trial_id, step in places:
        if experiment_id in key.positions:
            wanted[key.positions[experiment_id]].append(f"({trial_id:d},{step:d})")
    found: dict[int, list[tuple[int, float]]] = {}
    for position, pairs in wanted.items():
        block, slot = divmod(position, SLOTS)
        for start in range(0, len(pairs), _BATCH):
            # CROSS JOIN makes SQLite look each row up, where it might otherwise scan them.
            sql = (
                f"SELECT r.trial_id, r.attempt, r.seq, r.v{slot} "
                f"FROM (VALUES {','.join(pairs[start : start + _BATCH])}) w CROSS JOIN _rs_row r "
                f"WHERE r.trial_id = w.column1 AND r.block = {block} AND r.step = w.column2 "
                f"AND NOT r.superseded AND (r.present & {1 << slot}) <> 0"
            )
            for trial_id, attempt, _, value in sorted(map(tuple, dialect.run(conn, sql))):
                found.setdefault(trial_id, []).append((attempt, math.nan if value is None else value))
    return found
