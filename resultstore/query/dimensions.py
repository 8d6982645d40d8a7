"""What trials are grouped by: a config key, `tag/<key>`, `experiment` or `trial`."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from resultstore.core.text import as_text
from resultstore.errors import InvalidTypeError, not_found
from resultstore.query.configs import brief, config_keys, is_number
from resultstore.query.equality import identity
from resultstore.query.selection import Selection, find_key
from resultstore.query.trials import ByKey, tag_values, trial_rows
from resultstore.storage.names import TAG_PREFIX


class Dimension(NamedTuple):
    name: str
    values: dict[int, Any]  # By trial id. A trial that has none is absent.
    config_key: str | None = None


class Level(NamedTuple):
    """One of a dimension's values."""

    value: Any
    name: str


def dimension(selection: Selection, given: str, argument: str, configs: ByKey) -> Dimension:
    """`config/experiment` is the config key of that name. `trial` is ours only where no config has such a key."""
    if not isinstance(given, str):
        raise InvalidTypeError(f"{argument} must be one config key, 'tag/<key>' or 'experiment', not {given!r}.")
    if given == "experiment":
        return Dimension(given, {row.id: selection.experiments[row.experiment_id] for row in trial_rows(selection)})
    if given == "trial" and not find_key(selection, given, of_config=True):
        return Dimension(given, {row.id: row.name for row in trial_rows(selection)})
    if given.startswith(TAG_PREFIX) and not find_key(selection, given, of_config=True):
        tags, name = tag_values(selection), given.removeprefix(TAG_PREFIX)
        if name not in tags:
            raise not_found("tag", name, tags, selection.place)
        return Dimension(name, tags[name])
    (key,) = config_keys(selection, given)
    return Dimension(key, configs.get(key, {}), key)


def levels(values: Iterable[Any]) -> dict[Hashable, Level]:
    """By their identities: numbers rising, then the rest by name, whichever job started first."""
    distinct = {identity(value): value for value in values}
    names = {one: brief(value, 15) for one, value in distinct.items()}
    uses = Counter(names.values())
    found = {
        one: Level(value, names[one] if uses[names[one]] == 1 else as_text(value, repr))
        for one, value in distinct.items()
    }
    return dict(sorted(found.items(), key=lambda item: _place(item[1])))


def _place(level: Level) -> tuple[Any, ...]:
    if is_number(level.value) and level.value == level.value:
        return 0, level.value
    return 1, re.sub(r"\d+", lambda digits: digits[0].zfill(20), level.name.casefold()), level.name
