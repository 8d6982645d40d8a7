"""The CSV files that W&B's pages export: a chart, with columns for each run, and the runs table, with a row each."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from resultstore.core.statuses import TERMINATED
from resultstore.core.values import flatten, plain_config, whole_number
from resultstore.importers.formats.wandb.folders import STATUSES
from resultstore.importers.formats.wandb.values import OWN_KEYS, without_own_keys
from resultstore.importers.parsers import files
from resultstore.importers.parsers.diagnostics import BadFileError, Diagnostics
from resultstore.importers.parsers.runs import Folder, Row, Run, iso_time, microseconds
from resultstore.importers.parsers.tables import NO_LINE_END, Record, Table

LOOKS_FOR = "W&B's CSV exports"

_BOUNDS = ("__MIN", "__MAX")
_NAME_THEM = "Name each column `<run> - <key>`, and import it again."
_REPEATED = re.compile(r"(.*)( \(\d+\))", re.DOTALL)
_TAGS = {"group": "group", "job type": "job_type", "notes": "notes", "sweep": "sweep"}
_DISTINCTIVE = frozenset({"state", "created", "runtime", "sweep", "user", "tags", "notes", "end time", "id"})
_ORDINARY = frozenset({"name", "updated", "hostname", "description", "commit", "github", "gpu count", "gpu type"})
_ABOUT_A_RUN = _DISTINCTIVE | _ORDINARY | _TAGS.keys()

_Records = list[dict[str, Any]]


def find(folder: Folder, diagnostics: Diagnostics) -> list[Run]:
    runs: list[Run] = []
    for name in [name for name in folder.files if name.lower().endswith((".csv", ".tsv"))]:
        path = folder.path / name
        try:
            table = Table(path)
        except (BadFileError, OSError, ValueError):  # The reader of other tables says why.
            continue
        if read := _chart if _is_chart(table) else _runs_table if _is_runs_table(table) else None:
            folder.files.remove(name)
            with diagnostics.guarding(path):
                runs += read(table, diagnostics)
                # Every export ends so, and the quote shows that the last cell is whole.
                if path.read_bytes().endswith(b'"'):
                    diagnostics.notes.pop((path, NO_LINE_END), None)
        elif len(lines := _with_both_bounds(table)) > 1:
            folder.files.remove(name)
            diagnostics.skip(path, f"is a W&B chart whose lines ({_listed(lines)}) may be runs or keys. {_NAME_THEM}")
        elif name.startswith("wandb_export") and table.names[:1] == ["Step"] and len(table.names) > 2:
            diagnostics.note(path, f"was read as one run, as its columns name none. Are they runs? {_NAME_THEM}")
    return runs


def _with_both_bounds(table: Table) -> list[str]:
    """The columns that have a `__MIN` and a `__MAX` column, as the lines of a chart do."""
    names = set(table.names)
    return [name for name in table.names if all(name + bound in names for bound in _BOUNDS)]


def _is_chart(table: Table) -> bool:
    names = [name for name in table.names if name != "column 1"]
    if {name + bound for name in names if " - " in name for bound in _BOUNDS}.intersection(names):
        return True
    # Its bounds may have been deleted.
    is_w_and_b = names[:1] == ["Step"] or table.path.name.startswith("wandb_export")
    return is_w_and_b and len(names) > 1 and all(" - " in name for name in names[1:])


def _is_runs_table(table: Table) -> bool:
    names = {name.lower() for name in table.names}
    if "name" not in names:
        return {"id", "state", "created", "runtime"} <= names
    if {"summary", "config"} <= names or "_wandb" in names:  # Made with W&B's API.
        return True
    is_distinctive = len(names & _DISTINCTIVE) > 1 and bool(names & {"created", "runtime"})
    return "step" not in names and (is_distinctive or table.path.name.startswith("wandb_export"))


def _run(path: Path, format: str, key: str, name: str, rows: list[Row]) -> Run:
    return Run(format, path.parent, [path], lambda *_: iter(rows), f"{path.name}#{key}", name, path.stem)


def _series(names: list[str]) -> dict[str, dict[str, str]]:
    """For each run, the key of each of its columns."""
    runs: defaultdict[str, dict[str, str]] = defaultdict(dict)
    known = sorted((name.removesuffix(" - _step") for name in names if name.endswith(" - _step")), key=len)
    present = set(names)
    for column in names:
        # Two runs can have one name, and the table's reader numbers the later one's columns.
        repeated = _REPEATED.fullmatch(column)
        name, number = repeated.groups() if repeated and repeated[1] in present else (column, "")
        run = next((run for run in reversed(known) if name.startswith(run + " - ")), name.rpartition(" - ")[0])
        if run:
            runs[run + number][column] = name[len(run) + 3 :]
    return runs


def _chart(table: Table, diagnostics: Diagnostics) -> Iterator[Run]:
    path = table.path
    names = [name for name in table.names if name != "column 1"]
    names.remove(x := "Step" if "Step" in names else next((name for name in names if " - " not in name), names[0]))
    records = [record for _, record in table.records(diagnostics)]
    if others := [name for name in names if " - " not in name]:
        diagnostics.skip(path, f"its columns {_listed(others)} name no run.")
    x_is_step = "time" not in x.lower() and all(whole_number(record.get(x)) is not None for record in records)
    modified_at = files.modified_at(path)
    for name, keys in _series(names).items():
        found = [
            (record, {key: record[column] for column, key in keys.items() if column in record}) for record in records
        ]
        spread = {key for _, values in found for key in values if _is_own_bound(key, values)}
        if spread:
            reason = "has means of several runs or steps, which W&B's chart drew. Their bounds end in __MIN and __MAX."
            diagnostics.note(path, reason)
        rows = []
        for number, (record, values) in enumerate(found):
            step = whole_number(record[x] if x_is_step else values.get("_step"))
            kept = {key: one for key, one in values.items() if key in spread or not key.endswith(_BOUNDS)}
            if kept := without_own_keys(kept):
                kept |= {x: record[x]} if x != "Step" and x in record else {}
                rows.append(Row(flatten(kept), number if step is None else step, modified_at, None, 0))
        yield _run(path, "W&B chart export", name, name, rows)


def _is_own_bound(key: str, values: dict[str, Any]) -> bool:
    """Whether the key is a `__MIN` or `__MAX` column whose two bounds differ."""
    if not key.endswith(_BOUNDS) or (base := key[: -len(_BOUNDS[0])]) in OWN_KEYS:
        return False
    low, high = (values.get(base + bound) for bound in _BOUNDS)
    return isinstance(low, int | float) and isinstance(high, int | float) and low < high


def _runs_table(table: Table, diagnostics: Diagnostics) -> Iterator[Run]:
    path = table.path
    # A config key can differ from one of W&B's own columns only in its case.
    own: dict[str, str] = {}
    for name in table.names:
        is_own = name.lower() in _ABOUT_A_RUN and (name[0].isupper() or "Name" not in table.names)
        if is_own and name.lower() not in own:
            own[name.lower()] = name
    as_text = {name for key, name in own.items() if key != "runtime"}
    records = _of_runs(list(table.records(diagnostics, as_text.__contains__)), own, path, diagnostics)
    others = [name for name in table.names if name not in {*own.values(), *OWN_KEYS, "column 1"}]
    is_marked = {"summary", "config"} <= set(others)
    config_keys = [] if is_marked else _config_keys(others, records)
    if not is_marked:
        taken = f"These are the config: {_listed(config_keys)}." if config_keys else "None was taken for it."
        diagnostics.note(path, f"does not say which columns are config. {taken} Every column is in the result.")
    seen = Counter[str]()
    for record in records:
        about = {key: record[name] for key, name in own.items() if name in record}
        values = {name: record[name] for name in others if name in record}
        config = {name: record[name] for name in config_keys if name in record}
        if is_marked:
            config, record = _dict(values.pop("config", {}), path), _dict(values.pop("summary", {}), path)
            values |= without_own_keys(record)
        seen[key := str(about.get("id") or about.get("name"))] += 1
        started_at, ended_at = _times(about)
        at = ended_at or microseconds(record.get("_timestamp")) or started_at or files.modified_at(path)
        rows = [Row(flatten(values), whole_number(record.get("_step")) or 0, at)] if values else []
        run = _run(path, "W&B runs table", f"{key}#{seen[key]}", about.get("name") or key, rows)
        run.source_id, run.config = about.get("id"), plain_config(config)
        run.status = STATUSES.get(about.get("state", "").lower(), TERMINATED)
        run.started_at, run.ended_at = started_at, ended_at
        run.tags = dict.fromkeys(filter(None, map(str.strip, about.get("tags", "").split(","))), "")
        run.tags |= {tag: about[key] for key, tag in _TAGS.items() if about.get(key, "-") != "-"}
        yield run


def _of_runs(numbered: list[Record], own: dict[str, str], path: Path, diagnostics: Diagnostics) -> _Records:
    """Without the totals or means that a spreadsheet's user has put under the runs."""
    marks = {own[key] for key in ("state", "created", "id") if key in own}
    some_are_marked = any(not marks.isdisjoint(record) for _, record in numbered)
    runs = []
    for line, record in numbered:
        if some_are_marked and marks.isdisjoint(record):
            diagnostics.skip(path, "no run: it has no state, time of creation or id, as the others have.", line)
        else:
            runs.append(record)
    return runs


def _times(about: dict[str, Any]) -> tuple[int | None, int | None]:
    started_at, ended_at = iso_time(about.get("created")), iso_time(about.get("end time"))
    if started_at and not ended_at and isinstance(runtime := about.get("runtime"), int | float):
        ended_at = microseconds(started_at / 1e6 + runtime)
    return started_at, ended_at


def _config_keys(names: list[str], records: _Records) -> list[str]:
    """W&B lists the config and then the summary, each in alphabetical order. Text is seldom a measurement."""
    first = next((at for at, pair in enumerate(itertools.pairwise(names), 1) if pair[1] < pair[0]), 0)

    def is_text(name: str) -> bool:
        return {type(record[name]) for record in records if name in record} in ({str}, {bool})

    return [*names[:first], *filter(is_text, names[first:])]


def _dict(cell: Any, path: Path) -> dict[str, Any]:
    if not isinstance(cell, dict):
        raise BadFileError(path, f"has a config or summary that is no dict ({cell!s:.60}), so reading stopped there.")
    return cell


def _listed(names: list[str]) -> str:
    return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")
