"""Bring other tools' logs into a store, and report what was read and what was skipped."""

import itertools
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from resultstore.core.masking import Masker
from resultstore.core.text import printable
from resultstore.core.values import checked_name
from resultstore.core.wording import counted
from resultstore.db.database import Database, store_timeout
from resultstore.errors import InvalidValueError
from resultstore.importers.discovery import disambiguate_names, find_runs
from resultstore.importers.fingerprints import fingerprint_of
from resultstore.importers.parsers.diagnostics import Diagnostic, Diagnostics, report_lines
from resultstore.importers.parsers.runs import Bookmark, Row, Run
from resultstore.importers.recognition import Match, StoredRuns, attempt_id, prefix_of
from resultstore.importers.sources import Reading, Source
from resultstore.importers.stream import RunEvents, Stream
from resultstore.ingest.applier import Applier
from resultstore.ingest.bulk import apply_stream
from resultstore.journal import events
from resultstore.journal.secrets import masked_event

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_MIN_BYTES_TO_SAVE = 2**20  # Below this, checking files again is quicker than saving their new fingerprints.


class ImportedRun(NamedTuple):
    """One run that an import read, and the trial that holds it."""

    experiment: str
    trial: str
    format: str
    path: Path  # The file that its results came from; its folder, if there are several or none.
    results: int
    new_results: int
    is_new: bool


@dataclass(frozen=True)
class ImportReport:
    """What an import read. `print` it for a summary.

    Attributes:
        runs: Each run that was read: its `experiment`, `trial`, `format` and `path`, the number of its `results` and
            `new_results`, and whether its trial `is_new`.
        skipped: The files and rows that could not be read. Each has a `path`, a `reason` and, for rows, their count
            in `rows` and their `lines`.
        notes: The same, for files that were passed over or that deserve a look.
        trials: The number of runs that were read, with those that the store already had.
        new_trials: The number of trials that this import created.
        results: The number of results in all the runs.
        new_results: The number of results that this import added.
    """

    runs: list[ImportedRun]
    skipped: list[Diagnostic]
    notes: list[Diagnostic]

    @property
    def trials(self) -> int:
        return len(self.runs)

    @property
    def new_trials(self) -> int:
        return sum(run.is_new for run in self.runs)

    @property
    def results(self) -> int:
        return sum(run.results for run in self.runs)

    @property
    def new_results(self) -> int:
        return sum(run.new_results for run in self.runs)

    def __str__(self) -> str:
        lines = [
            f"Read {counted(self.trials, 'trial')} ({self.new_trials:,} new) "
            f"with {counted(self.results, 'result')} ({self.new_results:,} new)."
        ]
        groups = Counter((run.experiment, run.format) for run in self.runs)
        lines += [f"  {name}: {counted(count, 'trial')}, {format}" for (name, format), count in groups.items()]
        lines += [f"Skipped {line}" for line in report_lines(self.skipped)]
        lines += [f"Note on {line}" for line in report_lines(self.notes)]
        return "\n".join(map(printable, lines))


def import_logs(
    database: Database | Callable[[], Database], path: Paths, experiment: str | None = None
) -> ImportReport:
    """Import every run under a path, or several. A function that opens the database is called once a run is found."""
    if experiment is not None:
        experiment = checked_name(experiment, "experiment")
    diagnostics = Diagnostics()
    with ExitStack() as cleanup:
        runs = find_runs([path] if isinstance(path, str | os.PathLike) else path, diagnostics, cleanup)
        for run in runs:
            run.experiment = experiment or run.experiment
        disambiguate_names(runs)
        opened = database if isinstance(database, Database) else database()
        imported = _Import(StoredRuns(opened, experiment), diagnostics).apply(opened, runs)
    return ImportReport(imported, list(diagnostics.skipped.values()), list(diagnostics.notes.values()))


class _StartedRun(NamedTuple):
    run: Run
    prefix: str
    reading: Reading
    is_new: bool = False
    predecessors: frozenset[str] = frozenset()


