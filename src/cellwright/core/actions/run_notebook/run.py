"""`cellwright run`: a notebook from top to bottom, in a new kernel that is then released."""

import asyncio
import itertools
import os
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

from cellwright.control.connection import CommandConnection
from cellwright.control.progress import CHANGES_NOTE, close_and_wait, follow
from cellwright.control.wording import for_a_person, with_flags
from cellwright.core.access.permissions import PermissionRequest
from cellwright.core.actions import cells as actions
from cellwright.core.actions import workspaces
from cellwright.core.actions.run_notebook import inputs as run_inputs
from cellwright.core.actions.run_notebook import results
from cellwright.core.documents.ipynb_sync import FileReading, check_writable, read_notebook_file
from cellwright.core.machines.locations import notebook_place
from cellwright.core.project import notes
from cellwright.core.workspaces import project_transfer
from cellwright.core.workspaces.manager import OpenRequest
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.notebook import ipynb
from cellwright.replies.runs import Bookmark, RunReport
from cellwright.runtimes.api.files import in_one_piece
from cellwright.store.records import Run
from cellwright.text import shorten, some, timestamp

_NO_MODULE = (
    "To install it, put `%pip install PACKAGE` in a cell above, or name an environment that has it "
    "with --python."
)


@dataclass
class _Command:
    exchange: CommandConnection
    # Each is relative to the root, or absolute if it lies outside.
    source: str
    target: str
    # The file that the run writes as it goes. It is not `target` while that has an earlier result.
    working: str
    inputs: list[str]
    timeout: float | None
    typed_in: str
    run: Run | None = None
    # The folders that were made for it.
    folders: set[str] = field(default_factory=set)
    overwritten: set[str] = field(default_factory=set)
    # Why its results may be wrong, though no cell has failed for that.
    doubts: list[str] = field(default_factory=list)


async def run_notebook(
    exchange: CommandConnection,
    notebook: str,
    inputs: list[str],
    output: str | None,
    in_place: bool,
    timeout: float | None,
    start: str,
    typed_in: str,
) -> None:
    try:
        source, target, working = await _places(exchange, notebook, output)
        command = _Command(exchange, source, target, working, inputs, timeout, typed_in)
        start_folder = exchange.caller.root.locate(start)
        runtime = exchange.caller.settings.runtime
        await _perform(
            command,
            OpenRequest(
                None, working, runtime, in_place or None, start_folder=start_folder, one_shot=True
            ),
        )
    except Refusal as refusal:
        raise Refusal(refusal.code, for_a_person(refusal.message) or refusal.message) from refusal


async def _places(
    exchange: CommandConnection, notebook: str, output: str | None
) -> tuple[str, str, str]:
    caller = exchange.caller
    source = target = working = workspaces.locate_notebook(caller, notebook)
    if output and Path(output).is_relative_to(caller.settings.root):
        target = working = workspaces.locate_notebook(caller, output)
    elif output:
        target = working = workspaces.require_notebook_name(output)
    folder, path = notebook_place(caller.root.own, target)
    if target != source and folder.find(path):
        check_writable(folder, path)
        names = (f"{target[:-6]}{'.partial' * times}.ipynb" for times in itertools.count(1))
        working = next(name for name in names if name != source)
    root = caller.settings.root
    if any(map((root / target).is_relative_to, exchange.core.artifacts.bundle_folders())):
        raise Refusal(
            "denied",
            f"{target} is in a published bundle, which must stay as it is. Use `cellwright "
            "verify`, or write the result elsewhere with --output.",
        )
    for holder in filter(lambda m: m.status.is_open, exchange.core.owned(caller, any_root=True)):
        held = Path(holder.root, holder.notebook)
        if held in (root / target, root / working):
            by = "`cellwright run`" if holder.one_shot else "an agent or a person"
            raise Refusal(
                "denied",
                f"{held} is in use by {by}, in the workspace {holder.name}. Write the result "
                f"elsewhere with --output, or end that work with `cellwright close {holder.name}`.",
            )
        if held == root / source:
            # The file can be a moment behind its cells.
            await (await exchange.core.load(holder)).save()
    return source, target, working


