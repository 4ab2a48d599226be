"""Fills an empty folder from the project, each file just before code needs it.

Code then finds all that it would in the project, and can change none of it. The record says what
it used. A file is a hole of the right size until it is opened, and a link becomes a copy.
"""

from __future__ import annotations

import contextlib
import os
import stat
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cellwright.guest import conventions, file_rules, file_versions
else:
    import _cellwright_conventions as conventions
    import _cellwright_file_rules as file_rules
    import _cellwright_file_versions as file_versions


class OnDemand:
    def __init__(self, top: str, terms: dict[str, Any]) -> None:
        self._top, self._project = top, terms["project"]
        self._rules, self._secrets = file_rules.FileRules(**terms["patterns"]), terms["secrets"]
        self._readable = tuple(f"{folder}/" for folder in (self._project, *terms["folders"]))
        self._left_out = tuple(f"{path}/" for path in terms["left_out"])
        # Each is provided once, so that what code removes stays away.
        self._seen: set[str] = set()
        self._unfilled: dict[str, str] = {}

    def provide(self, path: str) -> None:
        """The name, and the folders on the way to it."""
        if path.startswith(self._top + "/") and path not in self._seen:
            self.provide(os.path.dirname(path))
            self._seen.add(path)
            with contextlib.suppress(OSError):
                self._make(path)

    def provide_all_in(self, folder: str) -> None:
        if (folder + "/").startswith(self._top + "/"):
            with contextlib.suppress(OSError):
                for name in os.listdir(self._project + folder[len(self._top) :]):
                    self.provide(f"{folder}/{name}")

    def _make(self, path: str) -> None:
        source = os.path.realpath(self._project + path[len(self._top) :])
        is_shown = source.startswith(self._readable) or source + "/" in self._readable
        if not is_shown or (source + "/").startswith(self._left_out):
            return
        if conventions.is_by_product(os.path.basename(source)) or file_rules.is_environment(source):
            return
        # Code may have put a link on the way, and we are outside the sandbox.
        if os.path.realpath(os.path.dirname(path)) != os.path.dirname(path):
            return
        status = os.stat(source)
        if stat.S_ISDIR(status.st_mode):
            os.mkdir(path)
        elif stat.S_ISREG(status.st_mode):
            folder = next(one for one in self._readable if source.startswith(one))
            is_withheld = (
                self._rules.is_secret(source[len(folder) :]) and source not in self._secrets
            )
            is_withheld |= file_rules.is_git_configuration(source)
            mode = 0 if is_withheld else stat.S_IMODE(status.st_mode) | 0o600
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as hole:
                hole.truncate(status.st_size)
                os.utime(hole.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
            if not is_withheld:
                self._unfilled[path] = source

    def fill(self, path: str, is_wanted: bool = True) -> None:
        """Before a file is opened or moved. One that is about to be emptied is not wanted."""
        source = self._unfilled.pop(path, None)
        if source and is_wanted and os.path.realpath(path) == path:
            flags = os.O_NOFOLLOW | os.O_NONBLOCK
            with (
                open(os.open(source, os.O_RDONLY | flags), "rb") as original,
                open(os.open(path, os.O_WRONLY | flags), "wb") as copy,
            ):
                status = os.fstat(original.fileno())
                file_versions.copy_bytes(original.fileno(), copy.fileno(), status.st_size)
                os.utime(copy.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
