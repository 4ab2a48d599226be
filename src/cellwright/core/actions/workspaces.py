"""Opening and closing workspaces, and importing files into them."""

import asyncio
import os
import platform
import posixpath
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cellwright.core.access import workspace_names
from cellwright.core.access.caller import Caller
from cellwright.core.access.permissions import NeedsApproval
from cellwright.core.actions.command import Command
from cellwright.core.actions.preflight import Uses, preflight
from cellwright.core.documents.pairs.paired_reading import existing_script
from cellwright.core.documents.pairs.pairing import notebook_of
from cellwright.core.execution.executor import RunSpec
from cellwright.core.inputs.import_plan import ImportPlan, plan_import
from cellwright.core.inputs.secret_files import ONLY_BY_NAME
from cellwright.core.jobs.jobs import Job
from cellwright.core.machines.launcher import default_python
from cellwright.core.workspaces import preparation, python_choice
from cellwright.core.workspaces.index import OpenRequest
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.core.workspaces.move import move_workspace
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.runtimes.registry import runtime_for_url
from cellwright.runtimes.worker.hardware import host_hardware
from cellwright.settings import Settings
from cellwright.store.records import Run, RunStatus, Status
from cellwright.text import shorten, some


def locate_notebook(caller: Caller, path: str) -> str:
    return require_notebook_name(caller.root.locate(path))


async def locate_pair(core: WorkspaceManager, caller: Caller, path: str) -> tuple[str, str | None]:
    """The .ipynb that a path means, and the jupytext script that it is to be opened by, if any."""
    located, access = caller.root.locate(path), core.script_access(caller)
    entry = caller.root.find(located)
    if located.lower().endswith(".ipynb"):
        return located, None if entry else await asyncio.to_thread(existing_script, access, located)
    if not (entry and entry.kind == "file"):
        require_notebook_name(located)
    return locate_notebook(caller, await asyncio.to_thread(notebook_of, access, located)), located


async def resolve_notebook(
    core: WorkspaceManager, caller: Caller, wanted: OpenRequest
) -> OpenRequest:
    """Resolves the request's `notebook`: a path under the root, or a URL that names a runtime."""
    given = wanted.notebook or ""
    if not given:
        return replace(wanted, notebook=None)
    if not given.strip().lower().startswith(("https://", "http://")):
        notebook, script = await locate_pair(core, caller, given)
        # With no .ipynb to say otherwise, cells start where Jupyter would start them.
        is_only_script = script and not caller.root.find(notebook)
        start = (posixpath.dirname(notebook) or ".") if is_only_script else None
        return replace(wanted, notebook=notebook, script=script, start_folder=start)
    runtime, gate = workspace_names.split_gate(wanted.runtime or "")
    option = f"{workspace_names.GATE_OPTION}{gate}" if gate else ""
    return replace(wanted, notebook=None, runtime=runtime_for_url(given.strip(), runtime) + option)


def _resuming(core: WorkspaceManager, caller: Caller, wanted: OpenRequest) -> OpenRequest:
    """Resumes the workspace that last had the notebook which the runtime names, if there is one."""
    runtime = workspace_names.split_gate(wanted.runtime or "")[0]
    if wanted.name or wanted.notebook or wanted.one_shot or not runtime:
        return wanted
    named = core.providers.notebook_in(runtime)
    earlier = [
        m for m in reversed(core.index.owned(caller)) if m.runtime == named and not m.one_shot
    ]
    latest = max(earlier, key=lambda manifest: manifest.status.is_open, default=None)
    return replace(wanted, name=latest.name) if latest else wanted


def require_notebook_name(path: str) -> str:
    if not path.lower().endswith(".ipynb"):
        raise Refusal("invalid_input", f"{shorten(path, 200)} is not a notebook. Name an .ipynb.")
    return path


