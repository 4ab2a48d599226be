"""Makes up for what bubblewrap does with mounts, and Landlock cannot do."""

from __future__ import annotations

import errno
import re

from cellwright.guest.watcher.project_guard import CallDenied

# CUDA does not start unless it can write this. Landlock could grant it to one process only, so the
# watcher opens an empty file in its place.
THREAD_NAME = re.compile(r"/proc/self/task/\d+/comm")


class LandlockGuard:
    """`readable` and `writable` are the paths that Landlock grants. A refusal is a CallDenied."""

    def __init__(self, readable: list[str], writable: list[str]) -> None:
        self._settings = tuple(f"{one}/" for one in readable if f"{one}/".startswith("/etc/"))
        self._writable = tuple(f"{one}/" for one in writable)

    def looking(self, path: str) -> None:
        """Hides settings that cannot be read. git and uv do without one, but stop at a refusal."""
        path += "/"
        is_hidden = path.startswith("/etc/") and not path.startswith(self._settings)
        if is_hidden and not any(one.startswith(path) for one in self._settings):
            raise CallDenied(errno.ENOENT)

    def changing_attributes(self, path: str) -> None:
        """Landlock lets code set the mode, times and attributes of any file that its user owns."""
        if path[0] == "/" and not f"{path}/".startswith(self._writable):
            raise CallDenied
