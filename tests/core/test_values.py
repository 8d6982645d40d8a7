"""Values and keys come back as they went in."""

import argparse
import dataclasses
import enum
import json
import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pydantic
import pytest
from omegaconf import OmegaConf

from resultstore import ResultStoreWarning
from resultstore.errors import LimitError
from tests.support import exact, run_python

ODD_KEYS = ["acc@5", "loss (train)", "a.b", "100%", ":x", 'we"ird', "точность", "it's", "%s", "`t`", "a?", " "]


class Colour(enum.Enum):
    RED = 1


@pytest.mark.parametrize(
    "value",
    [
        *(0.1, -0.0, 5e-324, 1.7976931348623157e308, math.nan, math.inf, -math.inf),
        *(0, -1, 2**53 + 1, 2**63, 2**70, -(2**70), pytest.param(10**5000, id="5000 digits")),
        *(
            True,
            False,
            None,
            "",
            "NaN",
            "1e5",
            "a\0b",
            "\ufdd00041",
            pytest.param("\udc80", id="surrogate"),
            "line\n\\N",
        ),
        *([], [1, 2.0, "x", None, [True]], [math.nan, "NaN", -math.inf, 2**70], [{"a": -0.0}], {}),
    ],
)
def test_value_comes_back_exactly_from_a_result_and_a_config(log, store, value):
    log("a", [{"x": value}], {"x": value})
    assert exact(list(store.results("a"))) == exact([{"x": value}])
    trial = store.trial("a")
    assert exact(trial.config) == exact(trial.last_result) == exact({"x": value})
    assert store.trials(where={"config/x": value, "x": value})["trial"].tolist() == ["a"]
    assert len(store.progress()) == 1
    assert store.check() == []


def test_json_in_the_store_is_valid_json(log, store):
    odd = [math.nan, math.inf, -math.inf]
    log("a", [{"x": odd}], {"x": odd})
    texts = store.sql("SELECT config FROM trials UNION ALL SELECT text FROM metrics")["config"]
    names = ["NaN", "Infinity", "-Infinity"]
    assert [json.loads(text, parse_constant=pytest.fail) for text in texts] == [{"x": names}, names]


def test_nan_is_null_with_its_text_and_infinity_is_a_number(log, store):
    log("a", [{"x": math.nan}, {"x": math.inf}, {"x": -math.inf}])
    found = store.sql("SELECT value, text, type FROM metrics ORDER BY seq")
    assert found["value"].isna().tolist() == [True, False, False]
    assert found["value"].tolist()[1:] == [math.inf, -math.inf]
    assert (found["text"][0], set(found["type"])) == ("NaN", {"float"})


def test_numpy_values_become_python_values(log, store):
    logged = {"f": np.float32(0.1), "d": np.float64(0.5), "i": np.int64(3), "b": np.bool_(True), "s": np.str_("x")}
    logged |= {"zero_d": np.array(2.5), "one": np.array([[7]]), "small": np.eye(2), "long": np.longdouble(0.25)}
    log("a", [logged])
    expected = {"f": float(np.float32(0.1)), "d": 0.5, "i": 3, "b": True, "s": "x", "zero_d": 2.5, "one": 7}
    assert exact(next(store.results("a"))) == exact(expected | {"small": [[1.0, 0.0], [0.0, 1.0]], "long": 0.25})


def test_keys_of_other_types_become_text(log, store):
    log("a", [{np.str_("a"): 1.0}, {enum.Enum("Key", {"B": "b"}, type=str).B: 2.0}, {3: 3.0}])
    assert list(store.results("a")) == [{"a": 1.0}, {"b": 2.0}, {"3": 3.0}]


def test_one_key_keeps_values_of_several_types(log, store):
    log("a", [{"x": 0}, {"x": 0.5}, {"x": "n/a"}, {"x": True}, {"y": 1}])
    assert exact(store.progress()["x"].tolist()) == exact([0, 0.5, "n/a", True, None])
    assert store.sql("SELECT type FROM metrics WHERE key = 'x' ORDER BY seq")["type"].tolist() == [
        "int",
        "float",
        "str",
        "bool",
    ]
    assert store.sql("SELECT x FROM exp_progress ORDER BY seq")["x"].tolist()[:2] == [0, 0.5]


