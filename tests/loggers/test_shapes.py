"""pretty_print and flatten_dict."""

import numpy as np
import pytest
import yaml

from resultstore import flatten_dict, pretty_print


def test_pretty_print_is_block_yaml_without_config_and_top_level_none():
    result = {"config": {"lr": 1}, "gone": None, "info": {"kept": None, "sizes": np.arange(2)}, "loss": np.float32(0.5)}
    assert pretty_print(result) == "info:\n  kept: null\n  sizes:\n  - 0\n  - 1\nloss: 0.5\n"
    assert len(result) == 4


def test_pretty_print_keeps_control_characters_from_the_terminal():
    text = pretty_print({"note": "\x1b[2Jточность"})
    assert "\x1b" not in text
    assert yaml.safe_load(text) == {"note": "\x1b[2Jточность"}


def test_flatten_dict_joins_keys_and_leaves_values_and_input_alone():
    array = np.arange(3)
    nested = {"a": {"b": {1: array}, "empty": {}}, "c": None}
    flat = flatten_dict(nested, delimiter=":")
    assert list(flat) == ["a:b:1", "a:empty", "c"]
    assert flat["a:b:1"] is array
    assert list(nested["a"]) == ["b", "empty"]


def test_flatten_dict_names_colliding_keys_as_the_store_does(log, store):
    result = {"a": {"b": 2}, "a/b": 1}
    assert flatten_dict(result) == {"a/b": 1, "a/b (2)": 2}
    with pytest.warns(UserWarning, match="flatten to the key"):
        log("t", [result])
    assert list(store.results("t")) == [flatten_dict(result)]


def test_flatten_dict_stops_at_a_dict_that_holds_itself():
    looped = {"a": 1}
    looped["self"] = looped
    assert list(flatten_dict(looped)) == ["a", "self"]
