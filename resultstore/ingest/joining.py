"""Make one result of the calls at one step, whether its first call is in the same batch or has been stored."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection

from resultstore.journal.events import Completed, Joined, Numbered, Result, Rewound
from resultstore.storage.models import Attempt
from resultstore.storage.rows import StoredResult, key_names
from resultstore.storage.writing import amendments
from resultstore.storage.writing.amendments import is_same

KINDS = frozenset({Joined, Completed})

# A stored result, its values as they were logged, and the values that it is to have.
Amendment = tuple[StoredResult, dict[str, Any], dict[str, Any]]


def join_results(
    conn: Connection,
    experiment_id: int,
    attempt: Attempt,
    numbered: Sequence[Numbered],
    amend: Callable[[list[Amendment], int], None],
) -> Iterator[Numbered]:
    """The events, with a `Result` for each call that starts one. `amend` also gets the count of the experiment's keys.

    The store is read again after each rewind, so apply each event before taking the next.
    """
    fresh = [item for item in numbered if not 0 < item[0] <= attempt.applied]
    ends = [index + 1 for index, (_, event) in enumerate(fresh) if type(event) is Rewound]
    for start, end in zip([0, *ends], [*ends, len(fresh)], strict=True):
        part = fresh[start:end]
        steps = {event.step for _, event in part if type(event) is Joined}
        latest = {seq: step for step, seq in amendments.latest_seqs(conn, attempt, steps).items()} if steps else {}
        completed = {event.event: event for _, event in part if type(event) is Completed}
        step_of = {number: event.step for number, event in completed.items()}
        seqs = amendments.seqs_by_event(conn, attempt, set(step_of.values())) if completed else {}
        wanted = latest | {seqs[number]: step for number, step in step_of.items() if number in seqs}
        names = key_names(conn, experiment_id) if wanted else {}
        stored = [
            (result, had := result.as_logged(names), dict(completed[result.event].values if completed else had))
            for result in (amendments.read(conn, attempt.trial_id, wanted, len(names)) if wanted else ())
        ]
        gathered = _gathered(part, {result.step: values for result, _, values in stored})
        if changed := [entry for entry in stored if _differ(*entry[1:])]:
            amend(changed, len(names))
        yield from gathered


def _gathered(part: list[Numbered], latest: dict[int, dict[str, Any]]) -> list[Numbered]:
    """Fills the values in `latest`, which has each step's latest result."""
    gathered: list[Numbered] = []
    for seq, event in part:
        if type(event) is Joined:
            at, step, values, overwrites = event[:4]
            known = latest.get(step)
            is_free = known is not None and known.keys().isdisjoint(values)
            if known is None or not (is_free or overwrites):
                known = latest[step] = {}
                event = Result(at, step, known)
            elif not is_free and (
                replaced := {key: known[key] for key in values if key in known and not is_same(known[key], values[key])}
            ):
                event = Result(at, step, replaced, superseded=True)
            known.update(values)
        elif type(event) is Result and event.step is not None and not event.superseded:
            own = latest[event.step] = dict(event.values)
            event = event._replace(values=own)
        gathered.append((seq, event))
    return gathered


def _differ(had: dict[str, Any], values: dict[str, Any]) -> bool:
    return had.keys() != values.keys() or not is_same(list(had.values()), [values[key] for key in had])
