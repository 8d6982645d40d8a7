"""Changes to many trials, made in the background in transactions so short that no logger waits. Each can be undone."""

import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from resultstore.admin import housekeeping
from resultstore.admin.housekeeping import Edit
from resultstore.admin.open_store import OpenStore
from resultstore.dashboard.payloads import Progress
from resultstore.dashboard.wording import for_the_page
from resultstore.errors import NotFoundError

Changing = Callable[[], AbstractContextManager[OpenStore]]

_TRANSACTION_SECONDS, _REMEMBERED = 0.2, 20


class Change:
    def __init__(self, changing: Changing, edits: Sequence[Edit]) -> None:
        self.id, self.undoing, self.stopped = secrets.token_hex(8), list[Edit](), threading.Event()
        self._changing, self._edits, self._done, self._problem = changing, edits, 0, ""
        self.thread = threading.Thread(target=self._run, name="resultstore-change", daemon=True)
        self.thread.start()

    def progress(self, wait: float) -> Progress:
        self.thread.join(wait)
        ended = not self.thread.is_alive()
        return {"id": self.id, "done": self._done, "total": len(self._edits), "ended": ended, "problem": self._problem}

    def _run(self) -> None:
        size = 1
        try:
            while self._done < len(self._edits) and not self.stopped.is_set():
                some, started = self._edits[self._done : self._done + size], time.monotonic()
                with self._changing() as store:
                    self.undoing += housekeeping.edit(store.writable, some)
                self._done, took = self._done + len(some), time.monotonic() - started
                size = max(min(4 * size, int(size * _TRANSACTION_SECONDS / max(took, 1e-3))), 1)
                self.stopped.wait(min(took / 4, _TRANSACTION_SECONDS))  # A logger's turn at the lock.
        except Exception as error:
            self._problem = for_the_page(str(error)).replace(", so nothing changed", "")


class Changes:
    def __init__(self, changing: Changing) -> None:
        self._changing, self._known, self._lock = changing, OrderedDict[str, Change](), threading.Lock()

    def start(self, edits: Sequence[Edit]) -> Change:
        change = Change(self._changing, edits)
        with self._lock:
            self._known[change.id] = change
            if len(self._known) > _REMEMBERED:
                self._known.popitem(last=False)
        return change

    def find(self, id: str) -> Change:
        if not (change := self._known.get(id)):
            raise NotFoundError(f"The server has forgotten this change. It keeps the last {_REMEMBERED} while it runs.")
        return change

    def undo(self, id: str) -> Change:
        """One that is still being made is stopped first."""
        change = self.find(id)
        change.stopped.set()
        change.thread.join()
        return self.start(change.undoing[::-1])
