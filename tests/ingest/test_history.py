"""What later jobs do to a trial: evaluations, reruns, restarts and corrections."""

import copy

import pytest

from resultstore import File, InvalidValueError, ResultStoreWarning, SQLLogger, Store
from tests.support import crash, drawn


def curve(store, trial="a", key="loss", **options):
    return store.progress(trial, metrics=key, **options)[["step", key]].values.tolist()


def statuses(store):
    return dict(store.trials()[["trial", "status"]].values)


def train(log, steps, value=1.0):
    for step in steps:
        log.on_result({"loss": value, "lr": 0.1}, step)
    return log


@pytest.fixture(params=["online", "offline"])
def job(request, url, store):
    """Opens a logger. Offline, `job.arrive()` brings the journals in."""

    def open(trial="a", config=None, **options):
        return SQLLogger(config, store=url, experiment="exp", trial=trial, offline=is_offline, **options)

    is_offline = request.param == "offline"
    open.arrive = lambda: Store.sync(url)
    yield open
    assert store.check() == []


@pytest.mark.parametrize("steps", [[None] * 3, [1, 2, 3]])
def test_sweep_that_is_run_twice_makes_twice_the_trials(job, store, steps):
    for value in (1.0, 2.0):
        for name in "ab":
            train(job(name, {"name": name}), steps, value).close()
    job.arrive()
    assert statuses(store) == dict.fromkeys(["a", "b", "a-2", "b-2"], "TERMINATED")
    assert (curve(store), curve(store, "a-2")) == ([[1, 1], [2, 1], [3, 1]], [[1, 2], [2, 2], [3, 2]])
    assert store.trial("b-2").config == {"name": "b"}


def test_rerun_takes_all_that_it_has_logged_and_leaves_the_finished_trial_as_it_was(logger, store, tmp_path):
    first = train(logger(config={"lr": 1}, tags={"by": "first"}), [1, 2])
    first.on_result({"size": 5}, 0), first.close()
    before = store.trials(), store.progress(superseded=True), store.sql("SELECT * FROM param_history")
    (tmp_path / "notes.txt").write_text("second")
    with logger(config={"lr": 1}, tags={"by": "second", "new": ""}) as log:
        log.add_config({"seed": 2})
        log.on_result({"size": 6, "notes": File("notes.txt", copy=True)}, 0)
        log.on_message("started"), log.on_error("a warning")
        log.flush()
        assert log.trial == "a"
        train(log, [1], 2.0).flush()
        assert log.trial == "a-2"
        train(log, [2], 2.0)
    only_a = "trial == 'a'"
    assert store.trials(where=only_a)[before[0].columns].equals(before[0])
    assert store.progress("a", superseded=True)[before[1].columns].equals(before[1])
    assert store.sql("SELECT * FROM param_history WHERE trial = 'a'").equals(before[2])
    rerun = store.trial("a-2")
    assert (rerun.config, rerun.tags, rerun.num_failures) == ({"lr": 1, "seed": 2}, {"by": "second", "new": ""}, 1)
    assert (rerun.last_result["notes"].read(), rerun.last_result["size"]) == (b"second", 6)
    assert (curve(store, "a-2"), store.messages()["trial"].tolist()) == ([[1, 2], [2, 2]], ["a-2"])
    assert store.check() == []


def test_training_from_a_later_step_goes_on_in_a_finished_trial(job, store):
    train(job(), [1, 2]).close()
    train(job(), [3], 2.0).close("ERROR")
    job.arrive()
    assert (statuses(store), curve(store)) == ({"a": "ERROR"}, [[1, 1], [2, 1], [3, 2]])


@pytest.mark.parametrize(("trained", "evaluated"), [("ERROR", "TERMINATED"), ("TERMINATED", "ERROR")])
def test_evaluation_leaves_the_status_of_the_training(job, store, trained, evaluated):
    train(job(), [1, 2]).close(trained)
    log = job()
    log.on_result({"test": 0.67})
    if evaluated == "ERROR":
        log.on_error(ValueError("no data"))
    log.close(evaluated)
    job.arrive()
    assert statuses(store) == {"a": trained}
    assert store.attempts()[["role", "status"]].values.tolist() == [["training", trained], ["follow-up", evaluated]]
    assert store.errors()["message"].tolist() == ["no data"] * (evaluated == "ERROR")


def test_evaluation_of_a_run_that_died_stays_out_of_its_configs_cell(logger, store):
    for seed, (steps, score) in enumerate([(10, 0.9), (10, 0.9), (2, 0.2)]):
        log = logger(f"s{seed}", {"lr": 1, "seed": seed})
        for step in range(steps):
            log.on_result({"acc": score}, step)
        log.close("TERMINATED" if steps == 10 else "ERROR")
        with logger(f"s{seed}") as evaluation:
            evaluation.on_result({"test": score})
    assert store.compare("acc", "max", by="lr", over="seed").cells["mean"].tolist() == [pytest.approx(0.9)]


