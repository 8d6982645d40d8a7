"""What a dashboard's routes share: its store, and what they remember between requests."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from sqlalchemy import Connection

from resultstore.admin.open_store import OpenStore
from resultstore.dashboard.arguments import Chosen, Filtered, Ranked
from resultstore.dashboard.filter_box import as_condition
from resultstore.dashboard.line_cache import LineCache
from resultstore.dashboard.ranked_trials import Question, RankedTrials
from resultstore.dashboard.trial_list_delta import SentLists
from resultstore.query import trial_list
from resultstore.query.filters import narrowed
from resultstore.query.limited_sql import time_limit
from resultstore.query.selection import Names, Selection

SQL_SECONDS = 10.0
_POLL_REST, _LONGEST_REST = 20, 0.3  # Times what it took, however many pages ask; and seconds.


class Backend:
    def __init__(self, store: OpenStore, read_only: bool, following: Callable[[], str | None]) -> None:
        self.store, self.read_only, self.following = store, read_only, following
        self.lines, self.lists = LineCache(), SentLists()
        self._states: tuple[float, list[trial_list.ExperimentState]] = 0.0, []
        self._polling = threading.Lock()

    def experiment_states(self) -> list[trial_list.ExperimentState]:
        # Unlocked, an older reading could replace a newer one, and a page get an old list for a new version.
        with self._polling:
            good_until, found = self._states
            if time.monotonic() >= good_until:
                started = time.thread_time()
                with self.reading() as conn:
                    found = trial_list.experiment_states(conn)
                rest = min(_POLL_REST * (time.thread_time() - started), _LONGEST_REST)
                self._states = time.monotonic() + rest, found
            return found

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self.store.snapshot(masked=True) as now:
            yield now.select().conn

    @contextmanager
    def selected(self, asked: Chosen) -> Iterator[Selection]:
        with self.store.snapshot(masked=True) as now:
            selection = now.select(asked.experiment or None, archived=asked.archived)
            if asked.where:
                selection = replace(selection, ranked=asked.metric if isinstance(asked, Ranked) else None)
                with time_limit(selection.conn, SQL_SECONDS):
                    selection = narrowed(selection, as_condition(asked.where))
            if isinstance(asked, Filtered) and asked.trials is not None:
                wanted = set(asked.trials)
                selection = selection.only(row.id for row in trial_list.listed(selection) if row.uid in wanted)
            yield selection

    @contextmanager
    def ranked(self, asked: Ranked, keys: Names = ()) -> Iterator[RankedTrials]:
        """`keys` are those to list beside the ranked one, or None for all."""
        with self.selected(asked) as selection:
            yield RankedTrials(selection, question_of(asked, keys))

    @contextmanager
    def changing(self) -> Iterator[OpenStore]:
        if self.read_only:
            raise PermissionError("This dashboard was started with --read-only. Start it without, to make changes.")
        try:
            yield self.store
        finally:
            with self._polling:
                self._states = 0.0, []


def question_of(asked: Ranked, keys: Names = None) -> Question:
    return Question(
        asked.metric, asked.mode, asked.scope, metrics=keys, unfinished=asked.unfinished, scope_can_wait=True
    )


def as_json(value: object) -> bytes:
    """In ASCII, since a name may hold a lone surrogate, which UTF-8 cannot."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()
