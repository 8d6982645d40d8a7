"""The Python objects that `yaml.dump` writes into a config file."""

import argparse
import base64
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import math
import pickle
import random
import re
import struct
import types
import uuid
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np
import pydantic
import yaml
from omegaconf import OmegaConf

from resultstore.importers.parsers import files
from resultstore.importers.parsers.diagnostics import Diagnostics
from tests.support import exact


class Activation(enum.Enum):
    RELU = "relu"


@dataclasses.dataclass
class Net:
    width: object


@dataclasses.dataclass(slots=True)
class Slotted:
    width: int


class Attributes(dict):
    pass


class Model(pydantic.BaseModel):
    width: int


Pair = collections.namedtuple("Pair", "low high")

OBJECTS = [
    (np.float64(0.01), 0.01),
    (np.float32(0.5), 0.5),
    (np.int64(-3), -3),
    (np.bool_(True), True),
    (np.str_("adam"), "adam"),
    (np.datetime64("2020-01-02"), "2020-01-02"),
    (np.array([[1, 2], [3, 4]], ">i2").T, [[1, 3], [2, 4]]),
    (np.array([1, "a"], object), [1, "a"]),
    (np.zeros(10_001), "<float64 array of shape (10001,)>"),
    (np.dtype("float32"), "float32"),
    (np.float32, "numpy.float32"),
    (PurePosixPath("/data/x"), "/data/x"),
    (PureWindowsPath("C:/data/x"), "C:\\data\\x"),
    (Path(), "."),
    (Activation.RELU, "relu"),
    (argparse.Namespace(lr=np.float64(0.1)), {"lr": 0.1}),
    (argparse.Namespace(), {}),
    (types.SimpleNamespace(lr=1), {"lr": 1}),
    ((1, (2,)), [1, [2]]),
    ({(1, 2): 3}, {"(1, 2)": 3}),
    ({3, 1}, [1, 3]),
    (frozenset("ba"), ["a", "b"]),
    (Pair(1, 2), [1, 2]),
    (collections.OrderedDict(b=1, a=2), {"b": 1, "a": 2}),
    (collections.defaultdict(list, a=[1]), {"a": [1]}),
    (collections.Counter("aa"), {"a": 2}),
    (collections.deque([1, 2], 5), [1, 2]),
    (Attributes(a=1), {"a": 1}),
    (Net(Net(2)), {"width": {"width": 2}}),
    (Slotted(2), {"width": 2}),
    (Model(width=2), {"width": 2}),
    (OmegaConf.create({"a": 1, "b": ["${a}", {"c": None}]}), {"a": 1, "b": ["${a}", {"c": None}]}),
    (decimal.Decimal("0.1"), 0.1),
    (fractions.Fraction(1, 4), 0.25),
    (datetime.date(2020, 1, 2), "2020-01-02"),
    (datetime.time(1, 2), "01:02:00"),
    (datetime.timedelta(minutes=90), "1:30:00"),
    (uuid.UUID(int=5), "00000000-0000-0000-0000-000000000005"),
    (re.compile("a+"), "a+"),
    (range(3), "range(0, 3, 1)"),
    (math.sqrt, "math.sqrt"),
    (math, "math"),
    (functools.partial(math.isclose, rel_tol=0.1), {"func": "math.isclose", "rel_tol": 0.1}),
]


def tensor(kind, data, offset, shape, strides):
    """As PyTorch writes one: its storage is five pickles, a length and the bytes."""
    pickles = [pickle.dumps(part, 2) for part in (1, 2, {})] + [
        f"ctorch\n{kind}Storage\n.".encode(),
        pickle.dumps([], 2),
    ]
    saved = base64.b64encode(b"".join(pickles) + bytes(8) + data).decode()
    storage = f"!!python/object/apply:torch.storage._load_from_bytes [!!binary {saved}]"
    return f"!!python/object/apply:torch._utils._rebuild_tensor_v2 [{storage}, {offset}, {shape}, {strides}, false]"


OF_TORCH = {
    "!!python/object/apply:torch.device [cuda, 0]": "cuda:0",
    "!!python/object/apply:torch.device [cpu]": "cpu",
    "!!python/name:torch.float16 ''": "torch.float16",
    "!!python/object/apply:torch.Size [!!python/tuple [1, 2]]": [1, 2],
    tensor("Float", struct.pack("<4f", 9, 0.5, 9, 2), 1, [2], [2]): [0.5, 2.0],
    tensor("Long", struct.pack("<q", 7), 0, [], []): 7,
    "!!python/object:torch.nn.ELU {alpha: 1.0, training: true, _modules: {}, _hooks: {}}": {
        "__class__": "torch.nn.ELU",
        "alpha": 1.0,
    },
}
TEXTS = [yaml.dump({"x": given}) for given, _ in OBJECTS] + [f"x: {text}\n" for text in OF_TORCH]


def test_python_objects_become_the_values_that_they_stand_for(store, write):
    expected = dict(enumerate([value for _, value in OBJECTS] + list(OF_TORCH.values())))
    dumped = yaml.dump({str(at): given for at, (given, _) in enumerate(OBJECTS)})
    write("v0/hparams.yaml", dumped + "".join(f"'{at}': {text}\n" for at, text in enumerate(OF_TORCH, len(OBJECTS))))
    write("v0/metrics.csv", "step,x\n0,1\n")
    assert store.import_logs("logs").skipped == []
    config = store.trial("v0").config
    assert [exact(config[str(at)]) for at in expected] == list(map(exact, expected.values()))


def test_config_that_is_itself_an_object_is_read(write):
    for given in (argparse.Namespace(width=1), Net(1), OmegaConf.create({"width": 1})):
        assert files.read_config(write("a.yaml", yaml.dump(given)), Diagnostics()) == {"width": 1}


def test_damaged_object_never_stops_an_import(write):
    choose = random.Random(0).choice
    odd = ["null", "-1", "x", "[]", "{}", "!!bool maybe", "!!timestamp soon", "!!int ''", "!!python/tuple 1", "9" * 30]
    for text in (text for text in TEXTS if len(text) < 2000):
        words = [match for match in re.finditer(r"(?<=[ \[])[^\s,\[\]]+(?=[\n,\]])", text)]
        for word in (choose(words) for _ in range(8 if words else 0)):
            path = write("a.yaml", text[: word.start()] + choose(odd) + text[word.end() :])
            diagnostics = Diagnostics()
            assert files.read_config(path, diagnostics) or diagnostics.skipped
