"""Makes names outlast a power cut. A file's own sync does not cover its place in its folder."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Collection
from contextlib import suppress

# Some network and FUSE file systems cannot sync a folder.
_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS)
# A sync of the whole disk also waits for other programs' writes, so a few files go singly.
_MANY_FILES = 16


def sync_folder(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def sync_path(path: str | os.PathLike[str]) -> None:
    """Syncs a folder or a file."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        sync_folder(descriptor)
    finally:
        os.close(descriptor)


def sync_paths(paths: Collection[str]) -> None:
    """Syncs many files and folders for about the price of one, other than those that have gone."""
    synced_disks: set[int] = set()
    for path in paths:
        with suppress(FileNotFoundError):
            if (disk := os.stat(path).st_dev) not in synced_disks:
                if len(paths) >= _MANY_FILES and _sync_disk(path, disk):
                    synced_disks.add(disk)
                sync_path(path)


def _sync_disk(path: str, disk: int) -> bool:
    """Syncs the whole file system, if it is on a block device. A server may not hear of that."""
    import ctypes

    if sys.platform != "linux" or not os.major(disk):
        return False
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        # After a failure each file is synced, which says whether the error is about one of these.
        return bool(ctypes.CDLL(None).syncfs(descriptor) == 0)
    finally:
        os.close(descriptor)


def make_folders(path: str | os.PathLike[str], mode: int = 0o777) -> None:
    """As `os.makedirs`, with each new one synced into its parent."""
    if not os.path.isdir(path):
        parent = os.path.dirname(os.path.abspath(path))
        make_folders(parent)
        os.makedirs(path, mode, exist_ok=True)
        sync_path(parent)
