"""Turn a sweep's configs into `PENDING` trials: all at once where they can be listed, else one for each idle worker."""

import functools
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, insert, select, update
from sqlalchemy.orm import Session

from resultstore.admin.edits import Editor, editing
from resultstore.core import values
from resultstore.core.cells import config_digest, from_json
from resultstore.core.masking import Masker
from resultstore.core.scalars import digest
from resultstore.core.statuses import PENDING, RUNNING, TERMINATED
from resultstore.db import dialect
from resultstore.db.database import Database
from resultstore.errors import InvalidValueError, LimitError
from resultstore.ingest.attempts import experiment_named
from resultstore.query.alerts import check_format
from resultstore.query.selection import Selection, find_key
from resultstore.query.sweeps import IS_PRUNED, IS_QUEUED
from resultstore.scoring.defaults import rule_for
from resultstore.scoring.scores import scores
from resultstore.storage.models import configs, sweeps, trials
from resultstore.storage.names import OBJECTIVE_TAG, SUMMARY_PREFIX
from resultstore.storage.rows import Key
from resultstore.sweeps.definition import Sweep, parse_sweep
from resultstore.sweeps.distributions import Choice
from resultstore.sweeps.parameters import grid_config, grid_size, random_config
from resultstore.sweeps.search import Tried, propose
from resultstore.sweeps.studies import import_optuna

MAX_TRIALS = 100_000

_TRIALS_IN_A_TRANSACTION = 300
_MOST_REPEATS = 10_000  # So many draws in a row of configs that were tried mean that there is no other.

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
    if cap and cap > MAX_TRIALS and (sweep.method == "grid" or count):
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
    is_listed = sweep.method == "grid" or (sweep.method == "random" and (cap or MAX_TRIALS + 1) <= MAX_TRIALS)
    check(sweep)
    with editing(database) as editor:
        check_format(Selection(editor.conn, {}))
        id = experiment_named(Session(editor.conn), name).id
        lock_queue(editor.conn, id)
        stated = {"definition": json.dumps(sweep.source), "method": sweep.method, "cap": cap}
        stated |= {"is_drawing": True, "has_reached_target": False}
        if not editor.conn.execute(update(sweeps).where(sweeps.c.experiment_id == id).values(stated)).rowcount:
            editor.conn.execute(insert(sweeps).values(experiment_id=id, planned=0, draws=0, **stated))
        row, known = _locked(editor, id), _first_configs(editor.conn, id)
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
        sweep, known = stored(row.definition), set(_first_configs(conn, id))
        history = _history(Selection(conn, {id: name}), sweep) if sweep.method == "bayes" else None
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


@functools.lru_cache(maxsize=8)
def stored(definition: str) -> Sweep:
    return parse_sweep(json.loads(definition))


def lock_queue(conn: Connection, experiment_id: int) -> None:
    dialect.lock_name(conn, f"resultstore queue {experiment_id}")


def metric_of(selection: Selection, sweep: Sweep) -> Key | None:
    """W&B joins a nested key's parts with dots."""
    names = [sweep.metric, sweep.metric.replace(".", "/")] if sweep.metric else []
    return next(
        filter(None, (find_key(selection, start + name) for start in ("", SUMMARY_PREFIX) for name in names)), None
    )


def scores_of(selection: Selection, sweep: Sweep) -> dict[int, float]:
    if not (metric := metric_of(selection, sweep)):
        return {}
    rule = rule_for(selection, metric.name, sweep.mode or "min", None, None)
    return {score.trial_id: score.value for score in scores(selection, metric, rule)}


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


def _first_configs(conn: Connection, experiment_id: int) -> dict[str, str]:
    """The digest of the config that each trial began with, and that trial's status."""
    query = select(configs.c.digest, trials.c.status).join(trials)
    found = conn.execute(query.where(trials.c.experiment_id == experiment_id, configs.c.number == 1))
    return {its: status for its, status in found}


def _history(selection: Selection, sweep: Sweep) -> list[Tried]:
    scored, history = scores_of(selection, sweep), []
    query = select(trials.c.id, selection.status, IS_PRUNED, IS_QUEUED, configs.c.json, configs.c.exact).join(configs)
    for id, status, is_pruned, is_queued, *config in selection.conn.execute(
        query.where(selection.condition, configs.c.number == 1).order_by(trials.c.id)
    ):
        state: Any = "running" if status in (PENDING, RUNNING) else "finished" if status == TERMINATED else "failed"
        if is_queued or id in scored:
            history.append(Tried(from_json(*config), scored.get(id), "pruned" if is_pruned else state))
    return history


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
    tags = {OBJECTIVE_TAG: f"{sweep.metric}:{sweep.mode}"} if sweep.metric and sweep.mode else {}
    editor.plan(name, dict(zip(map(trial_name, free), new, strict=True)), tags)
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
