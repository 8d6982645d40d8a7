"""W&B's inner modules, which libraries import from, and the stand-in's place in `sys.modules` as `wandb`."""

import importlib
import operator
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from resultstore.core import redirection
from resultstore.errors import say, warn
from resultstore.loggers.monitors import scheduler
from resultstore.loggers.recorder import Recorder

NAME = "wandb"

_LOOK_SECONDS = 2.0

_inner: dict[str, ModuleType] = {}
_warned: list[bool] = []


def define(package: ModuleType, contents: Mapping[str, ModuleType | Mapping[str, Any]]) -> None:
    """Give the package modules by their dotted names."""
    for path, content in contents.items():
        parent = package
        for depth, name in enumerate(parts := path.split("."), 1):
            if (whole := ".".join([NAME, *parts[:depth]])) not in _inner:
                is_given = depth == len(parts) and isinstance(content, ModuleType)
                _inner[whole] = content if is_given else _Inner(whole)  # type: ignore[assignment]
                vars(parent)[name] = _inner[whole]
            parent = _inner[whole]
        if isinstance(content, Mapping):
            for name, value in content.items():
                (vars(parent)["_later"] if isinstance(value, _Later) else vars(parent))[name] = value


class _Later(str):
    pass


def later(module: str, *names: str) -> dict[str, Any]:
    """Names in a module of the stand-in that imports a framework."""
    return dict.fromkeys(names, _Later(module))


class _Inner(ModuleType):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        vars(self).update(__path__=[], __spec__=ModuleSpec(name, None, is_package=True), _later={})

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.attrgetter(self.__name__.removeprefix(f"{NAME}.")), (sys.modules[str(__package__)],)

    def __getattr__(self, name: str) -> Any:
        if module := vars(self)["_later"].get(name):
            return getattr(importlib.import_module(f"{__package__}.{module}"), name)
        raise AttributeError(f"resultstore's stand-in for {self.__name__} has no {name!r}.")


def register() -> None:
    """From now on `import wandb` gives the stand-in, also in the modules that have imported the real client."""
    package, real = sys.modules[str(__package__)], real_client()
    for name in [name for name in sys.modules if name.startswith(f"{NAME}.")]:
        del sys.modules[name]
    sys.modules.update({NAME: package, **_inner})
    if real:
        for module in list(sys.modules.values()):
            # Not `vars`, which would make a lazy module load.
            names = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
            if names.get(NAME) is real:
                names[NAME] = package
        warn("The real wandb was imported before install(), and what was taken from it stays real. Call it first.", 3)


def real_client() -> ModuleType | None:
    """A folder of W&B's logs can be imported too, and so can our own `wandb` while it loads."""
    found = sys.modules.get(NAME)
    return found if found is not sys.modules[str(__package__)] and hasattr(found, "wandb_sdk") else None


def watch_for_real_client(recorder: Recorder) -> None:
    """With only the script's own import changed, a library's hook logs to the real client."""

    def look() -> float | None:
        if real_client() and not _warned:
            _warned.append(True)
            say(
                "A library has loaded the real wandb beside resultstore's stand-in, and what it logs there is not "
                "stored. Put `import wandb` back, and start the script with: resultstore run python ..."
            )
        return None if _warned or recorder.ended else _LOOK_SECONDS

    if not redirection.current() and look():
        scheduler.schedule(look, _LOOK_SECONDS)
        recorder.before_end += [look, lambda: scheduler.cancel(look)]
