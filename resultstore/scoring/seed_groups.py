"""Group the trials whose configs are equal but for their seeds, and choose the run that counts for each seed."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from resultstore.core import statuses
from resultstore.core.wording import listed
from resultstore.errors import InvalidValueError
from resultstore.query import launch_keys
from resultstore.query.configs import of_trial
from resultstore.query.dimensions import Dimension, dimension, levels
from resultstore.query.equality import identity
from resultstore.query.selection import Names, as_names
from resultstore.scoring.table import Reason, ScoredTrial, ScoredTrials
from resultstore.storage.names import CONFIG_PREFIX

_FAILED = (statuses.ERROR, statuses.CRASHED, statuses.INTERRUPTED)
_SEED_KEY = re.compile(r"(.*[/_.])?(seed|random_state)", re.IGNORECASE)
_NAMED_SEEDS = 5


@dataclass
class Group:
    """One config's trials."""

    trials: list[ScoredTrial]
    seeds: list[list[ScoredTrial]]  # Each seed's runs, beginning with the one that counts or came nearest.
    split_by: list[str] = field(
        default_factory=list
    )  # The launch keys that had to count, or a seed would be here twice.
    isolated: bool = False  # Whether those left each of several seeds alone.
    config: dict[str, Any] = field(default_factory=dict)  # The values that tell it from other groups.
    expected: int = 0  # How many seeds it should have.
    absent: list[str] = field(default_factory=list)  # The seeds that only other groups have.

    @property
    def runs(self) -> list[ScoredTrial]:
        return [runs[0] for runs in self.seeds]

    @property
    def counted(self) -> list[ScoredTrial]:
        return [trial for trial in self.runs if not trial.left_out]

    @property
    def drawn(self) -> list[ScoredTrial]:
        """Those whose curves make its mean."""
        return [trial for trial in self.runs if trial.drawable]

    @property
    def diverged(self) -> list[ScoredTrial]:
        """A run of each seed that did, finished or not, unless a sound run of that seed counts."""
        unsound = (runs for runs in self.seeds if runs[0].left_out or runs[0].diverged)
        return [found for runs in unsound if (found := next((trial for trial in runs if trial.diverged), None))]

    @property
    def failed(self) -> int:
        return sum(trial.status in _FAILED for trial in self.trials)

    def rank(self, mode: str) -> tuple[bool, bool, float]:
        """Less is better: by the mean score, but after every scored group in which no seed diverged."""
        scores = [trial.score.value for trial in self.counted if trial.score]
        mean = math.fsum(score / len(scores) for score in scores)
        return not scores, bool(self.diverged), mean if mode == "min" else -mean

    def caveats(self) -> list[str]:
        """Why its mean is not that of one finished trial for each seed."""
        seeds = defaultdict(list)
        for trial in self.trials:
            caveat = (
                "ran more than once, and the latest complete run counts"
                if trial.left_out is Reason.REPEATED
                else trial.reason
            )
            caveat = caveat or ("" if trial.finished else f"{trial.status}, and counted")
            if caveat := ", ".join(filter(None, ("diverged" if trial.diverged else "", caveat))):
                seeds[caveat].append(trial.seed or trial.name)
        seeds["no trial"] = self.absent
        caveats = [f"{_listed(list(dict.fromkeys(named)))}: {caveat}" for caveat, named in seeds.items() if named]
        is_short = len(self.runs) + len(self.absent) < self.expected
        return [*caveats, f"{len(self.runs)} of {self.expected} seeds"] if is_short else caveats


