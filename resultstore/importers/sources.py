"""What a store remembers of an imported run: which run it is, and how far its files were read."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct, ValidationError, convert, to_builtins

from resultstore.core.packing import pack
from resultstore.importers.fingerprints import Fingerprint, fingerprint_of
from resultstore.importers.parsers.diagnostics import Diagnostic, Diagnostics
from resultstore.importers.parsers.files import TORN
from resultstore.importers.parsers.runs import Bookmark, Run

# Raise this when a reader's output or saved state changes. Imported runs are then compared in full once more.
_READERS_VERSION = 4


class Identity(NamedTuple):
    folder: str
    key: str  # A digest of `Run.key`.
    head: str  # A digest of the first row and the config, by which a moved run is found.
    experiment: str  # Where the run was imported, even if the trial has moved since.


class Reading(Struct):
    """The saved state of one pass through a run. Valid only while each attempt has exactly the events in `applied`."""

    outline: str  # A digest of all that was known of the run before its rows were read.
    config: str  # A digest of its config then.
    fingerprints: dict[str, Fingerprint] = {}
    bookmark: Bookmark | None = None  # None if reading cannot go on from where it ended.
    config_read: str = ""  # A digest of its config afterwards.
    results: int = 0
    step: int | None = None  # Of its last row.
    applied: list[int] = []
    last_at: list[int] = []  # The time of each attempt's last row.
    skipped: list[Diagnostic] = []
    notes: list[Diagnostic] = []

    @classmethod
    def of(cls, run: Run) -> "Reading":
        times = run.started_at, run.ended_at, run.spans
        rest = run.source_id, run.status, run.failures, run.tags, run.driver, run.summary
        config = digest(_READERS_VERSION, run.format, pack(run.config), length=16)
        return cls(digest(config, times, rest, length=16), config)

    def end(self, bookmark: Bookmark, diagnostics: Diagnostics) -> None:
        """Save where reading stopped, and the diagnostics so far."""
        positions = bookmark.positions
        can_go_on = self.results and positions and positions.keys() == self.fingerprints.keys()
        self.bookmark = bookmark if can_go_on and all(position.is_exact for position in positions.values()) else None
        for path, position in positions.items() if self.bookmark else ():
            if position.offset > self.fingerprints[path].size:  # The file grew while it was read.
                self.fingerprints[path] = fingerprint_of(path, self.fingerprints[path], position.offset)
        self.skipped, self.notes = list(diagnostics.skipped.values()), list(diagnostics.notes.values())

    def repeat(self, diagnostics: Diagnostics, with_torn_ends: bool) -> None:
        """Report again what this pass reported."""
        diagnostics.add([one for one in self.skipped if with_torn_ends or not one.reason.endswith(TORN)], self.notes)


class Source(Struct):
    """The state of a trial's row in `sources`. That row's key is the prefix of the run's attempt ids."""

    identity: Identity
    reading: Reading | None

    def __str__(self) -> str:
        # Python's own JSON keeps NaN, and file names that are not UTF-8.
        return json.dumps(to_builtins(self, enc_hook=_encoded), separators=(",", ":"))

    @classmethod
    def parsed(cls, state: str | None) -> "Source | None":
        try:
            return convert(json.loads(state), cls, dec_hook=_decoded) if state else None
        except ValidationError:  # Written by a later release.
            return None


def _encoded(value: Path | range) -> object:
    return [value.start, value.stop] if isinstance(value, range) else str(value)


def _decoded(kind: type, value: Any) -> object:
    return range(*value) if kind is range else Path(value)


def digest(*parts: object, length: int = 8) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:length]
