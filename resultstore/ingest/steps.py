"""The steps that an attempt counts on from, where its results give none."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from resultstore.core.statuses import TRAINING
from resultstore.core.values import MAX_EXACT_INT, whole_number
from resultstore.ingest import final_scores, launches, lifecycle
from resultstore.ingest.history import History
from resultstore.journal.events import CHILD, RUN, Results
from resultstore.storage.models import keys, summaries
from resultstore.storage.rows import STEP_KEY_FLOAT, STEP_KEY_INT
from resultstore.storage.writing.supersession import attempt_totals


def previous(history: History) -> int | None:
    """The step of the attempt's latest result, or that which it goes on from."""
    own, attempt = history.own, history.own.attempt
    if attempt.previous_step is not None or attempt.replaces:
        return attempt.previous_step
    is_reopened = own.joins and attempt.kind == RUN
    if attempt.rank is not None and not is_reopened:
        # Ranks count from one start, however far the others have come.
        launch = launches.launch_of(own, launches.grouped(history.openings))
        for other in history.openings:
            is_together = other in launch or lifecycle.overlaps(other.attempt, attempt)
            if is_together and lifecycle.are_ranks(attempt, other.attempt) and other.attempt.base_step is not None:
                return other.attempt.base_step
    return history.trial.last_step


def absolute(history: History, relative_step: int) -> int:
    """The step for a relative step. Ranks and workers count from the same base step."""
    attempt = history.own.attempt
    if attempt.base_step is None:
        siblings = (
            other.base_step
            for other in history.attempts
            if other.base_step is not None
            and lifecycle.overlaps(other, attempt)
            and (CHILD in (attempt.kind, other.kind) or lifecycle.are_ranks(attempt, other))
        )
        highest = max((step for _, step, _ in attempt_totals(history.conn, history.trial.id)), default=-1)
        attempt.base_step = max(siblings, default=highest)
    return max(attempt.base_step + 1 + relative_step, 0)


def late(history: History, values: Mapping[str, Any], last_step: int) -> int:
    """The step for a late result that gives none: where it corrects a score given after training, that score's."""
    query = final_scores.with_summaries(history, values).with_only_columns(keys.c.name, summaries.c.last_step)
    steps: dict[int, str] = {step: key for key, step in history.conn.execute(query)}
    if not steps or (step := max(steps)) >= last_step:
        return last_step
    if any(final.step == step for one in history.openings if (final := final_scores.of(one).get(steps[step]))):
        return step
    trained = {one.attempt.number for one in history.openings if one.role == TRAINING}
    highest = (high for number, high, _ in attempt_totals(history.conn, history.trial.id) if number in trained)
    return step if step >= max(highest, default=step) else last_step


def split_step_key(step: int | None, values: dict[str, Any]) -> tuple[int | None, int, dict[str, Any]]:
    """A `step` key that gives the step, or agrees with it, is stored as a mark and not as a value."""
    if (given := whole_number(values.get("step"))) is None or step not in (None, given):
        return step, 0, values
    values = dict(values)
    return given, STEP_KEY_FLOAT if type(values.pop("step")) is float else STEP_KEY_INT, values


def of_results(results: Results, previous: int) -> tuple[Sequence[int], int, Mapping[str, Sequence[Any]]] | None:
    """Their steps, with the mark and the columns that `split_step_key` would leave. None unless all go alike."""
    steps: Any = results.steps
    columns, missing = results.columns, steps.count(None)
    if 0 < missing < len(steps):
        return None
    key = "step" if "step" in columns else "training_iteration" if missing and "training_iteration" in columns else None
    if key is None:
        return range(previous + 1, previous + 1 + missing) if missing else steps, 0, columns
    given = columns[key]
    if set(map(type, given)) != {int} or max(max(given), -min(given)) > MAX_EXACT_INT:
        return None
    if key != "step":
        return given, 0, columns
    if missing or list(given) == list(steps):
        return given, STEP_KEY_INT, {name: column for name, column in columns.items() if name != key}
    return None if any(map(operator.eq, given, steps)) else (steps, 0, columns)
