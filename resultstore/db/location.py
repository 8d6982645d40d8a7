"""Where a store is, and where its journals wait."""

import functools
import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from resultstore.errors import InvalidTypeError, InvalidValueError

DEFAULT_FILE = "results.db"

StoreLocation = str | os.PathLike[str] | URL

_PASSWORDS = (re.compile(r"(://[^\s:/]*:)\S+(?=@)"), re.compile(r"([?&]\w*password=)[^\s&'\"]+"))


@dataclass(frozen=True)
class Location:
    url: URL
    path: Path | None  # None for PostgreSQL.

    def __str__(self) -> str:
        if self.path:
            return str(self.path)
        return hide_passwords(self.url.set(drivername="postgresql").render_as_string())

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    @property
    def has_password(self) -> bool:
        return bool(self.url.password) or "password" in self.url.query

    @property
    def journal_folders(self) -> list[Path]:
        """Beside the file, then the spare folder, which serves when that fails and for PostgreSQL."""
        home = os.environ.get("RESULTSTORE_JOURNAL_DIR") or os.path.expanduser("~/.resultstore/pending")
        return list(_journal_folders(self, os.path.abspath(home)))


@functools.lru_cache(maxsize=64)
def _journal_folders(location: Location, home: str) -> tuple[Path, ...]:
    url, path = location.url, location.path
    where = sorted((key, url.query[key]) for key in ("host", "port", "options", "service") if key in url.query)
    identity = repr((path and str(path)) or (url.host, url.port or 5432, url.database, where))
    spare = Path(home, hashlib.sha256(identity.encode()).hexdigest()[:16])
    return (Path(f"{path}.pending"), spare) if path else (spare,)


def hide_passwords(text: str) -> str:
    """The text with `***` for the password of each URL in it."""
    for pattern in _PASSWORDS:
        text = pattern.sub(r"\1***", text)
    return text


def without_passwords(value: Any) -> Any:
    """A plain value with the passwords hidden in all its text."""
    if isinstance(value, dict):
        return {key: without_passwords(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_passwords(item) for item in value]
    return hide_passwords(value) if isinstance(value, str) else value


def locate(location: StoreLocation | None, default_folder: Path | None = None) -> Location:
    """Resolve a file, folder or URL; with none, `RESULTSTORE_URL`, else `results.db` in the folder."""
    if location is None:
        location = os.environ.get("RESULTSTORE_URL") or (default_folder or Path()) / DEFAULT_FILE
    if not isinstance(location, str | os.PathLike | URL):
        raise InvalidTypeError(f"A store is given as a path or a URL, not as {type(location).__name__}.")
    if isinstance(location, URL) or (isinstance(location, str) and "://" in location):
        url = _parse(location)
        if url.get_backend_name() != "sqlite":
            return Location(url.set(drivername="postgresql+psycopg"), None)
        location = url.database or ""
    given = os.fspath(location)
    if given in ("", ":memory:"):
        raise InvalidValueError("A store cannot live in memory. Give the path of a file, such as results.db.")
    path = Path(os.path.expanduser(given))
    if os.path.isdir(path) or given.endswith(("/", os.sep)):
        path /= DEFAULT_FILE
    # Resolved, so that every name of one file leads to one lock and one journal folder.
    path = Path(os.path.realpath(path))
    return Location(URL.create("sqlite", database=str(path)), path)


def _parse(location: str | URL) -> URL:
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        url = None
    # An unescaped @ in a password would put the rest of it in the host, and so into error messages.
    if url is None or "@" in (url.host or ""):
        raise InvalidValueError(
            "The store's URL cannot be read. Write it as postgresql://user:password@host:5432/database, "
            "with %40 for an @ in the password."
        )
    if url.get_backend_name() not in ("sqlite", "postgresql", "postgres"):
        raise InvalidValueError(
            f"{url.get_backend_name()!r} databases are not supported. Give a file's path or a postgresql:// URL."
        )
    return url
