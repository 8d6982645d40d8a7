"""Renaming, moving, correcting and archiving: in place, under running jobs, through kills and through merges."""

import itertools
import math
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from resultstore import ResultStoreWarning, SQLLogger, Store
from resultstore.admin import union
from resultstore.db.location import locate
from resultstore.errors import InvalidValueError, NotFoundError, TrialExistsError
from resultstore.journal import appender
from tests.admin.test_merge import content
from tests.frozen import freeze
from tests.support import exact, run_forked


def names(store, **options):
    return sorted(f"{row.experiment}/{row.trial}" for row in store.trials(**options).itertuples())


@pytest.fixture
def sweep(log, store):
    for number, name in enumerate("abc"):
        log(name, [{"x": number}], {"lr": number, "net": {"depth": 2}})
    return store


def test_taken_name_is_refused_and_nothing_changes(sweep, log):
    log("c", [], experiment="other")
    before = content(sweep)
    with pytest.raises(TrialExistsError, match="has a trial 'b' already"):
        sweep.rename("a", "b")
    with pytest.raises(TrialExistsError, match="has a trial 'c' already"):
        sweep.move(["a", "c"], "other", "exp")
    with pytest.raises(TrialExistsError):
        sweep.move(to="third", where={"trial": "c"})
    with pytest.raises(InvalidValueError, match="use `move`"):
        sweep.rename_experiment("exp", "other")
    assert content(sweep) == before


@pytest.mark.parametrize("where", [None, {}, " "])
def test_bulk_change_needs_trials_to_be_chosen(sweep, where):
    for change in (
        sweep.delete,
        sweep.archive,
        lambda **k: sweep.tag(tags={"x": 1}, **k),
        lambda **k: sweep.move(to="o", **k),
    ):
        with pytest.raises(InvalidValueError, match="Name the trials"):
            change(where=where)


def test_bulk_changes_touch_what_where_chooses(sweep):
    sweep.tag(tags={"low": True}, where='"config/lr" < 2')
    assert (sweep.move(to="low", where={"tag/low": True}), sweep.delete(where={"config/lr": 0})) == (2, 1)
    assert names(sweep) == ["exp/c", "low/b"]
    sweep.note("b", "keep this")
    assert sweep.sql('SELECT "tag/note", x FROM low_trials').values.tolist() == [["keep this", 1]]


def test_moved_trial_keeps_every_value_under_other_positions(url, log, store):
    log(
        "first",
        [{f"other{number}": number for number in range(45)} | {"n": "text"}],
        {"z": 1, "lr": 9},
        experiment="new",
    )
    freeze.log_everything(url)
    before = store.progress("a", superseded=True).drop(columns="experiment")
    history = "SELECT key, value, text, from_step FROM param_history WHERE trial = 'a' ORDER BY 1, 4"
    old_history, old = store.sql(history), store.trial("a")
    assert store.move("a", "new") == 1
    after = store.progress("a", superseded=True)
    assert exact(after[before.columns].to_dict("records")) == exact(before.to_dict("records"))
    assert exact(list(store.results("a"))) == exact(freeze.RESULTS) and store.sql(history).equals(old_history)
    assert (store.trial("a").status, exact(store.trial("a").last_result)) == ("ERROR", exact(old.last_result))
    assert (store.experiments()["experiment"].tolist(), store.check()) == (["new"], [])
    assert store.sql("SELECT loss FROM new_progress WHERE trial = 'a' AND step = 1").iloc[0, 0] == 0.5


def test_changes_hold_for_a_trial_that_goes_on_running(log, logger, store):
    log("first", [{"y": 0}], experiment="new")
    with logger("a", {"lr": 1, "seed": 1}) as running:
        running.on_result({"x": 1}), running.flush()
        store.rename("a", "best"), store.move("best", "new"), store.set_config("best", {"lr": 0.1})
        store.rename_experiment("new", "paper"), store.archive("best")
        running.on_result({"x": 2, "config": {"lr": 1, "seed": 2}}), running.flush()
        assert (store.trial("best").config, running.trial) == ({"lr": 0.1, "seed": 2}, "best")
        running.update_config({"lr": 5})
    assert (names(store), store.trial("best").config, store.check()) == (["paper/best", "paper/first"], {"lr": 5}, [])
    assert store.sql("SELECT x FROM paper_progress WHERE trial = 'best' ORDER BY step")["x"].tolist() == [1, 2]


