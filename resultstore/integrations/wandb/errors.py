"""W&B's exceptions, and the stand-in's warnings, which point at the user's line."""

from collections.abc import Callable
from typing import NoReturn

from resultstore.errors import ResultStoreError, WarnOnce, warn
from resultstore.integrations._frames import depth_of_caller

_warn_once = WarnOnce(limit=1000)


class Error(ResultStoreError):
    """Base of the stand-in's own errors, as `wandb.Error` is of W&B's."""


class UsageError(Error, ValueError):
    """A call cannot be carried out as it was given."""


class ConfigError(Error):
    """Never raised, since a config's value may change. Libraries name it in `except`."""


class CommError(Error):
    """Never raised, since there is no server. Scripts name it in `except`."""


class UnavailableError(Error, NotImplementedError):
    """A feature needs W&B's servers."""


def unavailable(name: str, instead: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: object, **options: object) -> NoReturn:
        raise UnavailableError(f"wandb.{name} needs W&B's servers. {instead}")

    return refuse


def warn_caller(message: str) -> None:
    warn(message, stacklevel=depth_of_caller(__package__))


def warn_once(message: str) -> None:
    _warn_once(message, stacklevel=depth_of_caller(__package__))