def test_fraction_after_integers_is_not_cut_in_the_wide_views(logger, store):
    log = logger()
    for value in (1, 0.5):
        log.on_result({"x": value})
        log.flush()
    assert store.sql("SELECT x FROM exp_progress ORDER BY seq")["x"].tolist() == [1, 0.5]
    assert store.sql("SELECT x FROM exp_trials")["x"].tolist() == [0.5]


def test_other_objects_are_stored_as_text_with_one_warning_per_key(log, store):
    with pytest.warns(ResultStoreWarning) as told:
        log("a", [{"p": Path("x"), "big": np.zeros(10_001)}] * 3)
    assert [("'p'" in str(w.message), "'big'" in str(w.message)) for w in told] == [(True, False), (False, True)]
    assert store.progress()["p"].tolist() == ["x"] * 3


def test_changing_an_object_after_logging_it_changes_nothing(logger, store):
    config, result = {"layers": [1]}, {"xs": [1], "n": {"a": 1}}
    with logger("a", config) as log:
        log.on_result(result)
        config["layers"].append(2), result["xs"].append(2), result["n"].clear()
    assert (store.trial("a").config, list(store.results("a"))) == ({"layers": [1]}, [{"xs": [1], "n/a": 1}])


def test_awkward_config_is_readable_and_equal_to_its_twin(log, store):
    def config():
        made = {"path": Path("d"), "enum": Colour.RED, "class": Path, "f": lambda: 0, "set": {"b", "a"}}
        made |= {"tuple": (1, 2), "empty": {}, "by": {1: "one"}, "object": object()}
        made["self"] = made
        return made

    first, second = config(), config()
    log("a", [], first).close()
    assert log("a", [], second).trial == "a"
    stored = store.trial("a").config
    assert "<lambda>" in stored.pop("f") and "Path" in stored.pop("class")
    assert stored == {
        "path": "d",
        "enum": "Colour.RED",
        "set": ["a", "b"],
        "tuple": [1, 2],
        "empty": {},
        "by": {"1": "one"},
        "object": "<object object>",
        "self": "<circular reference>",
    }


@dataclasses.dataclass
class Net:
    depth: int = 3


@dataclasses.dataclass
class Settings:
    lr: float = 0.1
    net: Net = dataclasses.field(default_factory=Net)


class Model(pydantic.BaseModel):
    lr: float = 0.1
    net: Net = Net()


@pytest.mark.parametrize(
    "config",
    [
        Settings(),
        Model(),
        argparse.Namespace(lr=0.1, net=argparse.Namespace(depth=3)),
        OmegaConf.create({"lr": "${oc.decode:'0.1'}", "net": {"depth": 3}}),
    ],
    ids=lambda config: type(config).__name__,
)
def test_config_objects_are_nested_dicts(log, store, config):
    log("a", [], config)
    assert store.trial("a").config == {"lr": 0.1, "net": {"depth": 3}}


def test_any_text_is_a_key_in_logs_views_and_where(log, store):
    log("a", [dict.fromkeys(ODD_KEYS, 1.0)], dict.fromkeys(ODD_KEYS, 1))
    log("b", [dict.fromkeys(ODD_KEYS, 2.0)], dict.fromkeys(ODD_KEYS, 2))
    for key in ODD_KEYS:
        quoted = key.replace('"', '""')
        assert store.best(key, "max").trial == "b"
        assert store.sql(f'SELECT "{quoted}" FROM exp_progress WHERE trial = ?', ["a"])[key].tolist() == [1.0]
        assert store.trials(where=f'"{quoted}" > 1 AND "config/{quoted}" = 2')["trial"].tolist() == ["b"]
        assert store.trials(where={key: 1.0})["trial"].tolist() == ["a"]


