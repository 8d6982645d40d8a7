"""Bring other tools' logs into a store, and report what was read and what was skipped."""

import itertools
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from resultstore.core.masking import Masker
from resultstore.core.text import printable
from resultstore.core.values import checked_name
from resultstore.db.database import Database, store_timeout
from resultstore.errors import InvalidValueError
from resultstore.importers.discovery import find_runs, name_apart
from resultstore.importers.parsers.diagnostics import Remark, Remarks
from resultstore.importers.parsers.runs import Bookmark, Row, Run
from resultstore.importers.recognition import Known, Match, attempt_id, stem_of
from resultstore.importers.sources import Reading, Source
from resultstore.importers.stamps import stamp_of
from resultstore.importers.stream import Stream, Unfolding
from resultstore.ingest.applier import Applier
from resultstore.ingest.bulk import apply_stream
from resultstore.journal import events
from resultstore.journal.secrets import masked_event

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_WORTH_A_WRITE = 2**20  # Fewer bytes than this are checked again sooner than their new stamps are stored.


class ImportedRun(NamedTuple):
    experiment: str
    trial: str
    format: str
    path: Path  # The file that its results came from; its folder, if there are several or none.
    results: int
    new_results: int
    is_new: bool


@dataclass(frozen=True)
class ImportReport:
    """What an import read, what it `skipped`, and `notes` on what it read otherwise than one might expect."""

    runs: list[ImportedRun]
    skipped: list[Remark]
    notes: list[Remark]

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
            f"Read {_counted(self.trials, 'trial')} ({self.new_trials:,} new) "
            f"with {_counted(self.results, 'result')} ({self.new_results:,} new)."
        ]
        groups = Counter((run.experiment, run.format) for run in self.runs)
        lines += [f"  {name}: {_counted(count, 'trial')}, {format}" for (name, format), count in groups.items()]
        for remark in self.skipped:
            lines.append(f"Skipped {_counted(remark.rows, 'row') + ' of ' if remark.rows else ''}{remark}")
        lines += [f"Note on {remark}" for remark in self.notes]
        return "\n".join(map(printable, lines))


def import_logs(
    database: Database | Callable[[], Database], path: Paths, experiment: str | None = None
) -> ImportReport:
    """Import every run under a path, or several. A function that opens the database is called once a run is found."""
    if experiment is not None:
        experiment = checked_name(experiment, "experiment")
    remarks = Remarks()
    with ExitStack() as cleanup:
        runs = find_runs([path] if isinstance(path, str | os.PathLike) else path, remarks, cleanup)
        for run in runs:
            run.experiment = experiment or run.experiment
        name_apart(runs)
        opened = database if isinstance(database, Database) else database()
        imported = _Import(Known(opened, experiment), remarks).apply(opened, runs)
    return ImportReport(imported, list(remarks.skipped.values()), list(remarks.told.values()))


class _Begun(NamedTuple):
    run: Run
    stem: str
    reading: Reading
    is_new: bool = False
    predecessors: frozenset[str] = frozenset()


