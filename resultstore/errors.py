"""The errors and the warning that resultstore raises."""

import contextlib
import difflib
import sys
import warnings
from collections.abc import Iterable


class ResultStoreError(Exception):
    """Base of every error of ours. Each also derives from the built-in that a caller would catch."""


class InvalidValueError(ResultStoreError, ValueError):
    """An argument has a value that cannot be used."""


class InvalidTypeError(InvalidValueError, TypeError):
    """An argument is of the wrong type."""


class LimitError(InvalidValueError):
    """Input is past a stated limit of size or nesting."""


class QueryError(InvalidValueError):
    """The database refused a user's SQL."""


class NotFoundError(InvalidValueError, KeyError):
    """No such experiment, trial or key, or the name is ambiguous."""

    def __str__(self) -> str:
        # KeyError would show the message's repr.
        return str(self.args[0])


class FileChangedError(ResultStoreError, FileNotFoundError):
    """The file of an attachment has changed or gone since it was logged."""


class TrialExistsError(InvalidValueError, FileExistsError):
    """The trial's name is taken."""


class LoggerClosedError(InvalidValueError, RuntimeError):
    """A logger was used after `close()`."""


class TrialStoppedError(LoggerClosedError):
    """A claimed trial is to log no more results: it was stopped early, or another worker has taken it over."""


class StoreNotFoundError(ResultStoreError, FileNotFoundError):
    """There is no store at the location."""


class NotAStoreError(InvalidValueError):
    """The location holds something other than a store."""


class CorruptStoreError(NotAStoreError):
    """The store's file is damaged."""


class StoreVersionError(NotAStoreError):
    """The store's format is not the one that this release writes."""


class StoreUnavailableError(ResultStoreError, OSError):
    """The store cannot be reached or written just now."""


class StoreBusyError(StoreUnavailableError, TimeoutError):
    """Waiting for the store took longer than allowed."""


class MissingExtraError(ResultStoreError, ImportError):
    """A feature needs a package that is not installed."""

    @classmethod
    def of(cls, feature: str, extra: str) -> "MissingExtraError":
        return cls(
            f"{feature} needs the '{extra}' extra, resultstore[{extra}]. "
            f'In a clone of resultstore, run: pip install ".[{extra}]"'
        )


class SyncError(ResultStoreError, OSError):
    """A trial's folder could not be copied to or from another machine."""


class TuneError(InvalidValueError):
    """A path given to `ExperimentAnalysis` holds no experiment."""


class ResultStoreWarning(UserWarning):
    """Something went otherwise than asked, and logging goes on."""


def warn(message: str, stacklevel: int = 2) -> None:
    """Issue our warning. `stacklevel` counts from the caller, as in `warnings.warn`."""
    warnings.warn(message, ResultStoreWarning, stacklevel=stacklevel + 1)


class WarnOnce:
    """A `warn` that gives one warning for each key, which defaults to the message, and none after `limit` keys."""

    def __init__(self, limit: int = 10_000) -> None:
        self._limit = limit
        self._keys: set[object] = set()

    def __call__(self, message: str, key: object = None, stacklevel: int = 2) -> None:
        key = message if key is None else key
        if key not in self._keys and len(self._keys) < self._limit:
            self._keys.add(key)
            warn(message, stacklevel + 1)


def say(message: str) -> None:
    """Warn from where an exception would reach nobody, or would hide the user's own."""
    try:
        warn(message, stacklevel=2)
    except Warning:
        with contextlib.suppress(OSError, ValueError):
            print(f"resultstore: {message}", file=sys.stderr)


def not_found(kind: str, name: object, known: Iterable[str], place: str = "") -> NotFoundError:
    """The error for an unknown name, which offers the closest ones that exist."""
    names = list(dict.fromkeys(known))
    within = [known for known in names if known.lower().endswith(f"/{name}".lower())][:3]
    closest = within or difflib.get_close_matches(str(name), names, n=3, cutoff=0.4) or names[:5]
    hint = f"Closest: {', '.join(map(repr, closest))}." if closest else f"It has no {kind}s yet."
    return NotFoundError(f"No {kind} {name!r} in {place or 'this store'}. {hint}")
