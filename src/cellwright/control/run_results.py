"""Puts what a run has made where a person expects it: its files, and the --output notebook."""

import asyncio
import posixpath
import uuid
from contextlib import suppress
from dataclasses import replace

from cellwright.control.exchange import Exchange
from cellwright.control.following import follow
from cellwright.errors import Refusal
from cellwright.folder import Entry, Folder
from cellwright.guest.conventions import is_by_product
from cellwright.notebook.cell import Cell
from cellwright.notebook.outputs import Changes, chunked
from cellwright.runtimes.folder_files import FolderFiles
from cellwright.text import some
from cellwright.workspaces import export_actions
from cellwright.workspaces.jobs import Job
from cellwright.workspaces.notebook_file import read_notebook_file
from cellwright.workspaces.notebook_writer import FROM_FILE_PREFIX
from cellwright.workspaces.placement import notebook_place
from cellwright.workspaces.project.delivery import deliver
from cellwright.workspaces.workspace import Workspace

_UNMARKED = ("public", "internal")


def own_folder(workspace: Workspace) -> Folder:
    """A far machine's files are copied back to it."""
    return Folder(workspace.state_folder / "files", "the workspace's folder")


def written_files(workspace: Workspace) -> list[Entry]:
    folder, inputs, found = own_folder(workspace), workspace.inputs, []
    pending = folder.entries(".") if folder.top.exists() else []
    for entry in pending:
        is_input = inputs.is_our_copy(entry) or (
            workspace.manifest.files_away and entry.path in inputs.by_path
        )
        if is_input or is_by_product(posixpath.basename(entry.path)):
            continue
        if entry.kind == "folder":
            pending += folder.entries(entry.path)
        elif entry.kind == "file":
            found.append(entry)
    return sorted(found, key=lambda entry: entry.path)


async def save_files(
    exchange: Exchange, workspace: Workspace, job: Job, entries: list[Entry]
) -> list[str]:
    """As a change of the job's run, so that one undo takes back all. Gives those that stay."""
    caller, paths = exchange.caller, [entry.path for entry in entries]
    try:
        if caller.policy.is_strict or workspace.custody.output_class(caller) not in _UNMARKED:
            return [path for path in paths if not await _export(exchange, workspace, path)]
        workspace.custody.require_export(caller, some(paths), {}, tuple(paths))
    except Refusal as refusal:
        job.run.notes.append(f"Not saved in the project. {refusal.message}")
        return paths
    files = FolderFiles(own_folder(workspace))
    return await deliver(files, entries, workspace.root, workspace.changes, job)


async def _export(exchange: Exchange, workspace: Workspace, path: str) -> bool:
    """An export checks what may leave, and the file keeps its data class."""
    run = await export_actions.export(exchange.core, exchange.caller, workspace, path, path)
    return await follow(exchange, workspace, run, to_the_end=True)


def restore_outputs(workspace: Workspace, actor: str, saved: list[Cell]) -> None:
    """Gives the cells back what the file had before the run."""
    with workspace.notebook.changing(actor) as draft:
        for cell in saved:
            if cell.id in draft and draft.cell(cell.id).version == cell.version:
                draft.put(cell)
                workspace.journal.store.output_history.take_back(cell.outputs_key)


def forget_traces(workspace: Workspace, actor: str) -> None:
    """So that no later run takes what this one happened to read for what the cells need."""
    with workspace.notebook.changing(actor, reaches_file=False) as draft:
        for cell in workspace.document:
            draft.put(replace(cell, trace=None))


async def replace_output(workspace: Workspace, job: Job, target: str) -> None:
    """Moves the finished notebook over an earlier one, whose outputs join the cells' history."""
    manifest, store = workspace.manifest, workspace.journal.store
    folder, path = notebook_place(workspace.root.own, target)
    earlier = []
    with suppress(Refusal):
        earlier = (await asyncio.to_thread(read_notebook_file, folder, path)).notebook.cells
    if not posixpath.isabs(target):
        # The person has asked for it to be replaced, even if it cannot be kept for undo.
        with suppress(Refusal):
            await workspace.changes.keep(job, target)
    with store.transaction():
        for item in earlier:
            if item.cell.id and item.outputs:
                key, written = FROM_FILE_PREFIX + uuid.uuid4().hex, enumerate(chunked(item.outputs))
                store.outputs.apply(manifest.id, key, Changes(written=dict(written)))
                store.output_history.add(
                    replace(manifest, notebook=target),
                    job.run.actor,
                    replace(item.cell, outputs_key=key),
                )
    await workspace.file.rename(path)
    with workspace.journal.transaction():
        manifest.notebook = target
