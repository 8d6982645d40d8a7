"""A name that exists, resuming, and ranks."""

import copy
import time
from contextlib import contextmanager

import pytest
from sqlalchemy import text

from resultstore import ResultStoreWarning, SQLLogger, Store


def curve(store, trial="a", **options):
    return store.progress(trial, **options)[["step", "x"]].values.tolist()


def xs(*values):
    return [{"x": value} for value in values]


def test_another_config_gets_a_new_name_and_finds_it_again(log, store):
    log("a", xs(1), {"lr": 1})
    with pytest.warns(ResultStoreWarning, match="'a-2'.*if_exists"):
        assert log("a", xs(2), {"lr": 2}).trial == "a-2"
    assert log("a", [{"x": 3, "step": 2}], {"lr": 2.0}).trial == "a-2"
    assert log("a", xs(4), {"lr": 2}, resume_from=1).trial == "a-2"
    assert (curve(store), curve(store, "a-2")) == ([[1, 1]], [[1, 2], [2, 4]])


def test_another_logdir_gets_a_new_name(url, store):
    SQLLogger({}, "one/exp/a", store=url).close()
    with pytest.warns(ResultStoreWarning):
        SQLLogger({}, "two/exp/a", store=url).close()
    assert store.trials()["trial"].tolist() == ["a", "a-2"]


def test_no_config_or_an_earlier_one_continues_an_unfinished_trial_quietly(logger, store):
    for config in ({"lr": 1}, None, {"lr": 1}):
        log = logger("a", config)
        assert store.trial("a").config == {"lr": 2 if config is None else 1}
        log.update_config({"lr": 2})
        log.close("PAUSED")
    assert store.attempts()["attempt"].tolist() == [1, 2, 3]


def test_pending_trial_is_run_by_its_logger(log, store):
    store.add_trial("a", {"lr": 1}, "exp")
    assert (store.trial("a").status, len(store.attempts())) == ("PENDING", 0)
    with pytest.raises(ValueError, match="exists"):
        store.add_trial("a", {"lr": 2}, "exp")
    log("a", xs(1))
    trial = store.trial("a")
    assert (trial.status, trial.config, store.attempts()["attempt"].tolist()) == ("TERMINATED", {"lr": 1}, [1])


def test_new_error_and_replace(log, store):
    log("a", xs(1, 2))
    assert [log("a", [], if_exists="new").trial for _ in range(2)] == ["a-2", "a-3"]
    with pytest.raises(FileExistsError, match="'a' exists"):
        log("a", xs(9), if_exists="error")
    log("a", xs(3), if_exists="replace")
    assert curve(store) == [[1, 3]]
    assert curve(store, superseded=True) == [[1, 1], [2, 2], [1, 3]]
    assert len(store.trials()) == 3


def test_resume_supersedes_later_results_everywhere_and_keeps_them(log, store):
    log("a", [{"x": 1}, {"x": 2}, {"x": 9, "gone": 1}])
    log("a", xs(3), resume_from=2)
    assert curve(store) == [[1, 1], [2, 2], [3, 3]]
    assert "gone" not in store.progress() and "gone" not in store.trials()
    assert store.best("x", "max", scope="best").value == store.best("x", "max", scope="best", max_step=5).value == 3
    counts = "SELECT (SELECT count(*) FROM metrics), (SELECT count(*) FROM exp_progress), num_results FROM trials"
    assert store.sql(counts).values.tolist() == [[3, 3, 3]]
    assert store.progress(superseded=True)[["x", "superseded"]].values.tolist()[2:] == [[9, True], [3, False]]


def test_rewind_supersedes_stopped_attempts_and_its_own_results(log, logger, store):
    log("a", xs(1, 2, 3))
    with logger(if_exists="append") as resumed:
        resumed.on_result({"x": 4})
        resumed.rewind(1)
        resumed.on_result({"x": 5})
    assert curve(store) == [[1, 1], [2, 5]]
    assert store.attempts()["resume_from"].tolist()[1] == 1


@pytest.fixture
def rank(logger, monkeypatch):
    def open_as(number, **options):
        monkeypatch.setenv("RANK", str(number))
        return logger(**options)

    return open_as


def test_resume_spares_a_sibling_that_is_running(log, logger, store):
    log("a", xs(1, 2))
    first = logger(resume_from=1)
    first.on_result({"x": 10}, 2)
    first.flush()
    log("a", [{"x": 20, "step": 2}], resume_from=1)
    first.close()
    assert curve(store) == [[1, 1], [2, 10], [2, 20]]


def test_resume_spares_a_quick_sibling_and_not_the_launch_before(rank, store):
    for launch in (10, 20):
        for number in (0, 1):
            with rank(number, resume_from=1) as log:
                log.on_result({"x": launch + number})
        assert curve(store) == [[2, launch], [2, launch + 1]]


