"""What a run recorded beside its results: system metrics, and the lines that it printed."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from resultstore.core.values import MAX_EXACT_INT
from resultstore.journal.events import Printed, Sampled

_MAX_LINE = 10_000
_ESCAPE = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")


class NumberedEvent(NamedTuple):
    number: int  # Among the run's samples, or among its lines, from 0. Tells whether the store has the event.
    attempt: int
    event: Sampled | Printed


class EventBuilder(Struct):
    """Numbers a run's samples and lines, and joins pieces of output into lines. Saved in the bookmark."""

    samples: int = 0
    lines: int = 0
    unfinished: dict[str, str] = {}  # For each stream.

    def sampled(self, at: int, given: Mapping[str, Any], attempt: int = 0) -> Iterator[NumberedEvent]:
        values = {
            key.removeprefix("system.").replace(".", "/"): float(value)
            for key, value in given.items()
            if type(value) in (int, float) and abs(value) < MAX_EXACT_INT**2 and not key.startswith("_")
        }
        if values:
            self.samples += 1
            yield NumberedEvent(self.samples - 1, attempt, Sampled(at, values))

    def printed(self, at: int, stream: str, text: str, attempt: int = 0) -> Iterator[NumberedEvent]:
        """A progress bar is one line, as it last stood."""
        *whole, rest = (self.unfinished.get(stream, "") + text).split("\n")
        self.unfinished[stream] = rest[rest.rstrip("\r").rfind("\r") + 1 :][:_MAX_LINE]
        for line in whole:
            if shown := _ESCAPE.sub("", line).rstrip().rpartition("\r")[2][:_MAX_LINE]:
                self.lines += 1
                yield NumberedEvent(self.lines - 1, attempt, Printed(at, stream, [shown]))
