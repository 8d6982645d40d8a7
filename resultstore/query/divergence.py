"""Which trials diverged: the ranked metric, or a key with `loss` in its name, ends in NaN or an infinity."""

import math
from collections.abc import Iterable

from resultstore.core.cells import unescape
from resultstore.db import dialect
from resultstore.query.selection import Selection, find_metric
from resultstore.storage import generations
from resultstore.storage.conditions import ENDS_BADLY, IS_LOSS
from resultstore.storage.models import has_format_0003
from resultstore.storage.names import OBJECTIVE_TAG
from resultstore.storage.rows import fetch, id_list


def diverged(
    selection: Selection, ranked: str | None = None, max_step: int | None = None, also: Iterable[str] = ()
) -> dict[int, str]:
    """By trial id, a key that ends so. Only up to `max_step` counts.

    An `objective` tag names a ranked metric too. `also` has those that other trials of their ranking name.
    """
    stated = fetch(
        selection.conn,
        "SELECT DISTINCT x.value FROM _rs_tag x JOIN _rs_trial t ON t.id = x.trial_id "
        f"WHERE x.key = '{OBJECTIVE_TAG}' AND {selection.sql('t')}",
    )
    objectives = [unescape(tag).rpartition(":")[0] for (tag,) in stated if tag] + list(also)
    named = "".join(f" OR k.name = {dialect.literal(name)}" for name in (ranked, selection.ranked, *objectives) if name)
    watched = f"NOT k.is_param AND ({IS_LOSS}{named})"
    if selection.trial_ids is None and has_format_0003(selection.conn):  # An index lists these.
        watched += f" AND t.id IN (SELECT x.trial_id FROM _rs_summary x WHERE {ENDS_BADLY})"
    # In this order, only the summaries of the watched keys are looked up.
    found = fetch(
        selection.conn,
        "SELECT t.id, k.name, x.last_step FROM _rs_key k CROSS JOIN _rs_trial t CROSS JOIN _rs_summary x "
        f"WHERE k.experiment_id IN {id_list(selection.experiments)} AND {watched} AND {selection.sql('t')} "
        "AND t.experiment_id = k.experiment_id AND x.trial_id = t.id AND x.position = k.position "
        f"AND {ENDS_BADLY} ORDER BY k.position DESC",
    )
    return {
        id: unescape(key)
        for id, key, step in found
        if max_step is None or step <= max_step or _ends_badly(selection.only([id]), unescape(key), max_step)
    }


def _ends_badly(trial: Selection, key: str, max_step: int) -> bool:
    from resultstore.storage import series

    request = series.Request([find_metric(trial, key)], max_step=max_step, numbers_only=True, last=1)
    found = series.read(trial.conn, trial.condition, request)
    if not len(found.step):
        return False
    ((id, rows),) = found.by_trial()
    last = found.last_order(rows, generations.of_trials(trial.conn, [id])[id])[-1]
    return not math.isfinite(found.columns[key].numbers[last])
