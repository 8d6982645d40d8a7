"""The list of trials as the server filters, sorts and groups it, and changes to the selected ones."""

import json
import math
import random
import threading

import httpx
import pandas as pd
import pytest

from resultstore import Store
from resultstore.admin import housekeeping
from resultstore.dashboard.arguments import ListRows, View
from resultstore.dashboard.backend import Backend, as_json
from resultstore.dashboard.routes import listing
from tests.dashboard.browsing import ids
from tests.studies import fill, trial
from tests.support import wait_until

EVERY = 10**9


def ask(api, route, **asked):
    return api.post(f"../page/{route}", json=asked).raise_for_status().json()


def names(api, **asked):
    return [row["name"] for row in ask(api, "rows", count=1000, **asked)["rows"]]


def made(api, route="change", **asked):
    progress = ask(api, route, **asked)
    while not progress["ended"]:
        progress = ask(api, "progress", id=progress["id"])
    return progress


@pytest.fixture
def mixed(logger):
    """Few values for each key, of every kind, so that most trials are alike to a condition."""
    pick = random.Random(0).choice
    for number in range(40):
        config = {"lr": pick([0.1, 0.5, 1, 2.0, 2**60]), "flag": pick([True, False, 1, None]), "seed": number % 3}
        config |= pick([{}, {"opt": "sgd"}, {"opt": "Adam"}, {"opt": [1, 2]}, {"opt": 3}])
        with logger(f"t{number}", config, tags=pick([{}, {"keep": "1"}, {"keep": "x"}])) as one:
            one.on_result({"loss": pick([0.25, 0.5, 3, math.nan, math.inf]), **pick([{}, {"acc": number / 40}])})


def test_filter_on_held_trials_chooses_what_the_store_does(store, mixed, api):
    terms = ["lr < 1", "lr <= 1", "lr = 2", f"lr = {2**60}", "lr between 0.5 and 1", "flag = true", "flag = 1"]
    terms += ["opt = 'sgd'", "opt in ('Adam', 3)", "opt != 3", "loss > 0.25", "acc >= 0.5", "acc is null", "diverged"]
    terms += ["keep = 1", "search('adam')", "search('0.5')", "trial like 't1%'", "loss < acc", "status = TERMINATED"]
    rng = random.Random(1)
    for where in terms + [
        f"{rng.choice(['', 'not '])}({a} {rng.choice(['and', 'or'])} {rng.choice(terms)})" for a in terms
    ]:
        assert sorted(names(api, where=f"({where})")) == sorted(store.trials(where=where)["trial"]), where


def test_rows_are_sorted_as_pandas_sorts_them_and_come_a_stretch_at_a_time(store, mixed, api):
    frame = store.trials().set_index("trial").loc[names(api)]
    for descending in (False, True):
        for id, column in {"result/acc:last": "acc", "config/lr": "config/lr"}.items():
            wanted = frame[column].astype(float).sort_values(ascending=not descending, kind="stable").index.tolist()
            assert names(api, sort=id, descending=descending) == wanted
            some = ask(api, "rows", sort=id, descending=descending, first=20, count=5)
            assert ([row["name"] for row in some["rows"]], some["count"]) == (wanted[20:25], 40)
    assert names(api, sort="trial/name") == [f"t{number}" for number in range(40)]
    by_loss = ask(api, "rows", sort="result/loss:last", descending=True, exactly=["result/loss:last"])["rows"]
    assert list(dict.fromkeys(row["cells"][0] for row in by_loss)) == ["Infinity", 3, 0.5, 0.25, "NaN"]


def test_groups_have_the_means_of_top_and_fold(store, sweep, api):
    asked = {"group": ["seeds"], "scope": "best", "exactly": ["result/val/loss:best", "config/lr", "config/seed"]}
    top = store.top("val/loss", "min", None, scope="best", over="seed")
    groups = ask(api, "rows", **asked, folded=True)["rows"]
    assert [row["cells"][0] for row in groups] == pytest.approx(top["mean"].tolist())
    assert [row["cells"][1:] for row in groups] == [[lr, None] for lr in top["config/lr"]]
    opened = names(api, **asked, folded=True, toggled=[groups[0]["id"]])
    assert opened[:5] == ["lr=0.01, depth=2", "lr0.01-d2-s0", "lr0.01-d2-s1", "lr0.01-d2-s2", groups[1]["name"]]
    assert ask(api, "members", group=["seeds"], folded=True, scope="best", ends=[groups[0]["id"]]) == [
        ids(api)[name] for name in opened[1:4]
    ]


