"""The workspace manager: loads, creates, recovers and expires the workspaces of one home."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from cellwright import limits
from cellwright.core.access.browser_sessions import BrowserSessions
from cellwright.core.access.caller import PERSON, SYSTEM, Caller
from cellwright.core.access.idempotency import Requests
from cellwright.core.access.policy_file import load_policy
from cellwright.core.access.secret_vault import SecretOwner
from cellwright.core.artifacts.object_stores import secrets_of
from cellwright.core.machines.lifecycle import LONGEST_SLEEP
from cellwright.core.machines.locations import FOLDERS, machine_request, state_folder
from cellwright.core.project.change_journal import remove_unfinished_files
from cellwright.core.project.changes import journals_in
from cellwright.core.workspaces import creation
from cellwright.core.workspaces.idle import IdleWorkspaces
from cellwright.core.workspaces.index import OpenRequest
from cellwright.core.workspaces.move import Move
from cellwright.core.workspaces.relocation import Relocation
from cellwright.core.workspaces.services import Services
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.policy.rules import Policy
from cellwright.runtimes.api.files import CHANGES_FOLDER
from cellwright.runtimes.api.launch import Handle
from cellwright.runtimes.code_bundle import GUEST_VERSION
from cellwright.settings import Settings
from cellwright.store.blobs import holding_blobs
from cellwright.store.cleanup.collector import Collector
from cellwright.store.records import Approval, Manifest, Run, Status
from cellwright.tasks import in_background
from cellwright.text import some

_log = logging.getLogger(__name__)


class WorkspaceManager(Services):
    """What every action starts from. It keeps the open workspaces in memory."""

    def __init__(self, home: Path) -> None:
        super().__init__(home)
        self.requests = Requests(self.store)
        self.large_replies = asyncio.Semaphore(limits.LARGE_REPLIES)
        self.browser_sessions = BrowserSessions(self.store)
        # Where the pages are, or None. Whatever serves them sets it.
        self.pages_url: Callable[[], str | None] = lambda: None
        # A closed or idle workspace stays in memory only while something is using it.
        self._loaded: WeakValueDictionary[str, Workspace] = WeakValueDictionary()
        self._open: dict[str, Workspace] = {}
        self.collector = Collector(self.store, self.index.manifests, self._loaded)
        self._idle = IdleWorkspaces(self.open_in_memory, self._unload, self.workers)
        self.relocation = Relocation(self, self.load, self._discard)
        self._creating = asyncio.Lock()
        self._deadlines_changed = asyncio.Event()
        self._awaited: set[asyncio.Task[Any]] = set()
        self.approvals.on_answered.add(self._record_decision)
        self.approvals.on_settled.add(self._check_connections)
        self.secrets.on_change.add(self._pass_on_secret)

    async def start(self) -> None:
        self.store.blobs.remove_unfinished()
        self.store.contents.remove_unfinished()
        with suppress(Refusal), self.store.transaction(durable=False):
            self.store.cache.remove_other_versions(GUEST_VERSION)
        self.store.cache.remove_unfinished()
        folders = {m.folder for m in self.index.manifests.values()}
        self.spare_kernel.remove_leftovers(folders | self.store.unclaimed.in_folder(FOLDERS))
        for manifest in self.index.manifests.values():
            remove_unfinished_files(Path(manifest.root), self._journals_of(manifest))
        unsettled = (
            m
            for m in self.index.manifests.values()
            if m.kernel or m.unsaved or m.holds_machine or m.status.is_open or self.has_journals(m)
        )
        # Together, as each may wait a little for a remote machine.
        await asyncio.gather(*map(self._recover, unsettled))
        in_background(self._expire_in_time())
        in_background(self.collector.keep_collecting())
        in_background(self._idle.watch())
        if self.knows_every_workspace:
            in_background(self.providers.remove_orphans(self._machine_handles))

    @property
    def knows_every_workspace(self) -> bool:
        """If not, a kernel or pod that the store does not name may be another store's."""
        return not self.store.unclaimed.in_folder(FOLDERS)

    def has_journals(self, manifest: Manifest) -> bool:
        """Whether a crash or a full disk has kept any change journals out of the store."""
        return bool(self._journals_of(manifest))

    def _journals_of(self, manifest: Manifest) -> list[Path]:
        folder = state_folder(self.home, manifest) / CHANGES_FOLDER
        return [folder / name for name in journals_in(folder)]

    def _machine_handles(self) -> list[Handle]:
        manifests = self.index.manifests.values()
        extra = [handle for m in manifests for _, handle in m.spare_machines]
        return [m.machine for m in manifests if m.machine] + extra

    async def _recover(self, manifest: Manifest) -> None:
        try:
            workspace, request = await self.load(manifest), machine_request(self.home, manifest)
            for runtime, handle in manifest.spare_machines:
                spare = (await self.providers.get(runtime).adopt(request, handle)).remote
                assert spare
                workspace.machine.extra.add(spare)
                workspace.machine.extra.release(spare, "The daemon stopped during a move")
            await workspace.recover()
        except Exception:
            _log.exception("Workspace %s could not be recovered", manifest.name)

    def connect(
        self,
        connection: str,
        settings: Settings,
        is_person: bool = False,
        policy: Policy | None = None,
    ) -> Caller:
        actor = PERSON if is_person else f"agent-{connection[:8]}"
        self.redactor.add(*secrets_of(settings))
        told = self.store.events.told_by_workspace(connection)
        policy = policy or load_policy(settings.policy)
        return Caller(connection, actor, settings, policy, is_operator=is_person, told=told)

    @property
    def is_needed(self) -> bool:
        """Whether something would be lost, or go on costing, if the daemon exited."""
        return (
            self.is_busy
            or any(workspace.kernel.exists for workspace in self._open.values())
            or any(workspace.machine.is_paid_for for workspace in self.holding_machines())
        )

    def stay_up_for(self, task: asyncio.Task[Any]) -> None:
        self._awaited.add(task)
        task.add_done_callback(self._awaited.discard)

    def holding_machines(self) -> list[Workspace]:
        return [workspace for workspace in self._loaded.values() if workspace.machine.held]

    @property
    def is_busy(self) -> bool:
        return bool(self._awaited) or any(w.is_busy for w in self._loaded.values())

    async def load(self, manifest: Manifest) -> Workspace:
        workspace = self._loaded.get(manifest.id)
        if workspace is None:
            machine = await self.providers.get(manifest.runtime).adopt(
                machine_request(self.home, manifest), manifest.machine or {}
            )
            workspace = self._loaded.get(manifest.id)
            if workspace is None:
                workspace = self._loaded[manifest.id] = Workspace(self, manifest, machine)
                workspace.questions.record_decisions()
                # An idle workspace that has left memory is told of no change either.
                if manifest.status.is_open and not manifest.kernel:
                    with suppress(Refusal):
                        workspace.secrets.note_changes_while_closed()
        if manifest.status.is_open:
            self._open[manifest.id] = workspace
        return workspace

    def _discard(self, closed: Manifest) -> None:
        if workspace := self._loaded.pop(closed.id, None):
            workspace.file.detach()
        self.drop_if_closed(closed)

    def _check_connections(self, settled: Approval) -> None:
        for workspace in list(self._loaded.values()) if settled.kind == "host" else ():
            workspace.network.on_narrowed.notify(None)

    def _record_decision(self, question: Approval) -> None:
        manifest = self.index.manifests[str(question.workspace)]

        async def load_and_save() -> None:
            await (await self.load(manifest)).save()

        if workspace := self._loaded.get(manifest.id):
            workspace.questions.record_decisions()
        self.stay_up_for(in_background(load_and_save()))

    def _pass_on_secret(self, change: tuple[SecretOwner, str]) -> None:
        owner, name = change
        for workspace in [w for w in self._loaded.values() if w.secrets.owner == owner]:
            workspace.secrets.note_change(name)
            in_background(workspace.queue.update_secrets())

    async def use(
        self, caller: Caller, name: str | None, create: bool = False, has_inputs: bool = False
    ) -> Workspace:
        await self.relocation.try_again(str(caller.settings.root))
        if caller.only_workspace and name in (None, caller.only_workspace):
            manifest = self.index.identify(caller, None)
            if manifest is None or (create and not manifest.status.is_open):
                return (await self.open(caller, OpenRequest(caller.only_workspace)))[0]
        manifest = self.index.identify(caller, name)
        if create and name is None and (manifest is None or self._closed_by(caller, manifest)):
            # Calls that arrive together must all end up in the same new workspace.
            async with self._creating:
                if self.index.identify(caller, None) is manifest:
                    return await self._create(caller, OpenRequest(has_inputs=has_inputs))
            manifest = self.index.identify(caller, None)
        if manifest is None:
            open_names = [m.name for m in self.index.owned(caller) if m.status.is_open][::-1]
            others = f", or pass one of these as `workspace`: {some(open_names)}"
            raise Refusal(
                "not_found",
                f"This connection has no workspace yet. Call open_workspace or run_code"
                f"{others if open_names else ''}.",
            )
        return await self.enter(caller, manifest)

    async def look_at(self, caller: Caller, name: str) -> Workspace:
        """Loads a workspace, without making it the default for this connection's later calls."""
        manifest = self.index.identify(caller, name)
        assert manifest
        workspace = await self.load(manifest)
        await workspace.file.merge_edits()
        return workspace

    async def enter(self, caller: Caller, manifest: Manifest) -> Workspace:
        workspace = await self.load(manifest)
        workspace.machine.refresh_credentials(caller.settings)
        workspace.journal.join(caller)
        self.workers.note(manifest, caller)
        workspace.journal.extend_life()
        self._idle.note_use(caller)
        await workspace.file.merge_edits()
        return workspace

    def _closed_by(self, caller: Caller, manifest: Manifest) -> bool:
        if manifest.status.is_open:
            return False
        closings = self.store.events.last(manifest.id, "workspace.closed", 1)
        return any(event.actor == caller.actor for event in closings)

    async def open(self, caller: Caller, wanted: OpenRequest) -> tuple[Workspace, Move | None]:
        wanted = self.index.restrict_to_own_workspace(caller, wanted)
        async with self._creating:
            manifest = self.index.existing(caller, wanted)
            if manifest is None:
                return await self._create(caller, wanted), None
        workspace = await self.load(manifest)
        move = await creation.resume(self, caller, wanted, workspace, self.enter)
        self._open[manifest.id] = workspace
        self._deadlines_changed.set()
        await workspace.file.merge_edits()
        return workspace, move

    async def _create(self, caller: Caller, wanted: OpenRequest) -> Workspace:
        is_first = not any(manifest.status.is_open for manifest in self.index.owned(caller))
        advice = self.relocation.advice_for(caller) if is_first and not wanted.one_shot else None
        # Its outputs' blobs are written some time before their rows.
        with holding_blobs(self.home):
            workspace = await creation.create(self, caller, wanted)
        if advice:
            with suppress(Refusal):
                workspace.journal.record(SYSTEM, "project.work_elsewhere", advice=advice)
        self.index.add(manifest := workspace.manifest)
        self._loaded[manifest.id] = workspace
        self._deadlines_changed.set()
        await self.enter(caller, manifest)
        if manifest.in_place:
            # Saved now, or the new .ipynb would change a listing that the first cell has read.
            await workspace.save()
        return workspace

    async def close(
        self, caller: Caller, workspace: Workspace, keeps_requests: bool = False
    ) -> Run | None:
        workspace.machine.refresh_credentials(caller.settings)
        if workspace.manifest.status.is_open and not workspace.manifest.one_shot:
            await workspace.look_for_changed_inputs(caller)
        run = await workspace.close(caller.actor, caller)
        if not (keeps_requests or workspace.manifest.status.is_open):
            workspace.questions.withdraw_all()
            self.approvals.shelve_all(workspace.manifest, caller.actor)
        self.drop_if_closed(workspace.manifest)
        return run

    def drop_if_closed(self, manifest: Manifest) -> None:
        if not manifest.status.is_open:
            self._open.pop(manifest.id, None)
            self.workers.forget(manifest)

    def _unload(self, manifest: Manifest) -> None:
        with self.store.transaction(durable=False):
            self.store.save_manifest(manifest)
        self._open.pop(manifest.id, None)
        self.workers.forget(manifest)

    @property
    def unused_in_memory(self) -> int:
        return len(self._loaded) - len(self._open)

    def open_in_memory(self) -> list[Workspace]:
        return [w for w in self._open.values() if w.manifest.status.is_open]

    async def unsettled(self) -> list[Workspace]:
        """The workspaces that are open, or whose machine is not released yet."""
        manifests = [m for m in self.index.manifests.values() if m.status.is_open]
        still_open = [await self.load(manifest) for manifest in manifests]
        return list(dict.fromkeys([*still_open, *self.holding_machines()]))

    async def _expire_in_time(self) -> None:
        while True:
            self._deadlines_changed.clear()
            for manifest in list(self.index.manifests.values()):
                if manifest.status is not Status.EXPIRED and manifest.expires <= time.time():
                    await self._expire(manifest)
            deadlines = [
                m.expires for m in self.index.manifests.values() if m.expires > time.time()
            ]
            sleep = min([LONGEST_SLEEP, *(at - time.time() for at in deadlines)])
            with suppress(TimeoutError):
                await asyncio.wait_for(self._deadlines_changed.wait(), sleep)

    async def _expire(self, manifest: Manifest) -> None:
        try:
            workspace = await self.load(manifest)
            if workspace.jobs.active or manifest.status is Status.WAITING_HUMAN:
                workspace.journal.extend_life()
            elif not workspace.machine.is_in_transit:
                await workspace.expire()
        except Exception:
            _log.exception("Workspace %s could not be cleaned; trying again later", manifest.name)
        self.drop_if_closed(manifest)

    async def save_all(self) -> None:
        for workspace in list(self._loaded.values()):
            await workspace.save()
            with self.store.transaction():
                self.store.save_manifest(workspace.manifest)
