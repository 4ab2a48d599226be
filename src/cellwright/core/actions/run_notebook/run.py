"""Runs a notebook from top to bottom, in a new workspace that is then closed."""

import asyncio
import io
import itertools
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

from cellwright.core.access import workspace_names
from cellwright.core.access.permissions import PermissionRequest
from cellwright.core.actions import workspaces
from cellwright.core.actions.cells import run_cells
from cellwright.core.actions.command import Command
from cellwright.core.actions.publishing import publish
from cellwright.core.actions.run_notebook import results
from cellwright.core.actions.run_notebook.inputs import (
    Lookups,
    ProjectFiles,
    earlier_traces,
    overwritten_files,
)
from cellwright.core.actions.run_notebook.parameters import GivenValues, output_name, parameterised
from cellwright.core.documents.ipynb_reading import check_writable, read_notebook_file
from cellwright.core.documents.pairs.paired_reading import read_pair
from cellwright.core.machines.locations import notebook_place, start_folder_of
from cellwright.core.project import notes
from cellwright.core.workspaces import project_transfer
from cellwright.core.workspaces.index import OpenRequest
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.folder import Folder
from cellwright.guest.syncing import make_folders
from cellwright.notebook import ipynb
from cellwright.notebook.language import require_python
from cellwright.runtimes.api.files import in_one_piece
from cellwright.store.records import Run
from cellwright.text import some

_PROJECT_MARKERS = (".git", "pyproject.toml")


async def find_project(command: Command, notebook: str, is_root_set: bool) -> tuple[Path, Path]:
    """The root for a notebook's run, wherever that was typed, and the folder where cells start."""
    path, usual = Path(notebook), command.caller.settings.root
    folder = Folder(path.parent, str(path.parent))
    starts_at_top = False
    if path.suffix.lower() == ".ipynb":
        reading = await asyncio.to_thread(read_notebook_file, folder, path.name)
        starts_at_top = start_folder_of(notebook, reading) == "."
    manifests = command.core.index.owned(command.caller, any_root=True)
    known = (Path(m.root) for m in manifests if not m.one_shot and Path(m.root, m.notebook) == path)
    top = next(known, None)
    if top is None and not is_root_set:
        top = await asyncio.to_thread(_top_by_layout, path, usual, starts_at_top)
    top = top or (usual if path.is_relative_to(usual) else path.parent)
    root = usual if is_root_set or top.is_relative_to(usual) else top
    start = top if starts_at_top else path.parent
    return root, start if start.is_relative_to(root) else root


def _top_by_layout(notebook: Path, working_folder: Path, starts_at_top: bool) -> Path | None:
    # A home directory is no project, even where its dotfiles are in git.
    above = [folder for folder in notebook.parents if not Path.home().is_relative_to(folder)]
    is_in_usual_place = notebook.match(workspace_names.default_notebook("*")) and len(above) > 1
    if starts_at_top and is_in_usual_place and working_folder not in above[1].parents:
        return above[1]
    return next((f for name in _PROJECT_MARKERS for f in above if (f / name).exists()), None)


