"""Stores and loggers of earlier releases, run from their own source, meet this one."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from sqlalchemy import inspect

from resultstore import File, SQLLogger, Store
from resultstore.errors import ResultStoreError, ResultStoreWarning, StoreVersionError
from resultstore.storage.versions import REVISIONS
from tests.frozen import freeze
from tests.storage.test_versions import assert_holds_everything
from tests.support import cli, run_python, start_python


@pytest.mark.slow
def test_upgrade_keeps_everything_with_users_own_views_indexes_and_grants(url, first_release, execute):
    script = "from tests.frozen import freeze; freeze.log_everything(sys.argv[1])"
    run_python(script, url, env=first_release, check=True)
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
def test_store_that_a_logger_upgraded_gets_its_chunks_with_the_next_change_and_not_from_a_reader(url, execute):
    shutil.copy(freeze.HERE / "store-0001.db", url)
    SQLLogger(store=url).close()
    with Store(url) as store:
        assert_holds_everything(store)
        assert execute("SELECT count(*) FROM _rs_chunk") == [(0,)]
        store.tag("a", {"seen": "yes"})
    assert execute("SELECT lacks_chunks, (SELECT count(*) > 0 FROM _rs_chunk) FROM _rs_format") == [(0, 1)]


@pytest.fixture
def older_job(url, first_release):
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
    with start_python(script, url, env=first_release) as job:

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
    assert execute("SELECT version_num FROM _rs_version") == [("0001",)]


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


SWEEP = """
    import resultstore, warnings
    assert "released" in resultstore.__file__
    warnings.simplefilter("error")
    for number, _ in enumerate(sys.stdin):
        with SQLLogger({"n": number}, store=sys.argv[1], experiment="exp", trial=f"t{number}") as log:
            log.on_result({"x": number, f"key{number}": 1}), log.flush()
            print("open", flush=True), input()
            log.on_result({"x": number})
        print("closed", flush=True)
"""
OLD_DASHBOARD = "from resultstore import Store; print(Store(sys.argv[1]).ui(0).url, flush=True); input()"


@contextmanager
def sweep_of(release, url):
    """Each call opens the sweep's next trial, or closes the one that is open."""
    with start_python(SWEEP, url, env=release) as sweep:

        def advance():
            print(file=sweep.stdin, flush=True)
            assert sweep.stdout.readline(), sweep.stderr.read()

        try:
            yield advance
        finally:
            sweep.kill()


@contextmanager
def polling(*links):
    """Pages ask the dashboards all the while, and every answer must be good."""
    done = threading.Event()

    def poll(link, route):
        statuses = []
        with httpx.Client(trust_env=False, timeout=60) as client:
            while len(statuses) < 3 or not done.wait(0.02):
                statuses.append(client.get(link.replace("?", f"api/v1/{route}?")).status_code)
        return set(statuses)

    with ThreadPoolExecutor(6) as pool:
        pages = [pool.submit(poll, link, route) for link in links for route in ("trials", "failures", "experiments")]
        try:
            yield
        finally:
            done.set()
    assert [page.result() for page in pages] == [{200}] * len(pages)


@pytest.mark.slow
@pytest.mark.parametrize("release", ["previous_release", pytest.param("first_release", marks=pytest.mark.sqlite_only)])
def test_reading_and_merging_leave_a_sweeps_store_in_its_format(url, new_url, release, request, execute):
    with sweep_of(request.getfixturevalue(release) | {"RESULTSTORE_TIMEOUT": "30"}, url) as advance:
        advance()
        version = execute("SELECT version_num FROM _rs_version")
        with Store(url) as store, store.ui(0) as dashboard, polling(dashboard.url), Store.create(new_url()) as other:
            for turn in range(7):
                advance()
                assert "t0" in Store(url).status()
                other.merge(url), store.backup(f"backup{turn}.db"), store.report()
            assert store.progress()["x"].tolist() == other.progress()["x"].tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
            assert store.check() == []
    assert execute("SELECT version_num FROM _rs_version") == version != [(REVISIONS[-1],)]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*Files of over 32 MiB are kept")
def test_sweep_and_dashboard_of_the_previous_release_go_on_through_an_upgrade(url, previous_release, execute):
    with open("model.pt", "wb") as file:
        file.truncate(33 * 2**20)
    with sweep_of(previous_release, url) as advance:
        advance()
        with (
            start_python(OLD_DASHBOARD, url, env=previous_release) as old,
            Store(url) as store,
            store.ui(0) as dashboard,
            polling(dashboard.url, old.stdout.readline().strip()),
        ):
            for name in ("before", "after"):
                with SQLLogger(store=url, experiment="exp", trial=name) as log:
                    files = {"kept": File("model.pt", copy=True), "named": File("model.pt", copy=False)}
                    log.on_result({"x": 9, **files, "listed": list(files.values())})
                    log.recorder.attach("checkpoint", files["named"], 1)
                advance(), advance()
                # A server is upgraded only on request, and this release logs to it as it is.
                is_waiting = name == "before" and "://" in url
                assert execute("SELECT version_num FROM _rs_version") == [("0002" if is_waiting else REVISIONS[-1],)]
                assert cli("upgrade", "--store", url).returncode == 0
            advance()
            assert store.progress(where="trial LIKE 't%'")["x"].tolist() == [0, 0, 1, 1, 2, 2]
            assert (set(store.trials()["status"]), store.check()) == ({"TERMINATED"}, [])
            script = "from resultstore import Store; print(len(Store(sys.argv[1]).progress()))"
            assert run_python(script, url, env=previous_release).stdout == "8\n"


