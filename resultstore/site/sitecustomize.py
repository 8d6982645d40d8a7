"""Python runs this at its start under `resultstore run`. It hides the user's own, so it runs that too."""

import os
import sys
from importlib.machinery import PathFinder

import resultstore_hooks

resultstore_hooks.keep_out_of_working_tree()
resultstore_hooks.install()

_spec = PathFinder.find_spec(__name__, [one for one in sys.path if os.path.abspath(one) != resultstore_hooks.HERE])
if _spec and _spec.loader:
    from importlib.util import module_from_spec

    sys.modules[__name__] = _module = module_from_spec(_spec)
    _spec.loader.exec_module(_module)
