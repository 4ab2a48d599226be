"""All of the workspaces in one home folder: finding, creating, recovering and expiring them."""

import asyncio
import logging
import posixpath
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from cellwright.errors import Refusal
from cellwright.notebook import ipynb
from cellwright.notebook.cell import METADATA_KEY
from cellwright.notebook.document import Header
from cellwright.policy.rules import Policy
from cellwright.runtimes.seams import FarMachine, Handle
from cellwright.settings import Settings
from cellwright.store.records import Approval, Manifest, Run, Status
from cellwright.tasks import in_background
from cellwright.text import shorten, some
from cellwright.workspaces import acquiring, naming
from cellwright.workspaces.artifacts.object_stores import secrets_of
from cellwright.workspaces.caller import PERSON, Caller, load_policy
from cellwright.workspaces.moving import Move
from cellwright.workspaces.notebook_file import Reading, check_writable, read_notebook_file
from cellwright.workspaces.requests import Requests
from cellwright.workspaces.sign_ins import SignIns
from cellwright.workspaces.workers import Workers
from cellwright.workspaces.workspace import (
    Commons,
    Workspace,
    identity_of,
    machine_request,
    notebook_place,
)

_log = logging.getLogger(__name__)
# The timer's clock stops while a laptop sleeps, so it never runs for longer than this.
_LONGEST_EXPIRY_SLEEP = 60


@dataclass(frozen=True)
class Wanted:
    """The workspace that a caller asks for. `notebook` is checked already."""

    name: str | None = None
    notebook: str | None = None
    runtime: str | None = None
    in_place: bool | None = None
    task: str | None = None
    start_folder: str | None = None
    one_shot: bool = False
    account: str | None = None


