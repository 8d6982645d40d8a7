"""What the Tables screen asks for and gets. The page's types are generated from these."""

from typing import Annotated, Literal, TypedDict

import msgspec

from resultstore.dashboard.arguments import Nothing
from resultstore.dashboard.payloads import Cell, Item

MOST_SIDES = 8

Side = tuple[str, int | None]  # A trial's id, and a step or None for its last.


class Sides(Nothing, frozen=True):
    """One trial's table or, with several sides, their tables joined by id."""

    key: str
    sides: Annotated[tuple[Side, ...], msgspec.Meta(min_length=1, max_length=MOST_SIDES)]
    score: str = ""  # The column that is compared. Empty for the default.


class RowsWanted(Sides, frozen=True):
    where: str = ""  # A condition. A joined row passes if that of any side does.
    search: str = ""  # Words that must all be in the row's text, in any case.
    only: Literal["", "differing", "higher", "lower"] = ""  # The last two: the second side's score against the first's.
    sort: str = ""  # A column's id.
    descending: bool = False
    first: Annotated[int, msgspec.Meta(ge=0)] = 0
    count: Annotated[int, msgspec.Meta(ge=1, le=500)] = 100
    whole: bool = False  # Otherwise long text is cut.
    columns: tuple[str, ...] = ()  # For the CSV: these ids in this order, or else all.


class TableColumn(TypedDict):
    id: str  # The same whatever the rows that are asked for.
    name: str
    side: int | None  # None for the id, the difference, and a column in which the sides agree.
    numeric: bool


class TableSide(TypedDict):
    trial: str
    step: int | None  # Of the table that is shown.
    steps: list[int]  # All that have the key.
    rows: int


class RichCell(TypedDict):
    items: list[Item]


class TablePage(TypedDict):
    columns: list[TableColumn]
    sides: list[TableSide]
    score: str  # Empty if no column has numbers on every side.
    scores: list[str]  # Those that could be it.
    total: int  # Rows, before `where`, `search` and `only`.
    count: int  # And after them.
    first: int
    rows: list[list[Cell | RichCell]]  # None for an empty cell.
    notes: list[str]


class Verdict(TypedDict):
    """Of `compare_examples`, for one side against the first."""

    side: int
    lines: list[str]
    notes: list[str]
    problem: str


class TableView(TypedDict):
    """In a report: the first rows of some sides."""

    key: str
    sides: list[Side]
    page: TablePage
    differs: list[bool]  # For each row.
    verdicts: list[Verdict]


class TableViews(TypedDict):
    views: list[TableView]
    contents: dict[str, str]  # Base64, by sha256.
    notes: list[str]  # What did not fit.
