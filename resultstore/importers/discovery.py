"""Search paths for runs, offering each folder to every format, the most exact first."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from resultstore.db.location import DEFAULT_FILE
from resultstore.errors import InvalidValueError, StoreNotFoundError
from resultstore.importers.formats import (
    dvclive,
    gym_monitor,
    huggingface,
    inspect_logs,
    lm_eval,
    logfiles,
    mlflow,
    mmengine,
    optuna,
    sacred,
    trackio,
)
from resultstore.importers.formats.tensorboard import eventfiles
from resultstore.importers.formats.tune import trial_folders
from resultstore.importers.formats.tune.experiment_state import STATE_FILES
from resultstore.importers.formats.wandb import exports, folders, runfiles
from resultstore.importers.parsers import databases
from resultstore.importers.parsers.diagnostics import Diagnostics, report_lines
from resultstore.importers.parsers.runs import Folder, Run

Finder = Callable[[Folder, Diagnostics], Iterable[Run]]

_FORMATS = (
    *(trial_folders, logfiles, gym_monitor, huggingface, eventfiles, mlflow, optuna),
    *(runfiles, exports, sacred, dvclive, trackio, mmengine, lm_eval, inspect_logs),
)
_LOOKED_FOR = [module.LOOKS_FOR for module in _FORMATS]
_NEVER_LOGS = frozenset({"site-packages", "node_modules", "__pycache__", "__MACOSX", "mlartifacts"})
_SHOWN_REASONS = 10


class NoSuchPathError(StoreNotFoundError, InvalidValueError):
    """A path to import does not exist."""


def _finders(cleanup: ExitStack) -> list[Finder]:
    by_tables = {mlflow.TABLES: mlflow.database_runs, optuna.TABLES: optuna.database_runs}
    of_trackio = trackio.Finder(cleanup)
    by_tables[trackio.TABLES] = of_trackio.database_runs  # Last, since MLflow has its one table too.
    return [
        runfiles.Finder(),
        folders.find,
        sacred.find,
        dvclive.find,
        mmengine.find,
        lm_eval.find,
        inspect_logs.find,
        partial(mlflow.find, {}),
        partial(databases.find, by_tables, cleanup),
        of_trackio.inbox_runs,
        trial_folders.Finder(),
        huggingface.find,
        exports.find,
        logfiles.find,
        eventfiles.find,
        logfiles.find_ascii_tables,
        gym_monitor.find,
    ]


def find_runs(paths: Iterable[str | os.PathLike[str]], diagnostics: Diagnostics, cleanup: ExitStack) -> list[Run]:
    """The runs under the paths, each once even if the paths overlap. Raises if there are none."""
    roots = [Path(os.path.realpath(os.path.expanduser(path))) for path in paths]
    for root in roots:
        if not root.exists():
            raise NoSuchPathError(f"There is no {root}. Give the path of a folder of logs, or of one log file.")
    found: dict[tuple[object, ...], Run] = {}
    finders, empty_roots = _finders(cleanup), []
    for root in roots:
        empty_roots.append(root)
        for folder in _folders(root, diagnostics):
            for finder in finders:
                with diagnostics.guarding(folder.path):
                    for run in finder(folder, diagnostics):
                        found.setdefault((run.folder, run.key, *run.sources), run)
                        empty_roots = [path for path in empty_roots if path != root]
    looked_for = "Looked for " + "; ".join(_LOOKED_FOR) + "."
    if not found:
        reasons = [f"\nSkipped {line}" for line in report_lines(diagnostics.skipped.values())][:_SHOWN_REASONS]
        if stores := [root for root in roots if (root / DEFAULT_FILE).is_file()]:
            looked_for = f"It has a store, which needs no import: open that with --store {stores[0]}. {looked_for}"
        raise InvalidValueError(f"Nothing to import in {', '.join(map(str, roots))}. {looked_for}{''.join(reasons)}")
    for root in empty_roots:
        diagnostics.skip(root, f"nothing to import. {looked_for}")
    return list(dict.fromkeys(found.values()))  # A run is found again with each file that joins it.


def disambiguate_names(runs: list[Run]) -> None:
    """Lengthen the names that several runs of an experiment share: by an id, or by the folders that differ."""
    alike: defaultdict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in (run for run in runs if not run.shares_name):
        alike[run.experiment, run.name].append(run)
    for same in (same for same in alike.values() if len(same) > 1):
        above = [
            (run.folder.parent if run.folder.name in (run.name, run.source_id) else run.folder).parts for run in same
        ]
        start = _shared(above)
        end = _shared([parts[start:][::-1] for parts in above])
        for run, parts in zip(same, above, strict=True):
            if differing := parts[start : len(parts) - end]:
                run.name = "/".join([*differing, run.name])
            elif run.source_id:
                run.name += f"-{run.source_id[:8]}"


def _shared(paths: list[tuple[str, ...]]) -> int:
    """The length of the common prefix of the paths."""
    return len(list(itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))))


def _folders(root: Path, diagnostics: Diagnostics) -> Iterator[Folder]:
    if not root.is_dir():
        if root.match(STATE_FILES):
            yield from _folders(root.parent, diagnostics)
        elif root.is_file():
            yield Folder(root.parent, [root.name], [], root.parent, named=True)
        return
    seen: set[Path] = set()
    waiting = [root]
    while waiting:
        # Links are followed, each to its target once.
        if (path := Path(os.path.realpath(waiting.pop()))) in seen or path in root.parents:
            continue
        seen.add(path)
        folder = Folder(path, [], [], root)
        with diagnostics.guarding(path), os.scandir(path) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.name.startswith(".") or entry.name in _NEVER_LOGS:
                    continue
                if os.path.isdir(entry):
                    folder.folders.append(entry.name)
                elif os.path.isfile(entry):
                    folder.files.append(entry.name)
        yield folder
        waiting += [path / name for name in reversed(folder.folders)]
