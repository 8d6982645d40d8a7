"""Chunks are only a copy: every answer is the same with them, with some of them and with none."""

import math
import random
import shutil
import tracemalloc
import warnings
from contextlib import contextmanager

import pandas as pd
import pytest

from resultstore import SQLLogger, Store
from resultstore.db import dialect
from resultstore.storage.chunks import backfill, layout, sealing
from tests.support import ROOT, exact, examples, run_forked

ODD = [math.nan, -0.0, math.inf, 2**53 + 1, -(10**30), True, 0, 7, 1e300, 5e-324, None, "text", [1, math.nan], 0.1]
KEYS = {
    "loss": (1.0, lambda rng: rng.random()),
    "single": (1.0, lambda rng: rng.randrange(1000) / 8),
    "lr": (1.0, lambda rng: 0.001),
    "count": (0.9, lambda rng: rng.randrange(-(2**53), 2**53)),
    "done": (0.6, lambda rng: rng.random() < 0.5),
    "odd": (0.7, lambda rng: rng.choice(ODD)),
    "number": (0.5, lambda rng: rng.choice([1, 2.5, math.nan, -0.0])),
    "phase": (0.5, lambda rng: rng.choice(["train", "test"])),
    "val/acc": (0.1, lambda rng: rng.random()),
    "val/odd": (0.1, lambda rng: rng.choice(ODD)),
}


@pytest.fixture
def short_stretches(monkeypatch):
    monkeypatch.setattr(layout, "STRETCH_RESULTS", 12)
    monkeypatch.setattr(layout, "RARE", 4)


def execute(store, *statements):
    with store._open.database.write(30) as conn:
        for statement in statements:
            dialect.run(conn, statement)


def number(store, sql):
    return int(store.sql(sql).iloc[0, 0] or 0)


def sealed(store):
    return number(store, f"SELECT sum(length) FROM _rs_chunk WHERE position = {layout.STEPS}")


def live(store):
    return number(store, "SELECT sum(num_results) FROM trials")


def described(frame):
    return [(name, str(frame[name].dtype), exact(frame[name].tolist())) for name in frame]


def answers(store, tmp_path):
    found = {}
    for metrics in (None, "loss", "odd", "val/odd", ["val/acc", "phase"], ["number", "done", "new7", "count"]):
        for max_points in (None, 10):
            found[f"{metrics} {max_points}"] = described(store.progress(metrics=metrics, max_points=max_points))
        found[f"{metrics} exported"] = store.export(tmp_path / "export.jsonl", metrics=metrics).path.read_text()
    for key in ("loss", "number", "val/acc", "count"):
        for scope, max_step in [("last-3-avg", None), ("last-20-avg", 40), ("last", 25), ("best", 30), ("avg", 13)]:
            found[key, scope] = described(store.top(key, "max", None, scope=scope, max_step=max_step))
    return found


def result_of(rng):
    if rng.random() < 0.1:
        return rng.choice([{}, {"val/acc": rng.random()}, {f"new{rng.randrange(60)}": rng.choice(ODD)}])
    return {key: make(rng) for key, (share, make) in KEYS.items() if rng.random() < share}


