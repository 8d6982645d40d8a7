"""`store.claim` and `store.add_sweep`."""

import pickle
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import update

from resultstore import (
    InvalidValueError,
    LimitError,
    NotFoundError,
    ResultStoreWarning,
    Store,
)
from resultstore.core.statuses import STALE_MICROSECONDS
from resultstore.db.mounts import Mount
from resultstore.storage.models import attempts
from tests.support import ROOT, cli, crash, rows, start_forked, wait_until
from tests.sweeps.queues import cut_off, grid, statuses, sweep_file

WORKER = """
    from resultstore import Store
    store = Store(sys.argv[1])
    while log := store.claim("s"):
        with log:
            print(log.config["n"])
            log.log({"n": log.config["n"]})
"""


def drain(store, train, **options):
    while log := store.claim("s", **options):
        with log:
            train(log)


def test_workers_run_each_config_once(store, url):
    store.add_sweep(grid(n=range(12)))
    workers = [start_forked(WORKER, url) for _ in range(3)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: drain(store, lambda log: log.log({"n": log.config["n"]})), range(2)))
    assert [(worker.communicate()[1], worker.returncode) for worker in workers] == [("", 0)] * 3
    found = store.trials()
    assert sorted(found["n"]) == list(range(12)) and (found["n"] == found["config/n"]).all()
    assert set(found["status"]) == {"TERMINATED"} and len(store.attempts()) == 12 and not store.check()


def test_planned_trials_are_claimed_in_order_unless_archived_or_filtered_out(store, tmp_path):
    for name, lr in zip("abcd", (1, 2, 3, 4), strict=True):
        store.add_trial(name, {"opt": {"lr": lr}}, "s")
    store.archive("a")
    store.set_config("c", {"opt": {"lr": 30}})
    with store.claim(where="opt/lr > 10", folder="runs", tags={"node": "big"}) as log:
        assert (log.trial, log.config, log.logdir) == ("c", {"opt": {"lr": 30}}, tmp_path / "runs/c")
        assert store.trial("c").status == "RUNNING" and log.logdir.is_dir()
    order = []
    drain(store, lambda log: order.append(log.trial))
    assert order == ["b", "d"] and store.trial("c").tags == {"node": "big"}
    with pytest.raises(NotFoundError, match="Closest: 's'"):
        store.claim("ss")


@pytest.mark.parametrize(
    ("rewinds", "given", "curve"),
    [(False, False, [7, 8]), (False, True, [1, 2, 7, 8]), (True, False, [1, 2, 7, 8])],
    ids=["starts over", "gives its steps", "names its checkpoint"],
)
def test_a_trial_whose_worker_died_goes_on_first_as_the_same_trial(store, rewinds, given, curve):
    store.add_sweep(grid(n=[0, 1]))
    dead = store.claim("s")
    for step in (1, 2, 3):
        dead.log({"x": step})
    crash(dead)
    with store.claim("s") as log:
        if rewinds:
            log.rewind(2)
        for step, x in ((3, 7), (4, 8)):
            log.log({"x": x}, step if given else None)
    assert rows(store, "trial_0") == [{"step": step, "x": x} for step, x in enumerate(curve, 1)]
    assert list(store.attempts()["status"]) == ["CRASHED", "TERMINATED"]
    assert statuses(store) == {"trial_0": "TERMINATED", "trial_1": "PENDING"}


def test_a_trial_is_claimed_again_three_times_and_never_after_it_raised(store, logger):
    store.add_sweep(grid(n=[0, 1]))
    logger("by hand", {"n": 9}, experiment="s").close("INTERRUPTED")
    seen = []
    drain(store, lambda log: (seen.append(log.trial), log.close("ERROR" if log.config["n"] else "INTERRUPTED")))
    assert seen == ["trial_0"] * 4 + ["trial_1"]
    assert "Sweep s (grid): 2 of 2 done (2 failed)" in store.status()
    store.set_status("trial_0", "PENDING")
    drain(store, lambda log: (seen.append(log.trial), log.close("INTERRUPTED" if len(seen) < 7 else None)))
    assert seen[5:] == ["trial_0"] * 2 and statuses(store)["trial_0"] == "TERMINATED"


