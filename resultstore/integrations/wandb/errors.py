"""W&B's exceptions, and how the stand-in tells what it cannot do."""

from collections.abc import Callable
from typing import NoReturn

from resultstore.errors import ResultStoreError, warn
from resultstore.integrations._frames import depth_of_caller

_MAX_TOLD = 1000
_told: set[str] = set()


class Error(ResultStoreError):
    """Base of the stand-in's own errors, as `wandb.Error` is of W&B's."""


class UsageError(Error, ValueError):
    """A call cannot be carried out as it was given."""


class CommError(Error):
    """Never raised, since there is no server. Scripts name it in `except`."""


class UnavailableError(Error, NotImplementedError):
    """A feature needs W&B's servers."""


def unavailable(name: str, instead: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: object, **options: object) -> NoReturn:
        raise UnavailableError(f"wandb.{name} needs W&B's servers. {instead}")

    return refuse


def tell(message: str) -> None:
    warn(message, stacklevel=depth_of_caller(__package__))


def tell_once(message: str) -> None:
    if message not in _told and len(_told) < _MAX_TOLD:
        _told.add(message)
        tell(message)