def test_journal_that_arrives_after_a_change_follows_it(url, log, logger, store):
    first = logger("a", {"lr": 1})
    first.on_result({"x": 1}), first.close("PAUSED")
    log("a", [{"x": 2, "step": 2}], {"lr": 1}, offline=True)
    log("b", [{"x": 3}], offline=True)
    with pytest.warns(ResultStoreWarning, match="resultstore sync"):
        store.trials()
    store.rename("a", "kept"), store.rename_experiment("exp", "paper"), store.set_config("kept", {"lr": 0.1})
    Store.sync(url)
    assert store.progress()[["experiment", "trial", "x"]].values.tolist() == [
        ["paper", "kept", 1],
        ["paper", "kept", 2],
        ["paper", "b", 3],
    ]
    assert store.trial("kept").config == {"lr": 0.1}


def test_resume_follows_a_renamed_trial_and_a_fresh_run_takes_the_free_name(sweep, log):
    config = {"lr": 0, "net": {"depth": 2}}
    sweep.rename("a", "old")
    assert log("a", [{"x": 5}], config, resume_from=1).trial == "old"
    assert log("a", [{"x": 6}], config).trial == "a"
    assert (sweep.progress("old")["x"].tolist(), sweep.progress("a")["x"].tolist()) == ([0, 5], [6])


def test_correction_keeps_status_results_and_history(logger, store):
    log = logger("a", {"lr": 10, "net": {"depth": 2}})
    log.on_result({"x": 1}), log.close("ERROR")
    store.set_config("a", {"config/lr": 0.1, "net/depth": 3, "more": math.inf}), store.set_config("a", {"lr": 0.01})
    trial = store.trial("a")
    assert (trial.status, trial.config) == ("ERROR", {"lr": 0.01, "net": {"depth": 3}, "more": math.inf})
    assert sorted(store.sql("SELECT value FROM param_history WHERE key = 'lr'")["value"]) == [0.01, 0.1, 10]
    assert (len(store.attempts()), store.find({"lr": 10, "net": {"depth": 2}}), store.find(trial.config)) == (
        1,
        [],
        [trial],
    )


def test_archived_trial_leaves_picks_and_stays_in_listings(sweep):
    assert "archived" not in sweep.trials()
    assert sweep.archive(where="x > 1") == 1
    assert (sweep.best("x", "max").trial, sweep.best("x", "max", max_step=5).trial) == ("b", "b")
    assert sweep.top("x", "max")["trial"].tolist() == ["b", "a"] and sweep.pareto({"x": "max"})["trial"].tolist() == [
        "b"
    ]
    assert sweep.top("x", "max", over="lr")["n"].tolist() == [2]
    for asked in ({"archived": True}, {"where": {"archived": True}}, {"where": "archived"}):
        assert sweep.best("x", "max", **asked).trial == "c"
    assert sweep.trials()["archived"].tolist() == [False, False, True] and sweep.trial("c").archived
    assert sweep.sql("SELECT trial FROM trials WHERE archived").values.tolist() == [["c"]]
    sweep.unarchive("c")
    assert sweep.best("x", "max").trial == "c"


@pytest.mark.parametrize(
    "change", ["move(['a', 'b'], 'new')", "rename_experiment('exp', 'new')", "archive(['a', 'b'])"]
)
def test_kill_in_the_middle_of_a_change_leaves_the_store_as_it_was(url, sweep, change):
    script = f"""
        from resultstore import Store
        from resultstore.ingest.applier import Applier
        Applier._note_keys = lambda *_: os._exit(9)  # Once the first trial, or all of them, have been changed.
        Store(sys.argv[1]).{change}
    """
    before = content(sweep)
    assert run_forked(script, url).returncode == 9
    assert (content(sweep), sweep.check()) == (before, [])


