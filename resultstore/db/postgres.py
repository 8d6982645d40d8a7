"""A store in a PostgreSQL database."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, Engine, create_engine

from resultstore.db import dialect, mounts
from resultstore.db.database import Database, QueuedError
from resultstore.errors import MissingExtraError, ResultStoreError, StoreBusyError, StoreUnavailableError

try:
    import psycopg
except ImportError:
    raise MissingExtraError.of("A PostgreSQL store", "postgres") from None

# A URL's own settings win. With these, a server that vanishes mid-statement is noticed within a minute.
_CONNECTION_DEFAULTS = {
    "application_name": "resultstore",
    "client_encoding": "utf8",
    "connect_timeout": "5",
    "keepalives_idle": "20",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "tcp_user_timeout": "40000",
}
# By its text, since libpq gives no code for a refused connection.
_IS_FULL = re.compile("too many clients already|too many connections for|remaining connection slots are reserved")


class PostgresDatabase(Database):
    upgrades_on_write = False
    # Locks are then always taken in one order (name, trial, experiment), so writers cannot deadlock.
    one_transaction_for_many_trials = False
    keeps_connections = False
    lock_wait = 15.0  # Giving up would lose its place in the server's queue.

    def reclaim_space(self, tables: list[str], timeout: float) -> None:
        # Not VACUUM FULL, which would lock out everyone who shares the store.
        with self._autocommitting() as conn:
            dialect.run(conn, f"VACUUM {', '.join(tables)}")

    def erase_old_rows(self, tables: list[str], timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for table in tables:
            while not self._rewrite(table):
                if time.monotonic() >= deadline:
                    raise StoreBusyError(
                        f"The table {table} of {self.location} is in use, or belongs to another role, so it still has "
                        "its old rows. End long queries, and try again as its owner."
                    )
                time.sleep(0.1)

    def _rewrite(self, table: str) -> bool:
        """Returns whether the table was written anew."""
        file = f"SELECT pg_relation_filenode(to_regclass({dialect.literal(table)}))"
        with self._autocommitting() as conn:
            before = dialect.run(conn, file).scalar()
            # Waiting for its lock would hold up all who come later. ANALYZE replaces the planner's sample of values.
            dialect.run(conn, f"VACUUM (FULL, ANALYZE, SKIP_LOCKED) {table}")
            return bool(dialect.run(conn, file).scalar() != before)

    @contextmanager
    def _autocommitting(self) -> Iterator[Connection]:
        with self.translating(), self.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as conn:
            yield conn

    def clock_lead(self, conn: Connection) -> int:
        def server_time() -> int:
            return int(dialect.run(conn, "SELECT extract(epoch FROM clock_timestamp()) * 1e6").scalar())

        return mounts.lead_of(server_time) - mounts.clock_lead(self.location.journal_folders[0])

    def _create_engine(self, writing: bool) -> Engine:
        url = self.location.url
        defaults = {key: value for key, value in _CONNECTION_DEFAULTS.items() if key not in url.query}
        # Statements are not prepared, since a pooler such as PgBouncer hands each transaction another session.
        arguments = {**defaults, "prepare_threshold": None}
        return create_engine(url, connect_args=arguments, pool_size=1, max_overflow=-1, pool_pre_ping=True)

    @contextmanager
    def _snapshot(self, conn: Connection) -> Iterator[None]:
        # A subquery for each of many trials looks costly enough to compile, which takes far longer than running it.
        dialect.run(conn, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET LOCAL jit = off")
        yield

    @contextmanager
    def _transaction(self, timeout: float, migrating: bool) -> Iterator[Connection]:
        with self._write_engine.begin() as conn:
            dialect.run(conn, f"SET LOCAL lock_timeout = {max(int(timeout * 1000), 100)}")
            if migrating:
                dialect.lock_name(conn, "resultstore schema")
            yield conn

    def _translate(self, error: BaseException) -> ResultStoreError | None:
        if not isinstance(error, psycopg.Error) or isinstance(error, psycopg.DataError | psycopg.IntegrityError):
            return None
        if isinstance(error, psycopg.errors.LockNotAvailable | psycopg.errors.DeadlockDetected):
            return StoreBusyError(f"{self.location} is locked by another transaction.")
        if isinstance(error, psycopg.OperationalError) and _IS_FULL.search(str(error)):
            return QueuedError(f"{self.location} is busy: other clients have all the connections that it allows.")
        return StoreUnavailableError(f"{self.location} cannot be used: {' '.join(str(error).split())}")
