"""Forked processes that do as they are told: training scripts, and programs that read the store from outside."""

import hashlib
import mmap
import multiprocessing
import os
import shutil
import signal
import sqlite3
import tempfile
import time
import traceback
from contextlib import closing, suppress
from multiprocessing.connection import wait
from pathlib import Path

from model import attached, parts, table_rows

from resultstore.core import attachments

# Before anything reads it. Half of the files then go to the store's folder, as only those past 32 MiB would.
attachments.MAX_BYTES = 15_000

from resultstore import File, SQLLogger, Store, Table  # noqa: E402

EXPERIMENT = "torture"
_PATIENCE = 120
_context = multiprocessing.get_context("fork")


class ProcessError(Exception):
    """A call raised or hung, or its process died unasked."""


def is_server(store: str) -> bool:
    return "://" in store


def connect(store: str):
    """A connection as any other program would make one."""
    if not is_server(store):
        return sqlite3.connect(f"{Path(store).as_uri()}?mode=rw", uri=True, timeout=30)
    import psycopg

    return psycopg.connect(store)


class Process:
    """Runs an object's methods in a child, while the caller goes on."""

    def __init__(self, actor: object) -> None:
        self._pipe, theirs = _context.Pipe()
        self._child = _context.Process(target=self._serve, args=(actor, theirs), daemon=True)
        self._child.start()
        theirs.close()
        self._busy = False

    def ask(self, method: str, *arguments: object) -> None:
        self.answer()
        with suppress(BrokenPipeError):  # `answer` says so.
            self._pipe.send((method, arguments))
        self._busy = True

    def answer(self):
        if not self._busy:
            return None
        self._busy = False
        if not wait([self._pipe, self._child.sentinel], _PATIENCE):
            raise ProcessError(f"No answer after {_PATIENCE} s.")
        try:
            failure, value = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._child.join()
            raise ProcessError(f"The process died with exit code {self._child.exitcode}.") from None
        if failure:
            raise ProcessError(failure)
        return value

    def kill(self) -> None:
        """Raises if the call that it interrupts had already failed."""
        try:
            if self._pipe.poll():
                self.answer()
        finally:
            self._child.kill()
            self._child.join()
            self._pipe.close()

    def _serve(self, actor: object, pipe) -> None:
        self._pipe.close()
        with suppress(EOFError):
            while True:
                method, arguments = pipe.recv()
                try:
                    pipe.send((None, getattr(actor, method)(*arguments)))
                except Exception:
                    pipe.send((traceback.format_exc(), None))


class Script:
    """A training script. Results are given to it as (number, step)."""

    def __init__(self, folder: Path, store: str) -> None:
        self._folder, self._location = folder, store
        self._store = None
        self._clocks = time.time, time.time_ns
        # Shared memory, so that it outlives a kill.
        self.last_acknowledged = memoryview(mmap.mmap(-1, 8)).cast("q")

    def open(self, name: str, config: dict | None, options: dict, lag: float, results: list, flush_every: int) -> None:
        self.lag(lag)
        options = {"store": self._location, "experiment": EXPERIMENT, "system": 0.2, **options}
        self._log = SQLLogger(config, self._folder / name, **options)
        self.log(results, flush_every, may_flush=False)  # The store may be locked.

    def evaluate(self, name: str, lag: float, scores: list, status: str | None) -> None:
        self.open(name, None, {}, lag, [], 0)
        for number, step in scores:
            self._log.on_result({"score": number}, step)
        if status:
            self._log.close(status)

    def add_result(self, trial: str, number: int, step: int) -> None:
        with Store(self._location) as store:
            store.add_result(trial, {"score": number}, step)

    def set_status(self, trial: str, status: str) -> None:
        with Store(self._location) as store:
            store.set_status(trial, status)

    def log(self, results: list, flush_every: int = 0, may_flush: bool = True) -> None:
        for number, step in results:
            files = [self._file(data, str(number)) for data in attached(number)]
            calls = parts(number)
            calls[-1] |= {"files": files} if files else {}
            calls[-1] |= {"table": Table(rows)} if (rows := table_rows(number)) else {}
            if len(calls) == 1:
                self._log.on_result(calls[0], step=step)
            else:
                self._join(calls, step, flushing=may_flush and number % 20 == 0)
            self.last_acknowledged[0] = number
            if flush_every and number % flush_every == 0:
                self._log.flush()

    def _file(self, data: bytes, caption: str) -> File:
        """Each is written over the one before, as a checkpoint is."""
        (path := self._folder / f"{os.getpid()}.pt").write_bytes(data)
        return File(path, copy=True, caption=caption)

    def _join(self, calls: list[dict], step: int, flushing: bool) -> None:
        """After a flush, the next call has to change a result that is stored."""
        for index, values in enumerate(calls):
            self._log.add_to_step(values, step, overwrite=index > 0)
            if flushing:
                self._log.flush()

    def flush(self) -> str:
        self._log.flush()
        return self._log.trial

    def rewind(self, step: int) -> None:
        self._log.rewind(step)

    def close(self, status: str) -> None:
        self._log.close(status)

    def lag(self, seconds: float) -> None:
        now, now_ns = self._clocks
        time.time, time.time_ns = lambda: now() - seconds, lambda: now_ns() - int(seconds * 10**9)

    def fork(self, results: list, killed: bool) -> None:
        if (child := os.fork()) == 0:
            try:
                self.log(results)
                if killed:
                    os.kill(os.getpid(), signal.SIGKILL)
                self._log.close()
                os._exit(0)
            finally:
                traceback.print_exc()
                os._exit(1)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code == (-signal.SIGKILL if killed else 0), f"The forked child ended with {code}."

    def touch_files(self, how: str) -> None:
        """Files come and go under it, as they would under any script."""
        if how == "copy":
            with tempfile.TemporaryDirectory() as copy, suppress(shutil.Error):
                shutil.copytree(self._folder, copy, dirs_exist_ok=True)
            return
        for parent, _, names in os.walk(self._folder):
            for name in names:
                with suppress(FileNotFoundError), open(Path(parent, name), "rb") as file:
                    hashlib.sha256(file.read() if how == "hash" else b"")

    def use_store(self, keep_open: bool) -> None:
        if self._store is None:
            self._log.flush()  # Until then there may be no store to open.
            self._store = Store(self._location)
        self._store.sql("SELECT trial, status FROM trials")
        if not keep_open:
            self._store.close()
            self._store = None


class Outsider:
    """A program that uses the views, and knows nothing of journals."""

    def __init__(self, store: str) -> None:
        self._location = store
        self._held = None

    def numbers(self, trial: str) -> list[int]:
        with closing(connect(self._location)) as connection:
            found = connection.execute(f"SELECT value FROM metrics WHERE key = 'n' AND trial = '{trial}'")
            return [int(number) for (number,) in found.fetchall()]

    def come_or_go(self, in_transaction: bool) -> None:
        if self._held:
            self._held = self._held.close()
            return
        self._held = connect(self._location)
        if not is_server(self._location):
            self._held.execute("BEGIN")
        self._held.execute("SELECT count(*) FROM trials").fetchall()
        if not in_transaction:
            self._held.rollback()

    def lock(self) -> None:
        self._held = connect(self._location)
        # One table: locking a view takes several in turn, and can lose a deadlock with a writer.
        self._held.execute("LOCK _rs_trial IN EXCLUSIVE MODE" if is_server(self._location) else "BEGIN IMMEDIATE")

    def unlock(self, after: float) -> None:
        time.sleep(after)
        self._held = self._held.close()
