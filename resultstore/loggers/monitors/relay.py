"""Carry forked children's lines to the process that logs, so that a worker that prints needs no attempt."""

import fcntl
import json
import os
import tempfile
from contextlib import suppress

MAX_BYTES = 4 * 2**20


class Relay:
    """A file with no name. Unlike a pipe, it holds a burst, and never makes a child wait for its parent."""

    def __init__(self) -> None:
        self._descriptor, path = tempfile.mkstemp()
        os.unlink(path)
        fcntl.fcntl(self._descriptor, fcntl.F_SETFL, os.O_APPEND)
        self._identity = os.fstat(self._descriptor)
        self._offset = 0
        self._unsent = 0

    def send(self, stream: str, lines: list[str]) -> None:
        status = os.fstat(self._descriptor)
        # A child may have closed its descriptors, and opened a file of its own under this number.
        if not os.path.samestat(status, self._identity):
            return
        if status.st_size > MAX_BYTES:
            self._unsent += len(lines)
            return
        notice = [f"[{self._unsent:,} lines left out]"] if self._unsent else []
        self._unsent = 0
        fcntl.lockf(self._descriptor, fcntl.LOCK_SH)
        try:
            os.write(self._descriptor, json.dumps([stream, notice + lines]).encode() + b"\n")
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)

    def receive(self) -> list[tuple[str, list[str]]]:
        size = os.fstat(self._descriptor).st_size
        records, end, _ = os.pread(self._descriptor, max(size - self._offset, 0), self._offset).rpartition(b"\n")
        self._offset += len(records) + len(end)
        if self._offset:
            self._empty()
        received = []
        for record in records.splitlines():
            with suppress(ValueError):  # A full disk cuts a record short.
                stream, lines = json.loads(record)
                received.append((stream, lines))
        if size > MAX_BYTES and records:
            received.append(("stderr", ["[forked workers printed too fast, and lines may be left out]"]))
        return received

    def _empty(self) -> None:
        """Unless a child is writing, or has written since."""
        with suppress(OSError):
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                if os.fstat(self._descriptor).st_size == self._offset or self._offset > MAX_BYTES:
                    os.ftruncate(self._descriptor, 0)
                    self._offset = 0
            finally:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN)
