"""Run a grid while its workers and trainings are killed, and compare the store with the trainings' own ledger."""

import ctypes
import fcntl
import json
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from audit import Fault
from processes import connect
from training import STEPS, note, train

from resultstore import Store, cli
from resultstore.cli.app import command_named

KINDS = ("two at once", "ran again", "unfinished", "wrong trials", "wrong curves", "damage", "failed workers")

_NAME = "grid"
_SCRIPT = Path(__file__).resolve().with_name("training.sh")
_KILLS_PER_START = 0.3
_PATIENCE = 120
_SET_CHILD_SUBREAPER = 36
# A trial is claimed four times at most, so nothing is killed while one is on its third claim or later.
_AT_RISK = """
    SELECT 1 FROM _rs_trial t JOIN _rs_attempt a ON a.trial_id = t.id
    WHERE t.num_attempts >= 3 AND (t.status <> 'TERMINATED' OR a.ended_at IS NULL)
"""


class Line(NamedTuple):
    what: str
    n: int
    pid: int
    worker: int


class Sweep:
    def __init__(self, folder: Path, location: str, configs: int, chance: random.Random) -> None:
        self._folder, self._location, self._configs, self._chance = folder, location, configs, chance
        self._workers: dict[int, bool] = {}  # By pid, whether it is an agent.
        self._killed: set[int] = set()  # Workers and trainings.
        self.kills = Counter[str]()
        self.faults: list[Fault] = []

    def run(self, workers: int) -> None:
        (self._folder / "locks").mkdir()
        (self._folder / "output").mkdir()
        (self._folder / "ledger").touch()
        grid = {"method": "grid", "command": ["sh", str(_SCRIPT), "${args}"]}
        grid["parameters"] = {"n": {"values": list(range(self._configs))}}
        (self._folder / f"{_NAME}.json").write_text(json.dumps(grid))
        command_named("agent")  # Imported once, for all the forks.
        # Trainings that outlive their agents become this process's children, so that it can wait for them.
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
        try:
            self._fork(lambda: self._command("sweep", f"{_NAME}.json"))
            self._wait(killing=False)
            for number in range(workers):
                self._start(is_agent=number % 8 != 3)
            self._wait(killing=True)
            # Agents leave when nothing waits, which may be before the last orphaned training has ended.
            self._start(is_agent=True)
            self._wait(killing=False)
        except TimeoutError as error:
            self.faults.append(Fault("failed workers", str(error)))
        finally:
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, ctypes.c_ulong(0))
        self.faults += self._audit()

    def ledger(self) -> list[Line]:
        lines = (self._folder / "ledger").read_text().split("\n")[:-1]
        return [Line(what, *map(int, numbers)) for what, *numbers in map(str.split, lines)]

    def starts(self) -> list[Line]:
        return [line for line in self.ledger() if line.what.startswith("start")]

    def _fork(self, work: Callable[[], None]) -> int:
        if pid := os.fork():
            return pid
        try:
            os.chdir(self._folder)
            tempfile.tempdir = str(self._folder)  # A killed agent leaves its temporary folders.
            os.environ.update(WORKER=str(os.getpid()), PYTHON=sys.executable)
            output = os.open(f"output/{os.getpid()}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            os.dup2(output, 1)
            os.dup2(output, 2)
            work()
            os._exit(0)
        except SystemExit as stop:
            os._exit(bool(stop.code))
        finally:
            traceback.print_exc()
            os._exit(1)

    def _command(self, *words: str) -> None:
        sys.argv = ["resultstore", *words, "--store", self._location]
        cli.main()

    def _claim_in_python(self) -> None:
        with Store(self._location) as store:
            while log := store.claim(_NAME):
                with log, open(f"locks/{(n := log.config['n'])}", "w") as lock:
                    try:
                        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    except BlockingIOError:
                        note("overlap", n, os.getpid(), os.getpid())
                    train(n, log.on_result)

    def _start(self, is_agent: bool) -> None:
        pid = self._fork((lambda: self._command("agent", _NAME)) if is_agent else self._claim_in_python)
        self._workers[pid] = is_agent

    def _wait(self, killing: bool) -> None:
        """Until no process is left. Each worker that was killed is replaced."""
        starts, deadline = 0, time.monotonic() + _PATIENCE
        with suppress(ChildProcessError):
            while time.monotonic() < deadline:
                time.sleep(self._chance.uniform(0, 0.1))
                while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                    self._replace(ended[0], os.waitstatus_to_exitcode(ended[1]))
                if starts < (starts := len(self.starts())):
                    deadline = time.monotonic() + _PATIENCE
                if killing and self.kills.total() < starts * _KILLS_PER_START and not self._is_at_risk():
                    with suppress(psutil.NoSuchProcess):
                        self._kill()
            raise TimeoutError(f"No training has started for {_PATIENCE} s.")

    def _replace(self, pid: int, code: int) -> None:
        if (is_agent := self._workers.pop(pid, None)) is None:
            return
        if code > 0 or (code and pid not in self._killed):
            printed = (self._folder / f"output/{pid}").read_text()
            self.faults.append(Fault("failed workers", f"Worker {pid} ended with {code}: {printed}"))
        if pid in self._killed:
            self._start(is_agent)

    def _is_at_risk(self) -> bool:
        with closing(connect(self._location)) as connection:
            return bool(connection.execute(_AT_RISK).fetchall())

    def _kill(self) -> None:
        how = self._chance.choice(["worker", "training", "both", "SIGTERM"])
        pids = sorted(self._workers.keys() - self._killed)
        for worker in map(psutil.Process, self._chance.sample(pids, len(pids))):
            if how in ("worker", "SIGTERM"):
                victims = [worker]
            elif trainings := [one for one in worker.children() if _is_training(one)]:
                victims = [worker, *trainings] if how == "both" else trainings
            else:
                continue
            for victim in victims:
                victim.send_signal(signal.SIGTERM if how == "SIGTERM" else signal.SIGKILL)
                self._killed.add(victim.pid)
            self.kills[how] += 1
            return

    def _audit(self) -> Iterator[Fault]:
        ledger, starts = self.ledger(), self.starts()
        yield from (Fault("two at once", str(line)) for line in ledger if line.what == "overlap")
        finished = {(line.n, line.pid) for line in ledger if line.what == "finish"}
        last_of_worker, last_of_config = {one.worker: one for one in starts}, {one.n: one for one in starts}
        # A signal to a worker can disturb only the last training that it started.
        disturbed = {one for worker, one in last_of_worker.items() if worker in self._killed}
        disturbed |= {one for one in starts if one.pid in self._killed and one.pid != one.worker}
        for start in starts:
            if start is not last_of_config[start.n] and start not in disturbed:
                yield Fault("ran again", f"{start} was not disturbed")
        for pattern in ("*.journal*", "*.rejected"):  # Before a Store brings them in.
            yield from (Fault("damage", f"{path.name} is left") for path in self._folder.rglob(pattern))
        with Store(self._location) as store:
            yield from (Fault("damage", problem) for problem in store.check())
            trials, curves = defaultdict(list), defaultdict(list)
            for row in store.sql("SELECT trial, status, config FROM trials").itertuples():
                config = json.loads(row.config) if isinstance(row.config, str) else row.config
                trials[config.get("n")].append(row)
            for row in store.progress().itertuples():
                curves[row.trial].append((row.step, row.value, row.writer))
        for n in range(self._configs):
            if len(found := trials.pop(n, [])) != 1:
                yield Fault("wrong trials", f"config {n} has {len(found)} trials")
                continue
            (trial,), last = found, last_of_config.get(n)
            if trial.status != "TERMINATED" or not last or (n, last.pid) not in finished:
                yield Fault("unfinished", f"{trial.trial} is {trial.status}, after {last}")
                continue
            # W&B counts from 0, and a training that starts over at step 1 leaves that step as it is.
            first = 0 if n % 20 == 0 and last.pid != last.worker else 1
            curve, steps, writer = [row for row in curves[trial.trial] if row[0] >= first], STEPS, last.pid
            if last.what != "start-logging":  # It leaves what an earlier training had logged.
                steps, writer = len(curve), curve[0][2] if curve else 0
            if curve != [(first + step, n * STEPS + step, writer) for step in range(steps)]:
                yield Fault("wrong curves", f"{trial.trial} has {curve}, after {last}")
        yield from (Fault("wrong trials", f"{found} should not exist") for found in trials.values())


def _is_training(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return any(Path(word).stem == _SCRIPT.stem for word in process.cmdline())
    return False