def test_changes_travel_in_a_merge_and_the_later_wins_in_any_order(sweep, new_url):
    for name in ("old", "one", "two"):
        sweep.backup(f"{name}.db")
    with Store("one.db") as one, Store("two.db") as two:
        one.rename("a", "early"), one.set_config("b", {"lr": 5}), one.archive("c"), one.move("c", "junk")
        two.rename("a", "late"), two.set_config("b", {"lr": 7}), two.archive("c"), two.unarchive("c")
        one.rename("b", "late"), two.note("c", "seen")
    outcomes = []
    for order in itertools.permutations(["old.db", "one.db", "two.db"]):
        with Store.create(new_url()) as merged:
            merged.merge(*order)
            outcomes.append(merged.trials().drop(columns="updated_at").sort_index(axis=1).to_csv())
            assert merged.check() == []
    assert outcomes == outcomes[:1] * 6
    sweep.merge("two.db", "one.db", "old.db")
    assert sweep.trials()[["experiment", "trial", "config/lr"]].values.tolist() == [
        ["exp", "late", 0],
        ["exp", "late-2", 7],
        ["junk", "c", 2],
    ]
    assert "archived" not in sweep.trials() and sweep.trial("c").tags == {"note": "seen"}


def test_renamed_experiment_travels_and_leaves_no_empty_one(sweep):
    sweep.backup("copy.db")
    with Store("copy.db") as copy:
        copy.rename_experiment("exp", "paper")
        sweep.merge(copy)
    assert sweep.experiments()[["experiment", "num_trials", "trials_view"]].values.tolist() == [
        ["paper", 3, "paper_trials"]
    ]


def test_repeated_import_undoes_no_change(store, write):
    write("a/params.json", {"lr": 1})
    path = write("a/result.json", [{"x": 1, "training_iteration": 1}])
    store.import_logs(path.parent)
    store.rename("a", "kept"), store.move("kept", "paper"), store.set_config("kept", {"lr": 2}), store.archive("kept")
    write("a/result.json", [{"x": 2, "training_iteration": 2}], "a")
    store.import_logs(path.parent)
    trial = store.trial("kept")
    assert (names(store), trial.config, trial.last_result["x"], trial.archived) == (["paper/kept"], {"lr": 2}, 2, True)


def test_backup_of_a_subset_holds_nothing_else(sweep, log):
    log("secret", [{"private": 1}], experiment="other")
    with Store(sweep.backup("some.db", "exp", {"config/lr": [1, 2]})) as some:
        assert names(some) == ["exp/b", "exp/c"]
    assert b"private" not in Path("some.db").read_bytes()
    with pytest.raises(NotFoundError, match="nothing to back up"):
        sweep.backup("none.db", where={"config/lr": 9})
    assert not Path("none.db").exists()


def test_several_stores_read_as_one_and_follow_their_changes(url, log):
    log("a", [{"x": 1}])
    for day in (1, 2):
        with SQLLogger({"day": day}, f"outputs/{day}/exp/a") as launch:
            launch.on_result({"x": day * 10})
    with Store([url, "outputs"]) as both:
        assert (names(both), both.best("x", "max").config) == (["exp/a", "exp/a-2", "exp/a-3"], {"day": 2})
        with pytest.raises(InvalidValueError, match="cannot be changed"):
            both.tag("a", {"x": 1})
        log("a", [{"x": 99}], if_exists="append")
        Store("outputs/1/exp").delete("a")
        assert (sorted(both.sql("SELECT x FROM exp_progress")["x"]), both.check()) == ([1, 20, 99], [])


def test_copies_of_one_store_count_once(sweep):
    sweep.backup("one/results.db")
    shutil.copytree("one", "two")
    assert Store(["one", "two"]).progress()["x"].tolist() == [0, 1, 2]


