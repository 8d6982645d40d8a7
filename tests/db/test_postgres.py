"""What is particular to a server: outages, locks, connections and passwords."""

import os
import socket
import subprocess
import warnings
from contextlib import contextmanager
from pathlib import Path

import pytest
from sqlalchemy import make_url, text

from resultstore import ResultStoreError, ResultStoreWarning, SQLLogger, Store
from resultstore.db.location import locate
from resultstore.errors import StoreBusyError
from tests.support import cli, run_python, start_python, wait_until


@contextmanager
def server_down():
    subprocess.run([os.environ["RESULTSTORE_TEST_PG_CTL"], "stop"], check=True)
    try:
        yield
    finally:
        subprocess.run([os.environ["RESULTSTORE_TEST_PG_CTL"], "start"], check=True)


@pytest.mark.postgres_only
@pytest.mark.outage
def test_sweep_goes_on_through_an_outage_and_every_result_arrives_once(url, store):
    script = """
        with SQLLogger({"name": sys.argv[2]}, store=sys.argv[1], trial=sys.argv[2]) as log:
            for n in range(10**9):
                log.on_result({"n": n})
                time.sleep(0.002)
                if os.path.exists("stop"):
                    break
        print(n)
    """
    trials = [start_python(script, url, name) for name in "ab"]
    try:
        wait_until(lambda: len(store.sql("SELECT 1 FROM trials WHERE num_results > 0")) == 2)
        with server_down():
            trials.append(start_python(script, url, "c"))
            for process in trials:
                assert "Training goes on" in process.stderr.readline()
    finally:
        Path("stop").touch()
        outputs = [process.communicate() for process in trials]
    for name, (last, complaints) in zip("abc", outputs, strict=True):
        assert store.progress(name)["n"].tolist() == list(range(int(last) + 1))
        assert "Warning" not in complaints and store.trial(name).status == "TERMINATED"


@pytest.mark.postgres_only
def test_locked_trial_holds_up_no_other_writer(logger, store):
    stuck, free = (
        logger("stuck"),
        logger("free", store=f"{store.engine.url.render_as_string(False)}?application_name=x"),
    )
    with store.engine.begin() as conn, warnings.catch_warnings():
        warnings.simplefilter("ignore", ResultStoreWarning)
        conn.execute(text("SELECT * FROM _rs_trial WHERE name = 'stuck' FOR UPDATE"))
        stuck.on_result({"x": 1}), free.on_result({"x": 2, "new": 1})
        free.flush()
        with pytest.raises(StoreBusyError):
            stuck.flush(timeout=0.3)
        assert store.progress()["x"].tolist() == [2]
    stuck.flush()
    assert store.progress()["x"].tolist() == [1, 2]


@pytest.mark.postgres_only
def test_long_reader_of_a_wide_view_holds_up_no_result(logger, store):
    log = logger()
    with store.engine.begin() as conn:
        conn.execute(text("SELECT * FROM exp_progress"))
        log.on_result({"late": 1})
        log.flush()
        assert store.progress()["late"].tolist() == [1]
    log.flush()
    assert store.sql("SELECT late FROM exp_progress")["late"].tolist() == [1]


@pytest.mark.postgres_only
def test_process_uses_one_connection_and_none_while_idle(logger, store):
    def connections():
        query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        return store.sql(query).iloc[0, 0]

    for name in "abcdef":
        logger(name).flush()
    wait_until(lambda: connections() <= 1)
    wait_until(lambda: connections() == 0)


@pytest.mark.postgres_only
def test_password_appears_nowhere(url, log, store):
    password = make_url(url).password
    script = """
        log = SQLLogger({"store": sys.argv[1]}, store=sys.argv[1])
        print(repr(log), flush=True), log.on_error(sys.argv[1]), os._exit(1)
    """
    seen = [run_python(script, url).stdout]
    seen += [repr(path.read_bytes()) for path in locate(url).journal_folders[0].iterdir()]
    seen += [
        repr(store),
        store.url,
        repr(store.engine),
        store.attempts()["command"][0],
        str(store.trials().iloc[0].tolist()),
    ]
    for wrong in (
        url + "_missing",
        url.replace("postgresql:", "mysql:"),
        url.replace("@", "@x@"),
        url.replace("@127.0.0.1:", "@127.0.0.1:x"),
    ):
        done = cli("status", "--store", wrong)
        assert done.returncode == 1 and "Traceback" not in done.stderr
        seen.append(done.stderr)
    assert sum("***" in text for text in seen) >= 6
    assert [text for text in seen if password in text] == []


def test_opening_does_not_wait_for_a_server_that_never_answers(monkeypatch):
    monkeypatch.setenv("RESULTSTORE_TIMEOUT", "0.2")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://user:secret@127.0.0.1:{silent.getsockname()[1]}/db?connect_timeout=600"
        script = "log = SQLLogger(store=sys.argv[1]); log.on_result({'x': 1}); log.close(); print('trained')"
        done = run_python(script, url)
    assert done.stdout == "trained\n" and "results are safe in" in done.stderr and "secret" not in done.stderr


@pytest.mark.parametrize("bad", ["postgresql://u:se@cret@127.0.0.1/db", "postgresql://u:secret@127.0.0.1:port/db"])
def test_unreadable_url_is_refused_without_being_shown(bad):
    for opening in (Store, lambda url: SQLLogger(store=url)):
        with pytest.raises(ResultStoreError, match="cannot be read") as raised:
            opening(bad)
        assert "cret" not in str(raised.value) and raised.value.__context__ is None
