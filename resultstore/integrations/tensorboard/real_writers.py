"""Store what PyTorch's and tensorboardX's own writers are given. They still write their event files."""

import atexit
import functools
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from resultstore.errors import say
from resultstore.importers.formats.tensorboard.eventfiles import HPARAMS_FOLDER
from resultstore.integrations import _exits
from resultstore.integrations._frames import calls_in
from resultstore.integrations.tensorboard import trials
from resultstore.integrations.tensorboard.files import FileWriter
from resultstore.loggers import recorder as recording
from resultstore.loggers.provenance import launch_folder
from resultstore.loggers.tensorboard import hparams

WRITERS = ("tensorboard.summary.writer.event_file_writer", "tensorboardX.event_file_writer")  # PyTorch uses the first.

_SUMMARY_WRITERS = ("torch.utils.tensorboard.writer", "tensorboardX.writer")
_MOST_HELD = 100
_PLAIN_NAMES = {"tensorboard", "tensorboard_logs", "tb", "tb_logs", "logs", "log", "summaries", "summary", "events"}

_writers: "dict[weakref.ref[Any], _Writer]" = {}
_is_unused: dict[Path, bool] = {}  # For each folder that is stored, whether this process found it without events.


def store(kind: Any, logdir: Any) -> None:
    """Before a writer opens under `resultstore run`. While no W&B run is open, its folder is a trial."""
    hear(kind)
    with _guarded():
        if (folder := trials.trial_folder(logdir)) not in _is_unused:
            _is_unused[folder] = trials.is_unused(folder)


@functools.cache
def hear(kind: Any) -> None:
    write, close = kind.add_event, kind.close

    @functools.wraps(write)
    def add_event(writer: Any, event: Any) -> None:
        write(writer, event)
        if trials.redirect or _is_unused:
            with _guarded():
                _writer_of(writer).add(event)

    @functools.wraps(close)
    def close_both(writer: Any) -> None:
        close(writer)
        # Until an exception has left a `with` block, it may be caught. And tensorboardX closes its writers at exit.
        # In both cases, the attempt's own exit handler knows better how the script ended.
        error = sys.exc_info()[1]
        is_known = not error or any(call.f_code.co_name == "__exit__" for call in calls_in(*_SUMMARY_WRITERS))
        if is_known and threading.main_thread().is_alive() and (heard := _writers.pop(weakref.ref(writer), None)):
            with _guarded():
                heard.close(error)

    kind.add_event, kind.close = add_event, close_both


@contextmanager
def _guarded() -> Iterator[None]:
    """The script never asked for a store, so no failure of ours may stop it."""
    try:
        yield
    except Exception as error:
        say(f"What a SummaryWriter was given is only in its event file. {type(error).__name__}: {error}")


def _writer_of(writer: Any) -> "_Writer":
    if not (heard := _writers.get(weakref.ref(writer))):
        for dropped in [reference for reference in list(_writers) if reference() is None]:
            _writers.pop(dropped).close(None)
        heard = _writers[weakref.ref(writer)] = _new_writer(str(writer.get_logdir()))
    return heard


def _new_writer(logdir: str) -> "_Writer":
    """`add_scalars` and `add_hparams` open writers of their own, whose values are their caller's."""
    for call in calls_in(*_SUMMARY_WRITERS):
        if (method := call.f_code.co_name) in ("add_scalars", "add_hparams"):
            outer = getattr(call.f_locals["self"].file_writer, "event_writer", None)
            if outer and (place := os.path.relpath(logdir, str(outer.get_logdir()))) != os.curdir:
                if method == "add_hparams":
                    return _Hparams(logdir, _writer_of(outer), place)
                return _Line(logdir, _writer_of(outer), place[len(str(call.f_locals["main_tag"])) + 1 :])
    return _Writer(logdir)