def _require_python(reading: FileReading, source: str) -> None:
    fields = reading.notebook.fields
    language = ipynb.metadata_value(fields, "kernelspec", "language") or ipynb.metadata_value(
        fields, "language_info", "name"
    )
    if isinstance(language, str) and "python" not in language.lower():
        raise Refusal(
            "invalid_input",
            f"{source} is written in {shorten(language, 40)}, and Cellwright runs only Python. "
            "Use `jupyter nbconvert --execute`.",
        )


async def _perform(command: _Command, wanted: OpenRequest) -> None:
    exchange = command.exchange
    core, caller = exchange.core, exchange.caller
    _require_python(
        await asyncio.to_thread(read_notebook_file, caller.root, command.source), command.source
    )
    caller.policy.cell_time_limit(command.timeout)
    core.providers.get(caller.settings.runtime)
    await workspaces.plan_inputs(core, caller, command.inputs)
    if command.working != command.source:
        await asyncio.to_thread(_copy, exchange, command.source, command.working)
    try:
        workspace, opening = await workspaces.open_workspace(core, caller, wanted, command.inputs)
    except Refusal:
        if command.working != command.source:
            folder, path = notebook_place(caller.root.own, command.working)
            folder.remove(path)
        raise
    manifest = workspace.manifest
    manifest.source_notebook = command.source
    try:
        if manifest.why_private:
            await exchange.send(line=f"The cells see only their inputs, as {manifest.why_private}.")
        if await _follow(command, workspace, opening) and await _add_known(command, workspace):
            await _run_cells(command, workspace)
    finally:
        await close_and_wait(exchange, workspace)
    await exchange.send(item=await _conclude(command, workspace))


def _copy(exchange: CommandConnection, source: str, target: str) -> None:
    root = exchange.caller.root
    folder, path = notebook_place(root, target)
    folder.top.mkdir(parents=True, exist_ok=True)
    with root.open(source) as original, folder.replacing(path) as copy:
        shutil.copyfileobj(original, copy)


async def _follow(command: _Command, workspace: Workspace, run: Run | None) -> bool:
    command.run = run or command.run
    return run is None or await follow(command.exchange, workspace, run)


async def _add_known(command: _Command, workspace: Workspace) -> bool:
    """Gives a private run the files that its cells read when they last ran."""
    core, caller = command.exchange.core, command.exchange.caller
    if workspace.manifest.in_place:
        return True
    sources = {cell.source for cell in workspace.document}
    # A strict policy lets in only what is asked for by name.
    is_strict, project = caller.policy.is_strict, run_inputs.ProjectFiles(caller)
    traces = [] if is_strict else run_inputs.earlier_traces(core, caller, command.source, sources)
    known = await project_transfer.files_read(caller, command.source, traces, [])
    command.overwritten = run_inputs.overwritten_files(traces)
    named = {caller.root.locate(path) for path in command.inputs}
    command.folders = set(filter(project.is_folder, known.folders | named)) - {"."}
    # An editable install may have put them on the path.
    import_folders = sorted(known.import_folders - {workspace.manifest.start_folder})
    if import_folders and (client := workspace.kernel.client):
        await client.ask("outcome", "add_import_folders", *import_folders)
    files = workspace.machine.files
    for folder in sorted(command.folders):
        if not await files.find(folder):
            # A write makes the folders that it needs.
            placeholder = await files.write(f"{folder}/.cellwright-folder", in_one_piece(b""))
            await files.remove(placeholder.path)
    paths = [
        path
        for path in sorted(
            {one.path for one in known.plan.transfers} - workspace.inputs.by_path.keys()
        )
        if workspace.permissions.allows_unasked(
            caller, workspace.manifest, PermissionRequest("artifact.import", path, paths=(path,))
        )
    ]
    if not paths:
        return True
    await command.exchange.send(line="Adding the files that the cells read when they last ran.")
    plan = await workspaces.plan_inputs(core, caller, paths)
    return await _follow(
        command, workspace, await workspaces.import_inputs(caller, workspace, plan)
    )


