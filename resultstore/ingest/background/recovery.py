"""Apply the journals that dead or offline writers left behind."""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from resultstore.core.statuses import CRASHED, STALE_MICROSECONDS
from resultstore.db.location import Location
from resultstore.db.permissions import Permissions
from resultstore.errors import StoreUnavailableError, StoreVersionError
from resultstore.ingest.applier import Applier
from resultstore.journal import events, records
from resultstore.journal.segments import DAMAGED, REJECTED, FileSegment, lock_path
from resultstore.journal.waiting_journals import Segments, is_dead, is_of_older_release, waiting_journals

BATCH_BYTES = 2**20


@dataclass
class SyncReport:
    """What replaying journals did."""

    journals: int = 0
    results: int = 0  # New to the store.
    crashed: int = 0
    unfinished: int = 0  # Journals that are kept, as their jobs may still be writing.
    problems: list[str] = field(default_factory=list)


class Rejects:
    """Keeps the events that the store refuses in a file of the journal's format."""

    def __init__(self, folder: Path, attempt: str, permissions: Permissions) -> None:
        self._path, self._permissions = folder / f"{attempt}{REJECTED}", permissions
        self._count, self._reason = 0, ""

    def __call__(self, numbered: events.Numbered, error: Exception) -> None:
        if type(numbered[1]) is not events.Heartbeat:
            with open(self._path, "ab", opener=self._permissions.open) as file:
                file.write((b"" if file.tell() else records.HEADER) + records.encode(numbered[1]))
            self._count, self._reason = self._count + 1, str(getattr(error, "orig", error))[:200]

    def problems(self) -> list[str]:
        problem = f"{self._count} record(s) could not be stored ({self._reason}), and are kept in {self._path}."
        return [problem] if self._count else []


def recover(
    applier: Applier, timeout: float, everything: bool = False, skip: Collection[str] = (), of: Location | None = None
) -> SyncReport:
    """Replay the journals of dead attempts or, with `everything`, offline and running ones too.

    For a temporary copy of a store, `of` is that store, whose journals are left as they are.
    """
    report, location = SyncReport(), of or applier.database.location
    for attempt, segments in waiting_journals(location).items():
        if attempt in skip or (segments[0][0].offline and not everything):
            continue
        dead = is_dead(segments)
        if dead or everything or (dead is False and is_of_older_release(segments)):
            # Another process may be replaying it too. That is harmless, and nothing is then opened ahead of it.
            try:
                with ExitStack() as opened:
                    _Replay(applier, timeout, report, attempt, dead, location).run(segments, opened)
            except StoreVersionError as error:
                report.problems.append(str(error))
            except StoreUnavailableError:
                raise
            except OSError as error:
                report.problems.append(f"A journal cannot be read, and is left where it is: {error}")
    applier.refresh_views()
    return report


class _Replay:
    def __init__(
        self, applier: Applier, timeout: float, report: SyncReport, attempt: str, dead: bool | None, location: Location
    ) -> None:
        self._location, self._is_copy = location, location != applier.database.location
        self._applier, self._timeout, self._report = applier, timeout, report
        self._attempt, self._dead = attempt, dead
        self._started: events.Started | None = None
        self._ended_by: str | None = None
        self._last_at = 0

    def run(self, listed: Segments, stack: ExitStack) -> None:
        segments = [stack.enter_context(closing(segment)) for segment in self._open(listed)]
        if not segments:
            return
        for segment in segments:
            records.checked_format(segment.read(0, 64), segment.path)
        written_at = 0
        with suppress(OSError):
            written_at = segments[-1].path.stat().st_mtime_ns // 1000
        # On a network filesystem, a part of a growing file can read as zeros for a moment.
        is_quiet = self._dead or time.time_ns() // 1000 - written_at > STALE_MICROSECONDS
        folder = (
            self._applier.database.location.journal_folders[0].parent if self._is_copy else segments[-1].path.parent
        )
        rejects = Rejects(folder, self._attempt, Permissions.like(segments[-1].path))
        damaged = []
        for segment in segments:
            reader, end = records.RecordReader(segment.read, segment.number, segment.path), segment.size()
            while taken := reader.take(end, BATCH_BYTES, skip_damage=is_quiet or segment is not segments[-1]):
                self._apply(taken, rejects)
            damaged.append(reader.damaged)
        self._record_end(written_at, rejects)
        self._report.problems += rejects.problems()
        has_ended = self._dead or (self._ended_by not in (None, events.IDLE) and self._dead is None)
        finished = has_ended and not self._is_copy
        for segment, is_damaged in zip(segments, damaged, strict=True):
            if is_damaged:
                self._report.problems.append(
                    f"The journal {segment.path} is damaged. Its readable records were stored, and the "
                    + (f"file is kept with {DAMAGED} added to its name." if finished else "file is kept.")
                )
            if finished:
                segment.discard(damaged=is_damaged)
                with suppress(OSError):
                    lock_path(segment.path.parent, self._attempt).unlink()
        self._report.unfinished += not finished

    def _open(self, listed: Segments) -> Iterator[FileSegment]:
        """The segments with no gap between them, including any begun since they were listed."""
        folders = self._location.journal_folders
        paths = {name.number: path for name, path in listed}
        name = listed[-1][0]
        while True:
            name = name._replace(number=name.number + 1)
            later = next((folder / str(name) for folder in folders if os.path.exists(folder / str(name))), None)
            if later is None:
                break
            paths[name.number] = later
        for number, path in sorted(paths.items()):
            with suppress(FileNotFoundError):  # Its writer has applied and removed it.
                yield FileSegment(path, number)

    def _apply(self, taken: list[events.Numbered], rejects: Rejects) -> None:
        first = taken[0][1]
        if self._started is None:
            self._report.journals += 1
            # With its opening damaged, an attempt that the store never saw still gets a place.
            nameless = events.Started(first.at, "recovered", self._attempt)
            self._started = first if isinstance(first, events.Started) else nameless
        for seq, event in taken:
            if seq and type(event) in (events.Ended, events.Reopened):
                self._ended_by = getattr(event, "ended_by", None)
        self._last_at = max(self._last_at, taken[-1][1].at)
        batch = events.Batch(self._attempt, [(events.UNNUMBERED, self._started), *taken])
        for outcome in self._applier.apply_what_can_be(batch, self._timeout, rejects):
            self._report.results += outcome.new_results

    def _record_end(self, written_at: int, rejects: Rejects) -> None:
        if self._started is None or self._ended_by:
            return
        if self._dead:
            self._report.crashed += 1
            self._apply([(events.UNNUMBERED, events.Ended(self._last_at, CRASHED, events.RECOVERY))], rejects)
        else:
            self._apply([(events.UNNUMBERED, events.Heartbeat(written_at - (self._started.skew or 0)))], rejects)
