"""A few trials settle most questions about many. What only the others show must still be found."""

import math
import random

import pytest

from resultstore.query import selection
from resultstore.query.metric_keys import numeric_keys
from resultstore.query.trials import varying_keys
from resultstore.storage import config_groups


@pytest.fixture(autouse=True)
def four_are_many(monkeypatch):
    monkeypatch.setattr(selection, "_MANY_TRIALS", 4)
    monkeypatch.setattr(selection, "_SAMPLE", 2)


def varying(store, experiment=None):
    with store.snapshot() as now:
        return set(varying_keys(now.select(experiment=experiment)))


def test_keys_that_only_a_late_trial_has_or_varies_are_found(log, store):
    for number in range(7):
        is_last = number == 6
        config = {"same": 1, "late": is_last, "seed": number} | ({} if is_last else {"dropped": "x"})
        log(f"t{number}", [{"loss": 0.5, "note": "x"} | ({"rare": 1} if is_last else {})], config)
    log("gone", [{"old": 1.0}], config)
    store.delete("gone")
    assert list(store.trial("t0").evaluated_params) == ["late", "seed", "dropped"]
    assert list(store.progress())[5:] == ["loss", "note", "rare"]
    with store.snapshot() as now:
        assert (now.select().sample().trial_ids, numeric_keys(now.select())) == ([1, 3], ["loss", "rare"])


def test_sweep_makes_few_groups_also_when_its_configs_come_late(logger, store):
    for number in range(12):
        with logger(f"t{number}") as one:
            one.on_result({"loss": math.nan if number == 9 else 0.5})
            one.flush()
            one.add_config({"seed": number % 3, "lr": number // 3, "model": {"width": 8}})
    with store.snapshot() as now:
        firsts, free = config_groups.one_of_each(now.select().conn, "TRUE")
    assert (sorted(firsts), free) == ([1, 2, 4], {"seed", "lr"})
    assert (varying(store), store.trials().query("diverged")["trial"].tolist()) == ({"seed", "lr"}, ["t9"])


def test_config_that_a_release_without_groups_changed_is_looked_at(log, store, execute):
    for number in range(7):
        log(f"t{number}", [], {"seed": number, "width": 8})
    store.set_config("t5", {"width": 9})
    execute("DELETE FROM _rs_config_group WHERE trial_id = 6")
    assert varying(store) == {"seed", "width"}
    execute("INSERT INTO _rs_config_group SELECT 6, 1, digest, free FROM _rs_config_group WHERE trial_id = 5")
    assert varying(store) == {"seed", "width"}


@pytest.mark.parametrize("seed", range(3))
def test_varying_keys_are_those_of_the_configs_after_any_change(log, store, seed):
    rng, trials = random.Random(seed), {}

    def config():
        rare = {f"k{rng.randrange(20)}": rng.choice([1.0, 2, "1", None])} if rng.random() < 0.3 else {}
        return {f"k{number}": 1 for number in range(16) if rng.random() > 0.01} | {"seed": rng.randrange(3)} | rare

    for number in range(24):
        trials[f"t{number}"] = [rng.choice("ab"), config()]
        log(f"t{number}", [], trials[f"t{number}"][1], experiment=trials[f"t{number}"][0])
        name, change = rng.choice(sorted(trials)), rng.random()
        if change < 0.15:
            trials[name][1] |= (changes := {f"k{rng.randrange(20)}": rng.choice([1, 3])})
            store.set_config(name, changes)
        elif change < 0.3 and trials[name][0] == "a":
            store.move(name, "b")
            trials[name][0] = "b"
        elif change < 0.45:
            store.delete(name)
            del trials[name]
        for experiment in [None, *{place for place, _ in trials.values()}]:
            configs = [its for place, its in trials.values() if experiment in (None, place)]
            keys = {key for its in configs for key in its}
            assert varying(store, experiment) == {k for k in keys if len({its.get(k, ...) for its in configs}) > 1}
