"""The cells of the few rows that a page has in view."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from resultstore.core.attachments import attachments_in
from resultstore.dashboard.listing.fields import Path
from resultstore.dashboard.listing.ranking import labels
from resultstore.dashboard.listing.view import Groups, ListedTrials
from resultstore.dashboard.payloads import Cell, Row, Rows, cell
from resultstore.query import trial_list
from resultstore.query.trials import ByKey, config_values, last_values
from resultstore.storage.names import RESULT_PREFIX

_MOST_COLUMNS, _READ_TOGETHER = 500, 30


def shown_paths(listed: ListedTrials, added: Iterable[str], dropped: Iterable[str]) -> list[Path]:
    """The score, what the filter names, what the user has added, and the defaults."""
    score = listed.ranking.score
    named = [f"{path}:last" if path.startswith(RESULT_PREFIX) else path for path in listed.named]
    asked = [*named, *(path.id for path in listed.brushed), *added]
    defaults = listed.ranking.catalog["defaults"]
    extra = [id for id in asked if id not in defaults or id not in added]
    sorted_by = [listed.asked.sort] if listed.asked.sort != "trial/name" else []
    ids = dict.fromkeys([*([score.id] if score else []), *extra, *defaults, *sorted_by])
    return listed.paths(id for id in ids if id not in dropped)[:_MOST_COLUMNS]


def rows_of(listed: ListedTrials, items: Sequence[int], paths: Sequence[Path] | None, whole: bool = False) -> Rows:
    """Of some of `listed.items`. With no `paths`, they have their score, all plain last values and their config."""
    ranking, held = listed.ranking, listed.held
    places = [item for item in items if item >= 0]
    ids = [held.ids[place] for place in places]
    some = held.selection.only(ids)
    config = config_values(some) if paths is None or any(path.kind == "config" for path in paths) else {}
    lasts: ByKey | None = None
    if paths is None or sum(path.basis == "last" for path in paths) > _READ_TOGETHER:
        lasts = last_values(some)
    if paths is None:
        plain = {key: 0 for key, own in (lasts or {}).items() if not any(attachments_in(list(own.values())))}
        in_order = dict.fromkeys(key for key in (*ranking.catalog["keys"], *plain) if key in plain)
        every = [
            ranking.score,
            *(Path("result", key, "last") for key in in_order),
            *(Path("config", k) for k in config),
        ]
        paths = list(filter(None, dict.fromkeys(every)))

    def cells(path: Path) -> list[Cell]:
        kind, name, basis = path
        values: dict[int, Any]
        if kind == "trial":
            return [None if one is None else cell(one, whole) for one in ranking.own(name, places)]
        if kind == "config":
            values = config.get(name, {})
        elif kind == "tag":
            tags = held.tags
            values = {id: tags[id][name] for id in ids if name in tags.get(id, ())}
        elif basis == "last" and lasts is not None:
            values = lasts.get(name, {})
        elif basis in trial_list.STATISTICS:
            values = trial_list.statistic(some, name, basis)
        else:
            scores = ranking.scores
            values = {id: scores[id].value for id in ids if id in scores}
        return [cell(values[id], whole) if id in values else None for id in ids]

    by_row = zip(*map(cells, paths), strict=True) if paths else ([] for _ in places)
    made = dict(zip(places, trial_rows(listed, places), strict=True))
    for row, own in zip(made.values(), by_row, strict=True):
        row["cells"] = list(own)
    if groups := listed.groups:
        made |= _group_rows(listed, groups, [~item for item in items if item < 0], paths)
    return {
        "columns": [path.field for path in paths],
        "rows": [made[item] for item in items],
        "first": 0,
        "count": len(items),
    }


def trial_rows(listed: ListedTrials, places: Sequence[int]) -> list[Row]:
    """With no cells."""
    ranking, held, groups = listed.ranking, listed.held, listed.groups
    rows, tags, diverged = held.rows, held.tags, ranking.diverged
    drawn = {place for subject in listed.subjects[0] for place in subject.places}
    made: list[Row] = []
    for place, status, rank, step in zip(
        places, *(ranking.own(n, places) for n in ("status", "rank", "step")), strict=True
    ):
        row, group = rows[place], groups and int(groups.of_trial[place])
        made.append(
            {
                "id": row.uid,
                "name": held.label(row),
                "line": groups.labels[group or 0] if groups else row.uid,
                "color": row.id if group is None else group + 1,
                "cells": [],
                "number": row.id,
                "status": status,
                "rank": rank,
                "step": step,
                "revision": row.curves_revision,
                "archived": row.archived,
                "diverged": diverged.get(row.id),
                "tags": [(name, str(cell(value))) for name, value in labels(tags.get(row.id, {}))],
                "listed": bool(listed.is_listed[place]),
                "drawn": place in drawn,
            }
        )
    return made


def _group_rows(listed: ListedTrials, groups: Groups, numbers: list[int], paths: Sequence[Path]) -> dict[int, Row]:
    """A result's cell is its mean. Any other has the value that all of the group's trials share."""
    means = {path: listed.means(groups, path) for path in paths if path.kind == "result" and numbers}

    def figure(path: Path, number: int, places: Any) -> Cell:
        if path in means:
            return None if np.isnan(mean := float(means[path][0][number])) else cell(mean)
        column = listed.ranking.column(path)
        return column.cell(places[0]) if (column.levels[places] == column.levels[places[0]]).all() else None

    made: dict[int, Row] = {}
    for number in numbers:
        label, places = groups.labels[number], listed.members[number]
        made[~number] = {
            "id": label,
            "name": label,
            "line": label,
            "color": number + 1,
            "cells": [figure(path, number, places) for path in paths],
            "group": {
                "size": len(places),
                "shown": int(listed.is_shown[places].sum()),
                "selected": int(listed.is_selected[places].sum()),
                "counted": [int(means[path][1][number]) if path in means else None for path in paths],
                "folded": listed.is_folded(label),
            },
        }
    return made
