"""What a clean run has taken from its folder: the files that it read, and the names that it saw.

With a watcher, that comes from its record. With none, it comes from audit events and from
the files' access times, which C libraries and other programs update too.
"""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from typing import Any

from cellwright.guest.file_signatures import (
    CHANGED,
    LISTED,
    READ,
    REPLACED,
    Signature,
    signature_of,
)

_LONG_AGO_NS = 1_000_000_000


def walk(top: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yields each path below `top` with its status. A folder's is read before it is listed."""
    pending = ["."]
    for place in pending:
        with contextlib.suppress(OSError):
            yield place, (status := os.lstat(f"{top}/{place}"))
            if stat.S_ISDIR(status.st_mode):
                names = os.listdir(f"{top}/{place}")
                pending += [os.path.normpath(f"{place}/{name}") for name in names]


class FolderUse:
    """How each path in the folder was used. Paths are relative to the folder."""

    def __init__(self, top: str, is_watched: bool) -> None:
        self._top, self._is_watched = top, is_watched
        # Each path's signature before the run. None if it was absent.
        self._was: dict[str, Signature | None] = {}
        self._access: dict[str, int] = {}
        for place, status in [] if is_watched else list(walk(top)):
            self._was[place] = signature_of(status)
            # Most file systems note a read only if the last one was before the last write.
            with contextlib.suppress(OSError):
                os.utime(f"{top}/{place}", ns=(_LONG_AGO_NS, status.st_mtime_ns))

    def add(self, place: str, access: int, was: Signature | None = None) -> None:
        self._was.setdefault(place, was)
        earlier = self._access.get(place, 0)
        # Once the run has replaced a file, later reads of it are not reads of an input.
        self._access[place] = earlier if earlier & REPLACED else earlier | access

    def _add_by_times(self) -> None:
        now = dict(walk(self._top))
        for place in now.keys() | self._was.keys():
            was, status = self._was.get(place), now.get(place)
            if was and status and status.st_atime_ns > 2 * _LONG_AGO_NS:
                self.add(place, LISTED if stat.S_ISDIR(was[3]) else READ)
            if not (was and status) or was[:2] != (status.st_size, status.st_mtime_ns):
                self.add(place, CHANGED)

    def finish(self) -> dict[str, Any]:
        """Returns each path that existed before the run: whether it was read, and its entry."""
        if not self._is_watched:
            self._add_by_times()
        given: dict[str, Any] = {}

        def name(place: str, is_folder: bool) -> None:
            if self._was.get(place, self._is_watched):
                given.setdefault(place, [False, [is_folder, 0, 0, 0]])

        for place, access in self._access.items():
            if (was := self._was[place]) and not stat.S_ISDIR(was[3]):
                entry = [False, was[0], stat.S_IMODE(was[3]), was[1]]
                given[place] = [bool(access & READ), entry]
        for place, access in self._access.items():
            name(place, is_folder=True)
            with contextlib.suppress(OSError):
                for one in os.scandir(f"{self._top}/{place}") if access & LISTED else ():
                    inner = os.path.normpath(f"{place}/{one.name}")
                    # A program such as `ls -l` may have looked at it unnoticed.
                    if (was := self._was.get(inner)) and not stat.S_ISDIR(was[3]):
                        given.setdefault(inner, [False, [False, was[0], was[3] & 0o777, was[1]]])
                    name(inner, one.is_dir())
            while (place := os.path.dirname(place)) and place not in given:
                if os.path.isdir(f"{self._top}/{place}"):
                    name(place, is_folder=True)
        given.pop(".", None)
        return given
