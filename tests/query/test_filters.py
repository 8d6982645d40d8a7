"""`where`, and the one rule for which values are equal."""

import math
import random

import numpy as np
import pandas as pd
import pytest

from resultstore import ResultStoreError, ResultStoreWarning

POOLS = {
    "config/lr": [0.1, 1e-5, 1, 1.0, -2.5],
    "config/act": ["relu", "it's", "1", "a OR b = 1"],
    "config/flag": [True, False],
    "config/mixed": [True, 1, 1.0, 0, False, "1", "auto", 2.5],
    "tag/prio": [1, 10, True, "high"],
    "loss": [0.5, 2, -1.0],
}


def literal(value):
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(value)


def chosen(store, where):
    return store.trials(where=where)["trial"].tolist()


def test_dict_sql_and_pandas_choose_the_same_trials(store, log):
    rng = random.Random(13)
    for index in range(24):
        own = {name: rng.choice(pool) for name, pool in POOLS.items() if rng.random() < 0.85}
        config = {name.removeprefix("config/"): value for name, value in own.items() if name.startswith("config/")}
        log(f"t{index}", [{"loss": own.get("loss", math.nan)}], config, experiment=f"e{index % 2}")
        store.tag(f"t{index}", {"prio": own.get("tag/prio")})
    frame = store.trials()

    def equal(name, wanted):
        wanted = str(wanted) if name.startswith("tag/") else wanted
        cells = frame[name].astype(object)
        return cells.map(lambda x: pd.notna(x) and isinstance(x, bool) == isinstance(wanted, bool) and x == wanted)

    sizes = set()
    for _ in range(40):
        terms = {
            name: rng.sample(POOLS[name], rng.randint(1, 2)) for name in rng.sample(list(POOLS), rng.randint(1, 2))
        }
        mask = np.all([np.any([equal(name, one) for one in any_of], axis=0) for name, any_of in terms.items()], axis=0)
        as_dict = {name: any_of if any_of[1:] else any_of[0] for name, any_of in terms.items()}
        as_sql = " AND ".join(
            f'"{name}" IN ({", ".join(map(literal, any_of))})' if any_of[1:] else f'"{name}"={literal(any_of[0])}'
            for name, any_of in terms.items()
        )
        assert chosen(store, as_dict) == chosen(store, as_sql) == frame["trial"][mask].tolist(), as_sql
        sizes.add(mask.sum())
    assert len(sizes) > 8

    lr, loss = frame["config/lr"], frame["loss"]
    for sql, mask in {
        '"config/lr" < 1 OR 0 >= loss': (lr < 1) | (loss <= 0),
        'NOT ("config/lr" >= -1e-3)': lr < -1e-3,
        '"config/lr" NOT BETWEEN 0 AND .5 AND loss <> 2': lr.notna() & ~lr.between(0, 0.5) & loss.notna() & (loss != 2),
        "loss NOT IN (2, -1)": loss == 0.5,
        '2 * loss > 1 OR "config/lr" -1 = 0 OR loss < 0 + 1 - 1': (loss > 0.5) | (lr == 1) | (loss < 0),
        '"config/mixed" > 2': equal("config/mixed", 2.5),
    }.items():
        assert chosen(store, sql) == frame["trial"][mask].tolist(), sql


@pytest.fixture
def sweep(store, log, logger):
    log("a", [{"loss": 1}], {"lr": 0.1, "flag": True, "n": 1, "act": "relu", "sizes": [1, 2], "wd": None})
    log("7", [{"loss": 2}], {"lr": 0.2, "flag": False, "n": 0, "act": "tanh", "sizes": [3]})
    logger("c").close("ERROR")
    store.tag("a", {"prio": 10, "keep": True, "rate": np.float32(0.1), "list": [1, 2]})
    return store


