"""Recognise a run that the store has imported before, and tell which of its values are new.

A run is a stored trial's source if it lies where that came from, or that place is gone, and if each key's stored
values are the first that the run has for the key. The ids of imported attempts carry what finds the candidates.
"""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import func, select, update

from resultstore.core.cells import config_digest
from resultstore.db.database import Database, patience
from resultstore.importers.readers.runs import Row, Run
from resultstore.storage.models import attempts, configs, experiments, remarks, trials
from resultstore.storage.rows import key_names, stored_results

# A logger's ids start with the time, so never with this.
_IMPORTED = "00"
_KEY, _HEAD, _STEM = slice(2, 10), slice(10, 18), slice(0, 26)
_EMPTY_RESULT: dict[Any, Any] = {None: None}


class _Candidate(NamedTuple):
    stem: str
    trial_id: int
    experiment_id: int
    experiment: str
    logdir: str


@dataclass
class Stored:
    """What the store holds of one run; nothing, for a new one."""

    stem: str
    predecessors: frozenset[str] = frozenset()  # For a new one, the stems of those that came from its place.
    attempts: dict[str, Any] = field(default_factory=dict)  # Their rows, by id.
    values: Counter[Any] = field(default_factory=Counter)  # How many of each key.
    said: Counter[str] = field(default_factory=Counter)  # How many errors and messages.
    configs: set[str] = field(default_factory=set)

    @staticmethod
    def stem_of(attempt_id: str) -> str:
        return attempt_id[_STEM]

    def attempt_id(self, index: int) -> str:
        return f"{self.stem}{index:06x}"

    def unseen(self, values: dict[str, Any]) -> dict[str, Any] | None:
        """The part of the run's next row that the store lacks, if any."""
        left = self.values
        if not left:
            return values
        new = {key: value for key, value in values.items() if key not in left}
        was_there = bool(values) or None in left
        for key in (values or _EMPTY_RESULT).keys() & left.keys():
            left[key] -= 1
            if not left[key]:
                del left[key]
        return new if new or not was_there else None


class Known:
    """The trials that were in the store when an import began."""

    def __init__(self, database: Database, experiment: str | None) -> None:
        self._database, self._experiment = database, experiment
        self._by_place: defaultdict[tuple[str, str], list[_Candidate]] = defaultdict(list)
        self._by_head: defaultdict[tuple[str, str], list[_Candidate]] = defaultdict(list)
        self._logged: set[str] = set()
        self._stems: set[str] = set()
        self._matched: set[str] = set()
        query = select(attempts.c.uid, trials.c.id, experiments.c.id, experiments.c.name, trials.c.logdir)
        query = query.select_from(attempts.join(trials).join(experiments)).where(attempts.c.number == 1)
        with database.read() as conn:
            for uid, *trial in conn.execute(query.where(attempts.c.kind == "run").order_by(trials.c.id.desc())):
                candidate = _Candidate(uid[_STEM], *trial)
                self._stems.add(candidate.stem)
                if not candidate.logdir or experiment not in (None, candidate.experiment):
                    continue
                if uid.startswith(_IMPORTED):
                    self._by_place[uid[_KEY], candidate.logdir].append(candidate)
                    self._by_head[uid[_KEY], uid[_HEAD]].append(candidate)
                else:
                    self._logged.add(os.path.realpath(candidate.logdir))

    def was_logged(self, run: Run) -> bool:
        """Whether a logger wrote this run to the store while it wrote the files."""
        return not run.key and str(run.folder) in self._logged

    def stored(self, run: Run, first: Row | None, read_again: Callable[[], Iterator[Row]]) -> Stored:
        place, key = str(run.folder), _digest(run.key)
        head = _digest(first.values if first else run.name, config_digest(run.config))
        here = self._by_place.get((key, place), [])
        moved = (one for one in self._by_head.get((key, head), []) if not os.path.exists(one.logdir))
        for candidate in (*here, *moved):
            if candidate.stem not in self._matched and (stored := self._if_source(candidate, read_again())):
                self._matched.add(candidate.stem)
                if candidate.logdir != place:
                    with self._database.write(patience()) as conn:
                        conn.execute(update(trials).where(trials.c.id == candidate.trial_id).values(logdir=place))
                return stored
        # The same in every process, so that two imports at once, or into two stores that get merged, agree.
        stem = _IMPORTED + key + head + _digest(place, self._experiment)
        while stem in self._stems:
            stem = _IMPORTED + key + head + _digest(stem)
        self._stems.add(stem)
        return Stored(stem, frozenset(one.stem for one in here))

    def _if_source(self, candidate: _Candidate, source: Iterable[Row]) -> Stored | None:
        stored, prints = Stored(candidate.stem), dict[Any, int]()
        with self._database.read() as conn:
            its = (attempts.c.trial_id == candidate.trial_id) & attempts.c.uid.startswith(candidate.stem)
            stored.attempts = {attempt.uid: attempt for attempt in conn.execute(select(attempts).where(its))}
            ids = [attempt.id for attempt in stored.attempts.values()]
            names = key_names(conn, candidate.experiment_id)
            for result in (one for one in stored_results(conn, candidate.trial_id) if one.attempt_id in ids):
                values = result.as_logged(names) or _EMPTY_RESULT
                stored.values.update(values.keys())
                _fold(prints, values.items())
            said = (remarks.c.trial_id == candidate.trial_id) & remarks.c.attempt_id.in_(ids)
            counted = select(remarks.c.kind, func.count()).where(said).group_by(remarks.c.kind)
            stored.said.update({kind: count for kind, count in conn.execute(counted)})
            stored.configs.update(
                conn.scalars(select(configs.c.digest).where(configs.c.trial_id == candidate.trial_id))
            )
        left, found = Stored("", values=stored.values.copy()), dict[Any, int]()
        for row in source if left.values else ():
            _fold(found, [item for item in (row.values or _EMPTY_RESULT).items() if item[0] in left.values])
            left.unseen(row.values)
            if not left.values:
                break
        return stored if found == prints else None


def _fold(prints: dict[Any, int], values: Iterable[tuple[Any, Any]]) -> None:
    """Add values to their keys' running hashes. NaN and lists have no hash that equal ones share."""
    for key, value in values:
        is_number = type(value) in (float, int) and value == value and value != -1  # hash(-1) == hash(-2)
        prints[key] = hash((prints.get(key, 0), value if is_number else repr(value)))


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:8]
