"""Hugging Face's `trainer_state.json`. Each checkpoint's repeats the history of the earlier ones of its run."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from resultstore.core.values import plain_config, whole_number
from resultstore.importers.parsers import files
from resultstore.importers.parsers.diagnostics import BadFileError, Diagnostics
from resultstore.importers.parsers.records import rows_of
from resultstore.importers.parsers.runs import Bookmark, Folder, Row, Run

LOOKS_FOR = "Hugging Face trainer_state.json"

_STATE = "trainer_state.json"
_CHECKPOINT = re.compile(r"checkpoint-\d+")
_CONFIG_KEYS = ("max_steps", "num_train_epochs", "train_batch_size", "logging_steps", "eval_steps", "save_steps")


class _State(NamedTuple):
    path: Path
    entries: int
    step: int
    config: dict[str, Any]


def find(folder: Folder, diagnostics: Diagnostics) -> list[Run]:
    checkpoints = folder.take(
        lambda name: _CHECKPOINT.fullmatch(name) and (folder.path / name / _STATE).is_file(), folders=True
    )
    paths = folder.take(lambda name: name.lower() == _STATE) + [checkpoint / _STATE for checkpoint in checkpoints]
    if not paths:
        return []
    home = folder.path.parent if _CHECKPOINT.fullmatch(folder.path.name) else folder.path
    newest = _newest_of_each_run(paths, diagnostics)
    if newest:
        # The Trainer's TensorBoard files are in `runs`, and hold the same values as 32-bit floats.
        for path in folder.take("runs".__eq__, folders=True):
            diagnostics.passed_over(path)
        folder.take(lambda name: name.endswith("_results.json") or name == "trainer_log.jsonl")
        folder.has_run = True
    runs = [_run(home, state) for state in newest]
    for run, state in zip(runs, newest, strict=True) if len(runs) > 1 else ():
        run.name, run.experiment = state.path.parent.name, home.name or run.experiment
    return runs


def _history(path: Path) -> tuple[dict[str, Any], list[Any]]:
    state = files.read_json(path)
    if not isinstance(state, dict) or not isinstance(state.get("log_history"), list):
        raise BadFileError(path, "has no list under 'log_history'.")
    return state, state["log_history"]


def _newest_of_each_run(paths: list[Path], diagnostics: Diagnostics) -> list[_State]:
    """The files whose history no other file's begins with. Of equal histories, the one with the highest step."""
    newest: dict[str, _State] = {}  # By history as JSON Lines, in which NaN equals NaN.
    for path in paths:
        with diagnostics.guarding(path):
            state, history = _history(path)
            given = {key: state[key] for key in _CONFIG_KEYS if state.get(key) is not None}
            config = plain_config(given | plain_config(state.get("trial_params") or {}))
            step = whole_number(state.get("global_step")) or 0
            lines = "".join(json.dumps(entry) + "\n" for entry in history)
            is_repeated = any(other.startswith(lines) for other in newest)
            if not is_repeated or (lines in newest and step > newest[lines].step):
                newest = {other: found for other, found in newest.items() if not lines.startswith(other)}
                newest[lines] = _State(path, len(history), step, config)
    return sorted(newest.values(), key=lambda state: (state.step, -state.entries))


def _run(home: Path, state: _State) -> Run:
    def rows(diagnostics: Diagnostics, bookmark: Bookmark) -> Iterator[Row]:
        entries = enumerate(_history(state.path)[1], 1)
        records = ((at, entry) for at, entry in entries if isinstance(entry, dict))
        return rows_of(records, state.path, diagnostics, bookmark, ["step"])

    return Run("Hugging Face", home, [state.path], rows, config=state.config)
