"""Training results in one SQL file."""

import lazy_loader

from resultstore import errors as errors
from resultstore.core.importing import collector_paused

__version__ = "0.1.0"

# Each name is imported on first use, so that a process that only logs never pays for pandas.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name not in __all__:
        return _load(name)  # Raises.
    with collector_paused():
        return globals().setdefault(name, _load(name))
