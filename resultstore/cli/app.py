"""The Typer application, with its commands grouped by task."""

import importlib
import keyword
import os
import signal
import sys
from contextlib import ExitStack, suppress
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup
from typer.main import get_command

from resultstore.cli.catalog import COMMANDS, GROUPS
from resultstore.core.importing import collector_paused
from resultstore.core.masking import masked
from resultstore.core.text import printable

OPEN_STORES = ExitStack()  # `main` closes them when the command ends.


class CommandEnded(BaseException):
    """Carries a command's exit status past Typer, whose own 2 means a wrong argument."""

    def exit_alike(self) -> NoReturn:
        (status,) = self.args
        if status < 0 and sys.platform != "win32":
            import resource

            if sys.stdout:
                sys.stdout.flush()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # The command's core file stays.
            with suppress(OSError):
                signal.signal(-status, signal.SIG_DFL)
            os.kill(os.getpid(), -status)
        sys.exit(status)


def command_named(name: str) -> Any:
    with collector_paused():
        module = importlib.import_module(f"{__package__}.{COMMANDS[name][0]}")
    alone = typer.Typer(add_completion=False, rich_markup_mode=None)
    function = getattr(module, name.replace("-", "_") + "_" * keyword.iskeyword(name))
    # All that follows `run`'s command belongs to that command.
    alone.command(name, context_settings={"allow_interspersed_args": name != "run"})(function)
    return get_command(alone)


class _ByTask(TyperGroup):
    """It has only each command's summary, until that command is named."""

    def __init__(self, **settings: Any) -> None:
        settings["commands"] = {name: TyperCommand(name, help=summary) for name, (_, summary) in COMMANDS.items()}
        super().__init__(**settings)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in COMMANDS:
            self.commands[args[0]] = command_named(args[0])
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        longest = max(map(len, COMMANDS))
        for group, commands in GROUPS.items():
            with formatter.section(group):
                formatter.write_dl([(name.ljust(longest), summary) for name, (_, summary) in commands.items()])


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
