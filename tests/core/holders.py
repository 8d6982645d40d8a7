"""The many ways in which a config can hold a value, importable by another process."""

import argparse
import collections
import dataclasses
import enum
import functools
import logging
import multiprocessing
import random
import threading
from decimal import Decimal
from pathlib import Path

import attrs
import numpy as np

Pair = collections.namedtuple("Pair", "first second")
Colour = enum.Enum("Colour", "RED BLUE")


class Plain:
    def __init__(self, value):
        self.value = value

    def method(self):
        return self.value


class Slotted:
    __slots__ = ("unset", "value")

    def __init__(self, value):
        self.value = value


class Private:
    def __init__(self, value):
        self.__value = value


class Showing(Plain):
    def __repr__(self):
        return f"Showing({self.value!r})"


class Hiding:
    def __init__(self, value, shown=1):
        self.value, self.shown = value, shown

    def __repr__(self):
        return f"Hiding(shown={self.shown})"


class Circular:
    def __init__(self, value):
        self.child = Plain({"parent": self, "value": value})


class Busy:
    """Holds things that are another in each process."""

    def __init__(self, value):
        self.value, self.tags = value, {"a", "b", "c", "d"}
        self.lock, self.log, self.rng = threading.RLock(), logging.getLogger("x"), random.Random()
        self.thread, self.process = threading.current_thread(), multiprocessing.current_process()


class Handler(logging.Handler):
    def __init__(self, value):
        super().__init__()
        self.value = value


@attrs.frozen
class Attrs:
    value: object


@attrs.define
class QuietAttrs:
    value: object = attrs.field(repr=False)


@dataclasses.dataclass
class Data:
    value: object


def scale(x, by=1):
    return x * by


def in_dict(value):
    return {"key": value, frozenset("abcd"): 1}


def in_namespace(value):
    return argparse.Namespace(value=value)


def in_named_tuple(value):
    return Pair(1, value)


def in_partial(value):
    return functools.partial(scale, by=value)


def in_partial_arguments(value):
    return functools.partial(scale, value)


def in_method(value):
    return Plain(value).method


def in_lambda(value):
    return lambda x: x in {"a", "b", "c"} or value


def in_closure(value):
    def schedule(step):
        return step * value

    return schedule


def in_default(value):
    return lambda x, by=value: x * by


def in_class(value):
    return type("Settings", (), {"value": [value]})()


HOLDERS = [
    *(Plain, Slotted, Private, Showing, Hiding, Circular, Busy, Handler, Attrs, QuietAttrs, Data),
    *(in_dict, in_namespace, in_named_tuple, in_partial, in_partial_arguments, in_method),
    *(in_lambda, in_closure, in_default, in_class),
]
_SIMPLE = [None, True, False, 0, 1, -1, 2, 12, 0.1, 0.1000000001, Decimal("0.3"), "", "2", "a", "None", b"a", Path("d")]
_SIMPLE += [[], {}, [1, 2], [2, 1], [[1], 2], {"a": 1}, {"b": 1}, {"p", "q", "r"}, {"p", "q", "s"}, *Colour, scale, int]
# Each makes a value that differs from all the others.
LEAVES = [
    *(functools.partial(lambda value: value, value) for value in _SIMPLE),
    lambda: lambda x: x + 1,
    lambda: lambda x: x + 2,
    lambda: lambda x: x * 2,
    lambda: np.arange(20_000) == 10_000,
    lambda: np.arange(20_000) == 10_001,
]


def config(seed, leaf):
    """A value inside some holders. Equal seeds give the same holders."""
    rng, value = random.Random(seed), LEAVES[leaf]()
    for holder in rng.choices(HOLDERS, k=rng.randint(1, 4)):
        value = holder(value)
    return {"lr": 0.1, "x": value}


def sample():
    configs = [config(seed, seed % len(LEAVES)) for seed in range(300)]
    return [*configs, {"thread": threading.current_thread(), "process": multiprocessing.current_process()}]
