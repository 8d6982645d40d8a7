"""The command line: thin commands over `Store`. `catalog.py` lists them."""

import atexit
import gc
import io
import os
import sys
import warnings

from typer.main import get_command

from resultstore.cli.app import OPEN_STORES, CommandEnded, app, complain
from resultstore.errors import ResultStoreError


def main() -> None:
    """A failure is one message on standard error and exit status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
    atexit.register(gc.freeze)  # Or Python would walk every object once more, only to exit.
    try:
        with OPEN_STORES:
            get_command(app)(prog_name="resultstore")
    except CommandEnded as ended:
        ended.exit_alike()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ResultStoreError, OSError) as error:
        complain(f"error: {error}")
        sys.exit(1)
    except SystemExit as stop:
        sys.exit(1 if stop.code == 2 else stop.code)
