"""Recognise a run that the store has imported before, and tell which of its values are new.

The quick way goes by the stamps of its files. Failing that, a run is a stored trial's source if it lies where that
came from, or that place is gone, and if each key's stored values are the first that the run has for the key.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from resultstore.core.attachments import attachments_in
from resultstore.core.cells import config_digest, from_json
from resultstore.db.database import Database
from resultstore.importers.fingerprints import Stamp, renewed
from resultstore.importers.parsers.runs import Row, Run
from resultstore.importers.sources import Identity, Reading, Source, digest
from resultstore.journal.events import IMPORTED
from resultstore.storage.equal_configs import masked_digest
from resultstore.storage.models import attempts, configs, experiments, log_entries, sources, trials
from resultstore.storage.rows import key_names, stored_results

_STEM_LENGTH = 26  # An attempt's id is its run's stem and its index.
_EMPTY_RESULT: dict[Any, Any] = {None: None}

_STEM = func.substr(attempts.c.uid, 1, _STEM_LENGTH)
_FIRST_ATTEMPTS = (
    select(_STEM, trials.c.logdir, sources.c.state, trials.c.id, trials.c.name, experiments.c.id, experiments.c.name)
    .select_from(attempts.join(trials).join(experiments))
    .outerjoin(sources, (sources.c.trial_id == trials.c.id) & (sources.c.key == _STEM))
    .where(attempts.c.number == 1, attempts.c.kind == "run")
    .order_by(trials.c.id.desc())
)
_APPLIED = select(attempts.c.uid, attempts.c.applied).where(attempts.c.uid.startswith(IMPORTED))


class Candidate(NamedTuple):
    stem: str
    identity: Identity
    reading: Reading | None
    trial_id: int
    trial: str
    experiment_id: int
    experiment: str


class Match(NamedTuple):
    """A trial whose files still begin as they did."""

    candidate: Candidate
    reading: Reading
    stamps: dict[str, Stamp]
    is_unchanged: bool


@dataclass
class Stored:
    """What the store holds of one run; nothing, for a new one."""

    stem: str
    identity: Identity
    predecessors: frozenset[str] = frozenset()  # For a new one, the stems of those that came from its place.
    attempts: dict[str, Any] = field(default_factory=dict)  # Their rows, by id.
    values: Counter[Any] = field(default_factory=Counter)  # How many of each key the rows to come will repeat.
    latest: dict[str, str] = field(default_factory=dict)  # The last of each key in the run's `latest`, as printed.
    said: Counter[str] = field(default_factory=Counter)  # How many errors, messages, samples and printed lines.
    configs: set[str] = field(default_factory=set)


def stem_of(attempt_id: str) -> str:
    return attempt_id[:_STEM_LENGTH]


def attempt_id(stem: str, index: int) -> str:
    return f"{stem}{index:06x}"


def printed(value: Any) -> str:
    """Equal for a value and its stored copy."""
    return repr((value, [one.sha256 for one in attachments_in(value)]))


def unseen(left: Counter[Any], values: dict[str, Any]) -> dict[str, Any] | None:
    """The part of a run's next row that the store lacks, if any. The rest is counted off `left`."""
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
        self._by_place: defaultdict[tuple[str, str], list[Candidate]] = defaultdict(list)
        self._by_head: defaultdict[tuple[str, str], list[Candidate]] = defaultdict(list)
        self._logged: set[str] = set()
        self._stems: set[str] = set()
        self._matched: set[str] = set()
        with database.read() as conn:
            self._applied: dict[str, int] = {uid: applied for uid, applied in conn.execute(_APPLIED)}
            for stem, logdir, state, *trial in conn.execute(_FIRST_ATTEMPTS):
                self._stems.add(stem)
                if not logdir:
                    continue
                if stem.startswith(IMPORTED):
                    source = Source.parsed(state) or Source(self._identity_in(stem, logdir, trial[-1]), None)
                    self._add(Candidate(stem, source.identity, source.reading, *trial))
                elif experiment in (None, trial[-1]):
                    self._logged.add(os.path.realpath(logdir))

    def was_logged(self, run: Run) -> bool:
        """Whether a logger wrote this run to the store while it wrote the files."""
        return not run.key and str(run.folder) in self._logged

    def came_from(self, run: Run) -> bool:
        """Whether a trial was imported from where the run is."""
        return bool(self._by_place.get((digest(run.key), str(run.folder))))

    def by_stamps(self, run: Run, now: Reading) -> Match | None:
        """The run's trial, if no row needs reading but those past its bookmark."""
        for candidate in self._by_place.get((digest(run.key), str(run.folder)), ()):
            before = candidate.reading
            if not before or before.config != now.config or candidate.stem in self._matched:
                continue
            applied = [self._applied.get(attempt_id(candidate.stem, index)) for index in range(len(before.applied))]
            if applied != before.applied or before.stamps.keys() != set(map(str, run.watched)):
                continue
            if (stamps := _all_renewed(before.stamps)) is None:
                continue
            has_grown = any(stamps[path].size != stamp.size for path, stamp in before.stamps.items())
            same = before.outline == now.outline and not has_grown
            if same or before.bookmark:
                self._matched.add(candidate.stem)
                return Match(candidate, before, stamps, same)
        return None

    def so_far(self, match: Match) -> Stored:
        """What the rows past the bookmark add to."""
        with self._database.read() as conn:
            stored = _stored(conn, match.candidate)
        stored.configs.add(match.reading.config_read)
        return stored

    def by_values(self, run: Run, first: Row | None, read_again: Callable[[], Iterator[Row]]) -> Stored:
        place, key = str(run.folder), digest(run.key)
        beginning = (first.values if first else run.name) if run.head is None else run.head or run.name
        head = digest(beginning, config_digest(run.config))
        here = self._by_place.get((key, place), [])
        # An earlier release may have found no config in the same files.
        heads = dict.fromkeys([head, digest(beginning, config_digest({}))])
        alike = (one for its in heads for one in self._by_head.get((key, its), []))
        moved = (one for one in alike if not os.path.exists(one.identity.place))
        for candidate in (*here, *moved):
            if candidate.stem not in self._matched and (stored := self._if_source(candidate, run, read_again())):
                self._matched.add(candidate.stem)
                stored.identity = candidate.identity._replace(place=place, head=head)
                return stored
        # The same in every process, so that two imports at once, or into two stores that get merged, agree.
        stem = IMPORTED + key + head + digest(place, self._experiment)
        while stem in self._stems:
            stem = IMPORTED + key + head + digest(stem)
        self._stems.add(stem)
        return Stored(stem, Identity(place, key, head, run.experiment), frozenset(one.stem for one in here))

    def _identity_in(self, stem: str, logdir: str, experiment: str) -> Identity:
        """For a run with no row in `sources`: release 0.1 imported it, or its import was killed."""
        if self._experiment and stem.endswith(digest(logdir, self._experiment)):
            experiment = self._experiment
        return Identity(logdir, stem[2:10], stem[10:18], experiment)

    def _add(self, candidate: Candidate) -> None:
        place, key, head, imported_into = candidate.identity
        if self._experiment in (None, imported_into, candidate.experiment):
            self._by_place[key, place].append(candidate)
            self._by_head[key, head].append(candidate)

    def _if_source(self, candidate: Candidate, run: Run, source: Iterable[Row]) -> Stored | None:
        latest = run.latest.values if run.latest else {}
        prints: dict[Any, int] = {}
        with self._database.read() as conn:
            stored = _stored(conn, candidate)
            ids = {attempt.id for attempt in stored.attempts.values()}
            names = key_names(conn, candidate.experiment_id)
            for result in stored_results(conn, candidate.trial_id):
                if result.attempt_id in ids:
                    values = result.as_logged(names) or _EMPTY_RESULT
                    if written_over := latest.keys() & values.keys():
                        stored.latest |= {key: printed(values[key]) for key in written_over}
                        values = {key: value for key, value in values.items() if key not in written_over}
                    stored.values.update(values.keys())
                    _fold(prints, values.items())
        has_changed = any(printed(latest[key]) != before for key, before in stored.latest.items())
        # With no curve or another config, changed values are those of another run in the same place.
        if has_changed and (not stored.values or masked_digest(run.config) not in stored.configs):
            return None
        left, found = stored.values.copy(), dict[Any, int]()
        for row in source if left else ():
            _fold(found, [item for item in (row.values or _EMPTY_RESULT).items() if item[0] in left])
            unseen(left, row.values)
            if not left:
                break
        return stored if found == prints else None


