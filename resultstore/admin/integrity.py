"""Look for damage: in the file, between the rows and what is derived from them, in views, journals and kept files."""

import bisect
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator

from sqlalchemy import Connection, Row, and_, or_, select, text
from sqlalchemy.exc import DBAPIError

from resultstore.admin import large_files
from resultstore.core import filecopies, references
from resultstore.core.attachments import MAX_BYTES, Attachment
from resultstore.core.cells import unescape
from resultstore.db import dialect, relations
from resultstore.db.database import Database
from resultstore.db.location import Location
from resultstore.errors import CorruptStoreError
from resultstore.journal.segments import DAMAGED, REJECTED
from resultstore.storage import contents, generations, views
from resultstore.storage.chunks.verification import Verifier
from resultstore.storage.models import attachments, experiments, has_format_0003, summaries, trials
from resultstore.storage.rows import DAMAGE, fetch, key_names, live_columns
from resultstore.storage.tables import reading
from resultstore.storage.tables.parts import is_live_attachment
from resultstore.storage.writing.packer import Packer, ResultBuffer
from resultstore.storage.writing.tally import Tally

_BATCH_SIZE = 100_000  # Values, and characters of text.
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
    count, verifier, order = 0, Verifier(conn, trial.id), generations.of_trials(conn, [trial.id])[trial.id]
    try:
        for attempt_id, number, packer in _batches(conn, trial, verifier):
            count += sum(len(group.seqs) for group in packer.groups)
            verifier.add(attempt_id, number, packer)
            for key in packer.kinds:
                packer.add_to(computed[int(key)], key, order[number], number)
    except DAMAGE:
        yield f"a result past the first {count:,} cannot be read" if count else "a result cannot be read"
        return
    if count != trial.num_results:
        yield f"it counts {trial.num_results} results and has {count}"
    stored = {row.position: row for row in conn.execute(select(summaries).where(summaries.c.trial_id == trial.id))}
    for position in sorted(stored.keys() | computed.keys()):
        row = stored.get(position)
        if row is None or not _agree(Tally.of_row(row), row.mean, computed[position]):
            yield f"the summary of {names.get(position)!r} differs from its results"
    if (step := verifier.first_wrong_step()) is not None:
        yield f"its chunks differ from its results, from step {step}"


def _batches(conn: Connection, trial: Row[tuple[object, ...]], verifier: Verifier) -> Iterator[tuple[int, int, Packer]]:
    """The live results in logged order, with their attempt's id and number. None crosses the end of a stretch."""
    found = live_columns(conn, trial.id)
    for (attempt_id, number), its in itertools.groupby(found, lambda results: (results.attempt_id, results.attempt)):
        placed, size = ResultBuffer(), 0
        for results in its:
            while results.seqs:
                end = verifier.end_of_stretch(attempt_id)
                taken = max(bisect.bisect_right(results.seqs, end), 1) if end else len(results.seqs)
                some, results = results.part(0, taken), results.part(taken)
                placed.add_stored(some, trial.epoch)
                size += taken * (len(some.columns) + 1) + some.text_size
                if size > _BATCH_SIZE or (end and some.seqs[-1] >= end):
                    yield attempt_id, number, Packer(placed)
                    placed, size = ResultBuffer(), 0
        if placed:
            yield attempt_id, number, Packer(placed)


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
