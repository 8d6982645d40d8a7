"""Group the trials whose configs are equal but for their seeds, and say what each group lacks."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from resultstore.core import statuses
from resultstore.errors import InvalidValueError, warn
from resultstore.query import launch_keys
from resultstore.query.configs import config_keys, described, of_trial
from resultstore.query.selection import Names, Selection
from resultstore.query.trials import config_values, trial_rows, varying_keys

_FAILED = (statuses.ERROR, statuses.CRASHED, statuses.INTERRUPTED)
_NAMED_SEEDS = 5


class Member(NamedTuple):
    trial_id: int
    status: str
    seed: str  # Such as `seed=2`.
    last_step: int | None


class Group(NamedTuple):
    experiment: str
    config: dict[str, Any]  # The values that tell it from other groups.
    members: list[Member]
    absent: list[str]  # Seeds that other groups of its experiment have.
    expected: int  # How many seeds it should have.

    @property
    def failed(self) -> int:
        return sum(member.status in _FAILED for member in self.members)

    def missing(self, scored: Container[int]) -> int:
        return self.expected - len({member.seed for member in self.members if member.trial_id in scored})

    def caveats(self, scored: Container[int]) -> list[str]:
        """Why the group's mean is not that of one finished trial for each seed."""
        seeds_by_caveat = defaultdict(list)
        for member in self.members:
            said = [] if member.status == statuses.TERMINATED else [member.status]
            if said := said + ([] if member.trial_id in scored else ["no score"]):
                seeds_by_caveat[", ".join(said)].append(member.seed)
        runs = Counter(member.seed for member in self.members if member.trial_id in scored)
        seeds_by_caveat["counted more than once"] = [seed for seed, count in runs.items() if count > 1]
        seeds_by_caveat["no trial"] = self.absent
        caveats = [f"{listed(seeds)}: {caveat}" for caveat, seeds in seeds_by_caveat.items() if seeds]
        own = len({member.seed for member in self.members})
        return [*caveats, f"{own} of {self.expected} seeds"] if own + len(self.absent) < self.expected else caveats


def groups(selection: Selection, over: Names, quiet: bool = False) -> list[Group]:
    """In the order in which they started. A group never spans experiments, and launch keys do not split one."""
    seed_keys = config_keys(selection, over)
    if not seed_keys:
        raise InvalidValueError("over names no config key. Name the ones to average over, such as over='seed'.")
    values, trials = config_values(selection), trial_rows(selection)
    others = [key for key in varying_keys(selection) if key not in seed_keys]
    launch = launch_keys.launch_keys(values, others)
    members: defaultdict[int, dict[int, Member]] = defaultdict(dict)
    for row in trials:
        seed = described(of_trial(values, row.id, seed_keys), digits=15) or f"no {seed_keys[0]}"
        members[row.experiment_id][row.id] = Member(row.id, row.status, seed, row.last_step)
    made = []
    labels: dict[str, None] = {}
    for experiment_id, own in members.items():
        configs = launch_keys.by_config(values, others, launch, {id: member.seed for id, member in own.items()})
        planned, expected = plan([dict.fromkeys(own[id].seed for id in config.trial_ids) for config in configs])
        for ids, counted, isolated in configs:
            has = {own[id].seed for id in ids}
            config = of_trial(values, ids[0], [key for key in others if key in counted or key not in launch])
            absent = [seed for seed in planned if seed not in has]
            made.append(Group(selection.experiments[experiment_id], config, [own[id] for id in ids], absent, expected))
            labels |= dict.fromkeys(counted if isolated else ())
    if len(made) == len(trials) and not quiet:
        seeds = {id: member.seed for own in members.values() for id, member in own.items()}
        if alone := launch_keys.labels_among(values, others, seeds):
            warn(
                f"Every group has one trial, because each trial has its own {', '.join(map(repr, alone))}. "
                f"If that only names the run, average over it too: over={[*seed_keys, *alone]!r}."
            )
            labels.clear()
    if labels and not quiet:
        warn(
            f"A config has one seed twice, so {', '.join(map(repr, labels))} keeps its trials apart. "
            f"Archive the run that should not count, or average over both: over={[*seed_keys, *labels]!r}."
        )
    started = {row.id: place for place, row in enumerate(trials)}
    return sorted(made, key=lambda group: started[group.members[0].trial_id])


def warn_of_short_runs(groups: Sequence[Group], scored: Container[int], max_step: int | None) -> None:
    """A trial that died early counts with the score that it had reached, which drags its config's mean."""
    furthest: Counter[str] = Counter()
    for group in groups:
        reached = max(member.last_step or 0 for member in group.members)
        furthest[group.experiment] = max(
            furthest[group.experiment], reached if max_step is None else min(reached, max_step)
        )
    short = [
        ", ".join(filter(None, (described(group.config), member.seed)))
        + f" ({member.status} at step {member.last_step})"
        for group in groups
        for member in group.members
        if member.status in _FAILED
        and member.trial_id in scored
        and (member.last_step or 0) < furthest[group.experiment]
    ]
    if short:
        warn(
            f"Seeds that failed early count with the scores that they had reached: {listed(short)}. "
            "Leave them out with where={'status': 'TERMINATED'}, or compare at one step with max_step."
        )


def plan(seeds_of_groups: Sequence[dict[str, None]]) -> tuple[list[str], int]:
    """The seeds that every group should have, and how many."""
    every = list({seed: None for seeds in seeds_of_groups for seed in seeds})
    most = max(map(len, seeds_of_groups))
    # Where each config draws seeds of its own, only their number can be compared.
    return (every, len(every)) if len(every) < 2 * most else ([], most)


def listed(seeds: Sequence[str]) -> str:
    more = len(seeds) - _NAMED_SEEDS
    return " & ".join(seeds[:_NAMED_SEEDS]) + (f" & {more} more" if more > 0 else "")
