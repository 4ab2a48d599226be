"""Limits and frees a sandbox's files in a /dev/shm that it shares with the whole machine."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable

_FOLDER = "/dev/shm/"
_SAMPLE_SECONDS = 0.05
# A name is noted before its file is made.
_MAKING_SECONDS = 5


class SharedMemoryFiles:
    """The files that watched code has made there, and has not removed."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._noted_at: dict[str, float] = {}
        self._has_any = threading.Event()

    def making(self, path: str) -> None:
        if path.startswith(_FOLDER) and not os.path.lexists(path):
            self._noted_at[path] = time.monotonic()
            self._has_any.set()

    def removing(self, path: str) -> None:
        self._noted_at.pop(path, None)

    def keep_measuring(self, on_excess: Callable[[], None]) -> None:
        """Returns after an excess. It sleeps for as long as there are no files."""
        while self._has_any.wait():
            time.sleep(_SAMPLE_SECONDS)
            self._has_any.clear()
            if self._noted_at:
                self._has_any.set()
            if self._bytes() > self._most_bytes:
                on_excess()
                return

    def _bytes(self) -> int:
        by_inode = {}
        for path, noted_at in self._noted_at.copy().items():
            try:
                status = os.lstat(path)
                by_inode[status.st_ino] = status.st_blocks * 512
            except OSError:
                if time.monotonic() > noted_at + _MAKING_SECONDS:
                    self.removing(path)
        return sum(by_inode.values())

    def remove_all(self) -> None:
        for path in self._noted_at.copy():
            with contextlib.suppress(OSError):
                os.unlink(path)
