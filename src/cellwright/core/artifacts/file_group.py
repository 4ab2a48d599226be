"""Writes many files with one sync and one transaction. Each appears only whole and on disk."""

import asyncio
import os
import posixpath
from collections.abc import AsyncIterable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import TypeVar

from cellwright.errors import Refusal
from cellwright.folder import Entry, Folder
from cellwright.guest.syncing import sync_paths
from cellwright.runtimes.api.files import write_chunks
from cellwright.safe_rename import move_over
from cellwright.store.store import Store

# The most that a crash can leave staged, and that one turn of the event loop records.
GROUP_FILES, _GROUP_BYTES = 250, 32 << 20

T = TypeVar("T")
R = TypeVar("R")
Step = Callable[[], object]


async def in_groups(store: Store, items: Sequence[T], record: Callable[[T], R]) -> list[R]:
    """Records many files, with one transaction for each group and other tasks' turns between."""
    results: list[R] = []
    for start in range(0, len(items), GROUP_FILES):
        with store.transaction():
            results += map(record, items[start : start + GROUP_FILES])
        await asyncio.sleep(0)
    return results


@dataclass
class _Waiting:
    entry: Entry
    staged_name: str
    replaces: str | None
    after: list[Step] = field(default_factory=list)

    @property
    def parent(self) -> str:
        return posixpath.dirname(self.entry.path) or "."


class FileGroup:
    """Files that wait under hidden names. Closing it puts the last of them in place."""

    def __init__(self, store: Store, folder: Folder) -> None:
        self._store, self._folder = store, folder
        self._waiting: dict[str, _Waiting] = {}
        self._bytes = 0
        self._before: list[Step] = []
        # In the registry, and to be synced with the next files.
        self.unsynced_contents: list[str] = []
        self._changed_folders: set[str] = set()
        # Raised again on closing, as it is about files that the caller has taken for written.
        self._failure: Refusal | None = None

    async def make_room_for(self, path: str) -> None:
        """Puts the waiting files in place if they are enough, or one has this path."""
        files = max(len(self._waiting), len(self._before))
        is_full = files >= GROUP_FILES or self._bytes >= _GROUP_BYTES
        if is_full or path in self._waiting:
            await self._settle()

    async def stage(
        self, path: str, content: AsyncIterable[bytes], mode: int | None, replaces: Entry | None
    ) -> Entry:
        """Returns the file as it will be. `replaces` is what is there, and has to stay so."""
        with self._folder.staging(path, mode) as staged:
            await write_chunks(staged.file, content)
            entry = staged.leave()
        signature = replaces.signature if replaces else None
        self._waiting[entry.path] = _Waiting(entry, staged.name, signature)
        self._bytes += entry.size
        return entry

    def before_placing(self, step: Step) -> None:
        """Has a change to the store reach the disk before the waiting files replace any."""
        self._before.append(step)

    def once_placed(self, path: str, step: Step) -> None:
        """Has a change to the store made when that file is in place, which may be now."""
        if waiting := self._waiting.get(path):
            waiting.after.append(step)
        else:
            with self._store.transaction(durable=False):
                step()

    async def aclose(self) -> None:
        await self._settle()
        if self._changed_folders:
            await self._sync([])
        if self._failure:
            raise self._failure

    async def _settle(self) -> None:
        waiting, before, placed = list(self._waiting.values()), self._before, list[_Waiting]()
        self._waiting, self._bytes, self._before = {}, 0, []
        try:
            await self._sync(waiting)
            self._in_one_transaction(before, durable=True)
            try:
                self._place(waiting, placed)
            finally:
                after = [step for one in placed for step in one.after]
                self._in_one_transaction(after, durable=False)
        except Refusal as refusal:
            self._failure = refusal
            raise
        finally:
            # A file that was replaced may now have the hidden name.
            for one in [*(one for one in placed if one.replaces), *waiting[len(placed) :]]:
                with suppress(OSError), self._folder.opened_folder(one.parent) as folder:
                    os.unlink(one.staged_name, dir_fd=folder)

    async def _sync(self, waiting: list[_Waiting]) -> None:
        inside = [*(f"{one.parent}/{one.staged_name}" for one in waiting), *self._changed_folders]
        paths = [f"{self._folder.top}/{path}" for path in inside]
        paths += self._store.contents.paths_to_sync(self.unsynced_contents)
        self.unsynced_contents, self._changed_folders = [], set()
        if paths:
            with self._folder.explained(waiting[0].entry.path if waiting else "."):
                await asyncio.to_thread(sync_paths, paths)

    def _place(self, waiting: list[_Waiting], placed: list[_Waiting]) -> None:
        for parent, files in groupby(waiting, key=lambda one: one.parent):
            self._changed_folders.add(parent)
            with self._folder.explained(parent), self._folder.opened_folder(parent) as folder:
                for one in files:
                    name = posixpath.basename(one.entry.path)
                    if not move_over(folder, one.staged_name, name, one.replaces):
                        raise Refusal(
                            "invalid_input",
                            f"{one.entry.path} changed meanwhile, and is left as it is. Try again.",
                        )
                    placed.append(one)

    def _in_one_transaction(self, steps: list[Step], durable: bool) -> None:
        if steps:
            with self._store.transaction(durable):
                for step in steps:
                    step()
