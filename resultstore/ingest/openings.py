"""Record what an attempt asked for, so that it can be judged, and placed again, long after its journal has gone."""

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

from resultstore.core.statuses import FOLLOW_UP, TRAINING
from resultstore.core.values import own_step
from resultstore.ingest import claims
from resultstore.journal.events import LATE, Configured, Joined, Numbered, Result, Results, Started
from resultstore.storage.models import Attempt, Opening

FIRST_CONFIG = True  # In a request, for the config that is stored as the trial's first.
ASKED = ("if_exists", "stated_role", "joins", "job", "claim", "request")
LOGGED = ("later_config", "counted_until", "resumed_at", "finals")
_KEPT_CONFIGS = 20  # Later changes are taken from the trial's own history.
_REQUEST = ("experiment", "trial", "config", "logdir", "resume_from", "settled", "source_id", "fork_from")


def new(attempt: Attempt, started: Started, is_first: bool) -> Opening | None:
    """None for an attempt that is imported, or copied from a store that has no opening for it."""
    copied = started.copied or {}
    asked = copied.get("opening") if started.skew is None else _asked(started)
    if asked is None:
        return None
    if is_first and isinstance((asked["request"] or {}).get("config"), dict):
        asked = asked | {"request": asked["request"] | {"config": FIRST_CONFIG}}
    has_checkpoint = started.resume_from is not None or attempt.replaces
    known = {
        "role": FOLLOW_UP if attempt.kind == LATE else asked["stated_role"] or TRAINING,
        "generation": attempt.number,
        "follows": 0,
        "resumed_at": 0 if has_checkpoint else None,
        "counted_until": 0 if started.fork_from or claims.starts_over(started) else None,
    }
    return Opening(attempt_id=attempt.id, **known | asked)


def _asked(started: Started) -> dict[str, Any]:
    request = {name: value for name in _REQUEST if (value := getattr(started, name)) is not None}
    return {
        "if_exists": started.if_exists,
        "stated_role": started.role or (TRAINING if started.fork_from else None),
        "joins": started.joins,
        "job": job_of(started),
        "claim": started.claim,
        "request": None if started.kind == LATE else request,
    }


def job_of(started: Started) -> str | None:
    where = started.provenance or {}
    return None if where.get("rank") is None else f"{where.get('job_id')}/{where.get('launcher')}"


def note_first_step(opening: Opening, batch: Sequence[Numbered]) -> None:
    """Note the first result whose step the script gave."""
    applied, is_first = opening.attempt.applied, opening.attempt.base_step is None
    for seq, is_given in _steps_given(batch):
        if is_given and not 0 < seq <= applied:
            opening.counted_until = 0 if is_first else seq
            return
        is_first = False


def _steps_given(batch: Iterable[Numbered]) -> Iterator[tuple[int, bool]]:
    for seq, event in batch:
        if type(event) is Result:
            is_given = event.step is not None or (_has_step_key(event.values) and own_step(event.values) is not None)
            yield seq, is_given and not event.superseded
        elif type(event) is Results:
            has_none = event.steps.count(None) == len(event.steps) and not _has_step_key(event.columns)
            yield from [(seq, False)] if has_none else _steps_given(event.each())
        elif type(event) is Joined:
            yield seq, not (event.relative or event.counted)


def _has_step_key(keys: Container[str]) -> bool:
    return "step" in keys or "training_iteration" in keys


def note_config(opening: Opening, seq: int, change: Configured) -> None:
    """The trial stores no config that it has already, but the attempt needs its own if it leaves the trial."""
    if opening.if_exists in ("auto", "append") and len(kept := opening.later_config or []) < _KEPT_CONFIGS:
        opening.later_config = [*kept, [seq, *change]]
