"""Stops the local kernel of a workspace that nobody uses, and then lets it leave memory."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from cellwright.core.access.caller import Caller
from cellwright.core.access.permissions import PermissionRequest
from cellwright.core.execution.rebuild_plan import cells_to_rebuild
from cellwright.core.machines.lifecycle import LONGEST_SLEEP
from cellwright.core.workspaces.last_agent import LastAgents
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.notebook.cell import Cell
from cellwright.runtimes.kernel.client import GuestFailed, KernelClient, KernelDied
from cellwright.settings import Settings
from cellwright.store.records import Manifest

_log = logging.getLogger(__name__)
_CHECK_SECONDS = 30


class IdleWorkspaces:
    """Has one timer for all of the open workspaces in memory."""

    def __init__(
        self,
        in_memory: Callable[[], list[Workspace]],
        unload: Callable[[Manifest], None],
        agents: LastAgents,
    ) -> None:
        self._in_memory, self._unload, self._agents = in_memory, unload, agents
        # By id: when each was loaded, or last found to be needed.
        self._needed_at: dict[str, float] = {}
        self._next_check = 0.0
        self._woken = asyncio.Event()

    def note_use(self, caller: Caller) -> None:
        if time.time() + caller.settings.kernel_idle < self._next_check:
            self._woken.set()

    async def watch(self) -> None:
        while True:
            self._woken.clear()
            self._next_check = float("inf")
            now, known = time.time(), self._needed_at
            ids = [workspace.manifest.id for workspace in self._in_memory()]
            self._needed_at = {one: known.get(one, now) for one in ids}
            self._next_check = min([now + LONGEST_SLEEP, *await self._check_all()])
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), self._next_check - time.time())

    async def _check_all(self) -> list[float]:
        """Gives the times at which to check again."""
        times = []
        for workspace in self._in_memory():
            try:
                times.append(await self._check(workspace))
            except Refusal as refusal:
                _log.info("%s stays as it is. %s", workspace.name, refusal)
            except Exception:
                _log.exception("The idle workspace %s could not be put away", workspace.name)
        return times

    async def _check(self, workspace: Workspace) -> float:
        manifest = workspace.manifest
        agent = self._agents.of(manifest)
        limit = agent.settings.kernel_idle if agent else Settings.kernel_idle
        used = _last_use(manifest)
        if (due := max(used, self._needed_at.get(manifest.id, 0)) + limit) > time.time():
            return due

        def is_unused() -> bool:
            has_person = manifest.taken_over or workspace.notebook.editors
            is_needed = has_person or workspace.is_busy or workspace.machine.held
            return not is_needed and _last_use(manifest) == used

        self._needed_at[manifest.id] = time.time()
        if agent and is_unused():
            await _stop_kernel(workspace, agent, limit, is_unused)
        if is_unused() and not workspace.kernel.exists:
            await workspace.save()
            if is_unused() and not manifest.unsaved:
                self._unload(manifest)
        return time.time() + limit


def _last_use(manifest: Manifest) -> float:
    return manifest.expires - manifest.ttl


def may_rebuild(workspace: Workspace, caller: Caller, cell: Cell) -> bool:
    need = PermissionRequest("cell.execute", cell.id, {"code": cell.source}, risk=cell.risk)
    return workspace.permissions.allows_unasked(caller, workspace.manifest, need)


async def _stop_kernel(
    workspace: Workspace, agent: Caller, seconds: float, is_unused: Callable[[], bool]
) -> None:
    """Stops the kernel if all that it holds can be rebuilt."""
    kernel, client = workspace.kernel, workspace.kernel.ready_client
    if not client or kernel.is_shared or workspace.machine.remote or workspace.manifest.open_files:
        return

    def rebuilding_cells() -> list[Cell] | None:
        is_cached = partial(workspace.cache.has_result_of, agent)
        cells = cells_to_rebuild(
            workspace.document.flow_to(None), workspace.dataflow.held, is_cached
        )
        is_allowed = all(may_rebuild(workspace, agent, cell) for cell in cells or ())
        return cells if is_allowed else None

    # First by what is known, so that a kernel which has to stay is not disturbed.
    if rebuilding_cells() is None or await client.kernel.process.has_children():
        return
    async with workspace.queue.turn:
        if not await _is_all_traced(workspace, client):
            return
        if is_unused() and kernel.client is client and (cells := rebuilding_cells()) is not None:
            await kernel.stop_idle({cell.id: cell.version for cell in cells}, seconds)
            await workspace.changes.after_kernel_ended()


async def _is_all_traced(workspace: Workspace, client: KernelClient) -> bool:
    """Has the kernel compare its variables and files with their traces, and look for other work."""
    with suppress(TimeoutError, GuestFailed, KernelDied):
        async with asyncio.timeout(_CHECK_SECONDS):
            await client.load("dataflow.untraced_work")
            if await client.ask("dataflow.untraced_work", "exists"):
                return False
            await workspace.dataflow.look(client, is_shared=True)
            return True
    return False
