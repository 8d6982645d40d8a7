"""Configs that differ are told apart, and equal ones are equal in every process."""

import argparse
import collections
import functools
import itertools
import json
import logging
import numbers
import os
import random
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import attrs
import numpy as np
import pandas as pd
import pytest
from absl import flags
from ml_collections import ConfigDict, FrozenConfigDict
from omegaconf import OmegaConf

from resultstore import ResultStoreWarning
from resultstore.core.cells import config_digest
from resultstore.core.values import flatten, plain_config
from resultstore.errors import InvalidTypeError
from tests.core import holders
from tests.core.holders import HOLDERS, Attrs, Hiding, Plain, Showing, Slotted
from tests.support import ROOT, exact, run_python

PLAIN = "tests.core.holders.Plain"


def digest(config):
    return config_digest(plain_config(config))


def stored(value):
    return plain_config({"x": value})["x"]


def test_objects_that_differ_in_a_field_are_two_trials_and_a_twin_finds_its_own(log, store):
    log(None, [{"acc": 1}], {"model": Plain(1)}, logdir="r/a")
    with pytest.warns(ResultStoreWarning, match="a-2"):
        log(None, [{"acc": 2}], {"model": Plain(2)}, logdir="r/a")
    assert log(None, [], {"model": Plain(2)}, logdir="r/a", resume_from=1).trial == "a-2"
    assert store.trial("a").config == {"model": {"__class__": PLAIN, "value": 1}}
    assert store.trials(where={"config/model/value": 2})["acc"].tolist() == [2]


@pytest.mark.parametrize("holder", HOLDERS, ids=lambda holder: holder.__name__)
def test_every_holder_tells_its_values_apart(holder):
    digests = [digest({"x": holder(make())}) for make in holders.LEAVES]
    assert len(set(digests)) == len(digests)
    assert digests == [digest({"x": holder(make())}) for make in holders.LEAVES]


def test_configs_that_differ_in_one_nested_field_never_compare_equal():
    for seed in range(400):
        one, other = random.Random(seed).sample(range(len(holders.LEAVES)), 2)
        assert digest(holders.config(seed, one)) != digest(holders.config(seed, other)), seed


def test_set_in_a_key_is_stored_alike_whichever_order_its_text_has():
    for one, other in itertools.combinations("abcdefghij", 2):
        pair, text = frozenset([one, other]), f"frozenset({{'{one}', '{other}'}})"
        for key, expected in [
            (pair, text),
            ((pair,), f"({text},)"),
            (frozenset([(pair, 1)]), f"frozenset({{({text}, 1)}})"),
        ]:
            assert stored(Showing({key: 1}))["value"] == {expected: 1}
    assert stored(Showing({frozenset("a"): 1})) == "Showing({frozenset({'a'}): 1})"