class Core(Commons):
    def __init__(self, home: Path) -> None:
        super().__init__(home)
        self.requests = Requests(self.store)
        self.sign_ins = SignIns(self.store)
        self.workers = Workers(self)
        # Where the pages are, or None. Whatever serves them sets it.
        self.pages_url: Callable[[], str | None] = lambda: None
        # A closed workspace stays in memory only while something is using it.
        self._loaded: WeakValueDictionary[str, Workspace] = WeakValueDictionary()
        self._open: dict[str, Workspace] = {}
        self._creating = asyncio.Lock()
        self._deadlines_changed = asyncio.Event()
        self._awaited: set[asyncio.Task[Any]] = set()
        self.approvals.on_answered = self._record_decision

    async def start(self) -> None:
        self.store.outputs.remove_unused_blobs()
        self.store.contents.remove_unfinished()
        self.store.cache.remove_unfinished()
        self.spare_kernel.remove_leftovers({m.folder for m in self.manifests.values()})
        unsettled = (
            m
            for m in self.manifests.values()
            if m.kernel or m.unsaved or m.holds_machine or m.status.is_open
        )
        # Together, as each may wait a little for a remote machine.
        await asyncio.gather(*map(self._recover, unsettled))
        self._expiry = asyncio.create_task(self._expire_in_time())
        in_background(self.providers.remove_orphans(self._machine_handles))

    def _machine_handles(self) -> list[Handle]:
        manifests = self.manifests.values()
        spares = [handle for m in manifests for _, handle in m.spare_machines]
        return [m.machine for m in manifests if m.machine] + spares

    async def _recover(self, manifest: Manifest) -> None:
        try:
            workspace, request = await self.load(manifest), machine_request(self.home, manifest)
            for runtime, handle in manifest.spare_machines:
                spare = await self.providers.get(runtime).adopt(request, handle)
                assert isinstance(spare, FarMachine)
                workspace.machine.spares.add(spare)
                workspace.machine.spares.release(spare, "The daemon stopped during a move")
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
        self.held_secrets |= secrets_of(settings)
        told = self.store.events.told_by_workspace(connection)
        policy = policy or load_policy(settings.policy)
        return Caller(connection, actor, settings, policy, is_operator=is_person, told=told)

    def account_of(self, caller: Caller) -> str:
        return self.store.chosen_account(caller.connection) or caller.settings.colab_account

    @property
    def is_needed(self) -> bool:
        """Something would be lost, or go on costing, if the daemon left."""
        return (
            self.is_busy
            or any(workspace.queue.session.exists for workspace in self._open.values())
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

    def owned(self, caller: Caller, any_root: bool = False) -> list[Manifest]:
        root = str(caller.settings.root)
        known = filter(caller.may_know, self.manifests.values())
        return [m for m in known if any_root or (m.root, m.subject) == (root, caller.subject)]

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
        if manifest.status.is_open:
            self._open[manifest.id] = workspace
        return workspace

    def _record_decision(self, question: Approval) -> None:
        manifest = self.manifests[str(question.workspace)]

        async def load_and_save() -> None:
            await (await self.load(manifest)).save()

        if workspace := self._loaded.get(manifest.id):
            workspace.questions.record_decisions()
        self.stay_up_for(in_background(load_and_save()))

    def identify(self, caller: Caller, name: str | None) -> Manifest | None:
        """The workspace that a call means, or None if it names none and has used none."""
        if name is not None:
            if found := self.existing(caller, Wanted(name)):
                return found
            owned = self.owned(caller)
            known = f"There are: {some([m.name for m in owned][::-1])}. " if owned else ""
            raise Refusal(
                "not_found",
                f"There is no workspace {shorten(name, 80)!r}. {known}open_workspace creates one.",
            )
        if caller.only_workspace:
            return self.existing(caller, Wanted(caller.only_workspace))
        if caller.has_many_chats:
            if owned := sorted(
                self.owned(caller), key=lambda m: (not m.status.is_open, -m.expires)
            ):
                raise Refusal(
                    "invalid_input",
                    "This server cannot tell your chats apart, so pass `workspace`. For a new "
                    f"task, call open_workspace. You have: {some([m.name for m in owned])}.",
                )
            return None
        used = [self.manifests[workspace_id] for workspace_id in caller.told]
        still_open = [manifest for manifest in used if manifest.status.is_open]
        if len(still_open) > 1:
            raise Refusal(
                "invalid_input",
                f"This connection uses several workspaces: {some([m.name for m in still_open])}."
                " Pass the one that you mean as `workspace`.",
            )
        return next(iter(still_open or used[-1:]), None)

    async def use(self, caller: Caller, name: str | None, create: bool = False) -> Workspace:
        if caller.only_workspace and name in (None, caller.only_workspace):
            manifest = self.identify(caller, None)
            if manifest is None or (create and not manifest.status.is_open):
                return (await self.open(caller, Wanted(caller.only_workspace)))[0]
        manifest = self.identify(caller, name)
        if create and name is None and (manifest is None or self._closed_by(caller, manifest)):
            # Calls that arrive together must all end up in the same new workspace.
            async with self._creating:
                if self.identify(caller, None) is manifest:
                    return await self._create(caller, Wanted())
            manifest = self.identify(caller, None)
        if manifest is None:
            open_names = [m.name for m in self.owned(caller) if m.status.is_open][::-1]
            others = f", or pass one of these as `workspace`: {some(open_names)}" * bool(open_names)
            raise Refusal(
                "not_found",
                f"This connection has no workspace yet. Call open_workspace or run_code{others}.",
            )
        return await self.enter(caller, manifest)

    async def look_at(self, caller: Caller, name: str) -> Workspace:
        """Without making it the workspace that this connection's later calls imply."""
        manifest = self.identify(caller, name)
        assert manifest
        workspace = await self.load(manifest)
        await workspace.file.take_in_changes()
        return workspace

    async def enter(self, caller: Caller, manifest: Manifest) -> Workspace:
        workspace = await self.load(manifest)
        workspace.machine.try_the_way_of(caller.settings)
        workspace.journal.join(caller)
        self.workers.note(manifest, caller)
        workspace.journal.extend_life()
        await workspace.file.take_in_changes()
        return workspace

    def _closed_by(self, caller: Caller, manifest: Manifest) -> bool:
        if manifest.status.is_open:
            return False
        closings = self.store.events.last(manifest.id, "workspace.closed", 1)
        return any(event.actor == caller.actor for event in closings)

    async def open(self, caller: Caller, wanted: Wanted) -> tuple[Workspace, Move | None]:
        wanted = self.held_to_its_own(caller, wanted)
        async with self._creating:
            manifest = self.existing(caller, wanted)
            if manifest is None:
                return await self._create(caller, wanted), None
        workspace = await self.load(manifest)
        workspace.journal.require_turn(caller.actor)
        runtime, gate_runtime = self._runtimes_in(wanted.runtime or "")
        wanted = replace(wanted, runtime=runtime)
        is_settled = not manifest.status.is_open and not workspace.machine.is_held
        for setting in ("notebook", "in_place"):
            value, current = getattr(wanted, setting), getattr(manifest, setting)
            if value not in (None, current) and not (setting == "in_place" and is_settled):
                raise Refusal(
                    "invalid_input",
                    f"{manifest.name} has {setting}={current}, and keeps it while it is open. "
                    f"Leave {setting} out, or open another workspace.",
                )
        self._require_free(caller, manifest.notebook, manifest.name)
        if not manifest.status.is_open:
            acquiring.require_room(self, caller)
        move = await acquiring.move_for(self, caller, wanted, manifest, is_settled)
        await self.enter(caller, manifest)
        workspace.journal.require_turn(caller.actor)
        manifest.ttl = caller.policy.workspace_ttl
        manifest.task = wanted.task or manifest.task
        manifest.gate_runtime = gate_runtime or manifest.gate_runtime
        if wanted.in_place not in (None, manifest.in_place):
            manifest.in_place, manifest.inputs_missing = bool(wanted.in_place), True
        await workspace.reopen(caller.actor)
        stays = move and identity_of(move.machine, move.runtime) == (
            manifest.runtime,
            manifest.account,
        )
        if move and stays and not workspace.machine.is_held:
            workspace.change_machine(move.machine, move.runtime, caller.actor)
            move = None
        elif workspace.machine.far:
            workspace.machine.far.update(caller.settings)
            workspace.machine.save()
        self._open[manifest.id] = workspace
        self._deadlines_changed.set()
        await workspace.file.take_in_changes()
        return workspace, move

    def _runtimes_in(self, given: str) -> tuple[str | None, str | None]:
        """The workspace's and its gate's. The policy is asked about the second when it runs."""
        runtime, gate_runtime = naming.split_gate(given)
        if gate_runtime:
            self.providers.get(gate_runtime)
        return runtime, gate_runtime

    def held_to_its_own(self, caller: Caller, wanted: Wanted) -> Wanted:
        only = caller.only_workspace
        if only is None:
            return wanted
        known = self.existing(caller, Wanted(only))
        notebook = known.notebook if known else naming.default_notebook(only)
        if wanted.name not in (None, only) or (
            caller.token and wanted.notebook not in (None, notebook)
        ):
            raise Refusal(
                "denied",
                f"This connection is for the workspace {only} alone. "
                "Leave out `workspace` and `notebook`.",
            )
        if caller.settings.runtime == "host" and wanted.runtime not in (None, "host"):
            raise Refusal(
                "denied",
                "This connection is for the kernel of a person's notebook. Leave out `runtime`; "
                "only they can change its hardware.",
            )
        return replace(wanted, name=only)

    def existing(self, caller: Caller, wanted: Wanted) -> Manifest | None:
        owned = self.owned(caller)
        if wanted.name is not None:
            return next((m for m in owned if m.name == wanted.name), None)
        if wanted.notebook is None or wanted.one_shot:
            return None
        earlier = (m for m in reversed(owned) if m.notebook == wanted.notebook and not m.one_shot)
        holder = self.holder_of(caller, wanted.notebook)
        return holder if holder and not holder.one_shot else next(earlier, None)

    def holder_of(self, caller: Caller, notebook: str) -> Manifest | None:
        owned = self.owned(caller)
        return next((m for m in owned if m.notebook == notebook and m.status.is_open), None)

    def _require_free(self, caller: Caller, notebook: str, name: str) -> None:
        if (holder := self.holder_of(caller, notebook)) and holder.name != name:
            raise Refusal(
                "invalid_input",
                f"{notebook} is open in the workspace {holder.name}. Use that one, or close it.",
            )

    async def _create(self, caller: Caller, wanted: Wanted) -> Workspace:
        name = wanted.name
        if name is None:
            name = naming.name_for(
                wanted.notebook, {m.name for m in self.owned(caller)}, caller.root
            )
        naming.check_name(name)
        notebook = wanted.notebook or caller.root.locate(naming.default_notebook(name))
        self._require_free(caller, notebook, name)
        asked, gate_runtime = self._runtimes_in(wanted.runtime or "")
        usual, usual_gate = self._runtimes_in("" if asked else caller.settings.runtime)
        runtime = asked or usual or "local"
        self.providers.get(runtime)
        acquiring.require_room(self, caller)
        if not posixpath.isabs(notebook):
            if caller.is_withheld(caller.settings.root / notebook):
                raise Refusal("denied", f"{notebook} cannot be used. Choose another name.")
            await asyncio.to_thread(caller.root.make_own, notebook)
        folder, path = notebook_place(caller.root.own, notebook)
        reading = None
        if folder.find(path):
            reading = await asyncio.to_thread(read_notebook_file, folder, path)
        else:
            check_writable(folder, path)
        now, ttl = time.time(), caller.policy.workspace_ttl
        manifest = Manifest(
            id=uuid.uuid4().hex,
            name=name,
            subject=caller.subject,
            tenant=caller.tenant,
            task=wanted.task,
            root=str(caller.settings.root),
            notebook_id=uuid.uuid4().hex,
            notebook=notebook,
            runtime=runtime,
            in_place=runtime == "host" if wanted.in_place is None else wanted.in_place,
            start_folder=wanted.start_folder or start_folder_of(notebook, reading),
            status=Status.CREATED,
            created=now,
            expires=now + ttl,
            ttl=ttl,
            unsaved=reading is None,
            one_shot=wanted.one_shot,
            team_root=caller.settings.team_root,
            gate_runtime=gate_runtime or usual_gate,
        )
        with self.spare_kernel.reserving(caller, manifest) as ready:
            machine = await acquiring.acquire(self, caller, manifest, wanted.account, ready)
            manifest.runtime, manifest.account = identity_of(machine, runtime)
            manifest.machine = machine.handle
            with self.store.transaction():
                self.store.save_manifest(manifest)
                self.store.notebooks.create(manifest.id, Header(ipynb.new_fields()))
                workspace = Workspace(self, manifest, machine)
                workspace.journal.record(caller.actor, "workspace.created", notebook=notebook)
                if reading:
                    workspace.file.absorb(reading, loading=True)
        self.add_manifest(manifest)
        self._loaded[manifest.id] = workspace
        self._deadlines_changed.set()
        return await self.enter(caller, manifest)

    async def close(self, caller: Caller, workspace: Workspace) -> Run | None:
        workspace.machine.try_the_way_of(caller.settings)
        run = await workspace.close(caller.actor)
        if not workspace.manifest.status.is_open:
            self._open.pop(workspace.manifest.id, None)
        return run

    def unsettled(self) -> list[Workspace]:
        """Those that are open, or whose machine is not released yet."""
        still_open = [w for w in self._open.values() if w.manifest.status.is_open]
        return list(dict.fromkeys([*still_open, *self.holding_machines()]))

    async def save_all(self) -> None:
        for workspace in list(self._loaded.values()):
            await workspace.save()
            with self.store.transaction():
                self.store.save_manifest(workspace.manifest)

    async def _expire_in_time(self) -> None:
        while True:
            self._deadlines_changed.clear()
            for manifest in list(self.manifests.values()):
                if manifest.status is not Status.EXPIRED and manifest.expires <= time.time():
                    await self._expire(manifest)
            deadlines = [m.expires for m in self.manifests.values() if m.expires > time.time()]
            sleep = min([_LONGEST_EXPIRY_SLEEP, *(at - time.time() for at in deadlines)])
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
        if not manifest.status.is_open:
            self._open.pop(manifest.id, None)


def start_folder_of(notebook: str, reading: Reading | None) -> str:
    if reading is None:
        return "."
    recorded = ipynb.metadata_value(reading.notebook.fields, METADATA_KEY, "start_folder")
    # We only ever record the top. Anything else in a file is not ours to trust.
    return "." if recorded == "." else posixpath.dirname(notebook) or "."
