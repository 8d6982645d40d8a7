"""Cut a long stream of events into batches."""

from collections.abc import Iterable, Iterator

from resultstore.core.packing import packed_size
from resultstore.journal.events import Batch, Event, Numbered, Results

# About how many bytes of events one transaction takes, which bounds how long loggers wait for the lock.
_TRANSACTION_BYTES = 3_000_000
_BATCH_BYTES, _EVENT_BYTES = 25_000, 250  # What a batch and an event cost beside their values.


def batched(stream: Iterable[tuple[str, int, Event]], copied: bool = False) -> Iterator[list[Batch]]:
    """Each list is a transaction's worth of (attempt, sequence number, event)."""
    batches: list[Batch] = []
    events: list[Numbered] = []
    weight = 0
    for attempt, seq, event in stream:
        if not batches or batches[-1].attempt != attempt:
            events = []
            batches.append(Batch(attempt, events, copied=copied))
            weight += _BATCH_BYTES
        events.append((seq, event))
        weight += _EVENT_BYTES * (len(event.events) if type(event) is Results else 1) + packed_size(event)
        if weight >= _TRANSACTION_BYTES:
            yield batches
            batches, weight = [], 0
    if batches:
        yield batches
