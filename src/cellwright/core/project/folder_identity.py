"""What tells a folder from every other, a copy too, and stays the same when it is renamed."""

import ctypes
import os
import struct

_CURRENT_FOLDER = -100
_INODE_AND_BIRTH = 0x100 | 0x800
# In Linux's `struct statx`: the mask of what is filled in, the inode, and the time of birth.
_FIELDS = struct.Struct("=I28xQ40xqI")


def identity_of(path: str) -> str | None:
    """The inode and the time of birth, which no program can set. None if the disk keeps none.

    The inode alone is given to the next new folder, and device numbers change at a restart.
    """
    try:
        status = os.stat(path)
    except OSError:
        return None
    if born := getattr(status, "st_birthtime", None):
        return f"{status.st_ino}:{born!r}"
    statx, found = getattr(ctypes.CDLL(None), "statx", None), ctypes.create_string_buffer(256)
    if statx is None or statx(_CURRENT_FOLDER, os.fsencode(path), 0, _INODE_AND_BIRTH, found):
        return None
    mask, inode, seconds, nanoseconds = _FIELDS.unpack_from(found)
    is_known = mask & _INODE_AND_BIRTH == _INODE_AND_BIRTH and seconds
    return f"{inode}:{seconds}.{nanoseconds:09d}" if is_known else None
