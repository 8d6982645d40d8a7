"""The routes' arguments. The page's types are generated from these, and from `payloads`."""

from typing import Annotated, Literal

import msgspec


class Nothing(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    pass


class Chosen(Nothing, frozen=True):
    experiment: tuple[str, ...] = ()  # None of them means all.
    archived: bool = False
    where: str = ""  # A condition, or words to search for.


class Ranked(Chosen, frozen=True):
    metric: str | None = None
    mode: str | None = None
    scope: str | None = None
    unfinished: bool | None = None
    columns: tuple[Annotated[str, msgspec.Meta(pattern="^(last|min|max|mean):")], ...] = ()


class Listed(Ranked, frozen=True):
    since: str | None = None  # An answer may leave out what has not changed since that version, and none does.


class Brushed(Ranked, frozen=True):
    brushes: tuple[str, ...] = ()  # Each is a JSON list: a field, then `range` and two ends, or `levels` and values.
    hidden: bool = False  # Whether trials are hidden, but for the exceptions.
    exceptions: tuple[str, ...] = ()


class View(Brushed, frozen=True):
    """All of a page's state that its list of trials depends on. Columns are named by their fields' ids."""

    sort: str = ""
    descending: bool = False
    group: tuple[str, ...] = ()
    folded: bool = False  # Whether groups are, but for those whose labels are toggled.
    toggled: tuple[str, ...] = ()
    all_up_to: int = 0  # With a trial's number, all listed trials up to that one are selected, but for `selected`.
    selected: tuple[str, ...] = ()
    limit: Annotated[int, msgspec.Meta(ge=0)] = 100
    trial: str = ""


class Stretch(View, frozen=True):
    first: Annotated[int, msgspec.Meta(ge=0)] = 0
    count: Annotated[int, msgspec.Meta(ge=1)] = 100


class Range(View, frozen=True):
    ends: tuple[str, ...] = ()  # The ids of one row or two, since places change while trials run. With none, all.


class ListRows(Stretch, frozen=True):
    added: tuple[str, ...] = ()  # Columns beside the default ones.
    dropped: tuple[str, ...] = ()
    exactly: tuple[str, ...] | None = None  # These columns in place of any other.
    trials: tuple[str, ...] | None = None  # These in place of the list.
    baseline: str = ""
    whole: bool = False  # Otherwise long text is cut.


class Change(View, frozen=True):
    only: str = ""  # This trial in place of the selected ones.
    name: str | None = None
    tags: dict[str, str | None] | None = None
    archive: bool | None = None
    move_to: str | None = None


class OneChange(Nothing, frozen=True):
    id: str


class Filtered(Brushed, frozen=True):
    trials: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()


class Averaged(Filtered, frozen=True):
    most: Annotated[int, msgspec.Meta(ge=1)] | None = None  # Configs.


class Compared(Filtered, frozen=True):
    by: str | None = None
    across: str | None = None
    over: tuple[str, ...] | None = None
    select: str | None = None


class Weighed(Filtered, frozen=True):
    within: str = ""


class Exported(Compared, frozen=True):
    keys: tuple[str, ...] | None = None
    media_keys: tuple[str, ...] | None = None
    x: str = ""
    view: str = ""
    columns: tuple[str, ...] = ()  # The ids of those that were added to the list.
    charts: tuple[tuple[str, str, bool], ...] = ()  # With an x or an expression of their own: the key, x, and which.


class OneTrial(Nothing, frozen=True):
    id: str


class Scored(OneTrial, frozen=True):
    step: int | None = None  # That of its score.


class OneKey(OneTrial, frozen=True):
    key: str


class AtStep(Nothing, frozen=True):
    trials: Annotated[tuple[str, ...], msgspec.Meta(max_length=100)]
    key: str
    step: int | None = None
    kind: str = ""  # Only values of this kind.
    first: Annotated[int, msgspec.Meta(ge=0)] = 0  # Of each trial's values at the step.


class Content(Nothing, frozen=True):
    sha256: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]
    type: str = ""


class Query(Nothing, frozen=True):
    query: str
    format: Literal["json", "csv"] = "json"
    ticket: Annotated[str, msgspec.Meta(max_length=100)] = ""  # To cancel it by. The caller makes one up.


class Cancel(Nothing, frozen=True):
    ticket: Annotated[str, msgspec.Meta(min_length=1, max_length=100)]


class Edit(Nothing, frozen=True):
    trials: tuple[str, ...]
    name: str | None = None
    note: str | None = None
    tags: dict[str, str | None] | None = None
    archived: bool | None = None


class SavedView(Nothing, frozen=True):
    name: str
    state: str | None


class Chart(msgspec.Struct, forbid_unknown_fields=True):
    """What a chart asks for. A subject is one trial, or several whose mean is drawn."""

    keys: Annotated[list[str], msgspec.Meta(max_length=50)]
    subjects: Annotated[list[list[str]], msgspec.Meta(max_length=5_000)]
    formula: str = ""  # An expression of keys, which is drawn beside them.
    x: str = "step"
    width: Annotated[int, msgspec.Meta(ge=1, le=10**9)] = 500
    range: tuple[float, float] | None = None
    log_x: bool = False
    smooth: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0
    band: Literal["std", "ci", "range"] = "std"
