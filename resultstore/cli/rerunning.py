"""The command that runs a stored trial again."""

import os
import shlex
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from resultstore.cli import options
from resultstore.cli.app import CommandEnded, complain
from resultstore.cli.launching import run_and_report
from resultstore.cli.stores import open_for_writing
from resultstore.core import redirection
from resultstore.core.text import printable
from resultstore.launch import agreement, reruns
from resultstore.launch.running import Ran
from resultstore.store import Store


def rerun(
    trial: options.TrialArgument,
    store: options.Store = None,
    experiment: options.Experiments = None,
    into: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Where to make the worktree. Default: a temporary folder.")
    ] = None,
    print_only: Annotated[
        bool, typer.Option("--print", help="Only show what would run. With --into, make the worktree too.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Run a trial's code and command again, in a git worktree, and compare the results."""
    opened = open_for_writing(store)
    found = reruns.find(opened, trial, experiment or None)
    only_shows = print_only or found.has_secret
    changes = " with its uncommitted changes" * bool(found.diff)
    lines = [f"Trial {trial!r} ran commit {found.commit[:12]} of {found.repository}{changes}.", *found.notes]
    if only_shows and not into:
        folder, command = "FOLDER" / found.folder, found.command
        lines.append("With --print --into FOLDER, that code is laid out there, and you can run it yourself.")
    else:
        into = (into or Path(tempfile.mkdtemp(prefix="rerun-"))).resolve()
        found.check_out(into)
        folder, command = into / found.folder, found.command_in(into)
        lines.append(f"That code is now in {into}, without what git ignores, such as data, and without submodules.")
    lines += ["", f"  cd {shlex.quote(str(folder))}", f"  {shlex.join(command)}", ""]
    if found.has_secret:
        lines.append("The command has *** in place of a secret, so it is only printed. Put the secret in, and run it.")
    print("\n".join(map(printable, lines)), flush=True)
    if only_shows or not into:
        return
    try:
        if not yes:
            typer.confirm("Run it? (--yes skips this question)", abort=True, err=True)
    except typer.Abort:
        found.remove(into)
        raise
    os.environ.update(found.variables(into))
    location = redirection.shared_store(store[0] if store else None)
    ran = run_and_report(command, location, found.trial.experiment, folder=str(folder), rerun_of=found.trial.name)
    if verdict := _verdict(opened, found, ran):
        print(printable(verdict, keep_lines=True))
    complain(f"Its files are in {into}. Remove them with: git worktree remove --force {shlex.quote(str(into))}")
    raise CommandEnded(ran.status)


def _verdict(opened: Store, found: reruns.Rerun, ran: Ran) -> str | None:
    """A command that makes several trials is judged by the one with the same config, or else by the closest."""
    name, experiment = found.trial.name, found.trial.experiment
    before, config, verdicts = agreement.numbers(opened, name, experiment), opened.trial(name, experiment).config, []
    for stored in (stored for stored in ran.stored if stored.trials):
        with Store(stored.location) as store:
            for new in stored.trials:
                equal, text = agreement.agreement(name, before, agreement.numbers(store, new.name, new.experiment))
                text = f"{new.name}: {text}" if len(stored.trials) > 1 else text
                verdicts.append((store.trial(new.name, new.experiment).config == config, equal, text))
    return max(verdicts)[2] if verdicts else None
