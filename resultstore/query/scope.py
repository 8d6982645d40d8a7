"""Resolve the names that a caller gives to the experiments, trials and keys that they mean."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, literal_column, select

from resultstore.db import dialect
from resultstore.errors import InvalidTypeError, NotFoundError, not_found
from resultstore.storage.models import experiments, keys, summaries, trials
from resultstore.storage.names import RESULT_PREFIX

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class Scope:
    """Some trials: those of `experiments` (names by id) and, unless it is None, among `trial_ids`."""

    experiments: dict[int, str]
    trial_ids: Sequence[int] | None = None

    @property
    def place(self) -> str:
        if len(self.experiments) == 1:
            return f"experiment {next(iter(self.experiments.values()))!r}"
        return f"{len(self.experiments)} experiments" if self.experiments else "this store"

    @property
    def condition(self) -> ColumnElement[bool]:
        """On the trials table."""
        if self.trial_ids is None:
            return among(trials.c.experiment_id, self.experiments)
        return among(trials.c.id, self.trial_ids)

    def sql(self, alias: str) -> str:
        if self.trial_ids is None:
            return f"{alias}.experiment_id IN {id_list(self.experiments)}"
        return f"{alias}.id IN {id_list(self.trial_ids)}"

    def only(self, trial_ids: Iterable[int]) -> "Scope":
        return replace(self, trial_ids=list(trial_ids))


class TrialRef(NamedTuple):
    id: int
    name: str
    experiment_id: int
    experiment: str

    @property
    def scope(self) -> Scope:
        return Scope({self.experiment_id: self.experiment}, [self.id])


class Metric(NamedTuple):
    name: str
    positions: dict[int, int]  # By experiment.
    kinds: int


def id_list(ids: Iterable[int]) -> str:
    """Written into the SQL, as there can be more ids than a statement may have parameters."""
    return f"({','.join(map(str, map(int, ids))) or 'NULL'})"


def among(column: ColumnElement[Any], ids: Iterable[int]) -> ColumnElement[bool]:
    return column.bool_op("IN")(literal_column(id_list(ids)))


def status_column(conn: Connection) -> ColumnElement[str]:
    return literal_column(dialect.trial_status(conn, trials.name))


def as_names(given: Names, kind: str) -> list[str]:
    if given is None:
        return []
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for name in names:
        if not isinstance(name, str) and type(name) is not int:
            raise InvalidTypeError(f"Name the {kind} with text, not with {type(name).__name__}.")
    return list(dict.fromkeys(map(str, names)))


def find_experiments(conn: Connection, experiment: Names) -> Scope:
    query = select(experiments.c.id, experiments.c.name)
    if experiment is None:
        return Scope(dict(sorted(map(tuple, conn.execute(query)))))
    wanted = as_names(experiment, "experiment")
    found = {name: id for id, name in conn.execute(query.where(experiments.c.name.in_(wanted)))}
    for name in wanted:
        if name not in found:
            raise not_found("experiment", name, conn.scalars(select(experiments.c.name)))
    return Scope({found[name]: name for name in wanted})


def find_trial(conn: Connection, name: str, experiment: Names) -> TrialRef:
    scope = None if experiment is None else find_experiments(conn, experiment)
    query = select(trials.c.id, trials.c.name, experiments.c.id, experiments.c.name).join(experiments)
    if scope:
        query = query.where(scope.condition)
    (name,) = as_names([name], "trial")
    found = [TrialRef(*row) for row in conn.execute(query.where(trials.c.name == name))]
    if not found:
        raise not_found(
            "trial", name, conn.scalars(query.with_only_columns(trials.c.name)), scope.place if scope else ""
        )
    if len(found) > 1:
        listed = ", ".join(repr(trial.experiment) for trial in found[:20])
        raise NotFoundError(f"Several experiments have a trial {name!r}: {listed}. Say which with `experiment`.")
    return found[0]


def find_key(conn: Connection, scope: Scope, name: str, is_param: bool = False) -> Metric | None:
    query = select(keys.c.experiment_id, keys.c.position, keys.c.kinds).where(
        keys.c.name == name, keys.c.is_param == is_param
    )
    positions, kinds = {}, 0
    for experiment_id, position, held in conn.execute(query.where(among(keys.c.experiment_id, scope.experiments))):
        positions[experiment_id] = position
        kinds |= held
    return Metric(name, positions, kinds) if positions else None


def find_metric(conn: Connection, scope: Scope, name: str) -> Metric:
    """By its key, or by the `result/<key>` under which frames show it."""
    (name,) = as_names([name], "metric")
    found = find_key(conn, scope, name)
    if found is None and name.startswith(RESULT_PREFIX):
        found = find_key(conn, scope, name.removeprefix(RESULT_PREFIX))
    if found is None:
        raise not_found("metric", name, all_keys(conn, scope, is_param=False).values(), scope.place)
    return found


def logged_keys(conn: Connection, scope: Scope, superseded: bool = False) -> list[tuple[int, int, str, int]]:
    """The experiment, position, name and kinds of the keys that these trials have values for.

    Superseded results leave no summary, so with `superseded` it is every key of their experiments.
    """
    query = select(keys.c.experiment_id, keys.c.position, keys.c.name, keys.c.kinds).where(
        among(keys.c.experiment_id, scope.experiments), ~keys.c.is_param
    )
    found: list[Any] = sorted(map(tuple, conn.execute(query)))
    if superseded:
        return found
    logged = select(trials.c.experiment_id, summaries.c.position).join(summaries).where(scope.condition).distinct()
    used = set(map(tuple, conn.execute(logged)))
    return [key for key in found if key[:2] in used]


def all_keys(conn: Connection, scope: Scope, is_param: bool) -> dict[tuple[int, int], str]:
    """Names by experiment and position, in the order in which they were first logged."""
    query = select(keys.c.experiment_id, keys.c.position, keys.c.name).where(
        among(keys.c.experiment_id, scope.experiments), keys.c.is_param == is_param
    )
    return {
        (experiment_id, position): name for experiment_id, position, name in sorted(map(tuple, conn.execute(query)))
    }
