"""Copy a command's output to where it was going, and into the pipe from which loggers store it.

A program of its own, with only the standard library, so that the command can go on printing if `run` is killed.
"""

import errno
import fcntl
import json
import os
import select
import shutil
import signal
import struct
import sys
import termios
from collections import deque
from contextlib import suppress

_HEAD = struct.Struct("<BH")  # A piece's stream and length, as `loggers.supervision` reads them.
_PIECE = select.PIPE_BUF - _HEAD.size  # A pipe takes so much whole or not at all.
_MOST_WAITING = 4 * 2**20
_LEFT_OUT = b"\n[output left out]\n"


class _Copy:
    """The command never waits for a logger: of more than the pipe and `_MOST_WAITING` hold, the middle is left out."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.waiting: deque[bytes] = deque()
        self._size, self._has_gap = 0, False

    def add(self, stream: int, data: bytes) -> None:
        for start in range(0, len(data), _PIECE):
            self.waiting.append(_piece(stream, data[start : start + _PIECE]))
            self._size += len(self.waiting[-1])
        while self._size > _MOST_WAITING:
            self._size, self._has_gap = self._size - len(self.waiting.popleft()), True

    def send(self) -> None:
        with suppress(BlockingIOError):
            if self._has_gap:
                self._has_gap = not os.write(self.descriptor, _piece(self.waiting[0][0], _LEFT_OUT))
            while self.waiting:
                self._size -= os.write(self.descriptor, self.waiting[0])
                self.waiting.popleft()


def _piece(stream: int, data: bytes) -> bytes:
    return _HEAD.pack(stream, len(data)) + data


def copy_size(terminal: int, to: int) -> None:
    with suppress(OSError):
        fcntl.ioctl(to, termios.TIOCSWINSZ, fcntl.ioctl(terminal, termios.TIOCGWINSZ, bytes(8)))


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            return  # The command could only be told of a broken pipe, which would end it.


def main(pairs: list[tuple[int, int]], pipe: int, witness: int, signals: list[int], folder: str, parent: int) -> None:
    """`pairs` has each source with its stream. The number of each signal that arrives is written to `witness`."""
    sources, copy = dict(pairs), _Copy(pipe)
    signal.set_wakeup_fd(witness, warn_on_full_buffer=False)

    def resize(*_: object) -> None:
        for source, stream in sources.items():
            copy_size(stream, source)

    for number in signals:  # With any handler, a signal is written to `witness`, and does not end the relay.
        signal.signal(number, resize)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)
    while sources or (copy.waiting and os.getppid() == parent):
        for source in select.select(sources, [pipe] if copy.waiting else [], [], None if sources else 1)[0]:
            try:
                data = os.read(source, 2**16)
                copy.add(sources[source], data)
                _write_all(sources[source], data)
            except OSError:  # A terminal's end, or a reader that has gone, which the command now learns too.
                data = b""
            if not data:
                os.close(source)
                del sources[source]
        copy.send()
    if os.getppid() != parent:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
