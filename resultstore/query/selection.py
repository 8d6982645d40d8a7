"""Resolve the names that a caller gives to the experiments, trials and keys that they mean."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, literal_column, select

from resultstore.core.cells import unescape
from resultstore.db import dialect
from resultstore.errors import InvalidTypeError, NotFoundError, not_found
from resultstore.storage.models import experiments, trials
from resultstore.storage.names import RESULT_PREFIX
from resultstore.storage.rows import Key, among, fetch, id_list

Names = str | Sequence[str] | None

_MANY_TRIALS, _SAMPLE, _FEW_KEYS = 256, 16, 16


@dataclass(frozen=True)
class Selection:
    """Some trials of one snapshot: those of `experiments` (names by id) and, unless it is None, among `trial_ids`."""

    conn: Connection
    experiments: dict[int, str]
    trial_ids: Sequence[int] | None = None
    archived: bool = True  # Whether archived ones count.
    ranked: str | None = None  # The metric that a page ranks them by, which can mark them as diverged.

    @property
    def place(self) -> str:
        if len(self.experiments) == 1:
            return f"experiment {next(iter(self.experiments.values()))!r}"
        return f"{len(self.experiments)} experiments" if self.experiments else "this store"

    @property
    def condition(self) -> ColumnElement[bool]:
        """On the trials table."""
        column, ids = (
            (trials.c.experiment_id, self.experiments) if self.trial_ids is None else (trials.c.id, self.trial_ids)
        )
        return among(column, ids) if self.archived else among(column, ids) & ~trials.c.archived

    @property
    def status(self) -> ColumnElement[str]:
        return literal_column(dialect.trial_status(self.conn, trials.name))

    def sql(self, alias: str) -> str:
        column, ids = ("experiment_id", self.experiments) if self.trial_ids is None else ("id", self.trial_ids)
        return f"{alias}.{column} IN {id_list(ids)}" + ("" if self.archived else f" AND NOT {alias}.archived")

    def only(self, trial_ids: Iterable[int]) -> "Selection":
        return replace(self, trial_ids=list(trial_ids))

    def sample(self) -> "Selection | None":
        """A few of its trials, where it has many. They often prove what would take long to read of all."""
        ids = fetch(self.conn, f"SELECT t.id FROM _rs_trial t WHERE {self.sql('t')} LIMIT {_MANY_TRIALS}")
        return self.only(id for (id,) in ids[:: _MANY_TRIALS // _SAMPLE]) if len(ids) == _MANY_TRIALS else None

    def whole(self, experiment_id: int) -> "Selection":
        return Selection(self.conn, {experiment_id: self.experiments[experiment_id]}, archived=self.archived)


class TrialRef(NamedTuple):
    id: int
    name: str
    experiment_id: int
    experiment: str


def as_names(given: Names, kind: str) -> list[str]:
    if given is None:
        return []
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for name in names:
        if not isinstance(name, str) and type(name) is not int:
            raise InvalidTypeError(f"Name the {kind} with text, not with {type(name).__name__}.")
    return list(dict.fromkeys(map(str, names)))


def find_experiments(conn: Connection, experiment: Names) -> Selection:
    if experiment is None:
        every = fetch(conn, "SELECT id, name FROM _rs_experiment ORDER BY id")
        return Selection(conn, {id: unescape(name) for id, name in every})
    query, wanted = select(experiments.c.id, experiments.c.name), as_names(experiment, "experiment")
    found = {name: id for id, name in conn.execute(query.where(experiments.c.name.in_(wanted)))}
    for name in wanted:
        if name not in found:
            raise not_found("experiment", name, conn.scalars(select(experiments.c.name)))
    return Selection(conn, {found[name]: name for name in wanted})


def find_trial(conn: Connection, name: str, experiment: Names) -> TrialRef:
    selection = None if experiment is None else find_experiments(conn, experiment)
    source = "FROM _rs_trial t JOIN _rs_experiment e ON e.id = t.experiment_id"
    source += f" WHERE {selection.sql('t') if selection else 'TRUE'}"
    (name,) = as_names([name], "trial")
    named = fetch(conn, f"SELECT t.id, e.id, e.name {source} AND t.name = {dialect.literal(name)}")
    found = [TrialRef(id, name, experiment_id, unescape(its)) for id, experiment_id, its in named]
    if not found:
        known = (unescape(one) for (one,) in fetch(conn, f"SELECT t.name {source}"))
        raise not_found("trial", name, known, selection.place if selection else "")
    if len(found) > 1:
        listed = ", ".join(repr(trial.experiment) for trial in found[:20])
        raise NotFoundError(f"Several experiments have a trial {name!r}: {listed}. Say which with `experiment`.")
    return found[0]


def selection_of(conn: Connection, found: Sequence[TrialRef]) -> Selection:
    return Selection(conn, {one.experiment_id: one.experiment for one in found}, [one.id for one in found])


def find_key(selection: Selection, name: str, of_config: bool = False) -> Key | None:
    sql = (
        f"SELECT experiment_id, position, kinds FROM _rs_key WHERE name = {dialect.literal(name)} "
        f"AND is_param = {of_config} AND experiment_id IN {id_list(selection.experiments)}"
    )
    positions, kinds = {}, 0
    for experiment_id, position, held in fetch(selection.conn, sql):
        positions[experiment_id] = position
        kinds |= held
    return Key(name, positions, kinds) if positions else None


def is_of_key(key: Key) -> str:
    """Whether the row `x` of the trial `t` has the position of the key in that trial's experiment."""
    alike = defaultdict(list)
    for experiment_id, position in key.positions.items():
        alike[position].append(experiment_id)
    if len(alike) == 1:  # PostgreSQL takes under half the time with a constant.
        return f"x.position = {min(alike)} AND t.experiment_id IN {id_list(key.positions)}"
    cases = (f"WHEN t.experiment_id IN {id_list(ids)} THEN {position}" for position, ids in alike.items())
    return f"x.position = CASE {' '.join(cases)} END"


