"""Names for columns and views that the database can take."""

import hashlib
from collections.abc import Container, Iterable

from sqlalchemy import Connection

from resultstore.core.cells import escape
from resultstore.db.dialect import is_sqlite

CONFIG_PREFIX = "config/"
TAG_PREFIX = "tag/"
RESULT_PREFIX = "result/"
TABLE_PREFIX = "table/"  # Of a table's column that has the name of one of ours.
SUMMARY_PREFIX = "summary/"  # Of a final score that has the key of a curve.
CODE_PREFIX = "code/"  # Of the attachments that hold source files and the diff.
DIFF_KEY, PACKAGES_KEY, COMMAND_KEY = "code/diff", "code/packages", "code/command"
DEFAULT_EXPERIMENT = "default"
RERUN_TAG = "rerun_of"
PRUNED_TAG = {"pruned": "yes"}
OBJECTIVE_TAG = "objective"  # Its value is `<metric>:<mode>`.
AXIS_TAG, GOAL_TAG = "axis/", "goal/"  # Before a pattern of keys: their x axis, and whether "min" or "max" is better.
SCOPE_TAG = "scope/"  # Likewise: which of a trial's values is its score, where a ranking is not told.
ARCHIVED, DIVERGED = "archived", "diverged"
PARENT, FORK_STEP = "parent", "fork_step"
ERROR_FILE = "error.txt"

PROGRESS_COLUMNS = ("experiment", "trial", "attempt", "seq", "step", "logged_at")
TRIAL_COLUMNS = ("experiment", "trial", "status", "started_at", "updated_at")
OUR_COLUMNS = frozenset({*PROGRESS_COLUMNS, *TRIAL_COLUMNS, "superseded"})

_POSTGRES_NAME_BYTES = 63


def frame_columns(keys: Iterable[str], taken: Container[str] = ()) -> dict[str, str]:
    """Each key's DataFrame column: itself, or `result/<key>` where that name is ours or `taken`."""
    columns = {key: key for key in keys}
    used = set(columns)
    for key in columns:
        if key in OUR_COLUMNS or key in taken:
            while columns[key] in used:
                columns[key] = RESULT_PREFIX + columns[key]
            used.add(columns[key])
    return columns


def folded(name: str) -> bytes:
    """The name as SQLite compares it: blind to the case of ASCII letters."""
    return escape(name).encode().lower()


def fits(conn: Connection, name: str) -> bool:
    return bool(name) and (is_sqlite(conn) or len(folded(name)) <= _POSTGRES_NAME_BYTES)


def usable_name(conn: Connection, wanted: str, taken: Container[bytes], suffix: str = "") -> str:
    """`wanted + suffix` or, where the database cannot take that, a substitute that depends on it alone."""
    name, salt = wanted + suffix, ""
    while folded(name) in taken or not fits(conn, name):
        digest = hashlib.sha256(escape(wanted + salt).encode()).hexdigest()[:6]
        stem = wanted
        while not fits(conn, name := f"{stem}_{digest}{suffix}"):
            stem = stem[: min(len(stem) - 1, _POSTGRES_NAME_BYTES)]
        salt += "+"
    return name
