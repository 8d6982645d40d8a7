"""Keep a trial's summary rows true as results arrive and as they are superseded."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, select

from resultstore.core.cells import NUMERIC, to_cell
from resultstore.db import dialect
from resultstore.storage.generations import Generations
from resultstore.storage.models import summaries
from resultstore.storage.packed import SLOTS, rows
from resultstore.storage.rows import among, fetch, id_list, slots_of, stored_results
from resultstore.storage.writing.packer import Change, Changes, Packer
from resultstore.storage.writing.tally import Tally

_HUGE = 1e280  # A sum of larger floats may overflow, for which PostgreSQL raises.
_SEQS = 2**40  # More than a trial has results.
_LOOKUP_SIZE = 900  # Within an old SQLite's limit on parameters.


def add(
    conn: Connection,
    trial_id: int,
    attempt: int,
    generations: Generations,
    packer: Packer,
    positions: Mapping[str, int],
    known: dict[int, Tally],
) -> None:
    """Add a batch. `known` caches the trial's summaries, and is updated."""
    _look_up(conn, trial_id, positions.values(), known)
    _find_last_numbers(conn, trial_id, generations.later_than(attempt), positions.values(), known)
    changed = []
    for name, position in positions.items():
        tally = known.get(position) or known.setdefault(position, Tally())
        packer.add_to(tally, name, generations[attempt], attempt)
        if tally.total_is_unreliable:
            _sum_rows(conn, trial_id, position, tally)
        if tally.last_attempt >= 0:
            changed.append(tally.as_row(trial_id, position))
    dialect.insert_rows(conn, summaries, changed, replace=True)


def amend(
    conn: Connection, trial_id: int, attempt: int, generations: Generations, changes: Changes, known: dict[int, Tally]
) -> bool:
    """Apply changes that the rows already have. Returns False, with `known` invalid, if `rebuild` is needed."""
    _look_up(conn, trial_id, changes, known)
    _find_last_numbers(conn, trial_id, generations.later_than(attempt), changes, known)
    for position, key_changes in changes.items():
        for *_, old, new in key_changes:
            if old and (not new or (old.kind & NUMERIC and not new.kind & NUMERIC)):
                return False
        tally = known.setdefault(position, Tally())
        _amend_key(conn, trial_id, attempt, generations[attempt], position, tally, key_changes)
    dialect.insert_rows(conn, summaries, [known[at].as_row(trial_id, at) for at in changes], replace=True)
    return True


def _amend_key(
    conn: Connection, trial_id: int, attempt: int, generation: int, position: int, tally: Tally, changes: list[Change]
) -> None:
    added = [(seq, step, new) for seq, step, _, new in changes if new]
    removed = [old.value for _, _, old, _ in changes if old and old.value is not None]
    block, slot = divmod(position, SLOTS)
    live, magnitude = _live_rows(trial_id, block), tally.magnitude
    before = {"min": (tally.min, tally.min_step), "max": (tally.max, tally.max_step)}
    seq, step, cell = max(added, key=lambda change: (change[1], change[0]))
    last_seq = f"SELECT max(seq) {live} AND step = {step} AND attempt = {attempt} AND (present & {1 << slot}) <> 0"
    if (generation, step) != (tally.last_attempt, tally.last_step) or fetch(conn, last_seq) == [(seq,)]:
        tally.offer_last(generation, step, attempt, cell)
    tally.has_numbers |= any(cell.kind & NUMERIC for *_, cell in added)
    tally.remove_numbers(removed)
    numbers = [(cell.value, step) for _, step, cell in added if cell.value is not None]
    tally.add_numbers([number for number, _ in numbers], [step for _, step in numbers])
    for name, (extreme, extreme_step) in before.items():
        # Of equal extremes the first that was logged counts, and only the rows know which that is.
        tied = [step for number, step in numbers if number == extreme]
        if extreme_step is not None and getattr(tally, name) == extreme and (tied or extreme in removed):
            where = "" if extreme in removed else f"AND step IN {id_list([extreme_step, *tied])}"
            order = f"ORDER BY v{slot} {'DESC' if name == 'max' else ''}, seq LIMIT 1"
            found = fetch(conn, f"SELECT v{slot}, step {live} AND v{slot} IS NOT NULL {where} {order}")
            for field, value in zip((name, f"{name}_step"), found[0] if found else (None, None), strict=True):
                setattr(tally, field, value)
    # A stored total is only as precise as its extremes imply, so it must not outlive a far larger extreme.
    has_shrunk = math.ulp(tally.magnitude) < math.ulp(magnitude)
    if has_shrunk or tally.total_is_unreliable or (removed and not math.isfinite(tally.total)):
        _sum_rows(conn, trial_id, position, tally)


