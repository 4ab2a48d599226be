"""The background task that removes what is beyond the bounds.

Worker threads search snapshots and remove files. Rows are deleted on the daemon's own connection,
a few milliseconds at a time, since a second writer would hold that one up for longer.
"""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path

from cellwright import limits
from cellwright.errors import Refusal
from cellwright.store.cleanup import old_files, old_rows
from cellwright.store.cleanup.old_rows import Statement
from cellwright.store.records import Manifest, Status
from cellwright.store.store import Store

_log = logging.getLogger(__name__)
_PAUSE_SECONDS = 10
# In a large home, the pause is so many times as long as a round.
_PAUSE_FACTOR = 20
_DAY_SECONDS = 24 * 3600
_SLICE_SECONDS = 0.005
_PAGES_AT_ONCE = 64
# Fewer free pages are left for the next rows.
_SPARE_PAGES = 256

Finder = Callable[[sqlite3.Connection], Iterable[Statement]]


class Collector:
    """Collects a home's garbage. `loaded` has the ids of the workspaces that are in memory."""

    def __init__(
        self, store: Store, manifests: Mapping[str, Manifest], loaded: Container[str]
    ) -> None:
        self._store, self._database = store, store.database
        self._manifests, self._loaded = manifests, loaded
        self._home = store.database.path.parent
        self._lock = asyncio.Lock()
        self._has_blobs_left = False

    async def keep_collecting(self) -> None:
        pause, next_whole_round = float(_PAUSE_SECONDS), 0.0
        while True:
            await asyncio.sleep(pause)
            began = time.time()
            try:
                await self.collect(everywhere=began > next_whole_round)
                if began > next_whole_round:
                    next_whole_round = began + _DAY_SECONDS
            except (Refusal, OSError, sqlite3.Error, ValueError) as error:
                # Nothing is removed on the word of a damaged store, and calls name a full disk.
                _log.warning("The home was not cleaned up: %s", error)
            took = time.time() - began
            pause = _PAUSE_SECONDS + min(_PAUSE_FACTOR * took, 30 * _PAUSE_SECONDS)

    async def collect(self, everywhere: bool = True) -> None:
        """One round, over all workspaces or over those that have changed since the last."""
        async with self._lock:
            store, manifests = self._store, list(self._manifests.values())
            await asyncio.to_thread(self._cut_logs, [m for m in manifests if m.kernel])
            changed, store.changed_workspaces = store.changed_workspaces, set()
            if not (everywhere or changed or self._has_blobs_left):
                return
            try:
                await self._collect_in([m for m in manifests if everywhere or m.id in changed])
            except BaseException:
                store.changed_workspaces |= changed
                raise
            if everywhere:
                with store.transaction(durable=False):
                    store.ledger.merge_minutes_before(time.time() - limits.LOG_SECONDS)
                store.downloads.remove_abandoned(store.contents, False, limits.PARTIAL_SECONDS)
            await self._remove_blobs()
            await self._shrink()

    def _folder_of(self, manifest: Manifest) -> Path:
        return self._home / "workspaces" / manifest.folder_name

    def _cut_logs(self, manifests: list[Manifest]) -> None:
        for folder in (self._home, *map(self._folder_of, manifests)):
            for path in folder.glob("*.log"):
                old_files.cut_log(path)

    async def _collect_in(self, manifests: list[Manifest]) -> None:
        def records(manifest: Manifest, sql: sqlite3.Connection) -> Iterator[Statement]:
            old_files.remove_old_plots(self._folder_of(manifest) / "plots")
            yield from old_rows.old_history(sql, manifest)
            yield from old_rows.old_runs(sql, manifest, self._folder_of(manifest))
            yield from old_rows.old_events(sql, manifest.id)
            yield from old_rows.old_requests(sql, manifest)
            yield from old_rows.old_readers(sql, manifest.id)

        for manifest in manifests:
            self._forget_notebook_of_one_run(manifest)
            await self._remove(partial(records, manifest))
            # From a later snapshot, as a cell may have taken outputs back from its history.
            await self._remove(partial(old_rows.old_outputs, workspace=manifest.id))
        await self._remove(
            lambda sql: chain(old_rows.old_events(sql, None), old_rows.old_requests(sql, None))
        )

    def _forget_notebook_of_one_run(self, manifest: Manifest) -> None:
        """Or each night's `cellwright run` would leave a copy. It is read again if it is wanted."""
        is_over = manifest.one_shot and manifest.status is Status.EXPIRED
        if is_over and not manifest.unsaved and manifest.id not in self._loaded:
            with self._store.transaction(durable=False):
                self._store.notebooks.forget(manifest.id)

    async def _remove(self, find: Finder) -> None:
        with self._database.snapshot() as reader:
            pending = await asyncio.to_thread(lambda: list(find(reader))[::-1])
        while pending:
            until = time.monotonic() + _SLICE_SECONDS
            with self._store.transaction(durable=False):
                while True:
                    self._database.sql.execute(*pending.pop())
                    if not pending or time.monotonic() > until:
                        break
            await asyncio.sleep(_SLICE_SECONDS)

    async def _remove_blobs(self) -> None:
        store = self._store
        unclaimed = store.unclaimed.in_folder("blobs")
        with self._database.snapshot() as reader:
            store.blobs.begin_collection()
            used = await asyncio.to_thread(store.outputs.used_blobs, reader)
        unused = await asyncio.to_thread(store.blobs.others_than, used | unclaimed)
        if unused:
            # A power cut must not bring back a row whose file has gone.
            await asyncio.to_thread(self._database.sync)
        self._has_blobs_left = not await asyncio.to_thread(store.blobs.remove, unused)

    async def _shrink(self) -> None:
        """Gives the file's free pages back to the disk."""
        sql = self._database.sql
        (free,) = sql.execute("PRAGMA freelist_count").fetchone()
        for _ in range(0, free - _SPARE_PAGES, _PAGES_AT_ONCE):
            with self._store.transaction(durable=False):
                # Python stops this statement after its first step, which is one page.
                for _ in range(_PAGES_AT_ONCE):
                    sql.execute("PRAGMA incremental_vacuum(1)").close()
            await asyncio.sleep(_SLICE_SECONDS)
        if free > _SPARE_PAGES:
            await asyncio.to_thread(self._database.checkpoint)
