"""Import much at once without the garbage collector, which would walk the new objects again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """All objects then count as old, as modules live on. That delays collecting others, so never do this in a loop."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # A program's own frozen objects must stay so.
            gc.freeze()
            gc.unfreeze()
        gc.enable()