async def _run_cells(command: _Command, workspace: Workspace) -> None:
    caller, saved = command.exchange.caller, list(workspace.document)
    run = await actions.run_cells(
        caller, workspace, None, timeout=command.timeout, allow_input=False
    )
    if run is None:
        return
    job = workspace.jobs.active[run.number]
    await _follow(command, workspace, run)
    if not run.finished:
        # The person has left. What the cells have done so far is judged all the same.
        await workspace.stop_all(caller.actor, "The command was stopped")
    lookups, root = run_inputs.Lookups(workspace, job), caller.settings.root
    if not workspace.manifest.in_place:
        project = run_inputs.ProjectFiles(caller)
        known = command.folders, command.overwritten
        if lacked := await asyncio.to_thread(lookups.lacked, project, *known):
            command.doubts.append(run_inputs.advice_on_inputs(lacked, root, command.typed_in))
        elif "." in lookups.trees:
            await command.exchange.send(
                line="Not all lookups of files can be watched on this machine. The cells saw only "
                f"their inputs: {some(sorted(workspace.inputs.by_path), 5) or 'none'}."
            )
    if outside := await asyncio.to_thread(lookups.out_of_reach):
        command.doubts.append(run_inputs.advice_on_reach(outside, root))
    if command.doubts and command.working == command.source:
        results.restore_outputs(workspace, caller.actor, saved)
    if command.doubts:
        results.forget_traces(workspace, caller.actor)


async def _conclude(command: _Command, workspace: Workspace) -> dict[str, object]:
    exchange, manifest, run = command.exchange, workspace.manifest, command.run
    status = "interrupted" if run and not run.finished else run.status if run else "ok"
    report = [workspace.file.problem or _last_cell(workspace, run, bool(command.doubts))]
    if workspace.file.problem or command.doubts:
        status = "error"
    if command.doubts:
        kept = "keeps its earlier outputs" if command.working == command.source else "is not right"
        report.append(f"This run could not see all that it needs, so the notebook {kept}.")
        report += command.doubts
    written = [] if manifest.in_place else await results.written_files(workspace)
    left = [entry.path for entry in written]
    if run and run.finished:
        job, told = workspace.jobs.job_for(run, exchange.caller), len(run.notes)
        try:
            if written and not command.doubts:
                left = await results.save_files(exchange, workspace, job, written)
            if status == "ok" and command.working != command.target:
                await results.replace_output(workspace, job, command.target)
        finally:
            await workspace.changes.end(job)
        report += [for_a_person(n) for n in run.notes[told:] if not n.startswith(CHANGES_NOTE)]
    changes = workspace.journal.store.file_changes.of_run(manifest.id, run.number) if run else []
    is_partial = manifest.notebook != command.target
    return {
        "status": status,
        "report": "\n".join(filter(None, report)),
        "notebook": os.path.join(manifest.root, manifest.notebook),
        "unchanged": os.path.join(manifest.root, command.target) if is_partial else None,
        "changed": notes.describe(notes.changed_files(changes)),
        "run": run and run.id,
        "workspace": manifest.name,
        "folder": str(workspace.machine.folder.top),
        "left": left,
        "expires_at": timestamp(manifest.expires),
        "is_tidy": not (left or workspace.machine.is_held or workspace.machine.has_lost_files),
    }


def _last_cell(workspace: Workspace, run: Run | None, is_explained: bool) -> str:
    if run is None or not run.finished or run.status == "ok" or not run.executions:
        return ""
    last = replace(run.executions[-1], remark=for_a_person(run.executions[-1].remark))
    if last.failure:
        hints = [*filter(None, map(for_a_person, last.failure["hints"]))]
        errors = (out.get("ename") for out in workspace.journal.store.outputs.each(last.key))
        if not is_explained and "ModuleNotFoundError" in errors:
            hints.append(_NO_MODULE)
        last.failure = {**last.failure, "hints": hints}
    shown = replace(run, executions=[*run.executions[:-1], last])
    only_the_last = Bookmark(len(run.notes), len(run.executions) - 1)
    return with_flags(RunReport(workspace, shown, only_the_last).reply().text)