def test_keys_and_names_that_sql_cannot_hold_come_back(log, store):
    odd = {"": 1, "a\0": 2, "\udc80": 3, "k" * 2000: 4}
    log("t\0", [odd], odd, experiment="e\0")
    assert list(store.results("t\0", "e\0")) == [odd]
    assert store.progress().iloc[0, 5:].tolist() == store.trials().iloc[0, 5:9].tolist() == [1, 2, 3, 4]
    assert store.check() == []


@pytest.mark.parametrize("result", [{"a/b": 1, "a": {"b": 2}}, {"a": {"b": 2}, "a/b": 1}])
def test_two_paths_to_one_key_keep_both_values(log, store, result):
    with pytest.warns(ResultStoreWarning, match="a/b"):
        log("a", [result])
    assert list(store.results("a")) == [{"a/b": 1, "a/b (2)": 2}]


def test_keys_that_collide_with_our_columns_get_a_prefix(log, store):
    log("a", [{"trial": 7, "status": "ok", "result/trial": 8, "config/lr": 9}], {"lr": 1})
    row = store.trials().iloc[0]
    assert row[["trial", "status", "result/status", "result/trial", "result/result/trial"]].tolist() == [
        "a",
        "TERMINATED",
        "ok",
        8,
        7,
    ]
    assert row[["config/lr", "result/config/lr"]].tolist() == [1, 9]
    assert store.progress()["result/status"].tolist() == ["ok"]
    assert len(store.trials(where="status = 'TERMINATED' AND \"result/status\" = 'ok'")) == 1


def test_forty_thousand_keys_in_one_trial(log, store):
    log("a", [{f"k{i}": float(i) for i in range(start, start + 10_000)} for start in range(0, 40_000, 10_000)])
    frame = store.progress("a", metrics=["k3", "k39999"])
    pd.testing.assert_frame_equal(
        frame.iloc[:, 5:], pd.DataFrame({"k3": [3, None], "k39999": [None, 39999]}, dtype=float)
    )
    assert store.best("k39999", "max").result["k30000"] == 30000
    assert store.sql("SELECT value FROM metrics WHERE key = 'k39999'")["value"].tolist() == [39999]
    assert store.sql("SELECT k1000 FROM exp_progress WHERE step = 1")["k1000"].tolist() == [1000]
    assert store.sql("SELECT k1000 FROM exp_trials")["k1000"].tolist() == [1000]


def nested(depth):
    value = 1
    for _ in range(depth):
        value = {"k": value}
    return value


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: nested(100_000), "64 levels"),
        (lambda: dict.fromkeys(range(100_001), 1), "100,000 keys"),
        (lambda: {"k" * 2001: 1.0}, "2,000 bytes"),
        (lambda: {"я" * 1001: 1.0}, "2,000 bytes"),
        (lambda: {"text": "x" * (2**25 + 1), "y": 1}, "'text'"),
        (lambda: {"x": range(10**12)}, "list items"),
        (lambda: {"x": 1 << 400_000}, "digits"),
    ],
)
def test_input_past_a_limit_is_refused_and_the_logger_goes_on(logger, store, make, named):
    with logger() as log:
        for call in (log.on_result, log.update_config):
            with pytest.raises(LimitError, match=named):
                call(make())
        log.on_result(nested(60))
    assert list(store.results("a")) == [{"/".join("k" * 60): 1}]


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_refusals_need_little_memory():
    done = run_python("""
        import resource
        log = SQLLogger()
        lists, dicts, text = [0] * 10, {"a": 0}, "x" * 2**24
        for _ in range(30):
            lists, dicts = [lists] * 10, dict.fromkeys("abcdefghij", dicts)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 200 * 2**20,) * 2)
        for value in (lists, dicts, [text] * 10**5, dict.fromkeys(range(10**4), text)):
            try:
                log.on_result({"x": value})
            except ValueError as error:
                print(type(error).__name__)
        log.on_result({"x": 1})
        log.close()
    """)
    assert (done.stdout.split(), done.stderr) == (["LimitError"] * 4, "")
