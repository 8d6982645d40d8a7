"""The list of trials that stands beside every screen: its rows, its filter, its groups and its edits."""

from starlette.responses import Response

from resultstore.admin import housekeeping
from resultstore.core.masking import masked
from resultstore.dashboard.arguments import Chosen, Edit, Listed, Nothing, Ranked
from resultstore.dashboard.backend import Backend, as_json, question_of
from resultstore.dashboard.filter_box import as_condition, completions, written_name
from resultstore.dashboard.payloads import Counting, Matching, StoreState
from resultstore.errors import InvalidValueError
from resultstore.query import trial_list
from resultstore.query.filter_parser import AmbiguousName
from resultstore.query.filters import columns_in
from resultstore.query.metric_keys import numeric_keys
from resultstore.scoring.defaults import axes


def experiments(backend: Backend, _: Nothing) -> StoreState:
    listed = [state._asdict() for state in backend.experiment_states()]
    return {"experiments": listed, "read_only": backend.read_only, "following": backend.following()}  # type: ignore[typeddict-item]


def trials(backend: Backend, asked: Listed) -> Response:
    def read() -> bytes:
        statistics = [(which, key) for which, _, key in (column.partition(":") for column in asked.columns)]
        with backend.selected(asked) as selection:
            return as_json(backend.lists.answer(selection, question_of(asked), statistics, asked.since))

    states = tuple(one for one in backend.experiment_states() if one.name in asked.experiment or not asked.experiment)
    return Response(backend.lists.remembered((asked, states), read), media_type="application/json")


def matching(backend: Backend, asked: Ranked) -> Matching:
    """A filter that cannot be used matches no trial, and says why."""
    typed = asked.where
    with backend.selected(Chosen(asked.experiment, asked.archived)) as selection:
        offered = completions(selection, typed)
    found: Matching = {"ids": [], "columns": [], "axes": None, "problem": "", "choices": [], "completions": offered}
    try:
        with backend.selected(asked) as selection:
            found["columns"] = columns_in(selection, as_condition(typed))
            found["ids"] = [row.uid for row in trial_list.listed(selection)]
            found["axes"] = [(key, *axis) for key, axis in axes(selection, numeric_keys(selection)).items()]
    except AmbiguousName as error:
        before, after = typed[: error.start], typed[error.start :].partition(error.name)[2].removeprefix('"')
        found["problem"], found["choices"] = str(error), [before + written_name(path) + after for path in error.paths]
    except InvalidValueError as error:
        found["problem"] = masked(str(error))
    return found


def counting(backend: Backend, asked: Ranked) -> Counting:
    with backend.ranked(asked) as ranked:
        return ranked.counting()


def edit(backend: Backend, asked: Edit) -> object:
    if asked.name is not None and len(asked.trials) != 1:
        raise InvalidValueError("A name is for one trial. Give one id in `trials`.")
    tags = (asked.tags or {}) | ({} if asked.note is None else {"note": asked.note or None})
    with backend.changing() as store:
        housekeeping.edit(store.writable, asked.trials, asked.name, tags, asked.archived)
    return {}
