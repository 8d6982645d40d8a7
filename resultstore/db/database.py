"""Connections and transactions on a store, whichever database holds it."""

import abc
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.util import memoized_property

from resultstore.db.location import Location
from resultstore.errors import InvalidValueError, ResultStoreError, StoreBusyError

DEFAULT_TIMEOUT = 30.0
_LONGEST_TIMEOUT = 2_000_000.0  # Both databases count milliseconds in 31 bits.

_open: "weakref.WeakSet[Database]" = weakref.WeakSet()
_forking: list["Database"] = []


class QueuedError(StoreBusyError):
    """The store works, but another resultstore writer holds its lock, or others have all its connections."""


def store_timeout() -> float:
    """How many seconds a call that must reach the store waits for it."""
    given = os.environ.get("RESULTSTORE_TIMEOUT")
    with suppress(ValueError):
        if (seconds := float(given or DEFAULT_TIMEOUT)) == seconds:
            return min(max(seconds, 0.0), _LONGEST_TIMEOUT)
    raise InvalidValueError(f"RESULTSTORE_TIMEOUT must be a number of seconds, not {given!r}.")


class Database(abc.ABC):
    """Its methods raise the driver's errors as `ResultStoreError`s."""

    upgrades_on_write: bool
    one_transaction_for_many_trials: bool
    keeps_connections: bool  # Between the writer's rounds. A server's connections are few.
    lock_wait: float  # How long the background writer waits for a lock before it tries again later.

    def __init__(self, location: Location) -> None:
        self.location = location
        # Held while one of our threads uses a connection. A fork waits for this lock.
        self.fork_lock = threading.Condition()
        self._forks = 0
        _open.add(self)

    @memoized_property
    def engine(self) -> Engine:
        """For reading, by us and by users."""
        return self._create_engine(writing=False)

    @memoized_property
    def _write_engine(self) -> Engine:
        return self._create_engine(writing=True)

    @contextmanager
    def read(self, wait: bool = True) -> Iterator[Connection]:
        """One consistent snapshot. Without `wait`, a store that is locked against readers raises at once."""
        with self.translating(), (self.engine if wait else self._write_engine).connect() as conn, self._snapshot(conn):
            yield conn

    @contextmanager
    def write(self, timeout: float, migrating: bool = False) -> Iterator[Connection]:
        """One transaction, committed on leaving. Raises `StoreBusyError` after `timeout` seconds."""
        with self.translating(), self._transaction(timeout, migrating) as conn:
            yield conn

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except ResultStoreError:
            raise
        except Exception as error:
            ours = self._translate(error.orig if isinstance(error, DBAPIError) and error.orig else error)
            if ours is None:
                raise
            raise ours from None

    def close(self) -> None:
        """Close idle connections. The next use opens new ones."""
        for engine in self._engines():
            engine.pool.dispose()

    def forget_engines(self) -> None:
        self.close()
        for name in ("engine", "_write_engine"):
            vars(self).pop(name, None)

    def may_exist(self) -> bool:
        return True

    def was_replaced(self, timeout: float) -> bool:
        """For a writer: whether the store may have been replaced since the last call."""
        return False

    def clock_lead(self, conn: Connection) -> int:
        """How many microseconds the store's clock is ahead of the clock of the journals' filesystem."""
        return 0

    def allow_fork(self) -> None:
        """Between two transactions, let a fork that is waiting for `fork_lock` happen."""
        if self._forks:
            with self.fork_lock:
                self.fork_lock.wait_for(lambda: not self._forks)

    @property
    def readers_block_writers(self) -> bool:
        return False

    def activity(self) -> object:
        """A token that changes whenever any writer commits, where writers queue for one lock."""
        return None

    def checkpoint(self) -> None:  # noqa: B027
        """Copy the WAL into the main file, as far as possible without waiting."""

    @abc.abstractmethod
    def reclaim_space(self, tables: list[str], timeout: float) -> None:
        """Return the disk space of deleted rows to the system."""

    @abc.abstractmethod
    def erase_old_rows(self, tables: list[str], timeout: float) -> None:
        """Leave no earlier version of these tables' rows in the database's files."""

    @abc.abstractmethod
    def _create_engine(self, writing: bool) -> Engine: ...

    @abc.abstractmethod
    def _snapshot(self, conn: Connection) -> AbstractContextManager[None]: ...

    @abc.abstractmethod
    def _transaction(self, timeout: float, migrating: bool) -> AbstractContextManager[Connection]: ...

    @abc.abstractmethod
    def _translate(self, error: BaseException) -> ResultStoreError | None: ...

    def _before_fork(self) -> None:  # noqa: B027
        pass

    def _after_fork(self, in_child: bool) -> None:
        if in_child:
            self.fork_lock, self._forks = threading.Condition(), 0
            for engine in self._engines():
                engine.dispose(close=False)

    def _engines(self) -> list[Engine]:
        return [vars(self)[name] for name in ("engine", "_write_engine") if name in vars(self)]


def _before_fork() -> None:
    for database in list(_open):
        database._before_fork()
        _forking.append(database)


def _after_fork(in_child: bool) -> None:
    while _forking:
        _forking.pop()._after_fork(in_child)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(False),
        after_in_child=lambda: _after_fork(True),
    )
