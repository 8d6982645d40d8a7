"""Where a store is, and where its journals wait."""

import functools
import hashlib
import itertools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from resultstore.core.masking import masked
from resultstore.db.pickled_passwords import seal, unseal
from resultstore.errors import InvalidTypeError, InvalidValueError

DEFAULT_FILE = "results.db"


@dataclass(frozen=True)
class Location:
    url: URL
    path: Path | None  # None for PostgreSQL.

    def __str__(self) -> str:
        if self.path:
            return str(self.path)
        return masked(self.url.set(drivername="postgresql").render_as_string())

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.passwords:
            return Location, (self.url, self.path)
        return _unpickled, (_without_passwords(self.url), seal(self.url.render_as_string(hide_password=False)))

    @property
    def passwords(self) -> list[str]:
        named = (values for key, values in self.url.normalized_query.items() if key.endswith("password"))
        return [password for password in itertools.chain([self.url.password], *named) if password]

    @property
    def journal_folders(self) -> list[Path]:
        """The folder beside the store's file, then the fallback folder, which is PostgreSQL's only one."""
        home = os.environ.get("RESULTSTORE_JOURNAL_DIR") or os.path.expanduser("~/.resultstore/pending")
        return list(_journal_folders(self, os.path.abspath(home)))


StoreLocation = str | os.PathLike[str] | URL | Location


@functools.lru_cache(maxsize=64)
def _journal_folders(location: Location, home: str) -> tuple[Path, ...]:
    url, path = location.url, location.path
    where = sorted((key, url.query[key]) for key in ("host", "port", "options", "service") if key in url.query)
    identity = repr((path and str(path)) or (url.host, url.port or 5432, url.database, where))
    spare = Path(home, hashlib.sha256(identity.encode()).hexdigest()[:16])
    return (Path(f"{path}.pending"), spare) if path else (spare,)


def portable(store: StoreLocation | None) -> StoreLocation | None:
    """For an object that keeps a store's location and may be pickled. A bad location raises here."""
    location = locate(store)
    return location if store is not None and location.passwords else store


def _unpickled(url: URL, sealed: list[bytes]) -> Location:
    """Outside the processes of the job that pickled it, the password comes from `RESULTSTORE_URL` or from libpq."""
    whole = unseal(sealed)
    if whole is None and (default := locate(None)).passwords and _without_passwords(default.url) == url:
        return default
    return Location(url if whole is None else make_url(whole), None)


def _without_passwords(url: URL) -> URL:
    query = {key: value for key, value in url.query.items() if not key.endswith("password")}
    return URL.create(url.drivername, url.username, None, url.host, url.port, url.database, query)


def locate(location: StoreLocation | None, default_folder: Path | None = None) -> Location:
    """Resolve a file, folder or URL; with none, `RESULTSTORE_URL`, else `results.db` in the folder."""
    if isinstance(location, Location):
        return location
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
