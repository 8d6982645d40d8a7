"""The monitor files of baselines and Stable-Baselines3: a row for each episode, and a file for each environment."""

import heapq
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from resultstore.core.values import flatten, plain_config
from resultstore.importers.parsers import files
from resultstore.importers.parsers.diagnostics import Diagnostics
from resultstore.importers.parsers.runs import Bookmark, Folder, Row, Run, microseconds
from resultstore.importers.parsers.tables import Table

LOOKS_FOR = "monitor files"


def is_monitor(name: str) -> bool:
    return name.lower().endswith("monitor.csv")


def find(folder: Folder, diagnostics: Diagnostics) -> list[Run]:
    """One run, whose step counts the episodes of all the files in the order in which they ended."""
    paths = folder.take(is_monitor)
    if folder.has_run:
        for path in paths:
            diagnostics.passed_over(path)
    if folder.has_run or not paths:
        return []
    headings = {path: _heading(path) for path in paths}

    def episodes(path: Path, diagnostics: Diagnostics, bookmark: Bookmark) -> Iterator[tuple[int, dict[str, Any]]]:
        start, at = microseconds(headings[path].get("t_start")), files.modified_at(path)
        with diagnostics.guarding(path):
            for _, values in Table(path).records(diagnostics, bookmark=bookmark):
                yield (start + (microseconds(values.get("t")) or 0) if start else at), flatten(values)

    def rows(diagnostics: Diagnostics, bookmark: Bookmark) -> Iterator[Row]:
        merged = heapq.merge(*(episodes(path, diagnostics, bookmark) for path in paths), key=lambda episode: episode[0])
        for step, (at, values) in enumerate(merged, bookmark.kept.get("episodes", 0) + 1):
            bookmark.kept["episodes"] = step
            yield Row(values, step, at)

    config = {key: value for key, value in headings[paths[0]].items() if key != "t_start" and value is not None}
    # RL Baselines3 Zoo keeps its config in a subfolder named after the environment.
    for name in ("args.yml", "config.yml"):
        for path in sorted(folder.path.glob(f"*/{name}"))[:1]:
            config |= files.read_config(path, diagnostics)
    run = Run("monitor", folder.path, paths, rows, config=config | files.config_in(folder.path, diagnostics))
    run.started_at = min(filter(None, (microseconds(one.get("t_start")) for one in headings.values())), default=None)
    if folder.named and len([*folder.path.glob("*monitor.csv"), *folder.path.glob("progress.*")]) > 1:
        run.key, run.name = paths[0].name, f"{run.name}/{paths[0].stem}"
    folder.has_run = True
    return [run]


def _heading(path: Path) -> dict[str, Any]:
    """The JSON in the comment above the header."""
    with Diagnostics().guarding(path):
        return plain_config(json.JSONDecoder().raw_decode(files.first_line(path).lstrip("# "))[0])
    return {}
