"""`resultstore agent`: run a sweep's command on each trial that it claims, as `run` would."""

import json
import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from resultstore.admin.open_store import OpenStore
from resultstore.core.statuses import ERROR, INTERRUPTED, TERMINATED
from resultstore.errors import InvalidValueError, StoreUnavailableError
from resultstore.journal import events
from resultstore.launch import ends, running
from resultstore.launch.outcome import Outcome
from resultstore.loggers import claims
from resultstore.loggers.claimed_logger import ClaimedLogger
from resultstore.sweeps.agent import Agent, Tally
from resultstore.sweeps.command import check_runnable, command_line
from resultstore.sweeps.queue import Queue
from resultstore.sweeps.sweep import Sweep

_STOPPING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, name)]
_WATCH_SECONDS, _GRACE_SECONDS = 0.05, 30.0


class Work(NamedTuple):
    """What each worker is given."""

    store: str  # As a command's environment names it.
    experiment: str
    where: str | None
    number: int | None  # Of the one trial to run.
    tally: Tally
    say: Callable[[str], object]

    def queue(self) -> Queue:
        return Queue(OpenStore(self.store), self.experiment, self.where, self.number)


def runnable_sweep(queue: Queue) -> Sweep:
    """Raises for what every trial would fail on."""
    if not (sweep := queue.sweep):
        raise InvalidValueError(
            f"Experiment {queue.name!r} is no sweep, so it has no command. Add one with `resultstore sweep`, "
            "or take its PENDING trials in Python with `store.claim`."
        )
    check_runnable(sweep, os.environ)
    first = next((word for word in sweep.command if word != "${env}" and "=" not in word), "${")
    if "${" not in first and not first.startswith("-") and not shutil.which(first):
        raise InvalidValueError(
            f"The sweep's command {first!r} was not found, or is not executable. Check that its environment is active."
        )
    if (
        "${program}" in sweep.command
        and str(sweep.program).endswith((".py", ".sh"))
        and not os.path.exists(str(sweep.program))
    ):
        raise InvalidValueError(
            f"The sweep's program, {sweep.program}, is not in {os.getcwd()}. Start the agent where it is."
        )
    return sweep


@contextmanager
def workers(work: Work, count: int) -> Iterator[Callable[[], int]]:
    """Starts them, and gives a call that waits for them and returns the signal that stopped the agent, or 0."""
    if count == 1:
        yield lambda: _work(work)
        return
    # Each needs a main thread of its own, to take the signals of its command.
    processes = [multiprocessing.Process(target=_work, args=(work,)) for _ in range(count)]
    for process in processes:
        process.start()

    def pass_on(number: int) -> None:
        for process in processes:
            if process.pid and process.is_alive():
                os.kill(process.pid, number)

    def wait() -> int:
        for process in processes:
            process.join()
        if not received and any(process.exitcode for process in processes):
            raise InvalidValueError("A worker ended before its work did. Start the agent again to go on.")
        return next(iter(received), 0)

    with _noting_signals(pass_on) as received:
        yield wait


@contextmanager
def _noting_signals(then: Callable[[int], object]) -> Iterator[list[int]]:
    received: list[int] = []

    def note(number: int, _: object) -> None:
        received.append(number)
        then(number)

    earlier = {one: signal.signal(one, note) for one in _STOPPING if signal.getsignal(one) != signal.SIG_IGN}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _work(work: Work) -> int:
    queue = work.queue()
    agent = Agent(queue, work.tally, work.say)

    def train(lease: ClaimedLogger) -> None:
        if not agent.stopping.is_set():
            _train(queue, lease, work.store, agent.stopping)
        lease.close(INTERRUPTED)  # If it is still open, the command never started.
        if (parent := multiprocessing.parent_process()) and not parent.is_alive():
            agent.stopping.set()

    with _noting_signals(lambda _: agent.stopping.set()) as received:
        agent.work(train)
    queue.database.close()
    return next(iter(received), 0)


def _train(queue: Queue, lease: ClaimedLogger, store: str, stopping: threading.Event) -> None:
    claim, recorder = lease.claim, lease.recorder
    recorder.journal.share_with_children()  # So that a training that outlives a killed agent keeps its trial.
    with tempfile.TemporaryDirectory(prefix="sweep-") as folder, _stopping_on_demand(lease):
        (config := Path(folder, "config.json")).write_text(json.dumps(lease.config))
        command = command_line(runnable_sweep(queue), lease.config, json_file=lambda: str(config), environ=os.environ)
        try:
            outcome = running.started(command, store, claim.experiment, variables=claim.variables(lease.config))
        except (running.CannotStartError, ValueError) as error:
            lease.on_error(str(error))
            lease.close(ERROR)
            return
    if outcome.status < 0 or recorder.stopped or stopping.is_set():
        _end_leftovers(claim, were_asked=bool(recorder.stopped or outcome.group_signals.intersection(_STOPPING)))
    outcome.claimed = claim.experiment, claim.trial
    outcome.verdict = TERMINATED if recorder.stopped else INTERRUPTED if stopping.is_set() else None
    ends.settle(outcome, store, command)  # Closing the lease brings these ends in.
    _end_lease(lease, outcome)


def _end_lease(lease: ClaimedLogger, outcome: Outcome) -> None:
    """Where the command opened no logger, the lease is the trial's attempt, and gets its output and its end."""
    *told, ended = ends.of_command(outcome)
    for event in () if ends.claimed_attempts(outcome) else told:
        lease.recorder.log(event)
    assert isinstance(ended, events.Ended)
    lease.close(ended.status)


@contextmanager
def _stopping_on_demand(lease: ClaimedLogger) -> Iterator[None]:
    """Ends the command once its trial is stopped early, or taken over."""
    recorder, ended = lease.recorder, threading.Event()

    def watch() -> None:
        while not recorder.stopped:
            if ended.wait(_WATCH_SECONDS):
                return
        with suppress(StoreUnavailableError):
            recorder.flush(1.0)  # Its tag, so that nobody takes the command's end for a crash.
        _signal(lease.claim, signal.SIGTERM)
        if not ended.wait(_GRACE_SECONDS):
            _signal(lease.claim, signal.SIGKILL)

    watcher = threading.Thread(target=watch, name="resultstore agent", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def _end_leftovers(claim: claims.Claim, were_asked: bool) -> None:
    """A wrapper may end long before its training has saved a checkpoint. That must not run beside the next claim's."""
    deadline = time.monotonic() + _GRACE_SECONDS
    is_left = _signal(claim, None if were_asked else signal.SIGTERM)
    while is_left and (late := time.monotonic() - deadline) < _GRACE_SECONDS:
        time.sleep(4 * _WATCH_SECONDS)
        is_left = _signal(claim, signal.SIGKILL if late > 0 else None)


def _signal(claim: claims.Claim, number: int | None) -> bool:
    """To each process that was started under the claim, whoever its parent is by now. Returns whether there is any."""
    is_any = False
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if claim.uid in process.environ().get(claims.VARIABLE, ""):
                is_any = True
                if number:
                    process.send_signal(number)
    return is_any
