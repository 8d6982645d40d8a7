"""Turn a sweep's configs into `PENDING` trials: all at once where they can be listed, else one for each idle worker."""

import functools
import itertools
import json
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, bindparam, insert, select, update
from sqlalchemy.orm import Session

from resultstore.admin.edits import Editor, editing
from resultstore.core import values
from resultstore.core.cells import config_digest, from_json
from resultstore.core.masking import Masker
from resultstore.core.scalars import digest
from resultstore.core.statuses import PENDING
from resultstore.db import dialect
from resultstore.db.database import Database
from resultstore.errors import InvalidValueError, LimitError
from resultstore.ingest.attempts import experiment_named
from resultstore.query.selection import Selection
from resultstore.query.sweeps import IS_QUEUED
from resultstore.storage.models import configs, sweeps, trials
from resultstore.storage.names import OBJECTIVE_TAG
from resultstore.storage.versions import check_has_sweeps_and_alerts
from resultstore.sweeps import outcomes
from resultstore.sweeps.definition import parse_sweep
from resultstore.sweeps.distributions import Choice
from resultstore.sweeps.optuna_import import import_optuna
from resultstore.sweeps.parameters import grid_config, grid_size, nested, random_config
from resultstore.sweeps.search import propose
from resultstore.sweeps.sweep import Sweep

MAX_TRIALS = 100_000

_TRIALS_IN_A_TRANSACTION = 300
_MOST_REPEATS = 10_000  # So many draws in a row of configs that were tried mean that there is no other.
_DEFINITION = select(sweeps.c.definition).where(sweeps.c.experiment_id == bindparam("experiment"))

Config = dict[str, Any]


class Added(NamedTuple):
    """What adding a sweep did."""

    experiment: str
    new: int  # Trials that now wait.
    known: int  # Configs that the experiment had already.
    outdated: int  # Waiting trials whose configs the grid no longer has.


def trial_name(number: int) -> str:
    return f"trial_{number}"


def cap_of(sweep: Sweep, count: int | None) -> int | None:
    """The most trials that the sweep is to have."""
    if count is not None and (type(count) is not int or count < 1):
        raise InvalidValueError(f"count must be a whole number above 0, not {count!r}.")
    cap = count or sweep.run_cap
    cap = min(grid_size(sweep), cap or grid_size(sweep)) if sweep.method == "grid" else cap
    if cap and cap > MAX_TRIALS and sweep.method == "grid":
        raise LimitError(
            f"The sweep has {cap:,} configs, and the limit is {MAX_TRIALS:,}. "
            "Give fewer values, or use `method: random`, or take the first ones with --count."
        )
    return cap


def listed(sweep: Sweep, name: str, count: int) -> Iterator[Config]:
    """Its first configs. Those of `bayes` depend on results, so these are only of the kind that it starts with."""
    if sweep.method == "grid":
        return (grid_config(sweep, index) for index in range(count))
    return (config for _, config in itertools.islice(_new_draws(sweep, name, 0, set()), count))


def check_extra(sweep: Sweep) -> None:
    if sweep.method == "bayes" or sweep.early_terminate:
        import_optuna()


def check(sweep: Sweep) -> None:
    """Raise for a missing extra, and for a secret, which would reach the command as its mask."""
    check_extra(sweep)
    masker, secret = Masker.of_process(), []
    for parameter in sweep.parameters:
        choices = list(parameter.distribution.values) if isinstance(parameter.distribution, Choice) else []
        if repr(masker.value(choices, "/".join(parameter.path))) != repr(choices):
            secret.append(".".join(("parameters", *parameter.path)))
    secret += [key for key, value in sweep.source.items() if repr(masker.value(value)) != repr(value)]
    if secret:
        raise InvalidValueError(
            f"The sweep's {secret[0]} holds a secret, which a store never keeps. Put it in an environment variable, "
            "and read that in the script, or give it to the command as ${envvar:NAME}."
        )


