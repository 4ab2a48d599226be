"""`cellwright run`: a notebook from top to bottom, in a new kernel that is then released."""

import asyncio
import os
import shutil
from pathlib import Path

from cellwright.control.exchange import Exchange
from cellwright.control.following import close_and_wait, follow
from cellwright.errors import Refusal
from cellwright.replies.runs import Bookmark, RunReport
from cellwright.store.records import Run
from cellwright.text import timestamp
from cellwright.workspaces import file_actions, open_actions
from cellwright.workspaces import notebook_actions as actions
from cellwright.workspaces.core import Wanted
from cellwright.workspaces.notebook_file import read_notebook_file
from cellwright.workspaces.placement import notebook_place, start_folder_of
from cellwright.workspaces.workspace import Workspace


async def run_notebook(
    exchange: Exchange,
    notebook: str,
    inputs: list[str],
    output: str | None,
    in_place: bool,
    timeout: float | None,
) -> None:
    core, caller = exchange.core, exchange.caller
    source = target = open_actions.locate_notebook(caller, notebook)
    reading = await asyncio.to_thread(read_notebook_file, caller.root, source)
    if output and Path(output).is_relative_to(caller.settings.root):
        target = open_actions.locate_notebook(caller, output)
    elif output:
        target = open_actions.require_notebook_name(output)
    start_folder = start_folder_of(source, reading)
    wanted = Wanted(
        None, target, caller.settings.runtime, in_place, start_folder=start_folder, one_shot=True
    )
    if earlier := core.holder_of(caller, target):
        raise Refusal(
            "denied",
            f"{target} is open in the workspace {earlier.name}, whose variables would be lost. "
            f"Run `cellwright close {earlier.name}`, or write the result elsewhere with --output.",
        )
    caller.policy.cell_time_limit(timeout)
    core.providers.get(caller.settings.runtime)
    await open_actions.plan_inputs(core, caller, inputs)
    if target != source:
        await asyncio.to_thread(_copy, exchange, source, target)

    workspace, run = await open_actions.open_workspace(core, caller, wanted, inputs)
    try:
        if run is None or await follow(exchange, workspace, run):
            run = await actions.run_cells(
                caller, workspace, None, timeout=timeout, allow_input=False
            )
            if run:
                await follow(exchange, workspace, run)
    finally:
        await close_and_wait(exchange, workspace)
    status = "interrupted" if run and not run.finished else run.status if run else "ok"
    files = []
    if not in_place and not workspace.manifest.files_away:
        files = [entry.path async for entry in file_actions.walk(workspace.machine.files, ".")]
    result = {
        "status": status if not workspace.file.problem else "error",
        "report": workspace.file.problem or (_last_cell(workspace, run) if status != "ok" else ""),
        "notebook": os.path.join(caller.settings.root, target),
        "folder": workspace.machine.location,
        "files": [path for path in files if path not in workspace.inputs.by_path],
        "expires_at": timestamp(workspace.manifest.expires),
        "is_tidy": not (workspace.machine.is_held or workspace.machine.has_lost_files),
    }
    await exchange.send(item=result)


def _copy(exchange: Exchange, source: str, target: str) -> None:
    root = exchange.caller.root
    folder, path = notebook_place(root, target)
    folder.top.mkdir(parents=True, exist_ok=True)
    with root.open(source) as original, folder.replacing(path) as copy:
        shutil.copyfileobj(original, copy)


def _last_cell(workspace: Workspace, run: Run | None) -> str:
    if run is None or not run.finished:
        return ""
    only_the_last = Bookmark(len(run.notes), max(len(run.executions) - 1, 0))
    return RunReport(workspace, run, only_the_last).reply().text
