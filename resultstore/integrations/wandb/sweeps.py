"""`wandb.sweep` and `wandb.agent`, on the store's queue."""

import os
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

from resultstore.core.masking import masked
from resultstore.core.text import printable
from resultstore.errors import NotFoundError, TrialStoppedError
from resultstore.integrations.wandb import opening
from resultstore.integrations.wandb.errors import Error, UsageError
from resultstore.loggers import claims
from resultstore.loggers.claimed_logger import ClaimedLogger
from resultstore.loggers.sql import open_in_launch

EndRun = Callable[[BaseException | None], object]  # Ends `wandb.run`, if there is one.

_working = threading.Lock()


def sweep(
    sweep: Mapping[str, Any] | Callable[[], Mapping[str, Any]],
    entity: str | None = None,
    project: str | None = None,
    prior_runs: object = None,
) -> str:
    """Returns the name of its experiment, which is its `name` or a new one."""
    from resultstore.admin import access
    from resultstore.admin.open_store import OpenStore
    from resultstore.sweeps import planning
    from resultstore.sweeps.definition import parse_sweep

    defined = parse_sweep(sweep() if callable(sweep) else sweep, numbers_from_text=True)
    name = defined.name or f"{project or defined.project or 'sweep'}-{opening.generate_id()}"
    access.create(location := opening.location_of(opening.resolve_settings(None)))
    with closing(OpenStore(location).writable) as database:
        added = planning.add(database, defined, name, None)
    _say(f"Sweep {name} is in {location}." + (f" It had {added.known:,} configs already." if added.known else ""))
    return name


def agent(sweep_id: str, function: Callable[[], object] | None, count: int | None, end_run: EndRun) -> None:
    from resultstore.admin.open_store import OpenStore
    from resultstore.sweeps.agent import GAVE_UP, Agent, Tally
    from resultstore.sweeps.queue import Queue

    store = OpenStore(location := opening.location_of(opening.resolve_settings(None)))
    try:
        queue = Queue(store, sweep_id)
    except NotFoundError:
        queue = Queue(store, sweep_id.rpartition("/")[2])  # As in entity/project/id.
    with closing(queue.database):
        if function is None:
            command = [sys.executable, "-m", "resultstore", "agent", *([f"--count={count}"] if count else [])]
            place = str(location.path or location.url.render_as_string(hide_password=False))
            if subprocess.call([*command, "--", queue.name], env=os.environ | {"RESULTSTORE_URL": place}):
                raise Error("The agent stopped before the sweep had ended. Its output says why.")
            return
        if not callable(function):
            raise UsageError(
                "Pass the training function itself, as in wandb.agent(sweep_id, train), without calling it."
            )
        if not _working.acquire(blocking=False):
            raise UsageError("A process has one wandb.run, and so one agent at a time. Start the others as processes.")
        try:
            Agent(queue, tally := Tally(count or None), _say).work(lambda lease: _train(function, lease, end_run))
        finally:
            _working.release()
        if tally.has_given_up:
            raise Error(GAVE_UP)
        _say(queue.summary())


def _train(function: Callable[[], object], lease: ClaimedLogger, end_run: EndRun) -> None:
    """Ends the run that the function has left open, by its exception if it raised one."""
    end_run(None)  # Or `wandb.init` would return that run.
    error: BaseException | None = None
    variables = lease.claim.variables(lease.config)
    os.environ.update(variables)  # For the processes that the function starts too.
    try:
        function()
    except BaseException as raised:
        error = raised
    for name in variables:
        os.environ.pop(name, None)
    end_run(error)
    if error and not isinstance(error, TrialStoppedError | KeyboardInterrupt | SystemExit):
        _say("".join(traceback.format_exception(error)).rstrip())
    _end(lease, error)
    if isinstance(error, KeyboardInterrupt):
        raise error


def _end(lease: ClaimedLogger, error: BaseException | None) -> None:
    """A function that calls `wandb.finish` in a `finally` block has ended its run well, whatever it then raised."""
    opened = [one for one in claims.opened if one.journal.started.claim == lease.claim.uid]
    for recorder in opened:
        recorder.end(recorder.status_after(error))  # If it is still open.
    if not opened:
        lease.close(lease.recorder.status_after(error))
    elif isinstance(error, Exception | KeyboardInterrupt) and not isinstance(error, TrialStoppedError):
        first = opened[0]
        if not any(recorder.has_stored(error) for recorder in opened):
            names = {"store": first.location, "experiment": lease.experiment, "trial": first.trial}
            failed = open_in_launch(first.journal.attempt, None, **names, if_exists="append", system=False)
            failed.close(failed.recorder.status_after(error))


def _say(text: str) -> None:
    print(printable(masked(f"resultstore: {text}"), keep_lines=True), file=sys.stderr)