def test_a_worker_that_was_taken_for_dead_does_not_share_the_trial(store, new_url):
    store.add_sweep(grid(n=[0]))
    ghost = store.claim("s")
    ghost.log({"x": 1})
    come_back = cut_off(store, ghost)
    with store.claim("s") as successor:
        successor.log({"x": 10})
        ghost.log({"x": 2})
        ghost.update_config({"n": 5})
        come_back()
        ghost.flush()
        with pytest.warns(ResultStoreWarning, match="taken for dead"), ghost:
            ghost.log({"x": 3})
            pytest.fail("It went on training.")
        assert statuses(store) == {"trial_0": "RUNNING"}
        successor.log({"x": 20})
    with Store.create(new_url()) as copy:
        copy.merge(store)
        for one in (store, copy):
            assert rows(one, "trial_0") == [{"step": 1, "x": 10}, {"step": 2, "x": 20}]
            assert sorted(one.progress(superseded=True)["x"]) == [1, 2, 10, 20]
            assert (one.trial("trial_0").status, one.trial("trial_0").config) == ("TERMINATED", {"n": 0})
            assert list(one.attempts()["ended_by"]) == ["takeover", "close"]
            assert not one.check() and one.claim("s") is None


def test_a_silent_worker_keeps_its_trial_while_its_lock_shows_that_it_lives(store):
    store.add_sweep(grid(n=[0]))
    with store.claim("s") as suspended:
        cut_off(store, suspended)()
        for lock in suspended.recorder.journal._locks.values():
            assert lock.try_acquire()
        assert store.claim("s") is None


def test_a_copy_of_a_claimed_logger_logs_to_its_trial(store):
    store.add_sweep(grid(n=[0]))
    with store.claim("s") as log, pickle.loads(pickle.dumps(log)) as copy:
        copy.log({"x": 1})
    assert rows(store, "trial_0") == [{"step": 1, "x": 1}] and statuses(store) == {"trial_0": "TERMINATED"}


def test_an_edited_grid_adds_only_its_new_configs(store, url):
    assert "Queued 2 new trials." in cli("sweep", sweep_file(grid(lr=[0.1, 0.2], n=[0])), "-s", url).stdout
    with store.claim("s") as log:
        log.add_config({"epochs": 3})
    printed = cli("sweep", sweep_file(grid(n=[0], lr=[0.3, 0.1])), "-s", url).stdout
    assert "Queued 1 new trial. It had 1 config already." in printed and "the configs of 1 waiting trial" in printed
    assert "1 of 3 done, 2 waiting" in printed
    assert dict(store.trials()[["trial", "config/lr"]].values) == {"trial_0": 0.1, "trial_1": 0.2, "trial_2": 0.3}


@pytest.mark.sqlite_only
def test_a_dry_run_lists_what_would_be_queued_and_makes_no_store(tmp_path):
    file = sweep_file({"method": "random", "parameters": {"lr": {"min": 0.0, "max": 1.0}}})
    listed = cli("sweep", file, "--dry-run", "--count", 3, "-f", "csv").stdout.split()
    assert not list(tmp_path.glob("results.db*"))
    for _ in range(2):
        assert cli("sweep", file, "--count", 3).returncode == 0
    with Store() as store:
        assert listed == ["trial,lr", *(f"{a},{b}" for a, b in store.trials("sweep")[["trial", "config/lr"]].values)]


def test_a_random_sweep_with_no_cap_draws_each_config_once_and_ends(store):
    store.add_sweep(grid(a=[1, 2], b="xy") | {"method": "random"})
    assert store.trials().empty and "0 done, no limit" in store.status()
    seen = []
    drain(store, lambda log: seen.append(tuple(log.config.values())))
    assert sorted(seen) == [(1, "x"), (1, "y"), (2, "x"), (2, "y")]
    assert list(store.sql("SELECT text FROM alerts")["text"]) == ["4 of 4 done"]


def test_a_sweep_ends_at_its_target(store):
    store.add_sweep(grid(n=range(5)) | {"metric": {"name": "val.acc", "goal": "maximize", "target": 2}})
    drain(store, lambda log: log.log({"val": {"acc": log.config["n"]}}))
    assert "3 of 5 done, target reached" in store.status()