def _live_rows(trial_id: int, block: int) -> str:
    return f"FROM _rs_row WHERE trial_id = {trial_id} AND block = {block} AND NOT superseded"


def _sum_rows(conn: Connection, trial_id: int, position: int, tally: Tally) -> None:
    """Set the tally's total to the exact sum of the key's values, which the database adds up as integers.

    Each scan takes the largest values that are left: those within nine binary orders are 62-bit multiples of one unit.
    """
    block, slot = divmod(position, SLOTS)
    live, value, arg = _live_rows(trial_id, block), f"v{slot}", dialect.placeholder(conn)
    low, high = dialect.run(conn, f"SELECT coalesce(min({value}), 0), coalesce(max({value}), 0) {live}").one()
    exact, largest = Fraction(), max(-low, high)
    if math.isinf(largest):
        tally.total, tally.residue = low + high, 0.0
        return
    sql = (
        "SELECT sum(units >> 32), sum(units & 4294967295), max(CASE WHEN units IS NULL THEN size END) FROM "
        f"(SELECT abs({value}) AS size, CASE WHEN abs({value}) >= {arg} THEN CAST({value} / {arg} AS BIGINT) END "
        f"AS units {live} AND abs({value}) <= {arg}) scaled"
    )
    while largest and largest * tally.count >= abs(exact) / 2**110:
        unit = math.ulp(largest / 2**9)
        upper, lower, largest = conn.exec_driver_sql(sql, (largest / 2**9, unit, largest)).one()
        exact += ((int(upper) << 32) + int(lower)) * Fraction(unit)
    try:
        tally.total, tally.residue = float(exact), float(exact - Fraction(float(exact)))
    except OverflowError:
        tally.total, tally.residue = math.inf if exact > 0 else -math.inf, 0.0
    tally.error = abs(tally.residue) / 2**53 + (largest or 0) * tally.count


def _look_up(conn: Connection, trial_id: int, positions: Iterable[int], known: dict[int, Tally]) -> None:
    missing = [position for position in positions if position not in known]
    for start in range(0, len(missing), _LOOKUP_SIZE):
        wanted = summaries.c.position.in_(missing[start : start + _LOOKUP_SIZE])
        for row in conn.execute(select(summaries).where(summaries.c.trial_id == trial_id, wanted)):
            known[row.position] = Tally.of_row(row)


