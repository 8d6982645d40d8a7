"""What tags say of a key: `axis/<pattern>` names its x axis, and `goal/<pattern>` whether less or more is better."""

from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase

from sqlalchemy import func, or_, select

from resultstore.query.selection import Selection
from resultstore.query.trials import ByKey
from resultstore.storage.models import tags, trials
from resultstore.storage.names import GOAL_TAG

OBJECTIVE = "objective"


def by_precedence(tag_names: Iterable[str], kind: str) -> list[str]:
    """The tags of a kind. Of those that apply to a key, its own counts first, and then they count in this order."""
    return sorted((name for name in tag_names if name.startswith(kind)), key=lambda name: (-len(name), name))


def applies(tag_name: str, key: str) -> bool:
    pattern = tag_name.partition("/")[2]
    return pattern == key or fnmatchcase(key, pattern)


def stated(tagged: ByKey, kind: str, key: str) -> Counter[str]:
    """How many trials give each value for the key."""
    by_trial: dict[int, str] = {}
    for name in reversed([kind + key, *by_precedence(tagged, kind)]):
        if applies(name, key):
            by_trial |= tagged.get(name, {})
    return Counter(by_trial.values())


def goals(tagged: ByKey, keys: Iterable[str]) -> dict[str, str | None]:
    """The mode of each key that has a goal. It is None where trials pull the key both ways."""
    names, found = by_precedence(tagged, GOAL_TAG), {}
    settled: dict[tuple[str, ...], set[str]] = {}  # Thousands of keys may share one pattern.
    for key in keys if names else ():
        if (fitting := tuple(name for name in names if applies(name, key))) not in settled:
            settled[fitting] = stated(tagged, GOAL_TAG, key).keys() & {"min", "max"}
        if modes := settled[fitting]:
            found[key] = min(modes) if len(modes) == 1 else None
    return found


def directions(selection: Selection) -> list[tuple[str, str | None]]:
    """The tags that can decide a default ranking, with their values, the commonest first."""
    c = tags.c
    steering = or_(c.key == OBJECTIVE, c.key.startswith(GOAL_TAG))
    query = select(c.key, c.value).join_from(tags, trials).where(selection.condition, steering, c.value.is_not(None))
    found = selection.conn.execute(query.group_by(c.key, c.value).order_by(c.key, func.count().desc(), c.value))
    return [(name, value) for name, value in found]
