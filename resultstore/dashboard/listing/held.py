"""What the server holds of some experiments' trials between requests. Only the trials that change are read again."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from resultstore.core.caches import remembered
from resultstore.core.masking import may_name_secret
from resultstore.dashboard.listing.fields import catalog
from resultstore.dashboard.payloads import Catalog
from resultstore.query import secrets, trial_list
from resultstore.query.key_tags import directions
from resultstore.query.metric_keys import numeric_keys
from resultstore.query.selection import Selection, all_keys
from resultstore.query.snapshot import Cursor, Snapshot
from resultstore.query.trial_list import TrialRow
from resultstore.query.trials import ByKey, by_trial, fork_values, key_values, tag_values, varying_keys
from resultstore.scoring.defaults import by_interest
from resultstore.storage.names import PARENT
from resultstore.storage.series import Indexes, Mask

T = TypeVar("T")

_MOST_READ, _MOST_DERIVED = 100, 200


class _Read(NamedTuple):
    values: dict[int, Any]
    stale: set[int]


class HeldTrials:
    """Hold `lock`, then open a snapshot and `refresh`: an older snapshot must never follow a newer one."""

    selection: Selection  # That of the current request.

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._version: object = None
        self._cursor: Cursor = {}
        self._read: OrderedDict[Hashable, _Read] = OrderedDict()
        self._derived: OrderedDict[Hashable, Any] = OrderedDict()
        self._lasting: OrderedDict[Hashable, Any] = OrderedDict()

    def refresh(self, selection: Selection, version: object) -> None:
        self.selection, version = selection, (version, selection.experiments)  # A version may be older than they are.
        if version == self._version:
            return
        cursor, changed = Snapshot(selection.conn).changes(selection, self._cursor)
        if not self._keeps_its_catalog(cursor, changed):
            self._lasting.clear()
        for read in self._read.values():
            read.stale.update(changed)
        self._version, self._cursor = version, cursor
        self._derived.clear()

    def by_trial(self, name: Hashable, read: Callable[[Selection], dict[int, T]]) -> dict[int, T]:
        """For what depends on each trial alone. It may have trials that came after `rows`."""
        if (held := self._read.get(name)) and 2 * len(held.stale) > len(self._cursor):
            del self._read[name]
        values, stale = remembered(self._read, _MOST_READ, name, lambda: _Read(read(self.selection), set()))
        if stale:
            fresh = read(self.selection.only(stale & self._cursor.keys()))
            for id in stale:
                values.pop(id, None)
            values.update(fresh)
            stale.clear()
        return values

    def derived(self, name: Hashable, make: Callable[[], T]) -> T:
        """For what holds until any trial changes."""
        return remembered(self._derived, _MOST_DERIVED, name, make)

    def lasting(self, name: Hashable, make: Callable[[], T]) -> T:
        """For what holds as long as the catalog does."""
        return remembered(self._lasting, _MOST_DERIVED, name, make)

    @property
    def rows(self) -> list[TrialRow]:
        """In the order in which they started. A trial's place here is its place in every array."""

        def make() -> list[TrialRow]:
            found = self.by_trial("rows", lambda some: {row.id: row for row in trial_list.listed(some)})
            return sorted(found.values(), key=lambda row: (row.started_at, row.id))

        return self.derived("rows", make)

    @property
    def ids(self) -> list[int]:
        return self.derived("ids", lambda: [row.id for row in self.rows])

    @property
    def numbers(self) -> Indexes:
        """`ids` as an array."""
        return self.derived("numbers", lambda: np.array(self.ids, dtype=np.int64))

    @property
    def places(self) -> dict[str, int]:
        """By uid."""
        return self.derived("places", lambda: {row.uid: place for place, row in enumerate(self.rows)})

    def places_of(self, uids: Iterable[str]) -> Indexes:
        """Of those that are among these trials."""
        places = self.places
        return np.array([places[uid] for uid in uids if uid in places], dtype=np.int64)

    def label(self, row: TrialRow) -> str:
        """Its name, after its experiment's if there are several."""
        experiments = self.selection.experiments
        return f"{experiments[row.experiment_id]}/{row.name}" if len(experiments) > 1 else row.name

    def mask(self, ids: Iterable[int]) -> Mask:
        """For each trial, whether it is among these."""
        return np.isin(self.numbers, np.fromiter(ids, dtype=np.int64))

    @property
    def tags(self) -> dict[int, dict[str, str]]:
        return self.by_trial("tags", lambda some: dict(by_trial(tag_values(some))))

    def config(self, key: str) -> dict[int, Any]:
        """With secrets as they are stored."""
        return self.by_trial(("config", key), lambda some: key_values(some, key, of_config=True))

    def masked_config(self, key: str) -> dict[int, Any]:
        named = filter(may_name_secret, (*self.catalog["varying"], *self.catalog["constants"]))
        selection = self.selection
        urls = self.lasting("URLs", lambda: secrets.keys_with_passwords(selection.conn, selection.condition))
        return secrets.masked_columns({one: self.config(one) for one in (*named, *urls, key)})[key]

    @property
    def catalog(self) -> Catalog:
        def make() -> Catalog:
            selection, tags = self.selection, self.catalog_tags
            varying = varying_keys(selection)
            constants = dict.fromkeys(all_keys(selection, of_config=True).values()).keys() - varying
            return catalog(selection, by_interest(selection, tags), varying, sorted(constants), tags)

        self.lasting("directions", lambda: directions(self.selection))
        return self.lasting("catalog", make)

    @property
    def catalog_tags(self) -> ByKey:
        """As they were when the catalog was made. Those that steer a ranking still say the same."""
        return self.lasting("tags", lambda: tag_values(self.selection))

    def _keeps_its_catalog(self, cursor: Cursor, changed: set[int]) -> bool:
        """It does unless most trials have changed, some are gone, or they bring other keys or tags."""
        known = self._lasting.get("catalog")
        if not known or 2 * len(changed) >= len(cursor) or not changed <= cursor.keys():
            return False
        # An unchanged trial stands for the config values that all have shared so far.
        some = self.selection.only([*changed, next(id for id in cursor if id not in changed)])
        needs = {"keys": numeric_keys(some), "varying": varying_keys(some), "tags": tag_values(some)}
        fits = all(set(needed) <= set(known[part]) for part, needed in needs.items())
        fits = fits and (f"trial/{PARENT}" in known["defaults"] or not fork_values(some))
        return fits and directions(self.selection) == self._lasting.get("directions")