class _Writer:
    """It opens a trial of its own only at its first value, as a W&B run often opens just after the writer."""

    def __init__(self, logdir: str) -> None:
        self._logdir, self._folder = logdir, logdir if "://" in logdir else os.path.abspath(logdir)
        self._file: FileWriter | None = None
        self._redirect: object = None
        self._held: list[Any] = []

    def add(self, event: Any) -> None:
        values = event.summary.value
        if not (self._file or trials.redirect) and len(self._held) < _MOST_HELD and not any(map(_is_value, values)):
            if values or event.HasField("session_log"):
                self._held.append(event)
        elif len(values) == 1 and values[0].HasField("simple_value"):
            self.file().add_number(values[0].tag, values[0].simple_value, event.step, event.wall_time or None)
        elif (file := self.file()) and (values or event.HasField("session_log")):
            file.add_event(event, walltime=event.wall_time or None)

    def file(self) -> FileWriter:
        if self._file and self._redirect is trials.redirect:
            return self._file
        with recording.opening_lock:
            held, self._held = self._held, []
            self.close(None)
            self._redirect = trials.redirect
            self._file = FileWriter(self._logdir, trials.Destination(), "", None)  # If opening fails, it fails once.
            self._file = file = FileWriter(self._logdir, *self._destination(), None)
        for event in held:
            self.add(event)
        return file

    def close(self, error: BaseException | None) -> None:
        if any(event.summary.value for event in self._held):
            self.file()
        if file := self._file:
            self._file = None
            if error:
                file.destination.fail(error)
            file.destination.detach(file)

    def _destination(self) -> tuple[trials.Destination, str]:
        if trials.redirect:
            return trials.redirect(self._folder)
        folder = trials.trial_folder(self._folder)
        if folder not in _is_unused or _is_logged_already(folder):
            return trials.Destination(), ""
        is_unused, _is_unused[folder] = _is_unused[folder], False
        _exits.at_job_end(self.close)
        return trials.destination_of(self._folder, _names_for(folder), is_unused)


class _Line(_Writer):
    def __init__(self, logdir: str, chart: _Writer, name: str) -> None:
        super().__init__(logdir)
        self._chart, self._name = chart, name

    def add(self, event: Any) -> None:
        for value in event.summary.value:
            key = f"{value.tag}/{self._name}"
            self._chart.file().add_number(key, value.simple_value, event.step, event.wall_time or None)


class _Hparams(_Writer):
    """One call's config and scores, which are stored together."""

    def __init__(self, logdir: str, caller: _Writer, name: str) -> None:
        super().__init__(logdir)
        self._caller, self._name = caller, name

    def add(self, event: Any) -> None:
        self._held.append(event)

    def close(self, error: BaseException | None) -> None:
        config: dict[str, Any] = {}
        file, scores, step = self._caller.file(), {}, None
        for event in self._held:
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    scores[file.prefix + value.tag], step = value.simple_value, event.step or None
                elif value.metadata.plugin_data.plugin_name == hparams.PLUGIN:
                    config |= hparams.read_hparams(value.metadata.plugin_data.content)
        file.destination.add_hparams(config, scores, step, None if HPARAMS_FOLDER.fullmatch(self._name) else self._name)


def _names_for(folder: Path) -> dict[str, str]:
    """In a layout such as `out/<run>/tensorboard`, the folder above names the trial."""
    if folder.name.lower() not in _PLAIN_NAMES or Path(launch_folder()).is_relative_to(folder.parent):
        return {}
    return {
        "trial": folder.parent.name,
        "experiment": os.environ.get("RESULTSTORE_EXPERIMENT") or folder.parents[1].name,
    }


def _is_logged_already(folder: Path) -> bool:
    """Whether the script, or an adapter, has opened a logger of its own on this folder."""
    return str(folder) in recording.open_logdirs() and not trials.is_open(folder)


def _is_value(value: Any) -> bool:
    """Unlike the text and hparams with which a training describes itself, and Lightning's placeholder beside them."""
    return value.tag != "hp_metric" and value.metadata.plugin_data.plugin_name not in ("text", hparams.PLUGIN)


@atexit.register
def _store_what_is_held() -> None:
    for heard in list(_writers.values()):
        if any(event.summary.value for event in heard._held):
            with _guarded():
                heard.file()