async def plan_inputs(
    core: WorkspaceManager, caller: Caller, sources: Sequence[str], path: str | None = None
) -> ImportPlan:
    if not sources:
        return ImportPlan()
    core.permissions.require_granted(caller, "artifact.import")
    return await plan_import(caller, core.artifacts, sources, path)


async def open_workspace(
    core: WorkspaceManager, caller: Caller, wanted: OpenRequest, inputs: Sequence[str]
) -> tuple[Workspace, Run | None]:
    """Opens, resumes or moves a workspace. No run if its kernel is up and nothing is copied."""
    await core.relocation.try_again(str(caller.settings.root))
    wanted = _resuming(core, caller, core.index.restrict_to_own_workspace(caller, wanted))
    wanted = replace(wanted, has_inputs=bool(inputs))
    plan = await plan_inputs(core, caller, inputs)
    known = core.index.existing(caller, wanted)
    if inputs and known and not (known.in_place and wanted.runtime):
        await (await core.load(known)).importer.check(plan)
    was_open = known is not None and known.status.is_open
    was_expired = known is not None and known.status is Status.EXPIRED
    workspace, move = await core.open(caller, wanted)
    workspace.require_open()
    try:
        if wanted.python:
            await python_choice.take_named(
                caller, workspace, wanted.python, move.destination if move else None
            )
        transfer_plan, whole = None, plan
        if move and workspace.manifest.in_place and not move.in_place:
            transfer_plan = await workspace.project_transfer.plan_transfer(caller)
            whole = ImportPlan(transfer_plan.plan.transfers + plan.transfers)
            whole.repositories = plan.repositories
            whole = whole.classify(caller, core.artifacts)
        needs = whole.needs(move.in_place if move else workspace.manifest.in_place)
        # A move leaves this machine, and its job checks the next one.
        uses: Uses = "files" if move else "machine"
        await preflight(caller, workspace, uses, *needs, inputs=whole, move=move)
    except Refusal as refusal:
        # A command is not resumed, so its workspace would stay open for good.
        if isinstance(refusal, NeedsApproval) and not wanted.one_shot:
            refusal.workspace = workspace.name
        elif not was_open:
            workspace.mark_closed(caller.actor)
        raise
    if not move and workspace.tab.is_awaited:
        if (waiting := workspace.tab.invite_again()) and not inputs:
            return workspace, waiting
    elif not move and workspace.kernel.exists:
        return workspace, _start_import(caller, workspace, plan) if inputs else None

    left_behind = (
        await workspace.only_copies.in_words() if known and not (was_open or move) else None
    )

    async def prepare(job: Job) -> RunStatus | None:
        try:
            await workspace.importer.download(plan, job, move.destination if move else None)
            if move:
                await move_workspace(workspace, move, job, transfer_plan)
            await preparation.bring_up(workspace, job)
        except Refusal as refusal:
            # Close it, or a second attempt would leave the caller with two open workspaces.
            if not was_open and len(workspace.jobs.active) == 1:
                workspace.mark_closed(caller.actor)
            return job.refused(refusal)
        await preparation.restore(workspace, job)
        await workspace.importer.carry_out(plan, job)
        await workspace.originals.follow(job)
        if was_expired and not inputs:
            job.run.notes += filter(None, [workspace.only_copies.after_expiry()])
        elif left_behind:
            job.run.notes.append(left_behind)
        return None

    async def start(job: Job) -> RunStatus:
        if refused := await job.unless_stopped(prepare(job)):
            return refused
        if not move:
            status = await workspace.queue.execute(job, RunSpec(caller))
            await workspace.queue.look_at_earlier_inputs(job)
            return status
        await workspace.queue.await_kernel(job, caller)
        job.run.notes += workspace.cache.outlook(caller, workspace.document)
        return "ok"

    if not move:
        run = workspace.jobs.record("open", caller.actor)
        workspace.queue.submit(run, RunSpec(caller), start)
        return workspace, run
    if moves := [job.run.id for job in workspace.jobs.active.values() if job.run.kind == "move"]:
        advice = f"{workspace.name} is moving already ({moves[0]}). Call wait_for_run."
        raise Refusal("invalid_input", advice)
    run = workspace.jobs.record("move", caller.actor, runtime=move.runtime)
    # Outside the kernel's queue, whose cells go on until there is a new machine.
    return workspace, workspace.jobs.start(run, start, caller).run


