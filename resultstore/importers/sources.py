"""What a store remembers of an imported run: which run it is, and how far its files were read."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct, ValidationError, convert, to_builtins

from resultstore.core.packing import pack
from resultstore.importers.fingerprints import Stamp, stamp_of
from resultstore.importers.parsers.diagnostics import Remark, Remarks
from resultstore.importers.parsers.files import TORN
from resultstore.importers.parsers.runs import Bookmark, Run

# Raise it when a reader makes something else of the same bytes, and runs are compared in full once more.
_READERS = 3


class Identity(NamedTuple):
    place: str  # Its folder.
    key: str  # A digest of what tells it from other runs there.
    head: str  # A digest of its first row and config, by which it is found after a move.
    experiment: str  # The one that it was imported into, whatever has become of that.


class Reading(Struct):
    """One pass through a run. It is good only while each attempt has exactly the events in `applied`."""

    outline: str  # A digest of all that was known of the run before its rows were read.
    config: str  # A digest of its config then.
    stamps: dict[str, Stamp] = {}
    bookmark: Bookmark | None = None  # None if reading cannot go on from where it ended.
    config_read: str = ""  # A digest of its config afterwards.
    results: int = 0
    step: int | None = None  # Of its last row.
    applied: list[int] = []
    last_at: list[int] = []  # The time of each attempt's last row.
    skipped: list[Remark] = []
    notes: list[Remark] = []

    @classmethod
    def of(cls, run: Run) -> "Reading":
        times = run.started_at, run.ended_at, run.spans
        rest = run.source_id, run.status, run.failures, run.tags, run.driver, run.summary
        config = digest(_READERS, run.format, pack(run.config), length=16)
        return cls(digest(config, times, rest, length=16), config)

    def end(self, bookmark: Bookmark, remarks: Remarks) -> None:
        """Keep where reading stopped, and what it had to tell."""
        places = bookmark.places
        can_go_on = self.results and places and places.keys() == self.stamps.keys()
        self.bookmark = bookmark if can_go_on and all(place.is_exact for place in places.values()) else None
        for path, place in places.items() if self.bookmark else ():
            if place.offset > self.stamps[path].size:  # It grew while it was read.
                self.stamps[path] = stamp_of(path, self.stamps[path], place.offset)
        self.skipped, self.notes = list(remarks.skipped.values()), list(remarks.told.values())

    def repeat(self, remarks: Remarks, with_torn_ends: bool) -> None:
        """Report again what this pass reported."""
        remarks.add([one for one in self.skipped if with_torn_ends or not one.reason.endswith(TORN)], self.notes)


class Source(Struct):
    """The state of a trial's row in `sources`. That row's key is the stem of the run's attempt ids."""

    identity: Identity
    reading: Reading | None

    def __str__(self) -> str:
        # Python's own JSON keeps NaN, and file names that are not UTF-8.
        return json.dumps(to_builtins(self, enc_hook=_encoded), separators=(",", ":"))

    @classmethod
    def parsed(cls, state: str | None) -> "Source | None":
        try:
            return convert(json.loads(state), cls, dec_hook=_decoded) if state else None
        except ValidationError:  # A later release's.
            return None


def _encoded(value: Path | range) -> object:
    return [value.start, value.stop] if isinstance(value, range) else str(value)


def _decoded(kind: type, value: Any) -> object:
    return range(*value) if kind is range else Path(value)


def digest(*parts: object, length: int = 8) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:length]