def test_bayes_learns_from_the_store_up_to_its_cap(store):
    pytest.importorskip("optuna")
    for goal in ("minimize", "maximize"):
        space = {"parameters": {"x": {"min": 0.0, "max": 1.0}}, "metric": {"name": "y", "goal": goal}}
        store.add_sweep({"method": "bayes", **space}, goal, count=16)
        while log := store.claim(goal):
            with log:
                log.log({"y": log.config["x"]})
    assert store.trials("minimize")["y"][10:].median() < 0.25 < 0.75 < store.trials("maximize")["y"][10:].median()
    assert store.status().count("16 of 16 done") == 2


def test_early_stopping_saves_steps_and_keeps_the_best_trial(store):
    pytest.importorskip("optuna")
    stopping = {"early_terminate": {"type": "hyperband", "min_iter": 2, "eta": 3}, "metric": {"name": "loss"}}
    store.add_sweep(grid(n=[2, 3, 1]) | stopping)

    def train(log):
        for step in range(5):
            log.log({"loss": log.config["n"] / (step + 1)})
            if step == 2:
                log.flush()
                wait_until(lambda: log.recorder.stopped) if log.config["n"] == 3 else time.sleep(0.4)

    drain(store, train)
    found = store.trials().fillna({"tag/pruned": "no"})
    assert found[["config/n", "loss", "tag/pruned"]].values.tolist() == [
        [2, 0.4, "no"],
        [3, 1.0, "yes"],
        [1, 0.2, "no"],
    ]
    assert set(found["status"]) == {"TERMINATED"} and "3 of 3 done (1 pruned)" in store.status()
    assert store.errors().empty


@pytest.mark.sqlite_only
def test_a_grid_past_the_limit_is_refused_unless_it_is_capped(store):
    huge = {"name": "s", "method": "grid", "parameters": {key: {"min": 1, "max": 10**6} for key in "abc"}}
    with pytest.raises(LimitError, match=r"limit is 100,000.*--count"):
        store.add_sweep(huge)
    assert store.experiments().empty
    store.add_sweep(huge, count=2)
    assert list(store.trials()["config/c"]) == [1, 2]


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("added", "key"),
    [
        ({"parameters": {"hf_token": {"value": "abcdefgh"}}}, "parameters.hf_token"),
        ({"parameters": {"x": {"values": ["a", "hf_" + "a1B2" * 9]}}}, "parameters.x"),
        ({"parameters": {"token": {"values": ["cls", "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P"]}}}, "parameters.token"),
        ({"command": ["train", "--password", "hunter22"]}, "command"),
    ],
)
def test_a_sweep_with_a_secret_is_refused_and_not_stored(store, added, key):
    with pytest.raises(InvalidValueError, match=f"{key} holds a secret"):
        store.add_sweep(grid(n=[0]) | added)
    assert store.experiments().empty


@pytest.mark.sqlite_only
def test_claims_are_refused_where_locks_do_not_reach_between_nodes(store, monkeypatch):
    store.add_sweep(grid(n=[0]))
    monkeypatch.setattr(type(store._open.database), "mount", Mount.NETWORK_WITH_LOCAL_LOCKS)
    with pytest.raises(InvalidValueError, match="--index N"):
        store.claim("s")


def test_a_sweep_follows_a_rename_and_a_backup(store):
    store.add_sweep(grid(n=[0, 1]))
    store.add_alert_rule("n > 0", "s")
    store.rename_experiment("s", "t")
    store.claim("t").close()
    with Store(store.backup("copy.db", "t")) as copy:
        assert "Sweep t (grid): 1 of 2 done, 1 waiting" in copy.status()
        assert copy.alert_rules().values.tolist() == [["t", "n > 0"]]
    assert "Sweep t (grid): 1 of 2 done" in cli("watch", "--once", "-s", "copy.db").stdout
    assert store.delete(experiment="t") == 2 and store.alert_rules().empty


