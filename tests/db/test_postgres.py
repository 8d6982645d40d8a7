"""What is particular to a server: outages, locks, connections and passwords."""

import os
import shutil
import socket
import subprocess
import uuid
import warnings
from contextlib import contextmanager
from pathlib import Path

import pytest
from sqlalchemy import NullPool, create_engine, make_url, text

from resultstore import ResultStoreError, ResultStoreWarning, SQLLogger, Store
from resultstore.db.location import locate
from resultstore.errors import StoreBusyError
from tests.support import cli, run_forked, run_python, start_forked, wait_until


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
    trials = [start_forked(script, url, name) for name in "ab"]
    try:
        wait_until(lambda: len(store.sql("SELECT 1 FROM trials WHERE num_results > 0")) == 2)
        with server_down():
            trials.append(start_forked(script, url, "c"))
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

    loggers = [logger(name) for name in "abcdef"]
    wait_until(lambda: connections() == 0)
    with store.engine.begin() as conn:
        conn.execute(text("LOCK TABLE _rs_row"))  # So that the writer is caught at work.
        for log in loggers:
            log.on_result({"x": 1})
            with pytest.raises(StoreBusyError):
                log.flush(timeout=0.1)
        assert connections() == 2  # The writer's, and this transaction's.
    loggers[0].flush()
    store.close()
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
        done = run_forked(script, url)
    assert done.stdout == "trained\n" and "results are safe in" in done.stderr and "secret" not in done.stderr


@pytest.mark.parametrize("bad", ["postgresql://u:se@cret@127.0.0.1/db", "postgresql://u:secret@127.0.0.1:port/db"])
def test_unreadable_url_is_refused_without_being_shown(bad):
    for opening in (Store, lambda url: SQLLogger(store=url)):
        with pytest.raises(ResultStoreError, match="cannot be read") as raised:
            opening(bad)
        assert "cret" not in str(raised.value) and raised.value.__context__ is None


@pytest.fixture
def role(url):
    """Makes a role that can log in, and returns the store's URL for it."""
    admin, made = create_engine(locate(url).url, isolation_level="AUTOCOMMIT"), []

    def make(*statements):
        made.append(name := f"role_{uuid.uuid4().hex[:8]}")
        with admin.connect() as conn:
            for statement in ("CREATE ROLE {role} LOGIN PASSWORD 'x'", *statements):
                conn.execute(text(statement.format(role=name, first=made[0], database=make_url(url).database)))
        return make_url(url).set(username=name, password="x").render_as_string(False)

    yield make
    admin.dispose()


@pytest.mark.postgres_only
def test_logger_waits_its_turn_for_a_connection_without_a_warning(url, log, logger, store, role):
    log("a", [{"x": 1}])
    grants = (f"GRANT ALL ON ALL {kind} IN SCHEMA public TO {{role}}" for kind in ("TABLES", "SEQUENCES"))
    limited = role(*grants, "ALTER ROLE {role} CONNECTION LIMIT 1")
    with create_engine(locate(limited).url, poolclass=NullPool).connect():
        (waiting := logger("b", store=limited)).on_result({"x": 2})
        with pytest.raises(StoreBusyError, match="other clients have all the connections"):
            waiting.flush(timeout=0.5)
    waiting.close()
    assert store.trial("b").last_result == {"x": 2}


@pytest.mark.postgres_only
def test_role_that_cannot_replace_a_view_is_told_and_so_is_check(url, log, store, role):
    log("a", [{"x": 1}])
    other = role(*(f"GRANT ALL ON ALL {kind} IN SCHEMA public TO {{role}}" for kind in ("TABLES", "SEQUENCES")))
    with pytest.warns(ResultStoreWarning, match="go on arriving. The view 'exp_(progress|trials)'"):
        log("b", [{"new": 2}], store=other)
    assert store.trial("b").last_result == {"new": 2}
    assert [problem.split("'")[1] for problem in store.check()] == ["exp_progress", "exp_trials"]
    store.create_views()
    assert (store.check(), store.sql("SELECT max(new) FROM exp_progress").iloc[0, 0]) == ([], 2)