def test_url_object_is_one_store(sweep, url):
    assert len(Store(locate(url).url).trials()) == 3


def restore(backup, url):
    """Put a store back to its backup, as a copy of the file or a restored dump would."""
    if path := locate(url).path:
        with closing(sqlite3.connect(backup)) as source, closing(sqlite3.connect(path)) as target:
            source.backup(target)
        return
    with Store(url) as store:
        with store.engine.begin() as conn:
            conn.exec_driver_sql("TRUNCATE _rs_experiment, _rs_saved_view CASCADE")
            for view in conn.exec_driver_sql("SELECT viewname FROM pg_views WHERE viewname ~ '^(exp|paper)_'").all():
                conn.exec_driver_sql(f"DROP VIEW {view[0]}")
        store.merge(backup)


CHANGES = {
    "results": lambda store, log: (log.on_result({"x": 99, "new": 1}), log.flush()),
    "late result": lambda store, log: store.add_result("a", {"x": 99}),
    "overwrite": lambda store, log: (log.add_to_step({"x": 99}, 1, overwrite=True), log.flush()),
    "rewind": lambda store, log: (log.rewind(0), log.flush()),
    "status": lambda store, log: log.close(),
    "new tag": lambda store, log: store.tag("a", {"new": "yes"}),
    "changed tag": lambda store, log: store.tag("a", {"keep": "no"}),
    "config": lambda store, log: store.set_config("a", {"lr": 7}),
    "name": lambda store, log: store.rename("a", "renamed"),
    "archiving": lambda store, log: store.archive("a"),
    "experiment": lambda store, log: store.rename_experiment("exp", "paper"),
}


@pytest.mark.parametrize(
    "change",  # A restore takes seconds on a server, so only some run there.
    [pytest.param(name, marks=() if name in ("results", "config") else pytest.mark.sqlite_only) for name in CHANGES],
)
def test_several_stores_forget_what_a_restored_one_has_lost(sweep, url, logger, change):
    with SQLLogger({"lr": 9}, store="other.db", experiment="exp", trial="a") as other:
        other.on_result({"x": 5})
    sweep.tag("a", {"keep": "yes"})
    running = logger("running")
    running.on_result({"x": 3}), running.flush()
    sweep.backup("backup.db")
    with Store([url, "other.db"]) as both:
        before = content(both)
        CHANGES[change](sweep, running)
        assert content(both) != before
        running.close()  # Its next sample would bring back what the store has lost, maybe between the two readings.
        restore("backup.db", url)
        with Store([url, "other.db"]) as reopened:
            assert content(both) == content(reopened)
        assert (both.best("x", "max").config, both.check()) == ({"lr": 9}, [])


def test_several_stores_forget_results_lost_from_the_middle_of_a_running_trial(store, url, logger, monkeypatch):
    monkeypatch.setattr(appender, "SEGMENT_BYTES", 1)
    Store.create("other.db").close()
    log = logger()
    log.on_result({"x": 1}), log.flush()
    store.backup("backup.db")
    for value in (99, 2, 2):
        log.on_result({"x": value}), log.flush()
    with Store([url, "other.db"]) as both:
        restore("backup.db", url)
        for _ in range(9):
            log.on_result({"x": 3})
        log.close()
        assert both.progress()["x"].tolist() == store.progress()["x"].tolist()
        assert both.progress()["x"].max() == 3


def test_several_stores_are_not_merged_anew_when_one_only_gains(store, url, logger, monkeypatch):
    Store.create("other.db").close()
    log = logger()
    with Store([url, "other.db"]) as both:
        monkeypatch.delattr(union.Union, "_rebuild")
        for step in range(3):
            log.on_result({"x": step}), log.flush()
            store.tag("a", {"step": step}), store.set_config("a", {"lr": step})
            assert len(both.progress()) == step + 1
        log.close()
        logger(resume_from=1).close()
        assert len(both.progress()) == len(store.progress())
