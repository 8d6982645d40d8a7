"""The Typer application, with its commands grouped by task."""

import sys
from contextlib import ExitStack
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from resultstore.core.masking import masked
from resultstore.core.text import printable

# The groups of --help, in order. A command names its own: `@app.command(rich_help_panel=DECIDE)`.
_GROUPS = LAUNCH, LOOK, INSPECT, DECIDE, SEE, TIDY, TRANSFER, CARE = (
    "Run a script",
    "Look at a store",
    "Look into trials",
    "Rank and compare",
    "Watch and draw",
    "Tidy up",
    "Bring in and take out",
    "Look after a store",
)

OPEN_STORES = ExitStack()  # `main` closes them when the command ends.


class _ByTask(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {group: [] for group in _GROUPS}
        longest = max(map(len, self.commands))
        for name, command in self.commands.items():
            panel = getattr(command, "rich_help_panel", None)
            row = name.ljust(longest), command.get_short_help_str(limit=200)
            groups.setdefault(panel if isinstance(panel, str) else "Other commands", []).append(row)
        for group, rows in groups.items():
            if rows:
                with formatter.section(group):
                    formatter.write_dl(rows)


app = typer.Typer(
    cls=_ByTask,
    no_args_is_help=True,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        print(f"resultstore {metadata.version('resultstore')}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", "-V", help="Show the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Training results in one SQL file. `resultstore COMMAND --help` lists a command's options."""


def complain(message: str) -> None:
    print(printable(masked(message), keep_lines=True), file=sys.stderr)
