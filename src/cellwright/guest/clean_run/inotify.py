"""For a clean run with no watcher: signs of the file use that raises no audit event.

inotify tells of opens in the workspace's own folder by C libraries and other processes. For other
places there are only the paths that a command or a cell spells out.
"""

import contextlib
import ctypes
import itertools
import os
import re
import struct
import sys
import types
from collections.abc import Iterator

_IN_OPEN, _IN_ISDIR = 0x20, 0x40000000
_EVENT = struct.Struct("iIII")
_MOST_FOLDERS = 4000

_descriptor = -1
_folders: dict[int, str] = {}


def begin(working: str, room: str) -> None:
    global _descriptor
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        _descriptor = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        for folder in list(itertools.islice(_walk(working, room), _MOST_FOLDERS)):
            _folders[libc.inotify_add_watch(_descriptor, os.fsencode(folder), _IN_OPEN)] = folder


def _walk(top: str, room: str) -> Iterator[str]:
    """Yields the folders to watch. Skips mounts (Drive lists slowly), tools' and packages'."""
    for parent, names, _ in os.walk(top):
        names[:] = [
            name
            for name in names
            if not (name.startswith((".", "__pycache__")) or name.endswith("-packages"))
            and (path := os.path.join(parent, name)) not in (room, sys.prefix)
            and not os.path.ismount(path)
        ]
        yield parent


def opened() -> Iterator[str]:
    """Yields files opened since the last call, except editors' notebooks and hidden files."""
    with contextlib.suppress(OSError):
        while events := os.read(_descriptor, 1 << 16):
            offset = 0
            while offset < len(events):
                watch, mask, _, length = _EVENT.unpack_from(events, offset)
                offset += _EVENT.size + length
                name = os.fsdecode(events[offset - length : offset].rstrip(b"\0"))
                is_file = mask & _IN_OPEN and not mask & _IN_ISDIR
                if is_file and not (name.startswith(".") or name.endswith(".ipynb")):
                    yield os.path.join(_folders[watch], name)


def words_of(command: str) -> list[str]:
    return re.findall(r"""[^\s"'=<>|;&()]+""", command)


def absolute_paths_in(code: types.CodeType) -> Iterator[str]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from absolute_paths_in(constant)
        elif isinstance(constant, str) and constant[:1] == "/" and len(constant) < 1024:
            yield constant