def find_metric(selection: Selection, name: str) -> Key:
    """By its key, or by the `result/<key>` under which frames show it."""
    (name,) = as_names([name], "metric")
    found = find_key(selection, name)
    if found is None and name.startswith(RESULT_PREFIX):
        found = find_key(selection, name.removeprefix(RESULT_PREFIX))
    if found is None:
        raise not_found("metric", name, all_keys(selection, of_config=False).values(), selection.place)
    return found


def logged_keys(selection: Selection, superseded: bool = False) -> list[Key]:
    """The keys that these trials have values for.

    Superseded results leave no summary, so with `superseded` it is every key of their experiments.
    """
    found: dict[str, Key] = {}
    for experiment_id, position, name, kinds in result_keys(selection, None if superseded else "TRUE"):
        known = found.get(name, Key(name, {}, 0))
        found[name] = Key(name, known.positions | {experiment_id: position}, known.kinds | kinds)
    return list(found.values())


def result_keys(selection: Selection, of_summary: str | None, of_key: str = "TRUE") -> list[tuple[int, int, str, int]]:
    """The experiment, position, name and kinds of the keys for which some trial has such a summary `x`, or of all."""

    def used_by(some: Selection, positions: str = "") -> set[tuple[Any, ...]]:
        source = f"_rs_trial t CROSS JOIN _rs_summary x WHERE x.trial_id = t.id AND {some.sql('t')} AND {of_summary}"
        return set(fetch(some.conn, f"SELECT DISTINCT t.experiment_id, x.position FROM {source} {positions}"))

    found = fetch(
        selection.conn,
        f"SELECT experiment_id, position, name, kinds FROM _rs_key WHERE is_param = FALSE AND {of_key} "
        f"AND experiment_id IN {id_list(selection.experiments)} ORDER BY 1, 2",
    )
    if of_summary:
        used = used_by(sample) if (sample := selection.sample()) else set()
        if left := {key[1] for key in found if key[:2] not in used}:
            used |= used_by(selection, f"AND x.position IN {id_list(left)}" if used and len(left) <= _FEW_KEYS else "")
        found = [key for key in found if key[:2] in used]
    return [(experiment_id, position, unescape(name), kinds) for experiment_id, position, name, kinds in found]


def all_keys(selection: Selection, of_config: bool) -> dict[tuple[int, int], str]:
    """Names by experiment and position, in the order in which they were first logged."""
    sql = (
        f"SELECT experiment_id, position, name FROM _rs_key WHERE is_param = {of_config} "
        f"AND experiment_id IN {id_list(selection.experiments)} ORDER BY 1, 2"
    )
    return {(experiment_id, position): unescape(name) for experiment_id, position, name in fetch(selection.conn, sql)}
