"""Read a key's values along an axis: one line for each trial, before smoothing and thinning."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from resultstore.curves.formulas import Formula
from resultstore.curves.line import CLOCK, FORK, RESUME, STEP, TIME, Line
from resultstore.query.inherited import Family, generation
from resultstore.query.selection import Selection, find_key
from resultstore.query.trial_details import training_attempts
from resultstore.query.trials import trial_rows
from resultstore.storage.names import RESULT_PREFIX
from resultstore.storage.series import Floats, Indexes, Mask, Request, Series
from resultstore.storage.writing import corrections


def trial_lines(selection: Selection, key: str | Formula, x: str, max_step: int | None) -> Iterator[tuple[int, Line]]:
    """For each trial that has the key, or a formula's first. `x` is `STEP`, `TIME`, `CLOCK` or `result/<key>`."""
    family, name = Family(selection), key if isinstance(key, str) else key.keys[0]
    if not (found := find_key(family.everyone, name)):
        return
    by_time = x in (TIME, CLOCK)
    started = {row.id: row.started_at for row in trial_rows(selection)} if by_time else {}
    request = Request([found], max_step=max_step, numbers_only=True)
    for batch in family.batches(selection, request):
        batch = _in_place(selection, _only_numbers(family, batch, request))
        every_x = batch.step if x == STEP else batch.logged_at if by_time else _joined(family, batch, x)[0]
        every_y, is_whole = (
            (batch.columns[name].numbers, None) if isinstance(key, str) else _worked_out(family, batch, key)
        )
        for id, own in batch.by_trial():
            rows = own if is_whole is None else own.start + np.flatnonzero(is_whole[own])
            xs, ys, steps, attempts = every_x[rows].astype(float), every_y[rows], batch.step[rows], batch.attempt[rows]
            if not len(xs) or (by_time and xs.min() == xs.max() and steps.min() < steps.max()):
                yield id, Line(xs[:0], ys[:0], steps[:0], Counter(untimed=len(xs), unmatched=int(not len(xs))))
                continue
            origin = min(started[id], xs.min()) if by_time else None
            if origin is not None:
                xs = (xs - origin * (x == TIME)) / 1e6
            if _rises(steps) and (x == STEP or (_rises(xs) and np.isfinite(xs[[0, -1]]).all())):
                line = Line(xs, ys, steps, _not_finite(ys))
            else:
                line = _ordered(xs, ys, steps, attempts, by_time)
            yield id, line._replace(marks=list(_marks(selection, id, xs, attempts)), origin=origin and origin / 1e6)


def _worked_out(family: Family, batch: Series, formula: Formula) -> tuple[Floats, Mask]:
    """For each result with the first key: the formula's value, and whether its step has the other keys."""
    first, *others = formula.keys
    joined = {key: _joined(family, batch, RESULT_PREFIX + key, follow_ups=True) for key in others}
    values = formula.values({first: batch.columns[first].numbers} | {key: one[0] for key, one in joined.items()})
    return values, np.all([np.ones(len(values), dtype=bool), *(has for _, has in joined.values())], axis=0)


def _marks(selection: Selection, id: int, xs: Floats, attempts: Indexes) -> Iterator[tuple[float, str]]:
    """Where a fork leaves its parent, and where a training goes on after the ones before it have stopped."""
    if attempts[0] == attempts[-1]:
        return
    changes = np.flatnonzero(attempts[1:] != attempts[:-1]) + 1
    earlier, later = np.maximum.accumulate(attempts), np.minimum.accumulate(attempts[::-1])[::-1]
    trainings = training_attempts(selection.conn, id)
    for at in changes[later[changes] > earlier[changes - 1]].tolist():
        is_fork = generation(attempts[at]) != generation(attempts[at - 1])
        if (is_fork or attempts[at] in trainings) and np.isfinite(x := xs[at - is_fork]):
            yield float(x), FORK if is_fork else RESUME


def _in_place(selection: Selection, batch: Series) -> Series:
    """A value that corrects another is drawn on the line of that one's attempt."""
    by_trial = dict(batch.by_trial())
    if not (corrected := corrections.corrected_attempts(selection.conn, by_trial)):
        return batch
    attempts = batch.attempt.copy()
    for (id, new, old), steps in corrected.items():
        rows = by_trial[id]
        attempts[rows][(attempts[rows] == new) & np.isin(batch.step[rows], steps)] = old
    return batch._replace(attempt=attempts)