def test_equal_configs_compare_equal_across_processes():
    code = """
        from resultstore.core.cells import config_digest
        from resultstore.core.values import plain_config
        from tests.core import holders
        print(*(config_digest(plain_config(config)) for config in holders.sample()))
    """
    here = [digest(config) for config in holders.sample()]
    for seed in "12":
        done = run_python(code, cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": seed})
        assert done.stdout.split() == here, done.stderr


def test_text_that_shows_every_field_stays_as_earlier_releases_stored_it():
    assert stored(Showing(0.1)) == "Showing(0.1)"
    assert stored(Showing(["a", Path("d"), Showing(None)])) == f"Showing(['a', {Path('d')!r}, Showing(None)])"
    assert stored(Attrs({"a": 1e-5})) == "Attrs(value={'a': 1e-05})"
    assert stored(ConfigDict({"lr": 0.1})) == "lr: 0.1\n"
    assert stored(holders.Pair(1, 2)) == [1, 2]
    assert stored(functools.partial(holders.scale, 2, by="x")) == "functools.partial(<function scale>, 2, by='x')"
    assert stored(Showing(1).method) == "<bound method Plain.method of Showing(1)>"
    assert stored(holders.scale) == "<function scale>"
    assert stored(Plain) == f"<class '{PLAIN}'>"
    assert stored(np.random.default_rng()) == "Generator(PCG64)"
    assert stored(logging.getLogger("train")) == "<Logger train (WARNING)>"
    assert stored(threading.Lock()) == "<unlocked _thread.lock object>"
    assert stored(np.arange(3)) == [0, 1, 2]


def test_field_that_a_text_hides_is_not_mistaken_for_one_that_it_shows():
    assert len({digest({"x": Hiding(hidden, shown=12)}) for hidden in (1, 2, 12, "Hiding", "shown2")}) == 5


def test_classes_with_the_same_fields_differ():
    assert digest({"x": Plain(1)}) != digest({"x": Slotted(1)})


def test_subclass_of_a_librarys_class_adds_only_its_own_fields_to_the_text():
    class Parser(argparse.ArgumentParser):
        def __init__(self):
            super().__init__("train")
            self.passes = 2

    found = stored(Parser())
    assert (found.pop("__class__").endswith("Parser"), found) == (True, {"passes": 2, "__text__": str(Parser())})


def absl_flags():
    made = flags.FlagValues()
    flags.DEFINE_float("lr", 0.5, "", short_name="l", flag_values=made, module_name="train.py")
    flags.DEFINE_bool("logtostderr", False, "", flag_values=made, module_name="absl.logging")
    flags.DEFINE_bool("fast_math", False, "", flag_values=made, module_name="numpy")
    made(["train.py", "--lr=0.1", "--logtostderr"])
    made["net"] = flags.Flag(flags.ArgumentParser(), None, "net", None, "")
    made.net = ConfigDict({"value": 3})
    return made


@attrs.define
class AttrsConfig:
    lr: float = 0.1
    net: Attrs = attrs.Factory(lambda: Attrs(3))


class ClassConfig:
    lr = 0.1
    net = {"value": 3}  # noqa: RUF012


@pytest.mark.parametrize(
    "make",
    [
        absl_flags,
        AttrsConfig,
        ClassConfig,
        lambda: ClassConfig,
        lambda: ConfigDict({"lr": 0.1, "net": {"value": 3}}),
        lambda: FrozenConfigDict({"lr": 0.1, "net": {"value": 3}}),
        lambda: collections.namedtuple("Config", "lr net")(0.1, Attrs(3)),
    ],
)
def test_config_is_read_by_its_fields(log, store, make):
    log("a", [], make())
    assert store.trial("a").config == {"lr": 0.1, "net": {"value": 3}}


@pytest.mark.parametrize(
    "config", ["runs/a", Path("runs/a"), [1], 3, logging.getLogger(), dict, holders.scale, object()]
)
def test_what_has_no_fields_is_refused_as_a_config(config):
    with pytest.raises(InvalidTypeError, match="A config must be"):
        plain_config(config)


def test_bad_interpolation_spoils_only_itself():
    bad = {"copy": "${lr}", "bad": "${nowhere}", "missing": "???"}
    config = OmegaConf.create({"lr": 0.1, **bad, "inner": bad, "list": [*bad.values(), bad], "loop": "${loop}"})
    good = bad | {"copy": 0.1}
    expected = {"lr": 0.1, **good, "inner": good, "list": [*good.values(), good], "loop": "${loop}"}
    assert plain_config(config) == expected
    assert stored(config.list) == expected["list"]
    assert stored(Plain(config))["value"] == expected
    assert flatten(config) == flatten(expected)


class Moody(Mapping):
    def __getitem__(self, key):
        return {"good": 1}[key]

    def __iter__(self):
        return iter(["bad", "good"])

    def __len__(self):
        return 2


class MoodyList(Sequence):
    def __getitem__(self, index):
        return 1 // [0, 1][index]

    def __len__(self):
        return 2


def fail(*_):
    raise RuntimeError


@pytest.mark.parametrize("base", [object, Plain, Moody, MoodyList])
@pytest.mark.parametrize(
    "broken",
    [
        *({name: fail} for name in ("__getattribute__", "__getattr__", "__len__", "__iter__", "__repr__", "__eq__")),
        *({name: property(fail)} for name in ("shape", "__class__", "__dict__", "area")),
    ],
    ids=lambda broken: next(iter(broken)),
)
def test_object_that_raises_spoils_only_itself(base, broken):
    kind = type("Broken", (base,), dict(broken))
    value = kind.__new__(kind)
    given = {"a": value, "b": [value, 1], "c": Plain([value, 2]), "lr": 0.1}
    config, result = plain_config(given), flatten(given)
    assert (config["b"][1], config["c"]["value"][1], config["lr"]) == (1, 2, 0.1)
    assert (result["b"][1], result["lr"]) == (1, 0.1)
    json.dumps([config, result])


def test_entry_that_raises_is_marked_and_told(log, store):
    with pytest.warns(ResultStoreWarning, match="raised an exception"):
        log("a", [{"m": Moody(), "l": MoodyList()}], Moody())
    assert store.trial("a").config == {"bad": "<unreadable: KeyError>", "good": 1}
    expected = {"m/bad": "<unreadable: KeyError>", "m/good": 1, "l": ["<unreadable: ZeroDivisionError>", 1]}
    assert list(store.results("a")) == [expected]


@numbers.Real.register
class Half:
    def __float__(self):
        return 0.5


def test_real_number_of_any_type_is_a_number(log, store):
    given = {"d": Decimal("0.1"), "f": Fraction(1, 4), "r": Half(), "big": Decimal(2**60 + 1), "nan": Decimal("NaN")}
    given |= {"list": [Fraction(3)], "long": np.array([0.5, 2], np.longdouble)}
    log("a", [given], given)
    expected = {"d": 0.1, "f": 0.25, "r": 0.5, "big": 2**60 + 1, "nan": np.nan, "list": [3.0], "long": [0.5, 2.0]}
    assert exact(next(store.results("a"))) == exact(store.trial("a").config) == exact(expected)


def test_what_is_no_real_number_stays_text():
    given = [1j, np.clongdouble(1j), Decimal("sNaN"), np.timedelta64(3, "s")]
    assert stored(given) == flatten({"x": given})["x"] == ["1j", "1j", "sNaN", "3 seconds"]


@pytest.mark.parametrize("make", [np.array, pd.Series, pd.DataFrame, np.longdouble, lambda x: x.astype(object)])
def test_large_arrays_that_differ_only_in_the_middle_differ(make):
    one, other = np.zeros(20_000), np.zeros(20_000)
    other[10_000] = 1e-9
    assert digest({"x": make(one)}) == digest({"x": make(one.copy())}) != digest({"x": make(other)})


def test_large_objects_stay_small_and_are_still_told_apart():
    def config(last):
        chain = last
        for _ in range(30):
            chain = Plain(chain)
        wide = Plain(0)
        vars(wide).update({f"field{n}": n for n in range(5000)}, last=last)
        vocabulary = {str(n): n for n in range(5000)} | {"last": last}
        parts = [chain, wide, Plain(vocabulary), Plain([*range(50_000), last]), Plain({"k" * 3000: last})]
        return flatten(plain_config(dict(enumerate(parts))))

    one, other = config(1), config(2)
    assert len(json.dumps(one)) < 1000
    assert {key[0] for key in one if one[key] != other[key]} == set("01234")


def test_object_that_never_ends_is_cut_short():
    tangle = chain = Plain(0)
    for _ in range(40):
        tangle = Plain([tangle] * 10)
    for _ in range(5000):
        chain = Plain(chain)
    assert len(flatten(plain_config({"chain": chain, "tangle": tangle, "range": Plain(range(10**20)), "lr": 1}))) < 10


def test_fields_give_away_neither_secrets_nor_the_environment(monkeypatch):
    monkeypatch.setenv("SOME_NAME", "hunter2")
    client = Plain({"Authorization": "hunter2", "url": "https://me:hunter2@host/x"})
    vars(client).update(env=os.environ, copy=dict(os.environ), _api_key="hunter2", token="hunter2" * 3)
    vars(client).update(module=os, log=logging.getLogger(), pad_token="[PAD]", max_tokens=5)
    for config in (client, {"client": client}, {"call": lambda: client}, {"call": client.method}):
        text = json.dumps(plain_config(config))
        assert ("hunter2" in text, "[PAD]" in text, "max_tokens" in text) == (False, True, True)


def test_using_a_cached_property_changes_no_config():
    class Lazy(Plain):
        square = functools.cached_property(lambda self: self.value**2)

    used = Lazy(3)
    assert (used.square, stored(used)) == (9, stored(Lazy(3)))


@pytest.mark.parametrize(("origin", "expected"), [({"dir_info": {}}, "1"), ({"archive_info": {}}, "<own.Own object>")])
def test_package_installed_from_a_folder_is_the_users_own(origin, expected):
    record = Path("site-packages/own-1.dist-info")
    record.mkdir(parents=True)
    (record / "direct_url.json").write_text(json.dumps(origin))
    (record / "RECORD").write_text("own.py,,\n")
    (record.parent / "own.py").write_text("class Own:\n    width = 1\n")
    code = """if True:
        import os, sys
        sys.path.append(os.path.abspath("site-packages"))
        from own import Own
        from resultstore.core.values import flatten, plain_config
        print([*flatten(plain_config({"x": Own()})).values()][-1])
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == expected