def play(rng, store, url, experiment):
    """Trials that resume, rewind, run as several ranks, are killed and gain late results. Some are left open."""
    left_open = []
    with SQLLogger(store=url, experiment=experiment, trial="keys") as log:
        names = [*KEYS, *(f"new{n}" for n in range(60))]
        log.on_result(dict.fromkeys(rng.sample(names, len(names)), 1))
    for name in "abc":
        where, step = {"store": url, "experiment": experiment, "trial": f"{experiment}{name}"}, 0
        for attempt in range(rng.randint(1, 3)):
            step = rng.randint(step // 3, step)
            options = rng.choice(
                [{"resume_from": step}, {"resume_from": {"*": step + 9, "val/*": step}}, {"if_exists": "append"}]
            )
            options = {"if_exists": "replace"} if rng.random() < 0.1 else options
            ranks = [SQLLogger(**where, **options if attempt else {})]
            if rng.random() < 0.3:
                ranks.append(SQLLogger(**where, if_exists="append"))
            whole = rng.random() < 0.3
            for _ in range(rng.randint(5, 50)):
                step = max(step + rng.choice([1, 1, 1, 1, 0, 3, -2]), 0)
                log = rng.choice(ranks)
                log.on_result({"loss": rng.random(), "count": step} if whole else result_of(rng), step)
                if rng.random() < 0.12:
                    log.flush()
                if rng.random() < 0.02:
                    log.rewind(step := max(step - rng.randrange(20), 0))
            for log in ranks:
                log.close()
            if rng.random() < 0.4:
                store.add_result(where["trial"], result_of(rng) or {"odd": 1}, rng.randint(0, step), experiment)
        if rng.random() < 0.5:
            left_open.append(log := SQLLogger(**where, if_exists="append"))
            for burst in (14, 5):
                for _ in range(burst):
                    log.on_result(result_of(rng), rng.randrange(60))
                log.flush()
    return left_open


@contextmanager
def stopping_after(stretches, monkeypatch):
    """A backfill that commits each stretch, and is interrupted."""
    seal, left = sealing.seal_span, iter(range(stretches))

    def interrupted(*arguments):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return seal(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sealing, "seal_span", interrupted)
        patch.setattr(backfill, "_LOCKED", 0)
        patch.setattr(backfill, "_PAUSE", 0)
        yield


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::resultstore.ResultStoreWarning")
@pytest.mark.parametrize("seed", range(examples(2)))
def test_answers_from_chunks_equal_those_from_rows(seed, store, url, new_url, tmp_path, short_stretches, monkeypatch):
    rng = random.Random(seed)
    with Store.create(other_url := new_url()) as other:
        for log in play(rng, other, other_url, "merged"):
            log.close()
        store.merge(other)
    assert sealed(store) == live(store)
    left_open = play(rng, store, url, "exp")
    if not seed:
        killed = """
            log = SQLLogger(store=sys.argv[1], experiment="exp", trial="killed")
            for step in range(40):
                log.on_result({"loss": step / 7, "odd": "text"})
                if step == 20:
                    log.flush()
            os._exit(1)
        """
        run_forked(killed, url)
        Store.sync(url)
        assert len(store.progress("killed")) == 40
    assert sealed(store) == live(store) - 5 * len(left_open)
    store.move("mergedb", "exp")
    with_chunks = answers(store, tmp_path)
    assert store.check() == []

    execute(store, "DELETE FROM _rs_chunk")
    assert answers(store, tmp_path) == with_chunks
    with stopping_after(rng.randint(2, 12), monkeypatch):
        backfill.run(store._open.database, 30)
    assert 0 < sealed(store) < live(store)
    assert answers(store, tmp_path) == with_chunks

    for log in left_open:
        log.close()
    backfill.run(store._open.database, 30)
    assert sealed(store) == live(store) and backfill.run(store._open.database, 30) == 0
    assert answers(store, tmp_path) == with_chunks
    assert store.check() == []


def test_steps_that_go_back_and_forth_rank_as_they_do_from_rows(logger, store, short_stretches):
    rng = random.Random(0)
    for name in "abcdef":
        with logger(name) as log:
            for _ in range(6):
                start = rng.randrange(60)
                for step in range(start, start + 12):
                    log.on_result({"loss": rng.random()} if rng.random() < 0.6 else {"other": 1}, step)
                log.flush()

    def ranked():
        rules = [(f"last-{count}-avg", max_step) for count in (1, 4, 9, 17) for max_step in (None, 20, 45)]
        return [described(store.top("loss", "min", scope=scope, max_step=max_step)) for scope, max_step in rules]

    with_chunks = ranked()
    execute(store, "DELETE FROM _rs_chunk")
    assert ranked() == with_chunks


def test_numbers_come_from_the_chunks_and_check_compares_them_with_the_rows(log, store):
    log("a", [{"loss": step / 10} for step in range(40)])
    execute(store, "UPDATE _rs_row SET v0 = 0.25 WHERE step = 7")
    assert store.progress()["loss"][6] == store.best("loss", "max", max_step=7).value == 0.6
    assert any("'a' of 'exp': its chunks differ from its results, from step 7" in said for said in store.check())


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM _rs_chunk WHERE position = 0",
        "DELETE FROM _rs_chunk WHERE position = -2",
        "UPDATE _rs_chunk SET numbers = substr(numbers, 4) WHERE position = 0",
        "UPDATE _rs_chunk SET attempt = 5 WHERE position = -1",
    ],
)
def test_check_finds_a_damaged_chunk(log, store, damage):
    log("a", [{"loss": step / 10} for step in range(40)])
    execute(store, damage)
    assert ["its chunks differ" in said for said in store.check()] == [True]


@pytest.mark.parametrize("damage", ["DELETE FROM _rs_aside WHERE step = 2", "DELETE FROM _rs_row WHERE step = 2"])
def test_damaged_rows_stop_neither_a_resume_nor_a_backfill(log, store, damage):
    log("a", [{"loss": step / 10, "phase": "train"} for step in range(40)])
    execute(store, damage)
    log("a", [{"loss": 9.0}], resume_from=30)
    execute(store, "DELETE FROM _rs_chunk")
    backfill.run(store._open.database, 30)
    assert store.progress()[["step", "loss"]].values.tolist()[-2:] == [[30, 2.9], [31, 9.0]]


@pytest.mark.sqlite_only
def test_results_of_the_first_release_get_chunks_with_its_next_change(tmp_path):
    with Store(shutil.copy(ROOT / "tests/frozen/store-0001.db", tmp_path)) as store:
        store.tag("a", {"seen": "yes"})
        assert sealed(store) == live(store) > 0 and store.check() == []


def test_running_trial_is_sealed_as_it_goes_without_reading_rows_back(logger, store, monkeypatch):
    monkeypatch.setattr(sealing, "stored_columns", None)
    log = logger()
    for step in range(1, 5001):
        log.on_result({"loss": 1 / step})
        if step % 100 == 0:
            log.flush()
    assert 4096 <= sealed(store) < 5000
    assert store.progress()["loss"].tolist() == [1 / step for step in range(1, 5001)]
    log.close()
    assert sealed(store) == 5000


