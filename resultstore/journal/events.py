"""What can happen in an attempt. Every value in an event is plain, as `resultstore.core.values` makes it.

An attempt's events carry rising sequence numbers, and an event at or below the highest that the store has
seen is skipped, so replay is safe. `UNNUMBERED` events are always applied, and are harmless twice.
Journals store events by position: add new kinds and fields only at the end. A reader skips a journal that has
an unknown kind or field.
"""

import bisect
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, get_args

from resultstore.core import values
from resultstore.core.attachments import Attachment
from resultstore.errors import InvalidTypeError

UNNUMBERED = 0
FEW = 4  # Fewer results than this are quicker to apply one by one than as `Results`.

RUN, CHILD, LATE = "run", "child", "note"  # The kinds of attempt, as they are stored.
IDLE, RECOVERY, TAKEN_OVER = "idle", "recovery", "takeover"  # Some of the things that can end an attempt.
BY_RUN = "run"  # So can that command, which also stores the cause of a bad end.
NAME, EXPERIMENT, ARCHIVED = "name", "experiment", "archived"
STATUS = "status/"  # Before the uid of the attempt whose status a user corrected.
IMPORTED = "00"  # How the id of an imported attempt starts.
AFTER_TITLE = ": "
IF_EXISTS = ("auto", "append", "replace", "new", "error")


class Started(NamedTuple):
    """An attempt's first event; ignored when the store knows the attempt."""

    at: int
    experiment: str
    trial: str
    config: dict[str, Any] | None = None
    logdir: str | None = None
    if_exists: str = "auto"
    resume_from: int | dict[str, int] | None = None
    provenance: dict[str, Any] | None = None
    kind: str = RUN
    joins: str | None = None  # Another attempt of the same trial, whatever the trial is named now.
    copied: dict[str, Any] | None = None  # From a merge: `merged_name`, `requested_name` and the like.
    skew: int | None = None  # How far the clock of the journal's filesystem is ahead of this attempt's own.
    settled: tuple[str, str] | None = None  # The trial's uid and name, once a store has assigned them.
    parent: Sequence[Any] | None = None  # The fields of the `Started` of `joins`, until a store has that attempt.
    source_id: str | None = None  # Continue the experiment's trial that has this id in another tool.
    role: str | None = None  # Where the logger knows it.
    fork_from: Sequence[Any] | None = None  # The parent's name, the step, and whether that name is a `source_id`.
    claim: str | None = None  # The attempt that has claimed the trial from the queue, which may be this one.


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
    adds: bool = False  # Merged into the current config, instead of replacing it.


class Message(NamedTuple):
    at: int
    text: str
    level: int
    step: int | None = None
    title: str | None = None  # Makes it an alert, whose `text` starts with the title and `AFTER_TITLE`.


class Failed(NamedTuple):
    """When unnumbered, ignored if the attempt has the same failure already."""

    at: int
    type: str | None
    message: str
    traceback: str | None
    step: int | None = None


class Rewound(NamedTuple):
    at: int
    step: int | dict[str, int]


class Ended(NamedTuple):
    """An end by `recovery` never overrides another end."""

    at: int
    status: str
    ended_by: str = "close"


class Reopened(NamedTuple):
    """An attempt that ended as `IDLE` goes on."""

    at: int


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
    logdir: str | None = None  # Where its files have been moved to.


class Sourced(NamedTuple):
    """What an importer remembers of the trial's files. With `if_new`, a state that is stored stays."""

    at: int
    key: str
    state: str
    if_new: bool = False


class Edited(NamedTuple):
    """A user's change to `NAME`, `EXPERIMENT`, `ARCHIVED`, `STATUS` or `config/<key>`. The later by `at` holds."""

    at: int
    field: str
    value: Any
    copied: bool = False  # The edit comes from a merge.


class Sampled(NamedTuple):
    """System metrics."""

    at: int
    values: dict[str, float]


class Printed(NamedTuple):
    at: int
    stream: str
    lines: list[str]


class Attached(NamedTuple):
    """An attachment that is no value of a result: it belongs to the attempt, or to a step, as a checkpoint does."""

    at: int
    key: str
    attachment: Attachment
    step: int | None = None
    superseded: bool = False
    relative: bool = False  # As for `Joined`.
    replaces: bool = False  # Replace the attempt's latest attachment under this key.


class Joined(NamedTuple):
    """Values for the attempt's latest result at the step. If the step has no result, they start a new result.

    They also start a new result if the latest has any of their keys, unless `overwrites` is set: then the old
    values of those keys move to a superseded result.
    """

    at: int
    step: int
    values: dict[str, Any]  # Flattened.
    overwrites: bool = False
    relative: bool = False  # Step 0 follows the trial's highest before this attempt, which its logger could not learn.
    final: bool = False  # Final scores: they stay off curves and, with `overwrites`, replace earlier ones at any step.
    counted: bool = False  # Its logger chose the step, so the script has not gone back to it.


