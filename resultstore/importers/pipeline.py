"""Bring other tools' logs into a store, and report what was read and what was skipped."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from resultstore.core.text import printable
from resultstore.core.values import checked_name
from resultstore.db.database import Database, patience
from resultstore.errors import InvalidValueError
from resultstore.importers.discovery import find_runs, name_apart
from resultstore.importers.readers.remarks import Remark, Remarks
from resultstore.importers.readers.runs import Row, Run
from resultstore.importers.recognition import Known, Stored
from resultstore.importers.stream import Stream, Unfolding
from resultstore.ingest.applier import Applier
from resultstore.ingest.bulk import apply_stream

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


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
        imported = _apply(opened, runs, Known(opened, experiment), remarks)
    return ImportReport(imported, list(remarks.skipped.values()), list(remarks.told.values()))


def _apply(database: Database, runs: list[Run], known: Known, remarks: Remarks) -> list[ImportedRun]:
    begun: list[tuple[Run, Stored, Unfolding]] = []

    def stream() -> Stream:
        for run in _with_progress(runs, remarks):
            if known.was_logged(run):
                remarks.tell(run.folder, "a logger wrote this run to the store already, so its files were not read.")
                continue
            try:
                for name in (run.experiment, run.name, *run.tags):
                    checked_name(name, "run or tag")
            except InvalidValueError as error:
                remarks.skip(_path(run), str(error))
                continue
            rows = _rows(run, remarks)
            first = next(rows, None)
            stored = known.stored(run, first, partial(_rows, run, Remarks()))
            begun.append((run, stored, Unfolding(run, stored, remarks)))
            yield from begun[-1][2].stream(first, rows)

    names, added = {}, Counter[str]()
    for attempt, outcome in apply_stream(Applier(database), stream(), patience()):
        stem = Stored.stem_of(attempt)
        names[stem] = outcome.experiment, outcome.trial
        added[stem] += outcome.new_results
    database.checkpoint()
    imported = []
    for run, stored, unfolding in begun:
        experiment, trial = names[stored.stem]
        counts = unfolding.results, added[stored.stem]
        imported.append(ImportedRun(experiment, trial, run.format, _path(run), *counts, not stored.attempts))
        if stored.predecessors - names.keys():
            remarks.tell(
                _path(run), f"is not the run that was imported from here before, so it is a new trial, {trial!r}."
            )
    return imported


def _path(run: Run) -> Path:
    return run.sources[0] if len(run.sources) == 1 else run.folder


def _rows(run: Run, remarks: Remarks) -> Iterator[Row]:
    with remarks.guarding(_path(run)):
        yield from run.rows(remarks)


def _with_progress(runs: list[Run], remarks: Remarks) -> Iterator[Run]:
    """The runs, while a bar follows the bytes that are read of them."""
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
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda _: None
        return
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
