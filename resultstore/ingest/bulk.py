"""Apply a long stream of events, as imports and merges bring, in flat memory."""

from collections.abc import Iterable, Iterator

from resultstore.ingest.applier import Applier, Outcome
from resultstore.ingest.batching import batched
from resultstore.journal.events import Event


def apply_stream(
    applier: Applier, stream: Iterable[tuple[str, int, Event]], timeout: float, copied: bool = False
) -> Iterator[tuple[str, Outcome]]:
    """Apply (attempt, sequence number, event) in order, yielding each committed batch's attempt and outcome."""
    for batches in batched(stream, copied):
        yield from zip((batch.attempt for batch in batches), applier.apply(batches, timeout), strict=True)
    applier.refresh_views()
