"""What can happen in an attempt. Every value in an event is plain, as `resultstore.core.values` makes it.

An attempt's events carry rising sequence numbers, and one at or below the highest that the store has
seen is skipped, so replay is safe. `UNNUMBERED` events are always applied, and are harmless twice.
Journals store events by position: add new kinds and fields only at the end.
"""

import os
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

UNNUMBERED = 0

RUN, CHILD, NOTE = "run", "child", "note"
IF_EXISTS = ("auto", "append", "replace", "new", "error")


class Started(NamedTuple):
    """An attempt's first event; ignored when the store knows the attempt."""

    at: int
    experiment: str
    trial: str
    config: dict[str, Any] | None = None
    logdir: str | None = None
    if_exists: str = "auto"
    resume_from: int | None = None
    provenance: dict[str, Any] | None = None
    kind: str = RUN
    joins: str | None = None  # An attempt whose trial this one belongs to, whatever that came to be named.
    copied: dict[str, Any] | None = None  # From a merge: `merged_name`, `requested_name` and `from_step`.


class Result(NamedTuple):
    at: int
    step: int | None  # None: from the result's own keys, else the previous step + 1.
    values: dict[str, Any]  # Flattened.
    superseded: bool = False


class Configured(NamedTuple):
    """Ignored when the config is the trial's current one."""

    at: int
    config: dict[str, Any]
    step: int | None = None


class Message(NamedTuple):
    at: int
    text: str
    level: int
    step: int | None = None


class Failed(NamedTuple):
    """When unnumbered, ignored if the attempt has the same failure already."""

    at: int
    type: str | None
    message: str
    traceback: str | None
    step: int | None = None


class Rewound(NamedTuple):
    at: int
    step: int


class Ended(NamedTuple):
    """An end by `recovery` never overrides another end."""

    at: int
    status: str
    ended_by: str = "close"


class Heartbeat(NamedTuple):
    at: int


class Tagged(NamedTuple):
    """Of two changes to one tag, the later by `at` holds. None removes a tag."""

    at: int
    tags: dict[str, str | None]


class Described(NamedTuple):
    """What another tool recorded: its id for the trial, and its driver's record of the experiment."""

    at: int
    source_id: str | None = None
    driver: dict[str, Any] | None = None


class Sourced(NamedTuple):
    """What an importer remembers of the trial's files. With `if_new`, a state that is stored stays."""

    at: int
    key: str
    state: str
    if_new: bool = False


Event = Started | Result | Configured | Message | Failed | Rewound | Ended | Heartbeat | Tagged | Described | Sourced
KINDS: tuple[type[Event], ...] = (
    *(Started, Result, Configured, Message, Failed),
    *(Rewound, Ended, Heartbeat, Tagged, Described, Sourced),
)
Numbered = tuple[int, Event]


class Batch(NamedTuple):
    """Consecutive events of one attempt."""

    attempt: str
    events: Sequence[Numbered]


def now() -> int:
    return time.time_ns() // 1000


def new_attempt_id() -> str:
    """Unique, and in the order of time when sorted. Ids that start with 00 are left to imports."""
    return f"{time.time_ns():016x}{os.urandom(8).hex()}"
