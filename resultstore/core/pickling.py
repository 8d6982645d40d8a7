"""Give classes the names that pickles know them by, so that moving a file breaks no saved pickle."""

import sys
from typing import Any, TypeVar

_Class = TypeVar("_Class", bound=type)


def public(cls: _Class) -> _Class:
    """For a class that `resultstore` exports: it pickles as `resultstore.<name>`."""
    cls.__module__ = "resultstore"
    return cls


def pickle_under(owner: type | str, **members: Any) -> None:
    """Make classes or functions attributes of a public class or module, and pickle them under those names.

    The names are in users' saved pickles, so they stay when a member is renamed.
    """
    holder = sys.modules[owner] if isinstance(owner, str) else owner
    module, prefix = (owner, "") if isinstance(owner, str) else (owner.__module__, f"{owner.__qualname__}.")
    for name, member in members.items():
        member.__module__, member.__qualname__ = module, prefix + name
        setattr(holder, name, member)
