"""`sync_tensorboard`: what a process gives to TensorBoard's writers also goes to the run, at the writers' own steps."""

import functools
import importlib
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from resultstore.errors import LoggerClosedError
from resultstore.importers.formats.tensorboard.eventfiles import HPARAMS_FOLDER
from resultstore.integrations.tensorboard import trials
from resultstore.integrations.tensorboard.files import FileWriter
from resultstore.integrations.wandb.errors import warn_once
from resultstore.integrations.wandb.mappings import Config

# PyTorch writes through the first.
_MODULES = ("tensorboard.summary.writer.event_file_writer", "tensorboardX.event_file_writer")


class _Run(Protocol):
    config: Config

    def add(self, data: dict[str, Any], step: int, overwrite: bool, at: float | None) -> None: ...

    def add_final(self, scores: dict[str, Any], step: int | None) -> None: ...


class RunDestination(trials.Destination):
    keeps_values = True

    def __init__(self, run: _Run, suffix: str = "") -> None:
        super().__init__()
        self._run, self._suffix = run, suffix

    def add(self, result: dict[str, Any], step: int, at: float | None) -> None:
        with suppress(LoggerClosedError):  # A writer may outlast its run.
            self._run.add({key + self._suffix: value for key, value in result.items()}, step, False, at)

    def add_final(self, scores: dict[str, Any], step: int | None) -> None:
        with suppress(LoggerClosedError):
            self._run.add_final({key + self._suffix: value for key, value in scores.items()}, step)

    def add_config(self, config: dict[str, Any]) -> None:
        with suppress(LoggerClosedError):
            self._run.config.setdefaults(config)


class _Syncing:
    def __init__(self, run: _Run) -> None:
        self._run = run
        self._first: Path | None = None
        self._writers: dict[str, FileWriter] = {}

    def open(self, logdir: Any, tag: str = "") -> tuple[trials.Destination, str]:
        """Where a writer's values go, and what goes before their tags. Only the first folder's have nothing."""
        folder = Path(os.path.abspath(logdir))
        first = self._first = self._first or folder
        if folder == first or HPARAMS_FOLDER.fullmatch(folder.name):
            return RunDestination(self._run), trials.split_prefix(folder)
        place = folder.relative_to(first).as_posix() if folder.is_relative_to(first) else folder.name
        if tag and place.replace("/", "_").startswith(tag.replace("/", "_") + "_"):  # A line of `add_scalars`.
            return RunDestination(self._run, f"/{place[len(tag) + 1 :]}"), ""
        return RunDestination(self._run), f"{place}/"

    def on_event(self, logdir: str, event: Any) -> None:
        self._first = self._first or Path(os.path.abspath(logdir))
        if event.summary.value:
            if logdir not in self._writers:
                self._writers[logdir] = FileWriter(logdir, *self.open(logdir, event.summary.value[0].tag), None)
            self._writers[logdir].add_event(event, walltime=event.wall_time or None)


_current: _Syncing | None = None


def start(run: _Run) -> None:
    global _current
    _current = _Syncing(run)
    trials.redirect = _current.open
    _patch_writers()
    if "tensorflow" in sys.modules:
        warn_once(
            "sync_tensorboard does not hear TensorFlow's writers. Use resultstore's Keras adapter, or bring their "
            "files in with `resultstore import --follow`."
        )


def stop(run: _Run) -> None:
    global _current
    if _current and _current._run is run:
        _current = trials.redirect = None


@functools.cache
def _patch_writers() -> None:
    for name in _MODULES:
        with suppress(ImportError):
            _patch(importlib.import_module(name).EventFileWriter)


def _patch(kind: Any) -> None:
    write = kind.add_event

    @functools.wraps(write)
    def add_event(writer: Any, event: Any) -> None:
        write(writer, event)
        if _current:
            _current.on_event(str(writer.get_logdir()), event)

    kind.add_event = add_event
