"""Trials, progress, filters, late results and tags."""

import math

import numpy as np
import pandas as pd
import pytest

from resultstore import CorruptStoreError, ResultStoreError, Store


@pytest.fixture
def sweep(log, store):
    log("a", [{"loss": 0.9, "n": 1}, {"loss": 0.2, "n": 2}], {"lr": 0.1, "net": {"act": "relu", "bias": True}})
    log("b", [{"loss": 0.5}], {"lr": 0.01, "net": {"act": "tanh", "bias": False}})
    log("a", [{"other": 1, "loss": 0.1}], {"lr": 0.1}, experiment="second")
    return store


def test_key_first_logged_late_gets_a_column(log, store):
    log("a", [{"train": 1.0}, {"train": 2.0, "val": 0.5}, {"train": 3.0}, {"train": 4.0, "val": 0.7}])
    expected = pd.DataFrame({"train": [1.0, 2, 3, 4], "val": [None, 0.5, None, 0.7]})
    pd.testing.assert_frame_equal(store.progress(metrics=["train", "val"]).iloc[:, 5:], expected)
    pd.testing.assert_frame_equal(store.sql("SELECT train, val FROM exp_progress ORDER BY seq"), expected)
    assert store.progress(metrics="val")["step"].tolist() == [2, 4]
    assert store.trials()["val"].tolist() == [0.7]


def test_columns_keep_their_types(log, store):
    log("a", [{"i": 1, "gap": 2, "b": True, "s": "x"}, {"i": 2, "b": False}])
    log("b", [{"i": 0.5}])
    frame = store.progress("a")
    assert frame.dtypes[["step", "logged_at", "i", "gap", "b"]].astype(str).tolist() == [
        "int64",
        "datetime64[us, UTC]",
        "int64",
        "Int64",
        "bool",
    ]
    assert abs(frame["logged_at"][0] - pd.Timestamp.now("UTC")) < pd.Timedelta(hours=1)
    assert store.progress()["i"].tolist() == [1, 2, 0.5]
    assert list(store.progress("b"))[5:] == ["i"]


def test_trials_has_configs_tags_and_last_values(sweep):
    sweep.tag("b", {"note": "keep", "gone": "x"})
    sweep.tag("b", {"gone": None})
    frame = sweep.trials("exp")
    assert list(frame) == [
        *("experiment", "trial", "status", "started_at", "updated_at"),
        *("config/lr", "config/net/act", "config/net/bias", "tag/note", "loss", "n", "diverged"),
    ]
    assert frame["loss"].tolist() == [0.2, 0.5]
    assert sweep.trials(["second", "exp"])["loss"].tolist() == [0.2, 0.5, 0.1]
    assert sweep.sql("SELECT trial, key, value FROM tags").values.tolist() == [["b", "note", "keep"]]
    assert sweep.trial("b").evaluated_params == {"lr": 0.01, "net/act": "tanh", "net/bias": False}
    assert sweep.experiments()[["experiment", "num_trials"]].values.tolist() == [["exp", 2], ["second", 1]]


@pytest.mark.parametrize(
    ("where", "losses"),
    [
        ({"config/lr": 0.1}, [0.2, 0.1]),
        ({"config": {"net": {"act": "tanh"}}, "status": "TERMINATED"}, [0.5]),
        ({"config/net/bias": np.bool_(True)}, [0.2]),
        ({"config/net/act": None}, [0.1]),
        ({"tag/note": "it's"}, [0.5]),
        ({"trial": "nobody"}, []),
        ("loss < 0.3 AND experiment = 'exp' -- a comment", [0.2]),
        ('"config/lr" BETWEEN 0.001 AND 0.05', [0.5]),
        ('"config/net/act" LIKE \'re%\' OR "tag/note" IS NOT NULL', [0.2, 0.5]),
        ('NOT "config/net/bias"', [0.5]),
        ("trial IN (SELECT trial FROM params WHERE text = 'tanh')", [0.5]),
        ("started_at > '2020-01-01'", [0.2, 0.5, 0.1]),
    ],
    ids=str,
)
def test_where_chooses_trials(sweep, where, losses):
    sweep.tag("b", {"note": "it's"})
    assert sweep.trials(where=where).get("loss", pd.Series()).tolist() == losses
    assert sweep.top("loss", "min", where=where)["loss"].tolist() == sorted(losses)
    assert len(sweep.progress(where=where).drop_duplicates(["experiment", "trial"])) == len(losses)