@dataclass
class NotebookRun:
    """One `cellwright run`: its arguments, and what `perform` finds out."""

    command: Command
    notebook: str
    inputs: list[str]
    output: str | None
    in_place: bool
    timeout: float | None
    start: str
    parameters: GivenValues | None = None
    publish: bool = False

    # Each is relative to the root, or absolute if it lies outside. The run writes `working` as it
    # goes, which is not `target` while that holds an earlier result.
    source: str = ""
    target: str = ""
    working: str = ""
    workspace: Workspace = field(init=False)
    # The latest of the runs that it takes: opening, importing, cells.
    run: Run | None = None
    status: str = "ok"
    # The bundle's path, report and digest, once it is published.
    bundle: dict[str, str] | None = None
    # Why the notebook could not be saved, and what became of the run's other files.
    file_problem: str | None = None
    publishing_problem: str = ""
    saving_notes: list[str] = field(default_factory=list)
    # What the cells looked for in vain, though the project or this machine has it.
    lacked: list[str] = field(default_factory=list)
    outside_root: list[Path] = field(default_factory=list)
    _script: str | None = None
    _made_folders: set[str] = field(default_factory=set)
    _overwritten: set[str] = field(default_factory=set)
    _unsaved: list[str] = field(default_factory=list)

    @property
    def is_in_doubt(self) -> bool:
        """Whether the run missed files, so that its results may be wrong even with no error."""
        return bool(self.lacked or self.outside_root)

    def file_facts(self) -> dict[str, object]:
        """What changed in the project, and what is left in the workspace's folder."""
        machine, store, run = self.workspace.machine, self.workspace.journal.store, self.run
        changes = store.file_changes.of_run(self.workspace.manifest.id, run.number) if run else []
        return {
            "changed": notes.describe(notes.changed_files(changes)),
            "folder": str(machine.folder.top),
            "left": self._unsaved,
            "is_tidy": not (self._unsaved or machine.is_held or machine.has_lost_files),
        }

    async def perform(self) -> None:
        await self._choose_files()
        opening = await self._open()
        try:
            if why := self.workspace.manifest.why_private:
                await self.command.say(f"The cells see only their inputs, as {why}.")
            if await self._follow(opening) and await self._add_known_inputs():
                await self._run_cells()
                await self._publish()
        finally:
            await self.command.close(self.workspace)
        await self._save_results()

    async def _choose_files(self) -> None:
        core, caller, output = self.command.core, self.command.caller, self.output
        source, self._script = await workspaces.locate_pair(core, caller, self.notebook)
        target = working = source
        if output and Path(output).is_relative_to(caller.settings.root):
            target = working = workspaces.locate_notebook(caller, output)
        elif output:
            target = working = workspaces.require_notebook_name(output)
        elif self.parameters is not None:
            name = output_name(source, self.parameters)
            target = working = workspaces.locate_notebook(caller, name)
        if self.parameters is not None and target == source:
            raise Refusal(
                "invalid_input",
                f"With parameters, {source} is left as it is. Give --output another name.",
            )
        folder, path = notebook_place(caller.root.own, target)
        if target != source and folder.find(path):
            check_writable(folder, path)
            names = (f"{target[:-6]}{'.partial' * times}.ipynb" for times in itertools.count(1))
            working = next(name for name in names if name != source)
        root = caller.settings.root
        if any(map((root / target).is_relative_to, core.artifacts.bundle_folders())):
            raise Refusal(
                "denied",
                f"{target} is in a published bundle, which must stay as it is. Use `cellwright "
                "verify`, or write the result elsewhere with --output.",
            )
        for holder in filter(lambda m: m.status.is_open, core.index.owned(caller, any_root=True)):
            held, name = Path(holder.root, holder.notebook), holder.name
            if held in (root / target, root / working):
                by = "`cellwright run`" if holder.one_shot else "an agent or a person"
                raise Refusal(
                    "denied",
                    f"{held} is in use by {by}, in the workspace {name}. Write the result "
                    f"elsewhere with --output, or end that work with `cellwright close {name}`.",
                )
            if held == root / source:
                # Save first, as the .ipynb can lag a moment behind the stored cells.
                await (await core.load(holder)).save()
        self.source, self.target, self.working = source, target, working

    async def _open(self) -> Run | None:
        core, caller, source = self.command.core, self.command.caller, self.source
        runtime, start = caller.settings.runtime, caller.root.locate(self.start)
        wanted = OpenRequest(
            None, self.working, runtime, self.in_place or None, start_folder=start, one_shot=True
        )
        wanted = replace(wanted, script=self._script, is_a_copy=self.working != source)
        pair = core.script_access(caller), source, self._script
        notebook, is_from_script = await asyncio.to_thread(read_pair, *pair)
        require_python(notebook.fields, source)
        caller.policy.cell_time_limit(self.timeout)
        core.providers.get(runtime)
        await workspaces.plan_inputs(core, caller, self.inputs)
        content = None
        if is_from_script:
            content = ipynb.render_unrun((item.cell for item in notebook.cells), notebook.fields)
        if self.parameters is not None:
            given = notebook, self.parameters
            content, remarks = await asyncio.to_thread(parameterised, *given)
            for remark in remarks:
                await self.command.say(remark)
        if self.working != source:
            await asyncio.to_thread(self._copy_notebook, content)
        try:
            self.workspace, run = await workspaces.open_workspace(core, caller, wanted, self.inputs)
        except Refusal:
            if self.working != source:
                folder, path = notebook_place(caller.root.own, self.working)
                folder.remove(path)
            raise
        self.workspace.manifest.source_notebook = source
        return run

    def _copy_notebook(self, content: bytes | None) -> None:
        """Writes the working notebook: a copy of the source, or else `content`."""
        root = self.command.caller.root
        folder, path = notebook_place(root, self.working)
        make_folders(folder.top)
        entry = root.find(self.source)
        with (
            root.open(self.source) if content is None else io.BytesIO(content) as original,
            folder.replacing(path, entry.private_mode if entry else None) as copy,
        ):
            shutil.copyfileobj(original, copy)

    async def _follow(self, run: Run | None) -> bool:
        self.run = run or self.run
        return run is None or await self.command.follow(self.workspace, run)

    async def _add_known_inputs(self) -> bool:
        """Gives a private run the files that its cells read when they last ran."""
        core, caller, workspace = self.command.core, self.command.caller, self.workspace
        if workspace.manifest.in_place:
            return True
        sources = {cell.source for cell in workspace.document}
        # A strict policy lets in only what is asked for by name.
        is_strict, project = caller.policy.is_strict, ProjectFiles(caller)
        traces = [] if is_strict else earlier_traces(core, caller, self.source, sources)
        known = await project_transfer.files_read(caller, self.source, traces, [])
        self._overwritten = overwritten_files(traces)
        named = {caller.root.locate(path) for path in self.inputs if "://" not in path}
        self._made_folders = set(filter(project.is_folder, known.folders | named)) - {"."}
        # An editable install may have put them on the path.
        import_folders = sorted(known.import_folders - {workspace.manifest.start_folder})
        if import_folders and (client := workspace.kernel.client):
            await client.ask("kernel.workspace_folder", "add_import_folders", *import_folders)
        files = workspace.machine.files
        for folder in sorted(self._made_folders):
            if not await files.find(folder):
                # A write makes the folders that it needs.
                placeholder = await files.write(f"{folder}/.cellwright-folder", in_one_piece(b""))
                await files.remove(placeholder.path)

        def is_allowed(path: str) -> bool:
            need = PermissionRequest("artifact.import", path, paths=(path,))
            return workspace.permissions.allows_unasked(caller, workspace.manifest, need)

        absent = {one.path for one in known.plan.transfers} - workspace.inputs.by_path.keys()
        if not (paths := sorted(filter(is_allowed, absent))):
            return True
        await self.command.say("Adding the files that the cells read when they last ran.")
        plan = await workspaces.plan_inputs(core, caller, paths)
        return await self._follow(await workspaces.import_inputs(caller, workspace, plan))

    async def _run_cells(self) -> None:
        caller, workspace = self.command.caller, self.workspace
        saved = list(workspace.document)
        run = await run_cells(caller, workspace, None, timeout=self.timeout, allow_input=False)
        if run is None:
            return
        job = workspace.jobs.active[run.number]
        await self._follow(run)
        if not run.finished:
            # The person has left. Stop the run, and still check what its cells looked for.
            await workspace.stop_all(caller.actor, "The command was stopped")
        lookups = Lookups(workspace, job)
        if not workspace.manifest.in_place:
            known = ProjectFiles(caller), self._made_folders, self._overwritten
            self.lacked = await asyncio.to_thread(lookups.lacked, *known)
            if not self.lacked and "." in lookups.trees:
                await self.command.say(
                    "Not all lookups of files can be watched on this machine. The cells saw only "
                    f"their inputs: {some(sorted(workspace.inputs.by_path), 5) or 'none'}."
                )
        self.outside_root = await asyncio.to_thread(lookups.outside_root)
        if self.is_in_doubt and self.working == self.source:
            results.restore_outputs(workspace, caller.actor, saved)
        if self.is_in_doubt:
            results.forget_traces(workspace, caller.actor)

    async def _publish(self) -> None:
        """Publishes a run that ended well. A refusal must not keep its results from being saved."""
        command, run = self.command, self.run
        if not self.publish or self.is_in_doubt or (run and run.status != "ok"):
            return
        try:
            gate = await publish(
                command.core, command.caller, self.workspace, None, self.timeout, None
            )
        except Refusal as refusal:
            self.publishing_problem = refusal.message
            return
        gate.planned = sum(cell.is_runnable for cell in self.workspace.document)
        await command.follow(self.workspace, gate)
        self.bundle = gate.facts.get("bundle")

    async def _save_results(self) -> None:
        workspace, run = self.workspace, self.run
        self.file_problem = workspace.file.problem
        if self.file_problem or self.is_in_doubt:
            self.status = "error"
        elif run:
            self.status = run.status if run.finished else "interrupted"
        written = [] if workspace.manifest.in_place else await results.written_files(workspace)
        self._unsaved = [entry.path for entry in written]
        if not (run and run.finished):
            return
        job, told = workspace.jobs.job_for(run, self.command.caller), len(run.notes)
        try:
            if written and not self.is_in_doubt:
                self._unsaved = await results.save_files(self.command, workspace, job, written)
            if self.status == "ok" and self.working != self.target:
                await results.replace_output(workspace, job, self.target)
        finally:
            await workspace.changes.end(job)
        self.saving_notes = run.notes[told:]
