"""Undoing what a run has done to the project's files. That is a run too."""

import asyncio

from cellwright.errors import Refusal
from cellwright.guest.file_versions import database_of
from cellwright.store.records import Run, RunStatus
from cellwright.text import some
from cellwright.workspaces.caller import Caller
from cellwright.workspaces.jobs import Job
from cellwright.workspaces.permissions import Need
from cellwright.workspaces.project.restoring import Restoration
from cellwright.workspaces.workspace import Workspace


async def undo(caller: Caller, workspace: Workspace, run_id: str | None) -> Run:
    """It also works once the workspace is closed, or has expired."""
    workspace.permissions.require_granted(caller, "file.write")
    workspace.require_in_reach(caller)
    await workspace.take_in_changes_to_files()
    target = _run_to_undo(workspace, run_id)
    restoration = _restoration(workspace, target)
    paths = tuple(await asyncio.to_thread(restoration.check))
    if not caller.is_operator:
        shown = {"undo": target.id, "files": paths}
        workspace.permit(caller, Need("file.write", f"undoing {target.id}", shown, paths))

    async def put_back(job: Job) -> RunStatus:
        # A connection would go on with the file that is replaced, and its writes would be lost.
        if held := sorted({database_of(p) for p in paths if p in workspace.changes.left_open}):
            await workspace.queue.stop_everything(caller.actor, f"{target.id} is being undone")
            job.run.notes.append(
                f"The kernel had {some(held, 3)} open, so it was stopped. run_cells() brings the "
                "variables back."
            )
        again = _restoration(workspace, target)
        try:
            await asyncio.to_thread(again.perform, workspace.changes.journal_of(job))
        except OSError as error:
            raise Refusal(
                "runtime_unavailable",
                f"{target.id} is not wholly undone: {error.strerror}. Fix that, and undo again.",
            ) from error
        job.run.notes.append(f"Undid {target.id}.")
        if again.left:
            job.run.notes.append(f"Left, as other files are there by now: {some(again.left, 5)}.")
        return "ok"

    run = workspace.jobs.record("undo", caller.actor, of=target.id)
    return workspace.jobs.start(run, put_back, caller).run


def _run_to_undo(workspace: Workspace, run_id: str | None) -> Run:
    if going := [job.run.id for job in workspace.jobs.active.values() if job.run.kind == "undo"]:
        raise Refusal("invalid_input", f"{going[0]} is undoing a run. Wait for it first.")
    latest = workspace.journal.store.file_changes.latest_runs(workspace.manifest.id, 5)
    busy = [job.run for job in workspace.jobs.active.values() if job.run.executions]
    if run_id is None and not (latest or busy):
        raise Refusal("not_found", f"No run of {workspace.name} has changed a file in the project.")
    # One that is still going may be the latest to have changed any.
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
