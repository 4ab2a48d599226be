"""Walks a workspace's folder, wherever that is, leaving out hidden files and links."""

import posixpath
from collections.abc import AsyncGenerator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import PurePosixPath

from cellwright.core.project.ignore_rules import (
    IGNORE_FILES,
    LARGEST_IGNORE_FILE_BYTES,
    IgnoreFile,
    is_ignored,
)
from cellwright.errors import Refusal
from cellwright.folder import Entry
from cellwright.runtimes.api.files import Files


class FileWalk:
    """Finds regular files, in order. `ignored` lists what it leaves out by an ignore file."""

    def __init__(self, files: Files, glob: str | None = None, ignores: bool = False) -> None:
        self._files, self._glob = files, glob
        self._ignore_files = IGNORE_FILES if ignores else ()
        self.ignored: list[str] = []

    async def below(self, start: Entry) -> AsyncGenerator[Entry, None]:
        pending = [(start, await self.rules_above(start))]
        while pending:
            entry, rules = pending.pop()
            if entry.kind == "folder":
                with suppress(Refusal):
                    children = await self._files.entries(entry.path)
                    rules = rules + await self._rules_among(children)
                    wanted = [c for c in children if self.wants(c.path, c.kind == "folder", rules)]
                    pending += [(one, rules) for one in reversed(wanted)]
            elif entry.kind == "file" and self._matches(entry.path):
                yield entry

    def wants(self, path: str, is_folder: bool, rules: list[IgnoreFile]) -> bool:
        if path[path.rfind("/") + 1] == "." or not (is_folder or self._matches(path)):
            return False
        if rules and is_ignored(path := f"{path}/" if is_folder else path, rules):
            self.ignored.append(path)
            return False
        return True

    def _matches(self, path: str) -> bool:
        if (glob := self._glob) is None:
            return True
        return fnmatch(path, glob) or fnmatch(posixpath.basename(path), glob.removeprefix("**/"))

    async def rules_above(self, start: Entry) -> list[IgnoreFile]:
        """`start` was asked for by name, so no rule above it takes it away."""
        rules: list[IgnoreFile] = []
        for folder in reversed(PurePosixPath(start.path).parents if start.kind == "folder" else ()):
            with suppress(Refusal):
                found = [await self._files.find(str(folder / name)) for name in self._ignore_files]
                rules += await self._rules_among(list(filter(None, found)))
        return [] if is_ignored(f"{start.path}/", rules) else rules

    async def _rules_among(self, entries: list[Entry]) -> list[IgnoreFile]:
        rules = []
        for entry in sorted(entries, key=lambda one: one.path):
            folder, name = posixpath.split(entry.path)
            is_readable = entry.kind == "file" and entry.size <= LARGEST_IGNORE_FILE_BYTES
            if name in self._ignore_files and is_readable:
                # A file that cannot be used only makes the search wider.
                with suppress(Refusal, ValueError):
                    text = b"".join([chunk async for chunk in self._files.read(entry.path)])
                    rules.append(IgnoreFile(folder, text))
        return rules
