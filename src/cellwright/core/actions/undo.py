"""Undoing what a run has done to the project's files. That is a run too."""

import asyncio
import os
from collections.abc import Sequence

from cellwright.core.access.caller import Caller
from cellwright.core.access.permissions import PermissionRequest
from cellwright.core.actions.command import Command
from cellwright.core.actions.runs import require_success
from cellwright.core.jobs.jobs import Job
from cellwright.core.project.restore import Restoration
from cellwright.core.workspaces.preparation import require_runtime_allowed
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.guest.file_versions import database_of, has_writer, is_database
from cellwright.store.records import Manifest, Run, RunStatus
from cellwright.text import some

_MOST_STEPS_BACK = 1000


async def undo(caller: Caller, workspace: Workspace, run_id: str | None) -> Run:
    """Starts a run that undoes another's changes. Works on a closed or expired workspace too."""
    workspace.permissions.require_granted(caller, "file.write")
    require_runtime_allowed(caller, workspace)
    await workspace.store_file_changes()
    target = _run_to_undo(workspace, run_id)
    restoration = _restoration(workspace, target)
    paths = tuple(await asyncio.to_thread(restoration.check))
    if not caller.is_operator:
        shown = {"undo": target.id, "files": paths}
        need = PermissionRequest("file.write", f"undoing {target.id}", shown, paths)
        workspace.permit(caller, need)

    async def restore(job: Job) -> RunStatus:
        await _close_databases(workspace, job, paths)
        again = _restoration(workspace, target)
        try:
            await asyncio.to_thread(again.perform, workspace.changes.journal_of(job))
        except OSError as error:
            raise Refusal(
                "runtime_unavailable",
                f"{target.id} is not wholly undone: {error.strerror}. Fix that, and undo again.",
            ) from error
        job.run.facts["undid"] = target.id
        job.run.notes.append(f"Undid {target.id}.")
        if again.left:
            job.run.notes.append(f"Left, as other files are there by now: {some(again.left, 5)}.")
        return "ok"

    run = workspace.jobs.record("undo", caller.actor, of=target.id)
    return workspace.jobs.start(run, restore, caller).run


async def undo_for_command(
    command: Command, run_id: str | None, name: str | None, subject: str | None
) -> tuple[Manifest, Run]:
    """`cellwright undo`, which need not name the workspace. It waits for the outcome."""
    core = command.core
    for behind in filter(core.has_journals, core.index.owned(command.caller)):
        await (await core.load(behind)).store_file_changes()
    manifest = command.named(name, subject) if name else _implied_workspace(command, run_id)
    workspace = await core.load(manifest)
    return manifest, await require_success(workspace, await undo(command.caller, workspace, run_id))


def _implied_workspace(command: Command, run_id: str | None) -> Manifest:
    """The workspace that has this run, or else the last one that changed the project."""
    core, root = command.core, command.caller.settings.root
    changes = core.store.file_changes
    changers = [core.index.manifests[one] for one in changes.latest_workspaces(str(root))]
    if not changers:
        raise Refusal(
            "not_found", f"No run has changed a file in {root}. Name another project with --root."
        )
    number = (run_id or "").strip().removeprefix("r")[:12]
    having = [m for m in changers if number.isdecimal() and changes.of_run(m.id, int(number))]
    if len(having) > 1:
        names = some([manifest.name for manifest in having])
        raise Refusal(
            "invalid_input", f"{names} each have a run {run_id}. Choose one with --workspace."
        )
    return (having or changers)[0]


async def _close_databases(workspace: Workspace, job: Job, paths: Sequence[str]) -> None:
    """Stops a kernel with one of these databases open, as it would corrupt the restored file."""
    manifest, kernel = workspace.manifest, workspace.kernel

    def writers() -> dict[str, bool | None]:
        absolute = {path: f"{manifest.root}/{path}" for path in map(database_of, paths)}
        files = (p for p, full in absolute.items() if p in manifest.open_files or is_database(full))
        return {
            path: has_writer(absolute[path]) for path in files if os.path.exists(absolute[path])
        }

    found = await asyncio.to_thread(writers)
    is_unwatched = workspace.changes.guard_for_hooks is not None
    in_doubt = (path for path, is_open in found.items() if is_open is not False)
    ours = [path for path in in_doubt if path in manifest.open_files or is_unwatched]
    if ours and kernel.exists and not kernel.is_shared:
        await workspace.queue.stop_everything(job.run.actor, "A run is being undone")
        job.run.notes.append(
            f"The kernel had {some(ours, 3)} open, so it was stopped. run_cells() brings the "
            "variables back."
        )
        found = await asyncio.to_thread(writers)
    if others := [path for path, is_open in found.items() if is_open]:
        raise Refusal(
            "invalid_input",
            f"Another program has {some(others, 3)} open, so nothing was undone. Close it there, "
            "and try again.",
        )


def _undoable_runs(workspace: Workspace) -> list[int]:
    """The latest runs whose changes are not undone, so each undo goes one step further back."""
    store, owner = workspace.journal.store, workspace.manifest.id
    found, undone = list[int](), set[str]()
    for number in store.file_changes.latest_runs(owner, _MOST_STEPS_BACK):
        if (run := store.run(owner, number)) is None or run.id in undone:
            continue
        if run.kind == "undo":
            undone.add(run.facts.get("undid", ""))
        elif len(found := [*found, number]) == 5:
            break
    return found


def _run_to_undo(workspace: Workspace, run_id: str | None) -> Run:
    if going := [job.run.id for job in workspace.jobs.active.values() if job.run.kind == "undo"]:
        raise Refusal("invalid_input", f"{going[0]} is undoing a run. Wait for it first.")
    latest = _undoable_runs(workspace)
    busy = [job.run for job in workspace.jobs.active.values() if job.run.executions]
    if run_id is None and not (latest or busy):
        raise Refusal("not_found", f"No change of {workspace.name} to the project is left to undo.")
    # Prefer an unfinished run, as it may be the last that changed a file.
    run = busy[0] if busy and run_id is None else workspace.jobs.find(run_id or f"r{latest[0]}")
    if not run.finished:
        raise Refusal("invalid_input", f"{run.id} is still going. Wait for it, or interrupt it.")
    if not run.facts.get("changed"):
        others = f" The latest that did: {some([f'r{n}' for n in latest])}." if latest else ""
        raise Refusal("not_found", f"{run.id} changed no file in the project.{others}")
    return run


def _restoration(workspace: Workspace, run: Run) -> Restoration:
    store = workspace.journal.store.file_changes
    rows = store.of_run(workspace.manifest.id, run.number)
    return Restoration(workspace.root.own, store.folder, run.id, rows)
