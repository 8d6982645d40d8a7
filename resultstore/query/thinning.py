"""Choose, in SQL, the results that keep a long curve's shape: each stretch's lowest and highest."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from sqlalchemy import Connection

from resultstore.db import dialect
from resultstore.errors import InvalidValueError
from resultstore.query.scope import id_list
from resultstore.storage.models import SLOTS

_FEWEST = 4


def conditions(
    conn: Connection,
    lengths: Mapping[int, int],
    positions: Sequence[int],
    max_points: int | None,
    superseded: bool,
    every_result: bool,
) -> Iterator[str]:
    """Conditions on rows that together cover the trials in `lengths`, with at most `max_points` results each."""
    if max_points is not None and (type(max_points) is not int or max_points < _FEWEST):
        raise InvalidValueError(f"max_points must be a whole number of {_FEWEST} or more, not {max_points!r}.")
    live = "" if superseded else " AND NOT superseded"
    long = {id for id, length in lengths.items() if max_points is not None and length > max_points}
    if whole := lengths.keys() - long:
        yield f"trial_id IN {id_list(sorted(whole))}{live}"
    for trial_id in long:
        trial = f"trial_id = {trial_id}{live}"
        assert max_points
        kept = _kept(conn, trial, positions, max_points, every_result)
        yield trial if kept is None else f"{trial} AND seq IN {id_list(kept)}"


def _kept(
    conn: Connection, trial: str, positions: Sequence[int], max_points: int, every_result: bool
) -> list[int] | None:
    blocks: dict[int, list[int]] = {}
    for position in positions:
        blocks.setdefault(position // SLOTS, []).append(position % SLOTS)
    has_key = {
        block: f"block = {block} AND (present & {sum(1 << s for s in slots)}) <> 0" for block, slots in blocks.items()
    }
    shown = "block = 0" if every_result or not blocks else " OR ".join(has_key.values())
    count, first, last, low, high = dialect.run(
        conn,
        f"SELECT count(*), min(seq), max(seq), min(step), max(step) FROM _rs_row WHERE {trial} "
        f"AND block IN {id_list({0} if every_result or not blocks else blocks)} AND ({shown})",
    ).one()
    if count <= max_points:
        return None
    if not blocks:
        return sorted({first + (last - first) * index // (max_points - 1) for index in range(max_points)})
    stretches = max((max_points - 2) // (2 * len(positions)), 1)
    width = (high - low) // stretches + 1
    extremes = (_extremes(conn, f"{trial} AND {has_key[b]}", slots, low, width) for b, slots in blocks.items())
    # With more keys than points, the first keys' extremes are the ones that fit.
    return list(dict.fromkeys(itertools.chain((first, last), *extremes)))[:max_points]


def _extremes(conn: Connection, rows: str, slots: list[int], low: int, width: int) -> Iterator[int]:
    bounds = ", ".join(f"min(v{slot}) AS min{slot}, max(v{slot}) AS max{slot}" for slot in slots)
    places = ", ".join(f"min(CASE WHEN v{slot} = {end}{slot} THEN seq END)" for slot in slots for end in ("min", "max"))
    sql = (
        f"SELECT {places} FROM (SELECT min(step) AS first_step, max(step) AS last_step, {bounds} FROM _rs_row "
        f"WHERE {rows} GROUP BY (step - {low:+}) / {width}) stretch "
        f"CROSS JOIN _rs_row WHERE {rows} AND step BETWEEN first_step AND last_step GROUP BY first_step"
    )
    return (seq for found in dialect.run(conn, sql) for seq in found if seq is not None)
