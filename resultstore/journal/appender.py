"""An open attempt's journal: what has been logged and is not yet known to be in the store."""

import os
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from resultstore.core import filecopies
from resultstore.core.attachments import Attachment
from resultstore.core.rich.file import reference
from resultstore.db.location import Location
from resultstore.db.locks import Lock
from resultstore.db.permissions import Permissions
from resultstore.errors import LoggerClosedError, say
from resultstore.journal import records
from resultstore.journal.events import Started
from resultstore.journal.segments import FileSegment, MemorySegment, Segment, SegmentName, lock_path
from resultstore.journal.waiting_files import put_beside_journal

SEGMENT_BYTES = 4 * 2**20
MEMORY_BYTES = 64 * 2**20

_COPY_BYTES = 2**20


class Journal:
    """Any thread appends, and `append` never raises for the disk's sake. The rest is for the writer thread.

    When a folder fails, the journal goes on in the next, then in memory up to a limit, and then
    counts what it drops. Each segment opens with `started`, so that it can be replayed alone.
    """

    def __init__(self, location: Location, attempt: str, started: Started, offline: bool) -> None:
        self.attempt, self.offline = attempt, offline
        self._started = started._asdict()
        self.trouble: OSError | None = None
        self.dropped = 0
        self.has_files = False  # Whether this attempt's large files may be waiting beside the journal.
        self.replaced: list[str] = []  # The SHA-256 of each attachment that a later attachment replaces.
        self.tables = Counter[str]()  # By SHA-256, how many records count on a large table's file.
        self._unsynced: list[Path] = []
        self._location, self._folders = location, location.journal_folders
        self._folder = 0
        self._sealed = False
        self._locks: dict[Path, Lock] = {}
        # Reentrant, because a signal handler may log or flush in the middle of a call.
        self.appending = threading.RLock()
        self.segments: list[Segment] = []

    def start(self, number: int = 0) -> None:
        self._current = self._new_segment(number)
        self.segments.append(self._current)

    @property
    def started(self) -> Started:
        return Started(**self._started)

    def amend(self, **fields: Any) -> None:
        """Change the `Started` that later segments open with."""
        self._started.update(fields)

    @property
    def folder(self) -> Path:
        return self._folders[min(self._folder, len(self._folders) - 1)]

    def append(self, record: bytes, droppable: bool = True) -> None:
        with self.appending:
            if self._sealed:
                raise LoggerClosedError("The logger was closed during this call, which stored nothing.")
            while True:
                segment = self._current
                if segment.path is None and droppable and self._memory_used() + len(record) > MEMORY_BYTES:
                    self.dropped += 1
                    return
                try:
                    segment.append(record)
                    return
                except OSError as error:
                    self.trouble = error
                    self._folder += 1
                    self._switch_to(self._new_segment(segment.number + 1))

    def keep(self, attachment: Attachment) -> Attachment:
        """Put a large file beside the journal. Where no folder takes it, this returns a reference to its source."""
        attachment.source()  # Raises if its bytes are gone.
        for folder in self._folders:
            try:
                with self.appending:
                    if self._sealed:
                        raise LoggerClosedError("The logger was closed during this call, which stored nothing.")
                    permissions = self._make_folder(folder)
                    self.tables.update([str(attachment.sha256)] if attachment.kind == "table" else [])
                path = put_beside_journal(attachment, folder, self.attempt, permissions)
                # A table's rows are committed before its event, so the store never counts on its file.
                self._unsynced += [path] if self.offline or attachment.kind != "table" else []
            except OSError as error:
                self.trouble = error
            else:
                self.has_files = True
                return attachment
        if attachment.kind == "table":  # It has no file of the user's.
            return Attachment("table", attachment.media_type, attachment.read(), attachment.caption)
        say(f"No folder has room for {attachment} ({self.trouble}), so only its path is logged. Keep that file.")
        return reference(attachment.path or "", attachment.caption)

    def sync_files(self) -> None:
        while self._unsynced:
            with suppress(OSError, IndexError):  # Another thread may have taken it, or moved its file.
                filecopies.sync(self._unsynced.pop())

    def seal(self, last_record: bytes) -> None:
        """Take no more, so that no other thread's call can return with a record that nobody will read."""
        with self.appending:
            self.append(last_record, droppable=False)
            self._sealed = True

    def is_on_disk(self) -> bool:
        return all(segment.is_on_disk() for segment in self.segments)

    def rotate(self) -> None:
        """Start a new segment when the current segment is large or lost, and move segments from memory to disk."""
        current = self._current
        lost = not current.is_on_disk()
        # Not during a backlog: an open file outlives the deletion of its folder, and descriptors are few.
        large = len(self.segments) == 1 and not self.offline and (current.size() >= SEGMENT_BYTES or bool(self.tables))
        # A signal handler may have interrupted an append, and be waiting for this thread.
        if (lost or large) and self.appending.acquire(timeout=0.1):
            try:
                if self._current.path is None:
                    self._folder = 0
                fresh = self._new_segment(self._current.number + 1)
                if fresh.path or self._current.path or large:
                    self._switch_to(fresh)
            finally:
                self.appending.release()
        for index, segment in enumerate(self.segments[:-1]):
            if self._current.path and not segment.is_on_disk():
                self.segments[index] = self._copied_to_disk(segment)

    def reclaim_oldest(self, damaged: bool) -> None:
        oldest = self.segments.pop(0)
        if self.tables:
            data = oldest.read(0, oldest.size())
            with self.appending:
                self.tables -= Counter({sha256: data.count(sha256.encode()) for sha256 in self.tables})
        oldest.discard(damaged)

    def share_with_children(self) -> None:
        """The attempt then counts as alive while a program that this process starts is."""
        for lock in self._locks.values():
            lock.share_with_children()

    def touch(self) -> None:
        with suppress(OSError):
            if self._current.path:
                os.utime(self._current.path)

    def sync(self) -> None:
        self.sync_files()
        for segment in list(self.segments):
            if isinstance(segment, FileSegment):
                segment.sync()

    def close(self, keep: bool, damaged: bool = False) -> None:
        for segment in self.segments:
            if not keep:
                segment.discard(damaged)
            elif isinstance(segment, FileSegment):
                segment.close()
        self.tables.clear()
        for lock in self._locks.values():
            lock.release()
            with suppress(OSError):
                lock.path.unlink()

    def erase(self) -> None:
        """Remove all that an interrupted `start` has made."""
        for folder in self._folders:
            with suppress(OSError):
                for path in folder.glob(f"{self.attempt}.*"):
                    path.unlink()
        self.close(keep=False)

    def _memory_used(self) -> int:
        return sum(segment.size() for segment in self.segments if segment.path is None)

    def _switch_to(self, segment: Segment) -> None:
        self.segments.append(segment)
        self._current = segment

    def _new_segment(self, number: int) -> Segment:
        if (file := self._new_file(number)) is not None:
            return file
        self._folder = len(self._folders)
        memory = MemorySegment(number)
        memory.append(records.HEADER + records.encode(self.started))
        return memory

    def _new_file(self, number: int, opening: bytes | None = None) -> FileSegment | None:
        name = str(SegmentName(self.attempt, filecopies.this_host(), number, self.offline))
        for index in range(self._folder, len(self._folders)):
            folder, file = self._folders[index], None
            try:
                file = FileSegment(folder / name, number, self._make_folder(folder))
                file.append(records.HEADER + records.encode(self.started) if opening is None else opening)
            except BaseException as error:
                if file:
                    file.discard()
                if not isinstance(error, OSError):
                    raise
                self.trouble = error
            else:
                self._folder = index
                return file
        return None

    def _make_folder(self, folder: Path) -> Permissions:
        permissions = Permissions.of_folder(self._location, folder)
        # A store's folder that has been deleted or moved is not made again behind the user's back.
        permissions.make_folder(folder, parents=folder == self._folders[-1])
        self._lock(folder, permissions)
        return permissions

    def _lock(self, folder: Path, permissions: Permissions) -> None:
        """Before the folder's first segment, so that a segment with a free lock always means a dead attempt."""
        path = lock_path(folder, self.attempt)
        if folder in self._locks and path.exists():
            return
        if stale := self._locks.pop(folder, None):
            stale.release()
        lock = self._locks[folder] = Lock(path, permissions)
        try:
            lock.try_acquire()
        except OSError:
            if not self.offline:
                del self._locks[folder]
                raise

    def _copied_to_disk(self, segment: Segment) -> Segment:
        """A copy on disk with the same offsets, or the segment itself while there can be none."""
        file = self._new_file(segment.number, opening=b"")
        if file is None:
            return segment
        try:
            for offset in range(0, segment.size(), _COPY_BYTES):
                file.append(segment.read(offset, _COPY_BYTES))
            if self.offline:
                file.sync()
        except OSError:
            file.discard()
            return segment
        if isinstance(segment, FileSegment):
            segment.close()
        return file
