"""Carries a project's files to a remote runtime, and copies the results back to the project.

The workspace is private while away. The files that its cells read are its inputs there, and stay
writable, since they are the project's own.
"""

import asyncio
import posixpath
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from cellwright.core.access.caller import Caller
from cellwright.core.access.file_grants import file_rules
from cellwright.core.access.project_root import Root
from cellwright.core.artifacts.consistent_copy import (
    LOG,
    find_original,
    is_open_for_writing,
    log_of,
    version_of,
)
from cellwright.core.artifacts.inputs import Inputs
from cellwright.core.artifacts.registry import Artifacts
from cellwright.core.artifacts.uris import LATEST, ArtifactUri
from cellwright.core.documents.stored_notebook import StoredNotebook
from cellwright.core.inputs.data_classes import DataClassGuard
from cellwright.core.inputs.import_plan import ImportPlan, Transfer, plan_files
from cellwright.core.jobs.jobs import Job
from cellwright.core.machines.lifecycle import MachineLifecycle
from cellwright.core.project.changes import ProjectChanges
from cellwright.core.project.delivery import deliver
from cellwright.core.project.kind import policy_against_project
from cellwright.core.workspaces.only_copies import OnlyCopies
from cellwright.errors import Refusal
from cellwright.folder import Entry, Folder, remove_tree
from cellwright.guest.file_rules import FileRules
from cellwright.guest.file_versions import database_of
from cellwright.notebook.trace import Trace, is_file
from cellwright.runtimes.support.files import FolderFiles
from cellwright.store.records import Input, Manifest
from cellwright.text import count, shorten, size, some


@dataclass
class TransferPlan:
    """What a workspace takes along when it leaves the project for a remote runtime."""

    plan: ImportPlan = field(default_factory=ImportPlan)
    # The folders that cells write into, or expect to be there.
    folders: set[str] = field(default_factory=set)
    # Where its modules were imported from, which an editable install may have put on the path.
    import_folders: set[str] = field(default_factory=set)