def test_where_tells_keys_apart_by_case(log, store):
    log("a", [{"Loss": 1, "loss": 2, "Status": 3}])
    assert len(store.trials(where='"Loss" = 1 AND "loss" = 2 AND "Status" = 3')) == 1


def test_late_result_leaves_status_and_config(logger, store):
    with pytest.raises(RuntimeError), logger("a", {"lr": 1}) as log:
        log.on_result({"loss": 1.0}, 7)
        raise RuntimeError
    store.add_result("a", {"test": {"acc": 0.9}, "config": {"lr": 2}})
    store.add_result("a", {"test": {"acc": 0.1}}, step=3)
    best = store.best("test/acc", "max")
    assert (best.status, best.config, best.step, best.result) == ("ERROR", {"lr": 1}, 7, {"loss": 1.0, "test/acc": 0.9})
    assert store.progress()[["attempt", "step"]].values.tolist() == [[1, 7], [1, 7], [1, 3]]
    assert len(store.attempts()) == 1


def test_empty_store_and_empty_trial_read_as_empty(log, store):
    for frame in (store.trials(), store.progress(), store.experiments(), store.errors(), store.attempts()):
        assert frame.empty and "experiment" in frame
    assert "Number of trials: 0" in store.status()
    log("a", [])
    assert store.progress("a").empty and list(store.results("a")) == []


@pytest.mark.parametrize("metrics", [None, ["x"], ["rare", "x"]], ids=str)
def test_max_points_keeps_ends_and_spikes(log, store, metrics):
    spikes = {333: 50.0, 334: -50.0, 700: 9.0}
    padding = dict.fromkeys(map(str, range(32)), "text")
    results = [{"x": spikes.get(i, math.sin(i)), **({"rare": i} if i % 100 == 0 else {})} for i in range(1000)]
    log("short", [{"x": 0.0, **padding}] * 5)
    log("long", results)
    frame = store.progress(metrics=metrics, max_points=40)
    long = frame[frame["trial"] == "long"]
    assert len(frame) - len(long) == 5 and 20 <= len(long) <= 40
    assert {1, 334, 335, 701, 1000} <= set(long["step"])
    assert long["x"].tolist() == [results[step - 1]["x"] for step in long["step"]]


@pytest.mark.parametrize(
    ("call", "kind", "named"),
    [
        (lambda s: s.best("los", "min"), KeyError, "No metric 'los'.*Closest: 'loss'"),
        (lambda s: s.progress(metrics=["los"]), KeyError, "Closest: 'loss'"),
        (lambda s: s.status(metrics=["los"]), KeyError, "Closest: 'loss'"),
        (lambda s: s.progress("bb"), KeyError, "No trial 'bb'.*'b'"),
        (lambda s: s.results("bb"), KeyError, "No trial"),
        (lambda s: s.add_result("bb", {"x": 1}), KeyError, "No trial"),
        (lambda s: s.trials("ex"), KeyError, "No experiment 'ex'.*'exp'"),
        (lambda s: s.trial("a"), ValueError, "'exp', 'second'"),
        (lambda s: s.best("loss", "lowest"), ValueError, "'min' or 'max'"),
        (lambda s: s.best("loss", "min", scope="last-0-avg"), ValueError, "scope must be"),
        (lambda s: s.best("loss", "min", max_step=0), ValueError, "up to step 0"),
        (lambda s: s.top("loss", "min", -1), ValueError, "n must be"),
        (lambda s: s.progress(max_points=1), ValueError, "max_points"),
        (lambda s: s.trials(where={"lrr": 1}), KeyError, "Closest: 'lr'"),
        (lambda s: s.trials(where='"config/lrr" > 0'), ValueError, "Closest: 'config/lr'"),
        (lambda s: s.trials(where="loss >"), ValueError, "syntax"),
        (lambda s: s.trials(where=3), TypeError, "where must be"),
        (lambda s: s.add_result("b", [1]), TypeError, "mapping"),
        (lambda s: s.tag("b", "keep"), TypeError, "dict"),
        (lambda s: s.sql('SELECT "los" FROM exp_progress'), ValueError, "los"),
        (lambda s: s.sql("SELEC 1"), ValueError, "syntax"),
        (lambda s: s.sql("SELECT :a", {"b": 1}), ValueError, "refused"),
        (lambda s: s.sql("DELETE FROM _rs_row"), ValueError, "read-only"),
        (lambda s: s.sql("DROP VIEW trials"), ValueError, "read-only"),
        (lambda s: s.sql("COMMIT; DELETE FROM _rs_row"), ValueError, "read-only|refused"),
    ],
)
def test_bad_question_is_named_and_changes_nothing(sweep, call, kind, named):
    before = sweep.progress()
    with pytest.raises(kind, match=named) as raised:
        call(sweep)
    assert isinstance(raised.value, ResultStoreError)
    pd.testing.assert_frame_equal(sweep.progress(), before)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("query", ["ATTACH 'made.db' AS other", "VACUUM INTO 'made.db'", "PRAGMA user_version = 3"])
