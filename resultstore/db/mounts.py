"""What the filesystem under a path offers: WAL, locks that other nodes see, and a clock that they share."""

import enum
import os
import time
from collections.abc import Callable
from pathlib import Path

import psutil

# WAL corrupts a store that two machines open, so a type that is not listed counts as shared.
_LOCAL = frozenset(
    {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "jfs", "reiserfs", "nilfs2", "ecryptfs"}
    | {"tmpfs", "ramfs", "rootfs", "overlay", "aufs", "squashfs", "erofs", "fuse.fuse-overlayfs", "fuse.overlayfs"}
    | {"apfs", "hfs", "hfsplus", "ufs", "ffs", "ntfs", "ntfs3", "refs", "fuseblk", "vfat", "exfat", "fat32", "msdos"}
)
# By the mount's type or, where that is just `fuse`, by its source.
_NO_SHARED_LOCKS = ("sshfs", "s3fs", "gcsfuse", "rclone", "mountpoint-s3", "goofys", "geesefs", "blobfuse", "drive")
_CLOCK_TOLERANCE = 100_000
_LOCAL_LOCK_OPTIONS = frozenset(
    {"nolock", "nolocks", "locallocks", "localflock", "localflocks", "noflock", "nobrl"}
    | {"local_lock", "local_lock=all", "local_lock=flock", "local_lock=posix"}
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
        return Mount.NETWORK
    # Of two mounts on one point, such as autofs and what it mounted, the later is in force.
    holder = max(reversed(holders), key=lambda partition: len(partition.mountpoint))
    kind, options = holder.fstype.lower(), set(holder.opts.split(","))
    if "fuse" in kind and (kind.partition(".")[2] or holder.device.lower()).startswith(_NO_SHARED_LOCKS):
        return Mount.NETWORK_WITH_LOCAL_LOCKS
    if kind in _LOCAL and "remote" not in options:
        return Mount.LOCAL
    return Mount.NETWORK_WITH_LOCAL_LOCKS if options & _LOCAL_LOCK_OPTIONS else Mount.NETWORK


def clock_lead(folder: Path, create: bool = False) -> int:
    """How many microseconds the clock of a folder's filesystem is ahead of this process's."""

    def folder_time() -> int:
        os.utime(folder)
        return os.stat(folder).st_mtime_ns // 1000

    try:
        if create:
            folder.mkdir(parents=True, exist_ok=True)
        return lead_of(folder_time)
    except OSError:
        return 0


def lead_of(other_clock: Callable[[], int]) -> int:
    """How far another clock is ahead of this process's, or 0 if within the error of measurement."""
    before, other, after = time.time_ns() // 1000, other_clock(), time.time_ns() // 1000
    tolerance = _CLOCK_TOLERANCE if other % 10**6 else 2 * 10**6  # Some filesystems keep whole seconds.
    return 0 if before - tolerance <= other <= after + tolerance else other - (before + after) // 2
