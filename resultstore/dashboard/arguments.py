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
    since: str | None = None


class Filtered(Ranked, frozen=True):
    trials: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()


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


class OneTrial(Nothing, frozen=True):
    id: str


class OneKey(OneTrial, frozen=True):
    key: str


class AtStep(Nothing, frozen=True):
    trials: Annotated[tuple[str, ...], msgspec.Meta(max_length=100)]
    key: str
    step: int | None = None


class Content(Nothing, frozen=True):
    sha256: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]
    type: str = ""


class Query(Nothing, frozen=True):
    query: str
    format: Literal["json", "csv"] = "json"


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
    x: str = "step"
    width: Annotated[int, msgspec.Meta(ge=1, le=10**9)] = 500
    range: tuple[float, float] | None = None
    log_x: bool = False
    smooth: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0
    band: Literal["std", "ci", "range"] = "std"
