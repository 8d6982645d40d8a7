"""The journals that wait beside a store, and whether their writers still run."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from resultstore.core.filecopies import this_host
from resultstore.db.location import Location
from resultstore.db.locks import is_free
from resultstore.db.mounts import Mount, mount_of
from resultstore.errors import StoreVersionError
from resultstore.journal import records
from resultstore.journal.segments import SegmentName, lock_path

_OLDEST_WRITER = 2  # The journal format of the releases that `versions.OLDEST_WRITER` lets write.

Segments = list[tuple[SegmentName, Path]]


def waiting_journals(location: Location) -> dict[str, Segments]:
    """The segments of each attempt that has a journal, oldest attempt first."""
    found: defaultdict[str, Segments] = defaultdict(list)
    for folder in location.journal_folders:
        with suppress(OSError):
            for entry in os.listdir(folder):
                if name := SegmentName.parse(entry):
                    found[name.attempt].append((name, folder / entry))
    return {attempt: sorted(found[attempt]) for attempt in sorted(found)}


def abandoned_journals(location: Location) -> list[Path]:
    """A segment of each journal that no running writer is going to apply."""
    found = waiting_journals(location).values()
    abandoned = [segments[0][1] for segments in found if segments[0][0].offline or is_dead(segments) is not False]
    return [path for path in abandoned if path.exists()]


def live_locks(location: Location) -> list[Path]:
    """The lock of each journal whose writer is running and not offline."""
    online = [segments for segments in waiting_journals(location).values() if not segments[0][0].offline]
    firsts = (segments[0] for segments in online if is_dead(segments) is False)
    return [lock_path(path.parent, name.attempt) for name, path in firsts]


def is_of_older_release(segments: Segments) -> bool:
    """Whether the journal comes from a release too old to write to an upgraded store."""
    with suppress(OSError, StoreVersionError), open(segments[-1][1], "rb") as file:
        return records.checked_format(file.read(64), file.name) < _OLDEST_WRITER
    return False


def is_dead(segments: Segments) -> bool | None:
    """Whether the journal's writer is gone; None where its lock cannot tell."""
    name = segments[0][0]
    for folder in {path.parent for _, path in segments}:
        if name.host != this_host() and (name.offline or mount_of(folder) is Mount.NETWORK_WITH_LOCAL_LOCKS):
            return None
        if not (free := is_free(lock_path(folder, name.attempt))):
            return free
    return True