def test_counter_that_every_job_logs_makes_no_evaluation_a_training(job, store):
    with job() as log:
        for epoch in range(3):
            log.on_result({"epoch": epoch, "loss": 1.0}, epoch), log.on_result({"epoch": epoch, "val": 0.1}, epoch)
    with job() as log:
        log.on_result({"epoch": 1, "val": 0.9}, 1)
    job.arrive()
    assert curve(store, key="val") == [[0, 0.1], [2, 0.1], [1, 0.9]]
    assert (list(statuses(store)), store.progress(metrics="loss").shape[0]) == (["a"], 3)


@pytest.mark.parametrize("step", [None, 3])
@pytest.mark.parametrize("first_by", ["training", "follow-up", "add_result"])
def test_corrected_score_is_the_only_one_everywhere(logger, store, first_by, step):
    log = train(logger(config={"lr": 1}), [1, 2])
    log.on_result({"loss": 1.0, "lr": 0.1} | ({"test": 0.1} if first_by == "training" else {}), 3), log.close()
    if first_by == "follow-up":
        with logger() as log:
            log.on_result({"test": 0.1}, step)
    elif first_by == "add_result":
        store.add_result("a", {"test": 0.1}, step)
    store.add_result("a", {"test": 0.9}, step)
    for scope in ("all", "avg", "last"):
        assert store.best("test", "min", scope=scope).value == 0.9
    assert store.compare("test", "min", by="lr").cells["mean"].tolist() == [0.9]
    assert store.sql("SELECT value FROM metrics WHERE key = 'test'")["value"].tolist() == [0.9]
    kept = store.progress(metrics="test", superseded=True)
    assert sorted(kept[["test", "superseded"]].values.tolist()) == [[0.1, True], [0.9, False]]
    assert (len(curve(store)), store.check()) == (3, [])


def test_corrected_point_is_drawn_on_its_curve(logger, store):
    with logger() as log:
        for step in range(1, 5):
            log.on_result({"loss": 1.0} | ({"val": 0.1} if step < 4 else {}), step)
    with logger() as log:
        log.on_result({"val": 0.9}, 2)
    assert drawn(store, "a", "val") == [[1, 0.1], [2, 0.9], [3, 0.1]]


def test_restart_that_goes_back_supersedes_what_it_does_again(logger, store):
    log = train(logger(), range(1, 6))
    log.on_result({"val": 0.5}, 1), log.on_result({"val": 0.1}, 5)
    crash(log)
    train(logger(), [3, 4], 2.0).close()
    assert curve(store) == [[1, 1], [2, 1], [3, 2], [4, 2]]
    assert (curve(store, key="val"), statuses(store)) == ([[1, 0.5]], {"a": "TERMINATED"})
    assert len(curve(store, superseded=True)) == 7


def test_append_keeps_both(job, store):
    train(job(), [1, 2]).close()
    train(job(if_exists="append"), [1], 2.0).close()
    job(if_exists="append").close("ERROR")
    job.arrive()
    assert (curve(store), statuses(store)) == ([[1, 1], [2, 1], [1, 2]], {"a": "ERROR"})


@pytest.mark.parametrize("if_exists", ["auto", "append"])
def test_last_of_attempts_that_overlap_is_the_highest_step(job, store, if_exists):
    first = train(job(), [1])
    first.flush()
    train(job(if_exists=if_exists), [1], 5.0).close()
    train(first, range(2, 101), 0.5).close()
    job.arrive()
    assert (store.trial("a").last_step, store.trial("a").last_result["loss"], len(curve(store))) == (100, 0.5, 101)
    assert store.best("loss", "min", scope="last", max_step=50).value == 0.5


def test_rewind_supersedes_a_late_result(logger, store):
    log = train(logger(), range(1, 11))
    log.flush()
    store.add_result("a", {"test": 0.1}, 10)
    log.rewind(5), log.flush()
    store.add_result("a", {"test": 0.2}, 8)
    train(log, [6]).close()
    assert curve(store, key="test") == [[8, 0.2]]


@pytest.mark.parametrize("late", [False, True])
def test_ranks_of_one_job_are_one_launch(job, store, monkeypatch, late):
    monkeypatch.setenv("WORLD_SIZE", "2")

    def rank(number):
        monkeypatch.setenv("RANK", str(number))
        return job()

    for value in (1.0, 2.0):
        if late:
            train(rank(0), [None, None], value).close()
            train(rank(1), [None, None], value).close()
        else:
            for log in [rank(0), rank(1)]:
                train(log, [None, None], value).close()
    job.arrive()
    assert list(statuses(store)) == ["a", "a-2"]
    assert (curve(store), curve(store, "a-2")) == ([[1, 1], [2, 1]] * 2, [[1, 2], [2, 2]] * 2)