def add(database: Database, sweep: Sweep, name: str, count: int | None) -> Added:
    """Safe to repeat, to interrupt, and for many processes at once."""
    name, cap = values.checked_new_name(name, "experiment"), cap_of(sweep, count)
    check(sweep)
    with editing(database) as editor:
        check_has_sweeps_and_alerts(editor.conn)
        id = experiment_named(Session(editor.conn), name).id
        row = _define(editor, id, sweep, cap)
        cap, known = row.cap, _known_configs(editor.conn, id, sweep)
    is_listed = sweep.method == "grid" or (sweep.method == "random" and (cap or MAX_TRIALS + 1) <= MAX_TRIALS)
    wanted, new = set(), 0
    if sweep.method == "grid":
        drawn: Iterator[tuple[int, Config]] = zip(itertools.repeat(row.draws), listed(sweep, name, cap or 0))
    else:
        drawn = _new_draws(sweep, name, row.draws, set(known))
        drawn = itertools.islice(drawn, max((cap or 0) - row.planned, 0) if is_listed else 0)
    while some := list(itertools.islice(drawn, _TRIALS_IN_A_TRANSACTION)):
        wanted |= set(digests := [config_digest(config) for _, config in some])
        if some := [one for one, its in zip(some, digests, strict=True) if its not in known]:
            with editing(database) as editor:
                new += _plan(editor, sweep, id, name, some)
    with editing(database) as editor:
        if is_listed or (cap and row.planned >= cap):
            _stop_drawing(editor.conn, id)
    outdated = [status for its, status in known.items() if its not in wanted] if sweep.method == "grid" else []
    return Added(name, new, len(wanted) - new if sweep.method == "grid" else len(known), outdated.count(PENDING))


def draw(database: Database, id: int, name: str) -> bool:
    """Plan one more trial, unless another worker plans the same. Returns whether the sweep was still drawing."""
    with database.read() as conn:
        row = conn.execute(select(sweeps).where(sweeps.c.experiment_id == id)).first()
        if not row or not row.is_drawing or row.has_reached_target:
            return False
        known = set(_known_configs(conn, id, sweep := _parsed(row.definition)))
        history = outcomes.history(Selection(conn, {id: name}), sweep) if sweep.method == "bayes" else None
    if sweep.method == "grid":  # It is still being added, or that was cut short.
        drawn: Iterable[tuple[int, Config]] = zip(itertools.repeat(0), listed(sweep, name, row.cap))
    else:
        drawn = _new_draws(sweep, name, row.draws, set(known))
    if history is not None:
        drawn = itertools.chain([(row.draws + 1, propose(sweep, history, _seed(name), row.draws))], drawn)
    found = next((one for one in drawn if config_digest(one[1]) not in known), None)
    with editing(database) as editor:
        if found:
            _plan(editor, sweep, id, name, [found])
        elif _locked(editor, id).definition == row.definition:
            _stop_drawing(editor.conn, id)
    return True


def sweep_of(conn: Connection, experiment_id: int) -> Sweep | None:
    return _parsed(definition) if (definition := conn.scalar(_DEFINITION, {"experiment": experiment_id})) else None


@functools.lru_cache(maxsize=8)
def _parsed(definition: str) -> Sweep:
    return parse_sweep(json.loads(definition))


def lock_queue(conn: Connection, experiment_id: int) -> None:
    dialect.lock_name(conn, f"resultstore queue {experiment_id}")


def _seed(name: str) -> int:
    return int(digest(name), 16)


def _new_draws(sweep: Sweep, name: str, start: int, known: set[str]) -> Iterator[tuple[int, Config]]:
    """Each random config that is not `known`, after the count of draws so far."""
    last_new = start
    for index in itertools.count(start):
        if index - last_new > _MOST_REPEATS:
            return
        if (its := config_digest(config := random_config(sweep, _seed(name), index))) not in known:
            known.add(its)
            last_new = index
            yield index + 1, config