class _Import:
    """Applies the events of all runs as one stream, and then describes each run for the report."""

    def __init__(self, stored_runs: StoredRuns, diagnostics: Diagnostics) -> None:
        self._stored_runs, self._diagnostics = stored_runs, diagnostics
        self._started: list[_StartedRun] = []
        self._names: dict[str, tuple[str, str]] = {}

    def apply(self, database: Database, runs: list[Run]) -> list[ImportedRun]:
        added = Counter[str]()
        stream = itertools.chain.from_iterable(map(self._stream, _with_progress(runs, self._diagnostics)))
        for attempt, outcome in apply_stream(Applier(database), stream, store_timeout()):
            self._names[prefix_of(attempt)] = outcome.experiment, outcome.trial
            added[prefix_of(attempt)] += outcome.new_results
        if added:
            database.checkpoint()
        imported = []
        for run, prefix, reading, is_new, predecessors in self._started:
            experiment, trial = self._names[prefix]
            imported.append(
                ImportedRun(experiment, trial, run.format, _path(run), reading.results, added[prefix], is_new)
            )
            if predecessors - self._names.keys():
                reason = f"is not the run that was imported from here before, so it is a new trial, {trial!r}."
                self._diagnostics.note(_path(run), reason)
        return imported

    def _stream(self, run: Run) -> Iterable[tuple[str, int, events.Event]]:
        if self._stored_runs.was_logged(run):
            reason = "a logger wrote this run to the store already, so its files were not read."
            self._diagnostics.note(run.folder, reason)
            return ()
        try:
            for name in (run.experiment, run.name, *run.tags):
                checked_name(name, "run or tag")
        except InvalidValueError as error:
            self._diagnostics.skip(_path(run), str(error))
            return ()
        reading = Reading.of(run)
        match = self._stored_runs.by_fingerprints(run, reading)
        stream = self._unchanged(run, match) if match and match.is_unchanged else self._read(run, reading, match)
        return _without_secrets(stream)

    def _unchanged(self, run: Run, match: Match) -> Stream:
        candidate, reading, fingerprints, _ = match
        self._started.append(_StartedRun(run, candidate.prefix, reading))
        self._names[candidate.prefix] = candidate.experiment, candidate.trial
        reading.repeat(self._diagnostics, with_torn_ends=True)
        touched = sum(now.size for path, now in fingerprints.items() if now != reading.fingerprints[path])
        if touched > _MIN_BYTES_TO_SAVE:
            yield _sourced(candidate.prefix, Source(candidate.identity, replace(reading, fingerprints=fingerprints)))

    def _read(self, run: Run, reading: Reading, match: Match | None) -> Stream:
        """The events of the whole run or, given a match, of the rows after its bookmark."""
        diagnostics = Diagnostics(self._diagnostics.advance)
        if match:
            reading = replace(match.reading, outline=reading.outline, fingerprints=match.fingerprints)
            reading.repeat(diagnostics, with_torn_ends=False)
        else:
            # Before the rows are read, so that a change meanwhile shows next time.
            with diagnostics.guarding(_path(run)):
                reading.fingerprints = {path: fingerprint_of(path) for path in map(str, run.watched)}
        bookmark = reading.bookmark or Bookmark()
        rows = _rows(run, diagnostics, bookmark)
        first = next(rows, None)
        if run.is_partial and self._stored_runs.came_from(run):  # Half a file would not match the stored trial.
            self._diagnostics.add(diagnostics.skipped.values(), diagnostics.notes.values())
            return
        if match:
            stored = self._stored_runs.stored_run(match)
        else:
            stored = self._stored_runs.by_values(run, first, lambda: _rows(run, Diagnostics(), Bookmark()))
        self._started.append(_StartedRun(run, stored.prefix, reading, not stored.attempts, stored.predecessors))
        yield from RunEvents(run, stored, reading, diagnostics).stream(first, rows)
        with diagnostics.guarding(_path(run)):
            reading.end(bookmark, diagnostics)
        self._diagnostics.add(diagnostics.skipped.values(), diagnostics.notes.values())
        yield _sourced(stored.prefix, Source(stored.identity, None if diagnostics.interrupted else reading))


def _without_secrets(stream: Stream) -> Stream:
    masker = Masker()
    for item in stream:
        yield item if type(item[2]) is events.Result else (item[0], item[1], masked_event(item[2], masker))


def _sourced(prefix: str, source: Source) -> tuple[str, int, events.Event]:
    index = len(source.reading.applied) - 1 if source.reading else 0  # The last attempt's batch is still open.
    return attempt_id(prefix, index), events.UNNUMBERED, events.Sourced(events.now(), prefix, str(source))


def _path(run: Run) -> Path:
    return run.sources[0] if len(run.sources) == 1 else run.folder


def _rows(run: Run, diagnostics: Diagnostics, bookmark: Bookmark) -> Iterator[Row]:
    with diagnostics.guarding(_path(run)):
        yield from run.rows(diagnostics, bookmark)


def _with_progress(runs: list[Run], diagnostics: Diagnostics) -> Iterator[Run]:
    """Yield the runs, while a progress bar follows the bytes that have been read."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield from runs
        return
    from rich.console import Console
    from rich.progress import Progress

    readers = Counter(source for run in runs for source in run.sources)
    sizes = [1 + sum(path.stat().st_size / readers[path] for path in run.sources if path.is_file()) for run in runs]
    total = sum(sizes)
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("Importing", total=total)
        done = shown = end = 0.0

        def advance(amount: int) -> None:
            nonlocal done, shown
            done = min(done + amount, end)
            if done - shown > total / 1000:
                progress.update(task, completed=(shown := done))

        diagnostics.advance = advance
        for run, size in zip(runs, sizes, strict=True):
            done, end = end, end + size
            advance(0)
            yield run
