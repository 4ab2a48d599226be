"""Replaces or removes a file only if it is still the one which the caller has seen."""

from __future__ import annotations

import errno
import functools
import os
import sys

_NO_REPLACE, _EXCHANGE = 4 if sys.platform == "darwin" else 1, 2


def signature_of(inode: int, size: int, modified_ns: int) -> str:
    return f"{inode}:{size}:{modified_ns}"


def _signature_in(folder: int, name: str) -> str | None:
    try:
        status = os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None
    return signature_of(status.st_ino, status.st_size, status.st_mtime_ns)


def move_over(folder: int, staged: str, target: str, signature: str | None) -> bool:
    """Replaces only the file with that signature, or with None no file. Says whether it did.

    Editors and git take no locks, and may save just after any check. So the two files change
    places, and change back if the one that has come out is not the one that was checked.
    Either way, the caller removes what is then left under the name `staged`.
    """
    if _signature_in(folder, target) != signature:
        return False
    try:
        if signature is None:
            _rename_with(_NO_REPLACE, folder, staged, target)
            return True
        # In this order, programs that watch the folder hear last that the target has arrived.
        _rename_with(_EXCHANGE, folder, target, staged)
    except (FileExistsError, FileNotFoundError):
        return False
    except OSError:
        # Not every file system can. Any other cause makes this fail too.
        os.rename(staged, target, src_dir_fd=folder, dst_dir_fd=folder)
        return True
    if _signature_in(folder, staged) == signature:
        return True
    _rename_with(_EXCHANGE, folder, target, staged)
    return False


def move_away(folder: int, target: str, aside: str, signature: str) -> bool:
    """Renames only the file with that signature. The caller removes what is left at `aside`."""
    if _signature_in(folder, target) != signature:
        return False
    try:
        os.rename(target, aside, src_dir_fd=folder, dst_dir_fd=folder)
    except FileNotFoundError:
        return True
    if _signature_in(folder, aside) == signature:
        return True
    move_over(folder, aside, target, None)
    return False


@functools.cache
def _c_library() -> object:
    import ctypes

    return ctypes.CDLL(None, use_errno=True)


def _rename_with(flag: int, folder: int, source: str, target: str) -> None:
    import ctypes

    name = "renameatx_np" if sys.platform == "darwin" else "renameat2"
    if (rename := getattr(_c_library(), name, None)) is None:
        raise OSError(errno.ENOSYS, f"There is no {name}")
    if rename(folder, os.fsencode(source), folder, os.fsencode(target), flag):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), target)
