"""Locks between processes that the system frees when their holder dies."""

import os
import sys
import weakref
from pathlib import Path

from resultstore.db.permissions import Permissions

if sys.platform == "win32":
    from filelock import lock_descriptor, unlock_descriptor
else:
    import fcntl  # As filelock would use it, whose import takes as long as a logger's close.

    def lock_descriptor(descriptor: int, blocking: bool) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))
        except (BlockingIOError, PermissionError):
            return False
        return True

    def unlock_descriptor(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


_held: "weakref.WeakSet[Lock]" = weakref.WeakSet()


class Lock:
    def __init__(self, path: Path, permissions: Permissions = Permissions()) -> None:  # noqa: B008
        self.path, self._permissions = path, permissions
        self._descriptor: int | None = None

    def try_acquire(self) -> bool:
        descriptor = self._permissions.open(self.path, os.O_RDWR | os.O_CREAT)
        try:
            if lock_descriptor(descriptor, blocking=False):
                self._descriptor = descriptor
                _held.add(self)
        finally:
            if self._descriptor != descriptor:
                os.close(descriptor)
        return self._descriptor == descriptor

    def share_with_children(self) -> None:
        """Programs that this process starts hold it too, until it is released."""
        if self._descriptor is not None:
            os.set_inheritable(self._descriptor, True)

    def release(self) -> None:
        if self._descriptor is not None:
            try:
                unlock_descriptor(self._descriptor)
            finally:
                self._close()

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)


def is_free(path: Path) -> bool | None:
    """Whether nobody holds the lock, or its file is gone; None where that cannot be told."""
    try:
        descriptor = os.open(path, os.O_RDWR)
    except OSError as error:
        return True if isinstance(error, FileNotFoundError) else None
    try:
        if sys.platform == "win32":
            if free := lock_descriptor(descriptor, blocking=False):
                unlock_descriptor(descriptor)
            return free
        # Shared, so that two processes that check at once do not take each other for the holder.
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True
    except OSError as error:
        return False if isinstance(error, BlockingIOError) else None
    finally:
        os.close(descriptor)


def _leave_locks_to_parent() -> None:
    # A child that kept its copy would make a dead parent look alive; unlocking would free the parent's.
    for lock in list(_held):
        lock._close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_locks_to_parent)