async def import_inputs(caller: Caller, workspace: Workspace, plan: ImportPlan) -> Run:
    workspace.require_open()
    if plan.secret and not plan.transfers:
        raise Refusal("not_found", f"{ONLY_BY_NAME} {some(plan.secret, 4)}.")
    if not (plan.transfers or plan.repositories):
        raise Refusal("not_found", "That folder holds no visible files. Name a file itself.")
    await workspace.importer.check(plan)
    needs = plan.needs(workspace.manifest.in_place)
    await preflight(caller, workspace, "files", *needs, inputs=plan)
    return _start_import(caller, workspace, plan)


def _start_import(caller: Caller, workspace: Workspace, plan: ImportPlan) -> Run:
    run = workspace.jobs.record("import", caller.actor)
    return workspace.jobs.start(run, lambda job: copy_inputs(workspace, plan, job), caller).run


async def copy_inputs(workspace: Workspace, plan: ImportPlan, job: Job) -> RunStatus:
    await job.unless_stopped(workspace.importer.download(plan, job))
    await job.unless_stopped(preparation.prepare_machine(workspace, job))
    await job.unless_stopped(workspace.importer.carry_out(plan, job))
    return "ok"


async def work_elsewhere(core: WorkspaceManager, caller: Caller) -> str | None:
    """Says where this project's workspaces may be, if they have not followed it here."""
    await core.relocation.try_again(str(caller.settings.root))
    return core.relocation.advice_for(caller)


async def relocate(command: Command, old: str) -> list[str]:
    """Brings the work of the project that was at `old` to this root. Gives its workspaces."""
    assert command.caller.is_operator
    root = str(command.caller.settings.root)
    return [m.name for m in await command.core.relocation.move_for_person(old, root)]


async def close_all(command: Command) -> list[str]:
    """Closes every workspace, and returns their names. Refuses while a machine costs money."""
    workspaces = await command.core.unsettled()
    # Requests outlast the daemon, as the work is expected to go on.
    await asyncio.gather(*(command.close(one, keeps_requests=True) for one in workspaces))
    if costly := [workspace.name for workspace in workspaces if workspace.machine.is_paid_for]:
        raise Refusal(
            "runtime_unavailable",
            f"The daemon stays up until the machine of {some(costly)} is released. To stop it "
            f"all the same, end process {os.getpid()}; the next daemon goes on trying.",
        )
    return [workspace.name for workspace in workspaces]


async def closed_in_words(workspace: Workspace, is_settled: bool) -> str:
    """What a closed workspace leaves. Until it `is_settled`, its files may be on their way back."""
    has_files = is_settled and workspace.state_folder.exists()
    only_here = await workspace.only_copies.in_words() if has_files else None
    return f"Closed. The notebook is {workspace.manifest.notebook}. {only_here or ''}".strip()


async def hardware_of(workspace: Workspace) -> dict[str, Any]:
    return await workspace.machine.current.hardware() if workspace.machine.is_up else {}


async def describe_host(settings: Settings) -> dict[str, Any]:
    return {
        "root": str(settings.root),
        "python": default_python(settings, ".") or f"base environment, {platform.python_version()}",
        "runtime": settings.runtime,
        **await asyncio.to_thread(host_hardware, settings.root),
    }


def start_spare_kernel(core: WorkspaceManager, caller: Caller) -> None:
    """Starts a kernel for an agent that has just connected, so its first cell need not wait."""
    core.spare_kernel.expect(caller)
