"""What the filesystem under a path allows: WAL, and locks that other nodes see."""

import enum
import os
from pathlib import Path

import psutil

_NETWORK = (
    "nfs",
    "lustre",
    "gpfs",
    "beegfs",
    "cifs",
    "smb",
    "ceph",
    "panfs",
    "wekafs",
    "afs",
    "9p",
    "glusterfs",
)
_NETWORK_FUSE = ("fuse.ceph", "fuse.glusterfs", "fuse.juicefs")
_NO_SHARED_LOCKS = ("fuse.sshfs", "fuse.s3fs", "fuse.gcsfuse", "fuse.rclone", "fuse.mountpoint-s3")
_LOCAL_LOCK_OPTIONS = frozenset(
    {"nolock", "nolocks", "locallocks", "localflock", "noflock", "nobrl"}
    | {"local_lock=all", "local_lock=flock", "local_lock=posix"}
)


class Mount(enum.Enum):
    LOCAL = enum.auto()
    NETWORK = enum.auto()
    NETWORK_WITH_LOCAL_LOCKS = enum.auto()


def mount_of(path: Path) -> Mount:
    if path.drive.startswith("\\\\"):
        return Mount.NETWORK
    inside = f"{path}{os.sep}"
    holders = [p for p in psutil.disk_partitions(all=True) if inside.startswith(os.path.join(p.mountpoint, ""))]
    if not holders:
        return Mount.LOCAL
    # Of two mounts on one point, such as autofs and what it mounted, the later is in force.
    holder = max(reversed(holders), key=lambda partition: len(partition.mountpoint))
    kind, options = holder.fstype.lower(), set(holder.opts.split(","))
    if kind in _NO_SHARED_LOCKS:
        return Mount.NETWORK_WITH_LOCAL_LOCKS
    if not kind.startswith(_NETWORK + _NETWORK_FUSE) and "remote" not in options:
        return Mount.LOCAL
    return Mount.NETWORK_WITH_LOCAL_LOCKS if options & _LOCAL_LOCK_OPTIONS else Mount.NETWORK
