"""The running calls of a framework, for the two things that no hook tells an adapter."""

import sys
import traceback
from collections.abc import Iterator
from types import FrameType


def calls_in(*modules: str) -> Iterator[FrameType]:
    """This thread's frames that run code of these modules, the innermost first."""
    return (frame for frame, _ in traceback.walk_stack(sys._getframe(1)) if frame.f_globals.get("__name__") in modules)
