"""Do random things to one store, and keep the model in step."""

import itertools
import random
import time
from contextlib import suppress
from pathlib import Path

from audit import Fault
from model import Family, Result, Trial
from processes import Outsider, Process, ProcessError, Script

# How often each befalls a writer.
WEIGHTS = {
    "log": 26,
    "flush": 6,
    "read_from_outside": 10,
    "outsider_comes_or_goes": 6,
    "touch_files": 15,
    "use_store": 5,
    "lag": 3,
    "fork": 3,
    "rewind": 2,
    "close": 5,
    "kill": 2,
    "kill_while_logging": 3,
    "kill_while_closing": 1,
    "kill_another_while_opening": 1,
    "restart_while_locked": 1,
}
# What befalls a name that has trials, and no writer.
IDLE_WEIGHTS = {"open": 10, "evaluate": 3, "add_result": 2, "set_status": 1, "branch": 1}
_STREAM = 600  # Results in a call that is going to be cut short.


class Writer:
    """One attempt, as the model sees it."""

    def __init__(self, script: Script, family: Family, trial: Trial, step: int) -> None:
        self.script, self.process = script, Process(script)
        self.family, self.trial, self.step = family, trial, step
        self.results: list[Result] = []
        self.has_forked = self.is_closing = False

    def settle(self):
        """Wait for its last call."""
        answer = self.process.answer()
        for result in self.results:
            result.acknowledged = True
        return answer

    def ask(self, method: str, *arguments: object) -> None:
        self.process.ask(method, *arguments)

    def kill(self) -> None:
        try:
            self.process.kill()
        finally:
            reached = self.script.last_acknowledged[0]
            for result in self.results:
                result.acknowledged |= result.number <= reached
            unsure = [result.number for result in self.results if not result.acknowledged]
            never_logged = set(unsure[1:])
            self.trial.results = [result for result in self.trial.results if result.number not in never_logged]