def test_a_sweeps_trials_are_as_if_each_were_added_and_tagged_by_hand(store, new_url):
    configs = [{"a": a, "b": {"c": None}} for a in (1, 0.5, "x", [1, 2])]
    space = {"a": {"values": [one["a"] for one in configs]}, "b": {"parameters": {"c": {"value": None}}}}
    with Store.create(new_url()) as by_hand:
        for one in (store, by_hand):
            one.add_trial("trial_1", {"other": 1}, "s")
        store.add_sweep({"method": "grid", "parameters": space, "metric": {"name": "y", "goal": "max"}}, "s")
        for number, config in zip((0, 2, 3, 4), configs, strict=True):
            by_hand.add_trial(f"trial_{number}", config, "s")
            by_hand.tag(f"trial_{number}", {"objective": "y:max"})
        for view in ("trials", "s_trials", "params", "param_history", "tags", "keys", "attempts"):
            ours, theirs = (one.sql(f"SELECT * FROM {view} ORDER BY 1, 2, 3") for one in (store, by_hand))
            assert ours.filter(regex="(?<!_at)$").equals(theirs.filter(regex="(?<!_at)$")), view
    assert not store.check()


def test_a_cap_counts_the_sweeps_own_trials_whatever_names_are_taken(store):
    for number in range(3):
        store.add_trial(f"trial_{number}", {"other": number}, "s")
    store.rename("trial_2", "renamed")
    space = {"method": "random", "parameters": {"x": {"min": 0.0, "max": 1.0}, "y": {"value": float("nan")}}}
    for count in (2, 3):
        store.add_sweep(space, "s", count=count)
    assert list(statuses(store)) == ["renamed", *(f"trial_{number}" for number in (0, 1, 3, 4, 5))]


def test_an_idle_helper_of_a_worker_that_was_taken_over_is_fenced_too(store):
    store.add_sweep(grid(n=[0]))
    dead = store.claim("s")
    copied = pickle.dumps(dead)
    pickle.loads(copied).log({"x": 1}, 1)
    dead.flush()
    crash(dead)
    with store.claim("s") as successor, pickle.loads(copied) as helper:
        successor.log({"x": 10}, 1)
        helper.log({"x": 2}, 2)
    assert rows(store, "trial_0") == [{"step": 1, "x": 10}] and statuses(store) == {"trial_0": "TERMINATED"}


def test_a_worker_whose_clock_is_slow_keeps_its_trial(store):
    store.add_sweep(grid(n=[0]))
    with store.claim("s") as slow:
        come_back = cut_off(store, slow)
        with store._open.database.write(30) as conn:
            conn.execute(update(attempts).values(skew=STALE_MICROSECONDS))
        assert store.claim("s") is None and "crash" not in set(store.alerts()["kind"])
        come_back()


def test_an_edited_sweep_takes_a_new_goal_and_knows_a_former_default(store):
    store.add_sweep(grid(lr=[1, 2]) | {"metric": {"name": "y", "goal": "min"}})
    with store.claim("s") as log:
        log.add_config({"batch": 2, "epochs": 9})
    store.add_sweep(grid(lr=[1], batch=[2, 4]) | {"metric": {"name": "y", "goal": "max"}})
    found = store.trials().fillna({"config/batch": 0})[["config/lr", "config/batch", "tag/objective"]]
    assert sorted(found.values.tolist()) == [[1, 2, "y:max"], [1, 4, "y:max"], [2, 0, "y:max"]]


@pytest.mark.sqlite_only
def test_a_random_sweep_keeps_its_cap_when_it_is_given_again(store):
    for count in (2, None):
        store.add_sweep(grid(n=range(9)) | {"method": "random"}, count=count)
    assert "0 of 2 done" in store.status()


@pytest.mark.sqlite_only
def test_a_claim_upgrades_a_store_of_the_previous_release():
    shutil.copy(ROOT / "tests/frozen/store-0002.db", "results.db")
    with Store() as store:
        name = store.experiments()["experiment"][0]
        waiting = list(store.trials(name, where="status = 'PENDING'")["trial"])
        assert [log.trial for log in iter(lambda: store.claim(name), None) if not log.close()] == waiting
        assert "kind" in store.sql("SELECT * FROM alerts")


def test_trial_has_started_when_it_was_claimed_and_not_when_it_was_queued(store):
    store.add_sweep(grid(n=[1]))
    with store.claim("s") as log:
        log.log({"n": 1}), log.flush()
        starts = store.sql("SELECT t.started_at AS trial, a.started_at AS attempt FROM trials t, attempts a")
    assert starts["trial"].tolist() == starts["attempt"].tolist()