def test_ranks_count_steps_from_one_start_and_the_worst_status_holds(rank, store):
    ranks = [rank(0), rank(1)]
    for log in ranks:
        log.on_result({"x": 1})
        log.flush()
    ranks[0].close("ERROR"), ranks[1].close()
    assert store.progress()[["attempt", "step"]].values.tolist() == [[1, 1], [2, 1]]
    assert store.trial("a").status == "ERROR"
    with rank(0, resume_from=1):
        pass
    assert store.trial("a").status == "TERMINATED"


def test_silent_trial_shows_as_crashed_until_it_is_heard_again(logger, store):
    log = logger()
    with store.engine.begin() as conn:
        for table in ("_rs_trial", "_rs_attempt"):
            conn.execute(text(f"UPDATE {table} SET heartbeat_at = heartbeat_at - 301000000"))
    shown = "SELECT status FROM trials UNION ALL SELECT status FROM attempts UNION ALL SELECT status FROM exp_trials"
    assert store.sql(shown)["status"].tolist() == ["CRASHED"] * 3
    log.on_result({"x": 1})
    log.flush()
    assert store.sql(shown)["status"].tolist() == ["RUNNING"] * 3


@pytest.fixture
def two_configs(log, logger):
    """`a` has finished, and `a-2` was interrupted."""
    log("a", xs(1, 2, 3), {"lr": 0.1})
    with pytest.warns(ResultStoreWarning, match="'a-2'"):
        second = logger("a", {"lr": 0.5})
    second.on_result({"x": 10}), second.on_result({"x": 20}), second.close("INTERRUPTED")


def test_resume_with_no_config_continues_the_trial_that_logged_last(two_configs, log, store):
    assert log("a", xs(21), resume_from=1).trial == "a-2"
    assert log("a", xs(4), {"lr": 0.1}, resume_from=3).trial == "a"
    assert log("a", xs(5), resume_from=4).trial == "a"
    assert (curve(store, "a-2"), len(curve(store))) == ([[1, 10], [2, 21]], 5)


def test_resume_with_a_changed_config_continues_the_nearest_trial_and_names_the_keys(two_configs, log, store):
    log("a", [], {"lr": 0.1}, resume_from=3)
    with pytest.warns(ResultStoreWarning, match="continues trial 'a-2'.*differs in 'resume'"):
        log("a", xs(21), {"lr": 0.5, "resume": "ck.pt"}, resume_from=1)
    assert (curve(store, "a-2"), store.trial("a").config) == ([[1, 10], [2, 21]], {"lr": 0.1})


@pytest.mark.parametrize(("resume_from", "trial"), [(0, "a-2"), (2, "a-2"), ({"x": 2}, "a-2"), (3, "a")])
def test_another_config_never_supersedes_a_finished_trial(log, store, resume_from, trial):
    log("a", xs(1, 2, 3), {"lr": 0.1})
    with pytest.warns(ResultStoreWarning, match=repr(trial)):
        assert log("a", xs(9), {"lr": 0.5}, resume_from=resume_from).trial == trial
    assert curve(store)[:3] == [[1, 1], [2, 2], [3, 3]]


def test_restart_with_neither_steps_nor_resume_from_warns_once(logger):
    words = "counted on from its step 2"
    first = logger()
    first.on_result({"x": 1}, 2), first.close("INTERRUPTED")
    with pytest.warns(ResultStoreWarning, match=f'{words}.*resume_from.*if_exists="replace"') as told, logger() as log:
        for _ in range(2):
            log.on_result({"x": 2}), log.flush()
    assert len(told) == 1


def test_restart_that_goes_on_with_later_steps_is_quiet(logger, store, capsys):
    for step in (1, 2):
        log = logger()
        log.on_result({"x": step}, step), log.close("INTERRUPTED")
    assert (curve(store), capsys.readouterr().err) == ([[1, 1], [2, 2]], "")


@pytest.mark.parametrize("by", ["resume_from", "rewind"])
def test_keys_on_different_scales_resume_from_their_own_steps(logger, store, by):
    def train(log, epochs, mark):
        for epoch in epochs:
            log.on_result({"loss": mark}, epoch * 1000)
            log.on_result({"epoch": epoch, "val/acc": mark}, epoch)
        log.close("INTERRUPTED")

    train(logger(), [1, 2, 3], 0)
    cut = {"*": 2000, "val/*": 2}
    second = logger(resume_from=cut if by == "resume_from" else None)
    if by == "rewind":
        second.rewind(cut)
    train(second, [3, 4], 1)
    with Store.create("merged.db") as merged:
        merged.merge(store)
        for one in (store, merged):
            assert one.progress(metrics="loss")[["step", "loss"]].values.tolist() == [
                [1000, 0],
                [2000, 0],
                [3000, 1],
                [4000, 1],
            ]
            assert one.progress(metrics="val/acc")[["step", "val/acc"]].values.tolist() == [
                [1, 0],
                [2, 0],
                [3, 1],
                [4, 1],
            ]
            assert one.check() == []


