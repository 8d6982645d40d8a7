"""The public views: their columns, their names, and their query plans."""

import re
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import event

from resultstore import ResultStoreWarning

COLUMNS = {
    "experiments": "experiment num_trials started_at updated_at progress_view trials_view",
    "trials": "experiment trial status started_at updated_at num_results last_step num_failures logdir config archived "
    "parent fork_step",
    "attempts": "experiment trial attempt status ended_by started_at heartbeat_at ended_at resume_from "
    "host pid rank command cwd git_commit git_dirty job_id role",
    "params": "experiment trial key value text type",
    "param_history": "experiment trial key value text type from_step",
    "tags": "experiment trial key value",
    "metrics": "experiment trial attempt seq step logged_at key value text type",
    "summaries": "experiment trial key count last last_step min min_step max max_step mean",
    "keys": "experiment key column_name",
    "errors": "experiment trial attempt step logged_at type message traceback",
    "messages": "experiment trial step logged_at level message",
    "exp_progress": "experiment trial attempt seq step logged_at loss note",
    "exp_trials": "experiment trial status config/lr config/act loss note started_at archived",
}


@pytest.fixture
def filled(log, store):
    log("a", [{"loss": 10.0, "note": "x"}, {"loss": 9.0}], {"lr": 10, "act": "relu"})
    log("b", [{"loss": 2.0}], {"lr": 9, "act": 0.5})
    return store


def test_views_have_their_documented_columns(filled):
    assert {view: " ".join(filled.sql(f"SELECT * FROM {view}")) for view in COLUMNS} == COLUMNS


def test_values_compare_as_numbers_and_views_join(filled):
    query = """SELECT trial, m.value FROM metrics m JOIN params p USING (experiment, trial)
               WHERE p.key = 'lr' AND p.value > 9 AND m.key = 'loss' ORDER BY m.value"""
    assert filled.sql(query).values.tolist() == [["a", 9], ["a", 10]]
    assert filled.sql("SELECT DISTINCT key FROM summaries")["key"].tolist() == ["loss"]
    assert list(map(str, filled.sql('SELECT "config/act" FROM exp_trials ORDER BY trial')["config/act"])) == [
        "relu",
        "0.5",
    ]
    assert re.match(r"20\d\d-\d\d-\d\d \d\d:\d\d:\d\d", str(filled.sql("SELECT logged_at FROM metrics").iloc[0, 0]))


def test_names_that_the_database_cannot_take_get_listed_substitutes(log, store):
    keys = ["loss", "Loss", "STEP", "x" * 70 + "1", "x" * 70 + "2", "", "config/lr"]
    names = ["exp", "EXP", "sqlite_exp", "y" * 70 + "1", "y" * 70 + "2", 'a"; DROP VIEW trials; -- %s']
    for name in names:
        log("a", [{key: number for number, key in enumerate(keys)}], {"lr": 7, "LR": 8}, experiment=name)
    listed = store.experiments().set_index("experiment")
    assert listed["progress_view"].nunique() == len(names)
    for name in names:
        columns = dict(store.sql("SELECT key, column_name FROM keys WHERE experiment = ?", [name]).values)
        for view in listed.loc[name, ["progress_view", "trials_view"]]:
            row = store.sql('SELECT * FROM "{}"'.format(view.replace('"', '""'))).iloc[0]
            assert [row["experiment"], *(row[columns[key]] for key in keys)] == [name, *range(len(keys))]
        assert (row["config/lr"], row[columns["config/LR"]]) == (7, 8)


def test_wide_views_come_unasked_for_fifty_experiments_and_on_request_after(log, store):
    for number in range(51):
        store.add_trial("a", {}, f"e{number}")
    assert store.experiments()["progress_view"].isna().tolist() == [False] * 50 + [True]
    store.create_views("e50")
    log("a", [{"late": 1}], experiment="e50")
    assert store.sql("SELECT late FROM e50_progress")["late"].tolist() == [1]


def scans(path, query, parameters=()):
    with closing(sqlite3.connect(path)) as conn:
        plan = [row[3] for row in conn.execute(f"EXPLAIN QUERY PLAN {query}", parameters)]
    return [step for step in plan if re.search("SCAN|AUTOMATIC|MATERIALIZE", step)], plan


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    "query",
    [
        *(f"SELECT * FROM {view} WHERE trial = 'a'" for view in COLUMNS if view not in ("experiments", "keys")),
        *(
            f"SELECT * FROM {view} WHERE key = 'loss'"
            for view in ("metrics", "summaries", "params", "param_history", "tags")
        ),
        "SELECT * FROM metrics WHERE experiment = 'exp' AND trial = 'a' AND key = 'loss'",
        "SELECT * FROM metrics m JOIN params p USING (experiment, trial) WHERE p.key = 'lr' AND m.key = 'loss'",
        "SELECT * FROM trials JOIN summaries USING (experiment, trial) WHERE key = 'loss'",
    ],
)
def test_filter_on_trial_or_key_uses_an_index(filled, url, query):
    found, plan = scans(url, query)
    assert found == [], plan


@pytest.mark.sqlite_only
def test_picks_and_status_look_results_up_by_step_or_not_at_all(filled, url):
    statements = []
    event.listen(filled.engine, "checkout", lambda driver, *_: driver.set_trace_callback(statements.append))
    for scope in ("last", "best", "avg"):
        filled.best("loss", "min", scope=scope)
    filled.status(), filled.trials()
    steps = [step for sql in list(statements) if sql.startswith("SELECT") for step in scans(url, sql)[1]]
    on_results = [step for step in steps if re.search(r"_rs_row|_rs_aside|^S\w+ r ", step)]
    assert on_results and all("step=?" in step for step in on_results), on_results


def test_users_table_with_a_views_name_stops_no_result_and_check_names_it(logger, store):
    log = logger()
    with store.engine.begin() as conn:
        conn.exec_driver_sql("DROP VIEW exp_progress")
        conn.exec_driver_sql("CREATE TABLE exp_progress AS SELECT 'mine' AS owner")
    with pytest.warns(ResultStoreWarning, match="'exp_progress'.*has its name"):
        log.on_result({"new": 1}), log.close()
    assert store.sql("SELECT new, owner FROM exp_trials, exp_progress").values.tolist() == [[1, "mine"]]
    assert any("has the name of the view 'exp_progress'" in problem for problem in store.check())
    store.delete(experiment="exp")
    assert len(store.sql("SELECT * FROM exp_progress")) == 1


def test_history_shows_a_key_that_was_removed(logger, store):
    with logger("a", {"lr": 1, "warmup": 5}) as log:
        log.on_result({"x": 1})
        log.update_config({"lr": 1})
    found = store.sql("SELECT type, from_step FROM param_history WHERE key = 'warmup' ORDER BY from_step")
    assert found.values.tolist() == [["int", 0], ["removed", 2]]


def test_trials_view_ends_in_start_times_and_tags_which_give_way_to_keys(log, store):
    log("a", [{"archived": 7}], tags={"team": "red"})
    log("b", [])
    store.tag("b", {"late": "yes"})
    found = store.sql('SELECT archived, "tag/team", "tag/late", started_at FROM exp_trials ORDER BY trial')
    assert found.astype(object).fillna(0).values[:, :3].tolist() == [[7, "red", 0], [0, 0, "yes"]]
    assert (
        found["started_at"].tolist() == store.sql("SELECT started_at FROM trials ORDER BY trial")["started_at"].tolist()
    )
