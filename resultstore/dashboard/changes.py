"""Changes to many trials, made in the background in transactions so short that no logger waits. Each can be undone."""

import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from resultstore.admin import housekeeping
from resultstore.admin.housekeeping import Edit, Made
from resultstore.admin.open_store import OpenStore
from resultstore.core.caches import remembered
from resultstore.dashboard.payloads import Progress
from resultstore.dashboard.rewording import for_the_page
from resultstore.db.database import Database
from resultstore.errors import NotFoundError

Changing = Callable[[], AbstractContextManager[OpenStore]]

_TRANSACTION_SECONDS, _REMEMBERED = 0.2, 20


class Change:
    """Edits, or with `Made` ones their undoing."""

    def __init__(self, changing: Changing, edits: Sequence[Edit] | Sequence[Made]) -> None:
        self.id, self.made, self.stopped = secrets.token_hex(8), list[Made](), threading.Event()
        self._changing, self._edits, self._done, self._kept, self._problem = changing, edits, 0, 0, ""
        self.thread = threading.Thread(target=self._run, name="resultstore-change", daemon=True)
        self.thread.start()

    def progress(self, wait: float) -> Progress:
        self.thread.join(wait)
        ended, done, total = not self.thread.is_alive(), self._done, len(self._edits)
        return {
            "id": self.id,
            "done": done,
            "kept": self._kept,
            "total": total,
            "ended": ended,
            "problem": self._problem,
        }

    def _make(self, database: Database, some: Sequence[Any]) -> None:
        if isinstance(some[0], Made):
            self._kept += housekeeping.undo(database, some)
        else:
            self.made += housekeeping.edit(database, some)

    def _run(self) -> None:
        size = 1
        try:
            while self._done < len(self._edits) and not self.stopped.is_set():
                some, started = self._edits[self._done : self._done + size], time.monotonic()
                with self._changing() as store:
                    self._make(store.writable, some)
                self._done, took = self._done + len(some), time.monotonic() - started
                size = max(min(4 * size, int(size * _TRANSACTION_SECONDS / max(took, 1e-3))), 1)
                self.stopped.wait(min(took / 4, _TRANSACTION_SECONDS))  # A logger's turn at the lock.
        except Exception as error:
            self._problem = for_the_page(str(error)).replace(", so nothing changed", "")


class Changes:
    def __init__(self, changing: Changing) -> None:
        self._changing, self._known, self._lock = changing, OrderedDict[str, Change](), threading.Lock()

    def start(self, edits: Sequence[Edit] | Sequence[Made]) -> Change:
        change = Change(self._changing, edits)
        with self._lock:
            return remembered(self._known, _REMEMBERED, change.id, lambda: change)

    def find(self, id: str) -> Change:
        if not (change := self._known.get(id)):
            raise NotFoundError(f"The server has forgotten this change. It keeps the last {_REMEMBERED} while it runs.")
        return change

    def undo(self, id: str) -> Change:
        """One that is still being made is stopped first."""
        change = self.find(id)
        change.stopped.set()
        change.thread.join()
        return self.start(change.made[::-1])
