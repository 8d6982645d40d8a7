"""The store's experiments, their ranked trials whole, and edits to those."""

from resultstore.admin import housekeeping
from resultstore.dashboard.arguments import Change, Edit, Listed, Nothing, OneChange
from resultstore.dashboard.backend import Backend
from resultstore.dashboard.payloads import Progress, StoreState
from resultstore.errors import InvalidValueError

_WAIT = 0.25  # Most changes end within it, and need no second request.


def experiments(backend: Backend, _: Nothing) -> StoreState:
    listed = [state._asdict() for state in backend.experiment_states()]
    return {"experiments": listed, "read_only": backend.read_only, "following": backend.following()}  # type: ignore[typeddict-item]


def trials(backend: Backend, asked: Listed) -> object:
    version = "".join(state.version for state in backend.states_of(asked))
    statistics = [(which, key) for which, _, key in (column.partition(":") for column in asked.columns)]
    with backend.ranked(asked) as ranked:
        return {**ranked.board(ranked.trials, statistics), "version": version}


def edit(backend: Backend, asked: Edit) -> object:
    if asked.name is not None and len(asked.trials) != 1:
        raise InvalidValueError("A name is for one trial. Give one id in `trials`.")
    tags = (asked.tags or {}) | ({} if asked.note is None else {"note": asked.note or None})
    edits = [housekeeping.Edit(uid, asked.name, tags, asked.archived) for uid in dict.fromkeys(asked.trials)]
    with backend.changing() as store:
        housekeeping.edit(store.writable, edits)
    return {}


def change(backend: Backend, asked: Change) -> Progress:
    """Of one trial, or else of the selected ones."""
    uids = [asked.only]
    if not asked.only:
        with backend.listed(asked) as listed:
            uids = [listed.held.rows[place].uid for place in listed.selected.tolist()]
    edits = [housekeeping.Edit(uid, asked.name, asked.tags or {}, asked.archive, asked.move_to) for uid in uids]
    with backend.changing() as store:
        housekeeping.check_edits(store.writable, edits)
    return backend.changes.start(edits).progress(_WAIT)


def progress(backend: Backend, asked: OneChange) -> Progress:
    return backend.changes.find(asked.id).progress(_WAIT)


def undo(backend: Backend, asked: OneChange) -> Progress:
    return backend.changes.undo(asked.id).progress(_WAIT)