def test_brushes_narrow_the_list_and_what_is_compared_and_a_broken_one_is_ignored(sweep, api):
    brushes = [json.dumps(["config/lr", "levels", 0.1, 1]), json.dumps(["config/depth", "range", 5, 99]), '["cut', "3"]
    assert {name[:-3] for name in names(api, brushes=brushes)} == {"lr0.1-d10", "lr1-d10"}
    assert api.post("seeds", json={"brushes": brushes}).json()["config"] == ["lr=0.1", "lr=1"]
    assert [row["listed"] for row in ask(api, "points", brushes=brushes)["rows"]].count(True) == 6


def test_held_list_is_the_list_that_a_new_server_reads(store, sweep, log, logger):
    def answers(backend):
        views = [
            {},
            {"group": ("seeds",)},
            {"where": "lr < 1 and val/loss < 3"},
            {"where": "faces", "sort": "trial/name"},
        ]
        return [
            as_json([listing.listing(backend, View(**one)), listing.rows(backend, ListRows(**one))]) for one in views
        ]

    held, config = Backend(store._open, False, lambda: None), {"lr": 5, "depth": 2, "seed": 0, "data": "digits"}
    running = logger("running", config)
    for change in [
        lambda: (running.on_result({"val/loss": 0.1}), running.flush()),
        lambda: (running.on_result({"val/loss": math.nan}), running.close()),
        lambda: store.rename("running", "faces"),
        lambda: store.set_config("faces", {"lr": 0.5}),
        lambda: log("other-data", [{"val/loss": 1}], config | {"data": "faces"}),
        lambda: log("other-key", [{"time": 1}], config),
        lambda: store.tag("faces", {"keep": ""}),
        lambda: store.tag("other-key", {"keep": "faces"}),
        lambda: store.tag("faces", {"objective": "test/acc:max"}),
        lambda: store.tag("faces", {"objective": "test/acc:min"}),
        lambda: store.tag("other-key", {"objective": "val/loss:max", "keep": "too"}),
        lambda: store.tag("other-data", {"objective": "val/loss:max"}),
        lambda: log("fork", [{"val/loss": 1}], config, fork_from=("other-data", 1)),
        lambda: store.archive("faces"),
        lambda: store.delete("fork"),
    ]:
        before = answers(held)
        with held.changing():
            change()
        assert before != answers(held) == answers(Backend(store._open, False, lambda: None))


def test_default_columns_leave_out_bookkeeping_and_where_a_run_wrote(log, api):
    for number in range(2):
        results = [{"pid": 1, "time_total_s": 2, "samples_per_second": 3, "loss": number, "step_size": 4}]
        log(f"t{number}", results, {"output_dir": f"/out/{number}", "lr": number, "data": "x"})
    shown = [field["name"] for field in ask(api, "rows")["columns"] if field["kind"] != "trial"]
    assert shown == ["loss", "lr", "samples_per_second", "step_size"]
    assert sorted(ask(api, "listing")["catalog"]["bookkeeping"]) == ["pid", "time_total_s"]


def test_selection_is_tagged_archived_and_moved_and_each_is_undone(store, log, api):
    for name, tags in {"a": {"keep": "old"}, "b": {}, "c": {}}.items():
        log(name, [{"loss": 1}], tags=tags)
    before, uids = store.trials().drop(columns="updated_at"), ids(api)
    for change, column, wanted in [
        ({"tags": {"keep": "new"}}, "tag/keep", ["new", "new"]),
        ({"archive": True}, "archived", [True, True]),
        ({"move_to": "other"}, "experiment", ["other", "other"]),
    ]:
        done = made(api, all_up_to=EVERY, selected=[uids["c"]], **change)
        assert (done["done"], done["problem"]) == (2, "")
        changed = store.trials()[column].tolist()
        assert changed[:2] == wanted and changed[2] != wanted[0]
        assert made(api, "undo", id=done["id"])["done"] == 2
        pd.testing.assert_frame_equal(store.trials().drop(columns="updated_at"), before)
    made(api, "undo", id=made(api, only=uids["a"], name="renamed", tags={"keep": None})["id"])
    assert store.trial("a").tags == {"keep": "old"}


def test_trial_that_starts_after_all_were_selected_is_not_changed(store, log, api):
    log("a", [{"loss": 1}])
    newest = ask(api, "listing")["newest"]
    log("b", [{"loss": 1}])
    wait_until(lambda: ask(api, "listing")["total"] == 2)
    made(api, all_up_to=newest, archive=True)
    assert store.trials()["archived"].tolist() == [True, False]


def test_move_that_would_give_two_trials_one_name_changes_nothing(store, log, api):
    log("a", [{"loss": 1}]), log("b", [{"loss": 2}]), log("b", [{"loss": 1}], experiment="other")
    refusal = api.post("../page/change", json={"experiment": ["exp"], "all_up_to": EVERY, "move_to": "other"})
    assert "would have two trials 'b', so nothing changed" in refusal.json()["error"]
    assert store.trials("exp")["trial"].tolist() == ["a", "b"]


