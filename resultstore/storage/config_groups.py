"""Group trials whose configs are alike, so that one trial of each group can tell which keys are constant.

A group's trials have the same keys, and the same values but for its **free** keys. Its digest alone vouches for that,
so it holds wherever a trial is moved. The free keys are a guess from the trial before: a poor one makes more groups.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping

from sqlalchemy import Connection

from resultstore.core.cells import Cell
from resultstore.db import dialect
from resultstore.storage.models import Trial, config_groups, has_format_0003
from resultstore.storage.rows import fetch

_LOOK_BACK, _MOST_GROUPS = 1000, 5000


def assign(
    conn: Connection, trial: Trial, cells: Mapping[str, Cell], cells_of: Callable[[int, int], Mapping[str, Cell]]
) -> None:
    """`cells` is the trial's current config. `cells_of` reads another's, by trial id and config number."""
    if not has_format_0003(conn):
        return
    near = f"BETWEEN {trial.id - _LOOK_BACK} AND {trial.id - 1}"
    latest = f"SELECT id FROM _rs_trial WHERE experiment_id + 0 = {trial.experiment_id} AND id {near} ORDER BY id DESC"
    before = f"SELECT trial_id, config_number, digest, free FROM _rs_config_group WHERE trial_id = ({latest} LIMIT 1)"
    free: set[str] = set()
    for id, number, digest, names in fetch(conn, before):
        free = set(json.loads(names))
        if _digest(cells, free) != digest:
            free |= {name for name, cell in cells_of(id, number).items() if cells.get(name, cell) != cell}
    row = trial.id, trial.config_number, _digest(cells, free), json.dumps(sorted(free))
    dialect.insert_rows(conn, config_groups, [row], replace=True)


def one_of_each(conn: Connection, condition: str) -> tuple[list[int], set[str]] | None:
    """Of the trials `t` that meet it, one for each experiment and group, with all their free keys. None for too many.

    A trial is a group of its own if a release without groups wrote its config.
    """
    if not has_format_0003(conn):
        return None
    found = fetch(
        conn,
        "SELECT min(t.id), min(g.free) FROM _rs_trial t "
        f"LEFT JOIN _rs_config_group g ON g.trial_id = t.id AND g.config_number = t.config_number WHERE {condition} "
        f"GROUP BY t.experiment_id, coalesce(g.digest, CAST(t.id AS TEXT)) LIMIT {_MOST_GROUPS}",
    )
    free = {name for names in {names for _, names in found if names} for name in json.loads(names)}
    return ([id for id, _ in found], free) if len(found) < _MOST_GROUPS else None


def _digest(cells: Mapping[str, Cell], free: Collection[str]) -> str:
    fixed = [(name, None if name in free else tuple(cells[name])) for name in sorted(cells)]
    return hashlib.blake2b(ascii(fixed).encode(), digest_size=16).hexdigest()
