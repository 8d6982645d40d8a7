"""Apply a long stream of events, as imports and merges bring, in flat memory."""

from collections.abc import Iterable, Iterator
from itertools import compress
from operator import not_
from typing import Any

from resultstore.core.attachments import Attachment
from resultstore.ingest.applier import Applier, Outcome
from resultstore.journal.events import Batch, Event, Numbered, Result

# About how many values one transaction takes, which bounds how long loggers wait for the lock.
_TRANSACTION_VALUES = 100_000
_BATCH_WEIGHT, _EVENT_WEIGHT = 1000, 10
_SMALL = frozenset({float, int, bool, type(None)})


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
        weight += _EVENT_WEIGHT + _weight(event.values if type(event) is Result else event)
        if weight >= _TRANSACTION_VALUES:
            yield batches
            batches, weight = [], 0
    if batches:
        yield batches


def _weight(items: Any) -> int:
    """Of a dict or a sequence, with what it holds."""
    items = items.values() if isinstance(items, dict) else items
    weight: int = len(items)
    for item in compress(items, map(not_, map(_SMALL.__contains__, map(type, items)))):
        if isinstance(item, Attachment):
            weight += (item.size or 0) // 256 if item.sha256 else 0
        else:
            weight += len(item) // 32 if isinstance(item, (str, bytes)) else _weight(item)
    return weight
