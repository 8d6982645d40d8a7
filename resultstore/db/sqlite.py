"""A store in a SQLite file."""

import os
import random
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

from sqlalchemy import Connection, Dialect, Engine, NullPool, create_engine, event
from sqlalchemy.exc import DisconnectionError
from sqlalchemy.util import LRUCache

from resultstore.db import guards
from resultstore.db.connection import FileConnection
from resultstore.db.database import Database, QueuedError, store_timeout
from resultstore.db.dialect import run
from resultstore.db.location import Location
from resultstore.db.locks import Lock
from resultstore.db.mounts import Mount, mount_of
from resultstore.db.overwrites import FileState, rescue
from resultstore.db.permissions import Permissions
from resultstore.errors import (
    CorruptStoreError,
    NotAStoreError,
    ResultStoreError,
    StoreBusyError,
    StoreUnavailableError,
)

_BRIEF, _FOR_READERS = 0.05, 0.5
_WAL_BYTES = 4 * 2**20
_QUICK_PAGES, _WORTH_A_REWRITE = 25_000, 0.2  # A file of 100 MB is rewritten in about a second.
# Seconds between tries for our lock. A crowd that went on trying eagerly would take the cores from the lock's holder.
_EAGER, _PATIENT, _EAGER_POLLS = (0.002, 0.02), (0.05, 0.4), 50

_compiled: LRUCache[Any, Any] = LRUCache(1000)


