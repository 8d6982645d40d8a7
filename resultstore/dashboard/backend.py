"""What a dashboard's routes share: its store, and what they remember between requests."""

import json
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import Connection

from resultstore.admin.open_store import OpenStore
from resultstore.core.caches import remembered
from resultstore.core.pacing import rest_after
from resultstore.dashboard.arguments import Brushed, Chosen, Filtered, Ranked, View
from resultstore.dashboard.changes import Changes
from resultstore.dashboard.filter_box import as_condition
from resultstore.dashboard.line_cache import LineCache
from resultstore.dashboard.listing.fields import Path
from resultstore.dashboard.listing.held import HeldTrials
from resultstore.dashboard.listing.ranking import HeldRanking
from resultstore.dashboard.listing.view import SQL_SECONDS, ListedTrials
from resultstore.dashboard.ranked_trials import Question, RankedTrials
from resultstore.errors import ResultStoreError
from resultstore.query import trial_list
from resultstore.query.filter_columns import searched
from resultstore.query.filters import narrowed
from resultstore.query.limited_sql import Cancellation, time_limit
from resultstore.query.selection import Names, Selection
from resultstore.query.tables.cache import TableCache

# Between two readings of the states, however many pages ask: so many times what one took, up to these seconds.
_POLL_REST, _SHORT_REST = 20, 0.3
_HELD_LISTS, _TICKETS = 4, 1_000
_PREPARED_FROM, _PREPARED_COLUMNS, _PREPARING_REST = 10_000, 20, 0.05  # Trials, columns and seconds.


class _States(NamedTuple):
    found: list[trial_list.ExperimentState]
    read_at: float
    rest: float


_UNREAD = _States([], 0, 0)


class Backend:
    def __init__(self, store: OpenStore, read_only: bool, following: Callable[[], str | None]) -> None:
        self.store, self.read_only, self.following = store, read_only, following
        self.lines, self.tables, self.changes = LineCache(), TableCache(), Changes(self.changing)
        self._cancellations: OrderedDict[str, Cancellation] = OrderedDict()
        self._read_ahead: OrderedDict[Hashable, None] = OrderedDict()
        self._states = _UNREAD
        self._held: OrderedDict[tuple[tuple[str, ...], bool], HeldTrials] = OrderedDict()
        self._polling, self._holding = threading.Lock(), threading.Lock()

    def experiment_states(self) -> list[trial_list.ExperimentState]:
        # Unlocked, an older reading could replace a newer one, and a page get an old list for a new version.
        with self._polling:
            if time.monotonic() >= self._states.read_at + self._states.rest:
                started = time.thread_time()
                with self.reading() as conn:
                    found = trial_list.experiment_states(conn)
                took = time.thread_time() - started
                self._states = _States(
                    found, time.monotonic(), max(min(_POLL_REST * took, _SHORT_REST), rest_after(took))
                )
            return self._states.found

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self.store.snapshot(masked=True) as now:
            yield now.select().conn

    def states_of(self, asked: Chosen) -> list[trial_list.ExperimentState]:
        """A page's own poll keeps them fresh, so its other requests seldom wait for a reading."""
        found, read_at, rest = self._states
        if rest <= _SHORT_REST or time.monotonic() >= read_at + 2 * rest:
            found = self.experiment_states()
        return [one for one in found if one.name in asked.experiment or not asked.experiment]

    @contextmanager
    def held(self, asked: Chosen) -> Iterator[HeldTrials]:
        name = asked.experiment, asked.archived
        with self._holding:
            held = remembered(self._held, _HELD_LISTS, name, HeldTrials)
        with held.lock:
            version = self.states_of(asked)
            with self.store.snapshot(masked=True) as now:
                held.refresh(now.select(asked.experiment or None, archived=asked.archived), version)
                yield held

    @contextmanager
    def listed(self, asked: View) -> Iterator[ListedTrials]:
        with self.held(asked) as held:
            yield ListedTrials(HeldRanking(held, asked), asked)

    def ahead(self, name: Hashable, read: Callable[[], None]) -> None:
        """In the background, and once for each name, so that what keeps changing is not read for ever."""

        def quietly() -> None:
            with suppress(ResultStoreError):  # The request that needs it will say why.
                read()

        thread = threading.Thread(target=quietly, name="resultstore-ahead", daemon=True)
        with self._holding:
            remembered(self._read_ahead, _TICKETS, name, thread.start)

    def prepare(self, asked: View, paths: Sequence[Path]) -> None:
        """Read a long list's columns ahead, between other requests, so that the first sort or search need not wait."""

        def read() -> None:
            for path in (Path("trial", "name"), *paths[:_PREPARED_COLUMNS], None):
                time.sleep(_PREPARING_REST)
                with self.listed(asked) as listed:
                    if path:
                        listed.ranking.column(path).order(listed.listed[:1], False)
                    else:
                        listed.held.by_trial("searched", searched)

        if sum(one.trials for one in self.states_of(asked)) >= _PREPARED_FROM:
            self.ahead((asked.experiment, asked.archived), read)

    @contextmanager
    def selected(self, asked: Chosen) -> Iterator[Selection]:
        ids = None
        if isinstance(asked, Brushed) and (asked.brushes or asked.hidden or asked.exceptions):
            with self.listed(View(**{name: getattr(asked, name) for name in Brushed.__struct_fields__})) as listed:
                ids = [listed.held.ids[place] for place in listed.shown.tolist()]
        with self.store.snapshot(masked=True) as now:
            selection = now.select(asked.experiment or None, archived=asked.archived)
            if ids is not None:
                selection = selection.only(ids)
            elif asked.where:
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

    def cancellation(self, ticket: str) -> Cancellation:
        """A query and its cancel get the same one, whichever comes first."""
        with self._holding:
            return remembered(self._cancellations, _TICKETS, ticket, Cancellation)

    @contextmanager
    def changing(self) -> Iterator[OpenStore]:
        if self.read_only:
            raise PermissionError("This dashboard was started with --read-only. Start it without, to make changes.")
        try:
            yield self.store
        finally:
            with self._polling:
                self._states = _UNREAD


def question_of(asked: Ranked, keys: Names = None) -> Question:
    return Question(
        asked.metric, asked.mode, asked.scope, metrics=keys, unfinished=asked.unfinished, scope_can_wait=True
    )


def as_json(value: object) -> bytes:
    """In ASCII, since a name may hold a lone surrogate, which UTF-8 cannot."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()
