"""Moves renumber in place, and stores that are read as one copy only what is new. Neither may change an answer."""

import math
import random

import pytest

from resultstore import Store
from resultstore.storage.chunks import layout
from resultstore.storage.writing import corrections

VALUES = [0.25, 7, True, "text", None, math.nan, -0.0, [1, 2]]


def as_text(store, trial):
    return [repr(sorted(result.items())) for result in store.results(trial)]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("used", "others"), [(6, 3), (32, 0), (40, 50)])
def test_moved_trials_keep_every_value_whatever_positions_their_keys_get(log, store, used, others, seed):
    rng, keys = random.Random(seed), [f"k{number}" for number in range(used)]
    there = rng.sample(keys + [f"other{number}" for number in range(others)], used + others)
    log("first", [dict.fromkeys(there)], {"b": 1, "a": 2}, experiment="new")
    log("c", [dict.fromkeys(keys)])
    for name in "ab":
        often = keys[: used // 2] if name == "a" else keys[-3:]
        shapes = [[*rng.sample(often, rng.randrange(len(often) + 1)), rng.choice(keys)] for _ in range(60)]
        log(name, [{key: rng.choice(VALUES) for key in shape} for shape in shapes] + [{}], {"a": 3, "b": 4})
        log(name, [{}, {keys[0]: 9.5}], {"a": 3, "b": 4}, resume_from=55)

    def answers():
        frames = (store.progress(["a", "b"], metrics=keys, superseded=both) for both in (False, True))
        results = [as_text(store, name) for name in "ab"]
        return results, [frame.drop(columns="experiment").to_csv() for frame in frames], store.trial("b").config

    before = answers()
    assert store.move(["a", "b"], "new") == 2
    assert (answers(), store.check()) == (before, [])


@pytest.mark.parametrize("seed", range(4))
def test_stores_read_as_one_follow_whatever_a_running_trial_does(url, store, logger, monkeypatch, seed):
    monkeypatch.setattr(layout, "STRETCH_RESULTS", 16)
    monkeypatch.setattr("resultstore.storage.writing.recent_rows._KEPT", 4)
    Store.create("other.db")
    rng, running, step = random.Random(seed), logger(system=False), 0
    running.flush()
    with Store([url, "other.db"]) as both:
        for turn in range(40):
            match rng.randrange(8):
                case 0 | 1:
                    for step in range(step + 1, step + rng.randrange(2, 30)):  # noqa: B020
                        running.on_result({"loss": rng.random()}, step)
                case 2 | 3 | 4:
                    earlier = rng.choice([step, rng.randint(0, step)])
                    running.add_to_step({rng.choice(["loss", "a", "b"]): rng.random()}, earlier, overwrite=turn % 2)
                case 5:
                    running.rewind(step := max(step - rng.randrange(20), 0))
                case 6:
                    store.add_result("a", {"loss": -1.0}, rng.randint(0, step))
                case 7:
                    running.on_message(f"turn {turn}")
                    running.tag({"turn": turn})
            running.flush()
            if rng.random() < 0.5:
                assert sorted(as_text(both, "a")) == sorted(as_text(store, "a"))
        running.close()
        assert (both.trials().to_csv(), both.messages().to_csv()) == (
            store.trials().to_csv(),
            store.messages().to_csv(),
        )


def test_stores_read_as_one_copy_only_what_is_new(url, log, logger, store, monkeypatch):
    Store.create("other.db")
    log("finished", [{"x": 1.0}] * 50)
    running = logger(system=False)
    for step in range(1, 3001):
        running.add_to_step({"x": 0.5}, step)
    running.flush()
    with Store([url, "other.db"]) as both:
        copied, stored_columns = [], corrections.stored_columns

        def counting(*arguments):
            for results in stored_columns(*arguments):
                copied.extend(results.steps)
                yield results

        monkeypatch.setattr(corrections, "stored_columns", counting)
        running.add_to_step({"y": 2.0}, 2999)
        running.add_to_step({"x": 3.0}, 3001)
        running.flush()
        store.tag("finished", {"keep": "yes"})
        assert (as_text(both, "a"), copied) == (as_text(store, "a"), [2999, 3000, 3001])
        assert both.trial("finished").tags == {"keep": "yes"}
