"""Answer a page that already lists the trials with only those that have changed."""

import bisect
import secrets
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from resultstore.dashboard.ranked_trials import Layout, Question, RankedTrials
from resultstore.query.key_tags import directions
from resultstore.query.metric_keys import numeric_keys
from resultstore.query.overview import in_order
from resultstore.query.selection import Selection
from resultstore.query.snapshot import Cursor, Snapshot
from resultstore.query.trials import tag_values, varying_keys

_REMEMBERED = 12


class _Sent(NamedTuple):
    """What a page has, once it has taken an answer in."""

    question: Hashable
    cursor: Cursor
    layout: Layout
    directions: object
    order: dict[int, tuple[Any, ...]]  # By trial id, what sorts it into its place, and then its uid.
    statuses: dict[int, str]


class SentLists:
    def __init__(self) -> None:
        self._sent: OrderedDict[str, _Sent] = OrderedDict()
        self._answers: dict[Hashable, bytes] = {}
        self._lock = threading.Lock()

    def remembered(self, question: Hashable, read: Callable[[], bytes]) -> bytes:
        """Pages that ask the same of an unchanged store share one answer."""
        answer = self._answers.get(question) or read()
        with self._lock:
            self._answers = dict([*self._answers.items(), (question, answer)][-_REMEMBERED:])
        return answer

    def answer(
        self, selection: Selection, asked: Question, statistics: Sequence[tuple[str, str]], since: str | None
    ) -> dict[str, Any]:
        """The list with its `version`, or a delta: remove `replaced`, then insert the trials at `places`."""
        question = asked, tuple(statistics), tuple(selection.experiments.items()), selection.archived
        before = self._sent.get(since or "")
        cursor, changed = Snapshot(selection.conn).changes(selection, before.cursor if before else {})
        steering = directions(selection)
        some = None
        if before and (before.question, before.directions) == (question, steering):
            some = _enough(selection, before, cursor, changed)
        before = before if some else None

        found = RankedTrials(some or selection, asked, before and before.layout)
        board, ids = found.board(found.trials, statistics), [row[0] for row in found.trials]
        order = (before.order if before else {}) | found.sort_keys()
        statuses = (before.statuses if before else {}) | dict(zip(ids, board["trials"]["status"], strict=True))
        version = secrets.token_hex(8)
        with self._lock:
            self._sent[version] = _Sent(question, cursor, found.layout, steering, order, statuses)
            if len(self._sent) > _REMEMBERED:
                self._sent.popitem(last=False)
        if not before:
            return {**board, "version": version}
        in_turn = sorted(order.values())
        places = [bisect.bisect_left(in_turn, order[id]) for id in ids]
        ranks = [rank and place + 1 for rank, place in zip(board["trials"]["rank"], places, strict=True)]
        same = ("keys", "axes", "constants", "notes")
        return {name: part for name, part in board.items() if name not in same} | {
            "trials": {**board["trials"], "rank": ranks},
            "counts": in_order(Counter(statuses.values())),
            "places": places,
            "replaced": [before.order[id][-1] for id in ids if id in before.order],
            "version": version,
        }


def _enough(selection: Selection, before: _Sent, cursor: Cursor, changed: set[int]) -> Selection | None:
    """The trials to send, unless they are most of them, some are gone, or they need other columns or keys."""
    if 2 * len(changed) >= len(cursor) or not changed <= cursor.keys():
        return None
    # An unchanged trial stands for the config values that all have shared so far.
    some, layout = selection.only([*changed, next(id for id in cursor if id not in changed)]), before.layout
    needs = (numeric_keys(some), layout.keys), (varying_keys(some), layout.varying), (tag_values(some), layout.tags)
    return some if all(set(needed) <= set(known) for needed, known in needs) else None
