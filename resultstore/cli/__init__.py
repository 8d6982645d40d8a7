"""The command line: thin commands over `Store`. Importing a module of commands adds them to `app`."""

import io
import os
import sys
import warnings
from functools import cache

from typer.main import get_command

from resultstore.cli import (  # noqa: F401
    care,
    comparisons,
    contents,
    dashboard,
    housekeeping,
    listings,
    pictures,
    rankings,
    transfers,
)
from resultstore.cli.app import app, complain
from resultstore.cli.stores import OPEN_STORES
from resultstore.errors import ResultStoreError

_build = cache(get_command)


def main() -> None:
    """A failure is one message on standard error and exit status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
    try:
        with OPEN_STORES:
            _build(app)(prog_name="resultstore")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ResultStoreError, OSError) as error:
        complain(f"error: {error}")
        sys.exit(1)
    except SystemExit as stop:
        sys.exit(1 if stop.code == 2 else stop.code)
