"""Inspect the call stack, for what a framework's hooks do not pass to an adapter."""

import sys
import traceback
from collections.abc import Iterator
from types import FrameType


def calls_in(*modules: str) -> Iterator[FrameType]:
    """This thread's frames that run code of these modules, the innermost first."""
    return (frame for frame, _ in traceback.walk_stack(sys._getframe(1)) if frame.f_globals.get("__name__") in modules)


def depth_of_caller(package: str) -> int:
    """The `stacklevel`, for the function that asks, of the first call from outside this package."""
    names = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return next((depth for depth, name in enumerate(names, 1) if not name.startswith(package)), 1)
