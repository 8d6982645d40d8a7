"""The commands that queue a sweep, and run its trials."""

import shlex
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from resultstore.admin.open_store import OpenStore
from resultstore.cli import launching, options
from resultstore.cli.app import CommandEnded, complain
from resultstore.cli.options import Format
from resultstore.cli.output import print_frame, say
from resultstore.cli.stores import experiment_names, one_store
from resultstore.core import redirection
from resultstore.core.values import flatten
from resultstore.core.wording import counted
from resultstore.errors import InvalidValueError
from resultstore.launch import agents
from resultstore.query import sweeps
from resultstore.render import frames
from resultstore.render.fitting import Layout
from resultstore.store import Store
from resultstore.sweeps import planning
from resultstore.sweeps.agent import GAVE_UP, Tally
from resultstore.sweeps.definition import read_sweep
from resultstore.sweeps.queue import Queue

_SAMPLE = 10


def sweep(
    file: Annotated[Path, typer.Argument(help="A sweep in W&B's format, as YAML or JSON.")],
    store: options.Store = None,
    experiment: Annotated[
        str | None,
        typer.Option("--experiment", "-e", metavar="NAME", help="Default: the file's `name`, else its stem."),
    ] = None,
    count: Annotated[int | None, typer.Option(min=1, help="The most trials that the sweep has in all.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the configs.")] = False,
    format: options.OutputFormat = Format.table,
    wide: options.Wide = False,
) -> None:
    """Queue the configs of a sweep file, for agents to run."""
    defined = read_sweep(file)
    name, cap = experiment or str(defined.name), planning.cap_of(defined, count)
    planning.check(defined)
    if dry_run:
        is_whole = cap and cap <= planning.MAX_TRIALS and defined.method != "bayes"
        configs = [
            flatten(one)
            for one in planning.listed(defined, name, cap if cap and is_whole else min(cap or _SAMPLE, _SAMPLE))
        ]
        keys = dict.fromkeys(key for one in configs for key in one)
        columns = {key: [one.get(key) for one in configs] for key in keys}
        named = {"trial": list(map(planning.trial_name, range(len(configs))))} if "trial" not in columns else {}
        varying = [key for key, held in columns.items() if len(set(map(repr, held))) > 1]
        layout = Layout(list(named), varying, advice="Get everything with --wide or --format csv.")
        print_frame(frames.frame(named | columns), format, None, wide, layout)
        if not is_whole:
            complain(f"These are only the first few. A sweep by {defined.method} draws its configs as it goes.")
        return
    with Store.create(one_store(store)) as opened:
        added = planning.add(opened._open.writable, defined, name, count)
        with opened.snapshot() as now:
            (progress,) = sweeps.progress(now.select(name))
    known = f" It had {counted(added.known, 'config')} already." if added.known else ""
    drawn = " Agents draw its configs as they go." if progress.is_drawing else ""
    say(
        f"Queued {counted(added.new, 'new trial')}.{known}"
        if added.new or not drawn
        else f"Added the sweep.{known}{drawn}"
    )
    if added.outdated:
        say(f"The file no longer has the configs of {counted(added.outdated, 'waiting trial')}. To skip, archive them.")
    say(str(progress))
    if not defined.program and "${program}" in defined.command:
        say(f"It names no `program`, so run it from Python, with wandb.agent({name!r}, train) or store.claim.")
        return
    place = f" --store {shlex.quote(opened.url if not opened.path else store[0])}" if store else ""
    say(f"Run it with: resultstore agent {shlex.quote(name)}{place}")


def agent(
    name: Annotated[str, typer.Argument(help="The sweep's experiment.", autocompletion=experiment_names)],
    store: options.Store = None,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after this many trials.")] = None,
    workers: Annotated[int, typer.Option(min=1, max=1024, help="How many trials to run at once.")] = 1,
    where: options.Where = None,
    retry: Annotated[bool, typer.Option("--retry", help="First put the trials that failed back in the queue.")] = False,
    index: Annotated[int | None, typer.Option(min=0, metavar="N", help="Run only the Nth config, from 0.")] = None,
    notify: launching.Notify = None,
) -> None:
    """Run a sweep's waiting trials, beside any number of other agents."""
    shared = redirection.shared_store(one_store(store))
    queue = Queue(OpenStore(shared), name, where, index)
    agents.runnable_sweep(queue)
    destination = launching.destination_of(notify, not queue.is_offline)
    if queue.is_offline and retry:
        raise InvalidValueError("On this mount, use `resultstore set-status TRIAL PENDING` on the node that syncs.")
    if retry:
        complain(f"Put {counted(queue.retry(), 'failed trial')} back in the queue.")
    queue.database.close()
    work = agents.Work(shared, name, where, index, Tally(count), complain)
    with ExitStack() as stack:
        wait = stack.enter_context(agents.workers(work, workers if index is None else 1))
        stack.enter_context(launching.notifying(destination, shared, queue.selection))
        signal = wait()
    if queue.is_offline:
        complain(f"Bring the results in from one node with: resultstore sync --store {shlex.quote(shared)}")
    elif not signal:
        queue.refresh()
        complain(queue.summary())
    queue.database.close()
    if work.tally.has_given_up:
        complain(f"error: {GAVE_UP}")
    raise CommandEnded(-signal or int(work.tally.has_given_up))
