"""Choose the metric to show, and its direction, when the user names none: by tags, else by its name."""

import re
from collections import Counter
from typing import NamedTuple

from resultstore.query.key_tags import OBJECTIVE, goals
from resultstore.query.progress import numeric_keys
from resultstore.query.selection import Selection, find_metric
from resultstore.query.trials import ByKey, tag_values
from resultstore.scoring.scores import Rule

_LOWER = {"loss", "error", "err", "mse", "rmse", "mae", "nll", "logloss", "perplexity", "ppl", "wer", "latency"}
_HIGHER = {"acc", "accuracy", "reward", "rew", "return", "ret", "score", "f1", "auc", "map", "iou", "bleu", "r2"}
_HIGHER |= {"precision", "recall", "eprewmean"}
_HELD_OUT = {"val", "valid", "validation", "eval", "dev"}
_SIDE_FIGURES = {"min", "max", "std", "time", "len", "num"}
_COUNTERS = {"pid", "time", "timestamp", "timesteps", "epoch", "iter", "iteration", "iterations", "step", "steps"}
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


class Choice(NamedTuple):
    metric: str
    mode: str | None  # None where nothing says.
    reason: str = ""  # For a mode that the user did not give.

    @property
    def direction(self) -> str:
        said = {"min": "lower is better", "max": "higher is better", None: "no mode given"}[self.mode]
        return f"{said}, {self.reason}" if self.reason else said


def choose(selection: Selection, metric: str | None, mode: str | None, tagged: ByKey | None = None) -> Choice | None:
    """None when no number has been logged. `tagged` spares reading the selection's tags again."""
    if mode is not None:
        Rule.of(mode, "last", None)
    tagged = tag_values(selection) if tagged is None else tagged
    counted = Counter(tag.rpartition(":")[::2] for tag in tagged.get(OBJECTIVE, {}).values())
    objectives = [objective for objective, _ in counted.most_common() if objective[1] in ("min", "max")]
    if metric is not None:
        name = find_metric(selection, metric).name
    elif names := by_interest(selection, tagged):
        name = next((key for key, _ in objectives if key in names), names[0])
    else:
        return None
    if mode is not None:
        return Choice(name, mode)
    if stated := [its_mode for key, its_mode in objectives if key == name]:
        # Studies that pull one key both ways have no common ranking.
        mode, reason = stated[0] if len(stated) == 1 else None, "by the objective tag"
    elif goal := goals(tagged, [name]):
        mode, reason = goal[name], "by its goal tag"
    else:
        mode, reason = _mode_of(name), "by its name"
    return Choice(name, mode, reason if mode else "")


def by_interest(selection: Selection, tagged: ByKey | None = None) -> list[str]:
    """The numeric keys: validation scores, training scores, test scores, then the rest."""
    names = numeric_keys(selection)
    stated = goals(tag_values(selection) if tagged is None else tagged, names)

    def rank(name: str) -> tuple[int, ...]:
        words, mode = _words(name), stated[name] if name in stated else _mode_of(name)
        if mode is None:
            return 1, bool(words & _COUNTERS)
        # Picking on the test set flatters the winner, so that is never the default while there is another score.
        standing = name not in stated and bool(words & _SIDE_FIGURES), "test" in words, not words & _HELD_OUT
        return 0, *standing, name not in stated, mode == "min", name.count("/")

    return sorted(names, key=rank)


def _words(name: str) -> set[str]:
    spelt = name.replace("mAP", "map")
    return {word.lower() for word in (*_WORDS.findall(spelt), *re.split(r"[\W_]+", spelt))}


def _mode_of(name: str) -> str | None:
    """`reward_loss` is a loss, and `neg_loss` is not."""
    words = _words(name)
    if words & {"neg", "negative"}:
        return None
    return "min" if words & _LOWER else "max" if words & _HIGHER else None