class SQLiteDatabase(Database):
    upgrades_on_write = True
    one_transaction_for_many_trials = True
    keeps_connections = True
    lock_wait = 0.0  # Waiting is polling here, so the lock goes first to writers whose callers are waiting.

    def __init__(self, location: Location, path: Path) -> None:
        super().__init__(location)
        self.path = path
        self._seen = FileState()
        self._polls = 0  # Tries since this writer last had the lock.
        self._mount: tuple[object, Mount] | None = None  # With the folder that it was looked up for.

    @property
    def mount(self) -> Mount:
        folder = guards.identity(self.path.parent)
        if self._mount is None or self._mount[0] != folder:
            self._mount = folder, mount_of(self.path)
        return self._mount[1]

    @property
    def read_only(self) -> bool:
        writable = os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)
        return not writable and self.may_exist()

    @property
    def readers_block_writers(self) -> bool:
        return self.mount is not Mount.LOCAL

    def may_exist(self) -> bool:
        return os.path.exists(self.path)

    def was_replaced(self, timeout: float) -> bool:
        before, now = self._seen, FileState.of(self.path)
        shrank = before.file == now.file and now.size < before.size
        if shrank and guards.AVAILABLE and self.mount is Mount.LOCAL:
            with self.translating(), self._write_lock(timeout):
                rescue(self.path, before)
            now = FileState.of(self.path)
        self._seen = now
        return shrank or before.file not in (None, now.file)

    def activity(self) -> object:
        with suppress(OSError):
            return os.stat(f"{self.path}-wal" if self.mount is Mount.LOCAL else self.path).st_mtime_ns
        return None

    def checkpoint(self) -> None:
        with suppress(StoreUnavailableError), self.translating(), self._exclusive(2.0) as conn:
            run(conn, "PRAGMA wal_checkpoint(TRUNCATE)")

    def reclaim_space(self, tables: list[str], timeout: float) -> None:
        with self.read() as conn:
            free, pages = (run(conn, f"PRAGMA {count}").scalar_one() for count in ("freelist_count", "page_count"))
        if pages <= _QUICK_PAGES or free >= _WORTH_A_REWRITE * pages:
            self._rewrite(timeout)
        else:
            self.checkpoint()

    def _rewrite(self, timeout: float) -> None:
        # Loggers wait while VACUUM has the lock, so it hardly waits for readers. The last reader shrinks the file.
        with self.translating(), self._exclusive(timeout) as conn, self._busy_timeout(conn, _FOR_READERS):
            run(conn, "VACUUM")
        self.checkpoint()

    def erase_old_rows(self, tables: list[str], timeout: float) -> None:
        self._rewrite(timeout)
        deadline = time.monotonic() + timeout
        while True:
            with self.translating(), self._exclusive(timeout) as conn:
                if not run(conn, "PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                    return
            if time.monotonic() >= deadline:
                raise StoreBusyError(f"A reader keeps old pages in {self.path}. End its transaction, and try again.")
            time.sleep(_FOR_READERS)

    def copy_to(self, destination: Path) -> None:
        """Write a consistent copy, which needs no write access to the store and holds no writer up."""
        with (
            self.translating(),
            closing(self._connect(False)) as source,
            closing(sqlite3.connect(destination)) as copy,
        ):
            source.keep_locks()
            source.backup(copy)

    def _connect(self, writing: bool) -> FileConnection:
        mode = "mode=rwc" if writing else "mode=rw"
        if self.read_only:
            # WAL needs to create files beside the store even to read. With no log there to miss, skip it.
            logs = any(os.path.exists(f"{self.path}-{suffix}") for suffix in ("wal", "journal"))
            mode = "mode=ro" if logs else "mode=ro&immutable=1"
        guarded = guards.AVAILABLE and self.mount is Mount.LOCAL and "immutable" not in mode
        # A prepared multi-row INSERT can take megabytes, so a writer keeps few.
        return FileConnection(self.path, mode, *((_BRIEF, 24) if writing else (store_timeout(), 128)), guarded)

    def _create_engine(self, writing: bool) -> Engine:
        # Without guards an idle connection can lose its locks, and on Windows it pins its file.
        pooling: dict[str, Any] = {"max_overflow": -1} if guards.AVAILABLE else {"poolclass": NullPool}
        engine = create_engine(self.location.url, creator=lambda: self._connect(writing), **pooling)
        engine.dialect = _shared_dialect()
        engine.update_execution_options(compiled_cache=_compiled)
        event.listen(engine, "checkout", _check_connection)
        return engine

    @contextmanager
    def _snapshot(self, conn: Connection) -> Iterator[None]:
        guard = _driver(conn).guard
        with guard.reading() if guard else nullcontext():
            run(conn, "BEGIN")
            yield

    @contextmanager
    def _write_lock(self, timeout: float) -> Iterator[None]:
        """Our own lock, whose file is never unlinked.

        SQLite 3.7.0 to 3.51.2 can corrupt a WAL database when one process checkpoints while another
        writes, so every write and checkpoint takes this lock first.
        """
        if self.read_only:
            raise StoreUnavailableError(f"{self.location} is read-only. Make it and its folder writable.")
        lock = Lock(Path(f"{self.path}.lock"), Permissions.like(self.path))
        deadline = time.monotonic() + timeout
        with self.fork_lock:
            try:
                while not lock.try_acquire():
                    if (left := deadline - time.monotonic()) <= 0:
                        raise QueuedError(f"{self.path} is busy: other resultstore processes are writing to it.")
                    self._polls += 1
                    time.sleep(min(random.uniform(*(_EAGER if self._polls <= _EAGER_POLLS else _PATIENT)), left))
                self._polls = 0
                yield
            finally:
                lock.release()

    @contextmanager
    def _exclusive(self, timeout: float) -> Iterator[Connection]:
        with self._write_lock(timeout):
            try:
                with self._write_engine.connect() as conn:
                    yield conn
            except BaseException:
                # A connection that was opened while the store was read-only would stay so.
                self._write_engine.dispose()
                raise

    @contextmanager
    def _busy_timeout(self, conn: Connection, seconds: float) -> Iterator[None]:
        run(conn, f"PRAGMA busy_timeout = {int(max(seconds, _BRIEF) * 1000)}")
        yield
        run(conn, f"PRAGMA busy_timeout = {int(_BRIEF * 1000)}")

    @contextmanager
    def _transaction(self, timeout: float, migrating: bool) -> Iterator[Connection]:
        if migrating and not self.may_exist():
            with suppress(FileExistsError):  # SQLite would make it 0644 whatever the umask, and lock a group out.
                os.close(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
        with self._exclusive(timeout) as conn:
            # On a network filesystem a commit must wait for readers, which WAL spares it.
            wait = timeout if _driver(conn).guard or self.mount is Mount.LOCAL else max(timeout, 0.5)
            with self._busy_timeout(conn, wait) if wait > 0.2 else nullcontext():
                if conn.info.get("migrating") != migrating:
                    self._configure(conn, migrating)
                _driver(conn).keep_locks()
                run(conn, "BEGIN IMMEDIATE")
                yield conn
                conn.commit()
                if not _driver(conn).is_current():
                    raise StoreUnavailableError(f"{self.path} was deleted or replaced while it was being written.")
                if (now := FileState.of(self.path)).file == self._seen.file and now.size > self._seen.size:
                    self._seen = now

    def _configure(self, conn: Connection, migrating: bool) -> None:
        run(conn, f"PRAGMA journal_mode = {'WAL' if self.mount is Mount.LOCAL else 'DELETE'}")
        run(conn, f"PRAGMA journal_size_limit = {_WAL_BYTES}")
        # A journal is deleted once its events are committed, so a commit must be on disk.
        run(conn, "PRAGMA synchronous = FULL")
        # Rebuilding a table in a migration would otherwise delete all that refers to it.
        run(conn, f"PRAGMA foreign_keys = {'OFF' if migrating else 'ON'}")
        # The rebuild would also fail for each view that reads the table, users' own too.
        run(conn, f"PRAGMA legacy_alter_table = {'ON' if migrating else 'OFF'}")
        conn.info["migrating"] = migrating

    def _translate(self, error: BaseException) -> ResultStoreError | None:
        # By SQLite's fixed text for each result code, since Python 3.10 does not give the code itself.
        reason = str(error)
        if isinstance(error, sqlite3.OperationalError) and reason in ("database is locked", "database table is locked"):
            return StoreBusyError(f"{self.path} is locked by another program. End that program's transaction.")
        if type(error) is sqlite3.DatabaseError and reason.endswith("is not a database"):
            return NotAStoreError(
                f"{self.path} is not a store: it is not a SQLite database. Check the path; "
                "`resultstore import` reads other tools' logs. The file was not changed."
            )
        if type(error) is sqlite3.DatabaseError and reason.startswith(("database disk image", "malformed database")):
            return CorruptStoreError(
                f"{self.path} is corrupt ({reason}). Restore a backup, or salvage a copy with the "
                "`.recover` command of the sqlite3 shell. The file was not changed."
            )
        if isinstance(error, sqlite3.OperationalError | OSError):
            return StoreUnavailableError(f"{self.path} cannot be used: {reason}.")
        return None

    def _before_fork(self) -> None:
        # A child that inherits a connection believes that it holds the parent's file locks, even on
        # connections of its own, and the last process to close would then delete a WAL that is in use.
        self._forks += 1
        self.fork_lock.acquire()
        self.close()

    def _after_fork(self, in_child: bool) -> None:
        self._forks -= 1
        self.fork_lock.notify_all()
        self.fork_lock.release()
        super()._after_fork(in_child)


@cache
def _shared_dialect() -> Dialect:
    """SQLAlchemy keeps compiled SQL by the dialect object, so engines share one dialect to share that cache."""
    with create_engine("sqlite://", poolclass=NullPool).connect() as conn:
        return conn.dialect


def _driver(conn: Connection) -> FileConnection:
    return cast(FileConnection, conn.connection.driver_connection)


def _check_connection(connection: FileConnection, *_: object) -> None:
    if not connection.is_current():
        raise DisconnectionError  # The pool then connects to the file that is there now.
    connection.keep_locks()
