"""Recognise a run that the store has imported before, and tell which of its values are new.

The quick way compares the fingerprints of the run's files. Failing that, a run matches a trial that was imported from
the same folder, or from a folder that is gone, if the run's values of each key begin with the trial's.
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
from resultstore.importers.fingerprints import Fingerprint, renewed
from resultstore.importers.parsers.runs import Row, Run
from resultstore.importers.sources import Identity, Reading, Source, digest
from resultstore.journal.events import IMPORTED
from resultstore.storage.equal_configs import masked_digest
from resultstore.storage.models import attempts, configs, experiments, log_entries, sources, trials
from resultstore.storage.rows import key_names, stored_results

_PREFIX_LENGTH = 26  # An imported attempt's id is a prefix that identifies its run, then its index.
_EMPTY_RESULT: dict[Any, Any] = {None: None}

_PREFIX = func.substr(attempts.c.uid, 1, _PREFIX_LENGTH)
_FIRST_ATTEMPTS = (
    select(_PREFIX, trials.c.logdir, sources.c.state, trials.c.id, trials.c.name, experiments.c.id, experiments.c.name)
    .select_from(attempts.join(trials).join(experiments))
    .outerjoin(sources, (sources.c.trial_id == trials.c.id) & (sources.c.key == _PREFIX))
    .where(attempts.c.number == 1, attempts.c.kind == "run")
    .order_by(trials.c.id.desc())
)
_APPLIED = select(attempts.c.uid, attempts.c.applied).where(attempts.c.uid.startswith(IMPORTED))


class Candidate(NamedTuple):
    prefix: str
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
    fingerprints: dict[str, Fingerprint]
    is_unchanged: bool


@dataclass
class StoredRun:
    """What the store holds of one run. Empty for a new run."""

    prefix: str
    identity: Identity
    predecessors: frozenset[str] = frozenset()  # For a new run, the prefixes of earlier runs in its folder.
    attempts: dict[str, Any] = field(default_factory=dict)  # Their rows, by id.
    values: Counter[Any] = field(default_factory=Counter)  # How many of each key the rows to come will repeat.
    latest: dict[str, str] = field(default_factory=dict)  # The last of each key in the run's `latest`, as `comparable`.
    entry_counts: Counter[str] = field(default_factory=Counter)  # The number of log entries of each kind.
    configs: set[str] = field(default_factory=set)


def prefix_of(attempt_id: str) -> str:
    return attempt_id[:_PREFIX_LENGTH]


def attempt_id(prefix: str, index: int) -> str:
    return f"{prefix}{index:06x}"


def comparable(value: Any) -> str:
    """A text that is equal for a value and its stored copy."""
    return repr((value, [one.sha256 for one in attachments_in(value)]))


def new_values(remaining: Counter[Any], values: dict[str, Any]) -> dict[str, Any] | None:
    """The part of a run's next row that the store lacks, if any. The rest is counted off `remaining`."""
    new = {key: value for key, value in values.items() if key not in remaining}
    was_there = bool(values) or None in remaining
    for key in (values or _EMPTY_RESULT).keys() & remaining.keys():
        remaining[key] -= 1
        if not remaining[key]:
            del remaining[key]
    return new if new or not was_there else None