def _find_last_numbers(
    conn: Connection, trial_id: int, later: list[int], positions: Iterable[int], known: dict[int, Tally]
) -> None:
    """Note which last values belong to one of the `later` attempts, and so win against a new value at their step."""
    tallies = {position: known[position] for position in positions if position in known}
    for tally in tallies.values():
        tally.last_number = 0
    if later and tallies:
        c, steps = rows.c, {tally.last_step for tally in tallies.values()}
        there = among(c.block, {position // SLOTS for position in tallies}), among(c.step, steps), ~c.superseded
        query = select(c.block, c.step, c.present).where(c.trial_id == trial_id, *there, among(c.attempt, later))
        for block, step, present in dialect.fetch_at_once(conn, query.distinct()):
            for slot in slots_of(present):
                if (held := tallies.get(block * SLOTS + slot)) and held.last_step == step:
                    held.last_number = max(later)


def rebuild(
    conn: Connection,
    trial_id: int,
    generations: Generations,
    positions: Collection[int] | None = None,
    from_step: int | None = None,
) -> None:
    """Compute the summaries anew from the rows that are not superseded.

    It may be limited to some keys, which have no value before `from_step`. The scanning is left to the database:
    fetching each row would retake the GIL for it under the write lock.
    """
    c, loggers = rows.c, defaultdict[int, defaultdict[int, set[int]]](lambda: defaultdict(set))
    masks = select(c.block, c.present, c.attempt).where(c.trial_id == trial_id, ~c.superseded).distinct()
    stale = delete(summaries).where(summaries.c.trial_id == trial_id)
    if positions is not None:
        masks = masks.where(among(c.block, {position // SLOTS for position in positions}))
        stale = stale.where(among(summaries.c.position, positions))
    for block, present, attempt in dialect.fetch_at_once(conn, masks.where(*_from(from_step))):
        for slot in slots_of(present):
            if positions is None or block * SLOTS + slot in positions:
                loggers[block][slot].add(attempt)
    conn.execute(stale)
    rebuilt = [
        tally.as_row(trial_id, position)
        for block, by_slot in loggers.items()
        for position, tally in _block_tallies(conn, trial_id, block, by_slot, generations, from_step).items()
    ]
    dialect.insert_rows(conn, summaries, rebuilt)


def _from(step: int | None) -> list[ColumnElement[bool]]:
    return [] if step is None else [rows.c.step >= step]


def _block_tallies(
    conn: Connection,
    trial_id: int,
    block: int,
    loggers: Mapping[int, set[int]],
    generations: Generations,
    from_step: int | None,
) -> dict[int, Tally]:
    """`loggers` has the numbers of the attempts with a value in each slot."""
    is_latest = {}
    for slot, numbers in loggers.items():
        top = max(map(generations.__getitem__, numbers))
        latest = id_list(number for number in numbers if generations[number] == top)
        is_latest[slot] = f"(present & {1 << slot}) <> 0 AND attempt IN {latest}"
    live = _live_rows(trial_id, block) + ("" if from_step is None else f" AND step >= {from_step}")

    def aggregate(*templates: str, arguments: Iterable[Sequence[Any]] = ()) -> list[Sequence[Any]]:
        """Each template's value for each slot, in one scan."""
        columns = ", ".join(
            template.format(v=f"v{slot}", is_latest=is_latest[slot], arg=dialect.placeholder(conn))
            for slot in loggers
            for template in templates
        )
        sql = f"SELECT {columns} {live}"
        found = conn.exec_driver_sql(sql, tuple(value for values in arguments for value in values)).one()
        return [found[start : start + len(templates)] for start in range(0, len(found), len(templates))]

    totals = aggregate("min({v})", "max({v})", "max(CASE WHEN {is_latest} THEN step END)", "count({v})")
    # Adding and subtracting a large power of two splits each value: the high parts sum exactly, and the rest is tiny.
    splitters = [_splitter(max(-low, high), count) if count else None for low, high, _, count in totals]
    places = aggregate(
        "min(CASE WHEN {v} = {arg} THEN seq END)",
        "min(CASE WHEN {v} = {arg} THEN seq END)",
        f"max(CASE WHEN {{is_latest}} AND step = {{arg}} THEN attempt * {_SEQS} + seq END) & {_SEQS - 1}",
        "sum({v} + {arg} - {arg})",
        "sum({v} - ({v} + {arg} - {arg}))",
        arguments=[(*total[:3], *[splitter] * 4) for total, splitter in zip(totals, splitters, strict=True)],
    )
    # The few results that hold an extreme or a last value give every field but the count and the sum.
    key_seqs = {seq for place in places for seq in place[:3] if seq}
    tallies = {block * SLOTS + slot: Tally() for slot in loggers}
    for result in stored_results(conn, trial_id, rows.c.block == block, rows.c.seq.in_(key_seqs), *_from(from_step)):
        for position, value in result.values.items():
            if position in tallies:
                tallies[position].add_value(generations[result.attempt], result.step, result.attempt, to_cell(value))
    for (position, tally), (*_, count), (*_, high, rest) in zip(tallies.items(), totals, places, strict=True):
        tally.count = count
        tally.has_numbers = tally.has_numbers or _has_nan(conn, trial_id, position)
        if high is not None:
            tally.total, tally.residue = high + rest, math.fsum([high, rest, -(high + rest)])
            tally.estimate_error()
        if count and (high is None or tally.total_is_unreliable):
            _sum_rows(conn, trial_id, position, tally)
    return tallies


def _splitter(magnitude: float, count: int) -> float | None:
    """A power of two above any sum of the values. None, which makes the sums NULL, where they could overflow."""
    return math.ldexp(2, math.frexp(magnitude * count)[1]) if magnitude < _HUGE else None


def _has_nan(conn: Connection, trial_id: int, position: int) -> bool:
    sql = (
        "SELECT 1 FROM _rs_aside x JOIN _rs_row r ON r.trial_id = x.trial_id AND r.block = 0 AND r.step = x.step "
        f"AND r.seq = x.seq WHERE x.trial_id = {trial_id} AND x.position = {position} AND x.type = 'float' "
        "AND NOT r.superseded LIMIT 1"
    )
    return dialect.run(conn, sql).first() is not None
