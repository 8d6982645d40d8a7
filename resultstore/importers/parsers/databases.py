"""Open another tool's SQLite file so that nothing is written to it, or beside it."""

import os
import shutil
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any
from urllib.parse import quote

from msgspec import convert

from resultstore.db.location import DEFAULT_FILE
from resultstore.importers.parsers import files
from resultstore.importers.parsers.diagnostics import BadFileError, Diagnostics
from resultstore.importers.parsers.runs import Folder, Run
from resultstore.storage.models import trials

Reader = Callable[[sqlite3.Connection, Path, Diagnostics], Iterable[Run]]

UNKNOWN = "a database, but neither MLflow's nor Optuna's nor Trackio's."

_SUFFIXES = (".db", ".sqlite", ".sqlite3")


def find(
    readers: Mapping[frozenset[str], Reader], cleanup: ExitStack, folder: Folder, diagnostics: Diagnostics
) -> list[Run]:
    """`readers` are keyed by the tables that identify their format. A database stays open until `cleanup` ends."""
    runs: list[Run] = []
    for path in folder.take(lambda name: name.lower().endswith(_SUFFIXES)):
        with diagnostics.guarding(path):
            with closing(_connect(path, "immutable=1")) as unlocked:
                tables = _tables(unlocked, path)
            if trials.name in tables or (path.name == DEFAULT_FILE and not tables):
                if folder.named:
                    diagnostics.skip(path, "is a store. Bring it in with `resultstore merge`.")
                continue
            if not tables or any(marks <= tables for marks in readers):
                conn = opened(path, cleanup)
                tables = _tables(conn, path)
            reader = next((reader for marks, reader in readers.items() if marks <= tables), None)
            if reader is None:
                raise BadFileError(path, UNKNOWN)
            runs += reader(conn, path, diagnostics)
    return runs


def opened(path: Path, cleanup: ExitStack) -> sqlite3.Connection:
    return cleanup.enter_context(closing(_open(path, cleanup)))


def columns(row: Mapping[str, Any], **types: Any) -> list[Any]:
    """A row's values, checked: a column of SQLite can hold anything."""
    return [convert(row.get(name), kind) for name, kind in types.items()]


def rows_by(conn: sqlite3.Connection, table: str, owner: str) -> defaultdict[Any, list[dict[str, Any]]]:
    """For each owner of rows in a table, its rows in the order written."""
    found = defaultdict(list)
    for row in map(dict, conn.execute(f"SELECT * FROM {table} ORDER BY rowid")):
        found[row.get(owner)].append(row)
    return found


def summaries(conn: sqlite3.Connection, table: str, owner: str, value: str) -> dict[Any, list[Any]]:
    """For each owner of rows in a table, figures that change when its rows do."""
    # Two sums, since one that holds the largest float hides all else.
    small = f"total(CASE WHEN abs({value}) < 1e15 THEN {value} END)"
    query = f"SELECT {owner}, count(*), max(rowid), total({value} / 1e9), {small} FROM {table} GROUP BY 1"
    return {key: figures for key, *figures in conn.execute(query)}


def _connect(path: Path, options: str) -> sqlite3.Connection:
    # Not `as_uri`, which makes the server of a Windows share the URI's authority. SQLite refuses that.
    conn = sqlite3.connect(f"file:{quote(os.fsencode(path), safe='')}?{options}", uri=True, timeout=30)
    conn.row_factory = sqlite3.Row
    conn.text_factory = lambda data: data.decode(errors="replace")
    return conn


def _tables(conn: sqlite3.Connection, path: Path) -> set[str]:
    try:
        return {name for (name,) in conn.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
    except sqlite3.DatabaseError as error:
        raise BadFileError(path, f"cannot be read as SQLite ({error}).") from None


def _open(path: Path, cleanup: ExitStack) -> sqlite3.Connection:
    """Even a read-only connection makes files beside a WAL database, and cannot undo a killed transaction."""
    beside = [side for end in ("-wal", "-journal") if files.has_content(side := Path(f"{path}{end}"))]
    if beside:
        spare = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="resultstore-")))
        for part in (path, *beside):
            shutil.copyfile(part, spare / part.name)
        return _connect(spare / path.name, "mode=rw")
    with open(path, "rb") as file:
        is_wal = file.read(19)[18:] == b"\2"
    return _connect(path, "immutable=1" if is_wal else "mode=ro")
