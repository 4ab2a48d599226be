"""Copies files back from a rented machine at intervals, since it can vanish at any moment."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from cellwright import limits
from cellwright.core.machines.file_sync import FileSync
from cellwright.errors import Refusal
from cellwright.runtimes.api.machine import RemoteMachine
from cellwright.store.records import Manifest

_log = logging.getLogger(__name__)
# So a checkpoint that is rewritten all the time takes a fifth of the connection at most.
_PAUSE_PER_SECOND = 4


@dataclass(eq=False)
class FileBackups:
    """Runs `FileSync.back_up` in the background, for whichever machine the workspace has."""

    sync: FileSync
    manifest: Manifest
    machine: Callable[[], RemoteMachine | None]
    # Keeps the file tools from changing files.
    lock: asyncio.Lock
    _task: asyncio.Task[None] | None = None

    def _rented(self) -> RemoteMachine | None:
        # A Jupyter server keeps its files, and asking it all the time would keep it from idling.
        remote = self.machine()
        return remote if remote and remote.idle_limit and self.manifest.files_away else None

    def start(self) -> None:
        if self._rented() and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._repeat())

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _repeat(self) -> None:
        await asyncio.sleep(limits.BACKUP_SECONDS)
        while remote := self._rented():
            started = time.monotonic()
            try:
                # The release copies again, and reports what fails.
                with suppress(Refusal, OSError):
                    await self.sync.back_up(remote, self.lock)
            except Exception:
                _log.exception("The files of %s could not be copied back", self.manifest.name)
            took = time.monotonic() - started
            await asyncio.sleep(max(limits.BACKUP_SECONDS, took * _PAUSE_PER_SECOND))
