"""The arguments that a library's object was made with, as far as it keeps them, and none of its working state."""

import enum
import functools
import inspect
import re
import sys
import types
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from resultstore.core.containers import is_a
from resultstore.core.origins import is_library
from resultstore.core.scalars import as_text

_NO_SETTINGS = sys.stdlib_module_names | {"resultstore"}
# These say how far a run has come, or where and when it was launched.
_STATE = re.compile(
    r"last_epoch|verbose|_?(?:global_)?step|epoch|(?:.*_)?(?:dir|dirpath|path|root|folder|file|filename|name|id|uuid)"
    r"|logdir|device|(?:.*_)?(?:rank|pid|port|host|time|timestamp)|version|comment|generator|optimizer"
)
_SCHEDULER = "torch.optim.lr_scheduler", "LRScheduler"
_SCHEDULED = ("initial_lr", "max_lr", "min_lr", "base_momentum", "max_momentum")
_MOST_ITEMS, _MAX_DEPTH = 1000, 4


def missing_from(text: str, value: Any) -> dict[str, Any]:
    """The object's non-default arguments, if its text lacks any of them. Otherwise none."""
    given: dict[str, Any] = {}
    with suppress(Exception):
        if not isinstance(value, type) and _has_settings(type(value).__module__):
            given = _kept_arguments(value)
    return given if not all(_is_shown(one, text) for one in given.values()) else {}


def settings(module: str, found: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a library's values that are the same in every run of one program."""
    if not _has_settings(module):
        return {}
    return {name: one for name, one in found.items() if not _STATE.fullmatch(name) and _is_setting(one, 0)}


def _has_settings(module: str) -> bool:
    return is_library(module) and (module or "builtins").partition(".")[0] not in _NO_SETTINGS


def _kept_arguments(value: Any) -> dict[str, Any]:
    kind: Any = type(value)
    held, given = vars(value), {}
    for name, default in _parameters(kind).items():
        for spelling in (name, f"_{name}", f"{name}s"):
            if spelling in held:
                if not (
                    type(default) in (bool, int, float, str, tuple, type(None))
                    and as_text(held[spelling]) == str(default)
                ):
                    given[name] = held[spelling]
                break
    if is_a(value, *_SCHEDULER):
        # Some keep their arguments only in these. The optimizer's own text has the rate of the moment.
        groups = value.optimizer.param_groups
        given |= {name: [group[name] for group in groups] for name in _SCHEDULED if name in groups[0]}
        given |= (
            {"phases": [phase["end_step"] for phase in held["_schedule_phases"]]} if "_schedule_phases" in held else {}
        )
        given |= {"anneal_strategy": held["_anneal_func_type"]} if "_anneal_func_type" in held else {}
    return settings(type(value).__module__, given)


@functools.lru_cache(maxsize=256)
def _parameters(kind: type) -> dict[str, Any]:
    """Constructor parameters and defaults, with those of base classes, which are often passed on as **kwargs."""
    found: dict[str, Any] = {}
    for owner in reversed(kind.__mro__[:-1]):
        if isinstance(init := vars(owner).get("__init__"), types.FunctionType):
            found |= {name: one.default for name, one in list(inspect.signature(init).parameters.items())[1:]}
    return found


def _is_setting(value: Any, depth: int) -> bool:
    if value is None or isinstance(value, bool | int | float | str | enum.Enum):
        return True
    if depth >= _MAX_DEPTH:
        return False
    if isinstance(value, list | tuple | dict):
        items = list(value.values() if isinstance(value, dict) else value)
        return len(items) <= _MOST_ITEMS and all(_is_setting(item, depth + 1) for item in items)
    is_number = getattr(value, "shape", None) == () and type(value).__module__ == "numpy"
    return is_number or isinstance(value, types.FunctionType | functools.partial) or is_a(value, *_SCHEDULER)


def _is_shown(value: Any, text: str) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(_is_shown(item, text) for item in (value.values() if isinstance(value, dict) else value))
    is_implied = bool(text) and value is None
    return is_implied or bool(re.search(rf"(?<![\w.]){re.escape(as_text(value))}(?!\w|\.\d*[1-9])", text))
