"""Look for damage: in the file, between the rows and what is derived from them, in views, journals and kept files."""

import functools
import math
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from sqlalchemy import Connection, Row, and_, or_, select, text
from sqlalchemy.exc import DBAPIError

from resultstore.admin import large_files
from resultstore.core import filecopies, references
from resultstore.core.attachments import MAX_BYTES, Attachment
from resultstore.core.cells import to_cell, unescape
from resultstore.db import dialect, relations
from resultstore.db.database import Database
from resultstore.db.location import Location
from resultstore.errors import CorruptStoreError
from resultstore.journal.segments import DAMAGED, REJECTED
from resultstore.storage import contents, generations, views
from resultstore.storage.chunks import results
from resultstore.storage.models import attachments, experiments, has_format_0003, summaries, trials
from resultstore.storage.rows import StoredResult, fetch, key_names, live_results
from resultstore.storage.tables import reading
from resultstore.storage.tables.parts import is_live_attachment
from resultstore.storage.writing.amendments import is_same
from resultstore.storage.writing.tally import Tally

_EXACT = ("has_numbers", "count", "min", "min_step", "max", "max_step", "last_attempt", "last_step", "last")


def problems(database: Database, location: Location) -> list[str]:
    """`database` is the store at the location, or a copy of it."""
    found = [
        f"{path} holds records that could not be stored. Delete it once you have what you need of it."
        for folder in location.journal_folders
        for suffix in (DAMAGED, REJECTED)
        for path in sorted(folder.glob(f"*{suffix}"))
    ]
    try:
        with database.read() as conn:
            damage = list(_file_damage(conn))
            found += damage or [*_wrong_summaries(conn), *_wrong_tables(conn), *_broken_views(conn)]
            outside = [] if damage else _files_outside(conn, location)
        # With the transaction over, as hashing can take long.
        found += [f"{owner}: {path} {change}." for owner, path, file in outside if (change := _change_in(path, file))]
    except CorruptStoreError as error:
        found.append(str(error))
    return found


def _files_outside(conn: Connection, location: Location) -> list[tuple[str, str, Attachment]]:
    """Each reference that is not superseded and each large file, as (owner, path, attachment)."""
    c, large = attachments.c, large_files.located(conn, [location])
    named = select(trials.c.id, trials.c.name, experiments.c.name).join(experiments)
    names = {id: f"Trial {trial!r} of {experiment!r}" for id, trial, experiment in conn.execute(named)}
    is_live = text(is_live_attachment(attachments.name))
    found: dict[tuple[object, ...], tuple[str, str, Attachment]] = {}
    for row, attachment in contents.stored(
        conn, or_(and_(c.sha256.is_(None), is_live), and_(c.sha256.is_not(None), c.size > MAX_BYTES))
    ):
        if (path := large.get(row.sha256) if row.sha256 else row.path) and "://" not in str(path):
            what = "the kept copy of" if row.sha256 else "the reference"
            about = f"{names[row.trial_id]}, {what} {row.key!r}" + ("" if row.step is None else f" at step {row.step}")
            found.setdefault((row.trial_id, path, row.stamp, row.size), (about, str(path), attachment))
    return list(found.values())


def _change_in(path: str, attachment: Attachment) -> str | None:
    try:
        if (change := references.change_in(path, attachment.size, attachment.stamp)) or not attachment.sha256:
            return change
        with open(path, "rb") as file:
            return None if filecopies.digest_of(file)[1] == attachment.sha256 else "has changed"
    except OSError as error:
        return f"cannot be read ({error.strerror})"


def _file_damage(conn: Connection) -> Iterator[str]:
    if dialect.is_sqlite(conn):
        yield from (
            f"SQLite reports: {line}" for line in dialect.run(conn, "PRAGMA integrity_check").scalars() if line != "ok"
        )
        for table in set(dialect.run(conn, "PRAGMA foreign_key_check").scalars()):
            yield f"{table} has rows that belong to nothing."


def _wrong_summaries(conn: Connection) -> Iterator[str]:
    for experiment in conn.execute(select(experiments.c.id, experiments.c.name)).all():
        names = key_names(conn, experiment.id)
        for trial in conn.execute(select(trials).where(trials.c.experiment_id == experiment.id)).all():
            for fault in _faults(conn, trial, names):
                yield f"Trial {trial.name!r} of {experiment.name!r}: {fault}. Merge into a new store to mend it."


