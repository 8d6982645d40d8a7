"""A framework's config, read so that no part of it can stop a training."""

import inspect
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from resultstore.core import values
from resultstore.core.masking import Masker
from resultstore.db.location import portable
from resultstore.errors import warn
from resultstore.journal.events import checked_tags

_MOST_DROPPED = 20


@contextmanager
def config_part(name: str) -> Iterator[None]:
    """Goes around the reading of one part of a config, which runs the framework's code or the user's."""
    try:
        yield
    except Exception as error:
        warn(
            f"The trial's config lacks {name}, which could not be read ({type(error).__name__}: "
            f"{values.as_text(error)[:300]}). To tell trials apart by it, describe it in the adapter's config=."
        )


def storable(config: Any) -> dict[str, Any]:
    """The config as plain values, without the keys that a logger would refuse."""
    with suppress(Exception):
        return values.plain_config(config)
    kept: dict[str, Any] = {}
    with config_part("the framework's part"):
        for key, value in (config if isinstance(config, Mapping) else vars(config)).items():
            with config_part(repr(values.as_text(key)[:60])):
                kept |= values.plain_config({key: value})
    # Keys that each fit can pass a limit together.
    for key in sorted(kept, key=lambda key: len(values.as_text(kept[key])), reverse=True)[:_MOST_DROPPED]:
        with config_part(repr(key[:60])):
            return values.plain_config(kept)
        del kept[key]
    return {}


def options_to_pickle(options: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments for a `SQLLogger`, with no secret that a saved pickle would show."""
    masker, safe = Masker.of_process(), dict(options)
    if safe.get("store") is not None:
        safe["store"] = portable(safe["store"])
    if safe.get("config") is not None:
        safe["config"] = masker.config(storable(safe["config"]))
    if safe.get("tags"):
        safe["tags"] = masker.tags(checked_tags(safe["tags"]))
    return safe


def constructor_arguments(owner: object, without: Container[str] = ()) -> dict[str, Any]:
    """The constructor's arguments that the object keeps as attributes of the same names."""
    names = inspect.signature(type(owner)).parameters
    return {name: getattr(owner, name) for name in names if name not in without and name in vars(owner)}


def as_written(number: float | str) -> float:
    """The shortest decimal that gives this float32: 0.001 for 0.0010000000474974513."""
    return float(str(np.float32(number)))
