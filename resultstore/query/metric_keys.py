"""The keys that trials logged numbers under: how many each has, and which are spelt alike."""

import re
from collections.abc import Sequence
from typing import Any

from sqlalchemy import select

from resultstore.core.cells import BOOL, NUMERIC, unescape
from resultstore.db import dialect
from resultstore.query.selection import Selection, result_keys
from resultstore.storage.models import keys, summaries, trials
from resultstore.storage.rows import fetch, id_list

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W_]+")
_SYNONYMS = dict.fromkeys(("valid", "validation", "eval", "dev"), "val") | {"accuracy": "acc", "training": "train"}


def numeric_keys(selection: Selection) -> list[str]:
    """In the order first logged."""
    found = result_keys(selection, "x.has_numbers", f"(kinds & {NUMERIC}) <> 0 AND kinds <> {BOOL}")
    return list(dict.fromkeys(name for _, _, name, _ in sorted(found, key=lambda key: key[1:3])))


def lengths(selection: Selection, metrics: Sequence[str]) -> dict[str, list[int]]:
    """How many numbers each of a metric's curves has."""
    found: dict[str, list[int]] = {metric: [] for metric in metrics}
    query = of_summaries(selection, keys.c.name, summaries.c["count"]).where(keys.c.name.in_(metrics))
    for name, count in selection.conn.execute(query):
        found[name].append(count)
    return found


def spelt_alike(selection: Selection, key: str) -> list[str]:
    """The experiments' other keys with the same words, as `eval_loss` and `valLoss` have those of `val/loss`."""
    words = _words(key)
    stems = (word for word in words if word != "val" and word.isascii())
    narrowing = "".join(f" AND lower(name) LIKE {dialect.literal(f'%{stem}%')}" for stem in stems)
    sql = f"SELECT DISTINCT name FROM _rs_key WHERE experiment_id IN {id_list(selection.experiments)} AND NOT is_param"
    names = (unescape(name) for (name,) in fetch(selection.conn, sql + narrowing))
    return sorted(name for name in names if name != key and _words(name) == words)


def of_summaries(selection: Selection, *selected: Any) -> Any:
    """A query on the trials, their summaries and those summaries' keys."""
    its_key = (keys.c.experiment_id == trials.c.experiment_id) & (keys.c.position == summaries.c.position)
    joined = trials.join(summaries).join(keys, its_key & ~keys.c.is_param)
    return select(*selected).select_from(joined).where(selection.condition)


def _words(key: str) -> list[str]:
    return sorted(_SYNONYMS.get(word, word) for word in map(str.lower, _WORD.findall(key)))
