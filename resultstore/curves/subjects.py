"""What a plot has a line for: each trial, or each config with the seeds that count, in a panel for each facet."""

import itertools
from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

from resultstore.core.text import printable
from resultstore.curves.labels import Labels
from resultstore.errors import InvalidValueError
from resultstore.query.configs import config_keys, described, digits_for
from resultstore.query.dimensions import Dimension, Level, dimension, levels
from resultstore.query.equality import identity
from resultstore.query.selection import Names
from resultstore.scoring.seed_groups import Group, across_seeds
from resultstore.scoring.table import ScoredTrials

_NOT_SET = "(not set)"


class Subject(NamedTuple):
    """A trial, or a config with its seeds."""

    name: str
    color: Any  # The config value that colours it, or its name.
    trial_ids: list[int]
    seeds: int = 1  # How many it should have.
    place: int | None = None  # In the legend, where `labels` gives it one.


class Panel(NamedTuple):
    metric: str
    title: str
    subjects: list[Subject]


def panels_of(
    table: ScoredTrials, metric: str, over: Names, color: str, facet_name: str | None, labels: Labels
) -> tuple[list[Panel], list[str]]:
    """With warnings where `over` seems to lack a key."""
    facet = None if facet_name is None else dimension(table.selection, facet_name, "facet", table.configs)
    held = {trial.id: facet.values.get(trial.id, _NOT_SET) if facet else None for trial in table.trials}
    panel_of = {id: identity(value) for id, value in held.items()}
    groups, warnings = [Group([trial], [[trial]]) for trial in table.trials], list[str]()
    if over is not None:
        for key, purpose in ((color, "colour the lines"), (facet and facet.config_key, "make the panels")):
            if key in config_keys(table.selection, over):
                raise InvalidValueError(f"{key!r} is averaged over, so it cannot {purpose}. Choose another key.")
        groups, warnings = across_seeds(table, over, apart=panel_of)
    digits = digits_for([group.config for group in groups])
    hidden = _same_in_a_panel(groups, facet, panel_of) if facet else set()
    by_experiment = facet and (facet.name, facet.config_key) == ("experiment", None)
    qualified = len({trial.experiment for trial in table.trials}) > 1 and not by_experiment
    subjects = defaultdict(list)
    for group in groups:
        first, config = group.trials[0], {key: value for key, value in group.config.items() if key not in hidden}
        if over is None:
            name, parts, drawn = labels.of(first.name), [first.name], group.trials
        else:
            name, parts = labels.of_config(config, digits) or "mean", [described(config, digits), *config.values()]
            drawn = group.drawn
        name = shade = printable(f"{labels.of(first.experiment)}/{name}" if qualified else name)
        if color:
            value = table.configs.get(color, {}).get(first.id, _NOT_SET)
            parts, shade = [value], labels.of(value) if labels.has(value) else value
        place = min((labels.place(part) for part in parts if labels.has(part)), default=None)
        subjects[panel_of[first.id]].append(Subject(name, shade, [trial.id for trial in drawn], group.expected, place))
    found = sorted(levels(held.values()).items(), key=lambda item: labels.place(item[1].value))
    return [
        Panel(metric, _title(facet, level, labels) if facet else "", subjects[key]) for key, level in found
    ], warnings


def _same_in_a_panel(groups: list[Group], facet: Dimension, panel_of: dict[int, Hashable]) -> set[str | None]:
    """The keys that only repeat a panel's title, such as a task's size. In names, they would vary a line's colour."""
    seen: defaultdict[str, defaultdict[Hashable, set[Hashable]]] = defaultdict(lambda: defaultdict(set))
    keys = {key for group in groups for key in group.config}
    for group, key in itertools.product(groups, keys):
        seen[key][panel_of[group.trials[0].id]].add(identity(group.config.get(key, _NOT_SET)))
    constant = {key for key in keys if all(len(values) == 1 for values in seen[key].values())}
    return {facet.config_key, *(constant if constant != keys else ())}


def _title(facet: Dimension, level: Level, labels: Labels) -> str:
    if labels.has(level.value) or (isinstance(level.value, str) and level.value != _NOT_SET):
        return labels.of(level.value, level.name)
    return labels.of_config({facet.name: level.value}, 15)