@dataclass(eq=False)
class ProjectTransfer:
    """Takes the project's files along to a remote runtime, and brings the results back."""

    manifest: Manifest
    root: Root
    notebook: StoredNotebook
    inputs: Inputs
    artifacts: Artifacts
    machine: MachineLifecycle
    changes: ProjectChanges
    data_classes: DataClassGuard
    only_copies: OnlyCopies

    async def plan_transfer(self, caller: Caller) -> TransferPlan:
        traces = [cell.trace for cell in self.notebook.document if cell.trace]
        transfer_plan = await files_read(
            caller, self.manifest.notebook, traces, [*self.inputs.by_path]
        )
        transfer_plan.plan.classify(caller, self.artifacts)
        return transfer_plan

    async def prepare_folder(self, transfer_plan: TransferPlan) -> None:
        """Empties the private folder for the move, after registering any files left in it."""
        entries = await self.only_copies.own_files()
        await self.only_copies.register(entries, "the workspace, while it was private")
        await asyncio.to_thread(remove_tree, self.machine.folder.top)
        self.machine.make_room()
        for folder in transfer_plan.folders:
            self.machine.folder.make_folder(folder)

    def leave_project(self, transfer_plan: TransferPlan, job: Job) -> None:
        """Makes the workspace private, in the move's transaction. A later step copies inputs."""
        manifest, inputs, plan = self.manifest, self.inputs, transfer_plan.plan
        by_name = set(inputs.by_path)
        for path in by_name:
            inputs.drop(path)
        for transfer in plan.transfers:
            record = Input(transfer.path, transfer.name, "", "", transfer.source.size, "")
            inputs.save(replace(record, is_carried=transfer.path not in by_name))
        manifest.in_place, manifest.returns_to_project, manifest.inputs_missing = False, True, True
        manifest.followed, manifest.unfollowed = plan.followed, []
        manifest.left_project, manifest.made_anew = time.time(), []
        manifest.import_folders = sorted(transfer_plan.import_folders - {manifest.start_folder})
        if paths := [transfer.path for transfer in plan.transfers]:
            total = size(sum(transfer.source.size for transfer in plan.transfers))
            job.run.notes.append(
                f"What the cells read goes along as inputs ({count(len(paths), 'file')}, {total}): "
                f"{shorten(some(paths, 12), 900)}."
            )
        else:
            job.run.notes.append("No cell has read a project file, so none goes along.")
        if plan.secret:
            job.run.notes.append(f"Secret files never go along, so not {some(plan.secret, 4)}.")
        job.run.notes.append(
            "What it writes there is copied to the project when it moves back to local, or is "
            "closed."
        )

    def why_not_copy_back(self, caller: Caller) -> str | None:
        data_class = self.data_classes.output_class(caller)
        if caller.policy.data.rule_for(data_class).export != "allowed":
            return f"it holds {data_class} data"
        return policy_against_project(caller)

    async def copy_to_project(self, job: Job) -> None:
        """Saves the remote runs' files in the project, and registers any that cannot go there."""
        folder, root, inputs = self.machine.folder, self.root, self.inputs
        entries = await self.only_copies.own_files()
        landing, contested = list[Entry](), list[Entry]()
        hashes = {e.path: await asyncio.to_thread(folder.sha256, e.path) for e in entries}
        for entry in entries:
            if entry.path.endswith(LOG) and not entry.size:
                continue
            copy = hashes[entry.path], entry.size, entry.signature
            ours, present = Input(entry.path, entry.path, "", *copy), _find(root, entry.path)
            if present and await inputs.matches_original(ours, present):
                continue
            # A database and its journal are saved together, or not at all.
            is_free = await self._is_free(database_of(entry.path))
            is_free = is_free and await self._is_free(entry.path)
            (landing if is_free else contested).append(entry)
        left = await deliver(FolderFiles(folder), landing, root, self.changes, job)
        unsaved = {*left, *(entry.path for entry in contested)}
        kept = [entry for entry in entries if entry.path in unsaved]
        await self.only_copies.register(kept, "a remote run, and not saved in the project")
        for entry in entries:
            # From now on the copy follows the project's file, and is not saved there again.
            if entry.path not in unsaved and (landed := _find(root, entry.path)):
                facts = version_of(landed), hashes[entry.path], entry.size, entry.signature
                inputs.save(Input(entry.path, landed.path, *facts, is_carried=True))
        if contested:
            names = shorten(some([entry.path for entry in contested], 5), 400)
            job.run.notes.append(
                f"Changed, in use or never sent, and left as it is in the project: {names}."
            )
        if kept:
            uri = ArtifactUri(self.manifest.name, LATEST, kept[0].path)
            stem, ending = posixpath.splitext(posixpath.basename(kept[0].path).lstrip("."))
            job.run.notes.append(
                f"The remote version{' of each' if len(kept) > 1 else ''} is registered: "
                f'import_artifact(source="{uri}", path="{stem}-remote{ending}").'
            )

    async def _is_free(self, path: str) -> bool:
        """Whether the project's file is unchanged since the remote runs got it, or began."""
        root, known = self.root, self.inputs.by_path.get(path)
        if (present := _find(root, path)) is None:
            return True
        # A program that has it open would go on with the replaced file, and lose its writes.
        if present.kind != "file" or log_of(root, present) or is_open_for_writing(root, path):
            return False
        if known and known.from_root and known.source == present.path:
            return await self.inputs.matches_original(known, present)
        is_older = present.changed_ns < (self.manifest.left_project or 0) * 1e9
        return is_older and path not in self.manifest.made_anew

    def return_to_project(self) -> None:
        """Goes back to the project, in the move's transaction. Other inputs are saved later."""
        manifest, inputs = self.manifest, self.inputs
        for known in list(inputs.by_path.values()):
            if known.is_carried:
                inputs.drop(known.path)
        manifest.in_place, manifest.inputs_missing, manifest.why_private = True, True, None
        manifest.followed, manifest.unfollowed = [], []

    async def copy_to_project_on_close(self, job: Job) -> None:
        """Copies remote files to the project, if there is a caller whose policy allows it."""
        manifest, caller = self.manifest, job.caller
        is_over = not (manifest.files_away or manifest.status.is_open)
        is_home = manifest.returns_to_project and is_over
        if is_home and caller and not self.why_not_copy_back(caller):
            await self.copy_to_project(job)


