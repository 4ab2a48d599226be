"""Creates a workspace, or resumes one."""

import asyncio
import posixpath
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import replace

from cellwright.core.access import workspace_names
from cellwright.core.access.caller import Caller
from cellwright.core.documents.file_merge import FileMerge
from cellwright.core.documents.ipynb_reading import check_writable, read_notebook_file
from cellwright.core.documents.stored_notebook import prepare_change
from cellwright.core.machines.locations import identity_of, notebook_place, start_folder_of
from cellwright.core.project import kind
from cellwright.core.workspaces import allocation
from cellwright.core.workspaces.index import OpenRequest
from cellwright.core.workspaces.move import Move
from cellwright.core.workspaces.services import Services
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.notebook import ipynb
from cellwright.notebook.document import Document, Header
from cellwright.runtimes.registry import DEFAULT_RUNTIME
from cellwright.store.records import Manifest, Status


async def create(services: Services, caller: Caller, wanted: OpenRequest) -> Workspace:
    name = wanted.name
    if name is None:
        name = workspace_names.name_for(
            wanted.notebook, {m.name for m in services.index.owned(caller)}, caller.root
        )
    workspace_names.check_name(name)
    notebook = wanted.notebook or caller.root.locate(workspace_names.default_notebook(name))
    _require_free(services, caller, notebook, name)
    asked, gate_runtime = _runtimes_in(services, wanted.runtime or "")
    usual, usual_gate = _runtimes_in(services, "" if asked else caller.settings.runtime)
    runtime = asked or usual or DEFAULT_RUNTIME
    provider = services.providers.get(runtime)
    allocation.require_room(services, caller)
    in_place, why_private = wanted.in_place, None
    if in_place is None:
        choice = kind.choose(caller, provider, services.store, wanted.has_inputs)
        in_place, why_private = await choice
    if not posixpath.isabs(notebook):
        if caller.is_withheld(caller.settings.root / notebook):
            raise Refusal("denied", f"{notebook} cannot be used. Choose another name.")
        await asyncio.to_thread(caller.root.make_own, notebook)
    folder, path = notebook_place(caller.root.own, notebook)
    reading, prepared, header = None, None, Header(ipynb.new_fields())
    if folder.find(path):
        reading = await asyncio.to_thread(read_notebook_file, folder, path)
        merge = FileMerge(reading.notebook, services.store.outputs)
        prepared = await asyncio.to_thread(prepare_change, Document(header), merge, loading=True)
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
        in_place=in_place,
        why_private=why_private,
        start_folder=wanted.start_folder or start_folder_of(notebook, reading),
        status=Status.CREATED,
        created=now,
        expires=now + ttl,
        ttl=ttl,
        unsaved=reading is None,
        one_shot=wanted.one_shot,
        script=wanted.script,
        is_a_copy=wanted.is_a_copy,
        is_strict=caller.policy.is_strict,
        team_root=caller.settings.team_root,
        gate_runtime=gate_runtime or usual_gate,
    )
    with services.spare_kernel.reserving(caller, manifest) as ready:
        machine = await allocation.acquire(services, caller, manifest, wanted.account, ready)
        manifest.runtime, manifest.account = identity_of(machine, runtime)
        manifest.machine = machine.handle
        with services.store.transaction():
            services.store.save_manifest(manifest)
            services.store.notebooks.create(manifest.id, header)
            workspace = Workspace(services, manifest, machine)
            workspace.journal.record(caller.actor, "workspace.created", notebook=notebook)
            if reading and prepared:
                workspace.file.absorb(reading, prepared, loading=True)
    return workspace


async def resume(
    services: Services,
    caller: Caller,
    wanted: OpenRequest,
    workspace: Workspace,
    enter: Callable[[Caller, Manifest], Awaitable[object]],
) -> Move | None:
    """Reopens a workspace, which may be open already. Returns any move, without making it."""
    manifest = workspace.manifest
    workspace.journal.require_turn(caller.actor)
    runtime, gate_runtime = _runtimes_in(services, wanted.runtime or "")
    wanted = replace(wanted, runtime=runtime)
    is_settled = not manifest.status.is_open and not workspace.machine.is_held
    is_moving = runtime not in (None, manifest.runtime)
    # A move takes a workspace out of the project, and back into it.
    is_leaving = (
        manifest.in_place
        and not services.providers.get(runtime or manifest.runtime).project_support
    )
    changes_kind = is_moving and (is_leaving or manifest.returns_to_project)
    for setting in ("notebook",) if is_settled or changes_kind else ("notebook", "in_place"):
        value, current = getattr(wanted, setting), getattr(manifest, setting)
        if value not in (None, current):
            raise Refusal(
                "invalid_input",
                f"{manifest.name} has {setting}={current}, and keeps it while it is open. "
                f"Leave {setting} out, or open another workspace.",
            )
    _require_free(services, caller, manifest.notebook, manifest.name)
    if not manifest.status.is_open:
        allocation.require_room(services, caller)
    move = await allocation.move_for(services, caller, wanted, workspace, is_settled)
    manifest.script = wanted.script or manifest.script
    await enter(caller, manifest)
    workspace.journal.require_turn(caller.actor)
    manifest.ttl, manifest.is_strict = caller.policy.workspace_ttl, caller.policy.is_strict
    workspace.journal.extend_life()
    manifest.task = wanted.task or manifest.task
    manifest.gate_runtime = gate_runtime or manifest.gate_runtime
    if wanted.in_place not in (None, manifest.in_place) and not changes_kind:
        manifest.in_place, manifest.inputs_missing = bool(wanted.in_place), True
    await workspace.reopen(caller.actor)
    present = manifest.runtime, manifest.account
    stays = move and identity_of(move.machine, move.runtime) == present
    if move and stays and not workspace.machine.is_held:
        workspace.change_machine(move.machine, move.runtime, caller.actor)
        return None
    if workspace.machine.remote:
        workspace.machine.remote.update(caller.settings)
        workspace.machine.save()
    return move


def _runtimes_in(services: Services, given: str) -> tuple[str | None, str | None]:
    """Parses the workspace's runtime and the gate's, which the policy checks when it runs."""
    runtime, gate_runtime = workspace_names.split_gate(given)
    if gate_runtime:
        services.providers.get(gate_runtime)
    return runtime, gate_runtime


def _require_free(services: Services, caller: Caller, notebook: str, name: str) -> None:
    holder = services.index.open_with(caller.settings.root, notebook)
    if holder is None:
        return
    if holder not in services.index.owned(caller):
        whose = f"the workspace {holder.name} of the root {holder.root}"
        whose = whose if caller.may_know(holder) else "another workspace"
        raise Refusal(
            "invalid_input",
            f"{notebook} is open in {whose}. Have that one closed, or open another notebook.",
        )
    if holder.name != name:
        raise Refusal(
            "invalid_input",
            f"{notebook} is open in the workspace {holder.name}. Use that one, or close it.",
        )