def test_resume_keeps_the_chunks_before_its_step(logger, store, short_stretches):
    with logger() as log:
        for step in range(1, 49):
            log.on_result({"loss": 1.0})
            if step % 12 == 0:
                log.flush()
    logger(resume_from=30).flush()
    stretches = store.sql("SELECT low_step, high_step FROM _rs_chunk WHERE position = -1 ORDER BY first_seq")
    assert stretches.values.tolist() == [[1, 12], [13, 24], [25, 30]]
    assert store.progress()["step"].tolist() == list(range(1, 31))


def test_imported_run_is_sealed_and_deleting_it_takes_its_chunks(store, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/result.json").write_text(
        "".join(f'{{"loss": {n}.5, "done": {str(n == 49).lower()}}}\n' for n in range(50))
    )
    store.import_logs(tmp_path / "run", "exp")
    assert sealed(store) == 50
    store.delete(experiment="exp")
    assert number(store, "SELECT count(*) FROM _rs_chunk") == 0


def test_trial_whose_chunks_were_dropped_under_its_logger_reads_whole(logger, store, short_stretches):
    log = logger()
    for step in range(40):
        log.on_result({"loss": step})
        log.flush()
        if step == 17:
            with store._open.database.write(30) as conn:
                sealing.drop(conn, number(store, "SELECT id FROM _rs_trial"))
    log.close()
    assert store.progress()["loss"].tolist() == list(range(40))
    backfill.run(store._open.database, 30)
    assert sealed(store) == 40 and store.check() == []


def test_moved_trial_has_chunks_for_its_new_positions_and_goes_on(log, logger, store):
    log("first", [{"y": 0, "x": 0}], experiment="new")
    running = logger()
    for step in range(60):
        running.on_result({"x": step, "y": -step})
        if step == 29:
            running.flush()
            store.move("a", "new")
    running.close()
    assert store.progress("a")[["x", "y"]].values.tolist() == [[step, -step] for step in range(60)]
    assert (sealed(store), store.check()) == (61, [])


def test_ever_new_keys_share_chunks(log, store):
    log("a", [{"loss": 0.5, f"new{step}": 1.5} for step in range(640)])
    assert number(store, "SELECT count(*) FROM _rs_chunk") < 30
    assert store.progress()["new600"].count() == 1
    assert store.progress(metrics="new600")["step"].tolist() == [601]


@pytest.mark.parametrize("asked", [{}, {"max_points": 40}, {"superseded": True}])
def test_frame_that_is_mostly_gaps_is_sparse_and_has_the_same_values(log, logger, store, monkeypatch, asked):
    odd = [1.5, 7, True, "text", [1, 2], float("nan"), -0.0, 2**70]
    results = [
        {"loss": step / 7, f"new{step % 150}": odd[step % 150 % 11 % 8 + step // 290 - 1]} for step in range(300)
    ]
    log("a", results)
    log("a", results[:20], resume_from=280)
    running = logger("b")
    for result in results[::-1]:
        running.on_result(result)
    running.flush()
    dense = store.progress(**asked)
    monkeypatch.setattr("resultstore.query.progress._MANY_CELLS", 1000)
    sparse = store.progress(**asked)
    assert (sparse["loss"].dtype, sparse["new1"].dtype.name) == (float, "Sparse[float64, nan]")
    for name in dense:
        ours, theirs = (frame[name].astype(object).dropna() for frame in (sparse, dense))
        assert (ours.index.tolist(), ours.tolist()) == (theirs.index.tolist(), theirs.tolist())


def test_float32_values_and_constants_take_less_room(log, store):
    log("a", [{"double": n / 7, "single": n / 8, "constant": 0.1} for n in range(1000)])
    sizes = store.sql(
        "SELECT sum(length(numbers)) FROM _rs_chunk WHERE position >= 0 GROUP BY position ORDER BY position"
    )
    assert (sizes.iloc[:, 0] / 1000).round().tolist() == [8, 4, 0]


@pytest.mark.sqlite_only
def test_reading_one_key_takes_less_than_twice_its_frame(logger, store):
    log = logger()
    for step in range(30_000):
        log.on_result({"loss": step / 7, "other": 0.5})
        if step % 2100 == 0:
            log.flush()
    log.flush()
    store.progress(metrics="loss")
    tracemalloc.start()
    frame = store.progress(metrics="loss")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * frame.memory_usage().sum()


@pytest.mark.parametrize("keys", [3, 150])
def test_frame_is_the_caller_s_to_change(log, store, keys):
    log("a", [{"n": step, **{f"k{n}": step / 7 for n in range(keys)}} for step in range(20)])
    frame = store.progress()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for name in frame:
            frame.loc[0, name] = frame.loc[1, name]
        frame["more"] = 1.0
    pd.testing.assert_series_equal(frame.iloc[0], frame.iloc[1], check_names=False)