class Grouping:
    """Tells configs apart by every varying key but the seeds in `over`, the launch keys and those in `fixed`.

    Of a seed's runs, one in `complete` is preferred: it also has the metrics that are reported beside the score.
    """

    def __init__(
        self,
        table: ScoredTrials,
        over: Sequence[Dimension],
        fixed: Iterable[str | None] = (),
        complete: Container[int] = (),
    ) -> None:
        self._configs, self._complete = table.configs, complete
        skipped = {*fixed, *(one.config_key for one in over)}
        ids = [trial.id for trial in table.trials]
        self.keys = launch_keys.varying(self._configs, [key for key in self._configs if key not in skipped], ids)
        self.launch = launch_keys.launch_keys(self._configs, self.keys)
        names = [
            {key: f"{one.name}={level.name}" for key, level in levels(one.values.values()).items()} for one in over
        ]
        for trial in table.trials:
            trial.seed = ", ".join(
                named[identity(one.values[trial.id])] if trial.id in one.values else f"no {one.name}"
                for one, named in zip(over, names, strict=True)
            )

    def groups(self, trials: Sequence[ScoredTrial]) -> list[Group]:
        """In the order in which they started. A run whose seed has a better one is left out as repeated."""
        by_id, groups = {trial.id: trial for trial in trials}, []
        for ids in launch_keys.grouped(
            self._configs, [key for key in self.keys if key not in self.launch], list(by_id)
        ):
            seeds = {id: by_id[id].seed for id in ids}
            distinct = len(set(seeds.values()))
            split_by = self._splitting_keys([by_id[id] for id in ids]) if distinct < len(ids) else []
            parts = launch_keys.grouped(self._configs, split_by, ids)
            for own in ([by_id[id] for id in part] for part in parts):
                groups.append(Group(own, self._seeds(own), split_by, len(parts) == len(ids) and distinct > 1))
        return groups

    def telling_keys(self, groups: Iterable[Group]) -> list[str]:
        needed = {key for group in groups for key in group.split_by}
        return [key for key in self.keys if key not in self.launch or key in needed]

    def _seeds(self, trials: list[ScoredTrial]) -> list[list[ScoredTrial]]:
        """Of a seed's equally good runs, the latest comes first."""
        seeds: dict[str, list[ScoredTrial]] = {trial.seed: [] for trial in trials}
        for trial in sorted(trials, key=self._standing)[::-1]:
            if seeds[trial.seed] and not trial.left_out:
                trial.leave_out(Reason.REPEATED)
            seeds[trial.seed].append(trial)
        return list(seeds.values())

    def _standing(self, trial: ScoredTrial) -> tuple[bool, ...]:
        if trial.left_out:
            return False, trial.left_out is Reason.NO_SCORE, trial.diverged
        return True, trial.finished, trial.id in self._complete

    def _splitting_keys(self, trials: list[ScoredTrial]) -> list[str]:
        """Launch keys count where a seed has two equally good runs, or where they part whole sets of seeds."""
        best = {trial.seed: self._standing(trial) for trial in sorted(trials, key=self._standing)}
        seeds = {trial.id: trial.seed for trial in trials}
        rivals = [one.id for one in trials if not one.left_out and self._standing(one) == best[one.seed]]
        if keys := launch_keys.separating(self._configs, self.launch, rivals, seeds):
            return keys
        keys = launch_keys.separating(self._configs, self.launch, list(seeds), seeds)
        sizes = {len({seeds[id] for id in part}) for part in launch_keys.grouped(self._configs, keys, list(seeds))}
        return keys if len(best) > 1 and sizes == {len(best)} else []


def seed_keys(config_keys: Iterable[str]) -> list[str]:
    return [key for key in config_keys if _SEED_KEY.fullmatch(key)]


def default_over(table: ScoredTrials) -> list[str]:
    """The config keys that are named like a seed. With none, every trial is a repeat of its config."""
    return [CONFIG_PREFIX + key for key in seed_keys(table.configs)] or ["trial"]


def across_seeds(
    table: ScoredTrials, over: Names, complete: Container[int] = (), apart: Mapping[int, Hashable] | None = None
) -> tuple[list[Group], list[str]]:
    """The groups, which never span experiments or values of `apart`, and warnings where `over` seems to lack a key."""
    if not (
        seeds := [dimension(table.selection, name, "over", table.configs) for name in as_names(over, "config key")]
    ):
        raise InvalidValueError("over names no config key. Name the ones to average over, such as over='seed'.")
    grouping, by_experiment, groups = Grouping(table, seeds, complete=complete), defaultdict(list), []
    for trial in table.trials:
        by_experiment[trial.experiment].append(trial)
    for trials in by_experiment.values():
        parts = defaultdict(list)
        for trial in trials:
            parts[apart and apart[trial.id]].append(trial)
        groups += plan_seeds([group for part in parts.values() for group in grouping.groups(part)])
    for group in groups:
        group.config = of_trial(table.configs, group.trials[0].id, grouping.telling_keys([group]))
    started = {trial.id: place for place, trial in enumerate(table.trials)}
    groups.sort(key=lambda group: started[group.trials[0].id])

    named, seed_of = [one.name for one in seeds], {trial.id: trial.seed for trial in table.trials}
    if len(groups) == len(seed_of) and (labels := launch_keys.labels_among(table.configs, grouping.keys, seed_of)):
        return groups, [
            f"Every group has one trial, because each trial has its own {listed(list(map(repr, labels)))}. "
            f"If that only names the run, average over it too: over={[*named, *labels]!r}."
        ]
    if labels := list(dict.fromkeys(key for group in groups if group.isolated for key in group.split_by)):
        return groups, [
            f"A config has one seed twice, so {listed(list(map(repr, labels)))} keeps its trials apart. "
            f"Archive the run that should not count, or average over both: over={[*named, *labels]!r}."
        ]
    return groups, []


def plan_seeds(groups: list[Group]) -> list[Group]:
    """Tell each group how many seeds it should have, and which it lacks."""
    every = Counter(trial.seed for group in groups for trial in group.runs)
    most = max(len(group.runs) for group in groups)
    # Where each config draws seeds of its own, only their number can be compared.
    shared = list(every) if len(every) < 2 * most else []
    for group in groups:
        own = {trial.seed for trial in group.runs}
        group.expected, group.absent = len(shared) or most, [seed for seed in shared if seed not in own]
    return groups


def _listed(seeds: Sequence[str]) -> str:
    """A seed's name can hold commas."""
    more = len(seeds) - _NAMED_SEEDS
    return " & ".join(seeds[:_NAMED_SEEDS]) + (f" & {more} more" if more > 0 else "")
