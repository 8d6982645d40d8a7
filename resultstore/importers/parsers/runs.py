"""The input of a format's module, a `Folder`, and its output: `Run`s and their `Row`s."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from resultstore.core.statuses import TERMINATED
from resultstore.importers.parsers.diagnostics import Diagnostics
from resultstore.importers.parsers.system_and_console import NumberedEvent

_YEAR_9999 = 253_370_764_800 * 10**6


class Row(NamedTuple):
    """One result. Times here and below are microseconds since 1970."""

    values: dict[str, Any]  # Flattened.
    step: int
    at: int
    config: dict[str, Any] | None = None  # Only where it differs from the previous row's.
    attempt: int | None = None  # From 0. None: a step that starts over begins the next.
    resume_from: int | None = None  # Its attempt supersedes the earlier ones' results past this step.
    continues: bool = False  # Whether this is the rest of the last row of the previous import.


class Failure(NamedTuple):
    at: int
    type: str | None
    message: str
    traceback: str | None
    step: int | None = None
    attempt: int | None = None  # None: the attempt that was running at that time.


class Span(NamedTuple):
    """An attempt, where the source lists them."""

    started_at: int
    ended_at: int | None
    status: str
    ended_by: str | None = "close"


class LogMessage(NamedTuple):
    at: int
    text: str
    level: int
    step: int | None
    attempt: int


class Position(Struct, array_like=True):
    """How much of a file has been read."""

    offset: int = 0
    line: int = 0
    is_exact: bool = False  # Whether the rows so far are just those of the bytes before `offset`.


class Bookmark(Struct):
    """Where reading a run begins. A reader that can resume moves the bookmark to where it stopped."""

    positions: dict[str, Position] = {}
    kept: dict[str, Any] = {}  # What each reader must remember of the earlier rows, as JSON can hold it.

    def position(self, path: Path) -> Position:
        return self.positions.setdefault(str(path), Position())


@dataclass(eq=False)
class Run:
    """Another tool's run. Reading `rows` may fill in `config` before the first row, and other fields by the last."""

    format: str
    folder: Path
    sources: list[Path]  # The files that hold its rows.
    rows: Callable[[Diagnostics, Bookmark], Iterator[Row]]
    key: str = ""  # Distinguishes the runs of one folder; empty for the folder's main run.
    name: str = ""
    experiment: str = ""
    source_id: str | None = None
    shares_name: bool = False  # Its tool lets runs share a name, so the store numbers them, as it does a logger's.
    key_is_id: bool = False  # No other run can have its key, so changed `latest` values are still this run's.
    config: dict[str, Any] = field(default_factory=dict)
    last_config: dict[str, Any] | None = None  # A config that was set after the last row.
    status: str = TERMINATED
    started_at: int | None = None
    ended_at: int | None = None
    spans: list[Span] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    messages: Callable[[Diagnostics], Iterable[LogMessage]] | None = None
    system_and_console: Callable[[Diagnostics], Iterable[NumberedEvent]] | None = None  # Read after the last row.
    tags: dict[str, str | None] = field(default_factory=dict)
    driver: dict[str, Any] | None = None
    companions: list[Path] = field(default_factory=list)  # Further files that are opened to read the run.
    head: dict[str, Any] | None = None  # The values that identify a moved run, if not those of the first row.
    read_anew: set[str] = field(
        default_factory=set
    )  # Keys that an earlier release read otherwise, filled with the rows.
    summary: object = None  # For a run that shares its file with others: what changes when its own rows do.
    # These two are set before the first row.
    latest: Row | None = None  # Values that the tool writes over as the run goes on. Each change is a new result.
    is_partial: bool = False  # Whether a file that the tool writes over was caught half written.

    @property
    def watched(self) -> list[Path]:
        """The files that must be as they were for the run to be unchanged."""
        return [*self.sources, *self.companions] if self.summary is None else []

    def __post_init__(self) -> None:
        self.name = self.name or self.folder.name or "run"
        self.experiment = self.experiment or self.folder.parent.name or "default"


@dataclass
class Folder:
    """The names in a folder that no format has taken yet. Folders that are left get searched in turn."""

    path: Path
    files: list[str]
    folders: list[str]
    root: Path  # The folder where the search began.
    named: bool = False  # Whether the user named its one file, which is then read whatever it is called.
    has_run: bool = False  # Whether the folder's main run has been found.

    def take(self, wanted: Callable[[str], object], folders: bool = False) -> list[Path]:
        names = self.folders if folders else self.files
        if taken := [name for name in names if wanted(name)]:
            names[:] = sorted(set(names).difference(taken))
        return [self.path / name for name in taken]

    def take_all(self) -> None:
        self.files.clear()
        self.folders.clear()


def microseconds(time: object, per_second: int = 1) -> int | None:
    """A time since 1970, or None for what cannot be one."""
    if type(time) is not int and type(time) is not float:
        return None
    scaled = time * (10**6 // per_second)
    return round(scaled) if 0 < scaled < _YEAR_9999 else None


def iso_time(text: object, zone: timezone | None = timezone.utc) -> int | None:
    """An ISO date and time, or None. A time without a zone is in `zone`, where None is this machine's."""
    try:
        time = datetime.fromisoformat(str(text).replace("Z", "+00:00"))
        return microseconds(time.replace(tzinfo=time.tzinfo or zone).timestamp())
    except (ValueError, OverflowError, OSError):
        return None