class Completed(NamedTuple):
    """From a merge: all the values that the result of an earlier event has by now."""

    at: int
    step: int
    event: int
    values: dict[str, Any]


class Replayed(NamedTuple):
    """Ends the copy of a stored attempt, with what its other events cannot tell."""

    at: int
    opening: dict[str, Any] | None
    is_last: bool  # The attempts that were copied together are whole, so that a launch may now leave the trial.


class Results(NamedTuple):
    """Consecutive `Result`s with the same keys, as columns, under the number of the last. No journal has this kind."""

    at: int  # The latest of `times`.
    events: Sequence[int]
    times: Sequence[int]
    steps: Sequence[int | None]
    columns: Mapping[str, Sequence[Any]]

    def each(self) -> Iterator[tuple[int, Result]]:
        keys = list(self.columns)
        for event, at, step, *row in zip(self.events, self.times, self.steps, *self.columns.values(), strict=True):
            yield event, Result(at, step, dict(zip(keys, row, strict=True)))

    def after(self, event: int) -> "Results":
        if self.events[0] > event:
            return self
        rest = slice(bisect.bisect_right(self.events, event), None)
        columns = {key: column[rest] for key, column in self.columns.items()}
        return Results(max(self.times[rest]), self.events[rest], self.times[rest], self.steps[rest], columns)


# In the order of their numbers in a journal.
Journaled = (
    Started | Result | Configured | Message | Failed | Rewound | Ended | Heartbeat | Tagged | Described
    | Sourced | Reopened | Edited | Sampled | Printed | Attached | Joined | Completed | Replayed
)  # fmt: skip
KINDS: tuple[type[Journaled], ...] = get_args(Journaled)
Event = Journaled | Results
Numbered = tuple[int, Event]


class Batch(NamedTuple):
    """Consecutive events of one attempt."""

    attempt: str
    events: Sequence[Numbered]
    live: bool = False  # From a running logger, whose new attempt is ordered after every stored attempt.
    after: int | None = None  # An event already applied. A store that has lost it refuses the batch.
    origin: tuple[int, int] | None = None  # (event number, step): where automatic steps resume in a replaced store.
    copied: bool = False  # From a merge. The attempts are judged once they are whole, at their last `Replayed`.


def one_by_one(numbered: Iterable[Numbered]) -> list[Numbered]:
    """With a `Result` for each of any `Results`."""
    return [one for item in numbered for one in (item[1].each() if type(item[1]) is Results else [item])]


def now() -> int:
    return time.time_ns() // 1000


def new_attempt_id(skew: int = 0) -> str:
    """A unique id that sorts by time, and never starts with `IMPORTED`."""
    return f"{time.time_ns() + skew * 1000:016x}{os.urandom(8).hex()}"


def checked_cut(cut: object, argument: str) -> int | dict[str, int]:
    """A checkpoint's step, or its steps by patterns of keys."""
    if not isinstance(cut, Mapping):
        return values.checked_step(cut, argument)
    if not cut or not all(isinstance(pattern, str) for pattern in cut):
        raise InvalidTypeError(f'{argument} must be a step, or steps by key, such as {{"*": 2000, "val/*": 2}}.')
    steps = {str(pattern): values.checked_step(step, f"{argument}[{pattern!r}]") for pattern, step in cut.items()}
    return steps["*"] if steps.keys() == {"*"} else steps


def checked_fork(fork_from: object) -> tuple[str, int, bool]:
    if not isinstance(fork_from, tuple | list) or len(fork_from) != 2:
        raise InvalidTypeError(f"fork_from must be a trial's name and a step, such as ('a', 200), not {fork_from!r}.")
    return values.checked_name(fork_from[0], "trial"), values.checked_step(fork_from[1], "fork_from's step"), False


def checked_tags(tags: object) -> dict[str, str | None]:
    if not isinstance(tags, Mapping):
        raise InvalidTypeError(f"Tags must be a dict such as {{'keep': 'yes'}}, not {type(tags).__name__}.")
    return {
        values.checked_name(key, "tag"): None if value is None else values.plain_value(str(value))
        for key, value in tags.items()
    }


def merged(config: dict[str, Any], added: dict[str, Any]) -> dict[str, Any]:
    """Key by key at every depth. A key such as `net/depth` means the nested one, and the reverse."""
    whole = dict(config)
    for key, value in added.items():
        head, slash, rest = key.partition("/")
        if slash and key not in whole and isinstance(whole.get(head), dict):
            key, value = head, {rest: value}
        if isinstance(value, dict):
            for flat in values.flatten({key: value}).keys() - {key}:
                whole.pop(flat, None)
        nested = isinstance(value, dict) and isinstance(whole.get(key), dict)
        whole[key] = merged(whole[key], value) if nested else value
    return whole