def _all_renewed(stamps: dict[str, Stamp]) -> dict[str, Stamp] | None:
    now = {}
    for path, stamp in stamps.items():
        try:
            if (current := renewed(path, stamp)) is None:
                return None
        except OSError:  # Reading it will say why.
            return None
        now[path] = current
    return now


def _stored(conn: Connection, candidate: Candidate) -> Stored:
    """All but the values."""
    stored = Stored(candidate.stem, candidate.identity)
    its = (attempts.c.trial_id == candidate.trial_id) & attempts.c.uid.startswith(candidate.stem)
    stored.attempts = {attempt.uid: attempt for attempt in conn.execute(select(attempts).where(its))}
    ids = [attempt.id for attempt in stored.attempts.values()]
    said = (log_entries.c.trial_id == candidate.trial_id) & log_entries.c.attempt_id.in_(ids)
    counted = select(log_entries.c.kind, func.count()).where(said).group_by(log_entries.c.kind)
    stored.said.update({kind: count for kind, count in conn.execute(counted)})
    had = conn.execute(select(configs.c.json, configs.c.exact).where(configs.c.trial_id == candidate.trial_id))
    stored.configs.update(masked_digest(from_json(*one)) for one in had)
    return stored


def _fold(prints: dict[Any, int], values: Iterable[tuple[Any, Any]]) -> None:
    """Add values to their keys' running hashes. NaN and lists have no hash that equal ones share."""
    for key, value in values:
        is_number = type(value) in (float, int) and value == value and value != -1  # hash(-1) == hash(-2)
        prints[key] = hash((prints.get(key, 0), value if is_number else printed(value)))