@pytest.mark.posix
@pytest.mark.slow
@pytest.mark.parametrize("release", ["previous_release", pytest.param("first_release", marks=pytest.mark.sqlite_only)])
def test_dead_jobs_results_are_merged_and_read_with_no_upgrade(url, new_url, release, request, execute):
    script = """
        log = SQLLogger(store=sys.argv[1], trial="a")
        log.on_result({"x": 1}), log.flush(), log.on_result({"x": 2}), os.kill(os.getpid(), 9)
    """
    run_python(script, url, env=request.getfixturevalue(release))
    version = execute("SELECT version_num FROM _rs_version")

    def files():
        paths = [Path(url), *Path(f"{url}.pending").iterdir()] if "://" not in url else []
        return {path: path.read_bytes() for path in paths}

    before, merged = files(), new_url()
    assert cli("merge", url, "--store", merged).returncode == 0
    assert files() == before
    for location in (merged, url):
        with Store(location) as store:
            assert (store.progress()["x"].tolist(), store.trial("a").status) == ([1, 2], "CRASHED")
    assert execute("SELECT version_num FROM _rs_version") == version


@pytest.mark.sqlite_only
@pytest.mark.parametrize("name", ["store-0001.db", "store-0002.db"])
def test_reading_changes_no_byte_of_an_older_store(name):
    before = Path(shutil.copy(freeze.HERE / name, "results.db")).read_bytes()
    with Store() as store:
        assert_holds_everything(store)
        store.report(), store.export("trials.csv", what="trials"), store.backup("some.db", experiment="exp")
    Store(["results.db", "some.db"]).status()
    assert Path("results.db").read_bytes() == before


OLD_HISTORY = """
    from resultstore import Store
    for value, status in ((1, "ERROR"), (2, "TERMINATED")):
        with SQLLogger(store=sys.argv[1], trial="a") as log:
            log.on_result({"x": value}, 1), log.on_result({"x": value}, 2), log.close(status)
    with SQLLogger(store=sys.argv[1], trial="a") as log:
        log.on_result({"test": 0.1}, 1)
    Store(sys.argv[1]).add_result("a", {"test": 0.9}, 1)
"""


@pytest.mark.slow
def test_history_of_the_previous_release_stays_as_it_was_stored_and_later_launches_are_judged(
    url, new_url, previous_release
):
    run_python(OLD_HISTORY, url, env=previous_release, check=True)

    def old_trial(store):
        return store.progress("a", superseded=True).to_csv(), store.trial("a").status, store.trial("a").last_result

    with Store(url) as store:
        before = old_trial(store)
        assert len(store.progress()) == 6
        assert cli("upgrade", "--store", url).returncode == 0
        with SQLLogger(store=url, trial="a") as log:
            log.on_result({"x": 3}, 1)
        with Store.create(new_url()) as other:
            other.merge(url)
            assert old_trial(store) == old_trial(other) == before
        assert (log.trial, set(store.attempts()["role"]), store.check()) == ("a-2", {"training"}, [])


@pytest.mark.slow
@pytest.mark.postgres_only
def test_server_that_is_not_upgraded_appends_and_refuses_what_it_cannot_hold(url, new_url, previous_release):
    run_python(OLD_HISTORY, url, env=previous_release, check=True)
    with (
        pytest.warns(ResultStoreWarning, match="appended.*resultstore upgrade"),
        SQLLogger(store=url, trial="a") as log,
    ):
        log.on_result({"x": 3}, 1)
    with SQLLogger(store=(newer := new_url()), trial="b") as log:
        log.on_result({"x": 1})
    SQLLogger(store=newer, trial="c", fork_from=("b", 1)).close()
    with Store(url) as store:
        for refused in (
            lambda: store.merge(newer),
            lambda: store.set_status("a", "ERROR"),
            lambda: SQLLogger(store=url, trial="b", fork_from=("a", 1)),
        ):
            with pytest.raises(ResultStoreError, match="resultstore upgrade"):
                refused()
        assert (len(store.progress(inherited=True)), store.trials()["trial"].tolist(), store.check()) == (7, ["a"], [])
        assert store.delete("a") == 1
