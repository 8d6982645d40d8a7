"""The order that says which value is "last": by generation, then by step, attempt and logged order.

Attempts that overlap in time share a generation, and so do their follow-ups.
"""

from collections import defaultdict
from collections.abc import Iterable

from sqlalchemy import Connection

from resultstore.storage.models import has_format_0003
from resultstore.storage.rows import fetch, id_list


class Generations(dict[int, int]):
    """By an attempt's number. Most are their own generation, and are left out."""

    def __missing__(self, number: int) -> int:
        return number

    def later_than(self, number: int) -> list[int]:
        """The attempts of the same generation that have a higher number."""
        generation = self[number]
        return [other for other in {*self, generation} if other > number and self[other] == generation]


def of_trials(conn: Connection, trial_ids: Iterable[int]) -> defaultdict[int, Generations]:
    found = defaultdict[int, Generations](Generations)
    sql = (
        "SELECT a.trial_id, a.number, o.generation FROM _rs_attempt a JOIN _rs_opening o ON o.attempt_id = a.id "
        f"WHERE a.trial_id IN {id_list(trial_ids)} AND a.kind <> 'note' AND o.generation <> a.number"
    )
    for trial_id, number, generation in fetch(conn, sql) if has_format_0003(conn) else ():
        found[trial_id][number] = generation
    return found
