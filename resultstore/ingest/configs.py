"""Store a trial's configs, its current parameters and their history."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, select

from resultstore.core.cells import Cell, config_digest, escape, from_json, to_cell
from resultstore.core.values import flatten
from resultstore.db import dialect
from resultstore.journal.events import merged
from resultstore.storage.models import Attempt, Trial, configs, param_changes, params

_REMOVED = Cell(None, None, "removed")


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
    positions_of: Callable[[Mapping[str, int]], Mapping[str, int]],
) -> None:
    whole = current_config(conn, trial)
    current = None if whole is None else _cells(whole)
    config_rows = []
    history: list[tuple[str, int, int, Cell]] = []
    for event, at, from_step, config, adds in changes:
        whole = config = merged(whole or {}, config) if adds else config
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
    dialect.insert_rows(conn, params, [(trial.id, position[name], *_escaped(cell)) for name, cell in current.items()])


def differing_keys(conn: Connection, trial: Trial, config: dict[str, Any]) -> list[str]:
    stored, given = (
        {(key, config_digest({"": value})) for key, value in flatten(one).items()}
        for one in (current_config(conn, trial) or {}, config)
    )
    return sorted({key for key, _ in stored ^ given})


def current_config(conn: Connection, trial: Trial) -> dict[str, Any] | None:
    if not trial.config_number:
        return None
    query = select(configs.c.json, configs.c.exact).where(
        configs.c.trial_id == trial.id, configs.c.number == trial.config_number
    )
    config: dict[str, Any] = from_json(*conn.execute(query).one())
    return config


def _cells(config: dict[str, Any]) -> dict[str, Cell]:
    return {name: to_cell(value) for name, value in flatten(config).items()}


def _escaped(cell: Cell) -> Cell:
    return cell._replace(text=cell.text and escape(cell.text))
