"""Every test that takes `url` runs on SQLite, or on the server that RESULTSTORE_TEST_POSTGRES names."""

import gc
import os
import signal
import sys
import uuid
from contextlib import contextmanager

import pytest
from sqlalchemy import NullPool, create_engine, make_url

from resultstore import SQLLogger, Store
from resultstore.db.location import locate
from tests.support import POSTGRES

pytest_plugins = ["tests.logs", "tests.releases"]

# A shell starts a background job with Ctrl-C ignored, which the processes under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


# Threads of BLAS and OpenMP gain nothing on such small arrays, and spin on the cores that other workers need.
os.environ.setdefault("OMP_NUM_THREADS", "1")

gc.set_threshold(50_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    """Collect each test's garbage, and set aside what stays: one pass over all that is imported takes a second."""
    gc.collect()
    gc.freeze()
    return (yield)


def pytest_collection_modifyitems(config, items):
    """Deselect what is for the other database, and on PostgreSQL what the SQLite run has covered."""

    def wanted(item):
        if sys.platform == "win32" and item.get_closest_marker("posix"):
            return False
        if not POSTGRES:
            return not item.get_closest_marker("postgres_only")
        uses_server = "new_url" in item.fixturenames or item.get_closest_marker("postgres_only")
        return uses_server and not item.get_closest_marker("sqlite_only")

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch):
    """Each test works in its own folder, and sees none of the developer's settings."""
    for name in list(os.environ):
        if name in ("RANK", "LOCAL_RANK", "COLUMNS") or (name.startswith("RESULTSTORE_") and "_TEST_" not in name):
            monkeypatch.delenv(name)
        if name.startswith(("JUPYTERHUB_", "JPY_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("RESULTSTORE_JOURNAL_DIR", str(tmp_path_factory.mktemp("spare")))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def postgres_server():
    server = create_engine(locate(POSTGRES).url, isolation_level="AUTOCOMMIT", pool_pre_ping=True)
    yield server
    server.dispose()


@contextmanager
def databases_on(server):
    """Makes databases, and drops them at the end. Each is empty, or a copy of the one at the URL `like`."""
    names = []

    def make(like=None):
        names.append(f"test_{uuid.uuid4().hex}")
        template = make_url(like).database if like else "DEFAULT"
        with server.connect() as conn:
            # From version 15, the default is to write the whole copy to the WAL too.
            strategy = "STRATEGY FILE_COPY" if conn.dialect.server_version_info >= (15,) else ""
            conn.exec_driver_sql(f"CREATE DATABASE {names[-1]} TEMPLATE {template} {strategy}")
        return make_url(POSTGRES).set(database=names[-1]).render_as_string(hide_password=False)

    yield make
    with server.connect() as conn:
        for name in names:
            conn.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def postgres_template(postgres_server):
    """The URL of an empty store. A server copies one far faster than it creates the tables and views."""
    with databases_on(postgres_server) as make:
        Store.create(url := make()).close()
        yield url


@pytest.fixture
def new_url(request, tmp_path):
    """Makes the location of one more store that does not exist yet."""
    if not POSTGRES:
        yield lambda: str(tmp_path / f"store-{uuid.uuid4().hex[:8]}.db")
        return
    with databases_on(request.getfixturevalue("postgres_server")) as make:
        yield make


@pytest.fixture
def url(request, new_url):
    """Where the test's store goes. On a server it is there from the start if the test takes `store`."""
    if POSTGRES and "store" in request.fixturenames:
        return new_url(like=request.getfixturevalue("postgres_template"))
    return new_url()


@pytest.fixture
def store(url):
    with Store.create(url) as opened:
        yield opened


@pytest.fixture
def execute(url):
    engine = create_engine(locate(url).url, poolclass=NullPool)

    def run(*statements):
        with engine.begin() as conn:
            found = [conn.exec_driver_sql(statement) for statement in statements][-1]
            return found.all() if found.returns_rows else None

    return run


@pytest.fixture
def logger(url):
    """Opens a logger on the test's store, in experiment `exp` unless told."""
    opened = []

    def make(trial="a", config=None, **options):
        opened.append(SQLLogger(config, **{"store": url, "experiment": "exp", "trial": trial, **options}))
        return opened[-1]

    yield make
    for one in opened:
        one.close()


@pytest.fixture
def log(logger):
    """Logs a whole trial."""

    def run(trial, results, config=None, **options):
        with logger(trial, config, **options) as one:
            for result in results:
                one.on_result(result)
        return one

    return run