class _Import:
    """Makes one stream of the events of all runs, and then a line of the report for each."""

    def __init__(self, known: Known, remarks: Remarks) -> None:
        self._known, self._remarks = known, remarks
        self._begun: list[_Begun] = []
        self._names: dict[str, tuple[str, str]] = {}

    def apply(self, database: Database, runs: list[Run]) -> list[ImportedRun]:
        added = Counter[str]()
        stream = itertools.chain.from_iterable(map(self._stream, _with_progress(runs, self._remarks)))
        for attempt, outcome in apply_stream(Applier(database), stream, store_timeout()):
            self._names[stem_of(attempt)] = outcome.experiment, outcome.trial
            added[stem_of(attempt)] += outcome.new_results
        if added:
            database.checkpoint()
        imported = []
        for run, stem, reading, is_new, predecessors in self._begun:
            experiment, trial = self._names[stem]
            imported.append(
                ImportedRun(experiment, trial, run.format, _path(run), reading.results, added[stem], is_new)
            )
            if predecessors - self._names.keys():
                reason = f"is not the run that was imported from here before, so it is a new trial, {trial!r}."
                self._remarks.tell(_path(run), reason)
        return imported

    def _stream(self, run: Run) -> Iterable[tuple[str, int, events.Event]]:
        if self._known.was_logged(run):
            self._remarks.tell(run.folder, "a logger wrote this run to the store already, so its files were not read.")
            return ()
        try:
            for name in (run.experiment, run.name, *run.tags):
                checked_name(name, "run or tag")
        except InvalidValueError as error:
            self._remarks.skip(_path(run), str(error))
            return ()
        reading = Reading.of(run)
        match = self._known.by_stamps(run, reading)
        stream = self._unchanged(run, match) if match and match.is_unchanged else self._read(run, reading, match)
        return _without_secrets(stream)

    def _unchanged(self, run: Run, match: Match) -> Stream:
        candidate, reading, stamps, _ = match
        self._begun.append(_Begun(run, candidate.stem, reading))
        self._names[candidate.stem] = candidate.experiment, candidate.trial
        reading.repeat(self._remarks, with_torn_ends=True)
        if sum(stamp.size for path, stamp in stamps.items() if stamp != reading.stamps[path]) > _WORTH_A_WRITE:
            yield _sourced(candidate.stem, Source(candidate.identity, replace(reading, stamps=stamps)))

    def _read(self, run: Run, reading: Reading, match: Match | None) -> Stream:
        """All of the run or, given a match, what follows its bookmark."""
        remarks = Remarks(self._remarks.advance)
        if match:
            reading = replace(match.reading, outline=reading.outline, stamps=match.stamps)
            reading.repeat(remarks, with_torn_ends=False)
        else:
            # Before the rows are read, so that a change meanwhile shows next time.
            with remarks.guarding(_path(run)):
                reading.stamps = {path: stamp_of(path) for path in map(str, run.watched)}
        bookmark = reading.bookmark or Bookmark()
        rows = _rows(run, remarks, bookmark)
        first = next(rows, None)
        if run.is_partial and self._known.came_from(run):  # It would not be recognised by what is left of it.
            self._remarks.add(remarks)
            return
        if match:
            stored = self._known.so_far(match)
        else:
            stored = self._known.by_values(run, first, lambda: _rows(run, Remarks(), Bookmark()))
        self._begun.append(_Begun(run, stored.stem, reading, not stored.attempts, stored.predecessors))
        yield from Unfolding(run, stored, reading, remarks).stream(first, rows)
        with remarks.guarding(_path(run)):
            reading.end(bookmark, remarks)
        self._remarks.add(remarks)
        yield _sourced(stored.stem, Source(stored.identity, None if remarks.interrupted else reading))


def _without_secrets(stream: Stream) -> Stream:
    masker = Masker()
    for item in stream:
        yield item if type(item[2]) is events.Result else (item[0], item[1], masked_event(item[2], masker))


def _sourced(stem: str, source: Source) -> tuple[str, int, events.Event]:
    index = len(source.reading.applied) - 1 if source.reading else 0  # The last one's batch is under way.
    return attempt_id(stem, index), events.UNNUMBERED, events.Sourced(events.now(), stem, str(source))


def _path(run: Run) -> Path:
    return run.sources[0] if len(run.sources) == 1 else run.folder


def _rows(run: Run, remarks: Remarks, bookmark: Bookmark) -> Iterator[Row]:
    with remarks.guarding(_path(run)):
        yield from run.rows(remarks, bookmark)


def _with_progress(runs: list[Run], remarks: Remarks) -> Iterator[Run]:
    """The runs, while a bar follows the bytes that are read of them."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield from runs
        return
    sharers = Counter(source for run in runs for source in run.sources)
    sizes = [1 + sum(one.stat().st_size / sharers[one] for one in run.sources if one.is_file()) for run in runs]
    with _bar(sum(sizes)) as show:
        done = end = 0.0

        def advance(amount: int) -> None:
            nonlocal done
            done = min(done + amount, end)
            show(done)

        remarks.advance = advance
        for run, size in zip(runs, sizes, strict=True):
            done, end = end, end + size
            show(done)
            yield run


@contextmanager
def _bar(total: float) -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("Importing", total=total)
        shown = 0.0

        def show(done: float) -> None:
            nonlocal shown
            if done - shown > total / 1000:
                progress.update(task, completed=(shown := done))

        yield show


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"
