"""Choose the metric to show, its direction, scope and x axis when the user names none: by tags, else by its name."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from resultstore.core.key_meanings import is_counter, mode_of, words_of
from resultstore.query.key_tags import goals, stated
from resultstore.query.metric_keys import numeric_keys
from resultstore.query.selection import Selection, find_key, find_metric
from resultstore.query.trials import ByKey, tag_values
from resultstore.scoring.scores import Rule
from resultstore.storage.names import AXIS_TAG, GOAL_TAG, OBJECTIVE_TAG, RESULT_PREFIX, SCOPE_TAG

_HELD_OUT = {"val", "valid", "validation", "eval", "dev"}
_SIDE_FIGURES = {"min", "max", "std", "time", "len", "num"}


class Choice(NamedTuple):
    metric: str
    mode: str | None  # None where nothing says.
    reason: str = ""  # For a mode that the user did not give.

    @property
    def direction(self) -> str:
        said = {"min": "lower is better", "max": "higher is better", None: "no mode given"}[self.mode]
        return f"{said}, {self.reason}" if self.reason else said


class Axis(NamedTuple):
    x: str  # `step` or `result/<key>`.
    note: str


def axes(
    selection: Selection, keys: Iterable[str], tagged: ByKey | None = None, every_key: Iterable[str] = ()
) -> dict[str, Axis]:
    """For the keys that have an axis tag, the x that most trials define. `every_key` has the numeric ones."""
    defined, found = stated(tag_values(selection) if tagged is None else tagged, AXIS_TAG, keys), {}
    numeric = set((every_key or numeric_keys(selection)) if defined else ())
    for key, votes in defined.items():
        x, *others = sorted(votes.keys() - {key, ""}, key=lambda name: (-votes[name], name)) or ["step"]
        if x not in numeric and (nested := x.replace(".", "/")) in numeric:
            x = nested
        if x in numeric:
            dissent = f"; some trials define {' or '.join(others)}" if others else ""
            found[key] = Axis(RESULT_PREFIX + x, f"By {x}, as defined for it{dissent}.")
        elif x != "step":
            found[key] = Axis("step", f"By step, as its own x, {x}, has no numbers.")
    return found


def choose(selection: Selection, metric: str | None, mode: str | None, tagged: ByKey | None = None) -> Choice | None:
    """None when no number has been logged. `tagged` spares reading the selection's tags again."""
    if mode is not None:
        Rule.of(mode, "last", None)
    tagged = tag_values(selection) if tagged is None else tagged
    counted = Counter(tag.rpartition(":")[::2] for tag in tagged.get(OBJECTIVE_TAG, {}).values())
    objectives = [objective for objective, _ in counted.most_common() if objective[1] in ("min", "max")]
    if metric is not None:
        name = find_metric(selection, metric).name
    elif names := by_interest(selection, tagged):
        name = next((key for key, _ in objectives if key in names), names[0])
    else:
        return None
    if mode is not None:
        return Choice(name, mode)
    if modes := [its_mode for key, its_mode in objectives if key == name]:
        # Studies that pull one key both ways have no common ranking.
        mode, reason = modes[0] if len(modes) == 1 else None, "by the objective tag"
    elif goal := goals(tagged, [name]):
        mode, reason = goal[name], "by its goal tag"
    else:
        mode, reason = mode_of(name), "by its name"
    return Choice(name, mode, reason if mode else "")


def scope_of(selection: Selection, metric: str, mode: str, given: str | None) -> str:
    """The one that is given, else the one that most trials define for the metric, else "last"."""
    if given is not None or not (tagged := tag_values(selection, SCOPE_TAG)):
        return "last" if given is None else given
    metric = key.name if (key := find_key(selection, metric)) else metric
    votes = stated(tagged, SCOPE_TAG, [metric]).get(metric, Counter())
    scope = min(votes.keys() & {"last", "best", "avg"}, key=lambda one: (-votes[one], one), default="last")
    # A script that kept a key's lowest value has said nothing of its highest.
    is_opposed = scope == "best" and goals(tag_values(selection, GOAL_TAG), [metric]).get(metric) not in (None, mode)
    return "last" if is_opposed else scope


def scope_notes(metric: str, rule: Rule, given: str | None) -> list[str]:
    """For a ranking whose scope is not the one that a reader would assume."""
    taken = {"min": "lowest value", "max": "highest value", "mean": "mean"}.get(rule.statistic)
    return [f"A trial's score is its {taken} of {metric!r}, as its scope tag defines."] if taken and not given else []


def rule_for(selection: Selection, metric: str, mode: str, scope: str | None, max_step: int | None) -> Rule:
    return Rule.of(mode, scope_of(selection, metric, mode, scope), max_step)


def by_interest(selection: Selection, tagged: ByKey | None = None) -> list[str]:
    """The numeric keys: validation scores, training scores, test scores, then the rest."""
    names = numeric_keys(selection)
    given = goals(tag_values(selection) if tagged is None else tagged, names)

    def rank(name: str) -> tuple[int, ...]:
        words, mode = words_of(name), given[name] if name in given else mode_of(name)
        if mode is None:
            return 1, is_counter(name)
        # Picking on the test set flatters the winner, so that is never the default while there is another score.
        standing = name not in given and bool(words & _SIDE_FIGURES), "test" in words, not words & _HELD_OUT
        return 0, *standing, name not in given, mode == "min", name.count("/")

    return sorted(names, key=rank)
