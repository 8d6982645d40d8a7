"""The command that serves the dashboard."""

import gc
import sys
from contextlib import suppress
from typing import Annotated

import typer

from resultstore.cli import launching, options
from resultstore.cli.app import OPEN_STORES
from resultstore.cli.stores import one_store, open_store
from resultstore.query.selection import find_experiments
from resultstore.store import Store


def ui(
    store: options.Store = None,
    port: Annotated[int, typer.Option(help="0 takes a free one.")] = 6060,
    host: Annotated[str, typer.Option(help="The address to listen on. 0.0.0.0 opens it to the network.")] = "127.0.0.1",
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the link.")] = False,
    read_only: Annotated[bool, typer.Option("--read-only", help="Refuse changes from the page.")] = False,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Also answer to this host name. May be repeated.")
    ] = None,
    follow: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Keep importing another tool's logs. May be repeated.")
    ] = None,
    notify: launching.Notify = None,
) -> None:
    """Serve the live dashboard, until Ctrl-C."""
    from resultstore.dashboard.notebook import how_to_open

    opened = OPEN_STORES.enter_context(Store.create(one_store(store))) if follow else open_store(store)
    destination = launching.destination_of(notify, not (read_only or opened._open.union))
    with (
        launching.notifying(
            destination, one_store(store) if destination else None, lambda conn: find_experiments(conn, None)
        ),
        opened.ui(
            port, host=host, browser=not no_browser, read_only=read_only, allow_hosts=allow_host or (), follow=follow
        ) as dashboard,
        suppress(KeyboardInterrupt),
    ):
        gc.freeze()  # Or the first long list of trials pays for walking all that was imported, several times.
        print(dashboard.url, flush=True)
        print(how_to_open(dashboard.url), file=sys.stderr)  # Not `complain`, which would mask the token.
        dashboard.wait()
