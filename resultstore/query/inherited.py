"""Read trials' results with those that they inherit as forks."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from resultstore.query.selection import Selection, find_experiments
from resultstore.query.trials import trial_rows
from resultstore.storage import lineage, series
from resultstore.storage.lineage import Ancestor
from resultstore.storage.series import Column, Request, Series

_ATTEMPTS = 2**32  # More than a trial has.


def generation(attempt: int) -> int:
    """For an attempt as `Family` numbers it: 0 if it is the trial's own, -1 for its parent's, and so on."""
    return int(attempt) // _ATTEMPTS


class Family:
    """Some trials and their ancestors. Look keys up in `everyone`, since an ancestor may be in another experiment."""

    def __init__(self, selection: Selection, inherited: bool = True) -> None:
        self._conn, self.everyone = selection.conn, selection
        self._ancestors = lineage.ancestors(self._conn, selection.trial_ids) if inherited else {}
        if self._ancestors:
            ids = [row.id for row in trial_rows(selection)]
            found = [ancestor for id in ids for ancestor in self._ancestors.get(id, ())]
            names = find_experiments(self._conn, None).experiments
            experiments = selection.experiments | {one.experiment_id: names[one.experiment_id] for one in found}
            ids = list({*ids, *(one.id for one in found)})
            self.everyone = replace(selection, experiments=experiments, trial_ids=ids, archived=True)

    @property
    def has_ancestors(self) -> bool:
        return bool(self._ancestors)

    def batches(self, chosen: Selection, request: Request) -> Iterator[Series]:
        """As `series.batches`. Inherited results come first, under the fork's id and with negative attempts."""
        if not self._ancestors:
            yield from series.batches(self._conn, chosen.condition, request)
            return
        whole = request._replace(thin=None)
        for is_fork, ids in itertools.groupby((row.id for row in trial_rows(chosen)), self._ancestors.__contains__):
            if not is_fork:
                yield from series.batches(self._conn, chosen.only(ids).condition, request)
                continue
            for id in ids:
                parts = [series.read(self._conn, chosen.only([id]).condition, whole)]
                for depth, ancestor in enumerate(self._ancestors[id], 1):
                    part = self._as_it_was(ancestor, whole)
                    parts.append(
                        part._replace(trial_id=np.full(len(part.step), id), attempt=part.attempt - depth * _ATTEMPTS)
                    )
                fork = series.joined(parts[::-1])
                yield fork.thinned(request.thin) if request.thin else fork

    def read(self, chosen: Selection, request: Request) -> Series:
        parts = list(self.batches(chosen, request)) if self._ancestors else []
        return series.joined(parts) if parts else series.read(self._conn, chosen.condition, request)

    def _as_it_was(self, ancestor: Ancestor, request: Request) -> Series:
        revived, hidden = lineage.changes_since(self._conn, ancestor)
        last = ancestor.step if request.max_step is None else min(ancestor.step, request.max_step)
        request = request._replace(superseded=False, max_step=last, revived=revived, hidden=hidden)
        found = series.read(self._conn, self.everyone.only([ancestor.id]).condition, request)
        return _rejoined(found) if revived else found


def _rejoined(found: Series) -> Series:
    """A value that was corrected has been moved to a result of its own, with the step and time of its first."""
    moved = np.flatnonzero(found.superseded)
    columns = {
        key: Column(column.numbers.copy(), column.kinds.copy(), column.others.copy())
        for key, column in found.columns.items()
    }
    has = [~np.isnan(column.numbers) | column.has_other for column in columns.values()]
    firsts: dict[tuple[int, ...], int] = {}
    is_kept = np.ones(len(found.step), dtype=bool)
    for row in np.flatnonzero(np.isin(found.step, found.step[moved])).tolist():
        first = firsts.setdefault((found.attempt[row], found.step[row], found.logged_at[row]), row)
        if first != row and found.superseded[row] and not any(held[row] and held[first] for held in has):
            is_kept[row] = False
            for column, held in zip(columns.values(), has, strict=True):
                for part in (*column[:3], held) if held[row] else ():
                    part[first] = part[row]
    whole = found._replace(superseded=np.zeros(len(is_kept), dtype=bool), columns=columns)
    kept = np.flatnonzero(is_kept)
    return whole.take(kept[np.argsort(found.logged_at[kept], kind="stable")])
