"""Training results in one SQL file."""

import lazy_loader

from resultstore import errors as errors

__version__ = "0.1.0"

# Each name is imported on first use, so that a process that only logs never pays for pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
