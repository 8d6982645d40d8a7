"""Formats: the migrations match the models, released stores and journals open, and strangers are refused."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from alembic.script import ScriptDirectory
from sqlalchemy import create_engine, inspect, text

from resultstore import SQLLogger, Store
from resultstore.db.location import locate
from resultstore.db.sqlite import SQLiteDatabase
from resultstore.errors import CorruptStoreError, NotAStoreError, StoreVersionError
from resultstore.storage import versions
from tests.frozen import freeze
from tests.support import ROOT, cli_process, exact, run_forked

THROWAWAY = """
import os
import sqlalchemy as sa
from alembic import op

revision, down_revision = "9000", {head!r}

def upgrade():
    op.execute("UPDATE _rs_format SET oldest_writer = '9000'")
    rebuild = "always" if op.get_bind().dialect.name == "sqlite" else "auto"
    with op.batch_alter_table("_rs_trial", recreate=rebuild) as table:
        table.add_column(sa.Column("throwaway", sa.Text()))
    if os.environ.get("DIE_IN_MIGRATION"):
        os._exit(1)
"""


def assert_holds_everything(store):
    assert exact(list(store.results("a"))) == exact(freeze.RESULTS)
    assert store.progress("a", superseded=True)["superseded"].tolist() == [False, False, True]
    trial = store.trial("a")
    assert (trial.status, trial.config, trial.error) == (
        "ERROR",
        {**freeze.CONFIG, "lr": 0.2},
        "ZeroDivisionError: frozen",
    )
    assert store.messages("a")["message"].tolist() == ["hello"]
    history = store.sql("SELECT value FROM param_history WHERE trial = 'a' AND key = 'lr' ORDER BY from_step")
    assert history["value"].tolist() == [0.1, 0.2]
    assert store.sql("SELECT loss FROM exp_progress WHERE step = 1")["loss"].tolist() == [0.5]
    assert store.check() == []


def assert_holds_additions(store):
    (result,) = store.results("b")
    assert (result["x"], result["h"].load().counts.tolist()) == (2.0, [3])
    assert sorted(store.progress("b", superseded=True)["x"]) == [1.0, 2.0]
    assert (store.trial("b").config, store.trial("b").tags) == ({"depth": 1, "width": 2}, {"t": "x"})


def assert_holds_third_format(store):
    *training, evaluation = store.results("c")
    assert exact(training) == exact(freeze.CURVE)
    assert (evaluation["test"], store.table("pictures", "c")["picture"][0].load().size) == (0.25, (2, 1))
    assert store.table("examples", "c")[["id", "answer", "score"]].to_dict("records") == freeze.EXAMPLES
    assert store.attempts("c")["role"].tolist() == ["training", "follow-up"]
    assert (store.trial("c").tags, store.trial("c").last_step) == ({"phase": "late", "judge": "v1"}, 6)
    assert store.alerts("c")[["title", "text"]].values.tolist() == [["Slow", "Twice as long."]]
    assert store.progress("d", inherited=True)["loss"].tolist() == [1, 0.5, 0.125]


def layout(engine):
    found = inspect(engine)

    def indexes(table):
        every = found.get_indexes(table)
        return [one | {"dialect_options": list(map(str, one.get("dialect_options", {}).values()))} for one in every]

    describe = found.get_pk_constraint, found.get_foreign_keys, indexes, found.get_unique_constraints
    tables = {
        table: [
            found.get_columns(table),
            *(sorted(map(repr, one)) if isinstance(one := get(table), list) else one for get in describe),
        ]
        for table in sorted(found.get_table_names())
    }
    with engine.connect() as conn:
        clustered = "SELECT name FROM sqlite_master WHERE sql LIKE '%WITHOUT ROWID%' ORDER BY 1"
        tables["clustered"] = conn.scalars(text(clustered)).all() if engine.name == "sqlite" else []
    return repr(tables), {view: found.get_view_definition(view) for view in found.get_view_names()}


def test_alembic_builds_what_the_models_describe(new_url):
    migrated = new_url()
    for command in (["upgrade", "head"], ["check"]):
        subprocess.run([sys.executable, "-m", "alembic", "-x", f"store={migrated}", *command], cwd=ROOT, check=True)
    with Store(migrated) as by_alembic, Store.create(new_url()) as by_models:
        assert layout(by_alembic.engine) == layout(by_models.engine)


def test_listed_revisions_are_the_migrations():
    found = ScriptDirectory(str(versions.migrations_folder())).walk_revisions()
    assert [revision.revision for revision in found][::-1] == versions.REVISIONS


@pytest.mark.parametrize("name", sorted(path.name for path in freeze.HERE.glob("store-*.db")))
def test_store_of_each_released_format_reads_back_whole(name):
    shutil.copy(freeze.HERE / name, "results.db")
    with Store() as store:
        assert_holds_everything(store)
        assert store.trial("a").tags == {"keep": "yes"}
        if name >= "store-0002.db":
            assert_holds_additions(store)
        if name >= "store-0003.db":
            assert_holds_third_format(store)
            assert store.trial("d").status == "PAUSED"
            assert store.alert_rules().values.tolist() == [["third", "loss > 100"]]
            assert store.saved_views() == {"mine": "tab=trials"}
            with store.claim("grid") as log:
                assert log.config == {"lr": 0.1}


@pytest.mark.parametrize("name", sorted(path.name for path in freeze.HERE.glob("journal-*")))
def test_journal_of_each_released_format_reads_back_whole(url, name):
    shutil.copytree(freeze.HERE / name, locate(url).journal_folders[0])
    assert Store.sync(url).problems == []
    with Store(url) as store:
        assert_holds_everything(store)
        if name >= "journal-2":
            assert_holds_additions(store)
        if name >= "journal-3":
            assert_holds_third_format(store)


@pytest.fixture
def next_release(url, tmp_path, monkeypatch):
    """A filled store at `url`, and then a library with one more revision."""
    freeze.log_everything(url)
    folder = shutil.copytree(versions.migrations_folder(), tmp_path / "migrations")
    (folder / "versions/9000.py").write_text(THROWAWAY.format(head=versions.REVISIONS[-1]))
    monkeypatch.setattr(versions, "migrations_folder", lambda: folder)
    monkeypatch.setattr(versions, "REVISIONS", [*versions.REVISIONS, "9000"])


def test_upgrade_survives_a_kill_and_keeps_data_and_views(url, next_release):
    script = """
        from resultstore import Store
        from resultstore.storage import versions
        versions.REVISIONS.append("9000")
        versions.migrations_folder = lambda: "migrations"
        Store.upgrade(sys.argv[1])
    """
    killed = run_forked(script, url, env={**os.environ, "DIE_IN_MIGRATION": "1"})
    assert (killed.returncode, killed.stderr) == (1, "")
    assert cli_process("check", "--store", url).stdout == "ok\n"
    if "://" in url:
        with pytest.raises(StoreVersionError, match="resultstore upgrade"):
            Store(url)
    with Store.upgrade(url) as store:
        assert store.sql("SELECT throwaway FROM _rs_trial").shape == (1, 1)
        assert_holds_everything(store)
    assert "Upgrade the resultstore library" in cli_process("status", "--store", url).stderr


@pytest.mark.sqlite_only
def test_older_store_that_cannot_be_written_is_read_through_a_copy(url, next_release, monkeypatch):
    before, writable = Path(url).read_bytes(), os.access
    monkeypatch.setattr(os, "access", lambda path, mode: str(path) != url and writable(path, mode))
    assert SQLiteDatabase(locate(url), Path(url)).read_only
    with Store(url) as store:
        assert_holds_everything(store)
        with pytest.raises(OSError, match="read-only"):
            store.tag("a", {"lost": "with the copy"})
    assert Path(url).read_bytes() == before


def test_newer_store_is_refused_only_if_it_says_so(url, store):
    with store.engine.begin() as conn:
        conn.execute(text("UPDATE _rs_version SET version_num = '9999'"))
    with SQLLogger(store=url, trial="a") as log:  # The newer format lets this release write.
        log.on_result({"x": 1})
    assert list(store.results("a")) == [{"x": 1}]
    with store.engine.begin() as conn:
        conn.execute(text("UPDATE _rs_format SET oldest_writer = '9999'"))
    for opening in (Store, Store.create, lambda url: SQLLogger(store=url)):
        with pytest.raises(StoreVersionError, match="Upgrade the resultstore library"):
            opening(url)
    assert not any(any(folder.glob("*")) for folder in locate(url).journal_folders)


def as_text(path):
    path.write_text("step,loss\n" * 100)


def as_corrupt(path):
    data = (freeze.HERE / "store-0001.db").read_bytes()
    path.write_bytes(data[:100] + b"\xff" * 3996 + data[4096:])


def as_truncated(path):
    path.write_bytes((freeze.HERE / "store-0001.db").read_bytes()[:20_000])


def as_another_trackers(path):
    with closing(sqlite3.connect(path)) as conn:
        conn.execute("CREATE TABLE Trials (id)")


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (as_text, NotAStoreError),
        (as_corrupt, CorruptStoreError),
        (as_truncated, CorruptStoreError),
        (as_another_trackers, NotAStoreError),
    ],
)
def test_file_that_is_no_store_is_refused_untouched(tmp_path, make, kind):
    make(path := tmp_path / "results.db")
    before = path.read_bytes()
    for opening in (Store, Store.create, SQLLogger):
        with pytest.raises(kind, match=r"results\.db"):
            opening()
    assert (path.read_bytes(), os.listdir()) == (before, ["results.db"])


def test_store_shares_a_database_with_another_alembic_project(url, log):
    engine = create_engine(locate(url).url)
    with engine.begin() as conn:
        conn.execute(text("CREATE TABLE alembic_version AS SELECT 'theirs' AS version_num"))
    log("a", [{"x": 1}])
    with engine.connect() as conn:
        assert conn.execute(text("SELECT version_num, x FROM alembic_version, exp_progress")).all() == [("theirs", 1)]
    engine.dispose()
