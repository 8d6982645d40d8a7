"""Merging copies stores whole, once, and alike in any order."""

import itertools
import os
import shutil

import pytest

from resultstore import SQLLogger, Store
from tests.frozen import freeze
from tests.support import cli, exact, run_forked

VIEWS = ("trials", "attempts", "params", "param_history", "tags", "metrics", "summaries", "errors", "messages")
VIEWS += ("attachments", "contents", "histograms", "system", "console")


def content(store):
    views = {view: sorted(map(repr, store.sql(f"SELECT * FROM {view}").to_dict("records"))) for view in VIEWS}
    progress = store.progress(superseded=True)
    return views, exact(progress[sorted(progress)].to_dict("records"))


@pytest.fixture
def rich(monkeypatch):
    """A SQLite store with one of everything."""
    freeze.log_everything("rich.db")
    run_forked("log = SQLLogger(store='rich.db', trial='crashed'); log.on_result({'x': 1}); os._exit(1)")
    with Store("rich.db") as store:
        store.add_trial("planned", {"lr": 3}, "exp")
        store.add_result("a", {"test": 1.0})
        SQLLogger({"lr": 5}, store="rich.db", experiment="exp", trial="a", if_exists="append", resume_from=1).close()
        store.tag("a", {"keep": "yes", "gone": "soon"}), store.tag("a", {"gone": None})
        ranks = []
        for rank in range(2):
            monkeypatch.setenv("RANK", str(rank))
            ranks.append(SQLLogger({"lr": 1}, store="rich.db", trial="ranks", resume_from=0))
        for number, log in enumerate(ranks * 2):
            log.on_result({"x": number / 10, "config": {"lr": number % 3}})
            log.flush()
        for log in ranks:
            log.close()
        with SQLLogger(store="rich.db", trial="crashed", if_exists="replace") as log:
            log.on_result({"x": 2})
        yield store


def test_store_goes_there_and_back_equal_value_for_value(rich, store):
    assert store.merge(rich).results == len(rich.progress(superseded=True))
    with Store.create("back.db") as back:
        back.merge(store)
        assert content(back) == content(rich)
        assert back.check() == store.check() == []


def test_merging_again_adds_only_what_is_new(rich, store):
    store.merge("rich.db")
    before = content(store)
    assert store.merge("rich.db").results == 0 and content(store) == before
    with SQLLogger(store="rich.db", trial="ranks", resume_from=1) as log:
        log.on_result({"x": 5})
    rich.tag("a", {"keep": None})
    assert store.merge(["rich.db"]).results == 1
    with Store.create("whole.db") as whole:
        whole.merge(store)
        assert content(whole) == content(rich)


def test_trials_with_one_name_are_all_kept_and_alike_in_any_order():
    for source, names in (("one.db", ["a"]), ("two.db", ["a", "a-2"]), ("three.db", ["a"])):
        for name in names:
            with SQLLogger({"from": source}, store=source, trial=name) as log:
                log.on_result({source: 1})
    contents = []
    for number, order in enumerate(itertools.permutations(["one.db", "two.db", "three.db"])):
        with Store.create(f"merged{number}.db") as merged:
            reports = [merged.merge(source) for source in order]
            contents.append(content(merged))
            assert merged.trials()["trial"].tolist() == ["a", "a-3", "a-2", "a-4"]
            assert reports[-1].renamed == [("default", "a", "a-3"), ("default", "a", "a-4")]
    assert contents == contents[:1] * 6


def test_command_reports_names_and_leaves_the_stores_own_trials_theirs():
    for path in ("other.db", "results.db"):
        SQLLogger({"in": path}, store=path, trial="a").close()
    assert "named 'a'; one is kept as 'a-2'" in cli("merge", "other.db").stdout
    assert Store().trial("a").config == {"in": "results.db"}
    assert "being merged into" in cli("merge", "results.db").stderr
    assert cli("merge", "missing.db", "--store", "new.db").returncode == 1 and not os.path.exists("new.db")


@pytest.mark.sqlite_only
@pytest.mark.posix
def test_copy_of_a_live_store_merged_back_leaves_its_trial_running():
    with SQLLogger({}, "runs/a") as log:
        log.on_result({"x": 1}), log.flush(), log.on_result({"x": 2})
        shutil.copytree("runs", "copy")
        assert Store("copy").trial("a").status == "CRASHED"
        store = Store("runs")
        store.merge("copy")
        assert store.trial("a").status == "RUNNING"
        log.on_result({"x": 3}), log.flush()
        Store("copy").merge("runs")
        assert Store("copy").trial("a").status == "RUNNING"
    store.merge("copy")
    assert (store.progress()["x"].tolist(), store.trial("a").status) == ([1, 2, 3], "TERMINATED")