def test_long_change_tells_its_progress_and_is_undone_from_where_it_has_got_to(store, api, monkeypatch):
    fill(store, [trial(f"t{number}", "x", 0, [{"loss": number}]) for number in range(30)])
    edit, go_on = housekeeping.edit, threading.Event()
    monkeypatch.setattr(housekeeping, "edit", lambda *given: (len(given[1]) == 1 or go_on.wait(30)) and edit(*given))
    id = ask(api, "change", all_up_to=EVERY, archive=True)["id"]
    wait_until(lambda: ask(api, "progress", id=id)["done"])
    assert not (progress := ask(api, "progress", id=id))["ended"] and progress["done"] < progress["total"] == 30
    go_on.set()
    made(api, "undo", id=id)
    assert "archived" not in store.trials()


def test_read_only_dashboard_refuses_a_change(url, log):
    log("a", [{"loss": 1}])
    with Store(url) as store, store.ui(0, read_only=True) as served:
        address = served.url.replace("/?", "/api/page/change?")
        assert httpx.post(address, json={"all_up_to": EVERY, "archive": True}, trust_env=False).status_code == 403
        assert "archived" not in store.trials()


def test_undo_leaves_what_was_changed_again_or_deleted(store, log, api):
    for name in "abcd":
        log(name, [{"loss": 1}])
    done = made(api, all_up_to=EVERY, tags={"note": "page", "keep": "1"})
    store.note("b", "later"), store.delete("c")
    undone = made(api, "undo", id=done["id"])
    assert (undone["done"], undone["kept"], undone["problem"]) == (4, 2, "")
    assert [store.trial(name).tags for name in "abd"] == [{}, {"note": "later"}, {}]


def test_undo_brings_back_an_emptied_experiments_rules_and_a_tag_as_it_was_stored(store, log, api, monkeypatch):
    log("a", [{"loss": 1}]), log("b", [{"loss": 1}])
    store.add_alert_rule("loss > 100", "exp")
    store.tag("a", {"where": "plain-text-1"})
    rules = store.alert_rules()
    monkeypatch.setenv("DB_PASSWORD", "plain-text-1")
    made(api, "undo", id=made(api, all_up_to=EVERY, move_to="new", tags={"where": None})["id"])
    pd.testing.assert_frame_equal(store.alert_rules(), rules)
    assert store.trial("a").tags == {"where": "plain-text-1"}


def test_password_of_a_url_is_masked_where_another_key_repeats_it(store, log, api):
    for name in "ab":
        log(name, [{"loss": 1}], {"cmd": f"{name} HERE", "db": "postgres://u/HERE@h/db"})
    with store._open.writable.write(5) as conn:
        conn.exec_driver_sql("UPDATE _rs_param SET text = replace(replace(text, 'u/', 'u:'), 'HERE', 'hunter2XYZ9')")
    assert names(api, group=["config/cmd"], folded=True) == ["cmd=a ***", "cmd=b ***"]
    assert "hunter2" not in json.dumps([ask(api, "rows"), ask(api, "offers", where="cmd = ")])


def test_groups_that_are_written_alike_have_labels_of_their_own_by_which_their_trials_are_found(log, api):
    for name, value in {"a": 1, "b": "1", "c": 2, "d": 1}.items():
        log(name, [{"loss": ord(name)}], {"x": value})
    uids, view = ids(api), {"group": ["config/x"], "sort": "trial/name"}
    assert names(api, **view) == ["x=1", "a", "d", "x=1 (2)", "b", "x=2", "c"]
    for ends, wanted in [(["x=1 (2)"], "b"), (["x=2", uids["d"]], "dbc"), (["gone"], ""), ([], "adbc")]:
        assert ask(api, "members", ends=ends, **view) == [uids[name] for name in wanted]


def test_selected_trials_that_are_not_listed_are_counted(log, api):
    log("a", [{"loss": 1}]), log("b", [{"loss": 2}])
    found = ask(api, "listing", selected=[ids(api)["a"]], where="loss > 1")
    assert (found["listed"], found["selected"], found["unlisted"]) == (1, 1, 1)


def test_brush_on_a_column_that_the_list_lacks_matches_nothing_and_says_so(sweep, api):
    found = ask(api, "listing", brushes=[json.dumps(["result/val/loss:best", "range", 0, 1]), "[" * 5000], scope="")
    assert found["listed"] == 0 and "no column 'result/val/loss:best'" in found["problem"]


def test_search_for_diverged_knows_the_objectives_of_other_trials(store, log, api):
    for number in range(8):
        log(
            f"t{number}",
            [{"loss": 1, "m": math.nan if number == 2 else 1}],
            tags={"objective": "m:min"} if number == 7 else {},
        )
    assert names(api, where="search('diverged')", metric="loss") == ["t2"]