class Round:
    """Writers work at the same time: each is waited for only when its turn comes again."""

    def __init__(self, folder: Path, store: str, writers: int, rng: random.Random) -> None:
        self._folder, self._store, self._rng = folder, store, rng
        self._names = [Family(f"w{number}") for number in range(writers)]
        self._families = list(self._names)
        self._writers: dict[str, Writer] = {}
        self._visitor, self._lingerer = Process(Outsider(store)), Process(Outsider(store))
        self._numbers = itertools.count(1)
        self.history: list[str] = []
        self.kinds: list[str] = []
        self.faults: list[Fault] = []

    @property
    def trials(self) -> list[Trial]:
        return [trial for family in self._families for trial in family.trials]

    def run(self, events: int) -> None:
        """Stops at a call that fails, since the model cannot say what such a call has done."""
        try:
            for _ in range(events):
                self._event(self._rng.choice(self._names))
            for writer in self._writers.values():
                writer.settle()
            self._lingerer.answer()
        except ProcessError as error:
            self.faults.append(Fault("failed calls", str(error)))
        finally:
            for process in (*self._writers.values(), self._visitor, self._lingerer):
                with suppress(ProcessError):
                    process.kill()

    def _event(self, family: Family) -> None:
        if writer := self._writers.get(family.name):
            writer.settle()
            if writer.is_closing:
                self._kill(writer)
        weights = WEIGHTS if family.name in self._writers else IDLE_WEIGHTS if family.trials else {"open": 1}
        kind = self._rng.choices(list(weights), list(weights.values()))[0]
        self.kinds.append(kind)
        self.history.append(f"{family.name} {kind}")
        getattr(self, f"_{kind}")(self._writers.get(family.name, family))

    def _tell(self, detail: object) -> None:
        self.history[-1] += f" {detail}"

    def _results(self, writer: Writer, count: int, child: int = 0) -> list[tuple[int, int]]:
        results = [Result(next(self._numbers), writer.step + offset + 1, child) for offset in range(count)]
        writer.step += count
        writer.results += results
        writer.trial.results += results
        self._tell(f"n={results[0].number}..{results[-1].number} from step {results[0].step}")
        return [(result.number, result.step) for result in results]

    def _some_lag(self) -> float:
        return round(self._rng.choice([self._rng.uniform(1, 10), self._rng.uniform(30, 900)]), 1)

    def _open(self, family: Family, results: int = 3, flush_every: int = 0) -> Writer:
        rng = self._rng
        config, resume_from, replace = {"lr": 1, "width": 1, "seed": 1}, None, False
        if family.trials:
            model = rng.choice(family.trials)
            changed = dict.fromkeys(
                rng.sample(["lr", "width", "seed", "resume"], rng.randint(1, 2)), next(self._numbers)
            )
            config = rng.choice([None, rng.choice(model.configs), model.configs[-1] | changed])
            resume_from = rng.choice([None, None, 0, model.last_step, *[rng.randint(0, model.last_step)] * 2])
            if resume_from and family.is_in_doubt(resume_from):
                resume_from = None
            if rng.random() < 0.1:
                config, resume_from, replace = family.named.configs[-1], None, True
        lag = rng.choice([0, self._some_lag()])
        back_to, found = None, family.continued(config, resume_from)
        if found and resume_from is None and not replace and found.sure_step and rng.random() < 0.7:
            back_to = rng.choice([0, rng.randrange(found.sure_step)])
        trial = family.open(config, resume_from, replace, back_to)
        step = next(step for step in (resume_from, back_to, trial.last_step) if step is not None)
        writer = self._writers[family.name] = Writer(Script(self._folder, self._store), family, trial, step)
        options = {"resume_from": resume_from, "if_exists": "replace" if replace else "auto"}
        self._tell(f"{config} {options} lag={lag} back_to={back_to}, expecting {trial.name}")
        writer.ask("open", family.name, config, options, lag, self._results(writer, results), flush_every)
        return writer

    def _once(self, method: str, *arguments: object) -> None:
        """A job that runs while the name has no writer, and is then killed, closed or not."""
        process = Process(Script(self._folder, self._store))
        self._tell(arguments)
        try:
            process.ask(method, *arguments)
            process.answer()
        finally:
            process.kill()

    def _scores(self, trial: Trial, count: int) -> list[tuple[int, int]]:
        step = trial.sure_step
        scores = [(next(self._numbers), self._rng.choice([step, self._rng.randint(0, step)])) for _ in range(count)]
        for score in scores:
            trial.score(*score)
        return scores

    def _evaluate(self, family: Family) -> None:
        scores, status = self._scores(family.trials[0], 2), self._rng.choice(["TERMINATED", "ERROR", None])
        self._once("evaluate", family.name, self._rng.choice([0, self._some_lag()]), scores, status)

    def _add_result(self, family: Family) -> None:
        trial = self._rng.choice(family.trials)
        self._once("add_result", trial.name, *self._scores(trial, 1)[0])

    def _set_status(self, family: Family) -> None:
        trial, status = self._rng.choice(family.trials), self._rng.choice(["TERMINATED", "ERROR"])
        trial.statuses = {status}
        self._once("set_status", trial.name, status)

    def _branch(self, family: Family) -> None:
        parent = self._rng.choice(family.trials)
        self._families.append(branch := Family(f"once{len(self._families)}"))
        trial, step = branch.open({}, None, False), self._rng.randint(0, parent.sure_step)
        trial.parent, trial.inherited = parent.name, [result for result in parent.after(0) if result.step <= step]
        writer = self._writers[branch.name] = Writer(Script(self._folder, self._store), branch, trial, step)
        self._tell(f"from {parent.name} at {step}")
        writer.ask("open", branch.name, {}, {"fork_from": (parent.name, step)}, 0, self._results(writer, 3), 1)
        writer.settle()
        self._kill(writer)

    def _log(self, writer: Writer) -> None:
        writer.ask("log", self._results(writer, self._rng.choice([1, 2, 5, 60])))

    def _flush(self, writer: Writer) -> None:
        writer.ask("flush")

    def _read_from_outside(self, writer: Writer) -> None:
        writer.ask("flush")
        name = writer.settle()
        self._visitor.ask("numbers", name)
        seen = set(self._visitor.answer())
        self.faults += [
            Fault("unseen after a flush", f"result {result.number} of {name}")
            for result in writer.results
            if result.live and not result.child and result.number not in seen
        ]

    def _outsider_comes_or_goes(self, writer: Writer) -> None:
        writer.ask("flush")  # Until then there may be no store to read.
        writer.settle()
        self._lingerer.ask("come_or_go", self._rng.random() < 0.5)

    def _touch_files(self, writer: Writer) -> None:
        self._tell(how := self._rng.choice(["open", "hash", "copy"]))
        writer.ask("touch_files", how)

    def _use_store(self, writer: Writer) -> None:
        writer.ask("use_store", self._rng.random() < 0.7)

    def _lag(self, writer: Writer) -> None:
        self._tell(lag := self._some_lag())
        writer.ask("lag", lag)

    def _fork(self, writer: Writer) -> None:
        writer.has_forked = True
        self._tell(f"killed={(killed := self._rng.random() < 0.5)}")
        writer.ask("fork", self._results(writer, 3, child=len(self.history)), killed)

    def _rewind(self, writer: Writer) -> None:
        # Whether a rewind reaches the results of the attempt's own children is not promised.
        if not writer.has_forked:
            writer.step = self._rng.randint(0, writer.step)
            writer.trial.supersede(writer.step)
            self._tell(f"to {writer.step}")
            writer.ask("rewind", writer.step)
            writer.settle()
        self._log(writer)

    def _close(self, writer: Writer) -> None:
        self._tell(status := self._rng.choice(["TERMINATED", "TERMINATED", "PAUSED", "INTERRUPTED", "ERROR"]))
        writer.trial.statuses, writer.is_closing = {status}, True
        writer.ask("close", status)

    def _kill(self, writer: Writer, after: float = 0) -> None:
        time.sleep(after)
        del self._writers[writer.family.name]
        writer.kill()

    def _kill_while_logging(self, writer: Writer) -> None:
        writer.ask("log", self._results(writer, _STREAM), self._rng.choice([0, 3, 50]))
        self._kill(writer, self._rng.uniform(0, 0.03))

    def _kill_while_closing(self, writer: Writer) -> None:
        writer.trial.statuses = {"CRASHED", "PAUSED"}
        writer.ask("close", "PAUSED")
        self._kill(writer, self._rng.uniform(0, 0.03))

    def _kill_another_while_opening(self, _: Writer) -> None:
        """Opening is also where stores are made and journals recovered. The name is not used again."""
        self._families.append(family := Family(f"once{len(self._families)}"))
        self._kill(self._open(family, _STREAM, flush_every=5), self._rng.uniform(0, 0.2))

    def _restart_while_locked(self, writer: Writer) -> None:
        """The next attempts begin before the store can tell them which trial they are in."""
        writer.ask("flush")
        writer.settle()
        self._visitor.ask("lock")
        self._visitor.answer()
        for _ in range(self._rng.randint(1, 2)):
            self._kill(writer)
            writer = self._open(writer.family)
            writer.settle()
        self._visitor.ask("unlock", 0.2)
        self._rng.choice([self._fork, self._log])(writer)
