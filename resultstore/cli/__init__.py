"""The command line: thin commands over `Store`. Each module here adds its own to `app`."""

import io
import os
import sys
import warnings
from importlib import import_module

from resultstore.cli.app import app, complain
from resultstore.errors import ResultStoreError

# In the order in which --help lists their commands.
_COMMAND_MODULES = ("listings", "rankings", "pictures", "transfers", "care")


def main() -> None:
    """A failure is one message on standard error and exit status 1."""
    for module in _COMMAND_MODULES:
        import_module(f"{__name__}.{module}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
    try:
        app(prog_name="resultstore")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ResultStoreError, OSError) as error:
        complain(f"error: {error}")
        sys.exit(1)
    except SystemExit as stop:
        sys.exit(1 if stop.code == 2 else stop.code)
