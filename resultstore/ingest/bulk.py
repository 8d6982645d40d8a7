"""Apply a long stream of events, as imports and merges bring, in flat memory."""

from collections.abc import Iterable, Iterator

from resultstore.core.packing import packed_size
from resultstore.ingest.applier import Applier, Outcome
from resultstore.journal.events import Batch, Event, Numbered

# About how many bytes of events one transaction takes, which bounds how long loggers wait for the lock.
_TRANSACTION_BYTES = 3_000_000
_BATCH_BYTES, _EVENT_BYTES = 25_000, 250  # What a batch and an event cost beside their values.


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
            weight += _BATCH_BYTES
        events.append((seq, event))
        weight += _EVENT_BYTES + packed_size(event)
        if weight >= _TRANSACTION_BYTES:
            yield batches
            batches, weight = [], 0
    if batches:
        yield batches
