"""Rules out most of a local folder's files for a search, many for each turn of a thread.

`Files` resolves each path and takes turns on the event loop, which costs far more than searching a
small file. What passes is still read through it, so no reply has a byte that is read here.
"""

import asyncio
import os
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import NamedTuple

from cellwright.core.project.file_walk import FileWalk
from cellwright.core.project.ignore_rules import IGNORE_FILES, LARGEST_IGNORE_FILE_BYTES, IgnoreFile
from cellwright.folder import Entry
from cellwright.runtimes.support.files import FolderFiles

_SIEVED_BYTES = 256 << 10
_TURN_SECONDS = 0.1

# Takes a file's path, its first bytes and whether those are all. Says if it needs a proper look.
Test = Callable[[str, bytes, bool], bool]


class _Listing(NamedTuple):
    """A folder, as the caller names it and as it lies, and what is left of it, the next last."""

    shown: str
    inner: str
    rules: list[IgnoreFile]
    names: list[tuple[str, bool]]


class FileSieve:
    """Gives those of a walk's files that pass a test."""

    def __init__(self, files: FolderFiles, walk: FileWalk, test: Test) -> None:
        self._files, self._walk, self._test = files, walk, test
        self._open: list[_Listing] = []

    async def below(self, start: Entry) -> AsyncGenerator[Entry, None]:
        """Every so often it gives a file untested, so that the caller can stop in time."""
        self._folder, inner = self._files.place_of(start.path)
        rules = await self._walk.rules_above(start)
        await asyncio.to_thread(self._enter, start.path, inner, rules)
        while self._open:
            if entry := await asyncio.to_thread(self._next, time.monotonic() + _TURN_SECONDS):
                yield entry

    def _enter(self, shown: str, inner: str, rules: list[IgnoreFile]) -> None:
        shown, inner = ("" if path == "." else f"{path}/" for path in (shown, inner))
        hides, wants = self._folder.hides, self._walk.wants
        with suppress(OSError), self._folder.opened_folder(inner) as folder:
            with os.scandir(folder) as found:
                entries = {one.name: one for one in found if not hides(inner + one.name)}
            for name in filter(entries.__contains__, IGNORE_FILES):
                with suppress(OSError, ValueError):
                    if self._files.shows_as_it_is(inner + name):
                        content = _start_of(folder, name, LARGEST_IGNORE_FILE_BYTES + 1)
                        if len(content) <= LARGEST_IGNORE_FILE_BYTES:
                            rules = [*rules, IgnoreFile(shown[:-1], content)]
            names = []
            for name, entry in sorted(entries.items()):
                is_folder = entry.is_dir(follow_symlinks=False)
                is_wanted = wants(shown + name, is_folder, rules)
                if is_wanted and (is_folder or entry.is_file(follow_symlinks=False)):
                    names.append((name, is_folder))
            self._open.append(_Listing(shown, inner, rules, names[::-1]))

    def _next(self, deadline: float) -> Entry | None:
        while self._open:
            listing = self._open[-1]
            if not listing.names:
                self._open.pop()
            elif listing.names[-1][1]:
                name, _ = listing.names.pop()
                self._enter(listing.shown + name, listing.inner + name, listing.rules)
                if time.monotonic() > deadline:
                    break
            else:
                try:
                    if entry := self._next_file(listing, deadline):
                        return entry
                except OSError:
                    # The folder has gone, or is closed to us.
                    listing.names.clear()
        return None

    def _next_file(self, listing: _Listing, deadline: float) -> Entry | None:
        shown, inner, _, names = listing
        with self._folder.opened_folder(inner) as folder:
            while names and not names[-1][1]:
                name, _ = names.pop()
                is_late = time.monotonic() > deadline
                if is_late or self._passes(folder, name, shown + name, inner + name):
                    with suppress(FileNotFoundError):
                        entry = Entry.of(shown + name, os.lstat(name, dir_fd=folder))
                        return entry if entry.kind == "file" else None
        return None

    def _passes(self, folder: int, name: str, shown: str, inner: str) -> bool:
        # How long a pattern takes on a secret file would tell of its content.
        if not self._files.shows_as_it_is(inner):
            return True
        try:
            content = _start_of(folder, name, _SIEVED_BYTES)
        except OSError:
            return True
        return self._test(shown, content, len(content) < _SIEVED_BYTES)


def _start_of(folder: int, name: str, size: int) -> bytes:
    file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        content = os.read(file, size)
        while len(content) < size and (more := os.read(file, size - len(content))):
            content += more
        return content
    finally:
        os.close(file)