def test_sql_writes_no_file_and_sets_nothing(sweep, tmp_path, query):
    with pytest.raises(ResultStoreError):
        sweep.sql(query)
    assert not (tmp_path / "made.db").exists()
    assert sweep.sql("PRAGMA user_version").values.tolist() == [[0]]
    assert sweep.sql("SELECT count(*) FROM trials, json_each(config)").values.tolist() == [[5]]


def test_sql_takes_both_kinds_of_parameter(sweep):
    query = "SELECT count(*) AS n FROM trials WHERE experiment LIKE 'e%' AND ':x?' <> '' AND trial = "
    assert sweep.sql(query + ":name", {"name": "a"})["n"][0] == sweep.sql(query + "?", ["a"])["n"][0] == 1


def test_opening_never_creates_a_store(url, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"No store at.*Store\.create"):
        Store(url)
    assert list(tmp_path.iterdir()) == []


def test_reprs_say_what_matters_and_stay_short(log, store):
    log("a", [{"loss": 0.5}], {f"setting{n}": n for n in range(100)})
    trial, best = repr(store.trial("a")), repr(store.best("loss", "min"))
    assert trial.startswith("Trial(name='a', experiment='exp', status='TERMINATED'") and "{'loss': 0.5}" in trial
    assert best.startswith("Best(experiment='exp', trial='a', value=0.5, step=1")
    assert all("'setting0': 0" in text and "92 more" in text and len(text) < 300 for text in (trial, best))


def test_max_points_keeps_text_that_is_seldom_logged(log, store):
    log("a", [{"loss": math.sin(i), **({"sample": f"text {i}"} if i % 100 == 50 else {})} for i in range(1000)])
    assert store.progress(metrics="sample", max_points=20)["step"].tolist() == list(range(51, 1000, 100))
    assert store.progress(metrics="sample", max_points=6)["step"].iloc[[0, -1]].tolist() == [51, 951]
    both = store.progress(metrics=["loss", "sample"], max_points=50)
    assert len(both) <= 50 and both["sample"].count() == 10


@pytest.mark.parametrize(
    "name", ["malformed", "unlocked", "locked", '"disk I/O error"', '"read-only"', '"not a database"']
)
def test_unknown_name_is_never_taken_for_a_fault_of_the_store(sweep, name):
    with pytest.raises(ValueError, match="No column"):
        sweep.trials(where=f"{name} > 0")
    for query in (f"SELECT {name} FROM trials", f"SELECT * FROM {name}", f"SELECT {name}(1)"):
        with pytest.raises(ValueError, match="refused the SQL"):
            sweep.sql(query)


def test_unknown_view_or_function_lists_what_there_is(sweep):
    with pytest.raises(ValueError, match=r"The views are experiments, trials, .*exp_progress"):
        sweep.sql("SELECT * FROM runs")
    with pytest.raises(ValueError, match=r"The functions are.*stddev") as raised:
        sweep.sql("SELECT mode_of(last) FROM summaries")
    assert "quotes" not in str(raised.value)


def test_sql_has_stddev_and_median(sweep):
    losses = pd.Series([0.9, 0.2, 0.5])
    found = sweep.sql("SELECT stddev(loss) a, MEDIAN (abs(loss)) b, median(n) c, 'median(' d FROM exp_progress")
    assert found.iloc[0].tolist() == pytest.approx([losses.std(), losses.median(), 1.5, "median("])
    assert sweep.sql("SELECT stddev(loss) a, median(n) b FROM exp_progress WHERE trial = 'b'").isna().all(axis=None)
    with pytest.raises(ValueError, match="of numbers"):
        sweep.sql("SELECT stddev(trial) FROM trials")


@pytest.mark.sqlite_only
def test_damage_that_a_query_meets_is_still_called_damage(sweep):
    page = sweep.sql("SELECT rootpage FROM sqlite_master WHERE name = '_rs_param'")["rootpage"][0]
    size = sweep.sql("PRAGMA page_size").iloc[0, 0]
    copy = sweep.backup("copy.db")
    with open(copy, "r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    with Store(copy) as damaged, pytest.raises(CorruptStoreError):
        damaged.sql("SELECT * FROM params")
