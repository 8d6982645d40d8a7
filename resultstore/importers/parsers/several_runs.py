"""Split a file of rows that holds several runs, by the columns that tell them apart."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from resultstore.importers.parsers.diagnostics import BadFileError, Diagnostics
from resultstore.importers.parsers.records import STEP_KEYS, plain_name, rows_of
from resultstore.importers.parsers.runs import Bookmark, Row, Run
from resultstore.importers.parsers.tables import Record, RecordReader

MAX_RUNS, MAX_BYTES = 10_000, 128 * 2**20

_NAMING = ("run_name", "run", "run_id", "trial_name", "trial", "trial_id")
# One run can vary these too, as with a seed for each episode. Then its steps do not repeat.
_DESCRIBING = ("experiment", "exp_name", "model", "model_name", "method", "algorithm", "algo", "seed", "fold")
LABELS = (*_NAMING, *_DESCRIBING)

_Label = tuple[str, ...]


def split(run: Run, records: RecordReader, diagnostics: Diagnostics) -> list[Run]:
    """The run as it is, unless its file holds several."""
    (path,) = run.sources
    _, first = next(records(path, Diagnostics(), Bookmark()), (0, {}))
    by_name = {plain_name(key): key for key, value in first.items() if not isinstance(value, dict | list)}
    step_key = next((by_name[name] for name in STEP_KEYS if name in by_name), None)
    columns = [by_name[name] for name in LABELS if name in by_name]
    if not columns:
        return [run]
    labels: dict[_Label, Any] = {}
    steps_repeat, highest = False, None
    for label, (_, record) in _labelled(records(path, Diagnostics(), Bookmark()), columns):
        step = record.get(step_key or "")
        step = step if isinstance(step, int | float) else None
        if label not in labels and len(labels) <= MAX_RUNS:
            labels[label] = {column: record[column] for column in columns if column in record}
            steps_repeat |= step is not None and highest is not None and step <= highest
        highest = step if highest is None else max(highest, step or highest)
    varying = [column for at, column in enumerate(columns) if len({label[at] for label in labels}) > 1]
    is_named = any(plain_name(column) in _NAMING for column in varying)
    if not (is_named or steps_repeat or (step_key is None and set(map(plain_name, varying)) - {"seed"})):
        return [run]
    by = " and ".join(map(repr, varying))
    if len(labels) > MAX_RUNS or path.stat().st_size > MAX_BYTES:
        limit = f"{MAX_RUNS:,} runs or {MAX_BYTES >> 20} MiB"
        raise BadFileError(path, f"holds several runs, told by {by}, and is past the limit of {limit}. Split the file.")
    diagnostics.note(path, f"holds {len(labels):,} runs, so it was split by {by}.")
    groups: defaultdict[_Label, list[Record]] = defaultdict(list)

    def rows(label: _Label, diagnostics: Diagnostics) -> Iterator[Row]:
        if not groups:
            for owner, record in list(_labelled(records(path, diagnostics, Bookmark()), columns)):
                groups[owner].append(record)
        return rows_of(groups[label], path, diagnostics, Bookmark())

    def part(number: int, label: _Label) -> Run:
        given = {column: text for column, text in zip(columns, label, strict=True) if column in varying}
        names = [text for column, text in given.items() if plain_name(column) in _NAMING[:2] + _NAMING[3:5]]
        name = ",".join(f"{column}={text}" for column, text in given.items())
        return replace(
            run,
            format=f"{run.format} of several runs",
            rows=lambda diagnostics, _: rows(label, diagnostics),
            # The first is the run that the file held before others were appended.
            key=f"{path.name}#{label}" if number else run.key,
            name=names[0] if len(given) == 1 and names and not names[0].isdigit() else name,
            experiment=run.name,
            config=run.config | {key: one for key, one in labels[label].items() if plain_name(key) in _DESCRIBING},
        )

    return [part(number, label) for number, label in enumerate(labels)]


def _labelled(records: Iterator[Record], columns: list[str]) -> Iterator[tuple[_Label, Record]]:
    """A row that leaves one of the columns blank has the value of the row above."""
    label = ("",) * len(columns)
    for record in records:
        label = tuple(str(record[1].get(column, above)) for column, above in zip(columns, label, strict=True))
        yield label, record
