"""The list of trials, which the Trials screen shows at full width and the other screens have beside them."""

from resultstore.core.statuses import TERMINATED
from resultstore.dashboard.arguments import Chosen, ListRows, Range, View
from resultstore.dashboard.backend import Backend
from resultstore.dashboard.filter_box import completions, written_name
from resultstore.dashboard.listing.fields import Path
from resultstore.dashboard.listing.matching import HeldColumns
from resultstore.dashboard.listing.rows import rows_of, shown_paths, trial_rows
from resultstore.dashboard.listing.view import SEEDS, ListedTrials
from resultstore.dashboard.payloads import Listing, Rows, Subject
from resultstore.dashboard.rewording import for_the_page
from resultstore.errors import LimitError
from resultstore.query.filter_parser import AmbiguousName
from resultstore.query.trials import ByKey
from resultstore.scoring.defaults import axes
from resultstore.stats.thinning import evenly
from resultstore.storage.names import AXIS_TAG

_POINTS, _PLOTTED_KEYS, _SIDE_BY_SIDE, _MOST_SELECTED, _MOST_NAMED = 5_000, 40, 12, 50, 5_000


def listing(backend: Backend, asked: View) -> Listing:
    """All about the list but its rows. A filter that cannot be used matches no trial, and says why."""
    with backend.listed(asked) as listed:
        ranking, held, groups = listed.ranking, listed.held, listed.groups
        subjects, wanted, running = listed.subjects
        averages = bool(asked.group)
        current = held.places.get(asked.trial) if asked.trial else next(iter(listed.listed[:1].tolist()), None)
        return {
            "experiments": list(held.selection.experiments.values()),
            "catalog": ranking.catalog,
            "ranking": ranking.payload,
            "score": ranking.score.id if ranking.score else "",
            "axes": _axes(listed),
            "notes": ranking.notes,
            "counts": ranking.counts,
            "total": len(held.ids),
            "newest": int(held.numbers.max(initial=0)),
            "listed": len(listed.listed),
            "shown": len(listed.shown),
            "selected": int(listed.is_selected.sum()),
            "unlisted": int((listed.is_selected & ~listed.is_listed).sum()),
            "diverged": len(ranking.diverged),
            "unscored": len(held.ids) - len(ranking.scores) if ranking.mode else 0,
            "grouped": groups is not None,
            "seedless": SEEDS in asked.group and not ranking.counting(asked.unfinished)["configs"],
            "unfinished": ranking.counting(asked.unfinished)["unfinished"] if averages else _counts_unfinished(listed),
            "left_out": len(listed.shown) - int(listed.drawable.sum()),
            "subjects": [_subject(listed, *subject) for subject in subjects],
            "wanted": wanted,
            "running": running,
            "current": None if current is None else trial_rows(listed, [current])[0],
            "problem": for_the_page(str(listed.problem or "")),
            "choices": _choices(listed),
        }


def rows(backend: Backend, asked: ListRows) -> Rows:
    with backend.listed(asked) as listed:
        items = listed.items if asked.trials is None else listed.held.places_of(asked.trials)
        if asked.exactly is None:
            paths = shown_paths(listed, asked.added, asked.dropped)
        else:
            paths = listed.paths(asked.exactly)
        # A list that has become shorter is shown by its end.
        first = min(asked.first, max(len(items) - 1, 0) // asked.count * asked.count)
        found = rows_of(listed, items[first : first + asked.count].tolist(), paths, asked.whole)
        found["first"], found["count"] = first, len(items)
    backend.prepare(asked, paths)
    return found


def points(backend: Backend, asked: ListRows) -> Rows:
    """The trials that pass the filter, whatever is brushed: all, or an even sample from the best to the worst."""
    with backend.listed(asked) as listed:
        order, catalog = listed.ranking.order, listed.ranking.catalog
        passing = order[listed.passes[order]]
        if asked.exactly is None:
            paths = [path for path in shown_paths(listed, asked.added, ()) if path.kind == "result"]
            paths += [Path("config", key) for key in catalog["varying"][:_PLOTTED_KEYS]]
        else:
            paths = listed.paths(asked.exactly)
        found = rows_of(listed, passing[evenly(len(passing), _POINTS)].tolist(), paths)
        found["count"] = len(passing)
        return found


def side_by_side(backend: Backend, asked: ListRows) -> Rows:
    """Everything about the baseline, and the selected trials or else the first that are shown."""
    with backend.listed(asked) as listed:
        selected = listed.selected
        among = selected if len(selected) else listed.shown
        first = among[: _MOST_SELECTED if len(selected) else _SIDE_BY_SIDE].tolist()
        baseline = listed.held.places_of([asked.baseline]).tolist()
        found = rows_of(listed, list(dict.fromkeys(baseline + first)), None, whole=True)
        found["count"] = len(among) + sum(place not in among for place in baseline)
        return found


def members(backend: Backend, asked: Range) -> list[str]:
    """The ids of the trials in some of the list's rows, a group's row standing for all of its trials."""
    with backend.listed(asked) as listed:
        places = dict.fromkeys(
            one
            for item in (listed.between(asked.ends) if asked.ends else listed.items).tolist()
            for one in ([item] if item >= 0 else listed.members[~item].tolist())
        )
        if len(places) > _MOST_NAMED:
            raise LimitError(
                f"These are {len(places):,} trials, and a view can name up to {_MOST_NAMED:,}. "
                "Filter the list down to them, and use the box in the heading."
            )
        return [listed.held.rows[place].uid for place in places]


def offers(backend: Backend, asked: Chosen) -> list[str]:
    """Ways to go on with what is typed in the filter's box."""
    with backend.held(asked) as held:
        return completions(HeldColumns(held, held.selection), asked.where)


def _subject(listed: ListedTrials, group: int | None, places: list[int]) -> Subject:
    held, groups = listed.held, listed.groups
    rows = list(map(held.rows.__getitem__, places))
    ids, revision, first = [row.uid for row in rows], sum(row.curves_revision for row in rows), rows[0]
    if groups and group is not None:
        label = groups.labels[group]
        return {"label": label, "line": label, "color": group + 1, "ids": ids, "revision": revision}
    return {"label": held.label(first), "line": first.uid, "color": first.id, "ids": ids, "revision": revision}


def _counts_unfinished(listed: ListedTrials) -> bool:
    given = listed.asked.unfinished
    return given if given is not None else not any(row.status == TERMINATED for row in listed.held.rows)


def _axes(listed: ListedTrials) -> list[tuple[str, str, str]]:
    """As the drawn trials define them."""
    held, keys, tagged = listed.held, listed.ranking.catalog["keys"], ByKey()
    ids, tags = held.ids, held.tags
    for id in (ids[place] for subject in listed.subjects[0] for place in subject.places):
        for name, value in tags.get(id, {}).items():
            if name.startswith(AXIS_TAG):
                tagged.setdefault(name, {})[id] = value
    return [(key, *axis) for key, axis in axes(held.selection, keys, tagged, keys).items()]


def _choices(listed: ListedTrials) -> list[str]:
    """The filter, with each meaning of an ambiguous name."""
    if not isinstance(error := listed.problem, AmbiguousName):
        return []
    before, rest = listed.asked.where[: error.start], listed.asked.where[error.start :]
    return [before + written_name(path) + rest.partition(error.name)[2].removeprefix('"') for path in error.paths]
