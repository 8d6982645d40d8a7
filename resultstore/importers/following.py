"""Import a folder again and again, while another tool writes to it."""

import threading
import time
from collections.abc import Callable, Iterator

from resultstore.errors import ResultStoreError
from resultstore.importers.pipeline import ImportReport

_SHORTEST_REST, _LONGEST_REST = 1.0, 30.0


def follow(once: Callable[[], ImportReport], stopped: threading.Event) -> Iterator[ImportReport | Exception]:
    """Each round's report, or its error: the folder may be empty or missing until a job starts."""
    while not stopped.is_set():
        started = time.monotonic()
        try:
            found: ImportReport | Exception = once()
        except (ResultStoreError, OSError) as error:
            found = error
        # A long rest after a long round leaves the cores to the training.
        rest = min(max(4 * (time.monotonic() - started), _SHORTEST_REST), _LONGEST_REST)
        yield found
        stopped.wait(rest)