@pytest.mark.postgres_only
def test_roles_of_a_lab_share_a_store_as_the_manual_sets_them_up(log, role):
    role("ALTER DATABASE {database} OWNER TO {role}")
    members = [
        role("GRANT {first} TO {role}", "ALTER ROLE {role} IN DATABASE {database} SET role = {first}") for _ in "ab"
    ]
    for name, member in zip("ab", members, strict=True):
        log(name, [{name: 1}], {name: 1}, store=member)
    with Store(members[0]) as store:
        assert (store.check(), store.sql("SELECT sum(a + 1), sum(b) FROM exp_progress").values.tolist()) == (
            [],
            [[2, 1]],
        )


@pytest.mark.postgres_only
def test_view_that_changes_type_keeps_its_grants(log, store, role):
    log("a", [], {"size": 1})
    reader = role("GRANT SELECT ON exp_trials TO {role}")
    log("b", [], {"size": "large"})
    with create_engine(locate(reader).url, poolclass=NullPool).connect() as conn:
        assert conn.scalars(text('SELECT "config/size" FROM exp_trials ORDER BY 1')).all() == ["1", "large"]


@pytest.mark.postgres_only
def test_loggers_share_pgbouncers_sessions_without_a_warning(url, store, tmp_path_factory):
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs pgbouncer")
    direct = make_url(url)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    Path("pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={direct.port} user={direct.username} password={direct.password}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        "pool_mode = transaction\ndefault_pool_size = 1\n"
    )
    as_user = ["-u", "postgres"] if os.geteuid() == 0 else []
    with subprocess.Popen([program, *as_user, "pgbouncer.ini"], stderr=subprocess.PIPE, text=True) as pooler:
        try:
            next(line for line in pooler.stderr if "process up" in line)
            script = """
                with SQLLogger(store=sys.argv[1], trial=sys.argv[2]) as log:
                    for n in range(12):
                        log.on_result({"n": n}), log.flush()
            """
            pooled = direct.set(port=port).render_as_string(False)
            jobs = [start_forked(script, pooled, name) for name in "ab"]
            assert [job.communicate()[1] for job in jobs] == ["", ""]
        finally:
            pooler.terminate()
    assert store.progress().groupby("trial")["n"].agg(list).tolist() == [list(range(12))] * 2


@pytest.mark.postgres_only
def test_writers_go_on_in_a_schema_that_was_made_anew(url, logger, store):
    loggers = [logger(name) for name in "abc"]
    for log in loggers:
        log.on_result({"n": 1}), log.flush()
    with store.engine.begin() as conn:
        conn.execute(text("DROP SCHEMA public CASCADE; CREATE SCHEMA public"))
    with pytest.warns(ResultStoreWarning, match="deleted or replaced"):
        for log in loggers:
            log.on_result({"n": 2}), log.close()
    assert store.progress().groupby("trial")["n"].agg(list).tolist() == [[1, 2]] * 3


@pytest.mark.postgres_only
@pytest.mark.posix
@pytest.mark.parametrize("busy_in", ["History._load", "PostgresDatabase._create_engine"])
def test_child_that_is_forked_amid_its_parents_write_inherits_no_lock(url, log, store, busy_in):
    log("a", [{"x": 1}])
    script = f"""
        import threading
        from resultstore.db.postgres import PostgresDatabase
        from resultstore.ingest.history import History
        parent, reached, forked, original = os.getpid(), threading.Event(), threading.Event(), {busy_in}
        def slowly(*arguments, **named):
            if os.getpid() == parent:
                reached.set()
                forked.wait()
            return original(*arguments, **named)
        {busy_in} = slowly
        log = SQLLogger(store=sys.argv[1], experiment="exp", trial="a", if_exists="append")
        assert reached.wait(60)
        if not (child := os.fork()):
            log.on_result({{"x": 2}}, step=2)
            log.flush(timeout=20)
            os._exit(0)
        forked.set()
        assert os.waitpid(child, 0)[1] == 0
    """
    run_python(script, url, check=True)
    assert store.progress("a")["x"].tolist() == [1, 2]
