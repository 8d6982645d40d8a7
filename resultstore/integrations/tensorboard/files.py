"""What scripts reach as `writer.file_writer`: one opening of a writer, through which all its values pass."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from resultstore.errors import InvalidValueError
from resultstore.integrations.tensorboard.trials import Destination


class FileWriter:
    def __init__(self, logdir: str, destination: Destination, prefix: str, purge_step: int | None) -> None:
        self._logdir, self.destination, self.prefix = logdir, destination, prefix
        self.default_step: Any = 0
        self.default_time: float | None = None
        self._event_state: dict[str, Any] = {}  # What the importer remembers from one event to the next.
        destination.attach(self, purge_step)

    @property
    def event_writer(self) -> "FileWriter":
        return self

    def get_logdir(self) -> str:
        return self._logdir

    def step(self, given: Any) -> int:
        """A fraction is cut off, as in an event."""
        return int(self.default_step if given is None else given)

    def add_number(self, tag: str, number: float, step: Any, walltime: float | None) -> None:
        self.destination.number_keys.add(key := self.prefix + tag)
        self._add({key: number}, step, walltime)

    def add_value(self, tag: str, make: Callable[[], Any], step: Any, walltime: float | None) -> None:
        """Add text or a rich value. If it cannot be stored, warn, since that is no reason to stop a training."""
        key, destination = self.prefix + tag, self.destination
        if not destination.keeps_values:
            return
        try:
            value = make()
            if isinstance(value, str) and value.lstrip().startswith("|"):
                self._add_table(value)
            # A key of numbers stays one.
            self._add({f"{key} (2)" if key in destination.number_keys else key: value}, step, walltime)
        except InvalidValueError as error:
            destination.warn_once(f"key {key}", f"A value of {key!r} is left out. {error}")

    def add_summary(self, summary: Any, global_step: Any = None, walltime: float | None = None) -> None:
        """A `Summary` of any package's protobuf classes, or its bytes."""
        from tensorboardX.proto.event_pb2 import Event

        event = Event()
        event.summary.ParseFromString(summary if isinstance(summary, bytes) else summary.SerializeToString())
        self.add_event(event, global_step, walltime)

    def add_event(self, event: Any, step: Any = None, walltime: float | None = None) -> None:
        """Stores what importing the event would."""
        from resultstore.importers.formats.tensorboard.eventfiles import points_of
        from resultstore.importers.parsers.diagnostics import Remarks
        from resultstore.importers.parsers.points import Point
        from resultstore.importers.parsers.runs import Bookmark

        remarks, bookmark = Remarks(), Bookmark(kept=self._event_state)
        step = (event.step or None) if step is None else step
        points = list(points_of([event], Path(self._logdir), remarks, bookmark, time.time_ns() // 1000))
        if hparams := self._event_state.pop("hparams"):
            self.destination.add_config(hparams)
        for point in points:
            if not isinstance(point, Point):
                self.destination.attach(self, point.step)
            elif type(point.value) is float:
                self.add_number(point.key, point.value, step, walltime)
            else:
                self.add_value(point.key, lambda value=point.value: value, step, walltime)  # type: ignore[misc]
        for _, reason in (*remarks.skipped, *remarks.told):
            self.destination.warn_once(reason, f"An event for {self._logdir} {reason.replace('imported', 'stored')}")

    def add_graph(self, graph_profile: Any, walltime: float | None = None) -> None:
        self.destination.warn_once("graph", "A store keeps no model's graph, so add_graph does nothing.")

    def flush(self) -> None:
        self.destination.flush()

    def close(self) -> None:
        """Only flushes: closing the `SummaryWriter` ends the attempt."""
        self.flush()

    def reopen(self) -> None:
        """It never closed."""

    def _add(self, result: dict[str, Any], step: Any, walltime: float | None) -> None:
        at = self.default_time if walltime is None else walltime
        self.destination.add(result, self.step(step), at)

    def _add_table(self, text: str) -> None:
        from resultstore.importers.parsers.markdown_config import table_config

        if config := table_config(text):
            self.destination.add_config(config)