@pytest.mark.parametrize("bad", [{}, {1: 2}, {"*": 1.5}])
def test_steps_by_key_are_checked(logger, bad):
    with pytest.raises(TypeError, match="resume_from"):
        logger(resume_from=bad)


@contextmanager
def clock_off_by(seconds):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time_ns", lambda true=time.time_ns: true() + seconds * 10**9)
        yield


@pytest.mark.parametrize("offline", [False, True])
@pytest.mark.parametrize("offsets", [(0, -5), (3600, 0)])
@pytest.mark.parametrize(
    ("options", "expected"), [({"resume_from": 1}, [[1, 1], [2, 9]]), ({"if_exists": "replace"}, [[1, 9]])]
)
def test_later_attempt_wins_whatever_its_clock_says(url, logger, options, expected, offsets, offline):
    with clock_off_by(offsets[0]):
        first = logger(offline=offline, tags={"by": "first"})
        first.on_result({"x": 1}), first.on_result({"x": 2}), first.close("ERROR")
    time.sleep(0.02)  # A filesystem's clock ticks coarsely.
    with clock_off_by(offsets[1]), logger(offline=offline, tags={"by": "second"}, **options) as second:
        second.on_result({"x": 9})
    Store.sync(url)
    with Store(url) as store, Store.create("merged.db") as merged:
        merged.merge(store)
        for one in (store, merged):
            assert (curve(one), one.trial("a").status, one.trial("a").tags) == (
                expected,
                "TERMINATED",
                {"by": "second"},
            )


@pytest.mark.parametrize("options", [{"resume_from": 0}, {"if_exists": "replace"}])
def test_restart_supersedes_a_worker_that_was_slow_to_reach_the_store(url, logger, store, options):
    parent = logger(offline=True)
    worker = copy.copy(parent)
    worker.on_result({"x": 1}, 1)
    time.sleep(1)
    parent.on_result({"x": 2}, 2)
    for log in (parent, worker):
        log.recorder.journal.offline = False  # As when the store answers at last.
        log.flush()
    worker.close(), parent.close()
    with logger(offline=True, **options) as restarted:
        restarted.on_result({"x": 9}, 1)
    Store.sync(url)
    assert curve(store) == [[1, 9]]


def test_rank_whose_clock_lags_is_still_a_sibling(rank, store):
    with clock_off_by(-200):
        slow = rank(0)
        slow.on_result({"x": 1}, 5), slow.flush()
    quick = rank(1, resume_from=1)
    quick.on_result({"x": 2}, 5), quick.flush()
    with clock_off_by(-200):
        slow.close("ERROR")
    quick.close()
    assert (curve(store), store.trial("a").status) == ([[5, 1], [5, 2]], "ERROR")


def test_rank_that_reaches_the_store_after_its_sibling_has_finished_counts_from_the_same_start(rank, store):
    slow = rank(1, offline=True)
    with rank(0) as quick:
        quick.on_result({"x": 1})
    slow.on_result({"x": 2})
    slow.recorder.journal.offline = False  # As when the store answers at last.
    slow.close()
    assert curve(store) == [[1, 1], [1, 2]]


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ("SLURM_PROCID=0 OMPI_COMM_WORLD_RANK=3", 3),
        ("SLURM_PROCID=1 PMI_RANK=5", 5),
        ("SLURM_PROCID=0 PMIX_RANK=2", 2),
        ("SLURM_PROCID=1 OMPI_COMM_WORLD_RANK=1 RANK=0 LOCAL_RANK=0", 0),
        ("SLURM_PROCID=0 LOCAL_RANK=2 WORLD_SIZE=4", 2),
        ("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 LOCAL_RANK=2 WORLD_SIZE=8", 6),
        ("SLURM_PROCID=6 SLURM_STEP_NUM_TASKS=8 LOCAL_RANK=2 WORLD_SIZE=8", 6),
    ],
)
def test_rank_is_that_of_the_innermost_launcher(store, logger, monkeypatch, variables, rank):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    logger().close()
    assert store.attempts()["rank"].tolist() == [rank]


def test_mpi_ranks_inside_a_batch_job_resume_side_by_side(store, log, monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "0")
    for rank in range(3):
        monkeypatch.setenv("OMPI_COMM_WORLD_RANK", str(rank))
        log("a", [{"from": rank}], resume_from=5)
    assert store.progress()["from"].tolist() == [0, 1, 2]