def test_lists_tags_and_flags_find_their_trials(sweep):
    for where, names in [
        ({"status": ["ERROR", "CRASHED"]}, "c"),
        ({"config/act": ("tanh", None)}, "7c"),
        ({"config": {"lr": np.array([0.1, 0.2])}}, "a7"),
        ({"config/act": {"relu": 0}.keys()}, "a"),
        ({"config/lr": []}, ""),
        ({"config/sizes": [1.0, 2]}, "a"),
        ({"config/sizes": [[3], [4]]}, "7"),
        ({"config/wd": 0.1}, ""),
        ({"tag": {"prio": 10, "keep": True, "rate": np.float32(0.1), "list": [1, 2]}}, "a"),
        ({"tag/prio": [9, None]}, "7c"),
        ({"trial": 7}, "7"),
        ({"trial": pd.Series(["a", "c"])}, "ac"),
        ({"config/flag": 1, "config/n": True}, "a"),
        ('"config/flag" = 0 AND "config/n" = FALSE', "7"),
        ("\"config/sizes\" = '[1, 2]' /* loss = 'x' */", "a"),
        ("trial IN (SELECT trial FROM (SELECT trial, 'x' AS loss FROM tags) t WHERE (loss = 'x')) AND loss = 1", "a"),
    ]:
        assert chosen(sweep, where) == list(names), where


def test_filter_that_could_never_match_says_why(sweep):
    for where, message in [
        ({"config/lr": "0.1"}, "'config/lr' holds numbers in experiment 'exp', never text such as '0.1'"),
        ({"trial": "c", "config/lr": ["0.1"]}, "never text"),
        ({"config/flag": "True"}, "holds booleans"),
        ({"config/flag": 2}, "never numbers"),
        ({"config/act": 1}, "holds text"),
        ({"config/sizes": 3}, "holds lists"),
        ({"loss": "1"}, "holds numbers"),
        ({"status": "FINISHED"}, "No status 'FINISHED'.*TERMINATED"),
        ({"status": ["ERROR", "crashed"]}, "No status 'crashed'"),
        ({"tag/pri": 10}, "Closest: 'tag/prio'"),
        ({"config": {"lrr": 1}}, "Closest: 'config/lr'"),
        ("\"config/lr\" = '0.1'", "never text"),
        ("loss > 0 AND NOT '0.1' < \"config/lr\"", "never text"),
        ("loss BETWEEN 0 AND '2'", "never text"),
        ('"config/act" IN (1, 2)', "never numbers"),
        ("started_at > 2020", "never numbers"),
        ('"tag/prio" > 9', "CAST"),
        ("status != 'DONE'", "No status 'DONE'"),
    ]:
        with pytest.raises(ResultStoreError, match=message):
            chosen(sweep, where)
    with pytest.warns(ResultStoreWarning, match="never text such as '0.2'"):
        assert chosen(sweep, {"config/lr": [0.1, "0.2"]}) == ["a"]


def test_every_question_agrees_on_which_values_are_equal(store, log):
    pairs = [(1, 1.0, True), (0.0, -0.0, True), ([1], [1.0], True), (10**20, 1e20, True), (math.nan, math.nan, True)]
    pairs += [(True, 1, False), (0.0, False, False), ([True], [1], False), ("NaN", math.nan, False)]
    pairs += [("[1]", [1], False), (10**20, 10**20 + 1, False), ([math.nan], ["NaN"], False), (None, "None", False)]
    for index, (first, second, same) in enumerate(pairs):
        experiment = f"e{index}"
        for name, value in (("a", first), ("b", second)):
            log(name, [{"loss": 1}], {"x": value, "seed": 0}, experiment=experiment)
        answers = [
            len(store.trials(experiment, where={"config/x": [first]})) == 2,
            len(store.find({"x": first, "seed": 0}, experiment)) == 2,
            len(store.top("loss", "min", experiment=experiment, over="seed")) == 1,
            "config/x" not in store.diff("a", "b", experiment)["key"].tolist(),
            not store.trial("a", experiment).evaluated_params,
        ]
        assert answers == [same] * 5, (first, second)
