"""The command line: thin commands over `Store`. Importing a module of commands adds them to `app`."""

import io
import os
import sys
import warnings
from collections.abc import Callable
from functools import cache

from typer.main import get_command

from resultstore.cli import launching
from resultstore.cli.app import OPEN_STORES, app, complain
from resultstore.errors import ResultStoreError

_LAUNCHING = (["run"], ["env"])  # These must not wait for pandas and SQLAlchemy.


@cache
def program(whole: bool = True) -> Callable[..., object]:
    if whole:
        from resultstore.cli import (  # noqa: F401
            alerts,
            care,
            comparisons,
            contents,
            dashboard,
            examples,
            housekeeping,
            listings,
            pictures,
            rankings,
            rerunning,
            sweeps,
            transfers,
        )
    return get_command(app)


def main() -> None:
    """A failure is one message on standard error and exit status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
    try:
        with OPEN_STORES:
            program(sys.argv[1:2] not in _LAUNCHING)(prog_name="resultstore")
    except launching.CommandEnded as ended:
        ended.exit_alike()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ResultStoreError, OSError) as error:
        complain(f"error: {error}")
        sys.exit(1)
    except SystemExit as stop:
        sys.exit(1 if stop.code == 2 else stop.code)
