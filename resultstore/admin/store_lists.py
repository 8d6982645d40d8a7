"""The stores that a list, or a folder above them, names."""

import os
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import URL

from resultstore.db.location import DEFAULT_FILE, Location, StoreLocation, locate
from resultstore.errors import InvalidValueError, LimitError
from resultstore.journal.waiting_journals import waiting_journals

_MAX_FOLDERS = 200_000


def stores_at(given: StoreLocation | Sequence[StoreLocation] | None) -> list[Location] | None:
    """The locations in a list or a folder of stores; None for a single store."""
    if not isinstance(given, list | tuple) or isinstance(given, URL):  # A URL is a tuple.
        return _stores_below(given) or None  # type: ignore[arg-type]
    if not given:
        raise InvalidValueError("The list of stores is empty. Name at least one.")
    return list(dict.fromkeys(location for path in given for location in _stores_below(path) or [locate(path)]))


def _stores_below(folder: StoreLocation | None) -> list[Location]:
    if not isinstance(folder, str | os.PathLike) or not os.path.isdir(top := os.path.expanduser(folder)):
        return []
    if os.path.lexists(Path(top, DEFAULT_FILE)) or waiting_journals(locate(folder)):
        return []
    found = []
    for count, (parent, folders, files) in enumerate(os.walk(top)):
        if count >= _MAX_FOLDERS:
            raise LimitError(f"{folder} has more than {_MAX_FOLDERS:,} folders to search. Name one nearer the stores.")
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if DEFAULT_FILE in files:
            found.append(locate(parent))
    return found
