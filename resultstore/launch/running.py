"""`resultstore run`: start a command with its logging redirected, and say what it stored."""

import errno
import os
import shlex
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from resultstore.core import redirection
from resultstore.core.masking import Masker
from resultstore.errors import ResultStoreError
from resultstore.launch.outcome import Attempt, Outcome
from resultstore.loggers import supervision

if TYPE_CHECKING:
    from resultstore.launch.stored import Stored


class CannotStartError(ResultStoreError, OSError):
    """`status` is what a shell would exit with."""

    def __init__(self, command: Sequence[str], error: OSError) -> None:
        name, is_missing = command[0], error.errno == errno.ENOENT
        if name.endswith(".py") and os.path.isfile(name):
            cause = f"cannot be run by itself. Name its interpreter: resultstore run python {shlex.quote(name)}"
        elif is_missing and not os.path.isfile(name):
            is_line = " " in name or "=" in name
            cause = "was not found. " + (
                "Give a command's words unquoted, with its variables before `resultstore run`."
                if is_line
                else "Check its spelling, and that its environment is active."
            )
        else:
            cause = f"cannot be run: {error.strerror}. Give its path and make it executable, or name its interpreter."
        super().__init__(f"The command {name!r} {cause}")
        self.status = 127 if is_missing else 126


class Ran(NamedTuple):
    status: int  # The command's exit code, or minus the signal that killed it.
    stored: "list[Stored]"
    is_whole: bool  # Not on Windows, nor where another `run` below this one has heard of attempts.


def run(
    command: Sequence[str],
    store: str | None = None,
    experiment: str | None = None,
    folder: str | None = None,
    rerun_of: str | None = None,
    heard: dict[str, Attempt] | None = None,
) -> Ran:
    """Call it in the main thread, which alone can take signals."""
    store = redirection.shared_store(store)
    _check(store)
    outcome = started(command, store, experiment, folder, rerun_of, heard=heard)
    is_whole = sys.platform != "win32" and not outcome.has_nested_run
    return Ran(outcome.status, _stored(outcome, store, command) if outcome.attempts else [], is_whole)


def started(
    command: Sequence[str],
    store: str,
    experiment: str | None,
    folder: str | None = None,
    rerun_of: str | None = None,
    variables: Mapping[str, str] = {},
    heard: dict[str, Attempt] | None = None,
) -> Outcome:
    """Run the command to its end, with these `variables` too. `heard` gains its attempts as they open."""
    shown, outer = shlex.join(Masker.of_process().arguments(command)), redirection.current() or redirection.Launch()
    launch = redirection.Launch(experiment or outer.experiment, os.urandom(8).hex(), shown, folder or os.getcwd())
    launch = launch._replace(rerun_of=rerun_of or outer.rerun_of)
    supervision.tell(supervision.NESTED, launch.id)
    try:
        if sys.platform == "win32":  # It has no signals and no named pipes of this kind.
            whole = {**os.environ, **redirection.variables(store, launch), **variables}
            return Outcome(0, subprocess.call(command, cwd=folder, env=whole))
        from resultstore.launch import process

        attempts = {} if heard is None else heard
        return process.run(command, store, launch, variables, attempts, threading.Thread(target=_load_the_rest).start)
    except OSError as error:
        if error.filename != command[0]:
            raise
        raise CannotStartError(command, error) from None


def _check(store: str) -> None:
    """Refuse now what the command would fail on. Opening a store takes long, so only a doubtful one is opened."""
    if "://" in store:
        is_usual = store.startswith(("postgres", "sqlite"))
    elif (path := Path(store)).is_file():
        with path.open("rb") as file:
            is_usual = file.read(6) in (b"SQLite", b"")
    else:
        is_usual = next(one for one in (path, *path.parents) if one.exists()).is_dir()
    if not is_usual:
        from resultstore.admin import access
        from resultstore.db.location import locate

        access.create(locate(store))


def _load_the_rest() -> None:
    """While the command trains, so that neither its start nor its end waits for SQLAlchemy."""
    import resultstore.launch.stored  # noqa: F401


def _stored(outcome: Outcome, store: str, command: Sequence[str]) -> "list[Stored]":
    from resultstore.launch import ends, stored

    return [stored.in_store(*found) for found in ends.settle(outcome, store, command).items()]
