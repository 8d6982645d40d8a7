"""`where`, `--where` and the dashboard's box take one condition."""

import json
import math
from urllib.parse import parse_qs, urlencode

import pytest

from resultstore import ResultStoreError
from resultstore.core import masking
from tests.dashboard.conftest import api, served  # noqa: F401
from tests.support import cli

# ruff: noqa: F811


@pytest.fixture
def sweep(logger):
    for name, config, results in [
        ("a", {"lr": 0.001, "optimizer": "sgd", "seed": 1, "wd": 0, "aug": True, "rank": 8}, [0.99, 0.5]),
        ("b", {"lr": 0.005, "optimizer": "adam", "seed": 2, "wd": 0.123456, "aug": False, "rank": 4}, [0.95]),
        ("c", {"lr": 0.5, "optimizer": "Adagrad", "seed": 3, "batch size": 32}, [0.92]),
    ]:
        one = logger(name, {"data": "digits", **config}, tags={"baseline": ""} if name == "a" else {})
        for acc in results:
            one.on_result({"val/acc": acc, "val": 8, "acc": 2, "rank": 0})
        one.close("ERROR" if name == "c" else None)


def listed(api, where):
    """By the documented route, and by the page's."""
    found = sorted(api.get("trials", params={"where": where}).raise_for_status().json()["trials"]["name"])
    assert sorted(row["name"] for row in api.post("../page/rows", json={"where": where}).json()["rows"]) == found
    return "".join(found)


def test_condition_gives_the_same_trials_everywhere(store, url, sweep, api):
    for where, expected in {
        "lr < 0.01 and optimizer in ('sgd', 'adam') and val/acc > 0.9": "b",
        "val / acc = 4": "abc",
        "status = ERROR": "c",
        "optimizer = adam": "b",
        "optimizer=sgd and (seed=1 or seed=2)": "a",
        "wd!=0": "b",
        "aug=1": "a",
        "config/rank = 8": "a",
        '"batch size" >= 32': "c",
        "started_at > '2020-12-01' and started_at < 2999-01-01": "abc",
        "started_at < '2020-12-01 10:00'": "",
        "lower(optimizer) like 'ada%' and not wd is null": "b",
    }.items():
        assert "".join(store.trials(where=where)["trial"]) == listed(api, where) == expected, where
        printed = json.loads(cli("trials", "--where", where, "-s", url, "-f", "json").stdout)
        assert "".join(row["trial"] for row in printed) == expected


def test_condition_that_cannot_be_used_matches_nothing_and_says_why(store, sweep, api):
    for where, reason in {
        "seed=1,2": r"seed in \(1, 2\)",
        "rank = 8": "could mean result/rank or config/rank",
        "lrr < 1": "Closest: 'lr'",
        "optimizer = adamw": "Closest: 'adam'",
        "lr < 0.01 and": "",
        "lr<1 seed=1": "config/seed.*Join conditions with `and`",
    }.items():
        with pytest.raises(ResultStoreError, match=reason or None) as raised:
            store.trials(where=where)
        found = api.post("../page/listing", json={"where": where}).json()
        assert (found["listed"], found["problem"]) == (0, str(raised.value))
    choices = api.post("../page/listing", json={"where": "lr < 1 and rank = 8"}).json()["choices"]
    assert choices == ["lr < 1 and result/rank = 8", "lr < 1 and config/rank = 8"]


def test_words_search_names_tags_and_config_values(sweep, api):
    words = {"ADA": "bc", "baseline": "a", "digits adam": "b", "0.005": "b", "error": "c", "it's": "", "zzz": ""}
    assert {text: listed(api, text) for text in words} == words


def test_box_offers_keys_and_then_their_values(sweep, api):
    def offers(typed):
        return api.post("../page/offers", json={"where": typed}).json()

    assert offers("lr < 1 and opt") == ["lr < 1 and optimizer "]
    assert offers("optimizer = ad") == ["optimizer = 'Adagrad'", "optimizer = 'adam'"]
    assert offers("seed in (1, ") == [f"seed in (1, {seed}" for seed in (1, 2, 3)]


def test_saved_view_of_the_release_before_chooses_the_trials_that_it_chose(store, sweep, api):
    for terms, expected in {
        "lr<0.01 seed=2": "b",
        "lr=0.5, seed=3 or baseline": "ac",
        "optimizer~ADA": "bc",
        "Optimizer=ADAM": "b",
        "status=error": "c",
        "trial/name!=a": "bc",
        "aug=True": "a",
        '"batch size">=32': "c",
        "wd=0.1235": "b",  # As its cell showed it.
        "val/acc>0.94": "ab",  # Its score, which is the best value.
    }.items():
        store.save_view("old", urlencode({"scope": "best", "metric": "val/acc", "filter": terms, "logy": 1}))
        state = parse_qs(api.get("views").json()["old"])
        assert listed(api, state.pop("where")[0]) == expected, terms
        assert state == {"scope": ["best"], "metric": ["val/acc"], "logy": ["1"]}
    store.save_view("old", urlencode({"filter": "trial/rank=1 sgd"}))
    assert parse_qs(api.get("views").json()["old"]) == {
        "where": ["search('sgd')"],
        "brushes": ['["trial/rank", "range", 1, 1]'],
    }


def test_names_that_are_also_text_or_keywords(store, log, api):
    log("a", [{"loss": 1, "val_loss": 2}], {"loss": "mse", "monitor": "val_loss", "case": 1})
    log("b", [{"loss": 2, "val_loss": 1, "val_acc": math.nan}], {"loss": "mae", "monitor": "val_acc", "case": 2})
    assert [listed(api, where) for where in ("monitor = val_loss", "loss < val_loss", "config/loss = mae")] == [
        "a",
        "a",
        "b",
    ]
    assert api.post("../page/offers", json={"where": "cas"}).json() == ['"case" ']
    assert api.get("trials", params={"where": "diverged", "metric": "val_acc"}).json()["trials"]["name"] == ["b"]


def test_box_suggests_no_secret_that_an_earlier_release_stored(log, api, monkeypatch):
    with monkeypatch.context() as unmasked:
        unmasked.setattr(masking.Masker, "value", lambda _, value, name="": value)
        unmasked.setattr(masking.Masker, "config", lambda _, config: config)
        log("a", [], {"password": "hunter2-correct"})
    assert api.post("sql", json={"query": "SELECT length(text) FROM params"}).json()["rows"] == [[15]]
    for typed in ("password = hunter", "password = "):
        for route in ("offers", "listing"):
            assert "hunter2" not in api.post(f"../page/{route}", json={"where": typed}).raise_for_status().text
    for route in ("listing", "rows", "points", "side_by_side"):
        asked = {"group": ["config/password"], "sort": "config/password"}
        assert "hunter2" not in api.post(f"../page/{route}", json=asked).raise_for_status().text
