"""The command line: thin commands over `Store`. Every module here is imported, and adds its own to `app`."""

import io
import os
import pkgutil
import sys
import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module

from typer.main import get_command

from resultstore.cli.app import app, complain
from resultstore.errors import ResultStoreError


def main() -> None:
    """A failure is one message on standard error and exit status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
    try:
        _program()(prog_name="resultstore")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ResultStoreError, OSError) as error:
        complain(f"error: {error}")
        sys.exit(1)
    except SystemExit as stop:
        sys.exit(1 if stop.code == 2 else stop.code)


@cache
def _program() -> Callable[..., object]:
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return get_command(app)