def _known_configs(conn: Connection, experiment_id: int, sweep: Sweep) -> dict[str, str]:
    """The digest of each config that the experiment has, and its trial's status.

    A trial has the config that it began with. If the sweep has since gained a parameter, it also has the one with the
    value that its script gave that.
    """
    query = select(trials.c.id, trials.c.status, *configs.c["number", "digest", "json", "exact"]).join(configs)
    its = (
        trials.c.experiment_id == experiment_id,
        (configs.c.number == 1) | (configs.c.number == trials.c.config_number),
    )
    known, first_keys = {}, dict[int, Set[str]]()
    for id, status, number, its_digest, *stored_config in conn.execute(query.where(*its).order_by(configs.c.number)):
        config = from_json(*stored_config)
        if number == 1:
            known[its_digest], first_keys[id] = status, values.flatten(config).keys()
            continue
        with suppress(KeyError, TypeError):
            swept = nested(sweep, [one.value_in(config) for one in sweep.parameters])
            if first_keys[id] < values.flatten(swept).keys():
                known.setdefault(config_digest(swept), status)
    return known


def _define(editor: Editor, id: int, sweep: Sweep, cap: int | None) -> Row[Any]:
    """A sweep that draws keeps its cap unless it is given another. Its trials follow a change of its goal."""
    lock_queue(conn := editor.conn, id)
    stated: dict[str, Any] = {"definition": json.dumps(sweep.source), "method": sweep.method}
    stated |= {"is_drawing": True, "has_reached_target": False}
    if not (earlier := sweep_of(conn, id)):
        conn.execute(insert(sweeps).values(experiment_id=id, cap=cap, planned=0, draws=0, **stated))
        return _locked(editor, id)
    kept = None if earlier.method == "grid" else sweeps.c.cap
    conn.execute(update(sweeps).where(sweeps.c.experiment_id == id).values(cap=cap or kept, **stated))
    if (tags := _tags(sweep)) and tags != _tags(earlier):
        editor.tag_all(conn.scalars(select(trials.c.id).where(trials.c.experiment_id == id, IS_QUEUED)).all(), tags)
    return _locked(editor, id)


def _tags(sweep: Sweep) -> dict[str, str]:
    return {OBJECTIVE_TAG: f"{sweep.metric}:{sweep.mode}"} if sweep.metric and sweep.mode else {}


def _locked(editor: Editor, experiment_id: int) -> Row[Any]:
    lock_queue(editor.conn, experiment_id)
    return editor.conn.execute(select(sweeps).where(sweeps.c.experiment_id == experiment_id)).one()


def _stop_drawing(conn: Connection, experiment_id: int) -> None:
    conn.execute(update(sweeps).where(sweeps.c.experiment_id == experiment_id).values(is_drawing=False))


def _plan(editor: Editor, sweep: Sweep, id: int, name: str, drawn: list[tuple[int, Config]]) -> int:
    """Returns how many of the configs were new."""
    conn, row = editor.conn, _locked(editor, id)
    cap = None if sweep.method == "grid" else row.cap
    by_digest = {config_digest(config): config for _, config in drawn}
    alike = select(configs.c.digest, trials.c.experiment_id).join(trials).where(configs.c.digest.in_(by_digest))
    known = {its for its, experiment_id in conn.execute(alike.where(configs.c.number == 1)) if experiment_id == id}
    new = [config for its, config in by_digest.items() if its not in known][: cap and max(cap - row.planned, 0)]
    free = _free_numbers(conn, id, row.planned, len(new))
    editor.plan(name, dict(zip(map(trial_name, free), new, strict=True)), _tags(sweep))
    counts = {"planned": row.planned + len(new), "draws": max(row.draws, drawn[-1][0])}
    conn.execute(update(sweeps).where(sweeps.c.experiment_id == id).values(counts))
    if cap and counts["planned"] >= cap:
        _stop_drawing(conn, id)
    return len(new)


def _free_numbers(conn: Connection, experiment_id: int, start: int, count: int) -> list[int]:
    """The experiment may have trials of such names that no sweep has planned."""
    free: list[int] = []
    while len(free) < count:
        numbers = {trial_name(number): number for number in range(start, start + max(count, 100))}
        start += len(numbers)
        for name in (trials.c.name, trials.c.requested_name):
            for taken, id in conn.execute(select(name, trials.c.experiment_id).where(name.in_(list(numbers)))):
                if id == experiment_id:
                    numbers.pop(taken, None)
        free += numbers.values()
    return free[:count]
