"""What the tags `axis/<pattern>`, `goal/<pattern>` and `scope/<pattern>` say of a key."""

from collections import ChainMap, Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase

from sqlalchemy import func, or_, select

from resultstore.query.selection import Selection
from resultstore.query.trials import ByKey
from resultstore.storage.models import tags, trials
from resultstore.storage.names import AXIS_TAG, GOAL_TAG, OBJECTIVE_TAG, SCOPE_TAG


def stated(tagged: ByKey, kind: str, keys: Iterable[str]) -> dict[str, Counter[str]]:
    """For each key that tags of a kind apply to, how many trials give each value.

    A key's own tag wins over a pattern, and a longer pattern over a shorter one. As in W&B, a dot also stands for
    the slash of a nested key.
    """
    names, found = sorted((name for name in tagged if name.startswith(kind)), key=lambda name: (-len(name), name)), {}
    counted: dict[tuple[str, ...], Counter[str]] = {}  # Thousands of keys may share one pattern.
    for key in keys if names else ():
        spellings = dict.fromkeys((kind + key, kind + key.replace("/", ".")))
        matching = (name for name in names if any(fnmatchcase(one, name) for one in spellings))
        if fitting := (*(one for one in spellings if one in tagged), *matching):
            if fitting not in counted:
                counted[fitting] = Counter(ChainMap(*map(tagged.__getitem__, fitting)).values())
            found[key] = counted[fitting]
    return found


def goals(tagged: ByKey, keys: Iterable[str]) -> dict[str, str | None]:
    """The mode of each key that has a goal. It is None where trials pull the key both ways."""
    found = {key: values.keys() & {"min", "max"} for key, values in stated(tagged, GOAL_TAG, keys).items()}
    return {key: min(modes) if len(modes) == 1 else None for key, modes in found.items() if modes}


def directions(selection: Selection) -> list[tuple[str, str | None, bool]]:
    """The tags that can decide a default ranking or axis, their values from the commonest on, and which are tied."""
    c = tags.c
    steering = or_(c.key == OBJECTIVE_TAG, *map(c.key.startswith, (GOAL_TAG, AXIS_TAG, SCOPE_TAG)))
    query = select(c.key, c.value, func.count()).join_from(tags, trials)
    query = query.where(selection.condition, steering, c.value.is_not(None))
    found = selection.conn.execute(query.group_by(c.key, c.value).order_by(c.key, func.count().desc(), c.value)).all()
    alike = Counter((name, count) for name, _, count in found)
    return [(name, value, alike[name, count] > 1) for name, value, count in found]