def test_set_status_holds_until_the_trial_trains_again(logger, store, new_url):
    crash(train(logger(), [1, 2]))
    with Store(store_url := store.engine.url.render_as_string(hide_password=False)) as recovered:
        recovered.set_status("a", "terminated")
    logger().close("ERROR")
    with Store.create(new_url()) as other:
        other.merge(store_url)
        assert statuses(other) == statuses(store) == {"a": "TERMINATED"}
    train(logger(), [1]).close("ERROR")
    assert statuses(store) == {"a": "TERMINATED", "a-2": "ERROR"}
    train(logger(if_exists="append"), [3]).close("PAUSED")
    assert statuses(store)["a"] == "PAUSED"
    with pytest.raises(InvalidValueError, match=r"one of ERROR, .*not 'RUNNING'"):
        store.set_status("a", "RUNNING")


def test_rerun_counts_its_workers_steps_from_the_start(logger, store):
    for _ in range(2):
        with logger() as log:
            train(copy.copy(log), [None] * 3).close()
    assert curve(store, "a-2") == curve(store) == [[1, 1], [2, 1], [3, 1]]


def test_correction_of_the_finished_trials_config_stays_out_of_a_rerun(job, store):
    train(job(config={"z": 0}), [1]).close()
    job.arrive()
    store.set_config("a", {"z": 5})
    with job() as log:
        for epoch in range(3):
            train(log, [epoch]).update_config({"z": 0, "epoch": epoch})
    job.arrive()
    assert (store.trial("a").config, store.trial("a-2").config) == ({"z": 5}, {"z": 0, "epoch": 2})


def test_journal_that_comes_late_takes_its_place_in_a_planned_trial(logger, store, url):
    store.add_trial("a", {"lr": 1}, experiment="exp")
    train(logger(config={"lr": 1, "seed": 0}, offline=True), [None] * 3).close()
    train(logger(config={"lr": 1, "seed": 0}), [None] * 3, 2.0).close()
    with logger() as log:
        log.on_result({"test": 0.1})
    store.add_result("a", {"size": 1})
    Store.sync(url)
    assert (statuses(store), curve(store)) == (dict.fromkeys(["a", "a-2"], "TERMINATED"), [[1, 1], [2, 1], [3, 1]])
    assert (curve(store, "a-2", "test"), curve(store, "a-2", "size")) == ([[4, 0.1]], [[4, 1]])


def test_rerun_that_fails_before_it_has_logged_all_its_keys_leaves_the_finished_trial(job, store):
    with job() as log:
        for epoch in (1, 2):
            log.on_result({"loss": 1.0}, epoch), log.on_result({"val": 1.0}, epoch)
    log = job()
    log.on_result({"loss": 9.0}, 1), log.flush(), log.close("INTERRUPTED")
    job.arrive()
    assert statuses(store) == {"a": "TERMINATED", "a-2": "INTERRUPTED"}
    assert (curve(store), curve(store, "a-2")) == ([[1, 1], [2, 1]], [[1, 9]])


def test_job_that_draws_a_curve_again_without_the_other_keys_is_told_what_it_counts_as(logger):
    train(logger(), [1, 2, 3]).close()
    with pytest.warns(ResultStoreWarning, match=r"logged 'lr' as often.*if_exists"), logger() as log:
        for step in (1, 2, 3):
            log.on_result({"loss": 2.0}, step)


def test_steps_that_were_taken_back_are_not_gone_over(logger, store):
    log = train(logger(), range(1, 9))
    log.on_result({"loss": 1.0, "lr": 0.1, "rare": 1}, 9), log.rewind(2), log.close()
    train(logger(), [3]).close()
    assert list(statuses(store)) == ["a"]


def test_evaluation_that_gives_only_a_name_finds_a_trial_that_has_a_folder(url, store):
    for _ in range(2):
        train(SQLLogger({"lr": 1}, "runs/exp/a", store=url), [1, 2]).close()
    with SQLLogger(store=url, experiment="exp", trial="a-2") as log:
        log.on_result({"test": 0.9})
    assert store.progress(metrics="test")["trial"].tolist() == ["a-2"]


def test_evaluation_that_reaches_the_store_before_its_training_follows_it_up(url, store):
    train(SQLLogger({"lr": 1}, "runs/exp/a", store=url, offline=True), [1, 2]).close("ERROR")
    with SQLLogger(store=url, experiment="exp", trial="a") as log:
        log.on_result({"test": 0.9})
    Store.sync(url)
    assert (statuses(store), curve(store, key="test"), store.trial("a").config) == (
        {"a": "ERROR"},
        [[3, 0.9]],
        {"lr": 1},
    )
