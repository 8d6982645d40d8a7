"""The two pipes between `resultstore run` and the processes that log below it. Nothing in them reaches a disk.

Processes tell `run` of their attempts through one, and take the command's output from the other.
"""

import codecs
import itertools
import json
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from resultstore.core import redirection

NEWS, OUTPUT, OUTPUT_LOCK = "news", "output", "output.lock"
OPENED, WITHDRAWN, ENDED, LISTENS, SECRET, NESTED = "opened", "withdrawn", "ended", "listens", "secret", "nested"
PIPE_BYTES = 2**20
RELAY_SECONDS = 0.01  # For a printed line to reach the pipe.

_HEAD = struct.Struct("<BH")  # As `launch.relay` writes it.
_STREAMS = {1: "stdout", 2: "stderr"}


def tell(kind: str, *fields: Any) -> None:
    """Never waits, and does nothing outside `run`, on another machine, or once `run` has been killed."""
    if (launch := redirection.current()) and launch.pipes:
        with suppress(OSError):
            descriptor = os.open(Path(launch.pipes, NEWS), os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(descriptor, json.dumps([kind, *fields]).encode() + b"\n")
            finally:
                os.close(descriptor)


def relayed_through() -> Path | None:
    """The folder of the pipes, if all that this process prints goes through `run`."""
    if (launch := redirection.current()) and launch.pipes:
        with suppress(OSError):
            if all([(found := os.fstat(stream)).st_dev, found.st_ino] in (launch.streams or ()) for stream in _STREAMS):
                return Path(launch.pipes)
    return None


class Output:
    """What the command has printed and nobody has taken yet."""

    def __init__(self, pipes: Path) -> None:
        self._pipe = open(os.open(pipes / OUTPUT, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0)  # noqa: SIM115
        self._decoders = {stream: codecs.getincrementaldecoder("utf-8")("backslashreplace") for stream in _STREAMS}

    def fileno(self) -> int:
        return self._pipe.fileno()

    def take(self) -> Iterator[tuple[str, str]]:
        """Pieces of text, each after its stream. One read empties the pipe, so no piece is split between readers."""
        data, start, pieces = self._pipe.read(PIPE_BYTES) or b"", 0, []
        while start < len(data):
            stream, length = _HEAD.unpack_from(data, start)
            start += _HEAD.size + length
            pieces.append((stream, data[start - length : start]))
        for stream, run in itertools.groupby(pieces, lambda piece: piece[0]):
            yield _STREAMS[stream], self._decoders[stream].decode(b"".join(piece for _, piece in run))

    def close(self) -> None:
        self._pipe.close()
