"""What launches that run one after another leave of the trials of one name, worked out with hindsight."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Launch:
    if_exists: str
    resume_from: int | None
    calls: list = field(default_factory=list)  # Of (values, step), and of (None, step) for a rewind.
    status: str = "RUNNING"


@dataclass
class Value:
    attempt: int
    call: int
    step: int
    key: str
    value: int
    is_training: bool
    superseded: bool = False
    is_replaced: bool = False  # By a value at its step, and not by a cut.
    replaces: bool = False


@dataclass
class Trial:
    name: str
    values: list = field(default_factory=list)
    roles: list = field(default_factory=list)
    status: str = ""
    counts: Counter = field(default_factory=Counter)
    began: dict = field(default_factory=dict)
    reached: dict = field(default_factory=dict)
    generations: dict = field(default_factory=dict)

    def live(self):
        return [one for one in self.values if not one.superseded]

    def last(self, key=None):
        ranked = [
            (self.generations[one.attempt], one.step, one.attempt, one.call, one.value)
            for one in self.live()
            if key in (None, one.key)
        ]
        return max(ranked, default=None)

    def last_step(self):
        return (self.last() or (0, 0))[1]

    def cut(self, step, spared=lambda value: False):
        for one in self.values:
            if one.step > step and not spared(one):
                one.superseded, one.is_replaced = True, False
        self.reached = {key: min(step, reached) for key, reached in self.reached.items()}

    def settle(self):
        """Of the values that no cut has taken, those that were given again."""
        kept = [one for one in self.values if one.is_replaced or not one.superseded]
        for index, old in enumerate(kept):
            again = [new for new in kept[index + 1 :] if new.replaces and (new.step, new.key) == (old.step, old.key)]
            old.superseded = old.is_replaced = any(
                new.attempt != old.attempt or not new.is_training or not old.is_training for new in again
            )

    def add_result(self, values, step):
        attempt, *_ = self.last() or [len(self.roles)]
        self.values += [
            Value(attempt, 10**6 + len(self.values), step, *item, False, replaces=True) for item in values.items()
        ]
        self.settle()

    def first_steps(self, launch):
        """For a launch that trains unannounced, each usual key's first step, or None where it gave none by then."""
        usual = {key for key, count in self.counts.items() if count == max(self.counts.values())}
        firsts, previous, is_given = {}, self.last_step(), False
        for values, step in launch.calls:
            if values is None:
                return "announced"
            previous, is_given = previous + 1 if step is None else step, is_given or step is not None
            firsts = dict.fromkeys(usual & values.keys(), previous if is_given else None) | firsts
            if firsts.keys() == usual:
                return firsts
        given = {key: step for key, step in firsts.items() if step is not None}
        starts_over = any(step <= self.began[key] < self.reached[key] for key, step in given.items())
        return given if starts_over and launch.status in ("ERROR", "CRASHED") else None

    def run(self, launch):
        """Returns False for a rerun, which is left out."""
        is_announced = launch.if_exists == "append" or launch.resume_from is not None or not self.counts
        firsts = "announced" if is_announced else self.first_steps(launch)
        trains, replaces, previous = firsts is not None, firsts is None, self.last_step()
        if isinstance(firsts, dict):
            given = {key: step for key, step in firsts.items() if step is not None}
            goes_back = any(step <= self.reached[key] for key, step in given.items())
            if self.status == "TERMINATED" and (goes_back or given != firsts):
                return False
            replaces = goes_back or given == firsts
            if goes_back:
                redone = [one for one in self.values if one.is_training and one.step >= given.get(one.key, 10**6)]
                starts = {one.attempt: one.call for one in reversed(redone)}
                self.cut(
                    min(given.values()) - 1, lambda one: one.is_training and one.call < starts.get(one.attempt, 10**6)
                )
        if launch.resume_from is not None:
            self.cut(previous := launch.resume_from)
        self.roles.append("training" if trains else "follow-up")
        attempt = len(self.roles)
        self.generations[attempt] = attempt if trains else self.generations[attempt - 1]
        self.status, own = launch.status if trains else self.status, []
        for call, (values, step) in enumerate(launch.calls):
            previous = previous + 1 if step is None else step
            if values is None:
                self.cut(step)
                continue
            own += (
                new := [Value(attempt, call, previous, *item, trains, replaces=replaces) for item in values.items()]
            )
            self.values += new
        for one in own if trains else ():
            self.counts[one.key] += 1
            self.began.setdefault(one.key, one.step)
            self.reached[one.key] = max(self.reached.get(one.key, -1), -1 if one.superseded else one.step)
        self.settle()
        return True


def trials_after(name, entries):
    """By name. An entry is a `Launch`, or a trial's name with a status to set, or with a late result and its step."""
    trials, latest = {}, None
    for entry in entries:
        if isinstance(entry, Launch):
            latest = trials.get(name) if entry.if_exists == "append" else latest
            if latest is None or not latest.run(entry):
                latest = Trial(f"{name}-{len(trials) + 1}" if trials else name)
                trials[latest.name] = latest
                latest.run(entry)
        elif len(entry) == 2:
            trials[entry[0]].status = entry[1]
        else:
            trials[entry[0]].add_result(*entry[1:])
    return trials
