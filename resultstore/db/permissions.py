"""Give the files around a store the store's own permissions, whatever the umask of the process that makes them."""

import os
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from resultstore.db.location import Location

_GROUP_SHARED = stat.S_ISGID | stat.S_IWGRP


class Permissions(NamedTuple):
    mode: int | None = None  # The mode of files. None leaves it to the umask.
    owner: int = -1
    group: int = -1

    @classmethod
    def like(cls, path: Path) -> "Permissions":
        """The permissions of a file, or for the files in a folder."""
        try:
            found = os.stat(path)
        except OSError:
            return cls()
        return cls(found.st_mode & 0o666 | 0o600, found.st_uid, found.st_gid)

    @classmethod
    def of_stores(cls, locations: Sequence[Location]) -> "Permissions":
        """The strictest of the stores' permissions. A server's store is behind a login, so it counts as private."""
        each = (cls.like(location.path) if location.path else PRIVATE for location in locations)
        return min(each, key=lambda permissions: permissions.mode or 0o666)

    @classmethod
    def of_folder(cls, location: Location, folder: Path) -> "Permissions":
        """For one of our folders. Away from the store it is private, unless it is made in a group's shared one."""
        if location.path and folder.parent == location.path.parent and folder.name.startswith(location.path.name):
            return cls.like(location.path)
        with suppress(OSError):
            if (above := os.stat(folder.parent)).st_mode & _GROUP_SHARED == _GROUP_SHARED:
                return cls(
                    0o660 & (cls.like(location.path).mode or 0o660) if location.path else 0o660, -1, above.st_gid
                )
        return PRIVATE

    def open(self, path: str | os.PathLike[str], flags: int) -> int:
        """An `opener` for `open`."""
        descriptor = os.open(path, flags, 0o666 if self.mode is None else self.mode & 0o606)
        self.give(descriptor)
        return descriptor

    def make_folder(self, path: Path, parents: bool = False) -> None:
        path.mkdir(0o777 if self.mode is None else 0o700, parents=parents, exist_ok=True)
        self.give(path)

    def give(self, file: Path | int) -> None:
        """Apply the permissions to a file, as far as this user and this filesystem allow."""
        if self.mode is None or sys.platform == "win32":
            return
        with suppress(OSError):
            found, mode = os.stat(file), self.mode
            owner = self.owner if os.geteuid() == 0 else -1
            if owner not in (-1, found.st_uid) or self.group not in (-1, found.st_gid):
                try:
                    os.chown(file, owner, self.group)
                except OSError:
                    mode = mode & ~0o060 | (mode & 0o006) << 3  # The wrong group gets only what others get.
            if stat.S_ISDIR(found.st_mode):
                mode |= (mode & 0o444) >> 2 | found.st_mode & stat.S_ISGID
            if stat.S_IMODE(found.st_mode) != mode:
                os.chmod(file, mode)

    def narrow(self, file: Path | int) -> None:
        """For a copy of a store's contents, which is no more open than the store, or than the umask made it."""
        if self.mode is not None:
            self._replace(mode=os.stat(file).st_mode & self.mode, owner=-1).give(file)

    def narrowing(self, path: str | os.PathLike[str], flags: int) -> int:
        """An `opener` for such a copy."""
        descriptor = os.open(path, flags, 0o666 if self.mode is None else self.mode)
        self.narrow(descriptor)
        return descriptor


PRIVATE = Permissions(0o600)
