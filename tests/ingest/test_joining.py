"""Calls at one step read back as one result, wherever the batches, stretches and merges fall between them."""

import math
import os
import random

import pytest

from resultstore import Histogram, SQLLogger, Store
from resultstore.errors import ResultStoreWarning
from resultstore.journal import appender
from resultstore.storage.chunks import layout
from tests.support import exact, rows, run_forked

VALUES = [0.0, -0.0, 1.0, 1, 2.5, -3.0, 7, True, math.nan, math.inf, 1e300, 2**70, "text", None, [1, 2]]


def test_calls_at_one_step_make_one_result_across_flushes(store, logger):
    log = logger()
    for step in range(3):
        log.add_to_step({"loss": 1 / (step + 1)}, step)
        log.flush()
        log.add_to_step({"val": {"acc": step / 4}}, step)
    log.add_to_step({"late": 9.0}, 0)
    log.close()
    assert rows(store) == [
        {"step": 0, "loss": 1.0, "val/acc": 0.0, "late": 9.0},
        {"step": 1, "loss": 0.5, "val/acc": 0.25},
        {"step": 2, "loss": 1 / 3, "val/acc": 0.5},
    ]
    assert store.sql("SELECT count(*) AS n FROM exp_progress")["n"][0] == 3
    assert store.best("val/acc", "max").result["loss"] == 1 / 3


@pytest.mark.parametrize("flush", [False, True])
def test_a_key_given_twice_at_a_step_loses_no_value(store, logger, flush):
    log = logger()
    for values, step, overwrite in [
        ({"x": 1.0, "e": 0}, 1, True),
        ({"x": 2.0, "e": 0}, 1, True),
        *[({"x": 3.0}, 2, False)] * 2,
    ]:
        log.add_to_step(values, step, overwrite=overwrite)
        if flush:
            log.flush()
    log.close()
    assert rows(store) == [{"step": 1, "x": 2.0, "e": 0}, {"step": 2, "x": 3.0}, {"step": 2, "x": 3.0}]
    assert [row for row in rows(store, superseded=True) if row["superseded"]] == [
        {"step": 1, "x": 1.0, "superseded": True}
    ]
    assert store.sql("SELECT min FROM summaries WHERE key = 'x'")["min"][0] == 2.0


def test_attachments_join_and_are_overwritten(store, logger):
    log = logger()
    for values in ({"h": Histogram([1, 2]), "kept": Histogram([5])}, {"x": 1}, {"h": Histogram([3, 4, 4])}):
        log.add_to_step(values, 1, overwrite=True)
        log.flush()
    assert sorted(store.attachments()["key"]) == ["h", "kept"]
    old, new = sorted(store.progress("a", superseded=True)["h"], key=lambda one: sum(one.load().counts))
    assert [sum(one.load().counts) for one in (old, new)] == [2, 3]
    assert store.attachments(key="h")["sha256"].tolist() == [new.sha256]


@pytest.mark.posix
def test_each_call_outlives_a_kill(store, url):
    code = """
        log = SQLLogger(store=sys.argv[1], experiment="exp", trial="a")
        log.add_to_step({"x": 1.0}, 0)
        log.flush()
        log.add_to_step({"y": 2.0}, 0)
        os.kill(os.getpid(), 9)
    """
    assert run_forked(code, url).returncode == -9
    with Store(url) as fresh:
        assert rows(fresh) == [{"step": 0, "x": 1.0, "y": 2.0}]


@pytest.mark.posix
def test_a_store_deleted_under_joined_calls_is_told_as_a_loss(monkeypatch):
    monkeypatch.setattr(appender, "SEGMENT_BYTES", 1)
    with SQLLogger(store="gone.db", trial="a") as log:
        for step in range(3):
            log.add_to_step({"x": 1.0}, step)
            log.flush()
        os.remove("gone.db")
        with pytest.warns(ResultStoreWarning, match="earlier results went with the old one"):
            log.flush()


@pytest.mark.parametrize("seed", range(2))
def test_any_calls_leave_what_a_model_predicts_in_the_store_and_in_its_merged_copy(
    store, url, logger, new_url, seed, monkeypatch
):
    monkeypatch.setattr(layout, "STRETCH_RESULTS", 6)
    monkeypatch.setattr(layout, "RARE", 3)
    chance, model, log, top = random.Random(seed), [], logger(), 0
    values_used = VALUES if seed % 2 else [0.0, 1.0, 2.0, 3.0]
    keys = ["a", "b", "c", "step", *(f"k{number}" for number in range(40))]

    def agrees(one):
        expected = [(step, exact(values)) for step, values, gone in model if not gone]
        found = one.sql("SELECT DISTINCT seq, step FROM metrics ORDER BY seq")["step"].tolist()
        assert found == [step for step, _ in expected]
        logged = [exact({key: value for key, value in result.items() if key != "step"}) for result in one.results("a")]
        assert logged == [{key: value for key, value in values.items() if key != "step"} for _, values in expected]
        assert len(one.progress("a", superseded=True)) == len(model)
        assert one.check() == []

    with Store.create(new_url()) as copy:
        for turn in range(1, 151):
            top += chance.random() < 0.3
            step, overwrite = chance.choice([top, top, chance.randint(0, top)]), chance.random() < 0.6
            given = {
                key: chance.choice(values_used)
                for key in [chance.choice(keys[:3]), *chance.sample(keys, 2)][: chance.randint(1, 3)]
            }
            if chance.random() < 0.1:
                given["step"] = chance.choice([step, 1])
            log.add_to_step(given, step, overwrite=overwrite)
            known = next((values for its, values, gone in reversed(model) if its == step and not gone), None)
            if known is None or (known.keys() & given and not overwrite):
                model.append([step, given, False])
            else:
                old = {key: known[key] for key in given if key in known and exact(known[key]) != exact(given[key])}
                model += [[step, old, True]] if old else []
                known.update(given)
            if chance.random() < 0.02:
                log.rewind(top := chance.randint(0, top))
                for result in model:
                    result[2] |= result[0] > top
            if chance.random() < 0.3 or turn % 50 == 0:
                log.flush()
            if turn % 50 == 0:
                copy.merge([url])
                agrees(store)
                agrees(copy)