def _wrong_tables(conn: Connection) -> Iterator[str]:
    """A table's rows must give the bytes that have its SHA-256, unless those bytes are kept."""
    sql = f"""
        SELECT e.name, t.name, x.key, x.step, x.sha256
        FROM _rs_experiment e JOIN _rs_trial t ON t.experiment_id = e.id JOIN _rs_attachment x ON x.trial_id = t.id
        LEFT JOIN _rs_table s ON s.sha256 = x.sha256 AND s.stored = s.size
        WHERE x.kind = 'table' AND (s.sha256 IS NOT NULL OR x.size <= {MAX_BYTES}
              AND NOT EXISTS (SELECT 1 FROM _rs_content c WHERE c.sha256 = x.sha256)) ORDER BY x.id"""
    is_intact = functools.cache(functools.partial(reading.is_intact, conn))
    found = fetch(conn, sql) if has_format_0003(conn) else ()
    for *names, step in dict.fromkeys(row[:-1] for row in found if not is_intact(row[-1])):
        experiment, trial, key = map(unescape, names)
        yield f"Trial {trial!r} of {experiment!r}: the rows of {key!r} at step {step} have changed. Restore a backup."


def _faults(conn: Connection, trial: Row[tuple[object, ...]], names: dict[int, str]) -> Iterator[str]:
    computed: defaultdict[int, Tally] = defaultdict(Tally)
    count, differs = 0, None
    copies, order = _copies(conn, trial.id, names), generations.of_trials(conn, [trial.id])[trial.id]
    try:
        for result in live_results(conn, trial.id):
            count += 1
            if differs is None and not _is_copy(next(copies, None), result):
                differs = count
            for position, value in result.values.items():
                computed[position].add_value(order[result.attempt], result.step, result.attempt, to_cell(value))
    except (RuntimeError, ValueError, TypeError):
        yield f"result {count + 1} cannot be read"
        return
    if count != trial.num_results:
        yield f"it counts {trial.num_results} results and has {count}"
    stored = {row.position: row for row in conn.execute(select(summaries).where(summaries.c.trial_id == trial.id))}
    for position in sorted(stored.keys() | computed.keys()):
        row = stored.get(position)
        if row is None or not _agree(Tally.of_row(row), row.mean, computed[position]):
            yield f"the summary of {names.get(position)!r} differs from its results"
    if differs or next(copies, None):
        yield f"its chunks differ from its results, from result {differs or count + 1}"


def _copies(conn: Connection, trial_id: int, names: dict[int, str]) -> Iterator[results.Result]:
    """The results as read through chunks. Stops early at a chunk that cannot be read."""
    with suppress(LookupError, RuntimeError, ValueError, TypeError, struct.error):
        yield from results.live(conn, trial_id, names)


def _is_copy(copy: results.Result | None, result: StoredResult) -> bool:
    same_place = copy is not None and copy[:-1] == (result.seq, result.step, result.attempt, result.logged_at)
    return copy is not None and same_place and is_same(copy.values, result.values)


def _agree(stored: Tally, mean: float | None, computed: Tally) -> bool:
    if any(getattr(stored, name) != getattr(computed, name) for name in _EXACT):
        return False
    if computed.magnitude > 1e280:  # Whether such a sum overflows depends on its order.
        return True
    if mean is None or computed.mean is None:
        return mean is computed.mean
    return math.isclose(mean, computed.mean, abs_tol=1e-9 * computed.magnitude)


def _broken_views(conn: Connection) -> Iterator[str]:
    found = conn.execute(select(experiments).where(experiments.c.progress_view.is_not(None))).all()
    lagging = {
        name: row.view_revision != row.key_revision for row in found for name in (row.progress_view, row.trials_view)
    }
    for name in [*views.definitions(conn), *lagging]:
        if relations.is_ours(conn, name) is False:
            yield f"Another table or view has the name of the view {name!r}. Rename it, then run `resultstore views`."
            continue
        try:
            with conn.begin_nested():
                dialect.run(conn, f"SELECT * FROM {dialect.quote(name)} LIMIT 0").all()
        except DBAPIError:
            yield f"The view {name!r} is missing or broken. `resultstore views` makes it again."
            continue
        if lagging.get(name) and not dialect.is_sqlite(conn):
            yield f"The view {name!r} lacks the newest keys. Run `resultstore views` with the role that owns it."
