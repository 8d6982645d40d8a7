"""TensorBoard event files, written without TensorFlow."""

import math
import os
import struct
import time
from collections.abc import Mapping, Sequence
from typing import Any

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from resultstore.core import values
from resultstore.core.attachments import Attachment
from resultstore.core.constants import TIME_TOTAL_S, TIMESTEPS_TOTAL, TRAINING_ITERATION
from resultstore.core.pickling import public
from resultstore.errors import InvalidValueError, LoggerClosedError
from resultstore.loggers.files import FileLogger, Folder, encoded, make_folder
from resultstore.loggers.tensorboard import summary_values

_LEFT_OUT = frozenset({"config", "pid", "timestamp", TIME_TOTAL_S})


class EventFile:
    """A new event file in `folder`, which is created. Writes are buffered until `flush` or `close`.

    tensorboardX's own writers name a file by the second, so that a reopened run overwrites the last
    one, and they sync the disk at every flush.
    """

    def __init__(self, folder: Folder, prefix: str = "events") -> None:
        if os.path.basename(prefix) != prefix:
            raise InvalidValueError(f"The prefix {prefix!r} is a path. Give only the start of the file's name.")
        # TensorBoard reads a folder's files in the order of their names.
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        self.path = make_folder(folder) / f"{prefix}.out.tfevents.{seconds}.{nanoseconds:09}.{os.urandom(4).hex()}"
        self._file = open(self.path, "xb")  # noqa: SIM115
        self.append(Event(wall_time=time.time(), file_version="brain.Event:2"))
        self.flush()

    def write(
        self,
        result: Mapping[str, Any],
        step: int,
        wall_time: float | None = None,
        path: Sequence[str] = (),
        with_text: bool = False,
    ) -> list[Attachment]:
        """One event with the result's numbers and rich values, tagged `<path>/<flattened key>`.

        `wall_time` is in seconds. Returns the attachments that TensorBoard has no place for.
        """
        flat = values.flatten(values.checked_result(result))
        written, left_out = _scalars(flat, path), list[Attachment]()
        for key, value in flat.items() if len(written) < len(flat) else ():
            if with_text and type(value) is str:
                written.append(summary_values.text_value(_tag(path, key), value))
            for one in summary_values.rich_values(_tag(path, key), value):
                (left_out if isinstance(one, Attachment) else written).append(one)
        summary = Summary(value=written)
        self.append(Event(wall_time=time.time() if wall_time is None else wall_time, step=step, summary=summary))
        return left_out

    def flush(self) -> None:
        if not self._file.closed:
            self._file.flush()

    def close(self) -> None:
        self._file.close()

    def append(self, event: Any) -> None:
        if self._file.closed:
            raise LoggerClosedError(f"The event file {self.path} is closed. Open a new logger to go on.")
        self._file.write(framed(event))


@public
class TFLogger(FileLogger):
    """Writes each result's numbers and rich values for TensorBoard, under `ray/tune/`.

    Args:
        config: The trial's config, which is not written.
        logdir: The folder for a new event file, which is created.
    """

    def _init(self) -> None:
        super()._init()
        self._events = EventFile(self._folder)
        self._count = 0

    def on_result(self, result: Mapping[str, Any]) -> None:
        flat = values.flatten(
            {key: value for key, value in values.checked_result(result).items() if key not in _LEFT_OUT}
        )
        self._count += 1
        given = (values.whole_number(flat.get(key)) for key in (TIMESTEPS_TOTAL, TRAINING_ITERATION))
        step = next((step for step in given if step is not None), self._count)
        self._events.write(flat, step, path=("ray", "tune"))
        self._events.flush()

    def close(self) -> None:
        self._events.close()


@public
class TbWriter:
    """Writes one TensorBoard step a call, tagged with the bare keys.

    Args:
        dir: The folder for a new event file, which is created.
        prefix: The start of the file's name. A path raises `InvalidValueError`.

    Attributes:
        step: The step of the next call, from 1.
    """

    def __init__(self, dir: Folder, prefix: str) -> None:
        self.dir = dir
        self.step = 1
        self._events = EventFile(dir, prefix)

    def write_values(self, key2val: Mapping[str, Any]) -> None:
        """Write the numbers and rich values of `key2val` as one step. Raises `LoggerClosedError` after `close`."""
        self._events.write(key2val, self.step)
        self._events.flush()
        self.step += 1

    def close(self) -> None:
        """Close the event file."""
        self._events.close()


def to_tf_values(result: Mapping[str, Any], path: Sequence[str]) -> list[Any]:
    """Convert a result's numbers, but not its booleans, for TensorBoard.

    Args:
        result: Values by key, which may be nested.
        path: The parts that go before each key in its tag.

    Returns:
        A `Summary.Value` for each number, with `tag` and `simple_value`.
    """
    return _scalars(values.flatten(values.checked_result(result)), path)


def _scalars(flat: Mapping[str, Any], path: Sequence[str]) -> list[Any]:
    return [
        Summary.Value(tag=_tag(path, key), simple_value=as_float(value))
        for key, value in flat.items()
        if type(value) in (int, float)
    ]


def _tag(path: Sequence[str], key: str) -> str:
    return encoded("/".join((path, key) if isinstance(path, str) else (*map(str, path), key))).decode()


def as_float(number: float) -> float:
    """Infinite for an integer that no float holds."""
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def framed(event: Any) -> bytes:
    """An event as a record of an event file."""
    data = event.SerializeToString()
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (struct.pack("<Q", len(data)), data))
