"""Apply a long stream of events, as imports and merges bring, in flat memory."""

from collections.abc import Iterable, Iterator
from typing import Any

from resultstore.ingest.applier import Applier, Outcome
from resultstore.journal.events import Batch, Event, Numbered

# About how many values one transaction takes, which bounds how long loggers wait for the lock.
_TRANSACTION_VALUES = 100_000
_BATCH_WEIGHT, _EVENT_WEIGHT = 1000, 10


def apply_stream(
    applier: Applier, stream: Iterable[tuple[str, int, Event]], timeout: float
) -> Iterator[tuple[str, Outcome]]:
    """Apply (attempt, sequence number, event) in order, yielding each committed batch's attempt and outcome."""
    for batches in _transactions(stream):
        yield from zip((batch.attempt for batch in batches), applier.apply(batches, timeout), strict=True)
    applier.refresh_views()


def _transactions(stream: Iterable[tuple[str, int, Event]]) -> Iterator[list[Batch]]:
    batches: list[Batch] = []
    events: list[Numbered] = []
    weight = 0
    for attempt, seq, event in stream:
        if not batches or batches[-1].attempt != attempt:
            events = []
            batches.append(Batch(attempt, events))
            weight += _BATCH_WEIGHT
        events.append((seq, event))
        weight += _EVENT_WEIGHT + _weight(event)
        if weight >= _TRANSACTION_VALUES:
            yield batches
            batches, weight = [], 0
    if batches:
        yield batches


def _weight(value: Any) -> int:
    if isinstance(value, str):
        return 1 + len(value) // 32
    if isinstance(value, dict):
        value = value.values()
    elif not isinstance(value, list | tuple):
        return 1
    return len(value) + sum(_weight(item) for item in value if type(item) not in (float, int))
