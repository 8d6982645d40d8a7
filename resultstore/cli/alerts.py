"""The command that lists alerts, sends them, and keeps their rules."""

import time
from contextlib import suppress
from typing import Annotated

import typer

from resultstore.cli import launching, options
from resultstore.cli.app import complain
from resultstore.cli.options import Format
from resultstore.cli.output import print_frame
from resultstore.cli.stores import one_store, open_for_writing, open_store
from resultstore.core.pacing import rest_after
from resultstore.errors import StoreUnavailableError
from resultstore.launch.notifying import LOOK_SECONDS, line_of
from resultstore.query import alerts as listing
from resultstore.query.filters import chosen_trials
from resultstore.render.fitting import Layout
from resultstore.storage.versions import check_has_sweeps_and_alerts
from resultstore.store import Store


def alerts(
    store: options.Store = None,
    experiment: options.Experiments = None,
    where: options.Where = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Go on printing and sending new ones, until Ctrl-C.")
    ] = False,
    notify: launching.Notify = None,
    when: Annotated[
        str | None,
        typer.Option(metavar="SQL", help="Add a rule, such as 'val/loss > 10': an alert for each such trial."),
    ] = None,
    remove: Annotated[str | None, typer.Option(metavar="SQL", help="Remove this rule.")] = None,
    rules: Annotated[bool, typer.Option("--rules", help="List the rules instead.")] = False,
    format: options.OutputFormat = Format.table,
    columns: options.Columns = None,
    wide: options.Wide = False,
) -> None:
    """List failures, crashes, divergences, stalls and other alerts, and send them."""
    opened = (open_for_writing if when is not None or remove else open_store)(store)
    destination = launching.destination_of(notify, not opened._open.union)
    if when is not None:
        opened.add_alert_rule(when, experiment)
        complain("Added the rule.")
    if remove:
        opened.remove_alert_rule(remove, experiment)
    if rules or remove:
        print_frame(opened.alert_rules(experiment), format, columns, wide, Layout([], ["experiment", "condition"]))
        return
    with opened.snapshot() as now:
        check_has_sweeps_and_alerts(now.select(experiment, where).conn)
    place = one_store(store) if destination else None
    with launching.notifying(destination, place, lambda conn: chosen_trials(conn, None, experiment, where), True):
        if follow:
            with suppress(KeyboardInterrupt):
                _follow(opened, experiment, where)
            return
    layout = Layout(
        ["experiment", "trial", "level", "title"], ["text"], [["logged_at", "kind", "sent_at"]], prose=["text"]
    )
    print_frame(opened.alerts(experiment=experiment, where=where), format, columns, wide, layout)


def _follow(store: Store, experiment: list[str] | None, where: str | None) -> None:
    printed: set[str] = set()
    complain("Waiting for alerts. Ctrl-C stops.")
    while True:
        began = time.monotonic()
        with suppress(StoreUnavailableError), store.snapshot() as now:
            for alert in listing.listed(now.select(experiment, where)):
                if alert.key not in printed:
                    printed.add(alert.key)
                    at = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(alert.logged_at / 1e6))
                    print(f"{at} {alert.level:5} {line_of(alert)}", flush=True)
        time.sleep(max(LOOK_SECONDS, rest_after(time.monotonic() - began)))
