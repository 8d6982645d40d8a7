"""Resolve the names that a caller gives to the experiments, trials and keys that they mean."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, literal_column, select

from resultstore.db import dialect
from resultstore.errors import InvalidTypeError, NotFoundError, not_found
from resultstore.storage.models import experiments, keys, summaries, trials
from resultstore.storage.names import RESULT_PREFIX
from resultstore.storage.rows import Key, among, id_list

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class Selection:
    """Some trials of one snapshot: those of `experiments` (names by id) and, unless it is None, among `trial_ids`."""

    conn: Connection
    experiments: dict[int, str]
    trial_ids: Sequence[int] | None = None
    archived: bool = True  # Whether archived ones count.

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
    query = select(experiments.c.id, experiments.c.name)
    if experiment is None:
        return Selection(conn, dict(sorted(map(tuple, conn.execute(query)))))
    wanted = as_names(experiment, "experiment")
    found = {name: id for id, name in conn.execute(query.where(experiments.c.name.in_(wanted)))}
    for name in wanted:
        if name not in found:
            raise not_found("experiment", name, conn.scalars(select(experiments.c.name)))
    return Selection(conn, {found[name]: name for name in wanted})


def find_trial(conn: Connection, name: str, experiment: Names) -> TrialRef:
    selection = None if experiment is None else find_experiments(conn, experiment)
    query = select(trials.c.id, trials.c.name, experiments.c.id, experiments.c.name).join(experiments)
    if selection:
        query = query.where(selection.condition)
    (name,) = as_names([name], "trial")
    found = [TrialRef(*row) for row in conn.execute(query.where(trials.c.name == name))]
    if not found:
        raise not_found(
            "trial", name, conn.scalars(query.with_only_columns(trials.c.name)), selection.place if selection else ""
        )
    if len(found) > 1:
        listed = ", ".join(repr(trial.experiment) for trial in found[:20])
        raise NotFoundError(f"Several experiments have a trial {name!r}: {listed}. Say which with `experiment`.")
    return found[0]


def selection_of(conn: Connection, found: Sequence[TrialRef]) -> Selection:
    return Selection(conn, {one.experiment_id: one.experiment for one in found}, [one.id for one in found])


def find_key(selection: Selection, name: str, of_config: bool = False) -> Key | None:
    query = select(keys.c.experiment_id, keys.c.position, keys.c.kinds).where(
        keys.c.name == name, keys.c.is_param == of_config
    )
    positions, kinds = {}, 0
    for experiment_id, position, held in selection.conn.execute(
        query.where(among(keys.c.experiment_id, selection.experiments))
    ):
        positions[experiment_id] = position
        kinds |= held
    return Key(name, positions, kinds) if positions else None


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
    query = select(keys.c.experiment_id, keys.c.position, keys.c.name, keys.c.kinds)
    query = query.where(among(keys.c.experiment_id, selection.experiments), ~keys.c.is_param)
    logged = select(trials.c.experiment_id, summaries.c.position).join(summaries).where(selection.condition).distinct()
    used = set(map(tuple, selection.conn.execute(logged)))
    found: dict[str, Key] = {}
    for experiment_id, position, name, kinds in sorted(map(tuple, selection.conn.execute(query))):
        if superseded or (experiment_id, position) in used:
            known = found.get(name, Key(name, {}, 0))
            found[name] = Key(name, known.positions | {experiment_id: position}, known.kinds | kinds)
    return list(found.values())


def all_keys(selection: Selection, of_config: bool) -> dict[tuple[int, int], str]:
    """Names by experiment and position, in the order in which they were first logged."""
    query = select(keys.c.experiment_id, keys.c.position, keys.c.name).where(
        among(keys.c.experiment_id, selection.experiments), keys.c.is_param == of_config
    )
    return {
        (experiment_id, position): name
        for experiment_id, position, name in sorted(map(tuple, selection.conn.execute(query)))
    }
