"""Store a trial's configs, its current parameters and their history."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, CursorResult, delete, select

from resultstore.core.cells import Cell, config_digest, escape, from_json, to_cell
from resultstore.core.masking import Masker
from resultstore.core.packing import unpack
from resultstore.core.values import flatten
from resultstore.db import dialect
from resultstore.journal.events import UNNUMBERED, merged
from resultstore.storage import config_groups
from resultstore.storage.models import Attempt, Trial, configs, edits, param_changes, params
from resultstore.storage.names import CONFIG_PREFIX

CORRECTED = -1  # In place of an event's number, for a config that a user's correction made.
_REMOVED = Cell(None, None, "removed")

PositionsOf = Callable[[Mapping[str, int]], Mapping[str, int]]
Correction = Sequence[Any]  # The right value, and the digests of the wrong values that it replaces.


class Change(NamedTuple):
    event: int
    at: int
    from_step: int
    config: dict[str, Any]
    adds: bool


def store(
    conn: Connection,
    trial: Trial,
    attempt: Attempt,
    changes: Sequence[Change],
    positions_of: PositionsOf,
) -> None:
    whole = current_config(conn, trial)
    current = None if whole is None else _cells(whole)
    corrections = {} if whole is None else _corrections(conn, trial)
    config_rows = []
    history: list[tuple[str, int, int, Cell]] = []
    for event, at, from_step, config, adds in changes:
        whole = config = _corrected(merged(whole or {}, config) if adds else config, corrections)
        cells = _cells(config)
        if cells == current:
            continue
        trial.config_number += 1
        _, text, _, exact = to_cell(config)
        config_rows.append(
            (
                trial.id,
                trial.config_number,
                attempt.id,
                event,
                at,
                from_step,
                config_digest(config),
                escape(text or ""),
                exact,
            )
        )
        history += [
            (name, trial.config_number, from_step, cell)
            for name, cell in cells.items()
            if current is None or current.get(name) != cell
        ]
        history += [(name, trial.config_number, from_step, _REMOVED) for name in current or () if name not in cells]
        current = cells
    if not config_rows or current is None:
        return
    kinds = {name: cell.kind for name, cell in current.items()}
    for name, _, _, cell in history:
        kinds[name] = kinds.get(name, 0) | (0 if cell is _REMOVED else cell.kind)
    position = positions_of(kinds)
    dialect.insert_rows(conn, configs, config_rows)
    dialect.insert_rows(
        conn,
        param_changes,
        [(trial.id, position[name], number, step, *_escaped(cell)[:3]) for name, number, step, cell in history],
    )
    if trial.config_number > len(config_rows):
        conn.execute(delete(params).where(params.c.trial_id == trial.id))
    _insert_params(conn, trial, current, position)


def remove_attempts(conn: Connection, trial: Trial, rest: Sequence[Attempt], positions_of: PositionsOf) -> None:
    """Leave the configs as these attempts and the user's corrections have made them."""
    c, kept = configs.c, {attempt.id: attempt for attempt in rest}
    stored = conn.execute(select(configs).where(c.trial_id == trial.id).order_by(c.number)).all()
    if not (later := list(itertools.dropwhile(lambda row: row.attempt_id in kept, stored))):
        return
    trial.config_number = later[0].number - 1
    conn.execute(delete(configs).where(c.trial_id == trial.id, c.number > trial.config_number))
    changes = param_changes.c.trial_id == trial.id, param_changes.c.config_number > trial.config_number
    conn.execute(delete(param_changes).where(*changes))
    conn.execute(delete(params).where(params.c.trial_id == trial.id))
    current = _cells(current_config(conn, trial) or {})
    _insert_params(conn, trial, current, positions_of({name: cell.kind for name, cell in current.items()}))
    for row in later:
        if row.event == CORRECTED:
            correct(conn, trial, rest[0], row.logged_at, positions_of)
        elif row.attempt_id in kept:
            change = Change(row.event, row.logged_at, row.from_step, from_json(row.json, row.exact), adds=False)
            store(conn, trial, kept[row.attempt_id], [change], positions_of)
    if not trial.config_number:
        store(conn, trial, rest[0], [Change(UNNUMBERED, rest[0].started_at, 0, {}, adds=False)], positions_of)


def _insert_params(conn: Connection, trial: Trial, cells: Mapping[str, Cell], position: Mapping[str, int]) -> None:
    dialect.insert_rows(conn, params, [(trial.id, position[name], *_escaped(cell)) for name, cell in cells.items()])
    config_groups.assign(conn, trial, cells, lambda id, number: _cells_of_another(conn, id, number))


def correct(conn: Connection, trial: Trial, attempt: Attempt, at: int, positions_of: PositionsOf) -> None:
    """Put the trial's corrections into its current config, from that config's first step."""
    current = configs.c.trial_id == trial.id, configs.c.number == trial.config_number
    change = Change(CORRECTED, at, conn.scalar(select(configs.c.from_step).where(*current)) or 0, {}, adds=True)
    store(conn, trial, attempt, [change], positions_of)


def correction(flat: Mapping[str, Any], key: str, value: Any) -> Correction:
    """A correction of `key`. It also applies if a job logs the wrong value again, but not to any other value."""
    return [value, [_digest(flat, key)]]


def combine(earlier: Correction, later: Correction) -> Correction:
    wrong = {*earlier[1], *later[1], _digest({"": earlier[0]}, "")} - {_digest({"": later[0]}, "")}
    return [later[0], sorted(wrong)]


def _corrections(conn: Connection, trial: Trial) -> dict[str, Correction]:
    found = conn.execute(select(edits.c.field, edits.c.value).where(edits.c.trial_id == trial.id))
    return {name.removeprefix(CONFIG_PREFIX): unpack(value) for name, value in found if name.startswith(CONFIG_PREFIX)}


def _corrected(config: dict[str, Any], corrections: Mapping[str, Correction]) -> dict[str, Any]:
    flat = flatten(config) if corrections else {}
    for key, (value, wrong) in corrections.items():
        if _digest(flat, key) in wrong:
            config = merged(config, {key: value})
    return config


def _digest(flat: Mapping[str, Any], key: str) -> str:
    return config_digest({"": flat[key]}) if key in flat else "missing"


def differing_keys(conn: Connection, trial: Trial, config: dict[str, Any]) -> list[str]:
    stored, given = flatten(Masker().config(current_config(conn, trial) or {})), flatten(config)
    return sorted(key for key in stored.keys() | given.keys() if _digest(stored, key) != _digest(given, key))


def current_config(conn: Connection, trial: Trial) -> dict[str, Any] | None:
    return from_json(*_stored(conn, trial.id, trial.config_number).one()) if trial.config_number else None


def _cells_of_another(conn: Connection, trial_id: int, number: int) -> dict[str, Cell]:
    row = _stored(conn, trial_id, number).first()
    return _cells(from_json(*row)) if row else {}  # That trial may have been deleted just now.


def _stored(conn: Connection, trial_id: int, number: int) -> "CursorResult[Any, Any]":
    c = configs.c
    return conn.execute(select(c.json, c.exact).where(c.trial_id == trial_id, c.number == number))


def _cells(config: dict[str, Any]) -> dict[str, Cell]:
    return {name: to_cell(value) for name, value in flatten(config).items()}


def _escaped(cell: Cell) -> Cell:
    return cell._replace(text=cell.text and escape(cell.text))
