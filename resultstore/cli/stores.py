"""The stores that `--store` names, and the names in them that a shell can complete."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import typer

import resultstore
from resultstore.admin.open_store import OpenStore
from resultstore.admin.store_lists import stores_at
from resultstore.cli.app import OPEN_STORES
from resultstore.errors import InvalidValueError, ResultStoreError
from resultstore.query.selection import Selection, all_keys
from resultstore.query.snapshot import Snapshot
from resultstore.query.trials import trial_rows

if TYPE_CHECKING:
    from resultstore.store import Store

# Bash puts a completion on the command line unquoted, so a name that a shell would interpret is not offered.
_PLAIN_WORD = re.compile(r"[\w@%+=:,./-]+")


def open_store(given: Sequence[str] | None) -> "Store":
    """Several are read as one. The store stays open until the command ends."""
    return OPEN_STORES.enter_context(resultstore.Store(_location(given)))


@contextmanager
def snapshot_of(given: Sequence[str] | None) -> Iterator[Snapshot]:
    """For the commands that must answer at once: it needs neither pandas nor the code that writes."""
    with closing(OpenStore(_location(given))) as opened, opened.snapshot() as now:
        yield now


def _location(given: Sequence[str] | None) -> list[str] | str | None:
    return list(given) if given and len(given) > 1 else one_store(given)


def open_for_writing(given: Sequence[str] | None) -> "Store":
    """Refuses several stores before any is read, or any question asked."""
    if several := stores_at(one_store(given)):
        raise InvalidValueError(
            f"This command writes to one store, and --store names a folder of stores. Name one, such as {several[0]}."
        )
    return open_store(given)


def one_store(given: Sequence[str] | None) -> str | None:
    """For a command that writes."""
    if given and len(given) > 1:
        raise InvalidValueError(f"This command writes to one store, and --store names {len(given)}. Give it once.")
    return given[0] if given else None


def trial_names(ctx: typer.Context, incomplete: str) -> list[str]:
    return _completions(ctx, incomplete, lambda selection: (row.name for row in trial_rows(selection)))


def experiment_names(ctx: typer.Context, incomplete: str) -> list[str]:
    return _completions(ctx, incomplete, lambda selection: selection.experiments.values(), narrow=False)


def metric_names(ctx: typer.Context, incomplete: str) -> list[str]:
    return _completions(ctx, incomplete, lambda selection: all_keys(selection, of_config=False).values())


def config_names(ctx: typer.Context, incomplete: str) -> list[str]:
    return _completions(ctx, incomplete, lambda selection: all_keys(selection, of_config=True).values())


def _completions(
    ctx: typer.Context, incomplete: str, names: Callable[[Selection], Iterable[str]], narrow: bool = True
) -> list[str]:
    """Silent, since anything printed would land in the middle of the line that is being typed."""
    experiment = (ctx.params.get("experiment") or None) if narrow else None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with snapshot_of(ctx.params.get("store")) as now:
                found = set(names(now.select(experiment)))
    except (ResultStoreError, OSError):
        return []
    return sorted(name for name in found if name.startswith(incomplete) and _PLAIN_WORD.fullmatch(name))
