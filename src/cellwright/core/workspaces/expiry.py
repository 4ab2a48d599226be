"""Cleans up each workspace whose time has run out."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from cellwright.store.records import Manifest, Status

if TYPE_CHECKING:
    from cellwright.core.workspaces.manager import WorkspaceManager

_log = logging.getLogger(__name__)

# The timer's clock stops while a laptop sleeps, so it never runs for longer than this.
_LONGEST_SLEEP = 60


class Expiry:
    def __init__(self, core: "WorkspaceManager") -> None:
        self._core = core
        self.deadlines_changed = asyncio.Event()

    async def keep_watch(self) -> None:
        while True:
            self.deadlines_changed.clear()
            for manifest in list(self._core.manifests.values()):
                if manifest.status is not Status.EXPIRED and manifest.expires <= time.time():
                    await self._expire(manifest)
            deadlines = [
                m.expires for m in self._core.manifests.values() if m.expires > time.time()
            ]
            sleep = min([_LONGEST_SLEEP, *(at - time.time() for at in deadlines)])
            with suppress(TimeoutError):
                await asyncio.wait_for(self.deadlines_changed.wait(), sleep)

    async def _expire(self, manifest: Manifest) -> None:
        try:
            workspace = await self._core.load(manifest)
            if workspace.jobs.active or manifest.status is Status.WAITING_HUMAN:
                workspace.journal.extend_life()
            elif not workspace.machine.is_in_transit:
                await workspace.expire()
        except Exception:
            _log.exception("Workspace %s could not be cleaned; trying again later", manifest.name)
        self._core.drop_if_closed(manifest)
