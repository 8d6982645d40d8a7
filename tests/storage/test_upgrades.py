"""Stores and loggers of the first release, run from its own source, meet this one."""

import io
import os
import shutil
import subprocess
import tarfile

import pytest
from sqlalchemy import NullPool, create_engine, inspect

from resultstore import SQLLogger, Store
from resultstore.db.location import locate
from resultstore.errors import StoreVersionError
from tests.frozen import freeze
from tests.storage.test_versions import assert_holds_everything
from tests.support import ROOT, run_python, start_python

FIRST_RELEASE = "3d27763"

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


@pytest.fixture(scope="session")
def released_source(tmp_path_factory):
    archive = subprocess.run(
        ["git", "archive", FIRST_RELEASE, "resultstore", "tests/frozen"], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the project's git history")
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(folder)
    return folder


@pytest.fixture
def released(released_source):
    """The environment in which a script imports the first release."""
    return {**os.environ, "PYTHONPATH": str(released_source), "RESULTSTORE_TIMEOUT": "1"}


@pytest.fixture
def execute(url):
    engine = create_engine(locate(url).url, poolclass=NullPool)

    def run(*statements):
        with engine.begin() as conn:
            found = [conn.exec_driver_sql(statement) for statement in statements][-1]
            return found.all() if found.returns_rows else None

    return run


@pytest.mark.slow
def test_upgrade_keeps_everything_with_users_own_views_indexes_and_grants(url, released, execute):
    script = "from tests.frozen import freeze; freeze.log_everything(sys.argv[1])"
    run_python(script, url, env=released, check=True)
    assert execute("SELECT version_num FROM _rs_version") == [("0001",)]
    execute(
        "CREATE VIEW mine AS SELECT t.trial, w.loss FROM trials t JOIN exp_progress w USING (trial) WHERE step = 1",
        "CREATE VIEW mine_too AS SELECT status FROM exp_trials",
        "CREATE INDEX my_index ON _rs_trial (logdir)",
        *(["GRANT SELECT ON ALL TABLES IN SCHEMA public TO PUBLIC"] if "://" in url else []),
    )
    if "://" in url:
        with pytest.raises(StoreVersionError, match="resultstore upgrade"):
            Store(url)
        Store.upgrade(url).close()
        unshared = "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'v')"
        assert execute(f"{unshared} AND NOT has_table_privilege('public', oid, 'SELECT')") == []
    with Store(url) as store:
        assert_holds_everything(store)
        assert execute("SELECT * FROM mine, mine_too") == [("a", 0.5, "ERROR")]
        assert "my_index" in [index["name"] for index in inspect(store.engine).get_indexes("_rs_trial")]
        with SQLLogger(store=url, experiment="exp", trial="a", resume_from=1) as log:
            log.on_result({"loss": 0.25})
        assert (store.progress("a")["loss"].tolist(), store.check()) == ([0.5, 0.25], [])


@pytest.mark.sqlite_only
def test_store_that_a_logger_upgraded_gets_its_chunks_when_it_is_next_read(url, execute):
    shutil.copy(freeze.HERE / "store-0001.db", url)
    SQLLogger(store=url).close()
    assert execute("SELECT count(*) FROM _rs_chunk") == [(0,)]
    Store(url).close()
    assert execute("SELECT lacks_chunks, (SELECT count(*) > 0 FROM _rs_chunk) FROM _rs_format") == [(0, 1)]


@pytest.fixture
def older_job(url, released):
    """Logs one more result with the first release at each call, and says whether its flush worked."""
    script = """
        with SQLLogger(store=sys.argv[1], trial="old") as log:
            for n, _ in enumerate(sys.stdin):
                log.on_result({"n": n})
                try:
                    log.flush(), print("flushed", flush=True)
                except OSError:
                    print("refused", flush=True)
    """
    with start_python(script, url, env=released) as job:

        def step():
            print(file=job.stdin, flush=True)
            return job.stdout.readline().strip()

        step.finish = job.communicate
        yield step


@pytest.mark.sqlite_only
def test_reading_leaves_a_store_to_the_older_logger_that_is_writing_it(url, older_job, execute):
    assert older_job() == "flushed"
    with Store(url) as store:
        assert store.progress()["n"].tolist() == [0]
        assert older_job() == "flushed"
        assert (store.progress()["n"].tolist(), store.trial("old").status) == ([0, 1], "RUNNING")
        assert older_job.finish()[1] == ""
        assert store.trial("old").status == "TERMINATED"
    assert execute("SELECT version_num FROM _rs_version") != [("0001",)]


@pytest.mark.slow
def test_older_loggers_results_still_arrive_once_something_has_upgraded_its_store(url, older_job):
    assert older_job() == "flushed"
    with Store.upgrade(url) if "://" in url else Store(url) as store:
        store.tag("old", {"seen": "yes"})
        assert older_job() == "refused"
        assert (store.progress()["n"].tolist(), store.trial("old").status) == ([0, 1], "RUNNING")
        older_job.finish()
        assert (store.progress()["n"].tolist(), store.trial("old").status) == ([0, 1], "TERMINATED")
        assert store.check() == []