async def files_read(
    caller: Caller, notebook: str, traces: list[Trace], imported: list[str]
) -> TransferPlan:
    collector = _FileCollector(caller.root, file_rules(caller), notebook)
    return await asyncio.to_thread(collector.run, traces, imported)


def _files_read(trace: Trace) -> Iterator[str]:
    """The files that a cell read, except those only seen in a listing, as by `ls -l`."""
    for resource in filter(is_file, trace.reads):
        kind, _, path = resource.partition(":")
        if kind != "entry" or f"folder:{posixpath.dirname(path) or '.'}" not in trace.reads:
            yield resource


class _FileCollector:
    def __init__(self, root: Folder, rules: FileRules, notebook: str) -> None:
        self._root, self._rules, self._notebook = root, rules, notebook
        self._transfer_plan = TransferPlan()
        self._files: dict[str, Entry] = {}
        self._packages: set[str] = set()

    def run(self, traces: list[Trace], imported: list[str]) -> TransferPlan:
        transfer_plan = self._transfer_plan
        read = {resource for trace in traces for resource in _files_read(trace)}
        places = [
            resource.split(":", 1) for resource in sorted(read | {f"file:{p}" for p in imported})
        ]
        # With no watcher, most cells depend on all of the project, which they have not all read.
        places = [[kind, path] for kind, path in places if path[0] != "/" and path != "."]
        for kind, path in places:
            if kind == "tree":
                self._add_all(path, "")
            elif entry := _find(self._root, path):
                self._add(path, entry)
        for path in (path for kind, path in places if kind == "folder"):
            # A folder that was read in full goes as one, and brings what it gains later.
            if (inside := list(self._below(path))) and all(t.path in self._files for t in inside):
                transfer_plan.plan.followed.append((path, path))
        written = (resource.partition(":") for trace in traces for resource in trace.writes)
        paths = (path for kind, _, path in written if kind == "file" and path[0] != "/")
        transfer_plan.folders.update(filter(None, map(posixpath.dirname, paths)))
        for path in [path for path in self._files if path + LOG in self._files]:
            # The log's commits are merged into the copy of the database.
            del self._files[path + LOG]
        transfer_plan.plan.transfers = [Transfer(self._files[p], p) for p in sorted(self._files)]
        return transfer_plan

    def _below(self, folder: str) -> Iterator[Transfer]:
        with suppress(Refusal):
            plan_files(plan := ImportPlan(), self._root, self._rules, folder, None)
            yield from plan.transfers

    def _add_all(self, folder: str, ending: str) -> None:
        for transfer in self._below(folder):
            if transfer.path.endswith(ending) and isinstance(transfer.source, Entry):
                self._add(transfer.path, transfer.source)

    def _add(self, path: str, entry: Entry) -> None:
        if ".git" in entry.path.split("/") or entry.path == self._notebook:
            return
        if entry.kind == "folder":
            self._transfer_plan.folders.add(path)
        elif self._rules.is_secret(entry.path):
            if path not in self._transfer_plan.plan.secret:
                self._transfer_plan.plan.secret.append(path)
        elif entry.kind == "file":
            self._files[path] = entry
            if path.endswith(".py"):
                self._add_package_of(path)

    def _add_package_of(self, module: str) -> None:
        """Adds a module's whole package, as a function may import a part not yet used."""
        top, above = module, posixpath.dirname(module)
        while above and _find(self._root, f"{above}/__init__.py"):
            top, above = above, posixpath.dirname(above)
        self._transfer_plan.import_folders.add(above or ".")
        if top != module and top not in self._packages:
            self._packages.add(top)
            self._add_all(top, ".py")


def _find(root: Folder, path: str) -> Entry | None:
    with suppress(Refusal):
        return find_original(root, path)
    return None