def _only_numbers(family: Family, batch: Series, request: Request) -> Series:
    """Without None and text, which read as NaN and must not break a line. Only the logged values tell them apart."""
    (key,) = request.keys
    if not (gaps := np.isnan(batch.columns[key.name].numbers)).any():
        return batch
    having = np.unique(batch.trial_id[gaps])
    logged = family.read(family.everyone.only(having.tolist()), request._replace(numbers_only=False))
    column, is_number = logged.columns[key.name], np.ones(len(batch.step), dtype=bool)
    is_number[gaps] = [type(value) is float for value in column.others[np.isnan(column.numbers)]]
    return batch.take(np.flatnonzero(is_number))


def _ordered(x: Floats, y: Floats, steps: Indexes, attempts: Indexes, by_time: bool) -> Line:
    """Attempt after attempt, each by its steps. Values that follow each other at one x become their mean and range."""
    order = np.lexsort((x if by_time else steps, attempts))
    order = order[np.isfinite(x[order])]
    unplaced = Counter(unplaced=len(x) - len(order))
    x, y, steps, attempts = x[order], y[order], steps[order], attempts[order]
    if not len(x):
        return Line(x, y, steps, unplaced)
    falls = x[1:] < x[:-1]
    went_back = (attempts[1:] != attempts[:-1]) & ((steps[1:] <= steps[:-1]) | (falls & by_time))
    firsts = np.flatnonzero(np.concatenate([[True], went_back | (x[1:] != x[:-1])]))
    starts = np.searchsorted(firsts, np.flatnonzero(went_back) + 1).tolist()
    notes = _not_finite(y) + unplaced + Counter(winding=int((falls & ~went_back).any()), merged=len(x) - len(firsts))
    if len(firsts) == len(x):
        return Line(x, y, steps, notes, starts)
    finite = np.where(np.isfinite(y), y, np.nan)
    with np.errstate(all="ignore"):
        means = np.add.reduceat(y, firsts) / np.diff(firsts, append=len(x))
    low, high = np.fmin.reduceat(finite, firsts), np.fmax.reduceat(finite, firsts)
    return Line(x[firsts], means, steps[firsts], notes, starts, low=low, high=high)


def _rises(values: Floats | Indexes) -> bool:
    return bool((values[1:] > values[:-1]).all())


def _not_finite(y: Floats) -> Counter[str]:
    count = len(y) - int(np.count_nonzero(np.isfinite(y)))
    return Counter(not_finite=count, diverged=int(not np.isfinite(y[-1]))) if count else Counter()


def _joined(family: Family, batch: Series, x: str, follow_ups: bool = False) -> tuple[Floats, Mask]:
    """For each result, a key's value at the same attempt and step, and whether that step has one.

    With `follow_ups`, an evaluation's value also meets the latest that another attempt has at its step.
    """
    xs, has, ours = np.full(len(batch.step), np.nan), np.zeros(len(batch.step), dtype=bool), dict(batch.by_trial())
    if not (key := find_key(family.everyone, x.removeprefix(RESULT_PREFIX))):
        return xs, has
    other = _in_place(family.everyone, family.read(family.everyone.only(ours), Request([key], numbers_only=True)))
    for id, theirs in other.by_trial():
        rows, values = ours[id], other.columns[key.name].numbers[theirs]
        # Complex numbers sort by their real part, then by the imaginary one.
        wanted, held = (one.attempt[at] + 1j * one.step[at] for one, at in ((batch, rows), (other, theirs)))
        if np.array_equal(wanted, held):
            xs[rows], has[rows] = values, True
            continue
        order = np.lexsort((other.logged_at[theirs], held))
        held, times = held[order], other.logged_at[theirs][order]
        first, end = held.searchsorted(wanted), held.searchsorted(wanted, "right")
        # Of a step's several values of x: that of the same result, else the next, else the last.
        places = (held.searchsorted(held) + 1j * times).searchsorted(first + 1j * batch.logged_at[rows])
        xs[rows] = np.where(first < end, values[order][np.minimum(places, end - 1)], np.nan)
        has[rows] = first < end
        if follow_ups and not has[rows].all():
            trainings = list(training_attempts(family.everyone.conn, id))
            mine, others = ((at >= 0) & ~np.isin(at, trainings) for at in (batch.attempt[rows], other.attempt[theirs]))
            for lacking, among in ((mine, np.ones_like(others)), (~mine, others)):
                places = np.flatnonzero(among)[np.argsort(other.logged_at[theirs][among], kind="stable")]
                latest = dict(zip(other.step[theirs][places].tolist(), values[places].tolist(), strict=True))
                at = rows.start + np.flatnonzero(lacking & ~has[rows] & np.isin(batch.step[rows], list(latest)))
                xs[at], has[at] = [latest[step] for step in batch.step[at].tolist()], True
    return xs, has
