"""Makes names outlast a power cut. A file's own sync does not cover its place in its folder."""

from __future__ import annotations

import errno
import os

# Some network and FUSE file systems cannot sync a folder.
_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS)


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


def make_folders(path: str | os.PathLike[str], mode: int = 0o777) -> None:
    """As `os.makedirs`, with each new one synced into its parent."""
    if not os.path.isdir(path):
        parent = os.path.dirname(os.path.abspath(path))
        make_folders(parent)
        os.makedirs(path, mode, exist_ok=True)
        sync_path(parent)