class StoredRuns:
    """The trials that were in the store when an import began."""

    def __init__(self, database: Database, experiment: str | None) -> None:
        self._database, self._experiment = database, experiment
        self._by_folder: defaultdict[tuple[str, str], list[Candidate]] = defaultdict(list)
        self._by_head: defaultdict[tuple[str, str], list[Candidate]] = defaultdict(list)
        self._logged: set[str] = set()
        self._prefixes: set[str] = set()
        self._matched: set[str] = set()
        with database.read() as conn:
            self._applied: dict[str, int] = {uid: applied for uid, applied in conn.execute(_APPLIED)}
            for prefix, logdir, state, *trial in conn.execute(_FIRST_ATTEMPTS):
                self._prefixes.add(prefix)
                if not logdir:
                    continue
                if prefix.startswith(IMPORTED):
                    source = Source.parsed(state) or Source(self._identity_in(prefix, logdir, trial[-1]), None)
                    self._add(Candidate(prefix, source.identity, source.reading, *trial))
                elif experiment in (None, trial[-1]):
                    self._logged.add(os.path.realpath(logdir))

    def was_logged(self, run: Run) -> bool:
        """Whether a logger wrote this run to the store while it wrote the files."""
        return not run.key and str(run.folder) in self._logged

    def came_from(self, run: Run) -> bool:
        """Whether a trial was imported from where the run is."""
        return bool(self._by_folder.get((digest(run.key), str(run.folder))))

    def by_fingerprints(self, run: Run, now: Reading) -> Match | None:
        """The run's trial, if no row needs reading but those past its bookmark."""
        for candidate in self._by_folder.get((digest(run.key), str(run.folder)), ()):
            before = candidate.reading
            if not before or before.config != now.config or candidate.prefix in self._matched:
                continue
            applied = [self._applied.get(attempt_id(candidate.prefix, index)) for index in range(len(before.applied))]
            if applied != before.applied or before.fingerprints.keys() != set(map(str, run.watched)):
                continue
            if (fingerprints := _all_renewed(before.fingerprints)) is None:
                continue
            has_grown = any(fingerprints[path].size != old.size for path, old in before.fingerprints.items())
            same = before.outline == now.outline and not has_grown
            if same or before.bookmark:
                self._matched.add(candidate.prefix)
                return Match(candidate, before, fingerprints, same)
        return None

    def stored_run(self, match: Match) -> StoredRun:
        """What the store holds of a matched run."""
        with self._database.read() as conn:
            stored = _stored(conn, match.candidate)
        stored.configs.add(match.reading.config_read)
        return stored

    def by_values(self, run: Run, first: Row | None, read_again: Callable[[], Iterator[Row]]) -> StoredRun:
        """What the store holds of the run, found by comparing values. A new run gets an unused prefix."""
        folder, key = str(run.folder), digest(run.key)
        beginning = (first.values if first else run.name) if run.head is None else run.head or run.name
        head = digest(beginning, config_digest(run.config))
        here = self._by_folder.get((key, folder), [])
        # An earlier release may have found no config in the same files.
        heads = dict.fromkeys([head, digest(beginning, config_digest({}))])
        alike = (one for each in heads for one in self._by_head.get((key, each), []))
        moved = (one for one in alike if not os.path.exists(one.identity.folder))
        for candidate in (*here, *moved):
            if candidate.prefix not in self._matched and (stored := self._if_source(candidate, run, read_again())):
                self._matched.add(candidate.prefix)
                stored.identity = candidate.identity._replace(folder=folder, head=head)
                return stored
        # The same in every process, so that two imports at once, or into two stores that get merged, agree.
        prefix = IMPORTED + key + head + digest(folder, self._experiment)
        while prefix in self._prefixes:
            prefix = IMPORTED + key + head + digest(prefix)
        self._prefixes.add(prefix)
        return StoredRun(prefix, Identity(folder, key, head, run.experiment), frozenset(one.prefix for one in here))

    def _identity_in(self, prefix: str, logdir: str, experiment: str) -> Identity:
        """For a run with no row in `sources`: release 0.1 imported it, or its import was killed."""
        if self._experiment and prefix.endswith(digest(logdir, self._experiment)):
            experiment = self._experiment
        return Identity(logdir, prefix[2:10], prefix[10:18], experiment)

    def _add(self, candidate: Candidate) -> None:
        folder, key, head, imported_into = candidate.identity
        if self._experiment in (None, imported_into, candidate.experiment):
            self._by_folder[key, folder].append(candidate)
            self._by_head[key, head].append(candidate)

    def _if_source(self, candidate: Candidate, run: Run, source: Iterable[Row]) -> StoredRun | None:
        latest = run.latest.values if run.latest else {}
        hashes: dict[Any, int] = {}
        with self._database.read() as conn:
            stored = _stored(conn, candidate)
            ids = {attempt.id for attempt in stored.attempts.values()}
            names = key_names(conn, candidate.experiment_id)
            for result in stored_results(conn, candidate.trial_id):
                if result.attempt_id in ids:
                    values = result.as_logged(names) or _EMPTY_RESULT
                    if written_over := latest.keys() & values.keys():
                        stored.latest |= {key: comparable(values[key]) for key in written_over}
                        values = {key: value for key, value in values.items() if key not in written_over}
                    stored.values.update(values.keys())
                    _add_to_hashes(hashes, values.items())
        if run.key_is_id:
            return stored
        has_changed = any(comparable(latest[key]) != before for key, before in stored.latest.items())
        # With no curve or another config, changed values are those of another run in the same place.
        if has_changed and (not stored.values or masked_digest(run.config) not in stored.configs):
            return None
        remaining, found = stored.values.copy(), dict[Any, int]()
        for row in source if remaining else ():
            _add_to_hashes(found, [item for item in (row.values or _EMPTY_RESULT).items() if item[0] in remaining])
            new_values(remaining, row.values)
            if not remaining:
                break
        return stored if all(found.get(key) == hashes[key] for key in hashes.keys() - run.read_anew) else None


def _all_renewed(fingerprints: dict[str, Fingerprint]) -> dict[str, Fingerprint] | None:
    now = {}
    for path, fingerprint in fingerprints.items():
        try:
            if (current := renewed(path, fingerprint)) is None:
                return None
        except OSError:  # Reading the file will report the error.
            return None
        now[path] = current
    return now


def _stored(conn: Connection, candidate: Candidate) -> StoredRun:
    """What the store holds of a run, without its values."""
    stored = StoredRun(candidate.prefix, candidate.identity)
    condition = (attempts.c.trial_id == candidate.trial_id) & attempts.c.uid.startswith(candidate.prefix)
    stored.attempts = {attempt.uid: attempt for attempt in conn.execute(select(attempts).where(condition))}
    ids = [attempt.id for attempt in stored.attempts.values()]
    entries = (log_entries.c.trial_id == candidate.trial_id) & log_entries.c.attempt_id.in_(ids)
    counted = select(log_entries.c.kind, func.count()).where(entries).group_by(log_entries.c.kind)
    stored.entry_counts.update({kind: count for kind, count in conn.execute(counted)})
    had = conn.execute(select(configs.c.json, configs.c.exact).where(configs.c.trial_id == candidate.trial_id))
    stored.configs.update(masked_digest(from_json(*one)) for one in had)
    return stored


def _add_to_hashes(hashes: dict[Any, int], values: Iterable[tuple[Any, Any]]) -> None:
    """Add values to their keys' running hashes. NaN and lists have no hash that equal ones share."""
    for key, value in values:
        is_number = type(value) in (float, int) and value == value and value != -1  # hash(-1) == hash(-2)
        hashes[key] = hash((hashes.get(key, 0), value if is_number else comparable(value)))
